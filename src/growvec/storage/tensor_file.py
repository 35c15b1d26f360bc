"""A safetensors file with named arrays, a JSON description and a checksum of all other bytes."""

import io
import json
import mmap
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

from growvec.arrays import MappedFile
from growvec.storage.files import PathLike

MALFORMED_FILE_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)
"""The exceptions that parsing an invalid header or invalid arrays can raise."""

MODEL_KEY = "growvec"
"""The metadata key of a model's description."""

_DTYPES = {"U8": "u1", "I32": "<i4", "I64": "<i8", "F32": "<f4", "F64": "<f8"}
_DTYPE_NAMES = {np.dtype(dtype): name for name, dtype in _DTYPES.items()}
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 1 << 20
_CHECKSUM_KEY = "checksum"
_CHECKSUM_BYTES = 8
_BUFFER_BYTES = 1 << 18


def write_tensor_file(
    path: Path, arrays: Mapping[str, NDArray[Any]], metadata_key: str, description: object
) -> bytes:
    """Return the checksum, which would take a second pass with the safetensors library's writer."""
    # Sorting by decreasing element size aligns every array.
    sorted_arrays = dict(sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0])))
    placeholder = {_CHECKSUM_KEY: np.zeros(_CHECKSUM_BYTES, np.uint8)}
    header = _encode_header(sorted_arrays | placeholder, metadata_key, description)
    digest = xxh3_64(header)
    with path.open("wb") as file:
        file.write(header)
        for array in sorted_arrays.values():
            data = array.ravel().view(np.uint8)
            for offset in range(0, len(data), _BUFFER_BYTES):
                # Hash and write one copy, because other threads may be updating the weights.
                chunk = data[offset : offset + _BUFFER_BYTES].tobytes()
                digest.update(chunk)
                file.write(chunk)
        file.write(digest.digest())
    return digest.digest()


def _encode_header(
    arrays: Mapping[str, NDArray[Any]], metadata_key: str, description: object
) -> bytes:
    entries: dict[str, Any] = {"__metadata__": {metadata_key: json.dumps(description)}}
    offset = 0
    for key, array in arrays.items():
        entries[key] = {
            "dtype": _DTYPE_NAMES[array.dtype],
            "shape": array.shape,
            "data_offsets": [offset, offset + array.nbytes],
        }
        offset += array.nbytes
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


class TensorFile(NamedTuple):
    file: io.BufferedReader | io.BufferedRandom
    description: Any
    entries: dict[str, Any]
    data_offset: int

    @classmethod
    def from_file(cls, file: io.BufferedReader | io.BufferedRandom, metadata_key: str) -> Self:
        """Parse the header, without reading any array."""
        header_size = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        entries = json.loads(file.read(min(header_size, _MAX_HEADER_BYTES)))
        description = json.loads(entries.pop("__metadata__")[metadata_key])
        return cls(file, description, entries, _LENGTH_BYTES + header_size)

    @property
    def checksum_offset(self) -> int:
        return self.data_offset + int(self.entries[_CHECKSUM_KEY]["data_offsets"][0])

    def read_checksum(self) -> bytes:
        self.file.seek(self.checksum_offset)
        return self.file.read(_CHECKSUM_BYTES)

    def compute_checksum(self, copies: Mapping[str, NDArray[Any]] | None = None) -> bytes:
        """Hash the file in one pass, and fill each array in `copies` with the hashed bytes.

        All other bytes pass through a small buffer, so they do not increase resident memory.
        """
        digest = xxh3_64()
        copies = copies or {}
        self.file.seek(0)
        for key in sorted([*copies, _CHECKSUM_KEY], key=lambda k: self.entries[k]["data_offsets"]):
            offset = self.data_offset + int(self.entries[key]["data_offsets"][0])
            if offset < self.file.tell():
                raise ValueError(f"the array {key!r} overlaps another")
            for position in range(self.file.tell(), offset, _BUFFER_BYTES):
                digest.update(self.file.read(min(_BUFFER_BYTES, offset - position)))
            if key == _CHECKSUM_KEY:
                self.file.seek(offset + _CHECKSUM_BYTES)
                continue
            destination = copies[key].reshape(-1).view(np.uint8).data
            for position in range(0, len(destination), _BUFFER_BYTES):
                chunk = destination[position : position + _BUFFER_BYTES]
                digest.update(chunk[: self.file.readinto(chunk)])
        while remainder := self.file.read(_BUFFER_BYTES):
            digest.update(remainder)
        return digest.digest()

    def read_arrays(self, copied_keys: Collection[str] = ()) -> dict[str, NDArray[Any]]:
        """Verify the checksum and return read-only arrays. `copied_keys` are read into memory.

        The others are memory-mapped, so they survive a rename or deletion but not an overwrite.
        """
        mapping = MappedFile(self.file.fileno(), 0, access=mmap.ACCESS_READ)
        arrays = {key: self._map_array(mapping, key) for key in self.entries}
        expected_checksum = arrays.pop(_CHECKSUM_KEY).tobytes()
        copies = {key: np.empty_like(arrays[key]) for key in arrays if key in copied_keys}
        if self.compute_checksum(copies) != expected_checksum:
            raise ValueError("its checksum does not match, so it was modified after it was saved")
        for array in copies.values():
            array.flags.writeable = False
        return arrays | copies

    def _map_array(self, mapping: MappedFile, key: str) -> NDArray[Any]:
        """Return a view of `mapping`. The safetensors library's reader would copy the array."""
        entry = self.entries[key]
        start, stop = entry["data_offsets"]
        if not 0 <= start <= stop <= len(mapping) - self.data_offset:
            raise ValueError("it is truncated")
        dtype = _DTYPES[entry["dtype"]]
        array = np.ndarray(entry["shape"], dtype, mapping, self.data_offset + start)
        if array.nbytes != stop - start:
            raise ValueError(f"the shape of the array {key!r} does not match its size")
        return array


@contextmanager
def open_tensor_file(path: PathLike, metadata_key: str) -> Iterator[TensorFile]:
    with Path(path).open("rb") as file:
        yield TensorFile.from_file(file, metadata_key)


class TensorHeader(NamedTuple):
    description: dict[str, Any]
    entries: dict[str, Any]
    checksum: bytes


def read_header(path: PathLike, metadata_key: str = MODEL_KEY) -> TensorHeader | None:
    """Return None unless `path` is readable and has a description under `metadata_key`."""
    try:
        with open_tensor_file(path, metadata_key) as file:
            return TensorHeader(dict(file.description), file.entries, file.read_checksum())
    except (OSError, *MALFORMED_FILE_ERRORS):
        return None


def has_tensor_file_prefix(path: PathLike) -> bool:
    """Whether a small 8-byte length precedes JSON, as it does in damaged and newer models too."""
    if not os.path.isfile(path):  # noqa: PTH113 (`Path` raises for a long URL)
        return False
    with Path(path).open("rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"
