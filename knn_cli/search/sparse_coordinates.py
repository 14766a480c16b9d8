"""Transform rows with a sparse feature into one float32 CSR matrix whose Euclidean distances are the metric's."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array, hstack

from knn_cli.search.coordinates import CENTRE_SAMPLE_SIZE, MAX_COORDINATE, compute_one_hot_indices, count_categories
from knn_cli.search.distances import Metric, Points
from knn_cli.search.sparse_distances import compute_row_norms
from knn_cli.utils.arrays import Array, sample_indices
from knn_cli.utils.parallel import ExecutionContext

MAX_NONZERO_COUNT = 1 << 20  # With more nonzero values, a query's accumulated rounding error has no useful bound.

type ScaledBlocks = list[tuple[Any, float]]  # the column blocks of a CSR matrix, each with its factor


@dataclass(frozen=True)
class SparseCoordinateTransform:
    metric: Metric
    centre: Array  # shape (number_count,)
    category_counts: Array  # shape (category_count,)
    scale: float = 1.0  # brings the largest row norm to 1, so that no row is beyond the range of float32
    dimension_count: int = 1  # the mean number of stored values per row, for sizing chunks
    is_clipped: None = None

    def _build_blocks(self, points: Points) -> ScaledBlocks:
        metric = self.metric
        row_count, category_count = points.categories.shape
        factors = metric.sparse_factors.tolist()
        blocks = [(feature_rows.to_csr(), factor) for feature_rows, factor in zip(points.sparse, factors)]
        if len(self.centre):
            blocks.append((csr_array((points.numbers - self.centre) * metric.number_factors), 1.0))
        if category_count:
            values = np.tile(metric.category_weights, row_count)
            indices = compute_one_hot_indices(points.categories, self.category_counts).ravel()
            indptr = np.arange(row_count + 1) * category_count
            one_hot = csr_array((values, indices, indptr), (row_count, self.category_counts.sum()))
            blocks.append((one_hot, math.sqrt(0.5)))
        return blocks

    def _stack_blocks(self, blocks: ScaledBlocks) -> Any:
        scaled_matrices = []
        for matrix, factor in blocks:
            values = np.multiply(matrix.data, factor * self.scale, out=np.empty(matrix.nnz, np.float32))
            scaled_matrices.append(csr_array((values, matrix.indices, matrix.indptr), matrix.shape))
        return scaled_matrices[0] if len(scaled_matrices) == 1 else hstack(scaled_matrices, "csr")

    def transform_queries(self, queries: Points, context: ExecutionContext) -> tuple[Any, Array]:
        """Return the CSR coordinates and each query's norm, which is infinite if float32 cannot bound its error."""
        with np.errstate(all="ignore"):
            blocks = self._build_blocks(queries)
            coordinates = self._stack_blocks(blocks)
            norms = _compute_norms(blocks) * self.scale
        is_valid = (norms < MAX_COORDINATE) & (np.diff(coordinates.indptr) < MAX_NONZERO_COUNT)
        return coordinates, np.where(is_valid, norms, np.inf)


def fit_sparse_coordinates(metric: Metric, points: Points) -> tuple[SparseCoordinateTransform, Any, Array]:
    """Return the fitted transform, the rows' float32 CSR coordinates, and their norms, shape (row_count,)."""
    sample = np.sort(points.numbers[sample_indices(len(points.numbers), CENTRE_SAMPLE_SIZE)], axis=0)
    median = sample[len(sample) // 2].astype(np.float64)
    transform = SparseCoordinateTransform(metric, median, count_categories(points.categories))
    with np.errstate(all="ignore"):
        blocks = transform._build_blocks(points)
        norms = _compute_norms(blocks)
        max_norm = float(norms.max()) or 1.0
        # At the limits of float64's range, a NaN scale sends every query to the fallback.
        scale = 1 / max_norm if 1e-290 < max_norm < 1e290 else math.nan
        values_per_row = 1 + sum(matrix.nnz for matrix, _ in blocks) // len(norms)
        transform = replace(transform, scale=scale, dimension_count=values_per_row)
        return transform, transform._stack_blocks(blocks), norms * scale


def _compute_norms(blocks: ScaledBlocks) -> Array:
    return np.hypot.reduce([compute_row_norms(matrix) * factor for matrix, factor in blocks], axis=0)
