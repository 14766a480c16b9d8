"""Edge cases in which the default behaviour of pyarrow, Pillow or NumPy would give a wrong result."""

import datetime
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from PIL import Image

from knn_cli import KNNClassifier
from knn_cli.io import arrow
from knn_cli.io.data_frames import table_from_frame
from knn_cli.io.options import FileOptions
from knn_cli.io.registry import read_table
from knn_cli.io.schema_hints import SchemaHints
from tests.read_helpers import LoadedFile

BARCODES = [4006381333931, 10**10] * 2


@pytest.mark.parametrize("name", ["d.jsonl", "d.xlsx", "d.parquet", "d.feather"])
def test_large_integers_are_formatted_without_exponent(name):
    frame = pd.DataFrame({"x": [1.5, 2, 3, 4], "label": np.array(BARCODES, float)})
    writers = {
        "d.jsonl": lambda: frame.to_json(name, orient="records", lines=True),
        "d.xlsx": lambda: frame.to_excel(name, index=False),
        "d.parquet": lambda: frame.to_parquet(name),
        "d.feather": lambda: frame.astype({"label": "category"}).to_feather(name),
    }
    writers[name]()
    assert [row[-1] for row in LoadedFile(Path(name)).rows] == list(map(str, BARCODES))


def test_null_does_not_round_large_integers():
    large_integers = [2**60 + 1, 2**60 + 2, None]
    pq.write_table(pa.table({"x": [1, 2, 3], "y": large_integers[::-1], "label": large_integers}), "d.parquet")
    assert LoadedFile(Path("d.parquet")).rows == [
        [1, None, str(large_integers[0])],
        [2, 2.0**60, str(large_integers[1])],
    ]


def test_csv_header_may_start_with_the_parquet_signature():
    assert LoadedFile("PAR1,PAR2,kind\n1,2,a\n3,4,b\n").rows == [[1, 2, "a"], [3, 4, "b"]]


@pytest.mark.parametrize("year", [1, 2021, 9999])
def test_int96_timestamps_do_not_overflow(year):
    times = pa.array([datetime.datetime(year, 12, 31), None])
    pq.write_table(pa.table({"until": times}), "d.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_table(Path("d.parquet"), FileOptions()).get_first_rows(1)[0][0].startswith(f"{year:04}-12-31 00:00:00")


def test_datetime_after_a_date_keeps_its_time():
    frame = pd.DataFrame({"when": [datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, 12), None]})
    assert table_from_frame(frame, "X").get_first_rows(3) == [["2020-01-01"], ["2020-01-01 12:00:00"], [""]]


def test_nat_in_a_unit_that_arrow_does_not_support():
    times = np.array([["2020-01-01T10:05"], ["NaT"]], "datetime64[m]")
    assert table_from_frame(times, "X").get_first_rows(2) == [["2020-01-01T10:05"], [""]]


@pytest.mark.parametrize("ignored_values", [[b"\xff"] * 3, [["a"]] * 3, [{"a": "b"}] * 3])
def test_rows_can_be_skipped_with_an_ignored_view_column(ignored_values):
    pl.DataFrame({"x": [1, np.inf, 3.0], "odd": ignored_values, "label": list("abb")}, strict=False).write_ipc(
        "d.arrow"
    )
    assert LoadedFile(Path("d.arrow"), ignore=("odd",), skip_bad_rows=True).rows == [[1, "a"], [3, "b"]]


def test_ordered_dictionary_of_structs_can_be_ignored():
    bins = pa.DictionaryArray.from_arrays([0, 1], [{"left": 0}, {"left": 1}], ordered=True)
    table = pa.table({"x": [1, 2], "bin": bins, "label": ["a", "b"]})
    with pa.ipc.new_file("d.arrow", table.schema) as file:
        file.write_table(table)
    assert LoadedFile(Path("d.arrow"), ignore=("bin",)).rows == [[1, "a"], [2, "b"]]


@pytest.mark.parametrize("marker", ["BİLİNMİYOR", "ΑΓΝΩΣΤΟΣ", "Άγνωστος"])
def test_upper_case_missing_marker_in_any_script(marker):
    assert LoadedFile(f"x,y,kind\n1,{marker},a\n3,5,b\n4,6,b\n", missing=(marker,)).rows[0] == [1, None, "a"]


@pytest.mark.parametrize("name", ["d.csv", "d.parquet", "d.jsonl"])
def test_large_string_columns_give_the_same_output(knn, monkeypatch, name):
    cells = {
        "v": [json.dumps([index, 2]) for index in range(6)],
        "c": ["u", "v", None] * 2,
        "day": ["2021-04-20", "2022-01-01"] * 3,
    }
    frame = pd.DataFrame(cells | {"label": list("aaabbb")})
    frame.to_csv("d.csv", index=False)
    frame.to_parquet("d.parquet")
    frame.to_json("d.jsonl", orient="records", lines=True)
    commands = [
        f"predict {name} -m {name} --keep all",
        f"neighbours {name} --show all",
        "impute d.csv",
    ]
    expected_outputs = [knn(command).lines for command in commands]
    monkeypatch.setattr(arrow, "MAX_STRING_BYTES", 30)
    assert read_table(Path(name), FileOptions()).get_cells(0).type == pa.large_string()
    assert [knn(command).lines for command in commands] == expected_outputs


def test_workbook_query_with_one_value_is_not_a_title(knn, write):
    write("d.csv", "x,y,kind\n1,5,a\n9,5,b\n9,6,b\n")
    for first_row, expected_labels in ([1, None], ["a", "b"]), (["Queries", None], ["b"]):
        queries = pd.DataFrame([first_row, [9, 5]])
        queries.to_excel("q.xlsx", index=False, header=False)
        queries.to_csv("q.csv", index=False, header=False)
        assert (
            knn("predict q.xlsx -m d.csv --k 1").lines == knn("predict q.csv -m d.csv --k 1").lines == expected_labels
        )


@pytest.mark.filterwarnings("ignore:X")
def test_masked_and_big_endian_arrays():
    masked_strings = np.ma.masked_equal([["u"], ["v"], ["u"], ["-"]], "-")
    assert list(KNNClassifier(k=1).fit(masked_strings, list("abac")).predict([["v"], [None]])) == ["b", "c"]
    sparse_matrix = scipy.sparse.eye_array(2, 200_000)
    assert list(KNNClassifier(k=1).fit(sparse_matrix, ["a", "b"]).predict(sparse_matrix.toarray().astype(">i2"))) == [
        "a",
        "b",
    ]


def read_edge_levels(name):
    """Return the leftmost and rightmost grey levels of the image, resized to 8 x 1."""
    table = read_table(Path(name), FileOptions(), SchemaHints(image_shape=(1, 8, 1), needs_label=False))
    return table.matrix[0, [0, 7]].tolist()


# The orientation is a rotation by 180 degrees, and the resolution is stored as text.
MALFORMED_EXIF = b"II*\0\x08\0\0\0\x02\0" + struct.pack("<HHIIHHI4sI", 0x112, 3, 1, 3, 0x11A, 2, 3, b"72", 0)


@pytest.mark.parametrize("name", ["p.jpg", "p.png"])
@pytest.mark.parametrize(
    ("exif", "levels"), [(b"junk" * 3, [0, 200]), (MALFORMED_EXIF, [200, 0])], ids=["junk", "malformed"]
)
def test_malformed_exif_does_not_prevent_decoding(name, exif, levels):
    Image.fromarray(np.repeat([[0, 200]], 16, 1).astype(np.uint8)).save(name, exif=b"Exif\0\0" + exif, dpi=(72, 72))
    assert read_edge_levels(name) == pytest.approx(levels, abs=2)


def test_transparent_level_in_a_sixteen_bit_image():
    Image.fromarray(np.repeat([[300, 100 * 257]], 16, 1).astype(np.int32)).convert("I;16").save("p.png")
    data = Path("p.png").read_bytes()
    chunk = b"tRNS" + struct.pack(">H", 300)
    Path("p.png").write_bytes(data[:33] + struct.pack(">I6sI", 2, chunk, zlib.crc32(chunk)) + data[33:])
    assert read_edge_levels("p.png") == [255, 100]
