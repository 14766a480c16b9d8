"""The schema: the roles and types inferred for the training columns, which apply to all later input and output."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.features.base import Feature, StorageType
from knn_cli.schema.features.category import CategoryFeature
from knn_cli.schema.features.date import DateFeature
from knn_cli.schema.features.location import LocationFeature
from knn_cli.schema.features.sparse import SparseFeature
from knn_cli.schema.ignore_reason import IgnoreReason
from knn_cli.utils.arrays import Array


@dataclass(frozen=True)
class Schema:
    """The columns of the training table. Every column index refers to `column_names`."""

    column_names: tuple[str, ...]  # an unnamed column is named by its 1-based number
    has_header: bool
    features: tuple[Feature, ...]  # defines the order of every per-feature array
    label: Feature | None = None
    group: CategoryFeature | None = None
    ignored_columns: dict[str, IgnoreReason] = field(default_factory=dict)  # by column name
    missing_markers: MissingMarkers = field(default_factory=MissingMarkers)
    format_name: str = "array"  # describes the file format, for reports only
    header_is_optional: bool = False  # True if files of that format may have a header or not
    first_column_number: int | None = None  # 0 or 1, if the format numbers its columns
    durations_in_ticks: bool = False  # False if stored durations are read as seconds
    id_column: int | None = None  # the column that identifies the rows
    display_label_columns: tuple[int, ...] = ()  # the columns of a label that is displayed but not predicted
    passthrough_columns: tuple[int, ...] = ()  # the columns whose cells a dataset keeps as text
    is_from_image_files: bool = False  # True if each row is an image or bitmap file, whose path holds its class
    time: Feature | None = None  # the date or number that orders the rows; it need not be in `features`
    is_temporal: bool = False  # True if --time named that column, so that every split is temporal

    @cached_property
    def feature_columns(self) -> list[int]:
        """The sorted column indices of all features."""
        return sorted(column_index for feature in self.features for column_index in feature.column_indices)

    @property
    def display_columns(self) -> tuple[int, ...]:
        """The passthrough columns other than the label."""
        return tuple(index for index in self.passthrough_columns if index not in self.display_label_columns)

    @property
    def label_columns(self) -> tuple[int, ...]:
        return self.label.column_indices if self.label else self.display_label_columns

    @property
    def time_column(self) -> int | None:
        """The index of the column whose values are `Dataset.times`."""
        return self.time.column_indices[0] if self.time else None

    @property
    def is_time_a_feature(self) -> bool:
        """True if `time` is one of `features`, so that `Dataset.times` repeats that feature's values."""
        time = self.time
        if time is None:
            return False
        return any(type(feature) is type(time) and feature.name == time.name for feature in self.features)

    @property
    def date_features(self) -> list[DateFeature]:
        """The features that hold dates, and not times of day."""
        return [feature for feature in self.features if type(feature) is DateFeature and not feature.is_time_of_day]

    @property
    def non_label_column_count(self) -> int:
        return len(self.column_names) - len(self.label_columns)

    @cached_property
    def is_plain_numbers(self) -> bool:
        """True if a matrix of shape (row_count, feature_count) holds the feature values without conversion."""
        if self.missing_markers.has_added_markers:
            return False
        return all(feature.has_numeric_cells and feature.dimension_count == 1 for feature in self.features)

    @cached_property
    def image_shape(self) -> tuple[int, ...] | None:
        """(height, width) or (height, width, channel_count), if each row is an image."""
        return next((feature.image_shape for feature in self.features if feature.image_shape), None)

    @property
    def sparse_columns(self) -> range | None:
        """The column numbers, if all columns form one sparse feature."""
        return self.features[0].sparse_columns

    @property
    def takes_whole_lines(self) -> bool:
        """True if a query is a single cell, whatever delimiters it contains."""
        return len(self.features) == 1 and self.features[0].accepts_any_cell

    @property
    def is_location_only(self) -> bool:
        """True if the only feature is a location, whose unscaled distance is in kilometres."""
        return len(self.features) == 1 and isinstance(self.features[0], LocationFeature)

    @property
    def is_complete_image(self) -> bool:
        """True if no pixel is ignored, so that a row's numbers can be drawn directly."""
        if self.image_shape is None:
            return False
        pixel_count = sum(bool(feature.image_shape) for feature in self.features)
        return pixel_count == math.prod(self.image_shape)

    @cached_property
    def features_by_storage(self) -> dict[StorageType, list[Feature]]:
        return {
            storage_type: [feature for feature in self.features if feature.storage_type is storage_type]
            for storage_type in StorageType
        }

    @cached_property
    def dimensions_by_feature(self) -> dict[str, int | slice]:
        """By feature name, the index or slice of the feature's dimensions in the array of its storage type."""
        dimensions: dict[str, int | slice] = {}
        for features in self.features_by_storage.values():
            start = 0
            for feature in features:
                stop = start + feature.dimension_count
                dimensions[feature.name] = start if stop - start == 1 else slice(start, stop)
                start = stop
        return dimensions

    @cached_property
    def shared_scale_slices(self) -> list[slice]:
        """The dimensions of each multidimensional feature. They share one scale, which preserves its geometry."""
        return [dimensions for dimensions in self.dimensions_by_feature.values() if isinstance(dimensions, slice)]

    @cached_property
    def sparse_features(self) -> list[SparseFeature]:
        features = self.features_by_storage[StorageType.SPARSE]
        return [feature for feature in features if isinstance(feature, SparseFeature)]

    @cached_property
    def feature_index_by_dimension(self) -> Array:
        """Indices into `features`, of shape (dimension_count,), with the dimensions in `StorageType` order."""
        feature_indices = [
            index
            for storage_type in StorageType
            for index, feature in enumerate(self.features)
            if feature.storage_type is storage_type
        ]
        dimension_counts = [self.features[index].dimension_count for index in feature_indices]
        return np.repeat(np.array(feature_indices, np.intp), dimension_counts)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.label.categories if self.label else ()

    def with_spellings(self, spelling_policy: str) -> Schema:
        """Return a copy whose label and features use `spelling_policy`, which is "merge" or "keep"."""
        features = tuple(feature.with_spellings(spelling_policy) for feature in self.features)
        label = self.label.with_spellings(spelling_policy) if self.label else None
        return replace(self, label=label, features=features)
