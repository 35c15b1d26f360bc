"""Kaji and Kobayashi, "Incremental Skip-gram Model with Negative Sampling" (EMNLP 2017)."""

from experiments.common import create_base_settings

BATCH_SIZES = {"batch": None, "mini-batch": 10_000, "incremental": 1}
"""The `batch_size` of each method that the paper compares."""


def create_sgns_settings(arguments, method, seed=1):
    paper_settings = {"optimizer": "adagrad", "noise": "reservoir"}
    run_settings = {"batch_size": BATCH_SIZES[method], "seed": seed}
    return create_base_settings(arguments) | paper_settings | run_settings
