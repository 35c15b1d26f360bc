"""Corpus sources and their reading options."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import IO, Any, Literal, get_args

from growvec.errors import SettingsError
from growvec.storage.files import InputFile, is_stream
from growvec.tokens import Token

Format = Literal["text", "jsonl", "csv", "tsv", "parquet", "baskets"]
DecimalSeparator = Literal[".", ","]
IdFormat = Literal["integer", "verbatim"]

_FORMAT_BY_SUFFIX: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}


@dataclass(frozen=True, eq=False)
class Corpus:
    """A source with its reading options. It is accepted wherever a source is.

    Parameters
    ----------
    source : str, os.PathLike, binary file, table, array or iterable
        A path, glob pattern or URL, a list of paths, or data in memory.
    column : str or int, optional
        The column that contains text, token lists or, with `group_by`, one ID per row.
    encoding : str, default "utf-8"
        The text encoding of the files.
    format : {"text", "jsonl", "csv", "tsv", "parquet", "baskets"}, optional
        Detected from each file's suffix or content by default.
    group_by : str or int, optional
        Rows with the same value in this column form one sequence.
    order_by : str or int, optional
        The column of times or numbers that orders each sequence.
    tokenize : callable, optional
        Maps a line of text to its tokens, instead of the model's tokenizer.
    deduplicate : bool, default True
        Whether to drop repeated lines of prose that have 8 or more tokens.
    delimiter : str, optional
        The cell delimiter of CSV, TSV or baskets. Detected by default.
    header : bool, optional
        Whether a CSV or TSV file whose columns are selected by number has a header row.
    na_values : list of str, optional
        The unquoted CSV or TSV cells that are missing values, in addition to empty cells.
    id_format : {"integer", "verbatim"}, optional
        Whether the ID `7.0` in an event log is the integer 7, or is kept verbatim.
    time_format : str, optional
        The `datetime.strptime` format of the `order_by` column.
    decimal : {".", ","}, optional
        The decimal separator of numbers in the `order_by` column.

    Raises
    ------
    SettingsError
        If an option is invalid or conflicts with another.
    """

    source: "Source"
    _: KW_ONLY
    column: str | int | None = None
    encoding: str = "utf-8"
    format: Format | None = None
    group_by: str | int | None = None
    order_by: str | int | None = None
    tokenize: Callable[[str], Iterable[Token]] | None = None
    deduplicate: bool = True
    delimiter: str | None = None
    header: bool | None = None
    na_values: Sequence[str] | None = None
    id_format: IdFormat | None = None
    time_format: str | None = None
    decimal: DecimalSeparator | None = None

    def __post_init__(self) -> None:
        self._validate_option_values()
        self._validate_option_combinations()

    def _validate_option_values(self) -> None:
        for name, choices in {
            "header": (True, False),
            "id_format": get_args(IdFormat),
            "decimal": get_args(DecimalSeparator),
            "format": get_args(Format),
        }.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise SettingsError(f"{name} must be one of {choices}, got {value!r}")
        if self.delimiter is not None and not _is_valid_delimiter(self.delimiter):
            raise SettingsError(
                "delimiter must be one ASCII character other than a quote or a line end, "
                f"got {self.delimiter!r}"
            )
        if self.na_values is not None and not _is_string_list(self.na_values):
            raise SettingsError(f"na_values must be a list of strings, got {self.na_values!r}")
        if not isinstance(self.time_format, str | None):
            raise SettingsError(f"time_format must be a string, got {self.time_format!r}")
        try:
            "a".encode(self.encoding)
        except (LookupError, TypeError, ValueError):
            raise SettingsError(f"there is no text encoding {self.encoding!r}") from None
        if not all(isinstance(name, str | int) for name in self.columns):
            raise SettingsError("column, group_by and order_by must each name one column")
        if self.deduplicate not in (True, False):
            raise SettingsError(f"deduplicate must be True or False, got {self.deduplicate!r}")
        if self.tokenize is not None and not callable(self.tokenize):
            raise SettingsError(f"tokenize must be a function, got {self.tokenize!r}")

    def _validate_option_combinations(self) -> None:
        if self.order_by is not None and self.group_by is None:
            raise SettingsError("--order-by orders the rows of each group: pass --group-by too")
        if (self.time_format or self.decimal) and self.order_by is None:
            raise SettingsError("--time-format and --decimal require --order-by")
        if self.id_format and self.group_by is None:
            raise SettingsError("--id-format requires --group-by")
        if self.group_by is not None and self.column is None:
            raise SettingsError("--group-by needs --column, the column that contains the ids")
        if self.columns and self.format in ("text", "baskets"):
            raise SettingsError(f"--format {self.format} has no columns: omit --column")
        if self.tokenize is not None and self.group_by is not None:
            raise SettingsError("with group_by each cell is one token: omit tokenize")

    @property
    def columns(self) -> list[str | int]:
        return [name for name in (self.column, self.group_by, self.order_by) if name is not None]

    def get_format(self, file: InputFile) -> Format | None:
        """Return None if the format must be detected from the file's content."""
        return self.format or _FORMAT_BY_SUFFIX.get(file.suffix)

    @property
    def is_single_pass(self) -> bool:
        """Whether reading exhausts the source."""
        is_stdin = isinstance(self.source, str) and self.source == "-"
        return is_stdin or is_stream(self.source) or isinstance(self.source, Iterator)

    @property
    def is_line_by_line(self) -> bool:
        """Whether the bytes can be split after any line feed, and the parts read independently."""
        format = self.format
        if isinstance(self.source, str | os.PathLike):
            format = self.get_format(InputFile.from_location(self.source))
        return (
            (format or ("csv" if self.columns else "text")) in ("text", "jsonl", "baskets")
            and self.group_by is None
            and "a\n".encode(self.encoding).endswith(b"a\n")
        )


Source = Corpus | str | os.PathLike[str] | IO[bytes] | Iterable[Any]


def _is_valid_delimiter(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '"\r\n\0'


def _is_string_list(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


def to_corpus(source: Source) -> Corpus:
    return source if isinstance(source, Corpus) else Corpus(source)


def replicate_source(source: Source, count: int) -> list[Corpus]:
    """Return `count` readable copies. A single-pass source is buffered in memory."""
    corpus = to_corpus(source)
    raw_source: Any = corpus.source
    if count > 1 and is_stream(raw_source):
        content = raw_source.read()
        format = corpus.get_format(InputFile.from_location(raw_source))
        return [replace(corpus, source=io.BytesIO(content), format=format) for _ in range(count)]
    if count > 1 and isinstance(raw_source, Iterator):
        corpus = replace(corpus, source=list(raw_source))
    return [corpus] * count
