"""Centuries, field order, integer dates, spaces and time zones."""

import json
from pathlib import Path

import pandas as pd
import pytest

RELEASED_MODEL = Path(__file__).parents[2] / "released_models/format2/date.npz"
SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 24 * SECONDS_PER_HOUR


def write_dates(cells, path="d.csv", copy_count=2):
    cells = list(cells) * copy_count
    pd.DataFrame({"when": cells, "label": ["ab"[index % 2] for index in range(len(cells))]}).to_csv(path, index=False)


def get_range(knn, options=""):
    column = knn(f"inspect d.csv --json {options}").json["columns"]["when"]
    return column["min"], column["max"]


def get_distance(knn, query, source="d.csv"):
    result = knn(f"neighbours {source} --scale none --k 1 --json --row", f'"{query}"')
    return json.loads(result.lines[0])["neighbours"][0]["distance"]


@pytest.mark.parametrize(
    "years",
    [(1950, 1990), (1935, 1960, 1985), (1995, 2005), (1960, 1990, 2020), (2030, 2049), (1948, 1951), (2001, 2025)],
)
def test_two_digit_years_take_the_shortest_range(knn, years):
    write_dates(f"15-Jun-{year % 100:02}" for year in years)
    assert get_range(knn) == (f"{years[0]}-06-15", f"{years[-1]}-06-15")


@pytest.mark.parametrize("date_format", ["%d-%b-%y", "%Y-%m-%d"])
@pytest.mark.parametrize("year", [1925, 1955, 2001, 2015])
def test_query_takes_the_century_nearest_to_the_training_range(knn, date_format, year):
    write_dates(pd.to_datetime(["1950-06-15", "1990-06-15"]).strftime(date_format))
    knn("train d.csv")
    assert get_distance(knn, f"15-Jun-{year % 100:02}", "model.npz") == get_distance(knn, f"{year}-06-15")


def test_append_extends_the_training_range(knn):
    write_dates(["1930-06-15", "1940-06-15"])
    write_dates(["2020-06-15"], "new.csv")
    knn("train d.csv")
    knn("train new.csv --append")
    assert get_distance(knn, "15-Jun-20", "model.npz") == 0


def test_released_model_keeps_posix_centuries_and_sentinel_dates(knn):
    queries = ["--row=15-Jun-68", "--row=15-Jun-69", "--row=9999-12-31", "--row=0001-01-01", "--row=21/01/05"]
    assert knn("predict -m", RELEASED_MODEL, *queries).lines == ["summer", "winter", "summer", "winter", "winter"]


@pytest.mark.parametrize(
    "date_format", ["%y/%m/%d", "%y-%m-%d", "%y-%b-%d", "%d/%m/%y", "%d.%m.%y", "%m/%d/%y", "%y/%-m/%-d"]
)
def test_shorter_time_span_determines_year_position(knn, date_format):
    write_dates(pd.date_range("2021-01-05", "2021-12-21", freq="7D").strftime(date_format))
    assert get_range(knn) == ("2021-01-05", "2021-12-21")


def test_similar_spans_require_the_option(knn):
    write_dates(["13/02/25", "25/03/14", "19/07/20"])
    assert knn("inspect d.csv").has_error("year", "--dates dmy", "--dates ymd")
    assert get_range(knn, "--dates ymd") == ("2013-02-25", "2025-03-14")
    assert get_range(knn, "--dates dmy") == ("2014-03-25", "2025-02-13")
    knn("train d.csv --dates ymd")
    assert get_distance(knn, "13/02/26", "model.npz") == SECONDS_PER_DAY


@pytest.mark.parametrize("frequency", ["MS", "ME"])
def test_monthly_series_is_not_read_year_first(knn, frequency):
    months = pd.date_range("2002-01-01", "2024-12-31", freq=frequency)
    write_dates(months.strftime("%d/%m/%y"))
    assert knn("inspect d.csv").has_error("--dates dmy")
    write_dates(months.strftime("%d-%b-%y"))
    assert get_range(knn) == (f"{months[0]:%F}", f"{months[-1]:%F}")


def test_invalid_date_does_not_change_the_order(knn):
    write_dates([*pd.date_range("2021-01-05", periods=60).strftime("%d/%m/%y"), "31/02/21"])
    assert knn("inspect d.csv").has_error("31/02/21", "line 62")


@pytest.mark.parametrize("dtype", ["int64", "float64"])
@pytest.mark.parametrize("writer_name", ["to_csv", "to_parquet"])
def test_integers_that_are_all_valid_dates_are_dates(knn, dtype, writer_name):
    days = pd.date_range("2020-11-01", periods=400).strftime("%Y%m%d").astype(dtype)
    frame = pd.DataFrame({"when": [*days, *days, 99991231], "label": ["a", "b"] * 400 + ["a"]})
    getattr(frame, writer_name)("d.csv", index=False)
    assert get_range(knn) == ("2020-11-01", "2021-12-05")
    frame.loc[555, "when"] = 20210230
    getattr(frame, writer_name)("d.csv", index=False)
    assert knn("evaluate d.csv --json").json["kinds"] == {"when": "number"}


@pytest.mark.parametrize(
    ("cells", "feature_type"),
    [(["10101010", "11110111"], "number"), (["20-45-67", "10-11-12", "11-12-13"], "category")],
)
def test_codes_are_not_dates(knn, cells, feature_type):
    write_dates(cells, copy_count=6)
    assert knn("evaluate d.csv --json").json["kinds"] == {"when": feature_type}


@pytest.mark.parametrize("space", ["\u00a0", "\u202f", "\u2009", "\u2003", "\u3000"])
def test_unicode_spaces_are_normalized(knn, space):
    write_dates(cell.replace(" ", space) for cell in ["Jan 5, 2021 8:30 PM", "Jan 9, 2021 8:30 AM"])
    assert get_range(knn) == ("2021-01-05 20:30:00", "2021-01-09 08:30:00")
    assert get_distance(knn, f"5{space}Jan{space}2021{space}20:30") == 0


@pytest.mark.parametrize(
    "cell",
    [
        "2021-07-05 07:00 EST", "2021-07-05 5:00 AM PDT", "2021-07-05 04:00 PST", "2021-07-05 05:00:00 MST",
        "2021-07-05 14:00 CEST", "2021-07-05 08:00 America/New_York", "2021-07-05T14:00+02:00[Europe/Paris]",
        "2021-07-05 08:00 ET", "Mon Jul  5 08:00:00 EDT 2021", "2021-07-05 13:00 GMT+1", "2021-07-05 12:00 +0000 UTC",
        "Mon Jul 05 2021 14:00:00 GMT+0200 (Central European Summer Time)", "2021-07-05 07:00 Eastern Standard Time",
    ],
)  # fmt: skip
def test_named_time_zone_is_converted_to_utc(knn, cell):
    write_dates([cell, "2021-01-01"])
    assert get_range(knn)[1] == "2021-07-05 12:00:00"


def test_ambiguous_and_unknown_time_zones_are_reported(knn):
    write_dates(["2021-07-05 17:30 IST", "2021-01-01 17:30 IST"])
    assert "IST as UTC+5.5" in knn("evaluate d.csv").err
    write_dates(["2021-07-05 17:30 XYZT", "2021-01-01 17:30 XYZT"])
    assert knn("evaluate d.csv").has_error("'when'", "time zone 'XYZT'")


@pytest.mark.parametrize(
    "date_format",
    [
        "%y/%m/%d", "%y/%-m/%-d", "%y-%b-%d", "%d.%m.%y", "%Y%m%d", "%m/%d/%Y, %I:%M\u202f%p", "%F %H:%M EST",
        "%F %H:%M Europe/Paris", "%a %b %d %H:%M:%S PDT %Y",
    ],
)  # fmt: skip
def test_impute_preserves_date_format(knn, date_format):
    cells = pd.date_range("2021-01-05 08:30", periods=50, freq="7D").strftime(date_format).tolist()
    frame = pd.DataFrame({"when": [*cells, *cells, None, None], "x": [*range(50), *range(50), 0, 33]})
    frame.to_csv("d.csv", index=False)
    assert knn("impute d.csv --use x --k 2 -o filled.csv").status == 0
    assert pd.read_csv("filled.csv", dtype=str)["when"].tolist()[-2:] == [cells[0], cells[33]]


def test_impute_keeps_the_type_of_integer_dates(knn):
    days = pd.array([20210131, 20210202, 20220101, 20220101, 20220101, None], "Int64")
    pd.DataFrame({"when": days, "x": [1, 1, 9, 9, 9, 1]}).to_parquet("d.parquet")
    knn("impute d.parquet --use x --k 2 -o filled.parquet")
    assert pd.read_parquet("filled.parquet")["when"].tolist()[-1] == 20210201
