"""Re-rank candidates by their exact float64 distances."""

from collections.abc import Iterator

import numpy as np

from knn_cli.search.candidates import CandidateLists
from knn_cli.search.distances import Metric, Points
from knn_cli.search.duplicates import DuplicateSets
from knn_cli.search.fallback import TieSearch
from knn_cli.search.results import NeighbourBatch, iterate_padded_segments
from knn_cli.utils.arrays import Array


def rerank_candidates(
    candidates: CandidateLists,
    metric: Metric,
    sets: DuplicateSets,
    queries: Points,
    exclusion_ids: Array | None,
    max_batch_size: int,
    tie_search: TieSearch | None = None,
) -> Iterator[NeighbourBatch]:
    """Yield the candidates sorted by exact distance, without the rows that `exclusion_ids` excludes.

    `tie_search` is required if it generated the candidates, which may then be aggregates.
    """

    def get_set_indices(candidate_ids: Array) -> Array:
        # All the sets of an aggregate are equidistant, so one represents it.
        return tie_search.set_index_by_id.take(candidate_ids) if tie_search else candidate_ids

    segments = iterate_padded_segments(candidates.starts, candidates.counts, max_batch_size)
    for list_indices, flat_indices, valid_mask in segments:
        query_indices = candidates.query_indices[list_indices]
        candidate_ids = candidates.row_indices[flat_indices].astype(np.intp, copy=False)
        distances = metric.compute_distances(sets.points, get_set_indices(candidate_ids), queries.take(query_indices))
        if not valid_mask.all():
            distances[~valid_mask] = np.inf
        _sort_columns(distances, candidate_ids)
        set_indices = get_set_indices(candidate_ids)
        row_counts = sets.get_row_counts(set_indices) * valid_mask if sets.duplicates else valid_mask.astype(np.intp)
        payloads = sets.payloads[set_indices]
        node_indices = None
        if tie_search:
            is_aggregate = valid_mask & (candidate_ids >= len(sets))
            if is_aggregate.any():
                aggregate_indices = candidate_ids[is_aggregate] - len(sets)
                node_indices = np.full(candidate_ids.shape, -1)
                node_indices[is_aggregate] = tie_search.aggregates.node_indices[aggregate_indices]
                row_counts[is_aggregate] = tie_search.aggregates.row_counts[aggregate_indices]
                payloads[is_aggregate] = tie_search.aggregates.payloads[aggregate_indices]
        if exclusion_ids is not None:
            sets.subtract_excluded_rows(exclusion_ids[query_indices], set_indices, row_counts, payloads)
        row_indices = sets.get_first_rows(set_indices)
        yield NeighbourBatch(query_indices, distances, payloads, row_counts, row_indices, node_indices)


def _sort_columns(distances: Array, candidate_ids: Array) -> None:
    """Sort each column of both arrays by distance, in place."""
    # The compiled generators yield sorted lists, so few columns need sorting.
    unsorted_columns = np.flatnonzero((distances[1:] < distances[:-1]).any(axis=0))
    if len(unsorted_columns):
        order = np.argsort(distances[:, unsorted_columns], axis=0)
        distances[:, unsorted_columns] = distances[order, unsorted_columns]
        candidate_ids[:, unsorted_columns] = candidate_ids[order, unsorted_columns]
