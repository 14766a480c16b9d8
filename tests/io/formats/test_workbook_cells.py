"""Workbook cells that calamine does not report faithfully, and the .xlsb format."""

import datetime as dt
import re
import struct
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from odf import opendocument, text
from odf import table as ods

from knn_cli.io.options import FileOptions
from knn_cli.io.registry import read_table
from tests.read_helpers import LoadedFile


def write_xlsx(values, number_format=None):
    workbook = openpyxl.Workbook()
    workbook.active.append(["value", "x", "label"])
    for index, value in enumerate(values):
        workbook.active.append([value, index + 0.5, "ab"[index % 2]])
        if number_format:
            workbook.active.cell(index + 2, 1).number_format = number_format
    workbook.save("d.xlsx")


def edit_sheet_xml(edit):
    with zipfile.ZipFile("d.xlsx") as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    members["xl/worksheets/sheet1.xml"] = edit(members["xl/worksheets/sheet1.xml"])
    with zipfile.ZipFile("d.xlsx", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def write_ods(cell_attributes):
    document = opendocument.OpenDocumentSpreadsheet()
    sheet = ods.Table(name="data")
    document.spreadsheet.addElement(sheet)
    for attributes in [None, *cell_attributes]:
        row = ods.TableRow()
        header = ods.TableCell(valuetype="string")
        header.addElement(text.P(text="value"))
        row.addElement(ods.TableCell(**attributes) if attributes else header)
        row.addElement(ods.TableCell(valuetype="float", value=1))
        sheet.addElement(row)
    document.save("d.ods")


def encode_record(record_type, body=b""):
    prefix = [record_type] if record_type < 128 else [record_type & 127 | 128, record_type >> 7]
    return bytes([*prefix, len(body)]) + body


def encode_string(value):
    return struct.pack("<I", len(value)) + value.encode("utf-16-le")


def write_xlsb(rows, date_column=None):
    sheet = encode_record(129) + encode_record(148, struct.pack("<4I", 0, len(rows) - 1, 0, 1)) + encode_record(145)
    for row_index, cells in enumerate(rows):
        sheet += encode_record(0, struct.pack("<I", row_index) + bytes(13))
        for column_index, value in enumerate(cells):
            prefix = struct.pack("<II", column_index, column_index == date_column)
            if isinstance(value, str):
                sheet += encode_record(6, prefix + encode_string(value))
            else:
                sheet += encode_record(5, prefix + struct.pack("<d", value))
    sheet_entry = encode_record(156, struct.pack("<II", 0, 1) + encode_string("rId1") + encode_string("Sheet1"))
    workbook = encode_record(131) + encode_record(143) + sheet_entry + encode_record(144)
    styles = encode_record(617, struct.pack("<I", 2))
    for format_id in 0, 14:
        styles += encode_record(47, struct.pack("<HH", 0, format_id) + bytes(12))
    relationship = (
        '<Relationships><Relationship Id="rId1" Target="{}" '
        'Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/{}"/></Relationships>'
    )
    with zipfile.ZipFile("d.xlsb", "w") as archive:
        archive.writestr("_rels/.rels", relationship.format("xl/workbook.bin", "officeDocument"))
        archive.writestr("xl/workbook.bin", workbook + encode_record(157, bytes(26)) + encode_record(132))
        archive.writestr("xl/styles.bin", styles + encode_record(618))
        archive.writestr("xl/_rels/workbook.bin.rels", relationship.format("worksheets/sheet1.bin", "worksheet"))
        archive.writestr("xl/worksheets/sheet1.bin", sheet + encode_record(146) + encode_record(130))


def read_first_column(name):
    return [row[0] for row in read_table(Path(name), FileOptions()).get_first_rows(100)[1:]]


def test_xlsb_is_read():
    write_xlsb([["x", "label"], [1.5, "a"], [2.5, "b"]])
    assert LoadedFile(Path("d.xlsb")).rows == [[1.5, "a"], [2.5, "b"]]


@pytest.mark.parametrize("serials", [[44000, -18000.5], [-17000, -18000]])
def test_xlsb_date_before_1900_is_rejected(knn, serials):
    write_xlsb([["born", "label"], *([serial, "a"] for serial in serials)], date_column=0)
    assert knn("evaluate d.xlsb").has_error("before 1900")


@pytest.mark.parametrize("other_date", [dt.datetime(1950, 1, 1), dt.datetime(1870, 1, 1, 9, 30)])
def test_xlsx_date_before_1900_is_rejected(knn, other_date):
    write_xlsx([dt.datetime(1850, 3, 1, 12), other_date] * 3)
    assert knn("impute d.xlsx").has_error("cell A2", "before 1900")


def test_negative_numbers_in_a_sheet_with_times_are_valid():
    workbook = openpyxl.Workbook()
    for row in ["t", "x", "label"], [dt.time(0), -1.5, "a"], [dt.time(0, 1), -2, "b"]:
        workbook.active.append(row)
    workbook.save("d.xlsx")
    assert LoadedFile(Path("d.xlsx")).rows == [[0, -1.5, "a"], [60, -2, "b"]]


@pytest.mark.parametrize(
    "edit",
    [
        lambda xml: xml,
        lambda xml: re.sub(r' r="[A-Z]*\d+"', "", xml),
        lambda xml: re.sub(r"<(/?)(?=[a-z])", r"<\1x:", xml).replace("xmlns=", "xmlns:x="),
        lambda xml: re.sub(r"<f>.*?</f><v ?/>", '<f t="shared" si="0"/>', xml),
    ],
    ids=["plain", "no references", "namespace prefix", "shared formula"],
)
def test_uncached_formula_is_an_invalid_row(knn, edit):
    write_xlsx([1.5, 2.5, "=A2*2", 4.5, 5.5])
    edit_sheet_xml(edit)
    assert knn("impute d.xlsx").has_error("line 4", "cell A4", "formula without a cached value")
    assert LoadedFile(Path("d.xlsx"), skip_bad_rows=True).line_numbers == [2, 3, 5, 6]


@pytest.mark.parametrize(("cell_type", "value", "expected"), [("n", "3", "3"), ("str", "", ""), ("e", "#N/A", "")])
def test_cached_formula_is_its_value(cell_type, value, expected):
    write_xlsx([1.5, "=A2*2"])
    cell = f'<c r="A3" t="{cell_type}"><f>A2*2</f><v>{value}</v></c>'
    edit_sheet_xml(lambda xml: re.sub(r'<c r="A3".*?</c>', cell, xml))
    assert read_first_column("d.xlsx") == ["1.5", expected]


def test_uncached_formula_on_another_sheet_is_irrelevant(knn):
    write_xlsx([1.5, 2.5, 3.5, 4.5])
    workbook = openpyxl.load_workbook("d.xlsx")
    workbook.create_sheet("summary", 0)["A1"] = "=1+1"
    workbook.save("d.xlsx")
    assert knn("evaluate d.xlsx --sheet 2 --k 1 --json").json["rows"] == 4
    assert knn("evaluate d.xlsx").has_error("cell A1", "formula")


def test_uncached_formula_in_opendocument(knn):
    write_ods([{"valuetype": "float", "value": 2, "formula": "of:=1+1"}, {"formula": "of:=2>1"}])
    assert knn("impute d.ods").has_error("cell A3", "formula without a cached value")


@pytest.mark.parametrize(
    "values",
    [
        [dt.time(index // 2, 30 * (index % 2), 5) for index in range(48)],
        [dt.timedelta(minutes=97 * index - 200) for index in range(48)],
        [dt.timedelta(minutes=index, milliseconds=500) for index in range(48)],
    ],
    ids=["times", "long durations", "short durations"],
)
def test_times_and_durations_match_parquet(knn, values):
    write_xlsx([*values, None])
    pd.DataFrame({"value": [*values, None], "x": 1.5, "label": "a"}).to_parquet("d.parquet")
    from_workbook = LoadedFile(Path("d.xlsx"), label="label")
    from_parquet = LoadedFile(Path("d.parquet"), label="label")
    assert from_workbook.schema.features[0].type_name == from_parquet.schema.features[0].type_name
    assert [row[0] for row in from_workbook.rows] == [row[0] for row in from_parquet.rows]


def test_time_past_midnight_is_a_time_of_day():
    write_xlsx([0.5, 1, 1.25], "h:mm")
    assert read_first_column("d.xlsx") == ["12:00:00", "00:00:00", "06:00:00"]


def test_opendocument_durations():
    write_ods([{"valuetype": "time", "timevalue": value} for value in ("PT06H10M00S", "PT26H00M00S", "-PT01H00M00S")])
    assert read_first_column("d.ods") == ["0 days 06:10:00", "1 days 02:00:00", "-1 days +23:00:00"]


@pytest.mark.parametrize(
    ("number_format", "expected"),
    [
        ("0%", ["7%", "100%", "-10.125%", "0%"]),
        ("0.0%;[Red]-0.0%", ["7%", "100%", "-10.125%", "0%"]),
        ('0.0"%"', ["0.07", "1", "-0.10125", "0"]),
        (r"0\%", ["0.07", "1", "-0.10125", "0"]),
    ],
)
def test_percent_format_is_preserved(number_format, expected):
    write_xlsx([0.07, 1, -0.10125, 0], number_format)
    assert read_first_column("d.xlsx") == expected


def test_unformatted_fraction_among_percentages_has_their_scale():
    percent = {"valuetype": "percentage", "value": 0.25}
    write_ods([percent, {"valuetype": "float", "value": 0.5}, percent])
    assert read_first_column("d.ods") == ["25%", "50%", "25%"]
