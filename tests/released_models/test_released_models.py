"""A model saved by a released version opens unchanged in every later one. Never change what these tests expect."""

import io
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from knn_cli import KNNClassifier

FORMAT_DIRECTORIES = sorted(Path(__file__).parent.glob("format*"))


def parametrize_formats(directories):
    return pytest.mark.parametrize("directory", directories, ids=lambda directory: directory.name)


@parametrize_formats(FORMAT_DIRECTORIES)
@pytest.mark.parametrize(
    ("name", "row_count", "queries", "expected"),
    [
        ("plain", 12, ["90,18", "fights=90,kisses=3"], ["romance", "action"]),
        ("categories", 5, ["85,5 €;blue", "-;RED", "70;?"], ["dear", "cheap", "dear"]),
        ("condensed", 127, ["5000,4,0.5", "60000,3,1"], ["smallDoses", "didntLike"]),
        ("tuned", 60, ["1,5,5", "8,5,5"], ["A", "B"]),
        ("appended", 13, ["3,2", "90,18"], ["comedy", "romance"]),
        ("regression", 12, ["5,romance"], ["80.333333333333"]),
        ("booleans", 4, ["1,y", "False,y"], ["1", "0"]),
        ("libsvm", 2, ["1,0,2", "0,1,0"], ["1", "2"]),
    ],
)
def test_predictions(knn, directory, name, row_count, queries, expected):
    model_path = directory / f"{name}.npz"
    assert knn("predict -m", model_path, *(f"--row={query}" for query in queries)).lines == expected
    assert knn("inspect --json", model_path).json["rows"] == row_count


@parametrize_formats(FORMAT_DIRECTORIES)
def test_bitmap_predictions(knn, write, directory):
    bitmap_path = write("one.txt", ("0" * 15 + "1111" + "0" * 13 + "\n") * 32)
    voter = knn("predict --explain --json", bitmap_path, "-m", directory / "bitmaps.npz").json["neighbours"][0]
    assert (voter["label"], voter["source"][:2]) == ("1", "1_")


@parametrize_formats(FORMAT_DIRECTORIES)
def test_saved_description_is_used(knn, directory, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("4\n5000\n0.5\n"))
    assert "You will probably like this person: in small doses" in knn("interactive", directory / "condensed.npz").lines


@parametrize_formats(FORMAT_DIRECTORIES)
def test_appended_rows_stay_protected(knn, write, directory):
    write("model.npz", (directory / "appended.npz").read_bytes())
    assert knn("train --append", write("more.txt", "2\t1\tcomedy\n")).has_error("already")
    assert knn("train --k 1 more.txt").has_error("--force")


@parametrize_formats(FORMAT_DIRECTORIES)
def test_label_types_and_feature_weights(directory):
    assert KNNClassifier.load(directory / "python.npz").predict([[1, 1], [8, 8]]).tolist() == [10, 9]
    first_weight, *other_weights = KNNClassifier.load(directory / "tuned.npz").feature_weights_
    assert first_weight == 1 > max(other_weights)


@parametrize_formats(FORMAT_DIRECTORIES[:1])
def test_true_and_1_stay_distinct_where_a_model_has_both(knn, directory):
    result = knn("predict --row True,x --json -m", directory / "booleans.npz").json
    assert result["shares"] == {"0": 0, "1": 0.5, "True": 0.5}


@parametrize_formats(FORMAT_DIRECTORIES)
def test_durations_are_read_in_the_training_unit(directory):
    queries = pd.DataFrame({"wait": pd.to_timedelta([2, 8], unit="s").as_unit("ms")})
    assert KNNClassifier.load(directory / "durations.npz").predict(queries).tolist() == ["short", "long"]


@parametrize_formats(FORMAT_DIRECTORIES[1:])
@pytest.mark.parametrize(
    ("name", "row_count", "queries", "expected"),
    [
        ("text", 8, ["Refund, please", "where is my parcel"], ["billing", "delivery"]),
        ("date", 2, ["06/01/2021", "2021-06-01"], ["winter", "summer"]),
        ("ordered", 2, ["M", "L"], ["child", "adult"]),
        ("place", 2, ["0,-179", "0,-160"], ["east", "west"]),
        ("vector", 2, ['"[90, 40, 0]"', '"[0.5, 1, 0]"'], ["x", "y"]),
        ("sparse", 2, ["150000:2", "2:3"], ["1", "2"]),
        ("one_hot", 2, ["2", "8"], ["cat", "dog"]),
        ("learned", 60, ["1,5,5", "8,5,5"], ["A", "B"]),
        ("learned_text", 8, ["refund the money", "the parcel has not arrived"], ["billing", "delivery"]),
        ("rare", 12, ["36", "38.2"], ["well", "ill"]),
    ],
)
def test_predictions_of_types_added_in_format_2(knn, directory, name, row_count, queries, expected):
    test_predictions(knn, directory, name, row_count, queries, expected)


@parametrize_formats(FORMAT_DIRECTORIES[1:])
@pytest.mark.parametrize(
    ("name", "query", "distance"),
    [
        ("text", "parcel", 0.4013),
        ("place", "0,-179", 222.4),
        ("learned", "1,5,5", 1.593),
        ("learned_text", "refund", 5.393),
    ],
)
def test_distances(knn, directory, name, query, distance):
    result = knn("neighbours --json", directory / f"{name}.npz", "--row", query).json
    assert result["neighbours"][0]["distance"] == pytest.approx(distance, rel=1e-3)


@parametrize_formats(FORMAT_DIRECTORIES[1:])
def test_image_predictions(knn, directory):
    Image.new("RGB", (40, 40), "navy").save("query.png")
    assert knn("predict query.png --json -m", directory / "picture.npz").json["label"] == "blue"


@parametrize_formats(FORMAT_DIRECTORIES[1:])
def test_ids_and_the_vote_for_a_rare_class(knn, directory):
    result = knn("neighbours --of v11 --k 1 --json", directory / "unlabelled.npz").json
    assert result["neighbours"][0]["id"] == "v10"
    report = knn("evaluate --json --errors", directory / "rare.npz").json
    assert (report["settings"]["balance"], report["settings"]["threshold"]) == (True, {"ill": 0.4})
    # Both rows of the class belong to one patient, so they are misclassified only if the groups were saved.
    assert {"v10", "v11"} <= {row["id"] for row in report["wrong"]}
