"""Counts of tokens under `min_count`, keyed by fingerprints that are too short to identify them.

A fingerprint is the top b bits of a token's hash. A guess matches one of n entries with probability
n / 2^b, so b is chosen at insertion to keep that between 1/4096 and 1/1024 for any n. An old entry
cannot be lengthened without its token, so a table that grew gradually holds several lengths, each
of which adds up to 1/1024 to the false-positive rate.

A key is the b bits, a 1 bit that marks their end, and then zeros.
"""

import numpy as np
from numpy.typing import NDArray

from growvec.arrays import scale_counts
from growvec.tokens import TERMINATOR
from growvec.vocabulary.hash_table import HashTable, Integers, sort_distinct

_FALSE_POSITIVE_BITS = 10
_TIE_BREAK_MODULUS = 65521
"""A prime. Entries selected by their top bits would cluster in the table and slow every probe."""


class FingerprintCounts:
    def __init__(self, entries: Integers) -> None:
        """Each row of `entries` is a key and its count."""
        self._rebuild_table(*entries.T)

    def _rebuild_table(self, keys: Integers, counts: Integers) -> None:
        self._table = HashTable(keys, counts)
        self._entry_count = int(np.count_nonzero(counts))
        # A lookup tries each length, the longest first, since it is least likely to match falsely.
        self._end_markers: list[int] = sort_distinct(keys & -keys).tolist()

    def get_entries(self) -> Integers:
        """Return the entries in key order, because the layout depends on insertion order."""
        keys, counts = self._table.get_items()
        order = np.argsort(keys)
        return np.column_stack([keys[order], counts[order]])

    def get_counts(self, hashes: Integers) -> Integers:
        """Return 0 for a hash that matches no entry. A positive count may be another token's."""
        return self._find_entries(hashes)[1]

    def _find_entries(self, hashes: Integers) -> tuple[Integers, Integers]:
        keys, counts = np.zeros((2, len(hashes)), np.int64)
        for end_marker in self._end_markers:
            unmatched = np.flatnonzero(counts == 0)
            keys[unmatched] = _truncate_hashes(hashes[unmatched], end_marker)
            counts[unmatched] = self._table.get_values(keys[unmatched])
        return keys, counts

    def pop_counts(self, hashes: Integers) -> Integers:
        """Like `get_counts`, but also delete the matching entries."""
        keys, counts = self._find_entries(hashes)
        matched_keys = sort_distinct(keys[counts > 0])
        self._table.set_values(matched_keys, 0)
        self._entry_count -= len(matched_keys)
        return counts

    def insert_counts(self, hashes: Integers, counts: Integers) -> None:
        """Tokens that share a fingerprint get the largest of their counts."""
        if not len(hashes):
            return
        bit_count = (self._entry_count + len(hashes) - 1).bit_length() + _FALSE_POSITIVE_BITS
        bit_count += bit_count % 2  # Even lengths halve the number that a lookup must try.
        end_marker = 1 << (63 - bit_count)
        self._end_markers = sorted({*self._end_markers, end_marker})
        slots = self._table.insert_keys(_truncate_hashes(hashes, end_marker))
        self._entry_count += len(sort_distinct(slots[self._table.values[slots] == 0]))
        np.maximum.at(self._table.values, slots, counts)

    def enforce_limit(self, max_entries: int) -> None:
        """Above `max_entries`, keep the most frequent half."""
        if self._entry_count > max_entries:
            keys, counts = self.get_entries().T
            keep_indices = np.lexsort((keys % _TIE_BREAK_MODULUS, -counts))[: max_entries // 2]
            self._rebuild_table(keys[keep_indices], counts[keep_indices])

    def apply_decay(self, factor: float, rng: np.random.Generator) -> None:
        keys, counts = self.get_entries().T
        self._rebuild_table(keys, scale_counts(counts, factor, rng))


def _truncate_hashes(hashes: Integers, end_marker: int) -> Integers:
    return hashes & -end_marker | end_marker


def has_digits(packed_tokens: bytes) -> NDArray[np.bool_]:
    """Return whether each token has a digit of any script. `packed_tokens` must not be empty."""
    characters = np.array([packed_tokens.decode(errors="surrogateescape")]).view("U1")
    terminator = ord(TERMINATOR.decode(errors="surrogateescape"))
    ends = np.flatnonzero(characters.view(np.uint32) == terminator)
    has_digit = np.zeros(len(ends), bool)
    has_digit[ends.searchsorted(np.flatnonzero(np.strings.isdigit(characters)))] = True
    return has_digit
