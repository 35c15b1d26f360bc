"""The gradient step of all four modes, on groups of a few input rows X and a few output rows Y.

Each pair (i, j) in a group represents w_ij logistic predictions of one label, with the
log-likelihood w_ij · ln σ(±x_i·y_j). Its derivative with respect to the score x_i·y_j is
G_ij = w_ij · (label_j - σ(x_i·y_j)), so the gradients are

    dX = G Y        dY = Gᵀ X

A batch runs each stage for all of its groups before the next stage, because one small group would
stall the processor on each result. Y is updated immediately, and X at the end of the block.
"""

import math
from typing import Any

import numpy as np

from growvec.arrays import FLOAT_BYTES
from growvec.kernels.cpu import simd
from growvec.kernels.cpu.optimizers import KernelStep, prepare_steps, update_row
from growvec.kernels.cpu.row_operations import accumulate_rows, compute_dot_products
from growvec.kernels.cpu.simd import LANE_COUNT, REGISTER_BYTES, load_register, store_register
from growvec.kernels.cpu.workspace import INPUT, OUTPUT, PAIR, GroupBatch, Workspace
from growvec.kernels.jit import compile_inline
from growvec.kernels.primitives import as_unsigned, get_address, get_element_address

_LN2 = math.log(2)
_SIGMOID_SATURATION = 9.9436
"""The score at which the approximate sigmoid reaches 1. The exact value there is 0.99995."""
_MIN_EXPONENT = -18.0
"""Below this a loss is under 1e-8. Smaller values would produce slow subnormal floats."""


@compile_inline
def _approximate_exp(x: Any) -> Any:
    """Use e^x = 2^n e^r with n = round(x / ln 2). Then |r| < 0.35, so six Taylor terms suffice."""
    x = simd.maximum(x, _MIN_EXPONENT)
    n = simd.rint(x * (1 / _LN2))
    r = x - n * _LN2
    r2 = r * r
    return simd.exp2(n) * ((1 + r) + r2 * ((1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))))


@compile_inline
def _compute_errors(signs: Any, scores: Any) -> Any:
    """Return weight · (label - σ(score)), where a sign is weight for label 1 and -weight for 0.

    σ(s) = (1 + tanh(s / 2)) / 2, so this is (sign - weight · tanh(s / 2)) / 2. Lambert's continued
    fraction for tanh, truncated after seven terms, is within 1e-4 until it reaches 1.
    """
    s = simd.minimum(simd.maximum(scores, -_SIGMOID_SATURATION), _SIGMOID_SATURATION)
    u = s * s
    numerator = (135135 / 4 + u * (17325 / 16)) + u * u * (378 / 64 + u * (1 / 256))
    denominator = (135135 + u * (62370 / 4)) + u * u * (3150 / 16 + u * (28 / 64))
    return signs * 0.5 - simd.absolute(signs) * s * numerator / denominator


@compile_inline
def _compute_losses(signs: Any, scores: Any) -> Any:
    """Return -weight · ln σ(±score), where -ln σ(z) = max(-z, 0) + ln(1 + e) with e = exp(-|z|).

    ln(1 + e) = 2 atanh(u) for u = e / (2 + e) ≤ 1/3, where the series u + u³/3 + … converges fast.
    """
    e = _approximate_exp(0 - simd.absolute(scores))
    u = e / (2 + e)
    u2 = u * u
    series = 2 + u2 * (2 / 3 + u2 * (2 / 5 + u2 * (2 / 7 + u2 * (2 / 9))))
    return simd.maximum(0 - signs * scores, 0) + simd.absolute(signs) * u * series


@compile_inline
def get_group_start(batch: GroupBatch, group: int) -> tuple[int, int, int]:
    start = batch.offsets[as_unsigned(group)]
    return start[INPUT], start[OUTPUT], start[PAIR]


@compile_inline
def _get_group_extent(batch: GroupBatch, group: int) -> tuple[int, int, int, int, int]:
    """Return a group's first input, output and pair, and its input count and output count."""
    first_input, first_output, first_pair = get_group_start(batch, group)
    end = batch.offsets[as_unsigned(group + 1)]
    return (
        first_input,
        first_output,
        first_pair,
        end[INPUT] - first_input,
        end[OUTPUT] - first_output,
    )


@compile_inline
def add_group(step: KernelStep, workspace: Workspace, group: int, shape: tuple[int, int]) -> bool:
    """Append the group that was just built and start its dot products, unless it has no outputs."""
    batch = workspace.batch
    input_count, output_count = shape
    first_input, first_output, first_pair = get_group_start(batch, group)
    if not output_count:
        return False
    for i in range(input_count):
        row = batch.input_rows[as_unsigned(first_input + i)]
        outputs = get_element_address(batch.output_rows, first_output)
        out = get_address(workspace.products) + REGISTER_BYTES * (first_pair + i * output_count)
        compute_dot_products(step.width, row, outputs, output_count, out)
    end = batch.offsets[as_unsigned(group + 1)]
    end[INPUT], end[OUTPUT] = first_input + input_count, first_output + output_count
    end[PAIR] = first_pair + input_count * output_count
    return True


@compile_inline
def score_batch(
    workspace: Workspace, group_count: int, input_scale: Any, compute_loss: bool
) -> Any:
    """Write G to `batch.errors`. Return the loss per lane if `compute_loss`, or else zeros."""
    batch = workspace.batch
    loss = simd.splat_scalar(0)
    pair_count = batch.offsets[as_unsigned(group_count), PAIR]
    store_register(batch.signs, pair_count, simd.splat_scalar(0))
    for pair in range(0, pair_count, LANE_COUNT):
        products = simd.reduce_registers(workspace.products, pair)
        store_register(batch.errors, pair, input_scale * products)
    for pair in range(0, pair_count, LANE_COUNT):
        signs, scores = load_register(batch.signs, pair), load_register(batch.errors, pair)
        store_register(batch.errors, pair, _compute_errors(signs, scores))
        if compute_loss:
            loss += _compute_losses(signs, scores)
    return loss


@compile_inline
def apply_gradients(
    step: KernelStep, workspace: Workspace, group_count: int, input_scale: Any
) -> None:
    """Accumulate dX and update Y, from the G that `score_batch` wrote."""
    batch, block = workspace.batch, workspace.block
    # Pair (i, j) gives y_j the gradient G_ij x_i. Summing their mean squares determines y_j's step
    # size before its gradient exists, so Y needs only one pass.
    for group in range(group_count):
        first_input, first_output, first_pair, x_count, y_count = _get_group_extent(batch, group)
        for j in range(0, y_count, LANE_COUNT):
            squares = simd.splat_scalar(0)
            for i in range(x_count):
                errors = load_register(batch.errors, first_pair + i * y_count + j)
                x = batch.input_indices[as_unsigned(first_input + i)]
                squares += errors * errors * block.mean_squares[as_unsigned(x)]
            scaled_squares = squares * (input_scale * input_scale)
            store_register(workspace.mean_squares, first_output + j, scaled_squares)
    prepare_steps(
        step, workspace, batch.output_rows, batch.offsets[as_unsigned(group_count), OUTPUT]
    )
    for group in range(group_count):
        first_input, first_output, first_pair, x_count, y_count = _get_group_extent(batch, group)
        outputs = get_element_address(batch.output_rows, first_output)
        for i in range(x_count):
            x = batch.input_indices[as_unsigned(first_input + i)]
            error_row = get_element_address(batch.errors, first_pair + i * y_count)
            buffer = get_address(block.gradient_buffers) + step.vector_bytes * x
            base = block.gradients[as_unsigned(x)]
            accumulate_rows(step.width, buffer, base, outputs, y_count, error_row, FLOAT_BYTES, 1)
            block.gradients[as_unsigned(x)] = buffer
    for group in range(group_count):
        first_input, first_output, first_pair, x_count, y_count = _get_group_extent(batch, group)
        inputs = get_element_address(batch.input_rows, first_input)
        for j in range(y_count):
            error_column = get_element_address(batch.errors, first_pair + j)
            terms = inputs, x_count, error_column, FLOAT_BYTES * y_count
            row = batch.output_rows[as_unsigned(first_output + j)]
            update_row(step, workspace, row, first_output + j, terms, input_scale, np.float32(1))
