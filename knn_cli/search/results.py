"""The neighbours of a batch of queries, as padded matrices."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from knn_cli.utils.arrays import Array, iterate_slices

TIE_TOLERANCE = 1e-9  # Two distances, or two probabilities, within this relative difference are tied.
MAX_BATCH_PAIRS = 1 << 18


@dataclass(frozen=True)
class NeighbourBatch:
    """The matrices have shape (entry_count, query_count), nearest first. An entry with a row count of 0 is padding."""

    query_indices: Array  # shape (query_count,)
    distances: Array
    payloads: Array
    row_counts: Array  # the number of rows that the entry represents
    row_indices: Array  # one of those rows
    node_indices: Array | None = None  # -1 if those rows are equal, or else a node for `NeighbourIndex.get_node_rows`

    @cached_property
    def _cumulative_counts(self) -> Array:
        return np.cumsum(self.row_counts, axis=0)

    def get_kth_distances(self, k: int) -> Array:
        """Return the k-th row's distance, or the last row's if there are fewer, shape (query_count,)."""
        cumulative_counts = self._cumulative_counts
        entry_indices = (cumulative_counts < np.minimum(k, cumulative_counts[-1])).sum(axis=0)
        return self.distances[entry_indices, np.arange(len(self.query_indices))]

    def get_top_k_mask(self, k: int) -> Array:
        """Return a mask of the entries that are nearer than the k-th row, or tied with it."""
        return (self.distances <= self.get_kth_distances(k) * (1 + TIE_TOLERANCE)) & (self.row_counts > 0)

    def trim_entries(self, k: int) -> NeighbourBatch:
        """Return the batch without the trailing entries that no query needs for this k."""
        entry_count = int(np.flatnonzero(self.get_top_k_mask(k).any(axis=1))[-1]) + 1
        return self._index_matrices(self.query_indices, np.s_[:entry_count])

    def select_queries(self, query_mask: Array) -> NeighbourBatch:
        return self._index_matrices(self.query_indices[query_mask], np.s_[:, query_mask])

    def _index_matrices(self, query_indices: Array, key: Any) -> NeighbourBatch:
        return NeighbourBatch(
            query_indices,
            self.distances[key],
            self.payloads[key],
            self.row_counts[key],
            self.row_indices[key],
            None if self.node_indices is None else self.node_indices[key],
        )


def iterate_padded_segments(starts: Array, counts: Array, max_batch_size: int) -> Iterator[tuple[Array, Array, Array]]:
    """Batch segments by length to minimize padding.

    Yields `(segment_indices, flat_indices, valid_mask)`; the last two have shape (max_length, batch_size).
    """
    if not len(counts):
        return
    total_padding = counts.max() * len(counts) - counts.sum()
    if total_padding < 2048:
        buckets = [np.arange(len(counts))]
    else:
        _, exponents = np.frexp(counts - counts.min())
        buckets = [np.flatnonzero(exponents == exponent) for exponent in np.flatnonzero(np.bincount(exponents))]
    for bucket in buckets:
        max_length = int(counts[bucket].max())
        offsets = np.arange(max_length)[:, None]
        for batch_slice in iterate_slices(len(bucket), min(max_batch_size, MAX_BATCH_PAIRS // max_length)):
            segment_indices = bucket[batch_slice]
            lengths = counts[segment_indices]
            yield segment_indices, starts[segment_indices] + np.minimum(offsets, lengths - 1), offsets < lengths
