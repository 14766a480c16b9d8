"""Re-rank the candidates of a radius search, and collect the rows within the radius."""

import threading

import numpy as np

from knn_cli.search.candidates import CandidateLists
from knn_cli.search.distances import MAX_DISTANCE, Metric, Points
from knn_cli.search.duplicates import DuplicateSets
from knn_cli.search.neighbour_list import NeighbourList, sort_tied_rows
from knn_cli.search.results import MAX_BATCH_PAIRS, TIE_TOLERANCE, iterate_padded_segments
from knn_cli.utils.arrays import Array


class PairLimitError(Exception):
    """The queries have more than `max_pair_count` rows within the radius."""


class RadiusCollector:
    """Several threads may add candidates concurrently, for disjoint queries."""

    def __init__(
        self, metric: Metric, sets: DuplicateSets, queries: Points, radius: float, max_pair_count: int
    ) -> None:
        self._metric = metric
        self._sets = sets
        self._queries = queries
        self._max_distance = min(radius, MAX_DISTANCE) * (1 + TIE_TOLERANCE)
        self._remaining_capacity = max_pair_count
        self._lock = threading.Lock()
        self.chunks: list[NeighbourList] = []

    def add_candidates(self, candidates: CandidateLists) -> None:
        candidates = candidates.drop_lists(np.flatnonzero(candidates.counts == 0))
        segments = iterate_padded_segments(candidates.starts, candidates.counts, MAX_BATCH_PAIRS)
        for list_indices, flat_indices, valid_mask in segments:
            batch_queries = candidates.query_indices[list_indices]
            set_matrix = candidates.row_indices[flat_indices].astype(np.intp, copy=False)
            distances = self._metric.compute_distances(self._sets.points, set_matrix, self._queries.take(batch_queries))
            distances[~valid_mask] = np.inf
            distances = np.ascontiguousarray(distances.T)
            set_matrix = np.ascontiguousarray(set_matrix.T)
            query_count, list_length = distances.shape
            counts = np.count_nonzero(distances <= self._max_distance, axis=1)
            sorted_indices = np.argsort(distances, axis=1) + np.arange(query_count)[:, None] * list_length
            selected_indices = sorted_indices[np.arange(list_length) < counts[:, None]]
            query_indices = np.repeat(batch_queries, counts)
            self._add_sets(query_indices, set_matrix.take(selected_indices), distances.take(selected_indices))

    def _add_sets(self, query_indices: Array, set_indices: Array, distances: Array) -> None:
        with self._lock:
            self._remaining_capacity -= int(self._sets.get_row_counts(set_indices).sum())
            if self._remaining_capacity < 0:
                raise PairLimitError
        row_indices = set_indices
        if self._sets.duplicates:
            total_row_count = len(self._sets.duplicates.set_indices)
            row_indices, source_indices = self._sets.expand_sets(set_indices, total_row_count)
            query_indices = query_indices[source_indices]
            distances = distances[source_indices]
        row_indices, distances = sort_tied_rows(query_indices, row_indices, distances)
        self.chunks.append(NeighbourList(slice(0), query_indices, row_indices, distances))
