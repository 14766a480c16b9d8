"""Exact float64 Euclidean distances between the rows of CSR matrices."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from knn_cli.utils.arrays import Array, mix_bits, sort_unique, sum_segment_hashes
from knn_cli.utils.segments import find_run_slices

CHUNK_VALUE_COUNT = 1 << 20
MIN_ROWS_FOR_LOOKUP = 1024  # With this many candidates per query, it is faster to look up which share a dimension.


class PostingLists:
    """For each column of a CSR matrix, the rows with a stored value in it. Each list is a row of `csr`."""

    def __init__(self, matrix: Any) -> None:
        # Memory must be proportional to the stored values, so if most columns are empty, they share one list.
        self._nonempty_columns = sort_unique(matrix.indices) if matrix.shape[1] > matrix.nnz else None
        if self._nonempty_columns is not None:
            shape = (matrix.shape[0], len(self._nonempty_columns) + 1)
            matrix = type(matrix)((matrix.data, self.get_list_indices(matrix.indices), matrix.indptr), shape)
        self.csr = matrix.T.tocsr()

    def get_list_indices(self, column_indices: Array) -> Array:
        """Return the row of `csr` for each of these columns."""
        nonempty_columns = self._nonempty_columns
        if nonempty_columns is None:
            return column_indices
        list_indices = np.searchsorted(nonempty_columns, column_indices)
        is_nonempty = np.append(nonempty_columns, -1)[list_indices] == column_indices
        return np.where(is_nonempty, list_indices, len(nonempty_columns)).astype(column_indices.dtype)


class SparseMatrix:
    """A CSR matrix with cached row statistics."""

    def __init__(self, csr: Any) -> None:
        self.csr = csr
        self.nonzero_counts = np.diff(csr.indptr)

    @cached_property
    def row_norms(self) -> Array:
        """A unit vector's norm is exactly 1, so that rounding error cannot break ties between unrelated texts."""
        norms = compute_row_norms(self.csr)
        norms[np.abs(norms - 1) < 1e-14] = 1
        return norms

    @cached_property
    def _posting_lists(self) -> PostingLists:
        csr = self.csr
        return PostingLists(type(csr)((np.ones(csr.nnz, bool), csr.indices, csr.indptr), csr.shape))

    def find_rows_with_values(self, column_indices: Array) -> Array:
        """Return a mask, shape (row_count,), of the rows with a stored value in any of these columns."""
        postings = self._posting_lists
        has_value = np.zeros(len(self.nonzero_counts), bool)
        has_value[postings.csr[postings.get_list_indices(column_indices)].indices] = True
        return has_value


@dataclass(frozen=True)
class SparseRows:
    """A view of some rows of a matrix, so that selecting rows copies no values."""

    matrix: SparseMatrix
    row_indices: Array  # any shape

    @classmethod
    def from_csr(cls, csr: Any) -> SparseRows:
        return cls(SparseMatrix(csr), np.arange(csr.shape[0]))

    def take(self, indices: Array | slice) -> SparseRows:
        return SparseRows(self.matrix, self.row_indices[indices])

    def to_csr(self) -> Any:
        has_all_rows = len(self.row_indices) == len(self.matrix.nonzero_counts)
        if has_all_rows and (np.diff(self.row_indices) == 1).all():
            return self.matrix.csr
        return self.matrix.csr[self.row_indices]

    def compute_hashes(self) -> Array:
        """Return a 53-bit hash of each row, as uint64, so that float64 represents it exactly."""
        hashes = np.empty(len(self.row_indices), np.uint64)
        for row_slice in _split_chunks(self.matrix.nonzero_counts[self.row_indices]):
            chunk = self.take(row_slice).to_csr()
            column_hashes = mix_bits(chunk.indices.astype(np.uint64) + np.uint64(1))
            value_hashes = mix_bits(column_hashes ^ chunk.data.view(np.uint64))
            hashes[row_slice] = sum_segment_hashes(value_hashes, chunk.indptr)
        return hashes >> np.uint64(11)

    def compute_distances(self, queries: SparseRows) -> Array:
        """Return the Euclidean distances, in the shape of `row_indices`, whose last axis corresponds to `queries`."""
        row_matrix = self.matrix
        query_matrix = queries.matrix
        # This is correct for the pairs that share no dimension.
        distances = np.hypot(row_matrix.row_norms[self.row_indices], query_matrix.row_norms[queries.row_indices])
        flat_distances = distances.ravel()
        pair_indices = np.flatnonzero(self._find_possible_overlaps(queries))
        pair_rows = self.row_indices.ravel()[pair_indices]
        pair_queries = queries.row_indices[pair_indices % max(1, len(queries.row_indices))]
        value_counts = row_matrix.nonzero_counts[pair_rows] + query_matrix.nonzero_counts[pair_queries]
        for pair_slice in _split_chunks(value_counts):
            differences = row_matrix.csr[pair_rows[pair_slice]] - query_matrix.csr[pair_queries[pair_slice]]
            has_overlap = np.diff(differences.indptr) < value_counts[pair_slice]
            flat_distances[pair_indices[pair_slice][has_overlap]] = compute_row_norms(differences)[has_overlap]
        return flat_distances.reshape(distances.shape)

    def _find_possible_overlaps(self, queries: SparseRows) -> Array:
        """Return a mask, in the shape of `row_indices`, that includes every pair with a shared dimension."""
        if self.row_indices.ndim < 2 or len(self.row_indices) < MIN_ROWS_FOR_LOOKUP:
            return np.ones(self.row_indices.shape, bool)
        query_csr = queries.matrix.csr
        masks = []
        for query, row_indices in zip(queries.row_indices.tolist(), self.row_indices.T):
            column_indices = query_csr.indices[query_csr.indptr[query] : query_csr.indptr[query + 1]]
            masks.append(self.matrix.find_rows_with_values(column_indices)[row_indices])
        return np.column_stack(masks)


def compute_row_norms(csr: Any) -> Array:
    """Return each row's Euclidean norm, float64 of shape (row_count,)."""
    nonzero_counts = np.diff(csr.indptr)
    norms = np.zeros(len(nonzero_counts))
    for row_slice in _split_chunks(nonzero_counts):
        nonempty_rows = row_slice.start + np.flatnonzero(nonzero_counts[row_slice])
        values = csr.data[csr.indptr[row_slice.start] : csr.indptr[row_slice.stop]]
        starts = csr.indptr[nonempty_rows] - csr.indptr[row_slice.start]
        with np.errstate(over="ignore", under="ignore"):
            chunk_norms = np.sqrt(np.add.reduceat(values * values, starts))
            is_unsafe = (chunk_norms < 1e-140) | (chunk_norms > 1e140)  # A square may have underflowed or overflowed.
            if is_unsafe.any():
                chunk_norms[is_unsafe] = np.hypot.reduceat(np.abs(values), starts)[is_unsafe]
        norms[nonempty_rows] = chunk_norms
    return norms


def _split_chunks(value_counts: Array) -> list[slice]:
    """Return slices of consecutive rows that each hold about CHUNK_VALUE_COUNT values."""
    return find_run_slices(np.cumsum(value_counts) // CHUNK_VALUE_COUNT)
