"""Warnings on valid queries whose values are unusual compared with the training rows."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from knn_cli.errors import format_list
from knn_cli.loading.diagnostics import MAX_WARNINGS_PER_CATEGORY
from knn_cli.loading.encoding import EncodedTable
from knn_cli.messages import Column, Location, Message
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.preprocessing.preprocessor import Preprocessor
from knn_cli.utils.arrays import Array, reduce_columns
from knn_cli.utils.parallel import ExecutionContext

SIGNIFICANT_DIGITS = 10


@dataclass
class QueryChecker:
    """Emits each category of warning at most once for a feature, over all batches."""

    preprocessor: Preprocessor
    titles: tuple[str, ...]  # the features' names in messages; empty to use their own
    context: ExecutionContext
    _seen_features: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by warning category

    def check_table(self, encoded_table: EncodedTable) -> None:
        for (category, feature_name), warning in encoded_table.warnings.items():
            if self._register_warning(category, feature_name):
                self.context.warn(warning)
        self.check_value_ranges(encoded_table.dataset)

    def check_value_ranges(self, queries: Dataset) -> None:
        """Warn of each one-dimensional feature that has a value far outside its training range."""
        if not queries.numbers.size:
            return
        schema = self.preprocessor.schema
        minimum = reduce_columns(np.fmin, queries.numbers)
        maximum = reduce_columns(np.fmax, queries.numbers)
        for dimension in np.flatnonzero(is_far_out_of_range(minimum, maximum, self.preprocessor)).tolist():
            feature = schema.features[schema.feature_index_by_dimension[dimension]]
            if feature.dimension_count == 1 and self._register_warning("out of range", feature.name):
                self.context.warn(self._describe_out_of_range_value(queries, dimension))

    def _describe_out_of_range_value(self, queries: Dataset, dimension: int) -> Message:
        schema = self.preprocessor.schema
        titles = self.titles or [feature.name for feature in schema.features]
        feature_index = schema.feature_index_by_dimension[dimension]
        feature = schema.features[feature_index]
        values = queries.numbers[:, dimension]
        row_index = int(is_far_out_of_range(values, values, self.preprocessor, dimension).argmax())
        location = Location(*queries.get_origin(row_index))
        value = feature.format_value(values[row_index], SIGNIFICANT_DIGITS)
        column = Column(titles[feature_index], needs_noun=True)
        training_range = feature.describe_range(self.preprocessor.get_extremes(feature), SIGNIFICANT_DIGITS)
        return (
            t"{location}: {value} is far outside the training range of {column}, {training_range}. "
            t"The order expected is: {format_list(titles)}."
        )

    def _register_warning(self, category: str, feature_name: str) -> bool:
        """Record the warning, and return True if it should be emitted."""
        seen_features = self._seen_features[category]
        is_new = feature_name not in seen_features
        is_below_limit = len(seen_features) < MAX_WARNINGS_PER_CATEGORY
        seen_features.add(feature_name)
        return is_new and is_below_limit


def is_far_out_of_range(
    minimum: Array, maximum: Array, preprocessor: Preprocessor, dimensions: int | slice | Array = slice(None)
) -> Array:
    """Return a mask of the intervals that exceed the training range of `dimensions` by more than its length."""
    training_minimum, training_maximum = preprocessor.statistics.extremes[:, dimensions]
    value_range = preprocessor.statistics.value_range[dimensions]
    is_far = (minimum < training_minimum - value_range) | (maximum > training_maximum + value_range)
    return is_far & (value_range > 0)
