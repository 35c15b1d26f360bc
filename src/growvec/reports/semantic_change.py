"""Score each word's semantic change between two snapshots, and estimate the noise threshold.

Training perturbs every vector, so distance alone mostly selects rare words and function words. A
change of meaning shows as a change of neighbors. Most words keep their meaning, so words with
similar counts provide the baseline.
"""

from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from growvec.linalg import Vectors, compute_cosines, compute_rotation, normalize_rows
from growvec.tokens import Token
from growvec.vectors.snapshot import VectorSnapshot

Status = Literal["moved", "stable", "ranked", "rare", "unused", "arrived", "left", "absent"]
_Floats = NDArray[np.float64]
_Counts = NDArray[np.int64]
_MIN_COMPARED_WORDS = 10
_MAX_WORDS_WITHOUT_COUNTS = 20_000
_ROUNDING_TOLERANCE = 1e-5  # Relative to a vector's norm, for a file with six decimals.
_MIN_UNUSED_WORDS = 3
_NEIGHBOR_COUNT = 25
_NEIGHBOR_POOL_SIZE = 10_000
_WORD_BATCH_SIZE = 512
_BASELINE_GROUP_SIZE = 100
_MIN_SAME_SPACE_COSINE = 0.3
_EXPECTED_FALSE_POSITIVES = 0.05
_DISTANCE_WEIGHT = 0.1  # Large enough to rank the words whose neighbors did not change.
_EPSILON = 1e-3
_MIN_DEVIATION = 0.1  # Prevents large scores for small excesses when all words move equally.


class SnapshotComparison:
    """Matches the words of two snapshots, and scores those with `min_count` uses in both.

    With `is_text_only`, `new` was trained on one text, so a missing word is unused, not removed.
    """

    def __init__(
        self, old: VectorSnapshot, new: VectorSnapshot, min_count: int, is_text_only: bool
    ) -> None:
        # The scores and the reported lists need the most frequent words first.
        old_words = old.get_frequent_keys()
        shared = [word for word in old_words if has_exact_word(new, word)]
        shared_set = set(shared)
        missing = [word for word in old_words if word not in shared_set]
        unmatched = [word for word in new.get_frequent_keys() if word not in shared_set]
        self.added = [word for word in unmatched if not has_exact_word(old, word)]
        self.removed = [] if is_text_only else missing
        self.unused = missing if is_text_only else []

        before, after = old.get_vectors(shared), new.get_vectors(shared)
        counts, uses = (_estimate_counts(snapshot, shared, min_count) for snapshot in (old, new))
        self.is_same_space = is_same_space(before, after)
        is_update = self.is_same_space and not is_text_only
        # Training without counting leaves the counts equal, which is as uninformative as none.
        has_counts = old.counts is not None and new.counts is not None
        has_new_counts = has_counts and not np.array_equal(counts, uses)
        is_usage_unknown = is_update and not has_new_counts
        if is_usage_unknown:
            uses = np.where(_find_unchanged_rows(before, after), 0, np.maximum(uses, 1))
        elif is_update:
            uses = estimate_new_uses(counts, uses)
        if is_update:
            self.unused = [shared[index] for index in np.flatnonzero(uses == 0)]
        self.uses: dict[Token, int | None] = dict.fromkeys(shared)
        if new.counts is not None and not is_usage_unknown:
            self.uses.update(zip(shared, uses.tolist(), strict=True))

        rows = np.flatnonzero(np.minimum(counts, uses) >= min_count)
        self.scores: dict[Token, float] = {}
        self.noise_threshold: float | None = None
        if len(rows) >= _MIN_COMPARED_WORDS:
            scores = _compute_change_scores(
                before[rows], after[rows], counts[rows], uses[rows], is_update and has_new_counts
            )
            ranking = np.argsort(-scores, kind="stable")
            self.scores = {shared[rows[index]]: float(scores[index]) for index in ranking}
            # The noise of an update grows with a word's uses, so the threshold requires them.
            if not is_usage_unknown:
                # Of n standard normal scores, n P(Z > threshold) are expected above the threshold.
                self.noise_threshold = -NormalDist().inv_cdf(_EXPECTED_FALSE_POSITIVES / len(rows))
        unused = set(self.unused)
        self.rare = [word for word in shared if word not in self.scores and word not in unused]

    def get_status(self, word: Token) -> Status:
        if word in self.scores:
            if self.noise_threshold is None:
                return "ranked"
            return "moved" if self.scores[word] > self.noise_threshold else "stable"
        groups: dict[Status, list[Token]] = {
            "rare": self.rare,
            "unused": self.unused,
            "arrived": self.added,
            "left": self.removed,
        }
        return next((status for status, words in groups.items() if word in words), "absent")


def has_exact_word(snapshot: VectorSnapshot, word: Token) -> bool:
    """Distinguish "Paris" from "paris", but not 7 from the "7" of an export."""
    return word in snapshot and str(snapshot.get_key(word)) == str(word)


def center_vectors(vectors: Vectors) -> Vectors:
    """Normalize and remove the mean direction, which drifts with training and has no meaning."""
    directions = normalize_rows(vectors)
    return normalize_rows(directions - directions.mean(axis=0))


def is_same_space(old: Vectors, new: Vectors) -> bool:
    """Test whether corresponding rows are aligned. Independent models have cosines near 0."""
    if old.shape != new.shape or not len(old):
        return False
    cosines = compute_cosines(center_vectors(old), center_vectors(new))
    return bool(np.median(cosines) > _MIN_SAME_SPACE_COSINE)


def _find_unchanged_rows(before: Vectors, after: Vectors) -> NDArray[np.bool_]:
    distances = np.linalg.norm(after - before, axis=1)
    return np.asarray(distances <= _ROUNDING_TOLERANCE * np.linalg.norm(before, axis=1))


def _estimate_counts(snapshot: VectorSnapshot, words: list[Token], min_count: int) -> _Counts:
    """Return the stored counts, or else counts proportional to 1 / rank (Zipf's law)."""
    rows = snapshot.get_rows(words)
    if snapshot.counts is not None:
        return snapshot.counts[rows]
    return min_count * _MAX_WORDS_WITHOUT_COUNTS // (rows + 1)


def estimate_new_uses(before: _Counts, after: _Counts) -> _Counts:
    """Estimate the uses between two counts of the same words, which are most frequent first.

    Counts may have decayed, so that after = f · before + uses, up to rounding. No word's ratio
    after / before is below f, and an unused word's equals it, so f is the lowest ratio if several
    words share it. Only the more frequent half is used, because a rare word may have been evicted
    and counted again from 0. If no f is found, each word's uses are its entire count.
    """
    frequent = slice(len(before) // 2 + 1)
    if (after[frequent] >= before[frequent]).all():
        return np.where(after >= before, after - before, after)
    lowest = np.argmin((after[frequent] + 1) / before[frequent])
    uses = after - before * (after[lowest] / before[lowest])
    unused_mask = np.abs(uses) <= 1
    if np.count_nonzero(unused_mask) < _MIN_UNUSED_WORDS:
        return after
    return np.where(unused_mask, 0, np.where(uses < 0, after, uses.round())).astype(np.int64)


def _compute_change_scores(
    old: Vectors, new: Vectors, counts: _Counts, uses: _Counts, is_update: bool
) -> _Floats:
    """Return each word's change, in standard deviations above that of words with similar counts.

    Corresponding rows are the same word, most frequent first. `old` was trained on `counts`
    occurrences, and `new` on `uses` occurrences, in addition to those if `is_update` is true.
    """
    old, new = center_vectors(old), center_vectors(new)
    distances = np.maximum(1 - compute_cosines(old, new @ compute_rotation(new, old)), 0)
    losses = _compute_similarity_loss(old, new) + _compute_similarity_loss(new, old)
    # An update moves a word less if few of its uses are new. The square root is empirical.
    scale = np.sqrt(uses / (counts + uses)) if is_update else 1
    # A cosine falls with the square of the angle, and the angle's noise is approximately normal.
    changes = np.sqrt((losses + _DISTANCE_WEIGHT * distances + _EPSILON) / scale)
    excess = changes / _compute_local_medians(changes, np.log(counts) + np.log(uses)) - 1
    # The median excess is 0, so the upper quartile estimates the standard deviation, and is robust
    # to the few real changes.
    deviation = float(np.quantile(excess, 0.75)) / NormalDist().inv_cdf(0.75)
    scores: _Floats = excess / max(deviation, _MIN_DEVIATION)
    return scores


def _compute_similarity_loss(source: Vectors, target: Vectors) -> _Floats:
    """Return how much lower each word's cosines to its neighbors in `source` are in `target`.

    The median makes this robust to one changed neighbor. Nearer neighbors have more weight;
    otherwise a word in a small, tight cluster would be scored by unrelated words.
    """
    pool = source[:_NEIGHBOR_POOL_SIZE]
    count = min(_NEIGHBOR_COUNT, len(source) // 8)
    losses = np.empty(len(source))
    for start in range(0, len(source), _WORD_BATCH_SIZE):
        batch = slice(start, start + _WORD_BATCH_SIZE)
        similarities = source[batch] @ pool.T
        np.fill_diagonal(similarities[:, start:], -np.inf)
        neighbors = np.argpartition(similarities, -count, axis=1)[:, -count:]
        source_cosines = np.take_along_axis(similarities, neighbors, 1)
        decreases = source_cosines - np.einsum("wd,wnd->wn", target[batch], target[neighbors])
        weights = source_cosines.clip(_EPSILON) ** 2
        losses[batch] = np.quantile(decreases, 0.5, 1, method="inverted_cdf", weights=weights)
    return np.maximum(losses, 0)


def _compute_local_medians(values: _Floats, keys: _Floats) -> _Floats:
    """Return, for each word, the median of `values` among the words with the nearest `keys`."""
    groups = np.array_split(np.argsort(keys), max(len(keys) // _BASELINE_GROUP_SIZE, 1))
    group_keys = [np.median(keys[group]) for group in groups]
    medians: _Floats = np.interp(keys, group_keys, [np.median(values[group]) for group in groups])
    return medians
