import numpy as np
import pytest

import reference


def compute_numeric_gradient(function, point, step=1e-6):
    gradient = np.empty_like(point)
    for index in np.ndindex(point.shape):
        delta = np.zeros_like(point)
        delta[index] = step
        gradient[index] = (function(point + delta) - function(point - delta)) / (2 * step)
    return gradient


@pytest.mark.parametrize("architecture", ["skip-gram", "mean", "sum"])
def test_compute_gradients_matches_finite_differences(architecture):
    rng = np.random.default_rng(0)
    contexts = rng.normal(size=(4, 7))
    y = rng.normal(size=(5, 7))
    signs = np.array([1, -1, -3, 1, 0])

    def compute_likelihood(contexts, y):
        return -reference.compute_loss(reference.pool_contexts(contexts, architecture), y, signs)

    dx, dy = reference.compute_gradients(reference.pool_contexts(contexts, architecture), y, signs)
    # As in word2vec, each word of a mean gets the mean's whole gradient.
    scale = len(contexts) if architecture == "mean" else 1
    expected_dx = scale * compute_numeric_gradient(lambda x: compute_likelihood(x, y), contexts)
    expected_dy = compute_numeric_gradient(lambda y: compute_likelihood(contexts, y), y)
    np.testing.assert_allclose(np.broadcast_to(dx, contexts.shape), expected_dx, atol=1e-6)
    np.testing.assert_allclose(dy, expected_dy, atol=1e-6)
