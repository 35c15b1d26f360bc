"""Saving and loading on NFS, restricted mounts, Windows and macOS, all by simulation."""

import errno
import fcntl
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import filelock
import pytest

from growvec import GrowvecError, KeyedVectors, Word2Vec
from growvec.storage import atomic, locks
from growvec.storage.files import get_sidecar_path


def make_failing_call(error_number):
    def raise_os_error(*_, **__):
        raise OSError(error_number, os.strerror(error_number))

    return raise_os_error


def simulate_platform(monkeypatch, platform):
    monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform=platform))


def test_loaded_vectors_survive_overwrite_in_place(model_path):
    vectors = KeyedVectors.load(model_path)
    expected = KeyedVectors.load(shutil.copy(model_path, "copy.gv")).most_similar("a1", min_count=1)
    with model_path.open("r+b") as file:
        file.write(bytes(model_path.stat().st_size))
    assert vectors.most_similar("a1", min_count=1) == expected
    model_path.write_bytes(b"")
    assert vectors.most_similar("a1", min_count=1) == expected


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="requires /proc")
@pytest.mark.parametrize("name", ["alias", "imported", "reservoir", "tree"])
def test_load_leaves_no_mapping_that_windows_would_lock(tmp_path, name):
    path = shutil.copy(Path(__file__).parents[1] / f"storage/formats/1-{name}.model", tmp_path)
    loaded = [Word2Vec.load(path).wv, Word2Vec.load(path), KeyedVectors.load(path)]
    assert path not in Path("/proc/self/maps").read_text()
    mapped = KeyedVectors.load(path, mmap="r")
    assert path in Path("/proc/self/maps").read_text()
    assert (mapped.vectors == loaded[-1].vectors).all()


@pytest.mark.parametrize("error_number", [errno.EPERM, errno.ENOTSUP])
def test_save_succeeds_when_chmod_is_rejected(model_path, monkeypatch, error_number):
    model_path.chmod(0o600)
    for name in ("chmod", "fchmod", "chown"):
        monkeypatch.setattr(os, name, make_failing_call(error_number))
    with Word2Vec.editing(model_path) as edited:
        edited.remove("a1")
    assert (len(KeyedVectors.load(model_path)), model_path.stat().st_mode & 0o777) == (79, 0o600)


@pytest.mark.parametrize("error_number", [errno.EINVAL, errno.EIO])
def test_save_succeeds_when_directory_fsync_fails(model_path, monkeypatch, caplog, error_number):
    def fail_directory_fsync(descriptor):
        if os.path.samestat(os.fstat(descriptor), Path().stat()):
            make_failing_call(error_number)()

    monkeypatch.setattr(os, "fsync", fail_directory_fsync)
    loaded = Word2Vec.load(model_path)
    for word in ("a1", "a2"):
        loaded.remove(word)
        loaded.save(model_path)
    assert len(KeyedVectors.load(model_path)) == 78
    assert ("cannot sync" in caplog.text) == (error_number == errno.EIO)


def test_save_fails_when_file_fsync_fails(model_path, monkeypatch):
    loaded = Word2Vec.load(model_path)
    expected_inode = model_path.stat().st_ino
    monkeypatch.setattr(os, "fsync", make_failing_call(errno.EIO))
    with pytest.raises(GrowvecError, match="Input/output error"):
        loaded.save(model_path)
    assert model_path.stat().st_ino == expected_inode


@pytest.mark.parametrize("has_stale_cache", [False, True])
def test_lock_is_exclusive_when_nfs_renames_deleted_file(tmp_path, monkeypatch, has_stale_cache):
    """The first holder releases the lock between the second one's open and flock calls."""
    path = tmp_path / "m.gv"
    flock = fcntl.flock
    lock_path = get_sidecar_path(path, "lock")
    renamed_path = tmp_path / ".nfs0001"
    monkeypatch.setattr(Path, "unlink", lambda self: self.replace(renamed_path))
    if has_stale_cache:
        monkeypatch.setattr(os.path, "samestat", lambda *_: True)
    else:  # The holder dies before it marks the file.
        monkeypatch.setattr(os, "ftruncate", lambda *_: None)
    # A lock that is not the path's singleton simulates another process.
    first_lock = filelock.FileLock(lock_path, on_acquired=locks._record_descriptor)
    with monkeypatch.context() as patch:
        patch.setattr(filelock, "FileLock", lambda *_, **__: first_lock)
        first_holder = locks.lock_file(path)
        first_holder.__enter__()

    def release_then_flock(descriptor, operation):
        monkeypatch.setattr(fcntl, "flock", flock)
        first_holder.__exit__(None, None, None)
        flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", release_then_flock)
    with locks.lock_file(path), lock_path.open("a") as third_writer:
        assert renamed_path.exists()
        with pytest.raises(BlockingIOError):
            flock(third_writer, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_windows_save_inherits_directory_acl(model_path, monkeypatch):
    def record_mkdir(path, mode, mkdir=os.mkdir):
        modes.append(mode)
        mkdir(path, mode)

    loaded = Word2Vec.load(model_path)
    modes = []
    monkeypatch.setattr(os, "mkdir", record_mkdir)
    loaded.save(model_path)
    assert 0o700 in modes
    modes.clear()
    simulate_platform(monkeypatch, "win32")
    loaded.save(model_path)
    assert modes and 0o700 not in modes


def test_windows_save_waits_for_reader_to_close_file(model_path, monkeypatch):
    def replace_after_failures(source, target, replace=os.replace):
        if errors:
            raise errors.pop()
        replace(source, target)

    loaded = Word2Vec.load(model_path)
    errors = [PermissionError(), PermissionError()]
    simulate_platform(monkeypatch, "win32")
    monkeypatch.setattr(os, "replace", replace_after_failures)
    loaded.remove("a1")
    loaded.save(model_path)
    assert len(KeyedVectors.load(model_path)) == 79
    errors.append(PermissionError())
    monkeypatch.setattr(atomic, "_RENAME_TIMEOUT_SECONDS", 0)
    with pytest.raises(GrowvecError, match="open or mapped"):
        loaded.save(model_path)


def test_macos_save_requests_full_sync(model_path, monkeypatch):
    def record_fcntl(descriptor, command):
        calls.append((os.fstat(descriptor).st_ino, command))
        make_failing_call(errno.ENOTSUP)()  # As on an SMB mount.

    loaded = Word2Vec.load(model_path)
    calls = []
    simulate_platform(monkeypatch, "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", record_fcntl)
    loaded.save(model_path)
    assert calls == [(model_path.stat().st_ino, 51), (Path().stat().st_ino, 51)]


def test_save_succeeds_when_mount_has_no_flock(model_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", make_failing_call(errno.ENOSYS))
    lock_path = get_sidecar_path(model_path, "softlock")
    with Word2Vec.editing(model_path) as edited:
        edited.remove("a1")
        edited.save(model_path)  # Releasing this nested lock must keep the outer one.
        with pytest.raises(filelock.Timeout):
            filelock.SoftFileLock(lock_path).acquire(blocking=False)
    assert len(KeyedVectors.load(model_path)) == 79
    assert not lock_path.exists()
