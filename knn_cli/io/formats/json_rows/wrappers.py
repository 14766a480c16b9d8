"""Unwrap a table that one JSON object holds: as an array of rows under a key, or as a list for each column."""

import json
from typing import Any

from knn_cli.errors import DataError, format_list
from knn_cli.io.schema_hints import SchemaHints, normalize_name
from knn_cli.messages import quote

type JsonObject = dict[str, Any]

MAX_WRAPPER_DEPTH = 4
RECORDS_HINT = "Save an array of objects, as pandas does with orient='records'."


def is_table_object(json_object: JsonObject, hints: SchemaHints) -> bool:
    """Return True if a file that holds only this object is a table, and not one row."""
    if _is_query(json_object, hints):
        return False
    return _has_column_lists(json_object) or bool(_find_row_arrays(json_object)) or _is_indexed_by_row(json_object)


def extract_rows(json_object: JsonObject) -> list[Any]:
    """Return the rows of an object that `is_table_object` accepts, or raise a `DataError` if it is ambiguous."""
    row_arrays = _find_row_arrays(json_object)
    column_names = json_object.get("columns")
    other_arrays = [rows for key, rows in row_arrays.items() if key not in ("columns", "index")]
    if isinstance(column_names, list) and len(other_arrays) == 1:  # pandas's orient="split"
        return [_name_cells(row, column_names) for row in other_arrays[0]]
    if _has_column_lists(json_object) and (len(json_object) > 1 or not row_arrays):
        lengths = {key: len(column) for key, column in json_object.items()}
        if len(set(lengths.values())) == 1:
            return [dict(zip(json_object, cells)) for cells in zip(*json_object.values())]
        if not any(isinstance(rows[0], dict) for rows in row_arrays.values()):
            counts = format_list(f"{length:,} in {quote(key)}" for key, length in lengths.items())
            raise DataError(f"the column lists differ in length ({counts}).")
    if len(row_arrays) > 1:
        raise DataError(f"the keys {format_list(map(quote, row_arrays))} each hold an array of rows. Save one of them.")
    if not row_arrays:
        raise DataError(f"the JSON is one object with a value for each column and row number. {RECORDS_HINT}")
    (rows,) = row_arrays.values()
    return rows


def _name_cells(row: Any, column_names: list[Any]) -> Any:
    """Return an array row as an object with these keys, and any other row unchanged."""
    names = list(map(str, column_names))
    if not isinstance(row, list):
        return row
    if len(set(names)) != len(row) or len(names) != len(row):
        raise DataError(f"a row has {len(row):,} values, and 'columns' has {len(set(names)):,} distinct names.")
    return dict(zip(names, row))


def _is_query(json_object: JsonObject, hints: SchemaHints) -> bool:
    """Return True if a feature's key holds a scalar, or if all the features' lists are valid cells."""
    feature_keys = {*hints.feature_keys, *hints.names_by_title}
    cells = [cell for key, cell in json_object.items() if normalize_name(key) in feature_keys]
    if not all(isinstance(cell, list | dict) for cell in cells):
        return True
    if not hints.feature_keys:  # The keys match by position.
        cells = list(json_object.values())
    columns = (*hints.numeric_columns, *hints.categorical_columns)
    texts = (json.dumps(cell, ensure_ascii=False) for cell in cells)
    return bool(cells) and all(any(column.recognises_cell(text) for column in columns) for text in texts)


def _has_column_lists(json_object: JsonObject) -> bool:
    return all(isinstance(column, list) for column in json_object.values()) and any(json_object.values())


def _is_indexed_by_row(json_object: JsonObject) -> bool:
    """Return True for pandas's default layout, an object of row numbers for each column."""
    if not json_object or not all(isinstance(cells, dict) and cells for cells in json_object.values()):
        return False
    return all(key.isdecimal() for cells in json_object.values() for key in cells)


def _find_row_arrays(json_object: JsonObject) -> dict[str, list[Any]]:
    """Return the least deeply nested arrays of objects or arrays, by key."""
    objects = [json_object]
    for _ in range(MAX_WRAPPER_DEPTH):
        items = [item for parent in objects for item in parent.items()]
        if row_arrays := {key: child for key, child in items if _is_row_array(child)}:
            return row_arrays
        objects = [child for _, child in items if isinstance(child, dict)]
    return {}


def _is_row_array(child: Any) -> bool:
    """Return True for a list in which most items are objects or arrays."""
    return isinstance(child, list) and 2 * sum(isinstance(item, dict | list) for item in child) > len(child)
