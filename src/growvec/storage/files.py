"""Resolve paths, patterns and URLs, and open input files with transparent decompression."""

import glob
import io
import logging
import math
import os
import re
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from growvec.concurrency import defer_interrupts
from growvec.errors import CorpusError, GrowvecError, VectorFileError, VectorFileNotFoundError
from growvec.storage.provenance import record_location
from growvec.storage.urls import redact_message, redact_request_logs, redact_url

PathLike = str | os.PathLike[str]

STDIN = Path("-")
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".lz4")
_URL_PREFIX = re.compile(r"[a-z][a-z0-9+]+://")
TIMEOUT_SECONDS = 60
"""The timeout of a connection attempt, and of each read."""
_SCHEMES_WITHOUT_DEFAULT_TIMEOUT = ("http:", "https:", "ftp:", "ftps:", "webhdfs:")
_BUFFER_BYTES = 1 << 16
_JOB_METADATA = re.compile(
    r"_(SUCCESS|temporary|(common_|spark_)?metadata|(started|committed)_\w+)|.*\._COPYING_"
)
"""The markers, summaries and uncommitted output that Spark and Hadoop write beside the data."""

_log = logging.getLogger("growvec")


class Location(str):
    """A string that names a file or URL. `Path` would convert s3://bucket to s3:/bucket."""

    def __fspath__(self) -> str:
        return str(self)


def resolve_path(path: PathLike) -> Path:
    return Path(os.path.realpath(path))


def get_sidecar_path(path: PathLike, suffix: str) -> Path:
    """Return a hidden sibling of `path` whose name has a bounded length."""
    target = resolve_path(path)
    name_hash = zlib.crc32(os.fsencode(target.name))
    return target.parent / f".{target.name[:40]}-{name_hash:08x}.{suffix}"


def is_same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:
        return False


def is_url(location: object) -> bool:
    return isinstance(location, str) and bool(_URL_PREFIX.match(location))


def is_stream(source: object) -> bool:
    return hasattr(source, "readinto")


def _split_suffix(name: str) -> tuple[str, str]:
    return os.path.splitext(name.lower())  # noqa: PTH122 (`Path` is slow for many small files)


class InputFile(NamedTuple):
    name: str
    """The name to show in messages, without a URL's password or signature."""
    origin: Path | str | IO[bytes]
    """A string is a URL."""

    @classmethod
    def from_location(cls, location: Any) -> Self:
        record_location(location)
        if is_stream(location):
            name = getattr(location, "name", None)
            return cls(name if isinstance(name, str) and name else "the stream", location)
        location = os.fspath(location)
        name = "standard input" if location == "-" else redact_url(location)
        return cls(name, location if is_url(location) else Path(location))

    @property
    def suffix(self) -> str:
        """The suffix of the decompressed file."""
        stem, suffix = _split_suffix(self.name)
        return _split_suffix(stem)[1] if suffix in COMPRESSED_SUFFIXES else suffix

    @property
    def is_compressed(self) -> bool:
        """Whether opening decompresses it, which never applies to a caller's stream."""
        return (
            isinstance(self.origin, Path | str)
            and _split_suffix(self.name)[1] in COMPRESSED_SUFFIXES
        )

    @property
    def is_http(self) -> bool:
        return isinstance(self.origin, str) and self.origin.startswith(("http:", "https:"))

    @property
    def size(self) -> float:
        """The stored size in bytes, or infinity if it is unknown, as for a pipe."""
        if isinstance(self.origin, Path) and self.origin != STDIN:
            with suppress(OSError):
                if stat.S_ISREG((status := self.origin.stat()).st_mode):
                    return status.st_size
        return math.inf

    @contextmanager
    def open(
        self, error_type: type[GrowvecError] = CorpusError, decompress: bool = True
    ) -> Iterator[IO[bytes]]:
        """Raise `error_type` for any failure to open or read the file."""
        url = self.origin if isinstance(self.origin, str) else None
        try:
            with (
                redact_request_logs(url) if url else nullcontext(),
                self._open_stream(decompress) as stream,
            ):
                yield stream
        except (GrowvecError, MemoryError):
            raise
        except Exception as error:  # Each store, decompressor and parser has its own types.
            cause = str(getattr(error, "strerror", None) or error)
            failure = error_type(
                f"cannot read {self.name}: {redact_message(cause, url) if url else cause}"
            )
            if isinstance(error, FileNotFoundError) and error_type is VectorFileError and not url:
                failure = VectorFileNotFoundError(error.errno, cause, self.name)  # As in gensim.
            try:
                raise failure from None
            finally:
                # `from None` only hides the original exception, which contains the whole URL.
                failure.__context__ = None

    def _open_stream(self, decompress: bool) -> AbstractContextManager[IO[bytes]]:
        if not isinstance(self.origin, Path | str):
            return nullcontext(self.origin)
        if self.origin == STDIN:
            if sys.stdin is None:
                raise CorpusError("standard input is closed")
            return nullcontext(sys.stdin.buffer)
        decompress = decompress and self.is_compressed
        if isinstance(self.origin, Path) and not decompress:
            return self.origin.open("rb")  # Importing smart_open takes as long as reading 40 MB.
        with defer_interrupts():  # A partially imported package stays broken.
            import smart_open

        location = self.origin if isinstance(self.origin, str) else str(self.origin.absolute())
        needs_timeout = location.startswith(_SCHEMES_WITHOUT_DEFAULT_TIMEOUT)
        stream: IO[bytes] = smart_open.open(
            location,
            "rb",
            compression=_split_suffix(self.name)[1] if decompress else "disable",
            transport_params={"timeout": TIMEOUT_SECONDS} if needs_timeout else {},
        )
        return stream


def get_display_name(location: PathLike) -> str:
    """Return the path, or the URL without its credentials, for use in messages."""
    return redact_url(os.fspath(location))


@contextmanager
def open_input_file(
    location: PathLike, error_type: type[GrowvecError]
) -> Iterator[io.BufferedReader]:
    """Open one path or URL with `peek` support. `-` is treated as a file name."""
    name = os.fspath(location)
    origin = name if is_url(name) else Path(os.path.expanduser(name)).absolute()  # noqa: PTH111
    stream: Any
    with InputFile(redact_url(name), origin).open(error_type) as stream:
        yield io.BufferedReader(stream, _BUFFER_BYTES)


def resolve_files(location: object) -> list[InputFile]:
    """Return one file, a pattern's matches, or a directory's non-hidden files sorted by name."""
    if not isinstance(location, str | os.PathLike):
        raise CorpusError("a corpus contains either paths or token lists, not both")
    name = os.fspath(location).removeprefix("file://")
    if name == "-" or is_url(name):
        file = InputFile.from_location(name)
        if file.name.endswith("/") or "*" in file.name:
            raise CorpusError(
                f"cannot list {file.name}: a URL names one file, so pass each file's URL"
            )
        return [file]
    if not os.path.lexists(name):
        name = os.path.expanduser(name)  # noqa: PTH111 (`Path("")` is the working directory)
    if os.path.lexists(name) or glob.escape(name) == name:
        return [*map(InputFile.from_location, _list_files(name, {}))]
    if not (matches := sorted(_match_pattern(name))):
        raise CorpusError(
            f"cannot read {redact_url(name)[:200]!r}: No such file, and none matches the pattern"
        )
    # `**` matches a directory as well as the files in it.
    paths = dict.fromkeys(path for match in matches for path in _list_files(match, {}))
    return [*map(InputFile.from_location, paths)]


def resolve_corpus_files(location: Any) -> list[InputFile]:
    """Call `resolve_files`, and log a warning if a directory contains no files."""
    if not (files := resolve_files(location)):
        _log.warning("%s contains no files to read", get_display_name(location))
    return files


def _match_pattern(pattern: str) -> Iterator[Path]:
    """Yield the matches, omitting hidden files and job metadata unless `pattern` names them."""
    literal_parts = set(Path(pattern).parts)
    visited: dict[Path, Path] = {}
    directory = None
    for match in map(Path, glob.iglob(pattern, recursive=True)):  # noqa: PTH207
        if match.parent != directory:
            directory = match.parent
            _check_symlink_loop(directory, visited)
        if not any(map(_JOB_METADATA.fullmatch, set(match.parts) - literal_parts)):
            yield match


def _list_files(location: str | Path, visited: dict[Path, Path]) -> list[Path]:
    path = location if isinstance(location, Path) else Path(location)
    try:
        if not stat.S_ISDIR(os.stat(location).st_mode):  # noqa: PTH116
            return [path.absolute() if path == STDIN else path]
        names = sorted(filter(_is_data_name, os.listdir(path)))  # noqa: PTH208
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
    else:
        _check_symlink_loop(path, visited)
        return [file for name in names for file in _list_files(path / name, visited)]
    # Raised outside the handler, because the path may be a URL that `Path` has altered.
    raise CorpusError(f"cannot read {get_display_name(location)[:200]!r}: {cause}")


def _is_data_name(name: str) -> bool:
    return not (name.startswith(".") or _JOB_METADATA.fullmatch(name))


def _check_symlink_loop(directory: Path, visited: dict[Path, Path]) -> None:
    """`visited` maps each resolved directory to the first path that reached it."""
    first_path = visited.setdefault(directory.resolve(), directory)
    if first_path in directory.parents:
        raise CorpusError(
            f"cannot read {directory}: a symbolic link loop resolves it to {first_path}"
        )
