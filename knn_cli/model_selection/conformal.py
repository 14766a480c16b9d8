"""Prediction intervals by normalized conformal prediction.

The leave-one-out residuals of a sample of training rows are divided by an error scale that is estimated from each row's
neighbours. A query's interval is its prediction plus its own error scale times two quantiles of these ratios.
With a time column, the residuals are those of the latest rows, predicted from the earlier ones.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from knn_cli.errors import DataError, UsageError
from knn_cli.messages import Message, Option
from knn_cli.model import vote
from knn_cli.model.predictor import Model, Predictor, QueryRoute
from knn_cli.model.training_set import MAX_PARTIAL_VIEWS
from knn_cli.model_selection import temporal_splits
from knn_cli.model_selection.duplicate_rows import group_copies
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.preprocessing.shuffling import get_shuffled_indices
from knn_cli.search.results import NeighbourBatch
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext

DEFAULT_CALIBRATION_ROWS = 4000
MIN_TAIL_ROWS = 20  # A coverage near 1 uses more calibration rows, to have this many beyond each quantile.
SPREAD_NEIGHBOUR_COUNT = 16  # The spread uses these neighbours as well as the voters, since k may be 1.
# Tuning on fewer than MIN_UNBIASED_ROWS rows hides about TUNING_BIAS / row_count of their miscoverage.
MIN_UNBIASED_ROWS = 300
TUNING_BIAS = 9


class _LocalStatistics(NamedTuple):
    """Statistics of each query's neighbours, each of shape (k_count, query_count)."""

    predictions: Array
    spreads: Array  # RMS deviation of the neighbours' targets from the prediction
    distances: Array  # mean distance to the neighbours; the same for every k


def check_interval_request(coverage: float, parameter_name: Message, on_cluster: bool = False) -> None:
    """Raise UsageError unless `coverage` is in (0, 1) and the run is local."""
    if not isinstance(coverage, Real) or not 0 < coverage < 1:
        raise UsageError(t"{parameter_name} takes a fraction between 0 and 1, such as 0.9, not {coverage!r}.")
    if on_cluster:
        raise UsageError(t"{parameter_name} does not work with {Option('cluster')}. Run it on one machine.")


def check_interval_model(model: Predictor) -> Model:
    """Return `model`, or raise an error if it is a classifier or is condensed."""
    if model.task.classes:
        raise UsageError(
            t"{Option('interval')} needs a numeric label, and this model predicts classes. Use {Option('regress')}."
        )
    assert isinstance(model, Model)
    if model.history.is_condensed:
        raise DataError(
            "A condensed model holds only its hardest rows, which cannot calibrate an interval. Use the full data."
        )
    return model


def count_required_rows(coverage: float) -> int:
    """Return the minimum number of training rows that can calibrate an interval with this coverage."""
    return math.ceil(round(2 / (1 - coverage), 6)) - 1


class ConformalIntervals:
    """Prediction intervals, calibrated once for each k."""

    def __init__(
        self,
        predictor: Predictor,
        coverage: float,
        ks: Sequence[int],
        context: ExecutionContext,
        omitted_features: frozenset[str] = frozenset(),
    ) -> None:
        """Calibrate on training rows without `omitted_features`, which the queries will lack too."""
        model = check_interval_model(predictor)
        _check_row_count(len(model), coverage)
        self._model = model
        self._coverage = coverage
        self._ks = ks
        self._partial_intervals: dict[frozenset[str], ConformalIntervals] = {}
        self._min_bound = 0.0 if model.dataset.target.min() >= 0 else -math.inf

        predict_calibration_rows = _predict_latest_rows if model.schema.is_temporal else _predict_left_out_rows
        self._estimator, statistics, y_true = predict_calibration_rows(model, coverage, ks, omitted_features, context)
        self._mean_magnitudes = _LocalStatistics(*(np.abs(values).mean(axis=1, keepdims=True) for values in statistics))
        residuals = y_true - statistics.predictions
        ratios = residuals / self._compute_error_scales(statistics)
        hidden_fraction = TUNING_BIAS * max(0, 1 / len(model) - 1 / MIN_UNBIASED_ROWS) if model.history.tuning else 0
        self._quantiles = _compute_quantiles(ratios, coverage + (1 - coverage) * hidden_fraction)

    def predict_bounds(
        self, queries: Dataset, context: ExecutionContext, excluded_indices: Array | None = None
    ) -> Array:
        """Return the lower and upper bounds, shape (k_count, query_count, 2).

        `excluded_indices` has the training row that each query must not match, or -1.
        """
        bounds = np.empty((len(self._ks), len(queries), 2))
        for route in self._model.route_queries(queries, context):
            intervals = self._calibrate_route(route, context) if route.omitted_features else self
            route_exclusions = None if excluded_indices is None else excluded_indices[route.query_indices]
            bounds[:, route.query_indices] = intervals._compute_bounds(route.queries, context, route_exclusions)
        return bounds

    def _calibrate_route(self, route: QueryRoute, context: ExecutionContext) -> ConformalIntervals:
        """Return the intervals of partial queries, whose errors are larger than those of complete rows."""
        omitted_features = route.omitted_features
        if omitted_features not in self._partial_intervals:
            if len(self._partial_intervals) >= MAX_PARTIAL_VIEWS:
                self._partial_intervals.clear()
            ks = route.limit_ks(self._ks, self._model.settings)
            self._partial_intervals[omitted_features] = ConformalIntervals(
                route.model, self._coverage, ks, context.without_progress(), omitted_features
            )
        return self._partial_intervals[omitted_features]

    def _compute_bounds(self, queries: Dataset, context: ExecutionContext, excluded_indices: Array | None) -> Array:
        statistics = self._estimator.compute_statistics(queries, context, excluded_indices)
        offsets = self._compute_error_scales(statistics)[..., None] * self._quantiles[:, None]
        return np.maximum(statistics.predictions[..., None] + offsets, self._min_bound)

    def _compute_error_scales(self, statistics: _LocalStatistics) -> Array:
        """Return each query's expected error magnitude, shape (k_count, query_count).

        Neighbours may agree by chance, so it has a floor, which is higher for a large prediction or a distant query.
        """
        mean_prediction, mean_spread, mean_distance = (np.where(mean > 0, mean, 1) for mean in self._mean_magnitudes)
        prediction_term = 0.3 * np.abs(statistics.predictions) / mean_prediction
        distance_term = 0.3 * np.minimum(statistics.distances, 100 * mean_distance) / mean_distance
        return np.hypot(statistics.spreads, (0.1 + prediction_term + distance_term) * mean_spread)


def _check_row_count(row_count: int, coverage: float) -> None:
    required_count = count_required_rows(coverage)
    if row_count < required_count:
        raise DataError(
            f"An interval of {coverage:g} needs {required_count:,} training rows, and there are {row_count:,}. "
            "Use a lower coverage, or more rows."
        )


def _predict_left_out_rows(
    model: Model, coverage: float, ks: Sequence[int], omitted_features: frozenset[str], context: ExecutionContext
) -> tuple[_LocalEstimator, _LocalStatistics, Array]:
    """Return the estimator for queries, and the leave-one-out statistics and targets of the calibration rows."""
    grouped = group_copies(model.dataset)  # A duplicated row would be predicted by its own copy.
    grouped_model = model if grouped is model.dataset else replace(model, dataset=grouped)
    neighbour_count = _get_spread_neighbour_count(len(model), grouped_model.min_voter_count)
    query_estimator = _LocalEstimator(model, ks, neighbour_count)

    views = grouped_model.split_by_holdout_member(_sample_calibration_rows(model, coverage))
    statistics_chunks = []
    target_chunks = []
    while views:  # Each view's index is freed before the next is built.
        view, row_indices = views.pop()
        estimator = query_estimator if view is model else _LocalEstimator(view, ks, neighbour_count)
        queries = model.dataset.take(row_indices).with_missing_features(model.schema, omitted_features)
        statistics_chunks.append(estimator.compute_statistics(queries, context, row_indices))
        target_chunks.append(model.dataset.target[row_indices])
    statistics = _LocalStatistics(*(np.hstack(chunks) for chunks in zip(*statistics_chunks)))
    return query_estimator, statistics, np.concatenate(target_chunks)


def _predict_latest_rows(
    model: Model, coverage: float, ks: Sequence[int], omitted_features: frozenset[str], context: ExecutionContext
) -> tuple[_LocalEstimator, _LocalStatistics, Array]:
    """Return the estimator for queries, and the statistics and targets of the latest rows against the earlier ones."""
    required_count = count_required_rows(coverage)
    try:
        is_training, is_tested = temporal_splits.make_temporal_holdout(model.dataset, min_test_count=required_count)
    except DataError as error:
        raise DataError(t"An interval is calibrated on the latest training rows. {error.message}") from None
    earlier_count = int(is_training.sum())
    later_count = int(is_tested.sum())
    if later_count < required_count or earlier_count < max(ks):
        raise DataError(
            f"An interval of {coverage:g} needs {required_count:,} training rows that are later than {max(ks):,} "
            f"others, and the temporal split has {later_count:,} later and {earlier_count:,} earlier. "
            "Use a lower coverage, or more rows."
        )
    earlier_model = model.refit_on(model.dataset.take(is_training)).with_fitted_embedding(context)
    later_dataset = model.dataset.take(is_tested)
    queries = later_dataset.take(get_shuffled_indices(later_dataset, 0)[: _get_sample_size(coverage)])
    queries = queries.with_missing_features(model.schema, omitted_features)
    neighbour_count = _get_spread_neighbour_count(earlier_count, earlier_count)
    statistics = _LocalEstimator(earlier_model, ks, neighbour_count).compute_statistics(queries, context)
    return _LocalEstimator(model, ks, neighbour_count), statistics, queries.target


def _get_spread_neighbour_count(row_count: int, voter_count: int) -> int:
    return min(SPREAD_NEIGHBOUR_COUNT, max(2, row_count // 4), max(1, voter_count))


def _get_sample_size(coverage: float) -> int:
    return max(DEFAULT_CALIBRATION_ROWS, math.ceil(2 * MIN_TAIL_ROWS / (1 - coverage)))


def _sample_calibration_rows(model: Model, coverage: float) -> Array:
    """Return the indices of a sample of training rows that does not depend on row order."""
    row_indices = get_shuffled_indices(model.dataset, 0)[: _get_sample_size(coverage)]
    if model.embedding:
        is_unseen = model.embedding.get_holdout_members(row_indices) < 0
        if is_unseen.mean() > 0.75:  # These rows can use the whole embedding, which saves an index per member.
            return row_indices[is_unseen]
    return row_indices


def _compute_quantiles(ratios_by_k: Array, coverage: float) -> Array:
    """Return the lower and upper quantiles, shape (k_count, 2).

    The tails are equal, unless the prediction would then lie outside its interval.
    """
    row_count = ratios_by_k.shape[1]
    coverage = min(coverage, (row_count - 1) / (row_count + 1))
    quantiles = []
    for ratios in ratios_by_k:
        lower_tail = np.clip((1 - coverage) / 2, (ratios < 0).mean() - coverage, (ratios <= 0).mean())
        lower_tail = np.clip(lower_tail, 1 / (row_count + 1), row_count / (row_count + 1) - coverage)
        # A new value falls below the i-th of n with probability i / (n + 1), which is Weibull's plotting position.
        lower, upper = np.quantile(ratios, [lower_tail, lower_tail + coverage], method="weibull")
        quantiles.append((min(lower, 0), max(upper, 0)))
    return np.array(quantiles)


class _LocalEstimator:
    """Compute `_LocalStatistics` from an equal mixture of the k voters and the `neighbour_count` nearest rows."""

    def __init__(self, model: Model, ks: Sequence[int], neighbour_count: int) -> None:
        self._model = model
        self._ks = ks
        self._neighbour_count = neighbour_count
        target = model.dataset.target
        self._target_median = np.median(target)
        self._target_range = np.ptp(target) or 1.0
        squared_dataset = replace(model.dataset, target=self._normalize_targets(target) ** 2)
        self._squared_model = replace(model, dataset=squared_dataset)

    def _normalize_targets(self, targets: Array) -> Array:
        return (targets - self._target_median) / self._target_range

    def compute_statistics(
        self, queries: Dataset, context: ExecutionContext, excluded_indices: Array | None = None
    ) -> _LocalStatistics:
        task = self._model.task
        search_k = max(*self._ks, self._neighbour_count)
        predictions, means, mean_squares = np.empty((3, len(self._ks), len(queries)))
        distances = np.empty(len(queries))
        has_merged_entries = np.zeros(len(queries), bool)

        def record_moments(batch: NeighbourBatch) -> None:
            query_indices = batch.query_indices
            uniform_weights = vote.compute_vote_weights(batch, self._neighbour_count, "uniform")
            targets = self._normalize_targets(batch.payloads)
            distances[query_indices] = (np.where(uniform_weights > 0, batch.distances, 0) * uniform_weights).sum(axis=0)
            has_merged_entries[query_indices] = (batch.row_counts > 1).any(axis=0)
            for k_index, k in enumerate(self._ks):
                vote_weights = task.compute_vote_weights(batch, k)
                summed_weights = vote_weights + uniform_weights
                predictions[k_index, query_indices] = vote.compute_weighted_mean(batch, vote_weights)
                means[k_index, query_indices] = (summed_weights * targets).sum(axis=0) / 2
                mean_squares[k_index, query_indices] = (summed_weights * targets**2).sum(axis=0) / 2

        self._model.search(queries, search_k, record_moments, context, excluded_indices)

        # Tied rows arrive as one entry with their mean, which hides their variance. Their mean square recovers it.
        merged_indices = np.flatnonzero(has_merged_entries)

        def record_mean_squares(batch: NeighbourBatch) -> None:
            query_indices = merged_indices[batch.query_indices]
            uniform_weights = vote.compute_vote_weights(batch, self._neighbour_count, "uniform")
            for k_index, k in enumerate(self._ks):
                weights = (task.compute_vote_weights(batch, k) + uniform_weights) / 2
                mean_squares[k_index, query_indices] = vote.compute_weighted_mean(batch, weights)

        merged_exclusions = None if excluded_indices is None else excluded_indices[merged_indices]
        merged_queries = queries.take(merged_indices)
        self._squared_model.search(merged_queries, search_k, record_mean_squares, context, merged_exclusions)
        variances = np.maximum(mean_squares - means**2, 0)
        squared_biases = (means - self._normalize_targets(predictions)) ** 2
        spreads = np.sqrt(variances + squared_biases) * self._target_range
        return _LocalStatistics(predictions, spreads, np.broadcast_to(distances, predictions.shape))
