"""The --time option, the automatic time column, and how both are saved."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from knn_cli import KNNClassifier
from knn_cli.io.options import FileOptions
from knn_cli.model.factory import RunOptions, open_model
from knn_cli.schema.options import ColumnOptions
from knn_cli.utils.parallel import ExecutionContext

ROW_COUNT = 60
DAYS = pd.date_range("2021-01-01", periods=ROW_COUNT)
SECONDS = DAYS.to_numpy().astype("datetime64[s]").astype(float)


def make_table(**columns):
    sizes = np.random.default_rng(0).random(ROW_COUNT).round(4)
    default_columns = {"day": DAYS.strftime("%Y-%m-%d"), "size": sizes}
    return pd.DataFrame(default_columns | columns | {"label": np.where(sizes > 0.5, "large", "small")})


def write_table(path="d.csv", **columns):
    make_table(**columns).to_csv(path, index=False)


def open_path(path, needs_times=True, warnings=None, files=None, **column_options):
    context = ExecutionContext(warn=([] if warnings is None else warnings).append)
    columns = ColumnOptions(**column_options)
    options = RunOptions(columns=columns, files=files or FileOptions(), context=context, needs_times=needs_times)
    return open_model(Path(path), options)


def get_feature_names(model):
    return [feature.name for feature in model.schema.features]


@pytest.mark.parametrize(
    ("cells", "expected_times"),
    [
        (DAYS.strftime("%Y-%m-%d"), SECONDS),
        (DAYS.strftime("%d/%m/%Y"), SECONDS),
        (DAYS.strftime("%Y%m%d"), SECONDS),
        (np.arange(ROW_COUNT), np.arange(ROW_COUNT)),
    ],
)
@pytest.mark.parametrize("other_option", ["", "--use", "--ignore", "--id", "--group", "--categorical"])
def test_time_is_saved_and_appended(knn, cells, expected_times, other_option):
    table = make_table(day=cells)
    table[:40].to_csv("old.csv", index=False)
    table[40:].to_csv("new.csv", index=False)
    options = f"--time day {other_option} day" if other_option else "--time day"
    assert knn(f"train old.csv {options}").status == 0
    assert knn(f"train new.csv --append {options}").status == 0
    model = open_path("model.npz")
    assert model.schema.is_temporal
    assert model.schema.time_column == 0
    assert ("day" in get_feature_names(model)) == (other_option in ("", "--use", "--categorical"))
    assert model.dataset.times.dtype == np.float64
    np.testing.assert_array_equal(model.dataset.times, expected_times)


@pytest.mark.parametrize("options", ["", "--ignore day"])
def test_time_survives_condensing_and_python(knn, options):
    write_table()
    assert knn(f"train d.csv --time day --condense {options}").status == 0
    KNNClassifier.load("model.npz").save("copy.npz")
    model = open_path("copy.npz")
    assert model.schema.is_temporal
    assert len(model) < ROW_COUNT
    np.testing.assert_array_equal(model.dataset.times, SECONDS[model.dataset.line_numbers - 2])


def test_ignored_time_is_optional_in_later_files(knn):
    table = make_table()
    table[:40].to_csv("old.csv", index=False)
    table[40:].drop(columns="day").to_csv("new.csv", index=False)
    knn("train old.csv --time day --ignore day")
    assert len(knn("predict new.csv").lines) >= 20
    assert "no row has a value in 'day'" in knn("train new.csv --append").err
    np.testing.assert_array_equal(np.isnan(open_path("model.npz").dataset.times), np.arange(ROW_COUNT) >= 40)


@pytest.mark.parametrize("options", ["", "--ignore day"])
def test_late_missing_marker_masks_times(knn, options):
    write_table()
    knn(f"train d.csv --time day {options}")
    model = open_path("model.npz", files=FileOptions(missing=("2021-01-02",)))
    assert np.flatnonzero(np.isnan(model.dataset.times)).tolist() == [1]


def test_last_column_is_not_the_label_if_it_is_the_time():
    make_table().rename(columns={"label": "kind"})[["size", "kind", "day"]].to_csv("d.csv", index=False)
    assert open_path("d.csv", time="day").schema.label.name == "kind"


def test_matrix_column_as_time():
    np.savez("d.npz", X=np.random.default_rng(0).random((ROW_COUNT, 3)), y=np.arange(ROW_COUNT) % 2)
    used_model = open_path("d.npz", time="2")
    ignoring_model = open_path("d.npz", time="2", ignore=("2",))
    np.testing.assert_array_equal(used_model.dataset.times, used_model.dataset.numbers[:, 1])
    np.testing.assert_array_equal(ignoring_model.dataset.times, used_model.dataset.times)


@pytest.mark.parametrize(
    ("options", "expected_text", "status"),
    [
        ("--time town", "requires dates or numbers", 1),
        ("--time town --ignore town", "requires dates or numbers", 1),
        ("--time clock", "times of day", 1),
        ("--time blank", "is empty", 1),
        ("--time absent", "absent", 1),
        ("--time label", "is the label", 1),
        ("--time size --label size --regress", "both --label and --time", 1),
        ("--time day --text day", "both --time and --text", 1),
        ("--time day --time size", "only one", 2),
        ("--time day --cluster local", "--time does not work with --cluster", 2),
    ],
)
def test_invalid_time_option(knn, options, expected_text, status):
    write_table(town=["Ely", "Rye"] * 30, clock=["09:30", "14:00"] * 30, blank="")
    assert knn(f"evaluate d.csv {options}").has_error(expected_text, status=status)


def test_invalid_cell_in_named_time_is_an_error(knn):
    write_table(day=["soon", *DAYS.strftime("%Y-%m-%d")[1:]])
    assert knn("train d.csv --time day --ignore day").has_error("soon", "not a date")


def test_saved_model_accepts_only_its_own_time(knn):
    write_table()
    knn("train d.csv --time day")
    knn("train d.csv --use day -o plain.npz")
    assert knn("evaluate model.npz --time day --json").status == 0
    assert knn("evaluate model.npz --time size").has_error("--time applies to training data", status=2)
    assert knn("evaluate plain.npz --time day").has_error("--time applies to training data", status=2)


@pytest.mark.parametrize("roles", [{}, {"ignore": ("due",)}, {"use": ("due",)}, {"id": "due"}, {"group": "due"}])
def test_automatic_column_has_the_latest_maximum(roles):
    write_table(due=(DAYS + pd.Timedelta(days=1)).strftime("%Y-%m-%d"), clock=["09:30", "14:00"] * 30)
    model = open_path("d.csv", **{"use": ("day",)} | roles)
    assert not model.schema.is_temporal
    assert model.schema.time.name == "due"
    np.testing.assert_array_equal(model.dataset.times, SECONDS + 86400)


@pytest.mark.parametrize(
    "date_format",
    ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S+02:00", "%d/%m/%Y %H:%M", "%Y%m%d"],
)
@pytest.mark.parametrize("first_cell", ["", "NA", "9999-12-31", "0001-01-01", "1500-01-01"])
def test_ignored_and_used_dates_give_equal_times(date_format, first_cell):
    timestamps = pd.date_range("2021-01-01", periods=ROW_COUNT - 1, freq="90061250ms")
    write_table(day=[first_cell, *timestamps.strftime(date_format)])
    expected_times = open_path("d.csv", time="day").dataset.times
    np.testing.assert_array_equal(open_path("d.csv", ignore=("day",)).dataset.times, expected_times)


def test_time_of_day_is_not_automatic():
    write_table(day=["09:30", "14:00"] * 30)
    assert open_path("d.csv").dataset.times is None
    assert open_path("d.csv", ignore=("day",)).dataset.times is None


def test_ignored_date_is_parsed_only_on_request():
    write_table()
    assert open_path("d.csv", needs_times=False).schema.time_column is None


def test_automatic_times_follow_skipped_rows_and_partitions():
    table = make_table().astype(str)
    table.loc[3, "label"] = ""
    table.loc[40, "size"] = "broken"
    table.loc[50, "day"] = "soon"
    Path("parts").mkdir()
    table[:30].to_csv("parts/a.csv", index=False)
    table[30:].to_csv("parts/b.csv", index=False)
    model = open_path("parts", files=FileOptions(skip_bad_rows=True))
    expected_times = np.where(np.arange(ROW_COUNT) == 50, np.nan, SECONDS)
    np.testing.assert_array_equal(model.dataset.times, np.delete(expected_times, [3, 40]))


def test_ambiguous_ignored_date_only_warns():
    write_table(day=["01/02/2021", "03/04/2021"] * 30)
    warnings = []
    assert open_path("d.csv", warnings=warnings, ignore=("day",)).dataset.times is None
    assert len(warnings) == 1
    model = open_path("d.csv", warnings=warnings, ignore=("day",), feature_options={"dates": ("mdy",)})
    assert model.dataset.times[0] == SECONDS[1]
    assert len(warnings) == 1


def test_ignored_columns_of_any_stored_type():
    other_columns = {
        "record": pa.array([{"a": 1}] * ROW_COUNT),
        "vector": pa.array([[1.0, 2.0]] * ROW_COUNT),
        "bytes": pa.array([b"\xff\xfe"] * ROW_COUNT),
        "nothing": pa.nulls(ROW_COUNT),
        "elapsed": pa.array([20210101] * ROW_COUNT, pa.duration("s")),
    }
    table = pa.Table.from_pandas(make_table(day=DAYS))
    for name, column in other_columns.items():
        table = table.append_column(name, column)
    pq.write_table(table, "d.parquet")
    model = open_path("d.parquet", ignore=("day", *other_columns))
    np.testing.assert_array_equal(model.dataset.times, SECONDS)


def test_saved_model_omits_an_unnamed_ignored_date(knn):
    write_table(month=["2020-01-01", "2020-02-01"] * 30)
    assert knn("tune d.csv --quick -o model.npz").status == 0
    with np.load("model.npz") as arrays:
        assert "times" not in arrays
        assert json.loads(arrays["header"].item())["layout"]["time"] is None
    model = open_path("model.npz")
    assert model.schema.time.name == "month"
    assert not model.schema.is_temporal
