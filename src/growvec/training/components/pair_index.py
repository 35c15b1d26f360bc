"""Sample from, and merge into, an index of (center, context) pairs in CSR form.

Outside the index, a pair is the integer center << 32 | context.
"""

from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.concurrency import OrderedThreadPool, map_items
from growvec.kernels.replay import PairIndex, merge_pairs, remap_pairs, sample_windows
from growvec.kernels.sampling import build_alias_table
from growvec.kernels.windows import Windows
from growvec.vocabulary.hash_table import Integers

MAX_REPLAY_CONTEXTS = 32
"""Wider windows are replayed at this size, which bounds the memory that a job needs."""
_MERGE_BATCH_SIZE = 1 << 17
"""The approximate number of pairs in one task of a thread."""


class PairSampler(NamedTuple):
    index: PairIndex  # type: ignore[assignment]  # It shadows `tuple.index`.
    center_table: Integers
    """An alias table of the centers, weighted by their pair counts."""
    evicted_mask: NDArray[np.bool_]
    """The rows of evicted words. Their pairs are skipped until the next merge deletes them."""

    @classmethod
    def from_index(cls, index: PairIndex) -> "PairSampler":
        pair_counts = np.diff(index.starts)
        center_table = build_alias_table(pair_counts) if pair_counts.any() else pair_counts
        return cls(index, center_table, np.zeros(len(pair_counts), bool))

    def sample_windows(
        self, centers: NDArray[np.int32], sizes: Integers, seed: int
    ) -> tuple[Windows, NDArray[np.bool_]]:
        """Return windows of up to `sizes` contexts, and a mask of the `centers` that have one."""
        offsets = np.empty(sizes.sum(), np.int64)
        words = np.empty(len(offsets) + len(sizes), np.int32)
        spans = np.empty((len(sizes), 3), np.int32)
        has_window = np.empty(len(sizes), bool)
        word_count, window_count, max_width = sample_windows(
            self.index, self.evicted_mask, centers, sizes, seed, words, spans, offsets, has_window
        )
        return Windows(words[:word_count], spans[:window_count], max_width), has_window

    def remap_rows(self, new_rows: NDArray[Any], word_count: int, in_place: bool) -> PairIndex:
        """Return the index under `new_rows`, without evicted words or those mapped to -1."""
        new_rows = np.where(self.evicted_mask, -1, new_rows[: len(self.evicted_mask)])
        contexts = self.index.contexts if in_place else np.empty_like(self.index.contexts)
        starts = np.zeros(word_count + 1, np.int64)
        remap_pairs(self.index, new_rows.astype(np.int32), PairIndex(starts, contexts))
        return PairIndex(starts, contexts[: starts[-1]])

    def drop_evicted_pairs(self, in_place: bool = False) -> PairIndex:
        if not self.evicted_mask.any():
            return self.index
        word_count = len(self.evicted_mask)
        return self.remap_rows(np.arange(word_count), word_count, in_place)


def subsample_pairs(pairs: Integers, fraction: float, rng: np.random.Generator) -> Integers:
    if fraction >= 1:
        return pairs
    positions = np.arange(rng.random(), len(pairs) * fraction) / fraction
    return pairs.take(positions.astype(np.int64), mode="clip")


def merge_into_index(
    old: PairIndex, pending: Integers, phase: float, new: PairIndex, thread_count: int
) -> None:
    """Fill `new` with a systematic sample of all pairs, independently of `thread_count`.

    `old.contexts` may share the buffer of `new.contexts` at an offset of `len(pending)`, because
    the write position then never passes the read position.
    """
    total = max(len(old.contexts) + len(pending), 1)
    sample_size = len(new.contexts)
    thread_count = min(thread_count, 1 + total // _MERGE_BATCH_SIZE)
    _sort_pairs(pending, thread_count)

    def merge_range(center_range: tuple[int, int]) -> tuple[int, NDArray[np.int32]]:
        # Each pair adds `sample_size` to an accumulator and each selection subtracts `total`, so
        # a range can compute its output offset without the others.
        start, stop = center_range
        low, high = pending.searchsorted([start << 32, stop << 32]).tolist()
        old_low, old_high = old.starts.take(center_range, mode="clip").tolist()
        offset, remainder = divmod(int(phase * total) + (old_low + low) * sample_size, total)
        length = (remainder + (old_high - old_low + high - low) * sample_size) // total
        part = PairIndex(new.starts[start:stop], np.empty(length + 1, np.int32))
        merge_pairs(old, pending[low:high], start, (remainder, sample_size, total), part)
        part.starts[:] += offset
        return offset, part.contexts[:length]

    old_bounds = old.starts.searchsorted(np.arange(0, len(old.contexts), _MERGE_BATCH_SIZE))
    pending_bounds = pending[::_MERGE_BATCH_SIZE] >> 32
    bounds = {0, len(new.starts) - 1, *old_bounds.tolist(), *pending_bounds.tolist()}
    with OrderedThreadPool(thread_count) as pool:
        for offset, contexts in pool.map(merge_range, pairwise(sorted(bounds))):
            new.contexts[offset : offset + len(contexts)] = contexts
    new.starts[-1] = sample_size


def _sort_pairs(pairs: Integers, thread_count: int) -> None:
    """Sort in place, partitioning at the median until each thread has a part."""

    def split_at_median(part: Integers) -> list[Integers]:
        part.partition(len(part) // 2)
        return np.split(part, [len(part) // 2])

    parts = [pairs]
    while len(parts) < thread_count and len(parts[0]) > _MERGE_BATCH_SIZE:
        parts = [*chain(*map_items(split_at_median, parts, thread_count))]
    map_items(np.ndarray.sort, parts, thread_count)
