"""The interface of a candidate generator: its request, its result and its protocol."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from knn_cli.search.coordinates import CoordinateTransform
from knn_cli.search.sparse_coordinates import SparseCoordinateTransform
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext
from knn_cli.utils.segments import compute_offsets

MIXED_GROUP = -2  # the group of rows that belong to several groups; a query with no group has -1


class CandidateRequest(NamedTuple):
    coordinates: Any  # float32 array or CSR matrix, shape (query_count, dimension_count)
    norms: Array  # shape (query_count,); infinite for a query beyond the range of float32
    k: int
    groups: Array | None  # shape (query_count,); the rows of a query's group are skipped
    radius: float | None = None  # in coordinate units; if set, it replaces k

    def take(self, query_indices: Array) -> CandidateRequest:
        groups = None if self.groups is None else self.groups[query_indices]
        if isinstance(self.coordinates, np.ndarray):
            coordinates = self.coordinates.take(query_indices, axis=0)
        else:
            coordinates = self.coordinates[query_indices]
        return CandidateRequest(coordinates, self.norms[query_indices], self.k, groups, self.radius)


class CandidateLists(NamedTuple):
    """The candidates of query `query_indices[i]` are `row_indices[starts[i] : starts[i] + counts[i]]`."""

    query_indices: Array
    row_indices: Array
    starts: Array
    counts: Array

    @classmethod
    def from_contiguous(cls, query_indices: Array, row_indices: Array, counts: Array) -> CandidateLists:
        """Return the lists that are stored consecutively in `row_indices`, with no padding."""
        return cls(query_indices, row_indices, compute_offsets(counts), counts)

    def drop_lists(self, list_indices: Array) -> CandidateLists:
        return CandidateLists(
            np.delete(self.query_indices, list_indices),
            self.row_indices,
            np.delete(self.starts, list_indices),
            np.delete(self.counts, list_indices),
        )


class CandidateGenerator(Protocol):
    @property
    def transform(self) -> CoordinateTransform | SparseCoordinateTransform: ...

    def split_batches(self, request: CandidateRequest, context: ExecutionContext) -> list[Array]:
        """Return the query indices in batches that each take a fraction of a second."""

    def generate_candidates(self, request: CandidateRequest) -> Iterator[CandidateLists]:
        """Yield a superset of the rows within each query's k-th distance, or within the radius.

        Without a radius, a query with very many candidates may be omitted. The fallback search then handles it.
        """


def expand_segments(starts: Array, counts: Array) -> tuple[Array, Array]:
    """Return the concatenated indices of the segments, and the segment of each. Both have shape (counts.sum(),)."""
    segment_indices = np.repeat(np.arange(len(counts)), counts)
    shifts = starts - compute_offsets(counts)
    return np.arange(len(segment_indices)) + shifts[segment_indices], segment_indices


def find_segment_groups(groups: Array, starts: Array, stops: Array) -> Array:
    """Return the int64 group of each segment `groups[start:stop]`, or MIXED_GROUP if it has several."""
    change_counts = np.append(0, np.cumsum(groups[1:] != groups[:-1]))
    starts = np.minimum(starts, len(groups) - 1)
    is_uniform = change_counts[starts] == change_counts[stops - 1]
    return np.where(is_uniform, groups[starts].astype(np.int64), MIXED_GROUP)
