"""Open the model files, vector files and in-memory models that a report compares."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from growvec.errors import SettingsError
from growvec.storage.files import PathLike, get_display_name
from growvec.storage.tensor_file import has_tensor_file_prefix
from growvec.vectors.keyed_vectors import KeyedVectors, get_snapshot
from growvec.vectors.snapshot import VectorSnapshot

if TYPE_CHECKING:
    from growvec.model import Word2Vec

ModelSource: TypeAlias = "PathLike | KeyedVectors | Word2Vec"


class ReportInput(NamedTuple):
    name: str
    snapshot: VectorSnapshot
    source: ModelSource

    def load_model(self) -> "Word2Vec | None":
        """Return the trainable model, or None if the source has only vectors."""
        from growvec.model import Word2Vec

        if isinstance(self.source, str | os.PathLike):
            return Word2Vec.load(self.source) if has_tensor_file_prefix(self.source) else None
        return self.source if isinstance(self.source, Word2Vec) else None


def open_inputs(sources: Iterable[ModelSource], encoding: str) -> list[ReportInput]:
    return [_open_input(source, position, encoding) for position, source in enumerate(sources, 1)]


def _open_input(source: ModelSource, position: int, encoding: str) -> ReportInput:
    if isinstance(source, str | os.PathLike):
        name = get_display_name(source)
        return ReportInput(name, get_snapshot(KeyedVectors.load_any(source, encoding)), source)
    wv = getattr(source, "wv", source)
    if not isinstance(wv, KeyedVectors):
        raise SettingsError(
            "a model must be a path, or growvec's Word2Vec or KeyedVectors, "
            f"not {type(source).__module__}.{type(source).__name__}"
        )
    if not len(wv):
        raise SettingsError(f"model {position} has no words")
    return ReportInput(f"model {position}", get_snapshot(wv), source)
