"""Imputation agrees with the reference implementation, for both search methods."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import impute
from sklearn.utils.estimator_checks import check_estimator, check_transformer_get_feature_names_out

from knn_cli import KNNImputer
from knn_cli.analysis.impute.fill import DatasetImputer
from knn_cli.search.methods import SearchMethod
from knn_cli.utils.parallel import ExecutionContext
from tests.analysis.impute_reference import iterate_expected_values

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def make_mixed_frame(rng, row_count, with_text):
    """Return a frame with a random selection of feature types, and missing cells."""

    def draw_integers(stop):
        return rng.integers(0, stop, row_count)

    words = np.array(["red", "fox", "ran", "over", "the", "old", "mill", "by", "blue", "water"])
    generators = {
        "count": lambda: draw_integers(4).astype(float),
        "far": lambda: 1e9 + rng.normal(size=row_count) ** 3,
        "colour": lambda: np.array(["red", "green", "blue"])[draw_integers(3)],
        "size": lambda: pd.Categorical.from_codes(draw_integers(3), ["S", "M", "L"], ordered=True),
        "day": lambda: pd.Timestamp("2021-01-01") + pd.to_timedelta(draw_integers(5), "D"),
        "vector": lambda: list(rng.integers(0, 2, (row_count, rng.choice([2, 30]))).astype(float)),
        "lat": lambda: 10.0 * draw_integers(3),
    }
    column_names = rng.choice(list(generators), rng.integers(2, 8), replace=False)
    frame = pd.DataFrame({name: generators[name]() for name in column_names})
    if with_text:
        frame["note"] = [" ".join(rng.choice(words, 3)) for _ in range(row_count)]
    is_missing = rng.random(frame.shape) < rng.choice([0.1, 0.5])
    is_missing[:8] = False  # With this many values, `count` is always discrete.
    frame = frame.mask(is_missing)
    return frame.assign(lon=170.0 + 5 * draw_integers(4)) if "lat" in frame else frame


@pytest.mark.parametrize("seed", range(60))
def test_all_feature_types_match_reference(seed):
    rng = np.random.default_rng(seed)
    frame = make_mixed_frame(rng, int(rng.choice([12, 60, 900])), with_text=seed % 4 == 0)
    metric_options = [{}, {"p": 1}, {"p": 3}, {"metric": "chebyshev"}]
    options = {"text": "note"} if "note" in frame else metric_options[rng.choice(4)]
    imputer = KNNImputer(
        int(rng.choice([1, 3, 10])),
        scale=str(rng.choice(["minmax", "zscore", "none"])),
        weights=str(rng.choice(["uniform", "distance"])),
        feature_weights={frame.columns[0]: 3} if frame.columns[0] != "lat" else None,
        **options,
    )
    model = imputer.fit(frame).model_
    expected_values = list(iterate_expected_values(model, min(len(frame), 80)))
    for method in (SearchMethod.BRUTE_FORCE, SearchMethod.BOX_TREE):
        filled = DatasetImputer(replace(model, search_method=method)).transform(model.dataset, ExecutionContext())
        for row_index, feature, expected in expected_values:
            assert filled.get_values(model.schema, feature)[row_index] == pytest.approx(expected, rel=1e-12, abs=1e-8)


def make_incomplete_matrix(row_count, column_count, seed=0):
    rng = np.random.default_rng(seed)
    shape = (row_count, column_count)
    return np.where(rng.random(shape) < 0.15, np.nan, rng.normal(size=shape))


@pytest.mark.parametrize("shape", [(50, 6), (1500, 9), (700, 40)])
def test_unscaled_complete_donors_match_sklearn(shape):
    donors = np.random.default_rng(1).normal(size=shape)
    X = make_incomplete_matrix(*shape)
    expected = impute.KNNImputer().fit(donors).transform(X)
    assert KNNImputer(5, scale="none").fit(donors).transform(X) == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["cosine", "pearson"])
def test_angular_metrics_use_shared_columns(metric):
    X = make_incomplete_matrix(40, 12)
    filled = KNNImputer(1, metric).fit_transform(X)
    for row_index, column_index in np.argwhere(np.isnan(X)):
        pairs = [np.array([X[row_index], other_row])[:, ~np.isnan(X[row_index] + other_row)] for other_row in X]
        if metric == "pearson":
            pairs = [pair - pair.mean(axis=1, keepdims=True) for pair in pairs]
        cosines = np.array([query @ donor / math.sqrt(query @ query * (donor @ donor)) for query, donor in pairs])
        shared_counts = np.array([pair.shape[1] for pair in pairs])
        unshared_ratios = shared_counts[row_index] / shared_counts - 1
        distances = 1 - cosines + 0.25 * np.mean(1 - cosines) * unshared_ratios
        donor_index = np.where(np.isnan(X[:, column_index]), np.inf, distances).argmin()
        assert filled[row_index, column_index] == X[donor_index, column_index]


def test_result_is_independent_of_row_order():
    X = make_incomplete_matrix(3000, 4).round()
    order = np.random.default_rng(1).permutation(3000)
    assert KNNImputer().fit_transform(X[order]) == pytest.approx(KNNImputer().fit_transform(X)[order], abs=1e-12)


def test_thousands_of_tied_donors_get_equal_weights():
    X = np.full((6000, 3), np.nan)
    X[:, 0] = 1
    X[:3000, 1] = np.arange(3000)
    X[3000:, 2] = np.arange(3000) * 2
    filled = KNNImputer(scale="none").fit_transform(X)
    assert filled[3000:, 1] == pytest.approx(1499.5)
    assert filled[:3000, 2] == pytest.approx(2999)


def test_million_duplicate_rows():
    X = np.ones((1_000_000, 2))
    X[::2, 1] = np.nan
    assert (KNNImputer().fit_transform(X) == 1).all()


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_result_is_scale_invariant(unit):
    X = make_incomplete_matrix(600, 5)
    imputer = KNNImputer(scale="none")
    assert imputer.fit_transform(X * unit) / unit == pytest.approx(imputer.fit_transform(X))


def test_sklearn_estimator_checks():
    check_estimator(KNNImputer())
    check_transformer_get_feature_names_out("KNNImputer", KNNImputer())


def make_typed_frames():
    """Return a frame with many dtypes, and a copy with one missing cell per column."""
    columns = {
        "x": [1.25, 9.0],
        "n": pd.array([1, 7], "Int64"),
        "word": ["a", "b"],
        "kind": pd.Categorical(["p", "q"]),
        "size": pd.Categorical(["S", "L"], ["S", "M", "L"], ordered=True),
        "yes": pd.array([True, False], "boolean"),
        "at": pd.to_datetime(["2021-03-04 05:06:07", "2022-01-01 00:00:00"]).tz_localize("Asia/Tokyo"),
        "took": pd.to_timedelta([90, 5], "s"),
        "v": [[1.0, 2.0], [5.0, 5.5]],
    }
    complete = pd.concat([pd.DataFrame(columns)] * 20).set_axis(range(100, 140))
    incomplete = complete.copy()
    for index in range(complete.shape[1]):
        incomplete.iloc[index, index] = None
    return complete, incomplete


def test_frame_type_and_dtypes_are_preserved():
    complete, incomplete = make_typed_frames()
    pd.testing.assert_frame_equal(KNNImputer(3).fit_transform(incomplete), complete)
    assert incomplete.isna().sum().sum() == complete.shape[1]
    complete, incomplete = (pa.Table.from_pandas(frame, preserve_index=False) for frame in (complete, incomplete))
    assert KNNImputer(3).fit_transform(incomplete).equals(complete)
    assert KNNImputer(3).fit_transform(pl.from_arrow(incomplete)).equals(pl.from_arrow(complete))


def test_float_frame_matches_array_including_empty_row():
    X = make_incomplete_matrix(60, 3).round(1)
    X[5] = np.nan
    filled = KNNImputer().fit_transform(X)
    assert filled[5] == pytest.approx(np.nanmean(X, axis=0))
    assert KNNImputer().fit_transform(pd.DataFrame(X, columns=list("abc"))).to_numpy() == pytest.approx(filled)


def test_new_rows_are_filled_from_training_rows():
    imputer = KNNImputer(1).fit([[1, "a"], [2, "a"], [8, "b"], [9, "b"]])
    assert imputer.transform([[7, None], [None, "a"], [1, "?"]]).tolist() == [[7, "b"], [2, "a"], [1, "a"]]
    imputer = KNNImputer(1).fit(pd.DataFrame({"x": [1, 2, 8, 9], "c": list("aabb")}))
    assert imputer.transform(pd.DataFrame({"c": [np.nan], "x": [7]})).to_dict("list") == {"c": ["b"], "x": [7]}
