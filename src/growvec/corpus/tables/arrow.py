"""Read Parquet and data frames, and convert Arrow columns to chunks without per-row objects."""

import ast
import json
import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from growvec.corpus import token_lists
from growvec.corpus.segments import Chunk, Segment, SegmentVocabulary
from growvec.corpus.tables.columns import (
    BATCH_ROWS,
    ColumnBatch,
    ColumnNames,
    create_ungrouped_events_error,
    find_columns,
)
from growvec.corpus.text_blocks import TextBlock
from growvec.errors import CorpusError
from growvec.kernels.windows import LINE_END
from growvec.tokens import INTEGER_PREFIX, TERMINATOR, Token

TEXT = pa.large_string()
_STRINGS = (pa.string(), TEXT, pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())
_ITEM_LITERAL = re.compile(r"""-?\d++(?![.\d])|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_LIST_LITERAL = re.compile(rf"\s*\[\s*(?:(?:{_ITEM_LITERAL.pattern})[\s,]*)*\]\s*")
_BATCH_BYTES = 1 << 22


def read_parquet(stream: IO[bytes], requested: ColumnNames, name: str) -> Iterator[ColumnBatch]:
    from pyarrow import parquet

    file = parquet.ParquetFile(stream, pre_buffer=False)
    available = file.schema_arrow.names
    selected = [available[index] for index in find_columns(requested, available, name)]
    for batch in file.iter_batches(BATCH_ROWS, columns=sorted(set(selected)), use_threads=False):
        yield from _slice_columns([batch[column] for column in selected], name)


def read_frame(source: Any, requested: ColumnNames) -> Iterator[ColumnBatch]:
    """Read a pandas, Polars or Arrow table or column."""
    name = f"the {type(source).__name__}"
    if isinstance(source, pa.RecordBatchReader):
        source = source.read_all()
    available = getattr(source, "column_names", None) or getattr(type(source), "columns", None)
    if available is None:
        if requested:
            raise CorpusError(f"{name} is a single column: pass its table, or omit column")
        return _slice_columns([_import_column(source, name)], name)
    available = available if isinstance(available, list) else list(source.columns)
    indices = find_columns(requested, available, name)
    return _slice_columns([_import_column(source[available[i]], name) for i in indices], name)


def _import_column(column: Any, name: str) -> Any:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if str(column.dtype) == "object":
        # These cells are already Python objects, and can mix strings and integers, unlike Arrow's.
        return [None if is_na else cell for cell, is_na in zip(column, column.isna(), strict=True)]
    try:
        return column.to_arrow() if hasattr(column, "to_arrow") else pa.array(column)
    except pa.ArrowException as error:
        raise CorpusError(f"cannot read {name}: {error}") from None


def _slice_columns(columns: list[Any], name: str) -> Iterator[ColumnBatch]:
    row_count = len(columns[0])
    byte_count = getattr(columns[0], "nbytes", 0)
    step = max(row_count * _BATCH_BYTES // byte_count if byte_count else row_count, 1)
    for start in range(0, row_count, step):
        slices = [column[start : start + step] for column in columns]
        arrays = [s.combine_chunks() if isinstance(s, pa.ChunkedArray) else s for s in slices]
        yield ColumnBatch(name, arrays)


def convert_column(column: Any, name: str) -> Iterator[Chunk]:
    column = normalize_column(column, name).drop_null()
    if not len(column):
        return
    if column.type == TEXT:
        if lists := parse_list_literals(column, name):
            yield from token_lists.read_token_lists(lists)
        else:
            yield TextBlock(name, _concatenate_strings(column, b"", b"\n"))
    elif hasattr(column, "value_lengths") or pa.types.is_fixed_size_list(column.type):
        lengths = pc.list_value_length(column).to_numpy()
        yield from convert_tokens(cast_to_tokens(column.flatten(), name), np.cumsum(lengths))
    elif pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        raise create_ungrouped_events_error(name)
    else:
        raise CorpusError(f"the column of {name} contains {column.type}, not text or token lists")


def normalize_column(column: Any, name: str) -> Any:
    """Decode categories, cast strings to validated TEXT, and replace NaN with null."""
    if pa.types.is_dictionary(column.type):
        return normalize_column(column.dictionary, name).take(column.indices)
    if column.type == pa.uuid():
        return _format_uuids(column)
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_nan(column), None, column)
    if column.type not in _STRINGS:
        return column
    try:
        return column.cast(pa.large_binary()).cast(TEXT)  # Only this cast validates UTF-8.
    except pa.ArrowInvalid:
        raise CorpusError(f"{name} has a cell that is not UTF-8 text") from None


def _format_uuids(column: Any) -> Any:
    """Return canonical strings, so that an ID is the same token as in CSV or JSON."""
    encoded = column.storage.dictionary_encode()
    strings = [str(uuid.UUID(bytes=value)) for value in encoded.dictionary.to_pylist()]
    return pa.array(strings, TEXT).take(encoded.indices)


def cast_to_tokens(values: Any, name: str) -> Any:
    """Return strings or integers. pandas converts integers to floats if a value is missing."""
    values = normalize_column(values, name)
    if values.null_count:
        raise CorpusError(f"{name} has a token list with a missing token")
    if values.type == TEXT or pa.types.is_integer(values.type):
        return values
    if not len(values) or pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        with suppress(pa.ArrowException):
            return values.cast(pa.int64())
    raise CorpusError(f"{name}: tokens are strings or integers, not {values.type}")


def convert_tokens(tokens: Any, line_stops: NDArray[np.int64]) -> Iterator[Segment]:
    prefix = b"" if tokens.type == TEXT else INTEGER_PREFIX
    step = token_lists.SEGMENT_TOKENS
    for start in range(0, len(tokens), step):
        encoded = tokens[start : start + step].dictionary_encode()
        ids = encoded.indices.to_numpy()
        first_line, stop_line = np.searchsorted(line_stops, [start, start + step], "right")
        packed_tokens = _concatenate_strings(encoded.dictionary.cast(TEXT), prefix, TERMINATOR)
        yield Segment(
            SegmentVocabulary.from_packed_tokens(packed_tokens, np.bincount(ids).astype(np.int32)),
            np.insert(ids, line_stops[first_line:stop_line] - start, LINE_END),
        )


def convert_id_matrix(ids: NDArray[Any]) -> Iterator[Segment]:
    """Convert each row to a line. A memory-mapped array is read incrementally."""
    width = ids.shape[1]
    step = max(token_lists.SEGMENT_TOKENS // width, 1)
    for start in range(0, len(ids), step):
        flat = np.ravel(ids[start : start + step]).astype(ids.dtype.newbyteorder("="), copy=False)
        yield from convert_tokens(pa.array(flat), np.arange(width, len(flat) + 1, width))


def _concatenate_strings(strings: Any, prefix: bytes, suffix: bytes) -> bytes:
    before, after, empty = (pa.scalar(part, pa.large_binary()) for part in (prefix, suffix, b""))
    joined = pc.binary_join_element_wise(before, strings.cast(pa.large_binary()), after, empty)
    return bytes(joined.buffers()[2][: pc.sum(pc.binary_length(joined)).as_py()])


def is_full_match(values: Any, pattern: str) -> bool:
    """Return whether all of `values` match the anchored `pattern`."""
    return bool(pc.all(pc.match_substring_regex(values, pattern)).as_py())


def parse_list_literals(cells: Any, name: str) -> Iterator[list[Token]] | None:
    """Return None unless all cells are list literals, as JSON, Python or NumPy write them."""
    cells = pa.array(cells, TEXT) if isinstance(cells, list) else cells
    if not pc.any(pc.starts_with(cells, "[")).as_py():
        return None
    if not is_full_match(cells, r"""(?s)^\s*(\[\s*([-\d"'].*)?\]\s*)?$"""):
        return None
    return (_parse_list(cell, name) for cell in cells.to_pylist())


def _parse_list(cell: str, name: str) -> list[Token]:
    with suppress(ValueError, SyntaxError):
        if not cell.strip() or _LIST_LITERAL.fullmatch(cell):
            return [*map(_parse_item, _ITEM_LITERAL.findall(cell))]
    raise CorpusError(f"{name} has a cell that is not a list of strings or integers: {cell!r:.60}")


def _parse_item(literal: str) -> Token:
    if literal[0] not in "'\"":
        return int(literal)
    if "\\" not in literal:
        return literal[1:-1]
    with suppress(ValueError):
        return str(json.loads(literal))
    return str(ast.literal_eval(literal))
