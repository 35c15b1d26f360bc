"""Replace files atomically and durably."""

import errno
import logging
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from growvec.storage.access import FileAccess, apply_access
from growvec.storage.files import PathLike, get_sidecar_path, resolve_path
from growvec.storage.locks import POLL_SECONDS, lock_file, wrap_write_errors
from growvec.storage.write_policy import WriteRequest, authorize_write

_RENAME_TIMEOUT_SECONDS = 10.0
_UNSUPPORTED_ERRNOS = {
    *(errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOSYS),
    *(errno.ENOTSUP, errno.ENOTTY, errno.EOPNOTSUPP, errno.EPERM),
}

_log = logging.getLogger("growvec")


@contextmanager
def _create_temporary_file(
    path: PathLike, request: WriteRequest
) -> Iterator[tuple[Path, FileAccess]]:
    """Yield an empty file with the target's name in a private directory, and its final access.

    A killed writer leaves files only in that directory, including those of its libraries.
    """
    directory = get_sidecar_path(path, "draft")
    temporary_path = directory / resolve_path(path).name
    with lock_file(path), wrap_write_errors(path):
        shutil.rmtree(directory, ignore_errors=True)
        if directory.exists():
            raise OSError(
                f"{directory} remains from an earlier save, and this user cannot delete it"
            )
        try:
            # Windows turns 0o700 into an owner-only ACL, which the renamed file would keep.
            directory.mkdir(0o777 if sys.platform == "win32" else 0o700)
            temporary_path.touch()
            access = authorize_write(path, request, FileAccess.from_file(temporary_path))
            # A mount that rejects chmod may still apply the mode that a file is created with.
            temporary_path.unlink()
            temporary_path.touch(access.mode | 0o600)
            yield temporary_path, access
        finally:
            shutil.rmtree(directory, ignore_errors=True)


def check_writable(path: PathLike, request: WriteRequest, size: int = 1) -> None:
    """Raise `ModelFileError` unless an output of about `size` bytes could be written now."""
    with _create_temporary_file(path, request) as (temporary_path, _):
        temporary_path.write_bytes(b"\0")
        if size > (free_bytes := shutil.disk_usage(temporary_path).free):
            raise OSError(f"No space left for {size:,} bytes: the disk has {free_bytes:,} free")


@contextmanager
def write_atomically(path: PathLike, request: WriteRequest) -> Iterator[Path]:
    """Yield a temporary path, which is synced to disk and then renamed to `path`."""
    with _create_temporary_file(path, request) as (temporary_path, requested):
        target = resolve_path(path)
        yield temporary_path
        previous = FileAccess.from_file(target) if target.exists() else None
        with _open_descriptor(temporary_path, os.O_RDWR) as descriptor:
            access = apply_access(temporary_path, requested)
            _sync_descriptor(descriptor)
        _replace_file(temporary_path, target)
        _sync_directory(target.parent)
        if access.has_more_readers_than(request.provenance.restrict_access(access)):
            _log.warning(
                "%s has %s, and more readers than its inputs: its file system rejected mode %03o",
                *(os.fspath(path), access, requested.mode),
            )
        elif previous and previous[:3] != access[:3] and not request.kind.is_private:
            _log.warning("%s now has %s; it had %s", os.fspath(path), access, previous)


@contextmanager
def open_output_file(path: PathLike, request: WriteRequest) -> Iterator[BinaryIO]:
    """Open a stream that replaces `path` atomically. The suffix selects the compression."""
    import smart_open

    with (
        write_atomically(path, request) as temporary_path,
        smart_open.open(temporary_path, "wb") as file,
    ):
        yield file


def _replace_file(source: Path, target: Path) -> None:
    """Windows cannot replace a file that is open, so wait for a reader to finish loading it."""
    deadline = time.monotonic() + _RENAME_TIMEOUT_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError:
            if sys.platform != "win32":
                raise
            if time.monotonic() >= deadline:
                raise OSError("another process has it open or mapped, or denies access") from None
        time.sleep(POLL_SECONDS)


@contextmanager
def _open_descriptor(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _sync_descriptor(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # On macOS, fsync leaves the data in the drive's volatile cache.
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in _UNSUPPORTED_ERRNOS:
                raise


def _sync_directory(directory: Path) -> None:
    """The file has been replaced by now, so an error here must not report a failed save.

    Windows and some mounts cannot open or sync a directory at all.
    """
    try:
        with _open_descriptor(directory, os.O_RDONLY) as descriptor:
            _sync_descriptor(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            _log.warning(
                "cannot sync %s, so a power failure may undo the save: %s", directory, error
            )
