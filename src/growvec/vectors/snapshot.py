"""`VectorSnapshot`: one version of a vocabulary and its vectors, with cached indexes."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from growvec.errors import SettingsError, UnknownWordError
from growvec.linalg import Rows, Vectors, compute_batched_cosines, compute_norms, normalize_rows
from growvec.storage.provenance import NO_INPUTS, Provenance
from growvec.tokens import INTEGER_PATTERN, Token, Tokenizer, normalize_text
from growvec.vectors.tracked_containers import TrackedDict, TrackedList
from growvec.vectors.validation import convert_arrays, validate_integer, validate_vector_values

_MAX_SUGGESTION_CANDIDATES = 100_000
_ROW_BATCH_SIZE = 256  # A batch fits in the CPU cache, also when formatted as text.
_GATHER_COST = 8  # Gathering one row costs as much as scanning this many.


def is_single_key(value: object) -> bool:
    """Treat a string or bytes as one key, although it is iterable."""
    return isinstance(value, str | bytes) or not isinstance(value, Iterable)


def _make_read_only(vectors: Vectors) -> Vectors:
    view = vectors.view()
    view.flags.writeable = False
    return view


class VectorSnapshot:
    """Words, counts and vectors between two vocabulary changes. A word's index is its row.

    The arguments are not copied, and derived data is built on first use. `provenance` restricts
    access to exports. With `is_shared`, the arguments belong to a model, which may append to
    `words` and `counts`, and must call `disable_caching` before it writes to `vectors`.
    """

    def __init__(
        self,
        words: list[Token],
        counts: NDArray[np.int64] | None,
        vectors: Vectors,
        tokenizer: Tokenizer | None = None,
        provenance: Provenance = NO_INPUTS,
        *,
        is_shared: bool = False,
    ) -> None:
        for length in len(words), len(words if counts is None else counts):
            has_extra_entries = length > len(vectors) and not is_shared
            if vectors.ndim != 2 or length < len(vectors) or has_extra_entries:
                raise ValueError(f"vectors has shape {vectors.shape}, expected {length} rows")
        self._source_words = words
        self.counts = counts
        self.vectors = _make_read_only(vectors)
        self.tokenizer = tokenizer
        self.provenance = provenance
        self._is_shared = is_shared
        self._is_cacheable = True

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the caches, and restore `vectors` as read-only."""
        arguments = self.words, self.counts, self.vectors, self.tokenizer, self.provenance
        return VectorSnapshot, arguments

    def detach_from_model(self) -> "VectorSnapshot":
        """Return a snapshot whose arrays no model writes to."""
        if not self._is_shared:
            return self
        arrays = convert_arrays(self.words, self.counts, self.vectors, copy_rows=True)
        return VectorSnapshot(*arrays, self.tokenizer, self.provenance)

    def disable_caching(self) -> None:
        """Stop using cached norms and copies of `vectors`. This cannot be undone."""
        self._is_cacheable = False

    @cached_property
    def words(self) -> list[Token]:
        """A copy of the source list, which a model changes in place."""
        return self._source_words[: len(self)]

    @cached_property
    def rows_by_word(self) -> dict[Token, int]:
        return dict(zip(self._source_words, range(len(self)), strict=False))

    @cached_property
    def frequency_order(self) -> Rows:
        """The rows by descending count. Ties, and rows without counts, are in index order."""
        if self.counts is None:
            return np.arange(len(self))
        return np.argsort(-self.counts, kind="stable")

    @cached_property
    def _norms(self) -> Vectors:
        return compute_norms(self.vectors)

    @cached_property
    def _public_words(self) -> TrackedList:
        return TrackedList(self.words)

    @cached_property
    def _public_indices(self) -> TrackedDict:
        return TrackedDict(self.rows_by_word)

    @cached_property
    def _public_vectors(self) -> Vectors:
        return self.vectors.copy() if self._is_shared else np.ascontiguousarray(self.vectors)

    def get_public_words(self) -> list[Token]:
        """Return a cached copy of `words`, rebuilt if a caller has mutated it."""
        if self._public_words.is_modified:
            self._public_words = TrackedList(self.words)
        return self._public_words

    def get_public_indices(self) -> dict[Token, int]:
        """Return a cached copy of `rows_by_word`, rebuilt if a caller has mutated it."""
        if self._public_indices.is_modified:
            self._public_indices = TrackedDict(self.rows_by_word)
        return self._public_indices

    def get_public_vectors(self) -> Vectors:
        """Return the current values in a contiguous array that updates do not change."""
        return _make_read_only(self._public_vectors if self._is_cacheable else self.vectors.copy())

    @property
    def vector_size(self) -> int:
        return int(self.vectors.shape[1])

    def __len__(self) -> int:
        return len(self.vectors)

    def __contains__(self, key: object) -> bool:
        return self._find_row(key) is not None

    def _find_row(self, key: object) -> int | None:
        if isinstance(key, str) and (row := self.rows_by_word.get(key)) is not None:
            return row
        for variant in self.iter_key_variants(key):
            if (row := self.rows_by_word.get(variant)) is not None:
                return row
        return None

    def iter_key_variants(self, key: object) -> Iterator[Token]:
        """Yield the other tokens that `key` may refer to, in order of precedence."""
        if isinstance(key, str):
            yield normalize_text(key, self.tokenizer)
            if INTEGER_PATTERN.fullmatch(key):
                yield int(key)
        elif isinstance(key, Integral):
            yield int(key)
            yield str(key)
        # pandas converts a column of IDs with missing values to floats. Skip inexact ones.
        elif (
            isinstance(key, float | np.floating) and key.is_integer() and abs(np.spacing(key)) <= 1
        ):
            yield from self.iter_key_variants(int(key))

    def get_row(self, key: object) -> int:
        row = self._find_row(key)
        if row is None:
            raise UnknownWordError(key, partial(self._find_suggestions, key))
        return row

    def _find_suggestions(self, key: object) -> list[str]:
        """Suggest nothing for a key with a digit: a similar ID is an unrelated item."""
        if not isinstance(key, str) or any(map(str.isdigit, key)):
            return []
        words = self.get_frequent_keys(_MAX_SUGGESTION_CANDIDATES)
        strings = [word for word in words if isinstance(word, str)]
        return get_close_matches(normalize_text(key, self.tokenizer), strings, cutoff=0.7)

    def get_rows(self, keys: Any) -> Rows:
        keys = [keys] if is_single_key(keys) else keys
        return np.array([self.get_row(key) for key in keys], np.intp)

    def get_word(self, row: int) -> Token:
        return self._source_words[row]

    def get_key(self, key: object) -> Token:
        return self._source_words[self.get_row(key)]

    def get_vector(self, key: object, normalize: bool = False) -> Vectors:
        vector: Vectors = self.vectors[self.get_row(key)]
        return normalize_rows(vector) if normalize else vector.copy()

    def get_vectors(self, keys: object) -> Vectors:
        return self.vectors[self.get_rows(keys)]

    def get_count(self, key: object) -> int:
        return int(self.require_counts()[self.get_row(key)])

    def require_counts(self) -> NDArray[np.int64]:
        if self.counts is None:
            raise SettingsError("these vectors have no counts: their source contains none")
        return self.counts

    def copy_counts(self) -> NDArray[np.int64] | None:
        return None if self.counts is None else self.counts.copy()

    def get_frequent_keys(self, count: int | None = None) -> list[Token]:
        validate_integer("count", count, minimum=0)
        return [self._source_words[row] for row in self.frequency_order[:count].tolist()]

    def get_frequent_items(self, count: int | None) -> tuple[list[Token], Vectors]:
        """Return `get_frequent_keys(count)` and the vectors of those words."""
        rows = slice(count) if self.counts is None else self.frequency_order[:count]
        return self.get_frequent_keys(count), _make_read_only(self.vectors[rows])

    def select_frequent_words(self, count: int) -> "VectorSnapshot":
        """Return a snapshot of the `count` most frequent words, in index order."""
        rows = np.sort(self.frequency_order[:count])
        words = [self._source_words[row] for row in rows.tolist()]
        counts = None if self.counts is None else self.counts[rows]
        return VectorSnapshot(words, counts, self.vectors[rows], self.tokenizer, self.provenance)

    def iter_batches(self) -> Iterator[tuple[slice, Vectors]]:
        """Yield copies of `vectors` in slices, so that a mapped model is never copied at once.

        Raise on the non-finite values of a diverged model, which would make an export unreadable.
        """
        for start in range(0, len(self), _ROW_BATCH_SIZE):
            rows = slice(start, start + _ROW_BATCH_SIZE)
            vectors = self.vectors[rows].copy()
            validate_vector_values(self.words[rows], vectors)
            yield rows, vectors

    def compute_cosines(self, queries: Vectors, rows: Rows) -> Vectors:
        """Return the cosines of `queries` to `vectors[rows]`."""
        if self._is_cacheable and len(rows) * _GATHER_COST >= len(self):
            cosines = (normalize_rows(queries) @ self.vectors.T / self._norms).take(rows, axis=-1)
            if self._is_cacheable:  # Otherwise an update began, and the norms may be stale.
                return cosines
        return compute_batched_cosines(queries, self.vectors, rows)
