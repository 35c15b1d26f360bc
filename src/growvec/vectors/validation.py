"""Validate the arguments of `KeyedVectors` and its queries."""

from collections import Counter
from collections.abc import Iterable
from numbers import Integral
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from growvec.errors import SettingsError
from growvec.linalg import Vectors
from growvec.tokens import Token, Tokenizer

MAX_COUNT = 10**15
_MAX_VALUE = 1e15  # Its square, summed over a vector, still fits in a float32.


def has_valid_values(values: NDArray[Any]) -> bool:
    return bool(values.min() > -_MAX_VALUE and values.max() < _MAX_VALUE)


def validate_integer(name: str, value: object, minimum: int | None = None) -> None:
    """Raise unless `value` is None or an integer of at least `minimum`."""
    if value is None:
        return
    if not isinstance(value, Integral):
        raise SettingsError(f"{name} must be an integer, got {value!r:.60}")
    if minimum is not None and int(value) < minimum:
        raise SettingsError(f"{name} must be at least {minimum}, got {value}")


def validate_tokenizer_name(tokenizer: object) -> None:
    if tokenizer not in (None, *get_args(Tokenizer)):
        raise SettingsError(
            f"tokenizer must be None or one of {get_args(Tokenizer)}, got {tokenizer!r:.60}"
        )


def convert_arrays(
    words: Any, counts: Any, rows: Any, *, copy_rows: bool
) -> tuple[list[Token], NDArray[np.int64] | None, Vectors]:
    """Return unique tokens, with one int64 count (or None) and one float32 row for each."""
    tokens = _convert_words(words)
    converted_counts = None if counts is None else _convert_counts(counts, len(tokens))
    return tokens, converted_counts, _convert_rows(rows, tokens, copy_rows)


def _convert_words(words: Any) -> list[Token]:
    if isinstance(words, str | bytes | set | frozenset) or not isinstance(words, Iterable):
        raise SettingsError(f"words must be a list in row order, got {type(words).__name__}")
    tokens = [word if type(word) is str else _convert_token(word) for word in words]
    if len(set(tokens)) < len(tokens):
        [(duplicate, occurrences)] = Counter(tokens).most_common(1)
        raise SettingsError(f"words must be unique, but {duplicate!r} occurs {occurrences} times")
    return tokens


def _convert_token(word: object) -> Token:
    """Convert NumPy scalars to Python's types, which every export format can serialize."""
    if isinstance(word, str):
        return str(word)
    if isinstance(word, Integral) and not isinstance(word, bool):
        return int(word)
    raise SettingsError(
        f"words must be strings or integers, got the {type(word).__name__} {word!r:.60}"
    )


def _convert_counts(counts: Any, word_count: int) -> NDArray[np.int64]:
    values = _convert_numbers("counts", counts, np.float64, copy=False)
    if values.shape != (word_count,):
        raise SettingsError(f"counts must have shape ({word_count},), got {values.shape}")
    is_valid = (values >= 0) & (values <= MAX_COUNT) & (values == np.floor(values))
    if not is_valid.all():
        raise SettingsError(
            f"counts must be integers from 0 to {MAX_COUNT:.0e}, got {values[~is_valid][0]:g}"
        )
    return values.astype(np.int64)


def _convert_rows(rows: Any, words: list[Token], copy: bool) -> Vectors:
    vectors = _convert_numbers("rows", rows, np.float32, copy)
    if vectors.ndim != 2 or len(vectors) != len(words) or not vectors.shape[1]:
        raise SettingsError(
            f"rows must have shape ({len(words)}, vector_size), one row for each word, "
            f"got {vectors.shape}"
        )
    validate_vector_values(words, vectors)
    return vectors


def validate_vector_values(words: list[Token], vectors: Vectors) -> None:
    """Raise if a row has a value that the vector file readers would reject."""
    if len(vectors) and not has_valid_values(vectors):
        word = words[[*map(has_valid_values, vectors)].index(False)]
        raise SettingsError(f"the vector of {word!r} has a NaN, infinite or out-of-range value")


def _convert_numbers(name: str, values: Any, dtype: type, copy: bool) -> NDArray[Any]:
    try:
        with np.errstate(over="ignore"):  # Overflow gives inf, which the caller rejects.
            return np.asarray(values).astype(dtype, order="C", copy=copy)
    except (TypeError, ValueError, OverflowError) as error:
        raise SettingsError(f"{name} must be an array of numbers: {error}") from None
