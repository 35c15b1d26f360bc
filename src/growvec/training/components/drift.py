"""The distance between the word distributions of recent text and of all text."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from growvec.storage.schema import DRIFT_TRACKED_ROWS, Arrays
from growvec.training.components.base import ModelComponent
from growvec.training.heuristics import DRIFT_HORIZON_TOKENS, compute_drift
from growvec.vocabulary.admission import VocabularyDelta


class DriftDetector(ModelComponent):
    """Compares the word distribution of all text with an exponential moving average of it."""

    def __init__(self, arrays: Arrays | None = None) -> None:
        self._recent = np.array(arrays["novelty"]) if arrays else np.zeros(DRIFT_TRACKED_ROWS + 1)
        """The frequency of each of the first rows, and then of all other rows together."""

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        return {"novelty": self._recent}

    def remove_rows(self, keep_mask: NDArray[np.bool_]) -> None:
        self._recent = np.zeros_like(self._recent)

    def measure_drift(
        self, counts: NDArray[np.int64], total_count: int, delta: VocabularyDelta
    ) -> float:
        """Average in `delta`. Return 0 for the same distribution, up to 1 for a new domain."""
        row_count = DRIFT_TRACKED_ROWS
        increments = delta.get_use_counts(counts)
        new = np.bincount(delta.used_rows.clip(max=row_count), increments, row_count + 1)
        old = np.zeros(row_count + 1)
        old[: min(len(counts), row_count)] = counts[:row_count]
        old[-1] = total_count - old.sum()
        old -= new
        self._recent[delta.reused_rows[delta.reused_rows < row_count]] = 0
        if not new.sum():
            return 0.0
        if not old.sum():
            self._recent = new / new.sum()
            return 0.0
        if not self._recent.any():
            self._recent = old / old.sum()
        decay = np.exp(-new.sum() / min(DRIFT_HORIZON_TOKENS, old.sum()))
        self._recent = decay * self._recent + (1 - decay) * new / new.sum()
        return compute_drift(np.abs(self._recent - old / old.sum()).sum() / 2)
