"""Parquet and Feather: extension types, INT96, paths, Delta Lake and the memory limit."""

import datetime
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from knn_cli import KNNImputer
from knn_cli.io.formats.feather_size import measure_ipc
from knn_cli.io.periods import format_periods, parse_periods

X = [1.0, 1.1, 1.2, 9.0, 9.1, 9.2]
LABELS = list("aaabbb")
UUIDS = [uuid.UUID(int=2**100 + 77), uuid.UUID(int=2**127 + 5)]


def write_table(name, table):
    if name.endswith(".parquet"):
        pq.write_table(table, name)
        return
    with pa.ipc.new_file(name, table.schema) as writer:
        writer.write_table(table)


def make_column(type_name, indices):
    """Return a column of two distinct values, selected by `indices`."""
    if type_name == "period":
        values = pa.array(pd.Series(pd.period_range("2021Q1", periods=2, freq="Q")))
    elif type_name == "uuid":
        values = pa.array([value.bytes for value in UUIDS], pa.uuid())
    elif type_name == "bool8":
        values = pa.array([0, 1], pa.bool8())
    else:
        values = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8, dtype=np.float32).reshape(2, 2, 2))
    return values.take(pa.array(indices))


@pytest.mark.filterwarnings("ignore:.*(BDay|PeriodDtype).*")
@pytest.mark.parametrize(
    "frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "W", "W-WED", "B", "D", "h", "15min", "s", "ms", "us", "ns"]
)
def test_period_text_matches_pandas(frequency):
    periods = pd.period_range("1969-12-25", periods=12, freq=frequency)
    expected = [str(period) for period in periods]
    assert format_periods(periods.asi8, periods.freqstr) == expected
    assert parse_periods(expected, periods.freqstr).tolist() == periods.asi8.tolist()


@pytest.mark.parametrize("name", ["d.parquet", "d.arrow"])
@pytest.mark.parametrize(
    ("type_name", "text"),
    [("period", "2021Q1"), ("uuid", str(UUIDS[0])), ("tensor", "[0, 1, 2, 3]"), ("bool8", "False")],
)
def test_extension_columns_are_read_imputed_and_kept(knn, name, type_name, text):
    incomplete_column = make_column(type_name, [0, None, 0, 1, 1, 1])
    write_table(name, pa.table({"value": incomplete_column, "x": X, "label": LABELS}))
    assert knn(f"impute {name} --k 1 -o filled.tsv").status == 0
    assert Path("filled.tsv").read_text().splitlines()[2].split("\t")[0] == text
    assert knn(f"impute {name} --k 1 -o filled.parquet").status == 0
    assert pq.read_table("filled.parquet")["value"].combine_chunks() == make_column(type_name, [0, 0, 0, 1, 1, 1])
    assert knn(f"predict {name} -m {name} --k 1 --keep all -o kept.parquet").status == 0
    assert pq.read_table("kept.parquet")["value"].combine_chunks() == incomplete_column


def test_periods_round_trip_in_a_process_without_pandas():
    months = pd.PeriodIndex(["2021-01", None, "2021-01", "2021-07", "2021-07", "2021-07"], freq="M")
    pd.DataFrame({"month": months, "x": X}).to_parquet("d.parquet")
    command = [sys.executable, "-m", "knn_cli", "impute", "d.parquet", "--k", "1", "-o"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    for name in "out.csv", "out.parquet":
        subprocess.run([*command, name], check=True, env=environment)
    expected = ["2021-01"] * 3 + ["2021-07"] * 3
    assert pd.read_csv("out.csv")["month"].tolist() == expected
    assert pd.read_parquet("out.parquet")["month"].tolist() == [pd.Period(text, "M") for text in expected]


@pytest.mark.parametrize("name", ["d.parquet", "d.arrow"])
@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["u", "v"])])
def test_polars_categoricals_are_imputed_and_kept(knn, name, dtype):
    values = ["u", None, "u", "v", "v", "v"]
    frame = pl.DataFrame({"c": pl.Series(values, dtype=dtype), "x": X, "label": LABELS})
    frame.write_parquet("d.parquet")
    frame.write_ipc("d.arrow")
    assert knn(f"impute {name} --k 1 -o filled.parquet").status == 0
    assert pl.read_parquet("filled.parquet")["c"].to_list() == list("uuuvvv")
    assert knn(f"predict {name} -m {name} --k 1 --keep all -o kept.parquet").status == 0
    assert pl.read_parquet("kept.parquet")["c"].to_list() == values
    imputed = KNNImputer(k=1).fit_transform(frame)
    assert imputed.schema == frame.schema
    assert imputed["c"].to_list() == list("uuuvvv")


@pytest.mark.parametrize("year", [1500, 2021, 9000])
@pytest.mark.parametrize("is_nested", [False, True])
def test_int96_timestamps_survive_impute(knn, year, is_nested):
    timestamp = datetime.datetime(year, 12, 31, 1, 2, 3)
    values = [[timestamp] if is_nested else timestamp] * 6
    table = pa.table({"until": values, "x": X, "y": [*X[:5], None]})
    pq.write_table(table, "d.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert knn("impute d.parquet --ignore until -o out.parquet").status == 0
    assert pq.read_table("out.parquet")["until"].to_pylist() == values


@pytest.mark.parametrize("directory", ["~", "file:", os.fsdecode(b"caf\xe9")])
@pytest.mark.parametrize("name", ["d.parquet", "d.arrow"])
def test_paths_are_not_expanded(knn, monkeypatch, directory, name):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    write_table(name, pa.table({"x": X, "label": LABELS}))
    Path(directory).mkdir()
    path = shutil.move(name, directory)
    assert knn(f"predict {path} -m {path} --k 1 -o {directory}/out.parquet").status == 0
    with Path(directory, "out.parquet").open("rb") as file:
        assert pq.read_metadata(file).num_rows == 6


@pytest.mark.parametrize("path", ["lake/t", "lake", "lake/t/year=2021", "t.zip"])
def test_delta_lake_table_is_rejected(knn, write, path):
    write("lake/t/_delta_log/00000000000000000000.json", '{"remove": {"path": "year=2021/0.parquet"}}\n')
    Path("lake/t/year=2021").mkdir()
    write_table("lake/t/year=2021/0.parquet", pa.table({"x": X, "label": LABELS}))
    shutil.make_archive("t", "zip", "lake/t")
    assert knn("evaluate", path).has_error("Delta Lake")


@pytest.mark.parametrize("compression", ["zstd", "lz4"])
@pytest.mark.parametrize("create_writer", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("is_dictionary", [False, True])
def test_compressed_feather_is_rejected_before_decompression(
    knn, monkeypatch, compression, create_writer, is_dictionary
):
    texts = pa.array(["a" * 2_000_000, "b" * 2_000_000])
    table = pa.table({"text": texts.dictionary_encode() if is_dictionary else texts, "label": ["a", "b"]})
    with create_writer("d.arrow", table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    monkeypatch.setattr("knn_cli.utils.resources.MAX_UNCHECKED_BYTES", 1_000_000)
    monkeypatch.setattr("knn_cli.utils.resources.get_available_memory", lambda: 1_000_000)
    monkeypatch.delattr(pa.ipc, "open_file")
    monkeypatch.delattr(pa.ipc, "open_stream")
    assert knn("evaluate d.arrow").has_error("memory")


@pytest.mark.parametrize("compression", ["uncompressed", "zstd", "lz4"])
def test_measure_ipc_on_a_polars_file(compression):
    pl.DataFrame({"x": np.zeros(10_000)}).write_ipc("d.arrow", compression=compression)
    size = measure_ipc(pa.py_buffer(Path("d.arrow").read_bytes()), is_file=True)
    assert size.row_count == 10_000
    assert size.byte_count == pytest.approx(80_000, abs=100)
