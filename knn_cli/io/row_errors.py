"""Collect the invalid rows that vectorised checks find in a table."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from knn_cli.errors import RowError
from knn_cli.io.table import InvalidColumn, InvalidRows
from knn_cli.messages import Message, render
from knn_cli.utils.arrays import Array

MAX_MARKERS = 5  # If a column has more distinct invalid texts, they are not missing-value markers.


def merge_invalid_columns(columns: Iterable[InvalidColumn]) -> tuple[InvalidColumn, ...]:
    """Return the first entry for each column name, with the marker options of all its entries."""
    merged_columns: dict[str, InvalidColumn] = {}
    for column in columns:
        first_entry = merged_columns.setdefault(column.name, column)
        marker_options = None
        if first_entry.marker_options is not None and column.marker_options is not None:
            marker_options = first_entry.marker_options | column.marker_options
            if len(marker_options) > MAX_MARKERS:
                marker_options = None
        merged_columns[column.name] = first_entry._replace(marker_options=marker_options)
    return tuple(merged_columns.values())


class RowErrorCollector:
    """Records which rows are invalid, and the error of the first. `files` names each row's file, if rows are files."""

    def __init__(self, source: str, line_numbers: Array, files: Sequence[str] | None = None) -> None:
        self._source = source
        self._line_numbers = line_numbers
        self._files = files
        self._problems: list[tuple[int, Message]] = []  # (row_index, problem)
        self._invalid_columns: list[InvalidColumn] = []
        self._has_malformed_rows = False
        self.valid_mask = np.ones(len(line_numbers), bool)  # shape (row_count,)

    def add_rows(
        self, row_indices: Array, describe_problem: Callable[[], Message], column: InvalidColumn | None = None
    ) -> None:
        """Mark the sorted `row_indices` as invalid. Thread-safe.

        `describe_problem` returns the message for the first of them. It is called only if no earlier row is invalid.
        """
        self.valid_mask[row_indices] = False
        if column:
            self._invalid_columns.append(column)
        elif len(row_indices):
            self._has_malformed_rows = True
        if len(row_indices) and all(row_indices[0] < row_index for row_index, _ in self._problems):
            self._problems.append((int(row_indices[0]), describe_problem()))

    def add_duplicate_cells(self, row_indices: Array, column_indices: Array, column_count: int) -> None:
        """Mark the rows in which a column occurs twice. Both index arrays have one entry per sparse cell."""
        flat_indices = row_indices * column_count + column_indices
        if (np.diff(flat_indices) <= 0).any():
            flat_indices = np.sort(flat_indices)
            duplicate_indices = flat_indices[1:][np.diff(flat_indices) == 0]
            self.add_rows(duplicate_indices // column_count, lambda: "a column is given twice.")

    @property
    def invalid_rows(self) -> InvalidRows | None:
        if not self._problems:
            return None
        # Two threads may report the same row. The text then breaks the tie.
        row_index, problem = min(self._problems, key=lambda entry: (entry[0], render(entry[1])))
        source = self._files[row_index] if self._files else self._source
        first_error = RowError(source, int(self._line_numbers[row_index]), problem)
        columns = merge_invalid_columns(sorted(self._invalid_columns, key=lambda column: (column.line, column.name)))
        return InvalidRows(self._line_numbers[~self.valid_mask], first_error, columns, self._has_malformed_rows)
