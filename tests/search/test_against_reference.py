"""Every search method agrees with the reference model."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from knn_cli.search.methods import SearchMethod
from tests.random_tables import COLUMN_GENERATORS, fit_estimator, make_random_table, predict_leave_one_out
from tests.reference import ReferenceModel

METHODS = [
    SearchMethod.BRUTE_FORCE,
    SearchMethod.SINGLE_PASS,
    SearchMethod.KD_TREE,
    SearchMethod.BOX_TREE,
    SearchMethod.TILES,
    SearchMethod.INT8_TILES,
]
METRICS = [
    {"metric": "euclidean"},
    {"metric": "manhattan"},
    {"metric": "chebyshev"},
    {"metric": "minkowski", "p": 1.5},
    {"metric": "minkowski", "p": 3},
    {"metric": "minkowski", "p": 200},
    {"metric": "cosine"},
    {"metric": "pearson"},
]


@st.composite
def draw_problem(draw, metric):
    is_angular = metric["metric"] in ("cosine", "pearson")
    # The angle between rows near 1e12 is lost in float64's own rounding, in any program.
    allowed_types = ["smooth", "grid", "bits", "gaps", "constant"] if is_angular else list(COLUMN_GENERATORS)
    column_types = draw(st.lists(st.sampled_from(allowed_types), min_size=3 if is_angular else 1, max_size=7))
    row_count = draw(st.sampled_from([8, 30, 150]))
    X, labels, queries = make_random_table(draw(st.integers(0, 10**6)), column_types, row_count, 6)
    if is_angular:
        assume((X.nunique() > 1).sum() >= 3)
        queries = queries.iloc[1:]
    factors = st.lists(st.sampled_from([0, 0.5, 1, 3]), min_size=len(column_types), max_size=len(column_types)).filter(
        any
    )
    options = {
        "k": draw(st.sampled_from([1, 2, 3, 7])),
        "scale": draw(st.sampled_from(["minmax", "zscore", "none"])),
        "weights": draw(st.sampled_from(["uniform", "distance"])),
        "factors": draw(st.none() | factors),
    }
    return X, labels, queries, metric | options


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: "-".join(map(str, metric.values())))
@settings(max_examples=40)
@given(st.data())
def test_labels_and_probabilities(method, metric, data):
    X, labels, queries, options = data.draw(draw_problem(metric))
    reference = ReferenceModel(X.to_numpy(object).tolist(), labels.tolist(), **options)
    estimator = fit_estimator(X, labels, method, **options)
    expected = [reference.predict_vote(query) for query in queries.to_numpy(object).tolist()]
    assert estimator.predict(queries).tolist() == [label for label, _ in expected]
    expected_probabilities = [[*probabilities.values()] for _, probabilities in expected]
    np.testing.assert_allclose(estimator.predict_proba(queries), expected_probabilities, atol=1e-7)
    leave_one_out_labels = estimator.classes_[predict_leave_one_out(estimator.model_).values]
    expected_labels = [
        reference.predict_vote(reference.rows[row_index], [row_index])[0] for row_index in range(len(X))[-5:]
    ]
    assert leave_one_out_labels[-5:].tolist() == expected_labels


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=25)
@given(draw_problem({"metric": "euclidean"}))
def test_regression_means(method, problem):
    X, _, queries, options = problem
    targets = np.random.default_rng(0).normal(size=len(X))
    reference = ReferenceModel(X.to_numpy(object).tolist(), targets.tolist(), **options)
    expected = [reference.predict_mean(query) for query in queries.to_numpy(object).tolist()]
    estimator = fit_estimator(X, targets, method, is_regression=True, **options)
    np.testing.assert_allclose(estimator.predict(queries), expected, atol=1e-7)


@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: "-".join(map(str, metric.values())))
@settings(max_examples=15)
@given(st.data())
def test_predictions_are_independent_of_row_and_column_order(metric, data):
    X, labels, queries, options = data.draw(draw_problem(metric))
    options["factors"] = None
    rng = np.random.default_rng(1)
    row_order = rng.permutation(len(X))
    column_order = rng.permutation(X.columns)
    estimator = fit_estimator(X, labels, **options)
    shuffled_estimator = fit_estimator(X.iloc[row_order][column_order], labels[row_order], **options)
    assert estimator.predict(queries).tolist() == shuffled_estimator.predict(queries).tolist()
    np.testing.assert_allclose(estimator.predict_proba(queries), shuffled_estimator.predict_proba(queries), atol=1e-7)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("is_grouped", [False, True])
def test_leave_one_out_with_thousands_of_duplicates(method, is_regression, is_grouped):
    rng = np.random.default_rng(2)
    X = rng.integers(0, 3, (3000, 2)).astype(float)
    labels = rng.integers(0, 3, 3000)
    X[:3] = [[9, 9], [9, 9], [7, 7]]
    groups = rng.integers(0, 5, 3000)
    model = fit_estimator(X, labels, method, is_regression, k=4).model_
    if is_grouped:
        model = replace(model, dataset=replace(model.dataset, groups=groups))
    predictions = predict_leave_one_out(model, with_probabilities=True)
    reference = ReferenceModel(X.tolist(), labels.tolist(), k=4)
    for row_index in range(8):
        excluded_indices = set(np.flatnonzero(groups == groups[row_index])) if is_grouped else {row_index}
        if is_regression:
            assert predictions.values[row_index] == pytest.approx(
                reference.predict_mean(X[row_index], excluded_indices)
            )
        else:
            _, probabilities = reference.predict_vote(X[row_index], excluded_indices)
            assert predictions.probabilities[row_index] == pytest.approx([*probabilities.values()])
