"""The dtypes and index alignment of y."""

import datetime as dt
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

from knn_cli import KNNClassifier, KNNRegressor

X = np.arange(10.0).reshape(-1, 1)
DURATIONS = pd.Series(pd.to_timedelta(np.arange(10), unit="min"))
TIMESTAMPS = pd.Timestamp("2021-03-04 05:06:07") + DURATIONS
UNITS = ["s", "ms", "us", "ns"]


@pytest.mark.parametrize("unit", UNITS)
def test_regressor_predicts_seconds_in_any_storage_unit(unit):
    assert KNNRegressor(k=1).fit(X, DURATIONS.dt.as_unit(unit)).predict([[3]]) == [180]
    assert KNNRegressor(k=1).fit(X, TIMESTAMPS.dt.as_unit(unit)).predict([[3]]) == [1_614_834_547]
    assert KNNRegressor(k=1).fit(X, DURATIONS).score(X, DURATIONS.dt.as_unit(unit)) == 1


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (TIMESTAMPS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), 1_614_834_547),
        (pl.from_pandas(TIMESTAMPS), 1_614_834_547),
        ([dt.date(1970, 1, day) for day in range(1, 11)], 3 * 86_400),
        ([dt.timedelta(milliseconds=500 * index) for index in range(10)], 1.5),
    ],
)
def test_regressor_accepts_other_time_containers(target, expected):
    assert KNNRegressor(k=1).fit(X, target).predict([[3]]) == [expected]


@pytest.mark.parametrize("estimator_class", [KNNClassifier, KNNRegressor])
@pytest.mark.parametrize("target", [DURATIONS, TIMESTAMPS, TIMESTAMPS.dt.tz_localize("UTC")])
@pytest.mark.parametrize("row_index", [0, 4])
def test_nat_is_rejected(estimator_class, target, row_index):
    with pytest.raises(ValueError, match=r"NaT|missing"):
        estimator_class().fit(X, target.mask(target.index == row_index))


@pytest.mark.parametrize("target", [DURATIONS, TIMESTAMPS])
@pytest.mark.parametrize("unit", UNITS)
def test_time_classes_do_not_depend_on_the_storage_unit(target, unit):
    stored_target = target.dt.as_unit(unit).to_numpy()
    KNNClassifier(k=1).fit(X, stored_target).save("model.npz")
    classifier = KNNClassifier.load("model.npz")
    np.testing.assert_array_equal(classifier.predict(X), stored_target, strict=True)
    assert classifier.score(X, target.dt.as_unit("ms")) == 1


def test_string_dtype_target_and_features():
    target = np.array(["low"] * 5 + ["high"] * 5, np.dtypes.StringDType())
    KNNClassifier(k=1).fit(X, target).save("model.npz")
    classifier = KNNClassifier.load("model.npz")
    np.testing.assert_array_equal(classifier.predict(X), target, strict=True)
    assert classifier.score(X, target) == 1
    assert KNNClassifier(k=1).fit(target[:, None], X[:, 0] > 4).predict(target[4:6, None]).tolist() == [False, True]


def test_missing_string_dtype_label_is_rejected():
    target = np.array(["a", None] * 5, np.dtypes.StringDType(na_object=None))
    with pytest.raises(ValueError, match="missing"):
        KNNClassifier().fit(X, target)


@pytest.mark.parametrize("estimator_class", [KNNClassifier, KNNRegressor])
def test_only_a_permuted_index_gets_a_warning(estimator_class):
    frame = pd.DataFrame({"x": X[:, 0]})
    target = pd.Series(np.arange(10) // 5)
    with pytest.warns(UserWarning, match="X and y have the same index keys"):
        estimator = estimator_class().fit(frame[::-1], target)
    with pytest.warns(UserWarning, match="X and sample_weight have the same index keys"):
        estimator.score(frame, target, sample_weight=target[::-1])
    with warnings.catch_warnings(action="error"):
        estimator.fit(frame[::-1], target[::-1])
        estimator.fit(frame.set_axis(range(5, 15)), target)
