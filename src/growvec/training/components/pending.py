"""The progress of an unfinished update."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from growvec.storage.schema import NO_FINGERPRINT, Arrays, create_pending_arrays
from growvec.training.components.base import ModelComponent
from growvec.vocabulary.admission import VocabularyDelta


class PendingTraining(ModelComponent):
    """The training that remains to be done on text that the model has already counted.

    `build_vocab` counts text and leaves the training to `train`. An interrupted update leaves the
    rest of its training to a retry. The model may be saved and loaded in between.

    Attributes
    ----------
    rows
        The rows of words that were added but not yet trained, in order of admission.
    token_count
        Tokens that `build_vocab` has counted and `train` has not yet read.
    fingerprint
        The corpus fingerprint of the latest update if that is unfinished, or NO_FINGERPRINT.
    counted_fingerprint
        The corpus fingerprint of the latest call if that was `build_vocab`, or NO_FINGERPRINT.
    sampled_positions
        How many corpus positions of the latest update have been sampled for the replay buffer.
    has_new_contexts
        Whether a pretrained model has yet to add the latest text to its context statistics.
    drift
        The drift of the most recently counted text, from 0 to 1.
    count_result
        The unfinished update's `CountResult`, which also has the evicted words and any unfinished
        tree repair. It is not saved.
    """

    def __init__(self, arrays: Arrays | None = None) -> None:
        arrays = arrays or create_pending_arrays()
        values: list[int] = arrays["pending_update"].tolist()
        self.fingerprint, self.counted_fingerprint = values[:2]
        self.token_count, self.sampled_positions, has_new_contexts = values[2:]
        self.has_new_contexts = bool(has_new_contexts)
        self.rows = np.array(arrays["pending_rows"])
        self.drift = float(arrays["pending_drift"][0])
        self.count_result: Any = None

    def get_arrays(self) -> dict[str, NDArray[Any]]:
        values = [self.fingerprint, self.counted_fingerprint]
        values += [self.token_count, self.sampled_positions, self.has_new_contexts]
        return {
            "pending_rows": self.rows,
            "pending_update": np.array(values, np.int64),
            "pending_drift": np.array([self.drift]),
        }

    def remove_rows(self, keep_mask: NDArray[np.bool_]) -> None:
        self.count_result = None
        new_rows = np.cumsum(keep_mask) - 1
        self.rows = new_rows[self.rows[keep_mask[self.rows]]]

    def begin_update(self, added_rows: NDArray[np.int64], drift: float) -> None:
        """Only the latest update can be resumed, so this discards an earlier one's progress."""
        self.finish_update(added_rows)
        self.rows = np.concatenate([self.rows, added_rows])
        self.drift = drift

    def finish_update(self, added_rows: NDArray[np.int64]) -> None:
        if len(self.rows):
            self.rows = self.rows[np.isin(self.rows, added_rows, invert=True)]
        self.fingerprint = self.counted_fingerprint = NO_FINGERPRINT
        self.has_new_contexts = False
        self.count_result = None
        self.sampled_positions = 0

    def restore_delta(self, delta: VocabularyDelta, counts: NDArray[np.int64]) -> VocabularyDelta:
        """Return `delta` of an already counted corpus, with its pending rows listed as added."""
        added_rows = self.rows[np.isin(self.rows, delta.updated_rows)]
        is_old = np.isin(delta.updated_rows, added_rows, invert=True)
        uncounted_uses = int(counts[added_rows].sum() - delta.count_increments[~is_old].sum())
        return delta._replace(
            updated_rows=delta.updated_rows[is_old],
            count_increments=delta.count_increments[is_old],
            added_rows=added_rows,
            previous_word_count=len(counts) - len(added_rows),
            previous_total_count=delta.previous_total_count - uncounted_uses,
        )
