"""Vector norms in float64, without overflow or underflow."""

import math

import numpy as np

from knn_cli.utils.arrays import Array

MAX_SHORT_AXIS_LENGTH = 32  # NumPy reduces a last axis of up to this many values slowly.


def compute_max_abs(values: Array) -> Array:
    """Return the largest absolute value along the last axis."""
    if values.shape[-1] <= MAX_SHORT_AXIS_LENGTH:
        return _reduce_maximum(np.abs(values))
    return np.maximum(values.max(axis=-1, initial=0), -values.min(axis=-1, initial=0))


def compute_norm(values: Array, order: float) -> Array:
    """Return the norm along the last axis. `values` is overwritten unless `order` is 2."""
    if order == 2:
        norms = np.sqrt(np.einsum("...i,...i", values, values))
        is_unsafe = (norms < 1e-140) | (norms > 1e140)  # A square may have underflowed or overflowed.
        if is_unsafe.any():
            norms[is_unsafe] = _compute_scaled_norm(np.abs(values[is_unsafe]), 2)
        return norms
    magnitudes = np.abs(values, out=values)
    if order == 1:
        return np.einsum("...i->...", magnitudes)
    if order == math.inf:
        return _reduce_maximum(magnitudes)
    return _compute_scaled_norm(magnitudes, order)


def _compute_scaled_norm(magnitudes: Array, order: float) -> Array:
    """Return the norm, dividing `magnitudes` in place by their maximum first so that no power overflows."""
    maxima = _reduce_maximum(magnitudes)
    if not maxima.any():
        return maxima
    magnitudes /= np.where(maxima > 0, maxima, 1)[..., None]
    magnitudes **= order
    return maxima * np.einsum("...i->...", magnitudes) ** (1 / order)


def _reduce_maximum(magnitudes: Array) -> Array:
    """Return the maximum of non-negative values along the last axis."""
    if magnitudes.shape[-1] > MAX_SHORT_AXIS_LENGTH:
        return magnitudes.max(axis=-1)
    return np.ascontiguousarray(np.moveaxis(magnitudes, -1, 0)).max(axis=0, initial=0)
