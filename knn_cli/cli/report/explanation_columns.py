"""Format the features of explanations as table cells and JSON lists, one feature's values at a time."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_cli.analysis.explain import FeatureRanking
from knn_cli.cli.report.formatting import get_column_title
from knn_cli.cli.report.json_columns import format_json_floats, format_json_lists
from knn_cli.cli.report.output import to_json
from knn_cli.cli.report.predictions import round_significant
from knn_cli.cli.report.table_files import join_cells
from knn_cli.io import arrow
from knn_cli.messages import shorten
from knn_cli.model.training_set import Searchable
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.schema.columns.formatting import format_values
from knn_cli.schema.features.base import Feature, FeatureValues
from knn_cli.schema.features.number import NumberFeature
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array
from knn_cli.utils.segments import find_run_slices

VALUE_DIGITS = 12
SHARE_DECIMALS = 6
MAX_VALUE_LENGTH = 80  # in a table cell; JSON has the whole value


def format_explanation_cells(model: Searchable, queries: Dataset, ranking: FeatureRanking) -> arrow.StringArray:
    """Return one cell per query, such as `contract monthly; tenure 2`."""

    def format_items(feature: Feature, values: FeatureValues) -> arrow.StringArray:
        return join_cells([f"{get_column_title(model, feature)} ", _format_text_values(feature, values)])

    items = _map_features(model.schema, queries, ranking, format_items)
    return join_items(items, ranking.feature_indices >= 0, "; ")


def format_explanation_lists(schema: Schema, queries: Dataset, ranking: FeatureRanking) -> arrow.StringArray:
    """Return one JSON list per query, of objects with `feature`, `value` and `share`."""

    def format_items(feature: Feature, values: FeatureValues) -> arrow.StringArray:
        return join_cells([f'{{"feature": {to_json(feature.name)}, "value": ', _format_json_values(feature, values)])

    is_listed = ranking.feature_indices >= 0
    shares = format_json_floats(ranking.shares[is_listed].round(SHARE_DECIMALS))
    items = _map_features(schema, queries, ranking, format_items)
    return format_json_lists([items, ', "share": ', shares, "}"], _compute_offsets(is_listed))


def join_items(items: arrow.StringArray, item_mask: Array, separator: str) -> arrow.StringArray:
    """Return one string per row of the 2-D `item_mask`. `items` has one string per True, in row-major order."""
    item_lists = pa.ListArray.from_arrays(arrow.from_numpy(_compute_offsets(item_mask)), items.cast(pa.string()))
    return pc.binary_join(item_lists, arrow.from_strings([separator])[0])


def _compute_offsets(item_mask: Array) -> Array:
    return np.append(0, np.cumsum(item_mask.sum(axis=1))).astype(np.int32)


def _map_features(
    schema: Schema,
    queries: Dataset,
    ranking: FeatureRanking,
    format_items: Callable[[Feature, FeatureValues], arrow.StringArray],
) -> arrow.StringArray:
    """Return one string per listed feature of each query, in row-major order. Call `format_items` once per feature."""
    is_listed = ranking.feature_indices >= 0
    query_indices, _ = np.nonzero(is_listed)
    feature_indices = ranking.feature_indices[is_listed]
    order = np.argsort(feature_indices, kind="stable")
    chunks = [arrow.from_strings([])]
    for run_slice in find_run_slices(feature_indices[order]):
        item_indices = order[run_slice]
        feature = schema.features[feature_indices[item_indices[0]]]
        chunks.append(format_items(feature, queries.get_values(schema, feature)[query_indices[item_indices]]))
    inverse_order = np.empty_like(order)
    inverse_order[order] = np.arange(len(order))
    return arrow.take_rows(arrow.concatenate_arrays(chunks), inverse_order)


def _format_text_values(feature: Feature, values: FeatureValues) -> arrow.StringArray:
    if isinstance(feature, NumberFeature) and not feature.is_boolean:
        return join_cells([feature.style.prefix, arrow.to_text(_round_numbers(values)), feature.style.suffix])
    return _format_each_value(values, lambda value: shorten(feature.format_value(value), MAX_VALUE_LENGTH))


def _format_json_values(feature: Feature, values: FeatureValues) -> arrow.StringArray:
    if isinstance(feature, NumberFeature):
        return format_json_floats(_round_numbers(values))
    return _format_each_value(values, lambda value: to_json(feature.to_json(value)))


def _round_numbers(values: Array) -> Array:
    """Return float64 values without the representation error of a unit conversion or of float32."""
    if values.dtype == np.float32:
        return arrow.to_floats(arrow.to_text(values))
    return round_significant(values.astype(np.float64), VALUE_DIGITS)


def _format_each_value(values: FeatureValues, format_value: Callable[[FeatureValues], str]) -> arrow.StringArray:
    """Call `format_value` for each distinct scalar, or else for each row."""
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return format_values(values, format_value)
    return arrow.from_strings([format_value(values[row_index]) for row_index in range(len(values))])
