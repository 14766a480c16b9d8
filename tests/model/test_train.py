"""Appending and condensing."""

import os
from pathlib import Path

import numpy as np
import pytest

from knn_cli import KNNClassifier
from knn_cli.cli.main import run

FIRST_TABLE = "size,colour,class\n1,red,m\n3,Red,m\n,red,z\n9,yellow,z\n"
SECOND_TABLE = "class,colour,size\na,blue,40\nm,RED,2\nm,RED,4\nm,RED,\nz,,7\n"
COMBINED_TABLE = FIRST_TABLE + "40,blue,a\n2,RED,m\n4,RED,m\n,RED,m\n7,,z\n"
QUERY_OPTIONS = "--row 30,blue --row ?,red --row 6,? --row 8,yellow --json"


@pytest.mark.parametrize("scale", ["minmax", "zscore"])
def test_appending_equals_training_at_once(knn, write, scale):
    knn(f"train --weights distance --scale {scale}", write("a.csv", FIRST_TABLE))
    assert "Added" in knn("train --append", write("b.csv", SECOND_TABLE)).out
    knn(f"train --weights distance --scale {scale} -o both.npz", write("both.csv", COMBINED_TABLE))
    assert knn(f"predict {QUERY_OPTIONS}").lines == knn(f"predict -m both.npz {QUERY_OPTIONS}").lines
    assert knn("inspect --json").json["columns"]["colour"]["values"] == ["RED", "blue", "yellow"]
    voter = knn("predict --row 40,blue --explain --json").json["neighbours"][0]
    assert (voter["source"], voter["line"]) == ("b.csv", 2)


def test_appending_the_same_rows_again_is_rejected_under_any_name(knn, write):
    knn("train", write("a.csv", FIRST_TABLE))
    knn("train --append", write("b.csv", SECOND_TABLE))
    for content in (FIRST_TABLE.replace(",", ";"), SECOND_TABLE):
        assert knn("train --append", write("again.csv", content)).has_error("already")
    assert knn("inspect --json").json["rows"] == 9


def test_a_model_with_appended_rows_needs_force(knn, write):
    knn("train", write("a.csv", FIRST_TABLE))
    knn("train --append", write("b.csv", SECOND_TABLE))
    for command in ("train a.csv", "tune a.csv -o model.npz", "train a.csv --append --condense"):
        assert knn(command).has_error("--force")
    with pytest.raises(ValueError, match="only copy"):
        KNNClassifier(1).fit([[1]], [1]).save("model.npz")
    assert "replaced" in knn("train a.csv --force").out


def test_appending_keeps_a_feature_type(knn, write):
    knn("train", write("a.csv", FIRST_TABLE))
    original_bytes = Path("model.npz").read_bytes()
    assert knn("train --append", write("b.csv", "big,red,m\n")).has_error("'big'")
    assert Path("model.npz").read_bytes() == original_bytes


def test_condensing_keeps_every_class_the_scaling_and_the_accuracy(knn, write, dating):
    write("d.txt", dating.read_text() + "50000\t5\t0.5\trare\n")
    assert "before" in knn("train d.txt --condense").out
    knn("train d.txt -o whole.npz")
    condensed_report = knn("inspect model.npz --json").json
    full_report = knn("inspect whole.npz --json").json
    assert condensed_report["rows"] < 300
    assert condensed_report["classes"].keys() == full_report["classes"].keys()
    assert np.load("model.npz")["extremes"].tolist() == np.load("whole.npz")["extremes"].tolist()
    evaluation = knn("evaluate d.txt -m model.npz --json").json
    assert evaluation["method"] == "folds"
    assert evaluation["accuracy"] > 0.92
    knn("train --append", write("more.txt", "900000\t5\t0.5\trare\n"))
    assert np.load("model.npz")["extremes"].tolist() == np.load("whole.npz")["extremes"].tolist()


@pytest.mark.parametrize("name", ["optdigits", "pendigits"])
def test_condensing_digits_to_a_fifth_loses_under_one_point(knn, public_data, name):
    train_path = public_data / "real" / f"{name}.tra"
    test_path = public_data / "real" / f"{name}.tes"
    knn("train --condense", train_path)
    full_report = knn("evaluate --json", train_path, "--test", test_path).json
    assert len(np.load("model.npz")["target"]) <= len(train_path.read_text().splitlines()) / 5
    assert knn("evaluate -m model.npz --json", test_path).json["accuracy"] >= full_report["accuracy"] - 0.01


def test_condensing_a_regression_model(knn, write):
    write("d.txt", "".join(f"{x / 100} {(x > 250) + 0.5}\n" for x in range(500)))
    assert "RMSE" in knn("train d.txt --regress --condense").out
    assert len(np.load("model.npz")["target"]) < 60
    assert knn("predict --row 1 --row 4").lines == ["0.5", "1.5"]


def test_appending_an_ambiguous_spelling_needs_a_policy(knn, write):
    knn("train --k 1", write("a.csv", "1,a\n2,b\n"))
    assert knn("train --append", write("b.csv", "9,A\n")).has_error("--spellings")
    knn("train b.csv --append --spellings keep")
    assert knn("predict --row 1 --row 9").lines == ["a", "A"]


def test_appending_never_rewrites_the_labels(knn, write):
    knn("train --k 1", write("a.csv", "x,label\n1,007\n2,010\n"))
    assert knn("train --append --regress", write("b.csv", "6,1\n7,2\n")).has_error("--regress", status=2)
    report = knn("train b.csv --append --metric manhattan").out
    assert "replace the saved ones: k = 1, euclidean" in report
    assert knn("predict --row 1").lines == ["007"]
    assert knn("inspect --json").json["settings"]["metric"] == "manhattan"


def test_a_new_marker_applies_to_old_rows_and_can_be_removed(knn, write):
    first_table = "size,colour,class\n-999,red,m\n3,none,m\n4,red,none\n9,blue,z\n"
    knn("train --k 2 --weights distance", write("a.csv", first_table))
    markers = "--missing=-999 --missing none"
    knn(f"train --append {markers}", write("b.csv", "-999,blue,z\n5,none,m\n"))
    knn(
        f"train --k 2 --weights distance -o both.npz {markers}",
        write("both.csv", first_table + "-999,blue,z\n5,none,m\n"),
    )
    assert knn(f"predict {QUERY_OPTIONS}").lines == knn(f"predict -m both.npz {QUERY_OPTIONS}").lines
    assert knn("train --append b.csv").has_error("already")
    knn("train --append --not-missing=-999 --not-missing none", write("c.csv", "1,red,m\n"))
    report = knn("inspect --json").json
    assert (report["columns"]["size"]["min"], report["classes"]["none"]["count"]) == (-999, 1)


@pytest.mark.parametrize("fit_command", ["train", "train --condense", "tune --metric manhattan"])
@pytest.mark.parametrize(("old_site", "new_site"), [("north", "south"), ("5", "6"), ("", "south")])
def test_a_constant_column_becomes_active_when_appended_rows_vary(knn, write, fit_command, old_site, new_site):
    rng = np.random.default_rng(0)
    for name, site, labels in (("a", old_site, "AB"), ("b", new_site, "BA"), ("test", new_site, "BA")):
        rows = (f"{x:.4f},{z:.4f},{site},{labels[int(x > 0.5)]}\n" for x, z in rng.random((100, 2)))
        write(f"{name}.csv", "x,z,site,class\n" + "".join(rows))
    knn(f"{fit_command} a.csv -o model.npz")
    weights = np.load("model.npz")["weights"]
    extremes = np.load("model.npz")["extremes"]
    knn("train b.csv --append")
    assert knn("evaluate test.csv -m model.npz --json").json["accuracy"] > 0.85
    assert np.load("model.npz")["weights"].tolist() == [*weights[:2], 1]
    keeps_scaling = (np.load("model.npz")["extremes"][:, :2] == extremes[:, :2]).all()
    assert keeps_scaling == ("condense" in fit_command)


def test_appending_duplicate_rows_warns(knn, write):
    knn("train", write("a.csv", FIRST_TABLE))
    assert "already has" not in knn("train --append", write("b.csv", SECOND_TABLE)).err
    assert "already has 5 of these 6 rows" in knn("train --append", write("c.csv", SECOND_TABLE + "m,red,77\n")).err


def test_a_group_survives_saving_and_appending(knn, write):
    knn("train --k 1 --group who", write("a.csv", "who,x,class\nq,0,A\nr,5,B\n,9,C\n"))
    knn("train --append", write("b.csv", "who,x,class\nq,0.1,A\na,5.1,B\n,9.1,C\n"))
    assert knn("evaluate model.npz --json").json["confusion"] == [[0, 2, 0], [0, 2, 0], [0, 0, 2]]


def append_during_next_save(monkeypatch, file_name):
    """Make another run append `file_name` to the model while the next save is in progress."""
    real_fsync = os.fsync

    def run_concurrent_append(file_descriptor):
        monkeypatch.setattr(os, "fsync", real_fsync)
        assert run(["train", file_name, "--append"]) == 0

    monkeypatch.setattr(os, "fsync", run_concurrent_append)


def test_the_later_of_two_concurrent_appends_is_rejected(knn, write, monkeypatch):
    knn("train", write("a.csv", FIRST_TABLE))
    write("c.csv", "5,red,m\n")
    append_during_next_save(monkeypatch, "c.csv")
    assert knn("train --append", write("b.csv", SECOND_TABLE)).has_error("Another run")
    assert knn("inspect --json").json["rows"] == 5
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "b.csv", "c.csv", "model.npz"]


def test_a_concurrently_appended_model_is_not_replaced(knn, write, monkeypatch):
    knn("train", write("a.csv", FIRST_TABLE))
    write("c.csv", "5,red,m\n")
    append_during_next_save(monkeypatch, "c.csv")
    assert knn("train a.csv").has_error("--force")
