"""Subsample a range of the corpus, and build its context windows."""

from typing import Any, NamedTuple, Self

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

LINE_END = -1
START, CENTER, STOP = range(3)
_PREFETCH_DISTANCE = 24


class Windows(NamedTuple):
    words: NDArray[np.int32]
    """The rows of the tokens that subsampling kept."""
    spans: NDArray[np.int32]
    """For each window, START ≤ CENTER < STOP as positions in `words`."""
    max_width: int
    """An upper bound on the number of words in a window."""
    input_rate_scales: NDArray[np.float32] = np.empty(0, np.float32)
    """If not empty, a factor for the step of each word's input vector."""
    target_codes: NDArray[np.int32] = np.empty((0, 0), np.int32)
    """If not empty, each window's targets, padded with NO_TARGET. They replace the objective's."""

    @classmethod
    def from_spans(cls, words: NDArray[np.int32], spans: NDArray[np.int32]) -> Self:
        return cls(words, spans, int((spans[:, STOP] - spans[:, START]).max(initial=1)))


class WindowSampling(NamedTuple):
    counts: NDArray[np.int64]
    threshold: float
    """Words with a count above approximately this value are subsampled."""
    window: int
    shrink_windows: bool
    """Whether the effective window size varies over 1..window, which favors nearby words."""


@compile_inline
def get_center_position(windows: Windows, window_index: int) -> int:
    """Clamp `window_index` to the last window."""
    return windows.spans[as_unsigned(min(window_index, len(windows.spans) - 1)), CENTER]


@compile_inline
def get_center_word(windows: Windows, window_index: int) -> int:
    return windows.words[as_unsigned(get_center_position(windows, window_index))]


@compile_inline
def is_sampled(count: Any, threshold: Any, u: Any) -> bool:
    """Apply word2vec's rule: keep a token if u < √r + r, for uniform u and r = threshold / count.

    With v = u · count - threshold that is v · |v| < threshold · count, which needs no division.
    """
    v = u * np.float32(count) - threshold
    return v * abs(v) < threshold * np.float32(count)


@compile_kernel
def find_windows(
    tokens: NDArray[np.int32],
    origin: int,
    start: int,
    stop: int,
    sampling: WindowSampling,
    seed: int,
    out: Windows,
) -> tuple[int, int, int]:
    """Fill `out` with the windows centered in tokens[start:stop].

    Return the number of words, the number of windows and the maximum number of words in a line.

    `origin` is the corpus position of tokens[0]. Random numbers depend on the corpus position, so
    adjacent ranges keep the same tokens where they overlap.
    """
    word_count = window_count = max_line_length = line_start = line_first_window = 0
    # Window sizes cycle, which is as uniform as random draws and helps branch prediction.
    phase = sample_integer(generate_random_bits(seed, ~origin), sampling.window)
    threshold = np.float32(sampling.threshold)
    for i in range(len(tokens) + 1):
        word = np.int64(tokens[as_unsigned(i)]) if i < len(tokens) else LINE_END
        if word == LINE_END:
            for k in range(line_first_window, window_count):
                out.spans[as_unsigned(k), STOP] = min(out.spans[as_unsigned(k), STOP], word_count)
            if word_count - line_start == 1:  # A single word has no context.
                word_count, window_count = line_start, line_first_window
            phase = sample_integer(generate_random_bits(seed, ~(origin + i + 1)), sampling.window)
            max_line_length = max(max_line_length, word_count - line_start)
            line_start, line_first_window = word_count, window_count
            continue
        future_word = tokens[as_unsigned(min(i + _PREFETCH_DISTANCE, len(tokens) - 1))]
        prefetch_for_read(get_address(sampling.counts) + 8 * future_word)
        window_size = phase + 1 if sampling.shrink_windows else sampling.window
        out.words[as_unsigned(word_count)] = word
        out.spans[as_unsigned(window_count), START] = max(word_count - window_size, line_start)
        out.spans[as_unsigned(window_count), CENTER] = word_count
        out.spans[as_unsigned(window_count), STOP] = word_count + window_size + 1
        # Writing unconditionally and then counting avoids an unpredictable branch.
        u = sample_uniform(generate_random_bits(seed, origin + i))
        is_kept = is_sampled(sampling.counts[as_unsigned(word)], threshold, u)
        word_count += is_kept
        phase += is_kept
        phase *= phase != sampling.window
        window_count += is_kept & (start <= i) & (i < stop)
    return word_count, window_count, max_line_length


@compile_kernel
def separate_windows(
    words: NDArray[np.int32], spans: NDArray[np.int32], out: NDArray[np.int32]
) -> None:
    """Copy each window's contexts and then its center to `out`, and make `spans` index `out`."""
    length = 0
    for span in spans:
        start = length
        for position in range(span[START], span[STOP]):
            out[as_unsigned(length)] = words[as_unsigned(position)]
            length += position != span[CENTER]
        out[as_unsigned(length)] = words[as_unsigned(span[CENTER])]
        span[START], span[CENTER], span[STOP] = start, length, length + 1
        length += 1


@compile_kernel
def sum_context_vectors(
    windows: Windows,
    weights: NDArray[np.float32],
    norms: NDArray[np.float32],
    inputs: NDArray[np.float32],
    sum_indices: NDArray[np.int32],
    max_weight: float,
    sums: NDArray[np.float32],
    total_weights: NDArray[np.float32],
) -> None:
    """Add each center's weighted context vectors to its sum, until the weights reach `max_weight`.

    `sum_indices` contains 1 + a word's index in `sums`, or 0 to skip the word. If `norms` is not
    empty, each vector is divided by its norm.
    """
    for span in windows.spans:
        word = windows.words[span[CENTER]]
        index = sum_indices[word] - 1
        if index >= 0 and total_weights[index] < max_weight:
            for context in windows.words[span[START] : span[STOP]]:
                weight = weights[context]
                if weight and context != word:
                    total_weights[index] += weight
                    if len(norms):
                        weight /= norms[context]
                    total, vector = sums[index], inputs[context]
                    for k in range(len(total)):
                        total[k] += weight * vector[k]
