"""Dates in year 1 or 9999, the location 0,0, and NA among two-letter codes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from knn_cli import KNNClassifier

ROW_COUNT = 60


def make_frame(**columns):
    row_count = len(next(iter(columns.values())))
    labels = ["ab"[index % 2] for index in range(row_count)]
    return pd.DataFrame({**columns, "x": np.arange(row_count) % 7 + 0.5, "label": labels})


def make_dates(sentinel="9999-12-31", date_format="%Y-%m-%d"):
    days = pd.date_range("2021-01-20", periods=10).strftime(date_format).tolist()
    return make_frame(end=[sentinel, *(days * 6)[1:]])


def make_locations(latitudes=(48, 49), longitudes=(11, 12), seed=0):
    generator = np.random.default_rng(seed)
    frame = make_frame(lat=generator.uniform(*latitudes, ROW_COUNT), lon=generator.uniform(*longitudes, ROW_COUNT))
    frame.loc[0, ["lat", "lon"]] = 0
    return frame.round(4)


def make_codes():
    return make_frame(country=["NA", "FR", "DE"] * 20)


def count_missing(knn, name, arguments="d.csv"):
    return knn(f"inspect --json {arguments}").json["columns"][name]["missing"]


parametrize_sentinels = pytest.mark.parametrize(
    ("frame", "name", "marker"), [(make_dates(), "end", "end=9999-12-31"), (make_locations(), "lat,lon", "lat=0")]
)


@parametrize_sentinels
def test_sentinel_is_missing_with_a_warning_unless_overridden(knn, frame, name, marker):
    frame.to_csv("d.csv", index=False)
    assert f"--not-missing {marker}" in knn("train d.csv").err
    assert count_missing(knn, name, "model.npz") == 1
    assert "--not-missing" not in knn(f"train d.csv --not-missing {marker}").err
    assert count_missing(knn, name, "model.npz") == 0


@parametrize_sentinels
def test_sentinel_is_missing_in_query_test_and_appended_files(knn, frame, name, marker):
    frame[1:].to_csv("d.csv", index=False)
    frame[:1].to_csv("new.csv", index=False)
    frame[:1].assign(**dict.fromkeys(name.split(","), "?")).to_csv("blank.csv", index=False)
    knn("train d.csv")
    result = knn("neighbours model.npz new.csv --json")
    assert result.json["neighbours"] == knn("neighbours model.npz blank.csv --json").json["neighbours"]
    assert result.json != knn(f"neighbours model.npz new.csv --json --not-missing {marker}").json
    assert marker in result.err
    assert marker in knn("evaluate d.csv --test new.csv").err
    assert marker in knn("train new.csv --append").err
    assert count_missing(knn, name, "model.npz") == 1


@parametrize_sentinels
def test_sentinel_in_single_row_partition_is_missing(knn, frame, name, marker):
    Path("parts").mkdir()
    frame[:1].to_parquet("parts/0.parquet", index=False)
    frame[1:].to_parquet("parts/1.parquet", index=False)
    assert count_missing(knn, name, "parts") == 1


@parametrize_sentinels
def test_sentinel_in_a_data_frame_is_missing(knn, frame, name, marker):
    with pytest.warns(UserWarning) as recorded_warnings:
        KNNClassifier().fit(frame.drop(columns="label"), frame["label"]).save("model.npz")
    assert any("as missing" in str(warning.message) for warning in recorded_warnings)
    assert count_missing(knn, name, "model.npz") == 1


@parametrize_sentinels
def test_impute_fills_a_sentinel_only_if_missing_names_it(knn, frame, name, marker):
    frame.to_csv("d.csv", index=False)
    columns = name.split(",")
    knn("impute d.csv -o filled.csv")
    pd.testing.assert_frame_equal(pd.read_csv("filled.csv"), frame)
    knn(f"impute d.csv -o named.csv --missing {marker}")
    for column in columns:
        assert frame[column][1:].min() <= pd.read_csv("named.csv")[column][0] <= frame[column][1:].max()


@pytest.mark.parametrize(
    ("sentinel", "date_format"),
    [
        ("0001-01-01T00:00:00Z", "%F"),
        ("31/12/9999", "%d/%m/%Y"),
        ("1/1/0001 12:00:00 AM", "%m/%d/%Y"),
        ("99991231", "%Y%m%d"),
        ("00010101", "%Y%m%d"),
        ("9999-12-31", "%d-%b-%y"),
    ],
)
def test_sentinel_date_in_any_format_is_excluded_from_range(knn, sentinel, date_format):
    make_dates(sentinel, date_format).to_csv("d.csv", index=False)
    column = knn("inspect d.csv --json").json["columns"]["end"]
    assert (column["min"], column["max"], column["missing"]) == ("2021-01-20", "2021-01-29", 1)


def test_column_of_only_sentinels_has_no_effect(knn):
    make_frame(end=["9999-12-31"] * ROW_COUNT).to_csv("d.csv", index=False)
    assert knn("evaluate d.csv --json").json["errors"] == knn("evaluate d.csv --ignore end --json").json["errors"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("latitudes", "longitudes", "expected_count"),
    [((-5, 5), (-5, 5), 0), ((-60, 70), (-180, 180), 0), ((0.1, 0.2), (0.1, 0.2), 0), ((5, 7), (-2, 0), 1)],
)
def test_origin_is_missing_only_when_isolated(knn, latitudes, longitudes, expected_count, seed):
    make_locations(latitudes, longitudes, seed).to_csv("d.csv", index=False)
    assert count_missing(knn, "lat,lon") == expected_count


def test_origin_between_distant_clusters_is_missing(knn):
    clusters = [make_locations((40, 41), (-74, -73)), make_locations((-34, -33), (151, 152))]
    pd.concat(clusters).to_csv("d.csv", index=False)
    assert count_missing(knn, "lat,lon") == 2


def test_na_among_codes_is_a_value_unless_overridden(knn):
    make_codes().to_csv("d.csv", index=False)
    assert "--missing country=NA" in knn("train d.csv").err
    assert count_missing(knn, "country", "model.npz") == 0
    assert json.loads(knn("neighbours model.npz --k 1 --json --row NA,0.5").out)["neighbours"][0]["distance"] == 0
    assert count_missing(knn, "country", "d.csv --missing NA") == 20
    assert count_missing(knn, "country", "d.csv --missing country=NA") == 20


def test_na_first_seen_in_appended_rows_is_a_value(knn):
    frame = make_codes()
    frame[frame["country"] != "NA"].to_csv("d.csv", index=False)
    frame[frame["country"] == "NA"].to_csv("new.csv", index=False)
    knn("train d.csv")
    assert "'NA'" in knn("train new.csv --append").err
    assert knn("inspect --json").json["columns"]["country"]["values"] == ["DE", "FR", "NA"]


@pytest.mark.parametrize("values", [["NA", "red", "FR"], ["NA", "fr", "de"], ["na", "FR", "DE"]])
def test_na_among_other_values_is_missing(knn, values):
    make_frame(country=values * 20).to_csv("d.csv", index=False)
    assert count_missing(knn, "country") == 20


def test_na_in_label_is_an_error(knn):
    make_codes().to_csv("d.csv", index=False)
    assert knn("evaluate d.csv --label country").has_error("--not-missing country=NA")


def test_impute_keeps_na_among_codes(knn):
    make_codes().to_csv("d.csv", index=False)
    assert knn("impute d.csv").out == Path("d.csv").read_text()
