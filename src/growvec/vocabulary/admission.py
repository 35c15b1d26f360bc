"""Admission of tokens to the vocabulary, and the record of what an update changed."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.tokens import Token
from growvec.vocabulary.hash_table import Integers

Admission = Literal["evict", "free_rows", "closed"]
"""Whether a new word may evict an old one, may only take a free row, or is not admitted."""


class VocabularyDelta(NamedTuple):
    """The changes that counting one corpus made to a `Vocabulary`."""

    updated_rows: Integers
    """The rows of the existing words that occur in the corpus."""
    count_increments: Integers
    added_rows: Integers
    """The rows of new words, most frequent first. Those below `previous_word_count` are reused."""
    evicted_words: list[Token]
    previous_word_count: int
    previous_total_count: int
    word_count: int

    @property
    def is_first_update(self) -> bool:
        """`previous_total_count` is also 0 when `reconstruct_delta` receives all text so far."""
        return not self.previous_word_count

    @property
    def reused_rows(self) -> Integers:
        return self.added_rows[self.added_rows < self.previous_word_count]

    @property
    def used_rows(self) -> Integers:
        return np.concatenate([self.updated_rows, self.added_rows])

    def get_use_counts(self, counts: Integers) -> Integers:
        """Return the count added to each of `used_rows`, given the vocabulary's new `counts`."""
        return np.concatenate([self.count_increments, counts[self.added_rows]])


def select_frequent_items(
    residual_counts: Integers,
    counts: Integers,
    candidate_counts: Integers,
    max_size: int,
    force_eviction: bool,
) -> tuple[NDArray[np.bool_], Integers]:
    """Return a keep mask and the new residual counts, for the words and then the candidates.

    This is the Misra-Gries summary. When more than m words compete for m rows, every residual count
    is decremented by the (m + 1)th largest, and the m largest are kept. Each decrement applies in
    full to at least m words, so after n tokens the decrements sum to at most n / m. That bounds the
    error of a residual count, so every word with a frequency above 1 / m has a row.

    Old words' residual counts grow with the stream, and so would the admission delay of a newly
    frequent word. `force_eviction` first subtracts the smallest residual count, which frees a row.
    """
    if force_eviction and len(residual_counts) == max_size:
        residual_counts = residual_counts - residual_counts.min()
    residual_counts = np.concatenate([residual_counts, candidate_counts])
    counts = np.concatenate([counts, candidate_counts])
    decrement = np.partition(residual_counts, -max_size - 1)[-max_size - 1]
    keep_mask = residual_counts > decrement
    tied = np.flatnonzero(residual_counts == decrement)
    free_count = max_size - np.count_nonzero(keep_mask)
    keep_mask[tied[np.argsort(-counts[tied], kind="stable")[:free_count]]] = True
    return keep_mask, residual_counts - decrement
