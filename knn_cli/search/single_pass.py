"""Candidate generation for a few queries in one pass over the stored rows, with no transformed copy of them."""

from dataclasses import replace

import numpy as np

from knn_cli.search.brute_force import BruteForceGenerator
from knn_cli.search.coordinates import CENTRE_SAMPLE_SIZE, MAX_COORDINATE, CoordinateTransform, compute_product_error
from knn_cli.search.distances import AngularMetric, Points
from knn_cli.utils.arrays import Array, iterate_slices, sample_indices
from knn_cli.utils.parallel import ExecutionContext

MIN_MAGNITUDE = 1e-6  # If a row's factors and one of its values are at least this, it is not a zero vector.
CHUNKS_PER_TASK = 32


class SinglePassGenerator(BruteForceGenerator):
    """Brute force by matrix product, transforming each chunk of rows only while it is in the cache.

    Rows that are centred near the origin and have one scale, as embeddings do, are multiplied untransformed.
    """

    def __init__(
        self, transform: CoordinateTransform, points: Points, groups: Array | None, context: ExecutionContext
    ) -> None:
        # The base initializer is skipped, since it transforms all rows.
        self._numbers = points.numbers
        self._row_count = len(points.numbers)
        self._groups = groups
        self._context = context
        identity_transform = _find_identity_transform(transform, points)
        self._is_identity = identity_transform is not None
        self._is_clipped = np.zeros(self._row_count, bool)  # filled by each pass, before it yields candidates
        self.transform = replace(identity_transform or transform, is_clipped=self._is_clipped)
        self._uses_matrix_product = True
        self._product_error = compute_product_error(transform.dimension_count + 2)
        self._write_coordinates = self.transform.create_writer(points)

    def _estimate_by_product(self, queries: Array) -> Array:
        estimates = np.empty((len(queries), self._row_count), np.float32)
        scaled_queries = -2 * queries
        row_slices = iterate_slices(self._row_count, self.transform.chunk_size)
        buffer_shape = (min(self._row_count, self.transform.chunk_size), self.transform.dimension_count)

        def estimate_chunks(task_slice: slice) -> None:
            buffer = np.empty(buffer_shape, np.float32)
            with np.errstate(all="ignore"):
                for row_slice in row_slices[task_slice]:
                    terms = self._multiply_stored(scaled_queries, row_slice)
                    if terms is None:
                        terms = self._multiply_transformed(scaled_queries, row_slice, buffer)
                    products, squared_norms = terms
                    np.add(products, squared_norms * (1 - self._product_error), out=estimates[:, row_slice])

        self._context.map_parallel(estimate_chunks, iterate_slices(len(row_slices), CHUNKS_PER_TASK))
        return estimates

    def _multiply_transformed(self, queries: Array, row_slice: slice, buffer: Array) -> tuple[Array, Array]:
        """Return the dot products, shape (query_count, chunk_size), and the rows' squared norms."""
        coordinates = buffer[: row_slice.stop - row_slice.start]
        self._write_coordinates(row_slice, coordinates)
        squared_norms = _compute_squared_norms(coordinates)
        if squared_norms.max() >= MAX_COORDINATE**2:
            self._is_clipped[row_slice] = self.transform.clip_coordinates(coordinates)
            squared_norms = _compute_squared_norms(coordinates)
        return queries @ coordinates.T, squared_norms

    def _multiply_stored(self, queries: Array, row_slice: slice) -> tuple[Array, Array] | None:
        """Return the same as `_multiply_transformed` from the stored values, or None if a row must be transformed."""
        if not self._is_identity:
            return None
        rows = self._numbers[row_slice].astype(np.float32, copy=False)
        squared_norms = _compute_squared_norms(rows)
        if squared_norms.max() >= MAX_COORDINATE**2:
            return None
        if not isinstance(self.transform.metric, AngularMetric):
            return queries @ rows.T, squared_norms
        if squared_norms.min() < 2 * MIN_MAGNITUDE**2 * rows.shape[1]:
            return None
        # In n dimensions the product is off by n roundoffs and the norm by n / 2, with four more for the other steps.
        # Doubled, that is under half of the 8 (n + 4) that `compute_product_error` allows between unit vectors.
        return queries[:, :-1] @ rows.T / np.sqrt(squared_norms), np.ones(1, np.float32)


def _find_identity_transform(transform: CoordinateTransform, points: Points) -> CoordinateTransform | None:
    """Return a transform that preserves the rows or their directions, or None if its margins would be much wider."""
    metric = transform.metric
    factors = metric.number_factors
    if points.categories.shape[1] or not len(factors) or (factors != factors[0]).any():
        return None
    if isinstance(metric, AngularMetric) and (
        metric.is_centred or np.any(metric.offsets) or factors[0] < MIN_MAGNITUDE
    ):
        return None
    sample = metric.compute_coordinates(points.numbers[sample_indices(len(points.numbers), CENTRE_SAMPLE_SIZE)])
    with np.errstate(all="ignore"):
        median_radius = np.sort(np.linalg.norm(sample - transform.centre, axis=1))[len(sample) // 2]
        is_near_origin = 1e-6 < median_radius < 1e6 and np.linalg.norm(transform.centre) < 3 * median_radius
    if not is_near_origin or not 1e-100 < factors[0] < 1e100:
        return None
    return replace(transform, centre=np.zeros(len(transform.centre)), scale=1 / float(metric.coordinate_factors[0]))


def _compute_squared_norms(rows: Array) -> Array:
    if rows.shape[1] > 32:
        return np.vecdot(rows, rows)
    # NumPy reduces a short last axis slowly, but a matrix product does not.
    return np.square(rows) @ np.ones(rows.shape[1], np.float32)
