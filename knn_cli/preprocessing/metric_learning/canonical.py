"""Sort features by their values, since training depends on the column order."""

from dataclasses import replace

import numpy as np

from knn_cli.preprocessing.dataset import Dataset, hash_rows, to_canonical_bits
from knn_cli.preprocessing.preprocessor import Preprocessor
from knn_cli.schema.features.base import StorageType
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import CACHE_ELEMENT_COUNT, Array, iterate_slices, mix_bits


def canonicalize_features(preprocessor: Preprocessor, dataset: Dataset) -> tuple[Schema, Dataset]:
    """Return the schema and dataset with the features sorted by a hash of their values, without constant features."""
    numbers = preprocessor.remove_rounding_error(dataset.numbers)
    dataset = replace(dataset, numbers=numbers, ids=None, passthrough_cells={})
    # Whether a cell is missing may predict the label, even if all the others are equal.
    is_informative = preprocessor.is_varying | preprocessor.find_missing_features(dataset).any(axis=0)
    selected_indices = np.flatnonzero(is_informative) if is_informative.any() else np.arange(len(is_informative))
    schema, dataset = _select_features(preprocessor.schema, dataset, selected_indices)
    feature_hashes = _hash_features(schema, dataset)
    names = np.array([feature.name for feature in schema.features])
    return _select_features(schema, dataset, np.lexsort((names, feature_hashes)))


def _select_features(schema: Schema, dataset: Dataset, feature_indices: Array) -> tuple[Schema, Dataset]:
    if np.array_equal(feature_indices, np.arange(len(schema.features))):
        return schema, dataset
    selected_schema = replace(schema, features=tuple(schema.features[index] for index in feature_indices))

    def get_dimensions(storage_type: StorageType, dimension_count: int) -> Array:
        dimensions = np.arange(dimension_count)
        features = selected_schema.features_by_storage[storage_type]
        selections = [dimensions[schema.dimensions_by_feature[feature.name]] for feature in features]
        return np.hstack([dimensions[:0], *selections])

    return selected_schema, replace(
        dataset,
        numbers=dataset.numbers.take(get_dimensions(StorageType.NUMBERS, dataset.numbers.shape[1]), axis=1),
        categories=dataset.categories.take(get_dimensions(StorageType.CODES, dataset.categories.shape[1]), axis=1),
        sparse=tuple(dataset.sparse[index] for index in get_dimensions(StorageType.SPARSE, len(dataset.sparse))),
    )


def _hash_features(schema: Schema, dataset: Dataset) -> Array:
    """Return a uint64 for each feature, independent of the order of both rows and columns.

    The first pass hashes each dimension's values with the labels. The second also hashes the rest of each row, which
    separates columns with the same distribution, such as one-hot flags.
    """
    matrices = [dataset.numbers, dataset.categories, *dataset.compute_sparse_hashes()]
    label_hashes = hash_rows(dataset.target[:, None])
    dimension_hashes = np.zeros(len(schema.feature_index_by_dimension), np.uint64)
    for is_second_pass in (False, True):
        sums = np.zeros_like(dimension_hashes)
        for row_slice in iterate_slices(len(dataset), CACHE_ELEMENT_COUNT // len(sums)):
            cell_bits = to_canonical_bits(matrices, row_slice)
            cell_hashes = mix_bits(cell_bits + dimension_hashes + label_hashes[row_slice, None])
            if is_second_pass:
                cell_hashes = mix_bits(cell_hashes + cell_hashes.sum(axis=1, keepdims=True))
            sums += cell_hashes.sum(axis=0)
        dimension_hashes = sums
    feature_hashes = np.zeros(len(schema.features), np.uint64)
    np.add.at(feature_hashes, schema.feature_index_by_dimension, dimension_hashes)
    return feature_hashes
