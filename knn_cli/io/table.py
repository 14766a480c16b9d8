"""`Table`: a file's cells, before the schema is inferred."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from knn_cli.errors import DataError, RowError
from knn_cli.io import arrow
from knn_cli.messages import Lines, Message, MessagePart, Option, Renderer
from knn_cli.utils.arrays import Array

MAX_COLUMNS = 100_000
BLANK_SAMPLE_ROWS = 9

Cells = Any  # Arrow strings or, if the format stores them so, NumPy numbers or Arrow lists of numbers
DeclaredType = Literal["number", "category", "vector", "time", "text"]


class InvalidColumn(NamedTuple):
    """A column with cells that its feature cannot parse, described by the first of them."""

    name: str
    source: str
    line: int
    cell: str
    problem: Message
    # The `--missing` option for each invalid text, in lower case. None if such options cannot resolve the column.
    marker_options: dict[str, Option] | None
    may_be_header: bool = False  # The cell is in the first row of a training file that has no header.


class InvalidRows(NamedTuple):
    """Rows that cannot be parsed, although the rows around them can."""

    line_numbers: Array
    first_error: RowError
    invalid_columns: tuple[InvalidColumn, ...] = ()
    has_malformed_rows: bool = True  # Some row is invalid for a reason other than the cells of `invalid_columns`.


@dataclass(frozen=True)
class SkippedLinesWarning(MessagePart):
    """Lines that are not data, such as titles or comments."""

    source: str
    description: str
    line_numbers: tuple[int, ...]
    unit: str  # "line", or "row" for a worksheet

    def render(self, renderer: Renderer) -> str:
        lines = Lines(self.line_numbers).render(renderer)
        if self.unit != "line":
            lines = self.unit + lines.removeprefix(renderer.line_noun)
        return f"{self.source}: skipped {lines} as {self.description}."


@dataclass(frozen=True)
class LazyColumn:
    """An Arrow column that is converted on first use, since an unused column may have an unsupported type."""

    arrow_array: Any
    convert: Callable[[Any], Cells]

    @cached_property
    def cells(self) -> Cells:
        return self.convert(self.arrow_array)


def _create_empty_lines() -> Array:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Table:
    source: str
    columns: list[Cells | LazyColumn]  # Read them through `get_cells`.
    line_numbers: Array  # 1-based, shape (row_count,)
    format_name: str  # shown in reports
    names: tuple[str, ...] | None = None  # from the format, or from a header that has been detected
    declared_types: dict[int, DeclaredType] = field(default_factory=dict)  # by column index
    exact_columns: frozenset[int] = frozenset()  # The format lists their values, so only an empty cell is missing.
    category_orders: dict[int, tuple[str, ...]] = field(default_factory=dict)  # by column index
    marked_label_index: int | None = None  # the column that the header marks as the label
    has_column_order: bool = True  # False if JSON objects disagree on their last key.
    index_column_count: int = 0  # the leading columns that are a data frame's stored index
    may_have_header: bool = False  # Header detection has yet to examine the first row.
    header_is_optional: bool = False  # The format allows files with and without a header.
    no_table_hint: Message = t"Name the separator with {Option('sep')}."  # for a table with one column or no rows
    stores_numbers: bool = False  # A cell such as 1.234 was a number, whatever the style of the column's text cells.
    is_workbook: bool = False  # A bare number may be a percentage, stored as a fraction.
    separator: str | None = None  # only for delimited text
    warnings: tuple[Message, ...] = ()
    # Invalid and empty rows are not in `columns`. The caller must account for them.
    invalid_rows: InvalidRows | None = None
    empty_lines: Array = field(default_factory=_create_empty_lines)  # lines with only separators or ""
    # The reading steps removed the rows on these lines, which are not data.
    repeated_header_lines: Array = field(default_factory=_create_empty_lines)
    totals_lines: Array = field(default_factory=_create_empty_lines)
    matrix: Array | None = None  # shape (row_count, feature_count); `columns` are views of it, and then any label
    sparse: Any = None  # `SparseCells`; the first of two `columns` holds their text
    image_shape: tuple[int, ...] | None = None  # (height, width) of a bitmap, or (height, width, 1 or 3) of an image
    first_column_number: int | None = None  # for formats that number their columns
    files: tuple[str, ...] | None = None  # each row's path, if rows are files

    def __len__(self) -> int:
        return len(self.line_numbers)

    @property
    def column_count(self) -> int:
        return len(self.columns)

    @property
    def column_numbers(self) -> range | None:
        """The numbers of the feature columns, if the format numbers them."""
        if self.first_column_number is None:
            return None
        feature_count = self.column_count - 1 if self.sparse is None else self.sparse.shape[1]
        return range(self.first_column_number, self.first_column_number + feature_count)

    def get_cells(self, column_index: int) -> Cells:
        """Return a column as text or as stored numbers. Raises DataError if its Arrow type is unsupported."""
        return _resolve_cells(self.columns[column_index])

    def get_stored_column(self, column_index: int) -> Any:
        """Return a column as an Arrow array, with the type that it had in its file."""
        column = self.columns[column_index]
        if isinstance(column, LazyColumn):
            column = column.arrow_array
        return arrow.from_numpy(column) if isinstance(column, np.ndarray) else column

    @property
    def excluded_lines(self) -> Array:
        """The line numbers of the empty rows, followed by those of the invalid rows."""
        if self.invalid_rows is None:
            return self.empty_lines
        return np.append(self.empty_lines, self.invalid_rows.line_numbers)

    @property
    def matrix_column_count(self) -> int:
        """The number of leading columns that `matrix` or `sparse` holds."""
        if self.matrix is not None:
            return self.matrix.shape[1]
        return 0 if self.sparse is None else 1

    @property
    def is_unlabelled_matrix(self) -> bool:
        return self.matrix is not None and self.matrix_column_count == self.column_count

    def is_blank_column(self, column_index: int) -> bool:
        column = self.columns[column_index]
        sample = _take_column_rows(column, slice(BLANK_SAMPLE_ROWS))  # It rules out most columns cheaply.
        try:
            return all(arrow.get_blank_mask(_resolve_cells(rows)).all() for rows in (sample, column))
        except DataError:
            return False

    def get_declared_type(self, column_index: int, is_plain_numbers: bool) -> DeclaredType | None:
        """Return the type that the format declares. If it stores numbers, a column of plain numbers is "number"."""
        return self.declared_types.get(column_index, "number" if self.stores_numbers and is_plain_numbers else None)

    def get_first_rows(self, row_count: int) -> list[list[str]]:
        """Return up to `row_count` rows as trimmed text."""
        columns = (_get_first_cells(column, row_count) for column in self.columns)
        return [list(map(str.strip, row)) for row in zip(*columns)]

    def take_rows(self, row_indices: slice | Array) -> Table:
        return replace(
            self,
            columns=[_take_column_rows(column, row_indices) for column in self.columns],
            line_numbers=self.line_numbers[row_indices],
            matrix=None if self.matrix is None else self.matrix[row_indices],
            sparse=None if self.sparse is None else self.sparse[row_indices],
            files=tuple(np.array(self.files, object)[row_indices]) if self.files else self.files,
        )

    def drop_rows(self, row_indices: Array) -> Table:
        return self.take_rows(np.delete(np.arange(len(self)), row_indices))

    def split_at_line(self, line_number: int) -> tuple[Table, Table]:
        """Return the rows above `line_number`, with the warnings, and the rest. Each has its own excluded lines."""
        row_count = int(np.searchsorted(self.line_numbers, line_number))
        head = self.take_rows(slice(row_count))._filter_lines(lambda lines: lines < line_number)
        tail = self.take_rows(slice(row_count, None))._filter_lines(lambda lines: lines >= line_number)
        return head, replace(tail, warnings=())

    def _filter_lines(self, get_mask: Callable[[Array], Array]) -> Table:
        """Return the table with a filter applied to each list of lines that hold no row."""
        invalid_rows = None
        if self.invalid_rows:
            invalid_lines = self.invalid_rows.line_numbers[get_mask(self.invalid_rows.line_numbers)]
            if len(invalid_lines):
                first_error = self.invalid_rows.first_error
                if first_error.line_number != invalid_lines[0]:  # Only the first invalid row has its own message.
                    first_error = RowError(first_error.source, int(invalid_lines[0]), "the row is malformed.")
                invalid_rows = InvalidRows(invalid_lines, first_error)
        return replace(
            self,
            invalid_rows=invalid_rows,
            empty_lines=self.empty_lines[get_mask(self.empty_lines)],
            repeated_header_lines=self.repeated_header_lines[get_mask(self.repeated_header_lines)],
            totals_lines=self.totals_lines[get_mask(self.totals_lines)],
        )

    def select_columns(self, column_indices: list[int]) -> Table:
        """Return a table of these columns, in this order."""
        index_pairs = list(enumerate(column_indices))
        return replace(
            self,
            columns=[self.columns[index] for index in column_indices],
            names=tuple(self.names[index] for index in column_indices) if self.names else self.names,
            declared_types={new: self.declared_types[old] for new, old in index_pairs if old in self.declared_types},
            exact_columns=frozenset(new for new, old in index_pairs if old in self.exact_columns),
            category_orders={new: self.category_orders[old] for new, old in index_pairs if old in self.category_orders},
        )

    def create_row_error(self, row_index: int, problem: Message) -> RowError:
        source = self.files[row_index] if self.files else self.source
        return RowError(source, int(self.line_numbers[row_index]), problem)


def _resolve_cells(column: Cells | LazyColumn) -> Cells:
    return column.cells if isinstance(column, LazyColumn) else column


def _take_column_rows(column: Cells | LazyColumn, row_indices: slice | Array) -> Cells | LazyColumn:
    if isinstance(column, LazyColumn):
        return replace(column, arrow_array=_take_column_rows(column.arrow_array, row_indices))
    return column[row_indices] if isinstance(row_indices, slice) else arrow.take_rows(column, row_indices)


def _get_first_cells(column: Cells | LazyColumn, row_count: int) -> list[str]:
    """Return the first cells as text. A column of an unsupported type gives the type's name."""
    # Plain text needs no conversion, which matters in a wide table.
    if isinstance(column, pa.Array | pa.ChunkedArray) and not column.null_count and not arrow.is_list_array(column):
        return column.slice(0, row_count).to_pylist()
    column = _take_column_rows(column, slice(row_count))
    try:
        return arrow.to_text(_resolve_cells(column)).to_pylist()
    except DataError:
        return [str(column.arrow_array.type)] * len(column.arrow_array)


def table_from_matrix(
    source: str, matrix: Array, labels: Cells | None, line_numbers: Array, format_name: str, **fields: Any
) -> Table:
    """Return a table of the columns of `matrix`, and then any `labels`. `fields` are other fields of `Table`."""
    declared_types: dict[int, DeclaredType] = dict.fromkeys(range(matrix.shape[1]), "number")
    columns = [*matrix.T] if labels is None else [*matrix.T, labels]
    return Table(source, columns, line_numbers, format_name, declared_types=declared_types, matrix=matrix, **fields)


def describe_skipped_lines(
    source: str, description: str, line_numbers: Collection[int], unit: str = "line"
) -> tuple[Message, ...]:
    """Return one warning that these lines are not read as rows, or none if there are no lines."""
    if not len(line_numbers):
        return ()
    return (SkippedLinesWarning(source, description, tuple(map(int, line_numbers)), unit),)


def check_column_limit(column_count: int, source: str) -> None:
    if column_count > MAX_COLUMNS:
        raise DataError(f"{source}: {column_count:,} columns, and the limit is {MAX_COLUMNS:,}.")


def drop_empty_rows(table: Table) -> tuple[Table, Array]:
    """Return the table without the rows whose cells are all blank, and those rows' line numbers."""
    empty_indices = np.flatnonzero(arrow.get_blank_mask(table.get_cells(0)))
    for column_index in range(1, table.column_count):
        if not len(empty_indices):
            break
        cells = arrow.take_rows(table.get_cells(column_index), empty_indices)
        empty_indices = empty_indices[arrow.get_blank_mask(cells)]
    empty_lines = table.line_numbers[empty_indices]
    if len(empty_indices):
        table = table.drop_rows(empty_indices)
    return table, empty_lines
