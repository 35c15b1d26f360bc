import errno
from pathlib import Path

import numba
import pytest

from growvec.kernels.jit import compile_kernel, compute_fingerprint


def call_kernel(value=1):
    """Call a new dispatcher, as a new process would. Return whether it hit the cache."""

    def double_value(value):
        return 2 * value

    kernel = compile_kernel(double_value)
    result = kernel(value)
    assert (result, type(result)) == (2 * value, type(value))
    return bool(kernel.stats.cache_hits)


def fail_writes(monkeypatch, error_number):
    def raise_error(*_, **__):
        raise OSError(error_number, "simulated")

    monkeypatch.setattr(Path, "write_bytes", raise_error)
    monkeypatch.setattr("tempfile.TemporaryFile", raise_error)  # Numba's test for write access.


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "primary"))
    monkeypatch.setattr("numba.misc.appdirs.AppDirs.user_cache_dir", str(tmp_path / "user"))
    return tmp_path / "primary"


@pytest.mark.parametrize(
    "corrupt_content",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: bytes(len(content)),
        lambda content: content[:200] + bytes(1000) + content[1200:],
    ],
    ids=["empty", "truncated", "zeroed", "partly zeroed"],
)
def test_cache_repairs_a_corrupt_file(corrupt_content, cache_directory):
    call_kernel()
    (path,) = cache_directory.rglob("*.nbc")
    path.write_bytes(corrupt_content(path.read_bytes()))
    assert not call_kernel()
    assert call_kernel()


def test_cache_keeps_signatures_separate():
    assert [call_kernel(value) for value in (1, 1.5, 1, 1.5)] == [False, False, True, True]


def test_cache_on_a_full_disk_still_compiles(monkeypatch):
    fail_writes(monkeypatch, errno.ENOSPC)
    assert not call_kernel()
    assert not call_kernel()


def test_cache_is_used_when_read_only(monkeypatch):
    call_kernel()
    fail_writes(monkeypatch, errno.EROFS)
    assert call_kernel()


def test_cache_uses_the_user_directory_when_the_primary_is_unwritable(cache_directory):
    cache_directory.touch()
    assert not call_kernel()
    assert call_kernel()


@pytest.mark.parametrize("relative_path", ["arrays.py", "kernels/tree.py", "kernels/cpu/loop.py"])
def test_fingerprint_covers_all_compiled_sources(relative_path, tmp_path):
    source_path = tmp_path / relative_path
    source_path.parent.mkdir(parents=True, exist_ok=True)
    source_path.write_text("RATE = 1")
    original = compute_fingerprint(tmp_path)
    source_path.write_text("RATE = 2")
    assert compute_fingerprint(tmp_path) != original
