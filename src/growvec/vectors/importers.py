"""Read model files, vector files and count files, and repair common defects of published files."""

import codecs
import io
import logging
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.arrays import GrowableArray
from growvec.errors import VectorFileError
from growvec.linalg import Vectors
from growvec.storage.files import PathLike, get_display_name, open_input_file
from growvec.storage.model_file import QUERY_ARRAY_KEYS, create_damaged_file_error, read_model
from growvec.storage.provenance import Provenance
from growvec.storage.tensor_file import has_tensor_file_prefix
from growvec.tokens import unpack_tokens
from growvec.vectors.row_parser import RowParseError, read_lines, read_rows
from growvec.vectors.snapshot import VectorSnapshot
from growvec.vectors.validation import MAX_COUNT, validate_integer

_log = logging.getLogger("growvec")
_SIGNATURE_BYTES = 64
_ARRAY_ADVICE = "load it in Python and pass the result to KeyedVectors(words, None, array)"
_UNSUPPORTED_FORMATS = {
    rb"PK\x03\x04": "a zip archive: extract the vectors file from it",
    rb"\xba\x16\x4f\x2f": "a fastText model: use the .vec file of the same vectors",
    rb"\x80[\x02-\x05]": (
        "a pickle, such as a gensim model: load it with gensim and call save_word2vec_format"
    ),
    rb"version https://git-lfs": "a Git LFS pointer: run `git lfs pull` to download the file",
    rb"(?i)\s*<!doctype html": "an HTML page: download the vectors file again",
    rb"\x93NUMPY": f"a NumPy array: {_ARRAY_ADVICE}",
    rb"PAR1\x15": f"a Parquet table: {_ARRAY_ADVICE}",
    rb"\x89HDF": f"an HDF5 file: {_ARRAY_ADVICE}",
}
_COMPRESSED_FORMATS = {
    rb"\x1f\x8b": "compressed with gzip: add .gz to its name",
    rb"BZh\d1AY&SY": "compressed with bzip2: add .bz2 to its name",
    rb"\xfd7zXZ": "compressed with xz: add .xz to its name",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard: add .zst to its name",
}


class RepairCounts(NamedTuple):
    spaced: int = 0
    """Words that contain spaces, which are kept."""
    cut: int = 0
    """Words that end in a truncated character, which becomes U+FFFD."""
    duplicates: int = 0
    """Rows that repeat a word, which are dropped."""
    blank: int = 0
    """Rows with no word, which are dropped."""


def read_model_snapshot(path: PathLike, is_mapped: bool = False) -> VectorSnapshot:
    provenance = Provenance.from_files([path])
    model = read_model(path, () if is_mapped else QUERY_ARRAY_KEYS)
    tokenizer = model.settings.tokenizer
    try:
        words = unpack_tokens(model.packed_words)
        return VectorSnapshot(words, model.counts, model.input_vectors, tokenizer, provenance)
    except ValueError as error:
        raise create_damaged_file_error(path, error) from None


def read_vectors(
    path: PathLike,
    binary: bool | None,
    encoding: str,
    errors: str,
    limit: int | None,
    no_header: bool,
) -> tuple[list[str], Vectors, RepairCounts]:
    name = get_display_name(path)
    validate_integer("limit", limit, minimum=0)
    max_rows = min(limit or sys.maxsize, sys.maxsize)
    if has_tensor_file_prefix(path):
        raise VectorFileError(f"{name} is a growvec model: read it with KeyedVectors.load")
    # The suffix may select a decompressor that fails on these formats.
    if os.path.isfile(path):  # noqa: PTH113 (`Path` raises for a long URL)
        with Path(path).open("rb") as raw_file:
            _reject_formats(name, raw_file.read(_SIGNATURE_BYTES), _UNSUPPORTED_FORMATS)
    words: dict[str, None] = {}
    values = GrowableArray(np.empty(0, np.float32))
    truncated_count = duplicate_count = blank_count = 0
    with open_input_file(path, VectorFileError) as file:
        _reject_formats(name, file.peek(), _UNSUPPORTED_FORMATS | _COMPRESSED_FORMATS)
        try:
            for batch in read_rows(file, binary, encoding, no_header, max_rows):
                rows = []
                for row, word in enumerate(batch.words):
                    if not word.isprintable():
                        location = batch.get_location(row)
                        word, is_truncated = _decode_word(location, word, encoding, errors)
                        if is_truncated:
                            truncated_count += 1
                    if not word:
                        blank_count += 1
                    elif word in words:
                        duplicate_count += 1
                    else:
                        words[word] = None
                        rows.append(row)
                vectors = batch.vectors if len(rows) == len(batch.words) else batch.vectors[rows]
                offset = len(values.rows)
                values.resize(offset + vectors.size)
                values.rows[offset:] = vectors.ravel()
        except RowParseError as error:
            raise VectorFileError(f"{name}, {error}") from None
    if not words:
        raise VectorFileError(f"{name} contains no vectors")
    spaced_count = sum(1 for word in words if " " in word)
    repair_counts = RepairCounts(spaced_count, truncated_count, duplicate_count, blank_count)
    if any(repair_counts):
        _log.warning("%s: %s", name, _format_repairs(repair_counts))
    return [*words], values.rows.reshape(len(words), -1), repair_counts


def _reject_formats(name: str, first_bytes: bytes, formats: dict[bytes, str]) -> None:
    for signature, description in formats.items():
        if re.match(signature, first_bytes):
            raise VectorFileError(f"{name} is {description}")


def _decode_word(location: str, escaped: str, encoding: str, errors: str) -> tuple[str, bool]:
    """Decode the surrogate-escaped bytes in a word. Also return whether it is truncated."""
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    try:
        word = decoder.decode(escaped.encode(encoding, "surrogateescape"))
    except UnicodeDecodeError:
        raise RowParseError(location, f"the word is not {encoding}: pass --encoding") from None
    if not decoder.getstate()[0]:
        return word, False
    return word + ("\ufffd" if errors == "strict" else decoder.decode(b"", final=True)), True


def _format_repairs(repair_counts: RepairCounts) -> str:
    labels = (
        "words with spaces, kept",
        "words truncated mid-character (or in another encoding)",
        "duplicates, dropped",
        "rows with no word, dropped",
    )
    pairs = zip(labels, repair_counts, strict=True)
    return "; ".join(f"{label}: {count:,}" for label, count in pairs if count)


def attach_counts(snapshot: VectorSnapshot, path: PathLike, encoding: str) -> VectorSnapshot:
    """Return a snapshot of the same vectors, with the counts in the file `path`."""
    words = snapshot.words
    # GloVe's vocabulary file omits <unk>, for example.
    counts = read_counts(path, [*map(str, words)], encoding, max_missing=1 + len(words) // 100)
    provenance = snapshot.provenance | Provenance.from_files([path])
    return VectorSnapshot(words, counts, snapshot.vectors, snapshot.tokenizer, provenance)


def read_counts(
    path: PathLike,
    words: list[str],
    encoding: str,
    unicode_errors: str = "strict",
    max_missing: int = 0,
) -> NDArray[np.int64]:
    """Read lines of a word and its count, as word2vec.c's -save-vocab writes.

    Up to `max_missing` of `words` may be missing from the file, and get the count 1.
    """
    name = get_display_name(path)
    counts: dict[str, int | None] = dict.fromkeys(words)
    # With "strict", read_vectors replaces a truncated last character with U+FFFD.
    errors = "replace" if unicode_errors == "strict" else unicode_errors
    with open_input_file(path, VectorFileError) as file:
        try:
            for line_number, line in read_lines(io.TextIOWrapper(file, encoding, errors)):
                word, count = _parse_count(line_number, line)
                if word in counts and counts[word] is None:  # As for vectors, keep the first.
                    counts[word] = count
        except RowParseError as error:
            raise VectorFileError(f"{name}, {error}") from None
    missing = [word for word in words if counts[word] is None]
    if len(missing) > max_missing:
        raise VectorFileError(f"{name} has no count for {missing[0]!r}")
    return np.array([1 if counts[word] is None else counts[word] for word in words], np.int64)


def _parse_count(line_number: int, line: str) -> tuple[str, int]:
    word, _, count = line.rpartition(" ")
    if not count.isdecimal():
        raise RowParseError(f"line {line_number}", f"expected a word and a count, got {line!r:.60}")
    if float(count) > MAX_COUNT:
        cause = f"a count must be at most {MAX_COUNT:.0e}, got {count:.60}"
        raise RowParseError(f"line {line_number}", cause)
    return word.strip(" "), int(count)
