"""On distinct rows with random labels, every evaluation method reports chance-level accuracy."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from knn_cli import KNNClassifier

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "released_models" / "format1"


def make_random_label_table(row_count, column_count=4, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((row_count, column_count)).round(5)).add_prefix("x")
    return table.assign(label=rng.permutation(["no", "yes"] * (row_count // 2)))


def write_csv(name, *tables):
    pd.concat(tables).to_csv(name, index=False)


def assert_chance_accuracy(result):
    for report in map(json.loads, result.lines):
        assert report["accuracy"] < 0.5 + 3 * 0.5 / report["rows"] ** 0.5


@pytest.mark.parametrize(
    ("commands", "steps"),
    [
        (["train d.csv --k 1"], None),
        (["train d.csv --condense"], ["condense"]),
        (["tune d.csv --k 1 --metric manhattan -o model.npz"], ["tune"]),
        (["tune d.csv --metric manhattan -o t.npz", "train t.npz --condense"], ["tune", "condense"]),
        (["train a.csv --k 1", "train b.csv --append"], None),
        (["train a.csv --condense", "train b.csv --append"], ["condense"]),
        (["tune a.csv --k 1 --metric manhattan -o model.npz", "train b.csv --append"], ["tune"]),
    ],
)
def test_training_rows_score_chance_by_every_method(knn, commands, steps):
    table = make_random_label_table(400)
    edited = table.copy()
    edited.loc[:5, "x0"] = 0.5
    write_csv("d.csv", table)
    write_csv("a.csv", table[:300])
    write_csv("b.csv", table[300:])
    write_csv("part.csv", table[:150])
    write_csv("edited.csv", edited, make_random_label_table(10, seed=1))
    for command in commands:
        assert knn(command).status == 0
    argument_lists = ["d.csv -m model.npz", "model.npz --test edited.csv", "part.csv -m model.npz"]
    argument_lists += ["d.csv -m model.npz --k 1,3 --weights distance"]
    if "condense" not in (steps or []):
        argument_lists += ["model.npz", "model.npz --folds 3", "model.npz --holdout 0.5 --k 1"]
    for arguments in argument_lists:
        result = knn(f"evaluate {arguments} --json")
        assert_chance_accuracy(result)
        report = json.loads(result.lines[0])
        assert report["method"] != "test"
        assert (report["shaping"] and report["shaping"]["steps"]) == steps


def test_tuning_and_condensing_report_chance_accuracy(knn):
    tuning_accuracies = []
    condensing_percentages = []
    for seed in range(4):
        write_csv("d.csv", make_random_label_table(120, 12, seed))
        report = knn("tune d.csv --metric manhattan -o t.npz --json").json
        tuning_accuracies.append(report["by_k"].get(str(report["settings"]["k"])))
        output = knn("train t.npz --condense").out
        condensing_percentages += re.search(r"([\d.]+)% before, ([\d.]+)% after", output).groups()
    assert np.mean(tuning_accuracies) < 0.56
    assert np.mean(list(map(float, condensing_percentages))) < 62


def test_tuning_is_repeated_in_each_fold(knn):
    write_csv("d.csv", make_random_label_table(120, 12))
    tuning_report = knn("tune d.csv --metric manhattan -o model.npz --json").json
    assert knn("evaluate model.npz --json").json["confusion"] == tuning_report["confusion"]
    assert "repeated in each fold" in knn("evaluate d.csv -m model.npz").out


def test_explicit_settings_override_tuned_settings(knn):
    write_csv("d.csv", make_random_label_table(100))
    knn("tune d.csv --no-feature-weights -o model.npz")
    options = "--k 2 --metric chebyshev --scale minmax --weights uniform --folds 4 --json"
    assert knn(f"evaluate model.npz {options}").json["confusion"] == knn(f"evaluate d.csv {options}").json["confusion"]


def test_python_records_its_tuning(knn):
    table = make_random_label_table(60)
    KNNClassifier().tune(table.drop(columns="label"), table.label, k=np.int64(3), metric="manhattan").save("m.npz")
    assert knn("evaluate m.npz --json").json["shaping"] == {"steps": ["tune"], "score": "repeated"}


def test_saved_condensing_score_needs_unchanged_settings(knn, dating):
    training_output = knn("train --condense", dating).out
    report = knn("evaluate model.npz --json").json
    assert (report["method"], report["rows"], report["shaping"]["score"]) == ("saved", 200, "saved")
    assert f"{report['accuracy']:.1%} after" in training_output
    assert "saved with it" in knn("evaluate model.npz").out
    for option in ("--k 5", "--metric manhattan", "--folds 3", "--errors"):
        assert knn(f"evaluate model.npz {option}").has_error("knn evaluate DATA -m model.npz")
    assert knn("tune model.npz").has_error("condensed", "knn tune DATA")
    assert "before," not in knn("train model.npz --condense -o again.npz").out


def test_format_1_models_with_fit_steps(knn, dating):
    for name in ("tuned.npz", "condensed.npz"):
        shutil.copy(FORMAT_1_DIRECTORY / name, name)
    assert knn("evaluate tuned.npz").has_error("knn tune tuned.npz")
    knn("train tuned.npz -o copy.npz")
    assert knn("evaluate copy.npz --folds 3").has_error("knn tune copy.npz")
    knn("tune tuned.npz -o again.npz")
    assert knn("evaluate again.npz --json").json["method"] == "folds"
    assert knn("evaluate condensed.npz").has_error("-m condensed.npz")
    assert knn("evaluate -m condensed.npz --json", dating).json["shaping"]["score"] == "repeated"


@pytest.mark.parametrize("condense_option", ["", "--condense"])
@pytest.mark.parametrize(
    ("train_options", "test_options"),
    [
        ("", "--missing=-9"),
        ("--missing=-9", "--not-missing=-9"),
        ("", "--not-missing NA"),
        ("", "--missing red"),
        ("", "--spellings keep"),
        ("", "--regress"),
    ],
)
def test_training_data_is_recognized_under_other_options(knn, condense_option, train_options, test_options):
    table = make_random_label_table(200)
    table.loc[:170, "x0"] = -9
    colours = ["NA"] * 170 + ["a", "b"] * 15
    if "red" in test_options:
        colours = ["NA"] * 85 + ["red"] * 85 + ["blue"] * 30
    table.insert(0, "colour", colours)
    write_csv("d.csv", table.assign(label=(table.label == "yes").astype(int)))
    knn(f"train d.csv --k 1 {condense_option} {train_options}")
    result = knn(f"evaluate d.csv -m model.npz --json {test_options}")
    assert result.json["method"] == ("folds" if condense_option else "leave-one-out")


def test_training_file_as_test_file_equals_leave_one_out(knn):
    write_csv("d.csv", make_random_label_table(100))
    assert knn("evaluate d.csv --test d.csv --json").json == knn("evaluate d.csv --json").json


@pytest.mark.parametrize("condense_option", ["", "--condense"])
@pytest.mark.parametrize(("value_count", "row_count"), [(2, 400), (2, 10), (4, 100), (6, 20), (6, 400), (6, 2000)])
def test_new_discrete_rows_are_not_treated_as_training_rows(knn, condense_option, value_count, row_count):
    rng = np.random.default_rng(0)
    for name, count in (("d.csv", 400), ("t.csv", row_count)):
        table = pd.DataFrame(rng.integers(value_count, size=(count, 3))).add_prefix("x")
        write_csv(name, table.assign(label=np.where(table.x0 + table.x1 >= value_count, "yes", "no")))
    knn(f"train d.csv {condense_option}")
    assert knn("evaluate t.csv -m model.npz --json").json["method"] == "test"


def test_saved_groups_are_not_split(knn):
    patients = make_random_label_table(80).assign(patient=[f"p{index}" for index in range(80)])
    visits = pd.concat([patients.assign(x0=patients.x0 + visit / 1000) for visit in range(5)])
    write_csv("d.csv", visits[:320])
    write_csv("more.csv", visits)
    knn("tune d.csv --group patient --k 1 --metric manhattan -o model.npz")
    knn("train model.npz --condense -o small.npz")
    for arguments in (
        "model.npz",
        "model.npz --folds 3",
        "d.csv -m model.npz",
        "more.csv -m model.npz",
        "d.csv -m small.npz",
    ):
        assert knn(f"evaluate {arguments} --json").json["accuracy"] < 0.68


def test_rows_without_duplicates_are_scored_separately(knn, write):
    write("d.txt", "0 1\n0 1\n5 2\n6 2\n8 1\n")
    assert knn("evaluate d.txt --k 1 --json").json["without_duplicates"] == pytest.approx(
        {"rows": 3, "errors": 1, "accuracy": 2 / 3}
    )
    assert "66.7% on the 3 tested rows with no duplicate" in knn("evaluate d.txt --k 1").out
    assert "66.7%" in knn("evaluate d.txt --k 1,2").out
    assert knn("evaluate d.txt --k 1 --regress --json").json["without_duplicates"]["mae"] == pytest.approx(1 / 3)


def test_condensing_holdout_does_not_split_duplicates(knn):
    write_csv("d.csv", *[make_random_label_table(300)] * 3)
    knn("train d.csv --k 1 --condense")
    assert knn("evaluate model.npz --json").json["accuracy"] < 0.7


@pytest.mark.parametrize("seed", range(4))
def test_one_duplicate_set_never_dominates_a_split(knn, seed):
    table = make_random_label_table(200, seed=seed)
    write_csv("d.csv", table, *[table[:1].assign(label="same")] * 600)
    knn("train d.csv --condense")
    for command in ("evaluate model.npz", "tune d.csv --metric manhattan --no-feature-weights"):
        report = knn(f"{command} --json").json
        assert report["by_class"]["same"]["rows"] < report["rows"] / 2


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_auc_uses_folds_when_rows_tie(knn, weights):
    # New rows give 0.65: the classes split 60:40 under one plan and 30:70 under the other.
    write_csv(
        "d.csv", pd.DataFrame({"plan": list("a" * 500 + "b" * 500), "label": list("y" * 300 + "n" * 550 + "y" * 150)})
    )
    report = knn(f"evaluate d.csv --weights {weights} --json").json
    assert report["auc"] == pytest.approx(0.65, abs=0.01)
    assert "5 folds" in report["auc_note"]
    write_csv("d.csv", make_random_label_table(100))
    assert knn(f"evaluate d.csv --weights {weights} --json").json["auc_note"] is None


@pytest.mark.parametrize("command", ["evaluate --folds 5", "evaluate --holdout 0.3", "tune --metric manhattan"])
def test_group_splits_are_independent_of_row_order(knn, command):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(30 if "tune" in command else 4, size=(100, 2))).add_prefix("x")
    table = table.assign(
        team=rng.choice([""] * 10 + list("abcdefghijklmnopqrst"), 100), label=rng.choice(["n", "y"], 100)
    )
    confusion_matrices = set()
    for seed in range(3):
        write_csv("d.csv", table.sample(frac=1, random_state=seed))
        confusion_matrices.add(str(knn(f"{command} d.csv --group team --json").json["confusion"]))
    assert len(confusion_matrices) == 1


def test_score_at_baseline_is_reported(knn, write, dating):
    write("d.txt", "".join(f"{index / 3} {'AB'[index % 2]}\n" for index in range(20)))
    assert all(text in knn("evaluate d.txt --k 1").out for text in ("no better than the baseline", "knn tune"))
    assert "no better" not in knn("evaluate", dating).out


@pytest.mark.parametrize(
    ("record", "key", "value"),
    [("tuned", "fixed", ["what"]), ("tuned", "chosen", {"k": 0}),
     ("condensing", "rows_before", 0), ("condensing", "repeated", "x")],
)  # fmt: skip
def test_invalid_history_is_rejected(knn, record, key, value):
    write_csv("d.csv", make_random_label_table(40))
    knn("tune d.csv --k 1 --metric manhattan --no-feature-weights -o t.npz")
    knn("train t.npz --condense")
    arrays = dict(np.load("model.npz"))
    header = json.loads(arrays["header"].item())
    header[record][key] = value
    np.savez("model.npz", **arrays | {"header": np.array(json.dumps(header))})
    assert knn("evaluate model.npz").has_error("damaged")
