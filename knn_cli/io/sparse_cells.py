"""Sparse numeric rows, and the rule for when a table stays sparse."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array, vstack

from knn_cli.errors import DataError
from knn_cli.io.table import MAX_COLUMNS
from knn_cli.messages import Message
from knn_cli.utils import resources
from knn_cli.utils.arrays import Array, mix_bits, sum_segment_hashes

MAX_SPARSE_COLUMNS = 1 << 24
BYTES_PER_FEATURE = 1000  # the overhead of a dense column, besides its values
MIN_SPARSE_CELLS = 10_000_000
MIN_CELLS_PER_NONZERO = 20


def should_stay_sparse(row_count: int, column_count: int, nonzero_count: int) -> bool:
    """Return True if a table should be one sparse feature, and not one feature per column."""
    cell_count = row_count * column_count
    return column_count > MAX_COLUMNS or cell_count > max(MIN_SPARSE_CELLS, MIN_CELLS_PER_NONZERO * nonzero_count)


class SparseRow(NamedTuple):
    indices: Array  # column indices, shape (nonzero_count,)
    values: Array  # shape (nonzero_count,)


@dataclass(frozen=True)
class SparseCells:
    matrix: Any  # a canonical SciPy CSR array: sorted indices, no duplicates and no explicit zeros

    @classmethod
    def from_matrix(cls, data: Any, shape: tuple[int, int] | None = None) -> SparseCells:
        """Return a copy of anything that `csr_array` accepts. Raises ValueError if its arrays are inconsistent."""
        matrix = csr_array(data, shape, copy=True)
        matrix.check_format()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return cls(matrix)

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """Return `SparseCells` for a slice or an index array, and a `SparseRow` for a scalar index."""
        if np.ndim(key) or isinstance(key, slice):
            return SparseCells(self.matrix[key])
        row_index = int(key) % len(self)
        start, stop = self.matrix.indptr[row_index : row_index + 2]
        return SparseRow(self.matrix.indices[start:stop], self.matrix.data[start:stop])

    def resize_columns(self, column_count: int) -> SparseCells:
        """Return the rows padded with zero columns, or truncated, to `column_count`."""
        matrix = self.matrix
        if column_count < self.shape[1]:
            return SparseCells(matrix[:, :column_count])
        return SparseCells(type(matrix)((matrix.data, matrix.indices, matrix.indptr), (len(self), column_count)))

    def to_dense(self, operation: Message, hint: Message, ignore_column_limit: bool = False) -> Array:
        """Return a dense array of `shape`, or raise a DataError that names `operation` and ends with `hint`.

        The column limit applies only to files, so other callers set `ignore_column_limit`.
        """
        row_count, column_count = self.shape
        byte_count = column_count * (2 * row_count * self.matrix.dtype.itemsize + BYTES_PER_FEATURE)
        exceeds_column_limit = column_count > MAX_COLUMNS and not ignore_column_limit
        if exceeds_column_limit or not resources.fits_in_memory(byte_count):
            problem = f"{row_count:,} sparse rows of {column_count:,} columns are too large for that"
            raise DataError(t"{operation} needs a dense table, and {problem}. {hint}")
        return self.matrix.toarray()

    def get_row_indices(self, value_mask: Array) -> Array:
        """Return the row index of each stored value that `value_mask`, of shape (nonzero_count,), selects."""
        return np.searchsorted(self.matrix.indptr, np.flatnonzero(value_mask), "right") - 1

    def append_rows(self, others: Sequence[SparseCells]) -> SparseCells:
        """Return these rows followed by those of `others`."""
        return SparseCells(vstack([cells.matrix for cells in (self, *others)], "csr"))

    def hash_rows(self) -> Array:
        """Return a uint64 hash of each row. All NaN bit patterns hash equally."""
        values = self.matrix.data.astype(np.float64)
        values[values != values] = np.nan
        cell_hashes = mix_bits(mix_bits(values.view(np.uint64)) + self.matrix.indices.astype(np.uint64))
        return sum_segment_hashes(cell_hashes, self.matrix.indptr)

    def get_missing_mask(self) -> Array:
        """Return a boolean mask of the rows that contain NaN."""
        return np.bincount(self.get_row_indices(np.isnan(self.matrix.data)), minlength=len(self)) > 0

    def serialize(self) -> dict[str, Array]:
        return {"values": self.matrix.data, "positions": self.matrix.indices, "lengths": np.diff(self.matrix.indptr)}
