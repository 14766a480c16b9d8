"""Balanced votes and thresholds match the reference implementation in every command that votes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.metrics import average_precision_score, brier_score_loss, f1_score, recall_score

from knn_cli import KNNClassifier
from knn_cli.errors import KnnError
from knn_cli.utils.parallel import ExecutionContext
from tests.random_tables import fit_estimator, load_queries, make_random_table, predict_leave_one_out
from tests.reference import ReferenceModel

SMALL_TABLE = "x,label\n" + "".join(f"{x},no\n" for x in range(8)) + "8,a=b\n20,a=b\n"


def make_imbalanced_data(row_count, seed=0, signal=1.5, positive_fraction=0.1):
    """Return X and a binary y. The positive class is shifted by `signal` along the first column."""
    rng = np.random.default_rng(seed)
    y = (rng.random(row_count) < positive_fraction).astype(int)
    return rng.normal(size=(row_count, 2)) + signal * y[:, None] * [1, 0], y


def write_csv(name, X, y):
    pd.DataFrame(X).add_prefix("x").assign(label=np.where(y, "yes", "no")).to_csv(name, index=False)


@pytest.mark.filterwarnings("ignore:X. .* missing cell")
@settings(max_examples=50)
@given(
    st.integers(0, 10**6),
    st.lists(st.sampled_from(["smooth", "grid", "bits", "gaps"]), min_size=1, max_size=3),
    st.sampled_from(["uniform", "distance", "exponential"]),
    st.booleans(),
    st.sampled_from([None, 0, 0.2, 1 / 3, 0.5, 0.75, 1]),
)
def test_votes_match_the_reference(seed, column_types, weights, balance, min_probability):
    train, labels, queries = make_random_table(seed, column_types, 30, 6)
    queries = queries[1:]
    ks = [1, 2, 3, 4, 7]
    threshold = None if min_probability is None else {labels[0]: min_probability}
    options = {"weights": weights, "balance": balance, "threshold": threshold}
    model = fit_estimator(train, labels, **options).model_
    dataset = load_queries(model, queries)
    for k, predictions in zip(ks, model.predict_for_each_k(dataset, ks, ExecutionContext(), with_probabilities=True)):
        reference = ReferenceModel(train.to_numpy(object).tolist(), labels.tolist(), k, **options)
        winners, votes = zip(*map(reference.predict_vote, queries.to_numpy(object).tolist()))
        estimator = fit_estimator(train, labels, k=k, **options)
        assert estimator.predict(queries).tolist() == estimator.classes_[predictions.values].tolist() == list(winners)
        expected = [list(vote.values()) for vote in votes]
        for probabilities in (estimator.predict_proba(queries), predictions.probabilities):
            np.testing.assert_allclose(probabilities, expected, atol=1e-7)
    leave_one_out_labels = estimator.classes_[predict_leave_one_out(estimator.model_).values]
    expected_labels = [reference.predict_vote(row, [index])[0] for index, row in enumerate(reference.rows)]
    assert leave_one_out_labels.tolist() == expected_labels


def test_balance_and_threshold_are_saved_and_can_be_disabled(knn, write):
    write("d.csv", SMALL_TABLE)
    assert "balanced classes, A=B wins from a share of 60%" in knn("train d.csv --balance --threshold A=B=0.6").out
    saved_settings = knn("evaluate model.npz --json").json["settings"]
    assert (saved_settings["balance"], saved_settings["threshold"]) == (True, {"A=B": 0.6})
    assert knn("predict --row 7").lines == ["a=b"]
    assert knn("predict --row 7 --no-balance").lines == ["no"]
    assert knn("predict --row 7 --threshold a=b=0.7").lines == ["no"]
    assert knn("evaluate model.npz --json --threshold none").json["settings"]["threshold"] is None
    assert "Vote: a=b 66.7%, no 33.3%; A=B wins" in knn("predict --row 7 --explain").out
    assert KNNClassifier.load("model.npz").threshold == {"a=b": 0.6}


def test_invalid_balance_and_threshold_are_rejected(knn, write):
    write("d.csv", SMALL_TABLE)
    for command in ("train", "evaluate", "tune", "inspect", "interactive"):
        assert knn(f"{command} d.csv --threshold maybe=0.3").has_error("'maybe'", "'a=b'", "'no'")
    for threshold in ("no", "no=2", "no=nan", "=0.3", "no=-1"):
        assert knn(f"train d.csv --threshold {threshold}").has_error("threshold", status=2)
    for option in ("--balance", "--threshold no=0.3"):
        for command in ("train d.csv --regress", "neighbours d.csv", "impute d.csv", "train d.csv --no-label"):
            assert knn(f"{command} {option}").has_error(option.split()[0], status=2)
    for parameters in (
        {"threshold": 0.3},
        {"threshold": {0: 0.3, 1: 0.3}},
        {"threshold": {2: 0.3}},
        {"balance": "yes"},
    ):
        with pytest.raises(KnnError):
            KNNClassifier(**parameters).fit(*make_imbalanced_data(50))


def test_an_excluded_label_does_not_bias_its_own_vote(knn):
    write_csv("d.csv", np.random.default_rng(0).random((2000, 2)), np.arange(2000) % 2)
    report = knn("evaluate d.csv --balance --k 2 --json").json
    scores = [report[name] for name in ("balanced_accuracy", "auc", "average_precision")]
    assert scores == pytest.approx([0.5] * 3, abs=0.04)


def test_tied_rows_do_not_bias_average_precision(knn):
    rng = np.random.default_rng(0)
    write_csv("d.csv", rng.integers(0, 2, (2000, 1)), rng.random(2000) < 0.3)
    assert knn("evaluate d.csv --json").json["average_precision"] == pytest.approx(0.3, abs=0.03)


def test_class_sizes_include_dropped_and_appended_rows(knn):
    X, y = make_imbalanced_data(600, signal=3)
    appended_X, appended_y = make_imbalanced_data(50, 1, positive_fraction=0.5)
    write_csv("d.csv", X, y)
    write_csv("more.csv", appended_X, appended_y)
    assert knn("train d.csv --balance --k 9 --condense").status == knn("train more.csv --append").status == 0
    model = KNNClassifier.load("model.npz").model_
    assert len(model) < 400
    assert model.task.class_sizes.tolist() == np.bincount([*y, *appended_y]).tolist()


@pytest.mark.parametrize("positive_fraction", [0.2, 0.8])
def test_probability_metrics_match_scikit_learn(knn, positive_fraction):
    X, y = make_imbalanced_data(300, positive_fraction=positive_fraction)
    test_X, test_y = make_imbalanced_data(200, 1, positive_fraction=positive_fraction)
    write_csv("d.csv", X, y)
    write_csv("t.csv", test_X, test_y)
    probabilities = KNNClassifier(k=7).fit(X, y).predict_proba(test_X).round(9)
    rare_class = int(positive_fraction < 0.5)
    report = knn("evaluate d.csv --test t.csv --k 7 --json").json
    assert report["average_precision"] == pytest.approx(
        average_precision_score(test_y == rare_class, probabilities[:, rare_class])
    )
    assert report["brier"] == pytest.approx(brier_score_loss(test_y, probabilities[:, 1]))
    recall = recall_score(test_y == rare_class, probabilities[:, rare_class] >= 0.5)
    table = knn("evaluate d.csv --test t.csv --k 7").out.partition("By threshold")[2]
    assert any(line.split()[::2] == ["0.5", f"{recall:.1%}"] for line in table.splitlines())


@pytest.mark.parametrize("label_type", [int, bool, str, float])
def test_tuned_threshold_recalls_the_rare_class_and_survives_cloning(label_type):
    X, y = make_imbalanced_data(500)
    test_X, test_y = make_imbalanced_data(2000, 1)
    tuned = KNNClassifier().tune(X, y.astype(label_type), score="balanced", quick=True, feature_weights=False)
    y_pred = tuned.predict(test_X)
    assert [(type(label), label) for label in tuned.threshold] == [(label_type, label_type(1))]
    assert recall_score(test_y, y_pred == label_type(1)) > 0.6
    assert (clone(tuned).fit(X, y.astype(label_type)).predict(test_X) == y_pred).all()


def test_tuning_improves_f1_and_keeps_fixed_settings():
    X, y = make_imbalanced_data(600, signal=1)
    test_X, test_y = make_imbalanced_data(3000, 1, signal=1)
    plain, tuned = (KNNClassifier().tune(X, y, score=score, quick=True) for score in ("accuracy", "f1"))
    assert f1_score(test_y, tuned.predict(test_X)) > f1_score(test_y, plain.predict(test_X)) + 0.1
    assert KNNClassifier(threshold={1: 0.4}).tune(X, y, score="f1", quick=True).threshold == {1: 0.4}
    unthresholded = KNNClassifier(threshold={}).tune(X, y, score="balanced", quick=True)
    assert (unthresholded.balance, unthresholded.threshold) == (True, {})


def test_tuning_scores_chance_on_random_labels_and_evaluate_repeats_it(knn):
    write_csv("d.csv", *make_imbalanced_data(500, signal=0, positive_fraction=0.3))
    tuned = knn("tune d.csv --score balanced --quick -o m.npz --json").json
    evaluation = knn("evaluate m.npz --json").json
    assert [tuned["balanced_accuracy"], evaluation["balanced_accuracy"]] == pytest.approx([0.5, 0.5], abs=0.07)
    assert evaluation["by_class"]["yes"]["recall"] > 0.2
