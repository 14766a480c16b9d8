"""Each feature type is inferred, and reports and plots display its values in the input's notation."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ORDER_OPTION = "--order size=S,M,L"
WORDS_BY_CLASS = [["late", "parcel", "lost", "driver"], ["refund", "charged", "card", "invoice"]]
EXPECTED_TYPES = {"when": "date", "size": "ordered", "lat,lon": "place", "v": "vector", "note": "text", "x": "number"}


def make_mixed_frame(seed, row_count=80):
    rng = np.random.default_rng(seed)
    labels = np.arange(row_count) % 2
    return pd.DataFrame(
        {
            "when": [f"2021-0{1 + 5 * label}-{rng.integers(10, 14)}" for label in labels],
            "size": rng.choice(["S", "M", "L"], row_count),
            "lat": (40 + 10 * labels + rng.random(row_count)).round(3),
            "lon": (5 + rng.random(row_count)).round(3),
            "v": [json.dumps((rng.random(4) + label).round(2).tolist()) for label in labels],
            "note": [f"hello, my {' '.join(rng.choice(WORDS_BY_CLASS[label], 6))} please" for label in labels],
            "x": rng.random(row_count).round(3),
            "team": np.array(["post", "money"])[labels],
        }
    )


@pytest.fixture(autouse=True)
def mixed_files(use_empty_directory):
    make_mixed_frame(0).to_csv("a.csv", index=False)
    make_mixed_frame(1).to_csv("b.csv", index=False)


@pytest.mark.parametrize("options", ["", "--folds 4", "--test b.csv", "--scale zscore"])
def test_evaluate_uses_every_feature_type(knn, options):
    report = knn(f"evaluate a.csv {ORDER_OPTION} --json {options}").json
    assert report["kinds"] == EXPECTED_TYPES
    assert report["accuracy"] == 1


def test_reports_display_original_values(knn):
    frame = make_mixed_frame(0)
    first_row = frame.iloc[0]
    frame[:1].drop(columns="team").to_csv("one.csv", index=False)
    result = knn(f"predict one.csv -m a.csv {ORDER_OPTION} --explain")
    for expected_text in (first_row["when"], f"{first_row.lat},{first_row.lon}", "hello, my"):
        assert expected_text in result.out + result.err
    columns = knn(f"inspect a.csv {ORDER_OPTION} --json").json["columns"]
    assert {name: column["kind"] for name, column in columns.items()} == EXPECTED_TYPES
    assert columns["when"]["min"] == "2021-01-10"
    assert columns["note"]["power"] > columns["x"]["power"]
    assert "2021-01-10 to 2021-06-13" in knn(f"inspect a.csv {ORDER_OPTION}").out


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        (f"{ORDER_OPTION} --ignore x", "principal"),
        (f"{ORDER_OPTION} --ignore lat,lon,v,note,x", "2021-01-10"),
        ("--ignore when,size,v,note,x", "principal"),
        ("--ignore 1-5,x", "principal"),
    ],
)
def test_plot_axis_labels_match_feature_types(knn, options, expected_text):
    assert knn(f"plot a.csv {options} -o p.svg").status == 0
    assert expected_text in Path("p.svg").read_text()
