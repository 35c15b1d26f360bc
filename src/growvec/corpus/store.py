"""The corpus protocols, and their implementations on a local temporary file."""

import logging
import tempfile
import threading
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from growvec.concurrency import map_items
from growvec.corpus.deduplication import (
    MIN_LINE_TOKENS,
    DuplicateFinder,
    LineIndex,
    Mask,
    combine_fingerprints,
    index_lines,
)
from growvec.corpus.segments import Segment, SegmentVocabulary, select_integer_type
from growvec.errors import CorpusError
from growvec.kernels.deduplication import erase_lines
from growvec.kernels.hashing import map_ids_to_rows
from growvec.kernels.windows import LINE_END
from growvec.tokens import Tokenizer

Result = TypeVar("Result")
RowLookup = Callable[[NDArray[np.int64]], NDArray[np.int32]]
"""Maps token hashes to vocabulary rows, and unknown tokens to a negative value."""
SequenceKey = tuple[int, ...]
"""Sorts segments into corpus order."""

_MAX_IN_MEMORY_BYTES = 1 << 24
_DUPLICATE_WARNING_FRACTION = 0.1

_log = logging.getLogger("growvec")


class EncodedCorpus(Protocol):
    """The vocabulary rows of the known tokens, with LINE_END after each line."""

    length: int

    def has_windows(self) -> bool:
        """Whether any line has two words."""

    def compute_digest(self) -> bytes: ...

    def map_shards(self, function: Callable[["LocalEncodedCorpus"], Result]) -> list[Result]:
        """Call `function` on each shard, in the process that stores the shard."""


class TokenizedCorpus(Protocol):
    """A corpus after tokenization. `token_count` and `line_count` exclude duplicate lines."""

    tokenizer: Tokenizer
    has_text: bool
    """Whether `tokenizer` has split any text."""
    token_count: int
    line_count: int
    skipped_token_count: int
    duplicate_line_count: int
    duplicate_token_count: int

    def iter_vocabularies(self) -> Iterator[SegmentVocabulary]:
        """Yield token counts in corpus order, omitting tokens that occur only in dropped lines."""

    def set_integer_type(self, integer_type: type | None) -> None:
        """Read integer tokens as `integer_type`, unless the corpus contains both int and str."""

    def compute_fingerprint(self) -> int:
        """Return a 63-bit hash of the token sequence, including duplicate lines."""

    def encode_rows(self, get_rows: RowLookup) -> EncodedCorpus:
        """Call this once. It overwrites the temporary segments, so needs no more disk space."""


def record_duplicates(corpus: TokenizedCorpus, finder: DuplicateFinder) -> None:
    """Update the counts of `corpus` once `finder` has processed all its lines."""
    fraction = finder.duplicate_token_count / max(corpus.token_count, 1)
    corpus.duplicate_line_count = finder.duplicate_line_count
    corpus.duplicate_token_count = finder.duplicate_token_count
    corpus.line_count = finder.line_count - finder.duplicate_line_count
    corpus.token_count -= finder.duplicate_token_count
    if fraction > _DUPLICATE_WARNING_FRACTION:
        _log.warning(
            "dropped duplicate lines of %d or more tokens: %s (%.0f%% of the tokens); "
            "pass --no-deduplicate or Corpus(source, deduplicate=False) to keep them",
            MIN_LINE_TOKENS,
            f"{finder.duplicate_line_count:,}",
            100 * fraction,
        )


class Extent(NamedTuple):
    offset: int
    length: int
    dtype: np.dtype[Any]

    def slice_elements(self, start: int, stop: int) -> "Extent":
        return Extent(self.offset + start * self.dtype.itemsize, stop - start, self.dtype)


class TemporaryArrayStore:
    """Arrays in an anonymous temporary file, which stays in memory while it is small."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()
        self._size = 0

    def append_array(self, array: NDArray[Any]) -> Extent:
        with self._lock:
            offset = self._size
            self._size += array.nbytes
        return self.write_array(offset, array)

    def write_array(self, offset: int, array: NDArray[Any]) -> Extent:
        try:
            with self._lock:
                self._file.seek(offset)
                self._file.write(array.data)
                self._file.flush()
        except OSError as error:
            raise CorpusError(
                f"cannot spool the corpus in {tempfile.gettempdir()}: {error.strerror}; "
                "set TMPDIR to a directory with 6 bytes of free space per token"
            ) from None
        return Extent(offset, len(array), array.dtype)

    def read_array(self, extent: Extent) -> NDArray[Any]:
        array = np.empty(extent.length, extent.dtype)
        with self._lock:
            self._file.seek(extent.offset)
            self._file.readinto(array.data)
        return array

    def close(self) -> None:
        with suppress(OSError):  # Closing retries a failed write that was already reported.
            self._file.close()


class LocalEncodedCorpus:
    """An EncodedCorpus of one shard, whose rows this process can read."""

    def __init__(self, store: TemporaryArrayStore, extents: list[Extent]) -> None:
        self._store = store
        self._extents = extents
        self._starts = [0, *accumulate(extent.length for extent in extents)]
        self.length = self._starts[-1]

    def read_rows(self, start: int, stop: int) -> NDArray[np.int32]:
        parts = []
        while start < min(stop, self.length):
            index = bisect(self._starts, start) - 1
            origin = self._starts[index]
            part_stop = min(stop, self._starts[index + 1])
            extent = self._extents[index].slice_elements(start - origin, part_stop - origin)
            parts.append(self._store.read_array(extent))
            start = part_stop
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.int32), *parts])

    def iter_row_batches(self) -> Iterator[NDArray[np.int32]]:
        return map(self._store.read_array, self._extents)

    def has_windows(self) -> bool:
        batches = (self.read_rows(start, stop + 1) for start, stop in pairwise(self._starts))
        return any(((rows[1:] != LINE_END) & (rows[:-1] != LINE_END)).any() for rows in batches)

    def compute_digest(self) -> bytes:
        digest = xxh3_128()
        for rows in self.iter_row_batches():
            digest.update(rows.data)
        return digest.digest()

    def map_shards(self, function: Callable[["LocalEncodedCorpus"], Result]) -> list[Result]:
        return [function(self)]


class _StoredSegment(NamedTuple):
    hashes: Extent
    counts: Extent
    packed_tokens: Extent
    ids: Extent
    line_hashes: Extent
    line_ranges: Extent
    inner_line_count: int
    deduplicate: bool
    fingerprint: int
    token_count: int
    """Before deduplication, like `fingerprint`."""


class LocalTokenizedCorpus:
    """A TokenizedCorpus whose segments are stored by this process."""

    def __init__(self, store: TemporaryArrayStore, tokenizer: Tokenizer, thread_count: int) -> None:
        self.tokenizer = tokenizer
        self.has_text = False
        self.token_count = self.skipped_token_count = self.line_record_count = 0
        self.line_count = self.duplicate_line_count = self.duplicate_token_count = 0
        self._store = store
        self._thread_count = thread_count
        self._lock = threading.Lock()
        self._segments: dict[SequenceKey, _StoredSegment] = {}
        self._integer_type: type | None = None

    @property
    def segment_count(self) -> int:
        return len(self._segments)

    def add_segment(self, key: SequenceKey, segment: Segment, deduplicate: bool) -> None:
        """Store `segment`. Calls may come from any thread, in any order."""
        (hashes, counts, packed_tokens), ids = segment
        index, fingerprint = index_lines(segment, deduplicate)
        token_count = int(counts.sum())
        append_array = self._store.append_array
        self._segments[key] = _StoredSegment(
            hashes=append_array(hashes),
            counts=append_array(counts),
            packed_tokens=append_array(np.frombuffer(packed_tokens, np.uint8)),
            ids=append_array(ids),
            line_hashes=append_array(index.hashes),
            line_ranges=append_array(index.ranges.ravel()),
            inner_line_count=index.inner_line_count,
            deduplicate=deduplicate,
            fingerprint=fingerprint,
            token_count=token_count,
        )
        with self._lock:
            self.token_count += token_count
            self.line_record_count += len(index.hashes)

    def _sort_segments(self) -> list[_StoredSegment]:
        return [self._segments[key] for key in sorted(self._segments)]

    def deduplicate_lines(self) -> None:
        """Call this once, after the last segment is added."""
        finder = DuplicateFinder(self.line_record_count)
        self.drop_lines(finder.find_duplicates(self.read_line_indexes(0, self.segment_count)))
        record_duplicates(self, finder)

    def read_line_indexes(self, start: int, stop: int) -> Iterator[LineIndex]:
        """Yield the indexes of segments `start` to `stop`, in corpus order."""
        for stored in self._sort_segments()[start:stop]:
            hashes = self._store.read_array(stored.line_hashes)
            ranges = self._read_line_ranges(stored)
            yield LineIndex(hashes, ranges, stored.inner_line_count, stored.deduplicate)

    def _read_line_ranges(self, stored: _StoredSegment) -> NDArray[np.int32]:
        return self._store.read_array(stored.line_ranges).reshape(-1, 2)

    def drop_lines(self, masks: Iterable[Mask]) -> None:
        """Erase the records that each segment's mask selects. The call is idempotent."""
        for stored, mask in zip(self._sort_segments(), masks, strict=True):
            if mask.any():
                ids, counts = map(self._store.read_array, (stored.ids, stored.counts))
                erase_lines(ids, counts, self._read_line_ranges(stored)[mask])
                self._store.write_array(stored.ids.offset, ids)
                self._store.write_array(stored.counts.offset, counts)

    def iter_vocabularies(self) -> Iterator[SegmentVocabulary]:
        for vocabulary in map(self._read_vocabulary, self._sort_segments()):
            keep_mask = vocabulary.counts > 0
            yield vocabulary if keep_mask.all() else vocabulary.select_entries(keep_mask)

    def _read_vocabulary(self, stored: _StoredSegment) -> SegmentVocabulary:
        hashes, counts, packed_tokens = map(self._store.read_array, stored[:3])
        vocabulary = SegmentVocabulary(hashes, counts, packed_tokens.tobytes())
        return vocabulary.convert_integers(self._integer_type)

    def set_integer_type(self, integer_type: type | None) -> None:
        self._integer_type = select_integer_type(self.iter_vocabularies, integer_type)

    def compute_fingerprint(self) -> int:
        parts = ((stored.fingerprint, stored.token_count) for stored in self._sort_segments())
        return combine_fingerprints(parts)

    def encode_rows(self, get_rows: RowLookup) -> LocalEncodedCorpus:
        def encode_segment(stored: _StoredSegment) -> tuple[Extent, list[int], list[int]]:
            if self._integer_type:
                hashes = self._read_vocabulary(stored).hashes
            else:
                hashes = self._store.read_array(stored.hashes)
            ids = self._store.read_array(stored.ids)
            rows = ids[: map_ids_to_rows(ids, get_rows(hashes))]
            extent = self._store.write_array(stored.ids.offset, rows)
            return extent, rows[:1].tolist(), rows[-1:].tolist()

        results = map_items(encode_segment, self._sort_segments(), self._thread_count)
        extents = []
        previous_row = [LINE_END]
        for extent, first_row, last_row in results:
            if first_row == previous_row == [LINE_END]:  # Skip the empty line.
                extent = extent.slice_elements(1, extent.length)
            if extent.length:
                extents.append(extent)
                previous_row = last_row
        return LocalEncodedCorpus(self._store, extents)
