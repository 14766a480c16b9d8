"""Inference and distances of ordinal, location, vector, one-hot and text columns."""

import json
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest

from knn_cli import KNNClassifier

SIZES_CSV = "size,kind\n" + "S,a\nM,b\nL,c\nXL,d\n" * 3
CITIES_CSV = "lat,lon,city\n" + "51.5,-0.12,London\n48.86,2.35,Paris\n-17,179.9,Taveuni\n90,10,Pole\n" * 2


def get_distances(knn, options, *arguments):
    prediction = json.loads(knn(f"predict -m d.csv --scale none --json --explain {options}", *arguments).lines[0])
    return [neighbour["distance"] for neighbour in prediction["neighbours"]]


def test_ordinal_distance_is_rank_difference(knn, write):
    write("d.csv", SIZES_CSV)
    assert sorted(set(get_distances(knn, "--order size=S,M,L,XL --k 12 --row s"))) == [0, 1, 2, 3]
    assert knn("evaluate d.csv --order size=S,M,L").has_error("line 5", "XL", "S, M")


@pytest.mark.parametrize("is_parquet", [False, True])
def test_ordered_categorical_is_ordinal_but_enum_is_not(knn, is_parquet):
    levels = ["S", "M", "L"]
    labels = ["a", "b", "c"] * 3
    ordered = pd.DataFrame({"size": pd.Categorical(levels * 3, levels, ordered=True), "kind": labels})
    enum = pl.DataFrame({"size": pl.Series(levels * 3, dtype=pl.Enum(levels)), "kind": labels})
    if is_parquet:
        ordered.to_parquet("ordered.parquet")
        enum.write_parquet("enum.parquet")
        assert knn("evaluate ordered.parquet --json").json["kinds"]["size"] == "ordered"
        assert knn("evaluate enum.parquet --json").json["kinds"]["size"] == "category"
    else:
        for X, max_distance in [(ordered[["size"]], 2), (enum[["size"]], 1)]:
            model = KNNClassifier(scale="none").fit(X, labels)
            assert model.kneighbors(X[:1], 9)[0].max() == max_distance


def test_location_distance_is_in_kilometres(knn, write):
    write("d.csv", CITIES_CSV)
    assert knn("evaluate d.csv --json").json["kinds"] == {"lat,lon": "place"}
    assert get_distances(knn, "--k 4 --row 51.5,-0.12")[-1] == pytest.approx(342.5, abs=1)
    antimeridian_distance = 2 * 6371.0088 * math.cos(math.radians(17)) * math.sin(math.radians(0.1))
    assert get_distances(knn, "--k 1 --row=-17,-179.9")[0] == pytest.approx(antimeridian_distance)
    assert get_distances(knn, "--k 1 --row 90,200")[0] == 0
    assert get_distances(knn, "--k 1 --row 51.5,359.88")[0] == pytest.approx(0)


def test_place_option_overrides_location_detection(knn, write):
    write("d.csv", CITIES_CSV)
    assert knn("evaluate d.csv --json --place none").json["kinds"] == {"lat": "number", "lon": "number"}
    write("e.csv", CITIES_CSV.replace("lat,lon", "y,x"))
    assert knn("evaluate e.csv --json --place y,x").json["kinds"] == {"y,x": "place"}


def test_invalid_latitude_error_has_line_number(knn, write):
    write("d.csv", CITIES_CSV + "91,0,Nowhere\n")
    assert knn("evaluate d.csv").has_error("line 10", "91", "latitude")


@pytest.mark.parametrize("format_vector", [json.dumps, lambda row: np.array2string(np.array(row), max_line_width=12)])
def test_vector_dimensions_share_one_scale(knn, format_vector):
    rows = [[0.0, 0.0, 1.0], [100.0, 0.0, 1.0], [0.0, 1.0, 1.0]] * 2
    pd.DataFrame({"v": map(format_vector, rows), "kind": list("abc") * 2}).to_csv("d.csv", index=False)
    assert knn("evaluate d.csv --json").json["kinds"] == {"v": "vector"}
    neighbours = json.loads(knn("predict -m d.csv --json --explain --k 6 --row", '"[0, 0, 1]"').lines[0])["neighbours"]
    _, short_distance, long_distance = sorted({neighbour["distance"] for neighbour in neighbours})
    assert long_distance / short_distance == pytest.approx(100)


@pytest.mark.parametrize(
    ("cell", "expected_text"), [("[1, 2]", "2 numbers"), ("[1, x, 3]", "not a list"), ("[1, 2, 1e999]", "")]
)
def test_invalid_vector_error_has_line_number(knn, write, cell, expected_text):
    valid_rows = "".join(f'"[{index}, 2, 3]",{"ab"[index % 2]}\n' for index in range(30))
    write("d.csv", f'v,kind\n{valid_rows}"{cell}",a\n')
    assert knn("evaluate d.csv").has_error("line 32", expected_text)


def test_embeddings_stay_float32(knn):
    rows = np.random.default_rng(0).normal(size=(40, 8)).astype(np.float32)
    pd.DataFrame({"v": list(rows), "stars": np.arange(40) % 5, "kind": list("ab") * 20}).to_parquet("d.parquet")
    assert knn("train d.parquet").status == 0
    with np.load("model.npz") as model:
        assert model["numbers"].dtype == np.float32
        assert (model["numbers"][:, :8] == rows).all()


def test_postcodes_are_categories_without_use_option(knn, write):
    write("d.csv", "zip,kind\n" + "02134,a\n10001,b\n94110,c\n" * 3)
    assert knn("evaluate d.csv --json").json["kinds"] == {"zip": "category"}
    assert knn("evaluate d.csv --json --use zip").json["kinds"] == {"zip": "number"}


def test_one_hot_label_requires_label_option(knn, write):
    one_hot_cells = ["1,0,0", "0,1,0", "0,0,1"]
    rows = (f"{index % 3 * 10 + index / 100},{one_hot_cells[index % 3]}\n" for index in range(36))
    write("d.csv", "x,red,green,blue\n" + "".join(rows))
    assert knn("evaluate d.csv").has_error("--label 2-4")
    assert knn("train d.csv --label 2-4").status == 0
    assert knn("predict --row 10.1").lines == ["green"]


@pytest.mark.parametrize("separator", ["\t", ";", "|"])
def test_commas_in_vector_are_not_field_separators(knn, write, separator):
    write("d.csv", f"v{separator}kind\n" + f"[1.5, 2, 3]{separator}a\n[7, 8.5, 9]{separator}b\n" * 3)
    write("q.txt", "[1, 2, 3]\n[7,8,9]\n")
    assert knn("predict q.txt -m d.csv").lines == ["a", "b"]
    assert knn("predict -m d.csv --row", "[7, 8, 9]").lines == ["b"]


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
def test_sequence_of_strings_is_one_column(container):
    texts = [f"{word} number {index}" for index, word in enumerate(["late parcel", "card refund"] * 4)]
    model = KNNClassifier().fit(container(texts), list("ab") * 4)
    assert model.predict(container(["refund", "my parcel"])).tolist() == ["b", "a"]


def test_series_of_vectors_is_one_column():
    vectors = pd.Series(list(np.eye(3)))
    assert KNNClassifier(1).fit(vectors, list("abc")).predict(vectors[1:]).tolist() == ["b", "c"]


def test_pandas_bins_are_ordinal():
    bins = pd.DataFrame({"age": pd.cut([1, 15, 25], [0, 10, 20, 30])})
    assert KNNClassifier(scale="none").fit(bins, list("abc")).kneighbors(bins[:1])[0].tolist() == [[0, 1, 2]]


@pytest.mark.parametrize(("phrase_count", "expected_type"), [(5, "category"), (40, "text")])
def test_phrase_count_distinguishes_text_from_categories(knn, write, phrase_count, expected_type):
    rows = (
        f"this is the answer that we call n{index % phrase_count},{index % 7},{'ab'[index % 2]}\n"
        for index in range(120)
    )
    write("d.csv", "said,x,kind\n" + "".join(rows))
    assert knn("evaluate d.csv --json").json["kinds"]["said"] == expected_type


def test_text_with_trailing_newline_has_no_warning(knn, write):
    rows = (f"word{index},{'ab'[index % 2]}\n" for index in range(8))
    write("d.csv", 'said,kind\n"well, it is late\n",a\n' + "".join(rows))
    assert knn("evaluate d.csv").err == ""


@pytest.mark.parametrize("name", ["=size", "size=EU"])
def test_order_option_accepts_column_name_with_equals_sign(knn, write, name):
    write("d.csv", f"{name},label\nS,a\nM,a\nL,b\nL,b\n")
    assert knn(f"evaluate d.csv --json --order {name}=S,M,L").json["kinds"] == {name: "ordered"}
    assert knn("evaluate d.csv --order =S,M,L").has_error("--order", status=2)


@pytest.mark.parametrize("cell", ['"[1, {}]"', "2021-04-1{}", "{}.5"])
def test_undetected_header_error_suggests_header_option(knn, write, cell):
    rows = (f"{cell.format(index % 3)},{index % 4},{'ab'[index % 2]}\n" for index in range(18))
    write("d.csv", "x,2021,label\n" + "".join(rows))
    assert knn("evaluate d.csv").has_error("line 1", "--header")
