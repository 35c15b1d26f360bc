"""An ordered thread pool, deferred interrupts, and the number of usable CPUs."""

import math
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_M_ARENA_MAX = -8


class OrderedThreadPool:
    """Exiting the `with` block, also by an exception, waits for the running tasks."""

    def __init__(self, thread_count: int, prefetch_factor: int = 2) -> None:
        """`map` submits up to `prefetch_factor` items per thread before it waits for the oldest."""
        self.thread_count = thread_count
        self._max_pending_count = prefetch_factor * thread_count
        self._executor = ThreadPoolExecutor(thread_count, thread_name_prefix="growvec")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, error: object, traceback: object) -> None:
        with defer_interrupts():
            skip_wait = error and _is_interrupt_immediate()
            self._executor.shutdown(wait=not skip_wait, cancel_futures=True)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield the results in order. The calling thread consumes `items` lazily."""
        if self.thread_count == 1:
            yield from map(function, items)
            return
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self._executor.submit(function, item))
            while pending and (len(pending) > self._max_pending_count or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def map_items(
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> list[Result]:
    """Apply `function` to each item on up to `thread_count` threads. One item starts no thread."""
    iterator = iter(items)
    first_items = [*islice(iterator, 2)]
    with OrderedThreadPool(thread_count if len(first_items) > 1 else 1) as pool:
        return [*pool.map(function, chain(first_items, iterator))]


def limit_malloc_arenas() -> None:
    """Use one glibc arena, because a per-thread arena retains that thread's peak allocation.

    Arrays are allocated under the GIL, so this adds no contention. The setting applies to the
    whole process, so only the command line uses it.
    """
    if sys.platform == "linux":
        import ctypes

        with suppress(AttributeError):  # musl has no `mallopt`, and uses one heap.
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _is_main_thread() -> bool:
    """Only the main thread runs signal handlers."""
    return threading.current_thread() is threading.main_thread()


def _raise_interrupt(*_: object) -> None:
    raise KeyboardInterrupt


def _is_interrupt_immediate() -> bool:
    return _is_main_thread() and signal.getsignal(signal.SIGINT) is _raise_interrupt


@contextmanager
def allow_immediate_interrupt() -> Iterator[None]:
    """Disable `defer_interrupts`, for work whose result is discarded after any exception."""
    if not (_is_main_thread() and signal.getsignal(signal.SIGINT) is signal.default_int_handler):
        yield
        return
    signal.signal(signal.SIGINT, _raise_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Delay SIGINT until the block exits."""
    if not (_is_main_thread() and signal.getsignal(signal.SIGINT)) or _is_interrupt_immediate():
        yield
        return
    received_signals = []
    previous_handler = signal.signal(signal.SIGINT, lambda *_: received_signals.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if received_signals:
            signal.raise_signal(signal.SIGINT)


def count_usable_cpus(root: Path = Path("/")) -> int:
    """Count the CPUs in the affinity mask, up to the cgroup quota in the file system at `root`."""
    if hasattr(os, "sched_getaffinity"):
        cpu_count = len(os.sched_getaffinity(0))
    else:
        cpu_count = os.cpu_count() or 1
    return math.ceil(min(cpu_count, _read_cpu_quota(root)))


@cache
def _read_cpu_quota(root: Path) -> float:
    """Return the smallest quota, in CPUs, of this process's cgroups and their ancestors.

    A container may mount its own cgroup as the hierarchy's root, while /proc/self/cgroup gives the
    host's path. That path does not exist then, and the quota is found at the root.
    """
    quotas = [math.inf]
    for mount_point, cgroup, file_names in _list_cpu_cgroups(root):
        for ancestor in (cgroup, *cgroup.parents):
            with suppress(OSError):  # The files exist only where the CPU controller is enabled.
                contents = [(mount_point / ancestor / name).read_text() for name in file_names]
                quota, period = " ".join(contents).split()
                if quota not in ("max", "-1"):
                    quotas.append(int(quota) / int(period))
    return min(quotas)


def _list_cpu_cgroups(root: Path) -> Iterator[tuple[Path, PurePosixPath, list[str]]]:
    """Yield each hierarchy's mount point, this process's cgroup in it, and its quota files."""
    try:
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes())
    except OSError:  # The system has no cgroups.
        return
    for membership in memberships.splitlines():
        _, controllers, path = membership.split(":", 2)
        cgroup = PurePosixPath(path.lstrip("/"))
        if not controllers:  # cgroup v2
            yield root / "sys/fs/cgroup", cgroup, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            yield root / "sys/fs/cgroup/cpu", cgroup, ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
