"""The computation of each job: training, fitting the output layer, or only the loss."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.callbacks import Progress, ProgressCallback, TrainingCallback, ignore_progress
from growvec.concurrency import OrderedThreadPool
from growvec.corpus.loader import load_corpus
from growvec.corpus.source import Source, to_corpus
from growvec.corpus.store import EncodedCorpus, LocalEncodedCorpus
from growvec.errors import CorpusError
from growvec.kernels.windows import Windows
from growvec.settings import Settings
from growvec.training.backend import Backend, LossSum, sum_losses, use_backend
from growvec.training.jobs import (
    Job,
    RateSchedule,
    create_thread_pool,
    generate_jobs,
    read_windows,
    split_ranges,
)
from growvec.training.online_counts import OnlineCounts
from growvec.training.replay import ReplayPlan
from growvec.training.state import ModelState

_MAX_LOSS_RATIO = 16
"""The largest loss that is not divergence, as a multiple of an untrained model's.

A converged model can be far worse than an untrained one on text from another domain. But training
stops raising a score at about 10, where the logistic function saturates, so a model that is
confidently wrong about every target loses about 10 nats on each. That is 14.4 times ln 2.
"""
_MAX_FIRST_LOSS_RATIO = 2
"""The same for a model's first update, on which training starts from the untrained loss."""


class TrainingPass(NamedTuple):
    """All epochs of an update over its new text."""

    corpus: EncodedCorpus
    settings: Settings
    replay: ReplayPlan | None
    input_rate_scales: NDArray[np.float32]
    """If not empty, the fraction of its step that each input vector takes."""
    schedule_fraction: float
    """The fraction of SGD's rate decay that has elapsed before the pass."""
    is_first_update: bool = False
    online_counts: OnlineCounts | None = None
    progress: ProgressCallback = ignore_progress
    callback: TrainingCallback | None = None
    project_weights: Callable[[], None] | None = None
    """Enforces constraints on the weights before each call of `callback`, which may save them."""


class JobRunner:
    """Trains on the jobs of `training_pass` in `corpus`, its local shard, from any thread."""

    def __init__(
        self,
        state: ModelState,
        backend: Backend,
        training_pass: TrainingPass,
        corpus: LocalEncodedCorpus,
        thread_count: int,
    ) -> None:
        self._backend = backend
        self._pass = training_pass
        self._corpus = corpus
        self._sampling = state.get_sampling()
        settings = training_pass.settings
        self._rate_schedule = RateSchedule(corpus, settings, thread_count, backend.job_limits)

    def run_job(self, job: Job, windows: Windows | None = None) -> LossSum:
        """Train on `windows`, by default those of the job's range."""
        if windows is None:
            windows = read_windows(
                self._corpus, job.start, job.stop, self._sampling, job.window_seed
            )
        parts = self._rate_schedule.split_job(job, windows)
        return sum_losses(self._train_part(*part) for part in parts)

    def _train_part(self, job: Job, windows: Windows) -> LossSum:
        """Train on the new windows and then on replayed ones. Return the new windows' loss."""
        replay = self._pass.replay
        is_last_epoch = job.epoch == self._pass.settings.epochs - 1
        loss = self._backend.train_windows(
            windows._replace(input_rate_scales=self._pass.input_rate_scales),
            job.rate,
            job.seed,
            converged_rate_scale=replay.converged_rate_scale if replay else 1.0,
            compute_loss=is_last_epoch or self._pass.callback is not None,
        )
        if replay:
            replayed = replay.sample_windows(windows, job.length, job.seed + 1)
            self._backend.train_windows(replayed, job.rate * replay.rate_scale, job.seed + 2)
        return loss


def fit_output_weights(
    state: ModelState,
    backend: Backend,
    corpus: LocalEncodedCorpus,
    settings: Settings,
    progress: ProgressCallback,
    is_final: bool,
) -> None:
    """Train only the output layer for one epoch, before the main pass or, if `is_final`, after."""
    sampling = state.get_sampling()
    zero_rate_scales = np.zeros(len(state.vocabulary), np.float32)
    salt = int(state.create_rng("refitting" if is_final else "fitting").integers(1 << 62))

    def run_job(job: Job) -> int:
        windows = read_windows(corpus, job.start, job.stop, sampling, job.window_seed ^ salt)
        windows = windows._replace(input_rate_scales=zero_rate_scales)
        backend.train_windows(windows, job.rate, job.seed ^ salt)
        return job.end_offset

    schedule_range = (0.5, 1) if is_final else (0, 0)
    limits = backend.job_limits
    jobs = generate_jobs(state, corpus, replace(settings, epochs=1), schedule_range, limits)
    pool = create_thread_pool(corpus, settings.thread_count, limits=limits)
    with use_backend(backend, state, pool.thread_count), pool:
        for position_count in pool.map(run_job, jobs):
            progress(Progress("fitting", position_count, corpus.length))


def compute_held_out_loss(state: ModelState, backend: Backend, source: Source) -> float:
    source = replace(to_corpus(source), deduplicate=False)
    with load_corpus(source, state.settings, ignore_progress) as corpus:
        corpus.set_integer_type(state.vocabulary.integer_type)
        loss = compute_mean_loss(state, backend, corpus.encode_rows(state.vocabulary.get_rows))
    if loss is None:
        raise CorpusError("nothing to predict: no line keeps two known words after subsampling")
    return loss


def compute_mean_loss(
    state: ModelState,
    backend: Backend,
    corpus: LocalEncodedCorpus,
    ranges: list[tuple[int, int]] | None = None,
) -> float | None:
    """Evaluate `ranges` or all positions, with the same seeds for any model and any backend."""
    sampling = state.get_sampling()

    def compute_range_loss(bounds: tuple[int, int]) -> LossSum:
        start, stop = bounds
        windows = read_windows(corpus, start, stop, sampling, seed=1)
        return backend.train_windows(windows, rate=0, seed=2 + start, compute_loss=True)

    with use_backend(backend, state), OrderedThreadPool(state.settings.thread_count) as pool:
        return sum_losses(pool.map(compute_range_loss, ranges or split_ranges(corpus))).mean


def check_convergence(mean_loss: float | None, state: ModelState, is_first_update: bool) -> None:
    """Raise `TrainingError`, and prevent any later save, if an epoch's `mean_loss` diverged."""
    if has_diverged(mean_loss, state, is_first_update):
        raise state.lock.invalidate_model(
            f"training diverged (mean loss {mean_loss:.4g}), so this model cannot be saved or "
            "updated: load or create it again, with a lower rate or alpha"
        )


def has_diverged(mean_loss: float | None, state: ModelState, is_first_update: bool = False) -> bool:
    """Return whether an epoch's `mean_loss` is NaN or higher than any converging model's.

    An untrained model loses ln 2 on each target of a prediction: the word and its negatives, or
    the nodes on its path, which is at most the longest one. None means there was no prediction.
    """
    if mean_loss is None:
        return False
    untrained_loss = state.objective.get_targets().max_count * math.log(2)
    max_ratio = _MAX_FIRST_LOSS_RATIO if is_first_update else _MAX_LOSS_RATIO
    return math.isnan(mean_loss) or mean_loss > max_ratio * untrained_loss
