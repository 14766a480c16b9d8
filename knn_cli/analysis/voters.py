"""Find the training rows that vote on each query."""

from typing import NamedTuple

import numpy as np

from knn_cli.model.predictor import Predictor
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.search.results import TIE_TOLERANCE
from knn_cli.utils.arrays import Array, find_run_starts
from knn_cli.utils.parallel import ExecutionContext
from knn_cli.utils.segments import rank_within_runs

MAX_BATCH_QUERIES = 4096


class Voters(NamedTuple):
    """Entries sorted by query, distance and target. Each is one or more equidistant rows with the same target.

    Every array has shape (entry_count,), and every query has at least one entry.
    """

    query_indices: Array
    row_indices: Array  # the entry's first training row
    targets: Array
    distances: Array
    weights: Array  # fraction of the query's vote
    row_counts: Array

    def compute_offsets(self) -> Array:
        """Return an array of shape (query_count + 1,). The entries of query i are `offsets[i]:offsets[i + 1]`."""
        return np.append(find_run_starts(self.query_indices), len(self.query_indices))

    def take(self, entry_indices: Array | slice) -> Voters:
        return Voters(*(values[entry_indices] for values in self))


def find_voters(model: Predictor, queries: Dataset, context: ExecutionContext) -> Voters:
    """Return the entries that have a positive vote weight. `queries` must not be empty."""
    chunks = []
    for route in model.route_queries(queries, context):
        k = route.model.settings.k
        for batch in route.model.find_neighbours(route.queries, k, context).iterate_batches(MAX_BATCH_QUERIES):
            weights = route.model.task.compute_vote_weights(batch, k)
            is_voter = weights.T > 0
            query_indices = np.repeat(route.query_indices[batch.query_indices], is_voter.sum(axis=1))
            matrices = (batch.row_indices, batch.payloads, batch.distances, weights, batch.row_counts)
            chunks.append(Voters(query_indices, *(matrix.T[is_voter] for matrix in matrices)))
    voters = Voters(*map(np.concatenate, zip(*chunks)))
    return _merge_tied_entries(voters.take(np.argsort(voters.query_indices, kind="stable")))


def _merge_tied_entries(voters: Voters) -> Voters:
    """Return one entry per query, tied distance and target. `voters` must be sorted by query and distance."""
    starts_tie = np.ones(len(voters.distances), bool)
    is_farther = voters.distances[1:] > voters.distances[:-1] * (1 + TIE_TOLERANCE)
    starts_tie[1:] = is_farther | (voters.query_indices[1:] != voters.query_indices[:-1])
    if starts_tie.all():
        return voters
    tie_indices = np.cumsum(starts_tie)
    voters = voters.take(np.lexsort((voters.targets, tie_indices)))
    starts = find_run_starts(tie_indices, voters.targets)
    return voters.take(starts)._replace(
        row_indices=np.minimum.reduceat(voters.row_indices, starts),
        weights=np.add.reduceat(voters.weights, starts),
        row_counts=np.add.reduceat(voters.row_counts, starts),
    )


def list_nearest_voters(
    model: Predictor, queries: Dataset, voters: Voters, max_count: int, context: ExecutionContext
) -> Array:
    """Return the row indices of each query's nearest voters, shape (query_count, max_count), padded with -1.

    An entry names only its first row, so a query with a multi-row entry is searched again for the individual rows.
    """
    ranks = rank_within_runs(voters.query_indices)
    is_listed = ranks < max_count
    row_indices = np.full((len(queries), max_count), -1, np.intp)
    row_indices[voters.query_indices[is_listed], ranks[is_listed]] = voters.row_indices[is_listed]

    has_multi_row_entry = np.zeros(len(queries), bool)
    has_multi_row_entry[voters.query_indices[is_listed & (voters.row_counts > 1)]] = True
    tied_indices = np.flatnonzero(has_multi_row_entry)
    if not len(tied_indices):
        return row_indices
    search_k = min(max_count, len(model))
    for route in model.route_queries(queries.take(tied_indices), context):
        _, nearest_indices = route.model.find_nearest_rows(route.queries, search_k, context)
        row_indices[tied_indices[route.query_indices], :search_k] = nearest_indices
    voter_counts = np.bincount(voters.query_indices, voters.row_counts)
    return np.where(np.arange(max_count) < voter_counts[:, None], row_indices, -1)
