"""Select exactly k rows per query from a batch of neighbours. Ties go to the lowest row indices."""

import numpy as np

from knn_cli.search.duplicates import DuplicateSets
from knn_cli.search.fallback import TieSearch
from knn_cli.search.neighbour_list import NeighbourList, sort_tied_rows
from knn_cli.search.results import TIE_TOLERANCE, NeighbourBatch
from knn_cli.utils.arrays import Array, find_run_starts
from knn_cli.utils.segments import rank_within_runs


def select_top_k(
    batch: NeighbourBatch, k: int, sets: DuplicateSets, tie_search: TieSearch | None
) -> tuple[Array, Array]:
    """Return `(distances, row_indices)`, both of shape (query_count, k). `batch` may be modified.

    `tie_search` is required if the batch has `node_indices`.
    """
    if sets.duplicates or tie_search:
        return _expand_top_k(batch, k, sets, tie_search)
    distances = batch.distances
    row_indices = batch.row_indices
    is_tied = (distances[1:] <= distances[:-1] * (1 + TIE_TOLERANCE)) & (batch.row_counts[1:] > 0)
    tied_queries = np.flatnonzero(is_tied[:k].any(axis=0))
    if len(tied_queries):
        tied = NeighbourList.from_matrices(distances[:, tied_queries].T, row_indices[:, tied_queries].T)
        sorted_rows, sorted_distances = sort_tied_rows(tied.query_indices, tied.row_indices, tied.distances)
        row_indices[:, tied_queries] = sorted_rows.reshape(len(tied_queries), -1).T
        distances[:, tied_queries] = sorted_distances.reshape(len(tied_queries), -1).T
    return distances[:k].T, row_indices[:k].T


def _expand_top_k(
    batch: NeighbourBatch, k: int, sets: DuplicateSets, tie_search: TieSearch | None
) -> tuple[Array, Array]:
    """Return the result of `select_top_k` for a batch whose entries may represent many rows."""
    query_indices, entry_indices = np.nonzero(batch.get_top_k_mask(k).T)
    set_indices = sets.get_set_indices(batch.row_indices[entry_indices, query_indices])
    distances = batch.distances[entry_indices, query_indices]
    if tie_search and batch.node_indices is not None:
        node_indices = batch.node_indices[entry_indices, query_indices]
        if (node_indices >= 0).any():
            pair_keys = node_indices * len(batch.query_indices) + query_indices
            set_indices, source_indices = _expand_nodes(tie_search, set_indices, node_indices, pair_keys, k)
            query_indices = query_indices[source_indices]
            distances = distances[source_indices]
    first_rows, distances = sort_tied_rows(query_indices, sets.get_first_rows(set_indices), distances)
    # Each earlier set contributes at least one row, which limits how many this one can contribute.
    max_row_counts = k - rank_within_runs(query_indices)
    contributing = np.flatnonzero(max_row_counts > 0)
    contributing_sets = sets.get_set_indices(first_rows[contributing])
    row_indices, source_indices = sets.expand_sets(contributing_sets, max_row_counts[contributing])
    source_indices = contributing[source_indices]
    query_indices = query_indices[source_indices]
    row_indices, distances = sort_tied_rows(query_indices, row_indices, distances[source_indices])
    selected_indices = find_run_starts(query_indices)[:, None] + np.arange(k)
    return distances[selected_indices], row_indices[selected_indices]


def _expand_nodes(
    tie_search: TieSearch, set_indices: Array, node_indices: Array, pair_keys: Array, k: int
) -> tuple[Array, Array]:
    """Replace the aggregates of each node by its first k sets. Return the sets, and the entry that each came from.

    `pair_keys` identifies each entry's (node, query), since a node has one aggregate per payload.
    """
    is_aggregate = node_indices >= 0
    _, first_occurrences = np.unique(pair_keys[is_aggregate], return_index=True)
    node_entries = np.flatnonzero(is_aggregate)[first_occurrences]
    node_sets, node_sources = tie_search.find_first_sets(node_indices[node_entries], k)
    set_indices = np.append(set_indices[~is_aggregate], node_sets)
    source_indices = np.append(np.flatnonzero(~is_aggregate), node_entries[node_sources])
    order = np.argsort(source_indices, kind="stable")
    return set_indices[order], source_indices[order]
