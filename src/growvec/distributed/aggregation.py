"""Merge the replicas' updates to a row into the update that sequential training would have made.

Along a direction in which the loss has curvature h, steps that sum to s move a row the fraction
1 - exp(-h·s) of the distance to its optimum. Suppose that m replicas each reach k = h·s. Applying
all their steps sequentially would reach K, and cover the fraction 1 - exp(-K). The sum of their
updates therefore needs the weight

    (1 - exp(-K)) / (m · (1 - exp(-k)))

which is near 1 (a sum) if the row converges slowly, and near 1 / m (a mean) if it has converged
on each replica.

A row's gradients are errors times the other layer's vectors, and their second moment estimates
its curvature. The accumulator's increment gives the magnitude of that moment, and the other layer's
covariance gives its shape. The shape matters: one direction has about 30 times the mean curvature,
so a scalar weight for a row either overshoots along that direction or undershoots along the others.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.arrays import compute_row_layout
from growvec.errors import TrainingError
from growvec.kernels.parameters import (
    ACCUMULATOR_PRECISION_LIMIT,
    MAX_ACCUMULATOR,
    ROWWISE_EPSILON,
)
from growvec.settings import Settings

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

_COVARIANCE_SAMPLE_SIZE = 2048
_MIN_INCREMENT = 1e-9
_PRINCIPAL_DIRECTION_COUNT = 15
"""Directions with individual weights. The others have similar curvatures, and share one."""
_CURVATURE_SCALE = 2.0
"""Both layers move to correct the same errors, which increases the effective curvature."""
_ROW_BATCH_SIZE = 512
"""Small enough for a core's private cache."""


class SparseRows(NamedTuple):
    indices: NDArray[np.int64]
    """Ascending."""
    values: Floats

    @property
    def nbytes(self) -> int:
        return self.indices.nbytes + self.values.nbytes


class RowUpdates(NamedTuple):
    """The rows that one replica changed and one replica owns."""

    rows: SparseRows
    accumulator_increments: Floats
    covariance: Floats
    """Over the unit vectors of all rows that the sender changed, weighted by their increments."""

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.accumulator_increments.nbytes + self.covariance.nbytes


class MergeStatistics(NamedTuple):
    """The input of a merge rule. The last three fields are columns with one entry for each row."""

    replica_count: int
    curvatures: Floats
    """Along each principal direction and then along the others, relative to the mean curvature."""
    replica_progress: Floats
    """A typical replica's step sizes times its mean squared gradients, summed over the round."""
    sequential_progress: Floats
    """The same sum if one machine had applied all the replicas' steps."""
    effective_replica_counts: Floats
    """The total accumulator increment divided by a typical replica's."""


MergeRule = Callable[[MergeStatistics], Floats]
"""Returns the weight of the summed update for each row and curvature."""


def compute_curvature_weights(statistics: MergeStatistics) -> Floats:
    _, curvatures, replica_progress, sequential_progress, replica_counts = statistics
    slopes = -_CURVATURE_SCALE * curvatures
    summed_fractions = replica_counts * np.expm1(replica_progress * slopes)
    weights = np.expm1(sequential_progress * slopes) / summed_fractions
    return weights.astype(np.float32, copy=False)


class ReplicatedLayer:
    """A replica's copy of one weight matrix, which tracks the rows that a round changes.

    Row r is merged by replica r % replica_count, which balances the frequently updated rows.
    """

    def __init__(
        self, rows: Floats, settings: Settings, replica_index: int, replica_count: int
    ) -> None:
        self.rows = rows
        self.replica_index = replica_index
        self._optimizer = str(settings.optimizer)
        self._vector_size = settings.vector_size
        self._replica_count = replica_count
        self._owned_rows = rows[replica_index::replica_count].copy()
        """Their values at the start of the round."""

    def begin_round(self, merged_rows: list[SparseRows]) -> None:
        """Apply each owner's result for the previous round, and record the starting state."""
        for indices, values in merged_rows:
            self.rows[indices] = values
        if merged_rows:
            indices, values = merged_rows[self.replica_index]
            self._owned_rows[indices // self._replica_count] = values
        self._initial_checksums = self._compute_checksums()
        self._initial_accumulators = self._read_accumulators(self.rows)

    def collect_updates(self) -> list[RowUpdates]:
        """Return the rows that this round has changed, grouped by owner."""
        changed = np.flatnonzero(self._compute_checksums() != self._initial_checksums)
        increments = self._compute_increments(changed)
        covariance = self._estimate_covariance(changed, increments)
        owners = changed % self._replica_count
        updates = []
        for owner in range(self._replica_count):
            selection = np.flatnonzero(owners == owner)
            rows = SparseRows(changed[selection], self.rows.take(changed[selection], 0))
            updates.append(RowUpdates(rows, increments[selection], covariance))
        return updates

    def merge_updates(
        self, updates: Sequence[RowUpdates], curvature: Floats, rate: float, merge_rule: MergeRule
    ) -> SparseRows:
        """Return the new values of the owned rows that any replica has changed."""
        row_count, column_count = self._owned_rows.shape
        directions, curvatures = _find_principal_directions(curvature, column_count)
        owned_indices = [update.rows.indices // self._replica_count for update in updates]
        increments, squared_increments = np.zeros((2, row_count))
        is_changed = np.zeros(row_count, bool)
        for indices, update in zip(owned_indices, updates, strict=True):
            increments[indices] += update.accumulator_increments
            squared_increments[indices] += np.square(update.accumulator_increments, dtype=float)
            is_changed[indices] = True
        changed = np.flatnonzero(is_changed)
        total = increments[changed]
        # The mean is weighted by the increments, so a replica that rarely used a row counts little.
        typical = squared_increments[changed] / total
        initial = self._read_accumulators(self._owned_rows)[changed]
        progress = (self._integrate_step_size(initial, each, rate) for each in (typical, total))
        columns = (column[:, None].astype(np.float32) for column in (*progress, total / typical))
        weights = merge_rule(MergeStatistics(self._replica_count, curvatures, *columns))

        merged = np.empty((len(changed), column_count), np.float32)
        merged_indices = [np.searchsorted(changed, indices) for indices in owned_indices]
        for start in range(0, len(changed), _ROW_BATCH_SIZE):
            batch = slice(start, start + _ROW_BATCH_SIZE)
            old_rows = self._owned_rows[changed[batch]]
            delta = np.zeros_like(old_rows)
            for indices, update in zip(merged_indices, updates, strict=True):
                low, high = np.searchsorted(indices, (batch.start, batch.stop))
                batch_indices = indices[low:high] - start
                delta[batch_indices] += update.rows.values[low:high] - old_rows[batch_indices]
            residual_weights = weights[batch, -1:]
            coordinates = (delta @ directions.T) * (weights[batch, :-1] - residual_weights)
            new_rows = np.matmul(coordinates, directions, out=merged[batch])
            # Accumulators are sums, so their deltas are added unweighted.
            delta[:, : self._vector_size] *= residual_weights
            new_rows += delta
            new_rows += old_rows
        return SparseRows(changed * self._replica_count + self.replica_index, merged)

    def _read_accumulators(self, rows: Floats) -> Floats:
        column = compute_row_layout(self._optimizer, self._vector_size).accumulator_column
        if self._optimizer == "adagrad":
            means: Floats = rows[:, column : column + self._vector_size].mean(axis=1)
            return means
        return rows[:, column].copy()

    def _compute_checksums(self) -> NDArray[np.uint64]:
        checksums: NDArray[np.uint64] = np.einsum("ij->i", self.rows.view(np.uint64))
        return checksums

    def _compute_increments(self, changed: NDArray[np.int64]) -> Floats:
        """Assume that accumulators too large for float32 addition grew at least like the others."""
        initial = self._initial_accumulators[changed]
        increments = self._read_accumulators(self.rows)[changed] - initial
        is_large = initial > ACCUMULATOR_PRECISION_LIMIT
        precise_total = initial[~is_large].sum()
        growth = min(increments[~is_large].sum() / precise_total, 1) if precise_total else 1
        increments[is_large] = np.maximum(increments[is_large], growth * initial[is_large])
        return increments.clip(_MIN_INCREMENT)

    def _estimate_covariance(self, changed: NDArray[np.int64], increments: Floats) -> Floats:
        """Return a matrix whose trace is 1, or 0 if no row changed."""
        if not len(changed):
            return np.zeros((self._vector_size, self._vector_size), np.float32)
        cumulative = np.cumsum(increments, dtype=float)
        spacing = cumulative[-1] / _COVARIANCE_SAMPLE_SIZE
        sample = np.searchsorted(cumulative, (np.arange(_COVARIANCE_SAMPLE_SIZE) + 0.5) * spacing)
        vectors = self.rows[changed[sample.clip(max=len(changed) - 1)], : self._vector_size]
        vectors /= np.sqrt(np.vecdot(vectors, vectors) + 1e-30)[:, None]
        return vectors.T @ vectors / _COVARIANCE_SAMPLE_SIZE

    def _integrate_step_size(self, initial: Floats, increments: Doubles, rate: float) -> Doubles:
        """Return ∫ step size · d(accumulator), from `initial` to `initial + increments`."""
        if self._optimizer == "sgd":
            return max(rate, 1e-9) * increments
        lower = np.minimum(initial, MAX_ACCUMULATOR) + ROWWISE_EPSILON
        upper = np.minimum(initial + increments, MAX_ACCUMULATOR) + ROWWISE_EPSILON
        integrals: Doubles = 2 * rate * increments / (np.sqrt(lower) + np.sqrt(upper))
        return integrals


def estimate_curvatures(
    layer_updates: Sequence[Sequence[RowUpdates]], hs: bool
) -> tuple[Floats, Floats]:
    """Return the curvature matrices, up to scale, of the input rows and of the output rows."""
    inputs, outputs = (
        np.mean([update.covariance for update in updates], axis=0) for updates in layer_updates
    )
    if not (np.isfinite(inputs).all() and np.isfinite(outputs).all()):
        raise TrainingError("training diverged: lower rate or alpha")
    if not hs:
        return outputs, inputs
    # The word vectors' common direction acts as the tree nodes' bias. Node updates are averaged
    # along it, so all word vectors would drift in that direction to compensate. These factors were
    # measured to keep the norm of the mean word vector as small as it is on one machine.
    eigenvalues, eigenvectors = np.linalg.eigh(inputs)
    bias_projection = np.outer(eigenvectors[:, -1], eigenvectors[:, -1])
    return 2 * outputs + 4 * eigenvalues[-1] * bias_projection, inputs / 2


def _find_principal_directions(curvature: Floats, column_count: int) -> tuple[Floats, Floats]:
    """Return unit directions, zero-padded to `column_count`, and `MergeStatistics.curvatures`."""
    vector_size = len(curvature)
    eigenvalues, eigenvectors = np.linalg.eigh(curvature)
    eigenvalues = eigenvalues[::-1].clip(0) * vector_size
    direction_count = min(_PRINCIPAL_DIRECTION_COUNT, vector_size - 1)
    directions = np.zeros((direction_count, column_count), np.float32)
    directions[:, :vector_size] = eigenvectors.T[::-1][:direction_count]
    curvatures = np.append(eigenvalues[:direction_count], eigenvalues[direction_count:].mean())
    return directions, curvatures.clip(1e-3).astype(np.float32)
