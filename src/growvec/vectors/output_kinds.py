"""Recognize an earlier export by its content, so that a new one replaces nothing else."""

import io
import json
import re
from collections.abc import Callable
from functools import partial
from hashlib import file_digest
from pathlib import Path

import numpy as np

from growvec.errors import VectorFileError
from growvec.storage.atomic import write_atomically
from growvec.storage.files import PathLike, get_sidecar_path, open_input_file, resolve_path
from growvec.storage.write_policy import OutputKind, WriteRequest
from growvec.vectors.row_parser import read_rows

_SAMPLE_ROW_COUNT = 64
_SAMPLE_BYTES = 1 << 16
_HEADER_LINE = re.compile(rb"[0-9]+ [0-9]+\r?\n")
_GLOVE_LINE = re.compile(rb"\S+ -?[0-9]+[.e]")
_COUNT_LINE = re.compile(rb"\S+ [0-9]+")


def get_words_path(npy_path: PathLike) -> Path:
    return Path(npy_path).with_suffix(".words.json")


# Each parser returns 0 for an export without rows and a positive number for one with rows. For
# any other file it returns None or raises an exception.


def _parse_word2vec(file: io.BufferedReader, has_header: bool = True) -> int | None:
    if not (_HEADER_LINE if has_header else _GLOVE_LINE).match(file.peek()):
        return None
    batches = read_rows(file, None, "utf8", not has_header, _SAMPLE_ROW_COUNT)
    return sum(len(batch.words) for batch in batches)


def _parse_parquet(file: io.BufferedReader) -> int | None:
    from pyarrow import parquet  # A lazy import, to keep query start-up fast.

    table = parquet.ParquetFile(file)
    return int(table.metadata.num_rows) if table.schema_arrow.names == ["word", "vector"] else None


def _parse_npy(file: io.BufferedReader) -> int | None:
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    return shape[0] if len(shape) == 2 and dtype == np.float32 else None


def _parse_words(file: io.BufferedReader) -> int | None:
    if not file.peek().startswith(b"["):
        return None
    words = json.load(file)
    return len(words) if all(type(word) in (str, int) for word in words) else None


def _parse_counts(file: io.BufferedReader) -> int | None:
    lines = file.read(_SAMPLE_BYTES).split(b"\n")[:-1]
    return len(lines) if lines and all(map(_COUNT_LINE.fullmatch, lines)) else None


def _parse_page(file: io.BufferedReader) -> int | None:
    head = file.read(_SAMPLE_BYTES).partition(b"<style>")[0]
    return 1 if b"default-src 'none'" in head and b"<title>What changed</title>" in head else None


_Parser = Callable[[io.BufferedReader], int | None]
_PARSERS: dict[str, _Parser] = {
    "word2vec": _parse_word2vec,
    "word2vec-binary": _parse_word2vec,
    "glove": partial(_parse_word2vec, has_header=False),
    "parquet": _parse_parquet,
    "npy": _parse_npy,
}


def _parse_file(parser: _Parser, path: PathLike) -> int | None:
    try:
        with open_input_file(resolve_path(path), VectorFileError) as file:
            return parser(file) if file.peek() else 0
    except VectorFileError:  # `open_input_file` converts every parser's exceptions to this.
        return None


def _is_parsable(parser: _Parser, path: PathLike) -> bool:
    return _parse_file(parser, path) is not None


def _is_npy_export(npy_path: PathLike) -> bool:
    """Require both files, because other programs also write matrices and JSON lists."""
    words_path = get_words_path(npy_path)
    return _is_parsable(_parse_npy, npy_path) and _is_parsable(_parse_words, words_path)


def _is_export(format: str, path: Path) -> bool:
    return _is_npy_export(path) if format == "npy" else _is_parsable(_PARSERS[format], path)


def create_export_kind(format: str, is_empty: bool) -> OutputKind:
    if is_empty:
        return OutputKind(
            lambda path: _parse_file(_PARSERS[format], path) == 0,
            "would be replaced by an export with no words",
        )
    return OutputKind(partial(_is_export, format), f"is not an earlier export in {format} format")


def create_words_kind(npy_path: PathLike) -> OutputKind:
    """Require the matrix too, because a word list alone may belong to another program."""
    return OutputKind(
        lambda path: Path(npy_path).exists() and _is_parsable(_parse_words, path),
        "is not the word list of an earlier .npy export",
    )


def _compute_digest(path: PathLike) -> bytes:
    with Path(path).open("rb") as file:
        return file_digest(file, "sha256").hexdigest().encode()


def record_changes_export(path: PathLike, request: WriteRequest) -> None:
    """Store the file's digest in a hidden sidecar: most formats have no field for a marker."""
    digest_path = get_sidecar_path(path, "changes")
    with write_atomically(digest_path, request._replace(force=True)) as temporary_path:
        temporary_path.write_bytes(_compute_digest(path))


def _is_changes_export(path: Path) -> bool:
    digest_path = get_sidecar_path(path, "changes")
    return digest_path.is_file() and digest_path.read_bytes() == _compute_digest(path)


CHANGES_KIND = OutputKind(_is_changes_export, "is not an earlier export of changed rows")
COUNTS_KIND = OutputKind(partial(_is_parsable, _parse_counts), "is not a file of word counts")
PAGE_KIND = OutputKind(partial(_is_parsable, _parse_page), "is not an earlier diff page")
