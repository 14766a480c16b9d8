"""Explain predictions by the features that separate them from their alternatives."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from knn_cli.analysis.contrast import ContrastScorer
from knn_cli.analysis.reference_sample import draw_reference_sample
from knn_cli.model.predictor import Predictor, QueryRoute
from knn_cli.model.training_set import MAX_PARTIAL_VIEWS
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.utils.arrays import Array, iterate_slices
from knn_cli.utils.parallel import ExecutionContext, limit_blas_threads

MAX_BATCH_QUERIES = 4096
MAX_BATCH_CELLS = 1 << 19  # queries times dimensions
MAX_EXPLANATION_FEATURES = 3
MIN_RELATIVE_SHARE = 0.1  # of the first feature's share; a smaller one is mostly sampling noise


class FeatureRanking(NamedTuple):
    """Each query's explanation, most important feature first. Both arrays have shape (query_count, 3)."""

    feature_indices: Array  # into `Schema.features`; -1 pads a shorter explanation
    shares: Array  # fraction of the query's total score; 0 for padding


class Explainer:
    """Ranks the features that separate a prediction from its alternatives. Create one per model, and reuse it."""

    def __init__(self, model: Predictor) -> None:
        self._model = model
        self._scorers: dict[frozenset[str], ContrastScorer] = {}

    @cached_property
    def _sample(self) -> Dataset:
        return draw_reference_sample(self._model)

    def rank_features(self, queries: Dataset, predicted_targets: Array, context: ExecutionContext) -> FeatureRanking:
        """Return the explanation of each query. `predicted_targets` is `Predictions.values`."""
        shape = (len(queries), MAX_EXPLANATION_FEATURES)
        ranking = FeatureRanking(np.full(shape, -1), np.zeros(shape))
        if not len(queries):
            return ranking

        def rank_batch(route: QueryRoute, scorer: ContrastScorer, query_slice: slice) -> None:
            batch = route.queries.take(query_slice)
            query_indices = route.query_indices[query_slice]
            scores = scorer.compute_scores(batch, predicted_targets[query_indices])
            scores[self._model.preprocessor.find_missing_features(batch)] = 0
            ranking.feature_indices[query_indices], ranking.shares[query_indices] = _select_top_features(scores)

        batch_size = min(MAX_BATCH_QUERIES, MAX_BATCH_CELLS // len(self._model.schema.feature_index_by_dimension))
        for route in self._model.route_queries(queries, context):
            with limit_blas_threads():
                query_slices = iterate_slices(len(route.queries), batch_size)
                context.map_parallel(partial(rank_batch, route, self._get_scorer(route)), query_slices)
        return ranking

    def _get_scorer(self, route: QueryRoute) -> ContrastScorer:
        if route.omitted_features not in self._scorers:
            if len(self._scorers) >= MAX_PARTIAL_VIEWS:
                self._scorers.clear()
            self._scorers[route.omitted_features] = ContrastScorer(route.model, self._sample)
        return self._scorers[route.omitted_features]


def _select_top_features(scores: Array) -> FeatureRanking:
    """Return the highest of the non-negative `scores`, shape (query_count, feature_count). Ties go to the first."""
    totals = scores.sum(axis=1, keepdims=True)
    shares = (scores / np.where(totals > 0, totals, 1)).round(9)
    query_indices = np.arange(len(shares))
    top_indices = np.empty((len(shares), MAX_EXPLANATION_FEATURES), np.intp)
    top_shares = np.empty(top_indices.shape)
    for rank in range(MAX_EXPLANATION_FEATURES):
        feature_indices = shares.argmax(axis=1)
        top_indices[:, rank] = feature_indices
        top_shares[:, rank] = shares[query_indices, feature_indices]
        shares[query_indices, feature_indices] = 0
    is_listed = top_shares > MIN_RELATIVE_SHARE * top_shares[:, :1]
    return FeatureRanking(np.where(is_listed, top_indices, -1), top_shares * is_listed)
