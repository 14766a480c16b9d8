"""Tables large enough for deep trees, many leaves and sketches, against plain float64 NumPy."""

import os
import subprocess
import sys

import numba
import numpy as np
import pandas as pd
import pytest

from knn_cli.search.kernel_loading import KERNEL_LOAD_SECONDS
from knn_cli.search.methods import SearchMethod
from knn_cli.search.provider import GeneratorProvider
from knn_cli.utils.parallel import ExecutionContext
from tests.random_tables import fit_estimator, load_queries

ROW_COUNT = 6000
QUERY_COUNT = 120


def generate_clusters(rng, row_count, column_count):
    return rng.normal(0, 3, (30, column_count))[rng.integers(0, 30, row_count)] + rng.normal(
        size=(row_count, column_count)
    )


def add_outlier(table):
    table[5, 0] = 1e9
    return table


def scale_up_queries(table):
    table[ROW_COUNT:] *= 3.7 * 10.0 ** (np.arange(QUERY_COUNT)[:, None] % 40)
    return table


TABLE_GENERATORS = {
    "grid": lambda rng, row_count: rng.integers(0, 12, (row_count, 3)) / 10,
    "bits": lambda rng, row_count: rng.integers(0, 2, (row_count, 40)).astype(float),
    "rare bits": lambda rng, row_count: (rng.random((row_count, 60)) < 0.02).astype(float),
    "timestamps": lambda rng, row_count: np.column_stack(
        [1.7e12 + rng.integers(0, 10**5, row_count), generate_clusters(rng, row_count, 20)]
    ),
    "outlier": lambda rng, row_count: add_outlier(generate_clusters(rng, row_count, 30)),
    "far queries": lambda rng, row_count: scale_up_queries(generate_clusters(rng, row_count, 5)),
    "heavy tails": lambda rng, row_count: np.exp(rng.normal(0, 8, (row_count, 4))),
    "few factors": lambda rng, row_count: (
        generate_clusters(rng, row_count, 4) @ rng.normal(size=(4, 70)) + rng.random((row_count, 70)) / 50
    ),
    "images": lambda rng, row_count: np.cumsum(np.cumsum(rng.normal(size=(row_count, 20, 17)), 1), 2).reshape(
        row_count, -1
    ),
}


def compute_exact_distances(X, query, p):
    differences = np.abs(X - query)
    max_differences = differences.max(axis=1)
    if p == np.inf:
        return max_differences
    return max_differences * np.linalg.norm(differences / np.maximum(max_differences, 1e-300)[:, None], p, axis=1)


def assert_same_neighbours(estimator, queries, get_expected_distances, k):
    neighbours = estimator.model_.find_neighbours(load_queries(estimator.model_, queries), k, ExecutionContext())
    for query_index in range(len(queries)):
        distances = get_expected_distances(query_index)
        expected = np.sort(distances[distances <= np.partition(distances, k - 1)[k - 1] * (1 + 1e-9)])
        query_mask = neighbours.query_indices == query_index
        actual = np.repeat(neighbours.distances[query_mask], neighbours.row_counts[query_mask])
        np.testing.assert_allclose(actual, expected, rtol=1e-11)


@pytest.mark.parametrize("p", [2, 1, np.inf, 2.5])
@pytest.mark.parametrize("name", TABLE_GENERATORS)
def test_every_method_finds_exact_neighbours(name, p):
    rng = np.random.default_rng(3)
    table = TABLE_GENERATORS[name](rng, ROW_COUNT + QUERY_COUNT)
    X = table[:ROW_COUNT]
    queries = table[ROW_COUNT:][: 30 if p == 2.5 else None]
    metric = {"metric": "chebyshev"} if p == np.inf else {"p": p}
    distances = [compute_exact_distances(X, query, p) for query in queries]
    for method, k in (
        (SearchMethod.BRUTE_FORCE, 5),
        (SearchMethod.BOX_TREE, 5),
        (SearchMethod.TILES, 5),
        (SearchMethod.BOX_TREE, 40),
        (SearchMethod.TILES, 1),
    ):
        estimator = fit_estimator(X, rng.integers(0, 2, ROW_COUNT), method, scale="none", **metric)
        assert_same_neighbours(estimator, queries, distances.__getitem__, k)


@pytest.mark.parametrize("method", [SearchMethod.BOX_TREE, SearchMethod.TILES])
@pytest.mark.parametrize(("name", "p"), [("few factors", 2), ("images", 2), ("images", 1), ("images", 2.5)])
def test_sketch_loses_no_neighbour(method, name, p):
    table = TABLE_GENERATORS[name](np.random.default_rng(4), 2 * ROW_COUNT).astype(np.float32)
    estimator = fit_estimator(table[:ROW_COUNT], np.zeros(ROW_COUNT), method, scale="none", p=p)
    estimator.predict(table[ROW_COUNT : ROW_COUNT + 1500])
    assert estimator.model_.get_index()._provider.generator.sketch.matrix is not None
    X = table[:ROW_COUNT].astype(float)
    queries = table[-30:]
    assert_same_neighbours(
        estimator, queries, lambda query_index: compute_exact_distances(X, queries[query_index], p), 5
    )


@pytest.mark.parametrize("method", [SearchMethod.BRUTE_FORCE, SearchMethod.BOX_TREE, SearchMethod.TILES])
def test_column_with_hundreds_of_categories(method):
    rng = np.random.default_rng(5)
    numbers = rng.random((ROW_COUNT + 50, 2)) * 9
    codes = rng.integers(0, 500, ROW_COUNT + 50)
    frame = pd.DataFrame({"x": numbers[:, 0], "y": numbers[:, 1], "town": [f"t{code}" for code in codes]})

    def get_expected_distances(query_index):
        squares = ((numbers[:ROW_COUNT] - numbers[ROW_COUNT + query_index]) ** 2).sum(axis=1)
        return np.sqrt(squares + (codes[:ROW_COUNT] != codes[ROW_COUNT + query_index]))

    estimator = fit_estimator(frame[:ROW_COUNT], codes[:ROW_COUNT] % 2, method, scale="none")
    assert_same_neighbours(estimator, frame[ROW_COUNT:], get_expected_distances, 5)


def test_predictions_are_independent_of_threads_and_batches():
    table = TABLE_GENERATORS["grid"](np.random.default_rng(6), 2 * ROW_COUNT)
    X = table[:ROW_COUNT]
    labels = np.arange(ROW_COUNT) % 3
    queries = table[ROW_COUNT:]
    expected = fit_estimator(X, labels, threads=1).predict(queries)
    estimator = fit_estimator(X, labels, threads=3)
    assert (np.concatenate([estimator.predict(batch) for batch in np.array_split(queries, 7)]) == expected).all()


def test_stream_switches_method_once(monkeypatch):
    monkeypatch.setattr(GeneratorProvider, "process_seconds", KERNEL_LOAD_SECONDS)
    table = np.random.default_rng(7).random((50_000, 3))
    estimator = fit_estimator(table, np.zeros(len(table)))
    generators = []
    for start in range(0, 2000, 10):
        estimator.predict(table[start : start + 10])
        generators.append(estimator.model_.get_index()._provider.generator)
    assert [type(generator).__name__ for generator in dict.fromkeys(generators)] == [
        "BruteForceGenerator",
        "BoxTreeGenerator",
    ]


@pytest.mark.skipif(
    not hasattr(numba.config, "CACHE_LOCATOR_CLASSES"), reason="this Numba cannot restrict its cache locations"
)
def test_unwritable_cache_compiles_with_one_message(write):
    np.savetxt("d.txt", np.random.default_rng(8).random((100_000, 3)) * [1, 1, 2], ["%f", "%f", "%d"])
    unwritable_cache = {
        "NUMBA_CACHE_DIR": str(write("a file", "") / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    result = subprocess.run(
        [sys.executable, "-m", "knn_cli", "evaluate", "d.txt"], env=os.environ | unwritable_cache, capture_output=True
    )
    assert result.returncode == 0
    assert result.stderr.count(b"Compiling the search") == 1


def test_subnormal_range_does_not_overflow_the_scale_factor():
    estimator = fit_estimator([[0.0], [1e-320], [0.0]], ["A", "B", "A"], k=1)
    assert estimator.predict([[1e-320], [0]]).tolist() == ["B", "A"]


def test_out_of_distribution_queries_disable_the_sketch():
    rng = np.random.default_rng(9)
    X = TABLE_GENERATORS["few factors"](rng, ROW_COUNT)
    estimator = fit_estimator(X, np.zeros(ROW_COUNT), SearchMethod.TILES, scale="none")
    estimator.predict(X[:1500] + rng.normal(0, 30, (1500, 70)))
    assert estimator.model_.get_index()._provider.generator.sketch.matrix is None
