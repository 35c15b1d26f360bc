"""`Word2Vec`, the public API for training. The stages of an update are in `training/update.py`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, Self

from growvec import gensim_compat
from growvec.callbacks import ProgressCallback, ignore_progress
from growvec.concurrency import allow_immediate_interrupt
from growvec.corpus.source import Source
from growvec.errors import SettingsError
from growvec.gensim_compat import CallbackAdapter, UserCallbacks
from growvec.settings import DEFAULT_LEEWAY, Settings, TreePolicy
from growvec.storage.atomic import check_writable
from growvec.storage.files import PathLike, resolve_path
from growvec.storage.locks import lock_file
from growvec.storage.model_file import (
    ConflictDetector,
    ModelFile,
    create_damaged_file_error,
    read_model_with_checksum,
    write_export,
)
from growvec.storage.provenance import NO_INPUTS, Provenance
from growvec.storage.tensor_file import MALFORMED_FILE_ERRORS
from growvec.storage.update_log import UpdateRecord
from growvec.storage.write_policy import IN_PLACE_REQUEST
from growvec.tokens import Token, Tokenizer
from growvec.training.backend import create_backend
from growvec.training.checkpoint import delete_checkpoint, is_checkpoint_obsolete
from growvec.training.executor import Executor, LocalExecutor
from growvec.training.options import UpdateOptions, resolve_source
from growvec.training.passes import compute_held_out_loss
from growvec.training.pretrained.importer import import_state
from growvec.training.report import Report
from growvec.training.state import ModelState, load_state
from growvec.training.update import UpdateFunction, build_vocabulary, run_update, train_known_words
from growvec.training.validation import validate_first_report
from growvec.vectors.keyed_vectors import (
    KeyedVectors,
    get_snapshot,
    publish_snapshot,
    resolve_snapshot,
)
from growvec.vectors.snapshot import VectorSnapshot

_MUTABLE_SETTINGS = ("epochs", "workers", "half_life", "replay_memory", "replay_ratio")


class Word2Vec:
    """A word2vec model that can be updated with more text. Its vectors are in `wv`.

    Parameters
    ----------
    sentences
        A file, a directory, a list of `Path`s, a `Corpus` or an iterable of token lists. Without
        it, the model is empty until its first `update`.
    corpus_file, compute_loss
        As in `train`.
    callbacks, ray, replicas, progress
        As in `update`, for the first training.
    **options
        The fields of `Settings`, which can be read back as attributes.

    Raises
    ------
    SettingsError, CorpusError
        If an option is invalid, or the corpus is unreadable or has no word at `min_count`.
    """

    __slots__ = ("__weakref__", "_callbacks", "_checkpoints", "_conflict_detector", "_state", "wv")
    wv: KeyedVectors

    def __init__(
        self,
        sentences: Source | None = None,
        *,
        corpus_file: Source | None = None,
        callbacks: Iterable[Any] = (),
        compute_loss: bool = False,
        ray: bool | str = False,
        replicas: int | None = None,
        progress: ProgressCallback = ignore_progress,
        **options: Any,
    ) -> None:
        settings = Settings.from_options(gensim_compat.filter_gensim_options(options))
        self._set_state(ModelState(settings))
        self._callbacks = UserCallbacks(callbacks, compute_loss)
        if sentences is not None or corpus_file is not None:
            source, update_options = resolve_source(sentences, corpus_file, settings)
            update_options = update_options._replace(progress=progress)
            with allow_immediate_interrupt():
                executor = self._create_executor(ray, replicas)
                report = self._apply_update(run_update, source, update_options, executor)
                validate_first_report(report, self.min_count)
        elif ray is not False or replicas is not None:
            raise SettingsError("ray and replicas apply to one corpus: pass them to update")

    @classmethod
    def from_vectors(
        cls,
        vectors: PathLike | KeyedVectors,
        counts: PathLike | None = None,
        *,
        limit: int | None = None,
        leeway: float = DEFAULT_LEEWAY,
        encoding: str = "utf8",
        **options: Any,
    ) -> Self:
        """Return a model that fine-tunes pretrained vectors.

        Parameters
        ----------
        vectors, counts, encoding
            A word2vec, GloVe, fastText or model file, or a `KeyedVectors`; a file of words and
            their counts; and the encoding of both files.
        limit
            Import only this many of the most frequent words.
        leeway
            The maximum cosine distance that updates move a pretrained vector.
        **options
            The fields of `Settings`.

        Raises
        ------
        SettingsError, VectorFileError
            If an option is invalid, or the vectors cannot be read or trained.
        """
        Settings.from_options(options)  # Validate them before a long read.
        snapshot = resolve_snapshot(vectors, counts, encoding, limit)
        state = import_state(
            snapshot.words,
            snapshot.copy_counts(),
            snapshot.vector_size,
            snapshot.iter_batches(),
            leeway,
            {"tokenizer": snapshot.tokenizer} | options,
        )
        model = cls.__new__(cls)
        model._set_state(state, snapshot.provenance)
        return model

    @property
    def settings(self) -> Settings:
        """The model's options, with their defaults resolved."""
        return self._state.settings

    @property
    def updates(self) -> list[UpdateRecord]:
        """The time, tokens and new words of each update, including the first training."""
        return [*map(replace, self._state.update_log.records)]

    def update(
        self,
        sentences: Source,
        *,
        history: Source | None = None,
        tree: TreePolicy = "graft",
        freeze: bool = False,
        epochs: int | None = None,
        workers: int | None = None,
        tokenizer: Tokenizer | None = None,
        once: bool = False,
        checkpoint: PathLike | None = None,
        checkpoint_seconds: float = 60,
        callbacks: Iterable[Any] = (),
        ray: bool | str = False,
        replicas: int | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> Report:
        """Add the new words of more text, train on it, and return a `Report`.

        Parameters
        ----------
        sentences
            The new text. It is read once, and completely before the model changes.
        history
            Text that the model was trained on, to replay instead of the replay buffer.
        tree
            How hierarchical softmax follows the new counts. "rebuild" requires `history`.
        freeze
            Train only the new words' vectors.
        epochs, workers, tokenizer
            Override these settings for this update.
        once
            Skip text that an earlier update with `once` has trained on.
        checkpoint, checkpoint_seconds
            A file from which the same call resumes after a crash, and the interval between writes.
            The next `save` deletes it.
        callbacks
            Functions called with the model and an `Epoch` after each epoch, or gensim's callbacks.
        ray, replicas
            The address of a Ray cluster or True for a local one, and the number of model replicas.
        progress
            Called with a `Progress` as each stage advances.

        Raises
        ------
        SettingsError, CorpusError
            If an option or the input is invalid. The model is then unchanged.
        TrainingError
            If training diverges. The model can then no longer be saved.
        """
        settings = self.settings.apply_overrides(
            epochs=epochs, workers=workers, tokenizer=tokenizer
        )
        options = UpdateOptions(
            settings=settings,
            has_explicit_tokenizer=tokenizer is not None,
            history=history,
            tree=tree,
            freeze=bool(freeze),
            once=once,
            checkpoint=checkpoint,
            checkpoint_seconds=checkpoint_seconds,
            progress=progress,
        )
        user_callbacks = self._select_callbacks(UserCallbacks(callbacks))
        executor = self._create_executor(ray, replicas)
        return self._apply_update(run_update, sentences, options, executor, user_callbacks)

    def build_vocab(
        self,
        corpus_iterable: Source | None = None,
        corpus_file: Source | None = None,
        update: bool = False,
        **options: Any,
    ) -> None:
        """Count a corpus and initialize its new words, as in gensim. `train` completes the update.

        Parameters
        ----------
        corpus_iterable, corpus_file, **options
            As in `train`.
        update
            Must be True if the model has a vocabulary.

        Raises
        ------
        SettingsError, CorpusError
            If an option or the corpus is invalid.
        """
        gensim_compat.reject_model_options("build_vocab", options)
        if len(self._state.vocabulary) and not update:
            raise SettingsError(
                "this model already has a vocabulary: pass update=True to add to it, "
                "or create a new Word2Vec"
            )
        source, update_options = resolve_source(corpus_iterable, corpus_file, self.settings)
        self._apply_update(build_vocabulary, source, update_options, self._create_executor())

    def train(
        self,
        corpus_iterable: Source | None = None,
        corpus_file: Source | None = None,
        total_examples: int | None = None,
        total_words: int | None = None,
        epochs: int | None = None,
        *,
        compute_loss: bool = False,
        callbacks: Iterable[Any] = (),
        **options: Any,
    ) -> tuple[int, int]:
        """Train on the known words of a corpus without counting them, as in gensim.

        Parameters
        ----------
        corpus_iterable, corpus_file
            Pass one. `corpus_file` is split at whitespace, unless the model has a tokenizer.
        total_examples, total_words, **options
            gensim's bookkeeping options are ignored, and any other raises `SettingsError`.
        epochs, callbacks
            As in `update`.
        compute_loss
            Sum the loss for `get_latest_training_loss`.

        Returns
        -------
        tuple
            The number of positions trained on and of tokens read, both over all epochs.

        Raises
        ------
        SettingsError, CorpusError, TrainingError
            As in `update`. A model without a vocabulary raises `SettingsError`.
        """
        gensim_compat.reject_model_options("train", options)
        if not len(self._state.vocabulary):
            raise SettingsError(
                "this model has no vocabulary: call build_vocab first, or update, which does both"
            )
        user_callbacks = self._select_callbacks(UserCallbacks(callbacks, compute_loss))
        settings = self.settings.apply_overrides(epochs=epochs)
        source, update_options = resolve_source(corpus_iterable, corpus_file, settings)
        report = self._apply_update(
            train_known_words, source, update_options, self._create_executor(), user_callbacks
        )
        trained_positions = self._state.update_log.records[-1].trained if report.tokens else 0
        return trained_positions, report.tokens * settings.epochs

    @property
    def corpus_count(self) -> int:
        """The number of nonempty lines in the latest corpus."""
        return sum(record.lines for record in self._state.update_log.records[-1:])

    @property
    def corpus_total_words(self) -> int:
        """The number of tokens in the latest corpus."""
        return sum(record.tokens for record in self._state.update_log.records[-1:])

    def get_latest_training_loss(self) -> float:
        """Return the latest training's total loss. Raise `SettingsError` if none was summed."""
        if self._callbacks.total_loss is None:
            raise SettingsError("no loss was summed: pass compute_loss=True, or read report.loss")
        return self._callbacks.total_loss

    def remove(self, words: Token | Iterable[Token]) -> None:
        """Remove `words`, which may include tokens whose count is still under `min_count`.

        Later text restores none of them, except a token under `min_count` that has a digit.
        A word that the model has never counted raises `UnknownWordError`.
        """
        state = self._state
        with state.lock.acquire_for_write():
            snapshot = get_snapshot(self.wv)
            candidates, other_words = state.split_candidates(
                words, snapshot, snapshot.iter_key_variants
            )
            rows = snapshot.get_rows(other_words)
            with state.lock.guard_consistency():
                if candidates:
                    state.vocabulary.remove_candidates(candidates)
                if len(rows):
                    state.remove_rows(rows)
                self._publish_vectors()

    def loss(self, sentences: Source) -> float:
        """Return the mean negative log-likelihood per prediction on the known words of `sentences`.

        The model does not change. Text without two known words in a line raises `CorpusError`.
        """
        with self._state.lock.acquire_for_read():
            return compute_held_out_loss(self._state, create_backend(self.settings), sentences)

    def save(self, path: PathLike, *args: Any, force: bool = False, **kwargs: Any) -> None:
        """Write the model to `path` atomically. `args` and `kwargs` are gensim's pickle options.

        Without `force`, raise `ModelFileError` rather than replace a file that is not a model or
        that another writer has changed. Raise `TrainingError` if training has diverged.
        """
        gensim_compat.check_save_arguments(path, *args, **kwargs)
        with self._state.lock.acquire_for_read():
            self._state.validate_weights()
            model_file = self._create_model_file()
            self._conflict_detector.save_model(path, model_file, force, self._state.provenance)
            for checkpoint in self._checkpoints:
                delete_checkpoint(checkpoint)
            self._checkpoints.clear()

    def export_model(self, path: PathLike, *, force: bool = False) -> None:
        """Write a trainable model to `path` without replay pairs, hashes, context sums or its log.

        Without `force`, raise `ModelFileError` rather than replace anything but an earlier export.
        Raise `TrainingError` if training has diverged.
        """
        with self._state.lock.acquire_for_read():
            self._state.validate_weights()
            write_export(path, self._create_model_file(), self._state.provenance, force)

    @classmethod
    def load(cls, path: PathLike, mmap: str | None = None) -> Self:
        """Return the model saved at `path`, or raise `ModelFileError`. `mmap` is ignored."""
        provenance = Provenance.from_files([path])
        model_file, checksum = read_model_with_checksum(path)
        conflict_detector = ConflictDetector({resolve_path(path): checksum}, provenance)
        model = cls.__new__(cls)
        try:
            model.__setstate__((model_file, conflict_detector, provenance))
        except MALFORMED_FILE_ERRORS as error:
            raise create_damaged_file_error(path, error) from None
        return model

    @classmethod
    @contextmanager
    def editing(cls, path: PathLike) -> Iterator[Self]:
        """Lock `path` against other writers, yield its model, and save it if the block succeeds.

        Raise `ModelFileError` if the model cannot be loaded or saved.
        """
        with lock_file(path):
            model = cls.load(path)
            check_writable(path, IN_PLACE_REQUEST, resolve_path(path).stat().st_size)
            yield model
            model.save(path)

    def __getattr__(self, name: str) -> Any:
        if name in Settings.__dataclass_fields__:
            return getattr(self.settings, name)
        is_query = name[0] != "_" and hasattr(KeyedVectors, name)
        advice = f"write model.wv.{name}" if is_query else None
        raise gensim_compat.create_attribute_error("Word2Vec", name, advice)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _MUTABLE_SETTINGS:
            with self._state.lock.acquire_for_write():
                self._state.settings = replace(self.settings, **{name: value})
                self._state.compact_replay_buffer()
        elif name in Settings.__dataclass_fields__:
            raise AttributeError(f"{name} is fixed; only {', '.join(_MUTABLE_SETTINGS)} can change")
        elif name == "wv":
            raise AttributeError(
                "wv cannot be assigned: create a model with Word2Vec.from_vectors(vectors)"
            )
        else:
            super().__setattr__(name, value)

    def __getitem__(self, word: object) -> NoReturn:
        raise TypeError("a model's vectors are in its wv: write model.wv[word]")

    def __contains__(self, word: object) -> NoReturn:
        raise TypeError("a model's words are in its wv: write `word in model.wv`")

    def __getstate__(self) -> tuple[ModelFile, ConflictDetector, Provenance]:
        with self._state.lock.acquire_for_read():
            return self._create_model_file(), self._conflict_detector, self._state.provenance

    def __setstate__(self, pickled: tuple[ModelFile, ConflictDetector, Provenance]) -> None:
        model_file, conflict_detector, provenance = pickled
        self._set_state(load_state(model_file.settings, model_file.arrays), provenance)
        self._conflict_detector = conflict_detector

    def __repr__(self) -> str:
        return (
            f"Word2Vec({self.settings.mode}, {len(self.wv):,} words, {self.vector_size} dimensions)"
        )

    def _create_executor(self, ray: bool | str = False, replicas: int | None = None) -> Executor:
        backend = create_backend(self.settings)
        if ray is False and replicas is None:
            return LocalExecutor(backend)
        from growvec.distributed.executor import RayExecutor

        return RayExecutor(backend, ray, replicas)

    def _apply_update(
        self,
        update_function: UpdateFunction,
        source: Source,
        options: UpdateOptions,
        executor: Executor,
        callbacks: UserCallbacks | None = None,
    ) -> Report:
        """Call `update_function` under the lock, and publish the new vectors to `wv`."""
        state = self._state
        callbacks = callbacks or self._callbacks
        options = options._replace(on_counted=partial(self._publish_vectors, is_training=True))
        if callbacks.is_enabled:
            adapter = CallbackAdapter(
                callbacks, self, options.settings.epochs, self._pause_training
            )
            options = options._replace(callback=adapter)
        with state.lock.acquire_for_update(state.update_log):
            self._callbacks = callbacks
            try:
                get_snapshot(self.wv).disable_caching()
                report = update_function(state, source, options, executor)
            finally:
                self._publish_vectors()
            # With `once`, a skipped update may find the checkpoint of a run killed after its save.
            has_trained = report.tokens and not report.learnt_before
            if options.checkpoint is not None and (
                has_trained or is_checkpoint_obsolete(options.checkpoint, state, options)
            ):
                self._checkpoints.add(resolve_path(options.checkpoint))
        return report

    def _select_callbacks(self, requested: UserCallbacks) -> UserCallbacks:
        """Default to the constructor's callbacks until a training has used them."""
        is_used = self._callbacks.total_loss is not None
        return requested if requested.is_enabled or is_used else self._callbacks

    @contextmanager
    def _pause_training(self) -> Iterator[None]:
        """Let `wv` cache its arrays while callbacks run, since no job changes them meanwhile."""
        self._publish_vectors()
        try:
            yield
        finally:
            get_snapshot(self.wv).disable_caching()

    def _set_state(self, state: ModelState, provenance: Provenance = NO_INPUTS) -> None:
        state.provenance = provenance
        self._state = state
        self._conflict_detector = ConflictDetector()
        self._checkpoints: set[Path] = set()
        self._callbacks = UserCallbacks()
        super().__setattr__("wv", KeyedVectors.from_snapshot(self._create_snapshot()))

    def _publish_vectors(self, is_training: bool = False) -> None:
        snapshot = self._create_snapshot()
        if is_training:
            snapshot.disable_caching()
        publish_snapshot(self.wv, snapshot)

    def _create_snapshot(self) -> VectorSnapshot:
        state = self._state
        words = state.vocabulary.words
        counts = state.vocabulary.counts
        return VectorSnapshot(
            words, counts, state.vectors, self.settings.tokenizer, state.provenance, is_shared=True
        )

    def _create_model_file(self) -> ModelFile:
        return ModelFile(self.settings, self._state.get_arrays())
