"""Read the partitions of a table on the workers, which keep the rows."""

import math
from pathlib import Path

import numpy as np
from distributed import Future

from knn_cli.distributed import shard
from knn_cli.distributed.connection import Cluster
from knn_cli.loading.encoding import EncodedTable
from knn_cli.loading.label_file import reject_directory
from knn_cli.loading.partitions import find_largest_file
from knn_cli.loading.training import PartitionSummary, ReadingOptions
from knn_cli.messages import Option
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array
from knn_cli.utils.segments import find_run_slices

MAX_CELLS_PER_SHARD = 1 << 24  # approximate, and only for a shard of several partitions


class RemotePartitionSet:
    """A `PartitionSet` whose partitions are read on a cluster."""

    def __init__(self, directory: Path, paths: list[Path], options: ReadingOptions, cluster: Cluster) -> None:
        if options.label_path:
            reject_directory(directory, Option("labels"))
        self._cluster = cluster
        self._files = [shard.PartitionFile(path.absolute(), str(path)) for path in paths]
        reference_file = self._files[paths.index(find_largest_file(paths))]
        plan_future = cluster.submit(shard.read_column_plan, reference_file, str(directory), options)
        self.plan = cluster.wait_for_result(plan_future)
        self._plan_future = cluster.broadcast(self.plan)
        self._cell_counts: list[int] = []  # per partition
        self.row_counts_by_shard: dict[Future, int] = {}  # in row order, without empty shards

    def summarise_columns(self) -> list[PartitionSummary]:
        summaries = self._cluster.map(shard.summarise_partition, self._files, self._plan_future, title="Reading")
        self._cell_counts = [summary.cell_count for summary in summaries]
        return summaries

    def encode_rows(self, schema: Schema) -> list[EncodedTable]:
        """Return each partition's result with an empty dataset, since the rows stay on the workers."""
        cluster = self._cluster
        workers = cluster.get_workers()
        schema_future = cluster.broadcast(schema)
        shards = []
        for shard_index, partition_slice in enumerate(_group_partitions(np.array(self._cell_counts), len(workers))):
            files = self._files[partition_slice]
            worker = workers[shard_index % len(workers)]
            future = cluster.submit(shard.load_shard, files, self._plan_future, schema_future, preferred_worker=worker)
            shards.append(future)
        tables_by_shard = cluster.map(shard.get_encoded_tables, shards, title="Loading")
        row_counts = (sum(table.row_count for table in tables) for tables in tables_by_shard)
        self.row_counts_by_shard = {future: row_count for future, row_count in zip(shards, row_counts) if row_count}
        return [table for tables in tables_by_shard for table in tables]

    def keep_rows(self, row_indices: list[Array]) -> None:
        self._files = [file.select_rows(indices) for file, indices in zip(self._files, row_indices)]


def _group_partitions(cell_counts: Array, worker_count: int) -> list[slice]:
    """Return a slice of adjacent partitions for each shard, with similar sizes and as many shards for each worker.

    One index over several partitions prunes better than one index for each.
    """
    total_cell_count = int(cell_counts.sum()) + 1
    shard_count = worker_count * math.ceil(total_cell_count / (worker_count * MAX_CELLS_PER_SHARD))
    midpoints = np.cumsum(cell_counts) - cell_counts / 2
    return find_run_slices(midpoints // (total_cell_count / shard_count))
