"""Temporal splits: their sizes, their edge cases, and the automatic score of the latest fifth."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knn_cli.errors import DataError
from knn_cli.model_selection.temporal_splits import make_expanding_windows, make_temporal_holdout
from knn_cli.preprocessing.dataset import create_numeric_dataset

TIMES = st.lists(st.integers(0, 12) | st.just(np.nan), min_size=1, max_size=40).map(
    lambda times: np.array(times, float)
)


def make_dataset(times, groups=None):
    return replace(create_numeric_dataset(np.arange(len(times))[:, None]), times=times, groups=groups)


def count_distinct_times(times):
    return len(set(times[~np.isnan(times)]))


@pytest.fixture
def sales():
    """Write 50 weeks of 10 shops with a trend: shuffled in d.csv, and split at the latest fifth in old.csv, new.csv."""
    rng = np.random.default_rng(0)
    weeks = pd.date_range("2023-01-02", periods=50, freq="7D").strftime("%Y-%m-%d")
    table = pd.DataFrame({"week": np.repeat(weeks, 10), "shop": list("abcdefghij") * 50, "size": rng.random(500)})
    table["sales"] = np.repeat(np.arange(50), 10) + 10 * table["size"] + rng.normal(size=500)
    table = table.round(4)
    table[:400].to_csv("old.csv", index=False)
    table[400:].to_csv("new.csv", index=False)
    table.sample(frac=1, random_state=0).to_csv("d.csv", index=False)
    return table


@given(TIMES, st.floats(0.01, 0.99))
def test_holdout_is_the_nearest_cut_between_times(times, fraction):
    if count_distinct_times(times) < 2:
        with pytest.raises(DataError, match="2 different times"):
            make_temporal_holdout(make_dataset(times), fraction)
    else:
        is_training, is_tested = make_temporal_holdout(make_dataset(times), fraction)
        assert times[is_training].max() < times[is_tested].min()
        assert ((is_training | is_tested) == ~np.isnan(times)).all()
        expected_count = fraction * (~np.isnan(times)).sum()
        deviations = [abs((times >= time).sum() - expected_count) for time in times[times > np.nanmin(times)]]
        assert abs(is_tested.sum() - expected_count) == min(deviations)


@given(TIMES, st.integers(2, 6))
def test_expanding_windows_train_on_all_earlier_rows(times, fold_count):
    if count_distinct_times(times) <= fold_count:
        with pytest.raises(DataError, match=f"{fold_count + 1} different times"):
            make_expanding_windows(make_dataset(times), fold_count)
    else:
        splits = make_expanding_windows(make_dataset(times), fold_count)
        assert len(splits) == fold_count
        for is_training, is_tested in splits:
            assert is_training.any()
            assert (is_training == (times < times[is_tested].min())).all()
        test_counts = np.sum([split.is_tested for split in splits], axis=0)
        assert (test_counts + splits[0].is_training == ~np.isnan(times)).all()


@pytest.mark.parametrize("group_count", [2, 5, 60])
def test_no_group_is_on_both_sides(group_count):
    groups = np.random.default_rng(0).integers(0, group_count, 300)
    dataset = make_dataset(np.arange(300.0), groups)
    for is_training, is_tested in [make_temporal_holdout(dataset), *make_expanding_windows(dataset, 3)]:
        assert dataset.times[is_training].max() < dataset.times[is_tested].min()
        assert not set(groups[is_training]) & set(groups[is_tested])


def test_single_group_is_an_error():
    with pytest.raises(DataError, match="omit --group"):
        make_temporal_holdout(make_dataset(np.arange(10.0), np.zeros(10, int)))


@pytest.mark.parametrize("options", ["", "--metric learned", "--ignore week", "--interval 0.9"])
def test_temporal_score_equals_that_of_separate_files(knn, sales, options):
    expected = knn(f"evaluate old.csv --regress --time week --test new.csv {options} --json").json
    actual = knn(f"evaluate d.csv --regress --time week {options} --json").json
    assert (expected["method"], actual["method"], actual["rows"]) == ("test", "temporal", 100)
    assert (actual["rmse"], actual.get("width")) == pytest.approx((expected["rmse"], expected.get("width")))
    assert actual["temporal_holdout"] is None


@pytest.mark.parametrize(("options", "row_count"), [("--holdout 0.1", 50), ("--holdout 0.001", 10), ("--folds 4", 400)])
def test_split_options_set_test_row_count(knn, sales, options, row_count):
    scores = knn(f"evaluate d.csv --regress --time week {options} --json").json
    assert (scores["method"], scores["rows"]) == ("temporal", row_count)


@pytest.mark.parametrize(
    ("options", "split_option"),
    [("", ""), ("", "--folds 2"), ("--ignore week", ""), ("--metric learned", "--holdout 0.5")],
)
def test_automatic_score_equals_that_of_separate_files(knn, sales, options, split_option):
    expected = knn(f"evaluate old.csv --regress --test new.csv {options} --json").json
    holdout = knn(f"evaluate d.csv --regress {options} {split_option} --json").json["temporal_holdout"]
    assert (holdout["column"], holdout["rows"], holdout["rmse"]) == ("week", 100, pytest.approx(expected["rmse"]))
    assert expected["temporal_holdout"] is None


def test_automatic_score_is_null_where_k_exceeds_earlier_rows(knn, sales):
    reports = map(json.loads, knn("evaluate d.csv --regress --k 3,450 --json").lines)
    assert [report["temporal_holdout"] is None for report in reports] == [False, True]


def test_single_time_fails_only_an_explicit_split(knn, sales):
    sales.assign(week="2023-01-02").to_csv("d.csv", index=False)
    assert knn("evaluate d.csv --regress --json").json["temporal_holdout"] is None
    assert knn("evaluate d.csv --regress --time week").has_error("2 different times")


def test_rows_without_time_are_excluded_with_warning(knn, sales):
    expected = knn("evaluate d.csv --regress --time week --json").json
    pd.concat([sales, sales[:7].assign(week=None)]).to_csv("d.csv", index=False)
    result = knn("evaluate d.csv --regress --time week --json")
    assert (result.json["rows"], result.json["rmse"]) == (100, pytest.approx(expected["rmse"]))
    assert "7 rows without a time" in result.err


def test_groups_that_span_all_times_are_divided_regardless_of_row_order(knn, sales):
    sales[::-1].to_csv("reversed.csv", index=False)
    result = knn("evaluate d.csv --regress --time week --group shop --json")
    assert result.json["rows"] == 50
    assert "200 earlier rows" in result.err
    reversed_scores = knn("evaluate reversed.csv --regress --time week --group shop --json").json
    assert reversed_scores["rmse"] == pytest.approx(result.json["rmse"])


@pytest.mark.parametrize("options", ["", "--condense", "--ignore week", "--ignore week --condense"])
def test_saved_model_is_scored_on_latest_rows(knn, sales, options):
    assert knn(f"train d.csv --regress --time week {options} -o m.npz").status == 0
    saved_scores = knn("evaluate m.npz --json").json
    repeated_scores = knn("evaluate d.csv -m m.npz --json").json
    for scores in (saved_scores, repeated_scores):
        assert (scores["method"], scores["rows"]) == ("temporal", 100)
    assert saved_scores["rmse"] == pytest.approx(repeated_scores["rmse"])


def test_own_data_without_ignored_time_column_uses_saved_times(knn, sales):
    assert knn("train d.csv --regress --time week --ignore week -o m.npz").status == 0
    sales.drop(columns="week").to_csv("untimed.csv", index=False)
    expected = knn("evaluate m.npz --json").json["rmse"]
    assert knn("evaluate untimed.csv -m m.npz --json").json["rmse"] == pytest.approx(expected)


def test_only_new_rows_of_extended_file_are_scored(knn, sales):
    assert knn("train old.csv --regress --time week -o m.npz").status == 0
    expected = knn("evaluate new.csv -m m.npz --json").json
    actual = knn("evaluate d.csv -m m.npz --json").json
    assert (actual["method"], actual["rows"], actual["rmse"]) == ("test", 100, pytest.approx(expected["rmse"]))


def test_temporal_calibration_covers_more_of_a_trend(knn, sales):
    command = "evaluate old.csv --regress --test new.csv --interval 0.9 --json"
    assert knn(f"{command} --time week").json["coverage"] > knn(command).json["coverage"]


def test_interval_needs_enough_later_rows(knn, sales):
    sales[:40].to_csv("d.csv", index=False)
    assert knn("evaluate d.csv --regress --time week --interval 0.93").has_error("28 training rows", "later")
