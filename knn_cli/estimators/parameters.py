"""Convert the estimator parameters that refer to columns. A string is a column name, and an integer is its index."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from knn_cli.errors import DataError, UsageError, format_list
from knn_cli.io.options import ColumnMarker, FileOptions
from knn_cli.messages import quote
from knn_cli.preprocessing.preprocessor import MAX_FEATURE_WEIGHT
from knn_cli.schema.features.base import to_list
from knn_cli.schema.options import FEATURE_TYPES_BY_OPTION, ColumnOptions
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array


@dataclass(frozen=True)
class InputColumns:
    """The columns of X, which exclude the label."""

    count: int
    names: tuple[str, ...] | None

    @classmethod
    def from_schema(cls, schema: Schema) -> InputColumns:
        if schema.sparse_columns:
            return cls(len(schema.sparse_columns), None)
        names = schema.column_names
        label_columns = set(schema.label_columns)
        if label_columns:
            names = tuple(name for column_index, name in enumerate(names) if column_index not in label_columns)
        return cls(len(names), names if schema.has_header else None)

    def find_index(self, column: Any, parameter: str) -> int:
        """Return the index for a column name or a possibly negative integer. `parameter` is for error messages."""
        if isinstance(column, Integral) and not isinstance(column, bool):
            if -self.count <= int(column) < self.count:
                return int(column) % self.count
            raise DataError(f"{parameter}: X has no column {column}. Its positions run from 0 to {self.count - 1}.")
        if not isinstance(column, str):
            raise UsageError(f"{parameter} takes the names or positions of columns, not {column!r}.")
        if self.names is None:
            raise DataError(f"{parameter}: the columns of X have no names. Give a position for {quote(column)}.")
        if column in self.names:
            return self.names.index(column)
        matches = [index for index, name in enumerate(self.names) if name.casefold() == column.casefold()]
        if len(matches) == 1:
            return matches[0]
        available_names = format_list(map(quote, self.names), 20)
        raise DataError(f"{parameter}: X has no column {quote(column)}. It has {available_names}.")


def build_read_options(parameters: Mapping[str, Any], columns: InputColumns) -> tuple[ColumnOptions, FileOptions]:
    """Return the options for reading training data, from an estimator's `get_params()`."""
    for name, choices in (("spellings", ("merge", "keep")), ("decimal", (".", ","))):
        if parameters[name] not in (None, *choices):
            raise UsageError(f"{name} must be {choices[0]!r} or {choices[1]!r}, not {parameters[name]!r}.")
    feature_options = {
        name: feature_type.convert_parameter(parameters[name], partial(columns.find_index, parameter=name))
        for name, feature_type in FEATURE_TYPES_BY_OPTION.items()
        if parameters[name] is not None
    }
    column_options = ColumnOptions(
        ignore=_convert_columns(parameters, "ignore", columns),
        use=_convert_columns(parameters, "use", columns),
        features=_convert_columns(parameters, "features", columns),
        spellings=parameters["spellings"],
        feature_options=feature_options,
    )
    file_options = FileOptions(
        decimal=parameters["decimal"],
        missing=_convert_markers(parameters, "missing", columns),
        not_missing=_convert_markers(parameters, "not_missing", columns),
    )
    return column_options, file_options


def build_query_options(decimal: str | None, dates: str | None) -> tuple[ColumnOptions, FileOptions]:
    """Return the options that apply to queries as well as to training data."""
    feature_options = {"dates": (dates,)} if dates else {}
    return ColumnOptions(feature_options=feature_options), FileOptions(decimal=decimal)


def _convert_columns(parameters: Mapping[str, Any], name: str, columns: InputColumns) -> tuple[int, ...]:
    """Return the column indices for a parameter that is a column or a list of columns."""
    value = parameters.get(name)
    if value is None:
        return ()
    return tuple(columns.find_index(column, name) for column in to_list(value))


def _convert_markers(parameters: Mapping[str, Any], name: str, columns: InputColumns) -> tuple[ColumnMarker, ...]:
    """Return the markers for a parameter that is a marker, a list of markers, or a dict of either by column."""
    value = parameters.get(name)
    if value is None:
        return ()
    if not isinstance(value, Mapping):
        return tuple(ColumnMarker(format(marker)) for marker in to_list(value))
    return tuple(
        ColumnMarker(format(marker), (columns.find_index(column, name),))
        for column, markers in value.items()
        for marker in to_list(markers)
    )


def get_feature_weights(feature_weights: Any, schema: Schema) -> Array:
    """Validate the `feature_weights` parameter, and return float64 weights of shape (feature_count,).

    A feature with several columns gets the weight of its first column.
    """
    if feature_weights is None:
        return np.ones(len(schema.features))
    columns = InputColumns.from_schema(schema)
    if hasattr(feature_weights, "items"):  # a dict or a pandas Series
        overrides = {
            columns.find_index(column, "feature_weights"): weight for column, weight in feature_weights.items()
        }
        feature_weights = [overrides.get(column_index, 1) for column_index in range(columns.count)]
    column_weights = np.asarray(feature_weights)
    if column_weights.shape != (columns.count,) or column_weights.dtype.kind not in "biuf":
        raise UsageError(f"feature_weights must hold a number for each of the {columns.count:,} columns of X.")
    first_columns = [column_indices[0] for column_indices in _get_input_indices(schema)]
    weights = column_weights.astype(np.float64)[first_columns]
    is_in_range = (weights >= 0) & (weights <= MAX_FEATURE_WEIGHT)
    if not is_in_range.all() or not weights.any():
        raise UsageError(
            f"feature_weights must lie between 0 and {MAX_FEATURE_WEIGHT:,.0f}, and at least one must be positive."
        )
    return weights


def get_column_weights(weights: Array, schema: Schema) -> Array:
    """Return the weight of each column of X, given that of each feature. An ignored column has weight 0."""
    if schema.sparse_columns:  # A broadcast view allocates no memory.
        return np.broadcast_to(weights, len(schema.sparse_columns))
    indices_by_feature = _get_input_indices(schema)
    flat_indices = [column_index for column_indices in indices_by_feature for column_index in column_indices]
    column_weights = np.zeros(len(schema.column_names) - len(schema.label_columns))
    column_weights[flat_indices] = np.repeat(weights, list(map(len, indices_by_feature)))
    return column_weights


def _get_input_indices(schema: Schema) -> list[tuple[int, ...]]:
    """Return each feature's column indices in X, which lacks the label columns of the training file."""
    label_columns = schema.label_columns
    if not label_columns or min(label_columns) > schema.feature_columns[-1]:
        return [feature.column_indices for feature in schema.features]

    def to_input_index(column_index: int) -> int:
        return column_index - sum(label_index < column_index for label_index in label_columns)

    return [tuple(map(to_input_index, feature.column_indices)) for feature in schema.features]
