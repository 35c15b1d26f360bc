"""Assign ranges of a corpus's files to the replicas, and read those ranges."""

import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, chain, islice, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

from growvec.corpus.formats import read_file
from growvec.corpus.readers import iter_partitions
from growvec.corpus.segments import Chunk
from growvec.corpus.source import Corpus, Source, to_corpus
from growvec.corpus.text_blocks import LINE_ENDS, WHITESPACE, TextBlock
from growvec.errors import SettingsError
from growvec.storage.files import STDIN, InputFile, Location, is_url, resolve_files

_MAX_LOOKAHEAD_BYTES = 1 << 20
"""If the next line end is further away than this, text is split at whitespace instead."""


class CorpusRange(NamedTuple):
    corpus: Corpus
    start_fraction: float
    stop_fraction: float


def resolve_corpus(source: Source) -> Corpus:
    """Replace the source with absolute paths and URLs that other processes can open."""
    corpus = to_corpus(source)
    inner: Any = corpus.source
    names = [inner] if isinstance(inner, str | os.PathLike) else inner
    is_line_list = names is inner and (corpus.tokenize or corpus.format == "text")
    if not isinstance(names, list | tuple) or not all(
        name is inner or isinstance(name, os.PathLike) or (is_url(name) and not is_line_list)
        for name in names
    ):
        raise _create_source_error(type(inner).__name__)
    files = [file for name in names for file in resolve_files(name)]
    for file in files:
        if file.origin == STDIN or (isinstance(file.origin, Path) and not file.origin.is_file()):
            raise _create_source_error(file.name)
    origins = (file.origin for file in files)
    return replace(
        corpus, source=[o.absolute() if isinstance(o, Path) else Location(o) for o in origins]
    )


def _create_source_error(source_name: str) -> SettingsError:
    return SettingsError(
        f"a cluster's workers read the corpus themselves, so it must be a path, a URL or a list "
        f"of Paths that they can all open, not {source_name}: write it to a file first"
    )


def assign_shards(corpus: Corpus, shard_count: int) -> list[list[CorpusRange]]:
    """Split the concatenated files from `resolve_corpus` into shards of equal size in bytes."""
    if corpus.group_by is not None:  # A group's rows may be in any file.
        fractions = (index / shard_count for index in range(shard_count + 1))
        return [[CorpusRange(corpus, *bounds)] for bounds in pairwise(fractions)]
    files: Any = corpus.source
    sizes = {file: file.stat().st_size for file in files if isinstance(file, Path)}
    default_size = sum(sizes.values()) // max(len(sizes), 1) or 1 << 20
    file_offsets = [0, *accumulate(sizes.get(file, default_size) for file in files)]
    shard_offsets = [file_offsets[-1] * index // shard_count for index in range(shard_count + 1)]
    return [
        [
            CorpusRange(
                replace(corpus, source=file),
                (max(shard_start, start) - start) / (stop - start),
                (min(shard_stop, stop) - start) / (stop - start),
            )
            for file, (start, stop) in zip(files, pairwise(file_offsets), strict=True)
            if max(shard_start, start) < min(shard_stop, stop)
        ]
        for shard_start, shard_stop in pairwise(shard_offsets)
    ]


def iter_chunks(corpus_range: CorpusRange) -> Iterator[Chunk]:
    """Read only the range's bytes of a seekable file. Other sources must be read in full."""
    corpus, start, stop = corpus_range
    if stop - start == 1:
        yield from _iter_all_chunks(corpus)
    elif seekable_corpus := _resolve_seekable_format(corpus):
        chunks = _read_byte_range(seekable_corpus, start, stop)
        yield from _insert_context(chunks, corpus_range._replace(corpus=seekable_corpus))
    else:
        total = sum(1 for _ in _iter_all_chunks(corpus))
        chunks = islice(_iter_all_chunks(corpus), round(start * total), round(stop * total))
        yield from _insert_context(chunks, corpus_range)


def _insert_context(chunks: Iterator[Chunk], corpus_range: CorpusRange) -> Iterator[Chunk]:
    """Precede the range's first text with the file's, which classifies the file as prose or ids."""
    needs_context = corpus_range.start_fraction > 0
    for chunk in chunks:
        if needs_context and (first_block := _find_first_text([chunk])):
            file_start = _find_first_text(_iter_all_chunks(corpus_range.corpus)) or first_block
            yield TextBlock(first_block.name, file_start.text, is_context=True)
            needs_context = False
        yield chunk


def _find_first_text(chunks: Iterable[Chunk]) -> TextBlock | None:
    blocks = (chunk.split_parts() for chunk in chunks if isinstance(chunk, TextBlock))
    return next((block for block in chain.from_iterable(blocks) if block.text.strip()), None)


def _iter_all_chunks(corpus: Corpus) -> Iterator[Chunk]:
    return chain.from_iterable(iter_partitions(corpus))


def _resolve_seekable_format(corpus: Corpus) -> Corpus | None:
    """Return `corpus` with an explicit format, or None if it cannot be split at byte offsets."""
    if not (isinstance(corpus.source, Path) and corpus.is_line_by_line):
        return None
    file = InputFile.from_location(corpus.source)
    if file.is_compressed:
        return None
    if format := corpus.get_format(file):
        return replace(corpus, format=format)
    first_chunk = next(read_file(file, corpus), None)
    return replace(corpus, format="text") if isinstance(first_chunk, TextBlock) else None


def _read_byte_range(
    corpus: Corpus, start_fraction: float, stop_fraction: float
) -> Iterator[Chunk]:
    file = InputFile.from_location(corpus.source)
    separators = WHITESPACE if corpus.format == "text" and not corpus.tokenize else LINE_ENDS
    with file.open() as stream:
        size = stream.seek(0, os.SEEK_END)
        start = _find_split_offset(stream, round(start_fraction * size), separators)
        stop = _find_split_offset(stream, round(stop_fraction * size), separators)
        name = f"{file.name} from byte {start:,}" if start else file.name
        yield from _iter_all_chunks(replace(corpus, source=_RangeReader(stream, start, stop, name)))


def _find_split_offset(stream: IO[bytes], offset: int, separators: bytes) -> int:
    """Return the offset after the next line end or, if none is near, after any of `separators`."""
    stream.seek(offset)
    while offset and (buffer := stream.read(_MAX_LOOKAHEAD_BYTES)):
        for candidates in (LINE_ENDS, separators):
            if indices := [index for index in map(buffer.find, candidates) if index >= 0]:
                return offset + min(indices) + 1
        offset += len(buffer)
    return offset


class _RangeReader(io.BufferedIOBase):
    def __init__(self, stream: IO[bytes], start: int, stop: int, name: str) -> None:
        self.name = name
        self._stream = stream
        self._stop = stop
        stream.seek(start)

    def read(self, size: int | None = -1) -> bytes:
        remaining = max(self._stop - self._stream.tell(), 0)
        return self._stream.read(remaining if size is None or size < 0 else min(size, remaining))
