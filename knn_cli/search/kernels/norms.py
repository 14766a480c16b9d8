"""Lower bounds on distances, for sixteen rows at a time. Each norm is a type, so Numba specializes kernels for it.

A reduced distance is the accumulator before the final root: for example, the squared Euclidean distance.
`caps`, shape (dimension_count,), limits the difference in each dimension; see `CoordinateTransform.caps`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import overload

from knn_cli.search.kernels.jit import JIT_OPTIONS, compile_inline
from knn_cli.search.kernels.simd import (
    absolute,
    broadcast_scalar,
    float_to_int_bits,
    floor,
    int_bits_to_float,
    load_broadcast,
    maximum,
    minimum,
    multiply_add,
)
from knn_cli.utils.arrays import Array

MAX_REDUCED_DISTANCE = np.float32(3e38)  # the loosest threshold; infinity marks values that must never pass
MAX_POWER_ORDER = 24  # Above this order, the largest difference is nearly the whole distance.


class SquaredL2Norm(NamedTuple):
    caps: Array | None


class L1Norm(NamedTuple):
    caps: Array | None


class MaxNorm(NamedTuple):
    caps: Array | None


class PowerNorm(NamedTuple):
    caps: Array | None
    order: np.float32


class DotProductNorm(NamedTuple):
    """The squared Euclidean distance, as a dot product of vectors from `augment_coordinates`."""

    caps: None


type KernelNorm = SquaredL2Norm | L1Norm | MaxNorm | PowerNorm | DotProductNorm


def select_norm(order: float, caps: Array | None) -> KernelNorm:
    if order == 1:
        return L1Norm(caps)
    if order == 2:
        return SquaredL2Norm(caps)
    if order > MAX_POWER_ORDER:
        return MaxNorm(caps)
    return PowerNorm(caps, np.float32(order))


def accumulate_dimension(norm: KernelNorm, reduced: Any, rows: Any, query: Any, dimension: int) -> Any:
    """Return the vector of reduced distances `reduced` with the differences in one more dimension added."""
    raise NotImplementedError("callable only from a kernel")


def to_reduced_distance(norm: KernelNorm, distance: float) -> Any:
    """Return an upper bound on the reduced distance of a row at `distance`."""
    raise NotImplementedError("callable only from a kernel")


def from_reduced_distance(norm: KernelNorm, reduced: float) -> Any:
    """Return the distance for a reduced distance. It is valid only for the L1, L2 and maximum norms."""
    raise NotImplementedError("callable only from a kernel")


def _compute_differences(caps: Array | None, rows: Any, query: Any, dimension: int) -> Any:
    """Return the vector of absolute differences, limited to `caps[dimension]`."""
    raise NotImplementedError("callable only from a kernel")


def _overload_inline(stub: Callable[..., Any]) -> Any:
    return overload(stub, strict=False, jit_options={**JIT_OPTIONS, "forceinline": True})


@_overload_inline(_compute_differences)
def _specialize_differences(caps: Any, rows: Any, query: Any, dimension: Any) -> Any:
    if caps == numba.types.none:
        return lambda caps, rows, query, dimension: absolute(rows - query)
    return lambda caps, rows, query, dimension: minimum(absolute(rows - query), load_broadcast(caps, dimension))


@_overload_inline(accumulate_dimension)
def _specialize_accumulation(norm: Any, reduced: Any, rows: Any, query: Any, dimension: Any) -> Any:
    def add_squares(norm: Any, reduced: Any, rows: Any, query: Any, dimension: Any) -> Any:
        return multiply_add(rows - query, rows - query, reduced)

    def add_capped_squares(norm: Any, reduced: Any, rows: Any, query: Any, dimension: Any) -> Any:
        differences = _compute_differences(norm.caps, rows, query, dimension)
        return multiply_add(differences, differences, reduced)

    def add_powers(norm: Any, reduced: Any, rows: Any, query: Any, dimension: Any) -> Any:
        return reduced + _underestimate_power(_compute_differences(norm.caps, rows, query, dimension), norm.order)

    def add_differences(norm: Any, reduced: Any, rows: Any, query: Any, dimension: Any) -> Any:
        return reduced + _compute_differences(norm.caps, rows, query, dimension)

    def update_maximum(norm: Any, reduced: Any, rows: Any, query: Any, dimension: Any) -> Any:
        return maximum(reduced, _compute_differences(norm.caps, rows, query, dimension))

    def add_products(norm: Any, reduced: Any, rows: Any, query: Any, dimension: Any) -> Any:
        return multiply_add(rows, query, reduced)

    has_caps = norm[0] != numba.types.none
    implementations = {
        SquaredL2Norm: add_capped_squares if has_caps else add_squares,
        PowerNorm: add_powers,
        L1Norm: add_differences,
        MaxNorm: update_maximum,
        DotProductNorm: add_products,
    }
    return implementations[norm.instance_class]


@_overload_inline(to_reduced_distance)
def _specialize_to_reduced(norm: Any, distance: Any) -> Any:
    if norm.instance_class is PowerNorm:  # Each dimension adds at least 2 ** -126.
        return lambda norm, distance: min(distance**norm.order + np.float32(1e-30), MAX_REDUCED_DISTANCE)
    if norm.instance_class in (SquaredL2Norm, DotProductNorm):
        return lambda norm, distance: min(distance * distance, MAX_REDUCED_DISTANCE)
    return lambda norm, distance: min(distance, MAX_REDUCED_DISTANCE)


@_overload_inline(from_reduced_distance)
def _specialize_from_reduced(norm: Any, reduced: Any) -> Any:
    if norm.instance_class is SquaredL2Norm:
        return lambda norm, reduced: np.sqrt(reduced)
    return lambda norm, reduced: reduced


@compile_inline
def _underestimate_power(base: Any, order: Any) -> Any:
    """Return a tight lower bound on base ** order, from the bits of a float, which approximate its logarithm.

    With f the fractional part, log2(1 + f) >= f + 0.346 f (1 - f) - 0.008, and 2 ** f - 1 >= f - 0.387 f (1 - f).
    """
    scaled_bits = int_bits_to_float(base) * broadcast_scalar(2.0**-23)
    logarithm = multiply_add(_compute_quadratic_term(scaled_bits), broadcast_scalar(0.346), scaled_bits)
    bias = np.float32(126.998) - np.float32(127.008) * order
    exponent = multiply_add(logarithm, broadcast_scalar(order), broadcast_scalar(bias))
    # The upper limit keeps a sum of powers finite.
    exponent = minimum(maximum(exponent, broadcast_scalar(1.0)), broadcast_scalar(230.0))
    corrected_exponent = multiply_add(_compute_quadratic_term(exponent), broadcast_scalar(-0.387), exponent)
    return float_to_int_bits(corrected_exponent * broadcast_scalar(2.0**23))


@compile_inline
def _compute_quadratic_term(value: Any) -> Any:
    """Return f (1 - f), where f is the fractional part of `value`."""
    fraction = value - floor(value)
    return fraction - fraction * fraction


@numba.njit(
    fastmath={"reassoc", "contract", "nnan", "nsz"}, no_cpython_wrapper=True, no_cfunc_wrapper=True, **JIT_OPTIONS
)
def compute_distance(order: float, caps: Array | None, row: Array, query: Array) -> Any:
    """Return the float32 Minkowski distance between one row and one query."""
    total = np.float32(0)
    if order == 2:
        for dimension in range(len(row)):
            total += _compute_scalar_difference(caps, row, query, dimension) ** 2
        return np.sqrt(total)
    if order == 1:
        for dimension in range(len(row)):
            total += _compute_scalar_difference(caps, row, query, dimension)
        return total
    max_difference = np.float32(1e-30)
    for dimension in range(len(row)):
        max_difference = max(max_difference, _compute_scalar_difference(caps, row, query, dimension))
    if order == math.inf:
        return max_difference
    power = np.float32(min(order, 1e30))
    for dimension in range(len(row)):
        total += (_compute_scalar_difference(caps, row, query, dimension) / max_difference) ** power
    return max_difference * total ** (np.float32(1) / power)


@compile_inline
def _compute_scalar_difference(caps: Array | None, row: Array, query: Array, dimension: int) -> Any:
    difference = abs(row[dimension] - query[dimension])
    return difference if caps is None else min(difference, caps[dimension])
