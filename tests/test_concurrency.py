import os
import threading

import pytest

from growvec.concurrency import OrderedThreadPool, count_usable_cpus

V1_MEMBERSHIPS = "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n0::/\n"


def make_v1_files(directory, quota):
    return {f"{directory}/cpu.cfs_quota_us": quota, f"{directory}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("memberships", "cgroup_files", "expected"),
    [
        ("0::/\n", {"cpu.max": "400000 100000"}, 4),
        ("0::/\n", {"cpu.max": "150000 100000"}, 2),
        ("0::/\n", {"cpu.max": "10000 100000"}, 1),
        ("0::/\n", {"cpu.max": "max 100000"}, 64),
        ("0::/\n", {"cpu.max": "12800000 100000"}, 64),
        ("0::/pod/app\n", {"pod/cpu.max": "150000 50000", "pod/app/cpu.max": "max 100000"}, 3),
        ("0::/app\n", {"other/cpu.max": "100000 100000"}, 64),
        (V1_MEMBERSHIPS, make_v1_files("cpu", "200000"), 2),
        (V1_MEMBERSHIPS, make_v1_files("cpu/docker/abc", "500000"), 5),
        (V1_MEMBERSHIPS, make_v1_files("cpu", "-1"), 64),
        (None, {}, 64),
    ],
)
def test_count_usable_cpus_respects_cgroup_quota(
    memberships, cgroup_files, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    files = {f"sys/fs/cgroup/{name}": f"{content}\n" for name, content in cgroup_files.items()}
    if memberships:
        files["proc/self/cgroup"] = memberships
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert count_usable_cpus(tmp_path) == expected


def test_thread_pool_keeps_order_and_runs_past_slow_item():
    last_prefetched_item_done = threading.Event()

    def process_item(item):
        if item == 16:
            last_prefetched_item_done.set()
        return item if item or last_prefetched_item_done.wait(10) else None

    with OrderedThreadPool(2, prefetch_factor=8) as pool:
        assert [*pool.map(process_item, range(40))] == [*range(40)]


def test_thread_pool_bounds_prefetched_items():
    items = iter(range(100))
    with OrderedThreadPool(2, prefetch_factor=3) as pool:
        next(pool.map(str, items))
    assert next(items) <= 7
