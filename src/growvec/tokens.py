"""Token types, normalization and byte encoding."""

import re
import reprlib
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from numbers import Integral
from typing import Any, Literal

from growvec.errors import CorpusError

Token = str | int
Tokenizer = Literal["words", "cased", "whitespace"]

TERMINATOR = b"\xfe"
INTEGER_PREFIX = b"\xff"
"""UTF-8 uses neither byte, so any string can be stored, and 7 differs from "7"."""
NUL = b"\0"
INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,99}")
"""Matches only the output of `str(integer)`, so "007" is not 7."""


def normalize_text(text: str, tokenizer: Tokenizer | None) -> str:
    if tokenizer not in ("words", "cased"):
        return text
    text = text.lower() if tokenizer == "words" else text
    text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return unicodedata.normalize("NFC", text.replace("\N{SOFT HYPHEN}", ""))


def join_strings(tokens: list[Any]) -> bytes | None:
    """Return NUL-terminated tokens, or None unless all are valid strings without NUL."""
    with suppress(TypeError, UnicodeEncodeError):
        joined = "\0".join(tokens).encode() + NUL
        if joined.count(NUL) == len(tokens):
            return joined
    return None


def pack_tokens(tokens: Iterable[Any]) -> bytes:
    if joined := join_strings(tokens := [*tokens]):
        return joined.replace(NUL, TERMINATOR)
    check_token_types(tokens)
    try:
        encoded = [t.encode() if isinstance(t, str) else INTEGER_PREFIX + b"%d" % t for t in tokens]
    except UnicodeEncodeError as error:
        raise CorpusError(f"the token {error.object!r} is not valid Unicode") from None
    return TERMINATOR.join([*encoded, b""])


def check_token_types(tokens: list[Any]) -> None:
    """Call this before hashing tokens, because 1, 1.0 and True are the same dictionary key."""
    for token_type in set(map(type, tokens)):
        if token_type is bool or not issubclass(token_type, str | Integral):
            token = next(token for token in tokens if type(token) is token_type)
            raise CorpusError(
                f"tokens are strings or integers, not {token_type.__name__}: {reprlib.repr(token)}"
            )


def unpack_tokens(packed_tokens: bytes) -> list[Token]:
    if INTEGER_PREFIX not in packed_tokens and NUL not in packed_tokens:
        return [*packed_tokens.replace(TERMINATOR, NUL).decode().split("\0")[:-1]]
    encoded = packed_tokens.split(TERMINATOR)[:-1]
    return [int(token[1:]) if token[:1] == INTEGER_PREFIX else token.decode() for token in encoded]
