"""The steps of the incremental algorithm that precede a token's gradient step.

Counting, subsampling and negative sampling do not depend on the weights. So they can run ahead of
the gradient steps, which then use the ordinary training loop on any number of threads.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.kernels.jit import compile_inline, compile_kernel
from growvec.kernels.primitives import generate_random_bits, sample_integer, sample_uniform
from growvec.kernels.sampling import FILLED_COUNT, NO_TARGET, ReservoirTable, add_weight
from growvec.kernels.windows import LINE_END, is_sampled

COUNTED_POSITION, TOTAL_COUNT = range(2)


class OnlineCountState(NamedTuple):
    counts: NDArray[np.int64]
    """A negative count -n means that the word is admitted after n more occurrences."""
    progress: NDArray[np.int64]
    """The COUNTED_POSITION in the corpus, and the TOTAL_COUNT of the admitted words."""
    batch_size: int
    min_count: int
    threshold_fraction: float
    threshold_offset: float
    """The subsampling threshold is threshold_offset + threshold_fraction · TOTAL_COUNT."""
    negative: int


@compile_inline
def _count_batch(
    state: OnlineCountState, table: ReservoirTable, batch: NDArray[np.int32], seed: int
) -> None:
    for i, word in enumerate(batch):
        if word != LINE_END:
            old_count = state.counts[word]
            state.counts[word] = count = old_count + 1 if old_count != -1 else state.min_count
            if count > 0:
                old_count = max(old_count, 0)
                state.progress[TOTAL_COUNT] += count - old_count
                if state.negative:
                    position = state.progress[COUNTED_POSITION] + i
                    add_weight(table, word, old_count, count, generate_random_bits(seed, position))
    state.progress[COUNTED_POSITION] += len(batch)


@compile_kernel
def count_and_sample(
    tokens: NDArray[np.int32],
    origin: int,
    length: int,
    state: OnlineCountState,
    table: ReservoirTable,
    seed: int,
    kept_tokens: NDArray[np.int32],
    target_codes: NDArray[np.int32],
) -> tuple[int, int]:
    """Subsample tokens[:length] into `kept_tokens`, and sample the targets of each kept word.

    A batch is counted before its first token is used, so `tokens` must extend to the end of the
    last batch. Return the used lengths of `kept_tokens` and of `target_codes`.
    """
    kept_count = window_count = line_length = 0
    for i in range(length + 1):
        if i < length and origin + i >= state.progress[COUNTED_POSITION]:
            _count_batch(state, table, tokens[i : i + state.batch_size], seed)
        word = tokens[i] if i < length else LINE_END
        if word == LINE_END:
            if line_length == 1:  # A single word has no window.
                kept_count -= 1
                window_count -= 1
            kept_tokens[kept_count] = LINE_END
            kept_count += 1
            line_length = 0
            continue
        bits = generate_random_bits(seed + 1, origin + i)
        count = state.counts[word]
        filled_count = np.int64(table.totals[FILLED_COUNT])
        threshold = state.threshold_offset + state.threshold_fraction * state.progress[TOTAL_COUNT]
        if count > 0 and is_sampled(count, threshold, sample_uniform(bits)):
            kept_tokens[kept_count] = word
            if state.negative:
                target_codes[window_count, 0] = 2 * word + 1
                for k in range(1, 1 + state.negative):
                    noise = table.words[sample_integer(generate_random_bits(bits, k), filled_count)]
                    target_codes[window_count, k] = NO_TARGET if noise == word else 2 * noise
            kept_count += 1
            window_count += 1
            line_length += 1
    return kept_count, window_count
