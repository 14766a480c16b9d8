"""Sparse rows of any magnitude and sign, in very many columns, have the same neighbours as their non-zero columns."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from knn_cli.search.methods import SearchMethod
from tests.random_tables import fit_estimator
from tests.reference import ReferenceModel

VALUE_GENERATORS = {
    "ones": lambda rng, shape: np.ones(shape),
    "signed": lambda rng, shape: rng.normal(size=shape),
    "close together": lambda rng, shape: 1.7e12 + rng.integers(0, 5, shape),
    "tiny": lambda rng, shape: rng.integers(-4, 5, shape) * 1e-170,
    "huge": lambda rng, shape: rng.integers(-4, 5, shape) * 1e170,
    "of all sizes": lambda rng, shape: 10.0 ** rng.integers(-30, 30, shape),
}


@pytest.mark.parametrize("method", [SearchMethod.BRUTE_FORCE, SearchMethod.TILES])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("distribution", VALUE_GENERATORS)
def test_distances_and_probabilities(method, metric, distribution):
    rng = np.random.default_rng(0)
    dense = VALUE_GENERATORS[distribution](rng, (310, 12)) * (rng.random((310, 12)) < 0.7 / np.arange(1, 13))
    dense[:300, -1] = 0
    dense[-1] = 0
    narrow = csr_array(dense)
    column_indices = np.sort(rng.choice(1 << 24, 12, replace=False))
    wide = csr_array((narrow.data, column_indices[narrow.indices], narrow.indptr), (310, 1 << 24))
    labels = rng.integers(0, 3, 300)
    options = {"k": 4, "metric": metric, "scale": "none"}
    estimator = fit_estimator(wide[:300], labels, method, **options)
    reference = ReferenceModel(dense[:300].tolist(), labels.tolist(), **options)
    queries = dense[300:].tolist()
    assert estimator.model_.schema.sparse_features
    distances = [
        sorted(reference.compute_distance(row, reference.encode_row(query)) for row in reference.points)[:4]
        for query in queries
    ]
    np.testing.assert_allclose(estimator.kneighbors(wide[300:])[0], distances, rtol=1e-7)
    probabilities = [[*reference.predict_vote(query)[1].values()] for query in queries]
    np.testing.assert_allclose(estimator.predict_proba(wide[300:]), probabilities, atol=1e-7)


@pytest.mark.parametrize("distribution", VALUE_GENERATORS)
def test_first_queries_without_an_index_get_the_same_neighbours(distribution):
    rng = np.random.default_rng(1)
    dense = VALUE_GENERATORS[distribution](rng, (3010, 4000)) * (rng.random((3010, 4000)) < 2 / np.arange(3, 4003))
    X = csr_array(dense[:3000])
    queries = csr_array(dense[3000:])
    labels = rng.integers(0, 3, 3000)
    indexed_estimator, estimator = (
        fit_estimator(X, labels, method, k=4, scale="none") for method in (SearchMethod.BRUTE_FORCE, None)
    )
    assert estimator.model_.schema.sparse_features
    for query_slice in (slice(0, 1), slice(1, 4), slice(4, 10)):
        np.testing.assert_array_equal(
            estimator.kneighbors(queries[query_slice]), indexed_estimator.kneighbors(queries[query_slice])
        )
