"""Select the targets of a window: the output rows that it is scored against, and their labels.

A target's code is 2 · row + label. Negatives come from one of two tables:

- Walker's alias table samples any discrete distribution with one lookup. The high 32 bits of a
  column contain 2³¹ times the probability of returning that column, and the low 32 its alias.
- Kaji and Kobayashi's adaptive unigram table is a weighted reservoir sample. A slot is equivalent
  to an alias column that never returns itself, so one function samples both tables.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.kernels.jit import compile_inline, compile_kernel
from growvec.kernels.primitives import (
    as_unsigned,
    generate_random_bits,
    get_element_address,
    prefetch_for_read,
    sample_integer,
    sample_uniform,
)
from growvec.kernels.windows import Windows, get_center_word

NO_TARGET = NO_PARENT = -1
PATH_VERSION, PATH_LENGTH, PATH_CODES = range(3)
TOTAL_WEIGHT, FILLED_COUNT = range(2)

NEGATIVE_REUSE_COUNT = 2
NEGATIVE_REUSE_GAP = 13
"""A set of negatives is used by NEGATIVE_REUSE_COUNT groups, which are this many groups apart.

Fetching a random row from memory costs more than the arithmetic on it. Groups that far apart
rarely share a word, so each word still gets a new sample, from rows that are already in the cache.
The gap is 1 more than a multiple of the reuse count, so that every group has exactly one set.
"""
_PREFETCH_DISTANCE = 16


def build_alias_table(weights: NDArray[Any]) -> NDArray[np.int64]:
    heights = weights / weights.mean()
    aliases = np.arange(len(weights))
    is_small = heights < min(1, heights.max())  # Rounding may leave even the maximum below 1.
    _fill_aliases(heights, np.flatnonzero(is_small), np.flatnonzero(~is_small), aliases)
    return (heights.clip(0, 1) * (2**31 - 1)).astype(np.int64) << 32 | aliases


@compile_kernel
def _fill_aliases(
    heights: NDArray[np.float64],
    small: NDArray[np.int64],
    large: NDArray[np.int64],
    aliases: NDArray[np.int64],
) -> None:
    """Fill each `small` column to height 1 from a `large` one, which becomes its alias.

    `heights` has mean 1, and becomes each column's probability of returning itself. A donor that
    falls below 1 is filled from the next donor.
    """
    donor = 0
    for column in small:
        aliases[column] = large[donor]
        heights[large[donor]] -= 1 - heights[column]
        while heights[large[donor]] < 1 and donor + 1 < len(large):
            aliases[large[donor]] = large[donor + 1]
            heights[large[donor + 1]] -= 1 - heights[large[donor]]
            donor += 1


@compile_kernel
def sample_alias_table(
    table: NDArray[np.int64], seed: int, samples: NDArray[np.int32], stratum_count: int
) -> None:
    """Draw each `stratum_count` consecutive samples from that many equal parts of `table`.

    `build_alias_table` assigns aliases in row order. So such a set has frequent and rare words in
    their expected proportions, and its gradient has less variance than with independent samples.
    """
    stratum = 0
    stratum_size = len(table) / stratum_count
    for i in range(len(samples)):
        position = (stratum + generate_random_bits(seed, ~i) * 2.0**-64) * stratum_size
        samples[as_unsigned(i)] = min(position, len(table) - 1)
        stratum = stratum + 1 if stratum + 1 < stratum_count else 0
    for i in range(len(samples)):
        future_column = samples[as_unsigned(min(i + _PREFETCH_DISTANCE, len(samples) - 1))]
        prefetch_for_read(get_element_address(table, future_column))
        column = samples[as_unsigned(i)]
        bits = np.int64(generate_random_bits(seed, i))
        entry = table[as_unsigned(column)]
        samples[as_unsigned(i)] = column if bits & 0x7FFFFFFF < entry >> 32 else entry & 0xFFFFFFFF


class ReservoirTable(NamedTuple):
    words: NDArray[np.int64]
    totals: NDArray[np.float64]
    """The TOTAL_WEIGHT z = Σ count ** exponent, and the FILLED_COUNT of slots."""
    exponent: float


@compile_inline
def add_weight(table: ReservoirTable, word: int, old_count: Any, new_count: Any, seed: Any) -> None:
    """Raise the weight of `word` by F = new_count ** exponent - old_count ** exponent.

    While slots are free, append F copies. Then overwrite τF/z of the τ slots: each slot is kept
    with probability 1 - F/z, so a fraction m / (z - F) becomes m / z, and the word gains F/z.
    """
    weight: Any = np.float64(new_count) ** table.exponent
    if old_count:
        weight -= np.float64(old_count) ** table.exponent
    table.totals[TOTAL_WEIGHT] += weight
    capacity, filled_count = len(table.words), np.int64(table.totals[FILLED_COUNT])
    bits = generate_random_bits(seed, 0)
    if filled_count < capacity:
        copy_count = min(np.int64(weight + sample_uniform(bits)), capacity - filled_count)
        for slot in range(filled_count, filled_count + copy_count):
            table.words[slot] = word
        table.totals[FILLED_COUNT] += copy_count
        if filled_count + copy_count < capacity:
            return
        weight = max(weight - copy_count, 0.0)
    expected_count = capacity * weight / table.totals[TOTAL_WEIGHT]
    copy_count = np.int64(min(expected_count + sample_uniform(bits), capacity))
    # Taking one slot from each of `copy_count` equal parts keeps the slots distinct. Rotating the
    # parts by a random offset gives every slot the same probability.
    offset = sample_integer(bits, capacity)
    for part in range(copy_count):
        start, stop = part * capacity // copy_count, (part + 1) * capacity // copy_count
        slot = offset + start + sample_integer(generate_random_bits(seed, 1 + part), stop - start)
        table.words[slot - capacity * (slot >= capacity)] = word


@compile_kernel
def add_weights(
    table: ReservoirTable,
    words: NDArray[np.int64],
    old_counts: NDArray[np.int64],
    new_counts: NDArray[np.int64],
    seed: int,
) -> None:
    for i, word in enumerate(words):
        add_weight(table, word, old_counts[i], new_counts[i], generate_random_bits(seed, i))


class Targets(NamedTuple):
    max_count: int
    """The maximum number of targets of any word."""
    negative: int = 0
    """The number of negatives per window, or 0 for hierarchical softmax."""
    alias_table: NDArray[np.int64] = np.empty(0, np.int64)
    """The noise distribution."""
    parents: NDArray[np.int32] = np.empty(0, np.int32)
    """The target above word w is parents[2w], and the one above node n is parents[2n + 1]."""
    paths: NDArray[np.int32] = np.empty((0, 0), np.int32)
    """Each word's cached path: the tree's PATH_VERSION, the PATH_LENGTH, then the PATH_CODES."""
    version: int = 0


def sample_negatives(targets: Targets, windows: Windows, seed: int) -> NDArray[np.int32]:
    """Sample enough negatives for one group per window, or none if `windows` has target codes."""
    count = 0 if len(windows.target_codes) else count_negatives(targets, len(windows.spans))
    negatives = np.empty(count, np.int32)
    sample_alias_table(targets.alias_table, seed, negatives, max(targets.negative, 1))
    return negatives


@compile_inline
def count_negatives(targets: Targets, group_count: int) -> int:
    """Return the number of sampled negatives that the first `group_count` groups require."""
    margin = (NEGATIVE_REUSE_COUNT - 1) * NEGATIVE_REUSE_GAP + NEGATIVE_REUSE_COUNT
    return targets.negative * (group_count + margin) // NEGATIVE_REUSE_COUNT


@compile_inline
def get_negative_offset(targets: Targets, group_index: int) -> int:
    """Return the start of a group's set in the result of `sample_negatives`."""
    remaining_uses = NEGATIVE_REUSE_COUNT - 1 - group_index % NEGATIVE_REUSE_COUNT
    set_index = (group_index + remaining_uses * NEGATIVE_REUSE_GAP) // NEGATIVE_REUSE_COUNT
    return targets.negative * set_index


@compile_inline
def get_target_codes(targets: Targets, windows: Windows, window_index: int) -> Any:
    """Return a window's explicit codes, or else its center's leaf-to-root path, and their count.

    A path is traced once per tree version.
    """
    if len(windows.target_codes):
        return windows.target_codes[as_unsigned(window_index)], windows.target_codes.shape[1]
    word = get_center_word(windows, window_index)
    path = targets.paths[as_unsigned(word)]
    if path[PATH_VERSION] != targets.version:
        code = targets.parents[2 * word]
        length = 0
        for k in range(PATH_CODES, len(path)):
            path[k] = code
            if code != NO_TARGET:
                code = targets.parents[code | 1]
                length += 1
        path[PATH_LENGTH] = length
        path[PATH_VERSION] = targets.version
    return path[PATH_CODES:], np.int64(path[PATH_LENGTH])
