"""Sample (center, context) pairs, merge them into an index, and sample windows from that index.

A pending pair is the integer center << 32 | context.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.kernels.jit import compile_inline, compile_kernel
from growvec.kernels.primitives import (
    as_unsigned,
    generate_random_bits,
    get_address,
    prefetch_for_read,
    sample_integer,
    sample_uniform,
)
from growvec.kernels.windows import CENTER, START, STOP, Windows

CONTEXT_MASK = 0xFFFFFFFF
_PREFETCH_DISTANCE = 32


class PairIndex(NamedTuple):
    """Pairs in CSR form, sorted by center and then by context, which discards their text order."""

    starts: NDArray[np.int64]
    """Center c has contexts[starts[c]:starts[c + 1]]."""
    contexts: NDArray[np.int32]


@compile_kernel
def sample_pairs(windows: Windows, by_pair: bool, seed: int, pairs: NDArray[np.int64]) -> None:
    """Fill `pairs` evenly from `windows`, in proportion to their context counts if `by_pair`."""
    words, spans = windows.words, windows.spans
    total = 0
    for span in spans:
        total += span[STOP] - span[START] - 1 if by_pair else 1
    # Systematic sampling: take a pair whenever `accumulator` reaches `total`.
    accumulator = np.int64(sample_uniform(generate_random_bits(seed, -1)) * total)
    pair_count = 0
    for span in spans:
        context_count = span[STOP] - span[START] - 1
        accumulator += len(pairs) * (context_count if by_pair else 1)
        while accumulator >= total:
            bits = generate_random_bits(seed, pair_count)
            position = span[START] + sample_integer(bits, context_count)
            center = np.int64(words[as_unsigned(span[CENTER])])
            context = np.int64(words[as_unsigned(position + (position >= span[CENTER]))])
            # Either word can be the other's center, and a random bit hides which one was.
            side = np.int64(bits) & 1
            pairs[as_unsigned(pair_count)] = center << 32 * side | context << 32 * (1 - side)
            accumulator -= total
            pair_count += 1


@compile_kernel
def merge_pairs(
    old: PairIndex,
    pairs: NDArray[np.int64],
    first_center: int,
    selection: tuple[int, int, int],
    new: PairIndex,
) -> None:
    """Merge sorted `pairs` with `old`, for len(new.starts) centers from `first_center`.

    `selection` is (initial accumulator, quota, total): systematic sampling keeps `quota` of every
    `total` pairs. `new` needs one spare element, because a pair is written before it is selected.
    """
    accumulator, quota, total = selection
    length = 0
    pair_index = np.int64(0)
    for center in range(first_center, first_center + len(new.starts)):
        new.starts[center - first_center] = length
        old_index = old.starts[min(center, len(old.starts) - 1)]
        stop = old.starts[min(center + 1, len(old.starts) - 1)]
        while True:
            has_pair = pair_index < len(pairs) and pairs[as_unsigned(pair_index)] >> 32 == center
            context = pairs[as_unsigned(pair_index)] & CONTEXT_MASK if has_pair else CONTEXT_MASK
            while old_index < stop and old.contexts[as_unsigned(old_index)] <= context:
                new.contexts[as_unsigned(length)] = old.contexts[as_unsigned(old_index)]
                accumulator, length = _select_pair(accumulator, length, quota, total)
                old_index += 1
            if not has_pair:
                break
            new.contexts[as_unsigned(length)] = context
            accumulator, length = _select_pair(accumulator, length, quota, total)
            pair_index += 1


@compile_inline
def _select_pair(accumulator: Any, length: int, quota: int, total: int) -> tuple[Any, int]:
    is_selected = accumulator + quota >= total
    return accumulator + quota - total * is_selected, length + is_selected


@compile_kernel
def remap_pairs(old: PairIndex, rows: NDArray[np.int32], new: PairIndex) -> None:
    """Map each word through the order-preserving `rows`, and drop pairs with a row of -1."""
    length = 0
    for center in range(len(old.starts) - 1):
        if rows[center] >= 0:
            for context in old.contexts[old.starts[center] : old.starts[center + 1]]:
                new.contexts[as_unsigned(length)] = rows[as_unsigned(context)]
                length += rows[as_unsigned(context)] >= 0
            new.starts[rows[center] + 1] = length
    for center in range(1, len(new.starts)):
        new.starts[center] = max(new.starts[center], new.starts[center - 1])


@compile_kernel
def copy_context_counts(
    spans: NDArray[np.int32], max_count: int, counts: NDArray[np.int64]
) -> None:
    """Fill `counts` with each span's context count, up to `max_count`, cycling over `spans`."""
    for i in range(len(counts)):
        if i < len(spans):
            counts[i] = min(spans[i, STOP] - spans[i, START] - 1, max_count)
        else:
            counts[i] = counts[as_unsigned(i - len(spans))]


@compile_kernel
def sample_windows(
    index: PairIndex,
    evicted_mask: NDArray[np.bool_],
    centers: NDArray[np.int32],
    context_counts: NDArray[np.int64],
    seed: int,
    words: NDArray[np.int32],
    spans: NDArray[np.int32],
    offsets: NDArray[np.int64],
    has_window: NDArray[np.bool_],
) -> tuple[int, int, int]:
    """Sample a window for each center. Return the word count, window count and maximum width.

    Evicted words are omitted, so a center may have no context, and then `has_window` is False.
    Sampling all `offsets` first lets the cache misses overlap.
    """
    offset_count = 0
    for i, center in enumerate(centers):
        if center < len(evicted_mask) and not evicted_mask[as_unsigned(center)]:
            start = index.starts[as_unsigned(center)]
            pair_count = index.starts[as_unsigned(center + 1)] - start
            for _ in range(context_counts[i] if pair_count else 0):
                bits = generate_random_bits(seed, offset_count)
                offsets[as_unsigned(offset_count)] = start + sample_integer(bits, pair_count)
                offset_count += 1
        spans[i, STOP] = offset_count
    k = word_count = window_count = 0
    max_width = 1
    for i, center in enumerate(centers):
        window_start = word_count
        while k < spans[i, STOP]:
            future_offset = offsets[as_unsigned(min(k + _PREFETCH_DISTANCE, offset_count - 1))]
            prefetch_for_read(get_address(index.contexts) + 4 * future_offset)
            context = index.contexts[as_unsigned(offsets[as_unsigned(k)])]
            words[as_unsigned(word_count)] = context
            k += 1
            word_count += not evicted_mask[as_unsigned(context)]
        words[as_unsigned(word_count)] = center
        span = spans[as_unsigned(window_count)]
        span[START], span[CENTER], span[STOP] = window_start, word_count, word_count + 1
        has_window[i] = word_count > window_start
        max_width = max(max_width, word_count + 1 - window_start)
        word_count, window_count = word_count + has_window[i], window_count + has_window[i]
    return word_count, window_count, max_width
