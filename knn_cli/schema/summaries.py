"""Summarise the columns of a table for schema inference, each in as much detail as its role requires."""

from dataclasses import replace

import numpy as np

from knn_cli.io import arrow
from knn_cli.io.table import Table
from knn_cli.schema.columns.cells import ColumnCells, TableCells
from knn_cli.schema.columns.summary import ColumnSummary, summarise_column
from knn_cli.schema.features import location
from knn_cli.schema.identifiers import is_identifier_name, normalize_name
from knn_cli.schema.label import LABEL_NAMES
from knn_cli.schema.plan import ColumnPlan
from knn_cli.schema.postcodes import is_postcode_name
from knn_cli.utils.parallel import ExecutionContext

MIN_PARALLEL_ROW_COUNT = 4_000  # Shorter columns spend their time in Python code, which holds the GIL.
COORDINATE_LIMITS = (90, 180)  # degrees of latitude and longitude


def summarise_table(
    table: Table, cells: TableCells, plan: ColumnPlan, context: ExecutionContext
) -> list[ColumnSummary | None]:
    """Return a summary of each column, or None for one that needs no inference: an ignored or matrix column."""
    infers_class_label = plan.needs_label_inference and not plan.regress
    matrix_column_count = table.matrix_column_count
    excluded_columns = {*plan.ignored_columns, plan.group_column, plan.time_column}
    label_candidates = (index for index in range(table.column_count) if index not in excluded_columns)
    last_candidate = max(label_candidates, default=None)

    def needs_all_values(index: int) -> bool:
        name = plan.names[index]
        return (
            (index in plan.requested_types and not plan.requested_types[index].has_numeric_cells)
            or index == plan.group_column
            or (index in plan.label_columns and not plan.regress)
            or (plan.header is not None and is_identifier_name(plan.header[index]))
            or (infers_class_label and name.casefold() in LABEL_NAMES)
            or is_postcode_name(name)
            or cells[index].may_be_integer_dates
            or _exceeds_coordinate_range(name, cells[index])
        )

    def build_summary(index: int) -> ColumnSummary | None:
        has_role = index in plan.requested_types or index in plan.label_columns or index == plan.group_column
        is_unread = index in plan.ignored_columns and index != plan.time_column
        if is_unread or (index < matrix_column_count and not has_role):
            return None
        is_stored_as_numbers = table.stores_numbers and cells[index].plain_numbers is not None
        summary = summarise_column(
            cells[index],
            table.get_declared_type(index, is_stored_as_numbers),
            list_all_values=needs_all_values(index),
            list_all_integers=infers_class_label and index == last_candidate,
            decimal_mark=plan.file_options.decimal,
        )
        if index not in table.exact_columns and index not in table.category_orders:
            return summary
        category_order = table.category_orders.get(index, ())
        return replace(summary, has_declared_categories=index in table.exact_columns, category_order=category_order)

    if len(table) <= MIN_PARALLEL_ROW_COUNT or table.matrix is not None:
        context = context.with_single_thread()
    return context.map_batched(build_summary, range(table.column_count))


def _exceeds_coordinate_range(name: str, column: ColumnCells) -> bool:
    """Return True if a column named like a coordinate may be out of range. `LocationFeature` then needs every value."""
    words = normalize_name(name)
    limits = [limit for pattern, limit in zip(location.NAME_PATTERNS, COORDINATE_LIMITS) if pattern.search(words)]
    if not limits or arrow.is_list_array(column.cells):
        return False
    return column.plain_numbers is None or bool((np.abs(column.plain_numbers) > min(limits)).any())
