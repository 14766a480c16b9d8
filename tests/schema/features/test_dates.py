import datetime as dt
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knn_cli import KNNRegressor

DATES = [dt.datetime(2021, 1, 5), dt.datetime(2021, 4, 20), dt.datetime(2022, 12, 31)] * 3
SECONDS_PER_DAY = 86400


def get_nearest_distance(knn, query, options=""):
    result = knn(f"predict -m d.csv --scale none --k 1 --json --explain {options} --row", query)
    return json.loads(result.lines[0])["neighbours"][0]["distance"]


def make_csv(cells):
    return "when,kind\n" + "".join(f'"{cell}",{"abc"[index % 3]}\n' for index, cell in enumerate(cells))


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d", "%Y/%-m/%-d", "%Y年%-m月%-d日", "%-d %b %Y", "%B %-d, %Y", "%d-%b-%y", "%-m/%-d/%Y", "%d/%m/%Y",
        "%d.%m.%Y", "%Y%m%dT%H%M%S", "%Y-%m-%dT%H:%M:%SZ", "%-m/%-d/%Y %I:%M %p", "%a, %d %b %Y %H:%M:%S GMT",
    ],
)  # fmt: skip
def test_distance_is_elapsed_time_in_every_format(knn, write, date_format):
    write("d.csv", make_csv(date.strftime(date_format) for date in DATES))
    assert knn("evaluate d.csv --json").json["kinds"] == {"when": "date"}
    assert get_nearest_distance(knn, "2021-04-23") == 3 * SECONDS_PER_DAY


def test_distance_includes_time_and_utc_offset(knn, write):
    write("d.csv", make_csv(f"{date:%Y-%m-%d} 12:00+02:00" for date in DATES))
    assert get_nearest_distance(knn, "2021-04-20T05:00:30-05:00") == 30


def test_ambiguous_field_order_requires_dates_option(knn, write):
    write("d.csv", make_csv(["01/02/2021", "03/04/2021", "05/06/2021"] * 3))
    assert knn("evaluate d.csv").has_error("01/02/2021", "--dates dmy")
    assert get_nearest_distance(knn, "2021-02-02", "--dates dmy") == SECONDS_PER_DAY
    assert get_nearest_distance(knn, "2021-01-02", "--dates mdy") == 0


def test_model_stores_field_order(knn, write):
    write("d.csv", make_csv(["01/02/2021", "02/01/2021", "25/06/2021"] * 3))
    assert knn("train d.csv --k 1").status == 0
    assert knn("predict --row 01/02/2021").lines == ["a"]
    assert knn("predict --row 01/02/2021 --dates mdy").lines == ["b"]


@pytest.mark.parametrize("cell", ["2021-02-30", "2021-13-01", "2021-04-20 25:00", "soon"])
def test_invalid_date_error_has_line_number(knn, write, cell):
    write("d.csv", make_csv([*(f"{date:%F}" for date in DATES * 4), cell]))
    assert knn("evaluate d.csv").has_error("line 38", cell)


def test_unique_dates_are_ignored_without_use_option(knn, write):
    rows = (f"{dt.date(2021, 1, 1) + dt.timedelta(index)},{index % 7},{'ab'[index % 2]}\n" for index in range(60))
    write("d.csv", "when,x,kind\n" + "".join(rows))
    assert knn("evaluate d.csv --json").json["kinds"] == {"x": "number"}
    assert knn("evaluate d.csv --json --use when").json["kinds"] == {"when": "date", "x": "number"}


@given(st.lists(st.datetimes(dt.datetime(1700, 1, 1), dt.datetime(2250, 1, 1)), min_size=2, max_size=2, unique=True))
def test_data_frame_distance_matches_datetime_arithmetic(timestamps):
    training_time, query_time = (timestamp.replace(microsecond=0) for timestamp in timestamps)
    model = KNNRegressor(k=1, scale="none").fit(pd.DataFrame({"t": [training_time] * 3}), [1.0, 2.0, 3.0])
    utc_times = pd.Series([query_time], dtype="datetime64[ms]").dt.tz_localize("UTC")
    distances, _ = model.kneighbors(pd.DataFrame({"t": utc_times.dt.tz_convert("Etc/GMT-3")}))
    assert np.ravel(distances)[0] == abs((training_time - query_time).total_seconds())


def test_trailing_date_column_is_not_inferred_as_label(knn, write):
    rows = (f"{index}.5,{'ab'[index % 2]},{date:%F}\n" for index, date in enumerate(DATES))
    write("d.csv", "x,kind,when\n" + "".join(rows))
    assert knn("evaluate d.csv").has_error("dates", "--label")


def test_parquet_time_type_is_time_of_day(knn):
    pd.DataFrame({"at": [dt.time(9), dt.time(17, 30)] * 3, "kind": list("ab") * 3}).to_parquet("d.csv")
    assert get_nearest_distance(knn, "5:45 pm") == 15 * 60
