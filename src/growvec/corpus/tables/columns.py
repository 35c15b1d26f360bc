"""Batches of selected columns, and column lookup by name."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from growvec.errors import CorpusError

BATCH_ROWS = 1 << 13
MAX_ROW_SEPARATORS = 1 << 23
"""Parsing creates an object of about 70 bytes for each value, however short the value is."""
_SEPARATORS = b",;\t|[{"
_MAX_LISTED_COLUMNS = 20

ColumnNames = Sequence[str | int]


class ColumnBatch(NamedTuple):
    name: str
    columns: list[Any]
    """In the order of `Corpus.columns`. Each is an Arrow array, or a list of Python cells."""


def has_values(column: Any) -> bool:
    """Whether any cell of a batch's column is neither null nor empty."""
    cells = column if isinstance(column, list) else (cell.as_py() for cell in column.drop_null())
    return any(cell not in (None, "", []) for cell in cells)


def limit_row_values(buffers: Iterable[bytes], name: str, delimiter: str | None) -> Iterator[bytes]:
    """Yield `buffers`, which contain complete lines, unless a line has too many values to parse."""
    separators = {*_SEPARATORS, ord(delimiter or ",")}
    for buffer in buffers:
        if len(buffer) > MAX_ROW_SEPARATORS and any(
            sum(map(line.count, separators)) > MAX_ROW_SEPARATORS
            for line in buffer.splitlines()
            if len(line) > MAX_ROW_SEPARATORS
        ):
            raise CorpusError(
                f"{name} has a row with over {MAX_ROW_SEPARATORS:,} delimiters and brackets, "
                "which is the limit for a row or a JSON record"
            )
        yield buffer


def normalize_name(name: object) -> str:
    return unicodedata.normalize("NFC", " ".join(str(name).split()).casefold())


def find_column(requested: str | int, available: Sequence[object], name: str) -> int | None:
    """Return the index of an exact match, or else of a match that ignores case and spacing."""
    indices = [index for index, column in enumerate(available) if column == requested] or [
        index
        for index, column in enumerate(available)
        if normalize_name(column) == normalize_name(requested)
    ]
    if len(indices) > 1:
        raise CorpusError(f"{name} has {len(indices)} columns named {requested!r}: keep only one")
    return indices[0] if indices else None


def find_columns(requested: ColumnNames, available: Sequence[object], name: str) -> list[int]:
    if not requested:
        raise create_missing_column_error(None, available, name)
    indices = []
    for column in requested:
        if (index := find_column(column, available, name)) is None:
            raise create_missing_column_error(column, available, name)
        indices.append(index)
    return indices


def create_missing_column_error(
    requested: str | int | None, available: Iterable[object], name: str
) -> CorpusError:
    choices = ", ".join(f"{column!r:.40}" for column in list(available)[:_MAX_LISTED_COLUMNS])
    if requested is None:
        return CorpusError(
            f"{name} is a table: choose one of {choices} with --column, "
            "or Corpus(source, column=...) in Python"
        )
    return CorpusError(f"{name} has no column {requested!r}, only {choices}")


def create_ungrouped_events_error(name: str, content: str = "numbers") -> CorpusError:
    return CorpusError(
        f"the column of {name} contains {content}, not text or token lists: "
        "if each row is one event, pass --group-by"
    )
