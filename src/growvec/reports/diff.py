"""`diff`: added, removed and changed words, their trajectories, and the HTML report."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import reduce
from itertools import islice
from operator import or_
from string import Template
from typing import TYPE_CHECKING, Any

import numpy as np

from growvec.errors import SettingsError
from growvec.linalg import Vectors, compute_cosines, compute_rotation
from growvec.reports.inputs import ModelSource, ReportInput, open_inputs
from growvec.reports.semantic_change import (
    SnapshotComparison,
    Status,
    center_vectors,
    has_exact_word,
    is_same_space,
)
from growvec.settings import Settings
from growvec.storage.atomic import open_output_file
from growvec.storage.files import PathLike
from growvec.storage.provenance import NO_INPUTS, Provenance
from growvec.storage.write_policy import WriteRequest
from growvec.tokens import Token
from growvec.vectors.keyed_vectors import get_snapshot
from growvec.vectors.output_kinds import PAGE_KIND
from growvec.vectors.queries import parse_query, search_batch, select_candidates
from growvec.vectors.snapshot import VectorSnapshot

if TYPE_CHECKING:
    from growvec.corpus.source import Source

_NEIGHBOR_COUNT = 6
_ALIGNMENT_WORD_COUNT = 5_000
# The settings that determine which words are similar. The others, such as max_final_vocab and
# optimizer, were chosen for the model's corpus and do not suit one short text.
_INHERITED_SETTINGS = (
    "vector_size",
    "window",
    "shrink_windows",
    "sample",
    "ns_exponent",
    "tokenizer",
    "seed",
)


@dataclass(frozen=True)
class TrajectoryPoint:
    """A word in one snapshot."""

    count: int | None
    distance: float
    """The cosine distance from the word's first vector."""
    neighbours: list[Token]
    cosines: list[tuple[Token, float]]
    """The cosine to each of the word's first and last neighbors that is in this snapshot."""


@dataclass(frozen=True)
class WordChange:
    """A word's change score, its first and last neighbors, and its trajectory."""

    word: Token
    status: Status
    score: float | None
    count_before: int | None
    uses: int | None
    """The uses since the first snapshot, or the last count if trained independently."""
    before: list[Token]
    after: list[Token]
    path: list[TrajectoryPoint | None]


@dataclass(frozen=True)
class UnmatchedWord:
    """A word that is in only one of the first and last snapshots."""

    word: Token
    count: int | None
    neighbours: list[Token]


@dataclass(frozen=True)
class Diff:
    """The result of `diff`."""

    snapshots: list[str]
    trained_apart: bool
    min_count: int
    noise_line: float | None
    """The score threshold. None if too few words were compared, or their new uses are unknown."""
    above_noise: int
    moved: list[WordChange] = field(repr=False)
    followed: list[WordChange] = field(repr=False)
    arrived: list[UnmatchedWord] = field(repr=False)
    left: list[UnmatchedWord] = field(repr=False)
    unused: list[Token] = field(repr=False)
    rare: list[Token] = field(repr=False)
    scores: list[tuple[Token, float, int | None]] = field(repr=False)
    """(word, score, uses) for each compared word."""
    provenance: Provenance = field(default=NO_INPUTS, repr=False, compare=False)

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that `growvec diff --json` prints."""
        fields = asdict(replace(self, provenance=NO_INPUTS))
        del fields["provenance"]
        return fields

    def save_html(self, path: PathLike, *, force: bool = False) -> None:
        """Write a self-contained HTML page to `path`.

        Raises
        ------
        ModelFileError
            If `path` cannot be written, or is not an earlier page and `force` is false.
        """
        from importlib.resources import files

        directory = files("growvec.reports")
        assets = {
            suffix: (directory / f"page.{suffix}").read_text("utf-8")
            for suffix in ("html", "css", "js")
        }
        # Words enter the page only as JSON, and the script inserts them only as text. Inside a
        # script element, only "<" can start markup.
        data = json.dumps(_compact_json(self.as_dict()), separators=(",", ":"))
        page = Template(assets["html"]).substitute(assets, data=data.replace("<", "\\u003c"))
        with open_output_file(path, WriteRequest(PAGE_KIND, self.provenance, force)) as file:
            file.write(page.encode())


def _compact_json(value: Any) -> Any:
    """Round floats, and convert integers that JavaScript would round to strings."""
    if isinstance(value, dict):
        return {key: _compact_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_compact_json, value)]
    if isinstance(value, int) and value.bit_length() > 53:
        return str(value)
    return round(value, 3) if isinstance(value, float) else value


def diff(
    *models: ModelSource,
    text: "Source | None" = None,
    words: Token | Iterable[Token] = (),
    topn: int = 100,
    min_count: int = 20,
    workers: int | None = None,
    encoding: str = "utf8",
) -> Diff:
    """Compare the first model with the last, or with a new model trained on `text` only.

    Parameters
    ----------
    *models
        Paths, `Word2Vec` or `KeyedVectors` objects, oldest first.
    text, workers
        A corpus to train a temporary model on, and the number of threads for that.
    words, topn
        `words` and the `topn` most changed words are reported with their trajectories.
    min_count
        The number of uses that a word needs on each side to be compared.
    encoding
        The encoding of vector files.

    Returns
    -------
    Diff

    Raises
    ------
    SettingsError
        If there are fewer than two sides, or `topn` or `min_count` is out of range.
    UnknownWordError
        If one of `words` is in no model.
    """
    if len(models) < (2 if text is None else 1):
        raise SettingsError("diff requires two models, or a model and a text")
    if topn < 0 or min_count < 1:
        raise SettingsError(f"expected topn >= 0 and min_count >= 1, got {topn} and {min_count}")
    inputs = open_inputs(models, encoding)
    if text is not None:
        inputs.append(_train_text_model(text, inputs[-1], workers))
    snapshots = [model.snapshot for model in inputs]
    old, new = snapshots[0], snapshots[-1]
    comparison = SnapshotComparison(old, new, min_count, is_text_only=text is not None)
    words = [words] if isinstance(words, str | int) else words
    requested_words = [_resolve_key(word, snapshots) for word in words]
    added = comparison.added
    if text is not None:  # The text's model keeps every token, to distinguish rare from unused.
        added = [word for word in added if new.get_count(word) >= Settings.min_count]
    scores = comparison.scores
    threshold = comparison.noise_threshold
    outliers = [] if threshold is None else [word for word in scores if scores[word] > threshold]
    return Diff(
        snapshots=[model.name for model in inputs],
        trained_apart=not comparison.is_same_space,
        min_count=min_count,
        noise_line=threshold,
        above_noise=len(outliers),
        moved=_describe_changes([*islice(scores, topn)], comparison, snapshots, min_count),
        followed=_describe_changes(requested_words, comparison, snapshots, min_count),
        arrived=_describe_unmatched_words(added, new, topn, min_count),
        left=_describe_unmatched_words(comparison.removed, old, topn, min_count),
        unused=comparison.unused,
        rare=comparison.rare,
        scores=[(word, score, comparison.uses.get(word)) for word, score in scores.items()],
        provenance=reduce(or_, (snapshot.provenance for snapshot in snapshots)),
    )


def _train_text_model(text: "Source", reference: ReportInput, workers: int | None) -> ReportInput:
    from growvec.model import Word2Vec

    snapshot = reference.snapshot
    options: dict[str, Any] = {"vector_size": snapshot.vector_size, "tokenizer": snapshot.tokenizer}
    if (model := reference.load_model()) is not None:
        options = {name: getattr(model.settings, name) for name in _INHERITED_SETTINGS}
    text_model = Word2Vec(text, min_count=1, replay_memory=0, workers=workers, **options)
    return ReportInput("the text alone", get_snapshot(text_model.wv), text_model)


def _resolve_key(word: Token, snapshots: list[VectorSnapshot]) -> Token:
    """Look up `word` in the first snapshot that contains it. If none does, the last raises."""
    matches = (snapshot for snapshot in snapshots if word in snapshot)
    return next(matches, snapshots[-1]).get_key(word)


def _describe_changes(
    words: list[Token],
    comparison: SnapshotComparison,
    snapshots: list[VectorSnapshot],
    min_count: int,
) -> list[WordChange]:
    changes = []
    for word, path in zip(words, _compute_trajectories(snapshots, words, min_count), strict=True):
        first, last = path[0], path[-1]
        change = WordChange(
            word=word,
            status=comparison.get_status(word),
            score=comparison.scores.get(word),
            count_before=first.count if first else 0,
            uses=comparison.uses.get(word, last.count if last else 0),
            before=first.neighbours if first else [],
            after=last.neighbours if last else [],
            path=path,
        )
        changes.append(change)
    return changes


def _describe_unmatched_words(
    words: list[Token], snapshot: VectorSnapshot, topn: int, min_count: int
) -> list[UnmatchedWord]:
    neighbors = _find_neighbors(snapshot, words[:topn], min_count)
    return [
        UnmatchedWord(word, _get_optional_count(snapshot, word), neighbors.get(word, []))
        for word in words
    ]


def _get_optional_count(snapshot: VectorSnapshot, word: Token) -> int | None:
    return None if snapshot.counts is None else snapshot.get_count(word)


def _find_neighbors(
    snapshot: VectorSnapshot, words: list[Token], min_count: int
) -> dict[Token, list[Token]]:
    """Omit rare neighbors, whose vectors are mostly noise, unless too few words would remain."""
    words = [word for word in words if has_exact_word(snapshot, word)]
    if snapshot.counts is None or np.count_nonzero(snapshot.counts >= min_count) <= _NEIGHBOR_COUNT:
        min_count = 0
    queries = [parse_query(snapshot, word) for word in words]
    candidates = select_candidates(snapshot, _NEIGHBOR_COUNT, min_count=min_count)
    results = search_batch(snapshot, queries, candidates, _NEIGHBOR_COUNT)
    return {word: [*dict(result)] for word, result in zip(words, results, strict=True)}


def _compute_trajectories(
    snapshots: list[VectorSnapshot], words: list[Token], min_count: int
) -> list[list[TrajectoryPoint | None]]:
    """Return each word's point in each snapshot, or None where the word is absent."""
    neighbors = [_find_neighbors(snapshot, words, min_count) for snapshot in snapshots]
    rotations = [_compute_alignment(snapshot, snapshots[0]) for snapshot in snapshots]

    def compute_trajectory(word: Token) -> list[TrajectoryPoint | None]:
        indices = [index for index in range(len(snapshots)) if word in neighbors[index]]
        first, last = indices[0], indices[-1]
        tracked_words = dict.fromkeys(neighbors[first][word] + neighbors[last][word])
        origin = snapshots[first].get_vector(word) @ rotations[first]
        points: list[TrajectoryPoint | None] = [None] * len(snapshots)
        for index in indices:
            snapshot = snapshots[index]
            vector = snapshot.get_vector(word)
            others = [other for other in tracked_words if has_exact_word(snapshot, other)]
            cosines = compute_cosines(snapshot.get_vectors(others), vector)
            points[index] = TrajectoryPoint(
                count=_get_optional_count(snapshot, word),
                distance=max(1 - float(compute_cosines(origin, vector @ rotations[index])), 0.0),
                neighbours=neighbors[index][word],
                cosines=[*zip(others, cosines.tolist(), strict=True)],
            )
        return points

    return [*map(compute_trajectory, words)]


def _compute_alignment(source: VectorSnapshot, target: VectorSnapshot) -> Vectors:
    """Return the rotation from `source` to `target`, or the identity if they share a space."""
    frequent_words = target.get_frequent_keys(_ALIGNMENT_WORD_COUNT)
    words = [word for word in frequent_words if has_exact_word(source, word)]
    source_vectors, target_vectors = source.get_vectors(words), target.get_vectors(words)
    if not words or is_same_space(target_vectors, source_vectors):
        return np.eye(source.vector_size, target.vector_size, dtype=np.float32)
    return compute_rotation(center_vectors(source_vectors), center_vectors(target_vectors))
