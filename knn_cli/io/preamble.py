"""Detect titles, the rows with one non-empty cell above a table, in delimited text and in workbooks."""

from collections.abc import Callable, Sequence

from knn_cli.io.number_formats import is_number
from knn_cli.io.schema_hints import SchemaHints, count_non_empty, has_column_count


def count_titles(
    rows: Sequence[list[str]],
    column_count: int,
    hints: SchemaHints,
    is_prose: Callable[[int], bool] = lambda row_index: False,
) -> int:
    """Return the number of leading titles, or 0 if every row looks like one.

    `is_prose(row_index)` is True for a row that is a title although it has several cells.
    """
    has_header = hints.has_header([row for row in rows if count_non_empty(row) > 1])
    for row_index, row in enumerate(rows):
        if count_non_empty(row) > 1:
            is_title = is_prose(row_index)
        elif hints.column_maps and has_column_count(row, column_count) and not has_header:
            is_title = not hints.match_row(row)  # It may be a query with one value.
        else:
            is_title = column_count > 1 and not _is_incomplete_data_row(row, rows[row_index + 1 :], column_count)
        if not is_title:
            return row_index
    return 0


def _is_incomplete_data_row(row: list[str], rows_below: Sequence[list[str]], column_count: int) -> bool:
    """Return True if the only non-empty cell of `row` resembles those of its column, and no header follows."""
    if not has_column_count(row, column_count) or not any(row) or row[0]:
        return False
    data_rows = [other for other in rows_below if has_column_count(other, column_count) and count_non_empty(other) > 1]
    if not data_rows or not any(map(is_number, data_rows[0])):
        return False
    column_index, cell = next((index, cell) for index, cell in enumerate(row) if cell)
    if is_number(cell):
        return is_number(data_rows[0][column_index])
    return any(data_row[column_index] == cell for data_row in data_rows)
