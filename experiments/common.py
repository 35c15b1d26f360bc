"""Command-line options, corpus slicing, timing, scoring and table output for all studies."""

import argparse
import io
import time
from pathlib import Path

import numpy as np
import smart_open

from growvec.linalg import compute_spearman
from growvec.vectors.datasets import SimilarityDataset
from growvec.vectors.keyed_vectors import get_snapshot
from growvec.vectors.scoring import Evaluator

ANALOGY_VOCABULARY_SIZE = 30_000


def create_argument_parser(description, default_figure=None):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("corpus", type=Path, help="whitespace-separated text, may be compressed")
    parser.add_argument("--tokens", type=int, help="use only the first TOKENS tokens")
    parser.add_argument("--vector-size", type=int, default=100)
    parser.add_argument("--epochs", type=int, default=1)
    if default_figure:
        parser.add_argument("--figure", type=Path, default=Path(default_figure))
    return parser


def add_dataset_arguments(parser):
    parser.add_argument("datasets", type=Path, nargs="+", help="dataset files or directories")
    parser.add_argument("--seeds", type=int, default=3, help="the number of runs")


def add_repeats_argument(parser):
    parser.add_argument("--repeats", type=int, default=3, help="report the minimum of these runs")


def create_base_settings(arguments):
    """Disable replay, which neither paper uses. One worker makes a run deterministic."""
    return {
        "vector_size": arguments.vector_size,
        "epochs": arguments.epochs,
        "tokenizer": "whitespace",
        "workers": 1,
        "replay_memory": 0,
        "replay_ratio": 0,
    }


class InMemoryCorpus:
    """`corpus[start:stop]` is a single-pass source that contains those tokens."""

    def __init__(self, path, token_count=None):
        with smart_open.open(path, "rb") as file:
            self._bytes = file.read()
        is_space = np.frombuffer(b" " + self._bytes, np.uint8) <= ord(" ")
        offsets = np.append(np.flatnonzero(is_space[:-1] & ~is_space[1:]), len(self._bytes))
        if token_count is not None and not 0 < token_count < len(offsets):
            raise SystemExit(f"--tokens must be from 1 to the corpus's {len(offsets) - 1:,}")
        self._offsets = offsets if token_count is None else offsets[: token_count + 1]

    def __len__(self):
        return len(self._offsets) - 1

    def __getitem__(self, token_slice):
        start, stop, _ = token_slice.indices(len(self))
        return io.BytesIO(self._bytes[self._offsets[start] : self._offsets[stop]])


def time_update(model, **update_arguments):
    """Return CPU seconds over all threads, which other processes affect less than wall time."""
    start_time = time.process_time()
    model.update(**update_arguments)
    return time.process_time() - start_time


def combine_runs(tables, aggregate=np.array):
    """Merge tables of the same shape, calling `aggregate` on the values of each cell."""
    tables = list(tables)
    return {
        name: {column: aggregate([table[name][column] for table in tables]) for column in row}
        for name, row in tables[0].items()
    }


def score_models(models, datasets):
    """Tabulate Spearman's correlation or 3CosAdd accuracy on the items that all models cover."""
    table = {}
    for kind, word_count in {"similarity": None, "analogy": ANALOGY_VOCABULARY_SIZE}.items():
        evaluators = [
            Evaluator(get_snapshot(model.wv), word_count, case_insensitive=True)
            for model in models.values()
        ]
        rows = {
            path.stem.removeprefix("EN-"): _score_dataset(evaluators, dataset)
            for path, dataset in datasets.items()
            if isinstance(dataset, SimilarityDataset) == (kind == "similarity")
        }
        if rows:
            table |= rows | {f"mean {kind}": np.mean([*rows.values()], axis=0)}
    return {name: dict(zip(models, row, strict=True)) for name, row in table.items()}


def _score_dataset(evaluators, dataset):
    if isinstance(dataset, SimilarityDataset):
        scores = np.array([evaluator.score_pairs(dataset) for evaluator in evaluators])
        covered_items = np.flatnonzero(~np.isnan(scores).any(axis=0))
        return np.array([compute_spearman(row, dataset.scores, covered_items) for row in scores])
    scores = np.array([evaluator.score_analogies(dataset, "3CosAdd") for evaluator in evaluators])
    return scores[:, ~np.isnan(scores).any(axis=0)].mean(axis=1)


def print_table(title, rows, format_spec=".3g"):
    """Print {row: {column: value}} as Markdown, with arrays as mean ± standard deviation."""

    def format_cell(value):
        if isinstance(value, str):
            return value
        if isinstance(value, int):
            return f"{value:,}"
        deviation = f" ± {np.std(value, ddof=1):{format_spec}}" if np.size(value) > 1 else ""
        return f"{np.mean(value):{format_spec}}{deviation}"

    columns = next(iter(rows.values()))
    lines = [[title, *columns], ["---"] * (1 + len(columns))]
    lines += [[name, *row.values()] for name, row in rows.items()]
    for line in lines:
        print(f"| {' | '.join(map(format_cell, line))} |")
    print(flush=True)
