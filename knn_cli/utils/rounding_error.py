"""Tell floating-point rounding error from a real difference between two numbers."""

import numpy as np

from knn_cli.utils.arrays import Array

FLOAT64_TOLERANCE = 64 * 2.0**-52  # This covers long sums, and text with 15 significant digits.
FLOAT32_TOLERANCE = 4 * 2.0**-23
MAX_INTEGER = 2.0**64


def is_rounding_error(first: Array, second: Array) -> Array:
    """Return True where `first` and `second` are equal, or differ only by rounding error relative to their magnitude.

    The precision is inferred from the values, so that the result does not depend on the dtype that stores them.
    """
    first = np.asarray(first, np.float64)
    second = np.asarray(second, np.float64)
    difference = np.abs(first - second)
    magnitude = np.maximum(np.abs(first), np.abs(second))
    with np.errstate(over="ignore", under="ignore"):
        is_float32 = (first.astype(np.float32) == first) & (second.astype(np.float32) == second)
        tolerance = np.where(is_float32, FLOAT32_TOLERANCE, FLOAT64_TOLERANCE) * magnitude
    # Large integers, such as timestamps, are exact however little they differ.
    is_integer_step = (difference >= 1) & (magnitude <= MAX_INTEGER)
    return (difference <= tolerance) & ~is_integer_step
