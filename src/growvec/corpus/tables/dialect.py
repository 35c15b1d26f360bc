"""Detect whether a file is a table, and find its delimiter and header."""

import csv
import logging
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import orjson

from growvec.corpus.source import Corpus, Format
from growvec.corpus.tables.columns import ColumnNames, find_columns, normalize_name
from growvec.errors import CorpusError

DELIMITERS = ",;\t|"
SAMPLE_BYTES = 1 << 16
"""The prefix of a file from which its format is detected."""
MAX_HEADER_BYTES = 1 << 22
_MIN_ROWS = 3
_MAX_ROWS = 200
_MAX_TITLE_ROWS = 8
_JSON_OBJECT = re.compile(rb'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_COLUMN_NAME = re.compile(r"([^\W\d]+([ .-][^\W\d]+){0,2}\d?( ?[(\[][^()\[\]]+[)\]])?)?")
_KEY = re.compile(r"(?=\D*\d)[\w./:+-]+")  # A number, a date, or an ID with a digit.

_log = logging.getLogger("growvec")


class TableHeader(NamedTuple):
    delimiter: str
    line_count: int
    """The number of lines before the data."""
    cells: list[str]
    selected_indices: list[int]


def detect_table_format(head: bytes) -> Format | None:
    lines = [line for line in head.splitlines(True)[:_MAX_ROWS] if line.strip()]
    if _JSON_OBJECT.match(head) or (lines and all(map(_is_json_list, lines[:_MIN_ROWS]))):
        return "jsonl"
    text = b"".join(lines[:-1] if len(head) > SAMPLE_BYTES // 2 else lines)
    for delimiter in DELIMITERS:
        if delimiter.encode() in text:
            rows = [cells for _, cells in _sample_rows(text, delimiter, trim=False)]
            if len(rows) >= _MIN_ROWS and _is_table(rows, delimiter):
                return "tsv" if delimiter == "\t" else "csv"
    return None


def _is_json_list(line: bytes) -> bool:
    try:
        return isinstance(orjson.loads(line), list)
    except ValueError:
        return False


def _is_table(rows: list[list[str]], delimiter: str) -> bool:
    """Prose has a space after each comma, and may use tabs as word separators."""
    if delimiter != "\t":
        unspaced = [row for row in rows if len(row) > 1 and not any(c[:1] == " " for c in row)]
        word_counts = (len(cell.split()) for row in rows for cell in row)
        if len(unspaced) > len(rows) / 2 and sum(word_counts) < 2 * sum(map(len, rows)):
            return True
    width = _find_modal_width(rows)
    start = next(index for index, row in enumerate(rows) if len(row) == width)
    header, *body = rows[start:]
    if width < 2 or start > _MAX_TITLE_ROWS or len(body) < _MIN_ROWS - 1:
        return False
    if len(complete_rows := [row for row in body if len(row) == width]) < 0.9 * len(body):
        return False
    names = set(filter(None, header))
    if len(names) > 1 and all(map(_COLUMN_NAME.fullmatch, header)):
        return all(map(names.isdisjoint, body))
    return _has_key_and_text_columns(complete_rows, delimiter)


def _has_key_and_text_columns(rows: list[list[str]], delimiter: str) -> bool:
    columns = [*zip(*rows, strict=True)]
    # A comma also occurs inside numbers, as in a line that ends in 1,000.
    candidates = columns[:-1] if delimiter == "," else columns
    return (
        any(all(map(_KEY.fullmatch, cells)) for cells in candidates)
        and not any(cell.startswith(" ") for cell in columns[-1])
        and any(" " in cell.strip() for row in rows for cell in row)
    )


def sample_lines(text: bytes) -> list[bytes]:
    """Return the complete lines in the first `MAX_HEADER_BYTES`."""
    lines = text[:MAX_HEADER_BYTES].splitlines(keepends=True)
    return lines[:-1] if len(text) > MAX_HEADER_BYTES else lines


def _sample_rows(text: bytes, delimiter: str, trim: bool = True) -> list[tuple[int, list[str]]]:
    """Return the last line number and the cells of each of the first non-empty rows."""
    lines = (line.decode(errors="replace") for line in sample_lines(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=trim and delimiter != " ")
    rows = []
    with suppress(csv.Error):  # A cell over the module's size limit ends the sample.
        for cells in islice((row for row in reader if "".join(row).strip()), _MAX_ROWS):
            rows.append((reader.line_num, cells))
    return rows


def _find_modal_width(rows: list[list[str]]) -> int:
    row_counts = Counter(map(len, rows))
    return max(row_counts, key=lambda width: (row_counts[width], width), default=0)


def detect_delimiter(text: bytes, delimiters: str = DELIMITERS) -> str:
    """Return the delimiter that splits the most rows."""
    return max(delimiters, key=lambda d: sum(1 for _, row in _sample_rows(text, d) if len(row) > 1))


def find_header(text: bytes, corpus: Corpus, name: str, prefer_tabs: bool) -> TableHeader | None:
    """Skip any title rows. Return None if the sample has no rows."""
    delimiters = corpus.delimiter or ("\t" + DELIMITERS if prefer_tabs else DELIMITERS)
    delimiter = detect_delimiter(text, delimiters)
    if not (rows := _sample_rows(text, delimiter)):
        return None
    width = _find_modal_width([cells for _, cells in rows])
    line_number, cells = next(row for row in rows if len(row[1]) == width)
    if _has_positional_columns(corpus, cells):
        indices = find_columns(corpus.columns, range(1, width + 1), name)
        if corpus.header:
            return TableHeader(delimiter, line_number, cells, indices)
        if corpus.header is None:
            _log.warning(
                "%s: columns are selected by number, so the first row (%.60s) is read as data: "
                "pass --header to skip it or --no-header to confirm (header= in Python)",
                name,
                ", ".join(repr(cells[index]) for index in indices),
            )
        # The row starts after the preceding one, and may itself span several lines.
        preceding_line_count = max((end for end, _ in rows if end < line_number), default=0)
        return TableHeader(delimiter, preceding_line_count, [""] * width, indices)
    if match := _find_header_row(text, corpus.columns, delimiters):
        delimiter, line_number, cells = match
    try:
        return TableHeader(delimiter, line_number, cells, find_columns(corpus.columns, cells, name))
    except CorpusError as error:
        if match:
            raise
        raise CorpusError(
            f"{error}. If it has no header, select columns by number, from 1, "
            "or pass --format baskets if each cell is a token"
        ) from None


def _has_positional_columns(corpus: Corpus, first_row: list[str]) -> bool:
    """Whether `corpus.columns` are positions, counted from 1, and not names."""
    columns = [*map(str, corpus.columns)]
    if not columns:
        return False
    if corpus.header is False:
        return True
    if not all(map(str.isdecimal, columns)):
        return False
    if corpus.header:
        return not set(columns) <= set(first_row)
    return first_row != [*map(str, range(len(first_row)))]  # pandas' default column names.


def _find_header_row(
    text: bytes, requested: ColumnNames, delimiters: str
) -> tuple[str, int, list[str]] | None:
    """Find the row with the requested names. A title may have them, but is narrow or sparse."""
    names = set(map(normalize_name, requested))
    candidates = []
    for delimiter in delimiters if names else "":
        rows = _sample_rows(text, delimiter)
        width = _find_modal_width([cells for _, cells in rows])
        modal_row_count = sum(1 for _, cells in rows if len(cells) == width)
        for line_number, cells in rows:
            if matched := names.intersection(map(normalize_name, cells)):
                is_dense = len(cells) - cells.count("") > 1
                rank = (matched == names, len(cells) == width, is_dense, modal_row_count)
                candidates.append((rank, (delimiter, line_number, cells)))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None
