"""Driver-side proxies for a corpus whose tokens are stored on the replicas."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import ray

from growvec.corpus.classification import TokenizerSelector
from growvec.corpus.deduplication import DuplicateFinder, LineIndex, combine_fingerprints
from growvec.corpus.segments import SegmentVocabulary, select_integer_type
from growvec.corpus.source import Corpus
from growvec.corpus.store import EncodedCorpus, LocalEncodedCorpus, RowLookup, record_duplicates
from growvec.distributed.actor_pool import ActorPool, put_serialized
from growvec.distributed.replica import ShardSummary
from growvec.distributed.shards import assign_shards
from growvec.settings import Settings

Result = TypeVar("Result")

_INDEX_BATCH_SIZE = 64
"""The number of segments whose line indexes the driver buffers at a time."""

_log = logging.getLogger("growvec")


class ShardedTokenizedCorpus:
    """A `TokenizedCorpus`. Constructing it makes each replica in `pool` read one shard."""

    def __init__(self, pool: ActorPool, corpus: Corpus, settings: Settings) -> None:
        shards = assign_shards(corpus, pool.replica_count)
        options = replace(corpus, source=[])
        summaries: list[ShardSummary] = pool.call_replicas(
            lambda replica, index: replica.read_shard.remote(options, shards[index], settings)
        )
        pool.add_recovery_step(
            lambda replica, index: replica.restore_shard.remote(
                options, shards[index], settings, summaries[index].fingerprint
            )
        )
        selector = TokenizerSelector(settings.tokenizer)
        for summary in summaries:
            selector.merge_evidence(summary.selector)
        for warning in dict.fromkeys(text for summary in summaries for text in summary.warnings):
            _log.warning("%s", warning)
        selector.warn_about_ids()
        self.tokenizer = selector.tokenizer
        self.has_text = any(summary.has_text for summary in summaries)
        self.token_count = sum(summary.token_count for summary in summaries)
        self.skipped_token_count = sum(summary.skipped_token_count for summary in summaries)
        self.line_count = self.duplicate_line_count = self.duplicate_token_count = 0
        self._pool = pool
        self._summaries = summaries
        self._integer_type: type | None = None
        self._deduplicate_lines()
        self._shard_vocabularies: list[list[SegmentVocabulary]] = pool.call_replicas(
            lambda replica, _: replica.summarize_counts.remote()
        )

    def iter_vocabularies(self) -> Iterator[SegmentVocabulary]:
        for vocabularies in self._shard_vocabularies:
            for vocabulary in vocabularies:
                writable = vocabulary._replace(hashes=vocabulary.hashes.copy())
                yield writable.convert_integers(self._integer_type)

    def set_integer_type(self, integer_type: type | None) -> None:
        self._integer_type = select_integer_type(self.iter_vocabularies, integer_type)

    def compute_fingerprint(self) -> int:
        return combine_fingerprints((s.fingerprint, s.token_count) for s in self._summaries)

    def encode_rows(self, get_rows: RowLookup) -> EncodedCorpus:
        lookup_refs = []
        no_hashes = np.empty(0, np.int64)
        while self._shard_vocabularies:
            vocabularies = self._shard_vocabularies.pop(0)
            hashes = np.concatenate([no_hashes, *(each.hashes for each in vocabularies)])
            converted = (each.convert_integers(self._integer_type).hashes for each in vocabularies)
            rows = get_rows(np.concatenate([no_hashes, *converted]))
            lookup_refs.append((ray.put(hashes[rows >= 0]), ray.put(rows[rows >= 0])))

        def encode_shard(replica: Any, shard_index: int) -> Any:
            return replica.encode_rows.remote(*lookup_refs[shard_index])

        shard_lengths = self._pool.call_replicas(encode_shard)
        self._pool.add_recovery_step(encode_shard)
        return ShardedEncodedCorpus(self._pool, sum(shard_lengths))

    def _deduplicate_lines(self) -> None:
        """The shards form one sequence of segments, so lines may span and repeat across shards."""
        finder = DuplicateFinder(sum(summary.line_record_count for summary in self._summaries))
        masks = finder.find_duplicates(self._fetch_line_indexes())
        mask_refs = [
            ray.put([(np.packbits(mask), len(mask)) for mask in islice(masks, shard.segment_count)])
            for shard in self._summaries
        ]

        def drop_lines(replica: Any, shard_index: int) -> Any:
            return replica.drop_lines.remote(mask_refs[shard_index])

        self._pool.call_replicas(drop_lines)
        self._pool.add_recovery_step(drop_lines)
        record_duplicates(self, finder)

    def _fetch_line_indexes(self) -> Iterator[LineIndex]:
        def fetch_batch(shard_index: int, start: int) -> Any:
            replica = self._pool.replicas[shard_index]
            return ray.get(replica.read_line_indexes.remote(start, start + _INDEX_BATCH_SIZE))

        for shard_index, summary in enumerate(self._summaries):
            for start in range(0, summary.segment_count, _INDEX_BATCH_SIZE):
                yield from self._pool.run_with_retries(partial(fetch_batch, shard_index, start))


class ShardedEncodedCorpus:
    """An `EncodedCorpus` that runs each function on the replica that stores the shard."""

    def __init__(self, pool: ActorPool, length: int) -> None:
        self.length = length
        self._pool = pool

    def map_shards(self, function: Callable[[LocalEncodedCorpus], Result]) -> list[Result]:
        function_ref = put_serialized(function)
        return self._pool.call_replicas(lambda actor, _: actor.apply_function.remote(function_ref))

    def has_windows(self) -> bool:
        return any(self.map_shards(LocalEncodedCorpus.has_windows))

    def compute_digest(self) -> bytes:
        return b"shards" + b"".join(self.map_shards(LocalEncodedCorpus.compute_digest))
