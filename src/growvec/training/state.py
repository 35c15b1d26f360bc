"""The trainable state of a model, and the lock that keeps it consistent."""

import math
import os
import threading
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from growvec.arrays import GrowableArray, compute_row_layout
from growvec.concurrency import defer_interrupts
from growvec.errors import TrainingError
from growvec.kernels.parameters import CBOW_MEAN, CBOW_SUM, SKIP_GRAM, Weights
from growvec.kernels.windows import WindowSampling
from growvec.objectives import create_objective
from growvec.settings import Settings
from growvec.storage.provenance import NO_INPUTS
from growvec.storage.schema import (
    Arrays,
    detect_format_version,
    has_pretrained_arrays,
    migrate_arrays,
    validate_training_arrays,
)
from growvec.storage.update_log import UpdateLog
from growvec.tokens import Token
from growvec.training.components.anchors import AnchorTable
from growvec.training.components.base import ModelComponent
from growvec.training.components.drift import DriftDetector
from growvec.training.components.pending import PendingTraining
from growvec.training.components.replay_buffer import ReplayBuffer
from growvec.training.components.weights import WeightMatrices
from growvec.vocabulary.admission import VocabularyDelta
from growvec.vocabulary.vocabulary import Vocabulary

_DECAY_STEPS_PER_HALF_LIFE = 16
"""Decay rewrites the entire model, so it is applied at most this often."""
_INCONSISTENT_MESSAGE = (
    "an exception occurred while the model was being restructured, so it is unusable: load it again"
)
_FORKED_MESSAGE = (
    "this process was forked while another thread was updating the model, so its copy is "
    "incomplete: fork after the update, or load the model in the child process"
)

_locks: "WeakSet[ModelLock]" = WeakSet()


class ModelState:
    """A model's settings, objective, update log and components, empty or from saved `arrays`."""

    provenance = NO_INPUTS
    """The files that the model was loaded from or has read. They restrict access to its outputs."""

    def __init__(self, settings: Settings, arrays: Arrays | None = None) -> None:
        self.settings = settings
        self.row_layout = compute_row_layout(str(settings.optimizer), settings.vector_size)
        if arrays:
            validate_training_arrays(settings, arrays, self.row_layout.column_count)
        self.vocabulary = Vocabulary(settings.min_count, settings.max_final_vocab, arrays)
        self.objective = create_objective(settings, arrays)
        self.weights = WeightMatrices(settings.vector_size, self.row_layout.column_count, arrays)
        self.replay_buffer = ReplayBuffer(arrays, settings.window, len(self.vocabulary))
        self.drift_detector = DriftDetector(arrays)
        self.pending = PendingTraining(arrays)
        self.anchors: AnchorTable | None = None
        if arrays and has_pretrained_arrays(arrays):
            self.anchors = AnchorTable(arrays, self.weights.get_vectors)
        self.update_log = UpdateLog(arrays)
        self.lock = ModelLock()
        self.has_custom_tokenizer = bool(arrays and arrays["custom_tokenizer"][0])
        """Whether the first text was split by a `tokenize` function."""
        self.retrained_token_count = int(arrays["retrained_tokens"][0]) if arrays else 0
        """Tokens that were trained on without being counted. They too advance `create_rng`."""

    @property
    def components(self) -> list[ModelComponent]:
        """The order is fixed: the components share one generator in `apply_decay`."""
        components: list[ModelComponent] = [
            self.weights,
            self.vocabulary,
            self.replay_buffer,
            self.drift_detector,
            self.pending,
        ]
        return [*components, self.anchors] if self.anchors else components

    @property
    def inputs(self) -> GrowableArray:
        return self.weights.inputs

    @property
    def outputs(self) -> GrowableArray:
        return self.weights.outputs

    @property
    def vectors(self) -> NDArray[np.float32]:
        return self.weights.get_vectors()

    @property
    def replay_capacity(self) -> int:
        """In pairs, each the size of one weight."""
        return math.ceil(self.settings.replay_memory * 2 * self.vectors.size)

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        arrays: dict[str, NDArray[Any]] = {
            "retrained_tokens": np.array([self.retrained_token_count], np.int64),
            "custom_tokenizer": np.array([self.has_custom_tokenizer], np.uint8),
        }
        for component in self.components:
            arrays |= component.get_arrays()
        return arrays | self.objective.get_arrays() | self.update_log.get_arrays()

    def apply_delta(self, delta: VocabularyDelta) -> None:
        """Allocate rows for the added words, and reset the rows that evicted words freed."""
        self.weights.add_rows(delta, lambda: self.create_rng("vectors"), self.settings.thread_count)
        for component in self.components:
            component.apply_delta(delta)

    def apply_decay(self, token_count: int) -> None:
        """Apply `half_life` for the `token_count` tokens that are about to be counted."""
        vocabulary = self.vocabulary
        half_life = self.settings.half_life
        elapsed = vocabulary.tokens_read + token_count - vocabulary.decayed_at
        if half_life and elapsed < max(half_life // _DECAY_STEPS_PER_HALF_LIFE, len(vocabulary)):
            return
        vocabulary.decayed_at += elapsed
        if not (half_life and len(vocabulary)):
            return
        rng = self.create_rng("fading")
        for component in self.components:
            component.apply_decay(0.5 ** (elapsed / half_life), rng)
        self.objective.set_counts(vocabulary.counts, rng)

    def split_candidates(
        self,
        tokens: Token | Iterable[Token],
        words: Container[object],
        iter_variants: Callable[[object], Iterable[Token]],
    ) -> tuple[list[Token], list[Token]]:
        """Return the variants of `tokens` that have a count but no row, and the other tokens."""
        if isinstance(tokens, str) or not isinstance(tokens, Iterable):
            tokens = [tokens]
        candidates: list[Token] = []
        other_tokens = []
        for token in tokens:
            matches = [] if token in words else self._find_candidates(token, iter_variants(token))
            candidates += matches
            if not matches:
                other_tokens.append(token)
        return candidates, other_tokens

    def _find_candidates(self, token: Token, variants: Iterable[Token]) -> list[Token]:
        tokens = [token, *variants] if isinstance(token, str) else [*variants]
        return [*compress(tokens, self.vocabulary.get_candidate_counts(tokens))]

    def remove_rows(self, rows: NDArray[np.intp]) -> None:
        """Remove the words in `rows`. Later rows move up, so this rewrites the entire model."""
        keep_mask = np.isin(np.arange(len(self.vocabulary)), rows, invert=True)
        with defer_interrupts():
            for component in self.components:
                component.remove_rows(keep_mask)
            rng = self.create_rng("noise")
            changes = self.objective.remove_rows(keep_mask, self.vocabulary.counts, rng)
            self.weights.apply_output_changes(changes)
            self.compact_replay_buffer()

    def compact_replay_buffer(self) -> None:
        with self.lock.guard_consistency():
            self.replay_buffer.compact(self.replay_capacity, self.create_rng("filing"))

    def validate_weights(self) -> None:
        with np.errstate(all="ignore"):
            if not all(np.isfinite(layer.rows.sum()) for layer in (self.inputs, self.outputs)):
                raise TrainingError(
                    "training diverged, so the model was not saved: lower rate or alpha"
                )

    def create_rng(self, purpose: str) -> np.random.Generator:
        """Derive a generator from the seed and the tokens so far, so that none has to be saved.

        The bytes of `purpose` are part of the seed, so renaming a purpose changes trained models.
        """
        position = self.vocabulary.tokens_read + self.retrained_token_count
        label = int.from_bytes(purpose.encode())
        return np.random.default_rng([self.settings.seed, position, label])

    def get_weights(self) -> Weights:
        """Return the arrays that a backend trains, without copying them."""
        architecture = CBOW_MEAN if self.settings.cbow_mean else CBOW_SUM
        if self.settings.sg:
            architecture = SKIP_GRAM
        targets = self.objective.get_targets()
        input_scale = np.float32(self.anchors.input_scale if self.anchors else 1)
        return Weights(self.inputs.rows, self.outputs.rows, architecture, targets, input_scale)

    def compute_sampling_threshold(self, total_count: int) -> float:
        """Return the count above which words are subsampled, if all counts sum to `total_count`."""
        sample = self.settings.sample
        # As in gensim, a `sample` of 1 or more is the count at which subsampling begins:
        # √r + r = 1 at r = 2 / (3 + √5).
        return float((sample or 1.0) * total_count if sample < 1 else sample * 2 / (3 + 5**0.5))

    def get_sampling(self, subsample: bool = True) -> WindowSampling:
        settings = self.settings
        total = self.vocabulary.total_count
        threshold = self.compute_sampling_threshold(total) if subsample else float(total)
        counts = self.vocabulary.counts
        return WindowSampling(counts, threshold, settings.window, settings.shrink_windows)


def load_state(settings: Settings, arrays: Arrays) -> ModelState:
    """Load the arrays of any format version, and apply the privacy filters to version 1."""
    version = detect_format_version(arrays)
    state = ModelState(settings, migrate_arrays(version, arrays))
    if version == 1:
        state.vocabulary.truncate_candidate_hashes()
        state.replay_buffer.filter_all_pairs()
        if state.anchors:
            state.anchors.discard_sparse_sums(state.vocabulary.counts)
    return state


class ModelLock:
    """Serializes access, and rejects any use of a model after an incomplete change."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._has_writer = False
        self._failure: str | None = None
        """Why the model can no longer be used, if it cannot."""
        _locks.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelLock, ()

    @property
    def is_valid(self) -> bool:
        return self._failure is None

    def invalidate_model(self, reason: str) -> TrainingError:
        """Reject every later use of the model. Return the error for the caller to raise."""
        self._failure = reason
        return TrainingError(reason)

    def reset_after_fork(self) -> None:
        """Only the forking thread exists in a child, so no other thread would release the lock."""
        if self._lock.acquire(blocking=False):
            self._lock.release()
            return
        self._lock = threading.RLock()
        if self._has_writer:
            self._failure = _FORKED_MESSAGE

    @contextmanager
    def acquire_for_read(self) -> Iterator[None]:
        """Wait for other threads. Queries on `wv` do not need the lock."""
        with self._lock:
            if self._failure:
                raise TrainingError(self._failure)
            yield

    @contextmanager
    def acquire_for_write(self) -> Iterator[None]:
        with self.acquire_for_read():
            if self._has_writer:
                raise TrainingError("the model cannot be changed from inside its own update")
            try:
                self._has_writer = True
                yield
            finally:
                self._has_writer = False

    @contextmanager
    def acquire_for_update(self, update_log: UpdateLog) -> Iterator[None]:
        """Acquire for writing, and add a note on the update's progress to any exception."""
        with self.acquire_for_write():
            last_records = update_log.records[-1:]
            last_values = [*map(replace, last_records)]
            try:
                yield
            except BaseException as error:
                is_unchanged = update_log.records[-1:] == last_values and all(
                    record is update_log.records[-1] for record in last_records
                )
                if self._failure:
                    if self._failure != str(error):
                        error.add_note(self._failure)
                elif is_unchanged:
                    error.add_note("the model is unchanged")
                else:
                    record = update_log.records[-1]
                    error.add_note(
                        f"the model is consistent; it counted all {record.tokens:,} tokens, "
                        f"added {record.new_words:,} new words and trained on {record.trained:,} "
                        f"of {record.planned:,} positions, over all epochs"
                    )
                raise

    @contextmanager
    def guard_consistency(self) -> Iterator[None]:
        """Defer Ctrl-C, and invalidate the model if the block raises, as on a `MemoryError`."""
        with defer_interrupts():
            previous_failure = self._failure
            self._failure = _INCONSISTENT_MESSAGE
            yield
            self._failure = previous_failure


def _reset_locks_after_fork() -> None:
    for lock in _locks:
        lock.reset_after_fork()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_reset_locks_after_fork)
