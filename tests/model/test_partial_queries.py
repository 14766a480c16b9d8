"""Queries that lack features: `--row` with few columns, `?` in `interactive`, and mostly empty rows."""

import io
import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest

from knn_cli import KNNRegressor
from knn_cli.cli.main import run

FEATURE_NAMES = [f"x{index}" for index in range(8)]


def make_table(row_count, seed):
    """Return noisy copies of one quantity, so that imputing the absent features contradicts a partial query."""
    rng = np.random.default_rng(seed)
    quantity = rng.random(row_count)
    table = pd.DataFrame(quantity[:, None] + rng.normal(0, 0.05, (row_count, 8)), columns=FEATURE_NAMES).round(4)
    return table.assign(y=(100 * quantity).round(2))


def compute_rmse(predictions, expected):
    return np.sqrt(np.mean((np.asarray(predictions, float) - expected) ** 2))


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("learned")
    make_table(600, seed=0).to_csv(directory / "data.csv", index=False)
    arguments = [str(directory / "data.csv"), "-o", str(directory / "model.npz"), "--regress", "--metric", "learned"]
    assert run(["train", *arguments]) == 0
    return directory


@pytest.fixture(autouse=True)
def copy_model(model_directory, tmp_path):
    shutil.copytree(model_directory, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("names", [["x0"], ["x2", "x5"], FEATURE_NAMES[:6]])
def test_a_partial_row_is_as_accurate_as_the_plain_vote_and_calibrated(knn, names):
    queries = make_table(200, seed=1)
    rows = ["--row=" + ",".join(f"{name}={row[name]}" for name in names) for _, row in queries.iterrows()]
    plain_predictions = knn("predict -m data.csv --regress", *rows).lines
    result = pd.read_csv(io.StringIO(knn("predict --interval 0.9", *rows).out), sep="\t")
    assert compute_rmse(result.y, queries.y) <= compute_rmse(plain_predictions, queries.y)
    assert 0.83 < queries.y.between(result.low, result.high).mean() < 0.97


def test_every_form_of_a_partial_query_gets_the_same_prediction(knn, write, monkeypatch):
    expected = knn("predict --row x0=0.9,x1=0.88 --interval 0.9 --json").json
    assert expected["label"] == pytest.approx(89, abs=6)
    write("queries.csv", ",".join(FEATURE_NAMES) + "\n0.9,0.88,,,,,,\n")
    write("queries.jsonl", '{"x0": 0.9, "x1": 0.88}\n')
    for query in ("queries.csv", "queries.jsonl", "--row=0.9,0.88,?,?,?,?,?,?"):
        assert knn("predict --interval 0.9 --json", query).json == expected

    monkeypatch.setattr("sys.stdin", io.StringIO("0.9\n0.88\n" + "?\n" * 6))
    (answer_line,) = (line for line in knn("interactive").lines if line.startswith("The answer is: "))
    assert float(answer_line.split()[-1]) == pytest.approx(expected["label"], abs=0.01)

    estimator = KNNRegressor.load("model.npz")
    with pytest.warns(UserWarning, match="missing"):
        assert estimator.predict(pd.read_csv("queries.csv")) == pytest.approx([expected["label"]])
    assert pickle.loads(pickle.dumps(estimator)).get_params() == estimator.get_params()


def test_partial_rows_do_not_depend_on_their_batch(knn):
    queries = make_table(8, seed=2)[FEATURE_NAMES]
    queries.iloc[1::3, 2:] = np.nan
    queries.iloc[2::3, :7] = np.nan
    queries.to_csv("queries.csv", index=False)
    command = "predict queries.csv --json --explain --interval 0.8"
    results = [json.loads(line) for line in knn(command).lines]
    for index, result in enumerate(results):
        queries[index : index + 1].to_csv("queries.csv", index=False)
        single_result = knn(command).json
        voters = result.pop("neighbours")
        assert single_result.pop("neighbours") == voters
        assert single_result.pop("explanation") == result.pop("explanation")
        assert single_result == pytest.approx(result)
        assert sum(voter["weight"] * voter["label"] for voter in voters) == pytest.approx(result["label"])


def test_omitting_an_irrelevant_feature_keeps_the_learned_metric(knn):
    table = pd.DataFrame(np.random.default_rng(0).random((600, 8)), columns=FEATURE_NAMES).round(4)
    table.assign(y=table.x0 * 100).to_csv("sparse_signal.csv", index=False)
    assert knn("train sparse_signal.csv --regress --metric learned").status == 0
    values = ",".join(f"{name}=0.3" for name in FEATURE_NAMES[:7])
    result = knn(f"predict --row {values}")
    assert "Taken as missing" in result.err
    assert result.lines == knn(f"predict --row {values},x7=?").lines


@pytest.mark.parametrize("model", ["model.npz", "data.csv --label y"])
@pytest.mark.parametrize("command", ["predict --regress --interval 0.9 -m", "neighbours", "outliers"])
def test_rows_may_name_different_columns(knn, command, model):
    def run_rows(*rows):
        records = map(json.loads, knn(f"{command} {model} --json", *(f"--row={row}" for row in rows)).lines)
        position_keys = {"query", "row", "id", "source", "line"}
        return [{key: record[key] for key in record.keys() - position_keys} for record in records]

    rows = ["x0=0.2", "x1=0.7,x2=0.8", ",".join(["0.5"] * 8), "x0=0.9"]
    assert run_rows(*rows) == [run_rows(row)[0] for row in rows]
