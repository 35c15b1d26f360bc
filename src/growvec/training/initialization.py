"""The weights from which an update starts: new words' vectors, and shrunk rows of old words."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from growvec.corpus.store import EncodedCorpus, LocalEncodedCorpus
from growvec.kernels import windows as window_kernels
from growvec.kernels.parameters import scale_rows
from growvec.linalg import Vectors
from growvec.training.heuristics import get_hyperparameters
from growvec.training.jobs import read_windows, split_ranges
from growvec.training.state import ModelState
from growvec.vocabulary.admission import VocabularyDelta

_ROW_BATCH_SIZE = 1024
"""Indexing by rows copies them, so they are updated in batches."""


def shrink_weights(state: ModelState, delta: VocabularyDelta, drift: float) -> None:
    """Scale each updated row by a power of the fraction of its count that is old.

    Vectors that were fitted to little text have overfitted it, and later text corrects that
    slowly. Shrinking a model before it trains again is a known remedy for such a warm start.
    """
    settings = state.settings
    hyperparameters = get_hyperparameters(settings)
    if not (settings.replay_ratio and hyperparameters.shrink_exponents):
        return
    rows = delta.updated_rows
    old_fractions = 1 - delta.count_increments / state.vocabulary.counts[rows]
    scales = old_fractions ** (1 - hyperparameters.shrink_drift_discount * drift)
    *vector_exponents, accumulator_exponent = hyperparameters.shrink_exponents
    accumulator_scales = scales**accumulator_exponent
    for layer, exponent in zip((state.inputs, state.outputs), vector_exponents, strict=True):
        scale_rows(layer.rows, rows, settings.vector_size, scales**exponent, accumulator_scales)


def initialize_from_contexts(
    state: ModelState, corpus: EncodedCorpus, delta: VocabularyDelta
) -> None:
    """Add the weighted mean of the old words around it to each new word's random vector."""
    rows = delta.added_rows
    if not (delta.previous_word_count and len(rows)):
        return
    hyperparameters = get_hyperparameters(state.settings)
    weights = compute_context_weights(state, delta.updated_rows)
    sampling = state.get_sampling(subsample=False)
    no_norms = np.empty(0, np.float32)
    sums, totals = sum_context_vectors(
        state, corpus, sampling, rows, weights, no_norms, hyperparameters.max_context_weight
    )
    scales = hyperparameters.context_mean_scale / totals.clip(1e-30)[:, None]
    for start in range(0, len(rows), _ROW_BATCH_SIZE):
        batch = slice(start, start + _ROW_BATCH_SIZE)
        state.vectors[rows[batch]] += sums[batch] * scales[batch]


def compute_context_weights(state: ModelState, rows: NDArray[np.int64]) -> NDArray[np.float32]:
    """Weigh frequent words less, since they are less informative, and those outside `rows` by 0."""
    counts = state.vocabulary.counts
    frequency = get_hyperparameters(state.settings).half_weight_frequency
    half_weight_count = frequency * state.vocabulary.total_count
    weights = np.zeros(len(counts), np.float32)
    weights[rows] = half_weight_count / (half_weight_count + counts[rows])
    return weights


def sum_context_vectors(
    state: ModelState,
    corpus: EncodedCorpus,
    sampling: window_kernels.WindowSampling,
    rows: NDArray[np.int64],
    weights: NDArray[np.float32],
    norms: NDArray[np.float32],
    max_weight: float,
) -> tuple[Vectors, NDArray[np.float32]]:
    """For each of `rows`, return the weighted sum of its contexts' vectors and the total weight."""
    slots = np.zeros(len(weights), np.int32)
    slots[rows] = 1 + np.arange(len(rows))
    # A cluster pickles `sum_shard`, so it must not capture `state`.
    inputs = state.inputs.rows
    shape = (len(rows), state.settings.vector_size)

    def sum_shard(shard: LocalEncodedCorpus) -> tuple[Vectors, NDArray[np.float32]]:
        sums = np.zeros(shape, np.float32)
        totals = np.zeros(shape[0], np.float32)
        for start, stop in split_ranges(shard):
            windows = read_windows(shard, start, stop, sampling, seed=1)
            window_kernels.sum_context_vectors(
                windows, weights, norms, inputs, slots, max_weight, sums, totals
            )
        return sums, totals

    shard_sums, shard_totals = zip(*corpus.map_shards(sum_shard), strict=True)
    return reduce(np.add, shard_sums), reduce(np.add, shard_totals)
