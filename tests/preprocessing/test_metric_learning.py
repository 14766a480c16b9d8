"""The learned metric: its gradient, accuracy, determinism and use in each command."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import random_array

from knn_cli import KNNClassifier, KNNRegressor
from knn_cli.preprocessing.metric_learning import network
from knn_cli.preprocessing.metric_learning.inputs import InputBatch

LEARNED_OPTION = "--metric learned"


def make_ring_table(row_count, seed=0):
    """The label depends on two columns together, and on a colour. The other columns are noise."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, 10)).round(3)).add_prefix("x")
    table["colour"] = rng.choice(["red", "green", "blue"], row_count)
    table["kind"] = np.where((np.hypot(table.x0, table.x1) > 1.2) ^ (table.colour == "red"), "out", "in")
    return table


@pytest.mark.parametrize("is_regression", [False, True])
def test_gradient_matches_finite_differences(is_regression):
    rng = np.random.default_rng(0)
    row_count = 12
    anchor_count = 7
    feature_indices = np.array([0, 0, 1, 2, 2])
    shapes = (3,), (5, 4 + 3), (4,), (4, 3), (6, 3)
    model = network.Network(*(rng.normal(size=shape) / 2 for shape in shapes))
    dense = rng.normal(size=(row_count, 5))
    inputs = InputBatch(dense, random_array((row_count, 6), density=0.5, format="csr", random_state=rng))
    target = rng.normal(size=row_count) if is_regression else np.arange(row_count) % 3
    dropout_mask = (rng.random((row_count, 4)) > 0.2) / 0.8

    def compute_loss():
        coordinates, _ = model.embed_inputs(inputs, feature_indices, dropout_mask)
        total = 0
        for anchor_index in range(anchor_count):
            is_other = np.arange(row_count) != anchor_index
            squares = ((coordinates[is_other] - coordinates[anchor_index]) ** 2).sum(axis=1)
            probabilities = np.exp(-np.sqrt(squares + network.DISTANCE_SMOOTHING))
            probabilities /= probabilities.sum()
            if is_regression:
                error = abs(probabilities @ target[is_other] - target[anchor_index])
                delta = network.HUBER_DELTA
                total += error**2 if error < delta else delta * (2 * error - delta)
            else:
                total -= np.log(probabilities @ (target[is_other] == target[anchor_index]) + network.MIN_PROBABILITY)
        return total / anchor_count

    gradients = model.compute_gradient(inputs, target, anchor_count, feature_indices, dropout_mask)
    for parameters, gradient in zip(model, gradients):
        for index in np.ndindex(parameters.shape):
            original_value = parameters[index]
            parameters[index] = original_value + 1e-6
            upper_loss = compute_loss()
            parameters[index] = original_value - 1e-6
            lower_loss = compute_loss()
            parameters[index] = original_value
            assert gradient[index] == pytest.approx((upper_loss - lower_loss) / 2e-6, abs=1e-6)


def test_learned_metric_beats_euclidean_and_ranks_the_relevant_columns():
    data = make_ring_table(1200)
    test_data = make_ring_table(500, 1)
    plain = KNNClassifier(metric="euclidean").fit(data.iloc[:, :-1], data.kind)
    learned = KNNClassifier(metric="learned").fit(data.iloc[:, :-1], data.kind)
    assert (
        plain.score(test_data.iloc[:, :-1], test_data.kind)
        < 0.8
        < 0.9
        < learned.score(test_data.iloc[:, :-1], test_data.kind)
    )
    assert set(np.argsort(learned.feature_weights_)[-3:]) == {0, 1, 10}


def test_regression_works_at_any_magnitude():
    data = make_ring_table(600)
    for magnitude in (1e-200, 1e250):
        X = data.iloc[:, :10] * magnitude
        y = data.x0 * data.x1 * magnitude
        y_pred = KNNRegressor(metric="learned").fit(X[:450], y[:450]).predict(X[450:])
        assert np.corrcoef(y_pred / magnitude, y[450:] / magnitude)[0, 1] > 0.85


def test_embedding_is_independent_of_row_order_batch_and_thread_count():
    data = make_ring_table(300)
    queries = make_ring_table(40, 1).iloc[:, :-1]
    data.loc[::7, "x3"] = np.nan

    def fit_classifier(table, threads, seed):
        return KNNClassifier(metric="learned", threads=threads, seed=seed).fit(table.iloc[:, :-1], table.kind)

    model = fit_classifier(data, threads=1, seed=0)
    reordered_model = fit_classifier(data[::-1], threads=2, seed=0)
    reseeded_model = fit_classifier(data, threads=1, seed=1)
    distances = model.kneighbors(queries)[0]
    assert (distances == reordered_model.kneighbors(queries)[0]).all()
    assert (distances != reseeded_model.kneighbors(queries)[0]).any()
    assert (distances == np.vstack([model.kneighbors(queries[index : index + 1])[0] for index in range(40)])).all()
    assert all(model.kneighbors(data.iloc[index : index + 1, :-1], 1)[0] == 0 for index in range(10))


def test_learned_metric_sets_default_k_and_weights(knn):
    make_ring_table(60).to_csv("d.csv", index=False)
    default_report = knn(f"evaluate d.csv {LEARNED_OPTION} --json").json
    explicit_report = knn(f"evaluate d.csv {LEARNED_OPTION} --json --k 3 --weights uniform").json
    assert (default_report["method"], default_report["settings"]["k"], default_report["settings"]["weights"]) == (
        "folds",
        20,
        "exponential",
    )
    assert (explicit_report["settings"]["k"], explicit_report["settings"]["weights"]) == (3, "uniform")


@pytest.mark.parametrize(
    "command", [f"evaluate d.csv {LEARNED_OPTION}", "evaluate model.npz", "evaluate d.csv -m model.npz", "tune d.csv"]
)
def test_random_labels_score_as_chance(knn, command):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((400, 20))).add_prefix("x")
    table.assign(kind=rng.choice(list("ab"), 400)).to_csv("d.csv", index=False)
    assert knn(f"train d.csv {LEARNED_OPTION}").status == 0
    assert 0.42 < knn(f"{command} --json").json["accuracy"] < 0.58


def test_appending_keeps_the_embedding_until_it_is_refitted(knn):
    phrases = ["the parcel is late and lost again", "please refund the charge on my card"]
    notes = [f"{phrases[index % 2]} n{index}" for index in range(120)]
    table = make_ring_table(120).assign(note=notes)[["note", "x0", "x1", "colour", "kind"]]
    table.to_csv("d.csv", index=False)
    table[:30].assign(note="wholly other words than were ever seen", x0=9).to_csv("more.csv", index=False)
    table[:5].to_csv("q.csv", index=False)

    def get_second_distances():
        return [json.loads(line)["neighbours"][1]["distance"] for line in knn("predict q.csv --explain --json").lines]

    assert knn(f"train d.csv {LEARNED_OPTION} --k 3").status == 0
    original_distances = get_second_distances()
    assert "new terms do not count" in knn("train more.csv --append").out
    assert get_second_distances() == original_distances
    assert knn(f"train model.npz -o model.npz {LEARNED_OPTION}").status == 0
    assert get_second_distances() != original_distances
    assert knn("inspect --json").json["rows"] == 150


def test_tune_selects_the_learned_metric_only_if_allowed_and_better(knn):
    table = make_ring_table(1000)
    table["x0"] += table.x2
    table["x2"] = table.x0 - 2 * table.x2
    table.to_csv("d.csv", index=False)
    tuned = knn("tune d.csv --json -o m.npz").json
    assert tuned["settings"]["metric"] == "learned"
    assert tuned["feature_weights"]["x1"] > 3 * tuned["feature_weights"]["x7"]
    assert knn("inspect m.npz --json").json["columns"]["x1"]["importance"] == tuned["feature_weights"]["x1"]
    for option in ("--quick", "--scale zscore", "--no-feature-weights"):
        assert knn(f"tune d.csv --json {option}").json["settings"]["metric"] != "learned"


def test_memorised_label_noise_is_still_reported(knn):
    rng = np.random.default_rng(0)
    class_codes = np.arange(400) % 2
    topics = ["late lost parcel", "refund card charge"]
    notes = [f"{topics[code]} " + " ".join(f"w{number}" for number in rng.integers(0, 600, 5)) for code in class_codes]
    is_mislabelled = np.arange(400) < 20
    labels = np.array(["a", "b"])[class_codes ^ is_mislabelled]
    pd.DataFrame({"note": notes, "kind": labels}).to_csv("d.csv", index=False)
    suspect_rows = knn(f"inspect d.csv {LEARNED_OPTION} --json").json["doubtful"][:20]
    assert sum(row["line"] < 22 for row in suspect_rows) >= 18


def test_other_commands_support_or_reject_the_learned_metric(knn, tmp_path):
    make_ring_table(150).to_csv("d.csv", index=False)
    assert knn(f"train d.csv {LEARNED_OPTION} --condense").status == 0
    assert "Decided by" in knn("predict --explain --row", "0," * 10 + "red").out
    assert knn("plot -o p.svg").status == 0
    assert "learned space" in (tmp_path / "p.svg").read_text()
    assert knn(f"neighbours d.csv {LEARNED_OPTION} --of 2 --json").json["neighbours"][0]["distance"] > 0
    assert knn(f"train d.csv {LEARNED_OPTION} --no-label -o n.npz").has_error("needs a label", status=2)
    assert knn("impute d.csv -m model.npz").has_error("leak")


def test_saved_embeddings_give_the_same_neighbours_and_follow_an_append(knn, monkeypatch):
    monkeypatch.setattr("knn_cli.model.serialization.MIN_ROWS_TO_STORE_EMBEDDINGS", 100)
    make_ring_table(150).to_csv("a.csv", index=False)
    make_ring_table(40, 1).to_csv("b.csv", index=False)
    for command, row_count in ((f"train a.csv {LEARNED_OPTION}", 150), ("train b.csv --append", 190)):
        assert knn(command).status == 0
        with np.load("model.npz") as archive:
            arrays = dict(archive)
        embeddings = arrays.pop("places")
        assert len(embeddings) == row_count
        np.savez("without.npz", **arrays)
        np.savez("mismatched.npz", **arrays, places=embeddings[::-1])
        np.savez("damaged.npz", **arrays, places=embeddings * np.nan)
        predict_command = "predict b.csv --json --explain -m"
        assert (
            knn(predict_command, "model.npz").lines
            == knn(predict_command, "without.npz").lines
            == knn(predict_command, "mismatched.npz").lines
        )
        assert knn(predict_command, "damaged.npz").has_error("damaged")
        model = KNNClassifier.load("model.npz").model_
        assert model.embedding.cached_embeddings[0] is model.dataset
