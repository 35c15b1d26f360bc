"""Retraining of the tree's changed nodes on old text, with the word vectors frozen."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from growvec.callbacks import Progress
from growvec.concurrency import defer_interrupts
from growvec.corpus.store import LocalEncodedCorpus
from growvec.kernels.sampling import NO_TARGET
from growvec.kernels.tree import WEIGHT, sample_descendants
from growvec.kernels.windows import CENTER, START, STOP, Windows, separate_windows
from growvec.objectives.base import GraftedTree, OutputRowChanges
from growvec.objectives.tree_rebuild import Paths, RebuiltTree
from growvec.training.backend import Backend, use_backend
from growvec.training.components.pair_index import MAX_REPLAY_CONTEXTS
from growvec.training.heuristics import get_hyperparameters
from growvec.training.jobs import (
    Job,
    compute_learning_rate,
    create_thread_pool,
    generate_jobs,
    read_windows,
)
from growvec.training.options import UpdateOptions
from growvec.training.state import ModelState

_WINDOW_BATCH_SIZE = 1 << 16


class TreeRepair:
    """Retrains the nodes in the applied `output_row_changes`. Negative sampling has none."""

    def __init__(self, state: ModelState, output_row_changes: OutputRowChanges) -> None:
        self.output_row_changes = output_row_changes
        self._state = state
        self._initial_outputs = state.outputs.rows.copy() if output_row_changes.rebuilt else None
        self._schedule_fraction: float | None = None

    def retrain_nodes(
        self,
        backend: Backend,
        history: LocalEncodedCorpus | None,
        corpus_length: int,
        options: UpdateOptions,
    ) -> float:
        """Return the fraction of SGD's rate decay used. A retry skips a complete repair."""
        if self._schedule_fraction is not None:
            return self._schedule_fraction
        state = self._state
        changes = self.output_row_changes
        fraction = 0.0
        if changes.grafted:
            with defer_interrupts():  # It is short, and a retry could not repeat it after a save.
                repair_from_replay_buffer(state, backend, changes.grafted)
        elif changes.rebuilt and history:
            fraction = history.length / (history.length + corpus_length)
            if len(changes.rebuilt.recoded_words):
                state.outputs.rows[:] = self._initial_outputs  # Undoes an interrupted repair.
                repair_from_history(state, backend, changes.rebuilt, history, options, fraction)
        self._schedule_fraction = fraction
        return fraction


def repair_from_replay_buffer(state: ModelState, backend: Backend, tree: GraftedTree) -> None:
    """Train each edited node on its new split, from the stored pairs of the words under it."""
    nodes = tree.edited_nodes
    sampler = state.replay_buffer.get_weighted_sampler()
    pair_count = len(sampler.index.contexts)
    if not (len(nodes) and pair_count):
        return
    token_counts = tree.links.subtree_statistics[2 * nodes + 1, WEIGHT]
    factor = get_hyperparameters(state.settings).repair_window_factor
    window_counts = np.minimum(token_counts, factor * np.sqrt(token_counts)).astype(np.int64)
    window_counts = window_counts.clip(max=4 * pair_count)  # More would only repeat the pairs.
    window_nodes = np.repeat(nodes.astype(np.int32), window_counts)
    rng = state.create_rng("repair")
    rng.shuffle(window_nodes)
    rate = compute_learning_rate(state.settings, 0.5)
    zero_rate_scales = np.zeros(len(state.vocabulary), np.float32)
    with use_backend(backend, state):
        for batch in np.array_split(window_nodes, 1 + len(window_nodes) // _WINDOW_BATCH_SIZE):
            centers, branches = np.empty((2, len(batch)), np.int32)
            seed = int(rng.integers(1 << 62))
            sample_descendants(tree.links, batch.astype(nodes.dtype), seed, centers, branches)
            sizes = np.full(len(batch), min(state.settings.window + 1, MAX_REPLAY_CONTEXTS))
            windows, has_window = sampler.sample_windows(centers, sizes, seed + 1)
            codes = branches[has_window].reshape(-1, 1)
            windows = windows._replace(input_rate_scales=zero_rate_scales, target_codes=codes)
            backend.train_windows(windows, rate, seed=0)


def repair_from_history(
    state: ModelState,
    backend: Backend,
    rebuilt: RebuiltTree,
    history: LocalEncodedCorpus,
    options: UpdateOptions,
    schedule_fraction: float,
) -> None:
    """Run Peng et al.'s pass over the old corpus. Shared prefixes and unchanged words are skipped.

    With g = (label - σ(x·θ)) x, eq. 7 adds η g on a word's new path and eq. 8 subtracts it on
    the old one. At the node where they diverge the sum is ±η x whatever θ is, so with a fixed η,
    θ grows in proportion to the corpus. The curvature from the unchanged words would bound it,
    but eq. 6 skips those. A node's accumulator A has summed that curvature, though, so an
    inherited node takes steps of η · 30 / (30 + A), as Newton's method would. A grows with the
    corpus too, which leaves a step in proportion to the fraction of the node's tokens that moved.
    Finally, no node's norm may exceed the largest before, a bound for any corpus and rate.
    """
    settings = options.settings
    repair_steps = build_repair_steps(rebuilt)
    path_indices = np.full(len(state.vocabulary), -1, np.int32)
    path_indices[rebuilt.recoded_words] = np.arange(len(rebuilt.recoded_words))
    sampling = state.get_sampling()
    zero_rate_scales = np.zeros(len(state.vocabulary), np.float32)

    def run_job(job: Job) -> int:
        all_windows = read_windows(history, job.start, job.stop, sampling, job.window_seed)
        indices = path_indices.take(all_windows.words.take(all_windows.spans[:, CENTER]))
        recoded = np.flatnonzero(indices >= 0)
        spans = all_windows.spans[recoded]
        words = np.empty((spans[:, STOP] - spans[:, START]).sum(), np.int32)
        separate_windows(all_windows.words, spans, words)
        windows = Windows.from_spans(words, spans)._replace(input_rate_scales=zero_rate_scales)
        for paths, direction, converged_rate_scale in repair_steps:
            backend.train_windows(
                windows._replace(target_codes=paths[indices[recoded]]),
                direction * job.rate,
                seed=0,
                converged_rate_scale=converged_rate_scale,
            )
        return job.end_offset

    jobs = generate_jobs(state, history, settings, (0, schedule_fraction), backend.job_limits)
    pool = create_thread_pool(history, settings.thread_count, limits=backend.job_limits)
    with _clip_output_norms(state), use_backend(backend, state), pool:
        for position_count in pool.map(run_job, jobs):
            options.progress(
                Progress("repairing", position_count, history.length * settings.epochs)
            )


@contextmanager
def _clip_output_norms(state: ModelState) -> Iterator[None]:
    """On any exit, clip each output vector's norm to the largest norm at entry."""
    vectors = state.outputs.rows[:, : state.settings.vector_size]
    max_squared_norm = np.einsum("ij,ij->i", vectors, vectors).max()
    try:
        yield
    finally:
        squared_norms = np.einsum("ij,ij->i", vectors, vectors)
        rows = np.flatnonzero(squared_norms > max_squared_norm)
        vectors[rows] *= np.sqrt(max_squared_norm / squared_norms[rows, None])


def build_repair_steps(rebuilt: RebuiltTree) -> list[tuple[Paths, int, float]]:
    """Return each step's targets, the sign of its rate and its `converged_rate_scale`."""
    is_inherited = np.append(rebuilt.source_nodes >= 0, False)[rebuilt.entered_paths >> 1]
    return [
        (np.where(is_inherited, NO_TARGET, rebuilt.entered_paths), 1, 1.0),
        (np.where(is_inherited, rebuilt.entered_paths, NO_TARGET), 1, 0.0),
        (rebuilt.exited_paths, -1, 0.0),
    ]
