"""A hash table from token hashes to integers, with vectorized operations."""

import numpy as np
from numpy.typing import NDArray

from growvec.kernels.hashing import KEY, VALUE, find_slots

Integers = NDArray[np.int64]


class HashTable:
    """A missing key has the value 0, and setting a key's value to 0 deletes it."""

    def __init__(self, keys: Integers, values: Integers) -> None:
        self._rehash_entries(keys, values, len(keys))

    def _rehash_entries(self, keys: Integers, values: Integers, capacity: int) -> None:
        self.size = 0
        self.entries = np.zeros((2 << capacity.bit_length(), 2), np.int64)
        self.values = self.entries[:, VALUE]
        self.set_values(keys, values)

    def get_items(self) -> tuple[Integers, Integers]:
        slots = np.flatnonzero(self.values)
        return self.entries[slots, KEY], self.values[slots]

    def get_values(self, keys: Integers) -> Integers:
        slots = np.empty(len(keys), np.int64)
        find_slots(self.entries, keys, False, slots)
        return self.values[slots]

    def set_values(self, keys: Integers, values: Integers | int) -> None:
        if len(keys):
            slots = self.insert_keys(keys)  # This may replace `self.values`.
            self.values[slots] = values

    def insert_keys(self, keys: Integers) -> Integers:
        """Return each key's index in `values`, which is valid until the next insertion."""
        if 4 * (self.size + len(keys)) > 3 * len(self.entries):
            old_keys, old_values = self.get_items()
            self._rehash_entries(old_keys, old_values, len(old_keys) + len(keys))
        slots = np.empty(len(keys), np.int64)
        self.size += find_slots(self.entries, keys, True, slots)
        return slots


def sort_distinct(values: Integers) -> Integers:
    """`return_counts` makes NumPy sort, which for integers is much faster than its hashing."""
    return np.unique(values, return_counts=True)[0]
