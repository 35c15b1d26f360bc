"""Row access: thread-local copies of the most frequently written rows, and prefetching.

Every window writes the top of the tree, and most contain one of the most frequent words. If threads
shared those rows, transferring their cache lines between cores would take longer than using them.
"""

from typing import Any

from growvec.arrays import CACHE_LINE_BYTES, FLOAT_BYTES
from growvec.kernels.cpu import simd
from growvec.kernels.cpu.optimizers import KernelStep, compute_step_sizes
from growvec.kernels.cpu.row_operations import prefetch_vector
from growvec.kernels.cpu.simd import REGISTER_BYTES, load_register, splat_scalar, store_register
from growvec.kernels.cpu.workspace import (
    INPUT,
    JOB_BOUNDARY,
    MAX_BLOCK_WINDOWS,
    OUTPUT,
    ROUND_BOUNDARY,
    Workspace,
)
from growvec.kernels.jit import compile_inline
from growvec.kernels.parameters import ACCUMULATOR_PRECISION_LIMIT, StepParameters, Weights
from growvec.kernels.primitives import (
    as_unsigned,
    get_address,
    prefetch_for_read,
    prefetch_for_write,
    read_float,
)
from growvec.kernels.sampling import count_negatives, get_target_codes
from growvec.kernels.windows import Windows, get_center_position, get_center_word

ROUND_WINDOWS = 2048
HOT_ROW_COUNT = 128
"""The first cached rows are synchronized every ROUND_WINDOWS windows, and the rest once per job."""
_WINDOWS_PER_ROW = 12
"""In a tree, the last cached node is then used about this often per job, which repays its copy."""
_TOKENS_PER_ROW = 1 << 13
"""Of all text so far. Rarer rows still change fast, and a merge would discard much of that."""
_MAX_CACHE_BYTES = 1 << 24
"""For all threads together. More threads miss more of each other's updates, so they cache less."""

_PREFETCH_DISTANCE = 2
"""In windows or groups. Rows that were fetched much earlier would be evicted from the L1 cache."""
_INPUT_PREFETCH_DISTANCE = MAX_BLOCK_WINDOWS + 6
"""A block reads all of its words at its start, and they extend past its last center."""
_MAX_PREFETCHED_NODES = 5
"""Only the nodes near a leaf are likely to be outside this core's cache."""


def compute_cached_row_count(
    step: StepParameters,
    thread_count: int,
    window_count: int,
    token_count: int,
    is_cbow: bool,
    epochs: int = 1,
) -> int:
    """Return how many leading rows to cache. A first training orders rows by descending frequency.

    Concurrent threads advance a cached row about as far in a round as one thread does. It needs
    many rounds to converge, so a short run caches at most one row per round of a thread.
    """
    if thread_count == 1:
        return 0
    max_count = HOT_ROW_COUNT
    if is_cbow:  # Skip-gram changes a row so much in a job that one merge would reduce accuracy.
        capacity = _MAX_CACHE_BYTES // (4 * thread_count * step.layout.column_count * FLOAT_BYTES)
        max_count = max(min(window_count // _WINDOWS_PER_ROW, capacity), HOT_ROW_COUNT)
    rounds_per_thread = token_count * epochs // (ROUND_WINDOWS * thread_count)
    return min(max_count, token_count // _TOKENS_PER_ROW, rounds_per_thread)


@compile_inline
def get_input_address(weights: Weights, step: KernelStep, workspace: Workspace, row: int) -> int:
    """Return the address of this thread's copy of `row`, or else of the shared row."""
    layer = workspace.cached_rows[INPUT] if row < workspace.cached_rows.shape[1] else weights.inputs
    return get_address(layer) + step.row_stride * row


@compile_inline
def get_output_address(weights: Weights, step: KernelStep, workspace: Workspace, row: int) -> int:
    is_cached = row < workspace.cached_rows.shape[1]
    layer = workspace.cached_rows[OUTPUT] if is_cached else weights.outputs
    return get_address(layer) + step.row_stride * row


@compile_inline
def _count_active_threads(workspace: Workspace, boundary: int) -> int:
    """Count the threads that have synchronized since this thread's last `boundary` of that type.

    Only those have trained from the same values of the rows. An idle or descheduled thread
    publishes nothing, so a merge weight reserved for it would discard training.
    """
    active_count = 0
    for thread_index in range(len(workspace.synchronization_counts)):
        count = workspace.synchronization_counts[as_unsigned(thread_index)]
        active_count += count != workspace.previous_counts[boundary, as_unsigned(thread_index)]
        workspace.previous_counts[boundary, as_unsigned(thread_index)] = count
    return active_count


@compile_inline
def _compute_merge_weight(step: KernelStep, thread_count: int, cached: int, base: int) -> Any:
    """Return the fraction of a row's change that each of T = `thread_count` threads may publish.

    Suppose that a round moves a cached row the fraction c of the way to its optimum. T threads that
    each add their whole change move it T·c of the way, and overshoot. With the weight
    1 / (1 + (T - 1)·c) they never overshoot, and slowly changing rows keep nearly all their change.
    c is the step size times the greatest curvature. The squared gradients, which the accumulator
    has just summed, estimate the curvature summed over all directions; assume that half is in one.
    """
    accumulator = read_float(cached + step.accumulator_offset)
    increment = accumulator - read_float(base + step.accumulator_offset)
    if accumulator > ACCUMULATOR_PRECISION_LIMIT:  # Each window may have lost half an ULP.
        increment += ROUND_WINDOWS * accumulator * 2.0**-24
    curvature = increment / step.inverse_vector_size / 2
    step_size = compute_step_sizes(step, splat_scalar(accumulator), splat_scalar(0))
    return 1 / (1 + (thread_count - 1) * simd.minimum(step_size * curvature, 1))


@compile_inline
def synchronize_cached_rows(
    weights: Weights, step: KernelStep, workspace: Workspace, is_job_boundary: bool
) -> None:
    """Publish this thread's changes to its cached rows, and read the other threads' changes."""
    cached_rows, base_rows = workspace.cached_rows, workspace.base_rows
    workspace.synchronization_counts[as_unsigned(workspace.thread_index)] += 1
    round_thread_count = _count_active_threads(workspace, ROUND_BOUNDARY)
    job_thread_count = _count_active_threads(workspace, JOB_BOUNDARY) if is_job_boundary else 0
    row_count = (
        cached_rows.shape[1] if is_job_boundary else min(HOT_ROW_COUNT, cached_rows.shape[1])
    )
    for layer in range(len(cached_rows)):
        shared_rows = weights.inputs if layer == INPUT else weights.outputs
        for row in range(row_count):
            shared = get_address(shared_rows[as_unsigned(row)])
            cached = get_address(cached_rows[as_unsigned(layer), as_unsigned(row)])
            base = get_address(base_rows[as_unsigned(layer), as_unsigned(row)])
            thread_count = round_thread_count if row < HOT_ROW_COUNT else job_thread_count
            merge_weight = _compute_merge_weight(step, thread_count, cached, base)
            # Writing back an unchanged row could undo what another thread is publishing.
            distance = splat_scalar(0)
            for offset in range(0, step.row_stride, REGISTER_BYTES):
                distance += simd.absolute(
                    load_register(cached, offset) - load_register(base, offset)
                )
            is_changed = simd.sum_lanes(distance) != 0
            for offset in range(0, step.row_stride, REGISTER_BYTES):
                current = load_register(shared, offset)
                change = load_register(cached, offset) - load_register(base, offset)
                merged = current + merge_weight * change
                if is_changed:
                    store_register(shared, offset, merged)
                store_register(cached, offset, merged)
                store_register(base, offset, merged)


@compile_inline
def _prefetch_row(step: KernelStep, address: int) -> None:
    prefetch_vector(step.width, address)
    prefetch_for_write(address + step.accumulator_offset)


@compile_inline
def prefetch_window_rows(
    weights: Weights, step: KernelStep, workspace: Workspace, windows: Windows, index: int
) -> None:
    """Prefetch the contexts and targets of later windows. Call this once per window `index`."""
    future_index = index + _INPUT_PREFETCH_DISTANCE
    start = get_center_position(windows, future_index)
    for position in range(start, get_center_position(windows, future_index + 1)):
        word = windows.words[as_unsigned(position)]
        _prefetch_row(step, get_input_address(weights, step, workspace, word))
    targets = weights.targets
    if targets.negative and not len(windows.target_codes):
        center = get_center_word(windows, index + MAX_BLOCK_WINDOWS)
        _prefetch_row(step, get_output_address(weights, step, workspace, center))
        return
    target_index = min(index + _PREFETCH_DISTANCE, len(windows.spans) - 1)
    codes, length = get_target_codes(targets, windows, target_index)
    if not len(windows.target_codes):
        center = get_center_word(windows, index + MAX_BLOCK_WINDOWS)
        path = get_address(targets.paths[as_unsigned(center)])
        prefetch_for_read(path)
        prefetch_for_read(path + CACHE_LINE_BYTES)
        length = min(length, _MAX_PREFETCHED_NODES)
    for k in range(length):
        _prefetch_row(
            step, get_output_address(weights, step, workspace, codes[as_unsigned(k)] >> 1)
        )


@compile_inline
def prefetch_negative_rows(
    weights: Weights, step: KernelStep, workspace: Workspace, negatives: Any, group_index: int
) -> None:
    """Prefetch `negatives` at the rate at which they are used. Call this once per group."""
    future_index = group_index + _PREFETCH_DISTANCE
    stop = min(count_negatives(weights.targets, future_index + 1), len(negatives))
    for k in range(count_negatives(weights.targets, future_index), stop):
        _prefetch_row(step, get_output_address(weights, step, workspace, negatives[as_unsigned(k)]))
