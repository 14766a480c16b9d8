"""Find in a sheet's XML what calamine does not report: percent formats, uncached formulas and negative dates."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple
lazy from xml.etree import ElementTree
lazy from zipfile import ZipFile

from knn_cli.io.formats.workbook.ods import read_ods_count, split_ods_rows, split_ods_sheets
from knn_cli.io.formats.workbook.positions import CellPosition, format_reference, parse_column_letters

BUILTIN_PERCENT_FORMATS = ("9", "10")
FORMAT_LITERALS_PATTERN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')
# A formula whose result is the empty string has the type "str" and an empty <v>.
UNCACHED_FORMULA_PATTERN = re.compile(
    rb"<c\b(?P<attributes>[^>]*+)>\s*<f\b[^>]*+(?:(?<=/)>|>[^<]*+</f>)\s*(?P<value><v\s*/>|<v></v>)?\s*</c>"
)
NEGATIVE_NUMBER_PATTERN = re.compile(rb"<c\b([^>]*+)>\s*(?:<f\b[^>]*+(?:(?<=/)>|>[^<]*+</f>)\s*)?<v>-")
CELL_REFERENCE_PATTERN = re.compile(rb"""\sr=["']([A-Z]+)([0-9]+)""")
ODS_CELL_PATTERN = re.compile(rb"""<table:(?:covered-)?table-cell(?:[^>"]|"[^"]*")*+>(?:<text:p)?""")


class SheetMarkup(NamedTuple):
    """Each list holds zero-based (row, column) positions on the sheet."""

    percent_cells: list[CellPosition]
    uncached_formulas: list[CellPosition]
    negative_cells: list[CellPosition]  # filled only on request


def scan_xlsx(archive: ZipFile, sheet_name: str, finds_negatives: bool) -> SheetMarkup:
    members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
    workbook = ElementTree.fromstring(archive.read(members["xl/workbook.xml"]))
    relationships = ElementTree.fromstring(archive.read(members["xl/_rels/workbook.xml.rels"]))
    sheet_element = next(sheet for sheet in workbook.iterfind(".//{*}sheet") if sheet.get("name") == sheet_name)
    relationship_id = next(value for key, value in sheet_element.items() if key.endswith("}id"))
    target = next(entry.attrib["Target"] for entry in relationships if entry.get("Id") == relationship_id)
    sheet_path = target if target.startswith("xl/") else posixpath.normpath(posixpath.join("xl", target))
    sheet = _normalize_sheet(archive.read(members[sheet_path.lstrip("/").lower()]))

    markup = SheetMarkup([], [], [])
    styles = _find_percent_styles(archive.read(members["xl/styles.xml"])) if "xl/styles.xml" in members else []
    if styles:
        pattern = rb"""<c\b(?=[^>]*?\ss=["'](?:%s)["'])([^>]*+)(?<!/)>""" % b"|".join(styles)
        markup.percent_cells.extend(map(_parse_position, re.findall(pattern, sheet)))
    if re.search(rb"<f[\s>/]", sheet):
        for match in UNCACHED_FORMULA_PATTERN.finditer(sheet):
            is_empty_string = match["value"] and re.search(rb"""\st=["']str["']""", match["attributes"])
            if not is_empty_string:
                markup.uncached_formulas.append(_parse_position(match["attributes"]))
    if finds_negatives:
        markup.negative_cells.extend(map(_parse_position, NEGATIVE_NUMBER_PATTERN.findall(sheet)))
    return markup


def scan_ods(archive: ZipFile, sheet_index: int) -> SheetMarkup:
    sheet = split_ods_sheets(archive)[sheet_index]
    markup = SheetMarkup([], [], [])
    next_row = 0
    for row_xml in split_ods_rows(sheet):
        row_indices = range(next_row, next_row + read_ods_count(row_xml, b"rows-repeated"))
        next_row = row_indices.stop
        if b"percentage" not in row_xml and b":formula" not in row_xml:
            continue
        for cell_xml, column_indices in _iterate_ods_cells(row_xml):
            positions = ((row, column) for row in row_indices for column in column_indices)
            if re.search(rb"""value-type=["']percentage""", cell_xml):
                markup.percent_cells.extend(positions)
            # LibreOffice omits the type of an empty string result, but still writes its paragraph.
            elif b":formula=" in cell_xml and b"value-type" not in cell_xml and not cell_xml.endswith(b"<text:p"):
                markup.uncached_formulas.extend(positions)
    return markup


def _parse_position(attributes: bytes) -> CellPosition:
    letters, digits = CELL_REFERENCE_PATTERN.findall(attributes)[0]
    return int(digits) - 1, parse_column_letters(letters) - 1


def _normalize_sheet(sheet: bytes) -> bytes:
    """Return the XML without a namespace prefix, and with the optional `r` attribute on every cell."""
    match = re.search(rb"<(\w+:)?sheetData", sheet)
    if match and match[1]:
        sheet = sheet.replace(b"<" + match[1], b"<").replace(b"</" + match[1], b"</")
    if not re.search(rb"<c(?! r=)[\s>/]", sheet):
        return sheet
    row_index = -1
    column_index = -1

    def add_reference(tag: re.Match[bytes]) -> bytes:
        nonlocal row_index, column_index
        if tag[1] == b"row":
            row_number = re.search(rb"""\sr=["']([0-9]+)""", tag[2])
            row_index = int(row_number[1]) - 1 if row_number else row_index + 1
            column_index = -1
            return tag[0]
        if CELL_REFERENCE_PATTERN.search(tag[2]):
            column_index = _parse_position(tag[2])[1]
            return tag[0]
        column_index += 1
        return b'<c r="%s"%s>' % (format_reference((row_index, column_index)).encode(), tag[2])

    return re.sub(rb"<(row|c)\b([^>]*)>", add_reference, sheet)


def _find_percent_styles(styles_xml: bytes) -> list[bytes]:
    """Return the indices of the cell styles that display a number multiplied by 100."""
    styles = ElementTree.fromstring(styles_xml)
    format_codes: dict[str | None, str] = dict.fromkeys(BUILTIN_PERCENT_FORMATS, "0%")
    for number_format in styles.iterfind("{*}numFmts/{*}numFmt"):
        format_code = number_format.get("formatCode", "")
        format_codes[number_format.get("numFmtId")] = FORMAT_LITERALS_PATTERN.sub("", format_code)
    cell_styles = enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
    return [b"%d" % index for index, style in cell_styles if "%" in format_codes.get(style.get("numFmtId"), "")]


def _iterate_ods_cells(row_xml: bytes) -> Iterator[tuple[bytes, range]]:
    next_column = 0
    for cell_xml in ODS_CELL_PATTERN.findall(row_xml):
        column_indices = range(next_column, next_column + read_ods_count(cell_xml, b"columns-repeated"))
        next_column = column_indices.stop
        yield cell_xml, column_indices
