"""Metadata routing and `set_output`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from knn_cli import KNNClassifier, KNNImputer, KNNRegressor

FRAME = pd.DataFrame({"a": [1, 2, 1.5, 9], "b": [10, 15, np.nan, 90]}, index=[7, 5, 3, 1])
FRAME_CONVERTERS = [pd.DataFrame, pl.from_pandas, lambda frame: pa.table(frame.reset_index(drop=True))]


@pytest.mark.parametrize("estimator_class", [KNNClassifier, KNNRegressor])
def test_sample_weight_is_routed_to_score(estimator_class):
    rng = np.random.default_rng(0)
    X = rng.random((90, 3))
    y = (X[:, 0] > 0.5).astype(int)
    weights = rng.random(90)
    expected = [
        estimator_class().fit(X[train], y[train]).score(X[test], y[test], weights[test])
        for train, test in KFold().split(X)
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = pickle.loads(pickle.dumps(estimator_class().set_score_request(sample_weight="weights")))
        scores = cross_val_score(make_pipeline(KNNImputer(), estimator), X, y, cv=KFold(), params={"weights": weights})
        with pytest.raises(UnsetMetadataPassedError):
            cross_val_score(estimator_class(), X, y, params={"sample_weight": weights})
    np.testing.assert_allclose(scores, expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_global_set_output_transform_polars,
    ],
)
def test_sklearn_output_checks(check):
    check("KNNImputer", KNNImputer())


@pytest.mark.parametrize("convert", FRAME_CONVERTERS)
@pytest.mark.parametrize("library", [pd, pl])
def test_set_output_converts_any_frame(convert, library):
    result = KNNImputer(k=2).set_output(transform=library.__name__).fit_transform(convert(FRAME))
    assert isinstance(result, library.DataFrame)
    assert result["b"].to_list() == [10, 15, 12.5, 90]


@pytest.mark.parametrize("convert", FRAME_CONVERTERS)
def test_transform_returns_the_columns_of_get_feature_names_out(convert):
    imputer = KNNImputer(k=2).fit(FRAME)
    queries = convert(pd.DataFrame({"extra": [0], "B": [np.nan], "a": [1.5]}))
    with pytest.warns(UserWarning, match="omits 'extra'"):
        result = imputer.transform(queries)
    assert type(result) is type(queries)
    assert pa.table(result).column_names == imputer.get_feature_names_out().tolist()
    assert pa.table(result).to_pylist() == [{"a": 1.5, "b": 12.5}]


def test_transform_needs_the_ignored_columns_too():
    imputer = KNNImputer(ignore="c").fit(FRAME.assign(c=1))
    with pytest.raises(ValueError, match="no column 'c'"):
        imputer.transform(FRAME)
    with pytest.raises(ValueError, match="expecting 3"):
        imputer.transform(FRAME.to_numpy())
