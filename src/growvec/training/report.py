"""The report of an update, and the measurement of how far it moved the vectors."""

from dataclasses import dataclass, field, replace

import numpy as np

from growvec.linalg import Vectors
from growvec.tokens import Token
from growvec.vocabulary.admission import VocabularyDelta

_SAMPLE_SIZE = 128
_SUMMED_FIELDS = (
    "tokens",
    "skipped_tokens",
    "duplicate_lines",
    "duplicate_tokens",
    "new_words",
    "evicted_words",
    "seconds",
    "added",
    "evicted",
)


@dataclass(frozen=True, kw_only=True)
class Report:
    """The result of `Word2Vec.update`."""

    tokens: int
    """Tokens read, known or not."""
    new_words: int
    evicted_words: int
    loss: float | None
    """The mean training loss of the last epoch; None if the text had no windows."""
    seconds: float
    moved: float | None
    """The mean cosine distance that old words moved, from a sample; None if there were none."""
    moved_in_text: float | None
    """The same for the old words that this text uses."""
    changed_codes: int | None = None
    """Old words whose path in the tree changed. This and the next three need a tree."""
    affected_nodes: int | None = None
    """Inner nodes that are new or have a different split."""
    code_length: float | None = None
    """The mean length of a token's path."""
    huffman_length: float | None = None
    """The same in a Huffman tree, which is the minimum of `code_length`."""
    skipped_tokens: int = 0
    """Tokens that were too long to be words, such as base64 blobs. `tokens` excludes them."""
    duplicate_lines: int = 0
    """Repeated lines of prose that were dropped."""
    duplicate_tokens: int = 0
    """The tokens in those lines. `tokens` excludes them."""
    learnt_before: str | None = None
    """With `once`: when the model was trained on the same text, which this update skipped."""
    added: list[Token] = field(repr=False)
    """The new words, most frequent first."""
    evicted: list[Token] = field(repr=False)
    """The words that lost their rows under `max_final_vocab`."""

    @classmethod
    def from_repeat(cls, learnt_before: str, seconds: float) -> "Report":
        return cls(
            tokens=0,
            new_words=0,
            evicted_words=0,
            loss=None,
            seconds=seconds,
            moved=None,
            moved_in_text=None,
            learnt_before=learnt_before,
            added=[],
            evicted=[],
        )

    def merge_with(self, later: "Report") -> "Report":
        """Return the totals of both updates, with the measurements of `later`."""
        return replace(
            later, **{name: getattr(self, name) + getattr(later, name) for name in _SUMMED_FIELDS}
        )

    def __str__(self) -> str:
        if self.learnt_before:
            return f"already trained on this text at {self.learnt_before}, so nothing changed"
        if not self.tokens:
            return "no tokens, so nothing changed"
        parts = [f"{self.tokens:,} tokens", f"{self.new_words:,} new words"]
        if self.skipped_tokens:
            parts.append(f"{self.skipped_tokens:,} overlong tokens skipped")
        if self.duplicate_lines:
            parts.append(f"{self.duplicate_lines:,} duplicate lines dropped")
        if self.evicted_words:
            parts.append(f"{self.evicted_words:,} evicted")
        if self.changed_codes or self.affected_nodes:
            parts.append(
                f"{self.changed_codes:,} changed codes, {self.affected_nodes:,} affected nodes, "
                f"code length {self.code_length:.2f} (Huffman's {self.huffman_length:.2f})"
            )
        if self.moved_in_text is not None:
            parts.append(
                f"old words moved {self.moved:.4f} ({self.moved_in_text:.4f} if in the text)"
            )
        parts.append("nothing to predict" if self.loss is None else f"loss {self.loss:.3f}")
        return ", ".join([*parts, f"{self.seconds:.1f} s"])


class DisplacementTracker:
    """Tracks evenly spaced samples of old rows, so its cost is independent of the vocabulary."""

    def __init__(self, vectors: Vectors, delta: VocabularyDelta) -> None:
        word_count = delta.previous_word_count
        old_rows = np.arange(0, word_count, 1 + word_count // _SAMPLE_SIZE)
        if delta.evicted_words:
            old_rows = np.setdiff1d(old_rows, delta.reused_rows)
        updated_rows = delta.updated_rows[:: 1 + len(delta.updated_rows) // _SAMPLE_SIZE]
        self._vectors = vectors
        self._samples = [(rows, vectors[rows]) for rows in (old_rows, updated_rows)]

    def compute_distances(self) -> list[float | None]:
        """Return the mean cosine distance moved by all old words, and by those in the text."""
        return [_compute_mean_distance(old, self._vectors[rows]) for rows, old in self._samples]


def _compute_mean_distance(old: Vectors, new: Vectors) -> float | None:
    """Use 1 - cos = |a - b|² / 2 for unit vectors, which is exactly 0 for an unchanged one."""
    if not len(old):
        return None
    old, new = (rows / np.sqrt(np.vecdot(rows, rows) + 1e-30)[:, None] for rows in (old, new))
    differences = (old - new).ravel()
    return float(differences @ differences / len(old) / 2)
