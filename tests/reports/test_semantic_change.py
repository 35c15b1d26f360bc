import numpy as np
import pytest

from growvec.reports.semantic_change import estimate_new_uses


@pytest.mark.parametrize("decay", [1, 0.9, 0.31])
def test_estimate_new_uses_with_decayed_counts(decay):
    before = 100_000 // np.arange(1, 2001)
    uses = np.where(np.arange(2000) % 7 == 6, 0, 5 + before // 10)
    after = (decay * before).round().astype(np.int64) + uses
    after[-1] = uses[-1] = 5  # Evicted, and counted again from 0.
    actual = estimate_new_uses(before, after)
    np.testing.assert_array_equal(actual == 0, uses == 0)
    np.testing.assert_allclose(actual, uses, rtol=0.01, atol=1)
