"""A test row that is a training row does not vote for itself, and a chance match does."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import random_array

from knn_cli import KNNClassifier, NearestNeighbors
from knn_cli.model_selection.row_lookup import RowLookup
from knn_cli.preprocessing.dataset import create_numeric_dataset
from tests.random_tables import load_queries


def make_continuous_table(row_count, column_count=4, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")
    return table.assign(label=rng.choice(["no", "yes"], row_count))


def make_categorical_table(row_count, value_count, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.choice(list("abcdefgh")[:value_count], (row_count, 3))).add_prefix("x")
    return table.assign(label=rng.choice(["no", "yes"], row_count))


def write_csv(path, *tables, **options):
    pd.concat(tables).to_csv(path, index=False, **options)
    return path


def write_rounded(table, rounding):
    if rounding == "json":
        table.to_json("rounded.json", orient="records", date_format="iso")
        return "rounded.json"
    if rounding == "seven digits":
        return write_csv("rounded.csv", table, float_format="%.7g")
    float32_table = table.astype(dict.fromkeys(table.select_dtypes(float), "float32"))
    if rounding == "float32 text":
        return write_csv("rounded.csv", float32_table)
    float32_table.to_parquet("rounded.parquet", index=False)
    return "rounded.parquet"


@pytest.mark.parametrize("rounding", ["float32", "float32 text", "seven digits", "json"])
def test_rounded_training_rows_are_excluded(knn, rounding):
    table = make_continuous_table(300)
    rng = np.random.default_rng(1)
    table = table.assign(x1=table.x1 * 1e9, x2=table.x2 * 1e-5, x3=table.x3.mask(table.x0 > 1))
    table = table.assign(lat=rng.uniform(-60, 60, 300), lon=rng.uniform(-179, 179, 300))
    write_csv("d.csv", table)
    rounded = write_rounded(table, rounding)
    expected = knn("evaluate d.csv --label label --k 1 --json").json["confusion"]
    for arguments in (f"d.csv --test {rounded}", f"{rounded} --test d.csv"):
        result = knn(f"evaluate {arguments} --label label --k 1 --json")
        assert result.json["confusion"] == expected
        assert "is the model's own data" in result.err


@pytest.mark.parametrize("column_count", [1, 3, 100])
def test_lookup_finds_every_rounded_row_and_no_other(column_count):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(5000, column_count)) * 10.0 ** rng.integers(-3, 9, column_count)
    lookup = RowLookup(NearestNeighbors().fit(features).model_)
    rounded = features * (1 + rng.uniform(-5e-7, 5e-7, features.shape))
    row_indices = lookup.find_equal_rows(create_numeric_dataset(rounded))
    assert (row_indices >= 0).all()
    assert np.mean(row_indices == np.arange(5000)) > 0.99
    features[:, -1] = np.abs(features).max() * 2
    assert (lookup.find_equal_rows(create_numeric_dataset(features)) == -1).all()


def test_lookup_finds_rounded_sparse_rows(monkeypatch):
    monkeypatch.setattr("knn_cli.loading.arrays.should_stay_sparse", lambda *_: True)
    matrix = random_array((40, 30), density=0.3, rng=0).tocsr()
    exact, rounded, scaled = (NearestNeighbors().fit(X).model_ for X in (matrix, matrix.astype("f4"), matrix * 1.01))
    assert RowLookup(exact).find_equal_rows(rounded.dataset).tolist() == list(range(40))
    assert RowLookup(exact).find_equal_rows(scaled.dataset).tolist() == [-1] * 40


@pytest.mark.parametrize("duplicate_count", [0, 40])
@pytest.mark.parametrize("overlap", [1, 7, 150])
def test_any_overlap_is_excluded(knn, overlap, duplicate_count):
    table = make_continuous_table(600).round(3)
    training = pd.concat([table[:400], table[:duplicate_count]])
    new_rows = table[400:]
    overlap_rows = table[400 - overlap : 400]
    write_csv("d.csv", training)
    write_csv("new.csv", new_rows)
    write_csv("t.csv", new_rows, overlap_rows)
    misclassified_lines = {row["line"] for row in knn("evaluate d.csv --k 1 --errors --json").json["wrong"]}
    expected_errors = knn("evaluate d.csv --test new.csv --k 1 --json").json["errors"]
    expected_errors += len(misclassified_lines & set(overlap_rows.index + 2))
    result = knn("evaluate d.csv --test t.csv --k 1 --json")
    assert (result.json["rows"], result.json["errors"]) == (200 + overlap, expected_errors)
    assert f"has {overlap} row" in result.err


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("value_count", "training_count", "test_count"), [(2, 300, 100), (4, 12, 200), (8, 150, 150)])
def test_chance_matches_vote(knn, seed, value_count, training_count, test_count):
    training = make_categorical_table(training_count, value_count, seed)
    test = make_categorical_table(test_count, value_count, seed + 10)
    write_csv("d.csv", training)
    write_csv("t.csv", test)
    predictions = knn("predict t.csv -m d.csv --k 1")
    result = knn("evaluate d.csv --test t.csv --k 1 --json")
    assert result.json["duplicates"] > 0
    assert result.json["errors"] == (test.label != predictions.lines).sum()
    assert "own data" not in result.err
    assert "evaluate" not in predictions.err


def test_deduplicated_categorical_table_has_chance_matches(knn):
    write_csv("d.csv", make_categorical_table(2000, 5, 0).drop_duplicates(["x0", "x1", "x2"]))
    write_csv("t.csv", make_categorical_table(60, 5, 1))
    assert "own data" not in knn("evaluate d.csv --test t.csv").err


@pytest.mark.parametrize("is_date", [True, False])
def test_close_timestamps_are_different_rows(knn, is_date):
    seconds = 1_700_000_000 + 60 * np.arange(400)
    table = make_categorical_table(400, 2, 0).assign(time=pd.to_datetime(seconds, unit="s") if is_date else seconds)
    write_csv("d.csv", table[::2])
    write_csv("t.csv", table[1::2])
    result = knn("evaluate d.csv --test t.csv --label label --use time --json")
    assert result.json["method"] == "test"
    assert "own data" not in result.err


@pytest.mark.parametrize("command", ["train --metric learned", "tune --metric manhattan --k 1"])
def test_model_with_fit_steps_is_scored_on_new_rows(knn, command):
    table = make_continuous_table(200)
    write_csv("d.csv", table[:120])
    write_csv("t.csv", table[50:])
    write_csv("new.csv", table[120:])
    knn(f"{command} d.csv -o model.npz")
    result = knn("evaluate t.csv -m model.npz --json")
    assert result.json == knn("evaluate new.csv -m model.npz --json").json
    assert "70 rows" in result.err
    assert "80 new rows" in result.err


def test_rows_that_condensing_dropped_do_not_inflate_the_score(knn):
    table = make_continuous_table(1500)
    write_csv("d.csv", table[:1000])
    write_csv("t.csv", table[600:])
    knn("train d.csv --k 1 --condense")
    assert knn("evaluate t.csv -m model.npz --json").json["accuracy"] < 0.56


@pytest.mark.parametrize("option", ["", "--test d.csv", "--folds 2", "--holdout 0.5"])
def test_distinct_rows_are_scored_without_their_copies(knn, option):
    table = make_continuous_table(100)
    write_csv("d.csv", *[table] * 20)
    write_csv("once.csv", table)
    report = knn(f"evaluate d.csv --k 1 --json {option}").json
    assert report["accuracy"] == 1
    assert report["without_duplicates"]["accuracy"] < 0.7
    assert report["without_duplicates"]["rows"] == (50 if "holdout" in option else 100)
    assert "with all its copies excluded" in knn(f"evaluate d.csv --k 1 {option}").out


def test_distinct_rows_need_k_other_voters(knn, write):
    write("d.txt", "0 A\n0 A\n0 A\n5 B\n5 B\n")
    reports = map(json.loads, knn("evaluate d.txt --k 2,3 --json").lines)
    assert [report["without_duplicates"] for report in reports] == [{"rows": 2, "errors": 2, "accuracy": 0}, None]
    assert "distinct rows" in knn("evaluate d.txt --k 2,3").out


def test_predict_warns_once_and_still_predicts(knn):
    table = make_continuous_table(5300)
    write_csv("d.csv", table[:300])
    write_csv("new.csv", table[300:])
    write_csv("t.csv", table[300:], table[:1], float_format="%.7g")
    knn("train d.csv --k 1")
    assert knn("predict new.csv").err == ""
    assert knn("predict t.csv").err.count("knn evaluate") == 1
    result = knn("predict d.csv")
    assert result.lines == table.label[:300].tolist()
    assert result.err.count("knn evaluate") == 1


def test_predict_warns_on_a_whole_categorical_table(knn):
    write_csv("d.csv", make_categorical_table(100, 4, 0))
    assert "knn evaluate" in knn("predict d.csv -m d.csv").err


def test_training_text_is_recognized(knn):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice([f"word{index}" for index in range(200)], 6)) for _ in range(150)]
    table = pd.DataFrame({"message": texts, "label": rng.choice(["no", "yes"], 150)})
    write_csv("d.csv", table[:100])
    write_csv("t.csv", table[99:])
    assert "has 1 row of" in knn("evaluate d.csv --test t.csv --text message").err
    assert "knn evaluate" in knn("predict t.csv -m d.csv --text message").err


def test_python_model_recognizes_training_rows(knn):
    table = make_continuous_table(100)
    KNNClassifier(k=1).fit(table.drop(columns="label").astype("float32"), table.label).save(Path("model.npz"))
    write_csv("d.csv", table[:10])
    assert "is the model's own data" in knn("evaluate d.csv -m model.npz").err


def test_one_quantity_in_two_units_counts_once(knn):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(30, size=(2500, 3))).add_prefix("x")
    table = table.join((table * 2.54).add_suffix("_cm")).assign(label=rng.choice(["no", "yes"], 2500))
    write_csv("d.csv", table[:2000])
    write_csv("t.csv", table[2000:])
    result = knn("evaluate d.csv --test t.csv --json")
    assert result.json["duplicates"] > 0
    assert "own data" not in result.err


def test_values_with_a_large_offset_are_not_equal_up_to_rounding():
    training_rows = 1.7e12 + np.random.default_rng(0).uniform(0, 1000, (40, 3))
    model = KNNClassifier(1).fit(training_rows, np.arange(40) % 2).model_
    queries = load_queries(model, np.vstack([training_rows[:5] + 20, training_rows[5:7]]))
    assert RowLookup(model).find_equal_rows(queries).tolist() == [-1] * 5 + [5, 6]
