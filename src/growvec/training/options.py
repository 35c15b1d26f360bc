"""The arguments of one update."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from growvec.callbacks import ProgressCallback, TrainingCallback, ignore_progress
from growvec.corpus.source import Source, to_corpus
from growvec.errors import SettingsError
from growvec.settings import Settings, TreePolicy
from growvec.storage.files import PathLike


class UpdateOptions(NamedTuple):
    """See `Word2Vec.update` for the fields that are not described here."""

    settings: Settings
    """The model's settings, with this update's `epochs`, `workers` and `tokenizer`."""
    history: Source | None = None
    tree: TreePolicy = "graft"
    freeze: bool = False
    once: bool = False
    checkpoint: PathLike | None = None
    checkpoint_seconds: float = 60
    has_explicit_tokenizer: bool = False
    """Whether the caller has chosen `settings.tokenizer` for this source."""
    progress: ProgressCallback = ignore_progress
    callback: TrainingCallback | None = None
    on_counted: Callable[[], None] = lambda: None
    """Called after the vocabulary has changed and before training."""


def resolve_source(
    corpus: Source | None, corpus_file: Source | None, settings: Settings
) -> tuple[Source, UpdateOptions]:
    """Split `corpus_file` at whitespace, as gensim does, unless the model has a tokenizer."""
    if corpus is not None and corpus_file is None:
        return corpus, UpdateOptions(settings)
    if corpus is None and corpus_file is not None:
        settings = replace(settings, tokenizer=settings.tokenizer or "whitespace")
        source = replace(to_corpus(corpus_file), deduplicate=False)
        return source, UpdateOptions(settings, has_explicit_tokenizer=True)
    raise SettingsError("pass a corpus or corpus_file, but not both")
