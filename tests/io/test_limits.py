"""Inputs that exceed a size limit or the available memory are rejected with an error."""

import gzip
import io
import struct
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from knn_cli.utils import resources


@pytest.fixture
def low_memory(monkeypatch):
    monkeypatch.setattr(resources, "get_available_memory", lambda: 100 << 20)


@pytest.mark.parametrize("separator", [",", " "])
def test_column_limit(knn, write, separator):
    assert knn("evaluate", write("d.txt", (f"1{separator}" * 100_000 + "A\n") * 2)).has_error("100,001 columns")


@pytest.mark.parametrize("command", ["evaluate", "predict -m datingTestSet.txt"])
def test_line_length_limit(knn, write, dating, command):
    assert knn(command, write("d.txt", b"1,2,3\n" + b"x" * (65 << 20))).has_error("line 2", "64 MB")


def test_oversized_gzip_is_rejected(knn, write, low_memory):
    assert knn("evaluate", write("d.gz", gzip.compress(b"1,A\n" * (1 << 20), 1) * 50)).has_error("d.gz", "memory")


def test_xlsx_with_distant_cells_is_rejected(knn, low_memory):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    workbook.save("d.xlsx")
    assert knn("evaluate d.xlsx").has_error("d.xlsx", "memory")


def test_oversized_dense_libsvm_is_rejected(knn, write, low_memory):
    assert knn("evaluate", write("d.txt", "1 1:1 99999:1\n" * 1000), "--ignore", "2").has_error("memory")


def test_oversized_parquet_is_rejected(knn, low_memory):
    pd.DataFrame({"x": np.zeros(5_000_000, np.int8), "y": np.int8(1)}).to_parquet("d.parquet")
    assert knn("evaluate d.parquet").has_error("memory")


def test_oversized_model_is_rejected(knn, dating, low_memory):
    knn("train", dating)
    buffer = io.BytesIO()
    np.save(buffer, np.zeros(80 << 20, np.uint8))
    with zipfile.ZipFile("model.npz", "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("more.npy", buffer.getvalue())
    assert knn("predict --row 1,2,3").has_error("memory")


def test_ods_with_distant_cell_is_rejected_unless_it_is_empty(knn, low_memory):
    pd.DataFrame({"x": [1.5, 2.5], "kind": ["A", "B"]}).to_excel("plain.ods", index=False)
    for name, cell in ("far.ods", b' office:value-type="float" office:value="1"'), ("padded.ods", b""):
        table_end = b"""<table:table-row table:number-rows-repeated="1000000"><table:table-cell/></table:table-row>
            <table:table-row><table:table-cell table:number-columns-repeated="16000"/><table:table-cell%b/>
            </table:table-row></table:table>"""
        with zipfile.ZipFile("plain.ods") as original, zipfile.ZipFile(name, "w") as modified:
            for member in original.namelist():
                modified.writestr(member, original.read(member).replace(b"</table:table>", table_end % cell))
    assert knn("evaluate far.ods").has_error("far.ods", "memory")
    assert knn("predict -m padded.ods --k 1 --row 1").lines == ["A"]


def test_xlsb_with_distant_cell_is_rejected(knn, low_memory):
    row_record = struct.pack("<BBI", 0, 4, 1_000_000)
    cell_record = struct.pack("<BBIId", 5, 16, 16_000, 0, 1.5)
    with zipfile.ZipFile("d.xlsb", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.bin", row_record + cell_record)
    assert knn("evaluate d.xlsb").has_error("memory")


def test_xls_with_large_declared_dimensions_is_rejected(knn, write, low_memory):
    dimensions = struct.pack("<HHIIHHH", 0x200, 14, 0, 65536, 0, 256, 0)
    assert knn("evaluate", write("d.xls", b"\xd0\xcf\x11\xe0" + dimensions)).has_error("memory")
