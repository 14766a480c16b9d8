"""Which donors fill a cell, and which values a discrete column may get."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from knn_cli import KNNImputer
from knn_cli.analysis.impute.distance import NanDistance
from knn_cli.analysis.impute.fill import DatasetImputer
from knn_cli.search.methods import SearchMethod
from knn_cli.utils.parallel import ExecutionContext

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def mask_cells(frame, fraction, rng):
    return frame.astype(float).mask(rng.random(frame.shape) < fraction)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "cosine"])
def test_close_donor_with_many_features_outranks_exact_donor_with_one(metric):
    X = np.random.default_rng(0).normal(size=(60, 7))
    X[0] = [1, 2, -1, 0.5, -2, 1, np.nan]
    X[1] = [1, *[np.nan] * 5, 100]
    X[2] = [1.1, 2.1, -1.1, 0.4, -2.1, 1.1, 7]
    assert KNNImputer(1, metric).fit_transform(X)[0, 6] == 7


@pytest.mark.parametrize("fraction", [0.1, 0.4])
@pytest.mark.parametrize("seed", range(5))
def test_one_hot_groups_stay_valid(seed, fraction):
    rng = np.random.default_rng(seed)
    categories = {
        "colour": rng.choice(list("abcdef"), 400, p=[0.4, 0.2, 0.2, 0.1, 0.07, 0.03]),
        "size": rng.choice(list("sml"), 400),
    }
    frame = pd.get_dummies(pd.DataFrame(categories))
    frame = frame.assign(flag=rng.integers(2, size=400), rating=rng.integers(5, size=400))
    frame = frame.join(pd.DataFrame(rng.normal(size=(400, 20))).add_prefix("x"))
    incomplete = mask_cells(frame[rng.permutation(frame.columns)], fraction, rng)
    filled = KNNImputer().fit_transform(incomplete)
    for prefix in categories:
        assert (filled.filter(like=prefix).sum(axis=1) == 1).all()
    pd.testing.assert_frame_equal(filled.where(incomplete.notna()), incomplete)


def test_dummies_without_the_first_category_get_at_most_one_1():
    rng = np.random.default_rng(0)
    frame = pd.get_dummies(pd.Series(rng.choice(list("abcd"), 300)), prefix="c", drop_first=True)
    frame = frame.join(pd.DataFrame(rng.normal(size=(300, 30))).add_prefix("x"))
    filled = KNNImputer(3).fit_transform(mask_cells(frame, 0.3, rng))
    assert set(filled.filter(like="c_").sum(axis=1)) == {0, 1}


def test_dependent_codes_get_a_combination_that_exists():
    rng = np.random.default_rng(0)
    combinations = [(1, 10, 7), (1, 20, 7), (2, 20, 3), (2, 99, 5), (3, 40, 3)]
    frame = pd.DataFrame(rng.choice(combinations, 300), columns=["region", "branch", "tariff"])
    frame = frame.join(pd.DataFrame(rng.normal(size=(300, 10))).add_prefix("x"))
    filled = KNNImputer().fit_transform(mask_cells(frame, 0.3, rng).to_numpy())
    assert set(map(tuple, filled[:, :3])) == set(combinations)


def test_row_without_values_gets_existing_codes():
    X = np.array([[1, 0, 0, 10], [0, 1, 0, 20], [0, 0, 1, 99], [0, 1, 0, 99], [0, 1, 0, 99]] * 2 + [[np.nan] * 4])
    assert KNNImputer().fit_transform(X)[-1].tolist() == [0, 1, 0, 99]


def test_discrete_values_ignore_row_order():
    rng = np.random.default_rng(0)
    frame = pd.get_dummies(pd.Series(rng.integers(4, size=500))).assign(code=rng.choice([10, 20, 99], 500))
    X = mask_cells(frame.assign(parent=frame.code > 15), 0.4, rng).to_numpy()
    order = rng.permutation(len(X))
    assert np.array_equal(KNNImputer().fit_transform(X[order]), KNNImputer().fit_transform(X)[order])


def make_joined_surveys(row_count):
    """Return two surveys that share only `sex`, so that every donor of one sex ties."""
    rng = np.random.default_rng(0)
    is_first = np.arange(row_count) < row_count // 2
    first = pd.DataFrame({"height": rng.normal(size=row_count), "rooms": rng.choice([1.0, 2, 9], row_count)})
    second = pd.DataFrame({"income": rng.normal(size=row_count), "job": rng.choice(list("abc"), row_count)})
    frame = first[is_first].join(second[~is_first], how="outer")
    return frame.assign(sex=rng.choice(["female", "male"], row_count))


def make_product_prices(row_count):
    """Return a table in which each product has four rows, so that the donors of all other products tie."""
    rng = np.random.default_rng(0)
    prices = np.where(rng.random(row_count) < 0.3, np.nan, rng.normal(size=row_count))
    return pd.DataFrame({"product": [f"p{index // 4}" for index in range(row_count)], "price": prices})


@pytest.mark.parametrize("make_table", [make_joined_surveys, make_product_prices])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_large_ties_match_brute_force(weights, make_table):
    model = KNNImputer(weights=weights).fit(make_table(1400)).model_
    expected, actual = (
        DatasetImputer(replace(model, search_method=method)).transform(model.dataset, ExecutionContext())
        for method in (SearchMethod.BRUTE_FORCE, SearchMethod.BOX_TREE)
    )
    assert actual.numbers == pytest.approx(expected.numbers, abs=1e-12)
    assert np.array_equal(actual.categories, expected.categories)


@pytest.mark.parametrize("make_table", [make_joined_surveys, make_product_prices])
def test_large_ties_are_not_measured_pair_by_pair(make_table, monkeypatch):
    pair_counts = []
    compute_distances = NanDistance.compute_distances

    def count_pairs(self, donors, donor_indices, queries):
        pair_counts.append(donor_indices.size)
        return compute_distances(self, donors, donor_indices, queries)

    monkeypatch.setattr(NanDistance, "compute_distances", count_pairs)
    model = KNNImputer().fit(make_table(10_000)).model_
    DatasetImputer(replace(model, search_method=SearchMethod.BOX_TREE)).transform(model.dataset, ExecutionContext())
    assert 0 < sum(pair_counts) < 20 * 10_000
