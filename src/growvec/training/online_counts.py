"""For `batch_size`: a first epoch in corpus order, with the counts as of each batch."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from growvec.arrays import round_up
from growvec.concurrency import defer_interrupts
from growvec.corpus.store import EncodedCorpus, LocalEncodedCorpus
from growvec.kernels.online_counts import COUNTED_POSITION, OnlineCountState, count_and_sample
from growvec.kernels.sampling import ReservoirTable
from growvec.kernels.windows import Windows
from growvec.objectives.negative_sampling import add_reservoir_weights
from growvec.training.jobs import build_windows, get_local_corpus
from growvec.training.state import ModelState
from growvec.vocabulary.admission import VocabularyDelta


class OnlineCounts:
    """Subtracts the corpus from a copy of the vocabulary's counts, and recounts it in batches."""

    @classmethod
    def from_corpus(
        cls, state: ModelState, corpus: EncodedCorpus, delta: VocabularyDelta
    ) -> Self | None:
        """Return None if one batch contains the entire corpus, which is the two-pass algorithm."""
        batch_size = state.settings.batch_size
        if not batch_size or batch_size >= corpus.length:
            return None
        return cls(state, get_local_corpus(corpus), delta, batch_size)

    def __init__(
        self, state: ModelState, corpus: LocalEncodedCorpus, delta: VocabularyDelta, batch_size: int
    ) -> None:
        self._state = state
        self._corpus = corpus
        self._used_rows = delta.used_rows
        min_count = state.vocabulary.min_count
        counts = np.append(state.vocabulary.counts, 0)
        for tokens in corpus.iter_row_batches():
            np.subtract.at(counts, tokens, 1)  # LINE_END indexes the appended element.
        counts = counts[:-1]
        counts[delta.added_rows] = np.minimum(counts[delta.added_rows] - min_count, -1)
        threshold_offset = state.compute_sampling_threshold(0)
        self._count_state = OnlineCountState(
            counts=counts,
            progress=np.array([0, counts.clip(0).sum()]),
            batch_size=batch_size,
            min_count=min_count,
            threshold_fraction=state.compute_sampling_threshold(1) - threshold_offset,
            threshold_offset=threshold_offset,
            negative=state.settings.negative or 0,
        )

    @property
    def current_counts(self) -> NDArray[np.int64]:
        return self._count_state.counts.clip(0)

    def read_windows(self, start: int, stop: int, seed: int) -> Windows:
        """Count through the batch that contains `stop`. Call this for each range, in order."""
        count_state = self._count_state
        read_stop = stop
        if count_state.progress[COUNTED_POSITION] < stop:
            read_stop = round_up(stop, count_state.batch_size)
        table = self._state.objective.reservoir or ReservoirTable(self._used_rows, np.zeros(2), 0.0)
        sampled = np.empty(stop - start + 1, np.int32)
        code_rows = len(sampled) if count_state.negative else 0
        codes = np.empty((code_rows, 1 + count_state.negative), np.int32)
        tokens = self._corpus.read_rows(start, read_stop)
        length, window_count = count_and_sample(
            tokens, start, stop - start, count_state, table, seed, sampled, codes
        )
        sampling = self._state.get_sampling(subsample=False)
        windows = build_windows(sampled[:length], start, 0, length, sampling, seed)
        return windows._replace(target_codes=codes[:window_count])

    def flush_counts(self) -> None:
        """Add the counts that the reservoir is still missing, as after an interruption."""
        if reservoir := self._state.objective.reservoir:
            rows = self._used_rows
            with defer_interrupts():
                old_counts = self._count_state.counts[rows].clip(0)
                new_counts = self._state.vocabulary.counts[rows]
                rng = self._state.create_rng("noise")
                add_reservoir_weights(reservoir, rows, old_counts, new_counts, rng)
                self._count_state.counts[rows] = new_counts
