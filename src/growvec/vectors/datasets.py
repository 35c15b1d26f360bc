"""Parse word similarity and analogy datasets, as published or as spreadsheets export them."""

import csv
import io
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import dropwhile, filterfalse, islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.errors import EvaluationError
from growvec.storage.files import PathLike, get_display_name, open_input_file
from growvec.vectors.row_parser import RowParseError, read_rows

_log = logging.getLogger("growvec")
_DELIMITERS = ("\t", ";", ",", "|", " ")
_PADDING = "".join(_DELIMITERS) + '"\N{NO-BREAK SPACE}'
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?")
_SECTION = re.compile(r'\s*"?: ')
_ROW_NUMBER = re.compile(r'"?(\d+)[.)]?"?')
_MAX_BYTES = 1 << 26
_MAX_LINES = 1 << 21
_SAMPLE_LINE_COUNT = 200
_MAX_HEADER_LINES = 5
_PAIR_LAYOUT = "two words and one score"
_ANALOGY_LAYOUT = "four words"
_Lines = dict[int, str]
"""The text of each line, by line number."""


class SimilarityDataset(NamedTuple):
    items: list[tuple[str, ...]]
    scores: NDArray[np.float64]


class AnalogyDataset(NamedTuple):
    items: list[tuple[str, ...]]
    sections: list[tuple[str, slice]]


Dataset = SimilarityDataset | AnalogyDataset


class NotADatasetError(EvaluationError):
    """Most lines of the file are not dataset items, as in a README."""


def read_datasets(paths: Iterable[PathLike], encoding: str) -> dict[Path, Dataset]:
    """Read files, and directories recursively in sorted order, skipping their other files."""
    datasets = {}
    for path in map(Path, paths):
        if path.is_file() and _is_vectors_file(path, encoding):
            raise EvaluationError(
                f"{path} contains vectors, not a test set: to score it too, pass --against {path}, "
                "or add it to models in Python"
            )
        if not path.is_dir():
            datasets[path] = read_dataset(path, encoding)
        elif directory_datasets := dict(_read_directory(path, encoding)):
            datasets |= directory_datasets
        else:
            raise EvaluationError(f"{path} contains no test set")
    return datasets


def _is_vectors_file(path: Path, encoding: str) -> bool:
    """Require more than three values, because an analogy of numeric IDs parses as three."""
    with open_input_file(path, EvaluationError) as file, suppress(RowParseError):
        return any(batch.vectors.size > 3 for batch in read_rows(file, None, encoding, False, 1))
    return False


def _read_directory(directory: Path, encoding: str) -> Iterator[tuple[Path, Dataset]]:
    for path in sorted(directory.rglob("*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(directory).parts)
        if path.is_file() and not is_hidden:
            try:
                yield path, read_dataset(path, encoding)
            except NotADatasetError as error:
                _log.warning("skipped: %s", error)


def read_dataset(path: PathLike, encoding: str = "utf8") -> Dataset:
    lines = _drop_index_column(_read_lines(path, encoding), (_PAIR_LAYOUT, _ANALOGY_LAYOUT))
    if _has_scores(_sample_lines(lines)):
        return _parse_pairs(path, lines, None)
    return _parse_analogies(path, lines)


def _has_scores(lines: list[str]) -> bool:
    """Accept a number in any column, so that pairs with a fourth column are not analogies."""
    scored = [line for line in lines if any(map(_NUMBER.fullmatch, re.split(r'[\s,;|"]', line)))]
    return 2 * len(scored) >= len(lines)


def read_pairs(
    path: PathLike, encoding: str = "utf8", delimiter: str | None = None
) -> SimilarityDataset:
    lines = _drop_index_column(_read_lines(path, encoding), (_PAIR_LAYOUT,))
    return _parse_pairs(path, lines, delimiter)


def read_analogies(path: PathLike, encoding: str = "utf8") -> AnalogyDataset:
    lines = _drop_index_column(_read_lines(path, encoding), (_ANALOGY_LAYOUT,))
    return _parse_analogies(path, lines)


def _read_lines(path: PathLike, encoding: str) -> _Lines:
    """Omit empty rows, and the comments that start with "# "."""
    name = get_display_name(path)
    with open_input_file(path, EvaluationError) as file:
        data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise NotADatasetError(f"{name} exceeds the test set limit of {_MAX_BYTES >> 20} MiB")
        try:
            text = io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            line_number = error.object.count(b"\n", 0, error.start) + 1
            raise NotADatasetError(
                f"{name}, line {line_number}: the text is not {encoding}: pass --encoding"
            ) from None
    if text.count("\n") > _MAX_LINES:
        raise NotADatasetError(f"{name} exceeds the test set limit of {_MAX_LINES:,} lines")
    lines = enumerate(text.split("\n"), 1)
    return {number: line for number, line in lines if line.strip(_PADDING) and line[:2] != "# "}


def _sample_lines(lines: _Lines) -> list[str]:
    """Return the first lines, without those that may be comments unless there are no others."""
    sample = [*islice(lines.values(), _SAMPLE_LINE_COUNT)]
    return [line for line in sample if not line.startswith("#")] or sample


def _drop_index_column(lines: _Lines, layouts: tuple[str, ...]) -> _Lines:
    """Remove a first column of row numbers, as pandas and R write, and its unnamed header."""
    sample = _sample_lines(lines)
    for delimiter in _DELIMITERS:
        if not _has_index_column(sample, delimiter, layouts):
            continue
        stripped = {number: _split_row_number(line, delimiter)[1] for number, line in lines.items()}
        for number, line in lines.items():
            if _split_row_number(line, delimiter)[0] is not None:
                break
            if _is_unnamed_header(line, delimiter):
                del stripped[number]
        return stripped
    return lines


def _has_index_column(sample: list[str], delimiter: str, layouts: tuple[str, ...]) -> bool:
    """Return whether the lines are items, each after an integer that is unique in its section.

    Among numeric IDs that integer may be an ID too, so only an unnamed header identifies it there.
    """
    if sample and _is_unnamed_header(sample[0], delimiter):
        return any(_split_row_number(line, delimiter)[0] for line in sample[1:2])
    section_count = 0
    row_numbers = []
    first_words = []
    for line in sample:
        if _SECTION.match(line):
            section_count += 1
        row_number, remainder = _split_row_number(line, delimiter)
        if row_number and any(_parse_item(remainder, delimiter, layout) for layout in layouts):
            row_numbers.append((section_count, row_number))
            first_words.append(_split_fields(remainder, delimiter)[0])
    if 2 * len(row_numbers) < max(len(sample) - section_count - _MAX_HEADER_LINES, 1):
        return False
    is_unique = len(set(row_numbers)) == len(row_numbers) > 1
    return is_unique and not all(map(_NUMBER.fullmatch, first_words))


def _split_row_number(line: str, delimiter: str) -> tuple[str | None, str]:
    """Return the row number and the rest of the line, or None and the line."""
    first_field, _, remainder = line.lstrip(" ").partition(delimiter)
    match = _ROW_NUMBER.fullmatch(first_field.strip())
    return (match[1], remainder) if match else (None, line)


def _is_unnamed_header(line: str, delimiter: str) -> bool:
    return delimiter != " " and line.startswith((delimiter, '""' + delimiter))


def _parse_pairs(path: PathLike, lines: _Lines, delimiter: str | None) -> SimilarityDataset:
    items = _parse_items(path, lines, _PAIR_LAYOUT, delimiter).values()
    scores = np.array([float(item[2].replace(",", ".")) for item in items])
    return SimilarityDataset([item[:2] for item in items], scores)


def _parse_analogies(path: PathLike, lines: _Lines) -> AnalogyDataset:
    titles = {number: line for number, line in lines.items() if _SECTION.match(line)}
    questions = {number: line for number, line in lines.items() if number not in titles}
    items = _parse_items(path, questions, _ANALOGY_LAYOUT, None)
    names = [title.strip(_PADDING + ":") for title in titles.values()]
    ranges = pairwise([*np.searchsorted([*items], [*titles]).tolist(), len(items)])
    sections = [(name, slice(*bounds)) for name, bounds in zip(names, ranges, strict=True)]
    return AnalogyDataset([*items.values()], sections)


def _parse_items(
    path: PathLike, lines: _Lines, layout: str, delimiter: str | None
) -> dict[int, tuple[str, ...]]:
    """Return the items by line number. Lines before the first item are skipped as headers."""
    name = get_display_name(path)
    delimiter = delimiter or _detect_delimiter(_sample_lines(lines), layout)
    # A line that starts with "#" is a comment unless it is an item, such as a pair of hashtags.
    lines = {
        number: line
        for number, line in lines.items()
        if line[:1] != "#" or _parse_item(line, delimiter, layout)
    }
    parsed = ((number, _parse_item(line, delimiter, layout)) for number, line in lines.items())
    items = dict(dropwhile(lambda entry: not entry[1], parsed))
    malformed = [number for number, item in items.items() if not item]
    headers = [number for number in lines if number not in items]
    if 2 * len(malformed) >= len(items) or len(headers) > len(items) + _MAX_HEADER_LINES:
        example = "".join(f": line {n} is {lines[n]!r:.60}" for n in (headers + malformed)[-1:])
        raise NotADatasetError(
            f"{name} is not a test set, whose lines contain {_PAIR_LAYOUT}, "
            f"or {_ANALOGY_LAYOUT}{example}"
        )
    if malformed:
        raise EvaluationError(
            f"{name}, line {malformed[0]}: expected {layout}, got {lines[malformed[0]]!r:.60}"
        )
    for number in headers:  # A malformed first item is indistinguishable from a header.
        _log.warning("%s, line %d: skipped as a header: %.60r", name, number, lines[number])
    return items


def _detect_delimiter(sample: list[str], layout: str) -> str:
    def count_items(delimiter: str) -> int:
        return sum(1 for line in sample if _parse_item(line, delimiter, layout))

    return max(_DELIMITERS, key=count_items)


def _parse_item(line: str, delimiter: str, layout: str) -> tuple[str, ...]:
    """Return the item's fields, or an empty tuple if `line` does not match `layout`."""
    fields = _split_fields(line, delimiter)
    if layout == _ANALOGY_LAYOUT:
        return fields if len(fields) == 4 else ()
    if len(fields) == 3 and _NUMBER.fullmatch(fields[2]):
        return fields
    # Extra or reordered columns are accepted if exactly one column is numeric.
    scores = [*filter(_NUMBER.fullmatch, fields)]
    words = [*filterfalse(_NUMBER.fullmatch, fields)]
    return (*words[:2], *scores) if delimiter != " " and len(scores) == 1 < len(words) else ()


def _split_fields(line: str, delimiter: str) -> tuple[str, ...]:
    if delimiter == " ":
        return tuple(line.split())
    fields = line.split(delimiter)
    if '"' in line and len(delimiter) == 1:
        fields = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter))
    return tuple(filter(None, map(str.strip, fields)))
