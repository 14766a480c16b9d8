import json
import pickle
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from knn_cli import KNNRegressor
from knn_cli.model_selection import conformal


def make_price_table(row_count, seed=0):
    """Return a table whose noise is skewed and grows with x."""
    rng = np.random.default_rng(seed)
    x, z = rng.random((2, row_count)).round(6)
    return pd.DataFrame({"x": x, "z": z, "price": np.exp(3 * x + rng.normal(0, 0.4, row_count)).round(4)})


def write_csv(table, name="a.csv"):
    table.to_csv(name, index=False)
    return name


def predict_intervals(knn, command):
    return pd.DataFrame(map(json.loads, knn(f"{command} --regress --interval 0.9 --json").lines))


def compute_coverage(predictions, y_true):
    return ((predictions.low <= y_true) & (y_true <= predictions.high)).mean()


@pytest.mark.parametrize("settings", ["--k 1", "--k 25", "--weights distance", "--metric learned"])
def test_coverage_holds_for_small_and_large_values(knn, settings):
    test_table = make_price_table(2000, 1)
    predictions = predict_intervals(
        knn, f"predict {write_csv(test_table, 'b.csv')} -m {write_csv(make_price_table(1500))} {settings}"
    )
    assert 0.87 < compute_coverage(predictions, test_table.price) < 0.93
    assert all(
        compute_coverage(predictions[mask], test_table.price[mask]) > 0.82
        for mask in (test_table.x < 0.5, test_table.x > 0.5)
    )
    assert (
        (predictions.low >= 0) & (predictions.low <= predictions.label) & (predictions.label <= predictions.high)
    ).all()
    report = knn(f"evaluate a.csv --test b.csv --regress --interval 0.9 --json {settings}").json
    assert report["coverage"] == pytest.approx(compute_coverage(predictions, test_table.price))
    assert report["width"] == pytest.approx((predictions.high - predictions.low).mean())


def test_small_tables_reach_nominal_coverage_on_average():
    test_table = make_price_table(300, 1000)
    coverages = []
    for table in (make_price_table(50, seed) for seed in range(60)):
        low, high = KNNRegressor().fit(table[["x", "z"]], table.price).predict_interval(test_table[["x", "z"]]).T
        coverages.append(((low <= test_table.price) & (test_table.price <= high)).mean())
    assert 0.88 < np.mean(coverages) < 0.92


def test_duplicates_and_groups_are_excluded_in_calibration(knn):
    table = make_price_table(600)
    test_table = make_price_table(2000, 1)
    write_csv(test_table, "b.csv")
    predictions = predict_intervals(knn, f"predict b.csv --k 1 -m {write_csv(pd.concat([table, table]))}")
    assert 0.86 < compute_coverage(predictions, test_table.price) < 0.94
    write_csv(pd.concat([table, table + 1e-5]).rename_axis("house").reset_index())
    knn("train a.csv --regress --group house --k 1")
    predictions = predict_intervals(knn, "predict b.csv")
    assert 0.86 < compute_coverage(predictions, test_table.price) < 0.94
    width = knn("evaluate model.npz --interval 0.9 --json").json["width"]
    assert width == pytest.approx((predictions.high - predictions.low).mean(), rel=0.2)


def test_duplicates_with_different_targets_widen_the_interval(knn):
    noise = np.random.default_rng(0).normal(size=600) * np.repeat([0, 1, 10], 200)
    write_csv(pd.DataFrame({"x": np.repeat([1, 2, 3], 200), "y": 100 + noise}))
    predictions = predict_intervals(knn, "predict -m a.csv --row 1 --row 2 --row 3")
    noiseless_width, low_noise_width, high_noise_width = predictions.high - predictions.low
    assert noiseless_width < low_noise_width < high_noise_width / 3


def test_constant_label_gives_zero_width(knn):
    predictions = predict_intervals(knn, f"predict --row 9,9 -m {write_csv(make_price_table(30).assign(price=0.1))}")
    assert predictions.to_numpy().tolist() == [[0.1, 0.1, 0.1]]


def test_bounds_are_independent_of_output_format_and_row_order(knn, write):
    table = make_price_table(5000).rename(columns={"price": "low"})
    low, high = KNNRegressor().fit(table[["x", "z"]], table.low).predict_interval([[0.5, 0.5]])[0]
    write("q.csv", "x,z\n0.5,0.5\n,\n")
    command = f"predict q.csv -m {write_csv(table[::-1])}"
    predictions = predict_intervals(knn, command)
    assert predictions.loc[0, ["low", "high"]].tolist() == pytest.approx([low, high])
    assert predictions.loc[1].isna().all()
    command += " --regress --interval 0.9"
    header, first_line, empty_line = knn(command).lines
    assert (header, empty_line) == ("low\tpredicted low\thigh", "\t\t")
    assert [float(cell) for cell in first_line.split("\t")] == pytest.approx(predictions.loc[0].tolist())
    knn(command, "-o", "out.parquet")
    assert pd.read_parquet("out.parquet").high[0] == pytest.approx(high)
    assert knn(command, "--explain").lines[1].startswith(f"{first_line}\t")


@pytest.mark.parametrize("option", ["", "--folds 4", "--holdout 0.5", "--test a.csv"])
def test_every_evaluation_method_reports_coverage_per_k(knn, option):
    command = f"evaluate {write_csv(make_price_table(1000))} --regress --interval 0.8 {option}"
    k1_report, k20_report = map(json.loads, knn(command, "--k", "1,20", "--json").lines)
    assert all(0.74 < report["coverage"] < 0.86 for report in (k1_report, k20_report))
    assert k20_report["width"] < k1_report["width"] == pytest.approx(knn(command, "--k", "1", "--json").json["width"])
    assert "Coverage" in knn(command).out
    assert "coverage" in knn(command, "--k", "1,20").out


def test_coverage_without_a_split_is_that_of_a_holdout(knn):
    command = f"evaluate {write_csv(make_price_table(500))} --regress"
    report = knn(f"{command} --interval 0.9 --json").json
    holdout = knn(f"{command} --interval 0.9 --holdout 0.2 --json").json
    assert (report["coverage"], report["width"]) == (holdout["coverage"], holdout["width"])
    assert (report["method"], report["rmse"]) == ("leave-one-out", knn(f"{command} --json").json["rmse"])
    assert "on 100 held-out rows" in knn(f"{command} --interval 0.9").out


def test_small_table_holds_out_only_rows_not_needed_for_calibration(knn):
    assert "on 3 held-out rows" in knn(f"evaluate {write_csv(make_price_table(22))} --regress --interval 0.9").out


def test_invalid_interval_requests_are_rejected(knn, dating):
    command = f"predict --row 1,1 --regress -m {write_csv(make_price_table(18))} --interval"
    assert knn(command, 0.9).has_error("needs 19 training rows", "there are 18")
    assert knn(command, 0.8).status == 0
    assert all(knn(command, coverage).has_error("between 0 and 1", status=2) for coverage in (0, 1, 90, "nan"))
    assert knn(command, 0.8, "--cluster", "local").has_error("--cluster", status=2)
    assert knn("evaluate --interval 0.9", dating).has_error("--regress", status=2)
    knn(f"train {write_csv(make_price_table(300))} --regress --condense")
    assert knn("predict --row 1,1 --interval 0.9 -o out.csv").has_error("condensed")
    assert knn("evaluate model.npz --interval 0.9").has_error("condensed")
    assert not Path("out.csv").exists()


def test_python_recalibrates_only_after_a_change(monkeypatch):
    calibrate = Mock(wraps=conformal.ConformalIntervals)
    monkeypatch.setattr("knn_cli.estimators.regressor.ConformalIntervals", calibrate)
    X, y = np.random.default_rng(0).normal(size=(2, 200, 2))
    model = KNNRegressor().fit(X, y[:, 0])
    assert (model.predict_interval(X) == model.predict_interval(X)).all()
    assert calibrate.call_count == 1
    for change in ({"k": 9}, {"feature_weights": [1, 5]}, {"metric": "manhattan"}):
        new_model = KNNRegressor(**model.set_params(**change).get_params()).fit(X, y[:, 0])
        assert (model.predict_interval(X) == new_model.predict_interval(X)).all()
    assert (model.predict_interval(X, 0.5) == pickle.loads(pickle.dumps(new_model)).predict_interval(X, 0.5)).all()
    assert (model.fit(X, y[:, 1]).predict_interval(X, 0.5) == new_model.fit(X, y[:, 1]).predict_interval(X, 0.5)).all()
