import pickle
import re
import subprocess
import sys
import threading
import warnings
from dataclasses import fields

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import exceptions, metrics, neighbors
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_info, threadpool_limits

from knn_cli import KNNClassifier, KNNRegressor
from knn_cli.schema.options import FEATURE_TYPES_BY_OPTION, ColumnOptions
from knn_cli.utils.parallel import limit_blas_threads

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 4))
y = (X[:, 0] + X[:, 1] > 0).astype(int)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_results_match_sklearn_without_ties(weights):
    model = KNNClassifier(5, p=3, scale="none", weights=weights).fit(X[:200], y[:200])
    sklearn_model = neighbors.KNeighborsClassifier(5, p=3, weights=weights).fit(X[:200], y[:200])
    np.testing.assert_allclose(model.predict_proba(X[200:]), sklearn_model.predict_proba(X[200:]))
    assert model.score(X[200:], y[200:]) == sklearn_model.score(X[200:], y[200:])
    for queries in (X[200:], None):
        for actual, expected in zip(model.kneighbors(queries), sklearn_model.kneighbors(queries)):
            np.testing.assert_allclose(actual, expected)
    model = KNNRegressor(5, scale="none", weights=weights).fit(X[:200], X[:200, 0])
    sklearn_model = neighbors.KNeighborsRegressor(5, weights=weights).fit(X[:200], X[:200, 0])
    assert model.score(X[200:], X[200:, 0]) == pytest.approx(sklearn_model.score(X[200:], X[200:, 0]))


def test_kneighbors_breaks_ties_by_index():
    rows = (np.arange(6000) % 3)[:, None]
    model = KNNClassifier(4).fit(rows, np.arange(6000) % 2)
    assert model.kneighbors([[1]])[1].tolist() == [[1, 4, 7, 10]]
    assert model.kneighbors()[1][[0, 3, 5999]].tolist() == [[3, 6, 9, 12], [0, 6, 9, 12], [2, 5, 8, 11]]


@pytest.mark.parametrize(
    "labels",
    [[10, 9], [-1, 1], [5.0, 2.0], [True, False], ["10", "9"], ["a", "A"], ["NA", ""], np.array(["x", "y"], object),
     np.array([3, 200], np.uint8), np.array(["2020-01-02", "2020-01-01"], "datetime64[D]")],
)  # fmt: skip
def test_label_dtype_survives_save_and_load(labels):
    KNNClassifier(1).fit([[0], [9]], labels).save("m.npz")
    model = KNNClassifier.load("m.npz")
    actual = model.predict([[1], [8]])
    assert (actual.tolist(), actual.dtype) == (np.asarray(labels).tolist(), np.asarray(labels).dtype)
    assert model.classes_[model.predict_proba([[1], [8]]).argmax(axis=1)].tolist() == actual.tolist()
    assert model.score([[1], [8]], labels) == 1


def test_grid_search_and_cross_validation():
    pipeline = make_pipeline(StandardScaler(), KNNClassifier(scale="none"))
    search = GridSearchCV(pipeline, {"knnclassifier__k": [1, 9], "knnclassifier__p": [1, 2]}, scoring="roc_auc")
    assert search.fit(X, y).best_params_["knnclassifier__k"] == 9
    assert cross_val_score(KNNRegressor(), X, X[:, 0]).min() > 0.7


def test_another_metric_ignores_p():
    distances = (KNNClassifier(metric="manhattan", p=p).fit(X, y).kneighbors(X[:3])[0] for p in (None, 3))
    np.testing.assert_array_equal(*distances)


def test_sklearn_and_pandas_are_optional():
    program = """
import sys
class NotInstalled:
    def find_spec(self, name, *_):
        if name in ("sklearn", "pandas"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NotInstalled())
from knn_cli import KNNClassifier
print(KNNClassifier(1).fit([[0, "red"], [9, "blue"]], ["A", "B"]).predict([[8, "blue"]]))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "['B']\n"


def test_frame_and_csv_give_equal_predictions(knn):
    frame = pd.DataFrame({"size": [0, 4, None, 10, 7], "colour": ["red", "Red ", "blue", "blue", None]})
    labels = pd.Series(list("AABBA"), name="kind")
    frame.assign(kind=labels).to_csv("d.csv", index=False)
    queries = pd.DataFrame({"other": 1, "COLOUR": ["blue", None, "green"], "size": pd.array([None, 3, 9], "Int64")})
    queries.to_csv("q.csv", index=False)
    with pytest.warns(UserWarning, match="'Red' as 'red'|'red' as 'Red'"):
        model = KNNClassifier(1).fit(frame, labels)
    model.save("m.npz")
    knn("train d.csv --k 1")
    expected = knn("predict q.csv").lines
    assert expected == ["B", "A", "B"] == knn("predict q.csv -m m.npz").lines
    assert expected == model.predict(queries).tolist() == KNNClassifier.load("model.npz").predict(queries).tolist()
    assert expected == model.predict(pa.Table.from_pandas(queries)).tolist()


def test_changing_the_array_or_the_settings_after_fit():
    rows = np.array([[0.0], [1], [9]])
    model = KNNClassifier(1).fit(rows, ["A", "A", "B"])
    rows[:] = 0
    assert model.predict([[8]]).tolist() == ["B"]
    assert pickle.loads(pickle.dumps(model.set_params(k=3))).predict([[8]]).tolist() == ["A"]
    assert repr(model.set_params(metric="manhattan")) == "KNNClassifier(k=3, metric='manhattan')"


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda: KNNClassifier().predict(X), "fit"),
        (lambda: KNNClassifier(0).fit(X, y), "k must"),
        (lambda: KNNClassifier(301).fit(X, y), "only 300"),
        (lambda: KNNClassifier().fit(X, y[1:]), "299"),
        (lambda: KNNClassifier().fit(X[0], y), "shape"),
        (lambda: KNNClassifier().fit(X, y).predict(X[:, 1:]), "expecting 4"),
        (lambda: KNNClassifier().fit(X, y).predict([[1, 2, np.inf, 4]]), r"X\[0, 2\]"),
        (lambda: KNNClassifier(1).fit([[1], [2]], ["A", None]), "missing"),
        (lambda: KNNClassifier(1).fit([[1], [2]], [1, np.nan]), "missing"),
        (lambda: KNNRegressor(1).fit([[1], [2]], ["A", "B"]), "numbers"),
        (lambda: KNNClassifier(1).fit([[1], [2]], ["A", np.nan]), "missing"),
        (lambda: KNNClassifier(1).fit([[1], [2]], pl.Series(["A", None])), "missing"),
        (lambda: KNNClassifier(1).fit([[1], [2]], pl.Series(["A", None], dtype=pl.Categorical)), "missing"),
        (lambda: KNNClassifier(1).fit([[1], [2]], pa.chunked_array([["A", None]]).dictionary_encode()), "missing"),
        (lambda: KNNClassifier(1).fit([[1], [2]], pd.array([True, None])), "missing"),
        (lambda: KNNClassifier(1).fit([[1], [2]], [0.5, 2]), "continuous"),
        (lambda: KNNClassifier().fit(X, y).score(X, X[:, 0]), "continuous"),
        (lambda: KNNClassifier().fit(X, y).score(X, y, sample_weight=-y), "sample_weight"),
        (lambda: KNNClassifier(ignore=4).fit(X, y), "ignore: X has no column 4"),
        (lambda: KNNClassifier(use="a").fit(X, y), "use: .* no names"),
        (lambda: KNNClassifier(spellings="both").fit(X, y), "spellings must"),
        (lambda: KNNClassifier(feature_weights=[1, 2]).fit(X, y), "each of the 4"),
        (lambda: KNNClassifier(feature_weights={0: np.nan}).fit(X, y), "feature_weights must"),
        (lambda: KNNClassifier().tune(X, y, groups=[1]), "groups has 1"),
    ],
)
def test_bad_input_is_a_value_error(call, pattern):
    with pytest.raises(ValueError, match=pattern):
        call()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator_class", [KNNClassifier, KNNRegressor])
def test_sklearn_estimator_checks(estimator_class):
    check_estimator(estimator_class())


def test_not_fitted_error_stays_a_sklearn_error_after_pickling():
    with pytest.raises(exceptions.NotFittedError) as error_info:
        KNNRegressor().predict(X)
    assert isinstance(pickle.loads(pickle.dumps(error_info.value)), exceptions.NotFittedError)


def test_scores_match_sklearn():
    weights = np.arange(300) % 4
    model = KNNClassifier(9).fit(X, y)
    assert model.score(X, y, weights) == pytest.approx(
        metrics.accuracy_score(y, model.predict(X), sample_weight=weights)
    )
    for training_target, y_true in ((X[:, 0], X[:, 0]), (X[:, 0], np.ones(300)), (np.ones(300), np.ones(300))):
        model = KNNRegressor(4).fit(X, training_target)
        for sample_weight in (None, weights):
            expected = metrics.r2_score(y_true, model.predict(X), sample_weight=sample_weight)
            assert model.score(X, y_true, sample_weight=sample_weight) == pytest.approx(expected)


@pytest.mark.parametrize("training_target", [bool, int, float])
def test_true_is_one(training_target):
    model = KNNClassifier(1).fit(X, y.astype(training_target))
    assert [model.score(X, y.astype(dtype)) for dtype in (bool, int, float)] == [1, 1, 1]


def test_every_column_option_is_a_parameter():
    options = {field.name for field in fields(ColumnOptions)} - {
        "label",
        "group",
        "feature_options",
        "id",
        "show",
        "saved_display_columns",
        "time",
        "is_duplicate_search",
        "titles",
        "on_continuous_label",
    } | FEATURE_TYPES_BY_OPTION.keys()
    assert options <= KNNClassifier().get_params().keys()


def test_a_column_is_a_name_or_a_position_from_zero():
    frame = pd.DataFrame(X, columns=["a,b", "3", "c", "d"])
    expected = KNNClassifier().fit(X[:, 2:], y).predict(X[:, 2:]).tolist()
    for table, ignore in ((X, [0, 1]), (X, range(-4, -2)), (frame, ["a,b", "3"]), (frame, np.array([0, 1]))):
        model = KNNClassifier(ignore=ignore).fit(table, y)
        assert model.predict(table).tolist() == model.predict(X).tolist() == expected
        assert model.feature_weights_.tolist() == [0, 0, 1, 1]
    assert model.feature_names_in_.tolist() == list(frame)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.filterwarnings("ignore:X. .* missing cell")
def test_categories_and_markers_in_an_array():
    assert KNNClassifier(1, categorical=0).fit([[1], [2], [9]], [0, 1, 2]).kneighbors([[1]], 3)[0].tolist() == [
        [0, 1, 1]
    ]
    marked = np.where(X > 1.5, -999, X)
    for missing, columns in ((-999, [0, 1, 2, 3]), ({1: -999}, [1]), ({0: ["-999"], 2: -999.0}, [0, 2])):
        clean = np.where((marked == -999) & np.isin(range(4), columns), np.nan, marked)
        with warnings.catch_warnings(action="ignore"):
            actual = KNNClassifier(missing=missing).fit(marked, y).kneighbors(marked)
            np.testing.assert_array_equal(actual, KNNClassifier().fit(clean, y).kneighbors(clean))


def test_feature_weights_align_with_the_columns_and_survive_a_clone():
    frame = pd.DataFrame({"kind": np.where(X[:, 0] > 0, "p", "q"), "id": range(300), "a": X[:, 1], "b": X[:, 2]})
    tuned = KNNRegressor(ignore="id").tune(frame, np.sin(2 * frame.b))
    assert tuned.feature_names_in_[tuned.feature_weights_.argmax()] == "b"
    tuned.save("m.npz")
    for model in (tuned, KNNRegressor.load("m.npz").set_params(ignore="id")):
        np.testing.assert_array_equal(clone(model).fit(frame, np.sin(2 * frame.b)).predict(frame), tuned.predict(frame))
    tuned.set_params(feature_weights={"kind": 0, "b": 0})
    assert tuned.kneighbors(frame.assign(b=0), 1)[1].ravel().tolist() == list(range(300))
    assert tuned.feature_weights_.tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_every_type_of_frame_and_series(create_frame):
    columns = {"n": X[:, 0].tolist(), "c": np.where(X[:, 1] > 0, "p", "q").tolist()}
    labels = create_frame({"kind": np.where(y, "yes", "no").tolist(), "size": X[:, 2].tolist()})
    for estimator_class, name in ((KNNClassifier, "kind"), (KNNRegressor, "size")):
        expected = estimator_class().fit(pd.DataFrame(columns), np.asarray(labels[name])).predict(pd.DataFrame(columns))
        model = estimator_class(categorical="c").fit(create_frame(columns), labels[name])
        assert model.predict(create_frame(dict(reversed(columns.items())))).tolist() == expected.tolist()
        assert model.feature_names_in_.tolist() == ["n", "c"]
        assert model.score(create_frame(columns), labels[name]) > 0


def test_warnings_point_at_the_caller():
    model = KNNClassifier(1).fit(pd.DataFrame({"sky": ["sun", "rain"] * 3}), [0, 1] * 3)
    snow = pd.DataFrame({"sky": ["--use snow"]})
    with pytest.warns(UserWarning, match="never saw '--use snow' in column 'sky'") as records:
        model.predict(snow)
        model.predict_proba(snow)
        model.score(snow, [0])
        model.kneighbors(snow)
    assert [record.filename for record in records] == [__file__] * 4
    with pytest.warns(UserWarning, match="X, row 1: 500 is far outside the training range of column 2,"):
        KNNClassifier().fit(X, y).predict([[0, 0, 0, 0], [0, 0, 500, 0]])


@pytest.mark.parametrize("has_names", [False, True])
@pytest.mark.parametrize("marker", ["oops", "it's --use", "a=b", -999])
def test_missing_marker_hint_is_valid_python(marker, has_names):
    rows = X.astype(object if isinstance(marker, str) else float)
    rows[5, 2] = marker
    table = pd.DataFrame(rows, columns=["a", "b", "c d", "e"]) if has_names else rows
    with warnings.catch_warnings(action="error"), pytest.raises((ValueError, UserWarning)) as error_info:
        KNNClassifier().fit(table, y)
    argument = re.search(r"missing=(\[.*?\]|\{.*?\})", str(error_info.value))[0]
    with pytest.warns(UserWarning, match="1 missing cell"):
        eval(f"KNNClassifier({argument})").fit(table, y)


def test_invalid_rows_are_numbered_from_zero():
    rows = X.astype(object)
    rows[[5, 9], 2] = "oops"
    for call in (lambda: KNNClassifier().fit(rows, y), lambda: KNNClassifier().fit(X, y).predict(rows)):
        with pytest.raises(ValueError, match=r"^X, row 5: column 2 .* 2 rows are bad \(rows 5, 9\)\.$"):
            call()


def test_pandas_index_in_arrow_table_is_not_a_feature():
    table = pa.Table.from_pandas(pd.DataFrame(X, columns=list("abcd"), index=X[:, 0]))
    assert KNNClassifier(ignore=-1).fit(table, y).feature_weights_.tolist() == [1, 1, 1, 0]


def test_load_error_names_no_command(write):
    with pytest.raises(ValueError, match=r"^--force\.npz is not a knn model\. Make one with fit and save\.$"):
        KNNClassifier.load(write("--force.npz", "text"))


def test_blas_thread_limit_is_restored():
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def run_interrupted_search():
        with pytest.raises(KeyboardInterrupt), limit_blas_threads():
            started.set()
            first_ended.wait()
            raise KeyboardInterrupt

    started = threading.Event()
    first_ended = threading.Event()
    with threadpool_limits(2, "blas"):
        before = get_thread_counts()
        second = threading.Thread(target=run_interrupted_search)
        with limit_blas_threads():
            second.start()
            started.wait()
        first_ended.set()
        second.join()
        assert get_thread_counts() == before
