"""The features that explanations rank first, on tables whose relevant features are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from knn_cli import KNNClassifier, KNNRegressor
from knn_cli.analysis.explain import Explainer
from knn_cli.preprocessing.dataset import create_numeric_dataset
from knn_cli.utils.parallel import ExecutionContext

CONTEXT = ExecutionContext(threads=1)
PROBLEMS = {
    "sum": (KNNClassifier, lambda x: x[0] + x[1] > 1),
    "exclusive-or": (KNNClassifier, lambda x: (x[0] > 0.5) ^ (x[1] > 0.5)),
    "many-classes": (KNNClassifier, lambda x: 15 * (15 * x[0]).astype(int) + (15 * x[1]).astype(int)),
    "linear": (KNNRegressor, lambda x: 2 * x[0] + x[1]),
    "mostly-zero": (KNNRegressor, lambda x: np.maximum(x[0] + x[1] - 1.3, 0)),
}


def explain_queries(model, queries):
    return Explainer(model).rank_features(queries, model.predict(queries, CONTEXT).values, CONTEXT)


def fit_problem(name, X, **parameters):
    estimator_class, compute_label = PROBLEMS[name]
    return estimator_class(**parameters).fit(X, compute_label(X.T)).model_


def make_queries(query_count=300):
    return create_numeric_dataset(np.random.default_rng(1).random((query_count, 6)))


def get_top_names(model, queries):
    names = np.array([*(feature.name for feature in model.schema.features), ""])
    return names[explain_queries(model, queries).feature_indices[:, 0]]


def make_mixed_table(row_count=400):
    rng = np.random.default_rng(0)
    words = [f"word{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
    topics = rng.choice(["refund money", "parcel delivery"], row_count)
    return pd.DataFrame(
        {
            "amount": rng.random(row_count),
            "colour": rng.choice(["red", "green", "blue"], row_count),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, row_count), "D"),
            "message": [f"{topic} about the {' '.join(rng.choice(words, 3))}" for topic in topics],
        }
    )


@pytest.mark.parametrize(
    ("name", "metric", "row_count"),
    [
        *((name, "euclidean", 2000) for name in PROBLEMS),
        *(("sum", metric, 600) for metric in ("manhattan", "chebyshev", "cosine", "learned")),
        ("linear", "learned", 600),
    ],
)
def test_relevant_feature_ranks_first(name, metric, row_count):
    model = fit_problem(name, np.random.default_rng(0).random((row_count, 6)), metric=metric)
    feature_indices, shares = explain_queries(model, make_queries())
    assert np.isin(feature_indices[:, 0], [0, 1]).mean() >= 0.8
    assert ((shares > 0) == (feature_indices >= 0)).all()
    assert (np.diff(shares) <= 0).all()
    assert shares.sum(axis=1).max() <= 1 + 1e-8


@pytest.mark.parametrize("name", ["sum", "many-classes", "linear"])
def test_ranking_is_independent_of_row_order_and_batching(name):
    rng = np.random.default_rng(0)
    X = rng.random((1500, 6)).round(1)[rng.integers(0, 1500, 4000)]  # with ties and duplicates
    queries = make_queries()
    expected = explain_queries(fit_problem(name, X), queries)
    shuffled_model = fit_problem(name, rng.permutation(X))
    for query_slice in (slice(None), slice(7, 8), slice(250, 290)):
        actual = explain_queries(shuffled_model, queries.take(query_slice))
        np.testing.assert_array_equal(actual.feature_indices, expected.feature_indices[query_slice])
        np.testing.assert_array_equal(actual.shares, expected.shares[query_slice])


@pytest.mark.parametrize("metric", ["euclidean", "learned"])
@pytest.mark.parametrize("is_omitted", [False, True])
def test_missing_feature_is_not_listed(metric, is_omitted):
    model = fit_problem("sum", np.random.default_rng(0).random((300, 6)), metric=metric)
    names = frozenset([model.schema.features[0].name])
    queries = make_queries().with_missing_features(model.schema, names)
    queries = replace(queries, omitted_features=names if is_omitted else frozenset())
    feature_indices = explain_queries(model, queries).feature_indices
    assert 0 not in feature_indices
    assert (feature_indices[:, 0] == 1).mean() >= 0.7


@pytest.mark.parametrize("metric", ["euclidean", "learned"])
@pytest.mark.parametrize("column", ["amount", "colour", "day", "message"])
@pytest.mark.filterwarnings("ignore:.*may leak the label")
def test_each_feature_type_can_rank_first(column, metric):
    table = make_mixed_table()
    labels = {
        "amount": table["amount"] > 0.5,
        "colour": table["colour"] == "red",
        "day": table["day"] > "2024-06-01",
        "message": table["message"].str.startswith("refund"),
    }
    model = KNNClassifier(metric=metric).fit(table, labels[column]).model_
    assert (get_top_names(model, model.dataset) == column).mean() >= 0.8


@pytest.mark.parametrize("estimator_class", [KNNClassifier, KNNRegressor])
def test_duplicate_rows_with_noisy_labels_are_explained(estimator_class):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (5000, 4))
    model = estimator_class().fit(X, X[:, 2] ^ (rng.random(5000) < 0.2)).model_
    assert (explain_queries(model, model.dataset.take(slice(100))).feature_indices[:, 0] == 2).all()


@pytest.mark.parametrize(
    ("estimator", "X", "y"),
    [
        (KNNClassifier(k=1), [[0, 1], [1, 0], [2, 2]], ["a", "a", "a"]),
        (KNNRegressor(k=1), [[0, 1], [1, 0], [2, 2]], [5, 5, 5]),
        (KNNClassifier(k=1, scale="none"), [[1, 1], [1, 1], [1, 1]], ["a", "b", "a"]),
    ],
)
def test_explanation_is_empty_without_a_separating_feature(estimator, X, y):
    model = estimator.fit(X, y).model_
    assert (explain_queries(model, model.dataset).feature_indices == -1).all()


def test_classes_of_one_row_and_extreme_queries_are_explained():
    model = KNNClassifier(k=1).fit([[0, 5], [1, 5], [2, 5]], ["a", "b", "c"]).model_
    feature_indices, shares = explain_queries(model, create_numeric_dataset(np.array([[0.1, 5], [1e300, 5]])))
    assert feature_indices[0].tolist() == [0, -1, -1]
    assert np.isfinite(shares).all()
