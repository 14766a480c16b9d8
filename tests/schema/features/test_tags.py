import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from knn_cli import KNNClassifier, KNNImputer
from tests.read_helpers import LoadedFile

GENRES = ["Action", "Comedy", "Drama", "Horror", "Science Fiction", "Crime"]


def make_films(delimiter="|", row_count=120):
    rng = np.random.default_rng(0)
    tag_lists = [rng.choice(GENRES, rng.integers(1, 4), replace=False).tolist() for _ in range(row_count)]
    return pd.DataFrame(
        {
            "genres": [delimiter.join(tags) for tags in tag_lists],
            "year": rng.integers(1980, 2020, row_count),
            "label": ["scary" if "Horror" in tags else "safe" for tags in tag_lists],
        }
    )


@pytest.fixture
def films():
    frame = make_films()
    frame.to_csv("d.csv", index=False)
    return frame


@pytest.mark.parametrize("delimiter", ["|", "; ", ", "])
def test_distance_follows_overlap_in_any_order(knn, delimiter):
    frame = make_films(delimiter)
    frame.to_csv("d.csv", index=False)
    knn("train d.csv --ignore year --scale none")
    query_tags = ["comedy", "Western", "ACTION", "Comedy"]
    neighbours = knn("neighbours --k 120 --json model.npz --row", delimiter.join(query_tags)).json["neighbours"]
    assert len(neighbours) == 120
    for neighbour in neighbours:
        tags = set(frame.genres[neighbour["line"] - 2].split(delimiter))
        cosine = len(tags & {"Action", "Comedy"}) / math.sqrt(3 * len(tags))
        assert neighbour["distance"] == pytest.approx(math.sqrt(2 - 2 * cosine))


@pytest.mark.parametrize(
    "cells",
    [
        ["Portland, OR", "Salem, OR", "Portland, ME", "Bangor, ME"],
        ["Yes, often", "Yes, rarely", "No"],
        ["R&amp;D", "Sales &amp; Marketing", "Legal"],
        ["0.5;1.5", "1.5;0.5", "2.5;0.5"],
        ["a", "b"] * 30 + ["a|b", "b|a"],
    ],
)
def test_punctuated_values_stay_categories(cells):
    pd.DataFrame({"x": cells * 4, "label": ["a", "b"] * len(cells) * 2}).to_csv("d.tsv", sep="\t", index=False)
    assert LoadedFile(Path("d.tsv"), sep="\t").schema.features[0].type_name == "category"


@pytest.mark.usefixtures("films")
def test_options_override_inferred_feature_type(knn):
    assert knn("evaluate d.csv --json").json["kinds"]["genres"] == "tags"
    assert knn("evaluate d.csv --json --categorical genres").json["kinds"]["genres"] == "category"
    assert knn("evaluate d.csv --json --text genres").json["kinds"]["genres"] == "text"


@pytest.mark.usefixtures("films")
@pytest.mark.parametrize(
    "command",
    [
        "evaluate d.csv --errors --folds 3",
        "evaluate d.csv --metric cosine",
        "inspect d.csv",
        "outliers d.csv",
        "neighbours d.csv --pairs",
        "plot d.csv -o d.svg",
        "tune d.csv --quick",
        "train d.csv --condense",
        "predict -m d.csv --explain --row Crime|Horror,1999",
    ],
)
def test_command_accepts_tags(knn, command):
    result = knn(command)
    assert result.status == 0, result.err


@pytest.mark.usefixtures("films")
@pytest.mark.parametrize("metric", ["euclidean", "learned"])
def test_saved_model_predicts_unseen_combinations(knn, write, metric):
    knn(f"train d.csv --metric {metric}")
    assert knn("train --append", write("more.csv", "genres,year,label\nWestern|Drama,1999,safe\n")).status == 0
    queries = write("queries.csv", "Western|Horror,1999\nScience Fiction|Drama|Western,1999\n")
    assert knn("predict", queries).lines == ["scary", "safe"]


def test_estimator_accepts_tags(knn, films):
    model = KNNClassifier().fit(films[["genres"]], films.label)
    assert model.predict(pd.DataFrame({"genres": ["Western|Horror", "Drama|Western"]})).tolist() == ["scary", "safe"]
    model.save("model.npz")
    assert knn("predict --row Western|Horror").lines == ["scary"]


def test_missing_tags_are_imputed_from_a_donor(knn):
    genres = ["Action|Comedy"] * 6 + ["Drama|Action"] * 6 + ["Comedy|Drama"] * 6
    frame = pd.DataFrame({"genres": genres, "x": np.repeat([0.5, 10.5, 20.5], 6) + np.arange(18) / 100})
    frame.loc[[2, 8], "genres"] = None
    frame.to_csv("d.csv", index=False)
    assert knn("impute d.csv --k 3 -o filled.csv").status == 0
    assert pd.read_csv("filled.csv").genres.tolist() == genres
    assert KNNImputer(k=3).fit_transform(frame).genres.tolist() == genres


def test_duplicate_search_compares_distinct_tag_lists_by_spelling():
    names = [f"{first} {last}" for first in ("Anna", "Boris", "Clara") for last in ("Miller", "Novak", "Okafor")]
    authors = [f"{first}, {second}" for first in names for second in names if first != second]
    pd.DataFrame({"authors": [*authors, "Ana Miler, Boris Novack"]}).assign(label="a").to_csv("d.csv", index=False)
    assert LoadedFile(Path("d.csv")).schema.features[0].type_name == "tags"
    assert LoadedFile(Path("d.csv"), is_duplicate_search=True).schema.features[0].type_name == "text"
