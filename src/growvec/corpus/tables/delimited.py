"""Read CSV and TSV as column batches. Arrow parses the rows after their quotes are validated."""

import csv as python_csv
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import regex
from pyarrow import csv

from growvec.corpus.source import Corpus
from growvec.corpus.tables.columns import ColumnBatch
from growvec.corpus.tables.dialect import MAX_HEADER_BYTES, TableHeader, find_header, sample_lines
from growvec.corpus.text_blocks import count_lines
from growvec.errors import CorpusError

MAX_QUOTED_ROW_BYTES = 1 << 27
_SPREADSHEET_ERRORS = ["#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"]
_DEFAULT_NA_VALUES = [*csv.ConvertOptions().null_values, r"\N", *_SPREADSHEET_ERRORS]
_AMBIGUOUS_ID = "NA"
"""R's missing value, and also the code of Namibia and of North America."""
_HEADER_PADDING = ' \t"\ufeff'


class _RowBlock(NamedTuple):
    """Complete rows of the file `name`, starting at `line_number`."""

    text: bytes
    header: TableHeader
    name: str
    line_number: int


def read_delimited(
    buffers: Iterator[bytes], corpus: Corpus, name: str, prefer_tabs: bool
) -> Iterator[ColumnBatch]:
    head = next(buffers) + next(buffers, b"")
    if not (header := find_header(head, corpus, name, prefer_tabs)):
        _reject_nonempty_file(chain([head], buffers), name)
        return
    start = sum(map(len, sample_lines(head)[: header.line_count]))
    na_values = _DEFAULT_NA_VALUES if corpus.na_values is None else ["", *corpus.na_values]
    for rows in _split_rows(chain([head[start:]], buffers), header, name):
        columns = _parse_rows(rows, header.selected_indices, na_values)
        if corpus.group_by is not None and corpus.na_values is None:
            _check_ambiguous_ids(columns, rows)
        yield ColumnBatch(name, _drop_repeated_headers(columns, rows))


def _reject_nonempty_file(buffers: Iterator[bytes], name: str) -> None:
    """A file in which no first row was found must not be skipped unless it is empty."""
    if any(buffer.translate(None, b' \t\r\n,;|"') for buffer in buffers):
        raise CorpusError(
            f"cannot find the first row of {name}: it must end within the first "
            f"{MAX_HEADER_BYTES >> 20} MiB, and have no cell of over "
            f"{python_csv.field_size_limit():,} characters"
        )


class QuoteScanner:
    """Finds the ends of quoted cells. Arrow would merge the rows after a stray quote."""

    def __init__(self, delimiter: str) -> None:
        self._is_tsv = delimiter == "\t"
        separator = b"\\x%02x" % ord(delimiter)
        ends = separator + rb"\r\n"
        open_cell = rb'"(?:[^"]++|"")*+'
        if self._is_tsv:  # Many writers never quote, so tabs on several lines mean several rows.
            open_cell = rb'"(?:(?:[^"\t]++|"")*+(?="|\Z)|(?:[^"\r\n]++|"")*+)'
        cell = rb'(?:%b"|(?! *+")[^%b]*+)' % (open_cell, ends)
        self._complete_rows = regex.compile(rb"(?:%b(?:%b%b)*+[\r\n])*+" % (cell, separator, cell))
        self._incomplete_row = regex.compile(rb"(?:%b%b)*+ *+%b" % (cell, separator, open_cell))
        self._quoted_cell, self._final_quoted_cell = (
            regex.compile(
                rb'(?<![^%b]) *+(?:(?P<closed>%b") *+(?=[%b])|(?P<open>%b)|"[^%b]*+)'
                % (ends, open_cell, ends, unterminated, ends)
            )
            for unterminated in (open_cell + rb"\Z", rb"(?!)")
        )

    def split_complete_rows(self, text: bytes, is_last: bool) -> tuple[bytes, bytes]:
        """Return the valid rows at the start of `text`, and the remainder."""
        if b'"' not in text:
            return text, b""
        stop = self._find_rows_end(text)
        remainder = text[stop:]
        if remainder and (is_last or not self.is_incomplete_row(remainder)):
            pattern = self._final_quoted_cell if is_last else self._quoted_cell
            remainder = pattern.sub(self._repair_cell, remainder)
        repaired_stop = self._find_rows_end(remainder)
        return text[:stop] + remainder[:repaired_stop], remainder[repaired_stop:]

    def is_incomplete_row(self, text: bytes) -> bool:
        return len(text) < MAX_QUOTED_ROW_BYTES and bool(self._incomplete_row.fullmatch(text))

    def _find_rows_end(self, text: bytes) -> int:
        match = self._complete_rows.match(text)
        return match.end() if match else 0

    def _repair_cell(self, cell: regex.Match[bytes]) -> bytes:
        """Strip the spaces around quotes. In TSV, a stray quote is part of the text."""
        if cell["closed"] or cell["open"] or not self._is_tsv:
            return cell["closed"] or cell[0]
        return b'"%b"' % cell[0].replace(b'"', b'""')


def _split_rows(buffers: Iterator[bytes], header: TableHeader, name: str) -> Iterator[_RowBlock]:
    scanner = QuoteScanner(header.delimiter)
    line_number = header.line_count + 1
    pending = bytearray()
    min_scan_bytes = 0
    for buffer in chain(buffers, [None]):
        pending += buffer or b""
        if buffer is not None and len(pending) < min_scan_bytes:
            continue
        text, remainder = scanner.split_complete_rows(bytes(pending), is_last=buffer is None)
        pending = bytearray(remainder)
        # An open quote is rescanned only when its text has doubled, so the total time is linear.
        min_scan_bytes = min(2 * len(remainder), MAX_QUOTED_ROW_BYTES)
        if text:
            yield _RowBlock(text, header, name, line_number)
            line_number += count_lines(text)
        if remainder and (buffer is None or not scanner.is_incomplete_row(remainder)):
            is_over_limit = len(remainder) >= MAX_QUOTED_ROW_BYTES
            limit = f" within {MAX_QUOTED_ROW_BYTES >> 20} MiB" if is_over_limit else ""
            raise CorpusError(
                f"{name}, line {line_number:,}: a cell opens with a quote, but does not close with "
                f"one{limit}; a quote inside a quoted cell must be doubled"
            )


def _check_ambiguous_ids(columns: list[Any], rows: _RowBlock) -> None:
    """`columns` starts with an event log's items and groups."""
    if not any(ids.null_count for ids in columns[:2]) or _AMBIGUOUS_ID.encode() not in rows.text:
        return
    id_columns = _parse_rows(rows, rows.header.selected_indices[:2], [_AMBIGUOUS_ID])
    if any(ids.null_count for ids in id_columns):
        raise CorpusError(
            f"{rows.name} contains the id {_AMBIGUOUS_ID}, which may be a missing value: pass "
            f"--na-values {_AMBIGUOUS_ID} to skip its rows, or --na-values '' to keep them "
            "(na_values= in Python)"
        )


def _drop_repeated_headers(columns: list[Any], rows: _RowBlock) -> list[Any]:
    """Concatenated files repeat their header. Other columns are parsed only to confirm a match."""
    names = rows.header.cells
    selected_names = [names[index] for index in rows.header.selected_indices]
    if not any(names) or not _match_cells(columns, selected_names).true_count:
        return columns
    is_data = pc.invert(_match_cells(_parse_rows(rows, range(len(names)), []), names))
    return [column.filter(is_data) for column in columns]


def _match_cells(columns: list[Any], cells: list[str]) -> Any:
    """Return a mask of the rows that equal `cells`, ignoring padding."""
    matches = (
        pc.equal(pc.utf8_trim(column, _HEADER_PADDING), cell.strip(_HEADER_PADDING))
        for column, cell in zip(columns, cells, strict=True)
    )
    return reduce(pc.and_, matches)


def _parse_rows(rows: _RowBlock, indices: Sequence[int], na_values: list[str]) -> list[Any]:
    text, header, name, line_number = rows
    keys = [*map(str, range(len(header.cells)))]
    selected_keys = [keys[index] for index in indices]
    invalid_rows = []

    def handle_invalid_row(row: Any) -> str:
        if not row.text.replace(header.delimiter, "").strip():
            return "skip"
        invalid_rows.append(row)
        return "error"

    try:
        table = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(text) + 1),
            csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=True,
                invalid_row_handler=handle_invalid_row,
            ),
            csv.ConvertOptions(
                include_columns=sorted(set(selected_keys)),
                column_types=dict.fromkeys(selected_keys, pa.string()),
                null_values=na_values,
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid:
        if not invalid_rows:
            raise
        row = invalid_rows[0]
        line_number += text.splitlines().index(row.text.encode().splitlines()[0])
        raise CorpusError(
            f"{name}, line {line_number:,}, has {row.actual_columns} cells, "
            f"but the table has {len(keys)}: {row.text[:60]!r}"
        ) from None
    return [table[key].combine_chunks() for key in selected_keys]
