"""Multithreaded training under deterministic schedules, on any number of cores."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from growvec import Word2Vec
from growvec.arrays import allocate_aligned
from growvec.concurrency import OrderedThreadPool
from growvec.kernels.cpu.loop import train_windows
from growvec.kernels.cpu.row_cache import HOT_ROW_COUNT, ROUND_WINDOWS
from growvec.kernels.cpu.workspace import OUTPUT, create_workspace
from growvec.kernels.parameters import CBOW_MEAN, StepParameters, Weights
from growvec.kernels.sampling import NO_TARGET, Targets
from growvec.kernels.windows import Windows
from growvec.training import backend, executor, jobs

THREAD_COUNT = 16
OPTIONS = {"vector_size": 20, "sample": 0, "epochs": 1, "replay_memory": 0}


def synchronize_rows(weights, step, workspace):
    """Run the kernel on one window without targets, so that it only synchronizes cached rows."""
    windows = Windows(np.zeros(2, np.int32), np.array([[0, 1, 2]], np.int32), 2)
    windows = windows._replace(target_codes=np.array([[NO_TARGET]], np.int32))
    train_windows(weights, step, windows, 1, False, workspace)


def swap_cached_rows(weights, workspace):
    layers = (weights.inputs, weights.outputs)
    for layer, cached_rows in zip(layers, workspace.cached_rows, strict=True):
        shared_rows = layer[: len(cached_rows)].copy()
        layer[: len(cached_rows)] = cached_rows
        cached_rows[:] = shared_rows


class InterleavedThreadPool(OrderedThreadPool):
    """Runs one thread at a time, and switches just before a thread publishes its cached rows."""

    def __init__(self, schedule):
        super().__init__(THREAD_COUNT)
        self._schedule = schedule
        self._resumed = [threading.Semaphore(0) for _ in range(THREAD_COUNT)]
        self._paused = threading.Semaphore(0)
        self._local = threading.local()

    def map(self, function, items):
        pending_items = enumerate(items)
        running_threads = set(range(THREAD_COUNT))
        results = {}

        def run_thread(thread_index):
            self._local.resumed = self._resumed[thread_index]
            self._local.resumed.acquire()
            try:
                for index, item in pending_items:
                    results[index] = function(item)
            finally:
                running_threads.remove(thread_index)
                self._paused.release()

        with ThreadPoolExecutor(THREAD_COUNT) as pool:
            futures = [pool.submit(run_thread, index) for index in range(THREAD_COUNT)]
            while running_threads:
                thread_index = next(self._schedule)
                if thread_index in running_threads:
                    self._resumed[thread_index].release()
                    self._paused.acquire()
        for future in futures:
            future.result()
        return [results[index] for index in sorted(results)]

    def run_kernel(self, weights, step, windows, seed, compute_loss, workspace):
        """Replace `train_windows`, with a context switch before each round's synchronization."""
        uncached_workspace = create_workspace(step, windows.max_width, weights.targets.max_count)
        losses = []
        synchronize_rows(weights, step, workspace)
        for start in range(0, len(windows.spans), ROUND_WINDOWS):
            part = windows._replace(spans=windows.spans[start : start + ROUND_WINDOWS])
            swap_cached_rows(weights, workspace)
            loss = train_windows(
                weights, step, part, seed + start, compute_loss, uncached_workspace
            )
            losses.append(loss)
            swap_cached_rows(weights, workspace)
            self._paused.release()
            self._local.resumed.acquire()
            synchronize_rows(weights, step, workspace)
        return backend.sum_losses(losses)


def schedule_in_parallel():
    return itertools.cycle(range(THREAD_COUNT))


def schedule_serially():
    for thread_index in itertools.cycle(range(THREAD_COUNT)):
        yield from [thread_index] * 1000


def schedule_time_slices():
    rng = random.Random(0)
    while True:
        yield from [rng.randrange(THREAD_COUNT)] * rng.randint(1, 10)


@pytest.mark.parametrize(
    ("sg", "hs", "optimizer"),
    [(False, False, "sgd"), (False, True, "sgd"), (True, False, "adagrad")],
)
def test_training_matches_one_worker_under_any_schedule(
    sg, hs, optimizer, make_topic_corpus, monkeypatch
):
    lines = make_topic_corpus(count=30_000)
    held_out_lines = make_topic_corpus(seed=9)
    options = OPTIONS | {"sg": sg, "hs": hs, "optimizer": optimizer}
    expected_loss = Word2Vec(lines, workers=1, **options).loss(held_out_lines)
    for make_schedule in (schedule_in_parallel, schedule_serially, schedule_time_slices):
        pool = InterleavedThreadPool(make_schedule())
        with monkeypatch.context() as patch:
            patch.setattr(executor, "create_thread_pool", lambda *_, pool=pool: pool)
            patch.setattr(backend, "train_windows", pool.run_kernel)
            model = Word2Vec(lines, workers=1, **options)
        assert model.loss(held_out_lines) < 1.01 * expected_loss, make_schedule.__name__


@pytest.mark.parametrize("row_index", [0, HOT_ROW_COUNT])
@pytest.mark.parametrize("accumulator", [0, 1e7])
@pytest.mark.parametrize("active_count", [1, 2, 8])
def test_synchronization_divides_converged_change_among_active_threads(
    active_count, accumulator, row_index
):
    step = StepParameters("sgd", 0.025, 20)
    row_count = HOT_ROW_COUNT + 1
    layers = allocate_aligned(2, row_count, step.layout.column_count)
    weights = Weights(*layers, CBOW_MEAN, Targets(1))
    weights.outputs[row_index, 20] = accumulator
    synchronization_counts = np.zeros(8, np.int64)
    workspaces = [
        create_workspace(step, 2, 1, row_count, synchronization_counts, thread_index)
        for thread_index in range(active_count)
    ]
    for workspace in workspaces:
        synchronize_rows(weights, step, workspace)
    for workspace in workspaces:
        # An increase of 100 means that the row converged. At 1e7, rounding would lose it.
        workspace.cached_rows[OUTPUT, row_index, 20] += 0 if accumulator else 100
        workspace.cached_rows[OUTPUT, row_index, :20] = 1
        synchronize_rows(weights, step, workspace)
    np.testing.assert_allclose(weights.outputs[row_index, :20], 1, rtol=1e-5)


@pytest.mark.parametrize(("workers", "expected_count"), [(2, 2), (32, 3)])
def test_thread_count_is_limited_to_usable_cpus(workers, expected_count, monkeypatch):
    monkeypatch.setattr(jobs, "count_usable_cpus", lambda: 3)
    pool = jobs.create_thread_pool(SimpleNamespace(length=1 << 20), workers)
    assert pool.thread_count == expected_count
