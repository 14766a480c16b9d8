"""Times of day and durations in text have the same values as the corresponding Parquet types."""

import datetime as dt
import json

import pandas as pd
import pytest


def write_cells(cells):
    labels = ["ab"[index % 2] for index in range(len(cells))]
    pd.DataFrame({"wait": cells, "label": labels}).to_csv("d.csv", index=False)


def inspect_column(knn, path="d.csv"):
    column = knn("inspect --json", path).json["columns"]["wait"]
    return column["kind"], column["min"], column["max"]


@pytest.mark.parametrize("time_format", ["%H:%M", "%-H:%M:%S", "%-I:%M\u202f%p", "%H:%M:%S.%f"])
def test_distinct_clock_times_equal_the_parquet_type(knn, time_format):
    times = [dt.time(hour, hour + 7) for hour in range(24)]
    write_cells([time.strftime(time_format) for time in times])
    pd.DataFrame({"wait": times, "label": ["a", "b"] * 12}).to_parquet("d.parquet")
    assert inspect_column(knn) == inspect_column(knn, "d.parquet") == ("date", "00:07:00", "23:30:00")


@pytest.mark.parametrize(
    ("cells", "min_seconds", "max_seconds"),
    [
        (["0 days 00:05:00", "1 days 02:00:00.500000"], 300, 93600.5),
        (["-1 days +23:00:00", "0 days 00:00:01"], -3600, 1),
        (["0:05:00", "2 days, 0:00:00"], 300, 172800),
        (["-0:30:00", "26:00:00"], -1800, 93600),
        (["7:30", "40:15"], 27000, 144900),
        (["59:30", "1:02:03"], 3570, 3723),
        (["1:23.45", "2:00.00"], 83.45, 120),
        (["PT15M", "P1DT2H"], 900, 93600),
        (["45m", "1h 30m"], 2700, 5400),
    ],
)
def test_durations_are_seconds(knn, cells, min_seconds, max_seconds):
    write_cells(cells * 3)
    assert inspect_column(knn) == ("number", min_seconds, max_seconds)


def test_text_and_parquet_durations_are_interchangeable(knn):
    frame = pd.DataFrame({"wait": pd.to_timedelta([5, 50, 500, 5000], unit="min"), "label": list("abcd")})
    frame.to_csv("d.csv", index=False)
    frame.to_parquet("d.parquet")
    for training_path, query_path in [("d.csv", "d.parquet"), ("d.parquet", "d.csv")]:
        knn("train --k 1 --label label", training_path)
        assert knn("predict", query_path).lines == list("abcd")
        assert knn("predict --row 8:20:00 --row 3000").lines == ["c", "b"]


def test_ordinary_number_rejects_a_duration(knn):
    write_cells([1.5, 2.5] * 3)
    assert knn("predict -m d.csv --row wait=1:30:00").has_error("not a number")


def test_duration_label_is_predicted_in_seconds(knn, write):
    write("d.csv", "x,time\n1,0:10:00\n2,0:20:00\n9,3:00:00\n")
    assert json.loads(knn("predict -m d.csv --label time --regress --k 2 --row 1.5").out) == 900


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["08:00", "09:10", "23:00"], "08:35"),
        (["11:00 AM", "3:00 PM", "11:00 PM"], "1:00 PM"),
        (["0 days 23:00:00", "1 days 03:00:00", "9 days 00:00:00"], "1 days 01:00:00"),
        (["-1 days +21:00:00", "0 days 01:00:00", "9 days 00:00:00"], "-1 days +23:00:00"),
        (["1:00:00", "2:00:10", "99:00:00"], "1:30:05"),
        (["PT1H", "PT2H10M", "PT30H"], "PT1H35M"),
        (["1h 10m", "50m", "9h"], "1h 0m"),
    ],
)
def test_impute_preserves_time_and_duration_format(knn, cells, expected):
    pd.DataFrame({"wait": [*cells, None], "x": [1, 1, 9, 1]}).to_csv("d.csv", index=False)
    assert knn("impute d.csv --use x --k 2 -o filled.csv").status == 0
    assert pd.read_csv("filled.csv")["wait"].tolist() == [*cells, expected]
