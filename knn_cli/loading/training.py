"""Read training data: summarise each partition, infer one schema, and encode each partition with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from knn_cli.errors import DataError
from knn_cli.io.arrow import release_memory
from knn_cli.io.options import FileOptions
from knn_cli.io.registry import list_partition_files
from knn_cli.io.schema_hints import SchemaHints
from knn_cli.io.stream import get_source_name
from knn_cli.io.table import InvalidRows
from knn_cli.loading.automatic_time import assign_automatic_time
from knn_cli.loading.encoding import EncodedTable, create_transform_context, encode_table
from knn_cli.loading.invalid_rows import report_invalid_rows
from knn_cli.loading.label_file import join_labels, reject_directory
from knn_cli.loading.partitions import find_largest_file, read_aligned_table, read_reference_table
from knn_cli.loading.sentinels import mark_isolated_origins, sample_locations
from knn_cli.loading.steps import TableRows
from knn_cli.loading.two_pass import encode_valid_rows
from knn_cli.messages import Hint, Message, Option
from knn_cli.preprocessing.dataset import Dataset, concatenate_datasets
from knn_cli.schema.columns.cells import TableCells
from knn_cli.schema.columns.selectors import find_column, make_column_names
from knn_cli.schema.columns.summary import ColumnSummary, merge_summaries
from knn_cli.schema.inference import infer_schema
from knn_cli.schema.label import LABEL_NAMES
from knn_cli.schema.options import ColumnOptions
from knn_cli.schema.plan import ColumnPlan, LabelRole, create_column_plan
from knn_cli.schema.schema import Schema
from knn_cli.schema.summaries import summarise_table
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.loading.ignored_dates import parse_ignored_dates


@dataclass(frozen=True)
class ReadingOptions:
    """All options that affect how training data is read."""

    column_options: ColumnOptions
    file_options: FileOptions
    is_regression: bool = False
    label_path: Path | None = None  # a separate file of labels
    force_dense: bool = False  # True if each column must be a feature, however sparse the table is
    needs_label: bool = True  # if False, an evident label is only displayed
    needs_times: bool = False  # if True, an ignored date column may be the automatic time column

    @property
    def needs_dense_columns(self) -> bool:
        """True if an option refers to individual columns, which a sparse feature does not have."""
        options = self.column_options
        selectors = [options.ignore, options.use, options.group, options.time, options.id, options.show]
        selectors += [options.features, options.saved_display_columns]
        selects_columns = any(selectors) or any(options.feature_options.values())
        selects_label = options.label not in (None, "label")
        return self.force_dense or selects_columns or selects_label or bool(self.file_options.missing)


class PartitionSummary(NamedTuple):
    """The result of the first pass over a partition."""

    column_summaries: list[ColumnSummary | None]
    warnings: tuple[Message, ...]
    invalid_rows: InvalidRows | None
    cell_count: int


class Partition:
    """One file of the training table. Its cells are parsed once, for both the summary and the encoding."""

    def __init__(self, table_rows: TableRows, plan: ColumnPlan) -> None:
        self.table_with_totals = table_rows.with_totals
        self.table = table_rows.data
        self.plan = plan
        self.cells = TableCells(self.table, plan.missing_markers)

    def summarise_columns(self, context: ExecutionContext) -> PartitionSummary:
        table = self.table
        column_summaries = summarise_table(table, self.cells, self.plan, context)
        return PartitionSummary(column_summaries, table.warnings, table.invalid_rows, len(table) * table.column_count)

    def encode_rows(self, schema: Schema, context: ExecutionContext) -> EncodedTable:
        identity_map = {index: index for index in range(self.table.column_count)}
        transform_context = replace(
            create_transform_context(self.table, schema, identity_map),
            cells=self.cells.with_missing_markers(schema.missing_markers),
            is_training=True,
        )
        encoded_table = encode_table(transform_context, schema, needs_label=True, context=context)
        return replace(encoded_table, location_samples=sample_locations(schema, encoded_table.dataset))

    def select_rows(self, row_indices: Array) -> Partition:
        """Return a partition of these rows, without the warnings and invalid rows, which were already reported."""
        table = replace(self.table.take_rows(row_indices), warnings=(), invalid_rows=None)
        return Partition(TableRows(self.table_with_totals, table), self.plan)


class PartitionSet(Protocol):
    """The partitions of a table, in this process or on a cluster's workers. Each list has an entry per partition."""

    def summarise_columns(self) -> list[PartitionSummary]: ...

    def encode_rows(self, schema: Schema, /) -> list[EncodedTable]: ...

    def keep_rows(self, row_indices: list[Array], /) -> None:
        """Restrict each partition to these of its rows."""


@dataclass
class LocalPartitionSet:
    partitions: list[Partition]
    context: ExecutionContext

    def summarise_columns(self) -> list[PartitionSummary]:
        return [partition.summarise_columns(self.context) for partition in self.partitions]

    def encode_rows(self, schema: Schema) -> list[EncodedTable]:
        return [partition.encode_rows(schema, self.context) for partition in self.partitions]

    def keep_rows(self, row_indices: list[Array]) -> None:
        self.partitions = [partition.select_rows(indices) for partition, indices in zip(self.partitions, row_indices)]


def read_training_data(path: Path, options: ReadingOptions, context: ExecutionContext) -> tuple[Schema, Dataset]:
    """Return the inferred schema and the encoded rows of a file or a directory."""
    source = get_source_name(path)
    if options.label_path:
        reject_directory(path, Option("labels"))
    with context.track_progress(f"Reading {source}", None):
        schema, dataset = encode_local_partitions(read_partitions(path, source, options), context, options.needs_times)
    release_memory()
    return schema, dataset


def read_partitions(path: Path, source: str, options: ReadingOptions) -> list[Partition]:
    """Read each file of the table at `path`, which messages call `source`. The partitions share one plan."""
    partition_paths = list_partition_files(path, options.file_options)
    reference_path = find_largest_file(partition_paths)
    reference = read_reference_partition(reference_path, source, options, source if reference_path == path else None)
    return [
        reference if partition_path == reference_path else read_aligned_partition(partition_path, reference.plan)
        for partition_path in partition_paths
    ]


def read_reference_partition(
    path: Path, source: str, options: ReadingOptions, display_name: str | None = None
) -> Partition:
    """Read the partition that defines the header and the column plan for the others."""
    column_options = options.column_options
    file_options = options.file_options
    is_sparse = False if options.needs_dense_columns else None
    hints = SchemaHints(is_sparse=is_sparse, label_is_optional=not options.needs_label)
    table_with_totals, table = read_reference_table(path, source, file_options, display_name, hints)
    join_column = None
    if options.label_path:
        names = column_options.titles.attach_to(make_column_names(table.names, table.column_count))
        id_column = None if column_options.id is None else find_column(column_options.id, names, Option("id"))
        table, join_column = join_labels(table, options.label_path, file_options, id_column)

    label_role: LabelRole = "predicted" if options.needs_label else "shown"
    plan = create_column_plan(table, column_options, file_options, options.is_regression, label_role)
    if join_column is not None:
        plan = _exclude_join_column(plan, join_column)
    has_label_name = any(name.casefold() in LABEL_NAMES for name in plan.names)
    if plan.needs_label_inference and not has_label_name and not table.has_column_order:
        raise DataError(
            t"{source}: the objects' keys come in different orders, so none is last. Give {Option('label')}."
        )
    return Partition(TableRows(table_with_totals, table), replace(plan, source=source))


def read_aligned_partition(path: Path, plan: ColumnPlan, display_name: str | None = None) -> Partition:
    return Partition(read_aligned_table(path, plan, display_name), plan)


def encode_partitions(
    partitions: PartitionSet, plan: ColumnPlan, context: ExecutionContext
) -> tuple[Schema, list[EncodedTable]]:
    """Return one schema inferred from all partitions, and each partition encoded with it."""
    skip_bad_rows = plan.file_options.skip_bad_rows

    def infer_and_encode(pass_context: ExecutionContext) -> tuple[Schema, list[EncodedTable]]:
        summaries = partitions.summarise_columns()
        for summary in summaries:
            for warning in summary.warnings:
                context.warn(warning)
        try:
            schema = infer_schema(plan, merge_partition_summaries(summaries), pass_context)
            encoded_tables = partitions.encode_rows(schema)
        except DataError:  # A row with the wrong column count is the likelier cause, and has the clearer message.
            report_invalid_rows([summary.invalid_rows for summary in summaries], skip_bad_rows, context)
            raise
        schema, has_sentinels = mark_isolated_origins(schema, [table.location_samples for table in encoded_tables])
        if has_sentinels:
            encoded_tables = partitions.encode_rows(schema)
        # Of the warnings with one key, that of the earliest partition is emitted.
        warnings = {key: warning for table in reversed(encoded_tables) for key, warning in table.warnings.items()}
        for warning in warnings.values():
            pass_context.warn(warning)
        return schema, encoded_tables

    schema, encoded_tables = encode_valid_rows(
        infer_and_encode, partitions.keep_rows, plan.source, skip_bad_rows, context
    )
    if not any(table.row_count for table in encoded_tables):
        hint = Hint(t" Name another column with {Option('label')}.")
        raise DataError(t"{plan.source}: no row has a label.{hint}")
    return schema, encoded_tables


def encode_local_partitions(
    partitions: list[Partition], context: ExecutionContext, needs_times: bool = False
) -> tuple[Schema, Dataset]:
    """Return the inferred schema and the rows of all partitions. `needs_times` is as in `ReadingOptions`."""
    plan = partitions[0].plan
    partition_set = LocalPartitionSet(partitions, context)
    schema, encoded_tables = encode_partitions(partition_set, plan, context)
    dataset = concatenate_datasets([table.dataset for table in encoded_tables])
    if not needs_times or schema.is_temporal or not (schema.ignored_columns or plan.requested_types):
        return assign_automatic_time(schema, dataset)
    partition_cells = [partition.cells for partition in partition_set.partitions]
    keep_mask = np.concatenate([table.keep_mask for table in encoded_tables])
    date_columns = parse_ignored_dates(partition_cells, schema, plan, context)
    return assign_automatic_time(schema, dataset, [(feature, values[keep_mask]) for feature, values in date_columns])


def merge_partition_summaries(summaries: Sequence[PartitionSummary]) -> list[ColumnSummary | None]:
    """Return each column's summary over all partitions, or None for a column that needs no inference."""
    merged_summaries = []
    for column_summaries in zip(*(summary.column_summaries for summary in summaries)):
        present_summaries = [summary for summary in column_summaries if summary]
        merged_summaries.append(merge_summaries(present_summaries) if present_summaries else None)
    return merged_summaries


def _exclude_join_column(plan: ColumnPlan, column_index: int) -> ColumnPlan:
    """Return `plan` with the join key of a label file ignored, whatever its name, unless an option gives it a role."""
    assigned_columns = {
        *plan.used_columns,
        *plan.requested_types,
        *plan.ignored_columns,
        *plan.label_columns,
        plan.group_column,
        plan.time_column,
    }
    if column_index in assigned_columns:
        return plan
    schema = plan.initial_schema
    if schema.id_column is None:
        schema = replace(schema, id_column=column_index)
    return replace(plan, ignored_columns=plan.ignored_columns | {column_index}, initial_schema=schema)
