"""Measure a workbook's sheets before calamine loads them. The same scan finds OpenDocument's merged cells.

calamine stores a sheet as a dense rectangle, so two distant cells can exhaust memory and abort the process.
"""

import re
import struct
from collections.abc import Iterator
from string import ascii_uppercase
lazy from zipfile import ZipFile

from knn_cli.io.archive import is_workbook
from knn_cli.io.formats.unsupported import raise_unsupported_format
from knn_cli.io.formats.workbook.ods import read_ods_count, split_ods_rows, split_ods_sheets
from knn_cli.io.formats.workbook.positions import CellRange, parse_column_letters
from knn_cli.utils import resources

BYTES_PER_CELL = 80  # calamine's representation, and a Python object
NON_EMPTY_CELL_PATTERN = re.compile(rb"""r=["']([A-Z]{1,3}[0-9]{1,10})["'][^>/]*+>""")
# The record in which a sheet of an .xls file declares its row and column counts.
XLS_DIMENSIONS_PATTERN = rb"\0\x02\x0e\0..\0\0(..[\0\x01]\0).\0(.[\0\x01])\0\0"
# Record types of .xlsb
XLSB_ROW_HEADER = 0
XLSB_VALUE_CELLS = range(2, 12)
XLSB_DIMENSIONS = 148


def check_zipped_size(archive: ZipFile, source_name: str) -> list[list[CellRange]]:
    """Reject a workbook that would not fit in memory. For OpenDocument, return the merged ranges of each sheet."""
    member_names = archive.namelist()
    if not is_workbook(member_names):
        raise_unsupported_format(
            source_name, "a zip on a pipe or inside another archive", "Give the zip as a file of its own."
        )
    resources.require_memory(3 * sum(member.file_size for member in archive.infolist()), source_name)
    for name in member_names:
        if name.startswith("xl/worksheets/") and name.endswith((".xml", ".bin")):
            count_cells = _count_xlsx_cells if name.endswith(".xml") else _count_xlsb_cells
            resources.require_memory(BYTES_PER_CELL * count_cells(archive.read(name)), source_name)
    if "content.xml" not in member_names:
        return []
    measurements = [_measure_ods_sheet(sheet_xml) for sheet_xml in split_ods_sheets(archive)]
    total_cell_count = sum(cell_count for cell_count, _ in measurements)  # calamine loads all the sheets at once.
    resources.require_memory(BYTES_PER_CELL * total_cell_count, source_name)
    return [merged_ranges for _, merged_ranges in measurements]


def check_xls_size(data: bytes, source_name: str) -> None:
    """Reject an .xls workbook that would not fit in memory. calamine loads all its sheets at once."""
    dimension_fields = re.findall(XLS_DIMENSIONS_PATTERN, data, re.DOTALL)
    shapes = (struct.unpack("<IH", row_field + column_field) for row_field, column_field in dimension_fields)
    cell_count = sum(row_count * column_count for row_count, column_count in shapes)
    resources.require_memory(BYTES_PER_CELL * cell_count, source_name)


def _count_xlsx_cells(sheet_xml: bytes) -> int:
    """Return the area of the rectangle from A1 to the last non-empty row and column."""
    references = b" ".join(NON_EMPTY_CELL_PATTERN.findall(sheet_xml)) or b"A1"
    column_letters = set(references.translate(None, b"0123456789").split())
    row_numbers = set(references.translate(None, ascii_uppercase.encode()).split())
    return max(map(parse_column_letters, column_letters)) * max(map(int, row_numbers))


def _count_xlsb_cells(sheet_data: bytes) -> int:
    """Return the area of the rectangle from A1 to the last non-empty row and column."""
    row_index = 0
    row_count = 0
    column_count = 0
    for record_type, offset in _iterate_xlsb_records(sheet_data):
        if record_type == XLSB_ROW_HEADER:
            (row_index,) = struct.unpack_from("<I", sheet_data, offset)
        elif record_type in XLSB_VALUE_CELLS:
            (column_index,) = struct.unpack_from("<I", sheet_data, offset)
            row_count = max(row_count, row_index + 1)
            column_count = max(column_count, column_index + 1)
        elif record_type == XLSB_DIMENSIONS:
            _, last_row, _, last_column = struct.unpack_from("<4I", sheet_data, offset)
            declared_count = (last_row + 1) * (last_column + 1)
            if 1 < declared_count <= len(sheet_data):  # A small declared range makes the scan unnecessary.
                return declared_count
    return row_count * column_count


def _iterate_xlsb_records(sheet_data: bytes) -> Iterator[tuple[int, int]]:
    """Yield the type of each record, and the offset of its payload."""
    offset = 0
    while offset < len(sheet_data):
        record_type, offset = _read_varint(sheet_data, offset)
        payload_bytes, offset = _read_varint(sheet_data, offset)
        yield record_type, offset
        offset += payload_bytes


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return a little-endian base-128 integer of at most four bytes, and the offset after it."""
    value = data[offset] & 127
    shift = 7
    while data[offset] > 127 and shift < 28:
        offset += 1
        value |= (data[offset] & 127) << shift
        shift += 7
    return value, offset + 1


def _measure_ods_sheet(sheet_xml: bytes) -> tuple[int, list[CellRange]]:
    """Return the number of cells up to the last non-empty row and column, and the ranges that span several rows."""
    row_index = 0
    row_count = 0
    column_count = 0
    merged_ranges = []
    for row_xml in split_ods_rows(sheet_xml):
        row_length = row_xml.count(b"<table:table-cell") + row_xml.count(b"<table:covered-table-cell")
        if b"columns-repeated" in row_xml or b"rows-spanned" in row_xml:
            column_index = 0
            row_length = 0
            for cell_xml in re.findall(rb"<table:(?:covered-)?table-cell[^>]*", row_xml):
                row_span = read_ods_count(cell_xml, b"rows-spanned")
                if row_span > 1:
                    merged_ranges.append(((row_index, column_index), (row_index + row_span - 1, column_index)))
                column_index += read_ods_count(cell_xml, b"columns-repeated")
                if _has_value(cell_xml):
                    row_length = column_index
        row_index += read_ods_count(row_xml, b"rows-repeated")
        if _has_value(row_xml):
            row_count = row_index
            column_count = max(column_count, row_length)
    return row_count * column_count, merged_ranges


def _has_value(element_xml: bytes) -> bool:
    return b"value" in element_xml or b":formula" in element_xml
