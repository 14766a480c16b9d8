"""Impute a table, and format each imputed value like the other cells of its column."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from knn_cli.analysis.impute.date_fallback import refill_by_date
from knn_cli.analysis.impute.fill import DatasetImputer
from knn_cli.analysis.impute.parsed_table import ParsedTable
from knn_cli.errors import format_count
from knn_cli.io import arrow
from knn_cli.io.table import Table
from knn_cli.loading.sentinels import find_fillable_cells
from knn_cli.messages import Column, Joined, Message
from knn_cli.model.training_set import TrainingSet
from knn_cli.schema.columns.formatting import ColumnFormat
from knn_cli.schema.features.base import MISSING_CODE, Feature, StorageType
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext

# Returns the result of `add_ignored_dates`. It is called only if a row needs the dates.
type DatedTrainingSetGetter = Callable[[], TrainingSet | None]


class FilledCells(NamedTuple):
    row_indices: Array  # ascending indices into the table
    texts: arrow.StringArray


class FilledTable(NamedTuple):
    table: Table
    cells_by_column: dict[int, FilledCells]  # by column index; only columns with filled cells
    column_mean_count: int  # cells that were filled from the whole column rather than from neighbours


def impute_table(
    imputer: DatasetImputer,
    parsed_table: ParsedTable,
    get_dated_training_set: DatedTrainingSetGetter,
    context: ExecutionContext,
    rounds_floats: bool = True,
) -> FilledTable:
    """Return the text of each cell that can be filled, and warn about the others.

    Without `rounds_floats`, values for floating-point columns keep their full precision.
    """
    training_set = imputer.training_set
    schema = training_set.schema
    table = parsed_table.table
    dataset = parsed_table.dataset
    transform_context = parsed_table.transform_context
    imputation = imputer.impute_rows(dataset, context)
    if imputation.is_column_mean.any():
        dated_training_set = get_dated_training_set()
        if dated_training_set is not None:
            imputation = refill_by_date(imputation, parsed_table, training_set, dated_training_set, context)

    output_indices = np.searchsorted(table.line_numbers, dataset.line_numbers)
    data_indices = np.searchsorted(transform_context.table.line_numbers, dataset.line_numbers)
    cells_by_column: dict[int, FilledCells] = {}
    column_mean_count = 0
    unfilled_counts: list[tuple[Feature, int]] = []
    for feature_index, feature in enumerate(schema.features):
        row_indices = np.flatnonzero(_get_missing_mask(feature, dataset.get_values(schema, feature)))
        if not len(row_indices):
            continue
        values = imputation.dataset.get_values(schema, feature)[row_indices]
        if unfilled_count := int(_get_missing_mask(feature, values).sum()):
            unfilled_counts.append((feature, unfilled_count))
            continue
        column_indices = [transform_context.column_map[index] for index in feature.column_indices]
        is_exact = not rounds_floats and all(_is_floating(table.get_stored_column(index)) for index in column_indices)
        training_values = None if is_exact else training_set.dataset.get_values(schema, feature)
        column_formats = [
            ColumnFormat(transform_context.cells[index], parsed_table.decimal_mark) for index in feature.column_indices
        ]
        fillable_masks = find_fillable_cells(feature, transform_context.cells)
        text_columns = feature.format_cells(values, training_values, column_formats)
        for column_index, fillable_mask, texts in zip(column_indices, fillable_masks, text_columns):
            text_indices = np.flatnonzero(fillable_mask[data_indices[row_indices]])
            if len(text_indices):
                filled_indices = row_indices[text_indices]
                filled_texts = arrow.take_rows(texts, text_indices)
                cells_by_column[column_index] = FilledCells(output_indices[filled_indices], filled_texts)
                column_mean_count += int(imputation.is_column_mean[filled_indices, feature_index].sum())
    _warn_about_unfilled_cells(table, unfilled_counts, context)
    return FilledTable(table, dict(sorted(cells_by_column.items())), column_mean_count)


def _warn_about_unfilled_cells(
    table: Table, unfilled_counts: list[tuple[Feature, int]], context: ExecutionContext
) -> None:
    sparse_items: list[Message] = []
    dense_items: list[Message] = []
    for feature, count in unfilled_counts:
        items = sparse_items if feature.storage_type is StorageType.SPARSE else dense_items
        items.append(t"{count:,} in {Column(feature.name)}")
    for items, reason in ((sparse_items, "Text is measured, but not imputed"), (dense_items, "No donor has a value")):
        if items:
            context.warn(t"{table.source}: some cells stay missing ({Joined(items, 5)}). {reason}.")
    if len(table.empty_lines):
        count_text = format_count(len(table.empty_lines), "line")
        context.warn(f"{table.source}: left {count_text} of only separators unfilled.")


def _get_missing_mask(feature: Feature, values: Any) -> Array:
    """Return whether each row lacks any dimension of `feature`, shape (row_count,)."""
    if feature.storage_type is StorageType.SPARSE:
        return values.get_missing_mask()
    if feature.storage_type is StorageType.CODES:
        return values == MISSING_CODE
    return np.isnan(values).any(axis=tuple(range(1, values.ndim)))


def _is_floating(column: Any) -> bool:
    """Return True for an Arrow column of floats or of lists of floats."""
    value_type = column.type.value_type if arrow.is_list_array(column) else column.type
    return pa.types.is_floating(value_type)
