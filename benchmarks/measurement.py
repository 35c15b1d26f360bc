"""Measurements of time, memory and vector quality."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.context import MODES, WORKER_COUNT, Context
from growvec import KeyedVectors, Word2Vec

ANALOGY_WORD_COUNT = 30_000
MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
# A child's ru_maxrss starts at its parent's, so a small intermediate process starts the command.
_LAUNCHER_SCRIPT = """
import json, resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([usage.ru_utime + usage.ru_stime, usage.ru_maxrss]))
"""


class ResourceUsage(NamedTuple):
    cpu_seconds: float
    peak_megabytes: float


def time_call(function, *arguments, **options) -> float:
    start_time = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start_time


def time_command(*command, timeout: float | None = None) -> float:
    """Return wall-clock seconds. After `timeout`, kill the process and raise TimeoutExpired."""
    arguments = [str(argument) for argument in command]
    return time_call(
        subprocess.run, arguments, check=True, stdout=subprocess.DEVNULL, timeout=timeout
    )


def measure_python_process(*arguments) -> ResourceUsage:
    """Run the Python interpreter with `arguments`, and return that process's resource usage."""
    command = [sys.executable, "-c", _LAUNCHER_SCRIPT, sys.executable, *map(str, arguments)]
    cpu_seconds, peak = json.loads(subprocess.check_output(command))
    return ResourceUsage(cpu_seconds, peak * MAXRSS_UNIT_BYTES / 1e6)


def measure_training_rate(corpus: Path, mode: str, workers: int = WORKER_COUNT, **options) -> float:
    """Return tokens per second in the training stage of a new model, in this process."""
    events = []

    def record_progress(progress):
        if progress.stage == "training":
            events.append((time.perf_counter(), progress.tokens))

    Word2Vec(corpus, **MODES[mode], workers=workers, progress=record_progress, **options)
    if len(events) <= workers:
        raise ValueError(f"{corpus.name} is too short to time ({len(events)} jobs): raise --scale")
    # An event follows each job, and the workers' first jobs end together. An interval that began
    # before the last of those would include their tokens but not their time.
    start_time, start_tokens = events[workers - 1]
    end_time, end_tokens = events[-1]
    return (end_tokens - start_tokens) / (end_time - start_time)


def warm_up_kernels(**options) -> None:
    """Compile or load the kernels for `options`, so that later timings exclude that."""
    Word2Vec([["compile", "the", "kernels"]] * 1000, sample=0, **options)


def score_vectors(wv, context: Context) -> dict[str, float]:
    """Score growvec's or gensim's `wv` on WS-353, MEN and the analogies, with the same code."""
    if not isinstance(wv, KeyedVectors):
        wv = KeyedVectors(wv.index_to_key, None, wv.vectors)
    scores = {}
    for name in ("ws353", "men"):
        path = context.get_evaluation_path(name)
        _, spearman, _ = wv.evaluate_word_pairs(path, restrict_vocab=None)
        scores[name] = float(spearman.statistic)
    path = context.get_evaluation_path("analogy")
    scores["analogy"], _ = wv.evaluate_word_analogies(path, ANALOGY_WORD_COUNT)
    return scores
