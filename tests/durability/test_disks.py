import ctypes
import os
import resource
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import growvec
from growvec import KeyedVectors, Word2Vec

PRIVATE_MOUNT_NAMESPACE = ["unshare", "--map-root-user", "--mount"]
FULL_DISK_SCRIPT = """
import os, shutil
from pathlib import Path
from growvec import GrowvecError, Word2Vec
from growvec.cli.app import main

model = Word2Vec.load(shutil.copy("m.gv", "disk"))
old_bytes = Path("m.gv").read_bytes()
Path("disk/filler").write_bytes(bytes(shutil.disk_usage("disk").free - len(old_bytes) // 2))
assert main("update disk/m.gv unread.txt".split()) == 1
model.update("new.txt")
try:
    model.save("disk/m.gv")
except GrowvecError as error:
    print(error)
assert Path("disk/m.gv").read_bytes() == old_bytes
assert sorted(os.listdir("disk")) == ["filler", "m.gv"]
os.remove("disk/filler")
model.save("disk/m.gv")
assert "x1" in Word2Vec.load("disk/m.gv").wv
"""


def drop_permission_override():
    """Drop CAP_DAC_OVERRIDE (1) with PR_CAPBSET_DROP (24), so that permissions apply to root."""
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).prctl(24, 1, 0, 0, 0) == 0


def read_directory():
    return {path: path.read_bytes() for path in Path().iterdir()}


def test_full_disk_is_detected_early_and_keeps_model(model_path):
    Path("disk").mkdir()
    mount = 'mount -t tmpfs -o size=1m none disk && "$@"'
    small_disk_prefix = [*PRIVATE_MOUNT_NAMESPACE, "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or subprocess.run([*small_disk_prefix, "true"]).returncode:
        pytest.skip("this system does not permit mounting a tmpfs")
    result = subprocess.run(
        [*small_disk_prefix, sys.executable, "-c", FULL_DISK_SCRIPT], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "cannot write disk/m.gv: No space left" in result.stderr
    assert "No space left" in result.stdout


def test_partial_write_keeps_old_model(model_path, start_command):
    before = read_directory()
    max_size = model_path.stat().st_size // 2
    process = start_command(
        "update m.gv new.txt",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_size, max_size)),
    )
    errors = process.communicate()[1]
    assert b"File too large" in errors and b"nothing was saved to m.gv" in errors
    assert (process.returncode, read_directory()) == (1, before)


@pytest.mark.parametrize("command_line", ["update m.gv -", "train - -o other.gv"])
def test_read_only_directory_is_rejected_before_reading_input(
    model_path, start_command, command_line
):
    before = read_directory()
    Path().chmod(0o555)
    process = start_command(command_line, preexec_fn=drop_permission_override)
    assert process.wait() == 1  # With its input still open.
    Path().chmod(0o755)
    assert b".gv: Permission denied" in process.stderr.read()
    assert read_directory() == before


def test_save_syncs_file_before_rename_and_directory_after(model_path, monkeypatch):
    def record_fsync(descriptor, fsync=os.fsync):
        fsync(descriptor)
        synced_inodes.append((os.fstat(descriptor).st_ino, model_path.stat().st_ino))

    synced_inodes = []
    old_inode = model_path.stat().st_ino
    monkeypatch.setattr(os, "fsync", record_fsync)
    Word2Vec().save(model_path, force=True)
    new_inode = model_path.stat().st_ino
    assert synced_inodes == [(new_inode, old_inode), (Path().stat().st_ino, new_inode)]


def test_output_does_not_replace_standard_input_file(model_path):
    before = read_directory()
    command = [sys.executable, "-m", "growvec", "train", "-", "--force"]
    with Path("new.txt").open() as text:
        result = subprocess.run([*command, "-o", "new.txt"], stdin=text, capture_output=True)
    assert b"also an input" in result.stderr
    assert read_directory() == before


def test_save_accepts_maximum_name_length(model_path):
    Word2Vec.load(model_path).save("m" * 255)
    assert "a1" in KeyedVectors.load("m" * 255)


def test_update_runs_from_read_only_install_without_home(model_path, start_command):
    ignored = shutil.ignore_patterns("__pycache__")
    install = Path("install").absolute()
    shutil.copytree(Path(growvec.__file__).parent, install / "growvec", ignore=ignored)
    installed = {install, *install.rglob("*")}
    for path in installed:
        path.chmod(path.stat().st_mode & ~stat.S_IWUSR)
    Path("lone.txt").write_text("lone\n" * 5)  # No window, so the slowest kernel is not compiled.
    environment = {"PYTHONPATH": install, "HOME": install, "NUMBA_OPT": "0"}
    process = start_command(
        "update m.gv lone.txt", env=environment, preexec_fn=drop_permission_override
    )
    assert (process.communicate()[1], process.returncode) == (b"", 0)
    assert "lone" in KeyedVectors.load(model_path)
    assert {install, *install.rglob("*")} == installed
    for path in installed:
        path.chmod(0o755)
