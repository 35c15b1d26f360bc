"""Update a pretrained model, keeping each vector within a cosine distance of its anchor."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.callbacks import ProgressCallback
from growvec.concurrency import defer_interrupts
from growvec.corpus.store import LocalEncodedCorpus
from growvec.kernels.parameters import CONVERGED_ACCUMULATOR
from growvec.linalg import Rows, Vectors, compute_norms, normalize_rows
from growvec.settings import Settings
from growvec.training.backend import Backend
from growvec.training.components.anchors import AnchorTable
from growvec.training.components.projection import ContextStatistics
from growvec.training.heuristics import PRETRAINED
from growvec.training.initialization import compute_context_weights, sum_context_vectors
from growvec.training.passes import fit_output_weights
from growvec.training.pretrained.importer import has_uppercase
from growvec.training.state import ModelState
from growvec.vocabulary.admission import VocabularyDelta
from growvec.vocabulary.vocabulary import Vocabulary

_MIN_CASE_CHECK_TOKENS = 1000
"""Cased text of this length is expected to contain an uppercase letter."""

_log = logging.getLogger("growvec")


class FinetuningConstraint(NamedTuple):
    input_rate_scales: Vectors
    project_to_anchors: Callable[[], None]


@contextmanager
def constrain_finetuning(
    state: ModelState,
    backend: Backend,
    corpus: LocalEncodedCorpus,
    delta: VocabularyDelta,
    freeze: bool,
    settings: Settings,
    progress: ProgressCallback,
) -> Iterator[FinetuningConstraint]:
    """Yield per-row rate scales. On any exit, clip each vector's distance from its anchor."""
    anchors = state.anchors
    assert anchors
    used_rows = delta.used_rows
    if anchors.is_cased and corpus.length >= _MIN_CASE_CHECK_TOKENS:
        _warn_about_lowercase_text(state.vocabulary, used_rows)
    has_anchor = np.asarray(anchors.get_anchor_vectors(used_rows).any(axis=1))
    is_new = np.arange(len(used_rows)) >= len(delta.updated_rows) if freeze else ~has_anchor
    old_rows, new_rows = used_rows[has_anchor], used_rows[is_new]
    statistics = _compute_context_statistics(state, corpus, delta, old_rows)
    directions, confidence = _project_new_words(state, anchors, statistics, used_rows, is_new)

    if freeze or anchors.leeway <= 0:
        old_rows = old_rows[:0]
    weights = _compute_adaptation_weights(state.vocabulary, anchors, old_rows)
    is_adapted = weights >= PRETRAINED.min_adaptation_weight
    old_rows, weights = old_rows[is_adapted], weights[is_adapted]
    rate_scales = np.zeros(len(state.vocabulary), np.float32)
    rate_scales[old_rows] = weights
    rate_scales[new_rows] = 1
    _mark_rows_converged(state, np.concatenate([old_rows, new_rows[confidence > 0.5]]))

    def project_to_anchors() -> None:
        with defer_interrupts():
            vectors = state.vectors
            anchor_vectors = anchors.get_anchor_vectors(old_rows)
            axes = normalize_rows(anchor_vectors)
            clipped = clip_cosine_distance(vectors[old_rows], axes, anchors.leeway * weights**2)
            vectors[old_rows] = compute_norms(anchor_vectors)[:, None] * clipped
            max_distances = PRETRAINED.new_word_leeway + 2 * (1 - confidence) ** 2
            clipped = clip_cosine_distance(vectors[new_rows], directions, max_distances)
            vectors[new_rows] = anchors.projection.mean_norm * clipped

    try:
        if not state.update_log.records[-1].trained:
            fit_output_weights(state, backend, corpus, settings, progress, is_final=False)
        yield FinetuningConstraint(rate_scales, project_to_anchors)
    finally:
        project_to_anchors()
    fit_output_weights(state, backend, corpus, settings, progress, is_final=True)


def _warn_about_lowercase_text(vocabulary: Vocabulary, used_rows: Rows) -> None:
    if not any(has_uppercase(vocabulary.words[row]) for row in used_rows):
        _log.warning("the imported words are cased, but this text seems to be lower-cased")


def _compute_context_statistics(
    state: ModelState, corpus: LocalEncodedCorpus, delta: VocabularyDelta, context_rows: Rows
) -> ContextStatistics:
    """Sum normalized context vectors, because a norm reflects frequency more than meaning."""
    weights = compute_context_weights(state, context_rows)
    norms = np.zeros(len(state.vocabulary), np.float32)
    norms[context_rows] = compute_norms(state.vectors[context_rows])
    window = max(state.settings.window, PRETRAINED.min_context_window)
    sampling = state.get_sampling(subsample=False)._replace(window=window, shrink_windows=False)
    sums, total_weights = sum_context_vectors(
        state, corpus, sampling, delta.used_rows, weights, norms, PRETRAINED.max_context_weight
    )
    use_counts = delta.get_use_counts(state.vocabulary.counts)
    return ContextStatistics(sums, total_weights, use_counts.astype(np.float32))


def _project_new_words(
    state: ModelState,
    anchors: AnchorTable,
    statistics: ContextStatistics,
    used_rows: Rows,
    is_new: NDArray[np.bool_],
) -> tuple[Vectors, Vectors]:
    """Record `statistics` once, and return the new words' predicted directions and confidence."""
    rows = used_rows[is_new]
    stored = anchors.get_statistics(rows)
    old_directions, old_confidence = anchors.projection.predict_directions(stored)
    old_norm = anchors.projection.mean_norm
    with defer_interrupts():
        if state.pending.has_new_contexts:
            anchors.add_statistics(used_rows, statistics, state.vocabulary.counts)
        # The table omits sums over few uses, but this update may still use them.
        columns = (old + added[is_new] for old, added in zip(stored, statistics, strict=True))
        directions, confidence = anchors.projection.predict_directions(ContextStatistics(*columns))
        if state.pending.has_new_contexts:
            # Replace the prediction, and preserve the offset that training has added to it.
            state.vectors[rows] -= old_norm * old_confidence[:, None] * old_directions
            state.vectors[rows] += anchors.projection.mean_norm * confidence[:, None] * directions
            state.pending.has_new_contexts = False
    return directions, confidence


def _compute_adaptation_weights(
    vocabulary: Vocabulary, anchors: AnchorTable, rows: Rows
) -> Vectors:
    """Return the weight of the new text for each word, from 0 to 1.

    It is the text's fraction of the word's uses if the text were as long as the pretraining corpus.
    So a small domain corpus can adapt vectors from a huge one, but only domain-specific words.
    """
    uses = anchors.get_statistics(rows).use_counts
    frequencies = uses / anchors.total_use_count
    fractions = frequencies / (frequencies + vocabulary.counts[rows] / vocabulary.total_count)
    weights: Vectors = fractions * uses / (uses + PRETRAINED.half_confidence_uses)
    return weights.astype(np.float32)


def _mark_rows_converged(state: ModelState, rows: Rows) -> None:
    """Raise the accumulators, or the first steps would be as long as the vectors themselves."""
    start = state.row_layout.accumulator_column
    width = state.settings.vector_size if state.settings.optimizer == "adagrad" else 1
    accumulators = state.inputs.rows[:, start : start + width]
    accumulators[rows] = accumulators[rows].clip(CONVERGED_ACCUMULATOR)


def clip_cosine_distance(vectors: Vectors, axes: Vectors, max_distances: Vectors) -> Vectors:
    """Return the unit vectors nearest to `vectors` within `max_distances` of the unit `axes`.

    A direction is cos · axis + sin · orthogonal. Raising cos to 1 - distance is the least rotation.
    """
    directions = normalize_rows(vectors)
    cosines = np.vecdot(directions, axes)[:, None]
    orthogonal = normalize_rows(directions - cosines * axes)
    min_cosines = (1 - max_distances[:, None]).clip(-1)
    clipped = min_cosines * axes + np.sqrt(1 - min_cosines**2) * orthogonal
    return np.where(cosines < min_cosines, clipped, directions)
