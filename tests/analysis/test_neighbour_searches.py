"""Neighbour, radius, pair and outlier searches agree with the reference implementation, for every search method."""

from dataclasses import replace
from itertools import islice, pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.sparse import random_array
from sklearn.neighbors import LocalOutlierFactor
from sklearn.utils.estimator_checks import check_estimator

from knn_cli import KNNClassifier, NearestNeighbors
from knn_cli.analysis import neighbours, outliers
from knn_cli.analysis.neighbours import find_nearest, find_pairs, find_within_radius
from knn_cli.model_selection.leakage import TrainingRowMatcher
from knn_cli.search.methods import SearchMethod
from knn_cli.utils.parallel import ExecutionContext
from tests.random_tables import load_queries
from tests.reference import ReferenceModel, TextCell, is_tied
from tests.search.test_against_reference import METHODS, METRICS, draw_problem

pytestmark = pytest.mark.filterwarnings("ignore:X. ")


def fit_searcher(X, method=None, factors=None, weights=None, **options):
    """Return a fitted NearestNeighbors that uses `method`. It has no vote, so `weights` is ignored."""
    model = NearestNeighbors(feature_weights=factors, **options).fit(X)
    model.model_ = replace(model.model_, search_method=method)
    return model


def compute_reference_distances(reference, queries):
    """Return the distance matrix, shape (query_count, row_count)."""
    query_points = [reference.encode_row(query) for query in queries]
    return np.array([[reference.compute_distance(row, query) for row in reference.points] for query in query_points])


def argsort_with_ties(distances):
    """Return the indices of the finite distances in ascending order, with ties in index order."""
    order = np.argsort(distances, kind="stable")[: np.isfinite(distances).sum()]
    tie_indices = np.cumsum([0] + [not is_tied(left, right) for left, right in pairwise(distances[order])])
    return order[np.lexsort((order, tie_indices[: len(order)]))]


def compute_neighbour_weights(distances, k):
    """Return each row's fraction of each query's k neighbours. Rows that tie with the k-th divide its weight."""
    kth_distances = np.sort(distances, axis=1)[:, k - 1 : k]
    is_kth = np.abs(distances - kth_distances) <= 1e-9 * kth_distances
    is_nearer = (distances < kth_distances) & ~is_kth
    remaining_counts = k - is_nearer.sum(axis=1, keepdims=True)
    return (is_nearer + is_kth * remaining_counts / is_kth.sum(axis=1, keepdims=True)) / k


def compute_reference_scores(training_distances, query_distances, k):
    """Return the queries' mean distances and LOFs, shape (2, query_count)."""
    k_distances = np.sort(training_distances, axis=1)[:, k - 1]

    def compute_reachabilities(distances):
        return (compute_neighbour_weights(distances, k) * np.maximum(np.nan_to_num(distances), k_distances)).sum(axis=1)

    training_reachabilities = compute_reachabilities(training_distances)
    positive_values = np.sort(training_reachabilities[training_reachabilities > 0])
    replacement = positive_values[(len(positive_values) - 1) // 2] if len(positive_values) else 1
    if 0 < 2 * len(positive_values) < len(training_distances):
        min_positive = positive_values[positive_values > 1e-9 * replacement][0]
        replacement = min_positive * len(positive_values) / len(training_distances)

    def replace_zeros(reachabilities):
        return np.where(reachabilities > 1e-9 * replacement, reachabilities, replacement)

    weights = compute_neighbour_weights(query_distances, k)
    mean_distances = (weights * np.nan_to_num(query_distances)).sum(axis=1)
    mean_densities = (weights / replace_zeros(training_reachabilities)).sum(axis=1)
    lofs = replace_zeros(compute_reachabilities(query_distances)) * mean_densities
    return np.array([mean_distances, lofs])


def check_neighbours(model, X, distance_matrix, radius):
    orders = [argsort_with_ties(distances) for distances in distance_matrix]
    distances, row_indices = model.kneighbors(X)
    assert row_indices.tolist() == [order[: model.k].tolist() for order in orders]
    np.testing.assert_allclose(distances, np.take_along_axis(distance_matrix, row_indices, 1), rtol=1e-7, atol=1e-12)
    radius_results = model.radius_neighbors(X, radius)
    for order, expected, distances, row_indices in zip(orders, distance_matrix, *radius_results, strict=True):
        assert row_indices.tolist() == order[expected[order] <= radius * (1 + 1e-9)].tolist()
        np.testing.assert_allclose(distances, expected[row_indices], rtol=1e-7, atol=1e-12)


def check_outlier_scores(model, training_distances, queries, query_distances):
    training_scores = compute_reference_scores(training_distances, training_distances, model.k)
    np.testing.assert_allclose(model.outlier_scores(), training_scores, rtol=1e-6, atol=1e-12)
    expected_scores = compute_reference_scores(training_distances, query_distances, model.k)
    # A query that is recognized as a training row gets that row's score.
    matches = TrainingRowMatcher(model.model_).match_table(load_queries(model.model_, queries))
    is_training_row = matches.training_indices >= 0
    training_indices = matches.training_indices[is_training_row]
    assert (query_distances[is_training_row, training_indices] < 1e-9).all()
    expected_scores[:, is_training_row] = training_scores[:, training_indices]
    np.testing.assert_allclose(model.outlier_scores(queries), expected_scores, rtol=1e-6, atol=1e-12)


def check_pairs(model, training_distances, radius, is_pair):
    lower_indices, upper_indices = np.nonzero(np.triu(is_pair))
    order = argsort_with_ties(training_distances[lower_indices, upper_indices])
    pairs = [pair for chunk in find_pairs(model.model_, radius, ExecutionContext()) for pair in zip(*chunk[:2])]
    assert pairs == list(zip(lower_indices[order], upper_indices[order]))


def check_all_searches(model, training_distances, queries, query_distances, radius):
    row_count = len(training_distances)
    training_distances = training_distances + np.diag(np.full(row_count, np.inf))  # No row is its own neighbour.
    check_neighbours(model, None, training_distances, radius)
    check_neighbours(model, queries, query_distances, radius)
    check_outlier_scores(model, training_distances, queries, query_distances)
    check_pairs(model, training_distances, radius, training_distances <= radius * (1 + 1e-9))
    nearest_indices = [argsort_with_ties(distances)[0] for distances in training_distances]
    is_nearest = np.eye(row_count, dtype=bool)[nearest_indices]
    check_pairs(model, training_distances, None, is_nearest | is_nearest.T)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("metric", METRICS, ids=lambda metric: "-".join(map(str, metric.values())))
@settings(max_examples=5)
@given(st.data())
def test_searches_match_reference(method, metric, data):
    training_frame, labels, queries, options = data.draw(draw_problem(metric))
    training_frame = training_frame.iloc[:60]
    reference = ReferenceModel(training_frame.to_numpy(object).tolist(), labels, **options)
    training_distances = compute_reference_distances(reference, reference.rows)
    query_distances = compute_reference_distances(reference, queries.to_numpy(object).tolist())
    # Where distances differ by about the tolerance, ties form chains, and either end of one may be sorted first.
    for distances in (np.unique(training_distances), *map(np.unique, query_distances)):
        differences = np.diff(distances)
        assume(not ((differences > 1e-12 * distances[1:]) & (differences < 1e-8 * distances[1:])).any())
    radius = np.quantile(training_distances, data.draw(st.sampled_from([0, 0.1, 0.5, 1])), method="lower")
    check_all_searches(
        fit_searcher(training_frame, method, **options), training_distances, queries, query_distances, radius
    )


@pytest.mark.parametrize(
    "method", [SearchMethod.BRUTE_FORCE, SearchMethod.TILES, SearchMethod.INT8_TILES, SearchMethod.INT8_SCAN]
)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_text_searches_match_reference(method, metric):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(["red", "green", "apple", "pear", "ripe"], 3)) for _ in range(50)]
    reference = ReferenceModel([[TextCell(text)] for text in texts[:45]], [], metric=metric)
    training_distances = compute_reference_distances(reference, reference.rows)
    query_distances = compute_reference_distances(reference, [[TextCell(text)] for text in texts[45:]])
    frame = pd.DataFrame({"note": texts})
    model = fit_searcher(
        frame[:45], method, k=4, metric=metric, scale="none" if metric == "cosine" else "minmax", text="note"
    )
    for radius in (0, np.quantile(training_distances, 0.3, method="lower")):
        check_all_searches(model, training_distances, frame[45:], query_distances, radius)


def compute_manhattan_distances(queries, X):
    return np.abs(queries[:, None] - X).sum(axis=2)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("tie_source", ["duplicates", "categories"])
def test_thousands_of_ties(method, tie_source, monkeypatch):
    monkeypatch.setattr(neighbours, "CHUNK_SIZE", 1 << 14)
    rng = np.random.default_rng(1)
    if tie_source == "duplicates":
        X = np.append(rng.integers(0, 12, (2090, 2)), rng.integers(-9, 30, (30, 2)), axis=0).astype(float)
        model = fit_searcher(X[:-8], method, k=7, metric="manhattan", scale="none")
        distances = compute_manhattan_distances(X, X[:-8])
    else:
        X = pd.DataFrame({"name": [f"n{index}" for index in rng.integers(0, 5000, 1400)]})
        model = fit_searcher(X[:-8], method, k=3, categorical="name", use="name", scale="none")
        distances = 1.0 * (X.to_numpy() != X.to_numpy().T[:, :-8])
    check_all_searches(model, distances[:-8], X[-8:], distances[-8:], 0.5)
    assert [len(row_indices) for row_indices in model.radius_neighbors(X[-8:], 99)[1]] == [len(X) - 8] * 8


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("radius", [0.9, 1e30, np.inf])
def test_radius_with_thousands_of_neighbours(method, radius):
    X = np.random.default_rng(2).random((9000, 2))
    indices_by_query = fit_searcher(X, method, metric="manhattan", scale="none").radius_neighbors(X[:9], radius)[1]
    for row_indices, expected in zip(indices_by_query, compute_manhattan_distances(X[:9], X), strict=True):
        assert row_indices.tolist() == argsort_with_ties(np.where(expected <= radius, expected, np.inf)).tolist()


def test_labels_and_groups_do_not_affect_searches():
    rng = np.random.default_rng(3)
    X = rng.integers(0, 5, (2500, 2))
    row_indices = rng.integers(0, 2500, 40)
    labelled = KNNClassifier().fit(X, rng.integers(0, 3, 2500)).model_
    labelled = replace(labelled, dataset=replace(labelled.dataset, groups=np.arange(2500) % 2))
    unlabelled = NearestNeighbors().fit(X).model_
    queries = unlabelled.take_rows(row_indices)
    labelled_queries = labelled.take_rows(row_indices)
    for search, k_or_radius in ((find_nearest, 150), (find_within_radius, 0.3)):
        (actual,) = search(labelled, labelled_queries, k_or_radius, ExecutionContext(), row_indices)
        (expected,) = search(unlabelled, queries, k_or_radius, ExecutionContext(), row_indices)
        assert actual.row_indices.tolist() == expected.row_indices.tolist()
        assert not (actual.row_indices == row_indices[actual.query_indices]).any()


def test_many_duplicates_are_streamed_or_rejected():
    X = np.zeros((200_000, 2))
    X[-1] = 1
    model = NearestNeighbors().fit(X)
    training_set = model.model_
    chunks = find_within_radius(training_set, training_set.dataset, 9, ExecutionContext(), np.arange(len(X)))
    for chunk in islice(chunks, 2):
        assert len(X) - 1 <= len(chunk.row_indices) <= 2 * neighbours.CHUNK_SIZE
    first_chunk = next(find_pairs(training_set, 0, ExecutionContext()))
    assert [array[:2].tolist() for array in first_chunk] == [[0, 0], [1, 2], [0, 0]]
    with pytest.raises(ValueError, match="too many to sort"):
        next(find_pairs(training_set, 9, ExecutionContext()))
    lof = model.outlier_scores().lof
    assert lof[:-1] == pytest.approx(1)
    assert lof[-1] > 2


@pytest.mark.parametrize("max_cached_neighbours", [outliers.MAX_CACHED_NEIGHBOURS, 100])
def test_lof_matches_sklearn(max_cached_neighbours, monkeypatch):
    monkeypatch.setattr(outliers, "MAX_CACHED_NEIGHBOURS", max_cached_neighbours)
    X, queries = np.split(np.random.default_rng(4).normal(size=(500, 3)), [450])
    model = NearestNeighbors(scale="none").fit(X)
    sklearn_model = LocalOutlierFactor(10, novelty=True).fit(X)
    np.testing.assert_allclose(model.outlier_scores().lof, -sklearn_model.negative_outlier_factor_)
    np.testing.assert_allclose(model.outlier_scores(queries).lof, -sklearn_model.score_samples(queries))


def test_rows_near_duplicates_have_normal_lof():
    X = np.append(np.random.default_rng(5).random((300, 2)), [[0.5, 0.5]] * 40 + [[3, 3]], axis=0)
    lof = NearestNeighbors().fit(X).outlier_scores().lof
    assert lof[:-1].max() < 3 < lof[-1]


def test_default_k_is_capped_and_invalid_arguments_are_rejected():
    model = NearestNeighbors().fit([[0], [1], [3]])
    assert model.kneighbors()[1].tolist() == [[1, 2], [0, 2], [1, 0]]
    assert model.kneighbors([[3]])[1].tolist() == [[2, 1, 0]]
    with pytest.raises(ValueError, match="only 2 other rows"):
        model.kneighbors(k=3)
    for radius in (-1, np.nan, None):
        with pytest.raises(ValueError, match="0 or more"):
            model.radius_neighbors(radius=radius)


def test_sparse_matrix_is_densified_for_manhattan(monkeypatch):
    monkeypatch.setattr("knn_cli.loading.arrays.should_stay_sparse", lambda *_: True)
    X = random_array((40, 30), density=0.2, random_state=0)
    sparse, dense = (NearestNeighbors(metric="manhattan").fit(matrix).kneighbors() for matrix in (X, X.toarray()))
    np.testing.assert_allclose(sparse, dense)


@pytest.mark.filterwarnings("ignore")
def test_sklearn_estimator_checks():
    check_estimator(NearestNeighbors())
