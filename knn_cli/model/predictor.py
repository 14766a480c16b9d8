"""A model is a training set with a task: its rows vote on a label."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from knn_cli.errors import DataError
from knn_cli.model.classification import Classification
from knn_cli.model.regression import Regression
from knn_cli.model.task import Task
from knn_cli.model.training_set import Searchable, TrainingSet
from knn_cli.model.vote import Predictions, concatenate_predictions
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.schema.features.base import StorageType
from knn_cli.schema.features.category import CategoryFeature
from knn_cli.search.duplicates import Payload
from knn_cli.search.results import NeighbourBatch
from knn_cli.settings import Settings
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.model.partial_queries import PartialQuerySelector
lazy from knn_cli.preprocessing.metric_learning.fitting import fit_embedding


class QueryRoute(NamedTuple):
    """The queries of a batch that one model predicts."""

    model: Predictor
    omitted_features: frozenset[str]  # the features that these partial queries lack; empty for complete queries
    query_indices: Array  # into the batch
    queries: Dataset

    def limit_ks(self, ks: Sequence[int], settings: Settings) -> Sequence[int]:
        """Return `ks`, which were requested under `settings`, limited to the k of a plain vote with other weights."""
        if self.model.settings.weights == settings.weights:
            return ks
        return [min(k, self.model.settings.k) for k in ks]


class Predictor(Searchable):
    """Labelled training rows, which can predict queries, whether they are in memory or on a cluster."""

    @cached_property
    def task(self) -> Task:
        label = self.schema.label
        assert label is not None
        task_class = Regression if label.storage_type is StorageType.NUMBERS else Classification
        return task_class(label, self.settings, self.get_class_sizes() if self.settings.balance else None)

    @property
    def original_class_sizes(self) -> Array:
        """Each class's row count in all the data that was read, including rows that were dropped since."""
        label = self.schema.label
        return np.array(label.vocabulary.category_sizes if isinstance(label, CategoryFeature) else [])

    def get_class_sizes(self) -> Array:
        """Return each class's training row count, shape (class_count,)."""
        return self.original_class_sizes

    def validate_settings(self) -> None:
        super().validate_settings()
        _ = self.task.threshold  # This raises DataError if the threshold's label is not a class.

    def route_queries(self, queries: Dataset, context: ExecutionContext) -> Iterator[QueryRoute]:
        """Yield each subset of the queries with the model that predicts it. Only partial queries get another model."""
        model = self.get_partial_view(queries.omitted_features, context)
        yield QueryRoute(model, queries.omitted_features, np.arange(len(queries)), queries)

    def predict_for_each_k(
        self,
        queries: Dataset,
        ks: Sequence[int],
        context: ExecutionContext,
        excluded_indices: Array | None = None,
        with_probabilities: bool = False,
        nearest_out: Array | None = None,
    ) -> list[Predictions]:
        """Return the predictions for each k.

        `excluded_indices` has the row that each query must not match, or -1. `nearest_out` receives the index of each
        query's nearest row. Both have shape (query_count,).
        """
        predictions_by_route = []
        query_indices = []
        for route in self.route_queries(queries, context):
            route_ks = route.limit_ks(ks, self.settings)
            if route.queries is queries:
                return route.model.compute_votes(
                    queries, route_ks, context, excluded_indices, with_probabilities, nearest_out
                )
            route_exclusions = None if excluded_indices is None else excluded_indices[route.query_indices]
            nearest_indices = np.empty(len(route.query_indices), np.intp)
            predictions_by_k = route.model.compute_votes(
                route.queries, route_ks, context, route_exclusions, with_probabilities, nearest_indices
            )
            if nearest_out is not None:
                nearest_out[route.query_indices] = nearest_indices
            predictions_by_route.append(predictions_by_k)
            query_indices.append(route.query_indices)
        order = np.argsort(np.concatenate(query_indices))
        return [concatenate_predictions(batches, order) for batches in zip(*predictions_by_route)]

    def compute_votes(
        self,
        queries: Dataset,
        ks: Sequence[int],
        context: ExecutionContext,
        excluded_indices: Array | None = None,
        with_probabilities: bool = False,
        nearest_out: Array | None = None,
    ) -> list[Predictions]:
        """Return the predictions for each k from one search, as `predict_for_each_k` does but without routing."""
        (predictions_by_k,) = self._vote_for_each_task(
            [self.task], queries, ks, context, excluded_indices, with_probabilities, nearest_out
        )
        return predictions_by_k

    def _vote_for_each_task(
        self,
        tasks: Sequence[Task],
        queries: Dataset,
        ks: Sequence[int],
        context: ExecutionContext,
        excluded_indices: Array | None,
        with_probabilities: bool,
        nearest_out: Array | None = None,
    ) -> list[list[Predictions]]:
        """Return predictions by task and k from one search. The tasks differ from `self.task` only in weighting."""
        class_count = len(self.task.classes) if with_probabilities else 0

        def allocate_predictions() -> Predictions:
            probabilities = np.empty((len(queries), class_count)) if class_count else None
            return Predictions(np.empty(len(queries), self.task.target_dtype), probabilities)

        results = [[allocate_predictions() for _ in ks] for _ in tasks]

        def count_votes(neighbours: NeighbourBatch) -> None:
            if nearest_out is not None:
                nearest_out[neighbours.query_indices] = neighbours.row_indices[0]
            for task, task_results in zip(tasks, results):
                for result, predictions in zip(task_results, task.predict_for_each_k(neighbours, ks)):
                    result.values[neighbours.query_indices] = predictions.values
                    if result.probabilities is not None:
                        result.probabilities[neighbours.query_indices] = predictions.probabilities

        self.search(queries, max(ks), count_votes, context, excluded_indices)
        return results

    def predict(
        self,
        queries: Dataset,
        context: ExecutionContext,
        excluded_indices: Array | None = None,
        with_probabilities: bool = False,
    ) -> Predictions:
        return self.predict_for_each_k(queries, [self.settings.k], context, excluded_indices, with_probabilities)[0]

    def compute_disagreement(
        self, dataset: Dataset, ks: Sequence[int], context: ExecutionContext, excluded_indices: Array | None
    ) -> tuple[Array, Array]:
        """Return the predictions at the first k, and `Task.compute_disagreement` with shape (len(ks), row_count)."""
        y_pred = np.empty(len(dataset), dataset.target.dtype)
        disagreement = np.empty((len(ks), len(dataset)))

        def score_batch(neighbours: NeighbourBatch) -> None:
            y_true = dataset.target[neighbours.query_indices]
            vote_weights_by_k = [self.task.compute_vote_weights(neighbours, k) for k in ks]
            y_pred[neighbours.query_indices] = self.task.aggregate_votes(neighbours, vote_weights_by_k[0]).values
            disagreement[:, neighbours.query_indices] = [
                self.task.compute_disagreement(neighbours, vote_weights, y_true) for vote_weights in vote_weights_by_k
            ]

        self.search(dataset, max(ks), score_batch, context, excluded_indices)
        return y_pred, disagreement


@dataclass(frozen=True)
class Model(TrainingSet, Predictor):
    """A labelled training set in memory."""

    label_type: str | None = None  # the NumPy dtype of the labels, if they came from the Python API
    frozen_class_sizes: Array | None = None  # the class sizes before `select_rows` dropped rows

    def get_class_sizes(self) -> Array:
        """Rows that condensing dropped still count, since the rest were selected to reproduce the vote of all."""
        if self.frozen_class_sizes is not None:
            return self.frozen_class_sizes
        if self.history.is_condensed:
            return self.original_class_sizes
        return np.bincount(self.dataset.target, minlength=len(self.schema.classes))

    def select_rows(self, selection: Array) -> Self:
        class_sizes = self.get_class_sizes() if self.schema.classes else None
        return replace(super().select_rows(selection), frozen_class_sizes=class_sizes)

    def refit_on(self, dataset: Dataset) -> Self:
        return replace(super().refit_on(dataset), frozen_class_sizes=None)

    def create_payload(self) -> Payload:
        return self.task.create_payload(self.dataset.target)

    def split_by_holdout_member(self, row_indices: Array) -> list[tuple[Model, Array]]:
        """Return `row_indices` divided among models whose embedding was fitted without those rows' labels."""
        embedding = self.embedding
        if embedding is None:
            return [(self, row_indices)]
        holdout_members = embedding.get_holdout_members(row_indices)
        splits: list[tuple[Model, Array]] = []
        for member_index in range(-1, embedding.member_count):
            held_out_indices = row_indices[holdout_members == member_index]
            if len(held_out_indices):
                model = self if member_index < 0 else self.with_embedding(embedding.get_member(member_index))
                splits.append((model, held_out_indices))
        return splits

    @property
    def _has_plain_fallback(self) -> bool:
        return self.embedding is not None and self.embedding.has_plain_fallback

    def route_queries(self, queries: Dataset, context: ExecutionContext) -> Iterator[QueryRoute]:
        """With a learned metric, a row with mostly missing cells is a partial query too."""
        if not self._has_plain_fallback or queries.omitted_features:
            yield from super().route_queries(queries, context)
            return
        is_missing = self.preprocessor.find_missing_features(queries)
        is_partial = self._partial_query_selector.find_partial_rows(is_missing)
        if not is_partial.any():
            yield from super().route_queries(queries, context)
            return
        ordinary_indices = np.flatnonzero(~is_partial)
        if len(ordinary_indices):
            yield QueryRoute(self, frozenset(), ordinary_indices, queries.take(ordinary_indices))
        partial_indices = np.flatnonzero(is_partial)
        patterns, pattern_indices = np.unique(is_missing[partial_indices], axis=0, return_inverse=True)
        for pattern_index, pattern in enumerate(patterns):
            omitted_features = frozenset(feature.name for feature in compress(self.schema.features, pattern))
            query_indices = partial_indices[pattern_indices == pattern_index]
            model = self.get_partial_view(omitted_features, context)
            yield QueryRoute(model, omitted_features, query_indices, queries.take(query_indices))

    def _create_partial_view(self, omitted_features: frozenset[str], context: ExecutionContext) -> Self | None:
        if not self._has_plain_fallback:
            return super()._create_partial_view(omitted_features, context)
        settings = self._partial_query_selector.select_plain_settings(omitted_features, context)
        return None if settings is None else self.with_settings(settings).with_zero_weights(omitted_features)

    @cached_property
    def _partial_query_selector(self) -> PartialQuerySelector:
        return PartialQuerySelector(self)

    def with_fitted_embedding(self, context: ExecutionContext) -> Self:
        if self.settings.metric != "learned" or self.embedding:
            return self
        if self.history.is_condensed:
            raise DataError("A condensed model holds too few of its rows to learn a distance. Learn it from the data.")
        return self.with_embedding(fit_embedding(self.preprocessor, self.dataset, self.settings.seed, context))

    def with_settings(self, settings: Settings) -> Self:
        """Return the model with `settings`. Changing `regress` converts the label and discards the embedding."""
        if settings.regress == self.settings.regress:
            return replace(self, settings=settings)
        label, target = self.task.convert_to_other_task(self.dataset.target)
        return replace(
            self.with_embedding(None),
            dataset=replace(self.dataset, target=target),
            schema=replace(self.schema, label=label),
            settings=settings,
            unmasked_data=None,
            frozen_class_sizes=None,
        )


def cast_labels(names: Sequence[str], label_type: str | None) -> Array:
    """Return class names as an array of dtype `label_type`, or of strings if it is None."""
    try:
        dtype = np.dtype(label_type or str)
        if dtype.kind == "b":
            return np.isin(np.char.lower(names), ("true", "1"))
        if dtype.kind == "m":  # The names are in seconds.
            ticks_per_second = np.timedelta64(1, "s") / np.array(1, dtype)
            return np.round(np.array(names, float) * ticks_per_second).astype(dtype)
        return np.array(names, dtype.kind if dtype.kind in "US" else dtype)
    except TypeError, ValueError, OverflowError, SyntaxError:
        raise DataError(f"The model's labels are not of its stated type, {label_type}.") from None
