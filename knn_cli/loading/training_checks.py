"""Warnings on training columns that may degrade a model: an undeclared missing marker, or label leakage."""

import re
from dataclasses import replace

import numpy as np

from knn_cli.loading.diagnostics import MAX_WARNINGS_PER_CATEGORY
from knn_cli.messages import Column, Hint, Location, Message, Option
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.preprocessing.statistics import Statistics
from knn_cli.schema.columns.cells import is_single_precision
from knn_cli.schema.columns.selectors import get_column
from knn_cli.schema.features.base import Feature
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array, sample_indices, sort_unique
from knn_cli.utils.formatting import format_number

# 0, -1, runs of one digit such as -99.9 or 888, and the limits of the integer types.
COMMON_MARKER = re.compile(r"0|-1|-?9+8?(\.9*)?|-?([78])\2+|-?(12[78]|255|3276[78]|65535|214748364[78]|4294967295)")
MARKER_SAMPLE_SIZE = 300
MAX_MARKER_CANDIDATES = 200
MIN_OTHER_VALUE_COUNT = 10
MIN_LEAKAGE_ROWS = 30  # Fewer rows can agree with the label by chance.
MAX_LEAKAGE_SAMPLE_ROWS = 128
LEAKAGE_SAMPLE_CELLS = 1 << 15
MAX_CHANCE_PROBABILITY = 1e-4


def detect_undeclared_markers(dataset: Dataset, schema: Schema, statistics: Statistics) -> list[Message]:
    """Return a warning for each value, such as -999, that sets most of a column's range and resembles a marker."""
    if schema.image_shape or not any(map(_is_scalar_number, schema.features)):
        return []
    # Only a column whose sampled interior values all lie in one half of its range needs a full scan.
    minimum, maximum = statistics.extremes
    midpoint = minimum + statistics.value_range / 2
    sample = dataset.numbers[sample_indices(len(dataset), MARKER_SAMPLE_SIZE)]
    is_interior = (sample > minimum) & (sample < maximum)
    has_upper_values = (is_interior & (sample > midpoint)).any(axis=0)
    has_lower_values = (is_interior & (sample < midpoint)).any(axis=0)
    warnings = []
    for dimension in np.flatnonzero(has_upper_values != has_lower_values)[:MAX_MARKER_CANDIDATES]:
        extreme = float(minimum[dimension] if has_upper_values[dimension] else maximum[dimension])
        warning = _check_extreme_value(dataset, schema, dimension, extreme, statistics.value_range[dimension])
        if warning is not None:
            warnings.append(warning)
            if len(warnings) == MAX_WARNINGS_PER_CATEGORY:
                break
    return warnings


def _is_scalar_number(feature: Feature) -> bool:
    return feature.has_numeric_cells and feature.dimension_count == 1


def _check_extreme_value(
    dataset: Dataset, schema: Schema, dimension: int, extreme: float, value_range: float
) -> Message | None:
    """Return a warning if `extreme`, the minimum or maximum of `dimension`, is probably a missing marker."""
    feature = schema.features[schema.feature_index_by_dimension[dimension]]
    if not _is_scalar_number(feature):
        return None
    values = np.ascontiguousarray(dataset.numbers[:, dimension])
    other_values = values[(values != extreme) & (values == values)]
    other_minimum = float(other_values.min())
    other_maximum = float(other_values.max())
    if 2 * (other_maximum - other_minimum) >= value_range:
        return None
    text = str(np.float32(extreme) if is_single_precision(values) else extreme).removesuffix(".0")
    is_implausible = abs(extreme) > 100 * max(-other_minimum, other_maximum) or extreme < 0 <= other_minimum
    if not (is_implausible or COMMON_MARKER.fullmatch(text)) or len(sort_unique(other_values)) < MIN_OTHER_VALUE_COUNT:
        return None
    location = Location(*dataset.get_origin(int(np.argmax(values == extreme))))
    option = Option("missing", text, [get_column(schema.column_names, feature.column_indices[0])])
    hint = Hint(t" If it marks a missing value, give {option}.")
    return (
        t"{location}: {text} sets most of the range of column {Column(feature.name)}, whose other values run from "
        t"{format_number(other_minimum, 10)} to {format_number(other_maximum, 10)}.{hint}"
    )


def detect_label_leakage(dataset: Dataset, schema: Schema) -> list[Message]:
    """Return a warning for each feature that alone determines the label."""
    if len(dataset) < MIN_LEAKAGE_ROWS or schema.image_shape or not schema.label:
        return []
    warnings: list[Message] = []
    for dimension in _find_leakage_candidates(dataset, schema)[:MAX_WARNINGS_PER_CATEGORY]:
        feature = schema.features[schema.feature_index_by_dimension[dimension]]
        if feature.dimension_count != 1:
            continue
        values = dataset.get_values(schema, feature)
        non_missing_mask = values == values
        if _determines_target(values[non_missing_mask], dataset.target[non_missing_mask]):
            option = Option("ignore", columns=[get_column(schema.column_names, feature.column_indices[0])])
            hint = Hint(t" If it is not known before the label is, give {option}.")
            warnings.append(t"Column {Column(feature.name)} may leak the label, which it alone determines.{hint}")
    return warnings


def _find_leakage_candidates(dataset: Dataset, schema: Schema) -> Array:
    """Return the dense dimensions for which, in a sample, equal values have one label or the target is monotonic."""
    dimension_count = len(schema.feature_index_by_dimension)
    sample_size = int(np.clip(LEAKAGE_SAMPLE_CELLS // dimension_count, MIN_LEAKAGE_ROWS, MAX_LEAKAGE_SAMPLE_ROWS))
    sample = replace(dataset, sparse=()).take(sample_indices(len(dataset), sample_size))
    values = np.concatenate([sample.numbers, sample.categories], axis=1, dtype=np.float64)
    order = np.argsort(values, axis=0)
    value_differences = np.diff(np.take_along_axis(values, order, 0), axis=0)
    target_differences = np.diff(sample.target[order], axis=0)
    is_tie = value_differences == 0
    is_candidate = is_tie.any(axis=0) & ~(is_tie & (target_differences != 0)).any(axis=0)
    if dataset.target.dtype.kind == "f":
        has_increase = ((value_differences > 0) & (target_differences > 0)).any(axis=0)
        has_decrease = ((value_differences > 0) & (target_differences < 0)).any(axis=0)
        is_candidate |= ~has_increase | ~has_decrease
    return np.flatnonzero(is_candidate)


def _determines_target(values: Array, target: Array) -> bool:
    """Return True if the target is linear in `values`, or if equal values always have one target, beyond chance."""
    if len(values) < MIN_LEAKAGE_ROWS or target.min() == target.max():
        return False
    if target.dtype.kind == "f" and values.min() < values.max():
        normalized = [(vector - vector.min()) / np.ptp(vector) for vector in (values.astype(float), target)]
        if abs(np.corrcoef(*normalized)[0, 1]) > 1 - 1e-6:
            return True
    order = np.argsort(values)
    sorted_values = values[order]
    is_tie = sorted_values[1:] == sorted_values[:-1]
    tie_count = int(is_tie.sum())
    distinct_count = len(values) - tie_count
    class_probabilities = np.unique(target, return_counts=True)[1] / len(target)
    if np.diff(target[order])[is_tie].any() or distinct_count > max(len(class_probabilities), len(values) // 10):
        return False
    # The expected log-probability that a tied row has its predecessor's label by chance is the negative entropy.
    chance_log_probability = float(np.log(class_probabilities) @ class_probabilities) * tie_count
    return chance_log_probability < np.log(MAX_CHANCE_PROBABILITY)
