"""Outlier scores: the mean distance to the k nearest rows, and the local outlier factor (LOF).

Rows that tie with the k-th neighbour divide its weight, as in the vote, so scores do not depend on row order.
The reachability distance to a neighbour is the larger of its distance and its own k-distance.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knn_cli.analysis.neighbours import check_neighbour_count
from knn_cli.errors import DataError
from knn_cli.model import vote
from knn_cli.model.training_set import TrainingSet
from knn_cli.model_selection.leakage import TrainingRowMatcher
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.search.index import NeighbourIndex
from knn_cli.search.results import TIE_TOLERANCE, NeighbourBatch
from knn_cli.utils.arrays import Array, sort_unique
from knn_cli.utils.parallel import ExecutionContext

DEFAULT_SCALE = "zscore"  # Under minmax, a gross error is no farther away than a different category.
MAX_CACHED_NEIGHBOURS = 1 << 25  # With more in total, each pass repeats the search instead.


class OutlierScores(NamedTuple):
    score: Array  # mean distance to the k nearest rows
    lof: Array  # about 1 for a row as dense as its neighbours, and higher for a more isolated row


class _WeightedNeighbours(NamedTuple):
    """The k nearest rows of a batch of queries. As in NeighbourBatch, matrices are (entry_count, query_count)."""

    query_indices: Array
    distances: Array
    row_indices: Array
    node_indices: Array | None
    weights: Array | None  # sums to 1 per query; None if there are no ties

    @classmethod
    def from_batch(cls, batch: NeighbourBatch, k: int) -> _WeightedNeighbours:
        top_k_mask = batch.get_top_k_mask(k)
        row_counts = batch.row_counts * top_k_mask
        if row_counts.max() == 1 and (row_counts.sum(axis=0) == k).all():
            distances = batch.distances.T[top_k_mask.T].reshape(-1, k).T
            row_indices = batch.row_indices.T[top_k_mask.T].reshape(-1, k).T
            return cls(batch.query_indices, distances, row_indices.astype(np.uint32), None, None)
        distances = np.where(top_k_mask, batch.distances, 0)
        weights = vote.compute_vote_weights(batch, k, "uniform")
        return cls(batch.query_indices, distances, batch.row_indices.astype(np.uint32), batch.node_indices, weights)

    def compute_mean(self, values: Array) -> Array:
        """Return the weighted mean of per-entry `values`, shape (query_count,)."""
        weights = 1 / len(values) if self.weights is None else self.weights
        return (values * weights).sum(axis=0)


class _NeighbourAverager:
    """Average a per-row value over each query's neighbours."""

    def __init__(self, row_values: Array, index: NeighbourIndex) -> None:
        self._row_values = row_values
        self._index = index
        self._distributions_by_node: dict[int, tuple[Array, Array, Array]] = {}

    def compute_mean(self, neighbours: _WeightedNeighbours, lower_bounds: Array | float = 0.0) -> Array:
        """Return the mean of `max(row_value, lower_bound)` over the entries, shape (query_count,)."""
        values = np.maximum(self._row_values.take(neighbours.row_indices), lower_bounds)
        if neighbours.node_indices is not None:
            flat_indices = np.flatnonzero(neighbours.node_indices >= 0)
            node_indices = neighbours.node_indices.flat[flat_indices]
            entry_bounds = np.broadcast_to(lower_bounds, values.shape).flat[flat_indices]
            for node_index in sort_unique(node_indices).tolist():
                sorted_values, fractions_below, sums_above = self._get_node_distribution(node_index)
                is_in_node = node_indices == node_index
                node_bounds = entry_bounds[is_in_node]
                ranks = np.searchsorted(sorted_values, node_bounds)
                values.flat[flat_indices[is_in_node]] = node_bounds * fractions_below[ranks] + sums_above[ranks]
        return neighbours.compute_mean(values)

    def _get_node_distribution(self, node_index: int) -> tuple[Array, Array, Array]:
        """Return a node's sorted values and, per rank, the fraction of rows below and the weighted sum from there up.

        A node is a large set of equidistant rows, so it is sorted once for all queries.
        """
        if node_index not in self._distributions_by_node:
            row_indices, row_counts = self._index.get_node_rows(node_index)
            order = np.argsort(self._row_values[row_indices])
            sorted_values = self._row_values[row_indices[order]]
            fractions = row_counts[order] / row_counts.sum()
            fractions_below = np.append(0, np.cumsum(fractions))
            sums_above = np.append(np.cumsum((sorted_values * fractions)[::-1])[::-1], 0)
            self._distributions_by_node[node_index] = sorted_values, fractions_below, sums_above
        return self._distributions_by_node[node_index]


class _LofStatistics(NamedTuple):
    k_distances: _NeighbourAverager  # each training row's distance to its k-th neighbour
    densities: _NeighbourAverager  # each training row's local reachability density
    duplicate_reachability: float
    training_scores: OutlierScores


class OutlierScorer:
    """Score the training rows once, and then any number of query batches against them."""

    def __init__(self, training_set: TrainingSet, k: int, context: ExecutionContext) -> None:
        if len(training_set) < 2:
            raise DataError("Outlier detection needs 2 or more rows, and there is 1.")
        if training_set.schema.label or training_set.dataset.groups is not None:  # Neither may affect the scores.
            training_set = TrainingSet(
                replace(training_set.dataset, groups=None),
                training_set.schema,
                training_set.preprocessor,
                training_set.settings,
                history=training_set.history,
                search_method=training_set.search_method,
            )
        self._training_set = training_set
        self.k = k
        self.context = context

    @property
    def training_scores(self) -> OutlierScores:
        """The leave-one-out scores of the training rows."""
        check_neighbour_count(self._training_set, self.k, excludes_self=True)
        return self._lof_statistics.training_scores

    @cached_property
    def _row_matcher(self) -> TrainingRowMatcher:
        return TrainingRowMatcher(self._training_set)

    def match_queries(self, queries: Dataset, is_whole_table: bool) -> Array:
        """Return each query's training row index, or -1 for a new row. A batch of a stream is not a whole table."""
        if is_whole_table:
            return self._row_matcher.match_table(queries).training_indices
        return self._row_matcher.match_rows(queries)

    def score_queries(self, queries: Dataset, training_indices: Array | None = None) -> OutlierScores:
        """Return the queries' scores. One with an entry in `training_indices` gets that row's leave-one-out score."""
        check_neighbour_count(self._training_set, self.k, excludes_self=False)
        if training_indices is None:
            training_indices = self.match_queries(queries, is_whole_table=True)
        is_new = training_indices < 0
        if is_new.all():
            return self._score_new_rows(queries)
        scores = OutlierScores(*(values[training_indices] for values in self._lof_statistics.training_scores))
        scores.score[is_new], scores.lof[is_new] = self._score_new_rows(queries.take(is_new))
        return scores

    def _score_new_rows(self, queries: Dataset) -> OutlierScores:
        statistics = self._lof_statistics
        scores = OutlierScores(np.empty(len(queries)), np.empty(len(queries)))

        def score_batch(batch: NeighbourBatch) -> None:
            neighbours = _WeightedNeighbours.from_batch(batch, self.k)
            reachabilities = statistics.k_distances.compute_mean(neighbours, neighbours.distances)
            reachabilities = _replace_zero_reachabilities(reachabilities, statistics.duplicate_reachability)
            scores.score[batch.query_indices] = neighbours.compute_mean(neighbours.distances)
            scores.lof[batch.query_indices] = _compute_lof(reachabilities, statistics.densities, neighbours)

        self._training_set.search(queries, self.k, score_batch, self.context)
        return scores

    @cached_property
    def _lof_statistics(self) -> _LofStatistics:
        """The results of three passes over the training rows' neighbours: k-distances, reachabilities and LOFs."""
        training_set = self._training_set
        k = min(self.k, len(training_set) - 1)
        cached_batches: list[_WeightedNeighbours] = []
        batch_sizes: list[int] = []
        mean_distances, lofs, k_distances, reachabilities = np.empty((4, len(training_set)))

        def run_search(callback: Callable[[_WeightedNeighbours], None]) -> None:
            def process_batch(batch: NeighbourBatch) -> None:
                callback(_WeightedNeighbours.from_batch(batch.trim_entries(k), k))

            training_set.search(training_set.dataset, k, process_batch, self.context, np.arange(len(training_set)))

        def repeat_search(callback: Callable[[_WeightedNeighbours], None]) -> None:
            if sum(batch_sizes) <= MAX_CACHED_NEIGHBOURS:
                self.context.map_parallel(callback, cached_batches)
            else:
                cached_batches.clear()
                run_search(callback)

        def record_distances(neighbours: _WeightedNeighbours) -> None:
            mean_distances[neighbours.query_indices] = neighbours.compute_mean(neighbours.distances)
            k_distances[neighbours.query_indices] = neighbours.distances.max(axis=0)
            batch_sizes.append(neighbours.row_indices.size)
            if sum(batch_sizes) <= MAX_CACHED_NEIGHBOURS:
                cached_batches.append(neighbours)

        run_search(record_distances)
        k_distance_averager = _NeighbourAverager(k_distances, training_set.get_index())

        def record_reachabilities(neighbours: _WeightedNeighbours) -> None:
            row_indices = neighbours.query_indices
            reachabilities[row_indices] = k_distance_averager.compute_mean(neighbours, neighbours.distances)

        repeat_search(record_reachabilities)
        duplicate_reachability = _compute_duplicate_reachability(reachabilities)
        reachabilities = _replace_zero_reachabilities(reachabilities, duplicate_reachability)
        density_averager = _NeighbourAverager(1 / reachabilities, training_set.get_index())

        def record_lofs(neighbours: _WeightedNeighbours) -> None:
            row_indices = neighbours.query_indices
            lofs[row_indices] = _compute_lof(reachabilities[row_indices], density_averager, neighbours)

        repeat_search(record_lofs)
        training_scores = OutlierScores(mean_distances, lofs)
        return _LofStatistics(k_distance_averager, density_averager, duplicate_reachability, training_scores)


def _compute_duplicate_reachability(reachabilities: Array) -> float:
    """Return the mean reachability distance that replaces the 0 of a row with k or more copies."""
    positive_values = np.sort(reachabilities[reachabilities > 0])
    if not len(positive_values):
        return 1.0
    median = float(positive_values[(len(positive_values) - 1) // 2])
    positive_fraction = len(positive_values) / len(reachabilities)
    if positive_fraction >= 0.5:
        return median
    # If most rows are duplicates, the other rows are the outliers, and the duplicates are denser than any of them.
    return float(positive_values[positive_values > median * TIE_TOLERANCE][0]) * positive_fraction


def _replace_zero_reachabilities(reachabilities: Array, replacement: float) -> Array:
    """Return positive reachabilities. A row with k copies has 0, which would give nearby rows an infinite LOF."""
    is_positive = reachabilities > replacement * TIE_TOLERANCE
    return np.maximum(np.where(is_positive, reachabilities, replacement), 1e-300)


def _compute_lof(reachabilities: Array, densities: _NeighbourAverager, neighbours: _WeightedNeighbours) -> Array:
    """Return the neighbours' mean density over each query's density, clipped to the float64 range."""
    with np.errstate(over="ignore", under="ignore"):
        return np.minimum(reachabilities * densities.compute_mean(neighbours), np.finfo(float).max)
