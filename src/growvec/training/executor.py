"""Job scheduling and the local executor. `passes.JobRunner` defines what each job computes."""

import logging
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from typing import Protocol

from growvec.callbacks import Epoch, Progress, ProgressCallback
from growvec.concurrency import OrderedThreadPool, defer_interrupts
from growvec.corpus.loader import load_corpus
from growvec.corpus.source import Source
from growvec.corpus.store import LocalEncodedCorpus, TokenizedCorpus
from growvec.errors import TrainingError
from growvec.kernels.windows import Windows
from growvec.settings import Settings
from growvec.storage.update_log import UpdateRecord
from growvec.training.backend import Backend, LossSum, sum_losses, upload_state, use_backend
from growvec.training.checkpoint import Checkpoint
from growvec.training.jobs import Job, create_thread_pool, generate_jobs, get_local_corpus
from growvec.training.options import UpdateOptions
from growvec.training.passes import JobRunner, TrainingPass, check_convergence, compute_mean_loss
from growvec.training.replay import fill_replay_buffer
from growvec.training.state import ModelState

_PREFETCH_FACTOR = 8
"""Queued jobs per thread. They cover a slow job or a progress callback of 0.1 s."""
_DIVERGENCE_SAMPLE_LENGTH = 1024

_Task = tuple[Job, Windows | None]
"""A job, with its windows if online counts have already built them."""

_log = logging.getLogger("growvec")


class JobScheduler:
    """Skips completed jobs, counts trained positions in `record`, and pauses for checkpoints."""

    def __init__(self, record: UpdateRecord, checkpoint: Checkpoint | None) -> None:
        self._record = record
        self._checkpoint = checkpoint
        self._record_lock = threading.Lock()
        self.resumed_positions = record.trained
        """The positions that an interrupted attempt trained on, in memory or in a checkpoint."""
        if checkpoint and not self.resumed_positions:
            self.resumed_positions = checkpoint.restore_weights(record.planned)

    def record_progress(self, trained_positions: int) -> None:
        """Record the total for jobs that ran in other processes."""
        self._record.trained = max(trained_positions, self.resumed_positions)

    def save_checkpoint_if_due(self, backend: Backend | None = None) -> None:
        """No job may be running. Pass the `backend` if the weights have been uploaded to one."""
        has_progress = self.resumed_positions < self._record.trained < self._record.planned
        if self._checkpoint and self._checkpoint.is_due() and has_progress:
            if backend:
                backend.download_weights()
            self._checkpoint.save_weights(self._record.trained)

    def run_jobs(
        self,
        pool: OrderedThreadPool,
        runner: JobRunner,
        backend: Backend,
        tasks: Iterator[_Task],
        pause_interval: int | None,
    ) -> Iterator[tuple[Job, LossSum]]:
        """Yield each job and its loss in order.

        No job is running when one whose `end_offset` is a multiple of `pause_interval` is yielded.
        """
        is_exhausted = False

        def run_task(task: _Task) -> tuple[Job, LossSum]:
            job, windows = task
            if not (position_count := self._count_untrained_positions(job)):
                return job, LossSum()
            with defer_interrupts():
                loss = runner.run_job(job, windows)
                with self._record_lock:
                    self._record.trained += position_count
            return job, loss

        def iter_until_pause() -> Iterator[_Task]:
            nonlocal is_exhausted
            for job, windows in tasks:
                yield job, windows
                if pause_interval and not job.end_offset % pause_interval:
                    return
                is_checkpoint_due = self._checkpoint and self._checkpoint.is_due()
                if is_checkpoint_due and self._count_untrained_positions(job):
                    return
            is_exhausted = True

        while not is_exhausted:
            yield from pool.map(run_task, iter_until_pause())
            self.save_checkpoint_if_due(backend)

    def _count_untrained_positions(self, job: Job) -> int:
        """A job can be partly trained if `remove` changed the corpus after the interruption."""
        return min(max(job.end_offset - self.resumed_positions, 0), job.length)


class Executor(Protocol):
    """Reads an update's corpus and runs its main pass, on local threads or on a cluster."""

    backend: Backend
    """Runs every gradient step in this process, including tree repair and output fitting."""

    def validate_options(self, state: ModelState, options: UpdateOptions) -> None:
        """Raise `SettingsError` for an option or a model that this executor does not support."""

    def load_corpus(
        self, source: Source, settings: Settings, progress: ProgressCallback
    ) -> AbstractContextManager[TokenizedCorpus]: ...

    def run_pass(
        self, state: ModelState, training_pass: TrainingPass, scheduler: JobScheduler
    ) -> float | None:
        """Train, and sample the corpus into the replay buffer. Return the last epoch's loss."""


class LocalExecutor:
    """Runs the jobs on a pool of threads in this process."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def validate_options(self, state: ModelState, options: UpdateOptions) -> None:
        """All options are supported."""

    def load_corpus(
        self, source: Source, settings: Settings, progress: ProgressCallback
    ) -> AbstractContextManager[TokenizedCorpus]:
        return load_corpus(source, settings, progress)

    def run_pass(
        self, state: ModelState, training_pass: TrainingPass, scheduler: JobScheduler
    ) -> float | None:
        corpus = get_local_corpus(training_pass.corpus)
        if training_pass.callback:
            if training_pass.project_weights:
                training_pass.project_weights()
            training_pass.callback.on_training_begin()
        # The buffer is filled last, so that a retry replays the same pairs as the interrupted
        # attempt. But a callback may save the model, and a first training, which replays nothing,
        # must not be left with an empty buffer if it is stopped early.
        is_filled_first = training_pass.callback is not None or training_pass.is_first_update
        if is_filled_first:
            fill_replay_buffer(state, corpus, training_pass.settings)
        try:
            loss = self._train_epochs(state, training_pass, corpus, scheduler)
            if not is_filled_first:
                fill_replay_buffer(state, corpus, training_pass.settings)
        except BaseException:
            self._check_interrupted_pass(state, training_pass, corpus)
            raise
        return loss

    def _train_epochs(
        self,
        state: ModelState,
        training_pass: TrainingPass,
        corpus: LocalEncodedCorpus,
        scheduler: JobScheduler,
    ) -> float | None:
        backend = self.backend
        settings = training_pass.settings
        # With online counts, each queued job holds its windows in memory.
        prefetch_factor = 2 if training_pass.online_counts else _PREFETCH_FACTOR
        pool = create_thread_pool(
            corpus, settings.thread_count, prefetch_factor, backend.job_limits
        )
        runner = JobRunner(state, backend, training_pass, corpus, pool.thread_count)
        tasks = self._generate_tasks(state, training_pass, corpus)
        pause_interval = corpus.length if training_pass.callback else None
        total_positions = corpus.length * settings.epochs
        losses = []
        with use_backend(backend, state, pool.thread_count), pool:
            for job, loss in scheduler.run_jobs(pool, runner, backend, tasks, pause_interval):
                losses.append(loss)
                training_pass.progress(Progress("training", job.end_offset, total_positions))
                if not job.end_offset % corpus.length:
                    epoch = Epoch(job.epoch + 1, *sum_losses(losses))
                    losses.clear()
                    _log.info("epoch %d of %d is done", epoch.number, settings.epochs)
                    self._run_epoch_callback(state, training_pass, epoch, pool.thread_count)
        return epoch.loss

    def _generate_tasks(
        self, state: ModelState, training_pass: TrainingPass, corpus: LocalEncodedCorpus
    ) -> Iterator[_Task]:
        online_counts = training_pass.online_counts
        for job in generate_jobs(
            state,
            corpus,
            training_pass.settings,
            schedule_range=(training_pass.schedule_fraction, 1),
            limits=self.backend.job_limits,
            in_order=online_counts is not None,
        ):
            if not online_counts or job.epoch:
                yield job, None
                continue
            windows = online_counts.read_windows(job.start, job.stop, job.window_seed)
            self.backend.upload_targets(state.objective.get_targets())
            yield job, windows
            if job.stop == corpus.length:
                online_counts.flush_counts()
                self.backend.upload_targets(state.objective.get_targets())

    def _run_epoch_callback(
        self, state: ModelState, training_pass: TrainingPass, epoch: Epoch, thread_count: int
    ) -> None:
        if not training_pass.callback:
            return
        self.backend.download_weights()
        if training_pass.project_weights:
            training_pass.project_weights()
            upload_state(self.backend, state, thread_count)
        check_convergence(epoch.loss, state, training_pass.is_first_update)  # Before a save.
        training_pass.callback.on_epoch_end(epoch)

    def _check_interrupted_pass(
        self, state: ModelState, training_pass: TrainingPass, corpus: LocalEncodedCorpus
    ) -> None:
        """The last epoch's loss is unknown, so test for divergence on the start of the corpus."""
        trained_positions = state.update_log.records[-1].trained
        if not (state.lock.is_valid and trained_positions):
            return
        if training_pass.online_counts:
            training_pass.online_counts.flush_counts()  # The reservoir may still be empty.
        # Until an epoch is complete, the sample may be as unfamiliar as a later update's text.
        has_completed_epoch = trained_positions >= corpus.length
        stop = min(corpus.length, _DIVERGENCE_SAMPLE_LENGTH)
        # The caller re-raises the original exception, to which the lock adds the cause as a note.
        with defer_interrupts(), suppress(TrainingError):
            loss = compute_mean_loss(state, self.backend, corpus, [(0, stop)])
            check_convergence(loss, state, training_pass.is_first_update and has_completed_epoch)
