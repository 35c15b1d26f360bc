"""Hash the lines of a segment, look them up in a set of recent lines, and erase duplicates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from growvec.kernels.jit import compile_inline, compile_kernel
from growvec.kernels.primitives import (
    as_unsigned,
    generate_random_bits,
    get_element_address,
    prefetch_for_write,
    sample_integer,
)
from growvec.kernels.windows import LINE_END

_PREFETCH_DISTANCE = 16


@compile_inline
def _get_hash(token_hashes: Any, ids: Any, index: int) -> Any:
    return token_hashes[np.uint32(ids[as_unsigned(index)])]


@compile_kernel
def hash_lines(
    ids: NDArray[np.int32],
    token_hashes: NDArray[np.uint64],
    multiplier: np.uint64,
    min_length: int,
    line_hashes: NDArray[np.uint64],
    line_ranges: NDArray[np.int32],
) -> tuple[int, int, int]:
    """Record the hash and the range in `ids` of each line of at least `min_length` tokens.

    The tokens before the first LINE_END and after the last are always recorded, because their
    lines may continue in adjacent segments. The hash of tokens h₁…hₙ is Σ hᵢ·multiplierⁿ⁻ⁱ mod 2⁶⁴.

    Return the number of records, the number of non-empty lines between two LINE_ENDs, and the hash
    of all tokens.
    """
    segment_hash: Any = np.uint64(0)
    squared_multiplier = multiplier * multiplier
    record_count = inner_line_count = start = 0
    while True:
        index = start
        line_hash: Any = np.uint64(0)
        # Two tokens per step halve the chain of dependent multiplications. LINE_END is negative.
        while index + 1 < len(ids) and ids[as_unsigned(index)] | ids[as_unsigned(index + 1)] >= 0:
            pair_hash = _get_hash(token_hashes, ids, index) * multiplier
            pair_hash += _get_hash(token_hashes, ids, index + 1)
            line_hash = line_hash * squared_multiplier + pair_hash
            segment_hash = segment_hash * squared_multiplier + pair_hash
            index += 2
        if index < len(ids) and ids[as_unsigned(index)] != LINE_END:
            token_hash = _get_hash(token_hashes, ids, index)
            line_hash = line_hash * multiplier + token_hash
            segment_hash = segment_hash * multiplier + token_hash
            index += 1
        if start == 0 or index == len(ids) or index - start >= min_length:
            line_hashes[record_count] = line_hash
            line_ranges[record_count, 0], line_ranges[record_count, 1] = start, index
            record_count += 1
        if index == len(ids):
            return record_count, inner_line_count, segment_hash
        inner_line_count += 0 < start < index
        start = index + 1


@compile_inline
def _compute_key(line_hash: Any, length: Any) -> Any:
    """Return a nonzero key, because 0 marks an empty slot."""
    return generate_random_bits(line_hash, length) | np.uint64(1)


@compile_inline
def _prefetch_slot(table: Any, key: Any) -> None:
    prefetch_for_write(get_element_address(table, sample_integer(key, len(table))))


@compile_inline
def _find_slot(table: Any, key: Any) -> Any:
    slot = sample_integer(key, len(table))
    while table[as_unsigned(slot)] and table[as_unsigned(slot)] != key:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@compile_kernel
def insert_lines(
    current_table: NDArray[np.uint64],
    previous_table: NDArray[np.uint64],
    free_count: int,
    hashes: NDArray[np.uint64],
    lengths: NDArray[np.int64],
    is_duplicate: NDArray[np.bool_],
) -> tuple[int, int]:
    """Add lines to `current_table`, and mark those that either table already contains.

    Stop after `free_count` insertions. Return the number of lines processed and the new
    `free_count`.
    """
    for index in range(len(hashes)):
        if free_count == 0:
            return index, 0
        future_index = index + _PREFETCH_DISTANCE
        if future_index < len(hashes):
            key = _compute_key(hashes[future_index], lengths[future_index])
            _prefetch_slot(current_table, key)
            _prefetch_slot(previous_table, key)
        key = _compute_key(hashes[index], lengths[index])
        slot = _find_slot(current_table, key)
        if current_table[slot]:
            is_duplicate[index] = True
        else:
            is_duplicate[index] = previous_table[_find_slot(previous_table, key)] == key
            current_table[slot] = key
            free_count -= 1
    return len(hashes), free_count


@compile_kernel
def erase_lines(
    ids: NDArray[np.int32], counts: NDArray[np.int32], line_ranges: NDArray[np.int32]
) -> None:
    """Overwrite the tokens in `line_ranges` with LINE_END, and subtract them from `counts`."""
    for line in range(len(line_ranges)):
        for index in range(line_ranges[line, 0], line_ranges[line, 1]):
            if ids[index] != LINE_END:
                counts[ids[index]] -= 1
                ids[index] = LINE_END
