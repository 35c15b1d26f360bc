"""Detect repeated content: duplicate lines of prose, and fingerprints of whole corpora.

Reader threads index the lines of each segment. One pass over the indexes in corpus order then
finds the duplicates, so the result depends only on the sequence of lines.

A fingerprint is Σ hᵢ·Bⁱ mod 2⁶³ over the token hashes h. It can be combined from the fingerprints
of consecutive parts: a part that starts at token i has the weight Bⁱ.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.corpus.segments import Segment
from growvec.kernels.deduplication import hash_lines, insert_lines

MIN_LINE_TOKENS = 8
"""Shorter lines, such as "thank you", repeat naturally and are never dropped."""
GENERATION_LINES = 1 << 22
"""Distinct lines per hash table. The two tables take 128 MiB at most."""
_FINGERPRINT_BASE = 0x1E3779B97F4A7C15
_FINGERPRINT_MODULUS = 1 << 63
_HASH_MODULUS = 1 << 64
_HASH_MULTIPLIER = pow(_FINGERPRINT_BASE, -1, _HASH_MODULUS)
"""With M = B⁻¹, the pass that hashes lines by Horner's rule also yields the fingerprint."""

Mask = NDArray[np.bool_]


class LineIndex(NamedTuple):
    """Records of a segment's lines that may be duplicates.

    The first record continues the previous segment's last line, and the last record is
    unterminated. Both may be empty. A segment without a line end has one record.
    """

    hashes: NDArray[np.uint64]
    ranges: NDArray[np.int32]
    """The start and stop of each record in the segment's ids."""
    inner_line_count: int
    """Non-empty lines between two line ends of the segment, with or without a record."""
    deduplicate: bool


def index_lines(segment: Segment, deduplicate: bool) -> tuple[LineIndex, int]:
    """Return the segment's line index and its fingerprint."""
    vocabulary, ids = segment
    token_hashes = vocabulary.hashes.view(np.uint64)
    min_length = MIN_LINE_TOKENS if deduplicate else len(ids) + 1
    capacity = len(ids) // min_length + 2
    hashes = np.empty(capacity, np.uint64)
    ranges = np.empty((capacity, 2), np.int32)
    record_count, inner_line_count, segment_hash = hash_lines(
        ids, token_hashes, np.uint64(_HASH_MULTIPLIER), min_length, hashes, ranges
    )
    index = LineIndex(hashes[:record_count], ranges[:record_count], inner_line_count, deduplicate)
    # Horner's rule gives Σ hᵢ·Mⁿ⁻¹⁻ⁱ over n tokens, and Bⁿ⁻¹ times that is Σ hᵢ·Bⁱ.
    factor = pow(_FINGERPRINT_BASE, int(vocabulary.counts.sum()) - 1, _FINGERPRINT_MODULUS)
    return index, segment_hash * factor % _FINGERPRINT_MODULUS


def combine_fingerprints(parts: Iterable[tuple[int, int]]) -> int:
    """Combine the (fingerprint, token count) pairs of consecutive parts."""
    combined = 0
    weight = 1
    for fingerprint, token_count in parts:
        combined = (combined + weight * fingerprint) % _FINGERPRINT_MODULUS
        weight *= pow(_FINGERPRINT_BASE, token_count, _FINGERPRINT_MODULUS)
        weight %= _FINGERPRINT_MODULUS
    return combined


class _RecentLines:
    """A set of line hashes in two generations. A full generation replaces the older one.

    Every occurrence of a line enters the current generation. So a duplicate is always found if
    fewer than GENERATION_LINES distinct lines separate it from the line's previous occurrence.
    """

    def __init__(self, max_line_count: int) -> None:
        capacity = min(max(max_line_count, 1), GENERATION_LINES)
        self._current_table = np.zeros(2 << (capacity - 1).bit_length(), np.uint64)
        self._previous_table = np.zeros(1, np.uint64)
        self._free_count = GENERATION_LINES

    def insert_lines(self, hashes: NDArray[np.uint64], lengths: NDArray[np.int64]) -> Mask:
        """Return which of the lines were already present."""
        is_duplicate = np.zeros(len(hashes), np.bool_)
        start = 0
        while start < len(hashes):
            if not self._free_count:
                self._previous_table = self._current_table
                self._current_table = np.zeros(len(self._previous_table), np.uint64)
                self._free_count = GENERATION_LINES
            processed_count, self._free_count = insert_lines(
                self._current_table,
                self._previous_table,
                self._free_count,
                hashes[start:],
                lengths[start:],
                is_duplicate[start:],
            )
            start += processed_count
        return is_duplicate


class DuplicateFinder:
    """Joins lines across segments, counts them, and marks the duplicates."""

    def __init__(self, record_count: int) -> None:
        """`record_count` is the total over the indexes. It sizes the hash table."""
        self.line_count = self.duplicate_line_count = self.duplicate_token_count = 0
        self._recent_lines = _RecentLines(record_count)

    def find_duplicates(self, indexes: Iterable[LineIndex]) -> Iterator[Mask]:
        """Yield a mask for each index, of the records that belong to a duplicate line."""
        open_hash = open_length = 0
        pending_masks: list[Mask] = []  # The last record of each is part of the open line.
        for index in indexes:
            hashes = index.hashes.copy()
            lengths = (index.ranges[:, 1] - index.ranges[:, 0]).astype(np.int64)
            # hash(a + b) = hash(a)·M^len(b) + hash(b)
            shifted_hash = open_hash * pow(_HASH_MULTIPLIER, int(lengths[0]), _HASH_MODULUS)
            hashes[0] = (shifted_hash + int(hashes[0])) % _HASH_MODULUS
            lengths[0] += open_length
            open_hash = int(hashes[-1])
            open_length = int(lengths[-1])
            mask = np.zeros(len(hashes), np.bool_)
            if len(hashes) > 1:
                self.line_count += index.inner_line_count + (1 if lengths[0] else 0)
                if index.deduplicate:
                    complete = slice(0 if lengths[0] >= MIN_LINE_TOKENS else 1, -1)
                    mask[complete] = self._mark_duplicates(hashes[complete], lengths[complete])
                for pending_mask in pending_masks:
                    pending_mask[-1] = mask[0]
                yield from pending_masks
                pending_masks = []
            pending_masks.append(mask)
        yield from pending_masks

    def _mark_duplicates(self, hashes: NDArray[np.uint64], lengths: NDArray[np.int64]) -> Mask:
        is_duplicate = self._recent_lines.insert_lines(hashes, lengths)
        self.duplicate_line_count += int(np.count_nonzero(is_duplicate))
        self.duplicate_token_count += int(lengths[is_duplicate].sum())
        return is_duplicate
