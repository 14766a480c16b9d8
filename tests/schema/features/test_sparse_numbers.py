"""Sparse and dense storage of the same table give the same results."""

import pickle
import tracemalloc
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from knn_cli import KNNClassifier, KNNRegressor
from knn_cli.errors import DataError
from knn_cli.io import sparse_cells

pytestmark = pytest.mark.filterwarnings("ignore:.*far outside")

MAX_COLUMN_COUNT = 1 << 24
METRICS_AND_SCALES = list(product(("euclidean", "cosine"), ("minmax", "zscore", "none")))


@pytest.fixture
def force_sparse(monkeypatch):
    """Return a function that makes all later tables use sparse storage, however small they are."""

    def disable_thresholds():
        monkeypatch.setattr(sparse_cells, "MIN_SPARSE_CELLS", 0)
        monkeypatch.setattr(sparse_cells, "MIN_CELLS_PER_NONZERO", 0)

    return disable_thresholds


def make_data(seed=0, signed=True):
    """Return `(X, y, queries)`, with 60 training rows, 30 queries and 700 columns that cover the edge cases."""
    rng = np.random.default_rng(seed)
    min_value = -9 if signed else 0
    X = rng.integers(min_value, 10, (90, 700)) / 4 * (rng.random((90, 700)) < 0.02)
    X[:, 1] = 50 + rng.integers(9, size=90)  # never zero
    X[:, -1] = rng.random(90) < 0.8  # a nonzero median
    X[:60, 0] = 7  # constant in training only
    X[60:, 0] = rng.integers(9, size=30)
    X[:60, 2:9] = 0  # unused in training
    X[60:70, 2:5] = 1.5
    X[[3, 61], -1] = X[[4, 62], 1] = X[[5, 63], 20] = X[64, 6] = np.nan
    X[7] = X[8]  # duplicate training rows
    X[65] = 0  # an all-zero query
    X[66] = X[9]  # a query equal to a training row
    return X[:60], rng.integers(3, size=60), X[60:]


def pad_columns(X, column_count=200_000):
    X = sparse.csr_array(X)
    return sparse.csr_array((X.data, X.indices, X.indptr), (X.shape[0], column_count))


def write_libsvm(path, X, y):
    rows = []
    for row, label in zip(X, y):
        pairs = [f"{index + 1}:{row[index]}" for index in np.flatnonzero(row)]
        rows.append(" ".join([str(label), *pairs]))
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("\n".join(rows) + "\n")


@pytest.mark.parametrize(
    ("metric", "scale"), [*METRICS_AND_SCALES, ("manhattan", None), ("pearson", None), ("chebyshev", None)]
)
@pytest.mark.parametrize("signed", [False, True])
def test_distances_match_dense_table(force_sparse, metric, scale, signed):
    X, y, queries = make_data(signed=signed)
    dense_model = KNNRegressor(metric=metric, scale=scale).fit(X, y)
    force_sparse()
    model = KNNRegressor(metric=metric, scale=scale).fit(sparse.csr_array(X), y)
    preserves_origin = scale == "none" or (scale == "minmax" and not signed)
    supports_sparse = metric == "euclidean" or (metric == "cosine" and preserves_origin)
    assert bool(model.model_.dataset.sparse) == supports_sparse
    for query_matrix in (queries, sparse.coo_matrix(queries), None):
        np.testing.assert_allclose(
            model.kneighbors(query_matrix, 59)[0], dense_model.kneighbors(query_matrix, 59)[0], 1e-9, 1e-12
        )
    np.testing.assert_allclose(model.predict(queries), dense_model.predict(queries))


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32, np.longdouble])
@pytest.mark.filterwarnings("ignore:Constructing a DIA")
def test_every_sparse_format_and_dtype_matches_dense_table(force_sparse, sparse_format, dtype):
    X = (np.random.default_rng(0).integers(40, size=(20, 30)) // 37 * np.arange(30)).astype(dtype)
    expected = KNNRegressor().fit(X, np.arange(20)).kneighbors(X)[0]
    force_sparse()
    for matrix in (sparse.csr_array(X).asformat(sparse_format), sparse.csr_matrix(X).asformat(sparse_format)):
        np.testing.assert_allclose(KNNRegressor().fit(matrix, np.arange(20)).kneighbors(matrix)[0], expected)


def test_non_canonical_matrix_is_canonicalized_in_a_copy():
    X = sparse.csr_array(
        ([1.0, 0.0, 2.0, 3.0, 4.0], [MAX_COLUMN_COUNT - 1, 5, 2, 2, 7], [0, 4, 5]), (2, MAX_COLUMN_COUNT)
    )
    original_bytes = pickle.dumps(X)
    model = KNNClassifier(k=1, scale="none").fit(X, ["a", "b"])
    np.testing.assert_allclose(model.kneighbors(X, 2)[0], [[0, 42**0.5]] * 2)
    assert pickle.dumps(X) == original_bytes
    X.data[:] = 9
    assert model.kneighbors()[0][0, 0] == pytest.approx(42**0.5)


def test_memory_is_independent_of_column_count():
    X, y, queries = make_data()
    KNNClassifier().fit(pad_columns(X), y).predict(pad_columns(queries))
    tracemalloc.start()
    model = KNNClassifier().fit(pad_columns(X, MAX_COLUMN_COUNT), y)
    model.predict(pad_columns(queries, MAX_COLUMN_COUNT))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < MAX_COLUMN_COUNT
    assert model.n_features_in_ == len(model.feature_weights_) == MAX_COLUMN_COUNT
    assert not hasattr(model, "feature_names_in_")


@pytest.mark.parametrize(
    ("parameters", "expected_text"),
    [
        ({"metric": "manhattan"}, "manhattan"),
        ({"metric": "cosine", "scale": "zscore"}, "cosine metric with zscore"),
        ({"feature_weights": {0: 2}}, "feature_weights"),
        ({"ignore": 0}, "dense"),
    ],
)
def test_densification_error_names_the_parameter(parameters, expected_text):
    with pytest.raises(DataError, match=expected_text):
        KNNClassifier(**parameters).fit(sparse.eye_array(50_000, MAX_COLUMN_COUNT, format="csr"), np.arange(50_000) % 2)


def test_invalid_matrices_are_rejected():
    X, y, _ = make_data()
    model = KNNClassifier().fit(pad_columns(X), y)
    with pytest.raises(DataError, match="limit is 16,777,216"):
        KNNClassifier().fit(pad_columns(X, MAX_COLUMN_COUNT + 1), y)
    with pytest.raises(DataError, match="expecting 200000"):
        model.predict(X)
    with pytest.raises(DataError, match="Complex"):
        model.predict(pad_columns(X) * 1j)
    X[2, 30] = np.inf
    with pytest.raises(DataError, match=r"X\[2, 30\] is inf"):
        model.predict(pad_columns(X))


def test_set_params_after_load_matches_dense_table(force_sparse):
    X, y, queries = make_data()
    changes = {"metric": "manhattan", "feature_weights": np.arange(700) % 3}
    expected = KNNClassifier(**changes).fit(X, y).kneighbors(queries)[0]
    force_sparse()
    KNNClassifier().fit(sparse.csr_array(X), y).save("m.npz")
    model = KNNClassifier.load("m.npz")
    assert model.get_params() == KNNClassifier(3, "euclidean", weights="uniform").get_params()
    np.testing.assert_allclose(model.set_params(**changes).kneighbors(queries)[0], expected)


def test_should_stay_sparse_thresholds():
    assert not sparse_cells.should_stay_sparse(100, 100_000, 100)
    assert sparse_cells.should_stay_sparse(2, 100_001, 100)
    assert sparse_cells.should_stay_sparse(101, 100_000, 100)
    assert not sparse_cells.should_stay_sparse(20_000, 1000, 1_000_000)


@pytest.mark.parametrize(
    "options", ["", "--scale zscore", "--metric cosine", "--metric manhattan", "--ignore 2", "--missing 1.5"]
)
def test_command_outputs_match_dense_table(knn, force_sparse, options):
    X, y, queries = make_data()
    write_libsvm("d.svm", X, y)
    write_libsvm("parts/a.svm", X[:9, :-1], y[:9])
    write_libsvm("parts/b.svm", X[9:], y[9:])
    write_libsvm("q.svm", np.c_[queries, np.ones(30)], y[:30])
    np.savetxt("q.csv", queries, delimiter=",")
    np.savetxt("named.csv", queries, delimiter=",", header=",".join(map(str, range(1, 701))), comments="")

    def collect_outputs():
        assert knn(f"train d.svm -o m.npz --force {options}").status == 0
        commands = [
            "predict q.svm -m d.svm",
            "predict q.svm -m m.npz",
            "predict q.csv -m m.npz",
            "predict q.svm -m parts",
        ]
        commands += ["predict named.csv -m m.npz", "predict q.svm -m m.npz --keep 2"]
        outputs = [knn(f"{command} --proba --weights distance {options}").lines for command in commands]
        outputs.append(knn("predict q.svm -m m.npz --proba --metric chebyshev").lines)
        evaluations = ["evaluate d.svm --test q.svm", "evaluate d.svm"]
        return outputs + [knn(f"{command} --json {options}").json["accuracy"] for command in evaluations]

    expected = collect_outputs()
    force_sparse()
    assert collect_outputs() == expected
    assert "columns after 700 are not in training" in knn("predict q.svm -m m.npz").err


@pytest.fixture
def wide_file(write):
    rows = (f"{'ab'[index % 2]} {1 + index % 2}:2 {10 + index}:0.5 900000:{index % 3}\n" for index in range(40))
    return write("d.svm", "".join(rows))


def test_reports_display_index_value_pairs(knn, wide_file):
    assert knn("evaluate d.svm --folds 4 --scale none --json").json["accuracy"] == 1
    assert knn("evaluate d.svm --json").json["kinds"] == {"values": "sparse"}
    assert "2:2 11:0.5 900000:1" in knn("predict -m d.svm --explain --row", "2:2 11:0.5 900000:1").out
    assert "900000:" in knn("inspect d.svm").out
    assert knn("predict d.svm -m d.svm --scale none --keep values").lines[1] == "1:2 10:0.5 900000:0\ta"
    assert knn("predict -m d.svm --row 1:x").has_error("1:x", "pairs")


@pytest.mark.parametrize("command", ["tune d.svm -o m.npz", "train d.svm --condense -o m.npz"])
def test_tuned_and_condensed_models_predict(knn, wide_file, command):
    assert knn(f"{command} --scale none").status == 0
    assert knn("predict -m m.npz --row 2:2 --row 1:2").lines == ["b", "a"]


def test_constant_table_is_accepted(knn, write):
    assert knn("inspect --k 1", write("d.svm", "a 300000:2\nb 300000:2\n")).status == 0
    for scale in ("none", "minmax"):
        model = KNNRegressor(k=1, scale=scale).fit(sparse.csr_array((2, MAX_COLUMN_COUNT)), [1, 3])
        assert model.predict(sparse.eye_array(1, MAX_COLUMN_COUNT)).tolist() == [2]


def test_append_adds_new_columns(knn, write, wide_file):
    knn("train d.svm -o m.npz --k 1 --scale none")
    assert knn("train --append -o m.npz", write("more.svm", "c 2000000:9\nd 2000001:9\n")).status == 0
    assert knn("predict -m m.npz --row 2000001:9 --row 2000000:9 --row 1:2").lines == ["d", "c", "a"]


@pytest.mark.parametrize(
    ("row", "expected_text"),
    [("a 2:x", "LIBSVM"), ("a 2:1 2:3", "twice"), ("a 5:inf", "column 5"), ("a 16777217:1", "limits")],
)
def test_invalid_row_is_reported_or_skipped(knn, write, wide_file, row, expected_text):
    write("bad.svm", f"{wide_file.read_text()}{row}\nb 2:2\n")
    for command in ("evaluate bad.svm", "predict bad.svm -m d.svm", "evaluate d.svm --test bad.svm"):
        assert knn(command).has_error("line 41", expected_text)
    assert knn("predict bad.svm -m bad.svm --skip-bad-rows --scale none").lines[-2:] == ["", "b"]


@pytest.mark.parametrize(
    ("option", "expected_text"), [("--metric manhattan", "manhattan"), ("--ignore 3", "name a column")]
)
def test_option_that_requires_dense_table_is_an_error(knn, wide_file, option, expected_text):
    assert knn(f"evaluate d.svm {option}").has_error(expected_text, "dense")
