"""The training loop: windows in blocks, and each block's groups in batches."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from growvec.kernels.cpu import groups, row_cache
from growvec.kernels.cpu.gradients import add_group, apply_gradients, score_batch
from growvec.kernels.cpu.inputs import BlockExtent, find_block_extent, gather_inputs, update_inputs
from growvec.kernels.cpu.optimizers import KernelStep, create_kernel_step
from growvec.kernels.cpu.row_operations import create_vector_width
from growvec.kernels.cpu.simd import REGISTER_BYTES, splat_scalar, sum_lanes
from growvec.kernels.cpu.workspace import MIN_BATCH_PAIRS, PAIR, Workspace
from growvec.kernels.jit import compile_inline, compile_kernel
from growvec.kernels.parameters import SKIP_GRAM, StepParameters, Weights
from growvec.kernels.primitives import as_unsigned
from growvec.kernels.sampling import get_negative_offset, get_target_codes, sample_negatives
from growvec.kernels.windows import Windows


def train_windows(
    weights: Weights,
    step: StepParameters,
    windows: Windows,
    seed: int,
    compute_loss: bool,
    workspace: Workspace,
) -> tuple[float, int]:
    """Train on `windows`. Return the summed loss (0 unless `compute_loss`) and prediction count.

    A `step.rate` of zero leaves the weights unchanged, and a negative rate reverses the gradients.
    """
    if not len(windows.spans):
        return 0.0, 0
    kernel_step = create_kernel_step(step)
    kernel = _specialize_kernel(kernel_step.vector_bytes, weights.architecture != SKIP_GRAM)
    negatives = sample_negatives(weights.targets, windows, seed)
    return kernel(weights, kernel_step, windows, negatives, compute_loss, workspace)


@cache
def _specialize_kernel(vector_bytes: int, is_cbow: bool) -> Callable[..., tuple[float, int]]:
    """Compile with a constant `vector_bytes`, so that the loops over a vector are unrolled."""
    register_count = vector_bytes // REGISTER_BYTES

    def train_blocks(
        weights: Weights,
        generic_step: KernelStep,
        windows: Windows,
        negatives: NDArray[np.int32],
        compute_loss: bool,
        workspace: Workspace,
    ) -> tuple[float, int]:
        width = create_vector_width(register_count, generic_step.mask_address)
        step = KernelStep(*generic_step[:-2], vector_bytes, width)
        window_index = round_end = group_index = prediction_count = 0
        loss = 0.0
        while True:
            is_job_boundary = window_index == 0 or window_index == len(windows.spans)
            if is_job_boundary or window_index >= round_end:
                row_cache.synchronize_cached_rows(weights, step, workspace, is_job_boundary)
                round_end = window_index + row_cache.ROUND_WINDOWS
            if window_index == len(windows.spans):
                return loss, prediction_count
            extent = find_block_extent(workspace, windows.spans, window_index)
            prediction_count += gather_inputs(
                weights, step, workspace, windows, extent, is_cbow, len(negatives) > 0
            )
            lane_losses, group_index = _train_block(
                weights, step, workspace, windows, extent, negatives, group_index, compute_loss
            )
            if step.rate != 0:
                update_inputs(weights, step, workspace, windows, extent, is_cbow)
            window_index += extent[1]
            loss += sum_lanes(lane_losses)

    return compile_kernel(train_blocks, f"{'cbow' if is_cbow else 'sg'}{vector_bytes}")


@compile_inline
def _train_block(
    weights: Weights,
    step: KernelStep,
    workspace: Workspace,
    windows: Windows,
    extent: BlockExtent,
    negatives: NDArray[np.int32],
    group_index: int,
    compute_loss: bool,
) -> tuple[Any, int]:
    """Return the loss per lane, and the next `group_index`, which selects a group's negatives."""
    first_window, window_count, _, _ = extent
    targets = weights.targets
    loss = splat_scalar(0)
    k = group_count = 0
    while k < window_count:
        if len(negatives):
            spans = workspace.block.spans[k:window_count]
            offset = get_negative_offset(targets, group_index)
            group_size = groups.count_overlapping_windows(spans)
            group_negatives = negatives[offset : offset + targets.negative]
            shape = groups.build_sampled_group(
                weights, step, workspace, group_count, windows, spans[:group_size], group_negatives
            )
        else:
            group_size = 1
            codes, length = get_target_codes(targets, windows, first_window + k)
            span = workspace.block.spans[as_unsigned(k)]
            shape = groups.build_explicit_group(
                weights, step, workspace, group_count, span, codes[:length]
            )
        for window_index in range(first_window + k, first_window + k + group_size):
            row_cache.prefetch_window_rows(weights, step, workspace, windows, window_index)
        group_count += add_group(step, workspace, group_count, shape)
        row_cache.prefetch_negative_rows(weights, step, workspace, negatives, group_index)
        k += group_size
        group_index += 1
        offsets = workspace.batch.offsets
        if k == window_count or offsets[as_unsigned(group_count), PAIR] >= MIN_BATCH_PAIRS:
            loss += score_batch(workspace, group_count, weights.input_scale, compute_loss)
            if step.rate != 0:
                apply_gradients(step, workspace, group_count, weights.input_scale)
            group_count = 0
    return loss, group_index
