"""Read a source into a TokenizedCorpus in parallel. The model changes only after this succeeds."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import NamedTuple

from growvec.callbacks import Progress, ProgressCallback
from growvec.concurrency import OrderedThreadPool, map_items
from growvec.corpus.classification import TextClassifier, TokenizerSelector, UnsegmentedTextDetector
from growvec.corpus.readers import Partitions, Reader, is_frame, iter_partitions
from growvec.corpus.segments import MAX_TOKEN_BYTES, Chunk, OverlongTokenFilter, SegmentTransform
from growvec.corpus.source import Corpus, Source, to_corpus
from growvec.corpus.store import LocalTokenizedCorpus, SequenceKey, TemporaryArrayStore
from growvec.corpus.tables.columns import create_ungrouped_events_error
from growvec.corpus.text_blocks import TextBlock, split_block
from growvec.settings import Settings
from growvec.tokens import Tokenizer

_KeyedChunks = Iterator[tuple[SequenceKey, Chunk]]

_MAX_OPEN_FILES = 16
_MAX_THREADS = 4
"""Each thread uses about 15 MB, and a fifth of the work holds the GIL."""
_MIN_EVENT_COUNT = 50
"""Fewer single-token cells may be short texts rather than an event log."""

_log = logging.getLogger("growvec")


@contextmanager
def load_corpus(
    source: Source,
    settings: Settings,
    progress: ProgressCallback,
    reader: Reader = iter_partitions,
) -> Iterator[LocalTokenizedCorpus]:
    """Tokenize and deduplicate `source`, into a temporary store that is deleted on exit."""
    selector = TokenizerSelector(settings.tokenizer)
    with load_segments(to_corpus(source), settings, progress, reader, selector) as tokenized:
        selector.warn_about_ids()
        tokenized.deduplicate_lines()
        progress(Progress("reading", tokenized.token_count, None))
        yield tokenized


@contextmanager
def load_segments(
    corpus: Corpus,
    settings: Settings,
    progress: ProgressCallback,
    reader: Reader,
    selector: TokenizerSelector,
) -> Iterator[LocalTokenizedCorpus]:
    """Run the steps that need no other shard of the corpus. Duplicate lines remain."""
    thread_count = min(settings.thread_count, _MAX_THREADS)
    with closing(TemporaryArrayStore()) as store:
        tokenized = LocalTokenizedCorpus(store, selector.tokenizer, thread_count)
        loader = _CorpusLoader(corpus, selector, tokenized)
        with OrderedThreadPool(min(settings.thread_count, _MAX_OPEN_FILES)) as pool:
            chunks = _interleave_partitions(reader(corpus), pool)
            map_items(loader.run_task, loader.generate_tasks(chunks, progress), thread_count)
        loader.finalize_corpus()
        yield tokenized


class _ChunkTask(NamedTuple):
    key: SequenceKey
    chunk: Chunk
    tokenizer: Tokenizer
    is_prose: bool


class _CorpusLoader:
    """Classifies chunks on the calling thread, and converts and stores them on worker threads."""

    def __init__(
        self, corpus: Corpus, selector: TokenizerSelector, tokenized: LocalTokenizedCorpus
    ) -> None:
        self._corpus = corpus
        self._selector = selector
        self._tokenized = tokenized
        self._classifier = TextClassifier(selector)
        self._unsegmented_detector = UnsegmentedTextDetector()
        self._overlong_filter = OverlongTokenFilter()
        self._transforms: list[SegmentTransform] = [self._overlong_filter]
        is_table = bool(corpus.columns) or is_frame(corpus)
        self._is_possible_event_log = is_table and corpus.group_by is None

    def generate_tasks(
        self, chunks: _KeyedChunks, progress: ProgressCallback
    ) -> Iterator[_ChunkTask]:
        for key, chunk in chunks:
            if self._tokenized.token_count:
                progress(Progress("reading", self._tokenized.token_count, None))
            for index, (part, is_prose) in enumerate(self._split_chunk(chunk)):
                yield _ChunkTask((*key, index), part, self._selector.tokenizer, is_prose)

    def _split_chunk(self, chunk: Chunk) -> Iterator[tuple[Chunk, bool]]:
        """Yield the parts of `chunk`, and whether each is prose."""
        if not isinstance(chunk, TextBlock):
            yield chunk, False
        elif self._corpus.tokenize:  # Run it on this thread, because it may not be thread-safe.
            yield from self._classifier.tokenize_block(chunk, self._corpus.tokenize)
        else:
            for block, is_prose in self._classifier.classify_block(chunk):
                for part in split_block(block):
                    yield part, is_prose

    def run_task(self, task: _ChunkTask) -> None:
        deduplicate = task.is_prose and self._corpus.deduplicate
        for index, segment in enumerate(task.chunk.to_segments(task.tokenizer)):
            if isinstance(task.chunk, TextBlock) and len(segment.vocabulary.counts):
                self._tokenized.has_text = True
                self._unsegmented_detector.add_vocabulary(segment.vocabulary, task.chunk)
            if self._is_possible_event_log and segment.has_windows():
                self._is_possible_event_log = False
            for transform in self._transforms:
                segment = transform.transform_segment(segment)
            self._tokenized.add_segment((*task.key, index), segment, deduplicate)

    def finalize_corpus(self) -> None:
        """Record the totals, and run the checks that need the whole corpus."""
        self._tokenized.tokenizer = self._selector.tokenizer
        self._tokenized.skipped_token_count = skipped_count = self._overlong_filter.dropped_count
        self._unsegmented_detector.validate_corpus()
        if self._is_possible_event_log and self._tokenized.token_count >= _MIN_EVENT_COUNT:
            raise create_ungrouped_events_error("the corpus", "one token in every cell")
        if skipped_count:
            _log.warning("tokens over %d bytes, skipped: %d", MAX_TOKEN_BYTES, skipped_count)


def _interleave_partitions(partitions: Partitions, pool: OrderedThreadPool) -> _KeyedChunks:
    """Read several partitions round-robin, because each file is decompressed serially."""
    pending = (_attach_keys(index, chunks) for index, chunks in enumerate(partitions))
    active: list[_KeyedChunks] = []
    while active := active + list(islice(pending, pool.thread_count - len(active))):
        # A single partition is read on this thread, where Ctrl-C can interrupt a blocked pipe.
        map_function = map if len(active) == 1 else pool.map
        items = list(map_function(lambda chunks: next(chunks, None), active))
        active = [chunks for chunks, item in zip(active, items, strict=True) if item]
        yield from filter(None, items)


def _attach_keys(partition_index: int, chunks: Iterator[Chunk]) -> _KeyedChunks:
    return (((partition_index, index), chunk) for index, chunk in enumerate(chunks))
