"""Predict a new word's vector in the pretrained space from its contexts.

The original objective and output layer are unknown, but each pretrained word is a regression
sample: it has contexts in the new text and a known vector. The fitted linear map then applies to
any word. This is "à la carte" embedding (Khodak et al., ACL 2018), on normalized vectors.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.linalg import Vectors, compute_norms, normalize_rows, select_top_k
from growvec.training.heuristics import PRETRAINED


class ContextStatistics(NamedTuple):
    sums: Vectors
    """For each word, the weighted sum of the normalized vectors of its pretrained contexts."""
    total_weights: Vectors
    use_counts: Vectors

    def compute_means(self) -> Vectors:
        means: Vectors = self.sums / self.total_weights.clip(1e-30)[:, None]
        return means


class ContextProjection:
    """Let d be a word's mean context minus the samples' mean. Its predicted direction is that of

    mean_target + context_direction_weight · normalize(d) + normalize(d · whitening) · coefficients.
    """

    def __init__(self, packed: Vectors) -> None:
        self.packed = packed
        vector_size = packed.shape[1] - 1
        self._whitening = packed[:vector_size, :-1]
        self._coefficients = packed[vector_size:-2, :-1]
        self._mean_context, self._mean_target = packed[-2:, :-1]
        self._mean_weight_per_use, self.mean_norm = packed[-2:, -1].tolist()

    def create_unfitted_copy(self) -> "ContextProjection":
        """Return an unfitted projection with the same `mean_norm`."""
        packed = np.zeros_like(self.packed)
        packed[-1, -1] = self.mean_norm
        return ContextProjection(packed)

    def predict_directions(self, statistics: ContextStatistics) -> tuple[Vectors, Vectors]:
        """Return each word's unit vector, and a confidence from 0 to 1."""
        baseline, features = self._compute_terms(statistics)
        weight_per_use = PRETRAINED.full_confidence_fraction * self._mean_weight_per_use
        required = np.minimum(weight_per_use * statistics.use_counts, PRETRAINED.max_context_weight)
        weights = statistics.total_weights
        confidence = weights / np.maximum(weights, required).clip(1e-30)
        return normalize_rows(baseline + features @ self._coefficients), confidence

    def _compute_terms(self, statistics: ContextStatistics) -> tuple[Vectors, Vectors]:
        centered = statistics.compute_means() - self._mean_context
        direction_term = PRETRAINED.context_direction_weight * normalize_rows(centered)
        return self._mean_target + direction_term, normalize_rows(centered @ self._whitening)

    def fit_regression(
        self, statistics: ContextStatistics, anchor_vectors: Vectors, counts: NDArray[np.int64]
    ) -> "ContextProjection":
        """Return a projection fitted to these words, or `self` if none is a usable sample."""
        weights = np.minimum(counts / PRETRAINED.full_weight_count, 1)
        weights *= np.minimum(statistics.use_counts / PRETRAINED.full_weight_uses, 1)
        weights[~(anchor_vectors.any(axis=1) & (statistics.total_weights > 0))] = 0
        sample_count = min(int(np.count_nonzero(weights)), PRETRAINED.max_regression_samples)
        samples = select_top_k(weights, sample_count)
        if not len(samples):
            return self
        weights = weights[samples].astype(np.float32)
        anchor_vectors = anchor_vectors[samples]
        statistics = ContextStatistics(*(column[samples] for column in statistics))

        packed = np.zeros_like(self.packed)
        weights_per_use = statistics.total_weights / statistics.use_counts
        packed[-2, -1] = np.average(weights_per_use, weights=weights)
        packed[-1, -1] = np.average(compute_norms(anchor_vectors), weights=weights)
        fitted = ContextProjection(packed)
        means = statistics.compute_means()
        targets = normalize_rows(anchor_vectors)
        penalty = PRETRAINED.ridge_penalty
        fractions = weights / (weights.sum() + penalty)
        fitted._mean_context[:] = fractions @ means
        fitted._mean_target[:] = fractions @ targets

        root_weights = np.sqrt(weights)[:, None]
        deviations = root_weights * (means - fitted._mean_context)
        variances, axes = np.linalg.eigh((deviations.T @ deviations).astype(np.float64))
        min_variance = variances.sum() * penalty / (weights.sum() + penalty) + 1e-12
        fitted._whitening[:] = axes / np.sqrt(variances.clip(0) + min_variance)

        baseline, features = fitted._compute_terms(statistics)
        features = root_weights * features
        residuals = root_weights * (targets - baseline)
        gram = features.T @ features + penalty * np.eye(features.shape[1])
        fitted._coefficients[:] = np.linalg.solve(gram, features.T @ residuals)
        return fitted
