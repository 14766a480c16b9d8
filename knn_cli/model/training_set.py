"""Training rows that can be searched, locally or on a cluster. Nothing here needs a label."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from knn_cli.errors import DataError, UsageError, format_count
from knn_cli.loading import training_checks
from knn_cli.model.description import Description
from knn_cli.model.history import History, compute_fingerprint
from knn_cli.preprocessing.dataset import Dataset, assign_singleton_groups
from knn_cli.preprocessing.preprocessor import Preprocessor
from knn_cli.schema.schema import Schema
from knn_cli.search.distances import make_metric
from knn_cli.search.duplicates import Payload
from knn_cli.search.index import BatchCallback, NeighbourIndex
from knn_cli.search.methods import SearchMethod
from knn_cli.search.neighbour_list import NeighbourList
from knn_cli.search.results import NeighbourBatch
from knn_cli.settings import Settings
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.preprocessing.metric_learning.embedding import LearnedEmbedding

MAX_PARTIAL_VIEWS = 16  # Each cached view may hold an index.


class Searchable(ABC):
    """Training rows that can be searched for neighbours, whether they are in memory or on a cluster."""

    schema: Schema
    preprocessor: Preprocessor
    settings: Settings
    description: Description
    history: History

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def search(
        self,
        queries: Dataset,
        k: int,
        callback: BatchCallback,
        context: ExecutionContext,
        excluded_indices: Array | None = None,
        split_by_payload: bool = False,
    ) -> None:
        """Search as `NeighbourIndex.search_neighbours` does. With `split_by_payload`, no entry averages payloads."""

    @abstractmethod
    def find_nearest_rows(
        self, queries: Dataset, k: int, context: ExecutionContext, upcoming_query_count: int = 0
    ) -> tuple[Array, Array]:
        """Return distances and row indices, each of shape (query_count, k), as `NeighbourIndex.find_nearest` does."""

    @abstractmethod
    def find_rows_within(
        self,
        queries: Dataset,
        radius: float,
        max_pair_count: int,
        context: ExecutionContext,
        upcoming_query_count: int = 0,
    ) -> NeighbourList | None:
        """Return the rows within `radius` of each query, as `NeighbourIndex.find_within_radius` does."""

    @abstractmethod
    def take_rows(self, row_indices: Array) -> Dataset: ...

    @abstractmethod
    def get_all_rows(self) -> Dataset:
        """Return all rows, as leave-one-out queries. Their features may have stayed on the workers."""

    @abstractmethod
    def compute_row_hashes(self) -> Array:
        """Return a uint64 hash of each row's features."""

    @abstractmethod
    def map_rows(self, function: Callable[[Dataset], Array]) -> Array:
        """Return `function`'s value for each row. It runs where the rows are stored, so it must be picklable."""

    @abstractmethod
    def with_weights(self, weights: Array) -> Self:
        """Return the same rows with these feature weights, of shape (feature_count,)."""

    @abstractmethod
    def with_settings(self, settings: Settings) -> Self: ...

    def with_zero_weights(self, names: frozenset[str]) -> Self:
        """Return the same rows with a weight of 0 for the named features."""
        keep_mask = [feature.name not in names for feature in self.schema.features]
        return self.with_weights(self.preprocessor.weights * keep_mask)

    def get_partial_view(self, omitted_features: frozenset[str], context: ExecutionContext) -> Self:
        """Return the training set with the distance that applies to a query without `omitted_features`."""
        if not omitted_features:
            return self
        views = self._partial_views
        if omitted_features not in views:
            if len(views) >= MAX_PARTIAL_VIEWS:
                views.clear()
            views[omitted_features] = self._create_partial_view(omitted_features, context)
        return views[omitted_features] or self

    def _create_partial_view(self, omitted_features: frozenset[str], context: ExecutionContext) -> Self | None:
        """Return None if `self` serves unchanged. Imputing an omitted feature would let it choose the neighbours."""
        return None if self.embedding else self.with_zero_weights(omitted_features)

    @cached_property
    def _partial_views(self) -> dict[frozenset[str], Any]:
        return {}

    def validate_settings(self) -> None:
        """Raise any error that the first search would."""
        self.check_k(self.settings.k)
        self.check_metric()

    def check_metric(self) -> None:
        """Raise an error if the metric does not support the features."""
        if self.settings.metric != "learned":
            make_metric(self.preprocessor, self.settings)

    @property
    def embedding(self) -> LearnedEmbedding | None:
        """The fitted embedding, if the metric is the learned one."""
        return self.preprocessor.embedding if self.settings.metric == "learned" else None

    @property
    def fit_steps(self) -> tuple[str, ...]:
        """The steps that fit the model to its training labels, in order."""
        steps = set(self.history.fit_steps)
        if self.settings.metric == "learned":
            steps.add("learn")
        return tuple(step for step in ("tune", "learn", "condense") if step in steps)

    def with_fitted_embedding(self, context: ExecutionContext) -> Self:
        """Return the training set with an embedding, if the metric is the learned one. Only a `Model` can fit one."""
        if self.settings.metric == "learned" and not self.embedding:
            raise UsageError(
                "The learned metric needs a label to learn from, and rows that are not partitioned on a cluster."
            )
        return self

    @property
    def min_voter_count(self) -> int:
        """The number of rows that remain when the largest group, or else one row, is excluded."""
        return len(self) - 1

    def check_k(self, k: int, excludes_rows: bool = False) -> None:
        """Raise DataError if fewer than `k` rows can vote."""
        voter_count = self.min_voter_count if excludes_rows else len(self)
        if k > voter_count:
            excluded_count = len(self) - voter_count
            detail = f" ({len(self):,}, less {excluded_count:,} left out)" if excluded_count else ""
            raise DataError(
                f"k is {k:,}, and only {format_count(voter_count, 'row')} can vote{detail}. Give a smaller k."
            )

    def find_neighbours(
        self, queries: Dataset, k: int, context: ExecutionContext, excluded_indices: Array | None = None
    ) -> NeighbourList:
        """Return the entries that vote on each query, including ties, each with a single payload value."""
        results: list[NeighbourList] = []

        def collect_batch(neighbours: NeighbourBatch) -> None:
            results.append(NeighbourList.merge_entries([NeighbourList.from_batch(neighbours, k)]))

        self.search(queries, k, collect_batch, context, excluded_indices, split_by_payload=True)
        return NeighbourList.merge_entries(results)


@dataclass(frozen=True)
class TrainingSet(Searchable):
    """Rows in memory, with their preprocessor, the settings and, after the first search, an index."""

    dataset: Dataset
    schema: Schema
    preprocessor: Preprocessor
    settings: Settings
    description: Description = field(default_factory=Description)
    history: History = field(default_factory=History)
    search_method: SearchMethod | None = None  # overrides the automatic selection, for tests and benchmarks
    # The schema and dataset as they are saved, if a missing marker that was added later masks some of their cells.
    unmasked_data: tuple[Schema, Dataset] | None = None

    def __post_init__(self) -> None:
        if self.settings.is_location_only != self.schema.is_location_only:
            settings = replace(self.settings, is_location_only=self.schema.is_location_only)
            object.__setattr__(self, "settings", settings)

    @classmethod
    def fit(
        cls, schema: Schema, dataset: Dataset, settings: Settings, context: ExecutionContext, **field_values: Any
    ) -> Self:
        """Fit the preprocessor to `dataset`, and emit the warnings about its rows. `field_values` set other fields."""
        dataset = assign_singleton_groups(dataset)
        preprocessor = Preprocessor.fit(schema, dataset)
        marker_warnings = training_checks.detect_undeclared_markers(dataset, schema, preprocessor.statistics)
        leakage_warnings = training_checks.detect_label_leakage(dataset, schema)
        for warning in (*marker_warnings, *leakage_warnings):
            context.warn(warning)
        return cls(dataset, schema, preprocessor, settings, **field_values)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getstate__(self) -> dict[str, object]:
        """Return the fields, without the caches."""
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    @cached_property
    def _indexes(self) -> dict[bool, NeighbourIndex]:
        """The indexes built so far, by whether they average payloads."""
        return {}

    def create_payload(self) -> Payload:
        """Return the values that the search returns with each row. Without a label, they are all equal."""
        return Payload(np.zeros(len(self), np.int8))

    def get_index(self, split_by_payload: bool = False, context: ExecutionContext | None = None) -> NeighbourIndex:
        """Return the index, which is built on first use."""
        payload = self.create_payload()
        is_averaged = payload.is_averaged and not split_by_payload
        if is_averaged not in self._indexes:
            metric = make_metric(self.preprocessor, self.settings, context)
            payload = payload._replace(is_averaged=is_averaged)
            self._indexes[is_averaged] = NeighbourIndex(self.dataset, metric, payload, self.search_method)
        return self._indexes[is_averaged]

    def search(
        self,
        queries: Dataset,
        k: int,
        callback: BatchCallback,
        context: ExecutionContext,
        excluded_indices: Array | None = None,
        split_by_payload: bool = False,
    ) -> None:
        self.check_k(k, excluded_indices is not None)
        if len(queries):
            self.get_index(split_by_payload, context).search_neighbours(queries, k, callback, context, excluded_indices)

    def find_nearest_rows(
        self, queries: Dataset, k: int, context: ExecutionContext, upcoming_query_count: int = 0
    ) -> tuple[Array, Array]:
        return self.get_index(context=context).find_nearest(queries, k, context, upcoming_query_count)

    def find_rows_within(
        self,
        queries: Dataset,
        radius: float,
        max_pair_count: int,
        context: ExecutionContext,
        upcoming_query_count: int = 0,
    ) -> NeighbourList | None:
        index = self.get_index(context=context)
        return index.find_within_radius(queries, radius, max_pair_count, context, upcoming_query_count)

    def take_rows(self, row_indices: Array) -> Dataset:
        return self.dataset.take(row_indices)

    def get_all_rows(self) -> Dataset:
        return self.dataset

    def compute_row_hashes(self) -> Array:
        return self.dataset.compute_hashes()

    def map_rows(self, function: Callable[[Dataset], Array]) -> Array:
        return function(self.dataset)

    @property
    def min_voter_count(self) -> int:
        max_group_size = 1 if self.dataset.groups is None else int(np.bincount(self.dataset.groups).max())
        return len(self) - max_group_size

    def with_weights(self, weights: Array) -> Self:
        """Return the same rows with these feature weights. Changing them discards the embedding."""
        embedding = self.preprocessor.embedding if np.array_equal(weights, self.preprocessor.weights) else None
        return replace(self, preprocessor=replace(self.preprocessor, weights=weights.copy(), embedding=embedding))

    def with_embedding(self, embedding: LearnedEmbedding | None) -> Self:
        return replace(self, preprocessor=replace(self.preprocessor, embedding=embedding))

    def select_rows(self, selection: Array) -> Self:
        """Return the rows that an index array or a mask selects, with the preprocessing that was fitted to all rows."""
        embedding = self.preprocessor.embedding
        if embedding is not None:
            embedding = embedding.select_rows(np.arange(len(self))[selection])
        preprocessor = replace(self.preprocessor, embedding=embedding)
        return replace(self, dataset=self.dataset.take(selection), preprocessor=preprocessor)

    def refit_on(self, dataset: Dataset) -> Self:
        """Return a training set of `dataset` with a refitted preprocessor, and the same settings and feature weights.

        It has no embedding until `with_fitted_embedding` is called.
        """
        preprocessor = Preprocessor.fit(self.schema, dataset, self.preprocessor.weights)
        return replace(self, dataset=dataset, preprocessor=preprocessor)

    def with_settings(self, settings: Settings) -> Self:
        return replace(self, settings=settings)

    @property
    def fingerprints(self) -> tuple[str, ...]:
        """The fingerprint of each table that the rows came from."""
        return self.history.fingerprints or (compute_fingerprint(self.dataset, self.schema),)
