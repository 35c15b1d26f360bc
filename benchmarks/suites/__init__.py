"""The suite registry.

A suite is a generator function that takes a `Context` and yields one record for each result row.
Suites are listed by import path, so that a process loads only the libraries that its suite uses.
"""

from collections.abc import Callable, Iterator
from pkgutil import resolve_name
from typing import Any

from benchmarks.context import Context

Record = dict[str, Any]

SUITES = {
    "training": "training:compare_default_training",
    "training-variants": "training:compare_training_variants",
    "time-to-quality": "training:measure_time_to_quality",
    "settings": "throughput:compare_settings",
    "workers": "throughput:measure_worker_scaling",
    "hardware": "hardware:measure_utilization",
    "reading": "reading:compare_counting",
    "token-lists": "reading:compare_token_list_training",
    "files": "queries:compare_file_and_query_times",
    "analogies": "queries:compare_analogy_evaluation",
    "memory": "resources:measure_peak_memory",
    "scaling": "resources:measure_input_scaling",
    "interrupts": "resources:measure_interrupt_latency",
    "updates": "updates:compare_updates_with_retraining",
    "gensim-updates": "updates:score_gensim_updates",
    "replay-cost": "updates:measure_replay_buffer_cost",
    "incremental": "streams:score_incremental_training",
    "small-updates": "streams:compare_small_updates",
    "endless": "streams:measure_endless_stream",
    "noise-tables": "streams:compare_noise_tables",
    "half-life": "streams:compare_half_lives",
    "tree-policies": "tree:compare_tree_policies",
    "code-length": "tree:measure_code_length",
    "imported-domain": "imported:score_domain_adaptation",
    "imported-missing": "imported:score_missing_words",
    "imported-memory": "imported:measure_import_memory",
    "cluster-quality": "cluster:score_cluster_training",
    "cluster-updates": "cluster:score_cluster_updates",
    "cluster-speed": "cluster:measure_cluster_speedup",
    "cluster-traffic": "cluster:measure_cluster_traffic",
    "diff": "diff:score_swap_detection",
}
SUITE_ENVIRONMENTS = {"analogies": {"OPENBLAS_NUM_THREADS": "1"}}
"""Environment variables to set before the suite imports NumPy."""


def load_suite(name: str) -> Callable[[Context], Iterator[Record]]:
    return resolve_name(f"{__name__}.{SUITES[name]}")
