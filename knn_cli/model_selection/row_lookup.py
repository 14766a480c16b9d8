"""Find the training row that a query equals, up to the rounding of a file format."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from knn_cli.io.sparse_cells import SparseCells
from knn_cli.model.training_set import Searchable
from knn_cli.preprocessing.dataset import Dataset, hash_rows
from knn_cli.schema.features.base import StorageType
from knn_cli.schema.features.date import DateFeature
from knn_cli.schema.features.location import LocationFeature
from knn_cli.schema.features.sparse import SparseValues
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import (
    CACHE_ELEMENT_COUNT,
    Array,
    find_run_starts,
    find_sorted_indices,
    iterate_slices,
    mix_bits,
)

RELATIVE_TOLERANCE = 6.5e-7  # Seven significant digits, plus float32.
ABSOLUTE_TOLERANCE = 6e-11  # pandas writes ten decimals to JSON.
# These are not stored in the unit that a file rounds: JSON keeps milliseconds, and 0.0001 degrees are 0.011 km.
ABSOLUTE_TOLERANCE_BY_TYPE = frozendict({DateFeature.type_name: 1e-3, LocationFeature.type_name: 0.012})
FLOAT64_TOLERANCE = 1e-15
# Values with a large offset, such as epoch milliseconds, all agree in seven digits and are still distinct.
MAX_RANGE_FRACTION = 1e-3
GRID_CELL_SIZE = 1024  # in multiples of the tolerance
MAX_GRID_COLUMNS = 32
MAX_BUCKET_SIZE = 64  # A query is compared with at most this many distinct rows of a grid cell.
MAX_SAMPLE_ROWS = 4096
MAX_SAMPLE_CELLS = 1 << 20


class RoundingTolerance(NamedTuple):
    """The rounding error that is allowed in each numeric column."""

    absolute: Array
    relative: Array

    @classmethod
    def from_schema(cls, schema: Schema) -> RoundingTolerance:
        features = schema.features_by_storage[StorageType.NUMBERS]
        absolute = [ABSOLUTE_TOLERANCE_BY_TYPE.get(feature.type_name, ABSOLUTE_TOLERANCE) for feature in features]
        is_converted = [feature.type_name in ABSOLUTE_TOLERANCE_BY_TYPE for feature in features]
        relative = np.where(is_converted, FLOAT64_TOLERANCE, RELATIVE_TOLERANCE)
        column_counts = np.array([feature.dimension_count for feature in features], np.intp)
        return cls(np.repeat(absolute, column_counts), np.repeat(relative, column_counts))

    def select_columns(self, column_indices: Array) -> RoundingTolerance:
        return RoundingTolerance(self.absolute[column_indices], self.relative[column_indices])

    def compute_radius(self, values: Array) -> Array:
        return self.absolute + self.relative * np.abs(values, dtype=np.float64)

    def is_close(self, left: Array, right: Array) -> Array:
        """Compare elementwise. NaN equals NaN."""
        difference = np.abs(np.subtract(left, right, dtype=np.float64))
        return (difference <= self.compute_radius(left)) | (np.isnan(left) & np.isnan(right))

    def compute_positions(self, values: Array) -> Array:
        """Map values monotonically to a scale on which close values are less than 2 apart. NaN maps to 0."""
        with np.errstate(over="ignore"):
            positions = values * (self.relative / self.absolute)
        np.arcsinh(positions, out=positions)
        positions /= self.relative
        if np.isfinite(positions).all():
            return positions
        return np.nan_to_num(positions, copy=False, posinf=1e18, neginf=-1e18)


SCALAR_TOLERANCE = RoundingTolerance(np.array(ABSOLUTE_TOLERANCE), np.array(RELATIVE_TOLERANCE))


def compare_rows(left: Dataset, right: Dataset, tolerance: RoundingTolerance) -> Array:
    """Return a mask of the aligned pairs of rows whose features are equal up to rounding."""
    is_equal = (left.categories == right.categories).all(axis=1)
    # The first column alone rejects most pairs, at a fraction of the cost.
    first_column = np.arange(min(1, left.numbers.shape[1]))
    first_tolerance = tolerance.select_columns(first_column)
    is_equal &= first_tolerance.is_close(left.numbers[:, :1], right.numbers[:, :1]).all(axis=1)
    pair_indices = np.flatnonzero(is_equal)
    for chunk in iterate_slices(len(pair_indices), CACHE_ELEMENT_COUNT // max(1, left.numbers.shape[1])):
        indices = pair_indices[chunk]
        is_equal[indices] = tolerance.is_close(left.numbers[indices], right.numbers[indices]).all(axis=1)
    for left_values, right_values in zip(left.sparse, right.sparse):
        is_equal &= _hash_sparse_structure(left_values) == _hash_sparse_structure(right_values)
        if isinstance(left_values, SparseCells) and isinstance(right_values, SparseCells):
            indices = np.flatnonzero(is_equal)
            left_cells = left_values[indices]
            right_cells = right_values[indices]
            is_close = SCALAR_TOLERANCE.is_close(left_cells.matrix.data, right_cells.matrix.data)
            is_equal[indices[left_cells.get_row_indices(~is_close)]] = False
    return is_equal


def _hash_sparse_structure(values: SparseValues) -> Array:
    """Hash what rounding preserves: the terms of a text, or the non-zero columns of sparse numbers."""
    if isinstance(values, SparseCells):
        return SparseCells(values.matrix.astype(bool)).hash_rows()
    return values.hash_rows()


class _QuantizationGrid(NamedTuple):
    """Quantize some numeric columns, so that rows that are equal up to rounding nearly always share a cell."""

    column_indices: Array
    tolerance: RoundingTolerance

    def compute_positions(self, numbers: Array) -> Array:
        """Return coordinates in cells. The offsets keep round numbers off the cell boundaries."""
        positions = self.tolerance.compute_positions(numbers[:, self.column_indices])
        positions *= 1 / GRID_CELL_SIZE
        positions += 0.1 + 0.8 * (np.sqrt(2) * np.arange(1, len(self.column_indices) + 1) % 1)
        return positions

    @property
    def multipliers(self) -> Array:
        """An odd uint64 for each column. A cell's hash is the dot product of its coordinates with them."""
        return mix_bits(np.arange(1, len(self.column_indices) + 1, dtype=np.uint64)) | np.uint64(1)

    def hash_cells(self, positions: Array) -> Array:
        """Return the uint64 hash of the cell that contains each row of `positions`."""
        cells = np.floor(positions).astype(np.int64).view(np.uint64)
        return np.einsum("ij,j->i", cells, self.multipliers)


def _hash_exact_features(dataset: Dataset) -> Array:
    """Return a uint64 hash of the part of each row that rounding preserves."""
    sparse_hashes = [_hash_sparse_structure(values)[:, None] for values in dataset.sparse]
    return hash_rows(dataset.categories, *sparse_hashes)


def _compute_grid_keys(dataset: Dataset, grid: _QuantizationGrid) -> Array:
    keys = _hash_exact_features(dataset)
    for chunk in iterate_slices(len(dataset), CACHE_ELEMENT_COUNT // max(1, len(grid.column_indices))):
        keys[chunk] += grid.hash_cells(grid.compute_positions(dataset.numbers[chunk]))
    return keys


def _generate_probes(queries: Dataset, grid: _QuantizationGrid) -> tuple[Array, Array]:
    """Return `(query_indices, keys)` of every cell within a query's tolerance, which is usually one."""
    positions = grid.compute_positions(queries.numbers)
    query_indices = np.arange(len(queries))
    keys = _hash_exact_features(queries) + grid.hash_cells(positions)
    margin = 2 / GRID_CELL_SIZE
    for column, multiplier in zip(positions.T, grid.multipliers):
        # The step to the adjacent cell is -1 or 1 near a boundary, and 0 elsewhere.
        steps = (np.floor(column - margin) + np.floor(column + margin) - 2 * np.floor(column))[query_indices]
        boundary_indices = np.flatnonzero(steps != 0)
        key_offsets = steps[boundary_indices].astype(np.int64).view(np.uint64) * multiplier
        keys = np.append(keys, keys[boundary_indices] + key_offsets)
        query_indices = np.append(query_indices, query_indices[boundary_indices])
    return query_indices, keys


class RowLookup:
    """An index of the training rows by their features. Only hashes and matched rows leave a cluster's workers."""

    def __init__(self, training_set: Searchable) -> None:
        self.training_set = training_set
        self.tolerance = RoundingTolerance.from_schema(training_set.schema)
        self.hashes = training_set.compute_row_hashes()
        order = np.argsort(self.hashes)
        starts = find_run_starts(self.hashes[order])
        self.distinct_indices = np.minimum.reduceat(order, starts)  # Sorted by hash.
        self._distinct_hashes = self.hashes[self.distinct_indices]
        self._copy_counts = np.diff(starts, append=len(order))

    @cached_property
    def sample(self) -> Dataset:
        """Distinct training rows, chosen by hash so that the sample does not depend on row order."""
        dimension_count = len(self.training_set.schema.feature_index_by_dimension)
        max_row_count = np.clip(MAX_SAMPLE_CELLS // dimension_count, 64, MAX_SAMPLE_ROWS)
        return self.training_set.take_rows(self.distinct_indices[:max_row_count])

    @cached_property
    def columns_by_cardinality(self) -> Array:
        """The indices of the numeric columns, those with the most distinct values in the sample first."""
        sorted_columns = np.sort(self.sample.numbers, axis=0)
        return np.argsort(-(sorted_columns[1:] > sorted_columns[:-1]).sum(axis=0), kind="stable")

    @cached_property
    def _max_rounding_errors(self) -> Array:
        """The largest difference in each numeric column that is negligible against the column's range."""
        numbers = self.sample.numbers
        ranges = np.subtract(np.fmax.reduce(numbers), np.fmin.reduce(numbers), dtype=np.float64)
        max_errors: Array = self.tolerance.absolute + MAX_RANGE_FRACTION * np.where(ranges > 0, ranges, np.inf)
        return max_errors

    def get_hash_ranks(self, row_indices: Array) -> Array:
        """Return the index in `distinct_indices` of each training row's features."""
        return np.searchsorted(self._distinct_hashes, self.hashes[row_indices])

    def count_copies(self, row_indices: Array) -> Array:
        """Count the training rows with the features of each of these rows, including the row itself."""
        return self._copy_counts[self.get_hash_ranks(row_indices)]

    def find_equal_rows(self, queries: Dataset) -> Array:
        """Return for each query a training row with the same features up to rounding, or -1."""
        query_hashes = queries.compute_hashes()
        order = np.argsort(query_hashes)
        ranks = np.empty(len(queries), np.intp)
        ranks[order] = find_sorted_indices(self._distinct_hashes, query_hashes[order])
        row_indices = np.where(ranks < 0, -1, self.distinct_indices[ranks])
        if queries.numbers.shape[1] or any(isinstance(values, SparseCells) for values in queries.sparse):
            unmatched_indices = np.flatnonzero(ranks < 0)
            for chunk in iterate_slices(len(unmatched_indices), MAX_SAMPLE_CELLS // max(8, queries.numbers.shape[1])):
                indices = unmatched_indices[chunk]
                row_indices[indices] = self._find_rounded_rows(queries.take(indices))
        return row_indices

    @cached_property
    def _grid_index(self) -> tuple[_QuantizationGrid, Array, Array]:
        """The grid, the sorted keys of the distinct rows, and the row index of each key."""
        column_indices = self.columns_by_cardinality[:MAX_GRID_COLUMNS]
        grid = _QuantizationGrid(column_indices, self.tolerance.select_columns(column_indices))
        keys = self.training_set.map_rows(partial(_compute_grid_keys, grid=grid))[self.distinct_indices]
        order = np.argsort(keys)
        return grid, keys[order], self.distinct_indices[order]

    def _find_rounded_rows(self, queries: Dataset) -> Array:
        """Return for each query the closest training row within the tolerance, or -1."""
        grid, sorted_keys, sorted_row_indices = self._grid_index
        query_indices, keys = _generate_probes(queries, grid)
        order = np.argsort(keys)
        query_indices = query_indices[order]
        keys = keys[order]
        starts = np.searchsorted(sorted_keys, keys)
        bucket_sizes = np.searchsorted(sorted_keys, keys, "right") - starts
        row_indices = np.full(len(queries), -1)
        min_errors = np.full(len(queries), np.inf)
        for offset in range(min(MAX_BUCKET_SIZE, int(bucket_sizes.max()))):
            is_active = bucket_sizes > offset
            indices = query_indices[is_active]
            candidate_indices = sorted_row_indices[starts[is_active] + offset]
            candidates = self.training_set.take_rows(candidate_indices)
            probes = queries.take(indices)
            differences = np.abs(np.subtract(candidates.numbers, probes.numbers, dtype=np.float64))
            errors = np.nansum(differences / self.tolerance.compute_radius(probes.numbers), axis=1)
            is_better = compare_rows(candidates, probes, self.tolerance) & (errors < min_errors[indices])
            is_better &= ~(differences > self._max_rounding_errors).any(axis=1)
            row_indices[indices[is_better]] = candidate_indices[is_better]
            min_errors[indices[is_better]] = errors[is_better]
        return row_indices
