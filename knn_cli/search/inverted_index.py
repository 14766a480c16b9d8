"""Candidate generation for rows with a sparse feature: an inverted index visits only a query's nonzero dimensions.

An estimate is |x|^2 - 2 q.x in float32. A frequent dimension is stored as a dense column, and a rare one as a posting
list.
"""

import math
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from knn_cli.search.candidates import CandidateLists, CandidateRequest
from knn_cli.search.coordinates import FLOAT32_MAX, FLOAT32_ROUNDOFF
from knn_cli.search.distances import Metric, Points
from knn_cli.search.results import MAX_BATCH_PAIRS, TIE_TOLERANCE
from knn_cli.search.sparse_coordinates import fit_sparse_coordinates
from knn_cli.search.sparse_distances import PostingLists
from knn_cli.utils.arrays import Array, iterate_slices
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.search.kernels.inverted_index import fill_estimates

MIN_DENSE_FRACTION = 1 / 8  # Above this fraction of nonzero rows, a dense column is faster than a posting list.
MIN_DENSE_ROW_COUNT = 16  # A dimension with no more nonzero rows than this is never stored densely.
TILE_SIZE = 1 << 16  # The estimates of this many rows fit in a core's cache.
BUCKET_SIZE = 32  # A tile is divided into strided buckets. Only those whose minimum passes the threshold are read.
MAX_UNINDEXED_QUERIES = 4  # The index is built after this many queries.
MAX_ESTIMATE_COUNT = 1 << 21  # held at a time by one thread
SQUARED_UNDERFLOW_THRESHOLD = 1e-30

_build_lock = threading.Lock()


class InvertedIndexGenerator:
    def __init__(self, metric: Metric, points: Points, groups: Array | None) -> None:
        self.transform, coordinates, norms = fit_sparse_coordinates(metric, points)
        self.is_compiled = False
        self._row_count = len(norms)
        tile_count = math.ceil(self._row_count / TILE_SIZE)
        self._buckets_per_tile = math.ceil(self._row_count / (BUCKET_SIZE * tile_count))
        self._tile_size = BUCKET_SIZE * self._buckets_per_tile
        padding = -self._row_count % self._tile_size
        self._padded_row_count = self._row_count + padding
        self._squared_norms = np.append(norms**2, np.full(padding, np.inf)).astype(np.float32)
        self._groups = None if groups is None else np.pad(groups.astype(np.int64), (0, padding))
        self._unindexed_rows: Any = coordinates  # None once the index is built
        self._query_count = 0

    def prepare_for_queries(self, query_count: int, *, force_index: bool) -> None:
        """Build the index, unless there have been so few queries that scanning all rows for each is faster."""
        with _build_lock:
            self._query_count += query_count
            coordinates = self._unindexed_rows
            if coordinates is None:
                return
            # A scan converts each query to a dense vector, which must not be larger than the matrix.
            is_too_wide = coordinates.shape[1] > coordinates.nnz
            if force_index or self._query_count > MAX_UNINDEXED_QUERIES or is_too_wide:
                self._postings = PostingLists(coordinates)
                self._build_dense_columns()
                self._unindexed_rows = None

    def _build_dense_columns(self) -> None:
        postings = self._postings.csr
        postings.resize((postings.shape[0], self._padded_row_count))
        is_frequent = np.diff(postings.indptr) > max(MIN_DENSE_FRACTION * self._row_count, MIN_DENSE_ROW_COUNT)
        frequent_lists = np.flatnonzero(is_frequent)
        self._dense_columns = np.zeros((len(frequent_lists), self._padded_row_count), np.float32)
        for column_slice in iterate_slices(len(frequent_lists), MAX_ESTIMATE_COUNT // self._row_count):
            postings[frequent_lists[column_slice]].toarray(out=self._dense_columns[column_slice])
        self._dense_index_by_list = np.where(is_frequent, np.cumsum(is_frequent, dtype=np.int32) - 1, -1)

    def split_batches(self, request: CandidateRequest, context: ExecutionContext) -> list[Array]:
        query_indices = np.arange(len(request.norms))
        pairs_per_batch = 1 << 26 if self.is_compiled else 1 << 23
        batch_size = min(512, pairs_per_batch // self._row_count)
        return [query_indices[batch_slice] for batch_slice in iterate_slices(len(query_indices), batch_size)]

    def generate_candidates(self, request: CandidateRequest) -> Iterator[CandidateLists]:
        """Yield candidates for every query. None is omitted, since rows that share no dimension re-rank quickly."""
        query_count = len(request.norms)
        chunk_size = max(1, MAX_ESTIMATE_COUNT // self._padded_row_count)
        estimate_buffer = np.empty((min(query_count, chunk_size), self._padded_row_count), np.float32)
        nonzero_counts = np.diff(request.coordinates.indptr)
        unindexed_rows = self._unindexed_rows
        if unindexed_rows is None:
            estimate_chunk = partial(self._estimate_with_index, *self._split_queries(request.coordinates))
        else:
            estimate_chunk = partial(self._estimate_by_scan, unindexed_rows, request.coordinates)
        counts = np.zeros(query_count, np.intp)
        pending_rows = []
        pending_start = 0
        for query_slice in iterate_slices(query_count, chunk_size):
            estimates = estimate_buffer[: query_slice.stop - query_slice.start]
            bucket_minima = estimate_chunk(request.groups, query_slice, estimates)
            norms = request.norms[query_slice]
            if request.radius is None:
                upper_bounds = bucket_minima if 4 * request.k <= bucket_minima.shape[1] else estimates
                kth_estimates = np.partition(upper_bounds, request.k - 1, axis=1)[:, request.k - 1]
            else:
                kth_estimates = request.radius**2 - norms**2
            thresholds = _compute_thresholds(kth_estimates, norms, nonzero_counts[query_slice])
            query_indices, row_indices = self._select_candidates(estimates, bucket_minima, thresholds)
            pending_rows.append(row_indices)
            counts[query_slice] = np.bincount(query_indices, minlength=len(estimates))
            pending_counts = counts[pending_start : query_slice.stop]
            if query_slice.stop == query_count or pending_counts.sum() > MAX_BATCH_PAIRS:
                pending_queries = np.arange(pending_start, query_slice.stop)
                yield CandidateLists.from_contiguous(pending_queries, np.concatenate(pending_rows), pending_counts)
                pending_rows = []
                pending_start = query_slice.stop

    def _split_queries(self, queries: Any) -> tuple[Any, Any]:
        """Return -2 times the queries as two CSR matrices: over the dense columns, and over the posting lists."""
        list_indices = self._postings.get_list_indices(queries.indices)
        dense_indices = self._dense_index_by_list[list_indices]
        index_dtype = self._postings.csr.indptr.dtype

        def select_terms(keep_mask: Array, column_indices: Array, column_count: int) -> Any:
            values = -2 * queries.data[keep_mask]
            indices = column_indices[keep_mask].astype(index_dtype)
            indptr = np.append(0, np.cumsum(keep_mask))[queries.indptr].astype(index_dtype)
            return type(queries)((values, indices, indptr), (queries.shape[0], column_count))

        frequent_queries = select_terms(dense_indices >= 0, dense_indices, len(self._dense_columns))
        rare_queries = select_terms(dense_indices < 0, list_indices, len(self._dense_index_by_list))
        return frequent_queries, rare_queries

    def _estimate_with_index(
        self, frequent_queries: Any, rare_queries: Any, groups: Array | None, query_slice: slice, estimates: Array
    ) -> Array:
        """Fill `estimates` for these queries, and return the bucket minima, shape (query_count, bucket_count)."""
        postings = self._postings.csr
        if not self.is_compiled:
            with np.errstate(under="ignore"):
                np.matmul(frequent_queries[query_slice].toarray(), self._dense_columns, out=estimates)
            estimates += (rare_queries[query_slice] @ postings).toarray()
            return self._finalize_estimates(groups, query_slice, estimates)
        group_codes = None
        if groups is not None and self._groups is not None:
            group_codes = (groups[query_slice].astype(np.int64), self._groups)
        tile_count = self._padded_row_count // self._tile_size
        bucket_minima = np.empty((len(estimates), tile_count, self._buckets_per_tile), np.float32)
        fill_estimates(
            frequent_queries,
            rare_queries,
            query_slice,
            self._dense_columns,
            postings,
            self._squared_norms,
            group_codes,
            bucket_minima,
            estimates,
        )
        return bucket_minima.reshape(len(estimates), -1)

    def _estimate_by_scan(
        self, coordinates: Any, queries: Any, groups: Array | None, query_slice: slice, estimates: Array
    ) -> Array:
        """Do the same as `_estimate_with_index`, by multiplying all rows with dense queries."""
        estimates[:, : self._row_count] = (coordinates @ (-2 * queries[query_slice].toarray().T)).T
        estimates[:, self._row_count :] = 0
        return self._finalize_estimates(groups, query_slice, estimates)

    def _finalize_estimates(self, groups: Array | None, query_slice: slice, estimates: Array) -> Array:
        """Add |x|^2, exclude each query's group, and return the bucket minima."""
        estimates += self._squared_norms
        if groups is not None and self._groups is not None:
            estimates[groups[query_slice, None] == self._groups] = np.inf
        buckets = estimates.reshape(len(estimates), -1, BUCKET_SIZE, self._buckets_per_tile)
        return buckets.min(axis=2).reshape(len(estimates), -1)

    def _select_candidates(self, estimates: Array, bucket_minima: Array, thresholds: Array) -> tuple[Array, Array]:
        """Return `(query_indices, row_indices)` of the estimates within their query's threshold, sorted by query."""
        passing_buckets = np.flatnonzero(bucket_minima <= thresholds[:, None])
        query_indices, bucket_indices = np.divmod(passing_buckets, bucket_minima.shape[1])
        tile_indices, offsets = np.divmod(bucket_indices, self._buckets_per_tile)
        first_rows = tile_indices * self._tile_size + offsets
        row_indices = first_rows[:, None] + np.arange(BUCKET_SIZE) * self._buckets_per_tile
        flat_indices = row_indices + (query_indices * estimates.shape[1])[:, None]
        is_candidate = estimates.take(flat_indices) <= thresholds[query_indices, None]
        return np.repeat(query_indices, is_candidate.sum(axis=1)), row_indices[is_candidate]


def _compute_thresholds(kth_estimates: Array, query_norms: Array, nonzero_counts: Array) -> Array:
    """Return the largest estimate that a row within the k-th distance can have, float32 of shape (query_count,).

    With |q|^2 added, an estimate differs from d^2 by at most e(|x|^2 + |q|^2), where e allows two roundoffs for each
    nonzero value of the query and a few more. Since |x|^2 <= 2|q|^2 + 2d^2, that is at most 3e|q|^2 + 2e d^2.
    """
    errors = 2.2 * (nonzero_counts + 8) * FLOAT32_ROUNDOFF
    squared_norms = query_norms**2
    margins = 3 * errors * squared_norms + SQUARED_UNDERFLOW_THRESHOLD
    squared_radii = (kth_estimates + squared_norms + margins) / (1 - 2 * errors) * (1 + TIE_TOLERANCE) ** 2
    return np.fmin(squared_radii * (1 + 2 * errors) + margins - squared_norms, FLOAT32_MAX).astype(np.float32)
