"""Decide whether an output may replace an existing file, and which permissions it gets."""

import os
import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from growvec.errors import ModelFileError
from growvec.storage.access import FileAccess
from growvec.storage.files import PathLike, is_same_file
from growvec.storage.provenance import NO_INPUTS, Provenance
from growvec.storage.tensor_file import read_header

_WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


class OutputKind(NamedTuple):
    """The existing files that an output replaces without `force`."""

    can_replace: Callable[[Path], bool]
    """Receives the path of a non-empty regular file, and inspects its content."""
    rejection: str
    """Completes the sentence "PATH ..." for any other file."""
    is_private: bool = False
    """Whether only the owner gets access, whatever the inputs and the existing file permit."""
    can_force: bool = True
    """Whether the caller has a `force` option, which an error then suggests."""


class WriteRequest(NamedTuple):
    kind: OutputKind
    provenance: Provenance = NO_INPUTS
    force: bool = False
    protected_paths: Sequence[Path] = ()
    """Files that not even `force` replaces: the inputs of the running command."""


IN_PLACE_REQUEST = WriteRequest(OutputKind(lambda _: True, ""))
"""For `check_writable` on a file that has been loaded and will be saved again."""


def authorize_write(path: PathLike, request: WriteRequest, default: FileAccess) -> FileAccess:
    """Return the access that the output gets, or raise `ModelFileError` if `path` must be kept.

    `default` is the access of a new file in the directory of `path`.
    """
    target = Path(path)
    if request.kind.is_private:
        default = default._replace(mode=default.mode & stat.S_IRWXU)
    if not target.exists():
        return request.provenance.restrict_access(default)

    status = target.stat()
    existing = FileAccess.from_file(target, status)
    if any(is_same_file(target, protected) for protected in request.protected_paths):
        raise _create_rejection_error(path, "is also an input", "choose another name")
    # os.access is always true for root, so the mode is checked as well.
    if not (existing.mode & _WRITE_BITS and os.access(target, os.W_OK)):
        raise ModelFileError(
            f"{os.fspath(path)} is read-only ({existing}): make it writable or choose another name"
        )
    access = default if request.kind.is_private else request.provenance.restrict_access(existing)
    if request.force or not status.st_size:
        return access

    remedy = "pass force=True (--force) to replace it" if request.kind.can_force else "delete it"
    advice = f"choose another name, or {remedy}"
    if not request.kind.can_replace(target):
        raise _create_rejection_error(path, request.kind.rejection, advice)
    if request.provenance.has_file(target):
        raise _create_rejection_error(path, "is also an input", advice)
    return access


def _create_rejection_error(path: PathLike, cause: str, advice: str) -> ModelFileError:
    prefix = "is a growvec model and " if read_header(path) else ""
    return ModelFileError(f"{os.fspath(path)} {prefix}{cause}: {advice}")
