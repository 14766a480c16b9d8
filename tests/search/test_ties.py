"""Every method agrees with the reference model on sentinel fill values, groups and very many ties."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from knn_cli.search.kernels.tiles import TileGenerator
from knn_cli.search.kernels.tree import BoxTreeGenerator
from knn_cli.search.methods import SearchMethod
from knn_cli.utils.parallel import ExecutionContext
from tests.random_tables import fit_estimator, predict_leave_one_out
from tests.reference import ReferenceModel

ROW_COUNT = 2100
QUERY_ROW_INDICES = np.array([0, 1, 2, 1000, 2099])
pytestmark = pytest.mark.parametrize(
    "method",
    [
        SearchMethod.BRUTE_FORCE,
        SearchMethod.SINGLE_PASS,
        SearchMethod.KD_TREE,
        SearchMethod.BOX_TREE,
        SearchMethod.TILES,
        SearchMethod.INT8_TILES,
        SearchMethod.INT8_SCAN,
    ],
)


def add_fill_values(table, value, columns):
    table[:2, columns] = value
    table[1] /= 2
    return table


def generate_two_level_table(rng):
    return np.column_stack([rng.random(ROW_COUNT), rng.integers(0, 2, ROW_COUNT)])


TABLES = {
    "a fill value": (lambda rng: add_fill_values(rng.random((ROW_COUNT, 3)), 9.97e36, 0), {"scale": "none"}),
    "nines": (lambda rng: add_fill_values(rng.random((ROW_COUNT, 3)) * 5, 999999999, 0), {"scale": "none"}),
    "a row of fill values": (lambda rng: add_fill_values(rng.random((ROW_COUNT, 3)), 9.97e36, slice(None)), {}),
    "a flattened column": (lambda rng: add_fill_values(generate_two_level_table(rng), 9.97e36, 0), {"scale": "zscore"}),
    "bits": (lambda rng: rng.integers(0, 2, (ROW_COUNT, 14)).astype(float), {"metric": "chebyshev"}),
    "equal bits": (lambda rng: rng.integers(0, 2, (ROW_COUNT, 7)).astype(float), {"metric": "chebyshev", "k": 40}),
    "equal rows": (lambda rng: rng.integers(0, 3, (ROW_COUNT, 2)).astype(float), {"weights": "distance"}),
    "timestamps": (lambda rng: rng.normal([1.7e9, 0, 0], [1e6, 99, 99], (ROW_COUNT, 3)), {"metric": "cosine"}),
    "towns": (lambda rng: np.char.add("t", rng.integers(0, 900, (ROW_COUNT, 2)).astype(str)), {"k": 7}),
    "far groups": (lambda rng: rng.random((ROW_COUNT, 3)) + np.arange(ROW_COUNT)[:, None] % 3 * 1e6, {}),
}
GROUPS = {"none": None, "small": np.arange(ROW_COUNT) // 3, "few": np.arange(ROW_COUNT) % 3}


@pytest.fixture(autouse=True)
def reduce_overflow_capacity(monkeypatch):
    """Make small tables overflow the candidate lists, as large ones do."""
    monkeypatch.setattr(BoxTreeGenerator, "overflow_capacity", 20)
    monkeypatch.setattr(TileGenerator, "overflow_capacity", 60)


def make_problem(name, method, is_regression):
    rng = np.random.default_rng(0)
    (generate_table, settings) = TABLES[name]
    table = pd.DataFrame(generate_table(rng))
    labels = rng.normal(size=ROW_COUNT) if is_regression else rng.integers(0, 3, ROW_COUNT)
    if name == "towns":
        table = table.astype("category")
    reference = ReferenceModel(table.to_numpy(object).tolist(), labels.tolist(), **settings)
    return table, fit_estimator(table, labels, method, is_regression, **settings), reference


@pytest.mark.parametrize(
    ("is_regression", "groups_name"), [(False, "none"), (True, "none"), (False, "few"), (True, "small")]
)
@pytest.mark.parametrize("name", TABLES)
def test_leave_one_out(method, name, is_regression, groups_name):
    _, estimator, reference = make_problem(name, method, is_regression)
    model = estimator.model_
    groups = GROUPS[groups_name]
    model = replace(model, dataset=replace(model.dataset, groups=groups))
    predictions = model.predict(
        model.dataset.take(QUERY_ROW_INDICES), ExecutionContext(), QUERY_ROW_INDICES, with_probabilities=True
    )
    for query_index, row_index in enumerate(QUERY_ROW_INDICES):
        excluded_indices = {row_index} if groups is None else set(np.flatnonzero(groups == groups[row_index]))
        if is_regression:
            assert predictions.values[query_index] == pytest.approx(
                reference.predict_mean(reference.rows[row_index], excluded_indices)
            )
        else:
            label, probabilities = reference.predict_vote(reference.rows[row_index], excluded_indices)
            assert (predictions.values[query_index], predictions.probabilities[query_index]) == (
                label,
                pytest.approx([*probabilities.values()]),
            )


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("name", ["bits", "equal bits", "equal rows", "timestamps", "towns"])
def test_kneighbors_breaks_ties_by_row_index(method, name, is_regression):
    table, estimator, reference = make_problem(name, method, is_regression)
    neighbour_indices = estimator.kneighbors(table.iloc[QUERY_ROW_INDICES], k=30)[1]
    leave_one_out_indices = estimator.kneighbors(k=30)[1] if name.startswith("equal") else None
    for query_index, row_index in enumerate(QUERY_ROW_INDICES):
        distances = [reference.compute_distance(point, reference.points[row_index]) for point in reference.points]
        order = np.argsort(distances, kind="stable")
        assert neighbour_indices[query_index].tolist() == order[:30].tolist()
        assert (
            leave_one_out_indices is None
            or leave_one_out_indices[row_index].tolist() == order[order != row_index][:30].tolist()
        )


@pytest.mark.parametrize("scale", ["minmax", "zscore", "none"])
def test_query_with_a_fill_value(method, scale):
    rng = np.random.default_rng(1)
    X = rng.random((ROW_COUNT, 3)) * 5
    labels = rng.integers(0, 3, ROW_COUNT)
    queries = [[9.97e36, 1, 2], [999999999, 1, 2], [-1e300, 1e300, 0], [1, 1, 2]]
    reference = ReferenceModel(X.tolist(), labels.tolist(), scale=scale)
    expected = [[*reference.predict_vote(query)[1].values()] for query in queries]
    np.testing.assert_allclose(fit_estimator(X, labels, method, scale=scale).predict_proba(queries), expected)


def test_mean_of_equal_targets_is_exact(method):
    X = np.arange(3000.0)[:, None] % 2
    targets = np.tile([0.1, 7.3], 1500)
    assert fit_estimator(X, targets, method, is_regression=True).predict([[0], [1]]).tolist() == [0.1, 7.3]
    targets[:2] = 1e30, -5
    model = fit_estimator(X, targets, method, is_regression=True).model_
    assert predict_leave_one_out(model).values[:2].tolist() == [0.1, 7.3]
    targets[2:4] = 3, 99
    model = fit_estimator(X, targets, method, is_regression=True).model_
    grouped_model = replace(model, dataset=replace(model.dataset, groups=np.arange(3000) // 4))
    assert predict_leave_one_out(grouped_model).values[:4].tolist() == [0.1, 7.3, 0.1, 7.3]


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_unanimous_vote_has_probability_exactly_one(method, weights):
    X = [[row_index] for row_index in [*range(30), 1000]]
    labels = [1] * 30 + [0]
    for k in range(1, 31):
        assert fit_estimator(X, labels, method, k=k, weights=weights).predict_proba([[-1]]).tolist() == [[0, 1]]


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("name", ["nines", "bits", "equal rows", "towns"])
@pytest.mark.parametrize("ks", [[1, 2, 3, 9, 34, 45, 60], [60, 2]])
def test_many_values_of_k_from_one_search(method, name, is_regression, ks):
    _, estimator, reference = make_problem(name, method, is_regression)
    model = estimator.model_
    row_indices = QUERY_ROW_INDICES[1:3]
    queries = model.dataset.take(row_indices)
    predictions_by_k = model.predict_for_each_k(queries, ks, ExecutionContext(), row_indices, with_probabilities=True)
    for k, predictions in zip(ks, predictions_by_k):
        reference.k = k
        if is_regression:
            assert predictions.values == pytest.approx(
                [reference.predict_mean(reference.rows[row_index], {row_index}) for row_index in row_indices]
            )
        else:
            labels, probabilities = zip(
                *(reference.predict_vote(reference.rows[row_index], {row_index}) for row_index in row_indices)
            )
            assert tuple(predictions.values) == labels
            np.testing.assert_allclose(predictions.probabilities, [[*by_label.values()] for by_label in probabilities])
