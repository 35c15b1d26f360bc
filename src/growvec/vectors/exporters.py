"""Export a snapshot, or its changes. A token that a format cannot represent is an error."""

import json
import re
from contextlib import ExitStack
from itertools import compress, pairwise
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np
import orjson

from growvec.errors import ModelFileError, SettingsError
from growvec.linalg import Vectors
from growvec.storage.atomic import open_output_file
from growvec.storage.files import COMPRESSED_SUFFIXES, PathLike, resolve_path
from growvec.storage.locks import lock_file
from growvec.storage.write_policy import WriteRequest
from growvec.tokens import Token
from growvec.vectors.output_kinds import (
    CHANGES_KIND,
    COUNTS_KIND,
    create_export_kind,
    create_words_kind,
    get_words_path,
    record_changes_export,
)
from growvec.vectors.snapshot import VectorSnapshot

ExportFormat = Literal["word2vec", "word2vec-binary", "glove", "parquet", "npy"]
_FORMATS_BY_SUFFIX: dict[str, ExportFormat] = {
    ".bin": "word2vec-binary",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".npy": "npy",
}
_UNSUPPORTED_SUFFIX = re.compile(
    r"(?i)\.(csv|tsv|jsonl?|ndjson|xlsx?|feather|arrow|npz)"
    rf"({'|'.join(map(re.escape, COMPRESSED_SUFFIXES))})?$"
)


class VectorChanges(NamedTuple):
    """The difference between two snapshots. Each list is in index order."""

    added: list[Token]
    moved: list[Token]
    """Words whose vectors differ in any value."""
    removed: list[Token]


def resolve_format(path: PathLike, format: ExportFormat | None) -> ExportFormat:
    """Return `format`, or else the one that the suffix of `path` selects."""
    if not format and (match := _UNSUPPORTED_SUFFIX.search(Path(path).name)):
        raise SettingsError(
            f"cannot export a .{match[1]} file: use .parquet for a table, .npy for an array "
            "or .txt for word2vec's text format, or pass --format"
        )
    formats = [_FORMATS_BY_SUFFIX.get(suffix.lower()) for suffix in Path(path).suffixes]
    format = format or next(filter(None, reversed(formats)), None) or "word2vec"
    if format not in (supported := get_args(ExportFormat)):
        raise SettingsError(f"format must be one of {', '.join(supported)}, got {format!r}")
    if format == "parquet" and (suffix := Path(path).suffix.lower()) in COMPRESSED_SUFFIXES:
        raise SettingsError(
            f"Parquet is compressed internally, and its readers cannot open a {suffix} file: "
            f"remove {suffix} from {Path(path).name}"
        )
    return format


def export_snapshot(
    snapshot: VectorSnapshot, path: PathLike, format: ExportFormat | None, force: bool
) -> None:
    format = resolve_format(path, format)
    kind = create_export_kind(format, is_empty=not len(snapshot))
    _write_export(snapshot, path, format, WriteRequest(kind, snapshot.provenance, force))


def export_word2vec(
    snapshot: VectorSnapshot,
    path: PathLike,
    counts_path: PathLike | None,
    binary: bool,
    header: bool,
    prefix: str,
    force: bool,
) -> None:
    if counts_path and resolve_path(counts_path) == resolve_path(path):
        raise SettingsError(f"fname and fvocab are the same file, {resolve_path(path)}")
    kind = create_export_kind("word2vec" if header else "glove", is_empty=not len(snapshot))
    request = WriteRequest(kind, snapshot.provenance, force)
    _write_word2vec(snapshot, path, request, binary, header, counts_path, prefix)


def export_changes(
    old: VectorSnapshot,
    new: VectorSnapshot,
    path: PathLike,
    format: ExportFormat | None,
    force: bool,
) -> VectorChanges:
    """Write the changed rows. Without `force`, replace only an earlier export of changed rows."""
    changes = compute_changes(old, new)
    words = changes.added + changes.moved
    changed_rows = VectorSnapshot(words, None, new.get_vectors(words))
    format = resolve_format(path, format)
    request = WriteRequest(CHANGES_KIND, new.provenance | old.provenance, force)
    with lock_file(path):
        _write_export(changed_rows, path, format, request)
        record_changes_export(path, request)
    return changes


def compute_changes(old: VectorSnapshot, new: VectorSnapshot) -> VectorChanges:
    if old.vector_size != new.vector_size:
        raise SettingsError(
            f"the older vectors have {old.vector_size} dimensions, expected {new.vector_size}"
        )
    unmatched = dict.fromkeys(old.words)
    added: list[Token] = []
    moved: list[Token] = []
    for rows, vectors in new.iter_batches():
        words = new.words[rows]
        indices, old_keys = [], []
        for index, word in enumerate(words):
            # A vectors file stores the token 7 as "7".
            old_key = word if word in unmatched or str(word) in new.rows_by_word else str(word)
            if old_key in unmatched:
                del unmatched[old_key]
                indices.append(index)
                old_keys.append(old_key)
            else:
                added.append(word)
        changed_mask = (vectors[indices] != old.get_vectors(old_keys)).any(axis=1)
        moved += [words[index] for index in compress(indices, changed_mask)]
    return VectorChanges(added, moved, list(unmatched))


def _write_export(
    snapshot: VectorSnapshot, path: PathLike, format: ExportFormat, request: WriteRequest
) -> None:
    if format == "parquet":
        _write_parquet(snapshot, path, request)
    elif format == "npy":
        _write_npy(snapshot, path, request)
    else:
        binary = format == "word2vec-binary"
        _write_word2vec(snapshot, path, request, binary, header=format != "glove")


def _write_word2vec(
    snapshot: VectorSnapshot,
    path: PathLike,
    request: WriteRequest,
    binary: bool,
    header: bool,
    counts_path: PathLike | None = None,
    prefix: str = "",
) -> None:
    keys = [(prefix + key).encode() for key in _format_words(snapshot.words, "word2vec's formats")]
    if b" ".join(keys).split() != keys:
        invalid_key = next(key for key in keys if key.split() != [key])
        raise ModelFileError(
            f"word2vec's formats cannot store {invalid_key.decode()!r}, which is empty or "
            "contains whitespace: export to Parquet or .npy"
        )
    format_vectors = _format_binary_rows if binary else _format_text_rows
    with ExitStack() as files:
        file = files.enter_context(open_output_file(path, request))
        if counts_path:
            counts = zip(keys, map(snapshot.get_count, snapshot.words), strict=True)
            counts_request = request._replace(kind=COUNTS_KIND)
            counts_file = files.enter_context(open_output_file(counts_path, counts_request))
            counts_file.writelines(b"%s %d\n" % count for count in counts)
        if header:
            file.write(b"%d %d\n" % snapshot.vectors.shape)
        for rows, vectors in snapshot.iter_batches():
            fields = [b"", b" ", b"", b"\n"] * len(vectors)
            fields[::4] = keys[rows]
            fields[2::4] = format_vectors(vectors)
            file.write(b"".join(fields))


def _format_words(words: list[Token], format_name: str) -> list[str]:
    """Convert `words` to strings, which must be distinct."""
    strings = [*map(str, words)]
    if len(set(strings)) < len(strings):
        seen: dict[str, Token] = {}
        for word in words:
            if (other := seen.setdefault(str(word), word)) != word:
                raise ModelFileError(
                    f"{format_name} cannot distinguish {word!r} from {other!r}: export to .npy"
                )
    return strings


def _format_binary_rows(vectors: Vectors) -> list[bytes]:
    rows: list[bytes] = vectors.view(f"V{vectors[0].nbytes}").ravel().tolist()
    return rows


def _format_text_rows(vectors: Vectors) -> list[bytes]:
    """Print the shortest round-trip decimals with orjson, which is many times faster than NumPy."""
    codes = np.frombuffer(orjson.dumps(vectors, option=orjson.OPT_SERIALIZE_NUMPY), np.uint8)
    # Replace commas with spaces without branching, which gives "[[1 2] [3 4]]".
    comma_flags = (codes == ord(",")).view(np.uint8)
    text = (codes - comma_flags * np.uint8(ord(",") - ord(" "))).tobytes()
    row_ends = np.flatnonzero(codes == ord("]"))[:-1].tolist()
    return [text[previous_end + 3 : end] for previous_end, end in pairwise([-1, *row_ends])]


def _write_parquet(snapshot: VectorSnapshot, path: PathLike, request: WriteRequest) -> None:
    import pyarrow as pa  # A lazy import, to keep query start-up fast.
    from pyarrow import parquet

    words = snapshot.words
    vectors = np.empty(snapshot.vectors.shape, np.float32)
    for rows, batch in snapshot.iter_batches():
        vectors[rows] = batch
    is_int64 = all(isinstance(word, int) and word.bit_length() < 64 for word in words)
    columns = {
        "word": words if is_int64 else _format_words(words, "a Parquet column"),
        "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), snapshot.vector_size),
    }
    with open_output_file(path, request) as file:
        parquet.write_table(pa.table(columns), file)


def _write_npy(snapshot: VectorSnapshot, path: PathLike, request: WriteRequest) -> None:
    """Write the words as JSON, which represents any token and distinguishes 7 from "7"."""
    words_request = request._replace(kind=create_words_kind(path))
    with (
        open_output_file(path, request) as matrix_file,
        open_output_file(get_words_path(path), words_request) as words_file,
    ):
        # np.save writes to the file descriptor, which would bypass compression.
        header = {"descr": "<f4", "fortran_order": False, "shape": snapshot.vectors.shape}
        np.lib.format.write_array_header_1_0(matrix_file, header)
        matrix_file.writelines(vectors.tobytes() for _, vectors in snapshot.iter_batches())
        words_file.write(json.dumps(snapshot.words).encode())
