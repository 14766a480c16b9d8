"""Compressed files and zip archives."""

import bz2
import lzma
import zipfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from tests.read_helpers import LoadedFile

TEXT = b"x,kind\n1.5,A\n2.5,B\n"
EXPECTED_ROWS = [[1.5, "A"], [2.5, "B"]]
COMPRESSORS = [bz2.compress, lzma.compress, lambda data: pa.compress(data, "zstd", asbytes=True)]


def write_zip(members):
    with zipfile.ZipFile("d.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return Path("d.zip")


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_concatenated_streams_are_read_and_truncation_is_rejected(knn, write, compress):
    assert LoadedFile(compress(TEXT[:10]) + compress(TEXT[10:])).rows == EXPECTED_ROWS
    assert knn("evaluate", write("d", compress(TEXT)[:-5])).has_error("damaged")


@pytest.mark.parametrize("compress", [*COMPRESSORS, None])
def test_decompressed_size_above_memory_is_rejected(knn, write, monkeypatch, compress):
    monkeypatch.setattr("knn_cli.utils.resources.get_available_memory", lambda: 50 << 20)
    rows = b"1,A\n" * (1 << 16)
    path = write("d", compress(rows) * 200) if compress else write_zip({"d.csv": rows * 200})
    assert knn("evaluate", path).has_error("memory")


@pytest.mark.parametrize("name", ["d.csv", "in/d.csv", "./in\\deep/d.csv"])
def test_single_zip_member_is_selected(name):
    assert LoadedFile(write_zip({name: TEXT, "__MACOSX/._d.csv": "x", ".DS_Store": "x"})).rows == EXPECTED_ROWS


def test_zip_with_several_members_requires_a_member_path(knn):
    write_zip({"a.csv": TEXT, "parts/1.csv": TEXT, "parts/2.csv": TEXT})
    assert knn("evaluate d.zip").has_error("a.csv, parts")
    assert knn("evaluate d.zip/b.csv").has_error("no such member", "a.csv, parts")
    assert LoadedFile(Path("d.zip/a.csv")).rows == EXPECTED_ROWS
    assert LoadedFile(Path("d.zip/parts")).rows == EXPECTED_ROWS * 2
    assert knn("train d.zip/a.csv -o d.zip").has_error("read by this run")
    Path("d.zip").write_bytes(Path("d.zip").read_bytes()[:-30])
    assert knn("evaluate d.zip").has_error("damaged")


def test_feather_input_and_parquet_output(knn):
    frame = pd.DataFrame({"id": [7, 8], "x": [1.5, 2.5], "kind": ["007", "label"]})
    frame.to_feather("d")
    assert knn("predict d -m d --k 1 --keep id --proba -o out.parquet").status == 0
    expected = {"id": [7, 8], "kind": ["007", "label"], "007": [1.0, 0.0], "label": [0.0, 1.0]}
    assert pd.read_parquet("out.parquet").to_dict("list") == expected
    Path("q").write_text("1.5\nx\n")
    knn("predict q -m d --k 1 --regress --label id --ignore kind --skip-bad-rows -o out.parquet")
    assert pd.read_parquet("out.parquet")["id"].fillna(-1).tolist() == [7.0, -1]
