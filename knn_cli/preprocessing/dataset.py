"""Encoded rows before scaling: numbers, category codes, sparse values, targets and each row's origin."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from knn_cli.io import arrow
from knn_cli.schema.features.base import Feature, FeatureValues, StorageType
from knn_cli.schema.features.sparse import SparseValues
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import CACHE_ELEMENT_COUNT, Array, iterate_slices, mix_bits
from knn_cli.utils.parallel import ExecutionContext

if TYPE_CHECKING:  # A dataclass would resolve a lazy import, which is circular.
    from knn_cli.preprocessing.statistics import Statistics


@dataclass(frozen=True)
class Dataset:
    numbers: Array  # shape (row_count, number_dimension_count), any numeric dtype; NaN where missing
    categories: Array  # category codes, shape (row_count, category_feature_count)
    target: Array  # class codes or floats, shape (row_count,); 0 without a label
    line_numbers: Array  # 1-based; 0 where a row is a whole file
    source_indices: Array  # each row's index in `sources`
    sources: tuple[str, ...]
    groups: Array | None = None  # group codes; rows with the same code never vote for each other
    sparse: tuple[SparseValues, ...] = ()  # one entry per sparse feature
    ids: arrow.StringArray | None = None
    # Cells that are only displayed, by column index.
    passthrough_cells: Mapping[int, arrow.StringArray] = field(default_factory=dict)
    statistics: Statistics | None = None  # set if `numbers` was scanned while it was read
    # The features for which these queries give no value. They are stored as missing.
    omitted_features: frozenset[str] = frozenset()
    times: Array | None = None  # the values of `Schema.time_column`: float64, shape (row_count,); NaN where missing

    def __post_init__(self) -> None:
        if self.statistics is not None and self.statistics.numbers is not self.numbers:
            object.__setattr__(self, "statistics", None)

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields without `statistics`, which also refers to `numbers`, so joblib would write them twice."""
        return vars(replace(self, statistics=None))

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, row_indices: slice | Array) -> Dataset:
        """Return the rows selected by a slice, an index array or a boolean mask."""
        return Dataset(
            numbers=self.numbers[row_indices],
            categories=self.categories[row_indices],
            target=self.target[row_indices],
            line_numbers=self.line_numbers[row_indices],
            source_indices=self.source_indices[row_indices],
            sources=self.sources,
            groups=None if self.groups is None else self.groups[row_indices],
            sparse=tuple(values[row_indices] for values in self.sparse),
            ids=None if self.ids is None else _take_cells(self.ids, row_indices),
            passthrough_cells={
                column_index: _take_cells(cells, row_indices) for column_index, cells in self.passthrough_cells.items()
            },
            omitted_features=self.omitted_features,
            times=None if self.times is None else self.times[row_indices],
        )

    def get_values(self, schema: Schema, feature: Feature) -> FeatureValues:
        """Return a feature's sparse values, or a view of shape (row_count,) or (row_count, dimension_count)."""
        dimensions = schema.dimensions_by_feature[feature.name]
        if feature.storage_type is StorageType.SPARSE:
            return self.sparse[dimensions]
        matrix = self.numbers if feature.storage_type is StorageType.NUMBERS else self.categories
        return matrix[:, dimensions]

    def with_values(
        self, schema: Schema, values: Sequence[FeatureValues], context: ExecutionContext | None = None
    ) -> Dataset:
        """Return these rows with their features replaced. `values` has one entry per feature of `schema`."""
        values_by_storage: dict[StorageType, list[FeatureValues]] = {storage_type: [] for storage_type in StorageType}
        for feature_values, feature in zip(values, schema.features):
            values_by_storage[feature.storage_type].append(feature_values)
        context = context or ExecutionContext(threads=1)
        return replace(
            self,
            numbers=_stack_columns(values_by_storage[StorageType.NUMBERS], len(self), np.uint8, context),
            categories=_stack_columns(values_by_storage[StorageType.CODES], len(self), np.int32, context),
            sparse=tuple(values_by_storage[StorageType.SPARSE]),
        )

    def with_missing_features(self, schema: Schema, names: frozenset[str]) -> Dataset:
        """Return these rows with every value of the named features missing."""
        if not names:
            return self
        values = [
            feature.create_missing_values(len(self)) if feature.name in names else self.get_values(schema, feature)
            for feature in schema.features
        ]
        return self.with_values(schema, values)

    @property
    def has_features(self) -> bool:
        return bool(self.numbers.shape[1] or self.categories.shape[1] or self.sparse)

    def without_features(self) -> Dataset:
        return replace(self, numbers=self.numbers[:, :0], categories=self.categories[:, :0], sparse=())

    def get_origin(self, row_index: int) -> tuple[str, int]:
        """Return the row's source name and line number."""
        return self.sources[self.source_indices[row_index]], int(self.line_numbers[row_index])

    def compute_hashes(self, *extra_columns: Array) -> Array:
        """Return a uint64 hash of each row's features and its entries in `extra_columns`, each (row_count,)."""
        extra_matrices = (column[:, None] for column in extra_columns)
        return hash_rows(self.numbers, self.categories, *self.compute_sparse_hashes(), *extra_matrices)

    def compute_sparse_hashes(self) -> list[Array]:
        """Return hashes of shape (row_count, 1) for each sparse feature. They have 53 bits, so are exact in float64."""
        return [values.hash_rows()[:, None] >> np.uint64(11) for values in self.sparse]


def _take_cells(cells: arrow.StringArray, selection: slice | Array) -> arrow.StringArray:
    if isinstance(selection, slice):
        return cells[selection]
    row_indices = np.flatnonzero(selection) if selection.dtype == bool else selection
    return arrow.take_rows(cells, row_indices)


def _concatenate_cells(
    datasets: Sequence[Dataset], columns: Sequence[arrow.StringArray | None]
) -> arrow.StringArray | None:
    """Return one column, with empty cells for each dataset whose entry is None, or None if all are."""
    if all(cells is None for cells in columns):
        return None
    padded_columns = [
        arrow.from_strings([""] * len(dataset)) if cells is None else cells for dataset, cells in zip(datasets, columns)
    ]
    return arrow.concatenate_arrays(padded_columns)


def _select_common_dtype(arrays: Sequence[Array], min_dtype: type) -> np.dtype[Any]:
    """Return a dtype, at least as wide as `min_dtype`, that holds all the arrays without loss."""
    dtype = np.result_type(min_dtype, *{array.dtype for array in arrays})
    # A few float64 columns must not double the size of a float32 embedding, if float32 holds them exactly.
    if dtype == np.float64 and any(array.ndim == 2 and array.dtype == np.float32 for array in arrays):
        with np.errstate(over="ignore"):
            wider_arrays = (array for array in arrays if not np.can_cast(array.dtype, np.float32))
            if all(np.array_equal(array.astype(np.float32), array, equal_nan=True) for array in wider_arrays):
                return np.dtype(np.float32)
    return dtype


def _stack_columns(arrays: Sequence[Array], row_count: int, min_dtype: type, context: ExecutionContext) -> Array:
    """Return 1-D and 2-D arrays stacked horizontally. A single matrix is returned without a copy."""
    if len(arrays) == 1 and arrays[0].ndim == 2:
        return arrays[0]
    column_count = sum(1 if array.ndim == 1 else array.shape[1] for array in arrays)
    matrix = np.empty((row_count, column_count), _select_common_dtype(arrays, min_dtype))

    def copy_rows(row_slice: slice) -> None:
        chunks = [array[row_slice] for array in arrays]
        matrix[row_slice] = np.array(chunks).T if column_count == len(arrays) else np.column_stack(chunks)

    if arrays:
        # With a power of two, the columns' chunks would compete for the same cache lines.
        chunk_size = max(4000, CACHE_ELEMENT_COUNT // column_count)
        context.map_parallel(copy_rows, iterate_slices(row_count, chunk_size))
    return matrix


def create_numeric_dataset(numbers: Array, target: Array | None = None) -> Dataset:
    """Return a dataset that wraps `numbers`, of shape (row_count, dimension_count), with the source name "X"."""
    row_count = len(numbers)
    zeros = np.zeros(row_count, np.int32)
    return Dataset(
        numbers=numbers,
        categories=np.empty((row_count, 0), np.int32),
        target=zeros if target is None else target,
        line_numbers=np.arange(1, row_count + 1),
        source_indices=zeros,
        sources=("X",),
    )


def concatenate_datasets(datasets: Sequence[Dataset]) -> Dataset:
    """Return the rows of datasets that share a schema. Groups and times are kept only if all have them."""
    if len(datasets) == 1:
        return datasets[0]
    source_offsets = np.cumsum([0] + [len(dataset.sources) for dataset in datasets])
    source_indices = [dataset.source_indices + offset for dataset, offset in zip(datasets, source_offsets)]
    groups = [dataset.groups for dataset in datasets if dataset.groups is not None]
    times = [dataset.times for dataset in datasets if dataset.times is not None]
    values_by_sparse_feature = zip(*(dataset.sparse for dataset in datasets))
    passthrough_cells = {
        index: _concatenate_cells(datasets, [dataset.passthrough_cells.get(index) for dataset in datasets])
        for index in datasets[0].passthrough_cells
    }
    return Dataset(
        numbers=np.concatenate([dataset.numbers for dataset in datasets]),
        categories=np.concatenate([dataset.categories for dataset in datasets]),
        target=np.concatenate([dataset.target for dataset in datasets]),
        line_numbers=np.concatenate([dataset.line_numbers for dataset in datasets]),
        source_indices=np.concatenate(source_indices),
        sources=tuple(source for dataset in datasets for source in dataset.sources),
        groups=np.concatenate(groups) if len(groups) == len(datasets) else None,
        sparse=tuple(first.append_rows(others) for first, *others in values_by_sparse_feature),
        ids=_concatenate_cells(datasets, [dataset.ids for dataset in datasets]),
        passthrough_cells=passthrough_cells,
        times=np.concatenate(times) if len(times) == len(datasets) else None,
    )


def to_canonical_bits(matrices: Sequence[Array], row_slice: slice) -> Array:
    """Return the float64 bit patterns of the matrices' rows side by side, with one pattern for 0 and one for NaN."""
    values = np.concatenate([matrix[row_slice] for matrix in matrices], axis=1, dtype=np.float64)
    values += 0.0  # This turns -0.0 into 0.0.
    values[values != values] = np.nan
    return values.view(np.uint64)


def hash_rows(*matrices: Array) -> Array:
    """Return a uint64 hash of each row. Rows that are equal as float64 get equal hashes, whatever their dtype."""
    row_count = len(matrices[0])
    column_count = sum(matrix.shape[1] for matrix in matrices)
    column_salts = mix_bits(np.arange(1, column_count + 1, dtype=np.uint64)) | np.uint64(1)
    hashes = np.empty(row_count, np.uint64)
    for row_slice in iterate_slices(row_count, CACHE_ELEMENT_COUNT // max(column_count, 1)):
        hashes[row_slice] = mix_bits(to_canonical_bits(matrices, row_slice)) @ column_salts
    return hashes


def assign_singleton_groups(dataset: Dataset) -> Dataset:
    """Return the dataset with a new, unique group code for each row that has no group."""
    if dataset.groups is None:
        return dataset
    is_ungrouped = dataset.groups < 0
    if not is_ungrouped.any():
        return dataset
    new_codes = len(dataset) + dataset.groups.max() + np.cumsum(is_ungrouped)
    return replace(dataset, groups=np.where(is_ungrouped, new_codes, dataset.groups))
