"""The stages of an update.

1. Load: `Executor.load_corpus` reads and tokenizes the source. The model is not modified.
2. Count: `count_corpus` updates the vocabulary and the objective, and initializes the new rows.
3. Train: `train_corpus` repairs the tree, if any, and passes a `TrainingPass` to
   `Executor.run_pass`. For each job, `JobRunner.run_job` calls `Backend.train_windows`.

`run_update` runs all three. gensim's `build_vocab` omits the third and its `train` the second.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from growvec.corpus.loader import load_corpus
from growvec.corpus.source import Source, to_corpus
from growvec.corpus.store import EncodedCorpus, LocalEncodedCorpus, TokenizedCorpus
from growvec.errors import CorpusError
from growvec.storage.provenance import Provenance, record_local_files
from growvec.storage.update_log import UNFINISHED, UpdateRecord, format_timestamp, get_current_time
from growvec.training.checkpoint import Checkpoint, validate_checkpoint_options
from growvec.training.executor import Executor, JobScheduler
from growvec.training.initialization import initialize_from_contexts, shrink_weights
from growvec.training.jobs import get_local_corpus
from growvec.training.online_counts import OnlineCounts
from growvec.training.options import UpdateOptions
from growvec.training.passes import TrainingPass, check_convergence
from growvec.training.pretrained.finetuning import constrain_finetuning
from growvec.training.replay import plan_replay
from growvec.training.report import DisplacementTracker, Report
from growvec.training.state import ModelState
from growvec.training.tree_repair import TreeRepair
from growvec.training.validation import validate_history, validate_tokenizer, validate_tree_policy
from growvec.vocabulary.admission import Admission, VocabularyDelta

CorpusType = TypeVar("CorpusType", bound=TokenizedCorpus)
UpdateFunction = Callable[[ModelState, Source, UpdateOptions, Executor], Report]

_log = logging.getLogger("growvec")


class CountResult(NamedTuple):
    """What the counting stage passes to the training stage."""

    delta: VocabularyDelta
    corpus: EncodedCorpus
    drift: float
    displacement: DisplacementTracker
    online_counts: OnlineCounts | None = None
    tree_repair: TreeRepair | None = None
    """None if counting was skipped. It does nothing for negative sampling."""


class UpdateContext(ExitStack):
    """The arguments that the stages share, and the resources that they hold until exit."""

    def __init__(self, state: ModelState, options: UpdateOptions, executor: Executor) -> None:
        super().__init__()
        validate_tree_policy(state, options)
        validate_checkpoint_options(options)
        executor.validate_options(state, options)
        self.state = state
        self.options = options
        self.executor = executor
        self.timestamp = get_current_time()
        self._start_time = time.perf_counter()
        self._provenance = state.provenance

    @property
    def elapsed_seconds(self) -> float:
        return time.perf_counter() - self._start_time

    def load_source(self, source: Source) -> TokenizedCorpus:
        loader = self.executor.load_corpus(source, self.options.settings, self.options.progress)
        return self.open_corpus(loader)

    def open_corpus(self, loader: AbstractContextManager[CorpusType]) -> CorpusType:
        with record_local_files() as input_files:
            corpus = self.enter_context(loader)
        self._provenance |= Provenance.from_files(input_files)
        corpus.set_integer_type(self.state.vocabulary.integer_type)
        return corpus

    @contextmanager
    def modify_model(self) -> Iterator[None]:
        """Begin the first modification. An exception before this leaves the model unchanged."""
        with self.state.lock.guard_consistency():
            self.state.provenance = self._provenance
            yield

    def count_planned_positions(self, corpus: EncodedCorpus) -> int:
        return corpus.length * self.options.settings.epochs if corpus.has_windows() else 0

    def record_update(
        self,
        token_count: int,
        line_count: int,
        new_word_count: int,
        corpus: EncodedCorpus | None = None,
    ) -> None:
        """Plan training on `corpus`, or no training without it."""
        planned = 0 if corpus is None else self.count_planned_positions(corpus)
        record = UpdateRecord(self.timestamp, token_count, line_count, new_word_count, planned)
        self.state.update_log.add_record(record)


def run_update(
    state: ModelState, source: Source, options: UpdateOptions, executor: Executor
) -> Report:
    """Count `source` and train on it, or resume an interrupted update on the same tokens."""
    with UpdateContext(state, options, executor) as context:
        corpus = context.load_source(source)
        fingerprint = corpus.compute_fingerprint()
        is_resumed = fingerprint == state.pending.fingerprint
        trained_at = state.update_log.fingerprints.get(fingerprint) if options.once else None
        if trained_at and not is_resumed:
            return Report.from_repeat(format_timestamp(trained_at), context.elapsed_seconds)
        history = _load_history(context, is_resumed)
        validate_tokenizer(state, source, corpus, options)

        with context.modify_model():
            if is_resumed:
                counted = _resume_update(context, corpus)
            elif trained_at == UNFINISHED:  # Interrupted, and then followed by other updates.
                counted = _begin_retraining(state, corpus)
                context.record_update(0, 0, 0, counted.corpus)
            else:
                counted = _begin_update(context, source, corpus)
            encoded_history = None
            if history:
                encoded_history = get_local_corpus(history.encode_rows(state.vocabulary.get_rows))
            if corpus.token_count:
                state.pending.fingerprint = fingerprint
                state.pending.count_result = counted
                if options.once:
                    state.update_log.add_fingerprint(fingerprint)
        report = train_corpus(context, corpus, counted, encoded_history)
    state.update_log.mark_finished(fingerprint)
    return report


def build_vocabulary(
    state: ModelState, source: Source, options: UpdateOptions, executor: Executor
) -> Report:
    """Count `source`, and leave the existing words' vectors unchanged."""
    with UpdateContext(state, options, executor) as context:
        corpus = context.load_source(source)
        validate_tokenizer(state, source, corpus, options)
        with context.modify_model():
            counted = count_corpus(state, source, corpus, options, allow_online_counts=False)
            if corpus.token_count:
                state.pending.token_count += corpus.token_count
                state.pending.counted_fingerprint = corpus.compute_fingerprint()
                new_word_count = len(counted.delta.added_rows)
                context.record_update(corpus.token_count, corpus.line_count, new_word_count)
            options.on_counted()
        _repair_tree(context, counted, history=None)
    return _create_report(context, corpus, counted, loss=None)


def train_known_words(
    state: ModelState, source: Source, options: UpdateOptions, executor: Executor
) -> Report:
    """Train on the words of `source` that are in the vocabulary, without counting them."""
    with UpdateContext(state, options, executor) as context:
        corpus = context.load_source(source)
        if not corpus.token_count and to_corpus(source).is_single_pass:
            raise CorpusError(
                "train received an exhausted iterator or stream, as after build_vocab has read "
                "it: pass a list or a new iterator, or call update, which reads its source once"
            )
        with context.modify_model():
            if state.pending.token_count and corpus.token_count:
                counted = _begin_pending_training(context, corpus)
            else:
                counted = _begin_retraining(state, corpus)
                if state.anchors and corpus.token_count:
                    # A pretrained word adapts in proportion to its recorded uses.
                    state.pending.has_new_contexts = True
            if corpus.token_count:
                context.record_update(corpus.token_count, corpus.line_count, 0, counted.corpus)
        return train_corpus(context, corpus, counted, history=None)


def _load_history(context: UpdateContext, is_resumed: bool) -> TokenizedCorpus | None:
    options = context.options
    if options.history is None:
        return None
    history = context.open_corpus(load_corpus(options.history, options.settings, options.progress))
    # The counts of a resumed update already include its own text, which history does not.
    must_match_counts = options.tree == "rebuild" and not is_resumed
    validate_history(context.state.vocabulary, history, must_match_counts)
    return history


def count_corpus(
    state: ModelState,
    source: Source,
    corpus: TokenizedCorpus,
    options: UpdateOptions,
    allow_online_counts: bool,
) -> CountResult:
    """Add `corpus` to the vocabulary and the objective, and initialize the new words' rows.

    The first epoch advances the online counts, so allow them only if training follows.
    """
    vocabulary = state.vocabulary
    if corpus.token_count:
        state.apply_decay(corpus.token_count)
        if not state.settings.tokenizer:
            state.settings = replace(state.settings, tokenizer=corpus.tokenizer)
            state.has_custom_tokenizer = to_corpus(source).tokenize is not None
    admission: Admission = "free_rows" if options.freeze else "evict"
    if options.tree == "fixed" and len(vocabulary):
        admission = "closed"
    delta = vocabulary.add_counts(corpus.iter_vocabularies(), admission)
    state.apply_delta(delta)
    encoded = corpus.encode_rows(vocabulary.get_rows)

    online_counts = OnlineCounts.from_corpus(state, encoded, delta) if allow_online_counts else None
    output_row_changes = state.objective.update_structure(
        vocabulary.counts,
        delta,
        encoded,
        state.create_rng("noise"),
        policy=options.tree if corpus.token_count else "fixed",
        thread_count=state.settings.thread_count,
        initial_counts=online_counts.current_counts if online_counts else None,
    )
    state.weights.apply_output_changes(output_row_changes)
    tree_repair = TreeRepair(state, output_row_changes)

    drift = state.drift_detector.measure_drift(vocabulary.counts, vocabulary.total_count, delta)
    if not state.anchors and options.tree != "rebuild":  # Peng et al. initialize at random.
        initialize_from_contexts(state, encoded, delta)
    if corpus.token_count:
        state.pending.begin_update(delta.added_rows, drift)
    displacement = DisplacementTracker(state.vectors, delta)
    return CountResult(delta, encoded, drift, displacement, online_counts, tree_repair)


def _reconstruct_count_result(state: ModelState, corpus: TokenizedCorpus) -> CountResult:
    """Replace `count_corpus` for a corpus whose counts the model already has or must not add."""
    vocabulary = state.vocabulary
    delta = vocabulary.reconstruct_delta(corpus.iter_vocabularies())
    state.apply_delta(delta)  # A pretrained word gets its anchor when a text first uses it.
    delta = state.pending.restore_delta(delta, vocabulary.counts)
    encoded = corpus.encode_rows(vocabulary.get_rows)
    displacement = DisplacementTracker(state.vectors, delta)
    return CountResult(delta, encoded, state.pending.drift, displacement)


def _begin_update(context: UpdateContext, source: Source, corpus: TokenizedCorpus) -> CountResult:
    counted = count_corpus(context.state, source, corpus, context.options, allow_online_counts=True)
    if counted.online_counts:
        context.callback(counted.online_counts.flush_counts)
    if corpus.token_count:
        new_word_count = len(counted.delta.added_rows)
        context.record_update(corpus.token_count, corpus.line_count, new_word_count, counted.corpus)
    _prepare_weights(context, counted, has_exact_counts=True)
    context.options.on_counted()
    return counted


def _resume_update(context: UpdateContext, corpus: TokenizedCorpus) -> CountResult:
    """Skip `_prepare_weights`, which has run. The update record says which jobs are complete."""
    state = context.state
    counted = _reconstruct_count_result(state, corpus)
    if state.pending.count_result:
        counted = state.pending.count_result._replace(corpus=counted.corpus, online_counts=None)
    record = state.update_log.records[-1]
    record.planned = context.count_planned_positions(counted.corpus)
    record.trained = min(record.trained, record.planned)
    return counted


def _begin_pending_training(context: UpdateContext, corpus: TokenizedCorpus) -> CountResult:
    """Begin the first training after `build_vocabulary`, on its text or on any other."""
    state = context.state
    pending = state.pending
    counted = _reconstruct_count_result(state, corpus)
    is_counted_text = corpus.compute_fingerprint() == pending.counted_fingerprint
    new_token_count = min(pending.token_count, corpus.token_count)
    pending.token_count -= new_token_count
    pending.begin_update(counted.delta.added_rows, counted.drift)
    # Tokens beyond the counted number are old text, which the replay buffer already represents.
    old_fraction = 1 - new_token_count / corpus.token_count
    pending.sampled_positions = int(old_fraction * counted.corpus.length)
    state.retrained_token_count += corpus.token_count
    _prepare_weights(context, counted, has_exact_counts=is_counted_text)
    return counted


def _begin_retraining(state: ModelState, corpus: TokenizedCorpus) -> CountResult:
    """Begin training on text that adds nothing to the counts or to the replay buffer."""
    vocabulary = state.vocabulary
    counted = _reconstruct_count_result(state, corpus)
    delta = counted.delta
    drift = state.drift_detector.measure_drift(vocabulary.counts, vocabulary.total_count, delta)
    if corpus.token_count:
        state.pending.begin_update(delta.added_rows, drift)
        state.pending.sampled_positions = counted.corpus.length
        state.retrained_token_count += corpus.token_count
    return counted._replace(drift=drift)


def _prepare_weights(context: UpdateContext, counted: CountResult, has_exact_counts: bool) -> None:
    """Make the changes to the weights that must happen exactly once for each counted text.

    Shrinking requires that `counted.delta` is exactly what counting added. If it included old
    text, a word would seem to have no old uses, and its vectors would be scaled to zero.
    """
    state = context.state
    if not counted.corpus.has_windows():
        return
    if state.anchors:
        state.pending.has_new_contexts = True
    elif has_exact_counts and not context.options.freeze:
        shrink_weights(state, counted.delta, counted.drift)


def train_corpus(
    context: UpdateContext,
    corpus: TokenizedCorpus,
    counted: CountResult,
    history: LocalEncodedCorpus | None,
) -> Report:
    """Repair the tree, and train on the positions that the latest update record plans."""
    state = context.state
    delta = counted.delta
    _log.info("read %d tokens; the model has %d words", corpus.token_count, len(state.vocabulary))
    schedule_fraction = _repair_tree(context, counted, history)
    loss = None
    is_resumed = False
    if corpus.token_count:
        record = state.update_log.records[-1]
        is_resumed = record.trained > 0
        if record.planned:
            with plan_pass(context, counted, history, schedule_fraction) as training_pass:
                checkpoint = None
                if (path := context.options.checkpoint) is not None:
                    checkpoint = Checkpoint(path, state, context.options, counted.corpus, history)
                scheduler = JobScheduler(record, checkpoint)
                loss = context.executor.run_pass(state, training_pass, scheduler)
                check_convergence(loss, state, delta.is_first_update)
        state.pending.finish_update(delta.added_rows)
    if loss is None and len(delta.added_rows) and delta.is_first_update and not is_resumed:
        _log.warning("the vectors may be untrained: no line kept two known words after subsampling")
    return _create_report(context, corpus, counted, loss)


def _repair_tree(
    context: UpdateContext, counted: CountResult, history: LocalEncodedCorpus | None
) -> float:
    """Retrain the changed tree nodes. Return the fraction of the learning-rate schedule used."""
    if not counted.tree_repair:
        return 0.0
    return counted.tree_repair.retrain_nodes(
        context.executor.backend, history, counted.corpus.length, context.options
    )


@contextmanager
def plan_pass(
    context: UpdateContext,
    counted: CountResult,
    history: LocalEncodedCorpus | None,
    schedule_fraction: float,
) -> Iterator[TrainingPass]:
    """Yield the main pass. For a pretrained model, also fit the output layer before and after."""
    state = context.state
    options = context.options
    settings = options.settings
    delta = counted.delta
    with ExitStack() as stack:
        input_rate_scales = np.empty(0, np.float32)
        project_weights = None
        if state.anchors:
            backend = context.executor.backend
            corpus = get_local_corpus(counted.corpus)
            finetuning = constrain_finetuning(
                state, backend, corpus, delta, options.freeze, settings, options.progress
            )
            constraint = stack.enter_context(finetuning)
            input_rate_scales = constraint.input_rate_scales
            project_weights = constraint.project_to_anchors
        elif options.freeze:
            input_rate_scales = np.zeros(len(state.vocabulary), np.float32)
            input_rate_scales[delta.added_rows] = 1
        yield TrainingPass(
            corpus=counted.corpus,
            settings=settings,
            replay=plan_replay(state, settings, delta, counted.drift, history, input_rate_scales),
            input_rate_scales=input_rate_scales,
            schedule_fraction=schedule_fraction,
            is_first_update=delta.is_first_update,
            online_counts=counted.online_counts,
            progress=options.progress,
            callback=options.callback,
            project_weights=project_weights,
        )


def _create_report(
    context: UpdateContext, corpus: TokenizedCorpus, counted: CountResult, loss: float | None
) -> Report:
    vocabulary = context.state.vocabulary
    delta = counted.delta
    moved, moved_in_text = counted.displacement.compute_distances()
    tree_fields = {}
    if counted.tree_repair:
        changes = counted.tree_repair.output_row_changes
        tree_fields = context.state.objective.compute_report_fields(vocabulary.counts, changes)
    report = Report(
        tokens=corpus.token_count,
        skipped_tokens=corpus.skipped_token_count,
        duplicate_lines=corpus.duplicate_line_count,
        duplicate_tokens=corpus.duplicate_token_count,
        new_words=len(delta.added_rows),
        evicted_words=len(delta.evicted_words),
        loss=loss,
        moved=moved,
        moved_in_text=moved_in_text,
        added=[vocabulary.words[row] for row in delta.added_rows.tolist()],
        evicted=delta.evicted_words,
        seconds=context.elapsed_seconds,
        **tree_fields,
    )
    _log.info("%s", report)
    return report
