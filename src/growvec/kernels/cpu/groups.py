"""Build groups from a block's windows: the input rows, the output rows and each pair's sign.

A group is written after the batch's last one. Its shape is (input count, output count).
"""

from typing import Any

from growvec.kernels.cpu.gradients import get_group_start
from growvec.kernels.cpu.optimizers import KernelStep
from growvec.kernels.cpu.row_cache import get_output_address
from growvec.kernels.cpu.simd import LANE_COUNT, load_register, splat_scalar, store_register
from growvec.kernels.cpu.workspace import MAX_GROUP_WINDOWS, WINDOW, Workspace
from growvec.kernels.jit import compile_inline
from growvec.kernels.parameters import Weights
from growvec.kernels.primitives import as_unsigned
from growvec.kernels.windows import CENTER, START, STOP, Windows, get_center_word


@compile_inline
def add_contexts(workspace: Workspace, span: Any, offset: int) -> int:
    """Write a window's contexts to the batch's inputs from `offset`. Return their count."""
    start, center, count = span[START], span[CENTER], span[STOP] - span[START] - 1
    for i in range(count):
        x = start + i + (start + i >= center)
        workspace.batch.input_indices[as_unsigned(offset + i)] = x
        workspace.batch.input_rows[as_unsigned(offset + i)] = workspace.block.rows[as_unsigned(x)]
    return count


@compile_inline
def build_explicit_group(
    weights: Weights, step: KernelStep, workspace: Workspace, group: int, span: Any, codes: Any
) -> tuple[int, int]:
    """Pair one window's contexts with its target `codes`."""
    batch = workspace.batch
    first_input, first_output, first_pair = get_group_start(batch, group)
    output_count = 0
    for k in range(len(codes)):
        code = codes[as_unsigned(k)]
        address = get_output_address(weights, step, workspace, code >> 1)
        batch.output_rows[as_unsigned(first_output + output_count)] = address
        batch.signs[as_unsigned(first_pair + output_count)] = 2 * (code & 1) - 1
        output_count += code >= 0
    input_count = add_contexts(workspace, span, first_input)
    for i in range(1, input_count):
        for j in range(0, output_count, LANE_COUNT):
            signs = load_register(batch.signs, first_pair + j)
            store_register(batch.signs, first_pair + i * output_count + j, signs)
    return input_count, output_count


@compile_inline
def count_overlapping_windows(spans: Any) -> int:
    """Count the leading windows that form one group, in which each overlaps the previous one."""
    count = 1
    while count < min(MAX_GROUP_WINDOWS, len(spans)):
        if spans[as_unsigned(count), START] >= spans[as_unsigned(count - 1), STOP]:
            break
        count += 1
    return count


@compile_inline
def build_sampled_group(
    weights: Weights,
    step: KernelStep,
    workspace: Workspace,
    group: int,
    windows: Windows,
    spans: Any,
    negatives: Any,
) -> tuple[int, int]:
    """Pair the contexts of adjacent windows with their centers and with one set of `negatives`.

    A word that is a context in n of the windows is paired with each negative once, with weight n.
    """
    batch = workspace.batch
    first_input, first_output, first_pair = get_group_start(batch, group)
    window_count = len(spans)
    start, stop = spans[0, START], spans[0, STOP]
    input_count, output_count = 0, window_count + len(negatives)
    for j in range(output_count):
        if j < window_count:
            word = get_center_word(windows, spans[as_unsigned(j), WINDOW])
        else:
            word = negatives[as_unsigned(j - window_count)]
        address = get_output_address(weights, step, workspace, word)
        batch.output_rows[as_unsigned(first_output + j)] = address
    for k in range(1, window_count):
        start = min(start, spans[as_unsigned(k), START])
        stop = max(stop, spans[as_unsigned(k), STOP])
    for x in range(start, stop):
        offset = first_pair + input_count * output_count
        weight = 0
        for k in range(MAX_GROUP_WINDOWS):
            span = spans[as_unsigned(min(k, window_count - 1))]
            is_context = (span[START] <= x) & (x < span[STOP]) & (x != span[CENTER])
            is_context &= k < window_count
            batch.signs[as_unsigned(offset + k)] = is_context
            weight += is_context
        for j in range(window_count, output_count, LANE_COUNT):
            store_register(batch.signs, offset + j, splat_scalar(-weight))
        index = first_input + input_count
        batch.input_indices[as_unsigned(index)] = x
        batch.input_rows[as_unsigned(index)] = workspace.block.rows[as_unsigned(x)]
        input_count += weight > 0
    # As in word2vec, a window's own center is not a negative for it.
    rows = batch.output_rows
    for k in range(window_count):
        for j in range(window_count, output_count):
            if rows[as_unsigned(first_output + j)] == rows[as_unsigned(first_output + k)]:
                for i in range(input_count):
                    offset = first_pair + i * output_count
                    batch.signs[as_unsigned(offset + j)] += batch.signs[as_unsigned(offset + k)]
    return input_count, output_count
