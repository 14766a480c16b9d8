"""Int8 quantization that yields a lower bound on Euclidean distances.

A row x becomes x' = s X, where X is an integer vector and the scale s is per row. Its error e(x) is at least
|x - x'|, and so by the triangle inequality

    |x - q| >= |x' - q'| - e(x) - e(q),    where    |x' - q'|^2 = |x'|^2 + |q'|^2 - 2 s(x) s(q) X.Q.

A row with a large error therefore loosens only its own bound. In n dimensions, the bound holds in finite precision:

- X.Q is exact. No value exceeds `max_level` in magnitude, and n * max_level^2 < 2^31. The instructions require a
  row's bytes to be unsigned, so they are X + m for a zero point m, and the accumulator starts at -m sum(Q). Sums
  wrap around, so only the final one needs to fit.
- With u the float32 unit roundoff, the second formula is off by less than 8u (|x'|^2 + |q'|^2), since no term or
  partial sum exceeds twice that sum. Both squared norms are stored 16u too small, so the result is never too large.
- The computed |x - x'| has a relative error of at most (n + 8) u, plus u |x'|. The root, the subtractions and the
  square that follow lose less than 8u |x' - q'| <= 8u (|x'| + |q'|). So e includes that relative error, and 16u |x'|.
- Anything that underflows is less than UNDERFLOW_THRESHOLD, which e also includes.
"""

import math
from functools import partial

import numpy as np

from knn_cli.search.coordinates import FLOAT32_ROUNDOFF, UNDERFLOW_THRESHOLD
from knn_cli.search.kernels.jit import compile_kernel
from knn_cli.search.kernels.simd_int8 import INSTRUCTION
from knn_cli.utils.arrays import Array, ceil_divide

# A quantized row is its bytes, four per 32-bit word, followed by a trailer of these words.
SCALE_WORD = 0
SQUARED_NORM_WORD = 1
ERROR_WORD = 2
INITIAL_SUM_WORD = 3  # an int32, used only by queries
TRAILER_WORD_COUNT = 4


def quantize_points(points: Array, *, is_query: bool) -> Array:
    """Return the quantized rows as float32 words, shape (row_count, word_count). A query's scale includes -2."""
    dimension_count = points.shape[1]
    max_query_level = min(127, math.isqrt((2**31 - 1) // dimension_count))
    max_row_level = min(max_query_level, INSTRUCTION.max_row_level)
    max_level = max_query_level if is_query else max_row_level
    zero_point = 0 if is_query else max_row_level
    words = np.zeros((len(points), ceil_divide(dimension_count, 4) + TRAILER_WORD_COUNT), np.float32)
    sums = np.empty((3, len(points)))
    _quantize_rows(points, max_level, zero_point, words.view(np.uint8), words, sums)
    level_sums, squared_level_sums, squared_residuals = sums

    trailer = words[:, -TRAILER_WORD_COUNT:]
    norms = np.sqrt(squared_level_sums) * trailer[:, SCALE_WORD]
    with np.errstate(under="ignore"):
        trailer[:, SQUARED_NORM_WORD] = norms**2 * (1 - 16 * FLOAT32_ROUNDOFF)
    residual_bounds = np.sqrt(squared_residuals) * (1 + (dimension_count + 8) * FLOAT32_ROUNDOFF)
    trailer[:, ERROR_WORD] = residual_bounds + 16 * FLOAT32_ROUNDOFF * norms + UNDERFLOW_THRESHOLD
    if is_query:
        trailer[:, SCALE_WORD] *= -2
        trailer.view(np.int32)[:, INITIAL_SUM_WORD] = (-max_row_level * level_sums).astype(np.int64)
    return words


def compute_quantization_errors(points: Array, *, is_query: bool) -> Array:
    """Return e(x) for each row, float32 of shape (row_count,)."""
    return quantize_points(points, is_query=is_query)[:, ERROR_WORD - TRAILER_WORD_COUNT]


@partial(compile_kernel, fastmath={"reassoc", "contract", "nnan", "nsz"})
def _quantize_rows(points: Array, max_level: int, zero_point: int, codes: Array, words: Array, sums: Array) -> None:
    """Write each row's bytes and scale. `sums`, shape (3, row_count), receives sum(X), |X|^2 and |x - x'|^2."""
    for row_index in range(len(points)):
        row = points[row_index]
        code = codes[row_index]
        max_magnitude = np.float32(UNDERFLOW_THRESHOLD)
        for dimension in range(len(row)):
            max_magnitude = max(max_magnitude, abs(row[dimension]))
        scale = max_magnitude / np.float32(max_level)
        inverse_scale = np.float32(max_level) / max_magnitude
        level_sum = np.int32(0)
        squared_level_sum = np.int32(0)
        squared_residual = np.float32(0)
        for dimension in range(len(row)):
            float_level = np.rint(row[dimension] * inverse_scale)
            level = np.int32(float_level)
            residual = row[dimension] - float_level * scale
            code[dimension] = level + zero_point
            level_sum = np.int32(level_sum + level)
            squared_level_sum = np.int32(squared_level_sum + level * level)
            squared_residual = squared_residual + residual * residual
        words[row_index, SCALE_WORD - TRAILER_WORD_COUNT] = scale
        sums[0, row_index] = level_sum
        sums[1, row_index] = squared_level_sum
        sums[2, row_index] = squared_residual
