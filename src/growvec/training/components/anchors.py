"""The pretrained vector and the context statistics of each word that has occurred in a corpus."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from growvec.arrays import GrowableArray
from growvec.linalg import Rows, Vectors
from growvec.storage.schema import Arrays, PretrainedMetadata
from growvec.training.components.projection import ContextProjection, ContextStatistics
from growvec.training.heuristics import PRETRAINED
from growvec.vocabulary.admission import VocabularyDelta

_TOTAL_WEIGHT, _USE_COUNT = -2, -1
MIN_SUMMED_USES = 20
"""Sparse regression recovers the context words from a sum over fewer uses, so none is stored."""


class AnchorTable:
    """A word's anchor is its pretrained vector, or zero if an update added the word.

    Most words of a large file never occur in a corpus, so a word gets its record on first use.
    `PretrainedMetadata` describes the scalar attributes.
    """

    def __init__(self, arrays: Arrays, get_vectors: Callable[[], Vectors]) -> None:
        metadata = PretrainedMetadata(*arrays["imported_facts"].tolist())
        self.input_scale = metadata.input_scale
        self.leeway = metadata.leeway
        self.is_cased = metadata.is_cased
        self.total_use_count = metadata.total_use_count
        self._token_count = metadata.token_count
        self._fitted_token_count = metadata.fitted_token_count
        self._get_vectors = get_vectors
        self._slots = GrowableArray(arrays["imported_slots"])
        """For each row, 1 + its record's index, or 0."""
        self._anchor_vectors = GrowableArray(arrays["imported_homes"])
        self._statistics = GrowableArray(arrays["imported_usage"])
        self.projection = ContextProjection(np.array(arrays["imported_placing"]))

    def get_anchor_vectors(self, rows: Rows) -> Vectors:
        return self._anchor_vectors.rows[self._get_indices(rows)]

    def get_statistics(self, rows: Rows) -> ContextStatistics:
        records = self._statistics.rows[self._get_indices(rows)]
        sums = records[:, :_TOTAL_WEIGHT]
        return ContextStatistics(sums, records[:, _TOTAL_WEIGHT], records[:, _USE_COUNT])

    def add_statistics(
        self, rows: Rows, statistics: ContextStatistics, counts: NDArray[np.int64]
    ) -> None:
        """Accumulate. A word's sum starts with an update that uses it `MIN_SUMMED_USES` times."""
        indices = self._get_indices(rows)
        records = self._statistics.rows[indices]
        summed_uses = np.where(records[:, _TOTAL_WEIGHT] > 0, records[:, _USE_COUNT], 0)
        records += np.column_stack(statistics)
        records[statistics.use_counts + summed_uses < MIN_SUMMED_USES, :_USE_COUNT] = 0
        self._statistics.rows[indices] = records
        use_count = float(statistics.use_counts.sum())
        self._token_count += use_count
        self.total_use_count += use_count
        if self._token_count > PRETRAINED.refit_growth_factor * self._fitted_token_count:
            self._refit_projection(counts)

    def discard_sparse_sums(self, counts: NDArray[np.int64]) -> None:
        """Migrate format 1, which stored, and fitted the projection to, sums over few uses."""
        records = self._statistics.rows
        records[records[:, _USE_COUNT] < MIN_SUMMED_USES, :_USE_COUNT] = 0
        self.projection = self.projection.create_unfitted_copy()
        self._refit_projection(counts)

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        """Return records in row order, since insertion order shows which words arrived together."""
        slots, indices = self._sort_slots()
        metadata = PretrainedMetadata(
            self.input_scale,
            self.leeway,
            self.is_cased,
            self._token_count,
            self._fitted_token_count,
            self.total_use_count,
        )
        return {
            "imported_facts": np.array(metadata, np.float64),
            "imported_slots": slots,
            "imported_homes": self._anchor_vectors.rows[indices],
            "imported_usage": self._statistics.rows[indices],
            "imported_placing": self.projection.packed,
        }

    def apply_delta(self, delta: VocabularyDelta) -> None:
        """Create the missing records, and rescale the new words' already initialized vectors."""
        vectors = self._get_vectors()
        self._slots.resize(len(vectors))
        record_count = len(self._anchor_vectors.rows)
        unseen_rows = delta.used_rows[self._slots.rows[delta.used_rows] == 0]
        self._slots.rows[unseen_rows] = 1 + record_count + np.arange(len(unseen_rows))
        for column in (self._anchor_vectors, self._statistics):
            column.resize(record_count + len(unseen_rows))
        self._anchor_vectors.rows[record_count:] = vectors[unseen_rows]
        added_indices = self._get_indices(delta.added_rows)
        self.total_use_count -= float(self._statistics.rows[added_indices, _USE_COUNT].sum())
        self._anchor_vectors.rows[added_indices] = self._statistics.rows[added_indices] = 0
        vectors[delta.added_rows] /= self.input_scale

    def apply_decay(self, factor: float, rng: np.random.Generator) -> None:
        self._statistics.rows[:] *= factor
        self.total_use_count *= factor

    def remove_rows(self, keep_mask: NDArray[np.bool_]) -> None:
        self._slots = GrowableArray(self._slots.rows[keep_mask])
        self._slots.rows[:], indices = self._sort_slots()
        self._anchor_vectors = GrowableArray(self._anchor_vectors.rows[indices])
        self._statistics = GrowableArray(self._statistics.rows[indices])
        self.total_use_count = float(self._statistics.rows[:, _USE_COUNT].sum())

    def _get_indices(self, rows: Rows) -> NDArray[np.int32]:
        indices: NDArray[np.int32] = self._slots.rows[rows] - 1
        return indices

    def _sort_slots(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Return slots that number the records in row order, and each record's current index."""
        rows = np.flatnonzero(self._slots.rows)
        slots = np.zeros_like(self._slots.rows)
        slots[rows] = 1 + np.arange(len(rows))
        return slots, self._get_indices(rows)

    def _refit_projection(self, counts: NDArray[np.int64]) -> None:
        rows = np.flatnonzero(self._slots.rows)
        self.projection = self.projection.fit_regression(
            self.get_statistics(rows), self.get_anchor_vectors(rows), counts[rows]
        )
        self._fitted_token_count = self._token_count
