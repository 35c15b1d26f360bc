"""Score a snapshot on similarity and analogy datasets, matching words as gensim does.

"a is to b as c is to ?" is answered by either method of Levy and Goldberg (2014):

    3CosAdd: the x with the highest  cos(x, b) − cos(x, a) + cos(x, c)
    3CosMul: the x with the highest  s(x, b) s(x, c) / (s(x, a) + ε),  where s = (1 + cos) / 2

In logarithms the second is a sum too, so both are  positive(x, b) + negative(x, a) +
positive(x, c). A dataset has many questions about few words, so these terms are computed once per
word, and a question then costs one addition per candidate instead of a dot product.
"""

from itertools import chain, compress
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from growvec.errors import EvaluationError
from growvec.linalg import Rows, Vectors, compute_cosines, normalize_rows
from growvec.tokens import normalize_text
from growvec.vectors.datasets import AnalogyDataset, SimilarityDataset
from growvec.vectors.queries import COSMUL_EPSILON
from growvec.vectors.snapshot import VectorSnapshot
from growvec.vectors.validation import validate_integer

DEFAULT_RESTRICT_VOCAB = 300_000
AnalogyMethod = Literal["3CosAdd", "3CosMul"]
ItemScores = NDArray[np.float64]
"""One score per dataset item, which is NaN if the item has an unknown word."""
# The scores of one batch of questions and candidates fit in the L2 cache.
_CANDIDATE_BATCH_SIZE = 512
_QUESTION_BATCH_SIZE = 128


class Evaluator:
    """Only the `restrict_vocab` most frequent words are known, and only they can be answers."""

    def __init__(
        self, snapshot: VectorSnapshot, restrict_vocab: int | None, case_insensitive: bool
    ) -> None:
        validate_integer("restrict_vocab", restrict_vocab, minimum=1)
        self._fold_case = str.upper if case_insensitive else str
        words, self._vectors = snapshot.get_frequent_items(restrict_vocab)
        self._tokenizer = snapshot.tokenizer
        self._rows_by_key: dict[str, int] = {}
        keys = map(self._fold_case, map(str, words))
        # Words with the same case-folded key all map to the most frequent of them.
        rows = [self._rows_by_key.setdefault(key, row) for row, key in enumerate(keys)]
        self._canonical_rows = np.array(rows, int)

    def _find_row(self, word: str) -> int:
        fallback = self._rows_by_key.get(self._fold_case(normalize_text(word, self._tokenizer)), -1)
        return self._rows_by_key.get(self._fold_case(word), fallback)

    def _encode_items(self, items: list[tuple[str, ...]]) -> tuple[Rows, NDArray[Any]]:
        """Return the rows of the items whose words are all known, and a mask of those items."""
        words = [*chain.from_iterable(items)]
        rows_by_word = {word: self._find_row(word) for word in set(words)}
        rows = np.array([*map(rows_by_word.get, words)]).reshape(len(items), -1)
        known_mask: Any = (rows >= 0).all(axis=1)
        return rows[known_mask], known_mask

    def score_pairs(self, dataset: SimilarityDataset) -> ItemScores:
        rows, known_mask = self._encode_items(dataset.items)
        scores = np.full(len(known_mask), np.nan)
        scores[known_mask] = compute_cosines(self._vectors[rows[:, 0]], self._vectors[rows[:, 1]])
        return scores

    def score_analogies(self, dataset: AnalogyDataset, method: AnalogyMethod) -> ItemScores:
        """Return 1 for each correct answer and 0 for each incorrect one."""
        rows, known_mask = self._encode_items(dataset.items)
        answers = _solve_analogies(self._vectors, rows[:, :3], method, self._canonical_rows)
        scores = np.full(len(known_mask), np.nan)
        scores[known_mask] = answers == rows[:, 3]
        return scores

    def compute_correlations(
        self, dataset: SimilarityDataset, dummy4unknown: bool
    ) -> tuple[Any, Any, float]:
        from scipy import stats  # A lazy import: it takes most of a second.

        scores = self.score_pairs(dataset)
        unknown_mask = np.isnan(scores)
        scored_mask = ~unknown_mask | dummy4unknown
        if np.count_nonzero(scored_mask) < 2:
            raise EvaluationError("a correlation requires two pairs whose words are known")
        columns = dataset.scores[scored_mask], np.nan_to_num(scores[scored_mask])
        return stats.pearsonr(*columns), stats.spearmanr(*columns), 100 * float(unknown_mask.mean())

    def compute_accuracy(
        self, dataset: AnalogyDataset, method: AnalogyMethod, dummy4unknown: bool
    ) -> tuple[float, list[dict[str, Any]]]:
        scores = self.score_analogies(dataset, method)
        scores = np.nan_to_num(scores) if dummy4unknown else scores
        questions = [
            tuple(map(self._fold_case, question)) if is_scored else ()
            for question, is_scored in zip(dataset.items, (scores >= 0).tolist(), strict=True)
        ]
        sections: list[dict[str, Any]] = [
            {
                "section": name,
                "correct": [*compress(questions[items], (scores[items] == 1).tolist())],
                "incorrect": [*compress(questions[items], (scores[items] == 0).tolist())],
            }
            for name, items in [*dataset.sections, ("Total accuracy", slice(None))]
        ]
        correct_count = len(sections[-1]["correct"])
        return correct_count / max(correct_count + len(sections[-1]["incorrect"]), 1), sections


def _solve_analogies(
    vectors: Vectors, questions: Rows, method: AnalogyMethod, canonical_rows: Rows
) -> Rows:
    """Return the best canonical row for each (a, b, c), other than those three, or else -1."""
    word_rows, word_indices = np.unique(questions, return_inverse=True)
    a, b, c = word_indices.reshape(-1, 3).T
    pairs, pair_indices = np.unique(a * len(word_rows) + b, return_inverse=True)
    pair_a, pair_b = np.divmod(pairs, max(len(word_rows), 1))
    word_vectors = normalize_rows(vectors[word_rows])
    answers = np.full(len(questions), -1)
    best_scores = np.full(len(questions), -np.inf, np.float32)
    for start in range(0, len(vectors), _CANDIDATE_BATCH_SIZE):
        batch = slice(start, start + _CANDIDATE_BATCH_SIZE)
        positive, negative = _compute_terms(word_vectors @ normalize_rows(vectors[batch]).T, method)
        excluded = np.flatnonzero(np.isin(canonical_rows[batch], word_rows))
        self_matches = np.searchsorted(word_rows, canonical_rows[batch][excluded]), excluded
        positive[self_matches] = negative[self_matches] = -np.inf
        offsets = positive[pair_b]
        offsets += negative[pair_a]
        columns, scores = _maximize_sums(offsets, pair_indices, positive, c)
        improved_mask = scores > best_scores
        answers[improved_mask] = canonical_rows[start + columns[improved_mask]]
        best_scores[improved_mask] = scores[improved_mask]
    return answers


def _compute_terms(cosines: Vectors, method: AnalogyMethod) -> tuple[Vectors, Vectors]:
    if method == "3CosAdd":
        return cosines, -cosines
    shifted = np.maximum((1 + cosines) / 2, np.finfo(np.float32).tiny)
    return np.log(shifted), -np.log(shifted + COSMUL_EPSILON)


def _maximize_sums(x: Vectors, x_rows: Rows, y: Vectors, y_rows: Rows) -> tuple[Rows, Vectors]:
    """Return the argmax and the maximum of each row of x[x_rows] + y[y_rows]."""
    columns = np.empty(len(x_rows), np.intp)
    for start in range(0, len(columns), _QUESTION_BATCH_SIZE):
        batch = slice(start, start + _QUESTION_BATCH_SIZE)
        sums = x.take(x_rows[batch], axis=0)
        sums += y.take(y_rows[batch], axis=0)
        columns[batch] = sums.argmax(axis=1)
    return columns, x[x_rows, columns] + y[y_rows, columns]
