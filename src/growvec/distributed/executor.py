"""The executor that reads and trains on a Ray cluster. It imports Ray on first use."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from numbers import Integral
from typing import TYPE_CHECKING

from growvec.callbacks import Progress, ProgressCallback
from growvec.corpus.source import Source
from growvec.corpus.store import TokenizedCorpus
from growvec.distributed.aggregation import MergeRule, compute_curvature_weights
from growvec.distributed.shards import resolve_corpus
from growvec.errors import ClusterError, SettingsError
from growvec.settings import Settings
from growvec.training.backend import Backend
from growvec.training.executor import JobScheduler
from growvec.training.options import UpdateOptions
from growvec.training.passes import TrainingPass
from growvec.training.state import ModelState

if TYPE_CHECKING:
    from growvec.distributed.actor_pool import ActorPool
    from growvec.distributed.driver import RoundTraffic

_ADDRESS_PATTERN = re.compile(r"auto|[^/\s]+:\d{1,5}")
_MAX_REPLICAS = 1 << 10


class RayExecutor:
    """An `Executor` whose replicas each read one shard of the corpus and train on it.

    `ray` is a cluster address, or True to use the program's connection or else a local cluster.
    `backend` runs the passes that stay on the driver, such as tree repair.
    """

    _pool: "ActorPool"
    """Exists only inside `load_corpus`."""

    def __init__(
        self,
        backend: Backend,
        ray: object,
        replicas: int | None = None,
        merge_rule: MergeRule = compute_curvature_weights,
    ) -> None:
        if ray is False:
            raise SettingsError(f"replicas={replicas!r} requires a cluster: also pass ray")
        if ray is not True and not (isinstance(ray, str) and _ADDRESS_PATTERN.fullmatch(ray)):
            raise SettingsError(f"a Ray cluster's address is HOST:PORT or auto, not {ray!r}")
        is_integer = isinstance(replicas, Integral) and not isinstance(replicas, bool)
        if replicas is not None and not (is_integer and 1 <= replicas <= _MAX_REPLICAS):
            raise SettingsError(
                f"replicas must be an integer from 1 to {_MAX_REPLICAS}, not {replicas!r}"
            )
        self.backend = backend
        self.round_traffic: list[RoundTraffic] = []
        """One entry for each completed round of the last pass."""
        self._address = ray if isinstance(ray, str) else None
        self._replica_count = replicas
        self._merge_rule = merge_rule

    def validate_options(self, state: ModelState, options: UpdateOptions) -> None:
        if state.anchors:
            raise SettingsError("imported vectors are updated on one machine only: omit ray")
        if options.callback:
            raise SettingsError("a cluster does not pause between epochs: omit callbacks or ray")
        if batch_size := options.settings.batch_size:
            raise SettingsError(
                f"batch_size={batch_size} requires training in corpus order, which a cluster "
                "does not support: omit batch_size or ray"
            )
        if options.history is not None:
            raise SettingsError(
                "history, and therefore tree=rebuild, works on one machine only: "
                "a cluster replays from the model's replay buffer"
            )

    @contextmanager
    def load_corpus(
        self, source: Source, settings: Settings, progress: ProgressCallback
    ) -> Iterator[TokenizedCorpus]:
        corpus = resolve_corpus(source)
        try:
            from growvec.distributed.connection import connect_to_cluster
        except ImportError as error:
            raise ClusterError(f"{error}: a cluster needs `pip install growvec[ray]`") from None
        from growvec.distributed.actor_pool import ActorPool
        from growvec.distributed.sharded_corpus import ShardedTokenizedCorpus

        with (
            connect_to_cluster(self._address),
            closing(ActorPool(self._replica_count, settings.workers)) as pool,
        ):
            pool.call_replicas(lambda replica, _: replica.__ray_ready__.remote())
            progress(Progress("reading", 0, None))
            tokenized_corpus = ShardedTokenizedCorpus(pool, corpus, settings)
            progress(Progress("reading", tokenized_corpus.token_count, None))
            self._pool = pool
            try:
                yield tokenized_corpus
            finally:
                del self._pool

    def run_pass(
        self, state: ModelState, training_pass: TrainingPass, scheduler: JobScheduler
    ) -> float | None:
        """Train on the corpus that the enclosing `load_corpus` left with the replicas."""
        from growvec.distributed.driver import Driver

        driver = Driver(state, training_pass, scheduler, self._pool, self._merge_rule)
        self.round_traffic = driver.round_traffic
        return driver.run_rounds()
