"""Convert typed Arrow columns, from Parquet, Feather, JSON or a data frame, to a `Table`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_cli.errors import DataError
from knn_cli.io import arrow, stream
from knn_cli.io.extension_types import decode_extension, get_plain_type, restore_extension_type
from knn_cli.io.source import Source
from knn_cli.io.table import Cells, DeclaredType, LazyColumn, Table, check_column_limit
from knn_cli.messages import Column, Hint, Option, shorten
from knn_cli.utils.arrays import Array

UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
BYTES_PER_CELL = 20  # A cell is stored twice: as it was read, and in the feature matrix.
TICKS_PER_SECOND = frozendict(s=1, ms=1e3, us=1e6, ns=1e9)
NUMERIC_TYPE_PREDICATES = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration)
STRING_TYPES = (pa.string(), pa.large_string(), pa.string_view())


def table_from_arrow(
    arrow_columns: list[Any],
    names: tuple[str, ...] | None,
    line_numbers: Array,
    source: str,
    format_name: str,
    text_is_category: bool,
) -> Table:
    """Return a table of lazily converted columns. With `text_is_category`, string columns are declared categorical."""
    check_column_limit(len(arrow_columns), source)
    columns: list[Cells | LazyColumn] = []
    declared_types: dict[int, DeclaredType] = {}
    category_orders: dict[int, tuple[str, ...]] = {}
    for column_index, column in enumerate(arrow_columns):
        name = names[column_index] if names else str(column_index + 1)
        columns.append(LazyColumn(convert_string_storage(column), partial(_convert_to_cells, name=name, source=source)))
        if declared_type := _get_declared_type(get_plain_type(column.type), text_is_category):
            declared_types[column_index] = declared_type
        if _is_ordered(column.type):
            category_orders[column_index] = _get_category_order(column)
    return Table(source, columns, line_numbers, format_name, names, declared_types, category_orders=category_orders)


def _get_declared_type(data_type: pa.DataType, text_is_category: bool) -> DeclaredType | None:
    if any(predicate(data_type) for predicate in NUMERIC_TYPE_PREDICATES):
        return "number"
    if isinstance(data_type, arrow.LIST_TYPES):
        return "vector"
    if pa.types.is_time(data_type):
        return "time"
    if data_type not in (pa.bool_(), pa.null()) and (text_is_category or data_type not in STRING_TYPES):
        return "category"
    return None


def _is_ordered(data_type: pa.DataType) -> bool:
    return pa.types.is_dictionary(data_type) and data_type.ordered


def convert_string_storage(column: Any) -> Any:
    """Return string views, and strings of over 2 GB, as `large_string`, which `take` and the writers support."""
    data_type = column.type
    is_large = data_type == pa.string() and column.get_total_buffer_size() > arrow.MAX_STRING_BYTES
    new_type = pa.large_string() if is_large else _replace_string_views(data_type)
    return column if new_type == data_type else column.cast(new_type)


def _replace_string_views(data_type: pa.DataType) -> pa.DataType:
    """Polars stores strings as views, also in a categorical's dictionary and in a list."""
    if pa.types.is_dictionary(data_type):
        return pa.dictionary(data_type.index_type, _replace_string_views(data_type.value_type), data_type.ordered)
    if pa.types.is_large_list(data_type):
        return pa.large_list(data_type.value_field.with_type(_replace_string_views(data_type.value_type)))
    return pa.large_string() if data_type == pa.string_view() else data_type


def _get_category_order(column: Any) -> tuple[str, ...]:
    """Return the trimmed values of an ordered dictionary column, or () if it has fewer than two."""
    dictionaries = (chunk.dictionary for chunk in arrow.get_chunks(column))
    largest_dictionary: Any = max(dictionaries, key=len, default=[])
    if len(largest_dictionary) < 2:
        return ()
    try:
        texts = _convert_to_text(largest_dictionary).to_pylist()
    except pa.ArrowException:  # Values without a text form are an error only if the column is used.
        return ()
    return tuple(dict.fromkeys(text.strip() for text in texts))


def get_stored_columns(table: Any) -> list[Any]:
    """Return the columns of an Arrow table, corrected by the field metadata that Polars and pandas write."""
    columns = []
    for column, field in zip(table.columns, table.schema):
        is_enum = any(key.startswith(b"_PL_ENUM") for key in field.metadata or ())
        columns.append(remove_enum_order(column) if is_enum else restore_extension_type(column, field))
    return columns


def remove_enum_order(column: Any) -> Any:
    """Return `column` as unordered. Polars marks every Enum as ordered, whether or not its values are."""
    if not _is_ordered(column.type):
        return column
    return column.cast(pa.dictionary(column.type.index_type, column.type.value_type))


def _convert_to_cells(column: Any, name: str, source: str) -> Cells:
    try:
        return _convert_column(decode_extension(column))
    except pa.ArrowException:
        problem = t"column {Column(name)} holds {shorten(str(column.type))}, which is neither a number nor text."
        hint = Hint(t" Exclude it with {Option('ignore')}.")
        raise DataError(t"{source}: {problem}{hint}") from None


def _convert_column(column: Any) -> Cells:
    """Return NumPy numbers, Arrow lists of numbers, or validated Arrow strings. Durations become seconds."""
    data_type = column.type
    if _is_integer_or_float(data_type):
        numbers = arrow.to_numpy(column)
        # A null converts integers to float64, in which two large ones can become equal.
        is_converted = column.null_count > 0 and pa.types.is_integer(data_type)
        if is_converted and (np.abs(numbers) >= arrow.MAX_EXACT_INTEGER).any():
            return arrow.to_text(column)
        return numbers
    if pa.types.is_decimal(data_type):  # The direct cast is not correctly rounded, so convert through text.
        return arrow.to_floats(column.cast(pa.string()))
    if pa.types.is_duration(data_type):
        return arrow.to_numpy(column.cast(pa.int64())) / TICKS_PER_SECOND[data_type.unit]
    if arrow.is_list_array(column) and _is_integer_or_float(data_type.value_type):
        return column
    texts = _convert_to_text(column)
    texts.validate(full=True)
    return texts


def _is_integer_or_float(data_type: pa.DataType) -> bool:
    return pa.types.is_integer(data_type) or pa.types.is_floating(data_type)


def _convert_to_text(column: Any) -> arrow.StringArray:
    column = decode_extension(column)
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        chunks = [
            _convert_to_text(chunk.dictionary).cast(pa.large_string()).take(chunk.indices)
            for chunk in arrow.get_chunks(column)
        ]
        return arrow.to_text(pa.chunked_array(chunks, pa.large_string()))
    if data_type == pa.float64():
        return arrow.to_text(arrow.to_numpy(column))
    if arrow.is_list_array(column) and data_type.value_type != pa.null():
        raise pa.ArrowNotImplementedError("a list of non-numeric values")
    if data_type == pa.bool_():
        return pc.utf8_capitalize(arrow.to_text(column))  # `True` and `False`, as in pandas and Python
    if pa.types.is_timestamp(data_type) and data_type.tz:
        try:
            return arrow.to_text(column)
        except pa.ArrowInvalid:  # The system does not know the time zone, so the time stays in UTC.
            return arrow.to_text(column.cast(pa.timestamp(data_type.unit)))
    return arrow.to_text(column)


def convert_durations_to_ticks(table: Table) -> Table:
    """Return `table` with each duration as an int64 count of its own unit, which models of format 1 expect."""
    columns = list(table.columns)
    for column_index, column in enumerate(table.columns):
        if isinstance(column, LazyColumn) and pa.types.is_duration(column.arrow_array.type):
            columns[column_index] = arrow.to_numpy(column.arrow_array.cast(pa.int64()))
    return replace(table, columns=columns)


def get_index_columns(schema: pa.Schema) -> list[str]:
    """Return the names of the columns in which pandas stored a data frame's index."""
    try:
        index_names = (schema.pandas_metadata or {}).get("index_columns", [])
    except ValueError:
        index_names = []
    return [name for name in schema.names if name in index_names or UNNAMED_INDEX.fullmatch(name)]


def convert_stored_table(batch: Any, first_line: int, source: str, format_name: str) -> Table:
    """Return a file's Arrow table or record batch as a `Table`, with any pandas index as its first columns."""
    # pandas stores its index last, where it would be taken for the label. In pandas's CSV it comes first.
    index_names = set(get_index_columns(batch.schema))
    named_columns = list(zip(batch.schema.names, get_stored_columns(batch)))
    named_columns.sort(key=lambda named_column: named_column[0] not in index_names)
    names = tuple("" if UNNAMED_INDEX.fullmatch(name) else name for name, _ in named_columns)
    columns = [column for _, column in named_columns]
    line_numbers = np.arange(first_line, first_line + len(batch))
    table = table_from_arrow(columns, names, line_numbers, source, format_name, text_is_category=True)
    return replace(table, index_column_count=len(index_names))


def open_arrow_file(source: Source) -> pa.NativeFile:
    """Return an open file. pyarrow must not get a path: it expands `~` and URIs, and rejects one that is not UTF-8."""
    if stream.is_plain_file(source.path):
        return pa.OSFile(os.open(source.path, os.O_RDONLY | getattr(os, "O_BINARY", 0)))
    return pa.BufferReader(source.read_bytes())


@contextmanager
def translate_arrow_errors(source: str, format_name: str) -> Iterator[None]:
    """Raise a DataError in place of the errors that a damaged or oversized file causes."""
    try:
        yield
    except MemoryError:
        raise DataError(f"{source}: the decompressed data does not fit in memory. Use fewer rows or columns.") from None
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise DataError(f"{source}: the {format_name} file is damaged ({str(error).strip()[:100]}).") from None


def validate_column_count(schema: pa.Schema, source: str) -> int:
    """Return the column count. Raises DataError if it is 0 or above the limit."""
    check_column_limit(len(schema), source)
    if not len(schema):
        raise DataError(f"{source}: the file has no columns.")
    return len(schema)
