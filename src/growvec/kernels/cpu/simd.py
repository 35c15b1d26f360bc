"""A SIMD register as a Numba type, with arithmetic that broadcasts scalars.

It is a portable LLVM vector of floats. LLVM lowers it for AVX-512, AVX2 or NEON, and fuses
`a + b * c` into one instruction.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from growvec.arrays import FLOAT_BYTES
from growvec.kernels.primitives import emit_pointer


def _detect_lane_count() -> int:
    configured = numba.config.CPU_FEATURES
    features = (get_host_cpu_features() if configured is None else configured).split(",")
    return 16 if "+avx512f" in features else 8 if "+avx" in features else 4


LANE_COUNT = _detect_lane_count()
REGISTER_BYTES = LANE_COUNT * FLOAT_BYTES
VECTOR_TYPE = ir.VectorType(ir.FloatType(), LANE_COUNT)


class Register(types.Type):
    pass


_REGISTER = Register("Register")


@register_model(Register)
class _RegisterModel(models.PrimitiveModel):
    def __init__(self, manager: Any, register: Register) -> None:
        super().__init__(manager, register, VECTOR_TYPE)


def _emit_shuffle(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    """Select `lanes` from the concatenation of two vectors."""
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, mask)


def emit_splat(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(VECTOR_TYPE(None), scalar, ir.IntType(32)(0))
    return _emit_shuffle(builder, vector, vector, [0] * LANE_COUNT)


def _broadcast_operands(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Return a code generator that splats scalar arguments and then emits `operation`."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def broadcast_value(value: Any, value_type: Any) -> Any:
            if value_type == _REGISTER:
                return value
            return emit_splat(builder, context.cast(builder, value, value_type, types.float32))

        return operation(builder, *map(broadcast_value, args, signature.args))

    return emit_ir


def _define_operator(name: str, instruction: str) -> None:
    emit_ir = _broadcast_operands(
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])
    )
    for function in (getattr(operator, name), getattr(operator, f"i{name}")):
        type_callable(function)(lambda _: lambda a, b: _REGISTER if _REGISTER in (a, b) else None)
        for operands in ((Register, Register), (Register, types.Number), (types.Number, Register)):
            lower_builtin(function, *operands)(emit_ir)


for _names in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define_operator(*_names)


def _create_unary_intrinsic(operation: Callable[[Any, Any], Any]) -> Any:
    emit_ir = _broadcast_operands(operation)
    return intrinsic(lambda typing_context, value: (_REGISTER(value), emit_ir))


def _wrap_llvm_intrinsic(name: str) -> Any:
    def emit_call(builder: Any, vector: Any) -> Any:
        function_type = ir.FunctionType(VECTOR_TYPE, [VECTOR_TYPE])
        symbol = f"llvm.{name}.v{LANE_COUNT}f32"
        function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        return builder.call(function, [vector])

    return _create_unary_intrinsic(emit_call)


def _create_select_intrinsic(comparison: str) -> Any:
    emit_ir = _broadcast_operands(
        lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)
    )
    return intrinsic(lambda typing_context, value, other: (_REGISTER(value, other), emit_ir))


def _emit_power_of_two(builder: Any, exponents: Any) -> Any:
    """Use the bit pattern of a float with mantissa 1, which is (exponent + 127) << 23."""
    integer_type = ir.VectorType(ir.IntType(32), LANE_COUNT)
    biased = builder.add(builder.fptosi(exponents, integer_type), integer_type(127))
    return builder.bitcast(builder.shl(biased, integer_type(23)), VECTOR_TYPE)


splat_scalar = _create_unary_intrinsic(lambda builder, vector: vector)
# These are named after NumPy's functions. `exp2` requires integer exponents.
sqrt, absolute, rint = map(_wrap_llvm_intrinsic, ("sqrt", "fabs", "rint"))
exp2 = _create_unary_intrinsic(_emit_power_of_two)
maximum, minimum = _create_select_intrinsic(">"), _create_select_intrinsic("<")


def _emit_vector_pointer(context: Any, builder: Any, base_type: Any, base: Any, offset: Any) -> Any:
    if isinstance(base_type, types.Array):
        data = context.make_array(base_type)(context, builder, base).data
        base = builder.ptrtoint(data, offset.type)
        offset = builder.mul(offset, offset.type(FLOAT_BYTES))
    return emit_pointer(builder, builder.add(base, offset), VECTOR_TYPE)


@intrinsic
def load_register(typing_context: Any, base: Any, offset: Any) -> Any:
    """Load from an address and a byte offset, or from an array and an index."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_vector_pointer(context, builder, base, *args), align=FLOAT_BYTES)

    return _REGISTER(base, types.int64), emit_ir


@intrinsic
def store_register(typing_context: Any, base: Any, offset: Any, value: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _emit_vector_pointer(context, builder, base, *args[:2])
        builder.store(args[2], pointer, align=FLOAT_BYTES)

    return types.void(base, types.int64, value), emit_ir


@intrinsic
def sum_lanes(typing_context: Any, value: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (vector,) = args
        while (half := vector.type.count // 2) > 0:
            low = _emit_shuffle(builder, vector, vector, range(half))
            high = _emit_shuffle(builder, vector, vector, range(half, 2 * half))
            vector = builder.fadd(low, high)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(value), emit_ir


@intrinsic
def reduce_registers(typing_context: Any, array: Any, first_register: Any) -> Any:
    """Return a register whose lane k is the sum of register `first_register` + k of `array`.

    Each round adds half of the lanes to the others and packs two vectors into one, so eight sums
    take 7 additions instead of 24. Two rounds stay inside groups of four lanes, where shuffles are
    cheapest, and the others move whole groups.
    """
    groups = range(0, LANE_COUNT, 4)
    rounds = [
        ([group + lane for group in groups for lane in (0, LANE_COUNT, 1, LANE_COUNT + 1)], 2),
        ([group + lane for group in groups for lane in (0, 1, LANE_COUNT, LANE_COUNT + 1)], 2),
    ]
    even_groups = [group + lane for group in range(0, 2 * LANE_COUNT, 8) for lane in range(4)]
    rounds += [(even_groups, 4)] * (LANE_COUNT.bit_length() - 3)

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = builder.mul(args[1], args[1].type(LANE_COUNT))
        starts = [builder.add(start, start.type(k * LANE_COUNT)) for k in range(LANE_COUNT)]
        pointers = [_emit_vector_pointer(context, builder, array, args[0], i) for i in starts]
        vectors = [builder.load(pointer, align=FLOAT_BYTES) for pointer in pointers]
        for low, shift in rounds:
            high = [lane + shift for lane in low]
            vectors = [
                builder.fadd(_emit_shuffle(builder, a, b, low), _emit_shuffle(builder, a, b, high))
                for a, b in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return vectors[0]

    return _REGISTER(array, types.int64), emit_ir
