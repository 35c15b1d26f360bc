"""Assign replica actors to nodes, and replace those that die."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

import ray
from ray import cloudpickle
from ray.exceptions import ActorUnschedulableError, RayActorError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from growvec.distributed.replica import Replica
from growvec.errors import ClusterError

Result = TypeVar("Result")
RemoteCall = Callable[[Any, int], Any]
"""Takes a replica's actor handle and index, and returns a Ray object reference."""

_MAX_ATTEMPTS = 4
_log = logging.getLogger("growvec")


class ActorPool:
    """The replica actors. They reserve no CPUs, so a replacement never waits for resources."""

    def __init__(self, replica_count: int | None, thread_count: int | None) -> None:
        cpu_counts = _get_node_cpu_counts()
        self.replica_count = replica_count or max(len(cpu_counts), 2)
        self._thread_count = thread_count
        self._recovery_steps: list[RemoteCall] = []
        self._failure_count = 0
        self._replica_nodes: list[str] = []
        for _ in range(self.replica_count):
            self._replica_nodes.append(self._select_least_loaded_node(cpu_counts))
        self.replicas = [self._start_replica(node, cpu_counts) for node in self._replica_nodes]

    def close(self) -> None:
        for replica in self.replicas:
            ray.kill(replica)

    def call_replicas(self, call: RemoteCall) -> list[Any]:
        """Return the result of `call` on each replica, retrying after worker failures."""
        results = self.run_with_retries(
            lambda: ray.get([call(replica, index) for index, replica in enumerate(self.replicas)])
        )
        self.reset_failure_count()
        return list(results)

    def add_recovery_step(self, call: RemoteCall) -> None:
        """Run `call` on every future replacement, to restore the failed replica's state."""
        self._recovery_steps.append(call)

    def reset_failure_count(self) -> None:
        self._failure_count = 0

    def run_with_retries(self, operation: Callable[[], Result]) -> Result:
        """Retry `operation` after a worker failure, up to `_MAX_ATTEMPTS` consecutive failures."""
        has_failed = False
        while True:
            try:
                if has_failed:
                    self._replace_dead_replicas()
                return operation()
            except RayError as error:
                cause: BaseException = error
                while isinstance(cause, RayTaskError):
                    cause = cause.cause
                if not isinstance(cause, RayError):  # An input error would recur on a retry.
                    raise cause from error
                has_failed = True
                self._failure_count += 1
                if self._failure_count == _MAX_ATTEMPTS:
                    raise ClusterError(
                        f"the cluster lost a worker {_MAX_ATTEMPTS} times in a row, last: {cause}"
                    ) from None

    def _select_least_loaded_node(self, cpu_counts: dict[str, float]) -> str:
        nodes = sorted(cpu_counts)
        return max(nodes, key=lambda node: cpu_counts[node] / (1 + self._replica_nodes.count(node)))

    def _start_replica(self, node: str, cpu_counts: dict[str, float]) -> Any:
        cpus_per_replica = int(cpu_counts[node] / self._replica_nodes.count(node))
        affinity = NodeAffinitySchedulingStrategy(node, soft=False)
        actor_class = ray.remote(Replica).options(num_cpus=0, scheduling_strategy=affinity)
        return actor_class.remote(self._thread_count or max(cpus_per_replica, 1))

    def _replace_dead_replicas(self) -> None:
        recovery_refs = []
        for index, replica in enumerate(self.replicas):
            try:
                ray.get(replica.__ray_ready__.remote())
            except (RayActorError, ActorUnschedulableError):
                _log.warning("replica %d died; starting a replacement for its shard", index + 1)
                cpu_counts = _get_node_cpu_counts()
                self._replica_nodes[index] = ""  # Exclude the dead replica from its node's load.
                self._replica_nodes[index] = self._select_least_loaded_node(cpu_counts)
                self.replicas[index] = self._start_replica(self._replica_nodes[index], cpu_counts)
                recovery_refs += [
                    call(self.replicas[index], index) for call in self._recovery_steps
                ]
        ray.get(recovery_refs)


def put_serialized(value: object) -> Any:
    """Store `value` as pickled bytes: Ray's own arrays are read-only, so Numba would recompile."""
    return ray.put(cloudpickle.dumps(value))


def _get_node_cpu_counts() -> dict[str, float]:
    nodes = (node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU"))
    if not (cpu_counts := {node["NodeID"]: node["Resources"]["CPU"] for node in nodes}):
        raise ClusterError("the Ray cluster has no node with CPUs")
    return cpu_counts
