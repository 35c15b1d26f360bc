"""Raw memory access and a counter-based random number generator.

Addresses replace arrays in the loops where shapes and strides would occupy too many registers.
Random numbers are a function of a seed and a position, so there is no generator state to save.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from growvec.kernels.jit import compile_inline


def emit_pointer(builder: Any, address: Any, pointee_type: Any) -> Any:
    # LLVM may rewrite an address as an offset from null, and Numba optimizes a function again when
    # it inlines it. Without this attribute, that second pass drops the store as undefined.
    # llvmlite's own `add` rejects the attribute's name.
    set.add(builder.function.attributes, "null_pointer_is_valid")
    return builder.inttoptr(address, pointee_type.as_pointer())


@intrinsic
def get_address(typing_context: Any, array: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.ptrtoint(data, ir.IntType(64))

    return types.int64(array), emit_ir


@compile_inline
def get_element_address(array: Any, index: int) -> int:
    return get_address(array) + array.itemsize * index


@intrinsic
def read_float(typing_context: Any, address: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(emit_pointer(builder, args[0], ir.FloatType()))

    return types.float32(types.int64), emit_ir


@intrinsic
def write_float(typing_context: Any, address: Any, value: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], emit_pointer(builder, args[0], ir.FloatType()))

    return types.void(types.int64, types.float32), emit_ir


@intrinsic
def read_uint64(typing_context: Any, address: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(emit_pointer(builder, args[0], ir.IntType(64)), align=1)

    return types.uint64(types.int64), emit_ir


def emit_prefetch(builder: Any, address: Any, for_write: bool) -> None:
    pointer = emit_pointer(builder, address, ir.IntType(8))
    int32 = ir.IntType(32)
    function_type = ir.FunctionType(ir.VoidType(), [pointer.type, int32, int32, int32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    all_cache_levels, data_cache = int32(3), int32(1)
    builder.call(function, [pointer, int32(int(for_write)), all_cache_levels, data_cache])


def _create_prefetch_intrinsic(for_write: bool) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_prefetch(builder, args[0], for_write)

    return intrinsic(lambda typing_context, address: (types.void(types.int64), emit_ir))


prefetch_for_read = _create_prefetch_intrinsic(for_write=False)
prefetch_for_write = _create_prefetch_intrinsic(for_write=True)


@intrinsic
def as_unsigned(typing_context: Any, index: Any) -> Any:
    """Cast a non-negative `index`, so that Numba emits no wraparound code.

    The empty assembly prevents LLVM from unrolling the enclosing loop. These loops have few
    iterations, so selecting among the unrolled copies would take longer than the loop body.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        return args[0]

    return types.uint64(types.int64), emit_ir


@compile_inline
def generate_random_bits(seed: Any, position: Any) -> Any:
    """Return output `position` of the SplitMix64 generator (Steele, Lea and Flood, 2014)."""
    z = np.uint64(seed) + np.uint64(position) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@compile_inline
def sample_integer(bits: Any, bound: Any) -> Any:
    """Map the high half of `bits` to an integer in [0, bound)."""
    return np.int64(((bits >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@compile_inline
def sample_uniform(bits: Any) -> Any:
    """Map the low half of `bits` to a float in [0, 1)."""
    return np.float32(np.int32(bits & np.uint64(0xFFFFFF))) * np.float32(2.0**-24)
