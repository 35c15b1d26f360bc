"""Choose the source and the rate of replayed windows, and sample new text into the buffer."""

from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.corpus.store import LocalEncodedCorpus
from growvec.kernels.replay import copy_context_counts, sample_pairs
from growvec.kernels.sampling import sample_alias_table
from growvec.kernels.windows import Windows
from growvec.settings import Settings
from growvec.training.components.pair_index import MAX_REPLAY_CONTEXTS, PairSampler
from growvec.training.heuristics import compute_replay_schedule
from growvec.training.jobs import Job, create_thread_pool, generate_jobs, read_windows
from growvec.training.state import ModelState
from growvec.vocabulary.admission import VocabularyDelta
from growvec.vocabulary.vocabulary import Vocabulary

_MAX_THREADS = 8
"""Each buffers about 3 MB, and more would only wait for the thread that stores their results."""

ReplaySource = Callable[[Windows, int, int], Windows]
"""Maps new windows, the number of tokens that they came from, and a seed to old windows."""


class ReplayPlan(NamedTuple):
    sample_windows: ReplaySource
    rate_scale: float
    """The learning-rate scale of replayed windows."""
    converged_rate_scale: float
    """The learning-rate scale of converged rows on the new text."""


def plan_replay(
    state: ModelState,
    settings: Settings,
    delta: VocabularyDelta,
    drift: float,
    history: LocalEncodedCorpus | None,
    input_rate_scales: NDArray[np.float32],
) -> ReplayPlan | None:
    """Replay from `history` or else from the buffer. Return None if there is nothing to replay."""
    token_count = int(delta.get_use_counts(state.vocabulary.counts).sum())
    if not (settings.replay_ratio and delta.previous_total_count and token_count):
        return None
    schedule = compute_replay_schedule(settings, drift, token_count / delta.previous_total_count)
    if history is not None:
        source = _create_history_source(state, history, schedule.ratio, input_rate_scales)
    elif state.replay_buffer.indexed_pair_count:
        if settings.sg and not len(input_rate_scales):
            input_rate_scales = _compute_rate_scales(state.vocabulary, delta, token_count)
        sampler = state.replay_buffer.get_weighted_sampler()
        source = _create_buffer_source(sampler, schedule.ratio, input_rate_scales)
    else:
        return None
    return ReplayPlan(source, schedule.rate_scale, schedule.converged_rate_scale)


def _compute_rate_scales(
    vocabulary: Vocabulary, delta: VocabularyDelta, token_count: int
) -> NDArray[np.float32]:
    """Scale each word's rate by its frequency in the new text relative to all text, up to 1.

    The buffer contains a sixth of a word's pairs, so training on it loses some information from the
    rest. That is worthwhile only for words that the new text moves. CBOW does not benefit: there a
    frozen word's error is absorbed by the other words in its window.
    """
    scales = np.zeros(len(vocabulary), np.float32)
    frequencies = delta.count_increments / token_count
    ratios = frequencies * vocabulary.total_count / vocabulary.counts[delta.updated_rows]
    scales[delta.updated_rows] = np.minimum(ratios, 1)
    return scales


def _create_buffer_source(
    sampler: PairSampler, ratio: float, rate_scales: NDArray[np.float32]
) -> ReplaySource:
    def sample_windows(new_windows: Windows, token_count: int, seed: int) -> Windows:
        # The new windows' sizes reflect the `window` setting and the corpus's line lengths.
        sizes = np.empty(round(ratio * len(new_windows.spans)), np.int64)
        copy_context_counts(new_windows.spans, MAX_REPLAY_CONTEXTS, sizes)
        centers = np.empty(len(sizes), np.int32)
        sample_alias_table(sampler.center_table, ~seed, centers, 1)
        windows, _ = sampler.sample_windows(centers, sizes, seed)
        return windows._replace(input_rate_scales=rate_scales)

    return sample_windows


def _create_history_source(
    state: ModelState, history: LocalEncodedCorpus, ratio: float, rate_scales: NDArray[np.float32]
) -> ReplaySource:
    def sample_windows(new_windows: Windows, token_count: int, seed: int) -> Windows:
        length = min(round(ratio * token_count), history.length)
        start = seed % (history.length - length + 1)
        windows = read_windows(history, start, start + length, state.get_sampling(), seed)
        return windows._replace(input_rate_scales=rate_scales)

    return sample_windows


def sample_job_pairs(state: ModelState, corpus: LocalEncodedCorpus, job: Job) -> NDArray[np.int64]:
    """Return one pair per window of `job` in the first epoch, and none in later epochs."""
    if job.epoch or not state.replay_capacity:
        return np.empty(0, np.int64)
    windows = read_windows(corpus, job.start, job.stop, state.get_sampling(), job.window_seed)
    pairs = np.empty(len(windows.spans), np.int64)
    if len(pairs):
        sample_pairs(windows, state.settings.sg, job.seed + 3, pairs)
    return pairs


def fill_replay_buffer(state: ModelState, corpus: LocalEncodedCorpus, settings: Settings) -> None:
    buffer = state.replay_buffer
    buffer.thread_count = min(settings.thread_count, _MAX_THREADS)
    capacity = state.replay_capacity
    rng = state.create_rng("memory")
    jobs = takewhile(lambda job: capacity and not job.epoch, generate_jobs(state, corpus, settings))
    # A retry skips the jobs that the interrupted attempt has sampled.
    remaining_jobs = [job for job in jobs if job.end_offset > state.pending.sampled_positions]
    with create_thread_pool(corpus, buffer.thread_count) as pool:
        samples = pool.map(partial(sample_job_pairs, state, corpus), remaining_jobs)
        for job, pairs in zip(remaining_jobs, samples, strict=True):
            with state.lock.guard_consistency():
                buffer.add_pairs(pairs, capacity, rng)
                state.pending.sampled_positions = job.end_offset
    state.compact_replay_buffer()
