"""Distribute a search by query, for training rows that are in one file."""

import math
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import cycle
from typing import ClassVar

from distributed import Future

from knn_cli.distributed import shard
from knn_cli.distributed.base import MAX_QUERIES_PER_TASK, DistributedSearchable
from knn_cli.distributed.connection import Cluster
from knn_cli.model.predictor import Model
from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.search.index import BatchCallback
from knn_cli.search.neighbour_list import NeighbourList
from knn_cli.utils.arrays import Array, iterate_slices
from knn_cli.utils.parallel import ExecutionContext


@dataclass(frozen=True)
class ReplicatedTrainingSet(DistributedSearchable, TrainingSet):
    """Every worker receives the whole training set, once, and a slice of the queries."""

    cluster: Cluster = field(kw_only=True)
    _class_on_workers: ClassVar[type[TrainingSet]] = TrainingSet

    @cached_property
    def _replica_future(self) -> Future:
        field_values = {entry.name: getattr(self, entry.name) for entry in fields(self._class_on_workers)}
        return self.cluster.broadcast(self._class_on_workers(**field_values))

    @property
    def _shard_count(self) -> int:
        return 1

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
        workers = self.cluster.get_workers()
        task_size = min(MAX_QUERIES_PER_TASK, self._get_max_query_count(k), math.ceil(len(queries) / len(workers)))
        query_slices = iterate_slices(len(queries), task_size)

        def submit_search(query_slice: slice, worker: str) -> Future:
            return self.cluster.submit(
                shard.search_replica,
                self._replica_future,
                queries.take(query_slice),
                k,
                None if excluded_indices is None else excluded_indices[query_slice],
                split_by_payload,
                preferred_worker=worker,
            )

        futures = map(submit_search, query_slices, cycle(workers))
        self._deliver_batches(futures, [query_slice.start for query_slice in query_slices], callback)

    def _run_on_workers(self, find_rows: shard.RowFinder, queries: Dataset) -> NeighbourList | None:
        workers = self.cluster.get_workers()
        query_slices = iterate_slices(len(queries), math.ceil(len(queries) / len(workers)))
        futures = [
            self.cluster.submit(find_rows, self._replica_future, queries.take(query_slice), preferred_worker=worker)
            for query_slice, worker in zip(query_slices, workers)
        ]
        results: list[NeighbourList] = [self.cluster.wait_for_result(future) for future in futures]
        if not all(results):
            return None
        results = [result.offset_queries(query_slice.start) for result, query_slice in zip(results, query_slices)]
        return NeighbourList.concatenate_queries(results, len(queries))


@dataclass(frozen=True)
class ReplicatedModel(ReplicatedTrainingSet, Model):
    _class_on_workers = Model
