"""Whole-process time and vector quality of a first training, compared with other trainers."""

import sys
from collections import defaultdict
from statistics import mean, median
from subprocess import CalledProcessError, TimeoutExpired
from typing import NamedTuple

from benchmarks.context import EVALUATION_FILES, read_lines, select_first_lines
from benchmarks.measurement import score_vectors
from benchmarks.trainers import (
    TrainingJob,
    load_gensim_model,
    run_fasttext,
    run_gensim,
    run_growvec,
    run_word2vec,
)
from growvec import KeyedVectors

_SEED_COUNT = 3
_PEER_TIMEOUT_RATIO = 4.2
"""A peer program is killed at this multiple of growvec's time. gensim has no timeout."""
_MISSING_SCORES = dict.fromkeys(EVALUATION_FILES)


class RunResult(NamedTuple):
    status: str
    """One of finished, timeout (`seconds` is a lower bound) and failed."""
    seconds: float | None
    scores: dict


def compare_default_training(context):
    corpus = context.prepare_wikipedia()
    for mode in context.modes:
        # pWord2Vec has one mode. It ignores the flags for the others, and would time that one.
        peers = [name for name in context.peer_programs if name != "pWord2Vec" or mode == "sg-ns"]
        yield from _compare_trainers(context, TrainingJob(corpus, mode), ["gensim", *peers])


def compare_training_variants(context):
    """Compare with gensim at 300 dimensions for one epoch, and on 1M tokens."""
    corpus = context.prepare_wikipedia()
    lines = select_first_lines(read_lines(corpus), context.scale_count(1_000_000, 100_000))
    small_corpus = context.write_lines("small.txt", lines)
    for mode in context.modes:
        wide_job = TrainingJob(corpus, mode, vector_size=300, epochs=1)
        yield from _compare_trainers(context, wide_job, ["gensim"], seed_count=1)
        yield from _compare_trainers(context, TrainingJob(small_corpus, mode), ["gensim"])


def measure_time_to_quality(context):
    """Add epochs until growvec's mean scores reach all three of gensim's default skip-gram."""
    job = TrainingJob(context.prepare_wikipedia(), "sg-ns")
    baseline = _run_trainer(context, "gensim", job)

    def create_record(trainer, epochs, result):
        return {
            "trainer": trainer,
            "epochs": epochs,
            "seconds": result.seconds,
            "speedup": baseline.seconds / result.seconds,
            **result.scores,
        }

    yield create_record("gensim", job.epochs, baseline)
    _warm_up_caches(context, job)
    for epochs in range(1, job.epochs + 1):
        jobs = [job._replace(epochs=epochs, seed=seed) for seed in range(1, _SEED_COUNT + 1)]
        result = _summarize_runs([_run_trainer(context, "growvec", job) for job in jobs])
        yield create_record("growvec", epochs, result)
        if all(result.scores[name] >= score for name, score in baseline.scores.items()):
            return


def _compare_trainers(context, job, peers, seed_count=_SEED_COUNT):
    """Yield one record per trainer, from `seed_count` runs of growvec and one of each peer."""
    _warm_up_caches(context, job)
    runs = defaultdict(list)
    timeout = None
    for trainer, seed in _interleave_runs(seed_count, peers):
        runs[trainer].append(_run_trainer(context, trainer, job._replace(seed=seed), timeout))
        timeout = _PEER_TIMEOUT_RATIO * _summarize_runs(runs["growvec"]).seconds
    token_count = sum(len(line.split()) for line in read_lines(job.corpus))
    growvec_seconds = _summarize_runs(runs["growvec"]).seconds
    for trainer, results in runs.items():
        result = _summarize_runs(results)
        yield {
            "mode": job.mode,
            "token_count": token_count,
            "vector_size": job.vector_size,
            "epochs": job.epochs,
            "trainer": trainer,
            "status": result.status,
            "seconds": result.seconds,
            "time_ratio": result.seconds / growvec_seconds if result.seconds else None,
            **result.scores,
        }


def _interleave_runs(seed_count, peers):
    """Return (trainer, seed) pairs, interleaved so that machine load affects all trainers alike.

    The first run is growvec's, since its time determines the peers' timeout.
    """
    schedule = [
        (index / max(seed_count - 1, 1), "growvec", index + 1) for index in range(seed_count)
    ]
    schedule += [((index + 0.5) / len(peers), peer, 1) for index, peer in enumerate(peers)]
    return [(trainer, seed) for _, trainer, seed in sorted(schedule)]


def _warm_up_caches(context, job):
    """Fill the compilation cache and the page cache."""
    run_growvec(job._replace(epochs=1), context.work_directory / "model.gv")


def _run_trainer(context, trainer, job, timeout=None):
    if trainer == "growvec":
        output = context.work_directory / "model.gv"
        seconds = run_growvec(job, output)
        wv = KeyedVectors.load(output)
    elif trainer == "gensim":
        output = context.work_directory / "gensim.model"
        seconds = run_gensim(job, output)
        wv = load_gensim_model(output).wv
    else:
        output = context.work_directory / "peer.vec"
        is_fasttext = trainer == "fastText"
        run_peer = run_fasttext if is_fasttext else run_word2vec
        try:
            seconds = run_peer(context.peer_programs[trainer], job, output, timeout)
        except TimeoutExpired:
            return RunResult("timeout", timeout, _MISSING_SCORES)
        except CalledProcessError as error:  # The other trainers' results remain valid.
            print(error, file=sys.stderr)
            return RunResult("failed", None, _MISSING_SCORES)
        wv = KeyedVectors.load_word2vec_format(output, binary=not is_fasttext)
    return RunResult("finished", seconds, score_vectors(wv, context))


def _summarize_runs(results):
    """Return the median time and the mean scores. Only a single run can be unfinished."""
    if len(results) == 1:
        return results[0]
    scores = {name: mean(result.scores[name] for result in results) for name in EVALUATION_FILES}
    return RunResult("finished", median(result.seconds for result in results), scores)
