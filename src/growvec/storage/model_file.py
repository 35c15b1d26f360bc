"""Read and write model files, which contain arrays and JSON but no code."""

import os
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from growvec.errors import ConflictError, ModelFileError, ModelNotFoundError
from growvec.settings import Settings
from growvec.storage.atomic import write_atomically
from growvec.storage.files import PathLike, get_display_name, is_url, resolve_path
from growvec.storage.locks import lock_file
from growvec.storage.provenance import NO_INPUTS, Provenance
from growvec.storage.schema import (
    FORMAT_VERSION,
    Arrays,
    detect_format_version,
    migrate_arrays,
    strip_private_arrays,
    validate_shapes,
    validate_values,
)
from growvec.storage.tensor_file import (
    MALFORMED_FILE_ERRORS,
    MODEL_KEY,
    TensorFile,
    read_header,
    write_tensor_file,
)
from growvec.storage.write_policy import OutputKind, WriteRequest

QUERY_ARRAY_KEYS = ("words", "counts", "inputs")

_saved_checksums: dict[Path, bytes] = {}
"""The last checksum that this process saved to each path from a model that was not loaded from it.
A program that saves several such models to one path intends each to replace the previous one."""


class ModelFile(NamedTuple):
    settings: Settings
    arrays: Arrays

    @property
    def packed_words(self) -> bytes:
        return self.arrays["words"].tobytes()

    @property
    def counts(self) -> NDArray[np.int64]:
        return self.arrays["counts"]

    @property
    def word_count(self) -> int:
        return len(self.counts)

    @property
    def input_vectors(self) -> NDArray[np.float32]:
        return self.arrays["inputs"][:, : self.settings.vector_size]

    @property
    def replay_pair_count(self) -> int:
        return len(self.arrays["replay_contexts"]) + len(self.arrays["replay_loose"])


def read_model(path: PathLike, copied_keys: Collection[str] = ()) -> ModelFile:
    """Return the arrays as stored, without migrating them to the current format."""
    return read_model_with_checksum(path, copied_keys)[0]


def read_model_with_checksum(
    path: PathLike, copied_keys: Collection[str] = ()
) -> tuple[ModelFile, bytes]:
    name = get_display_name(path)
    if is_url(path):
        raise ModelFileError(f"cannot read {name}: a model must be a local file")
    try:
        with Path(path).open("rb") as file:
            try:
                tensor_file = TensorFile.from_file(file, MODEL_KEY)
                version = int(tensor_file.description["format_version"])
            except MALFORMED_FILE_ERRORS:
                raise ModelFileError(
                    f"{name} is not a growvec model, or its header is damaged or truncated; "
                    "convert a gensim model with save_word2vec_format and `growvec import`"
                ) from None
            if version > FORMAT_VERSION:
                raise ModelFileError(
                    f"{name} has format version {version}, not {FORMAT_VERSION}: upgrade growvec"
                )
            arrays = tensor_file.read_arrays(copied_keys)
            settings = Settings.from_options(tensor_file.description["settings"])
            validate_shapes(settings, migrate_arrays(version, arrays))
            return ModelFile(settings, arrays), tensor_file.read_checksum()
    except FileNotFoundError as error:
        raise ModelNotFoundError(error.errno, error.strerror, name) from None
    except OSError as error:
        raise ModelFileError(f"cannot read {name}: {error.strerror or error}") from None
    except MALFORMED_FILE_ERRORS as error:
        raise create_damaged_file_error(path, error) from None


def read_model_checksum(path: PathLike) -> bytes | None:
    """Return the stored checksum without verifying it, or None if `path` is not a model."""
    header = read_header(path)
    return header.checksum if header else None


def create_damaged_file_error(path: PathLike, cause: Exception) -> ModelFileError:
    detail = f"it is missing {cause}" if isinstance(cause, KeyError) else cause
    return ModelFileError(f"{os.fspath(path)} is damaged: {detail}")


def write_model(
    path: PathLike,
    model: ModelFile,
    provenance: Provenance = NO_INPUTS,
    force: bool = False,
    is_export: bool = False,
) -> bytes:
    """Return the file's checksum."""
    description = {"format_version": FORMAT_VERSION, "settings": asdict(model.settings)}
    if is_export:
        description["export"] = True
    try:  # An invalid model must not replace a valid one.
        validate_shapes(*model)
        validate_values(*model)
    except ValueError as error:
        raise ModelFileError(f"the model was not saved, because {error}") from None
    kind = create_model_kind(model.word_count, is_export)
    with write_atomically(path, WriteRequest(kind, provenance, force)) as temporary_path:
        return write_tensor_file(temporary_path, model.arrays, MODEL_KEY, description)


def write_export(path: PathLike, model: ModelFile, provenance: Provenance, force: bool) -> None:
    """Write a trainable model that has no record of any particular text."""
    arrays = migrate_arrays(detect_format_version(model.arrays), model.arrays)
    stripped_model = ModelFile(model.settings, strip_private_arrays(arrays))
    write_model(path, stripped_model, provenance, force, is_export=True)


def create_model_kind(word_count: int, is_export: bool) -> OutputKind:
    """An empty model replaces only an empty one, and an exported model only an exported one."""

    def can_replace(path: Path) -> bool:
        if not (header := read_header(path)):
            return False
        try:
            existing_word_count = header.entries["counts"]["shape"][0]
        except MALFORMED_FILE_ERRORS:
            return False
        if existing_word_count and not word_count:
            return False
        return not is_export or bool(header.description.get("export"))

    if not word_count:
        return OutputKind(can_replace, "would be replaced by a model with no words")
    if is_export:
        return OutputKind(can_replace, "was not written by export_model")
    return OutputKind(can_replace, "is not a valid growvec model")


class ConflictDetector:
    """Tracks the checksums of one model's files, so that it never overwrites another's save."""

    def __init__(
        self, loaded_checksums: dict[Path, bytes] | None = None, provenance: Provenance = NO_INPUTS
    ) -> None:
        """`provenance` is that of the model when it was loaded."""
        self._loaded_checksums = dict(loaded_checksums or {})
        self._saved_paths: set[Path] = set()
        self._revisions = {
            path: (checksum, provenance) for path, checksum in self._loaded_checksums.items()
        }
        """The model's checksum and provenance at its last load from or save to each path."""

    def __deepcopy__(self, _: object) -> Self:
        """A model and its copies are one writer, so that saving a copy rolls a file back."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        paths = self._saved_paths - self._loaded_checksums.keys()
        checksums = {path: _saved_checksums[path] for path in paths} | self._loaded_checksums
        return ConflictDetector, (checksums,), {"_revisions": self._revisions}

    def save_model(
        self, path: PathLike, model: ModelFile, force: bool, provenance: Provenance
    ) -> None:
        target = resolve_path(path)
        is_loaded = target in self._loaded_checksums
        expected_checksums = self._loaded_checksums if is_loaded else _saved_checksums
        with lock_file(path):
            is_tracked = is_loaded or target in self._saved_paths
            checksum = read_model_checksum(path)
            if is_tracked and not force and checksum not in (None, expected_checksums[target]):
                raise ConflictError(
                    f"another writer has changed {os.fspath(path)} since this model was loaded or "
                    "saved there: load it again and repeat the update, save to another path, or "
                    "pass force=True to overwrite that writer's changes"
                )
            new_inputs = provenance - self._get_stored_provenance(checksum)
            expected_checksums[target] = write_model(path, model, new_inputs, force)
            self._revisions[target] = (expected_checksums[target], provenance)
            self._saved_paths.add(target)

    def _get_stored_provenance(self, checksum: bytes | None) -> Provenance:
        """Return the inputs that the file with `checksum` already contains.

        Its owner may have granted access to it since, so they do not restrict its next version.
        """
        return dict(self._revisions.values()).get(checksum or b"", NO_INPUTS)
