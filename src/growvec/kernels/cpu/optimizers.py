"""Update rows with SGD, row-wise AdaGrad or AdaGrad."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from growvec.arrays import FLOAT_BYTES, round_up
from growvec.kernels.cpu import simd
from growvec.kernels.cpu.row_operations import accumulate_rows
from growvec.kernels.cpu.simd import LANE_COUNT, REGISTER_BYTES, load_register, store_register
from growvec.kernels.cpu.workspace import SCRATCH, ZERO, Workspace
from growvec.kernels.jit import compile_inline
from growvec.kernels.parameters import (
    ADAGRAD_EPSILON,
    CONVERGED_ACCUMULATOR,
    MAX_ACCUMULATOR,
    MAX_SGD_GAIN,
    ROWWISE_EPSILON,
    StepParameters,
)
from growvec.kernels.primitives import as_unsigned, get_address, read_float, write_float

_SGD, _ROWWISE, _ADAGRAD = range(3)
_OPTIMIZER_CODES = {"sgd": _SGD, "rowwise": _ROWWISE, "adagrad": _ADAGRAD}
_LANE_MASKS = np.tri(LANE_COUNT, dtype=np.float32)


class KernelStep(NamedTuple):
    """`StepParameters` in the form that the compiled loop uses. Offsets and sizes are in bytes."""

    optimizer: int
    rate: np.float32
    converged_rate_scale: np.float32
    inverse_vector_size: np.float32
    accumulator_offset: int
    row_stride: int
    mask_address: int
    """Points to a register with 1 in the lanes of a vector's last elements, and 0 after them."""
    vector_bytes: int
    """The size of a vector, rounded up to whole registers."""
    width: Any = None
    """`vector_bytes` as a `VectorWidth`, which exists only in compiled code."""


@lru_cache
def create_kernel_step(step: StepParameters) -> KernelStep:
    return KernelStep(
        optimizer=_OPTIMIZER_CODES[step.optimizer],
        rate=np.float32(step.rate),
        converged_rate_scale=np.float32(step.converged_rate_scale),
        inverse_vector_size=np.float32(1 / step.vector_size),
        accumulator_offset=step.layout.accumulator_column * FLOAT_BYTES,
        row_stride=step.layout.column_count * FLOAT_BYTES,
        mask_address=_LANE_MASKS[(step.vector_size - 1) % LANE_COUNT].ctypes.data,
        vector_bytes=round_up(step.vector_size * FLOAT_BYTES, REGISTER_BYTES),
    )


@compile_inline
def _compute_rate(step: KernelStep, accumulator: Any) -> tuple[Any, Any]:
    """Return the numerator and denominator of a rate that decays to rate · converged_rate_scale."""
    numerator = step.rate * (CONVERGED_ACCUMULATOR + step.converged_rate_scale * accumulator)
    return numerator, CONVERGED_ACCUMULATOR + accumulator


@compile_inline
def _cap_accumulator(accumulator: Any, squared_gradient: Any) -> Any:
    """Limit `accumulator` to MAX_ACCUMULATOR, or to `squared_gradient` if that is greater.

    AdaGrad's step is rate · g / √A. Since A includes g², that is at most `rate`. A cap below g²
    would remove this bound: a large gradient would cause a large step, and that a larger gradient.
    """
    return simd.minimum(accumulator, simd.maximum(squared_gradient, MAX_ACCUMULATOR))


@compile_inline
def compute_step_sizes(step: KernelStep, accumulators: Any, mean_squares: Any) -> Any:
    """Compute one row's step size per lane. `accumulators` already includes `mean_squares`."""
    numerator, denominator = _compute_rate(step, accumulators)
    if step.optimizer == _SGD:
        min_denominator = numerator * mean_squares / (MAX_SGD_GAIN * step.inverse_vector_size)
        return numerator / simd.maximum(denominator, min_denominator)
    root = simd.sqrt(_cap_accumulator(accumulators, mean_squares) + ROWWISE_EPSILON)
    return numerator / (denominator * root)


@compile_inline
def prepare_steps(step: KernelStep, workspace: Workspace, rows: Any, count: int) -> None:
    """Add `workspace.mean_squares` to the accumulators of `rows`, and fill `workspace.step_sizes`.

    A step size has the latency of a square root and a division, so all are computed together.
    """
    if step.optimizer == _ADAGRAD:
        return
    for k in range(count):
        address = rows[as_unsigned(k)] + step.accumulator_offset
        accumulator = read_float(address) + workspace.mean_squares[as_unsigned(k)]
        workspace.accumulators[as_unsigned(k)] = accumulator
        write_float(address, accumulator)
    for k in range(0, count, LANE_COUNT):
        accumulators = load_register(workspace.accumulators, k)
        sizes = compute_step_sizes(step, accumulators, load_register(workspace.mean_squares, k))
        store_register(workspace.step_sizes, k, sizes)


@compile_inline
def _apply_adagrad(step: KernelStep, row: int, gradient: int, rate_scale: Any) -> None:
    """Update each element with its own accumulator. `row` and `gradient` are addresses."""
    for offset in range(0, step.vector_bytes, REGISTER_BYTES):
        g = load_register(gradient, offset)
        accumulators = load_register(row, step.accumulator_offset + offset) + g * g
        store_register(row, step.accumulator_offset + offset, accumulators)
        numerator, denominator = _compute_rate(step, accumulators)
        root = simd.sqrt(_cap_accumulator(accumulators, g * g) + ADAGRAD_EPSILON)
        step_sizes = rate_scale * numerator / (denominator * root)
        store_register(row, offset, load_register(row, offset) + step_sizes * g)


@compile_inline
def update_row(
    step: KernelStep,
    workspace: Workspace,
    row: int,
    step_index: int,
    terms: tuple[int, int, int, int],
    gradient_scale: Any,
    rate_scale: Any,
) -> None:
    """Apply a prepared step times `rate_scale`. The gradient is `gradient_scale` · Σ `terms`."""
    rows, count, coefficients, stride = terms
    if step.optimizer == _ADAGRAD:
        out, zero = get_address(workspace.vectors[SCRATCH]), get_address(workspace.vectors[ZERO])
        accumulate_rows(step.width, out, zero, rows, count, coefficients, stride, gradient_scale)
        _apply_adagrad(step, row, out, rate_scale)
    else:
        scale = gradient_scale * rate_scale * workspace.step_sizes[as_unsigned(step_index)]
        accumulate_rows(step.width, row, row, rows, count, coefficients, stride, scale)
