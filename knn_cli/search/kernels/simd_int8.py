"""Int8 dot products with the CPU's fastest instruction. A lane holds four bytes, or one int32 accumulator."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba.core.registry import cpu_target

from knn_cli.search.kernels.simd import FLOAT_VECTOR, INT_VECTOR, LANES, define_vector_operation, emit_call


class DotProductInstruction(NamedTuple):
    name: str  # the LLVM intrinsic, or "" for the portable fallback
    lane_count: int  # 32-bit lanes in one register
    max_row_level: int  # A row's bytes range from 0 to twice this, and a query's from -127 to 127.
    cost: float  # time per dimension, relative to a float32 product


# vpmaddubsw adds two products in 16 bits, so its rows have 7 bits: 2 * 126 * 127 < 2 ** 15.
INSTRUCTIONS_BY_CPU_FEATURE = frozendict(
    {
        "+avx512vnni": DotProductInstruction("avx512.vpdpbusd.512", 16, 127, 0.3),
        "+avxvnni": DotProductInstruction("avx512.vpdpbusd.256", 8, 127, 0.3),
        "+avx512bw": DotProductInstruction("avx512.pmaddubs.w.512", 16, 63, 0.5),
        "+avx2": DotProductInstruction("avx2.pmadd.ub.sw", 8, 63, 0.5),
    }
)
PORTABLE_INSTRUCTION = DotProductInstruction("", LANES, 127, 4)
PAIR_SUM_BY_LANE_COUNT = frozendict({16: "avx512.pmaddw.d.512", 8: "avx2.pmadd.wd"})


def _select_instruction() -> DotProductInstruction:
    """Select by the CPU features that Numba compiles for, which are also part of the kernel cache key."""
    cpu_features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    for feature, instruction in INSTRUCTIONS_BY_CPU_FEATURE.items():
        if feature in cpu_features:
            return instruction
    return PORTABLE_INSTRUCTION


INSTRUCTION = _select_instruction()


def _make_int_vector_type(bit_count: int, lane_count: int) -> Any:
    return ir.VectorType(ir.IntType(bit_count), lane_count)


def _emit_shuffle(builder: Any, first: Any, second: Any, lanes: range) -> Any:
    shuffle_mask = ir.Constant(_make_int_vector_type(32, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, shuffle_mask)


def _emit_register_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    """Emit the dot products for one hardware register of `INSTRUCTION.lane_count` lanes."""
    lane_count = INSTRUCTION.lane_count
    intrinsic_name = f"llvm.x86.{INSTRUCTION.name}"
    if "vpdpbusd" in INSTRUCTION.name:
        return emit_call(builder, intrinsic_name, sums, rows, query)
    byte_type = _make_int_vector_type(8, 4 * lane_count)
    row_bytes = builder.bitcast(rows, byte_type)
    query_bytes = builder.bitcast(query, byte_type)
    if INSTRUCTION.name:
        pair_type = _make_int_vector_type(16, 2 * lane_count)
        pair_sums = emit_call(builder, intrinsic_name, row_bytes, query_bytes, return_type=pair_type)
        ones = ir.Constant(pair_type, [1] * 2 * lane_count)
        pair_sum_name = f"llvm.x86.{PAIR_SUM_BY_LANE_COUNT[lane_count]}"
        return builder.add(sums, emit_call(builder, pair_sum_name, pair_sums, ones, return_type=sums.type))
    product_type = _make_int_vector_type(32, 4 * lane_count)
    products = builder.mul(builder.zext(row_bytes, product_type), builder.sext(query_bytes, product_type))
    for byte in range(4):
        sums = builder.add(sums, _emit_shuffle(builder, products, products, range(byte, 4 * lane_count, 4)))
    return sums


def _emit_add_dot_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    """Add to each lane of `sums` the four products of the unsigned bytes of `rows` and the signed ones of `query`."""
    operands = [builder.bitcast(vector, INT_VECTOR) for vector in (sums, rows, query)]
    registers = []
    for start in range(0, LANES, INSTRUCTION.lane_count):
        lanes = range(start, start + INSTRUCTION.lane_count)
        register_operands = [_emit_shuffle(builder, operand, operand, lanes) for operand in operands]
        registers.append(_emit_register_products(builder, *register_operands))
    return builder.bitcast(_emit_shuffle(builder, registers[0], registers[-1], range(LANES)), FLOAT_VECTOR)


add_dot_products = define_vector_operation(_emit_add_dot_products, 3)
