"""Lists for `--metric`, `--scale` and `--weights` in `evaluate`."""

import json
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from knn_cli.model import predictor
from knn_cli.model.training_set import TrainingSet

ALL_LISTS = "--metric euclidean,chebyshev --scale minmax,none --weights uniform,exponential"


def write_table(path="a.csv", row_count=90, seed=0, **extra_columns):
    """Write a table with tied rows, features of different ranges and a label of 0 or 1."""
    rng = np.random.default_rng(seed)
    x, z = rng.integers(0, 12, (2, row_count))
    label = (x + rng.normal(0, 3, row_count) > 6).astype(int)
    pd.DataFrame({"x": x, "z": z * 7.5, **extra_columns, "label": label}).to_csv(path, index=False)


def make_dates(row_count=90):
    return pd.date_range("2024-01-01", periods=row_count).strftime("%Y-%m-%d")


def assert_equals_single_runs(knn, command, **values_by_option):
    list_options = " ".join(f"--{name} {','.join(values)}" for name, values in values_by_option.items())
    expected_lines = []
    for values in product(*values_by_option.values()):
        options = " ".join(f"--{name} {value}" for name, value in zip(values_by_option, values))
        expected_lines += knn(f"{command} {options} --json").lines
    assert knn(f"{command} {list_options} --json").lines == expected_lines


def count_searches(knn, command):
    with patch.object(TrainingSet, "search", autospec=True, side_effect=TrainingSet.search) as search:
        assert knn(command).status == 0
    return search.call_count


@pytest.mark.parametrize(
    "options",
    [
        "--k 1-5 --errors",
        "--folds 3 --balance",
        "--holdout 0.3 --threshold 1=0.3",
        "--test b.csv",
        "--test a.csv",
        "--time day --folds 2",
        "--regress --interval 0.8 --k 2,4",
    ],
)
def test_each_line_equals_the_single_run(knn, options):
    write_table(day=make_dates())
    write_table("b.csv", seed=1, day=make_dates())
    lists = {"metric": ["manhattan", "cosine"], "scale": ["zscore", "none"], "weights": ["distance", "uniform"]}
    assert_equals_single_runs(knn, f"evaluate a.csv {options}", **lists)


def test_learned_metric_keeps_its_defaults(knn):
    write_table()
    assert_equals_single_runs(knn, "evaluate a.csv --holdout 0.3", metric=["learned", "euclidean"])
    assert_equals_single_runs(knn, "evaluate a.csv --metric learned --folds 2", weights=["uniform", "distance"])


def test_tuned_model_equals_the_single_runs(knn):
    write_table(row_count=40)
    assert knn("tune a.csv --quick -o m.npz").status == 0
    assert_equals_single_runs(knn, "evaluate m.npz --holdout 0.3", weights=["uniform", "distance"])


def test_sparse_table_is_dense_only_for_the_metrics_that_need_it(knn):
    rng = np.random.default_rng(0)
    for path in ("a.svm", "b.svm"):
        rows = [np.sort(rng.choice(3000, 4, replace=False)) + 1 for _ in range(40)]
        lines = [f"{index % 2} " + " ".join(f"{column}:1.5" for column in row) for index, row in enumerate(rows)]
        Path(path).write_text("\n".join(lines))
    assert_equals_single_runs(knn, "evaluate a.svm --test b.svm", metric=["manhattan", "euclidean"])


def test_p_applies_to_minkowski_only(knn):
    write_table()
    lines = knn("evaluate a.csv --metric manhattan,minkowski --p 3 --json").lines
    assert lines == knn("evaluate a.csv --metric manhattan --json").lines + knn("evaluate a.csv --p 3 --json").lines
    assert knn("evaluate a.csv --metric manhattan,cosine --p 3").has_error("minkowski", status=2)


@pytest.mark.parametrize("options", ["", "--folds 3"])
def test_weightings_and_k_values_share_a_search(knn, options):
    write_table()
    command = f"evaluate a.csv --regress {options}"
    assert count_searches(knn, f"{command} --k 1-9 --weights uniform,distance") == count_searches(knn, command)


def test_embedding_is_fitted_once_for_each_split(knn):
    write_table()
    with patch.object(predictor, "fit_embedding", wraps=predictor.fit_embedding) as fit_embedding:
        result = knn("evaluate a.csv --holdout 0.3 --metric learned --scale minmax,none --weights uniform,distance")
    assert (result.status, fit_embedding.call_count) == (0, 1)
    assert result.err.count("no effect on the learned metric") == 1


def test_warnings_are_emitted_once(knn):
    write_table()
    expected_warnings = knn("evaluate a.csv --test a.csv").err
    assert "own data" in expected_warnings
    assert knn(f"evaluate a.csv --test a.csv {ALL_LISTS}").err == expected_warnings


def test_invalid_combination_fails_before_any_search(knn):
    write_table(town=["north", "south", "west"] * 30)
    with patch.object(TrainingSet, "search") as search:
        assert knn("evaluate a.csv --metric euclidean,cosine").has_error("cosine metric needs numbers")
    search.assert_not_called()
    assert knn("evaluate absent.csv --scale minmax,huge").has_error("'huge'", status=2)
    assert knn("train a.csv --scale minmax,none").has_error("--scale", "evaluate", status=2)


@pytest.mark.parametrize("options", ["", "--regress --interval 0.8"])
def test_table_fits_80_columns_and_marks_the_best_row(knn, monkeypatch, options):
    monkeypatch.setenv("COLUMNS", "80")
    write_table(day=make_dates())
    command = f"evaluate a.csv --ignore day --k 3,15 {ALL_LISTS} {options}"
    results = [json.loads(line) for line in knn(f"{command} --json").lines]
    rows = [line for line in knn(command).lines if line.startswith(("euclidean", "chebyshev"))]
    expected_cells = [
        [str(result["settings"][name]) for name in ("metric", "scale", "weights", "k")] for result in results
    ]
    assert [row.split()[:4] for row in rows] == expected_cells
    assert max(map(len, rows)) <= 80
    best_index = np.argmin([result.get("errors", result.get("rmse")) for result in results])
    assert [index for index, row in enumerate(rows) if "best" in row] == [best_index]


@pytest.mark.parametrize("k_text", ["3", "1-5"])
def test_plot_names_each_combination(knn, k_text):
    write_table()
    assert knn(f"evaluate a.csv --k {k_text} --metric euclidean,cosine --scale minmax,none --plot a.svg").status == 0
    svg_text = Path("a.svg").read_text()
    for metric, scale in product(["euclidean", "cosine"], ["minmax", "no"]):
        assert f"{metric}, {scale} scaling" in svg_text
