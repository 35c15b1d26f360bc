"""The commands that print reports: evaluate and diff."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from growvec.cli.options import (
    POSITIVE,
    Encoding,
    Flag,
    JsonFlag,
    ReportCorpusOptions,
    VectorsPath,
    check_output,
    iter_local_files,
)
from growvec.cli.output import escape_unprintable, format_table, print_result
from growvec.errors import EvaluationError, SettingsError

if TYPE_CHECKING:
    from growvec.reports.diff import Diff, WordChange
    from growvec.reports.evaluation import EvaluationResult, ModelScore

_TEXT_TOPN = 20
_JSON_TOPN = 100
_HTML_TOPN = 1000
_MAX_EXAMPLE_WORDS = 10
_DEFAULT_CORPUS_OPTIONS = ReportCorpusOptions()


def evaluate_models(
    model: VectorsPath,
    /,
    *test_sets: Path,
    against: list[Path] | None = None,
    held_out: list[str] | None = None,
    restrict_vocab: Annotated[int, Parameter(validator=POSITIVE)] = 300_000,
    case_sensitive: Flag = False,
    encoding: Encoding = "utf8",
    corpus_options: ReportCorpusOptions = _DEFAULT_CORPUS_OPTIONS,
    as_json: JsonFlag = False,
) -> None:
    """Score a model on word similarity, analogies and held-out text.

    Parameters
    ----------
    test_sets
        Files of scored word pairs or of analogies, or directories of them. A growvec model among
        them is compared with MODEL.
    against
        Another model or vectors file to compare with MODEL. Repeatable.
    held_out
        Text on which to measure the loss. Repeatable.
    restrict_vocab
        Treat only this many of the most frequent words as known.
    case_sensitive
        Match the words of the test sets case-sensitively.
    """
    from growvec.reports.evaluation import evaluate
    from growvec.storage.tensor_file import has_tensor_file_prefix

    models = [model, *filter(has_tensor_file_prefix, test_sets), *(against or [])]
    if len(models) > 1 and "-" in (held_out or []):
        raise SettingsError("standard input can be read only once: pass a file to --held-out")
    results = evaluate(
        models,
        [path for path in test_sets if not has_tensor_file_prefix(path)],
        held_out=corpus_options.create_optional_corpus(held_out, [*models, *test_sets], encoding),
        restrict_vocab=restrict_vocab,
        case_insensitive=not case_sensitive,
        encoding=encoding,
    )
    print_result([*map(asdict, results)], _format_evaluation(results, models), as_json)
    if all(score.value is None for result in results for score in result.scores):
        raise EvaluationError(
            "nothing was scored: too few test items have all their words in the vocabulary, "
            "or all their scores are equal"
        )


def _format_evaluation(results: list["EvaluationResult"], models: list[Path]) -> Iterator[str]:
    rows: list[list[object]] = [["test set", "measure", "items", models[0], "known"]]
    for model in models[1:]:
        rows[0] += [model, "known", "change"]
    for result in results:
        name = result.test_set if result.section is None else f"  {result.section}"
        row: list[object] = [name, result.measure, f"{result.items:,}" if result.items else ""]
        for index, score in enumerate(result.scores):
            row += [_format_score(score), _format_coverage(score, result)]
            if index:
                row.append(_format_score_change(score))
        rows.append(row)
    yield from format_table(rows, "<<><>" + "<><" * len(models))
    if any(result.items for result in results):
        yield "\nBrackets show 95% bootstrap intervals. Only items with known words are scored."
        if len(models) > 1:
            yield "A change is from the first model on shared items; * marks a significant one."


def _format_score(score: "ModelScore") -> str:
    if score.value is None:
        return "-"
    interval = " [{:.3f}, {:.3f}]".format(*score.interval) if score.interval else ""
    return f"{score.value:.3f}{interval}"


def _format_coverage(score: "ModelScore", result: "EvaluationResult") -> str:
    return "" if score.known is None or not result.items else f"{score.known / result.items:.0%}"


def _format_score_change(score: "ModelScore") -> str:
    if score.change_interval is None:
        return ""
    low, high = score.change_interval
    return f"{score.change:+.3f}{' *' if low > 0 or high < 0 else ''}"


def compare_models(
    models: list[Path],
    /,
    *,
    text: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    word: list[str] | None = None,
    html: Path | None = None,
    force: Flag = False,
    topn: Annotated[int | None, Parameter(name=["--topn", "-n"], validator=POSITIVE)] = None,
    min_count: Annotated[int, Parameter(validator=POSITIVE)] = 20,
    workers: int | None = None,
    encoding: Encoding = "utf8",
    corpus_options: ReportCorpusOptions = _DEFAULT_CORPUS_OPTIONS,
    as_json: JsonFlag = False,
) -> None:
    """Show which words were added, were removed or changed their meaning.

    Parameters
    ----------
    models
        Models or vectors files, oldest first. The first is compared with the last.
    text
        Compare with vectors trained on this text alone. The model is not changed.
    word
        Show this word's trajectory through the snapshots. Repeatable.
    html
        Also write a searchable HTML page.
    force
        Let --html replace a file that is not an earlier page.
    topn
        The number of words to describe. By default 20, or 100 in JSON and 1,000 in HTML.
    min_count
        Compare only words with at least this many occurrences on each side.
    workers
        The number of threads for training on --text.
    """
    from growvec.reports.diff import diff
    from growvec.vectors.output_kinds import PAGE_KIND

    if html:
        check_output(html, PAGE_KIND, [*models, *iter_local_files(text or [])], force)
    result = diff(
        *models,
        text=corpus_options.create_optional_corpus(text, models, encoding),
        words=word or (),
        topn=topn or (_HTML_TOPN if html else _JSON_TOPN if as_json else _TEXT_TOPN),
        min_count=min_count,
        workers=workers,
        encoding=encoding,
    )
    if html:
        result.save_html(html, force=force)
    lines = _format_diff(result, topn or _TEXT_TOPN)
    print_result(result.as_dict() if as_json else None, lines, as_json)


def _format_diff(diff: "Diff", topn: int) -> Iterator[str]:
    alignment_note = " (trained apart, and aligned)" if diff.trained_apart else ""
    yield escape_unprintable(" -> ".join(diff.snapshots)) + alignment_note
    yield from _format_ranking(diff, topn)
    for title, entries in (("Arrived", diff.arrived), ("Left", diff.left)):
        yield f"\n{title}: {len(entries):,}"
        rows = [
            [entry.word, _format_count(entry.count), _join_words(entry.neighbours)]
            for entry in entries[: min(topn, _MAX_EXAMPLE_WORDS)]
        ]
        yield from format_table(rows, "<><")
    for title, words in (("Unused", diff.unused), ("Too rare to compare", diff.rare)):
        examples = escape_unprintable(_join_words(words[:_MAX_EXAMPLE_WORDS]))
        yield f"\n{title}: {len(words):,}" + (f", such as {examples}" if words else "")
    default_changes = diff.moved[:1] if len(diff.snapshots) > 2 else []
    for change in diff.followed or default_changes:
        yield from _format_trajectory(change, diff.snapshots)


def _format_ranking(diff: "Diff", topn: int) -> Iterator[str]:
    threshold = diff.noise_line
    if not diff.scores:
        yield f"\nToo few words have {diff.min_count} uses on both sides for a comparison."
        return
    if threshold is None:
        yield (
            f"\nRanked: {len(diff.scores):,} words, with no noise line, because their new uses "
            "are unknown. Any of these scores may be noise."
        )
    else:
        yield (
            f"\nMoved: {diff.above_noise:,} of {len(diff.scores):,} compared words "
            f"are above the noise line, a score of {threshold:.1f}"
        )
    rows: list[list[object]] = [["word", "score", "count", "new uses", "neighbors"]]
    for rank, change in enumerate(diff.moved[:topn]):
        if threshold is not None and rank == diff.above_noise:
            rows.append(["---- noise begins here ----"])
        counts = map(_format_count, (change.count_before, change.uses))
        before = f"before: {_join_words(change.before)}"
        rows.append([change.word, f"{change.score:.1f}", *counts, before])
        rows.append(["", "", "", "", f"after:  {_join_words(change.after)}"])
    yield from format_table(rows, "<>>><")


def _format_trajectory(change: "WordChange", snapshots: list[str]) -> Iterator[str]:
    score = "" if change.score is None else f", with a score of {change.score:.1f}"
    yield f"\nTrajectory of {escape_unprintable(change.word)} ({change.status}{score})"
    rows: list[list[object]] = [["snapshot", "count", "distance", "neighbors"]]
    for name, point in zip(snapshots, change.path, strict=True):
        if point is None:
            rows.append([name, "", "", "(absent)"])
        else:
            neighbors = _join_words(point.neighbours)
            rows.append([name, _format_count(point.count), f"{point.distance:.2f}", neighbors])
    yield from format_table(rows, "<>><")


def _format_count(count: int | None) -> str:
    return "" if count is None else f"{count:,}"


def _join_words(words: Iterable[object]) -> str:
    return ", ".join(map(str, words))
