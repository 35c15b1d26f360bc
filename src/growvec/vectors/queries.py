"""Query parsing, similarities and nearest-neighbor search over a `VectorSnapshot`."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from growvec.errors import SettingsError
from growvec.linalg import (
    Rows,
    Vectors,
    compute_cosines,
    iter_shortlists,
    normalize_rows,
    select_top_k,
)
from growvec.tokens import Token
from growvec.vectors.snapshot import VectorSnapshot, is_single_key
from growvec.vectors.validation import validate_integer

Term = Token | NDArray[Any]
Terms = Term | Iterable[Term | tuple[Term, float]] | None
TermWeights = Sequence[float] | NDArray[Any] | None
Neighbors = list[tuple[Token, float]]
COSMUL_EPSILON = 1e-6
_MIN_BATCH_SIZE = 8  # Fewer queries are faster one at a time.


class CandidateFilters(TypedDict, total=False):
    min_count: int
    exclude: Token | Iterable[Token]


class Query(NamedTuple):
    vectors: Vectors
    weights: Vectors
    rows: list[int]
    """The rows of the query's words, which are excluded from its results."""


def list_terms(snapshot: VectorSnapshot, name: str, terms: Any) -> list[Any]:
    """Reject a string that is not a known word: it is usually text that was not split."""
    if isinstance(terms, str | bytes) and terms not in snapshot:
        raise SettingsError(
            f"{name} must be a list of words, got the string {terms!r:.60}: "
            "pass a list, such as text.split()"
        )
    return _convert_to_list(terms)


def _convert_to_list(terms: Any) -> list[Any]:
    if terms is None:
        return []
    is_vector = isinstance(terms, np.ndarray) and terms.ndim == 1 and terms.dtype.kind == "f"
    return [terms] if is_vector or is_single_key(terms) else list(terms)


def _parse_term(term: Any, default_weight: float) -> tuple[Any, float]:
    if not isinstance(term, tuple | list):
        return term, default_weight
    if len(term) != 2 or not isinstance(term[1], Real):
        raise SettingsError(
            f"{term!r:.80} is not a (word, weight) pair: for many queries, use most_similar_batch"
        )
    return term[0], float(term[1])


def parse_query(
    snapshot: VectorSnapshot, positive: Terms, negative: Terms = None, ignore_missing: bool = False
) -> Query:
    terms = [_parse_term(term, 1.0) for term in _convert_to_list(positive)]
    terms += [_parse_term(term, -1.0) for term in _convert_to_list(negative)]
    return _build_query(snapshot, terms, ignore_missing)


def _build_query(
    snapshot: VectorSnapshot,
    terms: list[tuple[Any, float]],
    ignore_missing: bool = False,
    normalize: bool = True,
) -> Query:
    if not terms and not ignore_missing:
        raise SettingsError("a query requires at least one word or vector")
    vectors, weights, rows = [], [], []
    for term, weight in terms:
        if isinstance(term, np.ndarray):
            if term.shape != (snapshot.vector_size,) or not np.isfinite(term).all():
                raise SettingsError(
                    f"a query vector must be {snapshot.vector_size} finite numbers, "
                    f"got an array of shape {term.shape}"
                )
            vectors.append(term)
        elif ignore_missing and term not in snapshot:
            continue
        else:
            rows.append(snapshot.get_row(term))
            vectors.append(snapshot.get_vector(term, normalize))
        weights.append(weight)
    matrix = np.array(vectors, np.float32).reshape(-1, snapshot.vector_size)
    query = Query(matrix, np.array(weights, np.float32), rows)
    if not np.isfinite(query.weights).all():
        raise SettingsError(f"weights must be finite numbers, got {weights!r:.60}")
    return query


def compute_similarity(snapshot: VectorSnapshot, first: Token, second: Token) -> float:
    return float(compute_cosines(snapshot.get_vector(first), snapshot.get_vector(second)))


def compute_distances(
    snapshot: VectorSnapshot, term: Term, other_words: Iterable[Token] = ()
) -> Vectors:
    rows = snapshot.get_rows(other_words)
    vector = _build_query(snapshot, [(term, 1)]).vectors[0]
    return 1 - snapshot.compute_cosines(vector, rows if len(rows) else np.arange(len(snapshot)))


def compute_mean_vector(
    snapshot: VectorSnapshot,
    terms: list[Term],
    weights: TermWeights = None,
    normalize: bool = True,
    ignore_missing: bool = True,
) -> Vectors:
    weights = np.ones(len(terms)) if weights is None else weights
    if not terms or len(weights) != len(terms):
        raise SettingsError("a mean requires at least one word, and a weight for each word")
    query = _build_query(snapshot, [*zip(terms, weights, strict=True)], ignore_missing, normalize)
    mean: Vectors = query.weights @ query.vectors / (np.abs(query.weights).sum() or 1)
    return mean


def select_candidates(
    snapshot: VectorSnapshot,
    topn: int | None,
    restrict_vocab: int | None = None,
    clip_start: int = 0,
    clip_end: int | None = None,
    /,
    min_count: int = 0,
    exclude: Token | Iterable[Token] = (),
) -> Rows:
    """Return the rows by descending count, which breaks ties, or by index if `topn` is None."""
    validate_integer("restrict_vocab", restrict_vocab, minimum=0)
    validate_integer("clip_start", clip_start)
    validate_integer("clip_end", clip_end)
    validate_integer("topn", topn)
    if not isinstance(min_count or 0, Real):
        raise SettingsError(f"min_count must be a number, got {min_count!r:.60}")
    # As in gensim, restrict_vocab overrides clip_start and clip_end.
    ranks = slice(restrict_vocab) if restrict_vocab else slice(clip_start, clip_end or None)
    rows = snapshot.frequency_order[ranks]
    if min_count:
        rows = rows[snapshot.require_counts()[rows] >= min_count]
    if excluded := [snapshot.get_row(key) for key in _convert_to_list(exclude) if key in snapshot]:
        rows = rows[np.isin(rows, excluded, invert=True)]
    return np.sort(rows) if topn is None else rows


def search_cosine(
    snapshot: VectorSnapshot, query: Query, candidates: Rows, topn: int | None
) -> Any:
    scores = snapshot.compute_cosines(query.weights @ query.vectors, candidates)
    return _select_results(snapshot, query, scores, candidates, topn)


def search_batch(
    snapshot: VectorSnapshot, queries: list[Query], candidates: Rows, topn: int | None
) -> list[Neighbors]:
    if topn is None or topn < 1 or len(queries) < _MIN_BATCH_SIZE:
        return [search_cosine(snapshot, query, candidates, topn) for query in queries]
    sums = normalize_rows(np.array([query.weights @ query.vectors for query in queries]))
    count = int(topn) + max(len(query.rows) for query in queries)
    shortlists = iter_shortlists(snapshot.vectors, candidates, sums, count)
    return [search_cosine(snapshot, *pair, topn) for pair in zip(queries, shortlists, strict=True)]


def search_cosmul(
    snapshot: VectorSnapshot, query: Query, candidates: Rows, topn: int | None
) -> Any:
    shifted = (1 + snapshot.compute_cosines(query.vectors, candidates)) / 2
    positive, negative = shifted[query.weights > 0], shifted[query.weights < 0]
    scores = positive.prod(axis=0) / (negative.prod(axis=0) + COSMUL_EPSILON)
    return _select_results(snapshot, query, scores, candidates, topn)


def _select_results(
    snapshot: VectorSnapshot, query: Query, scores: Vectors, candidates: Rows, topn: int | None
) -> Any:
    if topn is None:
        return scores
    if topn < 1 or not len(query.weights):
        return []
    top = select_top_k(scores, int(topn) + len(query.rows))
    pairs = zip(candidates[top].tolist(), scores[top].tolist(), strict=True)
    return [(snapshot.get_word(row), score) for row, score in pairs if row not in query.rows][:topn]
