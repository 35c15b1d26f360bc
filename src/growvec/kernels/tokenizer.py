"""Validate UTF-8 text, and find its line ends and token boundaries.

One thread validates and counts the lines of a whole file, so those loops are branch-free and
vectorize.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from growvec.kernels.hashing import PADDING
from growvec.kernels.jit import compile_inline, compile_kernel
from growvec.kernels.primitives import as_unsigned, get_address, read_uint64
from growvec.kernels.windows import LINE_END

OTHER, MARK, LETTER, DIGIT, NEWLINE, APOSTROPHE, POINT, _MULTIBYTE = range(8)
"""Character classes. The tokenizer's state is 1 inside a token and 0 outside. For the first three
classes the next state is (state + class) // 2, so a mark continues a token but starts none."""

_CR, _LF = b"\r\n"
_PADDING_BYTES = len(PADDING)


@compile_kernel
def is_utf8(text: NDArray[np.uint8]) -> bool:
    """Apply Unicode's table 3-7. `text` must start with three spaces and end with one."""
    is_invalid = False
    for i in range(len(text) - 3):
        byte, previous = text[i + 3], text[i + 2]
        must_continue = (previous >= 0xC0) | (text[i + 1] >= 0xE0) | (text[i] >= 0xF0)
        is_invalid |= must_continue != (byte >= 0x80) & (byte < 0xC0)
        is_invalid |= (byte == 0xC0) | (byte == 0xC1) | (byte > 0xF4)
        is_invalid |= (previous == 0xE0) & (byte < 0xA0) | (previous == 0xED) & (byte >= 0xA0)
        is_invalid |= (previous == 0xF0) & (byte < 0x90) | (previous == 0xF4) & (byte >= 0x90)
    return not is_invalid


@compile_kernel
def count_line_ends(text: NDArray[np.uint8]) -> int:
    """Count each LF, CR and CRLF once."""
    count = np.uint32(len(text) > 0 and (text[0] == _CR or text[0] == _LF))
    for i in range(len(text) - 1):
        is_line_end = (text[i + 1] == _CR) | (text[i + 1] == _LF) & (text[i] != _CR)
        count = np.uint32(count + is_line_end)  # A 32-bit sum uses more SIMD lanes.
    return int(count)


class CharacterClasses(NamedTuple):
    by_code_point: NDArray[np.uint8]
    by_byte_pair: NDArray[np.uint8]
    """Indexed by byte + 256 · next byte. Digits are LETTER here, and continuation bytes MARK."""

    @classmethod
    def from_code_points(cls, classes: NDArray[np.uint8]) -> Self:
        short_classes = np.where(classes[:0x800] == DIGIT, LETTER, classes[:0x800])
        by_byte_pair = np.full((256, 256), _MULTIBYTE, np.uint8)
        by_byte_pair[:, :0x80] = short_classes[:0x80]
        by_byte_pair[:, 0x80:0xC0] = MARK
        by_byte_pair[0x80:0xC0, 0xC0:0xE0] = short_classes.reshape(-1, 64).T
        return cls(classes, by_byte_pair.ravel())


@compile_inline
def _classify_character(text: Any, start: int, classes: Any) -> tuple[int, int]:
    """Return the class of the character at offset `start`, and the next character's offset."""
    lead_byte = np.int64(text[as_unsigned(start)])
    if lead_byte < 0x80:
        return classes[as_unsigned(lead_byte)], start + 1
    size = 2 if lead_byte < 0xE0 else 3 if lead_byte < 0xF0 else 4
    code_point = lead_byte & (0x7F >> size)
    for i in range(1, size):
        code_point = (code_point << 6) | (text[as_unsigned(start + i)] & 0x3F)
    return classes[as_unsigned(code_point)], start + size


@compile_inline
def _classify_in_context(text: Any, start: int, classes: Any) -> int:
    """Classify an apostrophe before a letter, and a point between digits, as MARK."""
    current_class, next_start = _classify_character(text, start, classes)
    if current_class < APOSTROPHE:
        return LETTER if current_class == DIGIT else current_class
    next_class = _classify_character(text, next_start, classes)[0]
    if current_class == APOSTROPHE:
        return MARK if LETTER <= next_class <= DIGIT else OTHER
    if next_class != DIGIT or not start:
        return OTHER
    previous_start = start - 1
    while text[as_unsigned(previous_start)] >> 6 == 2:
        previous_start -= 1
    return MARK if _classify_character(text, previous_start, classes)[0] == DIGIT else OTHER


@compile_kernel
def find_token_boundaries(
    text: NDArray[np.uint8], classes: CharacterClasses, boundaries: NDArray[np.int32]
) -> int:
    """Write each token's start and stop, or LINE_END twice. Return the number of values written.

    Consecutive line ends are written once, so blank lines take no space.

    `text` must be valid and end with whitespace and PADDING. Every offset is written and only
    boundaries are counted, because a branch at the end of a token would be unpredictable.
    """
    count = state = 0
    for i in range(len(text) - _PADDING_BYTES):
        byte_pair = np.int64(read_uint64(get_address(text) + i)) & 0xFFFF
        current_class: Any = np.int64(classes.by_byte_pair[as_unsigned(byte_pair)])
        boundaries[as_unsigned(count)] = i
        if current_class > LETTER:
            current_class = _classify_in_context(text, i, classes.by_code_point)
            if current_class == NEWLINE:
                count += state
                if count == 0 or boundaries[as_unsigned(count - 1)] != LINE_END:
                    boundaries[as_unsigned(count)] = boundaries[as_unsigned(count + 1)] = LINE_END
                    count += 2
                current_class = state = 0
        next_state = (state + current_class) >> 1
        count += next_state ^ state
        state = next_state
    return count
