"""Format predictions as lines, tables and JSON, a whole column at a time.

Predictions exist only for valid queries. `valid_mask`, of shape (query_count,), marks those among all the queries.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from knn_cli.cli.report.json_columns import format_json_floats, prefix_json_keys
from knn_cli.cli.report.output import to_json
from knn_cli.cli.report.table_files import NamedColumns, join_cells, join_lines
from knn_cli.io import arrow
from knn_cli.model.vote import Predictions
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array

MAX_EXACT_POWER_OF_TEN = 22  # in float64


def format_label_lines(
    schema: Schema, predictions: Predictions, valid_mask: Array, file_names: arrow.StringArray | None
) -> bytes:
    """Return one line per query. An invalid query has an empty label."""
    escaped_classes = [name.replace("\n", "\\n").replace("\r", "\\r") for name in schema.classes]
    labels = expand_to_queries(_format_labels(predictions, escaped_classes), valid_mask)
    return join_lines([labels, "\n"] if file_names is None else [file_names, "\t", labels, "\n"])


def build_table_columns(
    schema: Schema,
    predictions: Predictions,
    valid_mask: Array,
    leading_columns: NamedColumns,
    trailing_columns: NamedColumns,
) -> NamedColumns:
    """Return `leading_columns`, the label, interval bounds, class probabilities and `trailing_columns`.

    The result and `leading_columns` have one row per query, and `trailing_columns` one per valid query.
    """
    if schema.classes:
        labels = _format_labels(predictions, schema.classes)
    else:
        labels = arrow.from_numpy(round_significant(predictions.values))
    label_name = schema.label.name if schema.label and schema.has_header else "label"
    bound_columns = [(name, arrow.from_numpy(values)) for name, values in _get_bound_columns(predictions)]

    columns = _make_names_unique([(label_name, labels), *bound_columns], leading_columns)
    if predictions.probabilities is not None:
        columns += zip(schema.classes, map(arrow.from_numpy, predictions.probabilities.round(6).T))
    columns += _make_names_unique(trailing_columns, [*leading_columns, *columns])
    return [*leading_columns, *((name, expand_to_queries(cells, valid_mask, None)) for name, cells in columns)]


def _make_names_unique(columns: NamedColumns, previous_columns: NamedColumns) -> list[tuple[str, Any]]:
    """Return `columns`, with the prefix "predicted" on each name that an earlier column has."""
    used_names = {name for name, _ in previous_columns}
    renamed_columns = []
    for name, cells in columns:
        while name in used_names:
            name = f"predicted {name}"
        used_names.add(name)
        renamed_columns.append((name, cells))
    return renamed_columns


def format_json_lines(
    schema: Schema, predictions: Predictions, valid_mask: Array, extra_fields: dict[str, arrow.StringArray]
) -> bytes:
    """Return one JSON line per query. Each of `extra_fields` has a JSON value for every query, valid or not."""
    json_classes = [to_json(name) for name in schema.classes]
    parts: list[Any] = ['{"label": ', _format_labels(predictions, json_classes)]
    if predictions.probabilities is not None:
        probability_columns = list(zip(schema.classes, map(format_json_floats, predictions.probabilities.round(9).T)))
        parts += [', "shares": {', *prefix_json_keys(probability_columns), "}"]
    invalid_prefix = '{"label": null'
    for name, bounds in _get_bound_columns(predictions):
        parts += [f', "{name}": ', arrow.to_text(bounds)]
        invalid_prefix += f', "{name}": null'
    if not valid_mask.all():
        parts = [expand_to_queries(join_cells(parts), valid_mask, invalid_prefix)]
    for key, values in extra_fields.items():
        parts += [f', "{key}": ', values]
    return join_lines([*parts, "}\n"])


def _format_labels(predictions: Predictions, class_names: Sequence[str]) -> arrow.StringArray:
    """Return the predictions as text. `class_names` is empty for regression."""
    if not class_names:
        return arrow.to_text(round_significant(predictions.values))
    return arrow.take_rows(arrow.from_strings(class_names), predictions.values)


def _get_bound_columns(predictions: Predictions) -> list[tuple[str, Array]]:
    if predictions.intervals is None:
        return []
    lower_bounds, upper_bounds = predictions.intervals.T
    return [("low", round_significant(lower_bounds)), ("high", round_significant(upper_bounds))]


def expand_to_queries(cells: Any, valid_mask: Array, fill_value: str | None = "") -> Any:
    """Return one cell per query, given one per valid query. The others get `fill_value`."""
    if valid_mask.all():
        return cells
    row_indices = np.where(valid_mask, np.cumsum(valid_mask) - 1, -1)
    return take_or_fill(cells, row_indices, fill_value)


def take_or_fill(cells: Any, row_indices: Array, fill_value: str | None = "") -> Any:
    """Return the cells at `row_indices`, with `fill_value` for index -1. If it is None, `cells` may have any type."""
    if not len(row_indices) or row_indices.min() >= 0:
        return arrow.take_rows(cells, row_indices)
    fill_cell = pa.nulls(1, cells.type) if fill_value is None else arrow.from_strings([fill_value])
    padded_cells = arrow.concatenate_arrays([fill_cell, cells.cast(fill_cell.type)])
    return arrow.take_rows(padded_cells, row_indices + 1)


def round_significant(values: Array, digits: int = 14) -> Array:
    """Round to `digits` significant digits, since the last ones depend on the order of summation."""
    magnitudes = np.where(values == 0, 1, np.abs(values))
    exponents = digits - 1 - np.floor(np.log10(magnitudes))
    is_exact = (exponents >= 0) & (exponents <= MAX_EXACT_POWER_OF_TEN)
    factors = 10.0 ** np.where(is_exact, exponents, 0)
    return np.where(is_exact, np.round(values * factors) / factors, values)
