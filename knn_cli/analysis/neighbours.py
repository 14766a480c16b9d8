"""Nearest-neighbour, radius and pair searches. Results are yielded in chunks, so they may exceed memory."""

from collections.abc import Iterator

import numpy as np

from knn_cli.errors import DataError, UsageError, format_count
from knn_cli.messages import Option
from knn_cli.model.training_set import Searchable
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.search.neighbour_list import NeighbourList, sort_tied_rows
from knn_cli.search.results import TIE_TOLERANCE
from knn_cli.utils.arrays import Array, iterate_slices, sample_indices
from knn_cli.utils.parallel import ExecutionContext

CHUNK_SIZE = 1 << 21  # approximate limit on the neighbours per chunk, unless a single query has more
INITIAL_BATCH_SIZE = 256  # queries in the first radius search, which estimates the neighbours per query
GROWTH_FACTOR = 16
MAX_SORTED_PAIRS = 20_000_000  # Sorting holds all pairs in memory.


def check_neighbour_count(training_set: Searchable, k: int, excludes_self: bool) -> None:
    """Raise DataError if a query has fewer than `k` candidate rows."""
    candidate_count = len(training_set) - excludes_self
    if k > candidate_count:
        count_text = format_count(candidate_count, "other row" if excludes_self else "row")
        raise DataError(f"k is {k:,}, and a query has only {count_text} to choose from. Use a smaller k.")


def find_nearest(
    training_set: Searchable, queries: Dataset, k: int, context: ExecutionContext, excluded_indices: Array | None = None
) -> Iterator[NeighbourList]:
    """Yield exactly `k` neighbours per query. `excluded_indices` has each query's excluded training row, or -1."""
    check_neighbour_count(training_set, k, excluded_indices is not None)
    search_k = k if excluded_indices is None else k + 1
    start = 0
    batch_size = CHUNK_SIZE // GROWTH_FACTOR // k
    while start < len(queries):
        query_slice = slice(start, min(start + max(1, batch_size), len(queries)))
        batch = _take_queries(training_set, queries, excluded_indices, query_slice)
        remaining_count = len(queries) - query_slice.stop
        distances, row_indices = training_set.find_nearest_rows(batch, search_k, context, remaining_count)
        if excluded_indices is not None:
            keep_mask = row_indices != excluded_indices[query_slice, None]
            keep_mask[keep_mask.all(axis=1), k] = False
            distances = distances[keep_mask].reshape(-1, k)
            row_indices = row_indices[keep_mask].reshape(-1, k)
        yield NeighbourList.from_matrices(distances, row_indices).offset_queries(start)
        start = query_slice.stop
        batch_size = CHUNK_SIZE // k


def find_nearest_with_ties(
    training_set: Searchable, queries: Dataset, k: int, context: ExecutionContext, excluded_indices: Array | None = None
) -> Iterator[tuple[NeighbourList, Array]]:
    """Yield the chunks of `find_nearest`, each with a mask of the queries where an unlisted row ties with the k-th."""
    excludes_self = excluded_indices is not None
    check_neighbour_count(training_set, k, excludes_self)
    search_k = min(k + 1, len(training_set) - excludes_self)
    for neighbours in find_nearest(training_set, queries, search_k, context, excluded_indices):
        distances = neighbours.distances.reshape(-1, search_k)
        row_indices = neighbours.row_indices.reshape(-1, search_k)
        is_tied = (distances[:, k:] <= distances[:, k - 1 : k] * (1 + TIE_TOLERANCE)).any(axis=1)
        top_k = NeighbourList.from_matrices(distances[:, :k], row_indices[:, :k])
        yield top_k.offset_queries(neighbours.query_slice.start), is_tied


def find_within_radius(
    training_set: Searchable,
    queries: Dataset,
    radius: float,
    context: ExecutionContext,
    excluded_indices: Array | None = None,
) -> Iterator[NeighbourList]:
    """Yield all rows at most `radius` from each query. `excluded_indices` is as in `find_nearest`."""
    if not radius >= 0:
        raise UsageError(f"The search radius must be 0 or more, not {radius:g}.")
    start = 0
    batch_size = INITIAL_BATCH_SIZE
    while start < len(queries):
        query_slice = slice(start, min(start + max(1, batch_size), len(queries)))
        batch = _take_queries(training_set, queries, excluded_indices, query_slice)
        remaining_count = len(queries) - query_slice.stop
        max_neighbour_count = 2 * CHUNK_SIZE if len(batch) > 1 else len(training_set)
        neighbours = training_set.find_rows_within(batch, radius, max_neighbour_count, context, remaining_count)
        if neighbours is None:  # The batch exceeds `max_neighbour_count`.
            batch_size = len(batch) // GROWTH_FACTOR
            continue
        queries_per_chunk = CHUNK_SIZE * len(batch) // (len(neighbours.row_indices) + 8 * len(batch))
        batch_size = min(GROWTH_FACTOR * len(batch), queries_per_chunk)
        neighbours = neighbours.offset_queries(start)
        if excluded_indices is not None:
            neighbours = neighbours.select_entries(neighbours.row_indices != excluded_indices[neighbours.query_indices])
        yield neighbours
        start = query_slice.stop


def _take_queries(
    training_set: Searchable, queries: Dataset, excluded_indices: Array | None, query_slice: slice
) -> Dataset:
    """Return a slice of the queries, fetching the features of training rows that are stored on a cluster's workers."""
    if queries.has_features or excluded_indices is None:
        return queries.take(query_slice)
    return training_set.take_rows(excluded_indices[query_slice])


def find_pairs(
    training_set: Searchable, radius: float | None, context: ExecutionContext
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield `(lower_indices, upper_indices, distances)` of pairs of rows, sorted by distance and then by index.

    The pairs are those within `radius` or, if that is None, each row and its nearest neighbour.
    """
    row_count = len(training_set)
    if row_count < 2:
        return
    if radius == 0:  # All pairs tie and arrive in their final order, so their number is unlimited.
        for pairs in _iterate_radius_pairs(training_set, radius, context):
            if len(pairs.row_indices):
                yield pairs.query_indices, pairs.row_indices, pairs.distances
        return
    if radius is None:
        pair_keys, distances = _collect_nearest_pairs(training_set, context)
    else:
        pair_keys, distances = _collect_radius_pairs(training_set, radius, context)
    order = np.argsort(distances)
    pair_keys = pair_keys[order]
    distances = distances[order]
    # Keys are replaced by their ranks, since a tie's index and a pair's key might not fit in one integer.
    sorted_keys = np.sort(pair_keys)
    ranks = order  # This reuses the buffer.
    ranks[np.argsort(pair_keys)] = np.arange(len(pair_keys))
    ranks, distances = sort_tied_rows(np.zeros(len(pair_keys), np.int8), ranks, distances)
    for pair_slice in iterate_slices(len(ranks), CHUNK_SIZE):
        lower_indices, upper_indices = np.divmod(sorted_keys[ranks[pair_slice]], row_count)
        yield lower_indices, upper_indices, distances[pair_slice]


def _collect_nearest_pairs(training_set: Searchable, context: ExecutionContext) -> tuple[Array, Array]:
    """Return the key, `lower_index * row_count + upper_index`, and the distance of each distinct nearest pair."""
    row_count = len(training_set)
    all_indices = np.arange(row_count)
    chunks = find_nearest(training_set, training_set.get_all_rows(), 1, context, all_indices)
    pairs = NeighbourList.concatenate_queries(list(chunks), row_count)
    is_mutual = pairs.row_indices[pairs.row_indices] == all_indices
    pairs = pairs.select_entries((all_indices < pairs.row_indices) | ~is_mutual)
    lower_indices = np.minimum(pairs.query_indices, pairs.row_indices)
    upper_indices = np.maximum(pairs.query_indices, pairs.row_indices)
    return lower_indices * row_count + upper_indices, pairs.distances


def _collect_radius_pairs(training_set: Searchable, radius: float, context: ExecutionContext) -> tuple[Array, Array]:
    """Return the key and the distance of each pair within `radius`. Raise DataError beyond MAX_SORTED_PAIRS."""
    row_count = len(training_set)
    limit_error = DataError(
        t"More than {MAX_SORTED_PAIRS:,} pairs lie within {radius:g}, which is too many to sort. "
        t"Use a smaller {Option('within')}, or omit {Option('pairs')}."
    )
    if row_count * (row_count - 1) > 2 * MAX_SORTED_PAIRS:
        # Fail early if the count that a sample extrapolates to is far beyond the limit.
        sample = sample_indices(row_count, max(INITIAL_BATCH_SIZE, row_count // 500))
        sample_neighbour_count = 0
        for neighbours in find_within_radius(training_set, training_set.take_rows(sample), radius, context, sample):
            sample_neighbour_count += len(neighbours.row_indices)
            if sample_neighbour_count * row_count > 10 * MAX_SORTED_PAIRS * len(sample):
                raise limit_error
    key_chunks = []
    distance_chunks = []
    pair_count = 0
    for pairs in _iterate_radius_pairs(training_set, radius, context):
        pair_count += len(pairs.row_indices)
        if pair_count > MAX_SORTED_PAIRS:
            raise limit_error
        key_chunks.append(pairs.query_indices * row_count + pairs.row_indices)
        distance_chunks.append(pairs.distances)
    return np.concatenate(key_chunks), np.concatenate(distance_chunks)


def _iterate_radius_pairs(
    training_set: Searchable, radius: float, context: ExecutionContext
) -> Iterator[NeighbourList]:
    """Yield each pair of training rows within `radius` once, with the lower index as the query."""
    all_indices = np.arange(len(training_set))
    for neighbours in find_within_radius(training_set, training_set.get_all_rows(), radius, context, all_indices):
        yield neighbours.select_entries(neighbours.query_indices < neighbours.row_indices)
