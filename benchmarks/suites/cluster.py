"""A private local Ray cluster with one thread per replica, compared with no cluster."""

import time

import numpy as np

from benchmarks.context import EVALUATION_FILES, MODES, read_lines
from benchmarks.measurement import score_vectors, warm_up_kernels
from growvec import Word2Vec
from growvec.distributed.aggregation import compute_curvature_weights
from growvec.distributed.connection import connect_to_cluster
from growvec.distributed.executor import RayExecutor
from growvec.errors import TrainingError
from growvec.training.backend import create_backend
from growvec.training.options import UpdateOptions
from growvec.training.update import run_update


def compute_sum_weights(statistics):
    return np.ones_like(statistics.replica_progress * statistics.curvatures)


def compute_mean_weights(statistics):
    return compute_sum_weights(statistics) / statistics.replica_count


_MERGE_RULES = {
    "curvature": compute_curvature_weights,
    "sum": compute_sum_weights,
    "mean": compute_mean_weights,
}


def score_cluster_training(context):
    """Score by mode, replica count and merge rule. A run that diverges has no scores."""
    corpus = context.prepare_shard(0)
    with connect_to_cluster(None):
        for mode in context.modes:
            cases = [(0, None), (2, "curvature"), (4, "curvature"), (8, "curvature")]
            if mode == "sg-ns":
                cases += [(8, "sum"), (8, "mean")]
            for replica_count, rule in cases:
                model = Word2Vec(workers=1, **MODES[mode])
                try:
                    if replica_count:
                        _update_on_cluster(model, corpus, replica_count, rule)
                    else:
                        model.update(corpus)
                    scores = score_vectors(model.wv, context)
                except TrainingError:
                    scores = dict.fromkeys(EVALUATION_FILES)
                yield {"mode": mode, "replica_count": replica_count, "merge_rule": rule, **scores}


def score_cluster_updates(context):
    """Train and then update with biomedical text, whose last tenth is held out."""
    corpus = context.prepare_shard(0)
    old_held_out = context.prepare_held_out_wikipedia()
    *new_files, new_held_out = context.write_parts(read_lines(context.prepare_domain("biomed")), 10)
    with connect_to_cluster(None):
        for replica_count in (0, 8):
            cluster_options = {"ray": True, "replicas": replica_count} if replica_count else {}
            model = Word2Vec(corpus, workers=1, **cluster_options)
            model.update(new_files, **cluster_options)
            yield {
                "replica_count": replica_count,
                "old_loss": model.loss(old_held_out),
                "new_loss": model.loss(new_held_out),
                **score_vectors(model.wv, context),
            }


def measure_cluster_speedup(context):
    """Time reading, counting and training on all shards, from when the replicas have started."""
    shards = context.prepare_shards()
    warm_up_kernels(workers=1)
    model = Word2Vec(workers=1)
    event_times = []

    def record_event_time(progress):
        event_times.append(time.perf_counter())

    with connect_to_cluster(None):
        _update_on_cluster(model, shards, 2, progress=record_event_time)
        seconds = time.perf_counter() - event_times[0]
    yield {"replica_count": 2, "seconds": seconds, **score_vectors(model.wv, context)}
    model = Word2Vec(workers=1)
    seconds = model.update(shards).seconds
    yield {"replica_count": 0, "seconds": seconds, **score_vectors(model.wv, context)}


def measure_cluster_traffic(context):
    """Report the bytes that two replicas exchange in each round of one epoch."""
    shards = context.prepare_shards()
    replica_count = 2
    with connect_to_cluster(None):
        executor = _update_on_cluster(Word2Vec(workers=1, epochs=1), shards, replica_count)
    for round_number, traffic in enumerate(executor.round_traffic, 1):
        yield {
            "round": round_number,
            "tokens_per_replica": traffic.token_count // replica_count,
            "sent_megabytes_per_replica": traffic.sent_bytes / replica_count / 1e6,
            "merged_megabytes": traffic.merged_bytes / 1e6,
            "pair_megabytes": traffic.pair_bytes / 1e6,
        }


def _update_on_cluster(model, source, replica_count, rule="curvature", **options):
    """Update `model` and return the executor. The public API has no merge rule or traffic log."""
    executor = RayExecutor(create_backend(model.settings), True, replica_count, _MERGE_RULES[rule])
    model._apply_update(run_update, source, UpdateOptions(model.settings, **options), executor)
    return executor
