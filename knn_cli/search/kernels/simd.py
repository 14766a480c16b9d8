"""A Numba type for a vector of sixteen float32 lanes, which LLVM maps to the CPU's SIMD registers.

Numba auto-vectorizes simple loops, but keeps their accumulators in memory. These vectors stay in registers.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
INT_VECTOR = ir.VectorType(ir.IntType(32), LANES)


class SimdVectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("SimdVector")


SimdVector = SimdVectorType()


@register_model(SimdVectorType)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOAT_VECTOR)


def emit_call(builder: Any, name: str, *arguments: Any, return_type: Any = None) -> Any:
    """Emit a call to the LLVM intrinsic `name`. `return_type` defaults to the type of the first argument."""
    signature = ir.FunctionType(return_type or arguments[0].type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def define_vector_operation(emit: Callable[..., Any], arity: int) -> Any:
    """Return an intrinsic that maps `arity` vectors to one vector, with the IR of `emit(builder, *vectors)`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *arguments)

    vector_signature = SimdVector(*[SimdVector] * arity)
    # Numba takes the arity from the typing function's parameter list.
    typing_functions = {
        1: lambda context, a: (vector_signature, generate_code),
        2: lambda context, a, b: (vector_signature, generate_code),
        3: lambda context, a, b, c: (vector_signature, generate_code),
        4: lambda context, a, b, c, d: (vector_signature, generate_code),
    }
    return intrinsic(typing_functions[arity])


def _define_llvm_operation(name: str, arity: int) -> Any:
    return define_vector_operation(
        lambda builder, *vectors: emit_call(builder, f"llvm.{name}.v{LANES}f32", *vectors), arity
    )


def _make_shuffle_mask(lanes: Iterable[int]) -> Any:
    return ir.Constant(INT_VECTOR, list(lanes))


def _emit_minimum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _emit_select_less_equal(builder: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    """Select `if_true` in the lanes where left <= right, and `if_false` in the others."""
    return builder.select(builder.fcmp_ordered("<=", left, right), if_true, if_false)


def _emit_shift_lanes(builder: Any, previous: Any, vector: Any) -> Any:
    """Shift `vector` up by one lane, and fill lane 0 with the last lane of `previous`."""
    return builder.shuffle_vector(previous, vector, _make_shuffle_mask(range(LANES - 1, 2 * LANES - 1)))


def _emit_reduce_minimum(builder: Any, vector: Any) -> Any:
    """Broadcast the minimum of the lanes."""
    for stride in (8, 4, 2, 1):
        shuffle_mask = _make_shuffle_mask(lane ^ stride for lane in range(LANES))
        vector = _emit_minimum(builder, vector, builder.shuffle_vector(vector, vector, shuffle_mask))
    return vector


def _emit_int_bits_to_float(builder: Any, vector: Any) -> Any:
    """Reinterpret each lane as an int32, and convert that integer to float32."""
    return builder.sitofp(builder.bitcast(vector, INT_VECTOR), FLOAT_VECTOR)


def _emit_float_to_int_bits(builder: Any, vector: Any) -> Any:
    """Convert each lane to int32, and reinterpret that integer as a float32."""
    return builder.bitcast(builder.fptosi(vector, INT_VECTOR), FLOAT_VECTOR)


minimum = define_vector_operation(_emit_minimum, 2)
maximum = define_vector_operation(_emit_maximum, 2)
absolute = _define_llvm_operation("fabs", 1)
floor = _define_llvm_operation("floor", 1)
square_root = _define_llvm_operation("sqrt", 1)
multiply_add = _define_llvm_operation("fmuladd", 3)
select_less_equal = define_vector_operation(_emit_select_less_equal, 4)
shift_lanes = define_vector_operation(_emit_shift_lanes, 2)
reduce_minimum = define_vector_operation(_emit_reduce_minimum, 1)
int_bits_to_float = define_vector_operation(_emit_int_bits_to_float, 1)
float_to_int_bits = define_vector_operation(_emit_float_to_int_bits, 1)


def _overload_operator(python_operator: Callable[[Any, Any], Any], emit: Callable[..., Any]) -> None:
    operation = define_vector_operation(emit, 2)

    @overload(python_operator)
    def select_implementation(left, right):  # type: ignore[no-untyped-def]  # Numba compares the two signatures.
        if left == right == SimdVector:
            return lambda left, right: operation(left, right)
        return None


_overload_operator(operator.add, ir.IRBuilder.fadd)
_overload_operator(operator.sub, ir.IRBuilder.fsub)
_overload_operator(operator.mul, ir.IRBuilder.fmul)


def _emit_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return the address of the element at flat offset `arguments[1]` in the C-ordered array `arguments[0]`."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [arguments[1]], inbounds=True)


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(ir.Constant(FLOAT_VECTOR, None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.Constant(INT_VECTOR, None))


@intrinsic
def load_vector(context: Any, array: Any, offset: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _emit_address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, FLOAT_VECTOR.as_pointer()), align=4)

    return SimdVector(array, types.intp), generate_code


@intrinsic
def store_vector(context: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _emit_address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, FLOAT_VECTOR.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, SimdVector), generate_code


@intrinsic
def load_broadcast(context: Any, array: Any, offset: Any) -> Any:
    """Load one element into every lane. A 32-bit integer keeps its bit pattern."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = builder.load(_emit_address(context, builder, signature, arguments))
        return _emit_broadcast(builder, builder.bitcast(element, ir.FloatType()))

    return SimdVector(array, types.intp), generate_code


@intrinsic
def prefetch_element(context: Any, array: Any, offset: Any) -> Any:
    """Prefetch an element into the cache. `offset` may be out of bounds."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        read_access = ir.IntType(32)(0)
        high_locality = ir.IntType(32)(3)
        data_cache = ir.IntType(32)(1)
        emit_call(
            builder, "llvm.prefetch.p0", address, read_access, high_locality, data_cache, return_type=ir.VoidType()
        )
        return context.get_dummy_value()

    return types.none(array, types.intp), generate_code


@intrinsic
def broadcast_scalar(context: Any, scalar: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_broadcast(builder, arguments[0])

    return SimdVector(types.float32), generate_code


@intrinsic
def mask_less_equal(context: Any, left: Any, right: Any) -> Any:
    """Return an int64 bit mask of the lanes where left <= right."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        comparison = builder.fcmp_ordered("<=", *arguments)
        return builder.zext(builder.bitcast(comparison, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(SimdVector, SimdVector), generate_code


@intrinsic
def count_trailing_zeros(context: Any, mask: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate_code


@intrinsic
def extract_first_lane(context: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(arguments[0], ir.IntType(32)(0))

    return types.float32(SimdVector), generate_code


@intrinsic
def set_lane_to_infinity(context: Any, vector: Any, lane: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lane_indices = ir.Constant(FLOAT_VECTOR, [float(index) for index in range(LANES)])
        target_lane = _emit_broadcast(builder, builder.sitofp(arguments[1], ir.FloatType()))
        is_target = builder.fcmp_ordered("==", lane_indices, target_lane)
        return builder.select(is_target, ir.Constant(FLOAT_VECTOR, [float("inf")] * LANES), arguments[0])

    return SimdVector(SimdVector, types.int64), generate_code
