"""The weights and optimizer parameters that every backend receives."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.arrays import RowLayout, compute_row_layout
from growvec.kernels.jit import compile_kernel
from growvec.kernels.sampling import Targets

SKIP_GRAM, CBOW_MEAN, CBOW_SUM = range(3)

ROWWISE_EPSILON = 0.01
ADAGRAD_EPSILON = 1e-8
MAX_ACCUMULATOR = 1e6
"""AdaGrad never divides the rate by more than 1000, so that an old model can still be trained."""
ACCUMULATOR_PRECISION_LIMIT = 1 << 16
"""Above this value, rounding discards much of what a window adds to an accumulator."""
CONVERGED_ACCUMULATOR = 30.0
"""Approximately the accumulator of a word after 100 occurrences."""
MAX_SGD_GAIN = 4.0
"""SGD's bound on step · |gradient|², the expected log-likelihood gain of a step.

A step in word2vec follows one prediction. A step here sums a window's predictions, and with a wide
window that sum would overshoot and diverge.
"""


class Weights(NamedTuple):
    inputs: NDArray[np.float32]
    outputs: NDArray[np.float32]
    architecture: int
    targets: Targets
    input_scale: np.float32 = np.float32(1)
    """Training treats input vectors as their stored values times this factor."""


class StepParameters(NamedTuple):
    optimizer: str
    rate: float
    vector_size: int
    converged_rate_scale: float = 1.0
    """The factor on `rate` for rows whose accumulators are well above CONVERGED_ACCUMULATOR."""

    @property
    def layout(self) -> RowLayout:
        return compute_row_layout(self.optimizer, self.vector_size)


@compile_kernel
def scale_rows(
    layer: NDArray[np.float32],
    rows: NDArray[np.int64],
    vector_size: int,
    vector_scales: NDArray[np.float64],
    accumulator_scales: NDArray[np.float64],
) -> None:
    for i, row in enumerate(rows):
        for k in range(layer.shape[1]):
            scale = vector_scales[i] if k < vector_size else accumulator_scales[i]
            layer[row, k] *= np.float32(scale)
