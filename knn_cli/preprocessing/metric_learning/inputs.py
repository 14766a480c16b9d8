"""Encode features of any type as network inputs. Each input belongs to one feature."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array, hstack

from knn_cli.preprocessing.dataset import Dataset
from knn_cli.schema.columns.vocabulary import normalize_spelling
from knn_cli.schema.features.base import MAX_MAGNITUDE, MISSING_CODE, Feature, StorageType, require_string
from knn_cli.schema.features.sparse import SparseTransform
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array, sort_unique

MAX_BINS_PER_DIMENSION = 16
MAX_TOTAL_BINS = 1200  # A wide table gets fewer bins per dimension.
BIN_HEIGHT = 0.7  # a bin's input rises linearly from 0 to this
MAX_BINNED_VECTOR_LENGTH = 3  # A longer vector keeps its geometry, and gets no bins.
MAX_Z_SCORE = 3  # Z-scores saturate smoothly at this, so that an outlier cannot dominate the embedding.
MAX_DENSE_CATEGORIES = 100  # A feature with more is encoded as sparse inputs.
MAX_SPARSE_INPUTS = 20_000  # per feature; the most frequent are used
SPARSE_CATEGORY_VALUE = 0.3


class InputBatch(NamedTuple):
    dense: Array  # float32 in [-3, 3], shape (row_count, dense_input_count)
    sparse: Any  # CSR array of shape (row_count, sparse_input_count), or None

    def take(self, row_indices: Array) -> InputBatch:
        return InputBatch(self.dense[row_indices], None if self.sparse is None else self.sparse[row_indices])


@dataclass(frozen=True)
class NumberEncoding:
    """Each dimension gives a z-score, a piecewise-linear input per quantile bin, and a missing-value indicator."""

    standardization: Array  # shape (3, dimension_count): the fill value, the centre and the scale
    bins: Array  # shape (3, bin_count): each bin's dimension, lower edge and upper edge
    indicator_dimensions: Array  # those that had missing values in training; only they have an indicator

    @classmethod
    def fit(cls, numbers: Array, schema: Schema) -> NumberEncoding:
        features = schema.features_by_storage[StorageType.NUMBERS]
        is_binned_feature = np.array([_is_binnable(feature) for feature in features], bool)
        is_binned = is_binned_feature.repeat([feature.dimension_count for feature in features])
        bin_count = min(MAX_BINS_PER_DIMENSION, MAX_TOTAL_BINS // max(1, int(is_binned.sum())))
        is_binned &= bin_count > 1
        is_missing = np.isnan(numbers)
        has_missing = is_missing.any(axis=0)

        medians = np.zeros(numbers.shape[1])
        bins = [np.empty((3, 0))]
        for dimension in np.flatnonzero(is_binned | has_missing).tolist():
            sorted_values = np.sort(numbers[~is_missing[:, dimension], dimension]).astype(np.float64)
            if not len(sorted_values):
                continue
            medians[dimension] = sorted_values[len(sorted_values) // 2]
            if is_binned[dimension]:
                edge_ranks = np.arange(bin_count + 1) * (len(sorted_values) - 1) // bin_count
                edges = sort_unique(sorted_values[edge_ranks])
                bins.append(np.array([np.full(len(edges) - 1, dimension), edges[:-1], edges[1:]]))

        imputed = np.where(is_missing, medians, numbers)
        fill_values = np.where(is_binned | has_missing, medians, imputed[len(imputed) // 2])
        centres, scales = _compute_centres_and_scales(imputed, fill_values, schema)
        standardization = np.array([fill_values, centres, scales])
        return cls(standardization, np.concatenate(bins, axis=1), np.flatnonzero(has_missing))

    @cached_property
    def dimension_by_input(self) -> Array:
        z_score_dimensions = np.arange(self.standardization.shape[1])
        return np.concatenate([z_score_dimensions, self.bins[0], self.indicator_dimensions]).astype(np.intp)

    def encode_numbers(self, numbers: Array) -> list[Array]:
        """Return the z-scores, the bin inputs and the missing-value indicators, each with one row per row."""
        fill_values, centres, scales = self.standardization
        bin_dimensions, lower_edges, upper_edges = self.bins
        is_missing = np.isnan(numbers)
        numbers = np.where(is_missing, fill_values, numbers)
        with np.errstate(all="ignore"):
            z_scores = np.clip((numbers - centres) / scales, -1e6, 1e6).astype(np.float32)
            z_scores /= np.sqrt(1 + np.square(z_scores / MAX_Z_SCORE))
            bin_inputs = numbers.take(bin_dimensions.astype(np.intp), axis=1)
            bin_inputs -= lower_edges
            bin_inputs /= (upper_edges - lower_edges) / BIN_HEIGHT
        np.clip(bin_inputs, 0, BIN_HEIGHT, out=bin_inputs)
        return [z_scores, bin_inputs, is_missing[:, self.indicator_dimensions]]


def _is_binnable(feature: Feature) -> bool:
    return feature.dimension_count <= MAX_BINNED_VECTOR_LENGTH and not feature.image_shape


def _compute_centres_and_scales(numbers: Array, origin: Array, schema: Schema) -> tuple[Array, Array]:
    """Return each dimension's mean and standard deviation (inf if constant). A vector or an image shares one scale."""
    # Dividing by the largest offset from `origin` keeps the squares from overflowing.
    max_offsets = np.abs(numbers - origin).max(axis=0, initial=1 / MAX_MAGNITUDE)
    normalized = (numbers - origin) / max_offsets
    centres = origin + normalized.mean(axis=0) * max_offsets
    scales = normalized.std(axis=0) * max_offsets
    features = schema.features_by_storage[StorageType.NUMBERS]
    image_dimensions = (schema.dimensions_by_feature[feature.name] for feature in features if feature.image_shape)
    pixel_dimensions = [dimension for dimension in image_dimensions if isinstance(dimension, int)]
    shared_groups: list[slice | list[int]] = [*schema.shared_scale_slices]
    if pixel_dimensions:
        shared_groups.append(pixel_dimensions)
    for dimensions in shared_groups:
        scales[dimensions] = np.hypot.reduce(scales[dimensions]) / np.sqrt(len(scales[dimensions]))
    return centres, np.where(scales > 1 / MAX_MAGNITUDE, scales, np.inf)


@dataclass(frozen=True)
class InputEncoding:
    """The fitted encoding. It refers to features and categories by name, so it stays valid when rows are appended."""

    feature_names: tuple[str, ...]  # grouped by storage type
    dimension_counts: Array  # of each numeric feature
    number_encoding: NumberEncoding
    categories: tuple[tuple[str, ...], ...]  # for each category feature, the categories that have an input
    transforms: tuple[SparseTransform, ...]
    sparse_dimensions: tuple[Array, ...]  # for each sparse feature, the dimensions that have an input, ascending
    sparse_scales: Array  # each sparse feature's root-mean-square row norm

    @classmethod
    def fit(cls, schema: Schema, dataset: Dataset, transforms: tuple[SparseTransform, ...]) -> InputEncoding:
        features_by_storage = schema.features_by_storage
        categories = []
        for feature, codes in zip(features_by_storage[StorageType.CODES], dataset.categories.T):
            counts = np.bincount(codes[codes >= 0], minlength=len(feature.categories))
            categories.append(tuple(feature.categories[code] for code in _select_frequent(counts).tolist()))
        sparse_dimensions = []
        sparse_scales = []
        for transform, values in zip(transforms, dataset.sparse):
            matrix = transform.to_matrix(values, "minmax")
            dimensions, counts = np.unique(matrix.indices, return_counts=True)
            sparse_dimensions.append(dimensions[_select_frequent(counts)].astype(np.int64))
            sparse_scales.append(np.hypot.reduce(matrix.data, initial=0) / np.sqrt(len(dataset)) or 1.0)
        number_features = features_by_storage[StorageType.NUMBERS]
        return cls(
            feature_names=tuple(feature.name for storage in StorageType for feature in features_by_storage[storage]),
            dimension_counts=np.array([feature.dimension_count for feature in number_features], np.intp),
            number_encoding=NumberEncoding.fit(dataset.numbers, schema),
            categories=tuple(categories),
            transforms=transforms,
            sparse_dimensions=tuple(sparse_dimensions),
            sparse_scales=np.array(sparse_scales),
        )

    @cached_property
    def feature_indices(self) -> tuple[Array, Array]:
        """The index in `feature_names` of each dense input's feature, and of each sparse input's."""
        number_feature_count = len(self.dimension_counts)
        feature_by_dimension = np.repeat(np.arange(number_feature_count), self.dimension_counts)
        dense_indices = [feature_by_dimension[self.number_encoding.dimension_by_input]]
        sparse_indices = [np.empty(0, np.intp)]
        for feature_index, categories in enumerate(self.categories, number_feature_count):
            indices = dense_indices if len(categories) <= MAX_DENSE_CATEGORIES else sparse_indices
            indices.append(np.full(len(categories) + 1, feature_index))
        for feature_index, dimensions in enumerate(self.sparse_dimensions, number_feature_count + len(self.categories)):
            sparse_indices.append(np.full(len(dimensions), feature_index))
        return np.concatenate(dense_indices), np.concatenate(sparse_indices)

    def serialize(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the header keys and the arrays. The caller serializes `transforms`."""
        arrays = {
            "widths": self.dimension_counts,
            "axes": self.number_encoding.standardization,
            "ramps": self.number_encoding.bins,
            "flagged": self.number_encoding.indicator_dimensions,
            "sparse_units": self.sparse_scales,
        }
        arrays |= {f"sparse_axes{index}": dimensions for index, dimensions in enumerate(self.sparse_dimensions)}
        return {"names": self.feature_names, "values": self.categories}, arrays

    @classmethod
    def deserialize(
        cls, header: Mapping[str, Any], arrays: Mapping[str, Array], transforms: tuple[SparseTransform, ...]
    ) -> InputEncoding:
        number_encoding = NumberEncoding(
            standardization=arrays["axes"].astype(float),
            bins=arrays["ramps"].astype(float),
            indicator_dimensions=arrays["flagged"].astype(np.intp),
        )
        return cls(
            feature_names=tuple(map(require_string, header["names"])),
            dimension_counts=arrays["widths"].astype(np.intp),
            number_encoding=number_encoding,
            categories=tuple(tuple(map(require_string, names)) for names in header["values"]),
            transforms=transforms,
            sparse_dimensions=tuple(arrays[f"sparse_axes{index}"].astype(np.int64) for index in range(len(transforms))),
            sparse_scales=arrays["sparse_units"].astype(float),
        )


def _select_frequent(counts: Array) -> Array:
    """Return the ascending indices of the values that get an input. Among many, a singleton can only be memorised."""
    ranked_indices = np.argsort(-counts, kind="stable")[:MAX_SPARSE_INPUTS]
    min_count = 2 if len(counts) > MAX_DENSE_CATEGORIES else 1
    return np.sort(ranked_indices[counts[ranked_indices] >= min_count])


class InputEncoder:
    """Apply an `InputEncoding` to datasets of one schema."""

    def __init__(self, encoding: InputEncoding, schema: Schema) -> None:
        self._encoding = encoding
        self._schema = schema
        features_by_name = {feature.name: feature for feature in schema.features}
        features = [features_by_name[name] for name in encoding.feature_names]
        number_features = [feature for feature in features if feature.storage_type is StorageType.NUMBERS]
        self._category_features = [feature for feature in features if feature.storage_type is StorageType.CODES]
        self._sparse_features = [feature for feature in features if feature.storage_type is StorageType.SPARSE]
        dimensions = np.arange(len(schema.feature_index_by_dimension))
        selections = [dimensions[schema.dimensions_by_feature[feature.name]] for feature in number_features]
        self._number_dimensions = np.hstack([dimensions[:0], *selections])
        self._code_maps = list(map(_map_codes_to_inputs, encoding.categories, self._category_features))

    def __call__(self, dataset: Dataset) -> InputBatch:
        encoding = self._encoding
        dense_blocks = encoding.number_encoding.encode_numbers(dataset.numbers.take(self._number_dimensions, axis=1))
        sparse_blocks = []
        for feature, categories, code_map in zip(self._category_features, encoding.categories, self._code_maps):
            input_indices = code_map[dataset.get_values(self._schema, feature)]
            input_count = len(categories) + 1
            if len(categories) <= MAX_DENSE_CATEGORIES:
                dense_blocks.append(input_indices[:, None] == np.arange(input_count))
            else:
                values = np.full(len(dataset), SPARSE_CATEGORY_VALUE)
                sparse_blocks.append(_build_csr(values, input_indices, np.arange(len(dataset) + 1), input_count))
        for feature, transform, dimensions, scale in zip(
            self._sparse_features, encoding.transforms, encoding.sparse_dimensions, encoding.sparse_scales
        ):
            matrix = transform.to_matrix(dataset.get_values(self._schema, feature), "minmax")
            input_indices = np.searchsorted(dimensions, matrix.indices)
            is_unknown = np.append(dimensions, -1)[input_indices] != matrix.indices
            input_indices[is_unknown] = -1
            values = np.clip(matrix.data, -100 * scale, 100 * scale) / scale
            sparse_blocks.append(_build_csr(values, input_indices, matrix.indptr, len(dimensions)))
        return InputBatch(np.concatenate(dense_blocks, axis=1, dtype=np.float32), _stack_sparse(sparse_blocks))


def _map_codes_to_inputs(categories: tuple[str, ...], feature: Feature) -> Array:
    """Return the input index, or -1, for each of the feature's codes. The last input stands for a missing cell."""
    index_by_name = {name: index for index, name in enumerate(categories)}
    index_by_spelling = {}
    if categories != feature.categories:
        index_by_spelling = {normalize_spelling(name): index for index, name in enumerate(categories)}
    indices = [
        index_by_name[name] if name in index_by_name else index_by_spelling.get(normalize_spelling(name), -1)
        for name in feature.categories
    ]
    code_map = np.array([*indices, -1, -1])  # The two negative codes index the last entries.
    code_map[MISSING_CODE] = len(categories)
    return code_map


def _build_csr(values: Array, column_indices: Array, indptr: Array, column_count: int) -> Any:
    """Return a float32 CSR array, without the entries whose column index is -1."""
    keep_mask = column_indices >= 0
    filtered_indptr = np.append(0, np.cumsum(keep_mask))[indptr]
    components = values[keep_mask].astype(np.float32), column_indices[keep_mask], filtered_indptr
    return csr_array(components, (len(indptr) - 1, column_count))


def _stack_sparse(matrices: list[Any]) -> Any:
    """Return the CSR arrays stacked horizontally, or None if there are none."""
    if not matrices:
        return None
    return matrices[0] if len(matrices) == 1 else hstack(matrices, "csr")
