"""Count tokens across updates, and assign rows to those that reach `min_count`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.arrays import GrowableArray, scale_counts
from growvec.corpus.segments import SegmentVocabulary, count_integer_tokens, select_tokens
from growvec.kernels.hashing import CountingState, add_counts, hash_tokens
from growvec.storage.schema import Arrays
from growvec.tokens import TERMINATOR, Token, pack_tokens, unpack_tokens
from growvec.vocabulary.admission import Admission, VocabularyDelta, select_frequent_items
from growvec.vocabulary.fingerprints import FingerprintCounts, has_digits
from growvec.vocabulary.hash_table import HashTable, Integers, sort_distinct

_BASE_CANDIDATE_LIMIT = 1 << 20
_CANDIDATES_PER_WORD = 8
"""Natural text has about four rare tokens for each word that occurs five times."""
_MIN_VERIFIED_COUNT = 2
"""Fingerprints can collide, so admission requires this many occurrences under the full hash."""
_EVICTION_WORDS_PER_TOKEN = 2
"""An eviction pass scans every word, so it is deferred until one token per this many is read."""


class _AdmissionCandidates(NamedTuple):
    """Tokens that have reached `min_count` but have no row, most frequent first."""

    packed_tokens: bytes
    hashes: Integers
    counts: Integers


class _Insertions(NamedTuple):
    """Tokens that the current update has added to the table. A token may be listed twice."""

    hashes: Integers
    has_digit: NDArray[np.bool_]


class Vocabulary:
    """Words, which have rows, and candidates, which have only counts and are not stored as text.

    One table serves both: its value is 1 + a word's row, or minus a candidate's count. Its full
    hashes would confirm a guess, so at the end of an update most candidates move to a table of
    fingerprints. The rest have reached `min_count`, or `min_count` - 1 and contain no digit.
    """

    def __init__(
        self, min_count: int, max_size: int | None = None, arrays: Arrays | None = None
    ) -> None:
        empty = np.empty(0, np.int64)
        arrays = arrays or dict.fromkeys(("words", "counts", "debts", "removed"), empty) | {
            "candidates": empty.reshape(0, 2),
            "candidate_fingerprints": empty.reshape(0, 2),
            "clock": np.zeros(3, np.int64),
        }
        packed_tokens = arrays["words"].tobytes()
        self.min_count = max(min_count, 1)
        self.max_size = max_size
        self.words = unpack_tokens(packed_tokens)
        self._counts = GrowableArray(arrays["counts"])
        self._decrements = GrowableArray(arrays["debts"])
        self._increments = GrowableArray(empty)
        self.total_count = int(self.counts.sum())
        self.tokens_read, self._evicted_at, self.decayed_at = map(int, arrays["clock"])
        hashes, counts = arrays["candidates"].T
        self._table = HashTable(
            np.concatenate([hash_tokens(packed_tokens, TERMINATOR), hashes]),
            np.concatenate([np.arange(len(self)) + 1, -counts]),
        )
        self._fingerprints = FingerprintCounts(arrays["candidate_fingerprints"])
        self._removed = HashTable(arrays["removed"], np.ones_like(arrays["removed"]))
        self._integer_token_counts = np.array(count_integer_tokens(packed_tokens))

    def __len__(self) -> int:
        return len(self.words)

    @property
    def counts(self) -> Integers:
        return self._counts.rows

    @property
    def residual_counts(self) -> Integers:
        """The counts minus the decrements of all eviction passes."""
        residual_counts: Integers = self.counts - self._decrements.rows
        return residual_counts

    @property
    def integer_type(self) -> type | None:
        """`int` or `str`, if all words that represent integers have that type."""
        has_integers, has_strings = self._integer_token_counts > 0
        return None if has_integers == has_strings else int if has_integers else str

    def get_rows(self, hashes: Integers) -> NDArray[np.int32]:
        """Return each token's row, or -1."""
        return (np.maximum(self._table.get_values(hashes), 0) - 1).astype(np.int32)

    def get_candidate_counts(self, tokens: list[Token]) -> Integers:
        """Return 0 for a word, and for all but about 1 in 1,000 tokens that were never counted."""
        hashes = _hash_words(tokens)
        values = self._table.get_values(hashes)
        return np.where(values, np.maximum(-values, 0), self._fingerprints.get_counts(hashes))

    def count_occurrences(self, segments: Iterable[SegmentVocabulary]) -> Integers:
        """Return each word's count in `segments`, without changing the vocabulary."""
        counts = np.zeros(len(self) + 1, np.int64)  # Unknown tokens index the extra last element.
        for segment in segments:
            np.add.at(counts, self.get_rows(segment.hashes), segment.counts.astype(np.int64))
        return counts[:-1]

    def reconstruct_delta(self, segments: Iterable[SegmentVocabulary]) -> VocabularyDelta:
        """Return the delta of `segments`, assuming that they have been counted already."""
        occurrences = self.count_occurrences(segments)
        rows = np.flatnonzero(occurrences)
        increments = np.minimum(occurrences[rows], self.counts[rows])
        previous_total = self.total_count - int(increments.sum())
        return VocabularyDelta(rows, increments, rows[:0], [], len(self), previous_total, len(self))

    def add_counts(
        self, segments: Iterable[SegmentVocabulary], admission: Admission = "evict"
    ) -> VocabularyDelta:
        """Add a corpus's counts, and assign rows to the tokens that reach `min_count`."""
        old_size = len(self)
        old_total = self.total_count
        rows, increments, candidates = self._count_segments(segments)
        self.counts[rows] += increments
        self.total_count += int(increments.sum())

        admitted_indices, freed_rows = self._select_candidates(candidates, admission)
        added_rows = np.concatenate([freed_rows, np.arange(old_size, len(self.counts))])
        evicted = self._replace_words(freed_rows, candidates.packed_tokens, admitted_indices)
        self._table.set_values(_hash_words(evicted), 0)
        self._table.set_values(candidates.hashes[admitted_indices], added_rows + 1)
        added_counts = candidates.counts[admitted_indices]
        self.total_count += int(added_counts.sum() - self.counts[freed_rows].sum())
        self.counts[added_rows] = added_counts
        retained = ~np.isin(rows, freed_rows) if evicted else slice(None)
        return VocabularyDelta(
            rows[retained],
            increments[retained],
            added_rows,
            evicted,
            old_size,
            old_total,
            len(self),
        )

    def _count_segments(
        self, segments: Iterable[SegmentVocabulary]
    ) -> tuple[Integers, Integers, _AdmissionCandidates]:
        """Return the updated rows, their increments, and the candidates for admission.

        While counting, a token that reaches `min_count` gets a provisional row after the words'.
        """
        empty = np.empty(0, np.int64)
        token_parts = []
        hash_parts = [empty]
        row_parts = [empty]
        row_count = len(self)
        insertions = [_Insertions(empty, np.empty(0, bool))]
        for segment in segments:
            slots = self._table.insert_keys(segment.hashes)
            if len(absent := np.flatnonzero(self._table.values[slots] == 0)):
                insertions.append(self._insert_tokens(segment, absent, slots[absent]))
            updated_rows, qualified_indices = self._count_segment(segment, slots, row_count)
            row_parts.append(updated_rows)
            if len(qualified_indices):
                token_parts.append(select_tokens(segment.packed_tokens, qualified_indices))
                hash_parts.append(segment.hashes[qualified_indices])
            row_count += len(qualified_indices)
            if self._prune_candidates(row_count):
                insertions = [self._merge_insertions(insertions)]
        self._store_candidates(self._merge_insertions(insertions))
        self._fingerprints.enforce_limit(_get_candidate_limit(row_count))

        rows = np.sort(np.concatenate(row_parts))
        increments = self._increments.rows[rows]
        counts = self._increments.rows[len(self) : row_count].copy()
        self._increments.rows[rows] = self._increments.rows[len(self) : row_count] = 0
        hashes = np.concatenate(hash_parts)
        order = np.argsort(hashes)  # Break ties by hash, which does not reveal the text's order.
        order = order[np.argsort(-counts[order], kind="stable")]
        packed_tokens = select_tokens(b"".join(token_parts), order)
        return rows, increments, _AdmissionCandidates(packed_tokens, hashes[order], counts[order])

    def _count_segment(
        self, segment: SegmentVocabulary, slots: Integers, row_count: int
    ) -> tuple[Integers, Integers]:
        """Return the rows that `segment` is the first to use, and its indices at `min_count`."""
        counts = segment.counts.astype(np.int64)
        self.tokens_read += int(counts.sum())
        self._increments.resize(row_count + len(slots))
        tables = self._table.entries, self._removed.entries
        state = CountingState(*tables, self._increments.rows, row_count, self.min_count)
        rows, indices = np.empty((2, len(slots)), np.int64)
        updated_count, qualified_count = add_counts(state, slots, counts, rows, indices)
        return rows[:updated_count].copy(), indices[:qualified_count]

    def _select_candidates(
        self, candidates: _AdmissionCandidates, admission: Admission
    ) -> tuple[Integers, Integers]:
        """Allocate rows, and return the admitted candidates' indices and the evicted rows."""
        self._table.set_values(candidates.hashes, -candidates.counts)
        admitted_count = 0 if admission == "closed" else len(candidates.hashes)
        if self.max_size and len(self) + admitted_count > self.max_size:
            is_due = (self.tokens_read - self._evicted_at) * _EVICTION_WORDS_PER_TOKEN >= len(self)
            if admission == "evict" and is_due:
                return self._evict_words(candidates, self.max_size)
            admitted_count = self.max_size - len(self)
        self._resize_counts(len(self) + admitted_count)
        return np.arange(admitted_count), np.empty(0, np.int64)

    def _evict_words(
        self, candidates: _AdmissionCandidates, max_size: int
    ) -> tuple[Integers, Integers]:
        old_size = len(self)
        force_eviction = candidates.counts[0] * max_size > self.tokens_read - self._evicted_at
        keep_mask, residuals = select_frequent_items(
            self.residual_counts, self.counts, candidates.counts, max_size, force_eviction
        )
        admitted = np.flatnonzero(keep_mask[old_size:])
        freed_rows = np.flatnonzero(~keep_mask[:old_size])
        self._decrements.rows[:] = self.counts - residuals[:old_size]
        self._resize_counts(max_size)
        added_rows = np.concatenate([freed_rows, np.arange(old_size, max_size)])
        self._decrements.rows[added_rows] = (candidates.counts - residuals[old_size:])[admitted]
        self._table.set_values(candidates.hashes, 0)
        self._evicted_at = self.tokens_read
        return admitted, freed_rows

    def _resize_counts(self, word_count: int) -> None:
        self._counts.resize(word_count)
        self._decrements.resize(word_count)

    def _replace_words(
        self, rows: Integers, packed_tokens: bytes, indices: Integers
    ) -> list[Token]:
        """Store the tokens at `indices` in `rows`, append the rest, and return the old words."""
        evicted_words = [self.words[row] for row in rows.tolist()]
        packed_tokens = select_tokens(packed_tokens, indices)
        added_words = unpack_tokens(packed_tokens)
        for row, word in zip(rows.tolist(), added_words, strict=False):
            self.words[row] = word
        self.words += added_words[len(rows) :]
        self._integer_token_counts += count_integer_tokens(packed_tokens)
        self._integer_token_counts -= count_integer_tokens(pack_tokens(evicted_words))
        return evicted_words

    @property
    def _max_unverified_count(self) -> int:
        return max(self.min_count - _MIN_VERIFIED_COUNT, 0)

    def _insert_tokens(
        self, segment: SegmentVocabulary, indices: Integers, slots: Integers
    ) -> _Insertions:
        """Initialize `slots` from the fingerprints' counts, up to `_max_unverified_count`."""
        hashes = segment.hashes[indices]
        counts = self._fingerprints.get_counts(hashes)
        self._table.values[slots] = -np.minimum(counts, self._max_unverified_count)
        return _Insertions(hashes, has_digits(select_tokens(segment.packed_tokens, indices)))

    def _merge_insertions(self, parts: list[_Insertions]) -> _Insertions:
        """List once each token that is still in the table."""
        hashes, has_digit = map(np.concatenate, zip(*parts, strict=True))
        # A hash is odd, so its lowest bit can store the flag.
        flagged = sort_distinct(np.where(has_digit, hashes ^ 1, hashes))
        flagged = flagged[self._table.get_values(flagged | 1) != 0]
        return _Insertions(flagged | 1, flagged & 1 == 0)

    def _store_candidates(self, insertions: _Insertions) -> None:
        """Add the counts that `_insert_tokens` deferred, and move rare tokens to fingerprints."""
        hashes, has_digit = insertions
        values = self._table.get_values(hashes)
        deferred = np.maximum(self._fingerprints.pop_counts(hashes) - self._max_unverified_count, 0)
        is_admitted = values > 0
        self._increments.rows[values[is_admitted] - 1] += deferred[is_admitted]
        counts = deferred - values
        min_counts = np.where(has_digit, self.min_count, self.min_count - 1)
        self._set_candidates(hashes[~is_admitted], counts[~is_admitted], min_counts[~is_admitted])

    def _get_candidates(self) -> tuple[Integers, Integers]:
        """Return hashes and counts in hash order, as the layout depends on insertion order."""
        hashes, values = self._table.get_items()
        order = np.flatnonzero(values < 0)
        order = order[np.argsort(hashes[order])]
        return hashes[order], -values[order]

    def _set_candidates(
        self, hashes: Integers, counts: Integers, min_counts: Integers | int
    ) -> None:
        """Store a full hash from `min_counts` on, a fingerprint below, and no removed token."""
        is_allowed = self._removed.get_values(hashes) == 0
        is_rare = counts < min_counts
        self._table.set_values(hashes, np.where(is_allowed & ~is_rare, -counts, 0))
        self._fingerprints.insert_counts(hashes[is_allowed & is_rare], counts[is_allowed & is_rare])

    def _prune_candidates(self, row_count: int) -> bool:
        """If the candidates exceed their limit, delete the rarer half and return True."""
        limit = _get_candidate_limit(row_count)
        if self._table.size - row_count <= limit:
            return False
        # `size` includes deleted keys, which a save drops, so it must not decide the result.
        hashes, values = self._table.get_items()
        is_over_limit = len(hashes) - row_count > limit
        if is_over_limit:
            # Break ties by a hash's low half. The high half selects its slot, so keys chosen by
            # that would form one cluster and lengthen every probe sequence.
            ranks = np.where(values > 0, -(1 << 31), values.clip(1 - (1 << 31))) << 32
            keep_indices = np.argsort(ranks | hashes & 0xFFFFFFFF)[: row_count + limit // 2]
            hashes, values = hashes[keep_indices], values[keep_indices]
        self._table = HashTable(hashes, values)
        return is_over_limit

    def truncate_candidate_hashes(self) -> None:
        """Migrate format 1, which stores full hashes and not which tokens have digits."""
        self._set_candidates(*self._get_candidates(), self.min_count)

    def remove_candidates(self, tokens: list[Token]) -> None:
        """Delete the counts of one or more tokens without a row, and block those without a digit.

        Blocking needs the full hash, to exclude no other token, and that would reveal a number.
        """
        hashes = _hash_words(tokens)
        self._fingerprints.pop_counts(hashes[self._table.get_values(hashes) == 0])
        self._table.set_values(hashes, 0)
        self._removed.set_values(hashes[~has_digits(pack_tokens(tokens))], 1)

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        return {
            "words": np.frombuffer(pack_tokens(self.words), np.uint8),
            "counts": self.counts,
            "debts": self._decrements.rows,
            "candidates": np.stack(self._get_candidates(), axis=1),
            "candidate_fingerprints": self._fingerprints.get_entries(),
            "removed": np.sort(self._removed.get_items()[0]),
            "clock": np.array([self.tokens_read, self._evicted_at, self.decayed_at], np.int64),
        }

    def apply_delta(self, delta: VocabularyDelta) -> None:
        """Do nothing, because `add_counts` has already applied the delta that it returns."""

    def apply_decay(self, factor: float, rng: np.random.Generator) -> None:
        """Scale all counts by `factor`. A word keeps its row and a count of at least 1."""
        residuals = self.residual_counts
        hashes, counts = self._get_candidates()
        self._table.set_values(hashes, -scale_counts(counts, factor, rng))
        self.counts[:] = scale_counts(self.counts, factor, rng).clip(1)
        self._decrements.rows[:] = (self.counts - scale_counts(residuals, factor, rng)).clip(0)
        self.total_count = int(self.counts.sum())
        self._fingerprints.apply_decay(factor, rng)

    def remove_rows(self, keep_mask: NDArray[np.bool_]) -> None:
        """Compact the rows in `keep_mask`, and block the other words from readmission."""
        hashes = _hash_words([self.words[row] for row in np.flatnonzero(~keep_mask).tolist()])
        self._removed.set_values(hashes, 1)
        self.words = [self.words[row] for row in np.flatnonzero(keep_mask).tolist()]
        self._counts = GrowableArray(self.counts[keep_mask])
        self._decrements = GrowableArray(self._decrements.rows[keep_mask])
        self.total_count = int(self.counts.sum())
        self._integer_token_counts[:] = count_integer_tokens(pack_tokens(self.words))
        self._table.set_values(hashes, 0)
        self._table.set_values(_hash_words(self.words), np.arange(len(self)) + 1)


def _get_candidate_limit(word_count: int) -> int:
    return _BASE_CANDIDATE_LIMIT + _CANDIDATES_PER_WORD * word_count


def _hash_words(words: list[Token]) -> Integers:
    return hash_tokens(pack_tokens(words), TERMINATOR)
