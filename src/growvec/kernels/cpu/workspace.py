"""One thread's preallocated buffers, since kernels cannot allocate.

A group is a few windows with the same output rows. Output rows are updated after each batch of
groups, and input rows after each block of batches.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.arrays import allocate_aligned, round_up
from growvec.kernels.cpu.simd import LANE_COUNT
from growvec.kernels.parameters import StepParameters

MAX_GROUP_WINDOWS = 3
"""The windows in a group share their negatives. A larger group would reduce analogy accuracy."""
MAX_BLOCK_WINDOWS = 11 * MAX_GROUP_WINDOWS
"""Windows that are a third of a block apart share no word at the default window size."""
MIN_BATCH_PAIRS = 24
"""A batch ends when it has this many pairs, which are enough to fill the processor's pipeline."""

ZERO, ONE, SCRATCH, POOLED = range(4)
INPUT, OUTPUT, PAIR = range(3)
WINDOW = 3
ROUND_BOUNDARY, JOB_BOUNDARY = range(2)

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]


class InputBlock(NamedTuple):
    """The first MAX_BLOCK_WINDOWS inputs are CBOW's pooled contexts, and the rest are words."""

    spans: Integers
    """In training order: each window's START, CENTER and STOP input, and its WINDOW index."""
    rows: Integers
    """The address of each input."""
    mean_squares: Floats
    gradients: Integers
    """The address of each input's gradient so far: initially ZERO, and then its buffer."""
    gradient_buffers: Floats
    pool_gradients: Integers
    """For each word in CBOW, the gradient addresses of the pooled contexts that contain it."""
    pool_counts: Integers
    """The used length of each row of `pool_gradients`."""
    rate_scales: Floats


class GroupBatch(NamedTuple):
    offsets: Integers
    """Each group's first INPUT, OUTPUT and PAIR, followed by the end of the last group."""
    input_indices: Integers
    """Each group's inputs, as indices in the block."""
    input_rows: Integers
    output_rows: Integers
    """The addresses of each group's output rows."""
    signs: Floats
    """For each pair, n for n predictions of label 1, or -n for n predictions of label 0."""
    errors: Floats
    """Each group's matrix G, with one row per input."""


class Workspace(NamedTuple):
    thread_index: int
    synchronization_counts: Integers
    """How often each thread has synchronized its cached rows. All threads share this array."""
    previous_counts: Integers
    """`synchronization_counts` at this thread's last ROUND_BOUNDARY and last JOB_BOUNDARY."""
    block: InputBlock
    batch: GroupBatch
    vectors: Floats
    """The constants ZERO and ONE, a SCRATCH vector, and the POOLED contexts."""
    products: Floats
    """One register of partial sums for each pending dot product."""
    mean_squares: Floats
    """The mean square of the gradient of each row that is about to be updated."""
    accumulators: Floats
    step_sizes: Floats
    cached_rows: Floats
    """This thread's copy of the first rows of the INPUT and OUTPUT layers."""
    base_rows: Floats
    """`cached_rows` as of the last synchronization."""


def _allocate_floats(length: int) -> Floats:
    """Add one register of padding, because whole registers are accessed at any index."""
    return allocate_aligned(length + LANE_COUNT)


def _allocate_integers(*shape: int) -> Integers:
    return allocate_aligned(*shape, dtype=np.int64)


def create_workspace(
    step: StepParameters,
    max_width: int,
    max_target_count: int,
    cached_row_count: int = 0,
    synchronization_counts: Integers | None = None,
    thread_index: int = 0,
) -> Workspace:
    """Allocate buffers for windows of up to `max_width` words and `max_target_count` targets.

    Threads that train together pass the same `synchronization_counts`, with one element per thread.
    """
    if synchronization_counts is None:
        synchronization_counts = _allocate_integers(1)
    padded_size = round_up(step.vector_size, LANE_COUNT)
    input_count = 2 * MAX_BLOCK_WINDOWS + max_width
    output_count = MIN_BATCH_PAIRS + MAX_GROUP_WINDOWS + max_target_count
    pair_count = MIN_BATCH_PAIRS + input_count * (MAX_GROUP_WINDOWS + max_target_count)
    update_count = max(input_count, output_count)
    workspace = Workspace(
        thread_index=thread_index,
        synchronization_counts=synchronization_counts,
        previous_counts=_allocate_integers(2, len(synchronization_counts)),
        block=InputBlock(
            spans=_allocate_integers(MAX_BLOCK_WINDOWS, 4),
            rows=_allocate_integers(input_count),
            mean_squares=_allocate_floats(input_count),
            gradients=_allocate_integers(input_count),
            gradient_buffers=allocate_aligned(input_count, padded_size),
            pool_gradients=_allocate_integers(input_count, MAX_BLOCK_WINDOWS),
            pool_counts=_allocate_integers(input_count),
            rate_scales=_allocate_floats(input_count),
        ),
        batch=GroupBatch(
            offsets=_allocate_integers(MAX_BLOCK_WINDOWS + 2, 3),
            input_indices=_allocate_integers(MIN_BATCH_PAIRS + input_count),
            input_rows=_allocate_integers(MIN_BATCH_PAIRS + input_count),
            output_rows=_allocate_integers(output_count),
            signs=_allocate_floats(pair_count),
            errors=_allocate_floats(pair_count),
        ),
        vectors=allocate_aligned(POOLED + MAX_BLOCK_WINDOWS, padded_size),
        products=allocate_aligned(pair_count + LANE_COUNT, LANE_COUNT),
        mean_squares=_allocate_floats(update_count),
        accumulators=_allocate_floats(update_count),
        step_sizes=_allocate_floats(update_count),
        cached_rows=allocate_aligned(2, cached_row_count, step.layout.column_count),
        base_rows=allocate_aligned(2, cached_row_count, step.layout.column_count),
    )
    workspace.vectors[ONE] = 1
    return workspace
