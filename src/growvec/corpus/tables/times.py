"""Convert a column of times or numbers to sort keys."""

from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from growvec.corpus.source import Corpus
from growvec.corpus.tables.arrow import TEXT, is_full_match
from growvec.errors import CorpusError

_UNAMBIGUOUS_TYPES = (pa.int64(), pa.timestamp("ns"), pa.timestamp("ns", "UTC"))
# Arrow parses only ISO 8601's extended format.
_ISO_REPLACEMENTS = (
    (r" UTC$", "Z"),
    (r"^(\d{4})(\d\d)(\d\d)T", r"\1-\2-\3T"),
    (r"T(\d\d)(\d\d)(\d\d)", r"T\1:\2:\3"),
    (r"T(\d\d)(\d\d)", r"T\1:\2"),
)
_THOUSANDS_SEPARATORS = {".": r"[,'\x{2019}\pZ]", ",": r"[.'\x{2019}\pZ]"}
"""By decimal separator."""
_FIXED_POINT_TYPE = pa.decimal128(38, 9)
_FIXED_POINT_PATTERN = r"^-?\d{1,29}(\.\d{1,9})?$"
_SAMPLE_SIZE = 100

_DATE = (
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?P<separator>[-/., ])[-/., ]*"
    r"(?P<middle>\d\d?|[a-z]{3,9})[-/., ]+(?P<last>\d{1,4})(?:[-/.,t ]+|$)"
)
_TIME_OF_DAY = (
    r"(?P<hour>\d\d?):(?P<minute>[0-5]?\d)(?::(?P<second>(?:[0-5]?\d|60)(?:\.\d{1,6})?))?"
    r"\pZ*(?P<meridiem>[ap]m)?"
)
_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_NAMES_AND_ABBREVIATIONS = [*_MONTH_NAMES, *(name[:3] for name in _MONTH_NAMES)]
_YEAR_FIRST = ("first", "middle", "last")
_DAY_FIRST = ("last", "middle", "first")
_MONTH_FIRST = ("last", "first", "middle")
"""The groups of `_DATE` that contain the year, the month and the day."""
_CENTURY_PIVOT = 69
"""As in POSIX, two-digit years are 1969 to 2068."""
_MAX_TWO_DIGIT_YEAR_SPAN = 50
"""Beyond half a century, another pivot would fit the years better and order them differently."""
_MICROSECONDS_PER_DAY = 86_400 * 10**6
_FORMAT_ADVICE = "set --time-format (time_format= in Python), for example to '%d/%m/%Y %H:%M'"

Floats = NDArray[np.float64]
"""NaN marks a value that is invalid."""


def compute_sort_keys(times: Any, label: str, corpus: Corpus) -> NDArray[Any]:
    if corpus.time_format and pa.types.is_integer(times.type):
        times = times.cast(TEXT)
    if times.type == TEXT:
        times = _parse_times(times, label, corpus)
    if pa.types.is_integer(times.type) or pa.types.is_timestamp(times.type):
        return np.asarray(times)
    return np.asarray(pc.rank(times, tiebreaker="dense"))


def _parse_times(times: Any, label: str, corpus: Corpus) -> Any:
    if not corpus.time_format and (keys := _cast_unambiguous(times)) is not None:
        return keys
    encoded = times.dictionary_encode()
    return _parse_distinct_times(encoded.dictionary, label, corpus).take(encoded.indices)


def _parse_distinct_times(times: Any, label: str, corpus: Corpus) -> Any:
    if corpus.time_format:
        return _parse_with_format(times, label, corpus.time_format)
    if (keys := _parse_numbers(times, label, corpus.decimal)) is not None:
        return keys
    if (keys := _cast_unambiguous(_normalize_iso_times(times))) is not None:
        return keys
    return _parse_locale_dates(times, label)


def _cast_unambiguous(times: Any) -> Any:
    """Return None unless all values are integers, or all are ISO 8601 times."""
    for data_type in _UNAMBIGUOUS_TYPES:
        with suppress(pa.ArrowInvalid):
            times[:_SAMPLE_SIZE].cast(data_type)  # A cast that fails still visits every row.
            return times.cast(data_type)
    return None


def _normalize_iso_times(times: Any) -> Any:
    for pattern, replacement in _ISO_REPLACEMENTS:
        if pc.any(pc.match_substring_regex(times, pattern)).as_py():
            times = pc.replace_substring_regex(times, pattern, replacement)
    return times


def _parse_with_format(times: Any, label: str, time_format: str) -> Any:
    """Use Python's strptime, because the directives that Arrow's supports vary by platform."""
    try:
        return pa.array([datetime.strptime(time, time_format) for time in times.to_pylist()])
    except ValueError as error:
        raise CorpusError(
            f"cannot parse {label} with time_format={time_format!r}: {error!s:.200}"
        ) from None


def _parse_numbers(times: Any, label: str, decimal: str | None) -> Any:
    """Return ranks, or None unless all values are numbers. 1.000 may be one or a thousand."""
    candidates = (_rank_numbers(times, separator) for separator in decimal or ".,")
    rankings = [ranks for ranks in candidates if ranks is not None]
    if len(rankings) == 2 and not rankings[0].equals(rankings[1]):
        example = times.filter(pc.match_substring_regex(times, "[.,]"))[0].as_py()
        raise CorpusError(
            f"{label} contains {example!r}, and its order depends on whether that has a decimal "
            "or a thousands separator: set the decimal separator with --decimal . or --decimal , "
            "(decimal= in Python)"
        )
    return rankings[0] if rankings else None


def _rank_numbers(times: Any, decimal: str) -> Any:
    """Return None unless all values are numbers with this decimal separator."""
    thousands = _THOUSANDS_SEPARATORS[decimal]
    integer = rf"(\d+|[1-9]\d{{0,2}}({thousands}\d{{2,3}})*{thousands}\d{{3}})"
    pattern = rf"^[-+]?({integer}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"
    if not (is_full_match(times[:_SAMPLE_SIZE], pattern) and is_full_match(times, pattern)):
        return None
    numbers = pc.replace_substring_regex(times, thousands, "")
    numbers = pc.replace_substring(numbers, decimal, ".")
    # float64 would merge 20-digit integers, and Unix times that differ by nanoseconds.
    data_type = _FIXED_POINT_TYPE if is_full_match(numbers, _FIXED_POINT_PATTERN) else pa.float64()
    return pc.rank(numbers.cast(data_type), tiebreaker="dense")


def _parse_locale_dates(times: Any, label: str) -> Any:
    """Rank dates such as 31.01.2024 13:00, 1/31/24 1:00 PM and 31 Jan 2024.

    All field orders that are valid for every value must give the same ranks. Arrow's strptime is
    not used, because it depends on the locale and has no %p on Windows.
    """
    matches = pc.extract_regex(pc.utf8_lower(times), f"^(?:{_DATE})?(?:{_TIME_OF_DAY})?$")
    fields = {field.name: pc.struct_field(matches, field.name) for field in matches.type}
    microseconds = _parse_time_of_day(fields)
    candidates = {
        order: np.where(np.isnan(microseconds), np.nan, _parse_days(fields, order))
        for order in _list_field_orders(fields)
    }
    valid = {order: days for order, days in candidates.items() if not np.isnan(days).any()}
    if not valid:
        is_invalid = min(map(np.isnan, candidates.values()), key=np.count_nonzero)
        raise CorpusError(
            f"{label} contains {_select_invalid_example(times.filter(is_invalid))!r:.60}, which is "
            "not a number or a time in the format of the other values: write times as "
            f"2024-01-31 23:59:59, all with a zone or all without, or {_FORMAT_ADVICE}"
        )
    rankings = []
    for order, days in valid.items():
        if order:
            _check_century(fields[order[0]], label)
        keys = days.astype(np.int64) * _MICROSECONDS_PER_DAY + microseconds.astype(np.int64)
        rankings.append(pc.rank(pa.array(keys), tiebreaker="dense"))
    for ranks in rankings[1:]:
        if len(ambiguous := times.filter(pc.not_equal(rankings[0], ranks))):
            raise CorpusError(
                f"{label} contains dates such as {ambiguous[0].as_py()!r}, where the day or the "
                f"month may come first, or a year of two digits: {_FORMAT_ADVICE}"
            )
    return rankings[0]


def _list_field_orders(fields: dict[str, Any]) -> list[tuple[str, ...]]:
    """The empty order represents times of day without dates."""
    first = fields["first"][0].as_py() or ""
    if first.isdecimal() and len(first) <= 2 and fields["separator"][0].as_py() == ".":
        return [_DAY_FIRST]
    return [_YEAR_FIRST, _DAY_FIRST, _MONTH_FIRST, ()]


def _parse_time_of_day(fields: dict[str, Any]) -> Floats:
    """Return microseconds since midnight."""
    hour, minute, second = (
        np.nan_to_num(_parse_floats(fields[name])) for name in ("hour", "minute", "second")
    )
    is_am, is_pm = (_is_equal(fields["meridiem"], meridiem) for meridiem in ("am", "pm"))
    meridiem_hour = _mask_out_of_range(hour, 1, 12) % 12 + np.where(is_pm, 12, 0)
    hour = np.where(is_am | is_pm, meridiem_hour, _mask_out_of_range(hour, 0, 23))
    seconds = (hour * 60 + minute) * 60 + second
    return np.round(seconds * 10**6)


def _parse_days(fields: dict[str, Any], order: tuple[str, ...]) -> Floats:
    """Return day numbers that increase with the date. Every month counts as 31 days."""
    if not order:
        return np.where(_is_equal(fields["first"], ""), 0.0, np.nan)
    year_field, month_field, day_field = (fields[name] for name in order)
    year, is_two_digit = _parse_years(year_field)
    name_index = pc.index_in(
        month_field, pa.array(_MONTH_NAMES_AND_ABBREVIATIONS, month_field.type)
    )
    named_month = name_index.to_numpy(zero_copy_only=False) % 12 + 1.0
    if order == _YEAR_FIRST:  # 31-Jan-24 is never the 24th.
        named_month[is_two_digit] = np.nan
    month = np.fmax(named_month, _mask_out_of_range(_parse_floats(month_field), 1, 12))
    day = _mask_out_of_range(_parse_floats(day_field), 1, 31)
    return np.asarray((year * 12 + month) * 31 + day)


def _parse_years(field: Any) -> tuple[Floats, NDArray[np.bool_]]:
    """Return the years, and a mask of those that were written without a century."""
    years = _parse_floats(field)
    is_two_digit = np.asarray(pc.binary_length(field).fill_null(0)) <= 2
    centuries = np.where(years < _CENTURY_PIVOT, 2000, 1900)
    return np.where(is_two_digit, years + centuries, years), is_two_digit


def _check_century(field: Any, label: str) -> None:
    years, is_two_digit = _parse_years(field)
    if is_two_digit.any() and np.ptp(years) > _MAX_TWO_DIGIT_YEAR_SPAN:
        raise CorpusError(
            f"{label} contains two-digit years whose century is ambiguous ({years.min():.0f} to "
            f"{years.max():.0f}): write four digits, or set --time-format (time_format= in "
            "Python), in which %y means 1969 to 2068"
        )


def _parse_floats(field: Any) -> Floats:
    numbers = pc.if_else(pc.ascii_is_decimal(pc.utf8_slice_codeunits(field, 0, 1)), field, None)
    return np.asarray(numbers.cast(pa.float64()))


def _is_equal(field: Any, value: str) -> NDArray[np.bool_]:
    return np.asarray(pc.equal(field, value).fill_null(False))


def _mask_out_of_range(values: Floats, minimum: int, maximum: int) -> Floats:
    return np.where((minimum <= values) & (values <= maximum), values, np.nan)


def _select_invalid_example(invalid_times: Any) -> Any:
    """In a column of numbers, every value is an invalid date, so prefer a non-numeric one."""
    is_number = pc.match_substring_regex(invalid_times, r"^-?\d+(\.\d+)?$")
    return invalid_times[max(is_number.index(False).as_py(), 0)].as_py()
