"""Word vectors that keep learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from growvec.callbacks import Epoch, Progress
from growvec.errors import GrowvecError
from growvec.settings import Settings

if TYPE_CHECKING:
    from growvec.corpus.source import Corpus
    from growvec.model import Word2Vec
    from growvec.reports.diff import Diff, diff
    from growvec.reports.evaluation import evaluate
    from growvec.training.report import Report
    from growvec.vectors.keyed_vectors import KeyedVectors

__all__ = [
    "Corpus",
    "Diff",
    "Epoch",
    "GrowvecError",
    "KeyedVectors",
    "Progress",
    "Report",
    "Settings",
    "Word2Vec",
    "diff",
    "evaluate",
]

# Imported on first use, so that queries do not import Numba and `--help` does not import NumPy.
_LAZY_IMPORTS = {
    "Corpus": "corpus.source",
    "Diff": "reports.diff",
    "KeyedVectors": "vectors.keyed_vectors",
    "Report": "training.report",
    "Word2Vec": "model",
    "diff": "reports.diff",
    "evaluate": "reports.evaluation",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module 'growvec' has no attribute {name!r}")
    return getattr(import_module(f"growvec.{_LAZY_IMPORTS[name]}"), name)
