import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from growvec.arrays import allocate_aligned
from growvec.kernels.cpu.loop import train_windows
from growvec.kernels.cpu.row_cache import HOT_ROW_COUNT, compute_cached_row_count
from growvec.kernels.cpu.simd import LANE_COUNT
from growvec.kernels.cpu.workspace import (
    MAX_BLOCK_WINDOWS,
    MAX_GROUP_WINDOWS,
    MIN_BATCH_PAIRS,
    create_workspace,
)
from growvec.kernels.parameters import CBOW_MEAN, CBOW_SUM, SKIP_GRAM, StepParameters, Weights
from growvec.kernels.sampling import NO_TARGET, Targets, get_negative_offset, sample_negatives
from growvec.kernels.windows import Windows
from growvec.objectives.hierarchical_softmax import HierarchicalSoftmax
from growvec.objectives.huffman import build_huffman_tree
from growvec.objectives.negative_sampling import AliasSampler
from growvec.settings import Settings

import reference

ARCHITECTURES = {"skip-gram": SKIP_GRAM, "mean": CBOW_MEAN, "sum": CBOW_SUM}
OPTIMIZERS = ["sgd", "rowwise", "adagrad"]
WORD_COUNT = 200
TOKEN_COUNT = 150
SEED = 5


def build_group(targets, negatives, group_index, centers):
    """Return a group's output rows, and each window's signs."""
    if not targets.negative:
        rows, labels = reference.trace_path(targets.parents, *centers)
        return rows, 2 * labels[None] - 1
    negatives = negatives[get_negative_offset(targets, group_index) :][: targets.negative]
    signs = np.hstack([np.eye(len(centers)), np.where(negatives != centers[:, None], -1.0, 0.0)])
    return np.concatenate([centers, negatives]), signs


def generate_blocks(architecture, targets, windows):
    """Yield the windows of one line in the kernel's training order."""
    negatives = sample_negatives(targets, windows, SEED)
    group_indices = itertools.count()
    group_size = MAX_GROUP_WINDOWS if targets.negative else 1
    for start in range(0, TOKEN_COUNT, MAX_BLOCK_WINDOWS):
        order = np.arange(start, min(start + MAX_BLOCK_WINDOWS, TOKEN_COUNT))
        if architecture != "skip-gram" and len(order) == MAX_BLOCK_WINDOWS:
            order = order.reshape(group_size, -1).T
        batches = [[]]
        pair_count = 0
        for group in order.reshape(-1, group_size):
            if pair_count >= MIN_BATCH_PAIRS:
                batches.append([])
                pair_count = 0
            rows, signs = build_group(targets, negatives, next(group_indices), windows.words[group])
            batches[-1].append((group, rows, signs))
            pair_count += len(rows) * len(reference.list_inputs(windows.spans, group, architecture))
        yield batches


def assert_matches_reference(
    architecture,
    optimizer,
    negative,
    size,
    window,
    rate=0.02,
    cached_row_count=0,
    converged_rate_scale=1.0,
):
    rng = np.random.default_rng(size)
    counts = 1 + 10_000 // np.arange(1, WORD_COUNT + 1)
    if negative:
        objective = AliasSampler(Settings(negative=negative))
        objective.set_counts(counts, rng)
    else:
        objective = HierarchicalSoftmax()
        objective.set_tree(build_huffman_tree(counts, []), counts)
    targets = objective.get_targets()
    words = rng.choice(WORD_COUNT, TOKEN_COUNT, p=counts / counts.sum()).astype(np.int32)
    centers = np.arange(TOKEN_COUNT)
    window_sizes = rng.integers(1, window + 1, TOKEN_COUNT)
    spans = np.stack([centers - window_sizes, centers, centers + window_sizes + 1], axis=1)
    spans = spans.clip(0, TOKEN_COUNT).astype(np.int32)

    step = StepParameters(optimizer, rate, size, converged_rate_scale)
    layers = [allocate_aligned(WORD_COUNT, step.layout.column_count) for _ in range(2)]
    for layer in layers:
        layer[:, :size] = rng.normal(size=(WORD_COUNT, size)) * (window * size) ** -0.25
    expected_layers = [
        reference.ReferenceLayer(layer[:, :size], optimizer, rate, converged_rate_scale)
        for layer in layers
    ]
    windows = Windows(words, spans, 2 * window + 1)
    workspace = create_workspace(step, windows.max_width, targets.max_count, cached_row_count)
    weights = Weights(*layers, ARCHITECTURES[architecture], targets)

    loss, prediction_count = train_windows(weights, step, windows, SEED, True, workspace)

    blocks = generate_blocks(architecture, targets, windows)
    expected_loss = reference.train_windows(*expected_layers, architecture, words, spans, blocks)
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    pair_count = (spans[:, 2] - spans[:, 0] - 1).sum()
    assert prediction_count == (pair_count if architecture == "skip-gram" else TOKEN_COUNT)
    for layer, expected in zip(layers, expected_layers, strict=True):
        np.testing.assert_allclose(layer[:, :size], expected.vectors, atol=2e-4)
        if rate:
            column_count = size if optimizer == "adagrad" else 1
            accumulators = layer[:, step.layout.accumulator_column :][:, :column_count]
            np.testing.assert_allclose(
                accumulators, expected.accumulators[:, :column_count], rtol=2e-3, atol=1e-5
            )


@pytest.mark.parametrize("negative", [0, 5])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_train_windows_matches_reference_in_every_mode(architecture, optimizer, negative):
    assert_matches_reference(architecture, optimizer, negative, size=100, window=5)


@given(
    st.sampled_from(list(ARCHITECTURES)),
    st.sampled_from(["sgd", "rowwise"]),
    st.integers(0, 20),
    st.sampled_from([1, 15, 16, 100, 300]),
    st.integers(1, 20),
)
def test_train_windows_matches_reference_for_any_size_window_and_negative(
    architecture, optimizer, negative, size, window
):
    assert_matches_reference(architecture, optimizer, negative, size, window, rate=0.002)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_train_windows_matches_reference_with_cached_rows(optimizer):
    assert_matches_reference("skip-gram", optimizer, 0, 20, window=3, cached_row_count=WORD_COUNT)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_train_windows_scales_converged_rows_and_bounds_large_steps(optimizer):
    assert_matches_reference(
        "skip-gram", optimizer, 5, size=15, window=9, rate=0.1, converged_rate_scale=0.1
    )


def test_train_windows_with_zero_rate_only_computes_loss():
    assert_matches_reference("skip-gram", "sgd", 5, size=20, window=3, rate=0)


def test_cached_row_count_is_large_only_for_large_jobs_on_converged_models():
    def count_rows(thread_count=2, window_count=50_000, token_count=10**9, is_cbow=True):
        step = StepParameters("rowwise", 0.1, 100)
        return compute_cached_row_count(step, thread_count, window_count, token_count, is_cbow)

    assert count_rows(thread_count=1) == 0
    assert count_rows(thread_count=64) < count_rows(thread_count=8) < count_rows() > 4000
    assert count_rows(window_count=1000) == count_rows(is_cbow=False) == HOT_ROW_COUNT
    assert count_rows(token_count=20_000) == count_rows(token_count=20_000, is_cbow=False) == 2


def train_pairs(architecture, codes):
    """Train word 2w on the target codes[w]. Return the displacement of each input and output."""
    step = StepParameters("sgd", 0.025, 20)
    word_count = 2 * len(codes)
    layers = allocate_aligned(2, word_count, step.layout.column_count)
    layers[:, :, :20] = 0.1
    initial_layers = layers.copy()
    spans = np.arange(word_count, step=2)[:, None] + [0, 1, 2]
    windows = Windows(np.arange(word_count, dtype=np.int32), spans.astype(np.int32), 2)
    windows = windows._replace(target_codes=np.array(codes, np.int32).reshape(-1, 1))
    workspace = create_workspace(step, 2, 1, 1)
    train_windows(Weights(*layers, architecture, Targets(1)), step, windows, 1, False, workspace)
    return np.abs(layers - initial_layers)[:, :, :20].sum(axis=2)


@pytest.mark.parametrize("architecture", [SKIP_GRAM, CBOW_MEAN])
def test_train_windows_skips_window_without_targets(architecture):
    inputs, _ = train_pairs(architecture, [1] * 100 + [NO_TARGET] * 100)
    assert inputs[:200:2].all() and not inputs[200:].any()


def test_train_windows_ignores_negative_equal_to_center():
    step = StepParameters("sgd", 0, 20)
    objective = AliasSampler(Settings())
    objective.set_counts(np.array([10]), np.random.default_rng(0))
    layers = allocate_aligned(2, 1, step.layout.column_count)
    weights = Weights(*layers, SKIP_GRAM, objective.get_targets())
    spans = np.array([[0, 0, 2], [0, 1, 3], [1, 2, 3]], np.int32)
    windows = Windows(np.zeros(3, np.int32), spans, 3)
    workspace = create_workspace(step, 3, 6)
    loss, prediction_count = train_windows(weights, step, windows, 1, True, workspace)
    assert (loss, prediction_count) == (pytest.approx(4 * np.log(2), rel=1e-4), 4)


# LLVM splits a vector that is wider than the processor's registers, so any width runs anywhere.
LANE_COUNT_SCRIPT = """
import sys, numba, pytest
host_features = numba.config.CPU_FEATURES
numba.config.CPU_FEATURES = sys.argv[1]
from growvec.kernels import jit
from growvec.kernels.cpu import simd
numba.config.CPU_FEATURES = host_features
jit._FINGERPRINT += f"lanes{simd.LANE_COUNT}"
sys.exit(pytest.main(["-q", sys.argv[2], "-k", "every_mode"]))
"""
CPU_FEATURES = {4: "", 8: "+avx", 16: "+avx512f"}


@pytest.mark.parametrize("lane_count", sorted(CPU_FEATURES.keys() - {LANE_COUNT}))
def test_train_windows_matches_reference_at_other_register_widths(lane_count):
    command = [sys.executable, "-c", LANE_COUNT_SCRIPT, CPU_FEATURES[lane_count], __file__]
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
