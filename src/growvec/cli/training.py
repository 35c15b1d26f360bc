"""The commands that write a model: train, update, remove and import."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter, validators

from growvec.cli.options import (
    POSITIVE,
    ClusterOptions,
    CorpusOptions,
    Encoding,
    Flag,
    JsonFlag,
    Locations,
    VectorsPath,
    check_output,
    get_specified_options,
    iter_local_files,
)
from growvec.cli.output import print_diagnostic, print_result, show_progress_bar
from growvec.cli.streaming import SharedModelFile, is_streaming_input, train_from_stream
from growvec.concurrency import allow_immediate_interrupt, limit_malloc_arenas
from growvec.corpus.source import Corpus
from growvec.errors import SettingsError
from growvec.settings import DEFAULT_LEEWAY, Settings, TreePolicy
from growvec.storage.files import get_sidecar_path, is_same_file
from growvec.storage.locks import lock_file
from growvec.tokens import Tokenizer, normalize_text

if TYPE_CHECKING:
    from growvec.model import Word2Vec
    from growvec.training.report import Report

_OUTPUT = Parameter(name=["--output", "-o"], help="The model file to write.")
OutputPath = Annotated[Path, _OUTPUT]
ModelPath = Annotated[Path, Parameter(help="The model file. It is replaced unless -o is set.")]
ForceFlag = Annotated[Flag, Parameter(help="Replace the output if it exists.")]
Seconds = Annotated[float, Parameter(validator=validators.Number(gte=0))]


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Settings):
    sg: Annotated[bool, Parameter(negative="--cbow")] = True


@dataclass(frozen=True, kw_only=True)
class ImportSettings(TrainSettings):
    vector_size: Annotated[int | None, Parameter(show=False)] = None  # type: ignore[assignment]
    tokenizer: Tokenizer | None = None
    """How text is tokenized. Inferred from the imported words by default."""

    def __post_init__(self) -> None:
        """Defer validation until the vectors determine `vector_size`."""


@Parameter(name="*", group="Changing the model's settings")
@dataclass(frozen=True, kw_only=True)
class SettingsOverrides:
    half_life: int | None = None
    """The number of tokens after which earlier text has half its weight; 0 disables decay."""
    replay_memory: float | None = None
    """The replay buffer's capacity, as a multiple of the weights' size; 0 empties it."""
    replay_ratio: float | None = None
    """The maximum number of old windows that an update replays per new window."""


_DEFAULT_CORPUS_OPTIONS = CorpusOptions()
_NO_CLUSTER = ClusterOptions()
_NO_OVERRIDES = SettingsOverrides()


def train_model(
    corpus: Locations,
    /,
    *,
    output: OutputPath,
    force: ForceFlag = False,
    checkpoint: Seconds = 60,
    corpus_options: CorpusOptions = _DEFAULT_CORPUS_OPTIONS,
    cluster: ClusterOptions = _NO_CLUSTER,
    settings: Annotated[TrainSettings | None, Parameter(name="*")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a new model.

    Parameters
    ----------
    checkpoint
        Seconds between checkpoints, from which the same command resumes after a crash.
    """
    with _freeze_import_allocations():
        from growvec.model import Word2Vec
        from growvec.training.validation import validate_first_report

    with _lock_output(output, iter_local_files(corpus), force), allow_immediate_interrupt():
        model = Word2Vec(**asdict(settings or Settings()))
        source = corpus_options.create_corpus(corpus)
        report = _run_update(model, source, output, checkpoint, cluster.get_update_arguments())
        validate_first_report(report, model.min_count)
        _save_and_report(model, output, force, as_json, report)


def update_model(
    model: ModelPath,
    corpus: Locations,
    /,
    *,
    output: Annotated[Path | None, _OUTPUT] = None,
    force: ForceFlag = False,
    history: list[str] | None = None,
    tree: TreePolicy = "graft",
    freeze: Flag = False,
    tokenizer: Tokenizer | None = None,
    epochs: int | None = None,
    workers: int | None = None,
    again: Flag = False,
    checkpoint: Seconds = 60,
    corpus_options: CorpusOptions = _DEFAULT_CORPUS_OPTIONS,
    cluster: ClusterOptions = _NO_CLUSTER,
    overrides: SettingsOverrides = _NO_OVERRIDES,
    as_json: JsonFlag = False,
) -> None:
    """Train a model on new text. From a pipe, train as lines arrive and save periodically.

    Parameters
    ----------
    history
        Text that the model was trained on, to replay instead of its replay buffer. Repeatable.
    tree
        How the hierarchical softmax tree adapts to the new counts; rebuild requires --history.
    freeze
        Train only new words, and leave every existing vector unchanged.
    tokenizer
        How this text is tokenized. The model's setting by default.
    epochs
        The number of passes over the new text. The model's setting by default.
    workers
        The number of threads. The model's setting by default.
    again
        Train on the text even if an earlier update trained on identical text.
    checkpoint
        Seconds between checkpoints, from which the same command resumes after a crash, or between
        saves while training from a pipe.
    """
    with _freeze_import_allocations():
        from growvec.model import Word2Vec

    def load_model(path: Path) -> Word2Vec:
        loaded_model = Word2Vec.load(path)
        for name, value in get_specified_options(overrides).items():
            setattr(loaded_model, name, value)
        return loaded_model

    source = corpus_options.create_corpus(corpus)
    history_source = corpus_options.create_corpus(history) if history else None
    if history and "-" in history and "-" in corpus:
        raise SettingsError("standard input cannot be both the corpus and --history")
    options: dict[str, Any] = {"tree": tree, "freeze": freeze, "epochs": epochs, "workers": workers}
    options |= {"tokenizer": tokenizer, **cluster.get_update_arguments()}
    target = output or model
    with _lock_output(target, iter_local_files(corpus + (history or [])), force, model) as lock:
        # Streaming would reread the history for every batch, and a cluster rejects a pipe.
        if is_streaming_input(source) and not history and cluster == _NO_CLUSTER:
            shared_file = SharedModelFile(load_model(model), target, lock, load_model)

            def train_batch(batch: Corpus, is_entire_input: bool) -> "Report":
                return shared_file.model.update(
                    batch, once=is_entire_input and not again, **options
                )

            def save_model(report: "Report") -> None:
                _save_and_report(shared_file.model, target, force, as_json, report)

            train_from_stream(source, train_batch, save_model, shared_file, checkpoint)
            return
        with allow_immediate_interrupt():
            loaded_model = load_model(model)
            options |= {"history": history_source, "once": not again}
            report = _run_update(loaded_model, source, target, checkpoint, options)
            _save_and_report(loaded_model, target, force, as_json, report)


def remove_words(
    model: ModelPath,
    words: list[str],
    /,
    *,
    output: Annotated[Path | None, _OUTPUT] = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Remove words or items permanently: later updates do not add them again.

    Parameters
    ----------
    words
        Words, or tokens under min_count. The model must have counted each of them.
    """
    from growvec.model import Word2Vec

    output = output or model
    with _lock_output(output, [], force, model), allow_immediate_interrupt():
        loaded_model = Word2Vec.load(model)
        wv = loaded_model.wv
        # Variants of one token, such as Cat and cat, count once.
        tokens = {
            wv.get_key(word) if word in wv else normalize_text(word, wv.tokenizer) for word in words
        }
        loaded_model.remove(words)
        loaded_model.save(output, force=force)
    summary = f"{output}: {len(tokens):,} removed, {len(wv):,} left"
    print_result({"removed": len(tokens), "words": len(wv)}, [summary], as_json)


def import_vectors(
    vectors: VectorsPath,
    /,
    *,
    output: OutputPath,
    counts: Annotated[Path | None, Parameter(name=["--counts", "--vocab"])] = None,
    limit: Annotated[int | None, Parameter(validator=POSITIVE)] = None,
    leeway: float = DEFAULT_LEEWAY,
    encoding: Encoding = "utf8",
    force: ForceFlag = False,
    settings: Annotated[ImportSettings | None, Parameter(name="*")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Create an updatable model from word2vec, GloVe or fastText vectors.

    Parameters
    ----------
    counts
        A vocabulary file, with a word and its count on each line. Without it, counts are estimated
        from the word order.
    limit
        Import only this many words: the first of a vectors file, or the most frequent of a model.
    leeway
        The maximum cosine distance that all updates together may move an imported word.
    """
    from growvec.model import Word2Vec

    options = get_specified_options(settings or ImportSettings())
    with _lock_output(output, [vectors, counts] if counts else [vectors], force):
        model = Word2Vec.from_vectors(
            vectors, counts, limit=limit, leeway=leeway, encoding=encoding, **options
        )
        model.save(output, force=force)
    result = {
        "words": len(model.wv),
        "vector_size": model.vector_size,
        "tokenizer": model.tokenizer,
    }
    summary = "{words:,} words, {vector_size} dimensions, tokenizer {tokenizer}".format(**result)
    print_result(result, [f"{output}: {summary}"], as_json)


@contextmanager
def _freeze_import_allocations() -> Iterator[None]:
    """Exclude the objects that imports allocate from garbage collection: they are never freed."""
    limit_malloc_arenas()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _lock_output(
    output: Path, inputs: Iterable[Path], force: bool, source_model: Path | None = None
) -> Iterator[ExitStack]:
    """Validate `output`, and lock it until the block exits or the yielded stack is closed.

    Any exception gets a note that says whether `output` was saved.
    """
    from growvec.storage.model_file import read_model_checksum
    from growvec.storage.write_policy import OutputKind

    # A command replaces only the model that it updates, so -o is stricter than `Word2Vec.save`.
    kind = OutputKind(
        lambda path: source_model is not None and is_same_file(path, source_model),
        "already exists (`growvec update` adds to a model)",
    )
    size = source_model.stat().st_size if source_model and source_model.is_file() else 1
    with ExitStack() as lock:
        lock.enter_context(lock_file(output))
        check_output(output, kind, inputs, force, size)
        initial_checksum = read_model_checksum(output)
        try:
            yield lock
        except BaseException as error:  # Replace any notes about the model in memory.
            if read_model_checksum(output) != initial_checksum:
                error.__notes__ = [f"{output} has been saved: `growvec info` lists its updates"]
                raise
            error.__notes__ = [f"nothing was saved to {output}"]
            if get_sidecar_path(output, "checkpoint").exists():
                error.add_note("the same command will resume from its last checkpoint")
            raise


def _run_update(
    model: "Word2Vec", source: Corpus, output: Path, seconds: float, options: dict[str, Any]
) -> "Report":
    """Update `model` with a progress bar, and a checkpoint beside `output` every `seconds`."""
    checkpoint = get_sidecar_path(output, "checkpoint")
    with show_progress_bar() as progress:
        return model.update(
            source, checkpoint=checkpoint, checkpoint_seconds=seconds, progress=progress, **options
        )


def _save_and_report(
    model: "Word2Vec", output: Path, force: bool, as_json: bool, report: "Report"
) -> None:
    model.save(output, force=force)
    if report.learnt_before:
        print_diagnostic("skipped text that was already trained on; pass --again to count it twice")
    result = {name: value for name, value in vars(report).items() if not isinstance(value, list)}
    print_result(result | {"words": len(model.wv)}, [f"{output}: {report}"], as_json)
