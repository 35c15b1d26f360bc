"""Drop the replay pairs that would reveal the word order of a repeated passage.

Nearby words pair more often than distant ones, and words beyond the window never pair, so both the
multiplicities and the set of pairs show order. Three rules remove that signal.

- No pair of two rare words is kept. Repetition raises a word's count but not its number of
  distinct contexts, so the latter defines rarity. Where most pairs belong to rare words, as in a
  tiny catalog, that would empty the buffer, so such a pair is sparse and kept at most once.
  A group in which every word pairs with every other has no order, and keeps all its pairs once.
- A pair's limit depends on the count that independence predicts and on the multiplicity that is
  typical of its words: about 1 in prose, but large in a small item catalog. Above the limit, the
  pair is reset to the predicted count, usually 0. Clipping would preserve the set of pairs.
- Of the sparse pairs, whose limit is 1, only a fixed pseudorandom half is kept. Otherwise repeats
  that arrive one at a time would fill in most of the set. Replay samples that half twice as often.
"""

import numpy as np
from numpy.typing import NDArray

from growvec.kernels.pair_filter import (
    SPARSE_WEIGHT,
    WordStatistics,
    count_contexts,
    limit_indexed_pairs,
    limit_multiplicities,
    repeat_sparse_pairs,
)
from growvec.kernels.replay import CONTEXT_MASK, PairIndex
from growvec.storage.schema import Arrays
from growvec.training.components.pair_index import PairSampler
from growvec.vocabulary.hash_table import Integers, sort_distinct

_MIN_DISTINCT_CONTEXTS = 12
_WORDS_PER_REQUIRED_CONTEXT = 8
"""A wide window must not make every item of a small catalog rare."""
_MAX_DEGREE_RATIO = 4
"""Bounds a word's pair count, relative to its typical pairs, so repetition cannot inflate it."""


class PairFilter:
    """Pending pairs get the limits of a sample that is `pending_scale` times the index's size."""

    def __init__(self, window: int, pending_scale: float, arrays: Arrays | None) -> None:
        self.window = window
        self._pending_scale = pending_scale
        self.gaps: Integers = np.array(arrays["replay_gaps"]) if arrays else np.empty(0, np.int64)
        """For each removed word, the row that follows it now. Sorted."""
        self._cache: tuple[PairIndex, WordStatistics] | None = None

    def remove_rows(self, keep_mask: NDArray[np.bool_]) -> None:
        new_rows = np.append(0, np.cumsum(keep_mask))
        self.gaps = np.sort(new_rows[np.append(self.gaps, np.flatnonzero(~keep_mask))])
        self._cache = None

    def filter_index(self, index: PairIndex) -> PairIndex:
        """Overwrite `index`, and return the part of it that remains."""
        limit_indexed_pairs(index, self._compute_statistics(index))
        self._cache = None
        return PairIndex(index.starts, index.contexts[: index.starts[-1]])

    def reweight_index(self, index: PairIndex) -> PairIndex:
        """Return a copy in which sparse pairs are repeated, to compensate for the excluded ones."""
        contexts = np.empty(SPARSE_WEIGHT * len(index.contexts), np.int32)
        weighted = PairIndex(np.zeros_like(index.starts), contexts)
        repeat_sparse_pairs(index, self._get_statistics(index), weighted)
        return PairIndex(weighted.starts, contexts[: weighted.starts[-1]])

    def filter_pending_pairs(
        self, pending: Integers, added: Integers, sampler: PairSampler
    ) -> Integers:
        """Merge `added` into the sorted and filtered `pending`, and filter the pairs it touches."""
        pairs, added_counts = np.unique(added, return_counts=True)
        starts = pending.searchsorted(pairs)
        old_counts = pending.searchsorted(pairs, "right") - starts
        counts = self._limit_counts(pairs, old_counts + added_counts, sampler)
        # Each pair's insertion index once the old occurrences of all `pairs` are deleted.
        indices = starts - (np.cumsum(old_counts) - old_counts)
        others = np.delete(pending, np.repeat(indices, old_counts) + np.arange(old_counts.sum()))
        return np.insert(others, np.repeat(indices, counts), np.repeat(pairs, counts))

    def _limit_counts(self, pairs: Integers, counts: Integers, sampler: PairSampler) -> Integers:
        """Return the filtered counts. Renumbering avoids a cost linear in the vocabulary size."""
        rows, indices = np.unique(np.append(pairs >> 32, pairs & CONTEXT_MASK), return_inverse=True)
        centers, contexts = np.split(indices, 2)
        pairs = centers << 32 | contexts
        statistics = self._select_statistics(rows, sampler)

        # Pairs of two words that are rare in the index use their own statistics, so that new
        # items can enter.
        is_new = statistics.is_rare[centers] & statistics.is_rare[contexts]
        new_counts = counts[is_new]
        starts = np.repeat(centers[is_new], new_counts).searchsorted(np.arange(len(rows) + 1))
        new_index = PairIndex(starts, np.repeat(contexts[is_new], new_counts).astype(np.int32))
        new_statistics = self._compute_statistics(new_index)._replace(
            keys=statistics.keys, keeps_rare_pairs=statistics.keeps_rare_pairs
        )
        limit_multiplicities(pairs[is_new], new_counts, new_statistics)

        limit_multiplicities(pairs, counts, statistics)
        counts[is_new] = new_counts
        return counts

    def _select_statistics(self, rows: Integers, sampler: PairSampler) -> WordStatistics:
        """Return the statistics of sorted `rows`, scaled for pending pairs."""
        indexed = self._get_statistics(sampler.index)
        indices = np.flatnonzero(~sampler.evicted_mask[rows[rows < len(sampler.evicted_mask)]])
        marginals, repeats = np.zeros((2, len(rows)), np.float32)
        marginals[indices] = indexed.marginals[rows[indices]] * self._pending_scale**0.5
        repeats[indices] = indexed.repeats[rows[indices]] * self._pending_scale
        is_rare = np.ones(len(rows), bool)
        is_rare[indices] = indexed.is_rare[rows[indices]]
        keys = self._get_keys(rows)
        signatures = np.full(len(rows), np.nan)
        return WordStatistics(
            marginals, repeats, is_rare, keys, indexed.keeps_rare_pairs, signatures
        )

    def _get_statistics(self, index: PairIndex) -> WordStatistics:
        if self._cache is None or self._cache[0] is not index:
            self._cache = index, self._compute_statistics(index)
        return self._cache[1]

    def _get_keys(self, rows: Integers) -> Integers:
        """Return the row that each word would have if no word had been removed."""
        return rows + self.gaps.searchsorted(rows, "right")

    def _compute_statistics(self, index: PairIndex) -> WordStatistics:
        degrees = np.diff(index.starts)
        distinct_counts = np.empty_like(degrees)
        reciprocal_sums = np.empty(len(degrees))
        count_contexts(index, distinct_counts, reciprocal_sums)
        # One passage gives a word up to 2 · window contexts.
        min_distinct = min(2 * self.window + 2, len(degrees) // _WORDS_PER_REQUIRED_CONTEXT)
        is_rare = distinct_counts < max(min_distinct, _MIN_DISTINCT_CONTEXTS)
        # The harmonic mean of the multiplicities, which a few large ones barely raise.
        typical_counts = np.where(is_rare, 1, distinct_counts / reciprocal_sums.clip(1e-30))
        bounded_degrees = np.minimum(degrees, _MAX_DEGREE_RATIO * typical_counts * distinct_counts)
        marginals = bounded_degrees / max(len(index.contexts), 1) ** 0.5
        keeps_rare_pairs = bool(2 * distinct_counts[is_rare].sum() >= distinct_counts.sum())
        return WordStatistics(
            marginals.astype(np.float32),
            (typical_counts - 1).astype(np.float32),
            is_rare,
            self._get_keys(np.arange(len(degrees))),
            keeps_rare_pairs,
            _compute_signatures(index) if keeps_rare_pairs else np.full(len(degrees), np.nan),
        )


def _compute_signatures(index: PairIndex) -> NDArray[np.float64]:
    """Sum a random value over each word's distinct contexts and the word itself."""
    rows = np.arange(len(index.starts) - 1)
    pairs = np.repeat(rows, np.diff(index.starts)) << 32 | index.contexts
    pairs = sort_distinct(np.append(pairs, rows << 32 | rows))
    values = np.random.default_rng(0).random(len(rows))
    return np.bincount(pairs >> 32, values[pairs & CONTEXT_MASK]).astype(np.float64)
