"""ARFF, LIBSVM, workbooks, Parquet, bitmaps, Orange headers and unsupported formats."""

import datetime
import gzip
import io
import os
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io

from knn_cli.errors import DataError
from knn_cli.io.options import FileOptions
from knn_cli.io.registry import read_table
from tests.read_helpers import LoadedFile

ARFF = """% a comment
@RELATION weather
@attribute 'wind speed' REAL
@attribute floor {1,2}
@attribute sky {'light, rain',sun}
@attribute play {yes,no,'it\\'s'}
@DATA
1.5, 1, 'light, rain', yes % another
?,2,"sun",no

3 1 sun 'it\\'s'
{0 2.5, 3 no}
{}
"""


def encode_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def test_arff_dense_and_sparse_rows():
    loaded = LoadedFile(ARFF)
    assert loaded.feature_names == ["wind speed", "floor", "sky"]
    assert loaded.line_numbers == [8, 9, 11, 12, 13]
    assert loaded.rows == [
        [1.5, "1", "light, rain", "yes"],
        [None, "2", "sun", "no"],
        [3, "1", "sun", "it's"],
        [2.5, "1", "light, rain", "no"],
        [0, "1", "light, rain", "yes"],
    ]


@pytest.mark.parametrize(
    ("row", "expected_text"),
    [("1,2,sun", "3 values"), ("fast,1,sun,no", "'fast'"), ("{7 1}", "beyond"), ("1,1,sun,no,{5}", "weight")],
)
def test_invalid_arff_row_is_rejected(row, expected_text):
    with pytest.raises(DataError, match=f"line 14: .*{expected_text}"):
        LoadedFile(ARFF + row)


def test_libsvm_comments_qid_and_column_numbers():
    loaded = LoadedFile("# a comment\n-1\n+1 qid:3 1:0.5 3:2e1 # another\n\n1 2:-1 \n")
    assert loaded.rows == [[0, 0, 0, "-1"], [0.5, 0, 20, "1"], [0, -1, 0, "1"]]
    assert loaded.line_numbers == [2, 3, 5]
    assert LoadedFile("1 0:5 1:6\n2 1:7\n").feature_names == ["0", "1"]


def test_libsvm_queries_may_have_fewer_or_more_columns(knn, write):
    write("d", "1 1:1 3:1\n2 2:1\n")
    assert knn("predict --k 1 -m d", write("q", "0 2:1\n")).lines == ["2"]
    result = knn("evaluate d --k 1 --json --test", write("q", "1 1:1 9:4\n"))
    assert result.json["errors"] == 0
    assert "are ignored" in result.err


@pytest.mark.parametrize(
    ("row", "expected_text"), [("1 2:x", "LIBSVM"), ("1 2:1 2:3", "twice"), ("1 1:1e999", "infinite")]
)
def test_invalid_libsvm_row_is_rejected(row, expected_text):
    with pytest.raises(DataError, match=f"line 2: .*{expected_text}"):
        LoadedFile(f"1 1:1 2:2\n{row}\n")


def test_workbook_with_title_margin_and_mixed_cells():
    rows = [[], [None, "Survey"], [None, "x", "cost", "ok", "class"], [None, 1.125, "1,5", True, 1], [],
            [None, 2.125, "2,5", False, 2], [None, None, "3", True, 2]]  # fmt: skip
    loaded = LoadedFile(encode_workbook(first=rows, second=[["other"]]))
    assert loaded.rows == [[1.125, 1.5, 1, "1"], [2.125, 2.5, 0, "2"], [None, 3, 1, "2"]]
    assert loaded.line_numbers == [4, 6, 7]


def test_sheet_is_selected_by_name_or_number():
    workbook = encode_workbook(Notes=[["Read me"]], Data=[[1, "A"], [2, "B"]])
    assert LoadedFile(workbook, sheet="data").rows == LoadedFile(workbook, sheet="2").rows == [[1, "A"], [2, "B"]]
    for options in ({}, {"sheet": "Other"}):
        with pytest.raises(DataError, match="--sheet"):
            LoadedFile(workbook, **options)


def test_parquet_types_override_inference():
    frame = pd.DataFrame(
        {
            "code": ["1", "2", "1", "2", None],
            "size": pd.array([1, None, 3, 4, 4], "Int16"),
            "day": [datetime.date(2024, 1, day) for day in range(1, 6)],
            "kind": pd.Categorical(list("ABABA")),
        },
        index=[5, 3, 9, 1, 7],
    )
    loaded = LoadedFile(frame.to_parquet())
    assert loaded.rows == [["1", 1, "A"], ["2", None, "B"], ["1", 3, "A"], ["2", 4, "B"], [None, 4, "A"]]


def test_queries_in_each_format(knn, write):
    frame = pd.DataFrame({"sky": ["sun", "light, rain"], "floor": [2, 1], "wind speed": [2.0, 1.5]})
    write("train.arff", ARFF)
    frame.to_parquet("q.parquet")
    frame.to_excel("q.xlsx", index=False)
    for name in ("q.parquet", "q.xlsx"):
        assert knn(f"predict {name} -m train.arff --k 1").lines == ["no", "yes"]
    assert len(knn("predict train.arff -m train.arff").lines) == 5


@pytest.mark.parametrize("content", [b"PAR1 and no more", b"PK\x03\x04 and no more", b"\xd0\xcf\x11\xe0 and no more"])
def test_corrupt_binary_file_is_rejected(content):
    with pytest.raises(DataError, match="data: "):
        LoadedFile(content)


@pytest.mark.parametrize(
    "names", [("a_1.txt", "b_1.txt"), ("a/1.txt", "b/2.txt"), ("a/img_1.txt", "b/img_2.txt"), ("a/a_1", "b/b_1")]
)
def test_bitmaps_are_labelled_by_file_name_or_subdirectory(write, names):
    write(f"d/{names[0]}", "\ufeff01\r\n10\r\n\r\n")
    write(f"d/{names[1]}", "11\n00")
    write("d/.DS_Store", b"\0\1")
    write("d/Thumbs.db", b"\0\1")
    assert LoadedFile(Path("d")).rows == [[0, 1, 1, 0, "a"], [1, 1, 0, 0, "b"]]


@pytest.mark.parametrize(
    ("name", "content", "expected_text"),
    [
        ("test/c_1.txt", "01\n10\n", "could be of class"),
        ("train/c_1.txt", "01\n1x\n", "c_1.txt, line 2: 'x'"),
        ("train/c_1.txt", "01\n10\n1\n", "c_1.txt, line 3"),
        ("train/c_1.txt", "011\n100\n", "c_1.txt: a bitmap of 3 x 2"),
    ],
)
def test_invalid_bitmaps_are_rejected(write, name, content, expected_text):
    write("d/train/a_1.txt", "01\n10\n")
    write("d/train/b_1.txt", "01\n11\n")
    write(f"d/{name}", content)
    with pytest.raises(DataError, match=expected_text):
        LoadedFile(Path("d"))


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_symlink_cycle_reads_each_file_once(write):
    write("d/part.csv", "1,A\n2,B\n")
    Path("d/again").symlink_to(Path("d").absolute())
    assert len(LoadedFile(Path("d")).rows) == 2


def test_arff_parsing_matches_weka():
    header = "@relation r\n@attribute x real\n@attribute c {a A 'NA' '?' 'x\\ty\\101'}\n@data\n"
    Path("d").write_text(header + "1,a\n2 A {1}\n3,NA\n4,'?'\n5,?\n6,'x\\tyA'\n7,b\n8\n{0 1,0 2}\n{x}\n9,,a\n")
    table = read_table(Path("d"), FileOptions())
    assert table.get_cells(1).to_pylist() == ["a", "A", "NA", "?", "", "x\tyA", "a"]
    assert table.exact_columns == {1}
    assert table.invalid_rows.line_numbers.tolist() == [11, 12, 13, 14]
    assert "'b' is not among the values" in str(table.invalid_rows.first_error)
    for row in "1,a {2}", "{0 1} {0.5}":
        with pytest.raises(DataError, match="weight"):
            LoadedFile(header + row)


def test_libsvm_partitions_with_different_column_counts(write):
    write("d/a", "1 1:nan 2:1.000000\n2 2:2\n1 1:3\n")
    write("d/b", "2 0:4 3:5\n")
    assert LoadedFile(Path("d")).rows == [[0, None, 1, 0, "1"], [0, 0, 2, 0, "2"], [0, 3, 0, 0, "1"], [4, 0, 0, 5, "2"]]


def test_partitioned_parquet_matches_pandas(write):
    frame = pd.DataFrame({"x": [1.5, 2.5, 3.5, 4.5], "year": [7, 7, None, 9], "kind": ["a/b", "a/b", "c", "c"]})
    frame.to_parquet("run=1", partition_cols=["year", "kind"], index=False)
    write("run=1/_temporary/0.parquet", frame.to_parquet())
    write("run=1/_committed", "{}")
    assert LoadedFile(Path("run=1")).rows == [[1.5, 7, "a/b"], [2.5, 7, "a/b"], [4.5, 9, "c"], [3.5, None, "c"]]


def test_parquet_index_durations_time_zones_and_ignored_columns():
    frame = pd.DataFrame({"site": ["n", "n"], "tags": [["a"], ["b"]], "kind": ["A", "B"]})
    for unit in "s", "ms", "ns":
        frame.insert(0, unit, pd.to_timedelta([2, 90], unit="s").as_unit(unit))
    content = frame.set_index("site").to_parquet()
    assert [row[-4:] for row in LoadedFile(content, ignore=("tags",)).rows] == [[2, 2, 2, "A"], [90, 90, 90, "B"]]
    with pytest.raises(DataError, match=r"'tags'.*--ignore"):
        LoadedFile(content)
    times = pa.array([0, 0], pa.timestamp("ms", "Nowhere/Town"))
    pq.write_table(pa.table({"when": times, "x": [1.5, 2.5], "kind": ["A", "B"]}), "d")
    assert LoadedFile(Path("d")).rows[0][-2:] == [1.5, "A"]


def test_parquet_checksums_are_verified():
    frame = pd.DataFrame({"x": [1.5, 2.5], "kind": ["hello", "other"]})
    content = frame.to_parquet(compression=None, write_page_checksum=True)
    with pytest.raises(DataError, match="damaged"):
        LoadedFile(content.replace(b"hello", b"jello", 1))


@pytest.mark.parametrize("name", ["d.xlsx", "d.ods"])
def test_merged_cells_are_copied_to_each_row(name):
    frame = pd.DataFrame({"kind": list("AABB"), "x": [1.5, 2.5, 3.5, 4.5], "y": [5, 6, 7, 9]})
    frame.set_index(["kind", "x"]).to_excel(name)
    assert LoadedFile(Path(name), label="kind").rows == [[1.5, 5, "A"], [2.5, 6, "A"], [3.5, 7, "B"], [4.5, 9, "B"]]


@pytest.mark.parametrize(
    "header", ["discrete\tcontinuous\td\nclass\t\t\n", "A B\tc\td\nc\t\t\n", "d\tc\td\nclass\t\tmeta\n"]
)
def test_orange_header(header):
    assert LoadedFile("kind\tx\tsite\n" + header + "A\t1.5\t7\nB\t2.5\t7\n").rows == [[1.5, "7", "A"], [2.5, "7", "B"]]


def test_multi_line_headers_are_not_data():
    assert LoadedFile("x\tkind\nc\td\n\t\n1.5\tA\n2.5\tB\n").line_numbers == [4, 5]
    assert LoadedFile("x,y,kind\ncm,kg,name\nreal,real,text\n1,2,A\n3,4,B\n5,7,B\n").line_numbers == [4, 5, 6]
    assert LoadedFile("x,y,kind\nc,d,s\nc,m,w\nc,d,s\n").line_numbers == [2, 3, 4]


def test_gzipped_bitmaps(write):
    write("d/a_1.txt.gz", gzip.compress(b"01\n10\n"))
    write("d/b_1.txt.gz", gzip.compress(b"11\n00\n"))
    assert LoadedFile(Path("d")).rows == [[0, 1, 1, 0, "a"], [1, 1, 0, 0, "b"]]


@pytest.mark.parametrize("command", ["evaluate", "predict -m datingTestSet.txt"])
@pytest.mark.parametrize(
    ("name", "write_frame"),
    [
        ("MATLAB", lambda frame: scipy.io.savemat("d", {"X": frame.to_numpy()}, appendmat=False)),
        ("pickle", lambda frame: frame.to_pickle("d")),
        ("Stata", lambda frame: frame.to_stata("d")),
        ("Stata", lambda frame: frame.to_stata("d", version=118)),
        ("tar", lambda frame: frame.to_csv("d", compression="tar")),
        ("multilabel LIBSVM", lambda _: Path("d").write_text("0,1 1:2 2:2\n1 1:1\n")),
    ],
)
def test_unsupported_format_is_named(knn, dating, command, name, write_frame):
    write_frame(pd.DataFrame({"x": [1.5, 2.5]}))
    result = knn(command, "d")
    assert result.has_error(name)
    assert "--encoding" not in result.err


@pytest.mark.parametrize("prefix", ["", "1 1:", "1,1 1:"])
def test_long_digit_sequence_is_rejected_without_backtracking(knn, write, prefix):
    write("d", prefix + "1" * 500_000 + "x")
    assert knn("evaluate d").status == 1
