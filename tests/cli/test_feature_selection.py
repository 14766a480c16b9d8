"""`--features`, `--feature-weights` and `train --show`."""

import numpy as np
import pandas as pd
import pytest

from knn_cli import KNNClassifier

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((120, 3)).round(4), columns=["a", "b", "c"])
    frame.insert(0, "id", rng.permutation(120) + 1)
    frame["code"] = rng.choice(["01234", "00501", "90210"], 120)
    frame["title"] = [f"Title {index}" for index in range(120)]
    frame["kind"] = rng.choice(["no", "yes"], 120)
    frame[:100].to_csv("d.csv", index=False)
    frame[100:].to_csv("q.csv", index=False)
    return frame


def test_features_equals_ignoring_the_other_columns(knn, table):
    expected = knn("predict q.csv -m d.csv --ignore id,b,code,title --proba").lines
    knn("train d.csv --features a,c")
    assert knn("predict q.csv --proba").lines == expected
    assert knn("predict q.csv --proba --features c,a").lines == expected
    X = table.drop(columns="kind")
    predictions = KNNClassifier(features=["a", "c"]).fit(X[:100], table.kind[:100]).predict(X[100:])
    assert predictions.tolist() == knn("predict q.csv").lines


@pytest.mark.usefixtures("table")
def test_features_keeps_ignored_columns_and_inferred_types(knn):
    feature_types = knn("evaluate d.csv --features id,code,title --json").json["kinds"]
    assert feature_types == {"id": "number", "code": "category", "title": "text"}


def test_invalid_cell_outside_the_features_is_not_an_error(knn, table):
    table.astype(str).assign(b=["oops", *table.b[1:]]).to_csv("d.csv", index=False)
    assert knn("evaluate d.csv --features a --json").json["rows"] == 120


@pytest.mark.usefixtures("table")
@pytest.mark.parametrize(
    ("command", "fragment", "status"),
    [
        ("evaluate d.csv --features a --ignore a", "both", 1),
        ("evaluate d.csv --features a,kind", "label", 1),
        ("evaluate d.csv --features a --text title", "'title'", 1),
        ("evaluate model.npz --features a", "is a model", 2),
        ("train model.npz --show title -o other.npz", "is a model", 2),
        ("evaluate d.csv --feature-weights a", "NAME=W", 2),
        ("evaluate d.csv --feature-weights a=-1,b=2", "'a=-1'", 2),
        ("evaluate d.csv --feature-weights a=1,a=2", "two weights", 2),
        ("evaluate d.csv --feature-weights title=2", "not a feature", 2),
        ("evaluate d.csv --features a --feature-weights a=0", "positive", 2),
        ("tune d.csv --feature-weights a=2", "--feature-weights", 2),
    ],
)
def test_invalid_selection_is_an_error(knn, command, fragment, status):
    knn("train d.csv")
    assert knn(command).has_error(fragment, status=status)


def test_feature_weights_match_python_and_are_saved(knn, table):
    X = table[["a", "b", "c"]]
    estimator = KNNClassifier(feature_weights={"a": 5, "c": 0.2}).fit(X[:100], table.kind[:100])
    expected = estimator.predict(X[100:]).tolist()
    knn("train d.csv --features a,b,c")
    assert knn("predict q.csv").lines != expected
    assert knn("predict q.csv --feature-weights a=5 --feature-weights c=0.2").lines == expected
    knn("train d.csv --features a,b,c --feature-weights a=5,c=0.2")
    assert knn("predict q.csv").lines == expected
    knn("train q.csv --append")
    assert KNNClassifier.load("model.npz").feature_weights_.tolist() == [0, 5, 1, 0.2, 0, 0]


@pytest.mark.usefixtures("table")
def test_zero_weight_in_folds_equals_omitting_the_feature(knn):
    command = "evaluate d.csv --folds 3 --no-shuffle --json"
    weighted = knn(f"{command} --features a,b --feature-weights b=0").json
    assert weighted["confusion"] == knn(f"{command} --features a").json["confusion"]


def test_feature_weights_apply_to_impute(knn, write):
    write("d.csv", "a,b,v\n0.5,9.5,1.5\n9.5,0.5,7.5\n0.6,0.6,\n")
    assert knn("impute d.csv --k 1 --feature-weights b=0 --json").json["value"] == "1.5"
    assert knn("impute d.csv --k 1 --feature-weights a=0 --json").json["value"] == "7.5"


@pytest.mark.usefixtures("table")
@pytest.mark.parametrize("options", ["", "--no-label", "--metric learned"])
def test_shown_columns_survive_save_and_append(knn, options):
    assert knn(f"train d.csv --id id --features a,b --show title {options}").status == 0
    assert knn("train q.csv --append").status == 0
    lines = knn("neighbours model.npz q.csv --k 1 --show title").lines[1:]
    assert [line.split("\t")[-1] for line in lines] == [f"Title {index}" for index in range(100, 120)]
