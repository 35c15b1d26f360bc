"""Classify text as prose or IDs, and detect scripts that need a word segmenter.

The class of each file determines its deduplication and a new model's tokenizer.
"""

import codecs
import logging
import re
import string
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import regex

from growvec.corpus.segments import (
    Chunk,
    SegmentVocabulary,
    count_lead_bytes,
    find_token_offsets,
    select_tokens,
)
from growvec.corpus.text_blocks import WHITESPACE, TextBlock, join_blocks
from growvec.corpus.token_lists import read_token_lists
from growvec.corpus.tokenizer import strip_terminal_codes, tokenize_lines
from growvec.errors import CorpusError
from growvec.tokens import Token, Tokenizer, unpack_tokens

_TOKENIZER_INVARIANT_BYTES = b"abcdefghijklmnopqrstuvwxyz0123456789_" + WHITESPACE
_UNALTERED_ID = regex.compile(r"(?:[\p{Ll}\p{Lo}\p{Lm}\p{M}\p{N}_]|(?<=\d)\.(?=\d))+")
_SAMPLE_TOKENS = 1 << 10
_SAMPLE_BYTES = 1 << 13
# A digit, a joining character or a capital inside a word, and no sentence punctuation.
_ID = re.compile(r"""(?=.*(?:[0-9_/#@|=]|\w[-.:+&]\w|[a-z][A-Z]))[^,;"]*[^,;".:!?]""")
_ID_MARKERS = string.digits + string.ascii_uppercase + "_/#@|=-.:+&"
"""Every match of _ID contains one of these."""
_NON_MARKER_BYTES = bytes(set(range(256)) - set((_ID_MARKERS + string.whitespace).encode()))

# Longer than nearly any word. Katakana is used for long loanwords, and Thai, Lao, Khmer and
# Burmese (the line-breaking class SA) use several characters per syllable.
_CLAUSE = regex.compile(
    r"(?:[\p{Han}\p{Hiragana}][\p{Katakana}\u30fc\p{P}]*+){8}|\p{Line_Break=SA}{20}"
)
_MIN_WIDE_CHARACTERS = 8
_MIN_WIDE_LEAD_BYTE = 0xE0
"""Wide characters have three or four bytes in UTF-8."""
_CLAUSE_WARNING_FRACTION = 0.001
_CLAUSE_ERROR_FRACTION = 0.25
_CLAUSE_ERROR_COUNT = 10

_log = logging.getLogger("growvec")


def _find_ids(text: bytes) -> list[str]:
    """Return the IDs at the start of `text`, if most of its tokens are IDs."""
    sample = text[:_SAMPLE_BYTES]
    # This runs for every file, and the upper bound lets prose skip the much slower pattern.
    max_id_count = len(sample.translate(None, _NON_MARKER_BYTES).split())
    if len(sample.split(maxsplit=2 * max_id_count)) >= 2 * max_id_count:
        return []
    tokens = sample.decode(errors="ignore").lstrip("\ufeff").split()
    ids = [*filter(_ID.fullmatch, tokens)]
    return ids if len(ids) > len(tokens) / 2 else []


class _TokenizerEvidence(NamedTuple):
    file_name: str
    altered_id: str
    """An ID that the words tokenizer would alter, or "" if the file has none."""


class TokenizerSelector:
    """Selects the words tokenizer for a new model, unless it would alter IDs."""

    def __init__(self, requested: Tokenizer | None) -> None:
        self._requested = requested
        self._has_text = False
        self._evidence: dict[Tokenizer, _TokenizerEvidence] = {}
        """The first file that requires each tokenizer."""

    @property
    def tokenizer(self) -> Tokenizer:
        default: Tokenizer = "words" if self._has_text else "whitespace"
        return self._requested or next(iter(self._evidence), default)

    def inspect_text(self, file_name: str, text: bytes, ids: list[str]) -> bool:
        """Return False if `text` is IDs that no tokenizer alters, so that later text decides."""
        self._has_text = True
        if self._requested in ("whitespace", "cased"):
            return True
        if ids:
            if not (other_bytes := text.translate(None, _TOKENIZER_INVARIANT_BYTES)):
                return False
            prefix = text[: text.index(other_bytes[0])]
            ids = ids + _find_ids(text[1 + max(map(prefix.rfind, WHITESPACE)) :])
        altered_id = next((each for each in ids if not _UNALTERED_ID.fullmatch(each)), "")
        evidence = _TokenizerEvidence(file_name, altered_id[:60])
        self._add_evidence("whitespace" if altered_id else "words", evidence)
        return True

    def merge_evidence(self, other: "TokenizerSelector") -> None:
        self._has_text |= other._has_text
        for tokenizer, evidence in other._evidence.items():
            self._add_evidence(tokenizer, evidence)

    def _add_evidence(self, tokenizer: Tokenizer, evidence: _TokenizerEvidence) -> None:
        self._evidence.setdefault(tokenizer, evidence)
        if len(self._evidence) > 1 and not self._requested:
            id_file_name, altered_id = self._evidence["whitespace"]
            raise CorpusError(
                f"{id_file_name} contains ids such as {altered_id!r}, but "
                f"{self._evidence['words'].file_name} looks like prose: pass --tokenizer "
                "whitespace to keep ids intact or --tokenizer words to split all text into "
                "words (tokenizer= in Python), or omit one of the files"
            )

    def warn_about_ids(self) -> None:
        if evidence := self._evidence.get("whitespace"):
            advice = (
                "which the words tokenizer splits or lowercases; --tokenizer whitespace keeps them"
                if self._requested
                else "so tokens are kept unchanged; for prose, pass --tokenizer words"
            )
            _log.warning("%s contains ids such as %r, %s", *evidence, advice)


class TextClassifier:
    """A file is classified once, by its start, so block boundaries do not affect the result."""

    def __init__(self, selector: TokenizerSelector) -> None:
        self._selector = selector
        self._is_prose: dict[str, bool] = {}
        self._inspected_files: set[str] = set()

    def classify_block(self, block: TextBlock) -> Iterator[tuple[TextBlock, bool]]:
        """Yield each run of prose files or ID files in `block`, and whether it is prose."""
        for is_prose, parts in groupby(block.split_parts(), self._classify_text):
            if not block.is_context:
                yield join_blocks([*parts]), is_prose

    def _classify_text(self, block: TextBlock) -> bool:
        if block.name not in self._inspected_files:
            text = strip_terminal_codes(block.text).removeprefix(codecs.BOM_UTF8).lstrip()
            if text:
                ids = _find_ids(text)
                self._is_prose.setdefault(block.name, not ids)
                if self._selector.inspect_text(block.name, text, ids):
                    self._inspected_files.add(block.name)
        return self._is_prose.get(block.name, True)

    def tokenize_block(
        self, block: TextBlock, tokenize: Callable[[str], Iterable[Token]]
    ) -> Iterator[tuple[Chunk, bool]]:
        """Classify by the output of `tokenize`, whose input need not have spaces between tokens."""
        parts = (
            self._classify_tokens(part.name, tokenize_lines(part.text, tokenize))
            for part in block.split_parts()
        )
        for is_prose, run in groupby(parts, itemgetter(0)):
            if not block.is_context:
                for chunk in read_token_lists(chain.from_iterable(map(itemgetter(1), run))):
                    yield chunk, is_prose

    def _classify_tokens(
        self, file_name: str, lines: Iterator[Iterable[Token]]
    ) -> tuple[bool, Iterator[Iterable[Token]]]:
        """Return whether the file is prose, and all of `lines`."""
        first_lines: list[list[Token]] = []
        if file_name not in self._is_prose:
            sample: list[Token] = []
            while len(sample) < _SAMPLE_TOKENS and (line := next(lines, None)) is not None:
                first_lines.append([*line])
                sample += islice(first_lines[-1], _SAMPLE_TOKENS)
            if sample:
                text = " ".join(map(str, sample)).encode(errors="replace")
                self._is_prose[file_name] = not _find_ids(text)
        return self._is_prose.get(file_name, True), chain(first_lines, lines)


class UnsegmentedTextDetector:
    """Measures the bytes in tokens that are whole clauses. Occasional quotations are tolerated."""

    def __init__(self) -> None:
        self._clause_bytes_by_file: Counter[str] = Counter()
        self._example_by_file: dict[str, str] = {}
        self._clause_count = self._total_bytes = 0
        self._lock = threading.Lock()

    def add_vocabulary(self, vocabulary: SegmentVocabulary, block: TextBlock) -> None:
        _, counts, packed_tokens = vocabulary
        offsets = find_token_offsets(packed_tokens)
        sizes = np.diff(offsets) - 1
        wide_counts = count_lead_bytes(packed_tokens, offsets, _MIN_WIDE_LEAD_BYTE)
        candidates = np.flatnonzero(wide_counts >= _MIN_WIDE_CHARACTERS)
        tokens = unpack_tokens(select_tokens(packed_tokens, candidates, offsets))
        results = [_CLAUSE.search(str(token)) for token in tokens]
        indices = candidates[[*map(bool, results)]]
        with self._lock:
            self._total_bytes += int(sizes @ counts)
            if matches := [*filter(None, results)]:
                example = matches[len(matches) // 2]  # The first may be a quotation in valid text.
                name = block.find_file_name(example[0])
                self._clause_bytes_by_file[name] += int(sizes[indices] @ counts[indices])
                self._clause_count += int(counts[indices].sum())
                self._example_by_file.setdefault(name, example.string)

    def validate_corpus(self) -> None:
        fraction = self._clause_bytes_by_file.total() / max(self._total_bytes, 1)
        if fraction < _CLAUSE_WARNING_FRACTION:
            return
        name = self._clause_bytes_by_file.most_common(1)[0][0]
        message = (
            f"{name} has text without spaces between words, so {fraction:.1%} of the corpus "
            f"becomes tokens such as {self._example_by_file[name][:30]!r}: insert spaces between "
            "the words, or pass a word segmenter as Corpus(source, tokenize=...)"
        )
        if fraction >= _CLAUSE_ERROR_FRACTION and self._clause_count >= _CLAUSE_ERROR_COUNT:
            raise CorpusError(message)
        _log.warning(message)
