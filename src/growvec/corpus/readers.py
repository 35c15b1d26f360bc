"""Readers, which convert each type of source to chunks."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, islice
from typing import Any, Protocol

import numpy as np

from growvec.corpus.formats import read_file
from growvec.corpus.segments import Chunk
from growvec.corpus.source import Corpus
from growvec.corpus.tables.cells import convert_cells, parse_list_cells
from growvec.corpus.tables.columns import ColumnBatch
from growvec.corpus.tables.records import read_records
from growvec.corpus.text_blocks import coalesce_blocks
from growvec.corpus.token_lists import read_token_lists
from growvec.errors import CorpusError
from growvec.storage.files import InputFile, is_stream, is_url, resolve_corpus_files

Partitions = Iterator[Iterator[Chunk]]

SMALL_FILE_BYTES = 1 << 17
_MIN_ARROW_ARRAY_SIZE = 1 << 16
"""A smaller array does not justify importing PyArrow."""
_FRAME_LIBRARIES = {"pandas", "polars", "pyarrow"}


class Reader(Protocol):
    def __call__(self, corpus: Corpus, /) -> Partitions:
        """Return the partitions in corpus order. Each may be consumed on a different thread."""


def iter_partitions(corpus: Corpus) -> Partitions:
    """Dispatch to the first entry of SOURCE_READERS whose predicate accepts `corpus`."""
    for is_supported, reader in SOURCE_READERS:
        if is_supported(corpus):
            return reader(corpus)
    raise CorpusError(
        "a corpus must be a path, a list of Paths, a binary file, a table or an iterable of token "
        f"lists, not {type(corpus.source).__name__}"
    )


def _read_stream(corpus: Corpus) -> Partitions:
    return _convert_partitions([read_file(InputFile.from_location(corpus.source), corpus)], corpus)


def _read_path(corpus: Corpus) -> Partitions:
    return _read_files(resolve_corpus_files(corpus.source), corpus)


def _read_files(files: list[InputFile], corpus: Corpus) -> Partitions:
    """Adjacent small files form one partition, so that they share text blocks."""

    def group_files() -> Iterator[Iterator[Chunk | ColumnBatch]]:
        for is_small, group in groupby(files, lambda file: file.size < SMALL_FILE_BYTES):
            partitions = [read_file(file, corpus) for file in group]
            yield from [chain.from_iterable(partitions)] if is_small else partitions

    return _convert_partitions(group_files(), corpus)


def is_frame(corpus: Corpus) -> bool:
    """Test the source's class names, which avoids importing the data frame libraries."""
    source: Any = corpus.source
    if _FRAME_LIBRARIES.isdisjoint(c.__module__.partition(".")[0] for c in type(source).__mro__):
        return False
    if not any(hasattr(type(source), name) for name in ("to_numpy", "__arrow_c_stream__")):
        return False
    # A pandas column of Paths is a list of files.
    has_object_dtype = str(getattr(source, "dtype", None)) == "object"
    return not (has_object_dtype and isinstance(next(iter(source), None), os.PathLike))


def _read_frame(corpus: Corpus) -> Partitions:
    from growvec.corpus.tables.arrow import read_frame

    return _convert_partitions([read_frame(corpus.source, corpus.columns)], corpus)


def _is_integer_array(corpus: Corpus) -> bool:
    source: Any = corpus.source
    is_array = type(source) in (np.ndarray, np.memmap)
    return is_array and source.dtype.kind in "iu" and not corpus.columns


def _read_integer_array(corpus: Corpus) -> Partitions:
    source: Any = corpus.source
    ids = np.atleast_2d(source)
    if ids.size < _MIN_ARROW_ARRAY_SIZE or ids.ndim > 2:
        return iter([read_token_lists(ids)])
    from growvec.corpus.tables.arrow import convert_id_matrix

    return iter([convert_id_matrix(ids)])


def _is_iterable(corpus: Corpus) -> bool:
    return isinstance(corpus.source, Iterable) and not isinstance(corpus.source, bytes)


def _read_iterable(corpus: Corpus) -> Partitions:
    """The first item and the options determine whether items are files, records, text or lists."""
    source: Any = corpus.source
    remaining = iter(source)
    head = list(islice(remaining, 1))
    items = chain(head, remaining)
    has_text = corpus.tokenize or corpus.format == "text"
    if head and (isinstance(head[0], os.PathLike) or (is_url(head[0]) and not has_text)):
        return _read_files([file for item in items for file in resolve_corpus_files(item)], corpus)
    if corpus.columns:
        return _convert_partitions([read_records(items, corpus.columns, "the corpus")], corpus)
    chunks = convert_cells(items, "the corpus") if has_text else read_token_lists(items)
    return iter([coalesce_blocks(chunks)])


SOURCE_READERS: list[tuple[Callable[[Corpus], bool], Reader]] = [
    (lambda corpus: is_stream(corpus.source), _read_stream),
    (lambda corpus: isinstance(corpus.source, str | os.PathLike), _read_path),
    (is_frame, _read_frame),
    (_is_integer_array, _read_integer_array),
    (_is_iterable, _read_iterable),
]


def _convert_partitions(partitions: Iterable[Iterator[Any]], corpus: Corpus) -> Partitions:
    """Convert column batches to chunks. An event log is one partition, since groups span files."""
    if corpus.group_by is None:
        return (coalesce_blocks(_convert_batches(partition)) for partition in partitions)
    from growvec.corpus.tables.event_log import group_events

    return iter([group_events(chain.from_iterable(partitions), corpus)])


def _convert_batches(items: Iterator[Chunk | ColumnBatch]) -> Iterator[Chunk]:
    for item in items:
        if not isinstance(item, ColumnBatch):
            yield item
        elif isinstance(item.columns[0], list):
            yield from convert_cells(parse_list_cells(item.columns[0], item.name), item.name)
        else:
            from growvec.corpus.tables.arrow import convert_column

            yield from convert_column(item.columns[0], item.name)
