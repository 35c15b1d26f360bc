"""The worker actor, which stores one shard of the corpus and trains a copy of the model on it."""

import logging
import pickle
from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import accumulate, chain
from logging.handlers import BufferingHandler
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.callbacks import ignore_progress
from growvec.concurrency import OrderedThreadPool, count_usable_cpus
from growvec.corpus.classification import TokenizerSelector
from growvec.corpus.deduplication import LineIndex
from growvec.corpus.loader import load_segments
from growvec.corpus.segments import SegmentVocabulary
from growvec.corpus.source import Corpus
from growvec.distributed.aggregation import (
    MergeRule,
    ReplicatedLayer,
    RowUpdates,
    SparseRows,
    estimate_curvatures,
)
from growvec.distributed.shards import CorpusRange, iter_chunks
from growvec.errors import CorpusError
from growvec.settings import Settings
from growvec.training.backend import LossSum, create_backend, sum_losses, use_backend
from growvec.training.components.pair_index import subsample_pairs
from growvec.training.jobs import Job, compute_learning_rate, generate_jobs
from growvec.training.passes import JobRunner, TrainingPass
from growvec.training.replay import sample_job_pairs
from growvec.training.state import ModelState
from growvec.vocabulary.hash_table import HashTable

_MAX_MERGED_ENTRIES = 1 << 23
"""The approximate size limit of a merged vocabulary, which bounds the driver's working set."""
_SEED_STRIDE = 16
"""Greater than the number of consecutive seeds that a job uses, unless SGD splits it."""


class ShardSummary(NamedTuple):
    """A shard's totals before deduplication."""

    token_count: int
    skipped_token_count: int
    fingerprint: int
    segment_count: int
    line_record_count: int
    has_text: bool
    selector: TokenizerSelector
    warnings: list[str]


class Round(NamedTuple):
    """A range of each replica's work, after which the replicas merge their rows."""

    start_fraction: float
    stop_fraction: float
    sampling_rate: float
    """The fraction of windows that each contribute one pair to the replay buffer."""
    is_completed: bool
    """Whether the restored weights already include this round, so that only pairs are needed."""


class RoundResult(NamedTuple):
    loss: LossSum
    """Over the jobs of the last epoch."""
    pairs: NDArray[np.int64]
    """Sorted, so that their order does not reveal the text."""
    sent_bytes: int
    """The size of the row updates for other replicas."""


class Replica:
    def __init__(self, thread_count: int) -> None:
        self._thread_count = min(thread_count, count_usable_cpus())
        self._resources = ExitStack()

    def read_shard(
        self, corpus: Corpus, ranges: list[CorpusRange], settings: Settings
    ) -> ShardSummary:
        self._resources.close()
        settings = replace(settings, workers=self._thread_count)
        selector = TokenizerSelector(settings.tokenizer)
        logger = logging.getLogger("growvec")
        handler = BufferingHandler(1 << 30)
        logger.addHandler(handler)
        try:
            loader = load_segments(
                corpus, settings, ignore_progress, lambda _: map(iter_chunks, ranges), selector
            )
            self._tokenized = shard = self._resources.enter_context(loader)
        finally:
            logger.removeHandler(handler)
        return ShardSummary(
            shard.token_count,
            shard.skipped_token_count,
            shard.compute_fingerprint(),
            shard.segment_count,
            shard.line_record_count,
            shard.has_text,
            selector,
            [record.getMessage() for record in handler.buffer],
        )

    def restore_shard(
        self, corpus: Corpus, ranges: list[CorpusRange], settings: Settings, fingerprint: int
    ) -> None:
        """Read the shard of a failed replica, whose counts are already in the model."""
        if self.read_shard(corpus, ranges, settings).fingerprint != fingerprint:
            raise CorpusError("a failed replica's shard has changed since it was counted")

    def read_line_indexes(self, start: int, stop: int) -> list[LineIndex]:
        return list(self._tokenized.read_line_indexes(start, stop))

    def drop_lines(self, packed_masks: list[tuple[NDArray[np.uint8], int]]) -> None:
        """Each item is a segment's mask from `np.packbits`, and its length."""
        self._tokenized.drop_lines(
            np.unpackbits(bits, count=length).view(np.bool_) for bits, length in packed_masks
        )

    def summarize_counts(self) -> list[SegmentVocabulary]:
        return list(merge_vocabularies(self._tokenized.iter_vocabularies()))

    def encode_rows(self, hashes: NDArray[np.int64], rows: NDArray[np.int32]) -> int:
        """Encode the shard with the `rows` of its in-vocabulary `hashes`, and return its length."""
        if not hasattr(self, "_encoded"):  # The driver repeats the call if another replica dies.
            table = HashTable(hashes.copy(), rows.astype(np.int64) + 1)
            self._encoded = self._tokenized.encode_rows(
                lambda keys: (table.get_values(keys) - 1).astype(np.int32)
            )
        return self._encoded.length

    def apply_function(self, serialized_function: bytes) -> Any:
        return pickle.loads(serialized_function)(self._encoded)

    def load_model(
        self,
        replica_index: int,
        replica_count: int,
        settings: Settings,
        arrays: Mapping[str, NDArray[Any]],
        serialized_pass_fields: bytes,
    ) -> None:
        """Replace the model with the driver's, discarding the updates of any unfinished round."""
        self._layers: list[ReplicatedLayer] = []  # Frees the previous copies.
        self._index = replica_index
        self._pass = TrainingPass(self._encoded, settings, *pickle.loads(serialized_pass_fields))
        seeds = np.random.SeedSequence([settings.seed, replica_index]).generate_state(1, np.uint64)
        state = ModelState(replace(settings, seed=seeds[0], workers=self._thread_count), arrays)
        self._state = state
        self._backend = create_backend(settings)
        schedule_range = (self._pass.schedule_fraction, 1)
        self._jobs = JobSequence(
            generate_jobs(state, self._encoded, settings, schedule_range, self._backend.job_limits)
        )
        self._runner = JobRunner(
            state, self._backend, self._pass, self._encoded, self._thread_count
        )
        self._layers = [
            ReplicatedLayer(layer.rows, settings, replica_index, replica_count)
            for layer in (state.inputs, state.outputs)
        ]

    def train_round(self, round: Round, *merged_rows: list[SparseRows]) -> tuple[Any, ...]:
        """Return a `RoundResult`, followed by both layers' `RowUpdates` for each owner."""
        for layer_index, layer in enumerate(self._layers):
            layer.begin_round([owner_rows[layer_index] for owner_rows in merged_rows])

        def run_job(job: Job) -> tuple[LossSum, NDArray[np.int64]]:
            pairs = sample_job_pairs(self._state, self._encoded, job)
            pairs = subsample_pairs(pairs, round.sampling_rate, np.random.default_rng(job.seed))
            loss = LossSum() if round.is_completed else self._runner.run_job(job)
            return loss if job.epoch == self._pass.settings.epochs - 1 else LossSum(), pairs

        jobs = self._jobs.iter_range(round.start_fraction, round.stop_fraction)
        with (
            use_backend(self._backend, self._state, self._thread_count),
            OrderedThreadPool(self._thread_count) as pool,
        ):
            results = list(pool.map(run_job, jobs))
        loss = sum_losses(job_loss for job_loss, _ in results)
        pairs = np.concatenate([np.empty(0, np.int64), *(job_pairs for _, job_pairs in results)])
        updates = list(zip(*(layer.collect_updates() for layer in self._layers), strict=True))
        outgoing_updates = updates[: self._index] + updates[self._index + 1 :]
        sent_bytes = sum(update.nbytes for update in chain.from_iterable(outgoing_updates))
        return RoundResult(loss, np.sort(pairs), sent_bytes), *updates

    def merge_rows(
        self, round: Round, merge_rule: MergeRule, *updates: tuple[RowUpdates, RowUpdates]
    ) -> list[SparseRows]:
        """Merge all replicas' updates to the rows that this replica owns in each layer."""
        settings = self._pass.settings
        start = self._pass.schedule_fraction
        midpoint = (round.start_fraction + round.stop_fraction) / 2
        rate = compute_learning_rate(settings, start + midpoint * (1 - start))
        updates_by_layer = list(zip(*updates, strict=True))
        curvatures = estimate_curvatures(updates_by_layer, settings.hs)
        return [
            layer.merge_updates(updates_by_layer[index], curvatures[index], rate, merge_rule)
            for index, layer in enumerate(self._layers)
        ]


class JobSequence:
    """A replica's jobs, concatenated so that a round can start and stop inside a job."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._jobs = list(jobs)
        self._offsets = [0, *accumulate(job.length for job in self._jobs)]

    def iter_range(self, start_fraction: float, stop_fraction: float) -> Iterator[Job]:
        offset = round(start_fraction * self._offsets[-1])
        stop_offset = round(stop_fraction * self._offsets[-1])
        while offset < stop_offset:
            index = bisect(self._offsets, offset) - 1
            job = self._jobs[index]
            skipped_length = offset - self._offsets[index]
            length = min(stop_offset, self._offsets[index + 1]) - offset
            start = job.start + skipped_length
            seed = job.seed + _SEED_STRIDE * skipped_length
            yield job._replace(start=start, stop=start + length, seed=seed)
            offset += length


def merge_vocabularies(vocabularies: Iterable[SegmentVocabulary]) -> Iterator[SegmentVocabulary]:
    """Merge consecutive vocabularies into fewer, larger ones without repeated tokens."""
    remaining = iter(vocabularies)
    for first in remaining:
        yield _merge_until_full(chain([first], remaining))


def _merge_until_full(vocabularies: Iterator[SegmentVocabulary]) -> SegmentVocabulary:
    table = HashTable(np.empty(0, np.int64), np.empty(0, np.int64))
    hashes = []
    packed_tokens = []
    for vocabulary in vocabularies:
        slots = table.insert_keys(vocabulary.hashes)
        unseen = np.flatnonzero(table.values[slots] == 0)
        is_new = np.zeros(len(slots), bool)
        is_new[unseen[np.unique(slots[unseen], return_index=True)[1]]] = True
        np.add.at(table.values, slots, vocabulary.counts.astype(np.int64))
        new_entries = vocabulary.select_entries(is_new)
        hashes.append(new_entries.hashes)
        packed_tokens.append(new_entries.packed_tokens)
        if table.size > _MAX_MERGED_ENTRIES:
            break
    keys = np.concatenate(hashes)
    counts: NDArray[Any] = table.get_values(keys)
    return SegmentVocabulary(keys, counts, b"".join(packed_tokens))
