"""`KeyedVectors`, the public API over a `VectorSnapshot`.

A model replaces the snapshot of its `wv` while other threads query it. Each public method
therefore reads `self._snapshot` once, and never mixes two vocabularies.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn, Self, Unpack

import numpy as np
from numpy.typing import DTypeLike, NDArray

from growvec.errors import ModelFileError, SettingsError, VectorFileError
from growvec.gensim_compat import (
    READ_ONLY_ADVICE,
    convert_keyed_vectors,
    create_assignment_error,
    create_attribute_error,
)
from growvec.linalg import Vectors, compute_cosines, normalize_rows
from growvec.storage.files import PathLike, is_same_file
from growvec.storage.provenance import Provenance
from growvec.storage.tensor_file import has_tensor_file_prefix
from growvec.tokens import Token, Tokenizer
from growvec.vectors import exporters, importers
from growvec.vectors.datasets import read_analogies, read_pairs
from growvec.vectors.exporters import ExportFormat, VectorChanges
from growvec.vectors.queries import (
    CandidateFilters,
    Neighbors,
    Term,
    Terms,
    TermWeights,
    compute_distances,
    compute_mean_vector,
    compute_similarity,
    list_terms,
    parse_query,
    search_batch,
    search_cosine,
    search_cosmul,
    select_candidates,
)
from growvec.vectors.scoring import DEFAULT_RESTRICT_VOCAB, AnalogyMethod, Evaluator
from growvec.vectors.snapshot import VectorSnapshot, is_single_key
from growvec.vectors.validation import convert_arrays, validate_integer, validate_tokenizer_name

_ANALOGY_METHODS: dict[str, AnalogyMethod] = {
    "most_similar": "3CosAdd",
    "most_similar_cosmul": "3CosMul",
}


class KeyedVectors:
    """Read-only word vectors from a model, a file or an array. The arguments are copied.

    Parameters
    ----------
    words
        Unique strings or integers.
    counts
        One non-negative integer per word, or None.
    rows
        Finite values of shape (len(words), vector_size).
    tokenizer
        The tokenizer whose normalization applies to lookups, or None.

    Raises
    ------
    SettingsError
        From the constructor and every method, if an argument is invalid.
    UnknownWordError
        A `KeyError`, from every method that takes a word and does not skip unknown words.
    """

    _repair_counts = importers.RepairCounts()

    def __init__(
        self,
        words: Sequence[Token] = (),
        counts: NDArray[np.int64] | None = None,
        rows: Vectors | None = None,
        tokenizer: Tokenizer | None = None,
        **gensim_options: object,
    ) -> None:
        if rows is None or gensim_options:
            raise SettingsError(f"KeyedVectors requires words and rows: {READ_ONLY_ADVICE}")
        validate_tokenizer_name(tokenizer)
        arrays = convert_arrays(words, counts, rows, copy_rows=True)
        self._snapshot = VectorSnapshot(*arrays, tokenizer)

    @classmethod
    def from_snapshot(cls, snapshot: VectorSnapshot) -> Self:
        """Wrap `snapshot` without copying it. For use inside growvec."""
        instance = cls.__new__(cls)
        instance._snapshot = snapshot
        return instance

    def __getstate__(self) -> dict[str, Any]:
        """Make copies and pickles independent of the model's later updates."""
        return vars(self) | {"_snapshot": self._snapshot.detach_from_model()}

    def __getattr__(self, name: str) -> Any:
        raise create_attribute_error("KeyedVectors", name)

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise create_assignment_error(name)
        super().__setattr__(name, value)

    def __setitem__(self, word: object, vector: object) -> NoReturn:
        raise TypeError(READ_ONLY_ADVICE)

    def __getitem__(self, words: Token | Iterable[Token]) -> Vectors:
        if is_single_key(words):
            return self._snapshot.get_vector(words)
        return self._snapshot.get_vectors(words)

    def __contains__(self, word: object) -> bool:
        return word in self._snapshot

    def __len__(self) -> int:
        return len(self._snapshot)

    def __iter__(self) -> Iterator[Token]:
        return iter(self._snapshot.words)

    def __repr__(self) -> str:
        word_count, vector_size = self._snapshot.vectors.shape
        return f"{type(self).__name__}({word_count:,} words, {vector_size} dimensions)"

    @property
    def index_to_key(self) -> list[Token]:
        """The words in index order. Mutating the list does not affect this object."""
        return self._snapshot.get_public_words()

    @property
    def key_to_index(self) -> dict[Token, int]:
        """Each word's index. Mutating the dict does not affect this object."""
        return self._snapshot.get_public_indices()

    @property
    def vectors(self) -> Vectors:
        """A read-only array in index order, which later updates do not change."""
        return self._snapshot.get_public_vectors()

    @property
    def counts(self) -> NDArray[np.int64] | None:
        """A copy of the counts in index order, or None if the source has none."""
        return self._snapshot.copy_counts()

    @property
    def has_counts(self) -> bool:
        """Whether the source has word counts."""
        return self._snapshot.counts is not None

    @property
    def vector_size(self) -> int:
        """The number of dimensions."""
        return self._snapshot.vector_size

    @property
    def tokenizer(self) -> Tokenizer | None:
        """The tokenizer whose normalization applies to lookups, or None."""
        return self._snapshot.tokenizer

    @property
    def mended(self) -> importers.RepairCounts:
        """The number of rows of each kind that `load_word2vec_format` repaired."""
        return self._repair_counts

    def get_vector(self, key: Token, norm: bool = False) -> Vectors:
        """Return a copy of the vector of `key`, scaled to unit norm if `norm` is true."""
        return self._snapshot.get_vector(key, norm)

    def get_normed_vectors(self) -> Vectors:
        """Return all vectors scaled to unit norm, in index order."""
        return normalize_rows(self._snapshot.vectors)

    def get_frequent_keys(self, count: int | None = None) -> list[Token]:
        """Return the `count` most frequent words, or all words, by descending count."""
        return self._snapshot.get_frequent_keys(count)

    def get_key(self, word: Token) -> Token:
        """Return the vocabulary entry that `word` matches."""
        return self._snapshot.get_key(word)

    def get_index(self, key: Token, default: int | None = None) -> int:
        """Return the index of `key`, or `default` if that is set and `key` is unknown."""
        snapshot = self._snapshot
        return default if default is not None and key not in snapshot else snapshot.get_row(key)

    def get_count(self, key: Token) -> int:
        """Return the count of `key`. Raise `SettingsError` unless `has_counts` is true."""
        return self._snapshot.get_count(key)

    def get_vecattr(self, key: Token, attr: str) -> int:
        """Return `get_count(key)`. Raise `SettingsError` unless `attr` is "count"."""
        if attr != "count":
            raise SettingsError(f"attr must be 'count', got {attr!r}")
        return self.get_count(key)

    def similarity(self, w1: Token, w2: Token) -> float:
        """Return the cosine between the words `w1` and `w2`."""
        return compute_similarity(self._snapshot, w1, w2)

    def distance(self, w1: Token, w2: Token) -> float:
        """Return `1 - similarity(w1, w2)`."""
        return 1 - self.similarity(w1, w2)

    def distances(self, word_or_vector: Term, other_words: Iterable[Token] = ()) -> Vectors:
        """Return the cosine distances from `word_or_vector` to `other_words`, or to all words."""
        return compute_distances(self._snapshot, word_or_vector, other_words)

    def closer_than(self, key1: Token, key2: Token) -> list[Token]:
        """Return the words that are closer to `key1` than `key2` is, in index order."""
        snapshot = self._snapshot
        distances = compute_distances(snapshot, key1)
        query_row = snapshot.get_row(key1)
        rows = np.flatnonzero(distances < distances[snapshot.get_row(key2)])
        return [snapshot.get_word(row) for row in rows.tolist() if row != query_row]

    def rank(self, key1: Token, key2: Token) -> int:
        """Return the 1-based rank of `key2` among the neighbors of `key1`."""
        return len(self.closer_than(key1, key2)) + 1

    def most_similar_to_given(self, key1: Token, keys_list: Iterable[Token]) -> Token:
        """Return the word in `keys_list` with the highest cosine to `key1`."""
        snapshot = self._snapshot
        keys: list[Token] = list_terms(snapshot, "keys_list", keys_list)
        if not keys:
            raise SettingsError("keys_list must contain at least one word")
        return max(keys, key=lambda key: compute_similarity(snapshot, key1, key))

    def n_similarity(self, ws1: Iterable[Token], ws2: Iterable[Token]) -> float:
        """Return the cosine between the means of `ws1` and `ws2`, skipping unknown words."""
        snapshot = self._snapshot
        first = compute_mean_vector(snapshot, list_terms(snapshot, "ws1", ws1), normalize=False)
        second = compute_mean_vector(snapshot, list_terms(snapshot, "ws2", ws2), normalize=False)
        return float(compute_cosines(first, second))

    def doesnt_match(self, words: Iterable[Token]) -> Token:
        """Return the word in `words` that is farthest from their mean, skipping unknown words."""
        snapshot = self._snapshot
        known = [word for word in list_terms(snapshot, "words", words) if word in snapshot]
        if not known:
            raise SettingsError("words must contain at least one known word")
        cosines = compute_cosines(snapshot.get_vectors(known), compute_mean_vector(snapshot, known))
        outlier: Token = known[int(cosines.argmin())]
        return outlier

    def get_mean_vector(
        self,
        keys: Iterable[Term],
        weights: TermWeights = None,
        pre_normalize: bool = True,
        post_normalize: bool = False,
        ignore_missing: bool = True,
    ) -> Vectors:
        """Return the weighted mean of words and vectors.

        Parameters
        ----------
        keys, weights
            The words or vectors, and one weight for each (1 by default).
        pre_normalize, post_normalize
            Whether to scale each word's vector, and the mean, to unit norm.
        ignore_missing
            Whether to skip unknown words.
        """
        snapshot = self._snapshot
        terms = list_terms(snapshot, "keys", keys)
        mean = compute_mean_vector(snapshot, terms, weights, pre_normalize, ignore_missing)
        return normalize_rows(mean) if post_normalize else mean

    def most_similar(
        self,
        positive: Terms = None,
        negative: Terms = None,
        topn: int | None = 10,
        clip_start: int = 0,
        clip_end: int | None = None,
        restrict_vocab: int | None = None,
        *,
        ignore_missing: bool = False,
        **filters: Unpack[CandidateFilters],
    ) -> Any:
        """Find the words nearest to the sum of `positive` minus the sum of `negative`.

        Parameters
        ----------
        positive, negative
            Terms, each a word, a vector, or a pair of either and a weight.
        topn
            The number of results.
        clip_start, clip_end, restrict_vocab
            The range of frequency ranks to search. `restrict_vocab` overrides the other two.
        ignore_missing
            Whether to skip unknown words in the query.
        **filters
            `min_count`, the minimum count of a result, and `exclude`, words to omit.

        Returns
        -------
        list or ndarray
            (word, cosine) pairs by descending cosine, without the query's words. If `topn` is
            None, every candidate's cosine in index order.
        """
        snapshot = self._snapshot
        query = parse_query(snapshot, positive, negative, ignore_missing)
        rows = select_candidates(snapshot, topn, restrict_vocab, clip_start, clip_end, **filters)
        return search_cosine(snapshot, query, rows, topn)

    def most_similar_batch(
        self,
        queries: Iterable[Terms],
        topn: int = 10,
        restrict_vocab: int | None = None,
        *,
        ignore_missing: bool = False,
        **filters: Unpack[CandidateFilters],
    ) -> list[Neighbors]:
        """Return `most_similar(query, ...)` for each of `queries`, sharing scans of the vectors.

        `topn`, `restrict_vocab`, `ignore_missing` and `filters` apply to every query.
        """
        snapshot = self._snapshot
        queries = list_terms(snapshot, "queries", queries)
        parsed = [parse_query(snapshot, terms, None, ignore_missing) for terms in queries]
        rows = select_candidates(snapshot, topn, restrict_vocab, **filters)
        return search_batch(snapshot, parsed, rows, topn)

    def most_similar_cosmul(
        self,
        positive: Terms = None,
        negative: Terms = None,
        topn: int | None = 10,
        restrict_vocab: int | None = None,
        *,
        ignore_missing: bool = False,
        **filters: Unpack[CandidateFilters],
    ) -> Any:
        """Return the (word, score) pairs by 3CosMul, which uses only the sign of each weight.

        `positive`, `negative`, `topn` and the other parameters are as in `most_similar`.
        """
        snapshot = self._snapshot
        query = parse_query(snapshot, positive, negative, ignore_missing)
        rows = select_candidates(snapshot, topn, restrict_vocab, **filters)
        return search_cosmul(snapshot, query, rows, topn)

    def similar_by_key(
        self,
        key: Token,
        topn: int | None = 10,
        restrict_vocab: int | None = None,
        **filters: Unpack[CandidateFilters],
    ) -> Any:
        """Return `most_similar([key])` with the same `topn`, `restrict_vocab` and `filters`."""
        return self.most_similar([key], topn=topn, restrict_vocab=restrict_vocab, **filters)

    def similar_by_word(self, word: Token, *arguments: Any, **options: Any) -> Any:
        """Return `similar_by_key(word, *arguments, **options)`."""
        return self.similar_by_key(word, *arguments, **options)

    def similar_by_vector(self, vector: Vectors, *arguments: Any, **options: Any) -> Any:
        """Return the neighbors of `vector`. The other parameters are as in `similar_by_key`."""
        term: Any = np.asarray(vector, np.float32)
        return self.similar_by_key(term, *arguments, **options)

    @classmethod
    def load(cls, path: PathLike, mmap: str | None = None) -> Self:
        """Read the vectors of the model file `path`, or memory-map them if `mmap` is "r".

        Raises
        ------
        ModelFileError
            If the file is unreadable or is not a valid model.
        """
        return cls.from_snapshot(importers.read_model_snapshot(path, is_mapped=bool(mmap)))

    @classmethod
    def load_word2vec_format(
        cls,
        fname: PathLike,
        fvocab: PathLike | None = None,
        binary: bool | None = None,
        encoding: str = "utf8",
        unicode_errors: str = "strict",
        limit: int | None = None,
        datatype: DTypeLike = np.float32,
        no_header: bool = False,
    ) -> Self:
        """Read a file in word2vec's text or binary format, GloVe's format or fastText's .vec.

        Parameters
        ----------
        fname, fvocab
            The vectors file, and an optional file with a word and its count on each line.
        binary, no_header
            Override the format, which is otherwise detected from the content.
        encoding, unicode_errors
            The encoding of the words, and the codec's error handler.
        limit
            The maximum number of rows to read.
        datatype
            Must be float32.

        Raises
        ------
        VectorFileError
            If a file is unreadable or malformed.
        """
        if np.dtype(datatype) != np.float32:
            raise SettingsError(f"datatype must be float32, got {np.dtype(datatype)}")
        words, vectors, repair_counts = importers.read_vectors(
            fname, binary, encoding, unicode_errors, limit, no_header
        )
        counts = importers.read_counts(fvocab, words, encoding, unicode_errors) if fvocab else None
        provenance = Provenance.from_files([fname, fvocab])
        loaded = cls.from_snapshot(VectorSnapshot([*words], counts, vectors, None, provenance))
        loaded._repair_counts = repair_counts
        return loaded

    @classmethod
    def load_any(cls, path: PathLike, encoding: str = "utf8") -> Self:
        """Return the vectors in `path`, a model file or a vectors file in `encoding`.

        The exceptions are those of `load` and of `load_word2vec_format`.
        """
        if has_tensor_file_prefix(path):
            return cls.load(path)
        return cls.load_word2vec_format(path, encoding=encoding)

    def save_word2vec_format(
        self,
        fname: PathLike,
        fvocab: PathLike | None = None,
        binary: bool = False,
        *,
        write_header: bool = True,
        prefix: str = "",
        force: bool = False,
    ) -> None:
        """Write the vectors in word2vec's format. `force` and the exceptions are as in `export`.

        Parameters
        ----------
        fname, fvocab
            The vectors file, and an optional file for the counts.
        binary, write_header
            Whether to use the binary format, and to write the header line, which GloVe omits.
        prefix
            A string to prepend to each word.
        """
        exporters.export_word2vec(
            self._snapshot, fname, fvocab, binary, write_header, prefix, force
        )

    def export(
        self, path: PathLike, format: ExportFormat | None = None, *, force: bool = False
    ) -> None:
        """Write the words and vectors atomically, in index order.

        Parameters
        ----------
        path, format
            The output file and its format. By default the suffix of `path` selects the format.
        force
            Whether to replace a file that is not an earlier export of the same kind.

        Raises
        ------
        ModelFileError
            If the format cannot represent a word, or `path` cannot be written or replaced.
        """
        exporters.export_snapshot(self._snapshot, path, format, force)

    def changes_since(self, old: "PathLike | KeyedVectors") -> VectorChanges:
        """Return the words (added, moved, removed) since `old`, a `KeyedVectors` or a file.

        Raise `SettingsError` if `old` is this object or has another `vector_size`.
        """
        return exporters.compute_changes(*self._get_snapshot_pair(old))

    def export_changes(
        self,
        path: PathLike,
        since: "PathLike | KeyedVectors",
        format: ExportFormat | None = None,
        *,
        force: bool = False,
    ) -> VectorChanges:
        """Write the added, then the moved words. `path`, `format` and `force` are as in `export`.

        Return `changes_since(since)`. Raise `ModelFileError` if `path` is the file `since`.
        """
        if not isinstance(since, KeyedVectors) and is_same_file(Path(path), Path(since)):
            raise ModelFileError(f"{path} contains the older vectors: pass a different path")
        return exporters.export_changes(*self._get_snapshot_pair(since), path, format, force)

    def _get_snapshot_pair(
        self, old: "PathLike | KeyedVectors"
    ) -> tuple[VectorSnapshot, VectorSnapshot]:
        if old is self:
            raise SettingsError(
                "a model's wv follows its updates: compare with a model or an export saved earlier"
            )
        old_vectors = old if isinstance(old, KeyedVectors) else self.load_any(old)
        return old_vectors._snapshot, self._snapshot

    def evaluate_word_pairs(
        self,
        pairs: PathLike,
        delimiter: str | None = None,
        encoding: str = "utf8",
        restrict_vocab: int | None = DEFAULT_RESTRICT_VOCAB,
        case_insensitive: bool = True,
        dummy4unknown: bool = False,
    ) -> tuple[Any, Any, float]:
        """Correlate cosines with the scores of a word similarity test set.

        Parameters
        ----------
        pairs, delimiter, encoding
            The test set file, its delimiter (detected by default) and its encoding.
        restrict_vocab, case_insensitive
            How many of the most frequent words count as known, and whether to ignore case.
        dummy4unknown
            Whether an item with an unknown word scores 0 instead of being skipped.

        Returns
        -------
        tuple
            SciPy's Pearson and Spearman results, and the percentage of pairs with an unknown word.

        Raises
        ------
        EvaluationError
            If the file is malformed, or fewer than two pairs can be scored.
        """
        evaluator = Evaluator(self._snapshot, restrict_vocab, case_insensitive)
        return evaluator.compute_correlations(read_pairs(pairs, encoding, delimiter), dummy4unknown)

    def evaluate_word_analogies(
        self,
        analogies: PathLike,
        restrict_vocab: int | None = DEFAULT_RESTRICT_VOCAB,
        case_insensitive: bool = True,
        dummy4unknown: bool = False,
        similarity_function: str = "most_similar",
        *,
        encoding: str = "utf8",
    ) -> tuple[float, list[dict[str, Any]]]:
        """Score the test set file `analogies`.

        Parameters
        ----------
        restrict_vocab, case_insensitive, dummy4unknown, encoding
            As in `evaluate_word_pairs`.
        similarity_function
            "most_similar" for 3CosAdd, or "most_similar_cosmul" for 3CosMul.

        Returns
        -------
        tuple
            The accuracy, and the correct and incorrect questions of each section and of the total.

        Raises
        ------
        EvaluationError
            If the file is unreadable or malformed.
        """
        if (method := _ANALOGY_METHODS.get(similarity_function)) is None:
            raise SettingsError(
                f"similarity_function must be one of {', '.join(_ANALOGY_METHODS)}, "
                f"got {similarity_function!r}"
            )
        evaluator = Evaluator(self._snapshot, restrict_vocab, case_insensitive)
        dataset = read_analogies(analogies, encoding)
        return evaluator.compute_accuracy(dataset, method, dummy4unknown)


def get_snapshot(wv: KeyedVectors) -> VectorSnapshot:
    return wv._snapshot


def publish_snapshot(wv: KeyedVectors, snapshot: VectorSnapshot) -> None:
    """Make later calls on `wv` use `snapshot`. Calls in progress finish on the previous one."""
    wv._snapshot = snapshot


def resolve_snapshot(
    source: Any, counts_path: PathLike | None, encoding: str, limit: int | None
) -> VectorSnapshot:
    """Return the `limit` most frequent words of a file, or of growvec's or gensim's vectors.

    Of a vectors file, only the first `limit` rows are read. `counts_path` overrides the counts.
    """
    validate_integer("limit", limit, minimum=1)
    snapshot = _read_source(source, encoding, limit)
    if limit and limit < len(snapshot):
        snapshot = snapshot.select_frequent_words(limit)
    return importers.attach_counts(snapshot, counts_path, encoding) if counts_path else snapshot


def _read_source(source: Any, encoding: str, limit: int | None) -> VectorSnapshot:
    if isinstance(source, KeyedVectors):
        return source._snapshot
    if isinstance(source, str | os.PathLike):
        if has_tensor_file_prefix(source):
            return importers.read_model_snapshot(source)
        return KeyedVectors.load_word2vec_format(source, encoding=encoding, limit=limit)._snapshot
    if not hasattr(source, "index_to_key"):
        raise VectorFileError(
            f"vectors must be a path or a KeyedVectors such as model.wv, "
            f"not {type(source).__name__}"
        )
    return VectorSnapshot(*convert_arrays(*convert_keyed_vectors(source), copy_rows=False))
