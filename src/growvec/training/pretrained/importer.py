"""Create a model from pretrained vectors, inferring the counts and the tokenizer if necessary."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray

from growvec.errors import SettingsError, VectorFileError
from growvec.linalg import Rows, Vectors, compute_norms, compute_spearman, normalize_rows
from growvec.settings import Settings
from growvec.storage.schema import PretrainedMetadata, create_pretrained_arrays
from growvec.tokens import Token, Tokenizer, pack_tokens
from growvec.training.components.anchors import AnchorTable
from growvec.training.heuristics import PRETRAINED
from growvec.training.state import ModelState
from growvec.vocabulary.vocabulary import Vocabulary

_MIN_MEAN_NORM, _MAX_MEAN_NORM = 1e-12, 1e12
_FREQUENT_WORD_COUNT = 10_000
_PRINCIPAL_AXIS_COUNT = 16
_MIN_ESTIMATED_COUNT = 5
_MIN_SORTED_WORDS = 20
_MIN_SORTED_CORRELATION = 0.9
_WORD_PATTERN = regex.compile(r"(?:[\p{L}\p{M}\p{N}_]|(?<=\w)'(?=\w)|(?<=\d)[.,](?=\d))+")
_MAX_SPLIT_FRACTION = 0.1
"""Prose has some punctuation and hyphens among its most frequent tokens. IDs have more."""
_MAX_UPPERCASE_FRACTION = 0.01
"""A lowercase vocabulary may still contain a few uppercase words, such as UNK."""

_log = logging.getLogger("growvec")


def import_state(
    words: Sequence[Token],
    counts: NDArray[np.int64] | None,
    vector_size: int,
    chunks: Iterable[tuple[slice, Vectors]],
    leeway: float,
    options: dict[str, Any],
) -> ModelState:
    """Copy the vectors in `chunks`, which avoids a third full copy in memory."""
    settings = Settings.from_options({"vector_size": vector_size} | options)
    _validate_import(len(words), vector_size, leeway, settings)
    counts = _estimate_counts(words) if counts is None else counts.clip(1)
    frequent_rows = _select_frequent_rows(counts)
    tokenizer, is_cased = _infer_tokenizer(words, frequent_rows, options.get("tokenizer"))
    options = options | {"vector_size": vector_size, "tokenizer": tokenizer}
    state = ModelState(Settings.from_options(options))
    arrays: dict[str, NDArray[Any]] = {
        "words": np.frombuffer(pack_tokens(words), np.uint8),
        "counts": counts,
        "debts": np.zeros_like(counts),
    }
    arrays = state.vocabulary.get_arrays() | arrays
    state.vocabulary = Vocabulary(settings.min_count, settings.max_final_vocab, arrays)
    state.replay_buffer.word_count = len(words)

    state.inputs.resize(len(words))
    state.outputs.resize(len(words))
    norms = np.empty(len(words))
    for rows, vectors in chunks:
        state.vectors[rows] = vectors
        norms[rows] = np.linalg.norm(vectors.astype(float), axis=1)
    mean_norm = _compute_mean_norm(norms, counts)
    input_scale = PRETRAINED.target_element_rms * vector_size**0.5 / mean_norm
    metadata = PretrainedMetadata(input_scale, leeway, is_cased)
    anchor_arrays = create_pretrained_arrays(len(words), vector_size, metadata, mean_norm)
    state.anchors = AnchorTable(anchor_arrays, state.weights.get_vectors)
    get_positions = partial(_compute_similarity_positions, state.vectors, frequent_rows)
    state.objective.initialize_structure(counts, get_positions, state.create_rng("noise"))
    return state


def _validate_import(word_count: int, vector_size: int, leeway: float, settings: Settings) -> None:
    if not word_count:
        raise VectorFileError("there are no vectors to import")
    if settings.vector_size != vector_size:
        raise SettingsError(
            f"the vectors have {vector_size} dimensions: omit vector_size={settings.vector_size}"
        )
    if word_count > (settings.max_final_vocab or word_count):
        raise SettingsError(
            f"{word_count:,} words exceed max_final_vocab={settings.max_final_vocab}: "
            "increase it, or pass limit"
        )
    if not isinstance(leeway, Real) or not 0 <= leeway <= 2:
        raise SettingsError(f"leeway must be a cosine distance from 0 to 2, not {leeway!r}")


def _compute_mean_norm(norms: NDArray[np.float64], counts: NDArray[np.int64]) -> float:
    """Weight each word by √count, its approximate frequency in training after subsampling."""
    mean_norm = float(np.average(norms, weights=np.sqrt(counts)))
    if not _MIN_MEAN_NORM < mean_norm < _MAX_MEAN_NORM:
        raise VectorFileError(
            f"the vectors' mean norm is {mean_norm:.3g}, "
            f"but training requires {_MIN_MEAN_NORM:g} to {_MAX_MEAN_NORM:g}"
        )
    return mean_norm


def _compute_similarity_positions(vectors: Vectors, frequent_rows: Rows) -> NDArray[np.float64]:
    """Return each word's position among the leaves of a k-d tree over the principal axes.

    A node of the softmax tree can be trained only if a hyperplane roughly separates its subtrees.
    """
    from scipy.spatial import KDTree  # Only hierarchical softmax needs it, and it imports slowly.

    samples = normalize_rows(vectors[frequent_rows])
    samples -= samples.mean(axis=0)
    axes = np.linalg.eigh(samples.T @ samples)[1][:, -_PRINCIPAL_AXIS_COUNT:]
    leaves = KDTree(vectors @ axes / compute_norms(vectors)[:, None], leafsize=4).indices
    return np.argsort(leaves).astype(np.float64)


def has_uppercase(word: Token) -> bool:
    return isinstance(word, str) and word != word.lower()


def _infer_tokenizer(
    words: Sequence[Token], frequent_rows: Rows, requested: Tokenizer | None
) -> tuple[Tokenizer, bool]:
    """Return the tokenizer that reproduces `words`, and whether they are cased."""
    split_rows = [row for row in frequent_rows if not _WORD_PATTERN.fullmatch(str(words[row]))]
    cased_words = [
        word for word in words if has_uppercase(word) and _WORD_PATTERN.fullmatch(str(word))
    ]
    is_cased = len(cased_words) > _MAX_UPPERCASE_FRACTION * len(words)
    inferred: Tokenizer = "cased" if is_cased else "words"
    if len(split_rows) > _MAX_SPLIT_FRACTION * len(frequent_rows):
        inferred = "whitespace"
    tokenizer = requested or inferred
    if tokenizer == "words" and cased_words:
        _log.warning(
            "text will be lower-cased, so it will never use %s imported words such as %r; "
            "--tokenizer cased preserves case",
            f"{len(cased_words):,}",
            cased_words[0],
        )
    return tokenizer, is_cased and tokenizer != "words"


def _select_frequent_rows(counts: NDArray[np.int64]) -> Rows:
    """Return the rows with the highest counts, or evenly spaced rows if all counts are equal."""
    if counts.min() == counts.max():
        return _sample_rows(len(counts))
    return np.argsort(-counts, kind="stable")[:_FREQUENT_WORD_COUNT]


def _sample_rows(row_count: int) -> Rows:
    return np.arange(0, row_count, 1 + (row_count - 1) // _FREQUENT_WORD_COUNT)


def _estimate_counts(words: Sequence[Token]) -> NDArray[np.int64]:
    if not _is_alphabetical(words):
        return estimate_zipf_counts(len(words))
    _log.warning(
        "the words are in alphabetical order, so their frequencies are unknown and all start "
        "with the count %d; pass --counts to use the real counts",
        _MIN_ESTIMATED_COUNT,
    )
    return np.full(len(words), _MIN_ESTIMATED_COUNT, np.int64)


def _is_alphabetical(words: Sequence[Token]) -> bool:
    """Use a rank correlation, because collations differ on punctuation and accents.

    GloVe sorts only the words of equal count alphabetically. Each such group spans the alphabet,
    so the correlation stays low: about the sum of the groups' squared fractions.
    """
    if len(words) < _MIN_SORTED_WORDS:
        return False
    sample = np.array([str(words[row]) for row in _sample_rows(len(words))], object)
    folded = np.array([word.casefold() for word in sample], object)
    indices = np.arange(len(sample))
    correlations = (compute_spearman(keys, indices, indices) for keys in (sample, folded))
    return any(abs(correlation) > _MIN_SORTED_CORRELATION for correlation in correlations)


def estimate_zipf_counts(word_count: int) -> NDArray[np.int64]:
    """Apply Zipf's law, steeper beyond the core vocabulary, down to word2vec's default minimum."""
    ranks = np.arange(1.0, word_count + 1)
    rarity = ranks * (1 + ranks / 8000) ** 0.7
    counts: NDArray[np.float64] = np.rint(_MIN_ESTIMATED_COUNT * rarity[-1] / rarity)
    return counts.astype(np.int64)
