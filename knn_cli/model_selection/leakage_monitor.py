"""Warn once when `predict` is given training rows, which vote for themselves."""

from functools import cached_property

import numpy as np

from knn_cli.messages import Command
from knn_cli.model.predictor import Predictor
from knn_cli.model.vote import Predictions
from knn_cli.model_selection.row_lookup import RoundingTolerance, compare_rows
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.utils.arrays import Array, iterate_slices
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.model_selection.leakage import TrainingRowMatcher

LEAKAGE_WARNING = (
    t"The input contains training rows. Each votes for itself, so its prediction is optimistic. "
    t"For an unbiased score, run {Command('evaluate')}."
)
CHUNK_CELLS = 1 << 18


class LeakageMonitor:
    """Compare each query with its vote's nearest neighbour, so new rows need no hash index and no second search."""

    def __init__(self, model: Predictor, context: ExecutionContext) -> None:
        self._model = model
        self._context = context
        self._tolerance = RoundingTolerance.from_schema(model.schema)
        self._is_active = True
        self._query_count = 0
        self._match_count = 0
        self._total_chance_count = 0.0
        self._matched_indices: list[Array] = []

    @cached_property
    def _row_matcher(self) -> TrainingRowMatcher:
        return TrainingRowMatcher(self._model)

    def predict(self, queries: Dataset, with_probabilities: bool) -> Predictions:
        """Return the model's predictions, and check the queries."""
        model = self._model
        nearest_indices = np.empty(len(queries), np.intp)
        (predictions,) = model.predict_for_each_k(
            queries, [model.settings.k], self._context, None, with_probabilities, nearest_indices
        )
        self._query_count += len(queries)
        rows_per_chunk = CHUNK_CELLS // len(model.schema.feature_index_by_dimension)
        for row_slice in iterate_slices(len(queries), rows_per_chunk):
            if self._is_active:
                self._check_queries(queries.take(row_slice), nearest_indices[row_slice])
        return predictions

    def check_whole_input(self) -> None:
        """Test the whole input, for tables whose rows are not specific enough to be recognized one by one."""
        if not self._is_active or not self._match_count:
            return
        mean_chance_count = self._total_chance_count / self._match_count
        matched_indices = np.concatenate(self._matched_indices)
        if self._row_matcher.has_excess_matches(matched_indices, self._query_count, mean_chance_count):
            self._context.warn(LEAKAGE_WARNING)

    def _check_queries(self, queries: Dataset, nearest_indices: Array) -> None:
        is_equal = compare_rows(self._model.take_rows(nearest_indices), queries, self._tolerance)
        if not is_equal.any():
            return
        row_indices = nearest_indices[is_equal]
        chance_counts = self._row_matcher.estimate_chance_matches(queries.take(is_equal), row_indices)
        if self._row_matcher.is_specific(row_indices, chance_counts).any():
            self._is_active = False
            self._context.warn(LEAKAGE_WARNING)
            return
        self._matched_indices.append(row_indices)
        self._match_count += len(row_indices)
        self._total_chance_count += float(chance_counts.sum())
        # More matches than this are repeats of common rows. Stopping bounds the cost of an endless stream.
        self._is_active = self._match_count <= 2 * len(self._model)
