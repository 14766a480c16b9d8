from pathlib import Path

import numpy as np
import pytest

from knn_cli import KNNClassifier, KNNRegressor


def write_table(write, X, y, name="d.csv"):
    lines = [",".join(map(str, [*row, label])) + "\n" for row, label in zip(X.round(4).tolist(), y)]
    return write(name, "".join(lines))


@pytest.fixture
def xor_data():
    """Return `(X, y)` with two informative features and eight noise features."""
    X = np.random.default_rng(0).normal(size=(600, 10))
    return X, np.where(X[:, 0] * X[:, 1] > 0, "A", "B")


def test_informative_features_get_highest_weights_and_are_saved(knn, write, xor_data):
    X, y = xor_data
    tuning_report = knn("tune --json -o m.npz", write_table(write, X[:300], y[:300])).json
    weights = tuning_report["feature_weights"]
    assert set(sorted(weights, key=weights.get)[-2:]) == {"1", "2"}
    test_report = knn("evaluate -m m.npz --json", write_table(write, X[300:], y[300:], "t.csv")).json
    assert test_report["settings"] == tuning_report["settings"]
    assert test_report["accuracy"] > knn("evaluate d.csv --test t.csv --json").json["accuracy"] + 0.1
    assert tuning_report["accuracy"] == pytest.approx(test_report["accuracy"], abs=0.07)


def test_explicit_settings_stay_fixed_and_no_file_is_written(knn, write, xor_data):
    result = knn("tune --k 4 --metric chebyshev --no-feature-weights", write_table(write, *xor_data))
    assert all(text in result.out for text in ("k = 4, chebyshev", "All count alike", "Nothing was saved"))
    assert list(Path().iterdir()) == [Path("d.csv")]


@pytest.mark.parametrize("copy_count", [1, 3])
def test_random_labels_score_chance_even_with_duplicates(copy_count):
    scores = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.random((120, 12))
        y = rng.integers(0, 2, 120)
        scores.append(KNNClassifier().tune(np.tile(X, (copy_count, 1)), np.tile(y, copy_count)).tuned_score_)
    assert np.mean(scores) == pytest.approx(0.5, abs=0.07)


def test_groups_are_not_split(knn, write):
    rng = np.random.default_rng(1)
    patient_ids = np.repeat(np.arange(60), 4)
    X = np.column_stack([patient_ids, rng.random((60, 3))[patient_ids] + rng.random((240, 3)) / 100])
    write_table(write, X, rng.choice(["A", "B"], 60)[patient_ids])
    assert knn("tune d.csv --ignore 1 --json").json["accuracy"] > 0.9
    assert knn("tune d.csv --group 1 --json").json["accuracy"] < 0.7


def test_result_is_independent_of_row_order(xor_data):
    X, y = (array[:150] for array in xor_data)
    model = KNNClassifier().tune(X, y)
    reversed_model = KNNClassifier().tune(X[::-1], y[::-1])
    assert (repr(model), model.tuned_score_) == (repr(reversed_model), reversed_model.tuned_score_)
    assert model.feature_weights_.tolist() == reversed_model.feature_weights_.tolist()


def test_balanced_score_raises_rare_class_recall():
    rng = np.random.default_rng(2)
    y = (rng.random(1000) < 0.1).astype(int)
    X = rng.normal(y[:, None] * 0.7, 1, (1000, 2))
    balanced_recall = KNNClassifier().tune(X, y, score="balanced").predict(X[y == 1]).mean()
    accuracy_recall = KNNClassifier().tune(X, y, score="accuracy").predict(X[y == 1]).mean()
    assert balanced_recall > 0.5 > accuracy_recall


def test_retuning_keeps_explicit_parameters_and_replaces_tuned_ones(xor_data):
    X, y = (array[:100] for array in xor_data)
    model = KNNClassifier(metric="chebyshev").tune(X, y, k=3)
    assert (model.k, model.metric) == (3, "chebyshev")
    assert model.tune(X[:5], y[:5]).k <= 4
    assert model.metric == "chebyshev"


def test_large_regression_table_gets_feature_weights():
    X = np.random.default_rng(3).random((7000, 4))
    model = KNNRegressor().tune(X, np.sin(9 * X[:, 2]))
    assert model.tuned_score_ > 0.99
    assert model.feature_weights_.argmax() == 2


def test_tiny_tables(knn, write):
    knn("samples")
    assert knn("tune films.txt --json").json["accuracy"] == 1
    assert knn("tune", write("d.txt", "1 A\n1 A\n2 B\n2 B\n")).has_error("different rows")


def test_large_values_do_not_overflow_cosine_feature_weights():
    rng = np.random.default_rng(0)
    angles = rng.random(120)
    radii = rng.random(120) * 1e11
    X = np.column_stack([np.cos(angles) * radii, np.sin(angles) * radii])
    assert KNNRegressor(metric="cosine").tune(X, angles, quick=True).tuned_score_ > 0.99
