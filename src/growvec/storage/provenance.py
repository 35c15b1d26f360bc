"""The local files that a model, vectors or a report were computed from."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from growvec.storage.access import FileAccess

_recorded_files: ContextVar[list[str | int]] = ContextVar("recorded_files")


class _FileRecord(NamedTuple):
    identity: int
    access: FileAccess


def _compute_identity(status: os.stat_result) -> int:
    """File systems reuse a deleted file's inode number, so the size and time are included."""
    return hash((status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns))


@dataclass(frozen=True)
class Provenance:
    """The input files as they were when they were read. It stores no path and is never saved."""

    _files: frozenset[_FileRecord] = frozenset()

    @classmethod
    def from_files(cls, files: Iterable[str | os.PathLike[str] | int | None]) -> Self:
        """Each is a path or a descriptor. None, URLs, pipes and missing files are skipped."""
        records = set()
        shared_accesses: dict[FileAccess, FileAccess] = {}
        for file in files:
            if file is None:
                continue
            if not isinstance(file, int) and not os.path.lexists(file):  # Match `resolve_files`.
                file = os.path.expanduser(os.fspath(file).removeprefix("file://"))  # noqa: PTH111
            with suppress(OSError, ValueError):
                status = os.stat(file)  # noqa: PTH116
                if stat.S_ISREG(status.st_mode):
                    access = FileAccess.from_file(file, status)
                    access = shared_accesses.setdefault(access, access)
                    records.add(_FileRecord(_compute_identity(status), access))
        return cls(frozenset(records))

    def __or__(self, other: "Provenance") -> "Provenance":
        return Provenance(self._files | other._files)

    def __sub__(self, other: "Provenance") -> "Provenance":
        return Provenance(self._files - other._files)

    def has_file(self, path: Path) -> bool:
        identity = _compute_identity(path.stat())
        return any(file.identity == identity for file in self._files)

    def restrict_access(self, access: FileAccess) -> FileAccess:
        """Return `access` without the classes of users who cannot read every input."""
        for input_access in {file.access for file in self._files}:
            access = access.restrict_to(input_access)
        return access


NO_INPUTS = Provenance()


@contextmanager
def record_local_files() -> Iterator[list[str | int]]:
    """Yield a list that receives a path or descriptor for each file that this thread resolves.

    A source may be a single-use iterator of paths, so its files are known only while it is read.
    """
    files: list[str | int] = []
    token = _recorded_files.set(files)
    try:
        yield files
    finally:
        _recorded_files.reset(token)


def record_location(location: Any) -> None:
    """Record a path, "-" for standard input, or a stream if it has a descriptor."""
    files = _recorded_files.get(None)
    if files is None:
        return
    if isinstance(location, str | os.PathLike) and os.fspath(location) != "-":
        files.append(os.fspath(location))
        return
    stream = sys.stdin if isinstance(location, str | os.PathLike) else location
    with suppress(AttributeError, OSError, ValueError):
        files.append(stream.fileno())
