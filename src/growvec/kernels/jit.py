"""Compilation of kernels, and their disk cache.

Numba's own cache raises on a corrupt file or a full disk, and ignores a read-only directory. It
also writes its index before the data, so a failed write can leave the index naming the code of
another signature. Here each signature has one file, named by a hash and verified by a checksum.
"""

import hashlib
import inspect
import logging
import os
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, serialize
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's runtime a kernel cannot allocate, and it counts no references: an atomic count
# on every array passed to an inlined function would make the threads contend for one cache line.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract"}}
_SOURCE_PATTERNS = ("arrays.py", "kernels/**/*.py")
"""The files whose functions and constants are compiled into kernels."""
_CHECKSUM_BYTES = 4


def compile_kernel(function: Function, variant: str = "") -> Function:
    """Compile an entry point that Python calls. It releases the GIL and is cached on disk.

    `variant` distinguishes the instances of a closure in symbol names and cache file names.
    """
    function.__qualname__ += f"_{variant}_{_FINGERPRINT}"
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # A frozen program has no source files to key the cache on.
        dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def compile_inline(function: Function) -> Function:
    """Compile `function` into each kernel that calls it."""
    register_jitable(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    return function


def compute_fingerprint(package_directory: Path) -> str:
    """Return a checksum of the files in `package_directory` that match `_SOURCE_PATTERNS`."""
    paths = [path for pattern in _SOURCE_PATTERNS for path in package_directory.glob(pattern)]
    return _compute_checksum(b"".join(path.read_bytes() for path in sorted(paths))).hex()


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


# Numba checks only a function's own file before it reuses cached code, and it ignores the
# bounds-checking option. So the cache's file names include both.
_FINGERPRINT = compute_fingerprint(Path(__file__).parents[1])
_FINGERPRINT += "checked" if numba.config.BOUNDSCHECK else ""


@cache
def _log_compilation() -> None:
    logger = logging.getLogger("growvec.compiling")
    logger.info("compiling kernels for this processor; later runs will start at once")


class _CacheFiles:
    """One function's cache files, with the interface of Numba's `IndexDataCacheFile`."""

    def __init__(self, function: Callable[..., Any], base_name: str, source_hash: bytes) -> None:
        self._function = function
        self._base_name = base_name
        self._source_hash = source_hash

    def load(self, key: object) -> Any:
        """Return the first intact entry for `key`, or None."""
        for path in self._list_paths(key):
            with suppress(OSError):
                content = path.read_bytes()
                payload = content[_CHECKSUM_BYTES:]
                if content[:_CHECKSUM_BYTES] == _compute_checksum(payload):
                    return pickle.loads(payload)
        return None

    def save(self, key: object, entry: object) -> None:
        """Write to the first path that accepts it, if any. A partial write fails the checksum."""
        payload = serialize.dumps(entry)
        for path in self._list_paths(key):
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(_compute_checksum(payload) + payload)
                return

    def is_writable(self) -> bool:
        """Return whether one of the cache directories can be created and written to."""
        for path in self._list_paths(key=None):
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                if os.access(path.parent, os.W_OK):
                    return True
        return False

    def _list_paths(self, key: object) -> list[Path]:
        """Return the path in NUMBA_CACHE_DIR or else `__pycache__`, then in the user's cache."""
        identity = repr((numba.__version__, self._source_hash, key))
        digest = hashlib.sha256(identity.encode()).hexdigest()
        file_name = f"{self._base_name}.{digest[:16]}.nbc"
        primary_locator = (
            caching.UserProvidedCacheLocator
            if numba.config.CACHE_DIR
            else caching.InTreeCacheLocator
        )
        source_path = inspect.getfile(self._function)
        return [
            Path(locator(self._function, source_path).get_cache_path(), file_name)
            for locator in (primary_locator, caching.UserWideCacheLocator)
        ]


class _Locator(caching.InTreeCacheLocator):
    def ensure_cache_path(self) -> None:
        """Require no writable directory. `_CacheFiles` selects the directory for each access."""


class _CacheImplementation(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)


class KernelCache(caching.FunctionCache):
    _impl_class = _CacheImplementation

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_hash = self._impl.locator.get_source_stamp()
        self._cache_file = _CacheFiles(function, self._impl.filename_base, source_hash)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Skip Numba's refresh of `target_context`, whose imports would double the startup time."""
        code = self._load_overload(sig, target_context)
        if code is None and self._cache_file.is_writable():
            _log_compilation()
        return code
