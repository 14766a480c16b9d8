"""Read the files of a partitioned table. The reference partition defines the header and columns for the others."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from knn_cli.errors import DataError, format_list
from knn_cli.io import archive
from knn_cli.io.options import FileOptions
from knn_cli.io.registry import list_partition_files, read_table
from knn_cli.io.schema_hints import SchemaHints
from knn_cli.io.sparse_cells import should_stay_sparse
from knn_cli.io.table import Table
from knn_cli.loading.invalid_rows import report_invalid_rows
from knn_cli.loading.steps import TableRows, read_rows
from knn_cli.messages import Hint, Message, Option
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.header import detect_partition_header, detect_training_header, drop_trailing_blank_columns
from knn_cli.schema.plan import ColumnPlan
from knn_cli.utils.parallel import ExecutionContext


def find_largest_file(paths: Sequence[Path]) -> Path:
    return max(paths, key=archive.get_file_size) if len(paths) > 1 else paths[0]


def read_reference_table(
    path: Path, source: str, file_options: FileOptions, display_name: str | None, hints: SchemaHints
) -> TableRows:
    """Read the reference partition. `source` is the file or directory that the user gave."""
    table = read_table(path, file_options, hints, display_name, Path(source))
    if table.first_column_number is not None and table.source != source:
        depth = len(Path(table.source).relative_to(source).parts)
        hints = _scan_column_numbers(path.parents[depth - 1], file_options, hints.is_sparse)
        table = read_table(path, file_options, hints, display_name, Path(source))
    missing_markers = MissingMarkers().apply_options(file_options.missing, file_options.not_missing)

    def find_header(raw_table: Table) -> Table:
        return drop_trailing_blank_columns(detect_training_header(raw_table, file_options.header, missing_markers))

    table_rows = read_rows(table, find_header)
    _reject_empty_table(table_rows.data)
    return table_rows


def read_aligned_table(path: Path, plan: ColumnPlan, display_name: str | None) -> TableRows:
    """Read another partition, with its columns in the order of the reference partition, which `plan` describes."""
    column_count = len(plan.names)
    first_number = plan.initial_schema.first_column_number
    dense_numbers = None if first_number is None else range(first_number, first_number + column_count - 1)
    hints = SchemaHints(
        column_maps={column_count: {}},
        column_numbers=plan.sparse_columns or dense_numbers,
        is_sparse=plan.sparse_columns is not None,
    )
    table = read_table(path, plan.file_options, hints, display_name, Path(plan.source))
    return read_rows(table, lambda raw_table: _align_columns(raw_table, plan))


def _reject_empty_table(table: Table) -> None:
    if len(table):
        return
    report_invalid_rows([table.invalid_rows], skip_bad_rows=False, context=ExecutionContext())
    hint: Message = ""
    if table.names and table.stores_numbers:
        hint = t" {table.no_table_hint}"
    elif table.names:
        hint = Hint(t" If its one row is data, give {Option('no-header')}.")
    raise DataError(t"{table.source}: there are no rows of data.{hint}")


def _scan_column_numbers(directory: Path, file_options: FileOptions, is_sparse: bool | None) -> SchemaHints:
    """Return hints with the column range of all LIBSVM partitions, since each names only its nonzero columns."""
    range_ends: list[int] = []
    row_count = 0
    nonzero_count = 0
    for path in list_partition_files(directory, file_options):
        table = read_table(path, file_options)
        if table.column_numbers:
            range_ends += [table.column_numbers[0], table.column_numbers[-1]]
            row_count += len(table)
            nonzero_count += table.sparse.matrix.nnz if table.matrix is None else int(np.count_nonzero(table.matrix))
    column_numbers = range(min(range_ends), max(range_ends) + 1)
    if is_sparse is None:
        is_sparse = should_stay_sparse(row_count, len(column_numbers), nonzero_count)
    return SchemaHints(column_numbers=column_numbers, is_sparse=is_sparse)


def _align_columns(table: Table, plan: ColumnPlan) -> Table:
    """Detect the partition's header, and return the partition with the columns of `plan`."""
    header = plan.header
    expected_count = len(plan.names)
    table = detect_partition_header(table, header, plan.missing_markers)
    if table.column_count > expected_count:
        table = drop_trailing_blank_columns(table)
    if table.names and header and table.names != header:
        if sorted(table.names) != sorted(header) or len(set(table.names)) < expected_count:
            raise DataError(
                f"{table.source}: has the columns {format_list(table.names)}; "
                f"other partitions have {format_list(header)}."
            )
        indices_by_name = {name: index for index, name in enumerate(table.names)}
        table = table.select_columns([indices_by_name[name] for name in header])
    if table.column_count != expected_count:
        raise DataError(
            f"{table.source}: has {table.column_count} columns, where other partitions have {expected_count}."
        )
    return table
