"""The single-pass search, which serves the first few queries on many rows, agrees with brute force."""

import numpy as np
import pytest

from knn_cli.search.methods import SearchMethod
from tests.random_tables import fit_estimator

ROW_COUNT = 14_000
COLUMN_COUNT = 40
TRANSFORMS = {
    "plain": lambda X, rng: X,
    "far from the origin": lambda X, rng: X + 3000,
    "a little off the origin": lambda X, rng: X + 2,
    "nearly one direction": lambda X, rng: (1 + X * 1e-5) * rng.uniform(1, 9, (len(X), 1)),
    "wide range of norms": lambda X, rng: X * 10.0 ** rng.integers(-30, 30, (len(X), 1)),
    "a few extreme rows": lambda X, rng: X * rng.choice([0, 1e-25, 1e25, *[1] * 200], (len(X), 1)),
    "late missing values": lambda X, rng: np.where((np.arange(len(X))[:, None] > 9000) & (X > 2), np.nan, X),
}


@pytest.mark.parametrize("transform_name", TRANSFORMS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("factors", [None, [0.5, 3] * (COLUMN_COUNT // 2)], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_neighbours_match_brute_force(metric, factors, dtype, transform_name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROW_COUNT, COLUMN_COUNT))
    X[-300:] = X[-1] + X[-300:] * 1e-6  # In float32, these are equidistant from the second query.
    X = TRANSFORMS[transform_name](X, rng).astype(dtype)
    perturbation = 0.01 * rng.normal(size=COLUMN_COUNT) if transform_name == "plain" else np.zeros(COLUMN_COUNT)
    queries = np.array([X[5], X[-1] * (1 + perturbation)], dtype)
    options = {"metric": metric, "scale": "none", "factors": factors, "k": 4}
    labels = np.arange(ROW_COUNT) % 5
    distances, row_indices = fit_estimator(X, labels, **options).kneighbors(queries)
    expected_distances, expected_indices = fit_estimator(X, labels, SearchMethod.BRUTE_FORCE, **options).kneighbors(
        queries
    )
    np.testing.assert_array_equal(row_indices, expected_indices)
    np.testing.assert_array_equal(distances, expected_distances)


def test_model_copies_the_training_array():
    X = np.random.default_rng(0).normal(size=(ROW_COUNT, COLUMN_COUNT)).astype(np.float32)
    model = fit_estimator(X, np.arange(ROW_COUNT) % 5, k=1)
    query = X[[7]]
    X[:] = np.nan
    assert model.kneighbors(query)[1].tolist() == [[7]]
