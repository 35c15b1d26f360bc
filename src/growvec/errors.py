"""The exceptions that invalid input causes. An unknown word raises a `KeyError`."""

from collections.abc import Callable
from typing import Any


class GrowvecError(Exception):
    """The base class of the exceptions that invalid input causes."""


class SettingsError(GrowvecError, ValueError):
    """An option is unknown, out of range or incompatible with another option."""


class CorpusError(GrowvecError):
    """A corpus cannot be read, or contains nothing to train on."""


class TokenizerMismatchError(CorpusError):
    """A corpus is tokenized differently from the model's words. No single line is the cause."""


class ModelFileError(GrowvecError):
    """A file cannot be written, or is not a model that this release can read."""


class _InputNotFoundError(GrowvecError, FileNotFoundError):
    """Takes the arguments of `OSError`: errno, strerror and filename."""

    def __str__(self) -> str:
        return f"cannot read {self.filename}: {self.strerror}"


class ModelNotFoundError(ModelFileError, _InputNotFoundError):
    """A model file does not exist."""


class ConflictError(ModelFileError):
    """Saving would overwrite another writer's changes."""


class TrainingError(GrowvecError):
    """Training diverged, or the model in memory cannot be used."""


class ClusterError(GrowvecError):
    """A Ray cluster is unreachable, or its workers fail repeatedly."""


class VectorFileError(GrowvecError):
    """A file of vectors cannot be read."""


class VectorFileNotFoundError(VectorFileError, _InputNotFoundError):
    """A vectors file or a counts file does not exist."""


class EvaluationError(GrowvecError, ValueError):
    """A test set cannot be read, or there is too little data to score or compare."""


class UnknownWordError(KeyError):
    """A word is not in the vocabulary. Suggestions are computed lazily, for the message only."""

    def __init__(self, word: object, find_suggestions: Callable[[], list[str]] = list) -> None:
        super().__init__(word)
        self._find_suggestions = find_suggestions

    def __str__(self) -> str:
        suggestions = " or ".join(map(repr, self._find_suggestions()))
        hint = f"; did you mean {suggestions}?" if suggestions else ""
        return f"{self.args[0]!r} is not in the vocabulary{hint}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args  # `find_suggestions` references the whole vocabulary.
