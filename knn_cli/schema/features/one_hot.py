"""One-hot labels: one column per class, exactly one of which is 1 in each row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from knn_cli.io.number_formats import PLAIN_STYLE
from knn_cli.schema.columns.cells import TableCells
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.columns.vocabulary import Vocabulary
from knn_cli.schema.features.base import MISSING_CODE, FitContext, require_string
from knn_cli.schema.features.category import CategoryFeature
from knn_cli.schema.features.context import TransformContext
from knn_cli.utils.arrays import Array


@dataclass(frozen=True)
class OneHotFeature(CategoryFeature):
    """Used only for the label, and never inferred for an input column."""

    type_name = "one-hot"
    option = None

    column_names: tuple[str, ...]  # the class names, in the order of `column_indices`

    @classmethod
    def accepts_column(cls, profile: ColumnProfile, fit_context: FitContext) -> bool:
        return False

    @classmethod
    def from_columns(cls, column_indices: Sequence[int], column_names: Sequence[str]) -> Self:
        """Return a label with one class per column, named after that column."""
        name = f"{column_names[0]}-{column_names[-1]}"
        vocabulary = Vocabulary(dict.fromkeys(column_names, 1), "keep")
        return cls(name, tuple(column_indices), vocabulary, tuple(column_names))

    def parse_values(self, transform_context: TransformContext) -> Array:
        row_count = len(transform_context.table)
        codes = np.full(row_count, MISSING_CODE, np.int32)
        one_counts = np.zeros(row_count, np.intp)
        has_zero = np.zeros(row_count, bool)
        for column_index, code in zip(self.column_indices, self.vocabulary.get_codes(self.column_names)):
            numbers, text_rows = transform_context.cells[column_index].parse_numbers_in_any_style(PLAIN_STYLE, ".,")
            is_zero = numbers == 0
            is_one = numbers == 1
            non_binary_rows = np.flatnonzero(~is_zero & ~is_one & ~np.isnan(numbers))
            invalid_rows = np.sort(np.append(text_rows, non_binary_rows))
            transform_context.reject_cells(column_index, invalid_rows, "and a one-hot label has only 0 and 1.")
            codes[is_one] = code
            one_counts += is_one
            has_zero |= is_zero
        ambiguous_rows = np.flatnonzero((one_counts > 1) | ((one_counts == 0) & has_zero))
        problem = f"of the label's columns, {self.name}, hold 1, and exactly one must. Correct the row."
        transform_context.row_errors.add_rows(ambiguous_rows, lambda: f"{one_counts[ambiguous_rows[0]]} {problem}")
        return codes

    def recognises_cell(self, cell: str) -> bool:
        integer_part = cell.lower().partition(".")[0]
        return integer_part in ("0", "1", "true", "false") or cell in self.column_names

    def extend_with_cells(self, cells: TableCells, fit_context: FitContext, keep_names: bool = False) -> Self:
        return self

    def apply_markers(self, values: Array, missing_markers: MissingMarkers) -> tuple[Self, Array]:
        return self, values

    def serialize(self) -> dict[str, Any]:
        return {"classes": self.column_names}

    @classmethod
    def deserialize(cls, name: str, column_indices: tuple[int, ...], state: Mapping[str, Any]) -> Self:
        class_names = [require_string(class_name) for class_name in state["classes"]]
        if len(class_names) != len(column_indices):
            raise ValueError("the class count differs from the column count")
        return cls.from_columns(column_indices, class_names)
