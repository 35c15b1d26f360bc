"""The replay buffer: a bounded, filtered sample of the (center, context) pairs of all text."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from growvec.arrays import GrowableArray
from growvec.kernels.replay import CONTEXT_MASK, PairIndex
from growvec.storage.schema import Arrays
from growvec.training.components.pair_filter import PairFilter
from growvec.training.components.pair_index import PairSampler, merge_into_index, subsample_pairs
from growvec.vocabulary.admission import VocabularyDelta
from growvec.vocabulary.hash_table import Integers

_INDEXED_PER_PENDING_PAIR = 16
_PENDING_LIMIT_SCALE = 2 / _INDEXED_PER_PENDING_PAIR
"""Scales the filter's limits for pending pairs, which must still be able to trigger a merge."""
_MIN_MERGE_PAIRS = 1 << 21
"""During an update, fewer pending pairs are merged only if the capacity is exceeded."""
_FILL_FRACTION = 0.9
"""A full buffer is subsampled to this fraction of its capacity, so that merges stay infrequent."""


class ReplayBuffer:
    """New pairs are pending, and not replayed, until they number 1/16 of the indexed pairs.

    A merge rewrites the whole index, so that threshold keeps its amortized cost per pair constant.
    New pairs are filtered at the end of each update, so that saving does not change the result.
    """

    def __init__(self, arrays: Arrays | None = None, window: int = 5, word_count: int = 0) -> None:
        index = PairIndex(np.zeros(1, np.int64), np.empty(0, np.int32))
        pending_pairs = np.empty(0, np.int64)
        self.sampling_rate = 1.0
        """Pairs stored per window read."""
        if arrays:
            index = PairIndex(np.array(arrays["replay_starts"]), arrays["replay_contexts"])
            pending_pairs = np.array(arrays["replay_loose"])
            self.sampling_rate = float(arrays["replay_chance"][0])
        self.word_count = word_count
        self.thread_count = 1
        self._context_buffer = GrowableArray(index.contexts)
        """The index's contexts are a prefix of this. A merge overwrites it."""
        self.sampler = PairSampler.from_index(index._replace(contexts=self._context_buffer.rows))
        self._pending_buffer = self._pending_pairs = pending_pairs
        """The pending pairs are a prefix of their buffer."""
        self._filter = PairFilter(window, _PENDING_LIMIT_SCALE, arrays)
        self._weighted_sampler: PairSampler | None = None
        self._is_index_filtered = True
        self._unfiltered_count = 0
        """The last this many pending pairs are unfiltered. Those before them are sorted."""

    @property
    def indexed_pair_count(self) -> int:
        return len(self.sampler.index.contexts)

    @property
    def _size(self) -> int:
        """In units of an indexed pair, which is half the size of a pending one."""
        return self.indexed_pair_count + 2 * len(self._pending_pairs)

    def get_weighted_sampler(self) -> PairSampler:
        """Return a copy to train on, which corrects for the pairs that the filter excludes."""
        if self._weighted_sampler is None:
            sampler = PairSampler.from_index(self._filter.reweight_index(self.sampler.index))
            self._weighted_sampler = sampler._replace(evicted_mask=self.sampler.evicted_mask)
        return self._weighted_sampler

    def add_pairs(
        self, pairs: Integers, capacity: int, rng: Generator, source_rate: float = 1.0
    ) -> None:
        """Store a sample of `pairs`, which were themselves sampled at `source_rate` per window."""
        pairs = subsample_pairs(pairs, self.sampling_rate / source_rate, rng)
        max_pending = max(_MIN_MERGE_PAIRS, self.indexed_pair_count // _INDEXED_PER_PENDING_PAIR)
        pending_count = len(self._pending_pairs) + len(pairs)
        if pending_count > len(self._pending_buffer):
            self._set_pending_pairs(self._pending_pairs, min(max_pending, capacity) + len(pairs))
        self._pending_buffer[len(self._pending_pairs) : pending_count] = pairs
        self._pending_pairs = self._pending_buffer[:pending_count]
        self._unfiltered_count += len(pairs)
        if pending_count > max_pending or self._size > capacity:
            self._merge_within_capacity(capacity, rng)

    def compact(self, capacity: int, rng: Generator) -> None:
        """Filter all new pairs, merging if that is due or if the buffer exceeds `capacity`."""
        is_due = len(self._pending_pairs) * _INDEXED_PER_PENDING_PAIR > self.indexed_pair_count
        if is_due or self._size > capacity or not self._is_index_filtered:
            self._merge_within_capacity(capacity, rng)
            self._filter_index()
        self._filter_pending_pairs()

    def filter_all_pairs(self) -> None:
        """Filter a buffer that was just constructed from unfiltered arrays."""
        self._filter_index()
        self._unfiltered_count = len(self._pending_pairs)
        self._filter_pending_pairs()

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        starts, contexts = self.sampler.drop_evicted_pairs()
        arrays: dict[str, NDArray[Any]] = {
            "replay_starts": starts,
            "replay_contexts": contexts,
            "replay_loose": np.sort(self._pending_pairs),
            "replay_chance": np.array([self.sampling_rate]),
            "replay_gaps": self._filter.gaps,
        }
        if self._is_index_filtered and not self._unfiltered_count:
            return arrays
        # An update is running or was interrupted.
        copy = ReplayBuffer(arrays, self._filter.window, self.word_count)
        copy.filter_all_pairs()
        return copy.get_arrays()

    def apply_delta(self, delta: VocabularyDelta) -> None:
        """Discard the pairs of evicted words."""
        self.word_count = delta.word_count
        if not delta.evicted_words:
            return
        self._filter_pending_pairs()
        rows = delta.reused_rows
        self.sampler.evicted_mask[rows[rows < len(self.sampler.evicted_mask)]] = True
        keep_mask = np.ones(delta.previous_word_count, bool)
        keep_mask[rows] = False
        self._set_pending_pairs(self._select_pending_pairs(keep_mask))

    def apply_decay(self, factor: float, rng: Generator) -> None:
        """Weight the stored pairs by `factor`: raise the sampling rate, and at 1, drop pairs."""
        new_rate = min(self.sampling_rate / max(factor, 1e-30), 1.0)
        keep_fraction = factor * new_rate / self.sampling_rate
        self.sampling_rate = new_rate
        if new_rate == 1:
            self._merge_pending_pairs(keep_fraction, self._size, rng)
            self._filter_index()

    def remove_rows(self, keep_mask: NDArray[np.bool_]) -> None:
        self._filter_pending_pairs()
        self.word_count = int(np.count_nonzero(keep_mask))
        new_rows = np.where(keep_mask, np.cumsum(keep_mask) - 1, -1)
        index = self.sampler.remap_rows(new_rows, self.word_count, in_place=True)
        self.sampler = PairSampler.from_index(index)
        self._filter.remove_rows(keep_mask)
        self._weighted_sampler = None
        pairs = self._select_pending_pairs(keep_mask)
        self._set_pending_pairs(new_rows[pairs >> 32] << 32 | new_rows[pairs & CONTEXT_MASK])

    def _filter_index(self) -> None:
        self.sampler = PairSampler.from_index(self._filter.filter_index(self.sampler.index))
        self._is_index_filtered = True

    def _filter_pending_pairs(self) -> None:
        if not self._unfiltered_count:
            return
        filtered, added = np.split(self._pending_pairs, [-self._unfiltered_count])
        merged = self._filter.filter_pending_pairs(filtered, added, self.sampler)
        self._pending_pairs = self._pending_buffer[: len(merged)]
        self._pending_pairs[:] = merged
        self._unfiltered_count = 0

    def _set_pending_pairs(self, pairs: Integers, spare_capacity: int = 0) -> None:
        """Reallocate. Spare capacity is not resident until used, and large buffers are unmapped."""
        buffer = GrowableArray(pairs)
        buffer.resize(len(pairs) + spare_capacity)
        self._pending_buffer = buffer.rows
        self._pending_pairs = buffer.rows[: len(pairs)]

    def _select_pending_pairs(self, keep_mask: NDArray[np.bool_]) -> Integers:
        pairs = self._pending_pairs
        return pairs.compress(keep_mask[pairs >> 32] & keep_mask[pairs & CONTEXT_MASK])

    def _merge_within_capacity(self, capacity: int, rng: Generator) -> None:
        keep_fraction = self._merge_pending_pairs(1, math.ceil(capacity * _FILL_FRACTION), rng)
        self.sampling_rate = self.sampling_rate * keep_fraction or 1.0

    def _merge_pending_pairs(self, fraction: float, max_pair_count: int, rng: Generator) -> float:
        """Index `fraction` of all pairs, up to `max_pair_count`, and return the actual fraction."""
        self._weighted_sampler = None
        old = self.sampler.drop_evicted_pairs(in_place=True)
        pending = self._pending_pairs
        pair_count = len(old.contexts) + len(pending)
        keep_count = min(round(pair_count * fraction), max_pair_count)
        if pair_count > 2 * max_pair_count:  # GrowableArray never shrinks, so reallocate.
            self._context_buffer = GrowableArray(old.contexts[:0])
            self._context_buffer.resize(keep_count)
        else:
            self._context_buffer.resize(pair_count)
            self._context_buffer.rows[len(pending) :] = old.contexts
            old = old._replace(contexts=self._context_buffer.rows[len(pending) :])
        starts = np.empty(self.word_count + 1, np.int64)
        index = PairIndex(starts, self._context_buffer.rows[:keep_count])
        merge_into_index(old, pending, rng.random(), index, self.thread_count)
        self.sampler = PairSampler.from_index(index)
        self._set_pending_pairs(pending[:0])
        self._is_index_filtered = False
        self._unfiltered_count = 0
        return keep_count / max(pair_count, 1)
