"""Checks that reject unsuitable options and corpora."""

from collections.abc import Sequence
from itertools import islice
from typing import get_args

import numpy as np
import regex

from growvec.corpus.segments import select_tokens
from growvec.corpus.source import Source, to_corpus
from growvec.corpus.store import TokenizedCorpus
from growvec.errors import CorpusError, SettingsError, TokenizerMismatchError
from growvec.kernels.hashing import hash_tokens
from growvec.settings import TreePolicy
from growvec.tokens import TERMINATOR, Token, normalize_text, pack_tokens, unpack_tokens
from growvec.training.options import UpdateOptions
from growvec.training.report import Report
from growvec.training.state import ModelState
from growvec.vocabulary.vocabulary import Vocabulary

_MAX_HISTORY_MISMATCH = 0.025
"""Of two equally long parts of an encyclopedia, each misses about 1/12 of the other's counts."""
_EDGE_PUNCTUATION = regex.compile(r"^\p{P}+|\p{P}+$")
_SAMPLE_SIZE = 2000
_MIN_VARIANT_COUNT = 10
_MAX_CORPUS_FRACTION = 0.03
"""Well under the fraction of raw prose's tokens that have a capital or punctuation."""
_MAX_MODEL_FRACTION = 0.01
"""A vocabulary with more variants than this was itself built from such tokens."""
_TOKENIZER_ADVICE = (
    "split it as the first text was split, or choose with update's tokenizer option: "
    "--tokenizer words lower-cases text and drops its punctuation, and --tokenizer whitespace "
    "keeps tokens unchanged"
)


def validate_tree_policy(state: ModelState, options: UpdateOptions) -> None:
    policy = options.tree
    if policy not in get_args(TreePolicy):
        choices = ", ".join(get_args(TreePolicy))
        raise SettingsError(f"tree must be one of {choices}, not {policy!r}")
    if policy != "graft" and not state.settings.hs:
        raise SettingsError(f"tree={policy} needs hierarchical softmax, but the model has hs=False")
    if policy == "rebuild" and options.history is None and len(state.vocabulary):
        raise SettingsError(
            "tree=rebuild repairs the new tree from the old corpus: pass that as history, "
            "or use tree=graft, which needs no history"
        )


def validate_first_report(report: Report, min_count: int) -> None:
    """Reject an empty model after an explicit first training. `update` may leave one empty."""
    if not report.tokens:
        raise CorpusError("the corpus contains no tokens")
    if not report.new_words:
        raise CorpusError(
            f"no word reaches min_count={min_count} in {report.tokens:,} tokens: "
            "pass more text or lower min_count"
        )


def validate_history(
    vocabulary: Vocabulary, history: TokenizedCorpus, must_match_counts: bool
) -> None:
    """Replay can use any part of the old text, but rebuilding the tree needs all of it."""
    history_counts = vocabulary.count_occurrences(history.iter_vocabularies())
    if not history_counts.any():
        raise CorpusError(
            "history must be text that the model was trained on: it has no known word"
        )
    differences = (vocabulary.counts - history_counts) / vocabulary.total_count
    missing_fraction = differences.clip(0).sum()
    excess_fraction = -differences.clip(max=0).sum()
    # Decay and eviction lower the counts, so a text of the right length may exceed them.
    length_difference = abs(history.token_count - vocabulary.tokens_read)
    has_same_length = length_difference <= _MAX_HISTORY_MISMATCH * vocabulary.tokens_read
    has_excess = excess_fraction > _MAX_HISTORY_MISMATCH and not has_same_length
    if must_match_counts and (missing_fraction > _MAX_HISTORY_MISMATCH or has_excess):
        raise CorpusError(
            "history is not the text that the model was trained on: it is missing "
            f"{missing_fraction:.0%} of the model's counts, and has {history.token_count:,} tokens "
            f"where the model has read {vocabulary.tokens_read:,}; tree=rebuild needs all of that "
            "text"
        )


def validate_tokenizer(
    state: ModelState, source: Source, corpus: TokenizedCorpus, options: UpdateOptions
) -> None:
    """Reject a corpus that was split unlike the model's words, unless the caller chose how."""
    if options.has_explicit_tokenizer or to_corpus(source).tokenize:
        return
    if state.has_custom_tokenizer and corpus.has_text:
        raise TokenizerMismatchError(
            "tokenizer mismatch: the model's first text was split by a tokenize function, so "
            f"pass it again as Corpus(source, tokenize=...), {_TOKENIZER_ADVICE}"
        )
    if corpus.has_text and corpus.tokenizer != "whitespace":
        return
    vocabulary = state.vocabulary
    variants = _find_corpus_variants(vocabulary, corpus) if len(vocabulary) else []
    if variants and not _has_variants(vocabulary):
        raise TokenizerMismatchError(
            f"tokenizer mismatch: tokens such as {', '.join(map(repr, variants[:3]))} differ from "
            "the model's words only in case or punctuation, and would become new words; "
            f"{_TOKENIZER_ADVICE}"
        )


def _find_corpus_variants(vocabulary: Vocabulary, corpus: TokenizedCorpus) -> list[Token]:
    """Return the first segment's unknown variants of known words, if they are frequent."""
    for hashes, counts, packed_tokens in islice(corpus.iter_vocabularies(), 1):
        min_uses = _MAX_CORPUS_FRACTION * counts.sum()
        unknown = np.flatnonzero(vocabulary.get_rows(hashes) < 0)
        unknown = unknown[np.argsort(-counts[unknown], kind="stable")[:_SAMPLE_SIZE]]
        if counts[unknown].sum() > min_uses:
            tokens = unpack_tokens(select_tokens(packed_tokens, unknown))
            indices = _find_variants(vocabulary, tokens)
            if len(indices) >= _MIN_VARIANT_COUNT and counts[unknown[indices]].sum() > min_uses:
                return [tokens[index] for index in indices]
    return []


def _has_variants(vocabulary: Vocabulary) -> bool:
    rows = np.argsort(-vocabulary.counts)[:_SAMPLE_SIZE]
    indices = _find_variants(vocabulary, [vocabulary.words[row] for row in rows])
    return len(indices) > _MAX_MODEL_FRACTION * len(rows)


def _find_variants(vocabulary: Vocabulary, tokens: Sequence[Token]) -> list[int]:
    """Return the indices of the tokens that normalization would turn into another known word."""
    normalized = {}
    for index, token in enumerate(tokens):
        if isinstance(token, str) and not (token.isalnum() and token.islower()):
            word = _EDGE_PUNCTUATION.sub("", normalize_text(token, "words"))
            if word and word != token:
                normalized[index] = word
    rows = vocabulary.get_rows(hash_tokens(pack_tokens(normalized.values()), TERMINATOR))
    return [index for index, row in zip(normalized, rows, strict=True) if row >= 0]
