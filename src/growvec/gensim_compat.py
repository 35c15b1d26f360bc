"""The adapter for gensim's options, attributes, callbacks and vectors. It never imports gensim."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from growvec.callbacks import Epoch
from growvec.errors import SettingsError

_CALLBACK_METHODS = ("on_train_begin", "on_epoch_begin", "on_epoch_end", "on_train_end")

_IGNORED_OPTIONS = {
    *("total_examples", "total_words", "word_count", "queue_factor", "report_delay"),
    *("progress_per", "keep_raw_vocab", "batch_words", "sorted_vocab", "comment"),
}
"""gensim's options for scheduling and bookkeeping. They change no vector."""
_RENAMED_OPTIONS = {"size": "write vector_size", "iter": "write epochs"}
_UNSUPPORTED_OPTIONS = {
    "max_vocab_size": "counting is bounded already; to cap the vocabulary, write max_final_vocab",
    "trim_rule": "filter the tokens first, or call model.remove(words)",
    "hashfxn": "omit it, since seed alone determines the random numbers",
    "null_word": "omit it",
    "start_alpha": "pass alpha to Word2Vec, or omit it for an adaptive optimizer",
    "end_alpha": "pass min_alpha to Word2Vec, or omit it for an adaptive optimizer",
}
"""Accepted only with a false value, such as gensim's default None or 0, which has no effect."""
_OPTION_ADVICE = _RENAMED_OPTIONS | _UNSUPPORTED_OPTIONS

READ_ONLY_ADVICE = (
    "vectors are read-only, so write KeyedVectors(words, None, array) with all of them"
)
_OUTPUT_LAYER_ADVICE = "the output layer is not public; model.loss(text) measures its predictions"
_BUILD_VOCAB_ADVICE = "write model.build_vocab(text)"
_ATTRIBUTE_ADVICE = {
    "vocab": "write wv.key_to_index, wv.index_to_key or wv.get_count(word)",
    "index2word": "write wv.index_to_key",
    "syn0": "write wv.vectors",
    "init_sims": "omit the call; wv.get_normed_vectors() gives unit vectors",
    "fill_norms": "omit the call, since queries are never stale",
    "has_index_for": "write `word in wv`",
    "word_vec": "write wv.get_vector(word)",
    "save": "write model.save(path), which KeyedVectors.load reads, or wv.export(path)",
    "intersect_word2vec_format": "write Word2Vec.from_vectors(path)",
    "vectors_lockf": "write model.update(text, freeze=True)",
    "build_vocab_from_freq": _BUILD_VOCAB_ADVICE,
    "scan_vocab": _BUILD_VOCAB_ADVICE,
    "prepare_vocab": _BUILD_VOCAB_ADVICE,
    "prepare_weights": _BUILD_VOCAB_ADVICE,
    "init_weights": _BUILD_VOCAB_ADVICE,
    "update_weights": "write model.build_vocab(text, update=True)",
    "reset_from": "write Word2Vec.from_vectors(other.wv), or copy.deepcopy(other)",
    "estimate_memory": "the two layers take about 8 * len(model.wv) * vector_size bytes",
    "layer1_size": "write model.vector_size",
    "wv": "this object is the KeyedVectors, so omit .wv",
    "norms": "write numpy.linalg.norm(wv.vectors, axis=1)",
    "vectors_norm": "write wv.get_normed_vectors()",
    "expandos": "write wv.counts",
    "vectors_for_all": "write KeyedVectors(words, None, wv[words]) with the known words",
    "unit_normalize_all": "write KeyedVectors(list(wv), wv.counts, wv.get_normed_vectors())",
    "sort_by_descending_frequency": "indices are stable, so write wv.get_frequent_keys()",
    "set_vecattr": "keep attributes in a dict, or write KeyedVectors(words, counts, array)",
    "cosine_similarities": "write 1 - wv.distances(vector, words)",
    "rank_by_centrality": "sort the words by wv.distances(wv.get_mean_vector(words), words)",
    "relative_cosine_similarity": (
        "divide wv.similarity(a, b) by the sum of the cosines in wv.most_similar(a)"
    ),
    "similarity_unseen_docs": "write wv.n_similarity(words1, words2)",
    "resize_vectors": READ_ONLY_ADVICE,
    "score": "write model.loss(text)",
    "add_vector": READ_ONLY_ADVICE,
    "add_vectors": READ_ONLY_ADVICE,
    "words_closer_than": "write wv.closer_than(key1, key2)",
    "wmdistance": "write 1 - wv.n_similarity(words1, words2), or load an export in gensim",
    "predict_output_word": "approximate it with wv.most_similar(context, ignore_missing=True)",
    "syn1": _OUTPUT_LAYER_ADVICE,
    "syn1neg": _OUTPUT_LAYER_ADVICE,
}


def filter_gensim_options(options: dict[str, Any]) -> dict[str, Any]:
    """Drop gensim's options that have no effect, and reject those that would change the result."""
    for name, value in options.items():
        if name in _RENAMED_OPTIONS or (name in _UNSUPPORTED_OPTIONS and value):
            raise SettingsError(f"there is no option {name!r}: {_OPTION_ADVICE[name]}")
    ignored = _IGNORED_OPTIONS | _UNSUPPORTED_OPTIONS.keys()
    return {name: value for name, value in options.items() if name not in ignored}


def reject_model_options(method_name: str, options: dict[str, Any]) -> None:
    for name in filter_gensim_options(options):
        raise SettingsError(f"{method_name} has no option {name!r}; pass model options to Word2Vec")


def check_save_arguments(
    path: object,
    separately: object = None,
    sep_limit: object = None,
    ignore: Collection[str] = (),
    pickle_protocol: object = None,
) -> None:
    """A model file is not a pickle, so only `ignore` could have changed what is loaded."""
    if not isinstance(path, str | os.PathLike):
        raise SettingsError(
            f"path must be a str or a Path, not {type(path).__name__}: "
            "write model.save(file.name), or pickle.dump(model, file)"
        )
    if ignore:
        raise SettingsError(
            f"save cannot omit attributes, got ignore={ignore!r}: write model.save(path), or "
            "model.wv.export(path) for the vectors alone"
        )


def create_attribute_error(class_name: str, name: str, advice: str | None = None) -> AttributeError:
    """Return the error for a missing attribute, with `advice` unless gensim's name has its own."""
    advice = _ATTRIBUTE_ADVICE.get(name) or _OPTION_ADVICE.get(name) or advice
    suffix = f": {advice}" if advice else ""
    return AttributeError(f"{class_name!r} object has no attribute {name!r}{suffix}")


def create_assignment_error(name: str) -> AttributeError:
    """Return the error for an assignment to the attribute `name` of a `KeyedVectors`."""
    advice = _ATTRIBUTE_ADVICE.get(
        name, "write KeyedVectors(words, counts, array), and Word2Vec.from_vectors to train it"
    )
    return AttributeError(f"cannot assign {name!r}, because KeyedVectors is read-only: {advice}")


def convert_keyed_vectors(source: Any) -> tuple[Any, Any, Any]:
    """Return the words, the counts or None, and the vectors of gensim's `KeyedVectors`."""
    counts = getattr(source, "expandos", {}).get("count")
    # For a file without counts, gensim generates counts that decrease by 1 from word to word.
    if counts is not None and (np.diff(counts) == -1).all():
        counts = None
    return source.index_to_key, counts, source.vectors


class UserCallbacks:
    """Functions of the model and the `Epoch`, and objects with any of gensim's four methods."""

    def __init__(self, callbacks: Iterable[Any] = (), compute_loss: bool = False) -> None:
        if not isinstance(callbacks, Iterable):
            raise SettingsError(f"callbacks must be a list, not {callbacks!r}")
        self._callbacks = list(callbacks)
        self.functions = [
            callback
            for callback in self._callbacks
            if not any(hasattr(callback, name) for name in _CALLBACK_METHODS)
        ]
        if not all(map(callable, self.functions)):
            raise SettingsError("a callback is a function, or has a method such as on_epoch_end")
        self.is_enabled = bool(self._callbacks or compute_loss)
        self.total_loss: float | None = None
        """The sum over the epochs so far, or None before training begins."""

    def call_methods(self, model: object, *method_names: str) -> None:
        for name in method_names:
            for callback in self._callbacks:
                if method := getattr(callback, name, None):
                    method(model)


class CallbackAdapter(NamedTuple):
    """The `TrainingCallback` that calls `callbacks`, each time inside `pause_training`."""

    callbacks: UserCallbacks
    model: object
    epoch_count: int
    pause_training: Callable[[], AbstractContextManager[None]]

    def on_training_begin(self) -> None:
        with self.pause_training():
            self.callbacks.total_loss = self.callbacks.total_loss or 0.0
            self.callbacks.call_methods(self.model, "on_train_begin", "on_epoch_begin")

    def on_epoch_end(self, epoch: Epoch) -> None:
        with self.pause_training():
            self.callbacks.total_loss = (self.callbacks.total_loss or 0) + epoch.total_loss
            for function in self.callbacks.functions:
                function(self.model, epoch)
            next_method = "on_epoch_begin" if epoch.number < self.epoch_count else "on_train_end"
            self.callbacks.call_methods(self.model, "on_epoch_end", next_method)
