"""A label file is joined by id when both files have ids, and its header is never a class."""

import numpy as np
import pandas as pd
import pytest

FEATURES = "id,x\n3,9.0\n4,9.1\n1,0.0\n2,0.1\n"
LABELS = "id,label\n1,low\n2,low\n3,high\n4,high\n"


@pytest.mark.parametrize(
    ("features", "labels", "options"),
    [
        (FEATURES, LABELS, ""),
        (FEATURES, "label,ID\nlow,1\nlow,2\nhigh,3\nhigh,4\n", ""),
        (FEATURES, LABELS.removeprefix("id,label\n"), ""),
        (FEATURES, LABELS.replace("id", "row_id"), ""),
        (FEATURES, LABELS.replace("3,", "id,label\n3,"), ""),
        (FEATURES.replace("id", ""), LABELS.replace("id", ""), ""),
        (FEATURES.replace("id", "customer"), LABELS.replace("id", "customer"), ""),
        (FEATURES.replace("id", "customer"), LABELS, "--id customer"),
        (FEATURES.removeprefix("id,x\n"), LABELS.removeprefix("id,label\n"), ""),
        ("name,x\nc,9.0\nd,9.1\na,0.0\nb,0.1\n", "b,low\na,low\nc,high\nd,high\n", ""),
        (FEATURES + "5\n", LABELS + "5,other\n", "--skip-bad-rows"),
    ],
    ids=range(11),
)
def test_labels_are_joined_by_id(knn, write, features, labels, options):
    write("x.csv", features)
    write("y.csv", labels)
    assert knn(f"train x.csv --labels y.csv --k 1 {options}").status == 0
    assert knn("predict --row 8 --row 1").lines == ["high", "low"]
    test_options = options.removeprefix("--id customer")
    assert knn(f"evaluate x.csv -m model.npz --labels y.csv --json {test_options}").json["errors"] == 0


def test_typed_ids_join_text_ids(knn, write):
    pd.DataFrame({"id": [1, 2, 3, 4], "kind": ["low", "low", "high", "high"]}).to_parquet("y.parquet")
    assert knn("predict --labels y.parquet --k 1 --row 8 -m", write("x.csv", FEATURES)).lines == ["high"]


def test_a_default_frame_index_is_no_id(knn, write):
    write("y.csv", ",kind\n0,high\n1,high\n2,low\n3,low\n")
    assert knn("predict --labels y.csv --k 1 --row 8 -m", write("x.csv", FEATURES)).lines == ["high"]


@pytest.mark.parametrize(
    ("features", "labels", "fragments"),
    [
        (FEATURES, LABELS + "7,low\n", ["1 id that x.csv lacks ('7')"]),
        (FEATURES + "8,1.0\n", LABELS, ["no label for 1 id of x.csv ('8')"]),
        (FEATURES, LABELS + "2,high\n", ["y.csv, line 6", "duplicate id '2'", "line 3"]),
        (FEATURES + "4,1.0\n", LABELS, ["x.csv, line 6", "duplicate id '4'"]),
        ("w,x\n1.5,2\n2.5,3\n", "id,label\n7,a\n9,b\n", ["no id column", "--id"]),
    ],
    ids=range(5),
)
def test_unmatched_ids_are_an_error(knn, write, features, labels, fragments):
    assert knn("evaluate", write("x.csv", features), "--labels", write("y.csv", labels)).has_error(*fragments)


@pytest.mark.parametrize("row_count", [6, 100])
@pytest.mark.parametrize("header", ["species", "label", "id,species"])
def test_a_header_is_not_counted_as_a_label(knn, write, row_count, header):
    np.save("x.npy", np.arange(2.0 * row_count).reshape(-1, 2))
    labels = [["cat", "dog"][index % 2] for index in range(row_count - 1)]
    if "," in header:
        labels = [f"{index},{label}" for index, label in enumerate(labels)]
    write("y.txt", "\n".join([header, *labels]))
    assert knn("evaluate x.npy --labels y.txt").has_error(header.split(",")[-1], f"{row_count - 1} labels")


def test_concatenated_files_keep_their_labels(knn, write):
    write("x.csv", "name,x\na,1\na,2\nTotal,3\n" + "name,x\na,8\na,9\n")
    write("y.csv", "kind\nlow\nlow\n" + "kind\nhigh\nhigh\n")
    result = knn("predict -m x.csv --labels y.csv --k 1 --row a,2 --row a,8")
    assert result.lines == ["low", "high"]
    assert "y.csv: skipped line 4 as a repeated header" in result.err
