"""Convert a data frame, or a matrix of mixed values, to a `Table`."""

from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from knn_cli.io import arrow
from knn_cli.io.arrow_conversion import get_index_columns, get_stored_columns, remove_enum_order, table_from_arrow
from knn_cli.io.table import Table

MISSING_VALUE_TEXTS = ("None", "<NA>", "NaT", "nan")


def table_from_frame(frame: Any, source: str) -> Table:
    """Return a 2-D NumPy array, or a pandas, Polars or Arrow table, as a `Table` whose line numbers start at 1."""
    names = None
    if isinstance(frame, np.ndarray):
        columns = [_convert_to_arrow(values) for values in frame.T]
    elif hasattr(frame, "iloc"):  # pandas
        columns = [_convert_to_arrow(values) for _, values in frame.items()]
        if list(frame.columns) != list(range(len(columns))):
            names = tuple(map(str, frame.columns))
    elif hasattr(frame, "get_columns"):  # Polars
        columns = [_convert_polars_series(series) for series in frame.get_columns()]
        names = tuple(frame.columns)
    else:
        frame = pa.table(frame)
        frame = frame.drop_columns(get_index_columns(frame.schema))
        columns = get_stored_columns(frame)
        names = tuple(frame.column_names)
    line_numbers = np.arange(1, len(frame) + 1)
    # A string dtype implies no feature type: one "?" makes pandas store a numeric column as text.
    return table_from_arrow(columns, names, line_numbers, source, "data frame", text_is_category=False)


def _convert_polars_series(series: Any) -> Any:
    if str(series.dtype) in ("Object", "Int128", "UInt128"):  # Arrow has no such types.
        return _convert_to_arrow(series.to_list())
    return remove_enum_order(series.to_arrow())


def _convert_to_arrow(values: Any) -> Any:
    """Return a typed Arrow array, or strings if no Arrow type represents `values` exactly."""
    with suppress(pa.ArrowException, OverflowError, TypeError):  # The column may mix numbers and text.
        column = pa.array(values, from_pandas=True)
        if isinstance(column.type, pa.UuidType | pa.FixedShapeTensorType):
            return column
        is_dictionary = pa.types.is_dictionary(column.type)
        value_type = column.type.value_type if is_dictionary else column.type
        # pandas's intervals and periods are identified by their text.
        is_extension = isinstance(value_type, pa.BaseExtensionType)
        # Arrow drops the time of any value that follows a plain date.
        drops_times = value_type == pa.date32() and _has_datetimes(values)
        if not is_extension and not drops_times:
            return column
        if is_dictionary and column.type.ordered:  # such as the result of `pandas.cut`
            return pa.array(values.cat.rename_categories(str), from_pandas=True)
    return arrow.from_strings([value if isinstance(value, str) else _format_value(value) for value in values])


def _has_datetimes(dates: Any) -> bool:
    has_python_objects = str(getattr(dates, "dtype", "object")) == "object"
    return has_python_objects and any(issubclass(value_type, datetime) for value_type in set(map(type, dates)))


def _format_value(value: Any) -> str:
    text = str(value)
    return "" if text in MISSING_VALUE_TEXTS else text
