"""Tokenize and normalize UTF-8 text."""

import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache

import numpy as np
import regex
from numpy.typing import NDArray

from growvec.corpus.segments import (
    Segment,
    SegmentVocabulary,
    build_segments,
    count_lead_bytes,
    find_token_offsets,
    select_tokens,
)
from growvec.errors import CorpusError
from growvec.kernels import tokenizer as kernels
from growvec.kernels.hashing import PADDING, hash_tokens
from growvec.tokens import TERMINATOR, Token, Tokenizer, normalize_text

_CLASS_PATTERNS = {
    "words": {
        kernels.LETTER: r"[\p{L}\p{N}_]",
        kernels.DIGIT: r"\p{Nd}",
        kernels.MARK: r"\p{M}",
        # Both apostrophes, the soft hyphen and both zero-width joiners.
        kernels.APOSTROPHE: r"['\u2019\u00ad\u200c\u200d]",
        kernels.POINT: "[.,]",
        kernels.NEWLINE: r"[\n\r]",
    },
    "whitespace": {
        kernels.LETTER: r"[^\s\x1c-\x1f\ufeff]",  # As in `str.split`, excluding byte-order marks.
        kernels.NEWLINE: r"[\n\r]",
    },
}
_CLASS_PATTERNS["cased"] = _CLASS_PATTERNS["words"]
# ECMA-48 control sequences, such as colors; the reset that tput sends; hyperlinks.
_TERMINAL_CODE = re.compile(rb"\x1b(?:\[[0-?]*[!-/]*[@-~]|\(B|\][!-~]*(?:\x07|\x1b\\))")
_MIN_LEAD_BYTE = 0xC0

_class_cache_lock = threading.Lock()


def tokenize_text(utf8_text: bytes, tokenizer: Tokenizer) -> list[Segment]:
    text = np.frombuffer(strip_terminal_codes(utf8_text) + PADDING, np.uint8)
    # Classifying all of Unicode takes as long as tokenizing 10 MB, and most text needs less.
    max_byte = text.max()
    limit = 0x10000 if max_byte < 0xF0 else 0x40000 if max_byte == 0xF0 else sys.maxunicode + 1
    with _class_cache_lock:
        classes = _build_character_classes(tokenizer, limit)
    if tokenizer == "words":
        text = _lowercase_ascii(text)
    buffer = np.empty(2 * len(text), np.int32)
    boundaries = buffer[: kernels.find_token_boundaries(text, classes, buffer)].reshape(-1, 2)
    segments = build_segments(text, boundaries)
    if tokenizer == "whitespace":
        return [*segments]
    return [Segment(_normalize_vocabulary(entries, tokenizer), ids) for entries, ids in segments]


def tokenize_lines(
    utf8_text: bytes, tokenize: Callable[[str], Iterable[Token]]
) -> Iterator[Iterable[Token]]:
    """Apply the caller's `tokenize` function to each line that is not blank."""
    for encoded_line in strip_terminal_codes(utf8_text).splitlines():
        if (line := encoded_line.decode().lstrip("\ufeff")).strip():
            tokens = tokenize(line)
            if isinstance(tokens, str | bytes | Mapping) or not isinstance(tokens, Iterable):
                raise CorpusError(f"tokenize must return a list of tokens, got {tokens!r:.60}")
            yield tokens


def strip_terminal_codes(text: bytes) -> bytes:
    return _TERMINAL_CODE.sub(b"", text) if b"\x1b" in text else text


@cache
def _build_character_classes(tokenizer: Tokenizer, limit: int) -> kernels.CharacterClasses:
    """Classify the code points below `limit`."""
    characters = np.arange(limit, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    classes = np.full(limit, kernels.OTHER, np.uint8)
    for character_class, pattern in _CLASS_PATTERNS[tokenizer].items():
        for match in regex.finditer(pattern + "+", characters):
            classes[match.start() : match.end()] = character_class
    return kernels.CharacterClasses.from_code_points(classes)


def _lowercase_ascii(text: NDArray[np.uint8]) -> NDArray[np.uint8]:
    # Every step reuses one buffer, which stays in the cache.
    result: NDArray[np.uint8] = text - ord("A")
    np.less(result, 26, out=result.view(np.bool_))
    result *= ord("a") - ord("A")
    result += text
    result.flags.writeable = False  # Like other text, so that the kernels compile once.
    return result


def _normalize_vocabulary(vocabulary: SegmentVocabulary, tokenizer: Tokenizer) -> SegmentVocabulary:
    """`normalize_text` holds the GIL, so skip the ASCII tokens, which are already normalized."""
    hashes, counts, packed_tokens = vocabulary
    lead_byte_count = np.count_nonzero(np.frombuffer(packed_tokens, np.uint8) >= _MIN_LEAD_BYTE)
    if lead_byte_count > 2 * len(hashes):  # Few tokens are ASCII.
        return vocabulary.from_packed_tokens(_normalize_tokens(packed_tokens, tokenizer), counts)
    offsets = find_token_offsets(packed_tokens)
    non_ascii_indices = np.flatnonzero(count_lead_bytes(packed_tokens, offsets, _MIN_LEAD_BYTE))
    original = select_tokens(packed_tokens, non_ascii_indices, offsets)
    if (normalized := _normalize_tokens(original, tokenizer)) == original:
        return vocabulary
    indices = np.arange(len(hashes))
    indices[non_ascii_indices] = len(hashes) + np.arange(len(non_ascii_indices))
    hashes = np.concatenate([hashes, hash_tokens(normalized, TERMINATOR)])[indices]
    offsets = np.concatenate([offsets[:-1], len(packed_tokens) + find_token_offsets(normalized)])
    packed_tokens = select_tokens(packed_tokens + normalized, indices, offsets)
    return SegmentVocabulary(hashes, counts, packed_tokens)


def _normalize_tokens(packed_tokens: bytes, tokenizer: Tokenizer) -> bytes:
    text = normalize_text(packed_tokens.replace(TERMINATOR, b"\n").decode(), tokenizer)
    return text.encode().replace(b"\n", TERMINATOR)
