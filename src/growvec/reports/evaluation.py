"""Compare models on test sets and held-out text, with bootstrap confidence intervals."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np

from growvec.corpus.source import Source, replicate_source
from growvec.errors import EvaluationError, SettingsError
from growvec.linalg import Rows, compute_spearman
from growvec.reports.inputs import ModelSource, ReportInput, open_inputs
from growvec.storage.files import PathLike
from growvec.vectors.datasets import AnalogyDataset, SimilarityDataset, read_datasets
from growvec.vectors.scoring import DEFAULT_RESTRICT_VOCAB, AnalogyMethod, Evaluator, ItemScores

Interval = tuple[float, float]
_Statistic = Callable[[ItemScores, Rows], Any]
"""Maps a model's item scores and item indices, one resample per row, to one value per row."""
_RESAMPLE_BATCH_COUNT = 10
_RESAMPLE_BATCH_SIZE = 100


@dataclass(frozen=True)
class ModelScore:
    """One model's score in an `EvaluationResult`. Intervals are 95% bootstrap intervals."""

    model: str
    value: float | None
    """None if too few items have only known words."""
    interval: Interval | None = None
    known: int | None = None
    """The number of items whose words are all known. Only these are scored."""
    change: float | None = None
    """The difference from the first model's score, on the items that both models can score."""
    change_interval: Interval | None = None


@dataclass(frozen=True)
class EvaluationResult:
    """The scores of all models for one test set, section and measure."""

    test_set: str
    section: str | None
    measure: str
    """Spearman, 3CosAdd, 3CosMul or loss."""
    items: int | None
    scores: list[ModelScore]


def evaluate(
    models: "ModelSource | Sequence[ModelSource]",
    test_sets: PathLike | Iterable[PathLike] = (),
    *,
    held_out: "Source | None" = None,
    restrict_vocab: int | None = DEFAULT_RESTRICT_VOCAB,
    case_insensitive: bool = True,
    encoding: str = "utf8",
) -> list[EvaluationResult]:
    """Score models on word similarity, analogies and held-out text.

    Parameters
    ----------
    models
        A path, `Word2Vec` or `KeyedVectors`, or a list of them. The first is the baseline.
    test_sets, held_out
        Test set files or directories, and a corpus on which to measure the loss.
    restrict_vocab, case_insensitive
        How many of the most frequent words count as known, and whether to ignore case.
    encoding
        The encoding of test sets and vector files.

    Returns
    -------
    list of EvaluationResult
        One result per test set, measure and section, with one score per model.

    Raises
    ------
    SettingsError
        If there is no model, or neither `test_sets` nor `held_out`.
    EvaluationError
        If a test set is malformed, or `held_out` is set and no input is a trainable model.
    """
    paths = [test_sets] if isinstance(test_sets, str | os.PathLike) else list(test_sets)
    sources = models if isinstance(models, Sequence) and not isinstance(models, str) else [models]
    inputs = open_inputs(sources, encoding)
    if not inputs or (not paths and held_out is None):
        raise SettingsError("evaluate requires a model, and a test set or held-out text")
    datasets = read_datasets(paths, encoding)
    evaluators = [Evaluator(model.snapshot, restrict_vocab, case_insensitive) for model in inputs]
    model_names = [model.name for model in inputs]
    results = []
    for name, dataset in zip(_shorten_paths([*datasets]), datasets.values(), strict=True):
        if isinstance(dataset, SimilarityDataset):
            results.append(_evaluate_pairs(name, dataset, evaluators, model_names))
        else:
            results.extend(_evaluate_analogies(name, dataset, evaluators, model_names))
    if held_out is not None:
        results.append(_evaluate_loss(inputs, held_out))
    return results


def _shorten_paths(paths: list[Path]) -> list[str]:
    stems = [path.stem for path in paths]
    return [path.stem if stems.count(path.stem) == 1 else str(path) for path in paths]


def _evaluate_pairs(
    name: str, dataset: SimilarityDataset, evaluators: list[Evaluator], model_names: list[str]
) -> EvaluationResult:
    cosines = [evaluator.score_pairs(dataset) for evaluator in evaluators]
    scores = _score_models(
        model_names, cosines, lambda values, items: compute_spearman(values, dataset.scores, items)
    )
    return EvaluationResult(name, None, "Spearman", len(dataset.items), scores)


def _evaluate_analogies(
    name: str, dataset: AnalogyDataset, evaluators: list[Evaluator], model_names: list[str]
) -> Iterator[EvaluationResult]:
    for method in get_args(AnalogyMethod):
        item_scores = [evaluator.score_analogies(dataset, method) for evaluator in evaluators]
        for section, item_range in [(None, slice(None)), *dataset.sections]:
            section_scores = [values[item_range] for values in item_scores]
            scores = _score_models(
                model_names, section_scores, lambda values, items: values[items].mean(axis=-1)
            )
            yield EvaluationResult(name, section, method, len(section_scores[0]), scores)


def _evaluate_loss(inputs: list[ReportInput], text: "Source") -> EvaluationResult:
    scores = []
    for report_input, source in zip(inputs, replicate_source(text, len(inputs)), strict=True):
        model = report_input.load_model()
        scores.append(ModelScore(report_input.name, None if model is None else model.loss(source)))
    if all(score.value is None for score in scores):
        raise EvaluationError("held-out loss needs a growvec model: vectors have no output layer")
    return EvaluationResult("held-out text", None, "loss", None, scores)


def _score_models(
    model_names: list[str], item_scores: list[ItemScores], statistic: _Statistic
) -> list[ModelScore]:
    baseline = item_scores[0]

    def score_model(name: str, values: ItemScores) -> ModelScore:
        known_items = np.flatnonzero(~np.isnan(values))
        value, interval = _estimate_statistic(lambda items: statistic(values, items), known_items)
        if values is baseline:
            return ModelScore(name, value, interval, len(known_items))
        # A paired bootstrap: both models get the same resamples, so item sampling noise cancels.
        shared_items = np.flatnonzero(~np.isnan(values + baseline))
        change = _estimate_statistic(
            lambda items: statistic(values, items) - statistic(baseline, items), shared_items
        )
        return ModelScore(name, value, interval, len(known_items), *change)

    return [*map(score_model, model_names, item_scores)]


def _estimate_statistic(
    statistic: Callable[[Rows], Any], items: Rows
) -> tuple[float | None, Interval | None]:
    if not len(items) or np.isnan(value := statistic(items)):
        return None, None
    return float(value), compute_bootstrap_interval(statistic, items)


def compute_bootstrap_interval(statistic: Callable[[Rows], Any], items: Rows) -> Interval:
    """Return the 95% percentile interval. `statistic` receives one resample of `items` per row.

    `scipy.stats.bootstrap` is not used, because importing it takes longer than most evaluations.
    """
    rng = np.random.default_rng(0)
    shape = _RESAMPLE_BATCH_SIZE, len(items)
    values = [statistic(rng.choice(items, shape)) for _ in range(_RESAMPLE_BATCH_COUNT)]
    low, high = np.nanquantile(values, [0.025, 0.975])
    return float(low), float(high)
