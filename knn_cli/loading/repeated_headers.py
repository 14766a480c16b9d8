"""Concatenated files, as from `cat a.csv b.csv`, repeat their header among the data rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from knn_cli.errors import format_list
from knn_cli.io import arrow
from knn_cli.io.number_formats import is_number
from knn_cli.io.table import Table, describe_skipped_lines
from knn_cli.utils.arrays import Array

BYTE_ORDER_MARK = "\ufeff"


def find_header_despite_copies(table: Table, find_header: Callable[[Table], Table]) -> Table:
    """Apply `find_header`, which would take copies of the first row as a sign that it is data."""
    if not table.may_have_header or len(table) < 2:
        return find_header(table)
    first_row = table.get_first_rows(1)[0]
    if all(is_number(cell) for cell in first_row if cell):
        return find_header(table)
    copy_indices = _find_equal_rows(table, first_row, start=1)
    if len(copy_indices):
        without_copies = _drop_header_rows(table, copy_indices)
        if not _consists_of_repeated_rows(without_copies.take_rows(slice(1, None))):
            with_header = find_header(without_copies)
            if with_header.names is not None:
                return with_header
    return find_header(table)


def drop_repeated_headers(table: Table) -> Iterator[Table]:
    """Yield `table` without the rows that equal its header.

    At a header with the columns in another order, yield the rows above it and raise a `RowError`.
    """
    names = table.names
    # A data row can equal a header of numbers, such as 0,1,2.
    if not names or not table.header_is_optional or all(is_number(name) for name in names if name):
        yield table
        return
    header_indices = _find_rows_of_names(table, names)
    if not len(header_indices):
        yield table
        return
    for row_index, row in zip(header_indices, table.take_rows(header_indices).get_first_rows(len(header_indices))):
        row = [cell.removeprefix(BYTE_ORDER_MARK) for cell in row]
        if row != list(names) and sorted(row) == sorted(names):
            error = table.create_row_error(
                row_index,
                f"a repeated header has the columns in another order ({format_list(row)}) than the first "
                f"({format_list(names)}). Put the files in one directory instead of concatenating them.",
            )
            yield from drop_repeated_headers(table.split_at_line(error.line_number)[0])
            raise error
    yield _drop_header_rows(table, _find_equal_rows(table, names))


def _drop_header_rows(table: Table, row_indices: Array) -> Table:
    if not len(row_indices):
        return table
    line_numbers = table.line_numbers[row_indices]
    return replace(
        table.drop_rows(row_indices),
        repeated_header_lines=np.union1d(table.repeated_header_lines, line_numbers),
        warnings=table.warnings + describe_skipped_lines(table.source, "a repeated header", line_numbers),
    )


def _find_equal_rows(table: Table, row: Sequence[str], start: int = 0) -> Array:
    return _find_rows(table, lambda column_index: [row[column_index]], start)


def _find_rows_of_names(table: Table, names: Sequence[str]) -> Array:
    return _find_rows(table, lambda column_index: names)


def _find_rows(table: Table, get_allowed_texts: Callable[[int], Sequence[str]], start: int = 0) -> Array:
    """Return the indices of the rows from `start` whose every trimmed cell is allowed. It usually scans one column."""
    row_indices = np.arange(start, len(table))
    for column_index in range(table.column_count):
        if not len(row_indices):
            break
        cells, allowed_texts = table.get_cells(column_index), list(get_allowed_texts(column_index))
        if column_index == 0:
            cells = cells[start:]
            allowed_texts += [BYTE_ORDER_MARK + text for text in allowed_texts]
        else:
            cells = arrow.take_rows(cells, row_indices)
        texts = arrow.to_text(cells)
        if not arrow.may_contain_any(texts, allowed_texts):
            return row_indices[:0]
        trimmed = pc.utf8_trim_whitespace(texts)
        row_indices = row_indices[arrow.to_numpy(pc.is_in(trimmed, value_set=arrow.from_strings(allowed_texts)))]
    return row_indices


def _consists_of_repeated_rows(table: Table) -> bool:
    """Return True if text rows repeat and any cell determines its row, so that the first row's copies are typical."""
    if not len(table):
        return True
    if any(map(is_number, table.get_first_rows(1)[0])):
        return False
    codes = [arrow.dictionary_encode(arrow.to_text(table.get_cells(index)))[1] for index in range(table.column_count)]
    # Codes are assigned in order of first appearance, so one-to-one columns have equal codes.
    has_repeats = codes[0].max() + 1 < len(table)
    return bool(has_repeats) and all(np.array_equal(codes[0], other) for other in codes[1:])
