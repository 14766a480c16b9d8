"""`outliers` ranks gross errors first, and gives the same scores from every entry point."""

import json

import numpy as np
import pandas as pd
import pytest

from knn_cli import KNNClassifier, NearestNeighbors
from knn_cli.search.duplicates import DUPLICATE_SAMPLE_SIZE


def get_scores(result):
    return np.array([[row["score"], row["lof"]] for row in map(json.loads, result.lines)]).T


def make_table(row_count):
    rng = np.random.default_rng(0)
    numbers = {"age": rng.integers(20, 70, row_count), "income": rng.lognormal(10, 0.3, row_count).round(2)}
    return pd.DataFrame(numbers).assign(town=rng.choice([f"t{index}" for index in range(40)], row_count))


def test_gross_errors_outrank_rare_categories(knn):
    table = make_table(600)
    table.loc[:1, "income"] = [2e6, 9e5]
    table.loc[2, "age"] = 230
    table.loc[3, "town"] = "remote"
    table.to_csv("d.csv", index=False)
    assert set(np.argsort(-get_scores(knn("outliers d.csv --json"))[0])[:3]) == {0, 1, 2}


def test_python_and_the_command_have_the_same_default_scale(knn):
    table = make_table(100)
    table.to_csv("d.csv", index=False)
    knn("train d.csv --no-label --k 10")
    zscore, minmax = (get_scores(knn(f"outliers d.csv --scale {scale} --json")) for scale in ("zscore", "minmax"))
    np.testing.assert_allclose(get_scores(knn("outliers d.csv --json")), zscore)
    np.testing.assert_allclose(NearestNeighbors().fit(table).outlier_scores(), zscore)
    np.testing.assert_allclose(get_scores(knn("outliers model.npz --json")), minmax)
    np.testing.assert_allclose(NearestNeighbors.load("model.npz").outlier_scores(), minmax)


def test_training_row_is_excluded_from_its_neighbours(knn):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(130, 3))).add_prefix("x")
    table[:100].to_csv("d.csv", index=False)
    table[100:].to_csv("new.csv", index=False)
    table[95:].to_csv("q.csv", index=False, float_format="%.7g")
    training_scores = get_scores(knn("outliers d.csv --json"))
    new_scores = get_scores(knn("outliers d.csv new.csv --json"))
    expected = np.hstack([training_scores[:, 95:], new_scores])
    np.testing.assert_allclose(get_scores(knn("outliers d.csv q.csv --json")), expected, rtol=1e-5)
    np.testing.assert_allclose(NearestNeighbors().fit(table[:100]).outlier_scores(table[95:]), expected)
    inline_row = ",".join(map(str, table.iloc[0]))
    np.testing.assert_allclose(get_scores(knn("outliers d.csv --json", f"--row={inline_row}")), training_scores[:, :1])


def test_discrete_training_file_is_recognized(knn):
    pd.DataFrame(np.random.default_rng(0).integers(12, size=(200, 2))).add_prefix("x").to_csv("d.csv", index=False)
    np.testing.assert_allclose(get_scores(knn("outliers d.csv d.csv --json")), get_scores(knn("outliers d.csv --json")))


@pytest.mark.parametrize("outliers", [[900], [900, 901], [-40, 900, 1e6]])
def test_distant_rows_among_duplicates_have_a_high_lof(outliers):
    lof = NearestNeighbors().fit(np.array([5] * 30 + [6] * 30 + outliers)[:, None]).outlier_scores().lof
    assert lof[:60] == pytest.approx(1)
    assert (lof[60:] > 5).all()


@pytest.mark.filterwarnings("ignore:X. ")
@pytest.mark.parametrize("k", [3, 10])
def test_deduplicating_texts_does_not_change_results(monkeypatch, k):
    rng = np.random.default_rng(0)
    texts = rng.choice(["", "thanks", "ok then"], 300).astype(object)
    texts[::3] = [f"comment {index % 30} with more words" for index in range(100)]
    table = pd.DataFrame({"note": texts, "flag": rng.integers(2, size=300)})
    labels = rng.integers(2, size=300)
    results = []
    for sample_size in (DUPLICATE_SAMPLE_SIZE, 100):
        monkeypatch.setattr("knn_cli.search.duplicates.DUPLICATE_SAMPLE_SIZE", sample_size)
        searcher = NearestNeighbors(k=k, text="note").fit(table)
        probabilities = KNNClassifier(k=k, text="note").fit(table, labels).predict_proba(table)
        results.append(np.column_stack([*searcher.outlier_scores(), *searcher.kneighbors(), probabilities]))
    np.testing.assert_allclose(*results, atol=1e-12)
