"""Brute-force candidate generation in NumPy: estimate every distance, one batch of queries at a time."""

import math
from collections.abc import Iterator

import numpy as np

from knn_cli.search.candidates import CandidateLists, CandidateRequest
from knn_cli.search.coordinates import FLOAT32_MAX, compute_product_error, fit_coordinates
from knn_cli.search.distances import Metric, Points
from knn_cli.utils.arrays import CACHE_ELEMENT_COUNT, Array, iterate_slices
from knn_cli.utils.parallel import ExecutionContext


class BruteForceGenerator:
    def __init__(self, metric: Metric, points: Points, groups: Array | None, context: ExecutionContext) -> None:
        self.transform, coordinates = fit_coordinates(metric, points, context)
        self._norm_order = metric.order
        self._groups = groups
        self._row_count = len(coordinates)
        self._uses_matrix_product = metric.order == 2 and self.transform.caps is None
        self._product_error = compute_product_error(coordinates.shape[1] + 2)
        if self._uses_matrix_product:
            self._columns = coordinates.T
            self._squared_norms = np.einsum("ri,ri->r", coordinates, coordinates) * (1 - self._product_error)
        else:
            self._columns = np.ascontiguousarray(coordinates.T)

    def split_batches(self, request: CandidateRequest, context: ExecutionContext) -> list[Array]:
        dimension_count = self.transform.dimension_count
        if self._uses_matrix_product:
            pairs_per_batch = int(np.clip(dimension_count << 15, 1 << 20, 1 << 23))
        else:
            pairs_per_batch = min(1 << 20, (1 << 25) // dimension_count)
        query_indices = np.arange(len(request.coordinates))
        batch_slices = iterate_slices(len(query_indices), pairs_per_batch // self._row_count)
        return [query_indices[batch_slice] for batch_slice in batch_slices]

    def generate_candidates(self, request: CandidateRequest) -> Iterator[CandidateLists]:
        query_count = len(request.coordinates)
        with np.errstate(under="ignore", over="ignore", invalid="ignore"):
            if self._uses_matrix_product:
                estimates = self._estimate_by_product(request.coordinates)
            else:
                estimates = self._estimate_by_differences(request.coordinates)
            if request.groups is not None:
                estimates[request.groups[:, None] == self._groups] = np.inf
            thresholds = np.fmin(self._compute_thresholds(request, estimates), FLOAT32_MAX)
        is_candidate = estimates <= thresholds.astype(np.float32)[:, None]
        max_candidate_count = max(self._row_count // 16, 4 * request.k + 256)
        omitted_queries = np.arange(0)
        if request.radius is None and np.count_nonzero(is_candidate) > max_candidate_count * query_count // 4:
            omitted_queries = np.flatnonzero(np.count_nonzero(is_candidate, axis=1) > max_candidate_count)
            is_candidate[omitted_queries] = False
        query_indices, row_indices = np.divmod(np.flatnonzero(is_candidate), self._row_count)
        counts = np.bincount(query_indices, minlength=query_count)
        yield CandidateLists.from_contiguous(np.arange(query_count), row_indices, counts).drop_lists(omitted_queries)

    def _compute_thresholds(self, request: CandidateRequest, estimates: Array) -> Array:
        """Return the largest estimate that a neighbour can have, shape (query_count,)."""
        absolute_margins, margin_factor = self.transform.compute_error_margins(request.norms)
        radii = _bound_kth_smallest(estimates, request.k) if request.radius is None else np.float64(request.radius)
        if not self._uses_matrix_product:
            return (radii + absolute_margins) * margin_factor
        # With `query_terms` added, an estimate is at most d^2, and less than it by at most 2e(|x|^2 + |q|^2),
        # where |x|^2 <= 2|q|^2 + 2d^2.
        error = self._product_error
        squared_norms = np.einsum("qi,qi->q", request.coordinates, request.coordinates, dtype=np.float64)
        query_terms = squared_norms * (1 - error)
        if request.radius is None:
            squared_radii = (radii + query_terms + 6 * error * squared_norms) / (1 - 4 * error)
            radii = np.sqrt(np.maximum(squared_radii, 0))
        return ((radii + absolute_margins) * margin_factor) ** 2 - query_terms

    def _estimate_by_product(self, queries: Array) -> Array:
        """Return |x|^2 - 2 q.x, float32 of shape (query_count, row_count)."""
        estimates: Array = (-2 * queries) @ self._columns
        estimates += self._squared_norms
        return estimates

    def _estimate_by_differences(self, queries: Array) -> Array:
        """Return the distances, float32 of shape (query_count, row_count)."""
        estimates = np.empty((len(queries), self._row_count), np.float32)
        for row_slice in iterate_slices(self._row_count, CACHE_ELEMENT_COUNT):
            queries_per_tile = CACHE_ELEMENT_COUNT // (row_slice.stop - row_slice.start)
            for query_slice in iterate_slices(len(queries), queries_per_tile):
                estimates[query_slice, row_slice] = self._compute_tile(
                    queries[query_slice], self._columns[:, row_slice]
                )
        return estimates

    def _compute_tile(self, queries: Array, columns: Array) -> Array:
        total = np.zeros((len(queries), columns.shape[1]), np.float32)
        if self._norm_order == 1:
            for differences in self._iterate_differences(queries, columns):
                total += differences
            return total
        if self._norm_order == 2:
            for differences in self._iterate_differences(queries, columns):
                total += np.square(differences, out=differences)
            return np.sqrt(total)
        max_differences = np.full_like(total, 1e-30)
        for differences in self._iterate_differences(queries, columns):
            np.maximum(max_differences, differences, out=max_differences)
        if self._norm_order == math.inf:
            return max_differences
        power = min(self._norm_order, 1e30)
        for differences in self._iterate_differences(queries, columns):
            differences /= max_differences
            total += np.power(differences, power, out=differences)
        return max_differences * total ** (1 / power)

    def _iterate_differences(self, queries: Array, columns: Array) -> Iterator[Array]:
        """Yield each dimension's capped absolute differences in one reused buffer, shape (query_count, row_count)."""
        caps = self.transform.caps
        differences = np.empty((len(queries), columns.shape[1]), np.float32)
        for dimension, column in enumerate(columns):
            np.subtract(column, queries[:, dimension, None], out=differences)
            np.abs(differences, out=differences)
            if caps is not None and caps[dimension] != np.inf:
                np.minimum(differences, caps[dimension], out=differences)
            yield differences


def _bound_kth_smallest(estimates: Array, k: int) -> Array:
    """Return a tight upper bound on each row's k-th smallest value: the k-th of the minima of many small buckets."""
    query_count, row_count = estimates.shape
    bucket_size = min(32, row_count // (16 * k))
    if bucket_size > 1:
        bucketed_count = row_count - row_count % bucket_size
        estimates = estimates[:, :bucketed_count].reshape(query_count, bucket_size, -1).min(axis=1)
    kth_index = min(k, row_count) - 1
    return np.partition(estimates, kth_index, axis=1)[:, kth_index]
