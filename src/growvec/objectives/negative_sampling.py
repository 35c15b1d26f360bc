"""Negative sampling: two samplers that draw words in proportion to count ** exponent."""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from growvec.corpus.store import EncodedCorpus
from growvec.kernels.sampling import (
    FILLED_COUNT,
    TOTAL_WEIGHT,
    ReservoirTable,
    Targets,
    add_weights,
    build_alias_table,
)
from growvec.objectives.base import Objective, OutputRowChanges, PositionGetter
from growvec.settings import Settings, TreePolicy
from growvec.storage.schema import Arrays
from growvec.vocabulary.admission import VocabularyDelta
from growvec.vocabulary.hash_table import Integers

_REBUILD_WORDS_PER_TOKEN = 8
"""The alias table is rebuilt after one new token per this many words. The cost per token is then
constant, and the table omits at most 1 / (8 · mean count) of the text."""


class _NegativeSampler(Objective):
    """Each word owns the output row with its own index."""

    def _add_counts(self, counts: Integers, delta: VocabularyDelta, rng: Generator) -> None:
        raise NotImplementedError

    def initialize_structure(
        self, counts: Integers, get_word_positions: PositionGetter, rng: Generator
    ) -> None:
        self.set_counts(counts, rng)

    def update_structure(
        self,
        counts: Integers,
        delta: VocabularyDelta,
        corpus: EncodedCorpus,
        rng: Generator,
        *,
        policy: TreePolicy = "graft",
        thread_count: int = 1,
        initial_counts: Integers | None = None,
    ) -> OutputRowChanges:
        if delta.evicted_words:
            self.set_counts(counts if initial_counts is None else initial_counts, rng)
            return OutputRowChanges(reset_rows=delta.reused_rows)
        if initial_counts is None:
            self._add_counts(counts, delta, rng)
        return OutputRowChanges()

    def remove_rows(
        self, keep_mask: NDArray[np.bool_], counts: Integers, rng: Generator
    ) -> OutputRowChanges:
        self.set_counts(counts, rng)
        return OutputRowChanges(source_rows=np.flatnonzero(keep_mask))

    def compute_report_fields(self, counts: Integers, changes: OutputRowChanges) -> dict[str, Any]:
        return {}


class AliasSampler(_NegativeSampler):
    """Exact when its table is built, which happens on an amortized schedule."""

    reservoir = None

    def __init__(self, settings: Settings, arrays: Arrays | None = None) -> None:
        self._negative = int(settings.negative or 0)
        self._exponent = settings.ns_exponent
        self._table = np.array(arrays["noise_table"]) if arrays else np.empty(0, np.int64)
        self._pending_count = int(arrays["noise_total"][0]) if arrays else 0

    def _add_counts(self, counts: Integers, delta: VocabularyDelta, rng: Generator) -> None:
        self._pending_count += int(delta.get_use_counts(counts).sum())
        if self._pending_count * _REBUILD_WORDS_PER_TOKEN >= len(counts):
            self.set_counts(counts, rng)

    def set_counts(self, counts: Integers, rng: Generator) -> None:
        weights = counts.astype(np.float64) ** self._exponent
        self._table = build_alias_table(weights) if len(counts) else counts[:0].copy()
        self._pending_count = 0

    def get_targets(self) -> Targets:
        return Targets(self._negative + 1, self._negative, self._table)

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        return {"noise_table": self._table, "noise_total": np.array([self._pending_count], float)}


class ReservoirSampler(_NegativeSampler):
    """Updated by every token, and exact in expectation. Weight can only be added incrementally."""

    def __init__(self, settings: Settings, arrays: Arrays | None = None) -> None:
        self._negative = int(settings.negative or 0)
        words = np.zeros(settings.table_size, np.int64)
        self.reservoir = self._table = ReservoirTable(words, np.zeros(2), settings.ns_exponent)
        if arrays:
            self._fill_table(arrays["noise_table"], arrays["noise_total"][0])

    def _fill_table(self, words: Integers, total_weight: float) -> None:
        self._table.words[: len(words)] = words
        self._table.totals[TOTAL_WEIGHT] = total_weight
        self._table.totals[FILLED_COUNT] = len(words)

    def _add_counts(self, counts: Integers, delta: VocabularyDelta, rng: Generator) -> None:
        old_counts = np.zeros_like(delta.used_rows)
        old_counts[: len(delta.updated_rows)] = counts[delta.updated_rows] - delta.count_increments
        add_reservoir_weights(
            self._table, delta.used_rows, old_counts, counts[delta.used_rows], rng
        )

    def set_counts(self, counts: Integers, rng: Generator) -> None:
        weights = np.where(counts > 0, counts**self._table.exponent, 0)
        capacity = len(self._table.words)
        ends = np.cumsum(weights) * (capacity / max(weights.sum(), capacity)) + rng.random()
        slot_counts = np.diff(ends.astype(np.int64).clip(max=capacity), prepend=0)
        self._fill_table(np.repeat(np.arange(len(counts)), slot_counts), weights.sum())

    def get_targets(self) -> Targets:
        words = self._table.words[: int(self._table.totals[FILLED_COUNT])]
        return Targets(self._negative + 1, self._negative, words)

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        # Sorted, because appended slots are in the order of the text.
        words = np.sort(self.get_targets().alias_table)
        return {"noise_table": words, "noise_total": self._table.totals[[TOTAL_WEIGHT]]}


def add_reservoir_weights(
    reservoir: ReservoirTable,
    rows: Integers,
    old_counts: Integers,
    new_counts: Integers,
    rng: Generator,
) -> None:
    add_weights(reservoir, rows, old_counts, new_counts, int(rng.integers(1 << 62)))
