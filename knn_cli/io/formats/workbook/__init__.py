"""Read one worksheet of an Excel or OpenDocument workbook as a table."""

import zlib
from dataclasses import replace
from datetime import time, timedelta
lazy from zipfile import BadZipFile

import numpy as np
lazy from python_calamine import CalamineError

from knn_cli.errors import DataError, RowError
from knn_cli.io import arrow
from knn_cli.io.archive import ZIP_SIGNATURE
from knn_cli.io.preamble import count_titles
from knn_cli.io.schema_hints import SchemaHints
from knn_cli.io.source import FileFormat, Source
from knn_cli.io.table import InvalidRows, Table, describe_skipped_lines, drop_empty_rows
from knn_cli.messages import Option, quote
lazy from knn_cli.io.formats.workbook.cells import convert_column, format_cells
lazy from knn_cli.io.formats.workbook.positions import CellPosition, format_reference
lazy from knn_cli.io.formats.workbook.worksheet import Worksheet, load_worksheet

OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # the container of .xls
SHEET_HINT = t"Choose another sheet with {Option('sheet')}."


def _matches_source(source: Source) -> bool:
    return source.prefix.startswith((ZIP_SIGNATURE, OLE_SIGNATURE))


def _read_table(source: Source) -> Table:
    sheet = _read_worksheet(source)
    invalid_rows = _collect_invalid_rows(sheet.invalid_cells, source.name)
    if not sheet.columns:
        if invalid_rows:
            raise invalid_rows.first_error
        raise DataError(t"{source.name}: sheet {quote(sheet.name)} is empty. {SHEET_HINT}")
    line_numbers = np.arange(len(sheet.columns[0])) + sheet.origin[0] + 1
    table = Table(
        source.name,
        list(map(format_cells, sheet.columns)),
        line_numbers,
        f"{FORMAT.name}, sheet {sheet.name}",
        may_have_header=True,
        header_is_optional=True,
        no_table_hint=SHEET_HINT,
        stores_numbers=True,
        is_workbook=True,
        invalid_rows=invalid_rows,
    )
    if invalid_rows:
        table = table.take_rows(np.flatnonzero(~np.isin(line_numbers, invalid_rows.line_numbers)))
        if not len(table):
            raise invalid_rows.first_error
    table, _ = drop_empty_rows(table)
    table, column_indices = _drop_titles(table, source.hints)
    return _convert_columns(table, sheet).select_columns(column_indices)


def _read_worksheet(source: Source) -> Worksheet:
    data = source.read_bytes()
    try:
        return load_worksheet(data, source.name, source.options.sheet)
    except DataError, MemoryError, KeyboardInterrupt:
        raise
    except BaseException as error:  # A Rust panic in calamine is not an Exception.
        has_useful_message = isinstance(error, CalamineError | BadZipFile | zlib.error)
        reason = f" ({error})" if has_useful_message else ""
        raise DataError(f"{source.name}: not a workbook that can be read{reason}. Save it again, or as CSV.") from None


def _collect_invalid_rows(invalid_cells: dict[CellPosition, str], source_name: str) -> InvalidRows | None:
    if not invalid_cells:
        return None
    first_position = min(invalid_cells)
    problem = f"cell {format_reference(first_position)} holds {invalid_cells[first_position]}"
    line_numbers = np.unique([row_index + 1 for row_index, _ in invalid_cells])
    return InvalidRows(line_numbers, RowError(source_name, first_position[0] + 1, problem))


def _drop_titles(table: Table, hints: SchemaHints) -> tuple[Table, list[int]]:
    """Return the table below its titles, and the column indices from the first non-empty column to the last."""
    non_empty_mask = np.array([~arrow.get_blank_mask(column) for column in table.columns])  # shape (columns, rows)
    first_multi_cell_row = int(np.argmax(non_empty_mask.sum(axis=0) > 1)) if len(table) else 0
    title_count = 0
    if first_multi_cell_row:
        title_count = count_titles(table.get_first_rows(first_multi_cell_row + 2), table.column_count, hints)
    non_empty_columns = np.flatnonzero(non_empty_mask[:, title_count:].any(axis=1))
    if not len(non_empty_columns):
        raise DataError(t"{table.source}: the sheet is empty. {SHEET_HINT}")
    warnings = describe_skipped_lines(table.source, "a title", table.line_numbers[:title_count], "row")
    table = replace(table, warnings=warnings).take_rows(slice(title_count, None))
    return table, list(range(non_empty_columns[0], non_empty_columns[-1] + 1))


def _convert_columns(table: Table, sheet: Worksheet) -> Table:
    """Apply `convert_column` to only the rows in `table`, so that no title affects a column's type."""
    row_indices = table.line_numbers - 1 - sheet.origin[0]
    percent_mask = np.zeros((len(sheet.columns[0]), table.column_count), bool)
    positions = np.array(sheet.percent_cells, np.int64).reshape(-1, 2) - sheet.origin
    is_in_bounds = ((positions >= 0) & (positions < percent_mask.shape)).all(axis=1)
    percent_mask[tuple(positions[is_in_bounds].T)] = True
    columns = list(table.columns)
    declared_types = {}
    for column_index, all_cells in enumerate(sheet.columns):
        is_percent = percent_mask[row_indices, column_index]
        if not is_percent.any() and {time, timedelta}.isdisjoint(map(type, all_cells)):
            continue
        cells = list(map(all_cells.__getitem__, row_indices.tolist()))
        converted_cells, declared_type = convert_column(cells, is_percent)
        columns[column_index] = format_cells(converted_cells)
        if declared_type:
            declared_types[column_index] = declared_type
    return replace(table, columns=columns, declared_types=declared_types)


FORMAT = FileFormat("workbook", _matches_source, _read_table)
