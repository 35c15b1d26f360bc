"""Exclusive file locks for writers. Readers need no lock."""

import errno
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from growvec.errors import ModelFileError
from growvec.storage.files import PathLike, get_sidecar_path, resolve_path

if TYPE_CHECKING:
    from filelock import BaseFileLock

POLL_SECONDS = 0.02

_DELETED_SIZE = 1
"""The size in bytes that marks a lock file as deleted. An active one is empty."""

_last_acquired = threading.local()
_log = logging.getLogger("growvec")


@contextmanager
def wrap_write_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelFileError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from None


@contextmanager
def lock_file(path: PathLike) -> Iterator[None]:
    """Block until `path` is locked. The lock is reentrant, and is released if its process dies."""
    from filelock import FileLock, SoftFileLock  # Imported lazily, since queries need no lock.

    lock_path = get_sidecar_path(path, "lock")
    with ExitStack() as cleanup:
        with wrap_write_errors(path):
            if resolve_path(path).exists() and not resolve_path(path).is_file():
                raise OSError("it is not a regular file")
            lock_path.parent.stat()  # filelock would create a missing directory.
            lock = FileLock(
                lock_path,
                is_singleton=True,
                poll_interval=POLL_SECONDS,
                on_acquired=_record_descriptor,
            )
            try:
                if not lock.is_locked:
                    cleanup.callback(_release_lock, lock, _acquire_lock(lock, path))
            except OSError as error:
                if error.errno != errno.ENOSYS:
                    raise
                # The mount has no flock, and `on_acquired` disables filelock's own fallback.
                # The failed attempt leaves `lock_path`, so the soft lock needs another file.
                marker_path = get_sidecar_path(path, "softlock")
                soft_lock = SoftFileLock(marker_path, is_singleton=True, poll_interval=POLL_SECONDS)
                _wait_for_lock(soft_lock, path)
                cleanup.callback(soft_lock.release)
        yield


def _wait_for_lock(lock: "BaseFileLock", path: PathLike) -> None:
    from filelock import Timeout

    try:
        lock.acquire(blocking=False)
    except Timeout:
        _log.warning("waiting for another writer to finish with %s", os.fspath(path))
        lock.acquire()


def _release_lock(lock: "BaseFileLock", descriptor: int) -> None:
    with suppress(OSError):  # Windows cannot delete an open file, and it stays valid.
        Path(lock.lock_file).unlink()
        os.ftruncate(descriptor, _DELETED_SIZE)
    lock.release()


def _record_descriptor(descriptor: int) -> None:
    _last_acquired.descriptor = descriptor


def _acquire_lock(lock: "BaseFileLock", path: PathLike) -> int:
    """Acquire `lock` on the file that is currently at its path, and return the descriptor."""
    while True:
        _wait_for_lock(lock, path)
        descriptor: int = _last_acquired.descriptor
        if not _is_deleted(descriptor, Path(lock.lock_file)):
            # Other users must be able to wait for it. filelock's `mode` fails where chmod does.
            with suppress(OSError):
                if sys.platform != "win32":
                    os.fchmod(descriptor, 0o666)
            return descriptor
        lock.release()
        time.sleep(POLL_SECONDS)


def _is_deleted(descriptor: int, lock_path: Path) -> bool:
    """Whether the previous holder deleted the lock file after this process opened it.

    filelock tests for a link count of 0, but NFS renames a file that is deleted while it is open.
    Another NFS client may also have the old directory entry cached. Acquiring a lock refreshes
    the file's own attributes, so the size that the holder set is visible there.
    """
    status = os.fstat(descriptor)
    try:
        return status.st_size == _DELETED_SIZE or not os.path.samestat(status, lock_path.stat())
    except OSError:
        return True
