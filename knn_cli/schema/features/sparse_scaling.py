"""Impute and scale sparse columns with the same distances as for a dense table, while preserving sparsity."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from knn_cli.io.sparse_cells import SparseCells
from knn_cli.schema.features.base import MAX_MAGNITUDE
from knn_cli.utils.arrays import Array, find_run_starts, find_sorted_indices, sort_unique
from knn_cli.utils.rounding_error import is_rounding_error


@dataclass(frozen=True)
class SparseScaler:
    """Column statistics that include the implicit zeros. Each array has shape (used_count,).

    A column is used if it has a stored value in some training row. A dimension is an index into `used_columns`.
    """

    used_columns: Array  # sorted column indices
    median: Array
    minimum: Array
    maximum: Array
    mean: Array  # relative to `minimum`
    std: Array

    @classmethod
    def fit(cls, values: SparseCells) -> SparseScaler:
        row_count = len(values)
        used_columns = sort_unique(values.matrix.indices)
        used_count = len(used_columns)
        dimensions = _find_dimensions(used_columns, values)
        data = values.matrix.data.astype(np.float64)
        zero_counts = row_count - np.bincount(dimensions, minlength=used_count)

        median = _compute_medians(dimensions, data, zero_counts, row_count)
        missing_entries = np.flatnonzero(np.isnan(data))
        data[missing_entries] = median[dimensions[missing_entries]]

        minimum = np.where(zero_counts, 0, np.inf)
        maximum = np.where(zero_counts, 0, -np.inf)
        np.minimum.at(minimum, dimensions, data)
        np.maximum.at(maximum, dimensions, data)
        maximum = np.where(is_rounding_error(minimum, maximum), minimum, maximum)
        data = np.minimum(data, maximum[dimensions])

        # The moments are computed in units of the range, so that no square overflows.
        ranges = np.where(maximum > minimum, maximum - minimum, 1)
        data = (data - minimum[dimensions]) / ranges[dimensions]
        scaled_zero = np.where(zero_counts, -minimum, 0) / ranges
        mean = (np.bincount(dimensions, data, used_count) + zero_counts * scaled_zero) / row_count
        stored_squares = np.bincount(dimensions, (data - mean[dimensions]) ** 2, used_count)
        variance = (stored_squares + zero_counts * (scaled_zero - mean) ** 2) / row_count
        return cls(used_columns, median, minimum, maximum, mean * ranges, np.sqrt(variance) * ranges)

    @property
    def has_variance(self) -> bool:
        return bool((self.maximum > self.minimum).any())

    def get_scale_factor(self, scale: str) -> float:
        return 1.0

    def preserves_origin(self, scale: str) -> bool:
        """Return True if `to_matrix` has the same origin as dense scaling, which affects angles but not differences."""
        if scale == "minmax":
            return not ((self.minimum < 0) & (self.maximum >= 0)).any()
        return scale == "none"

    def to_matrix(self, values: SparseCells, scale: str) -> Any:
        """Return a CSR array of shape (row_count, used_count + 1).

        Without scaling, the last dimension is the row's norm over all the columns that are unused in training.
        """
        unseen_dimension = len(self.used_columns)
        dimensions = _find_dimensions(self.used_columns, values)
        data = values.matrix.data.astype(np.float64)
        missing_entries = np.flatnonzero(np.isnan(data))
        data[missing_entries] = np.append(self.median, 0)[dimensions[missing_entries]]

        is_unseen = dimensions == unseen_dimension
        unseen_entries = np.flatnonzero(is_unseen)
        unseen_magnitudes = np.abs(data[unseen_entries])
        data[unseen_entries] = 0
        matrix = csr_array((data, dimensions, values.matrix.indptr.copy()), (len(values), unseen_dimension + 1))
        matrix.eliminate_zeros()
        if scale != "none":
            divisors = self.maximum - self.minimum if scale == "minmax" else self.std
            return self._scale_columns(matrix, divisors)

        unseen_rows = values.get_row_indices(is_unseen)
        run_starts = find_run_starts(unseen_rows)
        if len(run_starts):
            norms = np.hypot.reduceat(unseen_magnitudes, run_starts)
            coordinates = (unseen_rows[run_starts], np.full(len(run_starts), unseen_dimension))
            matrix = matrix + csr_array((norms, coordinates), matrix.shape)
        return matrix

    def _scale_columns(self, matrix: Any, divisors: Array) -> Any:
        """Return `matrix` divided by `divisors`, with constant columns set to zero. May modify `matrix`."""
        row_count = matrix.shape[0]
        is_varying = self.maximum > self.minimum
        # A column that is never zero is already dense, and subtracting its minimum preserves small differences.
        dense_dimensions = np.flatnonzero(is_varying & ((self.minimum > 0) | (self.maximum < 0)))
        if len(dense_dimensions):
            offsets = np.tile(self.minimum[dense_dimensions], row_count)
            indices = np.tile(dense_dimensions, row_count)
            indptr = np.arange(row_count + 1) * len(dense_dimensions)
            matrix = matrix - csr_array((offsets, indices, indptr), matrix.shape)
        with np.errstate(over="ignore"):
            factors = is_varying / np.maximum(divisors, 1 / MAX_MAGNITUDE)
            matrix.data *= factors[matrix.indices]
        np.clip(matrix.data, -MAX_MAGNITUDE, MAX_MAGNITUDE, out=matrix.data)
        matrix.eliminate_zeros()
        return matrix

    def extend_dimensions(self, values: SparseCells) -> SparseScaler:
        return self  # The dimensions are the table's columns, which appending does not change.

    def serialize(self) -> dict[str, Array]:
        return {
            "used": self.used_columns,
            "median": self.median,
            "low": self.minimum,
            "high": self.maximum,
            "mean": self.mean,
            "deviation": self.std,
        }

    @classmethod
    def deserialize(cls, arrays: Mapping[str, Array], column_count: int) -> SparseScaler:
        used_columns = arrays["used"]
        statistics = [arrays[key] for key in ("median", "low", "high", "mean", "deviation")]
        if used_columns.dtype.kind != "i" or not (np.diff(used_columns, prepend=-1, append=column_count) > 0).all():
            raise ValueError("the used columns are not increasing column indices")
        for statistic in statistics:
            if statistic.shape != (len(used_columns),) or not (abs(statistic) <= 2 * MAX_MAGNITUDE).all():
                raise ValueError("invalid column statistics")
        return cls(used_columns, *(statistic.astype(np.float64) for statistic in statistics))


def _find_dimensions(used_columns: Array, values: SparseCells) -> Array:
    """Return each stored value's index in `used_columns`, or `len(used_columns)` if its column is unused."""
    column_indices = values.matrix.indices
    column_count = values.shape[1]
    if column_count > 16 * len(column_indices):  # A lookup table would be far larger than the data.
        return find_sorted_indices(used_columns, column_indices, missing_index=len(used_columns))
    table_size = max(column_count, int(used_columns.max(initial=0)) + 1)
    lookup_table = np.full(table_size, len(used_columns), np.int32)
    lookup_table[used_columns] = np.arange(len(used_columns))
    return lookup_table[column_indices]


def _compute_medians(dimensions: Array, data: Array, zero_counts: Array, row_count: int) -> Array:
    """Return the median of each used column, including implicit zeros and excluding NaN."""
    medians = np.zeros(len(zero_counts))
    # The median can be nonzero only if at least half of the rows have a stored value.
    is_dense = 2 * zero_counts <= row_count
    entries = np.flatnonzero(is_dense[dimensions])
    entries = entries[np.argsort(dimensions[entries], kind="stable")]
    columns = np.split(data[entries], np.cumsum(row_count - zero_counts[is_dense]))
    for dimension, stored_values in zip(np.flatnonzero(is_dense), columns):
        observed_values = np.append(stored_values[~np.isnan(stored_values)], np.zeros(zero_counts[dimension]))
        medians[dimension] = np.median(observed_values) if len(observed_values) else 0
    return medians
