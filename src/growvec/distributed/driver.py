"""Schedule training in rounds. The driver's model always reflects the last complete round."""

import logging
import math
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import ray

from growvec.callbacks import Progress
from growvec.distributed.actor_pool import ActorPool, put_serialized
from growvec.distributed.aggregation import MergeRule, SparseRows
from growvec.distributed.replica import Round, RoundResult
from growvec.training.backend import LossSum, sum_losses
from growvec.training.components.replay_buffer import ReplayBuffer
from growvec.training.executor import JobScheduler
from growvec.training.passes import TrainingPass
from growvec.training.state import ModelState

# A round's length with two replicas, as a fraction of all the work and of the completed work.
_MIN_ROUND_FRACTION = 1 / 128
_ROUND_GROWTH_FRACTION = 1 / 4
# The larger of these two limits the positions that each replica trains on in one round.
_ROUND_LIMIT_PER_WORD = 256
_MIN_ROUND_LIMIT = 1 << 24

_log = logging.getLogger("growvec")


class RoundTraffic(NamedTuple):
    """One round's totals over all replicas."""

    token_count: int
    sent_bytes: int
    """Changed rows, sent to the replicas that own them."""
    merged_bytes: int
    """Merged rows. Each is sent to every other replica and to the driver."""
    pair_bytes: int
    """Pairs for the driver's replay buffer."""


class _PendingRound(NamedTuple):
    round: Round
    result_refs: list[Any]
    merged_refs: list[Any]


def compute_round_ends(position_count: int, word_count: int, replica_count: int) -> list[float]:
    """Return the fraction of its work that each replica has completed after each round.

    The weights change more slowly as training proceeds, so rounds grow with the completed work.
    More replicas depend more on the merge rule, so their rounds are shorter. Rounds stop growing
    once synchronization, which transfers at most the whole vocabulary, is cheap in comparison.
    With one replica, rounds serve only as checkpoints.
    """
    max_positions = max(_ROUND_LIMIT_PER_WORD * word_count, _MIN_ROUND_LIMIT) * replica_count
    ends = [0.0]
    while (start := ends[-1]) < 1:
        length = 1.0
        if replica_count > 1:
            length = max(_MIN_ROUND_FRACTION, _ROUND_GROWTH_FRACTION * start)
            length /= math.log2(replica_count)
        length = min(length, max_positions / position_count)
        ends.append(start + length if start + 1.25 * length < 1 else 1.0)
    return ends[1:]


class Driver:
    def __init__(
        self,
        state: ModelState,
        training_pass: TrainingPass,
        scheduler: JobScheduler,
        pool: ActorPool,
        merge_rule: MergeRule,
    ) -> None:
        self._state = state
        self._pass = training_pass
        self._scheduler = scheduler
        self._pool = pool
        self._merge_rule = merge_rule
        self._pass_fields_ref = put_serialized(
            (training_pass.replay, training_pass.input_rate_scales, training_pass.schedule_fraction)
        )
        shard_lengths = training_pass.corpus.map_shards(attrgetter("length"))
        totals = [length * training_pass.settings.epochs for length in shard_lengths]
        ends = compute_round_ends(sum(totals), len(state.vocabulary), len(totals))
        self._fractions = [0.0, *ends]
        self._positions = [sum(round(end * total) for total in totals) for end in self._fractions]
        # Round n starts before round n - 1 is applied, so it uses the rate after round n - 2.
        self._sampling_rates = [state.replay_buffer.sampling_rate] * 2
        self._rng = state.create_rng("memory")
        self._loss = LossSum()
        self.round_traffic: list[RoundTraffic] = []
        """One entry for each completed round."""

    def run_rounds(self) -> float | None:
        """Return the last epoch's mean loss."""
        self._pool.run_with_retries(self._run_remaining_rounds)
        self._state.compact_replay_buffer()
        return self._loss.mean

    def _run_remaining_rounds(self) -> None:
        self._broadcast_model()
        rounds = self._submit_rounds()
        next_round = next(rounds, None)
        while pending := next_round:
            next_round = next(rounds, None)  # The replicas train while `pending` is applied.
            results = ray.get(pending.result_refs)
            self._apply_round(pending.round, results, ray.get(pending.merged_refs))
            self._pool.reset_failure_count()
            self._scheduler.save_checkpoint_if_due()
            position = self._positions[len(self.round_traffic)]
            self._pass.progress(Progress("training", position, self._positions[-1]))

    def _broadcast_model(self) -> None:
        """Omit the admission candidates, and the replay buffer, which the replay plan contains."""
        arrays = self._state.get_arrays() | ReplayBuffer().get_arrays()
        candidate_keys = ("candidates", "candidate_fingerprints")
        arrays_ref = ray.put(arrays | dict.fromkeys(candidate_keys, np.empty((0, 2), np.int64)))
        replicas = self._pool.replicas
        arguments = (len(replicas), self._pass.settings, arrays_ref, self._pass_fields_ref)
        ray.get([actor.load_model.remote(i, *arguments) for i, actor in enumerate(replicas)])

    def _submit_rounds(self) -> Iterator[_PendingRound]:
        """Submit the remaining rounds. Rows pass between replicas as object references."""
        replicas = self._pool.replicas
        methods = [actor.train_round.options(num_returns=1 + len(replicas)) for actor in replicas]
        merged_refs: list[Any] = []
        for index in range(len(self.round_traffic), len(self._fractions) - 1):
            is_completed = self._positions[index + 1] <= self._scheduler.resumed_positions
            start, stop = self._fractions[index : index + 2]
            round = Round(start, stop, self._sampling_rates[index], is_completed)
            calls = (method.remote(round, *merged_refs) for method in methods)
            result_refs, *update_refs = zip(*calls, strict=True)
            merged_refs = [
                owner.merge_rows.remote(round, self._merge_rule, *refs)
                for owner, refs in zip(replicas, update_refs, strict=True)
            ]
            del update_refs  # Lets Ray free the row updates once they are merged.
            yield _PendingRound(round, list(result_refs), merged_refs)

    def _apply_round(
        self, round: Round, results: list[RoundResult], merged_rows: list[list[SparseRows]]
    ) -> None:
        state = self._state
        epochs = self._pass.settings.epochs
        index = len(self.round_traffic)
        start, stop = self._positions[index : index + 2]
        pairs = np.concatenate([result.pairs for result in results])
        with state.lock.guard_consistency():
            for owner_rows in merged_rows:
                for layer, rows in zip((state.inputs, state.outputs), owner_rows, strict=True):
                    layer.rows[rows.indices] = rows.values
            # A retry skips the rounds that the interrupted attempt has sampled.
            if len(pairs) and start >= state.pending.sampled_positions:
                state.pending.sampled_positions = stop
                capacity = state.replay_capacity
                state.replay_buffer.add_pairs(pairs, capacity, self._rng, round.sampling_rate)
            if round.start_fraction * epochs < 1 <= round.stop_fraction * epochs:
                state.compact_replay_buffer()  # Overlaps with the replicas' later epochs.
            self._scheduler.record_progress(stop)
        self._sampling_rates.append(state.replay_buffer.sampling_rate)
        self._loss = sum_losses([self._loss, sum_losses(result.loss for result in results)])
        traffic = RoundTraffic(
            token_count=stop - start,
            sent_bytes=sum(result.sent_bytes for result in results),
            merged_bytes=sum(rows.nbytes for owner_rows in merged_rows for rows in owner_rows),
            pair_bytes=pairs.nbytes,
        )
        self.round_traffic.append(traffic)
        _log.debug("round %d: %s", index + 1, traffic)
