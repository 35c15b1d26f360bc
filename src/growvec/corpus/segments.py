"""Segments: ranges of a corpus with local vocabularies, so that no stage needs all its words."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from growvec.kernels.hashing import TokenDictionary, assign_token_ids, copy_tokens, hash_tokens
from growvec.kernels.windows import LINE_END
from growvec.tokens import INTEGER_PATTERN, INTEGER_PREFIX, TERMINATOR, Tokenizer

MAX_TOKEN_BYTES = 4000
_MAX_VOCABULARY_SIZE = 1 << 16
"""Keeps a segment's hash table in the core's private cache."""
_INTEGER_STRING = re.compile(
    b"%b(?=(?:%b)%b)" % (TERMINATOR, INTEGER_PATTERN.pattern.encode(), TERMINATOR)
)
"""Matches the terminator before a string token that represents an integer."""


class SegmentVocabulary(NamedTuple):
    """A segment's distinct tokens. Normalization can make two entries equal."""

    hashes: NDArray[np.int64]
    counts: NDArray[np.int32]
    packed_tokens: bytes

    @classmethod
    def from_packed_tokens(cls, packed_tokens: bytes, counts: NDArray[np.int32]) -> Self:
        return cls(hash_tokens(packed_tokens, TERMINATOR), counts, packed_tokens)

    @property
    def token_sizes(self) -> NDArray[np.int64]:
        """The size of each token in bytes."""
        return np.diff(find_token_offsets(self.packed_tokens)) - 1

    def select_entries(self, keep_mask: NDArray[np.bool_]) -> "SegmentVocabulary":
        packed_tokens = select_tokens(self.packed_tokens, np.flatnonzero(keep_mask))
        return SegmentVocabulary(self.hashes[keep_mask], self.counts[keep_mask], packed_tokens)

    def convert_integers(self, integer_type: type | None) -> Self:
        """Convert between 7 and "7": text and CSV are untyped, so sources may differ on an ID."""
        if integer_type is None:
            return self
        if integer_type is int:
            replacement = TERMINATOR + INTEGER_PREFIX
            packed_tokens = _INTEGER_STRING.sub(replacement, TERMINATOR + self.packed_tokens)[1:]
        else:
            packed_tokens = self.packed_tokens.replace(INTEGER_PREFIX, b"")
        return self.from_packed_tokens(packed_tokens, self.counts)


class Segment(NamedTuple):
    vocabulary: SegmentVocabulary
    ids: NDArray[np.int32]
    """Each token's index in `vocabulary`, with LINE_END after each line."""

    def has_windows(self) -> bool:
        """Whether any line has two tokens."""
        is_token = self.ids != LINE_END
        return bool((is_token[1:] & is_token[:-1]).any())

    def to_segments(self, tokenizer: Tokenizer) -> list["Segment"]:
        return [self]


class Chunk(Protocol):
    """The unit that a reader yields: a TextBlock, PackedTokens or a Segment."""

    def to_segments(self, tokenizer: Tokenizer) -> list[Segment]:
        """Convert the chunk on any thread. `tokenizer` applies only to untokenized text."""


class SegmentTransform(Protocol):
    def transform_segment(self, segment: Segment) -> Segment:
        """Return the segment to store and count. Calls come from any thread, in any order."""


class OverlongTokenFilter:
    """A SegmentTransform that drops tokens over MAX_TOKEN_BYTES, such as base64 data."""

    def __init__(self) -> None:
        self.dropped_count = 0
        self._lock = threading.Lock()

    def transform_segment(self, segment: Segment) -> Segment:
        vocabulary, ids = segment
        if not _has_unterminated_range(vocabulary.packed_tokens):
            return segment
        keep_mask = vocabulary.token_sizes <= MAX_TOKEN_BYTES
        if keep_mask.all():
            return segment
        with self._lock:
            self.dropped_count += int(vocabulary.counts[~keep_mask].sum())
        # LINE_END is -1, so it indexes the appended elements.
        new_ids = np.append(np.cumsum(keep_mask) - 1, LINE_END).astype(np.int32)
        retained_ids = ids[np.append(keep_mask, True)[ids]]
        return Segment(vocabulary.select_entries(keep_mask), new_ids[retained_ids])


def _has_unterminated_range(packed_tokens: bytes) -> bool:
    """A fast necessary condition: an overlong token covers an aligned range of half the limit."""
    step = MAX_TOKEN_BYTES // 2
    starts = range(0, len(packed_tokens) - step, step)
    return any(packed_tokens.find(TERMINATOR, start, start + step) < 0 for start in starts)


def build_segments(text: NDArray[np.uint8], boundaries: NDArray[np.int32]) -> Iterator[Segment]:
    """Each row of `boundaries` is a token's start and stop in `text`, or LINE_END twice."""
    while len(boundaries):
        capacity = min(_MAX_VOCABULARY_SIZE, 1 << len(boundaries).bit_length())
        counts = np.zeros(capacity, np.int32)
        hashes, first_indices = np.empty((2, capacity), np.int64)
        table = np.zeros(2 * capacity, np.int32)
        ids = np.empty(len(boundaries), np.int32)
        dictionary = TokenDictionary(table, hashes, counts, first_indices)
        length, size = assign_token_ids(text, boundaries, dictionary, ids)
        packed_tokens = _pack_ranges(text, *boundaries.take(first_indices[:size], axis=0).T)
        yield Segment(SegmentVocabulary(hashes[:size], counts[:size], packed_tokens), ids[:length])
        boundaries = boundaries[length:]


def _pack_ranges(text: NDArray[np.uint8], starts: NDArray[Any], stops: NDArray[Any]) -> bytes:
    sizes = (stops - starts).astype(np.int64)
    packed_tokens = np.full(sizes.sum() + len(sizes), TERMINATOR[0], np.uint8)
    copy_tokens(text, starts.astype(np.int64), sizes, packed_tokens)
    return packed_tokens.tobytes()


def find_token_offsets(packed_tokens: bytes, terminator: bytes = TERMINATOR) -> NDArray[np.int64]:
    """Return each token's start, followed by the total size."""
    return np.flatnonzero(np.frombuffer(terminator + packed_tokens, np.uint8) == terminator[0])


def count_lead_bytes(
    packed_tokens: bytes, offsets: NDArray[np.int64], min_byte: int
) -> NDArray[np.int64]:
    """Count each token's bytes of at least `min_byte`. Trailing zero counts are omitted."""
    data = np.frombuffer(packed_tokens, np.uint8)
    lead_offsets = np.flatnonzero((data >= min_byte) & (data != TERMINATOR[0]))
    return np.bincount(np.searchsorted(offsets, lead_offsets, "right") - 1)


def select_tokens(
    packed_tokens: bytes, indices: NDArray[np.int64], offsets: NDArray[np.int64] | None = None
) -> bytes:
    """Return the tokens at `indices`, still packed."""
    offsets = find_token_offsets(packed_tokens) if offsets is None else offsets
    data = np.frombuffer(packed_tokens, np.uint8)
    return _pack_ranges(data, offsets[indices], offsets[indices + 1] - 1)


def count_integer_tokens(packed_tokens: bytes) -> tuple[int, int]:
    """Return the number of integer tokens, and of string tokens that represent an integer."""
    string_count = len(_INTEGER_STRING.findall(TERMINATOR + packed_tokens))
    return packed_tokens.count(INTEGER_PREFIX), string_count


def select_integer_type(
    iter_vocabularies: Callable[[], Iterable[SegmentVocabulary]], requested: type | None
) -> type | None:
    """Return None if the corpus already uses `requested`: the other type is then intentional."""

    def has_type(integer_type: type) -> bool:
        return any(_has_integers(each.packed_tokens, integer_type) for each in iter_vocabularies())

    other_type = str if requested is int else int
    return requested if requested and not has_type(requested) and has_type(other_type) else None


def _has_integers(packed_tokens: bytes, integer_type: type) -> bool:
    if integer_type is int:
        return INTEGER_PREFIX in packed_tokens
    return bool(_INTEGER_STRING.search(TERMINATOR + packed_tokens))
