"""Imputation, scaling and feature weights: rules 1 and 2 of docs/vote.md."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from knn_cli.preprocessing.dataset import Dataset
from knn_cli.preprocessing.statistics import Statistics
from knn_cli.schema.features.base import MAX_MAGNITUDE, MISSING_CODE, UNIFORM_STD, Feature, StorageType
from knn_cli.schema.features.sparse import SparseTransform
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array, find_run_starts
from knn_cli.utils.rounding_error import is_rounding_error

if TYPE_CHECKING:  # A dataclass would resolve a lazy import, which is circular.
    from knn_cli.preprocessing.metric_learning.embedding import LearnedEmbedding

MAX_FEATURE_WEIGHT = 1e6


@dataclass(frozen=True)
class Preprocessor:
    """The state fitted to the training rows. Dimensions are in the order of `Schema.feature_index_by_dimension`."""

    schema: Schema
    statistics: Statistics
    weights: Array  # shape (feature_count,)
    transforms: tuple[SparseTransform, ...] = ()  # one per sparse feature
    embedding: LearnedEmbedding | None = None

    @classmethod
    def fit(cls, schema: Schema, dataset: Dataset, weights: Array | None = None) -> Preprocessor:
        transforms = tuple(feature.fit(values) for feature, values in zip(schema.sparse_features, dataset.sparse))
        if weights is None:
            weights = np.ones(len(schema.features))
        return cls(schema, Statistics(dataset), weights, transforms)

    def impute_missing(self, numbers: Array) -> Array:
        """Return `numbers` with each NaN replaced by the training median, or the same array if it has none."""
        if numbers.dtype.kind != "f" or not np.isnan(numbers.max(initial=0)):
            return numbers
        return np.where(np.isnan(numbers), self.statistics.median, numbers)

    def remove_rounding_error(self, numbers: Array) -> Array:
        """Return `numbers` with each value that differs from a constant dimension by rounding error set to it."""
        minimum = self.statistics.minimum
        constant_dimensions = np.flatnonzero((self.statistics.value_range == 0) & (minimum != 0))
        constants = minimum[constant_dimensions]
        values = numbers[:, constant_dimensions]
        is_different = values != constants
        if not is_different.any():
            return numbers
        is_noise = is_different & is_rounding_error(values, constants)
        if not is_noise.any():
            return numbers
        cleaned_numbers = numbers.astype(np.float64)
        cleaned_numbers[:, constant_dimensions] = np.where(is_noise, constants, values)
        return cleaned_numbers

    def find_missing_features(self, dataset: Dataset) -> Array:
        """Return a bool array of shape (row_count, feature_count), True where a row has no value for a feature."""
        is_missing = np.zeros((len(dataset), len(self.weights)), bool)
        number_dimension_count = dataset.numbers.shape[1]
        dense_dimension_count = number_dimension_count + dataset.categories.shape[1]
        number_features, category_features, sparse_features = np.split(
            self.schema.feature_index_by_dimension, [number_dimension_count, dense_dimension_count]
        )
        first_dimensions = find_run_starts(number_features)
        is_nan = np.isnan(dataset.numbers)
        if is_nan.any():
            is_missing[:, number_features[first_dimensions]] = np.logical_and.reduceat(is_nan, first_dimensions, axis=1)
        is_missing[:, category_features] = dataset.categories == MISSING_CODE
        for feature_index, values in zip(sparse_features, dataset.sparse):
            is_missing[:, feature_index] = values.get_missing_mask()
        return is_missing

    def get_extremes(self, feature: Feature) -> Array:
        """Return the feature's training minimum and maximum, shape (2,) or (2, dimension_count); (2, 0) if sparse."""
        if feature.storage_type is StorageType.SPARSE:
            return np.empty((2, 0))
        is_numeric = feature.storage_type is StorageType.NUMBERS
        extremes = self.statistics.extremes if is_numeric else self.statistics.category_extremes
        return extremes[:, self.schema.dimensions_by_feature[feature.name]]

    def get_active_mask(self, scale: str) -> Array:
        """Return True for each dimension that contributes to distances. Scaling excludes constant features."""
        if scale == "none":
            return np.ones(len(self.schema.feature_index_by_dimension), bool)
        min_codes, max_codes = self.statistics.category_extremes
        is_varying_number = self.statistics.value_range > 0
        for dimensions in self.schema.shared_scale_slices:
            is_varying_number[dimensions] = is_varying_number[dimensions].any()
        is_varying_sparse = np.array([transform.has_variance for transform in self.transforms], bool)
        return np.concatenate([is_varying_number, max_codes > min_codes, is_varying_sparse])

    @property
    def is_varying(self) -> Array:
        """True for each feature that differs between training rows, shape (feature_count,)."""
        return self.sum_by_feature(self.get_active_mask("minmax")) > 0

    def compute_scale_factors(self, scale: str) -> Array:
        """Return the multiplier of each dimension's difference, including its feature's weight; 0 if inactive."""
        factors = self.weights[self.schema.feature_index_by_dimension] * self.get_active_mask(scale)
        if scale != "none":
            spreads = (self.statistics.value_range if scale == "minmax" else self.statistics.deviation).copy()
            for dimensions in self.schema.shared_scale_slices:
                spreads[dimensions] = math.hypot(*self.statistics.deviation[dimensions]) / UNIFORM_STD[scale]
            factors[: len(spreads)] /= np.maximum(spreads, 1 / MAX_MAGNITUDE)
        sparse_start = len(factors) - len(self.transforms)
        factors[sparse_start:] *= [transform.get_scale_factor(scale) for transform in self.transforms]
        return factors

    def compute_offsets(self, scale: str) -> list[Array]:
        """Return the vectors to subtract from the numbers, one after the other, before the scale factors apply."""
        if scale == "none":
            return []
        is_scalar = np.ones(self.statistics.dimension_count, bool)
        for dimensions in self.schema.shared_scale_slices:  # Translating a vector would change its direction.
            is_scalar[dimensions] = False
        offsets = [self.statistics.minimum] if scale == "minmax" else [self.statistics.minimum, self.statistics.mean]
        return [offset * is_scalar for offset in offsets]

    def sum_by_feature(self, values: Array, dimensions: Array | slice = slice(None)) -> Array:
        """Return float sums of shape (..., feature_count). The last axis of `values` has the selected `dimensions`."""
        feature_indices = self.schema.feature_index_by_dimension[dimensions]
        if np.array_equal(feature_indices, np.arange(len(self.weights))):
            return values.astype(float, copy=False)
        sums = np.zeros((*values.shape[:-1], len(self.weights)))
        starts = find_run_starts(feature_indices)
        if len(starts):
            is_one_to_one = len(starts) == len(feature_indices)
            sums[..., feature_indices[starts]] = values if is_one_to_one else np.add.reduceat(values, starts, -1, float)
        return sums
