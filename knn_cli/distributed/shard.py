"""The functions that run on workers. A shard is one partition of a table, or several adjacent ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from knn_cli.io.arrow import release_memory
from knn_cli.loading.encoding import EncodedTable
from knn_cli.loading.training import (
    Partition,
    PartitionSummary,
    ReadingOptions,
    read_aligned_partition,
    read_reference_partition,
)
from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.dataset import Dataset, concatenate_datasets
from knn_cli.schema.plan import ColumnPlan
from knn_cli.schema.schema import Schema
from knn_cli.search.neighbour_list import NeighbourList
from knn_cli.search.results import NeighbourBatch
from knn_cli.utils.arrays import CACHE_ELEMENT_COUNT, Array, iterate_slices, reduce_columns, sample_indices, sort_unique
from knn_cli.utils.parallel import ExecutionContext

type RowFinder = Callable[[TrainingSet, Dataset], NeighbourList | None]

WORKER_CONTEXT = ExecutionContext(threads=1)  # Dask already runs one task on each of a worker's threads.


@dataclass(frozen=True)
class PartitionFile:
    path: Path  # absolute, since a worker has its own working directory
    display_name: str  # the path as the user would write it
    valid_row_indices: Array | None = None  # set once the invalid rows are known

    def select_rows(self, row_indices: Array) -> PartitionFile:
        """Return the file limited to `row_indices`, which index the rows that are currently selected."""
        if self.valid_row_indices is not None:
            row_indices = self.valid_row_indices[row_indices]
        return replace(self, valid_row_indices=row_indices)

    def read_partition(self, plan: ColumnPlan) -> Partition:
        partition = read_aligned_partition(self.path, plan, self.display_name)
        return partition if self.valid_row_indices is None else partition.select_rows(self.valid_row_indices)


@dataclass
class Shard:
    """The rows that a worker holds and, after the first search, their index."""

    dataset: Dataset
    encoded_tables: list[EncodedTable]  # one per partition; their rows have moved to `dataset`
    training_set: TrainingSet | None = None

    def get_training_set(self, template: TrainingSet) -> TrainingSet:
        """Return `template` with this shard's rows. It is cached until the settings or feature weights change."""
        training_set = self.training_set
        if (
            training_set is None
            or training_set.settings != template.settings
            or not np.array_equal(training_set.preprocessor.weights, template.preprocessor.weights)
        ):
            training_set = replace(template, dataset=self.dataset)
            self.training_set = training_set
        return training_set

    def __sizeof__(self) -> int:
        """Return the size of the arrays in bytes. Dask schedules a task on the worker with its largest input."""
        return sum(value.nbytes for value in vars(self.dataset).values() if isinstance(value, np.ndarray))


def read_column_plan(file: PartitionFile, source: str, options: ReadingOptions) -> ColumnPlan:
    return read_reference_partition(file.path, source, options, file.display_name).plan


def summarise_partition(file: PartitionFile, plan: ColumnPlan) -> PartitionSummary:
    return file.read_partition(plan).summarise_columns(WORKER_CONTEXT)


def load_shard(files: list[PartitionFile], plan: ColumnPlan, schema: Schema) -> Shard:
    """Return the encoded partitions. They are read again, so that no worker holds the text of all its partitions."""
    tables = [file.read_partition(plan).encode_rows(schema, WORKER_CONTEXT) for file in files]
    dataset = concatenate_datasets([table.dataset for table in tables])
    tables = [replace(table, dataset=table.dataset.take(np.arange(0))) for table in tables]
    release_memory()
    return Shard(dataset, tables)


def get_encoded_tables(shard: Shard) -> list[EncodedTable]:
    return shard.encoded_tables


def apply_to_dataset(shard: Shard, function: Callable[[Dataset], Any]) -> Any:
    return function(shard.dataset)


def sample_with_extremes(dataset: Dataset, fraction: float) -> Dataset:
    """Return `fraction` of the rows, plus the first row with each column's two smallest and two largest values."""
    sampled_indices = sample_indices(len(dataset), int(fraction * len(dataset)) + 1)
    selections = [sampled_indices]
    if fraction < 1 and dataset.numbers.size:
        row_slices = iterate_slices(len(dataset), CACHE_ELEMENT_COUNT // dataset.numbers.shape[1])
        for reducer in (np.fmin, np.fmax):
            extremes = np.array([reduce_columns(reducer, dataset.numbers[row_slice]) for row_slice in row_slices])
            for column, chunk_extremes in zip(dataset.numbers.T, extremes.T):
                # A chunk whose extreme is not among the top two of all chunks contains neither value.
                chunk_indices = np.flatnonzero(np.logical_or(*_mask_top_two(chunk_extremes, reducer)))
                ranges = [np.arange(row_slices[index].start, row_slices[index].stop) for index in chunk_indices]
                candidate_indices = np.concatenate(ranges or [sampled_indices])
                masks = _mask_top_two(column[candidate_indices], reducer)
                selections.append(candidate_indices[[mask.argmax() for mask in masks]])
    return dataset.take(sort_unique(np.concatenate(selections)))


def _mask_top_two(values: Array, reducer: np.ufunc) -> tuple[Array, Array]:
    """Return the masks of the most extreme value and of the next. They are equal if `values` is constant."""
    is_first = values == reducer.reduce(values)
    if is_first.all():
        return is_first, is_first
    return is_first, values == reducer.reduce(values[~is_first])


def has_missing_numbers(dataset: Dataset) -> bool:
    return bool(np.isnan(dataset.numbers.max(initial=0)))


def search_shard(
    shard: Shard,
    template: TrainingSet,
    row_offset: int,
    queries: Dataset,
    k: int,
    excluded_indices: Array | None,
    split_by_payload: bool,
) -> NeighbourList:
    """Return the shard's top k entries. Their row indices and `excluded_indices` (-1 for none) are table-wide."""
    training_set = shard.get_training_set(template)
    local_excluded_indices = None
    if excluded_indices is not None:
        is_local = (excluded_indices >= row_offset) & (excluded_indices < row_offset + len(training_set))
        if is_local.any():
            local_excluded_indices = np.where(is_local, excluded_indices - row_offset, -1)
    results: list[NeighbourList] = []

    def collect_batch(neighbours: NeighbourBatch) -> None:
        results.append(NeighbourList.from_batch(neighbours, k))

    index = training_set.get_index(split_by_payload)
    index.search_neighbours(queries, k, collect_batch, WORKER_CONTEXT, local_excluded_indices)
    entries = NeighbourList.merge_entries(results)
    return entries._replace(row_indices=entries.row_indices + row_offset)


def merge_shard_results(k: int, max_batch_size: int, *results: NeighbourList) -> list[NeighbourBatch]:
    batches = NeighbourList.merge_entries(results).iterate_batches(max_batch_size)
    return [neighbours.trim_entries(k) for neighbours in batches]


def search_replica(
    training_set: TrainingSet, queries: Dataset, k: int, excluded_indices: Array | None, split_by_payload: bool
) -> list[NeighbourBatch]:
    batches: list[NeighbourBatch] = []
    index = training_set.get_index(split_by_payload)
    index.search_neighbours(queries, k, batches.append, WORKER_CONTEXT, excluded_indices)
    return batches


def find_nearest_rows(training_set: TrainingSet, queries: Dataset, k: int, upcoming_query_count: int) -> NeighbourList:
    k = min(k, len(training_set))
    distances, row_indices = training_set.find_nearest_rows(queries, k, WORKER_CONTEXT, upcoming_query_count)
    return NeighbourList.from_matrices(distances, row_indices)


def find_rows_within(
    training_set: TrainingSet, queries: Dataset, radius: float, max_pair_count: int, upcoming_query_count: int
) -> NeighbourList | None:
    return training_set.find_rows_within(queries, radius, max_pair_count, WORKER_CONTEXT, upcoming_query_count)


def find_in_shard(
    shard: Shard, template: TrainingSet, row_offset: int, find_rows: RowFinder, queries: Dataset
) -> NeighbourList | None:
    """Return the result of `find_rows` on the shard, with table-wide row indices."""
    neighbours = find_rows(shard.get_training_set(template), queries)
    if neighbours is None:
        return None
    return neighbours._replace(row_indices=neighbours.row_indices + row_offset)
