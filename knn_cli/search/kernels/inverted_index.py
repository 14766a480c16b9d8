"""Accumulate the estimates of an inverted index, one tile of rows at a time so that the sums stay in the cache."""

from typing import Any

import numpy as np

from knn_cli.search.kernel_loading import KernelSet, register_kernel_set
from knn_cli.search.kernels.jit import compile_inline, compile_kernel
from knn_cli.utils.arrays import Array

UINT64_ONE = np.uint64(1)  # A plain 1 would make unsigned index arithmetic signed.

register_kernel_set(KernelSet.INVERTED_INDEX)


def fill_estimates(
    frequent_queries: Any,
    rare_queries: Any,
    query_slice: slice,
    dense_columns: Array,
    postings: Any,
    squared_norms: Array,
    groups: tuple[Array, Array] | None,
    bucket_minima: Array,
    estimates: Array,
) -> None:
    """Fill `estimates`, shape (query_count, padded_row_count), and `bucket_minima`, (query_count, tiles, buckets).

    `frequent_queries` and `rare_queries` are CSR matrices whose columns index `dense_columns` and the rows of the
    CSR matrix `postings`. `groups` is `(query_groups, row_groups)`, both int64.
    """
    indptr_slice = slice(query_slice.start, query_slice.stop + 1)
    frequent_indptr = frequent_queries.indptr[indptr_slice].astype(np.intp)
    rare_indptr = rare_queries.indptr[indptr_slice].astype(np.intp)
    rare_slice = slice(rare_indptr[0], rare_indptr[-1])
    list_indices = rare_queries.indices[rare_slice]
    list_cursors = postings.indptr[list_indices].astype(np.uint64)
    list_stops = postings.indptr[list_indices + 1].astype(np.uint64)
    if groups is None:
        groups = (np.empty(0, np.int64), np.empty(0, np.int64))
    _accumulate_estimates(
        (frequent_indptr, frequent_queries.indices, frequent_queries.data),
        dense_columns,
        (rare_indptr - rare_indptr[0], list_cursors, list_stops, rare_queries.data[rare_slice]),
        (postings.indices.view(f"u{postings.indices.itemsize}"), postings.data),
        squared_norms,
        groups,
        bucket_minima,
        estimates,
    )


@compile_kernel
def _accumulate_estimates(
    frequent_terms: Any,
    dense_columns: Array,
    rare_terms: Any,
    postings: Any,
    squared_norms: Array,
    groups: Any,
    bucket_minima: Array,
    estimates: Array,
) -> None:
    tile_size = len(squared_norms) // bucket_minima.shape[1]
    for tile in range(bucket_minima.shape[1]):
        start = tile * tile_size
        stop = (tile + 1) * tile_size
        for query in range(len(estimates)):
            sums = estimates[query, start:stop]
            tile_squared_norms = squared_norms[start:stop]
            for row in range(len(sums)):
                sums[row] = tile_squared_norms[row]
            _add_dense_columns(frequent_terms, query, dense_columns, start, sums)
            _add_posting_lists(rare_terms, query, postings, np.uint64(stop), estimates[query])
            if len(groups[0]):
                query_group = groups[0][query]
                row_groups = groups[1][start:stop]
                for row in range(len(sums)):
                    sums[row] = np.float32(np.inf) if row_groups[row] == query_group else sums[row]
            _reduce_buckets(sums, bucket_minima[query, tile])


@compile_inline
def _add_dense_columns(frequent_terms: Any, query: int, dense_columns: Array, start: int, sums: Array) -> None:
    """Add the query's frequent terms to `sums`, four at a time to save loads and stores."""
    indptr, column_indices, weights = frequent_terms
    term = indptr[query]
    stop = indptr[query + 1]
    while term + 4 <= stop:
        column0 = dense_columns[column_indices[term], start:]
        column1 = dense_columns[column_indices[term + 1], start:]
        column2 = dense_columns[column_indices[term + 2], start:]
        column3 = dense_columns[column_indices[term + 3], start:]
        weight0 = weights[term]
        weight1 = weights[term + 1]
        weight2 = weights[term + 2]
        weight3 = weights[term + 3]
        for row in range(len(sums)):
            sums[row] += (weight0 * column0[row] + weight1 * column1[row]) + (
                weight2 * column2[row] + weight3 * column3[row]
            )
        term += 4
    for remaining_term in range(term, stop):
        column = dense_columns[column_indices[remaining_term], start:]
        weight = weights[remaining_term]
        for row in range(len(sums)):
            sums[row] += weight * column[row]


@compile_inline
def _add_posting_lists(rare_terms: Any, query: int, postings: Any, stop_row: Any, sums: Array) -> None:
    """Add the postings of the query's rare terms below `stop_row`. Each list resumes where the last tile ended."""
    indptr, list_cursors, list_stops, weights = rare_terms
    row_indices, row_values = postings
    for term in range(indptr[query], indptr[query + 1]):
        stop = _bisect_left(row_indices, list_cursors[term], list_stops[term], stop_row)
        weight = weights[term]
        for posting in range(list_cursors[term], stop):
            sums[row_indices[posting]] += weight * row_values[posting]
        list_cursors[term] = stop


@compile_inline
def _bisect_left(row_indices: Array, low: Any, high: Any, row: Any) -> Any:
    """Return the first index in [low, high) at which `row_indices` is at least `row`, or `high`."""
    if low < high and row_indices[high - UINT64_ONE] < row:
        return high
    while low < high:
        middle = (low + high) >> UINT64_ONE
        if row_indices[middle] < row:
            low = middle + UINT64_ONE
        else:
            high = middle
    return low


@compile_inline
def _reduce_buckets(sums: Array, minima: Array) -> None:
    """Set `minima[i]` to the minimum of `sums[i :: len(minima)]`."""
    for bucket in range(len(minima)):
        minima[bucket] = sums[bucket]
    for layer in range(1, len(sums) // len(minima)):
        layer_sums = sums[layer * len(minima) :]
        for bucket in range(len(minima)):
            minima[bucket] = layer_sums[bucket] if layer_sums[bucket] < minima[bucket] else minima[bucket]
