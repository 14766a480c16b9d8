"""Search results as flat arrays, with the two rules for merging them: ties within tolerance, and bit equality."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from knn_cli.search.results import TIE_TOLERANCE, NeighbourBatch, iterate_padded_segments
from knn_cli.utils.arrays import Array, find_run_starts
from knn_cli.utils.segments import compute_offsets, find_runs


class NeighbourList(NamedTuple):
    """Neighbours without padding, sorted by query and then by distance. Each array has shape (entry_count,).

    Without `payloads` and `row_counts`, an entry is one row, and tied rows are sorted by index. With them, an entry
    may represent many rows, as in a `NeighbourBatch`.
    """

    query_slice: slice  # the queries searched, including those with no neighbours; empty if they are not consecutive
    query_indices: Array
    row_indices: Array
    distances: Array
    payloads: Array | None = None
    row_counts: Array | None = None

    @classmethod
    def from_matrices(cls, distances: Array, row_indices: Array) -> NeighbourList:
        """Return the flattened form of two arrays of shape (query_count, k)."""
        query_count, k = row_indices.shape
        query_indices = np.repeat(np.arange(query_count), k)
        return cls(slice(0, query_count), query_indices, row_indices.ravel(), distances.ravel())

    @classmethod
    def from_batch(cls, batch: NeighbourBatch, k: int) -> NeighbourList:
        """Return the entries of `batch` up to the k-th row, including ties, with their payloads and row counts."""
        query_indices, entry_indices = np.nonzero(batch.get_top_k_mask(k).T)
        return cls(
            query_slice=slice(0),
            query_indices=batch.query_indices[query_indices],
            row_indices=batch.row_indices[entry_indices, query_indices],
            distances=batch.distances[entry_indices, query_indices],
            payloads=batch.payloads[entry_indices, query_indices],
            row_counts=batch.row_counts[entry_indices, query_indices],
        )

    @classmethod
    def concatenate_queries(cls, chunks: Sequence[NeighbourList], query_count: int) -> NeighbourList:
        """Return the rows of chunks that cover disjoint queries, which may be in any order."""
        counts = np.zeros(query_count, np.intp)
        runs_by_chunk = [find_runs(chunk.query_indices) for chunk in chunks]
        for chunk, (starts, sizes) in zip(chunks, runs_by_chunk):
            counts[chunk.query_indices[starts]] = sizes
        query_indices = np.repeat(np.arange(query_count), counts)
        offsets = compute_offsets(counts)
        row_indices = np.empty(len(query_indices), np.intp)
        distances = np.empty(len(query_indices))
        for chunk, (starts, sizes) in zip(chunks, runs_by_chunk):
            shifts = offsets[chunk.query_indices[starts]] - starts
            target_indices = np.repeat(shifts, sizes) + np.arange(len(chunk.query_indices))
            row_indices[target_indices] = chunk.row_indices
            distances[target_indices] = chunk.distances
        return cls(slice(0, query_count), query_indices, row_indices, distances)

    @classmethod
    def merge_rows(cls, chunks: Sequence[NeighbourList]) -> NeighbourList:
        """Merge the rows that different shards found for the same queries. Distances within TIE_TOLERANCE tie."""
        query_indices = np.concatenate([chunk.query_indices for chunk in chunks])
        row_indices = np.concatenate([chunk.row_indices for chunk in chunks])
        distances = np.concatenate([chunk.distances for chunk in chunks])
        order = np.lexsort((distances, query_indices))
        query_indices = query_indices[order]
        row_indices, distances = sort_tied_rows(query_indices, row_indices[order], distances[order])
        return cls(chunks[0].query_slice, query_indices, row_indices, distances)

    @classmethod
    def merge_entries(cls, chunks: Sequence[NeighbourList]) -> NeighbourList:
        """Merge lists that have payloads, combining a query's entries of equal payload and bit-equal distance.

        Ties within a tolerance are not transitive, so they cannot be combined.
        """
        chunk_arrays = [
            (chunk.query_indices, chunk.row_indices, chunk.distances, *chunk._get_vote_arrays()) for chunk in chunks
        ]
        query_indices, row_indices, distances, payloads, row_counts = map(np.concatenate, zip(*chunk_arrays))
        order = np.argsort(query_indices, kind="stable")
        sorted_queries = query_indices[order]
        # Most queries come from one search, sorted and without ties, and need no further sorting.
        is_out_of_order = (np.diff(distances[order]) <= 0) & (np.diff(sorted_queries) == 0)
        unsorted_slots = np.flatnonzero(np.isin(sorted_queries, sorted_queries[1:][is_out_of_order], kind="table"))
        unsorted = order[unsorted_slots]
        sort_keys = (row_indices[unsorted], payloads[unsorted], distances[unsorted], query_indices[unsorted])
        order[unsorted_slots] = unsorted[np.lexsort(sort_keys)]
        starts = find_run_starts(sorted_queries, distances[order], payloads[order])
        first_entries = order[starts]
        return cls(
            query_slice=slice(0),
            query_indices=query_indices[first_entries],
            row_indices=row_indices[first_entries],
            distances=distances[first_entries],
            payloads=payloads[first_entries],
            row_counts=np.add.reduceat(row_counts[order], starts) if len(starts) else row_counts,
        )

    def iterate_batches(self, max_batch_size: int) -> Iterator[NeighbourBatch]:
        """Yield a list that has payloads as padded batches of at most `max_batch_size` queries."""
        payloads, row_counts = self._get_vote_arrays()
        starts, counts = find_runs(self.query_indices)
        for segment_indices, flat_indices, valid_mask in iterate_padded_segments(starts, counts, max_batch_size):
            yield NeighbourBatch(
                query_indices=self.query_indices[starts[segment_indices]],
                distances=np.where(valid_mask, self.distances[flat_indices], np.inf),
                payloads=payloads[flat_indices],
                row_counts=row_counts[flat_indices] * valid_mask,
                row_indices=self.row_indices[flat_indices],
            )

    def offset_queries(self, offset: int) -> NeighbourList:
        """Return the list with `offset` added to every query index."""
        query_slice = slice(self.query_slice.start + offset, self.query_slice.stop + offset)
        return self._replace(query_slice=query_slice, query_indices=self.query_indices + offset)

    def select_entries(self, keep_mask: Array) -> NeighbourList:
        return NeighbourList(
            self.query_slice,
            self.query_indices[keep_mask],
            self.row_indices[keep_mask],
            self.distances[keep_mask],
            None if self.payloads is None else self.payloads[keep_mask],
            None if self.row_counts is None else self.row_counts[keep_mask],
        )

    def _get_vote_arrays(self) -> tuple[Array, Array]:
        assert self.payloads is not None and self.row_counts is not None, "The list must come from `from_batch`."
        return self.payloads, self.row_counts


def sort_tied_rows(query_indices: Array, row_indices: Array, distances: Array) -> tuple[Array, Array]:
    """Return `(row_indices, distances)` with each run of tied rows sorted by index, and given its first distance.

    The input must be grouped by query, and sorted by distance within each query.
    """
    starts_run = np.ones(len(row_indices), bool)
    is_farther = distances[1:] > distances[:-1] * (1 + TIE_TOLERANCE)
    starts_run[1:] = is_farther | (query_indices[1:] != query_indices[:-1])
    if starts_run.all():
        return row_indices, distances
    run_indices = np.cumsum(starts_run) - 1
    row_bits = int(row_indices.max()).bit_length()
    # Packing the run and the row into one integer sorts far faster than two keys.
    sorted_keys = np.sort(run_indices << row_bits | row_indices)
    return sorted_keys & ((1 << row_bits) - 1), distances[starts_run][run_indices]
