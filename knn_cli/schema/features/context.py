"""The state through which features read a table's cells and report invalid rows, missing values and warnings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from knn_cli.errors import RowError
from knn_cli.io.row_errors import MAX_MARKERS, RowErrorCollector
from knn_cli.io.table import InvalidColumn, Table
from knn_cli.messages import Column, Hint, Joined, Message, Option, quote
from knn_cli.schema.columns.cells import TableCells, infer_decimal_mark
from knn_cli.schema.columns.selectors import get_column
from knn_cli.utils.arrays import Array

MAX_SUGGESTED_MARKER_LENGTH = 59

# Command-line text, or the result of `Feature.convert_parameter`. Each feature type defines its own value type: a
# column index by default, or a record such as `ColumnOrder`.
type OptionValue = Any
type FeatureOptions = Mapping[str, Sequence[OptionValue]]  # by option name


@dataclass
class TransformContext:
    """The inputs and diagnostics of parsing one table.

    Every `column_index` refers to the training file, regardless of the column order of `table`.
    """

    table: Table
    column_names: Sequence[str]
    column_map: Mapping[int, int]  # training column index -> column index in `table`
    cells: TableCells
    number_columns: Sequence[int] = ()
    is_training: bool = False  # If False, the file may format its values differently from the training file.
    decimal: str | None = None  # the value of --decimal
    feature_options: FeatureOptions = field(default_factory=dict)
    # The decimal separator and the date orders that were inferred from earlier batches of the same file.
    inferred_formats: dict[str, str] = field(default_factory=dict)
    missing_counts: dict[str, int] = field(default_factory=dict)  # by feature name
    warnings: dict[tuple[str, str], Message] = field(default_factory=dict)  # by (category, feature name)
    row_errors: RowErrorCollector = field(init=False)

    def __post_init__(self) -> None:
        self.row_errors = RowErrorCollector(self.table.source, self.table.line_numbers, self.table.files)

    @cached_property
    def detected_decimal(self) -> str | None:
        """The decimal separator that the numbers of a query, test or appended file imply, if any."""
        untyped_columns = [
            self.cells[column_index]
            for column_index in self.number_columns
            if self.column_map[column_index] not in self.table.declared_types
        ]
        previous_decimal = self.inferred_formats.get("decimal")
        if any(cells.plain_numbers is None for cells in untyped_columns):
            return infer_decimal_mark(untyped_columns) or previous_decimal
        if previous_decimal:
            return previous_decimal
        return "." if self.table.separator == "," else None

    def create_option(self, option_name: str, column_index: int, value: str | None = None) -> Option:
        """Return an option for one column, such as `--missing age=0`, for use in a message."""
        return Option(option_name, value, [get_column(self.column_names, column_index)])

    def create_error(self, column_index: int, row_index: int, problem: Message) -> RowError:
        """Return an error about a cell, for a problem that skipping the row would not resolve."""
        return self.table.create_row_error(row_index, self._describe_cell(column_index, row_index, problem))

    def reject_rows(self, column_index: int, row_indices: Array, problem: Message) -> None:
        """Mark the sorted `row_indices` as invalid. `problem` describes the cell of the first."""
        if not len(row_indices):
            return
        first_row = row_indices[0]
        column = self._create_invalid_column(column_index, first_row, problem, marker_options=None)
        self.row_errors.add_rows(row_indices, lambda: self._describe_cell(column_index, first_row, problem), column)

    def reject_cells(self, column_index: int, row_indices: Array, problem: Message, hint: Message = "") -> None:
        """Like `reject_rows`, for unparsable cells that may be missing markers. `hint` starts with a space."""
        if not len(row_indices):
            return
        first_row = row_indices[0]
        marker_options = self._list_marker_options(column_index, row_indices)
        column = self._create_invalid_column(column_index, first_row, problem, marker_options)
        marker_hint: Message = ""
        if marker_options:
            options = Joined(list(marker_options.values()), separator=" ")
            marker_hint = Hint(t"; or, if it marks a missing value, give {options}")
        if column.may_be_header:
            hint = Hint(t" If the row names the columns, give {Option('header')}.")
        message = t"{problem} Correct it{marker_hint}.{hint}"
        self.row_errors.add_rows(row_indices, lambda: self._describe_cell(column_index, first_row, message), column)

    def _describe_cell(self, column_index: int, row_index: int, problem: Message) -> Message:
        cell = self.cells[column_index].get_text(row_index)
        return t"column {Column(self.column_names[column_index])} holds {quote(cell)}, {problem}"

    def _list_marker_options(self, column_index: int, row_indices: Array) -> dict[str, Option] | None:
        """Return a `--missing` option for each distinct cell, or None if the cells cannot all be markers."""
        distinct_cells, _ = self.cells[column_index].select_rows(row_indices).dictionary_encoding
        if len(distinct_cells) > 4 * MAX_MARKERS:
            return None
        texts_by_marker = {text.lower(): text for text in distinct_cells.trimmed_texts.to_pylist()}
        if len(texts_by_marker) > MAX_MARKERS:
            return None
        if not all(len(marker) <= MAX_SUGGESTED_MARKER_LENGTH and marker.isprintable() for marker in texts_by_marker):
            return None
        return {marker: self.create_option("missing", column_index, text) for marker, text in texts_by_marker.items()}

    def _create_invalid_column(
        self, column_index: int, row_index: int, problem: Message, marker_options: dict[str, Option] | None
    ) -> InvalidColumn:
        error = self.table.create_row_error(row_index, problem)
        column_name = self.column_names[column_index]
        cell = self.cells[column_index].get_text(row_index)
        may_be_header = bool(self.is_training and row_index == 0 and self.table.names is None)
        return InvalidColumn(column_name, error.source, error.line_number, cell, problem, marker_options, may_be_header)
