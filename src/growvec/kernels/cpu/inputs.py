"""Gather, pool and update the input rows of a block of consecutive windows.

A word is a context in several of the windows. Its gradients are summed and applied once at the end
of the block, which avoids most of the steps and most of the writes that other threads observe.
"""

from typing import Any

import numpy as np

from growvec.kernels.cpu.groups import add_contexts
from growvec.kernels.cpu.optimizers import KernelStep, prepare_steps, update_row
from growvec.kernels.cpu.row_cache import get_input_address
from growvec.kernels.cpu.row_operations import accumulate_rows, compute_dot_products
from growvec.kernels.cpu.simd import LANE_COUNT, REGISTER_BYTES, reduce_registers, store_register
from growvec.kernels.cpu.workspace import (
    MAX_BLOCK_WINDOWS,
    MAX_GROUP_WINDOWS,
    ONE,
    POOLED,
    WINDOW,
    ZERO,
    Workspace,
)
from growvec.kernels.jit import compile_inline
from growvec.kernels.parameters import CBOW_MEAN, Weights
from growvec.kernels.primitives import as_unsigned, get_address, get_element_address
from growvec.kernels.windows import CENTER, START, STOP, Windows

BlockExtent = tuple[int, int, Any, Any]
"""A block's first window, its window count, and the start and stop of its word positions."""

_FIRST_WORD = MAX_BLOCK_WINDOWS
"""The input index of a block's first word."""
_GROUPS_PER_BLOCK = MAX_BLOCK_WINDOWS // MAX_GROUP_WINDOWS


@compile_inline
def find_block_extent(workspace: Workspace, spans: Any, first_window: int) -> BlockExtent:
    start = np.int64(spans[as_unsigned(first_window), START])
    stop = np.int64(spans[as_unsigned(first_window), STOP])
    window_count = 1
    while window_count < min(MAX_BLOCK_WINDOWS, len(spans) - first_window):
        span = spans[as_unsigned(first_window + window_count)]
        new_start, new_stop = min(start, span[START]), max(stop, span[STOP])
        if _FIRST_WORD + new_stop - new_start > len(workspace.block.rows):
            break
        start, stop = new_start, new_stop
        window_count += 1
    return first_window, window_count, start, stop


@compile_inline
def _compute_mean_squares(
    step: KernelStep, workspace: Workspace, rows: Any, start: int, count: int, out: Any
) -> None:
    for k in range(count):
        row = rows[as_unsigned(start + k)]
        product = get_address(workspace.products) + REGISTER_BYTES * k
        compute_dot_products(step.width, row, get_element_address(rows, start + k), 1, product)
    for k in range(0, count, LANE_COUNT):
        squared_norms = reduce_registers(workspace.products, k)
        store_register(out, start + k, squared_norms * step.inverse_vector_size)


@compile_inline
def _pool_contexts(step: KernelStep, workspace: Workspace, k: int, use_mean: bool) -> None:
    """Replace the contexts of the block's window `k` with CBOW's single pooled input."""
    block, batch = workspace.block, workspace.batch
    span = block.spans[as_unsigned(k)]
    zero, one = get_address(workspace.vectors[ZERO]), get_address(workspace.vectors[ONE])
    count = add_contexts(workspace, span, 0)
    pooled = get_address(workspace.vectors[as_unsigned(POOLED + k)])
    scale = np.float32(1) / np.float32(count if use_mean else 1)
    accumulate_rows(step.width, pooled, zero, get_address(batch.input_rows), count, one, 0, scale)
    for i in range(count):
        x = as_unsigned(batch.input_indices[as_unsigned(i)])
        gradient = get_address(block.gradient_buffers[as_unsigned(k)])
        block.pool_gradients[x, as_unsigned(block.pool_counts[x])] = gradient
        block.pool_counts[x] += 1
    block.rows[as_unsigned(k)], block.gradients[as_unsigned(k)] = pooled, zero
    # With its center after its only context, a window overlaps the next, so they can share a group.
    span[START], span[CENTER], span[STOP] = k, k + 1, k + 2


@compile_inline
def gather_inputs(
    weights: Weights,
    step: KernelStep,
    workspace: Workspace,
    windows: Windows,
    extent: BlockExtent,
    is_cbow: bool,
    shares_negatives: bool,
) -> int:
    """Fill `workspace.block` with the windows in `extent`. Return their prediction count."""
    block = workspace.block
    first_window, window_count, start, stop = extent
    prediction_count = 0
    for x in range(_FIRST_WORD, _FIRST_WORD + stop - start):
        word = windows.words[as_unsigned(start + x - _FIRST_WORD)]
        block.rows[as_unsigned(x)] = get_input_address(weights, step, workspace, word)
        block.gradients[as_unsigned(x)] = get_address(workspace.vectors[ZERO])
        block.pool_counts[as_unsigned(x)] = 0
    # Pooled contexts gain nothing from having words in common. So windows that share negatives are
    # chosen far apart, and each word gets different negatives in each of its windows.
    is_strided = is_cbow and shares_negatives and window_count == MAX_BLOCK_WINDOWS
    for k in range(window_count):
        strided_k = k % MAX_GROUP_WINDOWS * _GROUPS_PER_BLOCK + k // MAX_GROUP_WINDOWS
        window_index = first_window + (strided_k if is_strided else k)
        span, source = block.spans[as_unsigned(k)], windows.spans[as_unsigned(window_index)]
        shift = _FIRST_WORD - start
        span[START], span[CENTER] = source[START] + shift, source[CENTER] + shift
        span[STOP], span[WINDOW] = source[STOP] + shift, window_index
        if is_cbow:
            _pool_contexts(step, workspace, k, weights.architecture == CBOW_MEAN)
        prediction_count += span[STOP] - span[START] - 1
    first_input, input_count = (0, window_count) if is_cbow else (_FIRST_WORD, stop - start)
    _compute_mean_squares(step, workspace, block.rows, first_input, input_count, block.mean_squares)
    return prediction_count


@compile_inline
def update_inputs(
    weights: Weights,
    step: KernelStep,
    workspace: Workspace,
    windows: Windows,
    extent: BlockExtent,
    is_cbow: bool,
) -> None:
    """Apply the accumulated gradients to the block's words.

    In CBOW each word gets the whole gradient of each pooled context that contains it. For a sum
    that is the exact gradient. For a mean it is the context count times the exact one, as in
    word2vec, so that learning rates are comparable.
    """
    block = workspace.block
    _, window_count, start, stop = extent
    rate_scales = windows.input_rate_scales
    row_count = 0
    zero, one = get_address(workspace.vectors[ZERO]), get_address(workspace.vectors[ONE])
    for k in range(window_count if is_cbow else 0):
        if block.gradients[as_unsigned(k)] == zero:  # It had no targets, so its buffer is stale.
            block.gradient_buffers[as_unsigned(k)] = 0
    for k in range(stop - start):
        x = as_unsigned(_FIRST_WORD + k)
        word = as_unsigned(windows.words[as_unsigned(start + k)])
        rate_scale = rate_scales[word] if len(rate_scales) else np.float32(1)
        gradient = block.gradients[x]
        if is_cbow and block.pool_counts[x]:
            gradient = get_address(block.gradient_buffers[x])
            addends = get_address(block.pool_gradients[x])
            accumulate_rows(step.width, gradient, zero, addends, block.pool_counts[x], one, 0, 1)
        block.rows[as_unsigned(row_count)] = block.rows[x]
        block.gradients[as_unsigned(row_count)] = gradient
        block.rate_scales[as_unsigned(row_count)] = rate_scale / weights.input_scale
        row_count += (rate_scale > 0) & (gradient != zero)
    _compute_mean_squares(step, workspace, block.gradients, 0, row_count, workspace.mean_squares)
    prepare_steps(step, workspace, block.rows, row_count)
    for k in range(row_count):
        terms = get_element_address(block.gradients, k), 1, one, 0
        row = block.rows[as_unsigned(k)]
        update_row(step, workspace, row, k, terms, np.float32(1), block.rate_scales[as_unsigned(k)])
