from itertools import pairwise

import pytest

from growvec import GrowvecError, Settings
from growvec.distributed.driver import compute_round_ends
from growvec.distributed.replica import JobSequence, Replica
from growvec.distributed.shards import assign_shards, resolve_corpus
from growvec.training.jobs import Job


def test_restore_shard_rejects_changed_file(write_corpus_file):
    corpus = resolve_corpus(write_corpus_file([["a", "b"]]))
    replica = Replica(1)
    arguments = corpus, assign_shards(corpus, 1)[0], Settings()
    fingerprint = replica.read_shard(*arguments).fingerprint
    write_corpus_file([["b", "a"]])
    with pytest.raises(GrowvecError, match="shard has changed since it was counted"):
        replica.restore_shard(*arguments, fingerprint)


@pytest.mark.parametrize("replica_count", [1, 2, 32])
@pytest.mark.parametrize("position_count", [10, 10**10])
def test_rounds_cover_each_position_once(position_count, replica_count):
    ranges = [(500, 777), (0, 3), (3, 500)]
    sequence = JobSequence(Job(start, stop, 0, 0.1, 0, 0, 0) for start, stop in ranges)
    fractions = [0, *compute_round_ends(position_count, 1000, replica_count)]
    jobs = [job for bounds in pairwise(fractions) for job in sequence.iter_range(*bounds)]
    positions = [position for job in jobs for position in range(job.start, job.stop)]
    assert positions == [*range(500, 777), *range(500)]
