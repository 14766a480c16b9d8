"""`tune` on rows with a time, and with a test file."""

import numpy as np
import pandas as pd
import pytest

from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.metric_learning import fitting


def make_sales_table(week_count=30, rows_per_week=10, seed=0):
    """Return rows whose sales depend on their size, and on a random effect of their week."""
    rng = np.random.default_rng(seed)
    row_count = week_count * rows_per_week
    weeks = pd.date_range("2023-01-02", periods=week_count, freq="7D").strftime("%Y-%m-%d")
    table = pd.DataFrame({"week": np.repeat(weeks, rows_per_week), "size": rng.random(row_count).round(4)})
    week_effects = np.repeat(rng.normal(0, 4, week_count), rows_per_week)
    return table.assign(sales=(10 * table["size"] + week_effects).round(2))


def to_classes(table):
    return table.assign(sales=np.where(table.sales > table.sales.quantile(0.7), "high", "low"))


def test_temporal_tuning_predicts_later_rows_better(knn):
    random_split_errors = []
    temporal_errors = []
    for seed in range(5):  # One table's latest fifth has too few weeks to compare two tunings.
        make_sales_table(60, seed=seed).to_csv("d.csv", index=False)
        random_split_errors.append(knn("tune d.csv --regress --quick --json").json["temporal_holdout"]["rmse"])
        report = knn("tune d.csv --regress --quick --time week --json").json
        assert (report["method"], report["rows"], report["temporal_holdout"]) == ("temporal", 120, None)
        temporal_errors.append(report["rmse"])
    assert np.mean(temporal_errors) < np.mean(random_split_errors)


@pytest.mark.parametrize("options", ["--score f1", "--score balanced --quick", "--score f1 --metric learned"])
def test_every_search_has_queries_later_than_its_training_rows(knn, monkeypatch, options):
    to_classes(make_sales_table(25)).to_csv("d.csv", index=False)
    time_gaps = []
    original_search = TrainingSet.search

    def record_search(self, queries, *arguments, **keywords):
        time_gaps.append(queries.times.min() - self.dataset.times.max())
        return original_search(self, queries, *arguments, **keywords)

    monkeypatch.setattr(TrainingSet, "search", record_search)
    assert knn(f"tune d.csv --time week --json {options}").json["method"] == "temporal"
    assert min(time_gaps) > 0


def test_early_stopping_validates_on_the_latest_rows(knn, monkeypatch):
    table = make_sales_table(10)
    table.assign(sales=np.repeat(np.arange(10) + 0.5, 10)).to_csv("d.csv", index=False)
    target_gaps = []
    original_train_ensemble = fitting.train_ensemble

    def record_training(data, holdout_masks, *arguments):
        target_gaps.extend(data.target[mask].min() - data.target[~mask].max() for mask in holdout_masks)
        return original_train_ensemble(data, holdout_masks, *arguments)

    monkeypatch.setattr(fitting, "train_ensemble", record_training)
    assert knn("train d.csv --regress --time week --metric learned").status == 0
    assert min(target_gaps) > 0


@pytest.mark.parametrize("time_option", ["", "--time week"])
def test_latest_fifth_is_scored_by_a_tuning_of_the_earlier_rows(knn, time_option):
    table = make_sales_table()
    table.sample(frac=1, random_state=0).to_csv("d.csv", index=False)
    table[:240].to_csv("earlier.csv", index=False)
    table[240:].to_csv("later.csv", index=False)
    expected = knn(f"tune earlier.csv --test later.csv --regress --quick --json {time_option}").json
    report = knn(f"tune d.csv --regress --quick --json {time_option}").json
    scores = report if time_option else report["temporal_holdout"]
    assert expected["temporal_holdout"] is None
    assert scores["rows"] == 60
    assert scores["rmse"] == pytest.approx(expected["rmse"])


def test_temporal_tuning_ignores_the_row_order(knn):
    table = make_sales_table()
    table.to_csv("sorted.csv", index=False)
    table.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    expected = knn("tune sorted.csv --regress --quick --time week --json").json
    report = knn("tune shuffled.csv --regress --quick --time week --json").json
    assert (report["settings"], report["feature_weights"]) == (expected["settings"], expected["feature_weights"])
    assert report["rmse"] == pytest.approx(expected["rmse"])


def test_training_rows_of_one_time_get_the_default_settings(knn):
    make_sales_table(2, 20).to_csv("d.csv", index=False)
    result = knn("tune d.csv --regress --time week --json")
    assert "untuned settings" in result.err
    assert result.json["rmse"] == pytest.approx(knn("evaluate d.csv --regress --time week --json").json["rmse"])


@pytest.mark.parametrize("options", ["--quick", "--metric learned", "--quick --score f1"])
def test_test_file_score_equals_that_of_the_saved_model(knn, options):
    table = to_classes(make_sales_table(15)).sample(frac=1, random_state=0)
    table[:100].to_csv("train.csv", index=False)
    table[100:].to_csv("test.csv", index=False)
    report = knn(f"tune train.csv --test test.csv -o m.npz --json {options}").json
    expected = knn("evaluate test.csv -m m.npz --json").json
    assert report["method"] == "test"
    assert all(report[key] == expected[key] for key in report.keys() & expected.keys())


def test_test_labels_come_from_their_own_file(knn):
    table = to_classes(make_sales_table(10))
    table[::2].to_csv("train.csv", index=False)
    table[1::2].to_csv("test.csv", index=False)
    table[1::2].drop(columns="sales").to_csv("features.csv", index=False)
    table[1::2].sales.to_csv("labels.txt", index=False, header=False)
    expected = knn("tune train.csv --test test.csv --json").json
    assert knn("tune train.csv --test features.csv --test-labels labels.txt --json").json == expected
    assert knn("tune train.csv --test-labels labels.txt").has_error("requires --test", status=2)
    assert knn("tune train.csv --test test.csv -o test.csv --force").status != 0


def test_report_has_the_auc_and_a_table_by_k_only_for_a_plain_metric(knn):
    to_classes(make_sales_table(6)).to_csv("d.csv", index=False)
    plain_report = knn("tune d.csv --quick --ignore week").out
    assert all(text in plain_report for text in ("AUC", "By k", "Latest"))
    assert "By k" not in knn("tune d.csv --metric learned --time week").out
