"""Whole-process training runs of growvec and its peers. Each `run_` function returns seconds.

All use gensim's default window, negatives, subsampling and min_count, and their own learning rate.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.context import MODES, WORKER_COUNT
from benchmarks.measurement import time_command

_GENSIM_SCRIPT = """
import json, sys
from gensim.models import Word2Vec
corpus, output, options = sys.argv[1:]
Word2Vec(corpus_file=corpus, **json.loads(options)).save(output)
"""


class TrainingJob(NamedTuple):
    corpus: Path
    mode: str
    vector_size: int = 100
    epochs: int = 5
    seed: int = 1


def get_gensim_options(mode: str) -> dict:
    return MODES[mode] | {"negative": _get_negative_count(mode), "workers": WORKER_COUNT}


def run_growvec(job: TrainingJob, output: Path, *extra_flags) -> float:
    return time_command(
        *(sys.executable, "-m", "growvec", "train", job.corpus, "-o", output, "--force"),
        "--sg" if MODES[job.mode]["sg"] else "--cbow",
        "--hs" if MODES[job.mode]["hs"] else "--no-hs",
        *("--vector-size", job.vector_size, "--epochs", job.epochs, "--seed", job.seed),
        *("--workers", WORKER_COUNT, *extra_flags),
    )


def run_gensim(job: TrainingJob, output: Path) -> float:
    """Train with `corpus_file`, gensim's fastest input."""
    options = get_gensim_options(job.mode)
    options |= {"vector_size": job.vector_size, "epochs": job.epochs, "seed": job.seed}
    script_arguments = (job.corpus, output, json.dumps(options))
    return time_command(sys.executable, "-c", _GENSIM_SCRIPT, *script_arguments)


def run_word2vec(program: str, job: TrainingJob, output: Path, timeout: float) -> float:
    """Run a program that takes word2vec.c's flags, which include no seed."""
    options = {
        "train": job.corpus,
        "output": output,
        "cbow": int(not MODES[job.mode]["sg"]),
        "hs": int(MODES[job.mode]["hs"]),
        "negative": _get_negative_count(job.mode),
        "size": job.vector_size,
        "iter": job.epochs,
        "window": 5,
        "sample": 1e-3,
        "min-count": 5,
        "threads": WORKER_COUNT,
        "binary": 1,
        "debug": 0,
    }
    return time_command(program, *_format_flags(options), timeout=timeout)


def run_fasttext(program: str, job: TrainingJob, output: Path, timeout: float) -> float:
    """Run fastText without subwords. It appends the suffix to `output`, which must end in .vec."""
    options = {
        "input": job.corpus,
        "output": output.with_suffix(""),
        "loss": "hs" if MODES[job.mode]["hs"] else "ns",
        "neg": _get_negative_count(job.mode),
        "dim": job.vector_size,
        "epoch": job.epochs,
        "ws": 5,
        "t": 1e-3,
        "minCount": 5,
        "maxn": 0,
        "bucket": 0,
        "thread": WORKER_COUNT,
        "seed": job.seed,
        "verbose": 0,
    }
    subcommand = "skipgram" if MODES[job.mode]["sg"] else "cbow"
    return time_command(program, subcommand, *_format_flags(options), timeout=timeout)


def load_gensim_model(path: Path):
    from gensim.models import Word2Vec  # Imported here, since most suites do not need gensim.

    return Word2Vec.load(str(path))


def _get_negative_count(mode: str) -> int:
    return 0 if MODES[mode]["hs"] else 5


def _format_flags(options: dict) -> list:
    return [part for name, value in options.items() for part in (f"-{name}", value)]
