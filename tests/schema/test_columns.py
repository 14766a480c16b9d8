"""Inference of the header, the label and each column's feature type."""

import pytest

from knn_cli.errors import DataError
from tests.read_helpers import LoadedFile


def make_csv(header, *columns):
    rows = list(zip(*columns))
    if header:
        rows.insert(0, header.split(","))
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


FRACTIONS = [row + 0.5 for row in range(40)]
CLASSES = ["A", "B"] * 20


@pytest.mark.parametrize(
    ("text", "expected_names"),
    [
        ("sky,play\nsun,yes\nsun,no\n", ("sky", "play")),
        ("sun,yes\nsun,no\nrain,yes\n", None),
        ("?,A\n1,B\n2,A\n", None),
        ("0,1\n5,A\n6,B\n", ("0", "1")),
        ("0,1,2,3,kind\n5,6,7,8,A\n6,6,7,8,B\n", ("0", "1", "2", "3", "kind")),
        ("0,1,2,3,A\n5,6,7,8,A\n6,6,7,8,B\n", None),
        ("0,1,A\n5,6,B\n", None),
        ("1st,2nd,kind\n1,2,A\n3,4,B\n", ("1st", "2nd", "kind")),
        ("x,x,kind\n1,2,A\n3,4,B\n", ("x", "x (2)", "kind")),
    ],
)
def test_header_detection(text, expected_names):
    schema = LoadedFile(text).schema
    assert (schema.column_names if schema.has_header else None) == expected_names


def test_ambiguous_first_row_requires_header_option():
    text = make_csv("2019,class", FRACTIONS, CLASSES)
    with pytest.raises(DataError, match="--header"):
        LoadedFile(text)
    assert len(LoadedFile(text, header=True).rows) == 40
    assert len(LoadedFile(text, header=False).rows) == 41


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        (make_csv("kind,x", CLASSES, FRACTIONS), "fractions.*: kind"),
        (make_csv("x,kind", FRACTIONS, ["", *CLASSES[1:]]), "missing cells"),
        (make_csv("x,name", FRACTIONS, [f"n{row}" for row in range(40)]), "40 different"),
        (make_csv("kind,year", CLASSES, [2001, 2002, 2003, 2004] * 10), "categories"),
        (make_csv("class,x,survived", [1, 2] * 20, FRACTIONS, CLASSES), "'class' or the last"),
        (make_csv("label,x,target", CLASSES, FRACTIONS, CLASSES), "could each"),
        (make_csv("x,kind,source", FRACTIONS, CLASSES, ["web"] * 40), "one value"),
    ],
)
def test_ambiguous_label_is_an_error(text, pattern):
    with pytest.raises(DataError, match=pattern) as exception_info:
        LoadedFile(text)
    assert "--label" in str(exception_info.value)


def test_label_selectors():
    text = make_csv("Target,3,x", CLASSES, [1, 2] * 20, FRACTIONS)
    for selector, expected_index in [(None, 0), ("TARGET", 0), ("2", 1), ("name:3", 1)]:
        assert LoadedFile(text, label=selector, header=True).schema.label.column_indices[0] == expected_index
    assert LoadedFile(text, label="column:3", header=True, regress=True).rows[0] == ["A", 1, 0.5]
    for selector, pattern in (("3", "more than one"), ("y", "no column 'y'")):
        with pytest.raises(DataError, match=pattern):
            LoadedFile(text, label=selector, header=True)


def test_missing_labels():
    text = "x,class\n1,A\n2,\n3,?\n4,NA\n"
    with pytest.raises(DataError, match=r"line 5.*--not-missing class=NA"):
        LoadedFile(text)
    assert LoadedFile(text, not_missing=("NA",)).rows == [[1, "A"], [4, "NA"]]
    assert "skipped 3 rows" in LoadedFile(text, missing=("NA",)).warnings


@pytest.mark.parametrize(
    ("name", "cells", "expected_type"),
    [
        ("c", [""] * 40, None),
        ("Patient ID", [row * 1000 for row in range(40)], None),
        ("编号", [row * 1000 for row in range(40)], None),
        ("acid", [row * 1000 for row in range(40)], "number"),
        ("id", [1, 2] * 20, "number"),
        ("c", [row * 7 % 40 for row in range(40)], None),
        ("c", ["2", "4", "more", "more"] * 10, "categories"),
        ("c", [f"film {row}" for row in range(40)], None),
        ("c", [f"2024-{row % 12 + 1}-{row % 28 + 1}" for row in range(40)], None),
        ("c", ["None", "some"] * 20, "categories"),
    ],
)
def test_feature_type_inference(name, cells, expected_type):
    text = make_csv(f"x,{name},class", FRACTIONS, cells, CLASSES)
    loaded = LoadedFile(text)
    types = {feature.name: "categories" if feature.categories else "number" for feature in loaded.schema.features}
    assert types.get(name) == expected_type
    assert expected_type or name in loaded.warnings
    assert name in LoadedFile(text, use=(name,)).feature_names
    assert LoadedFile(text, ignore=("2",)).feature_names == ["x"]


def test_possible_identifier_in_first_column_is_an_error():
    text = make_csv("", range(100, 180, 2), FRACTIONS, CLASSES)
    with pytest.raises(DataError, match="--ignore 1"):
        LoadedFile(text)
    assert LoadedFile(text, use=("1",)).feature_names == ["1", "2"]


def test_row_numbers_are_detected_in_a_long_table():
    indices = range(3000)
    fractions = [index / 7 for index in indices]
    shuffled_row_numbers = [index * 7 % 3000 for index in indices]
    repeated_integers = [index // 2 for index in indices]
    text = make_csv("x,n,m,class", fractions, shuffled_row_numbers, repeated_integers, "AB" * 1500)
    assert LoadedFile(text).feature_names == ["x", "m"]


def test_numbers_as_categories():
    assert LoadedFile("1,A\n1.0,B\n+2,A\n", categorical=("1",)).rows == [["1", "A"], ["1", "B"], ["+2", "A"]]


@pytest.mark.parametrize("cells", [["unknown", *FRACTIONS[1:]], ["unknown"] * 25 + FRACTIONS[25:]])
def test_text_among_numbers_is_an_error_unless_declared_missing(cells):
    text = make_csv("x,class", cells, CLASSES)
    with pytest.raises(DataError, match=r"line 2: column 'x' holds 'unknown'.*--missing"):
        LoadedFile(text)
    assert LoadedFile(text, missing=("Unknown",)).rows[0] == [None, "A"]


def test_label_spellings_are_merged():
    loaded = LoadedFile("1,Cafe\u0301\n2,café\n3, café.\n4,café\n5,ＣＡＦÉ\n6,tea\n", header=False)
    assert loaded.schema.classes == ("café", "tea")
    assert "'Cafe\u0301'" in loaded.warnings
    with pytest.raises(DataError, match="--spellings"):
        LoadedFile("1,a\n2,A\n3,a\n")
    assert LoadedFile("1,a\n2,A\n3,a\n", spellings="merge").schema.classes == ("a",)
    assert LoadedFile("1,a\n2,A\n3,a\n", spellings="keep").schema.classes == ("A", "a")


def test_a_category_may_share_its_columns_name_below_a_plain_header(knn, write):
    write("d.csv", "length,capitals,spam\n" + "12,3,spam\n40,0,ham\n15,2,spam\n35,1,ham\n")
    report = knn("evaluate d.csv --k 1 --json").json
    assert (report["label"], report["features"], report["rows"]) == ("spam", ["length", "capitals"], 4)
