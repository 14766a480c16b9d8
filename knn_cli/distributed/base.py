"""The parts of a distributed search that replicated and sharded training sets share."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from distributed import Future

from knn_cli.distributed import shard
from knn_cli.distributed.connection import Cluster
from knn_cli.model.training_set import Searchable
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.search.index import BatchCallback
from knn_cli.search.neighbour_list import NeighbourList
from knn_cli.utils.arrays import Array, find_run_starts, iterate_slices
from knn_cli.utils.parallel import ExecutionContext

MAX_QUERIES_PER_TASK = 50_000
MAX_CELLS_PER_TASK = 1 << 21  # limits both a task's query cells and the entries of one merge


class DistributedSearchable(Searchable):
    """Training rows that a cluster's workers search."""

    cluster: Cluster

    @abstractmethod
    def _run_on_workers(self, find_rows: shard.RowFinder, queries: Dataset) -> NeighbourList | None:
        """Return the combined results of `find_rows` on the workers, or None if any of them is None."""

    @property
    @abstractmethod
    def _shard_count(self) -> int:
        """The number of partial results that each query gets."""

    def _get_max_query_count(self, k: int) -> int:
        """Return the number of queries at which a task reaches MAX_CELLS_PER_TASK."""
        return MAX_CELLS_PER_TASK // max(k * self._shard_count, len(self.schema.feature_index_by_dimension))

    def _deliver_batches(self, futures: Iterable[Future], query_offsets: list[int], callback: BatchCallback) -> None:
        """Pass each future's batches to `callback`, with their query indices shifted by that future's offset."""
        max_pending = 2 * len(self.cluster.get_workers())
        results = self.cluster.iterate_results(futures, "Searching", len(query_offsets), max_pending=max_pending)
        for batches, query_offset in zip(results, query_offsets, strict=True):
            for neighbours in batches:
                callback(replace(neighbours, query_indices=neighbours.query_indices + query_offset))

    def find_nearest_rows(
        self, queries: Dataset, k: int, context: ExecutionContext, upcoming_query_count: int = 0
    ) -> tuple[Array, Array]:
        distances = np.empty((len(queries), k))
        row_indices = np.empty((len(queries), k), np.intp)
        for query_slice in iterate_slices(len(queries), self._get_max_query_count(k)):
            remaining_count = upcoming_query_count + len(queries) - query_slice.stop
            find_rows = partial(shard.find_nearest_rows, k=k, upcoming_query_count=remaining_count)
            neighbours = self._run_on_workers(find_rows, queries.take(query_slice))
            assert neighbours is not None
            top_k_indices = find_run_starts(neighbours.query_indices)[:, None] + np.arange(k)
            distances[query_slice] = neighbours.distances[top_k_indices]
            row_indices[query_slice] = neighbours.row_indices[top_k_indices]
        return distances, row_indices

    def find_rows_within(
        self,
        queries: Dataset,
        radius: float,
        max_pair_count: int,
        context: ExecutionContext,
        upcoming_query_count: int = 0,
    ) -> NeighbourList | None:
        find_rows = partial(
            shard.find_rows_within,
            radius=radius,
            max_pair_count=max_pair_count if len(queries) == 1 else max_pair_count // self._shard_count,
            upcoming_query_count=upcoming_query_count,
        )
        return self._run_on_workers(find_rows, queries)
