"""A file's permission bits, owner, group and POSIX access control list (ACL)."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

_ACL_ATTRIBUTE = "system.posix_acl_access"
_UNCHANGED_ID = -1


class FileAccess(NamedTuple):
    mode: int
    owner_id: int
    group_id: int
    acl: bytes = b""
    """With an ACL, the group bits of `mode` are its mask and apply to the users that it names."""

    @classmethod
    def from_file(
        cls, file: str | os.PathLike[str] | int, status: os.stat_result | None = None
    ) -> Self:
        """`file` is a path or a descriptor. Pass its `status` to save a system call."""
        status = status or os.stat(file)  # noqa: PTH116
        return cls(stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, _read_acl(file))

    def __str__(self) -> str:
        return f"mode {self.mode:03o}, owner {self.owner_id}, group {self.group_id}"

    def restrict_to(self, source: "FileAccess") -> "FileAccess":
        """Remove each class of users that may contain a user who cannot read `source`."""
        group_bits = stat.S_IRWXG if source.mode & stat.S_IRGRP else 0
        other_bits = stat.S_IRWXO if source.mode & stat.S_IROTH else 0
        if group_bits and other_bits:
            return self
        has_same_classes = (self.group_id, self.acl) == (source.group_id, source.acl)
        allowed_bits = group_bits | other_bits if has_same_classes else 0
        return self._replace(mode=self.mode & (stat.S_IRWXU | allowed_bits))

    def has_more_readers_than(self, other: "FileAccess") -> bool:
        """Compare with `other`, which differs only in its mode."""
        return bool(self.mode & ~other.mode & (stat.S_IRGRP | stat.S_IROTH))


def _read_acl(file: str | os.PathLike[str] | int) -> bytes:
    if sys.platform == "linux":
        with suppress(OSError):  # The file has no ACL, or its file system supports none.
            return os.getxattr(file, _ACL_ATTRIBUTE)
    return b""


def apply_access(path: Path, requested: FileAccess) -> FileAccess:
    """Set as much of `requested` as the user and the file system permit, and return the result.

    Only root can change the owner, only a member can set the group, and some mounts reject chmod.
    """
    initial = FileAccess.from_file(path)
    if initial.group_id != requested.group_id:
        with suppress(OSError):
            os.chown(path, _UNCHANGED_ID, requested.group_id)
    if initial.acl != requested.acl and sys.platform == "linux":
        with suppress(OSError):
            if requested.acl:
                os.setxattr(path, _ACL_ATTRIBUTE, requested.acl)
            else:
                os.removexattr(path, _ACL_ATTRIBUTE)
    current = FileAccess.from_file(path)
    mode = requested.mode
    if (current.group_id, current.acl) != (requested.group_id, requested.acl):
        # Users move between the group and other classes, so both get only their common bits.
        common_bits = mode & (mode >> 3) & stat.S_IRWXO
        mode = (mode & stat.S_IRWXU) | (common_bits << 3) | common_bits
    with suppress(OSError):
        path.chmod(mode)
    if initial.owner_id != requested.owner_id:
        with suppress(OSError):
            os.chown(path, requested.owner_id, _UNCHANGED_ID)
    return FileAccess.from_file(path)
