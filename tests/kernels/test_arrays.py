import mmap
import os
import pickle
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from growvec.arrays import GrowableArray, MappedFile, compute_row_layout, reserve_zeros

ROWS = np.arange(10_000 * 304, dtype=np.float32).reshape(-1, 304)
SMAPS_PATH = Path("/proc/self/smaps")


def raise_out_of_memory(*_):
    raise OSError("Cannot allocate memory")


@pytest.mark.parametrize(
    ("optimizer", "vector_size", "expected"),
    [
        ("sgd", 15, (16, 15)),
        ("rowwise", 16, (32, 16)),
        ("rowwise", 100, (112, 100)),
        ("adagrad", 16, (32, 16)),
        ("adagrad", 100, (224, 112)),
    ],
)
def test_compute_row_layout_matches_file_format(optimizer, vector_size, expected):
    assert compute_row_layout(optimizer, vector_size) == expected


def test_growable_array_resizes_in_place_and_pickles_without_capacity():
    layer = GrowableArray(ROWS)
    address = layer.rows.ctypes.data
    assert len(pickle.dumps(layer)) < 1.01 * ROWS.nbytes
    layer.resize(100_000)
    assert (layer.rows.ctypes.data, address % 64) == (address, 0)
    assert np.array_equal(layer.rows[:10_000], ROWS) and not layer.rows[-1].any()


@pytest.mark.parametrize(
    ("target", "replacement"),
    [
        ("mmap.mmap", raise_out_of_memory),
        ("resource.getrlimit", lambda _: (1 << 40, 1 << 40)),
        ("growvec.arrays._OVERCOMMIT_PATH", SimpleNamespace(read_text=lambda: "2\n")),
    ],
)
def test_growable_array_reallocates_when_address_space_is_limited(monkeypatch, target, replacement):
    monkeypatch.setattr(target, replacement)
    layer = GrowableArray(ROWS)
    old_rows = layer.rows
    layer.resize(30_000)
    assert layer.rows.ctypes.data % 64 == 0 and not np.shares_memory(old_rows, layer.rows)
    assert np.array_equal(layer.rows[:10_000], ROWS) and not layer.rows[10_000:].any()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_growable_array_is_private_after_fork():
    layers = [GrowableArray(ROWS) for _ in range(4)]
    if not (child_pid := os.fork()):
        layers[0].rows[0] = -1
        os._exit(0)
    assert os.waitpid(child_pid, 0)[1] == 0
    assert np.array_equal(layers[0].rows, ROWS)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_reserve_zeros_is_excluded_from_core_dumps_and_mapping_merges():
    """Linux cannot fork a process that has a mapping larger than physical memory."""
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    allocations = [(reserve_zeros(physical_bytes), np.empty(1 << 28, np.uint8)) for _ in range(3)]
    mappings = re.findall(r"(?ms)^Size: +(\d+) kB.*?^VmFlags:(.*?)$", SMAPS_PATH.read_text())
    assert max(int(size) << 10 for size, _ in mappings) <= physical_bytes
    excluded_bytes = sum(int(size) << 10 for size, flags in mappings if "dd" in flags.split())
    assert excluded_bytes >= len(allocations) * (physical_bytes - mmap.PAGESIZE)


def test_growable_array_reservation_is_bounded_on_large_machines(monkeypatch):
    monkeypatch.setattr(os, "sysconf", lambda _: 1 << 29)
    requested_sizes = []

    def record_request(descriptor, size, flags):
        requested_sizes.append(size)
        raise_out_of_memory()

    monkeypatch.setattr(mmap, "mmap", record_request)
    GrowableArray(ROWS)
    assert requested_sizes == [1024 * ROWS.nbytes]


def test_mapped_file_stays_readable_after_copy(tmp_path):
    ROWS.tofile(tmp_path / "rows")
    with (tmp_path / "rows").open("rb") as file:
        mapping = MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ)
    mapped = np.ndarray(ROWS.shape, np.float32, mapping)
    assert np.array_equal(GrowableArray(mapped).rows, ROWS) and np.array_equal(mapped, ROWS)
