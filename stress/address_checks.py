"""Import this module before growvec to check every load and store of every kernel.

Numba checks array indices. Each access through a raw address calls `_check_access`, which looks
the address up in the arrays that were passed to the running kernel.
"""

import os
import threading
import zlib
from pathlib import Path

os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ.setdefault("NUMBA_OPT", "0")  # Compiles several times as fast.

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils

from growvec.kernels import jit, primitives

REGION_COUNT, ACCESS_COUNT, VIOLATION_COUNT, FIRST_REGION = range(4)

table = np.zeros(256, np.int64)
"""The three counters, followed by the start and stop address of each valid region."""
_TABLE_ADDRESS = table.ctypes.data
_kernel_lock = threading.Lock()
_original_emit_pointer = primitives.emit_pointer
_original_compile_kernel = jit.compile_kernel


@numba.extending.intrinsic
def _cast_to_int64_pointer(typing_context, address):
    pointer_type = numba.types.CPointer(numba.int64)
    return pointer_type(address), lambda context, builder, _, args: builder.inttoptr(
        args[0], context.get_value_type(pointer_type)
    )


@numba.cfunc("void(int64, int64)")
def _check_access(address, size):
    entries = _cast_to_int64_pointer(_TABLE_ADDRESS)
    entries[ACCESS_COUNT] += 1
    index = FIRST_REGION
    while index < FIRST_REGION + 2 * entries[REGION_COUNT]:
        if entries[index] <= address and address + size <= entries[index + 1]:
            return
        index += 2
    entries[VIOLATION_COUNT] += 1


def _get_type_size(ir_type):
    if isinstance(ir_type, ir.VectorType | ir.ArrayType):
        return ir_type.count * _get_type_size(ir_type.element)
    return 4 if isinstance(ir_type, ir.FloatType) else ir_type.width // 8


def emit_checked_pointer(builder, address, pointee_type):
    if (size := _get_type_size(pointee_type)) > 1:  # Bytes are only prefetched, which cannot fault.
        function_type = ir.FunctionType(ir.VoidType(), [address.type] * 2)
        function = cgutils.get_or_insert_function(builder.module, function_type, "check_access")
        builder.call(function, [address, address.type(size)])
    return _original_emit_pointer(builder, address, pointee_type)


def _iter_regions(value):
    if isinstance(value, np.ndarray):
        yield np.lib.array_utils.byte_bounds(value)
    elif isinstance(value, tuple):
        if mask_address := getattr(value, "mask_address", None):  # A field of KernelStep.
            yield mask_address, mask_address + REGISTER_BYTES
        for item in value:
            yield from _iter_regions(item)


def compile_checked_kernel(function, variant=""):
    kernel = _original_compile_kernel(function, variant)

    def call_kernel(*arguments):
        bounds = [address for region in _iter_regions(arguments) for address in region]
        with _kernel_lock:
            table[REGION_COUNT] = len(bounds) // 2
            table[VIOLATION_COUNT] = 0
            table[FIRST_REGION : FIRST_REGION + len(bounds)] = bounds
            result = kernel(*arguments)
            if count := table[VIOLATION_COUNT]:
                raise IndexError(f"{function.__qualname__} made {count} out-of-bounds accesses")
        return result

    return call_kernel


binding.add_symbol("check_access", _check_access.address)
primitives.emit_pointer = emit_checked_pointer
jit.compile_kernel = compile_checked_kernel
jit._FINGERPRINT += f"{zlib.crc32(Path(__file__).read_bytes()):08x}O{os.environ['NUMBA_OPT']}"

from growvec.kernels.cpu.simd import REGISTER_BYTES  # noqa: E402 (must follow the patches)
