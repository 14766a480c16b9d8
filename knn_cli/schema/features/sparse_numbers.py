"""A wide, mostly zero table as a single feature. Distances equal those with one numeric feature per column."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from knn_cli.errors import DataError, format_count
from knn_cli.io.formats import libsvm
from knn_cli.io.number_formats import PLAIN_STYLE, NumberStyle
from knn_cli.io.sparse_cells import MAX_SPARSE_COLUMNS, SparseCells, SparseRow
from knn_cli.messages import quote
from knn_cli.schema.columns.cells import ColumnCells, TableCells, find_numeric_markers
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.features.base import MAX_MAGNITUDE, FitContext
from knn_cli.schema.features.context import TransformContext
from knn_cli.schema.features.sparse import SparseFeature
from knn_cli.schema.features.sparse_scaling import SparseScaler
from knn_cli.utils.arrays import Array
from knn_cli.utils.formatting import format_number, to_json_number

MAX_DISPLAYED_PAIRS = 4


@dataclass(frozen=True)
class SparseNumberFeature(SparseFeature):
    """Values are `SparseCells` of shape (row_count, len(column_numbers)). A missing value is a stored NaN."""

    type_name = "sparse"
    report_heading = "Sparse"
    expected_input = "pairs of a column and its value, like 3:0.5 7:2"

    column_numbers: range  # as numbered in the file, from 0 or 1

    @property
    def sparse_columns(self) -> range:
        return self.column_numbers

    @classmethod
    def accepts_column(cls, profile: ColumnProfile, fit_context: FitContext) -> bool:
        return fit_context.sparse_columns is not None

    @classmethod
    def from_column(cls, profile: ColumnProfile, fit_context: FitContext) -> Self:
        assert fit_context.sparse_columns is not None
        return cls(profile.name, (profile.column_index,), fit_context.sparse_columns)

    def parse_values(self, transform_context: TransformContext) -> SparseCells:
        source = transform_context.table.source
        column_count = len(self.column_numbers)
        values = self._read_rows(transform_context)
        if values.shape[1] > column_count:
            warning = libsvm.format_extra_columns_warning(source, self.column_numbers)
            transform_context.warnings["extra columns", self.name] = warning
        missing_markers = transform_context.cells.missing_markers.for_column(self.column_indices[0])
        if find_numeric_markers(np.zeros(1), missing_markers, PLAIN_STYLE).any():
            raise DataError(f"{source}: 0 cannot mark a missing value in a sparse table, which stores no zeros.")
        _, values = self.apply_markers(values.resize_columns(column_count), missing_markers)
        is_overflow = np.abs(values.matrix.data, dtype=np.float64) > MAX_MAGNITUDE

        def describe_overflow() -> str:
            column_number = self.column_numbers[values.matrix.indices[is_overflow][0]]
            return f"column {column_number} is infinite or beyond {MAX_MAGNITUDE:g}. Correct it, or write nan."

        transform_context.row_errors.add_rows(values.get_row_indices(is_overflow), describe_overflow)
        transform_context.missing_counts[self.name] = int(np.isnan(values.matrix.data).sum())
        return values

    def _read_rows(self, transform_context: TransformContext) -> SparseCells:
        """Return the rows of a sparse table, a dense table, or a column of LIBSVM pairs."""
        table = transform_context.table
        column_count = len(self.column_numbers)
        if table.sparse is not None:
            return table.sparse
        if table.column_count >= column_count:
            columns = [self._parse_dense_column(transform_context, index) for index in range(column_count)]
            return SparseCells.from_matrix(np.array(columns, np.float64).T)
        texts = transform_context.cells[self.column_indices[0]].trimmed_texts
        return libsvm.parse_unlabelled_rows(texts, self.column_numbers, transform_context.row_errors)

    def _parse_dense_column(self, transform_context: TransformContext, table_column_index: int) -> Array:
        cells = ColumnCells(transform_context.table.get_cells(table_column_index), MissingMarkers())
        numbers, invalid_rows = cells.parse_numbers(NumberStyle(transform_context.decimal or "."))

        def describe_problem() -> str:
            cell = cells.get_text(invalid_rows[0])
            return f"column {self.column_numbers[table_column_index]} holds {quote(cell)}, which is not a number."

        transform_context.row_errors.add_rows(invalid_rows, describe_problem)
        return numbers

    def extend_with_cells(self, cells: TableCells, fit_context: FitContext) -> Self:
        column_count = len(self.column_numbers)
        if cells.table.sparse is not None:
            column_count = max(column_count, cells.table.sparse.shape[1])
        first_number = self.column_numbers.start
        return replace(self, column_numbers=range(first_number, first_number + column_count))

    def convert_values(self, values: SparseCells, previous_feature: Self) -> SparseCells:
        return values.resize_columns(len(self.column_numbers))

    def create_missing_values(self, row_count: int) -> SparseCells:
        return SparseCells.from_matrix((row_count, len(self.column_numbers)))

    def apply_markers(self, values: SparseCells, missing_markers: MissingMarkers) -> tuple[Self, SparseCells]:
        column_markers = missing_markers.for_column(self.column_indices[0])
        marker_mask = find_numeric_markers(values.matrix.data, column_markers, PLAIN_STYLE)
        if not marker_mask.any():
            return self, values
        matrix = values.matrix.astype(np.float64)
        matrix.data[marker_mask] = np.nan
        return self, SparseCells(matrix)

    def fit(self, values: SparseCells) -> SparseScaler:
        return SparseScaler.fit(values)

    def summarize_groups(self, values: SparseCells, group_indices: Array, group_count: int) -> SparseCells:
        """Return each group's column means, keeping only the `MAX_DISPLAYED_PAIRS` of largest magnitude."""
        entries = values.matrix.tocoo()
        entry_groups = group_indices[entries.row]
        contributions = np.nan_to_num(entries.data) / np.bincount(group_indices)[entry_groups]
        shape = (group_count, values.shape[1])
        means = SparseCells.from_matrix((contributions, (entry_groups, entries.col)), shape).matrix
        for start, stop in pairwise(means.indptr):
            descending_order = np.argsort(-np.abs(means.data[start:stop]), kind="stable")
            means.data[start + descending_order[MAX_DISPLAYED_PAIRS:]] = 0
        return SparseCells.from_matrix(means)

    def format_value(self, value: SparseRow, digits: int = 7) -> str:
        indices = value.indices[:MAX_DISPLAYED_PAIRS].tolist()
        numbers = value.values[:MAX_DISPLAYED_PAIRS].tolist()
        pairs = []
        for index, number in zip(indices, numbers):
            number_text = "?" if math.isnan(number) else format_number(number, min(digits, 3))
            pairs.append(f"{self.column_numbers[index]}:{number_text}")
        omitted_count = len(value.values) - MAX_DISPLAYED_PAIRS
        if omitted_count > 0:
            return f"{' '.join(pairs)} and {omitted_count:,} more"
        return " ".join(pairs) or "all zero"

    def to_json(self, value: SparseRow) -> Any:
        pairs = zip(value.indices.tolist(), value.values.tolist())
        return {str(self.column_numbers[index]): to_json_number(number) for index, number in pairs}

    def describe_range(self, extremes: Array, digits: int = 4) -> str:
        return f"columns {self.column_numbers[0]} to {self.column_numbers[-1]}"

    def range_to_json(self, extremes: Array) -> dict[str, Any]:
        return {"kind": self.type_name, "length": len(self.column_numbers)}

    @property
    def report_entry(self) -> str | None:
        return f"{self.name} ({format_count(len(self.column_numbers), 'column')})"

    def serialize(self) -> dict[str, Any]:
        return {"first": self.column_numbers.start, "length": len(self.column_numbers)}

    @classmethod
    def deserialize(cls, name: str, column_indices: tuple[int, ...], state: Mapping[str, Any]) -> Self:
        first_number = int(state["first"])
        column_count = int(state["length"])
        if column_indices != (0,) or first_number not in (0, 1) or not 0 < column_count <= MAX_SPARSE_COLUMNS:
            raise ValueError("invalid range of sparse columns")
        return cls(name, column_indices, range(first_number, first_number + column_count))

    def deserialize_arrays(self, arrays: Mapping[str, Array]) -> tuple[SparseCells, SparseScaler]:
        data = arrays["values"]
        indices = arrays["positions"]
        row_lengths = arrays["lengths"]
        has_valid_dtypes = data.dtype.kind in "iuf" and indices.dtype.kind in "iu" and row_lengths.dtype.kind in "iu"
        is_consistent = has_valid_dtypes and row_lengths.sum() == len(data) and (row_lengths >= 0).all()
        if not is_consistent or (abs(data) > np.float64(MAX_MAGNITUDE)).any():
            raise ValueError("invalid sparse value arrays")
        indptr = np.append(0, np.cumsum(row_lengths, dtype=np.int64))
        column_count = len(self.column_numbers)
        values = SparseCells.from_matrix((data, indices.astype(np.int32), indptr), (len(row_lengths), column_count))
        return values, SparseScaler.deserialize(arrays, column_count)
