"""The input and output layers."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from growvec.arrays import GrowableArray, round_up
from growvec.concurrency import map_items
from growvec.objectives.base import OutputRowChanges
from growvec.storage.schema import Arrays
from growvec.training.components.base import ModelComponent
from growvec.vocabulary.admission import VocabularyDelta

_RANDOM_BATCH_SIZE = 1 << 18


class WeightMatrices(ModelComponent):
    """The input and output layers. Each row is a vector followed by its optimizer accumulators."""

    def __init__(self, vector_size: int, column_count: int, arrays: Arrays | None = None) -> None:
        empty = np.empty((0, column_count), np.float32)
        self._vector_size = vector_size
        self.inputs = GrowableArray(arrays["inputs"] if arrays else empty)
        self.outputs = GrowableArray(arrays["outputs"] if arrays else empty)

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        return {"inputs": self.inputs.rows, "outputs": self.outputs.rows}

    def get_vectors(self) -> NDArray[np.float32]:
        return self.inputs.rows[:, : self._vector_size]

    def add_rows(
        self,
        delta: VocabularyDelta,
        create_rng: Callable[[], np.random.Generator],
        thread_count: int,
    ) -> None:
        """Resize both layers, and give the added words small random input vectors."""
        self.inputs.resize(delta.word_count)
        self.outputs.resize(delta.word_count)
        if delta.evicted_words:
            self.inputs.rows[delta.reused_rows] = 0
        size = self._vector_size
        batch_size = round_up(1 + _RANDOM_BATCH_SIZE // size, 2)

        def initialize_batch(start: int) -> None:
            rows = delta.added_rows[start : start + batch_size]
            rng = create_rng()
            # Each batch skips ahead in the same sequence, whose every step gives two floats.
            cast(np.random.PCG64, rng.bit_generator).advance(start * size // 2)
            vectors = rng.random((len(rows), size), np.float32)
            vectors -= 0.5
            vectors *= 2 / size
            self.get_vectors()[rows] = vectors

        if len(delta.added_rows):
            starts = range(0, len(delta.added_rows), batch_size)
            map_items(initialize_batch, starts, thread_count)

    def apply_output_changes(self, changes: OutputRowChanges) -> None:
        if changes.source_rows is not None:
            self.outputs = GrowableArray(self.outputs.rows[changes.source_rows])
            self.outputs.rows[changes.source_rows < 0] = 0
        self.outputs.rows[changes.reset_rows] = 0

    def apply_decay(self, factor: float, rng: np.random.Generator) -> None:
        for layer in (self.inputs, self.outputs):
            layer.rows[:, self._vector_size :] *= factor  # The accumulators.

    def remove_rows(self, keep_mask: NDArray[np.bool_]) -> None:
        """Only the objective knows which output rows remain: see `apply_output_changes`."""
        self.inputs = GrowableArray(self.inputs.rows[keep_mask])
