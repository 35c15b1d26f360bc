"""Memory layout: aligned, growable and memory-mapped arrays, and the columns of a weight row.

Queries use this module, so it must not import Numba.
"""

import math
import mmap
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

CACHE_LINE_BYTES = 64
FLOAT_BYTES = 4
_COPY_BATCH_BYTES = 1 << 23
_MIN_RESERVED_BYTES = 1 << 24
"""A smaller array grows by copying, because a temporary second copy is cheap."""
_RESERVATION_FACTOR = 512
"""Reserved bytes per byte of capacity. Bounded, so that many models fit in one address space."""
_OVERCOMMIT_PATH = Path("/proc/sys/vm/overcommit_memory")


class RowLayout(NamedTuple):
    """A weight row is a vector and its accumulators, zero-padded to whole cache lines.

        sgd, rowwise    | vector | accumulator | padding |
        adagrad         | vector | padding | one accumulator per element | padding |

    A step then accesses only its own row, and threads share a cache line only if they share a row.
    Model files store rows in this layout.
    """

    column_count: int
    accumulator_column: int


def compute_row_layout(optimizer: str, vector_size: int) -> RowLayout:
    columns_per_line = CACHE_LINE_BYTES // FLOAT_BYTES
    if optimizer == "adagrad":
        padded_size = round_up(vector_size, columns_per_line)
        return RowLayout(2 * padded_size, padded_size)
    return RowLayout(round_up(vector_size + 1, columns_per_line), vector_size)


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class MappedFile(mmap.mmap):
    """A read-only file mapping. Pages count toward the process's memory once they are read."""

    def release_pages(self) -> None:
        """Drop the resident pages. A later access reads them from the file again."""
        if sys.platform != "win32":
            self.madvise(mmap.MADV_DONTNEED)


def copy_rows(source: NDArray[Any], target: NDArray[Any]) -> None:
    """Copy in batches, so that little of a `source` in a `MappedFile` is resident at a time."""
    batch_size = 1 + _COPY_BATCH_BYTES // max(source[:1].nbytes, 1)
    for start in range(0, len(source), batch_size):
        target[start : start + batch_size] = source[start : start + batch_size]
        if isinstance(source.base, MappedFile):
            source.base.release_pages()


def allocate_aligned(*shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Return a zero-filled array that shares no cache line with other allocations."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + 2 * CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.__array_interface__["data"][0] % CACHE_LINE_BYTES
    return np.ndarray(shape, dtype, buffer, offset)


def reserve_zeros(byte_count: int) -> NDArray[np.uint8]:
    """Map bytes that use no memory until they are written, up to the size of physical memory.

    Return an empty array if the address space is limited.
    """
    if sys.platform != "win32" and not _is_address_space_limited():
        byte_count = min(byte_count, os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE)
        with suppress(OSError):
            mapping = mmap.mmap(-1, byte_count, mmap.MAP_PRIVATE)
            if sys.platform == "linux":
                # A core dump would contain every unused byte. Linux also merges adjacent mappings
                # with equal flags, and cannot fork a process with one larger than physical memory.
                # The flag separates this mapping from NumPy's, and its last page from the next one.
                mapping.madvise(mmap.MADV_DONTDUMP, 0, byte_count - mmap.PAGESIZE)
                with suppress(OSError):  # Huge pages may be unavailable.
                    mapping.madvise(mmap.MADV_HUGEPAGE)
            return np.frombuffer(mapping, np.uint8)
    return np.empty(0, np.uint8)


def _is_address_space_limited() -> bool:
    """Detect `ulimit`, and strict overcommit, where a reservation deprives other processes."""
    from resource import RLIM_INFINITY, RLIMIT_AS, RLIMIT_DATA, getrlimit

    with suppress(OSError):
        if _OVERCOMMIT_PATH.read_text().strip() == "2":
            return True
    return any(getrlimit(limit)[0] != RLIM_INFINITY for limit in (RLIMIT_AS, RLIMIT_DATA))


class GrowableArray:
    """An array that appends zero-filled rows in amortized constant time.

    Spare capacity is never written, so it uses no physical memory. A large array reserves so much
    capacity that it is rarely reallocated.
    """

    def __init__(self, rows: NDArray[Any]) -> None:
        self.rows = self._buffer = rows[:0].copy()
        self.resize(len(rows))
        copy_rows(rows, self.rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return GrowableArray, (self.rows,)  # Omit the spare capacity.

    def resize(self, length: int) -> None:
        if length > len(self._buffer):
            self._buffer = _allocate_rows(2 * length, self.rows.shape[1:], self.rows.dtype)
            self._buffer[: len(self.rows)] = self.rows
        self.rows = self._buffer[:length]


def _allocate_rows(min_count: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return at least `min_count` zero-filled rows, each of the given `shape`."""
    row_bytes = math.prod(shape) * dtype.itemsize
    if min_count * row_bytes > _MIN_RESERVED_BYTES:
        buffer = reserve_zeros(_RESERVATION_FACTOR * min_count * row_bytes)
        if (capacity := len(buffer) // row_bytes) >= min_count:
            return np.ndarray((capacity, *shape), dtype, buffer)
    return allocate_aligned(min_count, *shape, dtype=dtype)


def scale_counts(
    counts: NDArray[np.int64], factor: float, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Round stochastically, so that small counts shrink at the same rate as large ones."""
    return (counts * factor + rng.random(len(counts))).astype(np.int64)
