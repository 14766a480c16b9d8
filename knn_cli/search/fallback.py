"""Candidates for the queries that a generator omitted: those with very many ties, or beyond the range of float32."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knn_cli.search.candidates import CandidateLists, expand_segments
from knn_cli.search.distances import Metric, Points
from knn_cli.search.duplicates import DuplicateSets, compute_set_means
from knn_cli.search.results import MAX_BATCH_PAIRS
from knn_cli.utils.arrays import Array, find_run_starts, iterate_slices, sort_unique
from knn_cli.utils.segments import compute_offsets, find_run_slices
lazy from knn_cli.search.kernels.float64_tree import Float64Tree

MIN_AGGREGATED_NODE_SIZE = 8  # A node with fewer duplicate sets is listed instead.


class NodeAggregates(NamedTuple):
    """An aggregate represents the rows of one payload in one tree node. The arrays are sorted by node."""

    node_indices: Array
    set_indices: Array  # the duplicate set that holds the aggregate's first row
    row_counts: Array
    payloads: Array


def generate_all_pairs(sets: DuplicateSets, query_count: int, groups: Array | None) -> Iterator[CandidateLists]:
    """Yield every duplicate set as a candidate of every query, except the sets in the query's group."""
    for query_slice in iterate_slices(query_count, MAX_BATCH_PAIRS // len(sets)):
        query_indices = np.arange(query_slice.start, query_slice.stop)
        is_eligible = np.ones((len(query_indices), len(sets)), bool)
        if groups is not None:
            is_eligible &= groups[query_slice, None] != sets.groups
        yield CandidateLists.from_contiguous(query_indices, is_eligible.nonzero()[1], is_eligible.sum(axis=1))


class TieSearch:
    """A float64 tree whose large nodes are aggregated in advance, so that tied rows need not be listed.

    A candidate ID below `len(sets)` is a duplicate set, and `len(sets) + i` is aggregate i.
    """

    def __init__(self, metric: Metric, sets: DuplicateSets) -> None:
        self._sets = sets
        self._tree = Float64Tree(metric, sets.points, sets.groups)
        if sets.is_averaged:
            payload_codes = np.zeros(len(sets), np.intp)
        else:
            _, payload_codes = np.unique(sets.payloads, return_inverse=True)
        node_sizes = self._tree.nodes.stops - self._tree.nodes.starts
        is_aggregated = node_sizes >= max(MIN_AGGREGATED_NODE_SIZE, 2 * (payload_codes.max() + 1))
        is_aggregated[0] = True
        self._node_ids = np.where(is_aggregated, len(sets) + np.cumsum(is_aggregated) - 1, -1)
        # From here on, a node index counts only the aggregated nodes.
        self._node_starts = self._tree.nodes.starts[is_aggregated]
        self._node_sizes = node_sizes[is_aggregated]
        chunks = [
            self._aggregate_nodes(np.arange(node_slice.start, node_slice.stop), payload_codes)
            for node_slice in find_run_slices(np.cumsum(self._node_sizes) // MAX_BATCH_PAIRS)
        ]
        self.aggregates = NodeAggregates(*map(np.concatenate, zip(*chunks)))
        self.set_index_by_id = np.append(np.arange(len(sets)), self.aggregates.set_indices)
        aggregate_nodes = self.aggregates.node_indices
        self._aggregate_offsets = np.append(find_run_starts(aggregate_nodes), len(aggregate_nodes))
        self._first_sets_cache: dict[tuple[int, int], Array] = {}

    def _aggregate_nodes(self, node_indices: Array, payload_codes: Array) -> NodeAggregates:
        sets = self._sets
        positions, source_indices = expand_segments(self._node_starts[node_indices], self._node_sizes[node_indices])
        members = self._tree.row_indices[positions]
        code_count = int(payload_codes.max()) + 1
        bins = source_indices * code_count + payload_codes[members]
        member_counts = sets.get_row_counts(members)
        row_counts = np.bincount(bins, member_counts).astype(np.intp)
        first_rows = np.full(len(row_counts), np.iinfo(np.intp).max)
        np.minimum.at(first_rows, bins, sets.get_first_rows(members))
        occupied_bins = np.flatnonzero(row_counts)
        first_sets = sets.get_set_indices(first_rows[occupied_bins])
        if sets.is_averaged:
            payloads = compute_set_means(bins, sets.payloads[members], find_run_starts(bins), member_counts)
        else:
            payloads = sets.payloads[first_sets]
        return NodeAggregates(
            node_indices[occupied_bins // code_count], first_sets, row_counts[occupied_bins], payloads
        )

    @cached_property
    def _exclusion_positions(self) -> tuple[Array, Array]:
        """The sorted pairs `(exclusion_ids, positions)`: where each ID's duplicate sets are in tree order."""
        set_count = len(self._sets)
        exclusion_ids, set_indices = np.divmod(self._sets.exclusion_subsets.keys, set_count)
        positions = np.argsort(self._tree.row_indices)[set_indices]
        return np.divmod(np.sort(exclusion_ids * set_count + positions), set_count)

    def generate_candidates(
        self, queries: Points, k: int, exclusion_ids: Array | None, groups: Array | None
    ) -> Iterator[CandidateLists]:
        """Yield lists of candidate IDs."""
        set_count = len(self._sets)
        if exclusion_ids is None:
            zeros = np.zeros(len(queries.numbers), np.intp)
            excluded = (zeros, zeros, zeros)
        else:
            sorted_ids, positions = self._exclusion_positions
            starts = np.searchsorted(sorted_ids, exclusion_ids)
            stops = np.searchsorted(sorted_ids, exclusion_ids, "right")
            excluded = (positions, starts, stops)
        for tree_candidates in self._tree.generate_candidates(queries, k, groups, excluded, self._node_ids):
            # Replace each node by its aggregates.
            tree_ids = tree_candidates.row_indices[: tree_candidates.counts.sum()]
            is_node = tree_ids >= set_count
            node_indices = np.maximum(tree_ids - set_count, 0)
            first_aggregates = self._aggregate_offsets[node_indices]
            sizes = np.where(is_node, self._aggregate_offsets[node_indices + 1] - first_aggregates, 1)
            counts = np.add.reduceat(sizes, tree_candidates.starts)
            candidate_ids, _ = expand_segments(np.where(is_node, set_count + first_aggregates, tree_ids), sizes)
            yield CandidateLists.from_contiguous(tree_candidates.query_indices, candidate_ids, counts)

    def find_first_sets(self, node_indices: Array, max_count: int) -> tuple[Array, Array]:
        """Return each node's first `max_count` sets by row, concatenated, and each one's index in `node_indices`."""
        unique_nodes = sort_unique(node_indices)
        sets_by_node = [self._get_first_sets(node, max_count) for node in unique_nodes.tolist()]
        sizes = np.array([len(set_indices) for set_indices in sets_by_node])
        inverse = np.searchsorted(unique_nodes, node_indices)
        flat_indices, source_indices = expand_segments(compute_offsets(sizes)[inverse], sizes[inverse])
        return np.concatenate(sets_by_node)[flat_indices], source_indices

    def get_node_sets(self, node: int) -> Array:
        start = self._node_starts[node]
        return self._tree.row_indices[start : start + self._node_sizes[node]]

    def _get_first_sets(self, node: int, max_count: int) -> Array:
        if (node, max_count) not in self._first_sets_cache:
            members = self.get_node_sets(node)
            order = np.argsort(self._sets.get_first_rows(members))
            self._first_sets_cache[node, max_count] = members[order[:max_count]]
        return self._first_sets_cache[node, max_count]
