"""A range of rounding error is constant, and the learned metric does not depend on column order."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from knn_cli import KNNClassifier, KNNImputer, NearestNeighbors


def make_rounding_noise(row_count, magnitude, dtype):
    noise = np.random.default_rng(1).dirichlet(np.ones(5), row_count).astype(dtype).sum(axis=1) * dtype(magnitude)
    assert len(set(noise)) > 1
    return noise.astype(float)


@pytest.mark.parametrize(
    ("magnitude", "dtype"), [(1, np.float64), (-3e9, np.float64), (6e23, np.float64), (1, np.float32)]
)
@pytest.mark.parametrize(
    "parameters", [{"scale": "minmax"}, {"scale": "zscore"}, {"scale": "none"}, {"metric": "learned"}], ids=str
)
def test_rounding_error_changes_no_vote(parameters, magnitude, dtype):
    rng = np.random.default_rng(0)
    features = rng.integers(0, 3, (120, 2)).astype(float)
    labels = rng.integers(0, 2, 120)
    noisy = np.column_stack([features, make_rounding_noise(120, magnitude, dtype)])
    expected = KNNClassifier(**parameters).fit(features[:90], labels[:90]).predict_proba(features[90:])
    assert KNNClassifier(**parameters).fit(noisy[:90], labels[:90]).predict_proba(noisy[90:]) == pytest.approx(expected)


def test_rounding_error_is_constant_in_sparse_tables_and_imputation():
    features = np.random.default_rng(0).random((60, 3))
    noisy = np.column_stack([features, make_rounding_noise(60, 1, np.float64)])
    expected_distances, _ = NearestNeighbors(scale="zscore").fit(features).kneighbors()
    distances, _ = NearestNeighbors(scale="zscore").fit(csr_array(noisy)).kneighbors()
    assert distances == pytest.approx(expected_distances)
    features[:9, 0] = noisy[:9, 0] = np.nan
    assert KNNImputer().fit_transform(noisy)[:, :3] == pytest.approx(KNNImputer().fit_transform(features))


@pytest.mark.parametrize(
    ("offset", "step"), [(2**53 - 2, 1), (1.7e18, 256), (1.7e9, 1e-3), (2**24 - 2, 1), (1, 1e-12), (0, 1e-300)]
)
def test_a_small_range_at_a_large_offset_is_not_constant(offset, step):
    values = np.array([[offset], [offset + step]], float)
    assert KNNClassifier(1).fit(values, ["low", "high"]).predict(values).tolist() == ["low", "high"]


def make_mixed_table():
    rng = np.random.default_rng(0)
    labels = np.arange(80) % 2
    # These flags have the same counts in each class, so only the rest of the row distinguishes them.
    flags = {f"flag{index}": (np.arange(80) // 2 % 4 == index).astype(int) for index in range(4)}
    table = pd.DataFrame({"size": rng.random(80) + labels, "age": rng.random(80), **flags})
    return table.assign(colour=rng.choice(["red", "blue"], 80), town=rng.choice(["Ayr", "Ely", "Rye"], 80)), labels


@pytest.mark.parametrize("has_names", [True, False])
def test_the_learned_metric_does_not_depend_on_column_order(has_names):
    table, labels = make_mixed_table()
    table = table if has_names else table.select_dtypes("number")

    def compute_probabilities(columns):
        features = table[columns] if has_names else table[columns].to_numpy()
        return KNNClassifier(metric="learned").fit(features, labels).predict_proba(features)

    assert np.array_equal(compute_probabilities(table.columns), compute_probabilities(table.columns[::-1]))
