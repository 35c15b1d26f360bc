"""The division of a pass into jobs: corpus ranges, their windows, seeds and learning rates."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from growvec.concurrency import OrderedThreadPool, count_usable_cpus
from growvec.corpus.store import EncodedCorpus, LocalEncodedCorpus
from growvec.kernels.windows import LINE_END, Windows, WindowSampling, find_windows
from growvec.settings import Settings
from growvec.training.state import ModelState

_TARGET_RANGE_COUNT = 16
_MARGIN_WINDOWS = 16
"""A range is read this many windows past its ends, to find contexts after subsampling."""
_MAX_MARGIN = 1 << 16
_TYPICAL_PATH_LENGTH = 12
_RATE_STEPS_PER_THREAD = 32
"""The job parts that run concurrently span at most 1 / this of SGD's learning-rate schedule."""
_SEEDS_PER_JOB = 3
"""A job uses consecutive seeds for its negatives, its replayed windows and their negatives."""


class JobLimits(NamedTuple):
    min_length: int
    max_length: int
    """The bounds on the target length of a range, in corpus positions."""
    max_work: int
    """The most products of two weights in a job. Ctrl-C waits for the running jobs."""


HOST_JOB_LIMITS = JobLimits(min_length=1 << 12, max_length=1 << 16, max_work=1 << 31)
"""For work on a CPU core, where `max_work` takes about 0.2 s."""


class Job(NamedTuple):
    start: int
    stop: int
    epoch: int
    rate: float
    window_seed: int
    """The same for an entire epoch, so that adjacent jobs subsample their overlap alike."""
    seed: int
    offset: int
    """The total length of all earlier jobs."""

    @property
    def length(self) -> int:
        return self.stop - self.start

    @property
    def end_offset(self) -> int:
        return self.offset + self.length


def get_local_corpus(corpus: EncodedCorpus) -> LocalEncodedCorpus:
    """Narrow the type. An executor that shards its corpus rejects the options that lead here."""
    assert isinstance(corpus, LocalEncodedCorpus)
    return corpus


def generate_jobs(
    state: ModelState,
    corpus: LocalEncodedCorpus,
    settings: Settings,
    schedule_range: tuple[float, float] = (0.0, 1.0),
    limits: JobLimits = HOST_JOB_LIMITS,
    in_order: bool = False,
) -> Iterator[Job]:
    """Yield the jobs of all epochs, whose rates cover `schedule_range` of SGD's decay.

    The ranges are shuffled, so that a corpus sorted by date or topic does not favor its end.
    With `in_order`, the first epoch is not.
    """
    ranges = [
        part
        for start, stop in split_ranges(corpus, limits)
        for part in _split_range_by_cost(corpus, start, stop, settings, limits.max_work)
    ]
    first_fraction, last_fraction = schedule_range
    rng = state.create_rng("jobs")
    offset = 0
    for epoch in range(settings.epochs):
        window_seed, *seeds = rng.integers(1 << 62, size=1 + len(ranges)).tolist()
        if epoch or not in_order:
            rng.shuffle(ranges)
        for index, (start, stop) in enumerate(ranges):
            pass_fraction = (epoch + (index + 0.5) / len(ranges)) / settings.epochs
            schedule_fraction = first_fraction + pass_fraction * (last_fraction - first_fraction)
            rate = compute_learning_rate(settings, schedule_fraction)
            yield Job(start, stop, epoch, rate, window_seed, seeds[index], offset)
            offset += stop - start


def _count_ranges(corpus: EncodedCorpus, limits: JobLimits) -> int:
    """The result does not depend on the number of threads."""
    length = min(max(corpus.length // _TARGET_RANGE_COUNT, limits.min_length), limits.max_length)
    return -(-corpus.length // length)


def split_ranges(
    corpus: EncodedCorpus, limits: JobLimits = HOST_JOB_LIMITS
) -> list[tuple[int, int]]:
    count = _count_ranges(corpus, limits)
    return [(corpus.length * i // count, corpus.length * (i + 1) // count) for i in range(count)]


def _split_range_by_cost(
    corpus: LocalEncodedCorpus, start: int, stop: int, settings: Settings, max_work: int
) -> list[tuple[int, int]]:
    """Split the range if wide windows or long vectors make it exceed `max_work`."""
    target_count = _TYPICAL_PATH_LENGTH if settings.hs else 1 + (settings.negative or 0)
    center_work = settings.vector_size * target_count
    context_work = center_work if settings.sg else settings.vector_size
    max_contexts = 2 * settings.window
    length = stop - start
    if length * (max_contexts * context_work + center_work) <= max_work:
        return [(start, stop)]
    line_ends = np.flatnonzero(corpus.read_rows(start, stop) == LINE_END)
    line_lengths = np.diff(line_ends, prepend=-1, append=length).astype(float)
    work = line_lengths @ (line_lengths.clip(max=max_contexts) * context_work + center_work)
    count = min(int(work // max_work) + 1, length)
    return [*pairwise(start + length * i // count for i in range(count + 1))]


def create_thread_pool(
    corpus: EncodedCorpus,
    max_threads: int,
    prefetch_factor: int = 2,
    limits: JobLimits = HOST_JOB_LIMITS,
) -> OrderedThreadPool:
    """Start no more threads than the corpus has ranges or the process has CPUs.

    Surplus threads add no speed, and are descheduled for long intervals. One that stops between
    loading and storing a shared row overwrites every update that the row receives meanwhile.
    """
    thread_count = min(max_threads, _count_ranges(corpus, limits), count_usable_cpus())
    return OrderedThreadPool(thread_count, prefetch_factor)


def read_windows(
    corpus: LocalEncodedCorpus, start: int, stop: int, sampling: WindowSampling, seed: int
) -> Windows:
    """Return the windows whose centers are at corpus positions `start` to `stop`."""
    margin = min(_MARGIN_WINDOWS * sampling.window, _MAX_MARGIN)
    origin = max(start - margin, 0)
    tokens = corpus.read_rows(origin, stop + margin)
    return build_windows(tokens, origin, start - origin, stop - origin, sampling, seed)


def build_windows(
    tokens: NDArray[np.int32],
    origin: int,
    start: int,
    stop: int,
    sampling: WindowSampling,
    seed: int,
) -> Windows:
    """Return the windows centered in `tokens[start:stop]`. `tokens[0]` is at position `origin`."""
    buffer = Windows(np.empty(len(tokens), np.int32), np.empty((len(tokens), 3), np.int32), 0)
    word_count, window_count, max_line_length = find_windows(
        tokens, origin, start, stop, sampling, seed, buffer
    )
    max_width = 2 * min(sampling.window, max_line_length) + 1
    return Windows(buffer.words[:word_count], buffer.spans[:window_count], max_width)


def compute_learning_rate(settings: Settings, schedule_fraction: float) -> float:
    """Interpolate from `alpha` to `min_alpha` for SGD. Other optimizers have a constant rate."""
    if settings.alpha is None or settings.min_alpha is None:
        return float(settings.rate or 0)
    return settings.alpha + (settings.min_alpha - settings.alpha) * schedule_fraction


class RateSchedule:
    """Applies SGD's decaying rates in the order of execution, however threads interleave.

    SGD converges because its last steps are small. If T jobs ran concurrently at their own rates,
    training would end with the largest of the last T, which on a short text is the initial rate.
    So such a job runs in parts. It queues its rate once for each part, and every part, on any
    thread, takes the oldest queued rate. The weights then receive one thread's sequence of rates.
    """

    def __init__(
        self,
        corpus: EncodedCorpus,
        settings: Settings,
        thread_count: int,
        limits: JobLimits = HOST_JOB_LIMITS,
    ) -> None:
        self._queued_rates = deque[float]()
        self._part_count = 1
        if settings.optimizer == "sgd" and thread_count > 1:
            job_count = max(_count_ranges(corpus, limits), thread_count) * settings.epochs
            self._part_count = math.ceil(_RATE_STEPS_PER_THREAD * thread_count / job_count)

    def split_job(self, job: Job, windows: Windows) -> Iterator[tuple[Job, Windows]]:
        """Yield the job's parts. Train on each before requesting the next, which sets its rate."""
        self._queued_rates.extend([job.rate] * self._part_count)
        for index, spans in enumerate(np.array_split(windows.spans, self._part_count)):
            part = job._replace(
                start=job.start + job.length * index // self._part_count,
                stop=job.start + job.length * (index + 1) // self._part_count,
                rate=self._queued_rates.popleft(),
                seed=job.seed + _SEEDS_PER_JOB * index,
            )
            yield part, windows._replace(spans=spans)
