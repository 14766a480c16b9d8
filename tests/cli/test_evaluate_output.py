"""The out-of-fold predictions that `evaluate -o` writes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

METHOD_OPTIONS = ["", "--folds 4", "--holdout 0.3", "--holdout 0.3 --no-shuffle", "--time day", "--time day --folds 3"]


def write_table(path="a.csv", classes=("a", "b", "c"), row_count=120, seed=0):
    """Write and return a table with a noisy label, which is numeric if `classes` is empty."""
    rng = np.random.default_rng(seed)
    x, z = rng.random((2, row_count)).round(6)
    signal = x + rng.normal(0, 0.2, row_count)
    class_codes = np.clip(signal * len(classes), 0, len(classes) - 1).astype(int)
    table = pd.DataFrame(
        {
            "id": [f"r{seed}-{index}" for index in range(row_count)],
            "day": rng.integers(0, 40, row_count),
            "x": x,
            "z": z,
            "label": np.array(classes)[class_codes] if classes else signal.round(4),
        }
    )
    table.to_csv(path, index=False)
    return table


@pytest.mark.parametrize("options", [*METHOD_OPTIONS, "--metric learned --folds 2"])
def test_class_predictions_match_the_score_in_input_order(knn, options):
    table = write_table()
    scores = knn(f"evaluate a.csv --id id {options} --json -o out.csv").json
    output = pd.read_csv("out.csv")
    tested_rows = table[table.id.isin(output.row)]
    assert list(output) == ["row", "actual", "predicted", "a", "b", "c"]
    assert output.row.tolist() == tested_rows.id.tolist()
    assert output.actual.tolist() == tested_rows.label.tolist()
    assert (len(output), (output.actual != output.predicted).sum()) == (scores["rows"], scores["errors"])
    assert [row[row.predicted] for _, row in output.iterrows()] == output[["a", "b", "c"]].max(axis=1).tolist()
    assert scores == knn(f"evaluate a.csv --id id {options} --json").json


@pytest.mark.parametrize("options", METHOD_OPTIONS)
def test_every_regression_row_has_an_interval(knn, options):
    write_table(classes=(), row_count=200)
    scores = knn(f"evaluate a.csv --id id --regress --interval 0.8 {options} --json -o out.parquet").json
    output = pd.read_parquet("out.parquet")
    assert list(output) == ["row", "actual", "predicted", "low", "high"]
    assert np.sqrt(((output.actual - output.predicted) ** 2).mean()) == pytest.approx(scores["rmse"])
    assert output.predicted.between(output.low, output.high).all()
    assert 0.6 < output.actual.between(output.low, output.high).mean() < 0.97


def test_tuned_model_keeps_the_input_order(knn):
    table = write_table(row_count=60)
    assert knn("tune a.csv --id id --quick -o m.npz").status == 0
    assert knn("evaluate m.npz -o out.csv").status == 0
    assert pd.read_csv("out.csv").row.tolist() == table.id.tolist()


def test_test_file_with_a_new_class_matches_predict(knn):
    write_table(classes=("b", "c"))
    test_table = write_table("b.csv", seed=1)
    assert knn("evaluate a.csv --ignore id --test b.csv -o out.tsv").status == 0
    assert knn("predict b.csv -m a.csv --ignore id --proba -o expected.tsv").status == 0
    output = pd.read_csv("out.tsv", sep="\t")
    expected = pd.read_csv("expected.tsv", sep="\t").rename(columns={"label": "predicted"})
    assert output.row.tolist() == list(range(2, len(test_table) + 2))
    assert output.actual.tolist() == test_table.label.tolist()
    pd.testing.assert_frame_equal(output.iloc[:, 2:], expected)


def test_class_names_do_not_collide_with_other_columns(knn):
    write_table(classes=("actual", "probability row", "row"))
    assert knn("evaluate a.csv --id id -o out.parquet").status == 0
    expected_names = ["probability actual", "probability row", "probability probability row"]
    assert list(pd.read_parquet("out.parquet")) == ["row", "actual", "predicted", *expected_names]


def test_formula_class_is_escaped_in_csv(knn):
    write_table(classes=("=A1+1", "b"))
    assert knn("evaluate a.csv --id id -o out.csv").status == 0
    assert ",=A1" not in Path("out.csv").read_text()


@pytest.mark.parametrize("option", ["--k 1,3", "--metric euclidean,cosine", "--weights uniform,distance"])
def test_list_is_rejected_before_reading(knn, option):
    assert knn(f"evaluate absent.csv {option} -o out.csv").has_error(option.split()[0], "not a list", status=2)


def test_inputs_and_models_are_not_replaced(knn):
    write_table()
    write_table("b.csv", seed=1)
    assert knn("train a.csv --id id -o m.npz").status == 0
    Path("m.npz").rename("model.csv")
    assert knn("evaluate a.csv -o a.csv").has_error("is read by this run")
    assert knn("evaluate a.csv --test b.csv -o b.csv").has_error("is read by this run")
    assert knn("evaluate a.csv -o model.csv").has_error("is a model")
    assert knn("evaluate a.csv -o out.txt").has_error(".parquet", status=2)


def test_saved_score_has_no_predictions(knn):
    table = write_table(row_count=400)
    assert knn("train a.csv --id id --condense -o m.npz").status == 0
    assert knn("evaluate m.npz -o out.csv").has_error("condensed", "DATA -m m.npz")
    assert not Path("out.csv").exists()
    assert knn("evaluate a.csv -m m.npz -o out.csv").status == 0
    assert pd.read_csv("out.csv").row.tolist() == table.id.tolist()


def test_no_shuffle_conflicts_with_time(knn):
    write_table()
    assert knn("evaluate a.csv --time day --folds 3 --no-shuffle").has_error("--no-shuffle", "--time", status=2)
    assert knn("train a.csv --id id --time day -o m.npz").status == 0
    assert knn("evaluate m.npz --folds 3 --no-shuffle").has_error("--no-shuffle", "--time", status=2)
