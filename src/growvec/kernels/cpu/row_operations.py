"""The loops over a vector's elements, which take nearly all of the training time.

Each loop keeps one vector in registers and streams the others from memory. That is one load per
multiply-add, which processors sustain at their full rate for any number of rows. The vector size is
a compile-time constant, so the code for each row is fully unrolled.
"""

from itertools import pairwise
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from growvec.arrays import CACHE_LINE_BYTES, FLOAT_BYTES
from growvec.kernels.cpu.simd import LANE_COUNT, REGISTER_BYTES, VECTOR_TYPE, emit_splat
from growvec.kernels.primitives import emit_pointer, emit_prefetch

_MAX_PANEL_REGISTERS = 13 if LANE_COUNT == 8 else 26
"""A longer vector is processed in panels. AVX2 has 16 registers, and AVX-512 and NEON have 32."""
_PARTIAL_SUM_COUNT = 3
"""A dot product has this many independent partial sums, to hide the latency of an addition."""
_INT64 = ir.IntType(64)
_MATH_FLAGS = ["contract", "nsz"]


class VectorWidth(types.Type):
    """The number of registers in a vector, as a type. The value is the last one's mask address."""

    def __init__(self, register_count: int) -> None:
        self.byte_count = register_count * REGISTER_BYTES
        panel_count = -(-register_count // _MAX_PANEL_REGISTERS)
        edges = [
            REGISTER_BYTES * (register_count * k // panel_count) for k in range(panel_count + 1)
        ]
        self.panels = [range(start, stop, REGISTER_BYTES) for start, stop in pairwise(edges)]
        super().__init__(f"VectorWidth({register_count})")

    def is_last(self, offset: int) -> bool:
        """Identify the last register, which needs a mask because it may cover the accumulator."""
        return offset == self.byte_count - REGISTER_BYTES


@register_model(VectorWidth)
class _VectorWidthModel(models.PrimitiveModel):
    def __init__(self, manager: Any, width: VectorWidth) -> None:
        super().__init__(manager, width, _INT64)


@intrinsic(prefer_literal=True)
def create_vector_width(typing_context: Any, register_count: Any, mask_address: Any) -> Any:
    signature = VectorWidth(register_count.literal_value)(register_count, mask_address)
    return signature, lambda context, builder, signature, args: args[1]


def _emit_offset_pointer(builder: Any, address: Any, offset: Any, pointee_type: Any) -> Any:
    offset = _INT64(offset) if isinstance(offset, int) else offset
    return emit_pointer(builder, builder.add(address, offset), pointee_type)


def _emit_load(builder: Any, address: Any, offset: Any, value_type: Any = VECTOR_TYPE) -> Any:
    pointer = _emit_offset_pointer(builder, address, offset, value_type)
    return builder.load(pointer, align=FLOAT_BYTES)


def _emit_multiply_add(builder: Any, a: Any, b: Any, addend: Any) -> Any:
    return builder.fadd(addend, builder.fmul(a, b, flags=_MATH_FLAGS), flags=_MATH_FLAGS)


def _emit_row_loop(builder: Any, rows: Any, count: Any) -> Any:
    """Yield the loop's index and row address once, while `builder` is in the loop body."""
    builder.assume(builder.icmp_signed(">", count, _INT64(0)))
    with cgutils.for_range(builder, count) as loop:
        yield loop.index, _emit_load(builder, rows, builder.mul(loop.index, _INT64(8)), _INT64)


@intrinsic
def compute_dot_products(
    typing_context: Any, width: Any, row: Any, others: Any, count: Any, out: Any
) -> Any:
    """For each other row, write a register to `out` whose lanes sum to its dot product with `row`.

    `others` is the address of `count` ≥ 1 row addresses.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        mask, row, others, count, out = args
        for panel in width.panels:
            registers = [_emit_load(builder, row, offset) for offset in panel]
            if width.is_last(panel[-1]):
                registers[-1] = builder.fmul(registers[-1], _emit_load(builder, mask, 0))
            for index, other in _emit_row_loop(builder, others, count):
                out_offset = builder.mul(index, _INT64(REGISTER_BYTES))
                pointer = _emit_offset_pointer(builder, out, out_offset, VECTOR_TYPE)
                sums = [VECTOR_TYPE(None)] * _PARTIAL_SUM_COUNT
                if panel.start:
                    sums[0] = builder.load(pointer, align=FLOAT_BYTES)
                for k, offset in enumerate(panel):
                    streamed = _emit_load(builder, other, offset)
                    part = k % _PARTIAL_SUM_COUNT
                    sums[part] = _emit_multiply_add(builder, registers[k], streamed, sums[part])
                for partial_sum in sums[1:]:
                    sums[0] = builder.fadd(sums[0], partial_sum, flags=["nsz"])
                builder.store(sums[0], pointer, align=FLOAT_BYTES)

    return types.void(width, *[types.int64] * 4), emit_ir


@intrinsic
def accumulate_rows(
    typing_context: Any,
    width: Any,
    out: Any,
    base: Any,
    rows: Any,
    count: Any,
    coefficients: Any,
    stride: Any,
    scale: Any,
) -> Any:
    """Write base + scale · Σ coefficient_i · row_i to `out`.

    `rows` is the address of `count` ≥ 1 row addresses. The coefficients are `stride` bytes apart.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        mask, out, base, rows, count, coefficients, stride, scale = args
        for panel in width.panels:
            initial_values = [
                VECTOR_TYPE(None) if width.is_last(offset) else _emit_load(builder, base, offset)
                for offset in panel
            ]
            totals = [cgutils.alloca_once_value(builder, value) for value in initial_values]
            for index, row in _emit_row_loop(builder, rows, count):
                scalar = _emit_load(
                    builder, coefficients, builder.mul(index, stride), ir.FloatType()
                )
                factor = builder.fmul(emit_splat(builder, scalar), emit_splat(builder, scale))
                for offset, total in zip(panel, totals, strict=True):
                    streamed = _emit_load(builder, row, offset)
                    value = _emit_multiply_add(builder, factor, streamed, builder.load(total))
                    builder.store(value, total)
            for offset, total in zip(panel, totals, strict=True):
                value = builder.load(total)
                if width.is_last(offset):
                    last = _emit_load(builder, base, offset)
                    value = _emit_multiply_add(builder, value, _emit_load(builder, mask, 0), last)
                pointer = _emit_offset_pointer(builder, out, offset, VECTOR_TYPE)
                builder.store(value, pointer, align=FLOAT_BYTES)

    return types.void(width, *[types.int64] * 6, types.float32), emit_ir


@intrinsic
def prefetch_vector(typing_context: Any, width: Any, address: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for offset in range(0, width.byte_count, CACHE_LINE_BYTES):
            emit_prefetch(builder, builder.add(args[1], _INT64(offset)), for_write=True)

    return types.void(width, types.int64), emit_ir
