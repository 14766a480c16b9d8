"""Distribute a search by training row, for a directory of partitions."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from distributed import Future

from knn_cli.distributed import shard
from knn_cli.distributed.base import MAX_CELLS_PER_TASK, MAX_QUERIES_PER_TASK, DistributedSearchable
from knn_cli.distributed.connection import Cluster
from knn_cli.distributed.loading import RemotePartitionSet
from knn_cli.distributed.statistics import DistributedStatistics
from knn_cli.errors import DataError
from knn_cli.loading.training import encode_partitions
from knn_cli.messages import Column, Option
from knn_cli.model.description import find_description
from knn_cli.model.factory import DEFAULT_UNLABELLED_K, RunOptions
from knn_cli.model.history import History
from knn_cli.model.predictor import Model, Predictor
from knn_cli.model.training_set import Searchable, TrainingSet
from knn_cli.preprocessing.dataset import Dataset, concatenate_datasets
from knn_cli.preprocessing.statistics import StatisticKey, Statistics
from knn_cli.schema.schema import Schema
from knn_cli.search.index import BatchCallback
from knn_cli.search.neighbour_list import NeighbourList
from knn_cli.settings import Settings
from knn_cli.utils.arrays import Array, iterate_slices
from knn_cli.utils.parallel import ExecutionContext

MAX_SAMPLE_ROWS = 20_000


class _QueryChunk(NamedTuple):
    """The queries of one task."""

    shard_index: int | None  # the shard whose rows are the queries, or None if the client sends them
    row_slice: slice  # into that shard, or into the client's queries
    query_offset: int  # the first query's index among all queries


class ShardedTrainingSet(DistributedSearchable):
    """Workers read the partitions and hold them as shards. Every shard searches every query; the results are merged."""

    _class_on_workers: ClassVar[type[TrainingSet]] = TrainingSet

    def __init__(self, directory: Path, paths: list[Path], options: RunOptions, cluster: Cluster) -> None:
        self.cluster = cluster
        self.history = History()
        partitions = RemotePartitionSet(directory, paths, options.with_column_titles(directory).read_options, cluster)
        self.schema = encode_partitions(partitions, partitions.plan, options.context)[0]
        _reject_sparse_features(self.schema, directory)
        self._shards = list(partitions.row_counts_by_shard)
        self._row_offsets = np.cumsum([0, *partitions.row_counts_by_shard.values()])  # shape (shard_count + 1,)
        self.description = find_description(directory, self.schema, options.description_path)

        sample = self._fit_sample(options)
        Searchable.with_fitted_embedding(sample, options.context)  # This rejects the learned metric.
        empty_dataset = sample.dataset.take(np.arange(0))
        statistics = DistributedStatistics(empty_dataset, self._map_shards)
        self.preprocessor = replace(sample.preprocessor, statistics=statistics)
        self._max_batch_size = sample.create_payload().max_batch_size
        self._template = replace(sample, dataset=empty_dataset)
        self._apply_settings(sample.settings)

    def _apply_settings(self, settings: Settings) -> None:
        """Set `settings`, and send the workers a template with the statistics that those require."""
        self.settings = settings
        self.check_metric()

        # Workers receive only the statistics that are needed. Queries are imputed before they are sent.
        statistics = self.preprocessor.statistics
        statistics.get_statistic(StatisticKey.EXTREMES)
        if any(self._map_shards(shard.has_missing_numbers)):
            statistics.get_statistic(StatisticKey.MEDIAN)
        worker_statistics = Statistics(self._template.dataset, statistics.cache)
        worker_preprocessor = replace(self.preprocessor, statistics=worker_statistics)
        self._template = replace(self._template, preprocessor=worker_preprocessor, settings=settings)
        self._template_future = self.cluster.broadcast(self._template)

    def with_settings(self, settings: Settings) -> Self:
        """Return the same shards with `settings`, whose `regress` must be unchanged."""
        variant = copy(self)
        for cached_name in ("task", "_partial_views"):
            vars(variant).pop(cached_name, None)
        variant._apply_settings(settings)
        return variant

    def _fit_sample(self, options: RunOptions) -> TrainingSet:
        """Return a training set of sampled rows. It emits the data warnings, so it includes each column's extremes."""
        sample_size = min(MAX_SAMPLE_ROWS, MAX_CELLS_PER_TASK // len(self.schema.feature_index_by_dimension))
        samples = self._map_shards(partial(shard.sample_with_extremes, fraction=sample_size / len(self)))
        defaults: dict[str, Any] = {} if options.needs_label else {"k": min(DEFAULT_UNLABELLED_K, len(self))}
        settings = Settings(**defaults | options.settings)
        return self._class_on_workers.fit(self.schema, concatenate_datasets(samples), settings, options.context)

    def with_weights(self, weights: Array) -> Self:
        weighted = copy(self)
        weighted.preprocessor = replace(self.preprocessor, weights=weights)
        weighted._template_future = self.cluster.broadcast(self._template.with_weights(weights))
        return weighted

    def __len__(self) -> int:
        return int(self._row_offsets[-1])

    @property
    def _shard_count(self) -> int:
        return len(self._shards)

    def _send_queries(self, queries: Dataset) -> Future:
        return self.cluster.broadcast(replace(queries, numbers=self.preprocessor.impute_missing(queries.numbers)))

    def _map_shards(self, function: Callable[[Dataset], Any]) -> list[Any]:
        return self.cluster.map(shard.apply_to_dataset, self._shards, function)

    def _submit_to_shards(
        self, function: Callable[..., Any], workers: list[str | None], *arguments: Any
    ) -> list[Future]:
        """Submit `function(shard, template, row_offset, *arguments)` for each shard, preferably on its worker."""
        return [
            self.cluster.submit(function, future, self._template_future, offset, *arguments, preferred_worker=worker)
            for future, offset, worker in zip(self._shards, self._row_offsets.tolist(), workers)
        ]

    def _split_queries(self, queries: Dataset, k: int) -> list[_QueryChunk]:
        task_size = min(MAX_QUERIES_PER_TASK, self._get_max_query_count(k))
        if queries.has_features:
            row_slices = iterate_slices(len(queries), task_size)
            return [_QueryChunk(None, row_slice, row_slice.start) for row_slice in row_slices]
        return [
            _QueryChunk(shard_index, row_slice, int(self._row_offsets[shard_index] + row_slice.start))
            for shard_index, row_count in enumerate(np.diff(self._row_offsets))
            for row_slice in iterate_slices(row_count, task_size)
        ]

    def search(
        self,
        queries: Dataset,
        k: int,
        callback: BatchCallback,
        context: ExecutionContext,
        excluded_indices: Array | None = None,
        split_by_payload: bool = False,
    ) -> None:
        """Queries without features stand for the training rows, which are sent directly between workers."""
        self.check_k(k, excluded_indices is not None)
        chunks = self._split_queries(queries, k)
        workers = self.cluster.locate_futures(self._shards)

        def submit_search(chunk: _QueryChunk) -> Future:
            if chunk.shard_index is None:
                queries_future = self._send_queries(queries.take(chunk.row_slice))
            else:
                queries_future = self._submit_take(chunk.shard_index, chunk.row_slice)
            query_count = chunk.row_slice.stop - chunk.row_slice.start
            exclusions = None if excluded_indices is None else excluded_indices[chunk.query_offset :][:query_count]
            futures = self._submit_to_shards(
                shard.search_shard, workers, queries_future, k, exclusions, split_by_payload
            )
            return self.cluster.submit(shard.merge_shard_results, k, self._max_batch_size, *futures)

        self._deliver_batches(map(submit_search, chunks), [chunk.query_offset for chunk in chunks], callback)

    def _run_on_workers(self, find_rows: shard.RowFinder, queries: Dataset) -> NeighbourList | None:
        queries_future = self._send_queries(queries)
        workers = self.cluster.locate_futures(self._shards)
        futures = self._submit_to_shards(shard.find_in_shard, workers, find_rows, queries_future)
        results = [self.cluster.wait_for_result(future) for future in futures]
        return NeighbourList.merge_rows(results) if all(results) else None

    def _submit_take(self, shard_index: int, row_indices: Array | slice) -> Future:
        take_rows = partial(Dataset.take, row_indices=row_indices)
        return self.cluster.submit(shard.apply_to_dataset, self._shards[shard_index], take_rows)

    def take_rows(self, row_indices: Array) -> Dataset:
        shard_indices = np.searchsorted(self._row_offsets, row_indices, "right") - 1
        futures = [
            self._submit_take(index, row_indices[shard_indices == index] - self._row_offsets[index])
            for index in range(self._shard_count)
        ]
        dataset = concatenate_datasets([self.cluster.wait_for_result(future) for future in futures])
        return dataset.take(np.argsort(np.argsort(shard_indices, kind="stable")))

    def get_all_rows(self) -> Dataset:
        return concatenate_datasets(self._map_shards(Dataset.without_features))

    def compute_row_hashes(self) -> Array:
        return self.map_rows(Dataset.compute_hashes)

    def map_rows(self, function: Callable[[Dataset], Array]) -> Array:
        return np.concatenate(self._map_shards(function))


class ShardedModel(ShardedTrainingSet, Predictor):
    _class_on_workers = Model


def _reject_sparse_features(schema: Schema, directory: Path) -> None:
    if schema.sparse_features:
        feature = schema.sparse_features[0]
        raise DataError(
            t"{directory}: column {Column(feature.name)} is {feature.type_name}, which a partitioned table cannot have "
            t"on a cluster. Exclude it with {Option('ignore')}, or train a model and use that."
        )
