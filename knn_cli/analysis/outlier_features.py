"""Rank the features that contribute most to a row's distance from its nearest rows."""

import numpy as np

from knn_cli.analysis.explain import FeatureRanking
from knn_cli.analysis.neighbours import find_nearest
from knn_cli.model.attribution import FeatureAttribution
from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.utils.arrays import Array, iterate_slices
from knn_cli.utils.parallel import ExecutionContext

MAX_LISTED_FEATURES = 3
MIN_SHARE = 0.1  # After the first, a feature is listed if it has this fraction of the squared distance.
CHUNK_CELLS = 1 << 20


class OutlierExplainer:
    def __init__(self, training_set: TrainingSet, k: int, context: ExecutionContext) -> None:
        # Ties at rank k go to the first rows, so the rows are sorted by content.
        hash_order = np.argsort(training_set.compute_row_hashes(), kind="stable")
        self._training_set = training_set.select_rows(hash_order)
        self._sorted_indices = np.append(np.argsort(hash_order), -1)  # by original index; -1 maps to -1
        self._attribution = FeatureAttribution(self._training_set)
        self._k = k
        self._context = context

    def rank_features(self, queries: Dataset, training_indices: Array) -> FeatureRanking:
        """Return each query's features. `training_indices` has the training row that each query is, or -1."""
        shape = (len(queries), MAX_LISTED_FEATURES)
        ranking = FeatureRanking(np.full(shape, -1), np.zeros(shape))
        neighbour_indices = self._find_neighbours(queries, training_indices)
        dimension_count = len(self._training_set.schema.feature_index_by_dimension)
        for row_slice in iterate_slices(len(queries), max(1, CHUNK_CELLS // (self._k * dimension_count))):
            chunk = queries.take(row_slice)
            contributions = (self._compute_differences(chunk, neighbour_indices[row_slice]) ** 2).mean(axis=1)
            contributions[self._training_set.preprocessor.find_missing_features(chunk)] = 0
            feature_indices, shares = _select_top_features(contributions)
            ranking.feature_indices[row_slice, : shares.shape[1]] = feature_indices
            ranking.shares[row_slice, : shares.shape[1]] = shares
        return ranking

    def find_reference_rows(self, query: Dataset, training_indices: Array, feature_indices: Array) -> Dataset:
        """Return one neighbour per feature: that with the median difference, or else the smallest nonzero one."""
        neighbour_indices = self._find_neighbours(query, training_indices)
        differences = self._compute_differences(query, neighbour_indices)[0][:, feature_indices]
        ranks = np.maximum(self._k // 2, (differences == 0).sum(axis=0))
        order = np.argsort(differences, axis=0, kind="stable")
        return self._training_set.take_rows(neighbour_indices[0, order[ranks, np.arange(len(feature_indices))]])

    def _find_neighbours(self, queries: Dataset, training_indices: Array) -> Array:
        """Return indices into the sorted rows, shape (query_count, k)."""
        neighbour_indices = np.empty((len(queries), self._k), np.intp)
        excluded_indices = self._sorted_indices[training_indices]
        for neighbours in find_nearest(self._training_set, queries, self._k, self._context, excluded_indices):
            neighbour_indices[neighbours.query_slice] = neighbours.row_indices.reshape(-1, self._k)
        return neighbour_indices

    def _compute_differences(self, queries: Dataset, neighbour_indices: Array) -> Array:
        """Return non-negative differences of shape (query_count, k, feature_count)."""
        neighbours = self._training_set.take_rows(neighbour_indices.ravel())
        repeated_queries = queries.take(np.repeat(np.arange(len(queries)), self._k))
        return self._attribution.compute_differences(neighbours, repeated_queries).reshape(len(queries), self._k, -1)


def _select_top_features(contributions: Array) -> FeatureRanking:
    """Return the listed features, given non-negative `contributions` of shape (query_count, feature_count)."""
    totals = contributions.sum(axis=1, keepdims=True)
    all_shares = (contributions / np.where(totals > 0, totals, 1)).round(9)  # Rounding error must not break a tie.
    feature_indices = np.argsort(-all_shares, axis=1, kind="stable")[:, :MAX_LISTED_FEATURES]
    shares = np.take_along_axis(all_shares, feature_indices, axis=1)
    is_listed = shares >= MIN_SHARE
    is_listed[:, 0] = shares[:, 0] > 0
    return FeatureRanking(np.where(is_listed, feature_indices, -1), shares * is_listed)
