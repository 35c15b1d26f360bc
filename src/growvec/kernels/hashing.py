"""Token hashes, and the open-addressing tables that map them to IDs, counts and rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.kernels.jit import compile_inline, compile_kernel
from growvec.kernels.primitives import (
    as_unsigned,
    generate_random_bits,
    get_address,
    prefetch_for_read,
    prefetch_for_write,
    read_uint64,
    sample_integer,
)
from growvec.kernels.windows import LINE_END

PADDING = bytes(8)
"""Hashing reads eight bytes at a time, so a text buffer must end with this padding."""

KEY, VALUE = range(2)
EMPTY = 0
_PREFETCH_DISTANCE = 16


@compile_inline
def hash_token(text: Any, start: Any, stop: Any) -> Any:
    """Return a 63-bit hash of text[start:stop]. Model files store it, so it must not change.

    Each round adds its input to its output, which prevents inverting the hash.
    """
    state = np.uint64(0)
    while True:
        size = min(stop - start, 8)
        mask = (np.uint64(1) << np.uint64(4 * size) << np.uint64(4 * size)) - np.uint64(1)
        state ^= read_uint64(get_address(text) + start) & mask
        state += generate_random_bits(state, stop - start + 1)
        start += 8
        if start >= stop:
            return np.int64(state | np.uint64(1))


@compile_kernel
def _fill_hashes(text: NDArray[np.uint8], terminator: int, hashes: NDArray[np.int64]) -> None:
    start = stop = 0
    for i in range(len(hashes)):
        while text[stop] != terminator:
            stop += 1
        hashes[i] = hash_token(text, start, stop)
        start = stop = stop + 1


def hash_tokens(packed_tokens: bytes, terminator: bytes) -> NDArray[np.int64]:
    text = np.frombuffer(packed_tokens + PADDING, np.uint8)
    hashes = np.empty(np.count_nonzero(text == terminator[0]), np.int64)
    _fill_hashes(text, terminator[0], hashes)
    return hashes


@compile_inline
def _probe_table(table: Any, key: Any) -> Any:
    """Return the slot that contains `key`, or else the empty slot where it would be inserted."""
    slot = sample_integer(np.uint64(key), len(table))
    while table[slot, KEY] != key and table[slot, KEY] != EMPTY:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@compile_kernel
def find_slots(
    table: NDArray[np.int64], keys: NDArray[np.int64], insert: bool, slots: NDArray[np.int64]
) -> int:
    """Write each key's slot to `slots`. If `insert`, add missing keys and return their count."""
    inserted_count = 0
    for i in range(len(keys)):
        if i + _PREFETCH_DISTANCE < len(keys):
            future_slot = sample_integer(np.uint64(keys[i + _PREFETCH_DISTANCE]), len(table))
            prefetch_for_read(get_address(table) + table.strides[0] * future_slot)
        slots[i] = slot = _probe_table(table, keys[i])
        if insert and table[slot, KEY] == EMPTY:
            table[slot, KEY] = keys[i]
            inserted_count += 1
    return inserted_count


class CountingState(NamedTuple):
    table: NDArray[np.int64]
    """A token's value is 1 + its row, or its negated count if it has no row."""
    removed_table: NDArray[np.int64]
    """The tokens that must never be admitted."""
    count_increments: NDArray[np.int64]
    """Each row's occurrences so far, with capacity for new rows."""
    row_count: int
    min_count: int


@compile_kernel
def add_counts(
    state: CountingState,
    slots: NDArray[np.int64],
    counts: NDArray[np.int64],
    updated_rows: NDArray[np.int64],
    admitted_indices: NDArray[np.int64],
) -> tuple[int, int]:
    """Add a segment's `counts` to the table, and assign rows to tokens that reach `min_count`.

    Return the used lengths of `updated_rows`, which receives the rows on their first increment,
    and of `admitted_indices`, which receives the indices in `slots` of the tokens with new rows.
    """
    table, removed_table, increments, row_count, min_count = state
    updated_count = admitted_count = 0
    for i in range(len(slots)):
        if i + 2 * _PREFETCH_DISTANCE < len(slots):
            future_slot = slots[i + 2 * _PREFETCH_DISTANCE]
            prefetch_for_write(get_address(table) + table.strides[0] * future_slot)
            future_row = table[slots[i + _PREFETCH_DISTANCE], VALUE] - 1
            prefetch_for_write(get_address(increments) + 8 * future_row)
        key, value = table[slots[i], KEY], table[slots[i], VALUE]
        if value > 0:
            updated_rows[updated_count] = value - 1
            updated_count += increments[value - 1] == 0
            increments[value - 1] += counts[i]
            continue
        value -= counts[i]
        if -value >= min_count and not removed_table[_probe_table(removed_table, key), VALUE]:
            increments[row_count + admitted_count] = -value
            admitted_indices[admitted_count] = i
            admitted_count += 1
            value = row_count + admitted_count
        table[slots[i], VALUE] = value
    return updated_count, admitted_count


class TokenDictionary(NamedTuple):
    """The distinct tokens of a segment. IDs are assigned in order of first occurrence."""

    table: NDArray[np.int32]
    """A hash table of 1 + ID, twice as long as `hashes`."""
    hashes: NDArray[np.int64]
    counts: NDArray[np.int32]
    first_indices: NDArray[np.int64]
    """The index of each token's first occurrence."""


@compile_kernel
def assign_token_ids(
    text: NDArray[np.uint8],
    boundaries: NDArray[np.int32],
    dictionary: TokenDictionary,
    ids: NDArray[np.int32],
) -> tuple[int, int]:
    """Stop when `dictionary` is full. Return the used lengths of `ids` and of `dictionary`."""
    table, hashes, counts, first_indices = dictionary
    distinct_count = 0
    for i in range(len(boundaries)):
        if boundaries[i, 0] == LINE_END:
            ids[i] = LINE_END
            continue
        key = hash_token(text, np.int64(boundaries[i, 0]), np.int64(boundaries[i, 1]))
        slot = sample_integer(np.uint64(key), len(table))
        while table[as_unsigned(slot)] and hashes[as_unsigned(table[as_unsigned(slot)] - 1)] != key:
            slot = (slot + 1) & (len(table) - 1)
        if not table[as_unsigned(slot)]:
            if distinct_count == len(hashes):
                return i, distinct_count
            hashes[distinct_count] = key
            first_indices[distinct_count] = i
            distinct_count += 1
            table[as_unsigned(slot)] = distinct_count
        ids[i] = token_id = table[as_unsigned(slot)] - 1
        counts[as_unsigned(token_id)] += 1
    return len(boundaries), distinct_count


@compile_kernel
def copy_tokens(
    text: NDArray[np.uint8],
    starts: NDArray[np.int64],
    sizes: NDArray[np.int64],
    packed_tokens: NDArray[np.uint8],
) -> None:
    """Skip one byte of `packed_tokens` after each token, for its terminator."""
    offset = np.int64(0)
    for i in range(len(starts)):
        for k in range(sizes[i]):
            packed_tokens[as_unsigned(offset + k)] = text[as_unsigned(starts[i] + k)]
        offset += sizes[i] + 1


@compile_kernel
def map_ids_to_rows(ids: NDArray[np.int32], rows: NDArray[np.int32]) -> int:
    """Replace `ids` by their `rows` in place, and return the new length.

    Drop unknown words, whose row is negative, and any line end that follows another.
    """
    length = previous_row = 0
    for token_id in ids:
        row = LINE_END if token_id == LINE_END else rows[as_unsigned(token_id)]
        is_kept = previous_row != LINE_END if token_id == LINE_END else row >= 0
        ids[as_unsigned(length)] = row
        length += is_kept
        previous_row = row if is_kept else previous_row
    return length
