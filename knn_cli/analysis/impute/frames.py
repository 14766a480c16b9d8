"""Impute a pandas, Polars or Arrow frame, or a NumPy array of mixed values, and return the same type."""

from typing import Any

import numpy as np
import pyarrow as pa

from knn_cli.analysis.impute.date_fallback import add_ignored_dates
from knn_cli.analysis.impute.fill import DatasetImputer
from knn_cli.analysis.impute.parsed_table import ParsedTable
from knn_cli.analysis.impute.tables import FilledCells, impute_table
from knn_cli.errors import DataError
from knn_cli.io.cell_updates import cast_cells, replace_column_cells
from knn_cli.io.data_frames import table_from_frame
from knn_cli.io.options import FileOptions
from knn_cli.loading.queries import QueryReader
from knn_cli.loading.steps import TableRows
from knn_cli.model.training_set import TrainingSet
from knn_cli.schema.options import ColumnOptions
from knn_cli.utils.parallel import ExecutionContext


def fit_dated_training_set(
    frame: Any, training_set: TrainingSet, options: ColumnOptions, context: ExecutionContext
) -> TrainingSet | None:
    """Return the result of `add_ignored_dates` for the `frame` that `training_set` was fitted on."""
    table = table_from_frame(frame, "X")
    parsed_table = ParsedTable.from_training_rows(TableRows(table, table), training_set.schema, training_set.dataset)
    try:
        return add_ignored_dates(training_set, [parsed_table], options)
    except DataError as error:  # No row may ever need these dates, so the fit continues.
        context.warn(t"{error.message} Without that, a row with no other value gets the column mean.")
        return None


def impute_frame(
    frame: Any,
    training_set: TrainingSet,
    options: tuple[ColumnOptions, FileOptions],
    context: ExecutionContext,
    dated_training_set: TrainingSet | None = None,
) -> Any:
    """Return a copy of `frame` with its missing cells filled."""
    column_options, file_options = options
    reader = QueryReader(
        training_set.schema, training_set.preprocessor, file_options, (), context, column_options.feature_options
    )
    parsed_table = ParsedTable.from_query_table(table_from_frame(frame, "X"), reader)
    imputer = DatasetImputer(training_set)
    filled_table = impute_table(imputer, parsed_table, lambda: dated_training_set, context, rounds_floats=False)
    if isinstance(frame, np.ndarray):
        frame = frame.copy()
        fill_column = _fill_array_column
    elif hasattr(type(frame), "column_names"):  # Arrow tables are immutable.
        fill_column = _fill_arrow_column
    elif hasattr(frame, "iloc"):
        frame = frame.copy()
        fill_column = _fill_pandas_column
    else:
        frame = frame.clone()
        fill_column = _fill_polars_column
    for column_index, cells in filled_table.cells_by_column.items():
        frame = fill_column(frame, column_index, parsed_table.table.get_stored_column(column_index), cells)
    return frame


def _fill_array_column(frame: Any, column_index: int, arrow_column: Any, cells: FilledCells) -> Any:
    values = cast_cells(cells.texts, arrow_column.type).to_pylist()
    if frame.dtype.kind == "U":  # The fixed-width dtype may be too narrow for the new values.
        frame = frame.astype(np.result_type(frame, np.array(values, str)))
    frame[cells.row_indices, column_index] = np.fromiter(values, object)
    return frame


def _fill_arrow_column(frame: Any, column_index: int, arrow_column: Any, cells: FilledCells) -> Any:
    filled_column = replace_column_cells(arrow_column, cells.row_indices, cells.texts)
    field = frame.schema.field(column_index).with_type(filled_column.type)
    return frame.set_column(column_index, field, filled_column)


def _fill_polars_column(frame: Any, column_index: int, arrow_column: Any, cells: FilledCells) -> Any:
    series = frame.to_series(column_index)
    filled_column = replace_column_cells(arrow_column, cells.row_indices, cells.texts)
    filled_series = type(series)(series.name, filled_column)
    if filled_column.type == arrow_column.type:
        filled_series = filled_series.cast(series.dtype)
    frame.replace_column(column_index, filled_series)
    return frame


def _fill_pandas_column(frame: Any, column_index: int, arrow_column: Any, cells: FilledCells) -> Any:
    series = frame.iloc[:, column_index]
    typed_cells = cast_cells(cells.texts, arrow_column.type)
    values = np.fromiter(typed_cells.to_pylist(), object)
    if series.dtype == "category":
        # Matching by text also finds interval categories.
        categories_by_text = {str(category): category for category in series.cat.categories}
        values = np.fromiter((categories_by_text.get(str(value), value) for value in values), object)
        new_categories = [value for value in dict.fromkeys(values) if value not in series.cat.categories]
        series = series.cat.add_categories(new_categories)
    elif series.dtype.kind != "O" and pa.types.is_string(typed_cells.type):  # pandas infers float for an empty column.
        series = series.astype(object)
    if series.dtype != object:
        values = type(series)(values, dtype=series.dtype).array
    series = series.copy()
    series.array[cells.row_indices] = values
    frame.isetitem(column_index, series)
    return frame
