"""Group a log with one row per event into one sequence per session or user."""

import logging
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from growvec.corpus.segments import Segment
from growvec.corpus.source import Corpus, IdFormat
from growvec.corpus.tables.arrow import (
    TEXT,
    cast_to_tokens,
    convert_tokens,
    is_full_match,
    normalize_column,
)
from growvec.corpus.tables.columns import ColumnBatch
from growvec.corpus.tables.times import compute_sort_keys
from growvec.errors import CorpusError

_GROUPED_INTEGER = r"^-?[1-9]\d{0,2}(M\d{2,3})*M\d{3}$".replace("M", r"[,.'\x{2019}\pZ]")
_INTEGER_AS_FLOAT = r"^(-?\d+)\.0$"
"""pandas writes 7 as 7.0 in a column that has a missing value."""

_log = logging.getLogger("growvec")


def group_events(batches: Iterable[ColumnBatch], corpus: Corpus) -> Iterator[Segment]:
    """Order groups by their first rows. Events with equal times keep their order in the log."""
    requested = corpus.columns
    parts: list[list[Any]] = [[] for _ in requested]
    name = ""
    row_count = 0
    for batch in batches:
        name = batch.name if name in ("", batch.name) else "the log"
        columns = [_clean_column(column, batch.name) for column in batch.columns]
        is_complete = reduce(pc.and_, map(pc.is_valid, columns))
        row_count += len(is_complete)
        if is_complete.true_count:
            for column_parts, column in zip(parts, columns, strict=True):
                column_parts.append(column.filter(is_complete))
    if missing_count := row_count - sum(map(len, parts[0])):
        column_names = " or ".join(map(repr, requested))
        message = f"{missing_count:,} of {row_count:,} rows of {name} are missing {column_names}"
        if missing_count == row_count:
            raise CorpusError(message)
        _log.warning("%s, and are skipped", message)
    if not row_count:
        return
    labels = [f"column {column!r} of {name}" for column in requested]
    sort_keys = []
    try:
        if corpus.order_by is not None:
            sort_keys.append(compute_sort_keys(_concatenate_parts(parts.pop()), labels[2], corpus))
        # A group's ID is not stored, so 7.0 needs no option to match the 7 of another file.
        groups = _encode_ids(parts.pop(), labels[1], corpus.id_format or "integer").indices
        items = _encode_ids(parts.pop(), labels[0], corpus.id_format)
        if corpus.id_format != "verbatim":
            _reject_thousands_separators(items.dictionary, labels[0])
    except pa.ArrowException as error:
        message = f"cannot group {name}, whose cells must be single values: {error}"
        raise CorpusError(message) from None
    line_stops = np.cumsum(np.bincount(groups.to_numpy()))
    order = np.lexsort([*sort_keys, groups.to_numpy()])
    tokens = cast_to_tokens(items.dictionary, labels[0]).take(items.indices.take(order))
    yield from convert_tokens(tokens, line_stops)


def _clean_column(column: Any, name: str) -> Any:
    """Return an Arrow array in which empty cells are null."""
    if isinstance(column, list):
        column = _to_arrow_array(column, name)
    column = normalize_column(column, name)
    if pa.types.is_floating(column.type) and pc.all(pc.equal(pc.floor(column), column)).as_py():
        return column.cast(pa.int64(), safe=False) if _is_in_exact_range(column) else column
    if column.type != TEXT:
        return column
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.equal(column, ""), None, column)


def _to_arrow_array(cells: list[Any], name: str) -> Any:
    """Return an Arrow array of the cells' common type, or else of their strings."""
    cell_types = set(map(type, cells))
    if not cell_types.isdisjoint({list, dict}):
        cell = next(cell for cell in cells if type(cell) in (list, dict))
        raise CorpusError(f"{name} has {reprlib.repr(cell)}, but events must be single values")
    if not {bool, float} <= cell_types:  # Arrow would convert True to 1.0.
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return pa.array(cells, from_pandas=True)
    return pa.array([*map(_format_cell, cells)], TEXT)


def _is_in_exact_range(floats: Any) -> bool:
    """Above 2**53, a float has lost the last digits of an ID."""
    return bool(pc.max(pc.abs(floats)).as_py() <= 2**53)


def _format_cell(cell: Any) -> bytes | None:
    return None if cell is None or cell != cell else str(cell).encode(errors="replace")


def _concatenate_parts(parts: list[Any]) -> Any:
    """If the parts differ in type, as with 7 and "7", compare their values as strings."""
    if len({part.type for part in parts}) > 1:
        is_integer = all(pa.types.is_integer(part.type) for part in parts)
        parts = [part.cast(pa.int64() if is_integer else TEXT) for part in parts]
    return pa.concat_arrays(parts)


def _encode_ids(parts: list[Any], label: str, id_format: IdFormat | None) -> Any:
    """Return a dictionary array, with the IDs in order of first occurrence."""
    column = _concatenate_parts(parts)
    ids = getattr(column, "storage", column).dictionary_encode()
    if pa.types.is_floating(column.type) and not _is_in_exact_range(column):
        raise CorpusError(
            f"{label} contains floating-point ids above 2**53, which have lost their last digits: "
            "store the column as integers or strings"
        )
    if (values := ids.dictionary).type != TEXT or id_format == "verbatim":
        return ids
    rounded = values.filter(pc.match_substring_regex(values, r"^\d[.,]\d+E\+\d\d$"))
    if len(rounded):
        raise CorpusError(
            f"{label} contains {rounded[0].as_py()}, a long id that a spreadsheet has rounded: "
            "export the column as text"
        )
    floats = values.filter(pc.match_substring_regex(values, _INTEGER_AS_FLOAT))
    if not len(floats):
        return ids
    if id_format is None:
        if pc.any(pc.match_substring_regex(values, r"^-?\d+\.([1-9]|\d\d+)$")).as_py():
            return ids  # A column that contains 1.5 or 1.10 was not written from integers.
        raise CorpusError(
            f"{label} contains {floats[0].as_py()!r}, which may be an integer written as a float: "
            "pass --id-format integer to remove the .0, or --id-format verbatim to keep it "
            "(id_format= in Python)"
        )
    merged = pc.replace_substring_regex(values, _INTEGER_AS_FLOAT, r"\1").dictionary_encode()
    return merged.take(ids.indices)


def _reject_thousands_separators(ids: Any, label: str) -> None:
    """100,003 and 100003 would otherwise be different items."""
    if ids.type != TEXT:
        return
    others = ids.filter(pc.invert(pc.match_substring_regex(ids, r"^-?\d+$")))
    if len(others) and is_full_match(others, _GROUPED_INTEGER):
        raise CorpusError(
            f"{label} contains {others[0].as_py()!r}, an integer with thousands separators: "
            "export the column without them or, if they are part of the ids, "
            "pass --id-format verbatim (id_format= in Python)"
        )
