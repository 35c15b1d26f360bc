"""Detect a file's format and dispatch to the reader of that format."""

import codecs
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import IO, Any

from growvec.corpus import text_blocks
from growvec.corpus.source import Corpus, Format
from growvec.corpus.tables.columns import ColumnBatch, has_values, limit_row_values
from growvec.corpus.tables.dialect import SAMPLE_BYTES, detect_table_format
from growvec.corpus.tables.records import read_baskets, read_json_lines
from growvec.corpus.text_blocks import TextBlock, align_to_lines, align_to_tokens, transcode_to_utf8
from growvec.errors import CorpusError
from growvec.storage.files import InputFile

FormatReader = Callable[[Iterator[bytes], Corpus, str], Iterator[TextBlock | ColumnBatch]]
"""Takes a file's content as UTF-8 buffers, the corpus options and the file name."""

_PARQUET_MAGIC = b"PAR1\x15"

_log = logging.getLogger("growvec")


def read_file(file: InputFile, corpus: Corpus) -> Iterator[TextBlock | ColumnBatch]:
    items = _dispatch_format(file, corpus)
    is_text_column = corpus.column is not None and corpus.group_by is None
    return _warn_if_column_is_empty(items, corpus, file.name) if is_text_column else items


def _warn_if_column_is_empty(batches: Iterator[Any], corpus: Corpus, name: str) -> Iterator[Any]:
    row_count = 0
    for batch in batches:
        yield batch
        if has_values(batch.columns[0]):
            yield from batches
            return
        row_count += len(batch.columns[0])
    if row_count:
        _log.warning("column %r of %s is empty in all %d rows", corpus.column, name, row_count)


def _dispatch_format(file: InputFile, corpus: Corpus) -> Iterator[TextBlock | ColumnBatch]:
    format = corpus.get_format(file)
    decompress = file.is_compressed and not (format == "parquet" and _is_stored_as_parquet(file))
    with file.open(decompress=decompress) as stream:
        if not (head := stream.read(SAMPLE_BYTES)):
            return
        if format == "parquet" or (not format and head.startswith(_PARQUET_MAGIC)):
            # An HTTP stream reports that it is seekable even if the server ignores range requests.
            is_seekable = stream.seekable() and not (decompress or file.is_http)
            yield from _read_parquet_stream(stream, head, is_seekable, corpus, file.name)
            return
        remaining = iter(partial(stream.read, text_blocks.BLOCK_BYTES), b"")
        buffers = transcode_to_utf8(chain([head], remaining), corpus.encoding, file.name)
        head = next(buffers).removeprefix(codecs.BOM_UTF8)
        reader = FORMAT_READERS[format or _detect_format(head, corpus, file.name)]
        yield from reader(chain([head], buffers), corpus, file.name)


def _detect_format(head: bytes, corpus: Corpus, name: str) -> Format:
    format = detect_table_format(head)
    if corpus.columns or format == "jsonl":
        return format or "csv"
    # A `tokenize` function may itself split at commas.
    if (format or corpus.delimiter) and not corpus.tokenize:
        raise CorpusError(
            f"{name} looks like a table, not prose: choose its --column, or pass "
            "--format baskets if each cell is a token, or --format text if it is prose"
        )
    return "text"


def _is_stored_as_parquet(file: InputFile) -> bool:
    """A name such as `a.parquet.gz` is also used for plain Parquet with compressed pages."""
    with file.open(decompress=False) as stream:
        return stream.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC


def _read_parquet_stream(
    stream: IO[bytes], head: bytes, is_seekable: bool, corpus: Corpus, name: str
) -> Iterator[ColumnBatch]:
    """Parquet needs random access, so a sequential stream is first copied to a temporary file."""
    from growvec.corpus.tables.arrow import read_parquet

    if is_seekable:
        yield from read_parquet(stream, corpus.columns, name)
        return
    with tempfile.TemporaryFile() as copy:
        copy.write(head)
        shutil.copyfileobj(stream, copy)
        yield from read_parquet(copy, corpus.columns, name)


def _read_text(buffers: Iterator[bytes], corpus: Corpus, name: str) -> Iterator[TextBlock]:
    texts = align_to_lines(buffers, name) if corpus.tokenize else align_to_tokens(buffers)
    return (TextBlock(name, text) for text in texts)


def _read_delimited(
    buffers: Iterator[bytes], corpus: Corpus, name: str, prefer_tabs: bool = False
) -> Iterator[ColumnBatch]:
    from growvec.corpus.tables.delimited import read_delimited

    return read_delimited(buffers, corpus, name, prefer_tabs)


def _wrap_row_reader(reader: FormatReader) -> FormatReader:
    """Pass `reader` only buffers of complete lines that are within the size limits."""
    return lambda buffers, corpus, name: reader(
        limit_row_values(align_to_lines(buffers, name), name, corpus.delimiter), corpus, name
    )


FORMAT_READERS: dict[Format, FormatReader] = {
    "text": _read_text,
    "jsonl": _wrap_row_reader(read_json_lines),
    "baskets": _wrap_row_reader(read_baskets),
    "csv": _wrap_row_reader(_read_delimited),
    "tsv": _wrap_row_reader(partial(_read_delimited, prefer_tabs=True)),
}
"""Parquet, the only binary format, is dispatched before decoding."""
