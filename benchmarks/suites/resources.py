"""Peak memory, cost by input dimension, and interrupt latency."""

import json
import os
import signal
import threading
import time
from contextlib import nullcontext

import numpy as np

from benchmarks.context import WORKER_COUNT
from benchmarks.measurement import measure_python_process
from growvec import Word2Vec
from growvec.concurrency import allow_immediate_interrupt

_LOAD_SCRIPT = "import sys; from growvec import Word2Vec; Word2Vec.load(sys.argv[1])"
# The vocabulary passes twice its first size near the end: the worst case for an array that doubles.
_GROWTH_SCRIPT = """
import json, sys
from growvec import Word2Vec
path, word_count, options = sys.argv[1:]
model = Word2Vec(**json.loads(options))
for start, stop in (0, 45), (45, 89), (89, 100):
    line_starts = range(int(word_count) * start // 100, int(word_count) * stop // 100, 10)
    model.update([f"w{first + offset}" for offset in range(10)] for first in line_starts)
model.save(path)
"""
_INTERRUPT_DELAYS = (0.1, 0.2, 0.3, 0.4, 0.6, 1, 2)
"""Seconds from the start of an update."""


def measure_peak_memory(context):
    """Measure each operation in its own process, on a synthetic corpus and on Wikipedia."""
    word_count = context.scale_count(500_000)
    synthetic = _write_zipf_corpus(context, word_count, context.scale_count(4_000_000))
    options = {"epochs": 1, "workers": WORKER_COUNT, "hs": False, "sg": False}
    synthetic_options = options | {"vector_size": 300, "min_count": 1}
    yield from _measure_operations(context, "synthetic", synthetic, synthetic, synthetic_options)
    path = context.work_directory / "grown.gv"
    arguments = ("-c", _GROWTH_SCRIPT, path, word_count, json.dumps(synthetic_options))
    yield _measure_operation("synthetic", "grow", path, arguments)
    wikipedia = context.prepare_wikipedia(0, 4)
    biomedical = context.prepare_domain("biomed")
    yield from _measure_operations(context, "wikipedia", wikipedia, biomedical, options)


def measure_input_scaling(context):
    """Measure one epoch of `growvec train`, then multiply each dimension of the job by ten."""
    baseline = {
        "token_count": context.scale_count(2_000_000, minimum=20_000),
        "word_count": context.scale_count(20_000),
        "line_length": 1000,
        "token_length": 8,
        "vector_size": 100,
        "window": 5,
    }
    for dimension in (None, *baseline):
        job = baseline | {dimension: 10 * baseline[dimension]} if dimension else baseline
        yield {"scaled_dimension": dimension, **_measure_training_job(context, **job)._asdict()}


def measure_interrupt_latency(context):
    """Measure the longest time from SIGINT to KeyboardInterrupt during an update."""
    corpus = context.prepare_wikipedia(0, 4)
    handlers = {"python": nullcontext, "command line": allow_immediate_interrupt}
    # A shell starts a background job with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for options in ({}, {"hs": True}, {"window": 200, "negative": 50}):
        for interface, handler in handlers.items():
            latency = max(
                _interrupt_update(corpus, options, handler, delay) for delay in _INTERRUPT_DELAYS
            )
            yield {"options": options, "interface": interface, "max_seconds": latency}


def _measure_operations(context, corpus_name, corpus, new_corpus, options):
    path = context.work_directory / "model.gv"
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    train = ("-m", "growvec", "train", "-o", path, "--force", *flags)
    update = ("-m", "growvec", "update", path, "--again")
    # Compilation has a peak of its own, so fill the cache first.
    measure_python_process(*train, _write_zipf_corpus(context, 1000, 20_000))
    measure_python_process(*update, _write_zipf_corpus(context, 2000, 20_000))
    yield _measure_operation(corpus_name, "train", path, (*train, corpus))
    yield _measure_operation(corpus_name, "load", path, ("-c", _LOAD_SCRIPT, path))
    yield _measure_operation(corpus_name, "update", path, (*update, new_corpus))


def _measure_operation(corpus_name, operation, model_path, python_arguments):
    usage = measure_python_process(*python_arguments)
    return {
        "corpus": corpus_name,
        "operation": operation,
        "model_megabytes": model_path.stat().st_size / 1e6,
        "peak_megabytes": usage.peak_megabytes,
    }


def _write_zipf_corpus(context, word_count, token_count):
    """Write each word once, in lines padded to 1,000 tokens with Zipf-distributed words."""
    rng = np.random.default_rng(0)
    words = np.array([f"w{index}" for index in range(word_count)], object)
    path = context.work_directory / f"zipf-{word_count}-{token_count}.txt"
    with path.open("w") as file:
        for ranks in np.array_split(rng.permutation(word_count), 1 + token_count // 1000):
            padding = (word_count ** rng.random(max(1000 - len(ranks), 0))).astype(int) - 1
            print(" ".join(words[rng.permutation([*ranks, *padding])]), file=file)
    return path


def _measure_training_job(
    context, token_count, word_count, line_length, token_length, vector_size, window
):
    words = np.array([f"w{index:0{token_length - 1}}" for index in range(word_count)], object)
    shape = (token_count // line_length, line_length)
    corpus = context.work_directory / "uniform.txt"
    with corpus.open("w") as file:
        for indices in np.random.default_rng(0).integers(word_count, size=shape):
            print(" ".join(words[indices]), file=file)
    arguments = (
        *("-m", "growvec", "train", corpus, "-o", context.work_directory / "model.gv", "--force"),
        *("--workers", 1, "--epochs", 1, "--vector-size", vector_size, "--window", window),
    )
    measure_python_process(*arguments)  # The first run may compile.
    return measure_python_process(*arguments)


def _interrupt_update(corpus, options, handler, delay):
    """Send SIGINT `delay` seconds into an update, and return the latency in seconds."""
    signal_times = []

    def send_interrupt():
        signal_times.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    model = Word2Vec([[f"w{index}" for index in range(100)]] * 5, sample=0, **options)
    timer = threading.Timer(delay, send_interrupt)
    timer.start()
    try:
        with handler():
            model.update(corpus, epochs=1000)
    except KeyboardInterrupt:
        if not signal_times:  # The user sent this one.
            raise
        return time.perf_counter() - signal_times[0]
    finally:
        timer.cancel()
    raise ValueError(f"the update ended before the interrupt at {delay} s: raise --scale")
