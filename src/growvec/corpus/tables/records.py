"""Read the row formats that need no PyArrow: JSON Lines, Python mappings and baskets."""

import codecs
import csv
import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import orjson

from growvec.corpus.source import Corpus
from growvec.corpus.tables.columns import (
    BATCH_ROWS,
    ColumnBatch,
    ColumnNames,
    create_missing_column_error,
    find_column,
)
from growvec.corpus.tables.dialect import detect_delimiter
from growvec.errors import CorpusError

_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_BASKET_BATCH_CELLS = 1 << 16

_log = logging.getLogger("growvec")


def read_baskets(buffers: Iterator[bytes], corpus: Corpus, name: str) -> Iterator[ColumnBatch]:
    """Read delimited values without a header. Each row is a sequence, and each cell a token."""
    head = re.sub(rb"\Asep=.(?=[\r\n])", b"", next(buffers))  # Excel's delimiter directive.
    lines = (line.decode() for text in chain([head], buffers) for line in text.splitlines(True))
    delimiter = corpus.delimiter or detect_delimiter(head)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    batch: list[list[str]] = []
    cell_count = 0
    try:
        for row in filter(None, rows):
            batch.append([*filter(None, map(str.strip, row))])
            cell_count += len(row)
            if cell_count >= _BASKET_BATCH_CELLS:
                yield ColumnBatch(name, [batch])
                batch = []
                cell_count = 0
    except csv.Error as error:
        raise CorpusError(f"{name}, line {rows.line_num:,}: {error}") from None
    yield ColumnBatch(name, [batch])


def read_json_lines(buffers: Iterator[bytes], corpus: Corpus, name: str) -> Iterator[ColumnBatch]:
    return _select_columns(_parse_json_buffers(buffers, name), corpus.columns, name)


def read_records(records: Iterator[Any], columns: ColumnNames, name: str) -> Iterator[ColumnBatch]:
    return _select_columns(iter(lambda: [*islice(records, BATCH_ROWS)], []), columns, name)


def _parse_json_buffers(buffers: Iterable[bytes], name: str) -> Iterator[list[Any]]:
    line_number = 1
    for buffer in buffers:
        lines = buffer.splitlines()
        parse_line = _parse_exact_json if _has_long_integer(buffer) else orjson.loads
        try:
            records = [*map(parse_line, filter(None, lines))]
        except (ValueError, RecursionError):
            records = [*_parse_lenient_json(lines, name, line_number)]
        yield records
        line_number += len(lines)


def _has_long_integer(text: bytes) -> bool:
    """Whether `text` may contain an integer outside 64 bits, which orjson rounds to a float."""
    masked = text.translate(_DIGITS_TO_ZEROS)
    return b"0" * 20 in masked or b"-" + b"0" * 19 in masked


def _parse_exact_json(line: bytes) -> Any:
    return json.loads(line) if _has_long_integer(line) else orjson.loads(line)


def _parse_lenient_json(lines: list[bytes], name: str, first_line_number: int) -> Iterator[Any]:
    """Python's json module writes NaN and lone surrogates, which orjson rejects."""
    for line_number, line in enumerate(lines, first_line_number):
        if text := line.removeprefix(codecs.BOM_UTF8).decode().strip():
            try:
                yield json.loads(text)
            except json.JSONDecodeError as error:
                raise CorpusError(
                    f"{name}, line {line_number:,}, is not JSON ({error.msg}): {text[:60]!r}; "
                    "JSON Lines requires one complete value per line"
                ) from None
            except RecursionError:
                raise CorpusError(f"{name}, line {line_number:,}, is nested too deeply") from None


def _select_columns(
    batches: Iterable[list[Any]], requested: ColumnNames, name: str
) -> Iterator[ColumnBatch]:
    """A requested key may be missing from some records, but not from all."""
    unseen = list(requested)
    first_keys = None
    record_count = missing_count = 0
    for records in filter(None, batches):
        if not requested:
            if isinstance(records[0], Mapping):
                raise create_missing_column_error(None, records[0], name)
            yield ColumnBatch(name, [records])
            continue
        columns = [_extract_column(records, column, name) for column in requested]
        first_keys = first_keys or list(records[0])
        unseen = [c for c in unseen if all(find_column(c, [*r], name) is None for r in records)]
        record_count += len(records)
        if len(requested) == 1:  # An event log reports its own incomplete rows.
            missing_count += _count_missing_keys(records, columns[0], requested[0], name)
        yield ColumnBatch(name, columns)
    if unseen and first_keys is not None:
        raise create_missing_column_error(unseen[0], first_keys, name)
    if missing_count:
        counts = f"{missing_count:,} of {record_count:,}"
        _log.warning("skipped %s records of %s, which have no key %r", counts, name, requested[0])


def _count_missing_keys(records: list[Any], cells: list[Any], column: str | int, name: str) -> int:
    """An explicit null is an empty cell, and is not counted."""
    pairs = zip(records, cells, strict=True)
    return [find_column(column, [*r], name) for r, cell in pairs if cell is None].count(None)


def _extract_column(records: list[Any], column: str | int, name: str) -> list[Any]:
    try:
        return [record[str(column)] for record in records]
    except (LookupError, TypeError):
        return [_get_cell(record, column, name) for record in records]


def _get_cell(record: Any, column: str | int, name: str) -> Any:
    if not isinstance(record, Mapping):
        raise CorpusError(
            f"{name} has {record!r:.60}, but a record with the column {column!r} is expected: "
            "each line or item must be one record"
        )
    if column in record:
        return record[column]
    index = find_column(column, [*record], name)
    return None if index is None else [*record.values()][index]
