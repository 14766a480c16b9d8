"""Load one worksheet's cells with calamine, and add what only the file's markup shows."""

import io
from datetime import time
from typing import Any, NamedTuple
lazy from zipfile import ZipFile

lazy from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from knn_cli.errors import DataError, format_list
from knn_cli.io.archive import ZIP_SIGNATURE
from knn_cli.io.formats.workbook import markup
from knn_cli.io.formats.workbook.cells import has_dates, parse_iso_duration
from knn_cli.io.formats.workbook.positions import CellPosition, CellRange
from knn_cli.io.formats.workbook.sizes import BYTES_PER_CELL, check_xls_size, check_zipped_size
from knn_cli.io.table import check_column_limit
from knn_cli.messages import Option, quote
from knn_cli.utils import resources

UNCACHED_FORMULA_PROBLEM = "a formula without a cached value. Open the workbook in a spreadsheet program and save it."
NEGATIVE_DATE_PROBLEM = (
    "a date before 1900 (1904 in some workbooks) or a negative time, which cannot be read. "
    "Store it as text, or save the sheet as CSV."
)


class Worksheet(NamedTuple):
    name: str
    columns: list[list[Any]]  # calamine's Python values; an empty cell is ""
    origin: CellPosition  # the position of columns[0][0]
    percent_cells: list[CellPosition]
    invalid_cells: dict[CellPosition, str]  # what each holds, for the error message


def load_worksheet(data: bytes, source_name: str, requested_sheet: str | None) -> Worksheet:
    """Return the sheet with the requested name or 1-based number, or by default the first visible one."""
    archive = ZipFile(io.BytesIO(data)) if data.startswith(ZIP_SIGNATURE) else None
    member_names = [name.replace("\\", "/").lower() for name in archive.namelist()] if archive else []
    is_ods = "content.xml" in member_names
    if archive:
        ods_merged_ranges = check_zipped_size(archive, source_name)
    else:
        check_xls_size(data, source_name)
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    sheet_name = _resolve_sheet_name(workbook, source_name, requested_sheet)
    sheet_index = workbook.sheet_names.index(sheet_name)
    sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=not is_ods)
    resources.require_memory(BYTES_PER_CELL * sheet.height * sheet.width, source_name)
    check_column_limit(sheet.width, source_name)
    origin = sheet.start or (0, 0)
    first_row, first_column = origin
    rows = sheet.to_python()
    merged_ranges = ods_merged_ranges[sheet_index] if is_ods else sheet.merged_cell_ranges
    _fill_merged_cells(rows, merged_ranges, origin)
    columns = list(map(list, zip(*rows)))

    # calamine returns a negative date as a time of day.
    time_columns = {index: cells for index, cells in enumerate(columns, first_column) if time in set(map(type, cells))}
    if archive and is_ods:
        columns = [list(map(parse_iso_duration, cells)) for cells in columns]
        sheet_markup = markup.scan_ods(archive, sheet_index)
    elif archive and "xl/workbook.xml" in member_names:
        sheet_markup = markup.scan_xlsx(archive, sheet_name, finds_negatives=bool(time_columns))
    else:
        sheet_markup = markup.SheetMarkup([], [], _infer_negative_cells(time_columns, first_row))
    invalid_cells = dict.fromkeys(sheet_markup.uncached_formulas, UNCACHED_FORMULA_PROBLEM)
    for row_index, column_index in sheet_markup.negative_cells:
        if column_index in time_columns and isinstance(time_columns[column_index][row_index - first_row], time):
            invalid_cells[row_index, column_index] = NEGATIVE_DATE_PROBLEM
    return Worksheet(sheet_name, columns, origin, sheet_markup.percent_cells, invalid_cells)


def _resolve_sheet_name(workbook: CalamineWorkbook, source_name: str, requested_sheet: str | None) -> str:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if requested_sheet is None:
        return next((sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible), names[0])
    names_by_selector = {str(number): name for number, name in enumerate(names, 1)}
    names_by_selector |= {name.casefold(): name for name in names}  # A name takes precedence over a number.
    if name := names_by_selector.get(requested_sheet.casefold()):
        return name
    raise DataError(
        t"{source_name}: no sheet {quote(requested_sheet)}. For {Option('sheet')}, it has {format_list(names)}."
    )


def _fill_merged_cells(rows: list[list[Any]], merged_ranges: list[CellRange] | None, origin: CellPosition) -> None:
    """Copy, in place, the value of each cell that spans several data rows to those of its rows that are not empty."""
    if not merged_ranges:
        return
    numeric_rows = (index for index, row in enumerate(rows) if any(type(cell) in (int, float) for cell in row))
    first_data_row = next(numeric_rows, 1)
    for (top, left), (bottom, _) in merged_ranges:
        top_index = top - origin[0]
        bottom_index = bottom - origin[0]
        column_index = left - origin[1]
        if first_data_row <= top_index < len(rows) and 0 <= column_index < len(rows[0]):
            for row in rows[top_index + 1 : bottom_index + 1]:
                if any(cell != "" for cell in row):
                    row[column_index] = rows[top_index][column_index]


def _infer_negative_cells(time_columns: dict[int, list[Any]], first_row: int) -> list[CellPosition]:
    """For .xls and .xlsb, whose serial numbers are not parsed: return the times among dates, or all at midnight."""
    positions = []
    for column_index, cells in time_columns.items():
        times = {row_index: cell for row_index, cell in enumerate(cells, first_row) if isinstance(cell, time)}
        is_all_midnight = len(times) > 1 and set(times.values()) == {time()}
        if is_all_midnight or has_dates(cells[1:]):
            positions += [(row_index, column_index) for row_index in times]
    return positions
