"""The machine's peak arithmetic and memory rates, and the fraction that training reaches.

Multiply-adds are counted as word2vec defines them: three per element of each (input, target) pair,
and two per element of each context vector that CBOW pools. Row updates are timed on uniformly
distributed words, so that almost every access is a cache miss.
"""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from benchmarks.context import MODES, WORKER_COUNT
from benchmarks.measurement import measure_training_rate, time_call
from growvec import Word2Vec
from growvec.arrays import CACHE_LINE_BYTES, allocate_aligned, compute_row_layout
from growvec.kernels.cpu.simd import (
    LANE_COUNT,
    REGISTER_BYTES,
    load_register,
    splat_scalar,
    store_register,
    sum_lanes,
)
from growvec.kernels.cpu.workspace import MAX_GROUP_WINDOWS
from growvec.kernels.primitives import get_address, prefetch_for_write
from growvec.kernels.sampling import NEGATIVE_REUSE_COUNT
from growvec.kernels.windows import CENTER, LINE_END, START, STOP
from growvec.training.jobs import build_windows

_VECTOR_SIZE = 100
_NEGATIVE_COUNT = 5
_CHAIN_COUNT = 10
_PREFETCH_DISTANCE = 8


def measure_utilization(context):
    corpus = context.prepare_shard(0)
    peak_rate = _measure_peak_multiply_add_rate(context.scale_count(100_000_000))
    for mode in context.modes:
        token_rate = measure_training_rate(corpus, mode, epochs=1)
        rate = token_rate * _count_multiply_adds_per_token(corpus, mode)
        yield _create_record(mode, "multiply-add", rate, peak_rate)

    word_count = 50 * context.scale_count(40_000, minimum=1000)
    rng = np.random.default_rng(0)
    corpus = context.work_directory / "uniform.txt"
    np.savetxt(corpus, rng.permutation(2 * word_count).reshape(-1, 100) // 2, "w%d")
    peak_rate = _measure_peak_row_rate(2 * word_count, rng)
    # A token updates its input row, its output row and its share of the negatives' rows.
    rows_per_token = 2 + _NEGATIVE_COUNT / (MAX_GROUP_WINDOWS * NEGATIVE_REUSE_COUNT)
    for mode in context.select_modes("sg-ns", "cbow-ns"):
        token_rate = measure_training_rate(corpus, mode, epochs=2, min_count=1)
        yield _create_record(mode, "random row update", token_rate * rows_per_token, peak_rate)


def _create_record(mode, operation, rate, peak_rate):
    return {
        "mode": mode,
        "operation": operation,
        "operations_per_second": rate,
        "peak_operations_per_second": peak_rate,
        "utilization": rate / peak_rate,
    }


def _measure_peak_multiply_add_rate(iteration_count):
    seconds = _time_on_all_workers(_run_multiply_adds, [(iteration_count, 0.5)] * WORKER_COUNT)
    return WORKER_COUNT * iteration_count * _CHAIN_COUNT * LANE_COUNT / seconds


def _measure_peak_row_rate(row_count, rng):
    matrix = allocate_aligned(row_count, compute_row_layout("rowwise", _VECTOR_SIZE).column_count)
    worker_rows = rng.integers(row_count, size=(WORKER_COUNT, row_count))
    seconds = _time_on_all_workers(_increment_rows, [(matrix, rows) for rows in worker_rows])
    return worker_rows.size / seconds


def _time_on_all_workers(function, worker_arguments):
    """Return the minimum of five runs, each with one concurrent call per worker."""
    with ThreadPoolExecutor(WORKER_COUNT) as pool:

        def run_workers():
            list(pool.map(lambda arguments: function(*arguments), worker_arguments))

        return min(time_call(run_workers) for _ in range(5))


@numba.njit(nogil=True)
def _run_multiply_adds(iteration_count, factor):
    """Run `_CHAIN_COUNT` independent dependency chains, which hides the instruction's latency."""
    x = splat_scalar(factor)
    a, b, c, d, e = x + 1, x + 2, x + 3, x + 4, x + 5
    f, g, h, i, j = x + 6, x + 7, x + 8, x + 9, x + 10
    for _ in range(iteration_count):
        a, b, c, d, e = a * x + x, b * x + x, c * x + x, d * x + x, e * x + x
        f, g, h, i, j = f * x + x, g * x + x, h * x + x, i * x + x, j * x + x
    return sum_lanes(a + b + c + d + e + f + g + h + i + j)


@numba.njit(nogil=True)
def _increment_rows(matrix, rows):
    stride = matrix.strides[0]
    for index in range(len(rows) - _PREFETCH_DISTANCE):
        address = get_address(matrix[rows[index]])
        prefetch_address = get_address(matrix[rows[index + _PREFETCH_DISTANCE]])
        for offset in range(0, stride, CACHE_LINE_BYTES):
            prefetch_for_write(prefetch_address + offset)
        for offset in range(0, stride, REGISTER_BYTES):
            store_register(address, offset, load_register(address, offset) + 1)


def _count_multiply_adds_per_token(corpus, mode):
    """Count over the windows of the first 10 MB of `corpus`."""
    model = Word2Vec(**MODES[mode])
    model.build_vocab(corpus)
    state = model._state
    word_rows = model.wv.key_to_index
    with corpus.open(encoding="utf8") as file:
        lines = [line.split() for line in file.readlines(10_000_000)]
    line_rows = [[word_rows[word] for word in line if word in word_rows] for line in lines]
    tokens = np.concatenate([[*rows, LINE_END] for rows in line_rows], dtype=np.int32)
    windows = build_windows(tokens, 0, 0, len(tokens), state.get_sampling(), 1)
    context_counts = windows.spans[:, STOP] - windows.spans[:, START] - 1
    if model.hs:
        centers = windows.words[windows.spans[:, CENTER]]
        target_counts = _compute_code_lengths(state.get_weights().targets.parents, centers)
    else:
        target_counts = np.full(len(context_counts), 1 + _NEGATIVE_COUNT)
    if model.sg:
        row_operations = 3 * context_counts * target_counts
    else:
        row_operations = 3 * target_counts + 2 * context_counts
    return _VECTOR_SIZE * row_operations.sum() / len(tokens)


def _compute_code_lengths(parents, words):
    lengths = np.zeros(len(words))
    codes = parents[2 * words]
    while (has_parent := codes >= 0).any():
        lengths[has_parent] += 1
        codes = np.where(has_parent, parents[codes | 1], -1)
    return lengths
