"""Principal component analysis."""

import numpy as np

from knn_cli.utils.arrays import Array


def centre_rows(rows: Array) -> Array:
    """Return `rows` minus their mean, scaled to at most 1 in magnitude so that no product overflows."""
    centred = rows - rows.mean(axis=0)
    centred /= max(float(np.abs(centred).max()), 1e-30)
    return centred


def compute_principal_axes(rows: Array, basis: Array, iteration_count: int) -> Array:
    """Return the principal axes of centred float32 `rows` as float32 columns, by decreasing variance.

    The axes lie in the span of `basis`, shape (column_count, axis_count), after `iteration_count` steps of subspace
    iteration, which is fast even on a wide matrix.
    """
    for _ in range(iteration_count):
        product = rows.T @ (rows @ basis.astype(np.float32))
        basis = np.linalg.qr(product.astype(np.float64)).Q
    projected = rows @ basis.astype(np.float32)
    eigenvectors = np.linalg.eigh((projected.T @ projected).astype(np.float64)).eigenvectors
    return (basis @ eigenvectors[:, ::-1]).astype(np.float32)
