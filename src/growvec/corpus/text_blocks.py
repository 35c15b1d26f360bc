"""Decode a file's bytes into blocks of valid UTF-8 that end at token or line boundaries."""

import codecs
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np

from growvec.corpus.segments import MAX_TOKEN_BYTES, Chunk, Segment
from growvec.corpus.tokenizer import tokenize_text
from growvec.errors import CorpusError
from growvec.kernels import tokenizer as kernels
from growvec.tokens import Tokenizer

BLOCK_BYTES = 1 << 21
LINE_ENDS = b"\n\r"
WHITESPACE = b"\n\r \t"
MAX_LINE_BYTES = 1 << 28
MAX_UNSPACED_BYTES = 1 << 25
"""Longer text without whitespace counts as one overlong token, and is not buffered."""


class TextBlock(NamedTuple):
    name: str
    """The file or column name, for messages."""
    text: bytes
    """Valid UTF-8 that ends with whitespace."""
    parts: tuple[tuple[str, int], ...] = ()
    """The name and stop offset of each block that was joined into this one."""
    is_context: bool = False
    """If true, this is the start of a file from another shard. It is classified but not stored."""

    def to_segments(self, tokenizer: Tokenizer) -> list[Segment]:
        return tokenize_text(self.text, tokenizer)

    def split_parts(self) -> Iterator["TextBlock"]:
        """Yield the blocks that were joined into this one."""
        start = 0
        for name, stop in self.parts or [(self.name, len(self.text))]:
            yield TextBlock(name, self.text[start:stop])
            start = stop

    def find_file_name(self, excerpt: str) -> str:
        """Return the first file that contains `excerpt`. After normalization, there may be none."""
        if self.parts and (offset := self.text.find(excerpt.encode())) >= 0:
            return next(name for name, stop in self.parts if offset < stop)
        return self.name


def coalesce_blocks(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Join adjacent small text blocks, because each has a fixed cost and its own vocabulary."""
    buffered: list[TextBlock] = []
    size = 0
    for chunk in chunks:
        is_small = isinstance(chunk, TextBlock) and 2 * len(chunk.text) < BLOCK_BYTES
        if buffered and (not is_small or size >= BLOCK_BYTES):
            yield join_blocks(buffered)
            buffered = []
            size = 0
        if is_small and isinstance(chunk, TextBlock):
            buffered.append(chunk)
            size += len(chunk.text)
        else:
            yield chunk
    if buffered:
        yield join_blocks(buffered)


def split_block(block: TextBlock) -> Iterator[TextBlock]:
    """Split a large block, such as a batch of long table cells, at token boundaries."""
    if len(text := block.text) <= 2 * BLOCK_BYTES:
        return iter([block])
    buffers = (text[start : start + BLOCK_BYTES] for start in range(0, len(text), BLOCK_BYTES))
    # Omit the last part, which is only an appended line end.
    return (TextBlock(block.name, part) for part, _ in pairwise(align_to_tokens(buffers)))


def join_blocks(blocks: list[TextBlock]) -> TextBlock:
    names, texts, *_ = zip(*blocks, strict=True)
    name = names[0] if names[0] == names[-1] else f"a file from {names[0]} to {names[-1]}"
    stops = accumulate(map(len, texts))
    return TextBlock(name, b"".join(texts), tuple(zip(names, stops, strict=True)))


def transcode_to_utf8(buffers: Iterable[bytes], encoding: str, name: str) -> Iterator[bytes]:
    """No output ends between a CR and its LF, so lines can be counted in each independently."""
    decoder = codecs.getincrementaldecoder(encoding)()
    is_utf8 = codecs.lookup(encoding).name == "utf-8"
    line_number = 1
    pending = b""
    for buffer in chain(filter(None, buffers), [b""]):
        state = decoder.getstate()
        try:
            unvalidated = _skip_valid_prefix(decoder, buffer) if is_utf8 else buffer
            text = decoder.decode(unvalidated, final=not buffer)
            data = pending + (buffer if is_utf8 else text.encode())
        except UnicodeDecodeError as error:
            decoder.setstate(state)
            valid_prefix = buffer[: max(len(buffer) - len(error.object) + error.start, 0)]
            line_number += count_lines(pending + decoder.decode(valid_prefix).encode())
            cause = f"byte {error.object[error.start]:#x}"
            raise _create_decoding_error(name, line_number, encoding, cause) from None
        if (nul_offset := data.find(0)) >= 0:
            line_number += count_lines(data[:nul_offset])
            cause = "NUL bytes, as in archives, workbooks and UTF-16"
            raise _create_decoding_error(name, line_number, encoding, cause)
        pending = b"\r" if buffer and data.endswith(b"\r") else b""
        data = data.removesuffix(pending)
        line_number += count_lines(data)
        yield data


def _skip_valid_prefix(decoder: codecs.IncrementalDecoder, buffer: bytes) -> bytes:
    """Validate up to the last space with the kernel, and return the rest for the slow decoder."""
    padding = b"   "
    text = b"".join([padding, decoder.getstate()[0], buffer])
    stop = 1 + max(text.rfind(b" "), text.rfind(b"\n"))
    if stop == len(padding) or not kernels.is_utf8(np.frombuffer(text, np.uint8, stop)):
        return buffer
    decoder.reset()
    return text[stop:]


def _create_decoding_error(name: str, line_number: int, encoding: str, cause: str) -> CorpusError:
    return CorpusError(
        f"{name}, line {line_number:,}, is not {encoding.upper()} text ({cause}): if it is text, "
        "pass its --encoding, such as cp1252 or utf-16 (--text-encoding in diff and evaluate)"
    )


def count_lines(text: bytes) -> int:
    return kernels.count_line_ends(np.frombuffer(text, np.uint8))


def align_to_lines(buffers: Iterable[bytes], name: str) -> Iterator[bytes]:
    def reject_line() -> bytes:
        raise CorpusError(
            f"{name} has a line of over {MAX_LINE_BYTES >> 20} MiB, which is the limit for a row, "
            "a record or a line passed to `tokenize`"
        )

    return _align_buffers(buffers, LINE_ENDS, MAX_LINE_BYTES, reject_line)


def align_to_tokens(buffers: Iterable[bytes]) -> Iterator[bytes]:
    overlong_token = b"x" * (MAX_TOKEN_BYTES + 1)
    return _align_buffers(buffers, WHITESPACE, MAX_UNSPACED_BYTES, lambda: overlong_token)


def _align_buffers(
    buffers: Iterable[bytes], separators: bytes, max_bytes: int, on_overflow: Callable[[], bytes]
) -> Iterator[bytes]:
    """Yield the same bytes in parts that end with a separator. A final line end is appended.

    The result of `on_overflow` replaces a run of over `max_bytes` bytes without a separator.
    """
    pending: list[bytes] = []
    size = 0
    for buffer in buffers:
        if stop := 1 + max(map(buffer.rfind, separators)):
            offsets = (offset for offset in map(buffer.find, separators) if offset >= 0)
            start = min(offsets) if size > max_bytes else 0
            yield b"".join([*pending, memoryview(buffer)[start:stop]])
            pending = []
            size = 0
        pending.append(buffer[stop:])
        if (size := size + len(buffer) - stop) > max_bytes:
            pending = [on_overflow()]
    yield b"".join([*pending, b"\n"])
