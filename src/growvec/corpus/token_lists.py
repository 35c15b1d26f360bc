"""Convert Python token lists to chunks. Strings are joined, and then assigned IDs like text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, count, groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.corpus.segments import (
    Chunk,
    Segment,
    SegmentVocabulary,
    build_segments,
    find_token_offsets,
)
from growvec.errors import CorpusError
from growvec.kernels.hashing import PADDING
from growvec.kernels.windows import LINE_END
from growvec.storage.urls import redact_url
from growvec.tokens import NUL, Tokenizer, check_token_types, join_strings, pack_tokens

SEGMENT_TOKENS = 1 << 18
_BATCH_TOKENS = 1 << 12
"""A batch this small is still in the cache when it is joined, which halves the cost."""
_MAX_BATCH_BYTES = 1 << 24
"""Keeps the offsets in a segment within 31 bits."""


class PackedTokens(NamedTuple):
    """Lines of string tokens, to which any thread can assign IDs without the GIL."""

    data: bytes
    """NUL-terminated tokens."""
    line_stops: NDArray[np.int64]
    """The token index at which each line stops."""

    def to_segments(self, tokenizer: Tokenizer) -> list[Segment]:
        offsets = find_token_offsets(self.data, NUL)
        # Each (start, stop) pair is viewed as one int64. LINE_END has every bit set, so fills both.
        pairs = np.stack([offsets[:-1], offsets[1:] - 1], axis=1, dtype=np.int32).view(np.int64)
        boundaries = np.insert(pairs.ravel(), self.line_stops, LINE_END).view(np.int32)
        text = np.frombuffer(self.data + PADDING, np.uint8)
        return [*build_segments(text, boundaries.reshape(-1, 2))]


def read_token_lists(lines: Iterable[Any]) -> Iterator[Chunk]:
    for is_joined, batches in groupby(_batch_lines(lines), lambda batch: type(batch[0]) is bytes):
        for parts, stops in _group_batches(batches):
            yield PackedTokens(b"".join(parts), stops) if is_joined else _to_segment(parts, stops)


def _batch_lines(lines: Iterable[Any]) -> Iterator[tuple[bytes | list[object], list[int]]]:
    """Yield each batch's tokens, joined if possible, and its line stops."""
    batch_size = min(_BATCH_TOKENS, SEGMENT_TOKENS)
    tokens: list[object] = []
    line_stops = []
    for index, line in enumerate(lines):
        if type(line) is not list:
            line = _to_token_list(line, index)
        if line:
            tokens += line
            line_stops.append(token_count := len(tokens))
            if token_count >= batch_size:
                yield _try_join_tokens(tokens), line_stops
                tokens = []
                line_stops = []
    if tokens:
        yield _try_join_tokens(tokens), line_stops


def _try_join_tokens(tokens: list[object]) -> bytes | list[object]:
    joined = join_strings(tokens)
    return joined if joined and len(joined) <= _MAX_BATCH_BYTES else tokens


def _to_token_list(line: Any, index: int) -> list[Any]:
    if isinstance(line, str | bytes):
        line = redact_url(line) if isinstance(line, str) else line
        raise CorpusError(
            f"item {index} is a bare string, {line[:40]!r}, but a list of tokens is expected: "
            "split it into tokens, wrap texts in Corpus(texts, format='text') or, "
            "if it names a file, pass a pathlib.Path"
        )
    if not isinstance(line, Iterable) or isinstance(line, Mapping):
        raise CorpusError(f"item {index} is {line!r:.60}, but a list of tokens is expected")
    return list(line.tolist() if isinstance(line, np.ndarray) else line)


def _group_batches(
    batches: Iterable[tuple[Any, list[int]]],
) -> Iterator[tuple[list[Any], NDArray[np.int64]]]:
    """Yield groups of about SEGMENT_TOKENS tokens, with line stops relative to each group."""
    parts, group_stops = [], []
    token_count = 0
    for tokens, line_stops in batches:
        parts.append(tokens)
        group_stops.append(token_count + np.array(line_stops))
        if (token_count := token_count + line_stops[-1]) >= SEGMENT_TOKENS:
            yield parts, np.concatenate(group_stops)
            parts, group_stops = [], []
            token_count = 0
    if parts:
        yield parts, np.concatenate(group_stops)


def _to_segment(parts: list[list[object]], line_stops: NDArray[np.int64]) -> Segment:
    for tokens in parts:
        check_token_types(tokens)
    id_by_token: dict[object, int] = defaultdict(count().__next__)
    ids = np.fromiter(map(id_by_token.__getitem__, chain(*parts)), np.int32, line_stops[-1])
    counts = np.bincount(ids).astype(np.int32)
    vocabulary = SegmentVocabulary.from_packed_tokens(pack_tokens(id_by_token), counts)
    return Segment(vocabulary, np.insert(ids, line_stops, LINE_END))
