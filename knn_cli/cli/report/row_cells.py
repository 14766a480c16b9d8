"""Look up the label and the `--show` columns of training rows."""

from collections.abc import Callable, Sequence
from typing import Any

from knn_cli.cli.report.output import to_json
from knn_cli.cli.report.table_files import NamedColumns
from knn_cli.errors import UsageError
from knn_cli.io import arrow
from knn_cli.messages import quote
from knn_cli.model.predictor import Predictor
from knn_cli.model.training_set import Searchable
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.schema.features.base import Feature
from knn_cli.schema.plan import find_shown_columns
from knn_cli.utils.arrays import Array

MAX_UNCACHED_RATIO = 20  # A request for at least 1 / MAX_UNCACHED_RATIO of the rows computes the whole column.


class RowCells:
    def __init__(self, training_set: Searchable, show_selectors: Sequence[str]) -> None:
        schema = training_set.schema
        self._training_set = training_set
        self._features_by_column = {index: feature for feature in schema.features for index in feature.column_indices}
        self.shown_indices = self._resolve_shown_columns(show_selectors)
        self.shows_label = any(index in self.shown_indices for index in schema.label_columns)
        self.metadata = training_set.get_all_rows().without_features()

    def _resolve_shown_columns(self, selectors: Sequence[str]) -> list[int]:
        """Return the column indices to show. One that the model does not store is an error, unless all are selected."""
        schema = self._training_set.schema
        stored_indices = {
            *schema.passthrough_columns,
            *self._features_by_column,
            *schema.label_columns,
            schema.id_column,
        }
        requested_indices = find_shown_columns(selectors, schema.column_names)
        absent_indices = [index for index in requested_indices if index not in stored_indices]
        if absent_indices and len(requested_indices) < len(schema.column_names):
            column_name = schema.column_names[absent_indices[0]]
            raise UsageError(f"The model does not hold {quote(column_name)}. Give the data file instead.")
        # A model stores a location as one feature, so its first column represents both.
        redundant_indices = {
            index
            for feature in schema.features
            for index in feature.column_indices[1:]
            if feature.column_indices[0] in requested_indices and index not in schema.passthrough_columns
        }
        return [index for index in requested_indices if index in stored_indices and index not in redundant_indices]

    def get_label_columns(self, dataset: Dataset) -> NamedColumns:
        """Return the label column of `dataset`, or no column if the training set has no single label."""
        if isinstance(self._training_set, Predictor):
            classes = self._training_set.task.classes
            labels = arrow.take_rows(arrow.from_strings(classes), dataset.target) if classes else dataset.target
            return [("label", labels)]
        label_indices = self._training_set.schema.display_label_columns
        return [("label", dataset.passthrough_cells[label_indices[0]])] if len(label_indices) == 1 else []

    def get_shown_columns(self, row_indices: Array) -> NamedColumns:
        if not self.shown_indices:
            return []
        needs_features = not set(self.shown_indices) <= set(self._training_set.schema.passthrough_columns)
        dataset = self._training_set.take_rows(row_indices) if needs_features else self.metadata.take(row_indices)
        return [self._get_column(dataset, column_index) for column_index in self.shown_indices]

    def _get_column(self, dataset: Dataset, column_index: int) -> tuple[str, Any]:
        schema = self._training_set.schema
        column_name = schema.column_names[column_index]
        if column_index in dataset.passthrough_cells or column_index == schema.id_column:
            return column_name, dataset.passthrough_cells.get(column_index, dataset.ids)
        feature = self._features_by_column.get(column_index)
        if feature is None:
            ((_, labels),) = self.get_label_columns(dataset)
            return column_name, labels
        values = dataset.get_values(schema, feature)
        texts = [_format_feature_value(feature, values[row_index]) for row_index in range(len(dataset))]
        return feature.name, arrow.from_strings(texts)

    def cache_by_row(self, build_column: Callable[[Dataset], Any]) -> Callable[[Array], Any]:
        """Return a function that applies `build_column` to the metadata of the rows at its indices.

        After the first large request, it reads from a column that is built once for all rows.
        """
        full_column = None

        def get_cells(row_indices: Array) -> Any:
            nonlocal full_column
            if full_column is None and MAX_UNCACHED_RATIO * len(row_indices) >= len(self.metadata):
                full_column = build_column(self.metadata)
            if full_column is None:
                return build_column(self.metadata.take(row_indices))
            return arrow.take_rows(full_column, row_indices)

        return get_cells


def _format_feature_value(feature: Feature, value: Any) -> str:
    json_value = feature.to_json(value)
    if json_value is None:
        return ""
    text = json_value if isinstance(json_value, str) else to_json(json_value)
    return text.removesuffix(".0") if feature.has_numeric_cells else text
