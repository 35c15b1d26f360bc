"""Parse the rows of word2vec's text and binary formats, and of GloVe's format.

word2vec files begin with the header "word_count vector_size". GloVe's is the text format without
it. Each format has a fast path for a batch of regular rows, which returns None for any other
batch, and a row-by-row parser, which gives the same result wherever the fast path succeeds.
"""

import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice, takewhile
from typing import NamedTuple

import numpy as np

from growvec.linalg import Vectors
from growvec.vectors.validation import has_valid_values

_HEADER = re.compile(r"\s*([0-9]{1,18})[ \t]+([1-9][0-9]{0,5})\s*")
_NON_TEXT = re.compile("[\0-\x08\x0e-\x1f\udc80-\udcff]")
_MAX_WORD_BYTES = 1 << 12
_MAX_LINE_LENGTH = 1 << 24
_MAX_BLANK_LINES = 1 << 20
_BLANK_LINES_MESSAGE = f"there are more than {_MAX_BLANK_LINES:,} consecutive blank lines"
_TEXT_BATCH_SIZE = 1 << 21  # In characters.
_BINARY_BATCH_SIZE = 1 << 18  # In bytes.
_MIN_FAST_PATH_LINES = 100  # Fewer lines do not amortize the setup of Arrow's parser.
_TYPICAL_MAGNITUDES = 1e-9, 1e4  # Three letters and a space decode to about 2e-19.


class RowBatch(NamedTuple):
    unit: str
    """Either "line" or "row", for error messages."""
    positions: Sequence[int]
    words: list[str]
    """Undecodable bytes are surrogate-escaped."""
    vectors: Vectors

    def get_location(self, row: int) -> str:
        return f"{self.unit} {self.positions[row]}"

    def take_rows(self, count: int) -> "RowBatch":
        return RowBatch(self.unit, self.positions[:count], self.words[:count], self.vectors[:count])


class _BinaryRow(NamedTuple):
    word: str
    vector: Vectors
    end_offset: int


class RowParseError(Exception):
    def __init__(self, location: str, cause: str) -> None:
        super().__init__(f"{location}: {cause}")


def read_rows(
    file: io.BufferedReader, binary: bool | None, encoding: str, no_header: bool, limit: int
) -> Iterator[RowBatch]:
    """Yield up to `limit` rows in batches. Malformed rows after those are not errors."""
    if binary is None:
        binary = not no_header and _is_binary(file.peek(), encoding)
    if binary:
        if not (header := _HEADER.fullmatch(file.readline(64).decode("latin-1"))):
            raise RowParseError("line 1", "expected the word count and vector size")
        batches = _read_binary_rows(file, int(header[2]), encoding)
        return _check_row_count(batches, int(header[1]), limit, "line 1")
    lines = read_lines(io.TextIOWrapper(file, encoding, "surrogateescape"))
    if not (first_line := next(lines, None)):
        return iter(())
    location = f"line {first_line[0]}"
    fields = _split_fields(first_line[1])
    if not no_header and (header := _HEADER.fullmatch(" ".join(fields))):
        batches = _read_text_rows(islice(lines, limit), int(header[2]), location)
        return _check_row_count(batches, int(header[1]), limit, location)
    if vector_size := len([*takewhile(_is_number, reversed(fields[1:]))]):
        return _read_text_rows(islice(chain([first_line], lines), limit), vector_size, location)
    if _NON_TEXT.search("".join(fields)):
        raise RowParseError(location, f"unknown format, or not {encoding} text: pass --encoding")
    raise RowParseError(location, "expected a header, or a word and space-separated values")


def _is_binary(first_bytes: bytes, encoding: str) -> bool:
    """Detect a header followed by non-text bytes that do not form a text row."""
    first_line, _, body = first_bytes.partition(b"\n")
    if not (header := _HEADER.fullmatch(first_line.decode("latin-1"))):
        return False
    vector_size = int(header[2])
    text = body.decode(encoding, "surrogateescape")
    values = text.lstrip().partition("\n")[0].split()[-vector_size:]
    is_text_row = len(values) == vector_size and all(map(_is_number, values))
    return not is_text_row and bool(_NON_TEXT.search(text[: _MAX_WORD_BYTES + 4 * vector_size]))


def _check_row_count(
    batches: Iterator[RowBatch], expected: int, limit: int, location: str
) -> Iterator[RowBatch]:
    count = 0
    for batch in batches:
        batch = batch.take_rows(limit - count)
        if count + len(batch.words) > expected:
            location = batch.get_location(expected - count)
            raise RowParseError(location, f"the header declares only {expected:,} words")
        yield batch
        count += len(batch.words)
        location = batch.get_location(-1)
        if count == limit:
            return
    if count < expected:
        raise RowParseError(location, f"the file is truncated after {count:,} of {expected:,} rows")


def read_lines(file: io.TextIOWrapper) -> Iterator[tuple[int, str]]:
    """Yield each non-blank line with its number, with tabs converted to spaces."""
    last_number = 0
    for number, line in enumerate(iter(partial(file.readline, _MAX_LINE_LENGTH), ""), 1):
        if len(line) == _MAX_LINE_LENGTH:
            cause = f"a line must be under {_MAX_LINE_LENGTH:,} characters"
            raise RowParseError(f"line {number}", cause)
        line = line.removeprefix("\ufeff") if number == 1 else line
        if line := line.rstrip():
            last_number = number
            yield number, line.replace("\t", " ")
        elif number - last_number > _MAX_BLANK_LINES:
            raise RowParseError(f"line {number}", _BLANK_LINES_MESSAGE)


def _split_fields(line: str) -> list[str]:
    """Split only at spaces, because published words contain other whitespace."""
    return [*filter(None, line.split(" "))]


def _read_text_rows(
    lines: Iterator[tuple[int, str]], vector_size: int, size_location: str
) -> Iterator[RowBatch]:
    for numbers, texts in _batch_lines(lines):
        if len(texts) >= _MIN_FAST_PATH_LINES and (parsed := _parse_text_batch(texts, vector_size)):
            yield RowBatch("line", numbers, *parsed)
            continue
        for number, text in zip(numbers, texts, strict=True):
            word, vector = _parse_text_row(f"line {number}", text, vector_size, size_location)
            yield RowBatch("line", [number], [word], vector[None])


def _batch_lines(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[list[int], list[str]]]:
    numbers, texts = [], []
    length = 0
    for number, text in lines:
        numbers.append(number)
        texts.append(text)
        length += len(text)
        if length > _TEXT_BATCH_SIZE:
            yield numbers, texts
            numbers, texts = [], []
            length = 0
    yield numbers, texts


def _parse_text_batch(lines: list[str], vector_size: int) -> tuple[list[str], Vectors] | None:
    import pyarrow as pa  # A lazy import, to keep query start-up fast.
    from pyarrow import csv

    if lines[0].count(" ") != vector_size:  # Before allocating columns for an untrusted header.
        return None
    rows = [line.partition(" ") for line in lines]
    words = [word for word, _, _ in rows]
    columns = dict.fromkeys(map(str, range(vector_size)), pa.float64())
    try:
        text = b"\n".join([values.encode("ascii") for _, _, values in rows])
        table = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=[*columns]),
            csv.ParseOptions(delimiter=" ", quote_char=False),
            csv.ConvertOptions(column_types=columns, null_values=[]),
        )
    except ValueError:
        return None
    if len(table) != len(lines) or not all(words):
        return None
    values = np.concatenate([batch.to_tensor().to_numpy() for batch in table.to_batches()])
    return (words, values.astype(np.float32)) if has_valid_values(values) else None


def _parse_text_row(location: str, line: str, size: int, size_location: str) -> tuple[str, Vectors]:
    fields = _split_fields(line)
    word_parts, values = fields[:-size], fields[-size:]
    is_short = len(values) < size or not (word_parts or line.startswith(" "))
    if is_short or (len(word_parts) > 1 and _is_probable_value(word_parts[-1], values)):
        cause = f"got {len(fields) - 1} values, expected {size} as set by {size_location}"
        raise RowParseError(location, cause)
    try:
        vector = np.array(values, np.float64)
    except ValueError:
        invalid_value = next(value for value in values if not _is_number(value))
        raise RowParseError(location, f"{invalid_value!r:.40} is not a number") from None
    if not has_valid_values(vector):
        raise RowParseError(location, "a value is infinite, NaN or out of range")
    return " ".join(word_parts), vector.astype(np.float32)


def _is_probable_value(field: str, values: list[str]) -> bool:
    """Treat the 66 of "route 66" as part of the word, unless `values` contains integers too."""
    if field.isdecimal():
        return any(value.lstrip("-").isdecimal() for value in values)
    return _is_number(field) and not field.isalpha()


def _read_binary_rows(file: io.BufferedReader, size: int, encoding: str) -> Iterator[RowBatch]:
    """Read rows of a word, a space, `size` little-endian floats and an optional newline."""
    data = b""
    start = row_count = blank_line_count = 0
    lookahead = 2 * _MAX_WORD_BYTES + 4 * size  # The longest row, and the next row's word.
    while data := data[start:] + file.read(_BINARY_BATCH_SIZE + lookahead - (len(data) - start)):
        start, stop = 0, min(len(data), _BINARY_BATCH_SIZE)
        if parsed := _parse_binary_batch(data, stop, size, encoding):
            words, vectors, start = parsed
            yield RowBatch("row", range(row_count + 1, row_count + 1 + len(words)), words, vectors)
            row_count += len(words)
            blank_line_count = 0
        while start < stop:
            if data[start : start + 1] == b"\n":
                start += 1
                blank_line_count += 1
                if blank_line_count > _MAX_BLANK_LINES:
                    raise RowParseError(f"row {row_count + 1}", _BLANK_LINES_MESSAGE)
                continue
            blank_line_count = 0
            row_count += 1
            word, vector, start = _parse_binary_row(f"row {row_count}", data, start, size, encoding)
            yield RowBatch("row", [row_count], [word], vector[None])


def _parse_binary_batch(
    data: bytes, stop: int, size: int, encoding: str
) -> tuple[list[str], Vectors, int] | None:
    """Return the rows that begin before `stop`, and their end offset. A word must follow them."""
    raw_words, values = [], []
    view = memoryview(data)
    start = 0
    while (space := data.find(b" ", start, start + _MAX_WORD_BYTES)) >= 0:
        raw_words.append(data[start:space])
        if start >= stop:
            break
        start = space + 1 + 4 * size
        values.append(view[space + 1 : start])
    else:
        return None
    text = b" ".join([b"", *raw_words]).replace(b" \n", b" ").decode(encoding, "surrogateescape")
    words = text.split(" ")[1:-1]
    vectors = np.frombuffer(b"".join(values), "<f4").reshape(-1, size)
    if len(words) == len(vectors) and _is_text(text) and has_valid_values(vectors):
        return None if _count_atypical_values(vectors) else (words, vectors, start)
    return None


def _parse_binary_row(
    location: str, data: bytes, start: int, size: int, encoding: str
) -> _BinaryRow:
    """Parse the row at `start`.

    A word may contain spaces, and a vector may begin with bytes that look like text. Each space
    followed by a valid vector is therefore a candidate, and the one with the fewest anomalies wins.
    """
    first_space = space = data.find(b" ", start, start + _MAX_WORD_BYTES)
    if space < 0 or space + 4 * size >= len(data):
        raise RowParseError(location, "the file is truncated, or its header has the wrong size")
    candidates = []
    while 0 <= space < len(data) - 4 * size and _is_word(data[first_space:space], encoding):
        word = data[start:space].decode(encoding, "surrogateescape")
        vector = np.frombuffer(data, "<f4", size, space + 1)
        if "\n" not in word and has_valid_values(vector):
            candidates.append(_BinaryRow(word, vector, space + 1 + 4 * size))
        space = data.find(b" ", space + 1, start + _MAX_WORD_BYTES)
    if not candidates:
        raise RowParseError(location, f"expected a word and {size} finite values")
    if len(candidates) > 1:
        candidates.sort(key=lambda row: _count_parse_anomalies(row, data, encoding))
    return candidates[0]


def _count_parse_anomalies(row: _BinaryRow, data: bytes, encoding: str) -> int:
    """Count atypical values (a wrong start offset) and a missing next word (a wrong end offset)."""
    following = data[row.end_offset : row.end_offset + _MAX_WORD_BYTES]
    word, space, _ = following.removeprefix(b"\n").partition(b" ")
    has_valid_end = _is_word(word, encoding) if space else not word
    return _count_atypical_values(row.vector) + (0 if has_valid_end else 1)


def _count_atypical_values(values: Vectors) -> int:
    """Count the magnitudes that letters and misaligned bytes decode to."""
    magnitudes = np.abs(values)
    low, high = _TYPICAL_MAGNITUDES
    return int(np.count_nonzero(((magnitudes < low) & (magnitudes != 0)) | (magnitudes > high)))


def _is_word(raw_word: bytes, encoding: str) -> bool:
    return _is_text(raw_word.decode(encoding, "surrogateescape"))


def _is_text(text: str) -> bool:
    return "\n" not in text and not _NON_TEXT.search(text)


def _is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True
