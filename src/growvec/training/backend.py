"""The device that computes gradients. No other module runs the kernels in `kernels.cpu`."""

import itertools
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import numpy as np

from growvec.errors import TrainingError
from growvec.kernels.cpu.loop import train_windows
from growvec.kernels.cpu.row_cache import compute_cached_row_count
from growvec.kernels.cpu.workspace import Workspace, create_workspace
from growvec.kernels.parameters import StepParameters, Weights
from growvec.kernels.sampling import Targets
from growvec.kernels.windows import Windows
from growvec.settings import Settings
from growvec.training.jobs import HOST_JOB_LIMITS, JobLimits
from growvec.training.state import ModelState


class LossSum(NamedTuple):
    total: float = 0.0
    prediction_count: int = 0

    @property
    def mean(self) -> float | None:
        return self.total / self.prediction_count if self.prediction_count else None


def sum_losses(losses: Iterable[LossSum]) -> LossSum:
    return LossSum(*map(sum, zip(*losses, strict=True)))


class Backend(Protocol):
    """Applies gradient steps to a copy of the weights, or to the host's arrays themselves.

    From `upload_weights` to `download_weights`, host code neither reads nor writes the weights.
    If it writes them afterward, it uploads them again. Neither is called while a job is running.
    """

    job_limits: JobLimits
    """The size of job that suits the device."""

    def upload_weights(
        self, weights: Weights, settings: Settings, token_count: int, thread_count: int
    ) -> None:
        """Take `weights`, of a model whose counts sum to `token_count`, for the following calls.

        `thread_count` threads may keep private copies of rows during a call. With 1, all callers
        update the shared rows directly, however many they are.
        """

    def upload_targets(self, targets: Targets) -> None:
        """Replace `weights.targets`, as online counts do. Other threads may be training."""

    def train_windows(
        self,
        windows: Windows,
        rate: float,
        seed: int,
        *,
        converged_rate_scale: float = 1.0,
        compute_loss: bool = False,
    ) -> LossSum:
        """Train on `windows`. Several threads may call this concurrently.

        A `rate` of 0 changes no weight, and a negative one reverses the steps. `seed` selects the
        negatives. Rows with large accumulators take `converged_rate_scale` of their step. The
        result's `total` is valid only with `compute_loss`.
        """

    def download_weights(self) -> None:
        """Write all steps so far to the uploaded arrays. Training may continue afterward."""


def create_backend(settings: Settings) -> Backend:
    return CpuBackend()


@contextmanager
def use_backend(backend: Backend, state: ModelState, thread_count: int = 1) -> Iterator[None]:
    """Upload the weights, and download them on any exit. Join all threads inside the block."""
    upload_state(backend, state, thread_count)
    try:
        yield
    finally:
        backend.download_weights()


def upload_state(backend: Backend, state: ModelState, thread_count: int) -> None:
    token_count = state.vocabulary.total_count
    backend.upload_weights(state.get_weights(), state.settings, token_count, thread_count)


class _ThreadWorkspaces(threading.local):
    def __init__(self, thread_indices: Iterator[int]) -> None:
        self.thread_index = next(thread_indices)
        self.by_shape: dict[tuple[int, int], Workspace] = {}


class CpuBackend:
    """Runs the Numba kernel on the calling thread, in place on the host's arrays."""

    job_limits = HOST_JOB_LIMITS

    def upload_weights(
        self, weights: Weights, settings: Settings, token_count: int, thread_count: int
    ) -> None:
        self._weights = weights
        self._settings = settings
        self._token_count = token_count
        self._synchronization_counts = np.zeros(thread_count, np.int64)
        self._workspaces = _ThreadWorkspaces(itertools.cycle(range(thread_count)))

    def upload_targets(self, targets: Targets) -> None:
        self._weights = self._weights._replace(targets=targets)

    def train_windows(
        self,
        windows: Windows,
        rate: float,
        seed: int,
        *,
        converged_rate_scale: float = 1.0,
        compute_loss: bool = False,
    ) -> LossSum:
        weights = self._weights
        targets = weights.targets
        needs_negatives = targets.negative and len(windows.spans) and not len(windows.target_codes)
        if needs_negatives and not len(targets.alias_table):
            raise TrainingError("there are no noise words until the first batch is counted")
        optimizer = str(self._settings.optimizer)
        step = StepParameters(optimizer, rate, self._settings.vector_size, converged_rate_scale)
        workspace = self._get_workspace(step, windows, targets)
        return LossSum(*train_windows(weights, step, windows, seed, compute_loss, workspace))

    def download_weights(self) -> None:
        """The kernel writes its cached rows back before it returns, so nothing remains to copy."""

    def _get_workspace(self, step: StepParameters, windows: Windows, targets: Targets) -> Workspace:
        """Return the calling thread's workspace for this shape, creating it on first use."""
        max_width = 1 << (windows.max_width - 1).bit_length()
        shape = (max_width, max(windows.target_codes.shape[1], targets.max_count))
        workspaces = self._workspaces
        if shape not in workspaces.by_shape:
            cached_row_count = compute_cached_row_count(
                step,
                thread_count=len(self._synchronization_counts),
                window_count=len(windows.spans),
                token_count=self._token_count,
                is_cbow=not self._settings.sg,
                epochs=self._settings.epochs,
            )
            cached_row_count = min(cached_row_count, len(self._weights.outputs))
            workspaces.by_shape[shape] = create_workspace(
                step,
                *shape,
                cached_row_count,
                self._synchronization_counts,
                workspaces.thread_index,
            )
        return workspaces.by_shape[shape]
