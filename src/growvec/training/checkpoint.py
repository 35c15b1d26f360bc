"""Checkpoints, from which a long update resumes after a crash.

An update's changes to the counts, the objective and the replay buffer are fast, and determined by
the model, the text and the seed. A resumed update repeats them, so a checkpoint has only weights.
"""

import logging
import os
import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from xxhash import xxh3_128

from growvec.arrays import copy_rows
from growvec.corpus.store import EncodedCorpus
from growvec.errors import ModelFileError, SettingsError
from growvec.storage.atomic import check_writable, write_atomically
from growvec.storage.files import PathLike
from growvec.storage.tensor_file import (
    MALFORMED_FILE_ERRORS,
    open_tensor_file,
    read_header,
    write_tensor_file,
)
from growvec.storage.write_policy import OutputKind, WriteRequest
from growvec.tokens import pack_tokens
from growvec.training.options import UpdateOptions
from growvec.training.state import ModelState

_METADATA_KEY = "growvec-checkpoint"
_MIN_INTERVAL_RATIO = 10
"""The interval between checkpoints is at least this many times the duration of a write."""

_log = logging.getLogger("growvec")


def _is_checkpoint(path: PathLike) -> bool:
    return read_header(path, _METADATA_KEY) is not None


_WRITE_REQUEST = WriteRequest(
    OutputKind(_is_checkpoint, "is not a checkpoint", is_private=True, can_force=False)
)


def validate_checkpoint_options(options: UpdateOptions) -> None:
    if options.checkpoint is None:
        return
    if not options.checkpoint_seconds >= 0:
        raise SettingsError(
            f"checkpoint_seconds cannot be negative, got {options.checkpoint_seconds!r}"
        )
    check_writable(options.checkpoint, _WRITE_REQUEST)


def delete_checkpoint(path: Path) -> None:
    if _is_checkpoint(path):
        path.unlink(missing_ok=True)


def is_checkpoint_obsolete(path: PathLike, state: ModelState, options: UpdateOptions) -> bool:
    """Return whether the checkpoint belongs to the model's latest update, and that is complete."""
    if any(record.trained < record.planned for record in state.update_log.records[-1:]):
        return False
    header = read_header(path, _METADATA_KEY)
    return bool(header and header.description.get("update") == _compute_update_id(state, options))


def _compute_update_id(state: ModelState, options: UpdateOptions) -> str:
    """Hash the options, and the state that is the same during an update's training and after it."""
    settings = replace(options.settings, workers=None, tokenizer=None)
    leeway = state.anchors and state.anchors.leeway
    arguments = settings, options.tree, options.freeze, options.history is None, leeway
    log = state.update_log
    digest = xxh3_128(f"{arguments}{log.records[:-1]}{[*log.fingerprints]}".encode())
    digest.update(pack_tokens(state.vocabulary.words) + state.vocabulary.counts.tobytes())
    return digest.hexdigest()


class Checkpoint:
    """Writes an update's weights to `path` periodically, and restores them on a retry."""

    def __init__(
        self,
        path: PathLike,
        state: ModelState,
        options: UpdateOptions,
        corpus: EncodedCorpus,
        history: EncodedCorpus | None,
    ) -> None:
        self._path = os.fspath(path)
        self._state = state
        self._options = options
        self._corpus = corpus
        self._history_length = history.length if history else None
        self._layers = state.weights.get_arrays()
        self._initial_digest = xxh3_128(state.inputs.rows.data).hexdigest()
        self._deadline = time.monotonic() + options.checkpoint_seconds

    @cached_property
    def _identifiers(self) -> dict[str, str]:
        """A run is an update from specific weights, on a text in a specific order."""
        update_id = _compute_update_id(self._state, self._options)
        digest = xxh3_128(f"{update_id}{self._initial_digest}{self._history_length}".encode())
        digest.update(self._corpus.compute_digest())
        return {"update": update_id, "run": digest.hexdigest()}

    def restore_weights(self, planned_positions: int) -> int:
        """Load the weights if they are from this run. Return their trained positions, or 0."""
        try:
            with open_tensor_file(self._path, _METADATA_KEY) as file:
                if file.description["run"] != self._identifiers["run"]:
                    raise ValueError("it belongs to another model, text or options")
                arrays = file.read_arrays()
                trained_positions = int(file.description["trained"])
                if any(arrays[key].shape != rows.shape for key, rows in self._layers.items()):
                    raise ValueError("its weights have the wrong shape")
        except FileNotFoundError:
            return 0
        except MALFORMED_FILE_ERRORS as error:
            _log.warning("ignoring checkpoint %s: %s", self._path, error)
            return 0
        percentage = 100 * trained_positions / planned_positions
        _log.warning("resuming from %s, at %.0f%%", self._path, percentage)
        with self._state.lock.guard_consistency():
            for key, rows in self._layers.items():
                copy_rows(arrays[key], rows)
            self._state.update_log.records[-1].trained = trained_positions
        return trained_positions

    def is_due(self) -> bool:
        return time.monotonic() >= self._deadline

    def save_weights(self, trained_positions: int) -> None:
        """No job may be running. A write error is logged, and training continues."""
        start_time = time.monotonic()
        self._state.validate_weights()
        description = self._identifiers | {"trained": trained_positions}
        try:
            with write_atomically(self._path, _WRITE_REQUEST) as temporary_path:
                write_tensor_file(temporary_path, self._layers, _METADATA_KEY, description)
        except ModelFileError as error:
            _log.warning("continuing without a checkpoint: %s", error)
        end_time = time.monotonic()
        interval = self._options.checkpoint_seconds
        if interval:
            interval = max(interval, _MIN_INTERVAL_RATIO * (end_time - start_time))
        self._deadline = end_time + interval
