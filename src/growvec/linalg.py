"""Norms, cosines, top-k search, Procrustes alignment and rank correlation on plain arrays."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
Rows = NDArray[np.intp]
_FLOAT_BATCH_SIZE = 1 << 16
_ROW_BATCH_SIZE = 1024
_QUERY_BATCH_SIZE = 1024
_MAX_GROUP_MAXIMA = 1 << 24


def compute_norms(vectors: Vectors) -> Vectors:
    """Return each row's L2 norm, clipped above 0 so that a zero vector's cosines are 0."""
    norms: Vectors = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return np.maximum(norms, np.finfo(np.float32).tiny)


def normalize_rows(vectors: Vectors) -> Vectors:
    return vectors / compute_norms(vectors)[..., None]


def compute_cosines(first: Vectors, second: Vectors) -> Vectors:
    """Return the cosine of each pair of corresponding rows."""
    cosines: Vectors = np.einsum("...i,...i->...", normalize_rows(first), normalize_rows(second))
    return cosines


def compute_batched_cosines(queries: Vectors, matrix: Vectors, rows: Rows) -> Vectors:
    """Return the cosines of `queries` to `matrix[rows]`, which another thread may be writing.

    Each row is read once, into a copy, so its norm and its dot product use the same values.
    """
    step = 1 + _FLOAT_BATCH_SIZE // matrix.shape[1]
    queries = normalize_rows(queries)
    batches = (matrix[rows[start : start + step]] for start in range(0, len(rows) or 1, step))
    return np.concatenate([queries @ batch.T / compute_norms(batch) for batch in batches], axis=-1)


def select_top_k(values: NDArray[Any], count: int) -> Rows:
    """Return the indices of the `count` largest values, descending. Ties keep index order."""
    # The top of a sample gives a lower bound that filters out most values in one pass.
    sample = values[:: 1 + math.isqrt(len(values) // (1 + count)) // 2]
    lower_bound = -np.partition(-sample, count)[count] if count < len(sample) else -np.inf
    indices = np.flatnonzero(~(values < lower_bound))
    return indices[np.argsort(-values[indices], kind="stable")[:count]]


def iter_shortlists(
    matrix: Vectors, candidates: Rows, queries: Vectors, count: int
) -> Iterator[Rows]:
    """Yield, per query, an ordered subset of `candidates` that contains its `count` nearest rows.

    A top-k selection over all of a query's cosines would cost more than computing them, so rows
    are grouped and only each group's maximum is kept. The top k rows are in the top k groups,
    because k groups that outrank a row's group contain k rows that outrank that row.
    """
    # A search scans n / group_size maxima, then count × group_size rows at a higher cost each.
    group_size = 1 + math.isqrt(len(candidates) // (16 * count))
    group_count = -(-len(candidates) // group_size)
    step = min(_QUERY_BATCH_SIZE, 1 + _MAX_GROUP_MAXIMA // (1 + group_count))
    padded = candidates.take(np.arange(group_count * group_size), mode="clip")
    groups = padded.reshape(group_count, group_size)
    for start in range(0, len(queries), step):
        for maxima in _compute_group_maxima(matrix, groups, queries[start : start + step]):
            top_groups = np.sort(select_top_k(maxima, count))
            indices = (top_groups[:, None] * group_size + np.arange(group_size)).ravel()
            yield candidates[indices[indices < len(candidates)]]


def _compute_group_maxima(matrix: Vectors, groups: Rows, queries: Vectors) -> Vectors:
    """Return each query's largest dot product with the normalized rows of each group."""
    maxima = np.empty((len(queries), len(groups)), np.float32)
    step = 1 + _ROW_BATCH_SIZE // groups.shape[1]
    for start in range(0, len(groups), step):
        batch = groups[start : start + step]
        products = normalize_rows(matrix[batch.ravel()]) @ queries.T
        maxima[:, start : start + step] = np.fmax.reduce(products.reshape(*batch.shape, -1), 1).T
    return maxima


def compute_rotation(source: Vectors, target: Vectors) -> Vectors:
    """Return the orthogonal R that minimizes ‖source R − target‖ (Procrustes).

    That R maximizes tr(Rᵀ M), where M = sourceᵀ target = U S Vᵀ. The trace equals
    tr(Vᵀ Rᵀ U S), and is largest when the orthogonal Vᵀ Rᵀ U is I. So R = U Vᵀ.
    """
    u, _, vt = np.linalg.svd(source.T @ target, full_matrices=False)
    rotation: Vectors = u @ vt
    return rotation


def compute_spearman(first: NDArray[Any], second: NDArray[Any], items: Rows) -> Any:
    """Return the rank correlation over each row of indices in `items`; NaN for a constant input."""
    x, y = _compute_centered_ranks(first, items), _compute_centered_ranks(second, items)
    with np.errstate(invalid="ignore"):
        return np.vecdot(x, y) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y))


def _compute_centered_ranks(values: NDArray[Any], items: Rows) -> Any:
    """Rank by counting: resamples repeat the same values, so one sort serves all of them.

    Of n items, the k that equal a value and have b below them share the rank b + (k + 1) / 2,
    and the mean rank is (n + 1) / 2.
    """
    distinct, codes = np.unique(values, return_inverse=True)
    rows = np.atleast_2d(items)
    bins = codes[rows] + len(distinct) * np.arange(len(rows))[:, None]
    counts = np.bincount(bins.ravel(), minlength=len(rows) * len(distinct)).reshape(len(rows), -1)
    ranks = counts.cumsum(axis=1) - (counts + rows.shape[1]) / 2
    return ranks.take(bins).reshape(items.shape)
