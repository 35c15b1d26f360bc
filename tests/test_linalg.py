import numpy as np
import pytest
from scipy import linalg, stats

from growvec.linalg import compute_rotation, compute_spearman, select_top_k


def test_compute_rotation_matches_scipy():
    source, target = np.random.default_rng(0).normal(size=(2, 50, 6))
    expected, _ = linalg.orthogonal_procrustes(source, target)
    np.testing.assert_allclose(compute_rotation(source, target), expected, atol=1e-9)


@pytest.mark.parametrize("count", [0, 1, 7, 300, 2000])
def test_select_top_k_matches_stable_sort(count):
    values = np.random.default_rng(0).integers(200, size=1000).astype(float)
    values[::4] = np.nan
    assert (
        select_top_k(values, count).tolist() == np.argsort(-values, kind="stable")[:count].tolist()
    )


def test_compute_spearman_matches_scipy_with_ties():
    x, y = np.random.default_rng(0).integers(5, size=(2, 40))
    resamples = np.random.default_rng(1).integers(40, size=(3, 30))
    expected = [stats.spearmanr(x[items], y[items]).statistic for items in resamples]
    assert compute_spearman(x, y, resamples) == pytest.approx(expected)
    assert compute_spearman(x, y, resamples[0]) == pytest.approx(expected[0])
