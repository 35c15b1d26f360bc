"""Measure and limit how often each pair occurs in the replay buffer.

`training/components/pair_filter.py` explains the rule.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.kernels.jit import compile_inline, compile_kernel
from growvec.kernels.primitives import (
    as_unsigned,
    generate_random_bits,
    sample_integer,
    sample_uniform,
)
from growvec.kernels.replay import CONTEXT_MASK, PairIndex

_MAX_LIFT = 16
"""A pair may occur once, plus this many times the count that independence predicts."""
_MAX_REPEAT_RATIO = 2
"""Or once, plus this many times the repeats that are typical of both of its words."""
SPARSE_WEIGHT = 2
"""One in this many sparse pairs may be stored, so replay gives each this weight."""
_SPARSE_LIMIT = 2
"""A pair is sparse if its limit is below this."""


class WordStatistics(NamedTuple):
    marginals: NDArray[np.float32]
    """Independence predicts marginals[a] · marginals[b] occurrences of the pair (a, b)."""
    repeats: NDArray[np.float32]
    """The typical multiplicity of the word's pairs, minus 1."""
    is_rare: NDArray[np.bool_]
    keys: NDArray[np.int64]
    """Word identifiers that do not change when another word is removed."""
    keeps_rare_pairs: bool
    """Whether a pair of two rare words may be stored once."""
    signatures: NDArray[np.float64]
    """Equal for two words that have the same set of contexts, or NaN if not computed."""


@compile_kernel
def count_contexts(
    pairs: PairIndex, distinct_counts: NDArray[np.int64], reciprocal_sums: NDArray[np.float64]
) -> None:
    """For each center, count its distinct contexts, and sum 1 / multiplicity over them."""
    for center in range(len(distinct_counts)):
        index, stop = pairs.starts[center], pairs.starts[center + 1]
        distinct_count, reciprocal_sum = 0, 0.0
        while index < stop:
            multiplicity = _count_run(pairs.contexts, index, stop)
            distinct_count += 1
            reciprocal_sum += 1 / multiplicity
            index += multiplicity
        distinct_counts[center] = distinct_count
        reciprocal_sums[center] = reciprocal_sum


@compile_inline
def _count_run(values: Any, start: Any, stop: Any) -> Any:
    end = start + 1
    while end < stop and values[as_unsigned(end)] == values[as_unsigned(start)]:
        end += 1
    return end - start


@compile_inline
def _compute_limit(statistics: Any, a: Any, b: Any) -> Any:
    expected = statistics.marginals[a] * statistics.marginals[b]
    repeats = min(statistics.repeats[a], statistics.repeats[b])
    is_rare = statistics.is_rare[a] & statistics.is_rare[b]
    return 1 + max(_MAX_LIFT * expected, _MAX_REPEAT_RATIO * repeats) * (not is_rare)


@compile_inline
def _limit_multiplicity(statistics: Any, center: Any, context: Any, multiplicity: Any) -> Any:
    """Return how many occurrences of this pair to keep, which is at most `multiplicity`."""
    a, b = as_unsigned(center), as_unsigned(context)
    limit = _compute_limit(statistics, a, b)
    key_a, key_b = statistics.keys[a], statistics.keys[b]
    bits = generate_random_bits(0, min(key_a, key_b) << 32 | max(key_a, key_b))
    is_excluded = (limit < _SPARSE_LIMIT) & (sample_integer(bits, SPARSE_WEIGHT) > 0)
    expected = statistics.marginals[a] * statistics.marginals[b]
    kept_count = np.int64(expected + sample_uniform(bits)) if multiplicity > limit else multiplicity
    if statistics.is_rare[a] & statistics.is_rare[b]:
        kept_count = np.int64(statistics.keeps_rare_pairs)
        # Words with the same contexts are interchangeable, so their pair reveals no order.
        is_excluded &= statistics.signatures[a] != statistics.signatures[b]
    return kept_count * (not is_excluded)


@compile_kernel
def limit_indexed_pairs(pairs: PairIndex, statistics: WordStatistics) -> None:
    """Filter in place. Afterward, the contexts end at `pairs.starts[-1]`."""
    index = length = np.int64(0)
    for center in range(len(pairs.starts) - 1):
        stop = pairs.starts[center + 1]
        while index < stop:
            context = pairs.contexts[as_unsigned(index)]
            multiplicity = _count_run(pairs.contexts, index, stop)
            kept_count = _limit_multiplicity(statistics, center, context, multiplicity)
            pairs.contexts[as_unsigned(length)] = context  # Unconditional, to avoid a branch.
            for offset in range(1, kept_count):
                pairs.contexts[as_unsigned(length + offset)] = context
            length += kept_count
            index += multiplicity
        pairs.starts[center + 1] = length


@compile_kernel
def repeat_sparse_pairs(pairs: PairIndex, statistics: WordStatistics, weighted: PairIndex) -> None:
    """Copy `pairs` to `weighted`, which has capacity for `SPARSE_WEIGHT` times as many contexts."""
    length = np.int64(0)
    for center in range(len(pairs.starts) - 1):
        for context in pairs.contexts[pairs.starts[center] : pairs.starts[center + 1]]:
            for offset in range(SPARSE_WEIGHT):
                weighted.contexts[as_unsigned(length + offset)] = context
            limit = _compute_limit(statistics, as_unsigned(center), as_unsigned(context))
            length += 1 + (SPARSE_WEIGHT - 1) * (limit < _SPARSE_LIMIT)
        weighted.starts[center + 1] = length


@compile_kernel
def limit_multiplicities(
    pairs: NDArray[np.int64], multiplicities: NDArray[np.int64], statistics: WordStatistics
) -> None:
    """Overwrite the `multiplicities` of distinct `pairs`, whose rows index `statistics`."""
    for i, pair in enumerate(pairs):
        center, context = pair >> 32, pair & CONTEXT_MASK
        multiplicities[i] = _limit_multiplicity(statistics, center, context, multiplicities[i])
