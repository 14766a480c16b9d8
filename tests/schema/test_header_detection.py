"""The header, the rows below it and the separator of a training file."""

import json
import random

import pytest

from knn_cli.errors import DataError
from tests.read_helpers import LoadedFile

DATA_ROWS = "1,2,A\n3,4,B\n5,6,A\n7,8,B\n"


@pytest.mark.parametrize("first_row", ["n.d.,n.d.,A", "<5,<5,C", "low,high,C", "min,max,A", "-,-,C"])
def test_a_first_row_of_words_is_not_dropped_as_units(first_row):
    with pytest.raises(DataError, match="line 2"):
        LoadedFile(f"x,y,kind\n{first_row}\n{DATA_ROWS * 10}")


@pytest.mark.parametrize(
    "units", ["cm,kg,", "(m),[s],-", "mg/dl,°C,text", "float,int,string", "Your age,Your pay,Group"]
)
def test_a_row_of_units_is_skipped(units):
    assert LoadedFile(f"x,y,kind\n{units}\n{DATA_ROWS}").line_numbers == [3, 4, 5, 6]


def test_a_first_row_of_type_names_that_are_categories_is_data():
    assert LoadedFile("medium,kind\ntext,time\n\nvideo,space\ntext,space\nvideo,time\n").line_numbers == [2, 4, 5, 6]


@pytest.mark.parametrize(
    ("first_row", "rows", "has_header"),
    [
        ("2020,name,label", [f"{'' if index < 50 else 'red'},a,{'AB'[index % 2]}" for index in range(100)], True),
        (
            "x,y,smoker",
            [f"{'?,?' if index < 50 else '1.5,2'},{'smoker' if index % 2 else 'no'}" for index in range(99)],
            True,
        ),
        ("7,A", [f"{'more' if index < 45 else index % 3},{'AB'[index % 2]}" for index in range(100)], False),
    ],
)
def test_header_detection_does_not_depend_on_row_order(first_row, rows, has_header):
    for ordered_rows in rows, rows[::-1], random.Random(0).sample(rows, len(rows)):
        loaded = LoadedFile("\n".join([first_row, *ordered_rows]), label=str(first_row.count(",") + 1))
        assert loaded.schema.has_header == has_header


@pytest.mark.parametrize(
    "lines",
    [
        ["company", "Harbor Bank", "Maple Foods", "Orion Steel"],
        ["company name", "Harbor Bank", "Maple Foods", "Orion Steel", "Delta Print"],
        ["company", "Acme, Inc.", "Maple Foods Ltd", "Orion", "Delta Print"],
        ["address", "12 High St", "14 Elm Rd", "7 Mill Lane", "9 Park Ave"],
        ["city", "New York", "New York", "San Jose", "San Jose", "New York"],
    ],
)
def test_one_column_of_text_is_not_split(knn, write, lines):
    write("d.csv", "\n".join(lines))
    rows = [json.loads(line) for line in knn("neighbours d.csv --k 1 --json --text", lines[0]).lines]
    assert [row["query"] for row in rows] == list(range(2, len(lines) + 1))


def test_a_table_of_words_is_still_split_on_spaces():
    loaded = LoadedFile("Survey\nsky wind play\nsun weak yes\nsun strong yes\nrain weak no\nrain strong no\n")
    assert loaded.feature_names == ["sky", "wind"]


def test_a_lone_quote_next_to_a_short_tab_separated_row_hides_no_rows():
    loaded = LoadedFile('x\ty\tkind\n1\t2\tA\n3\t4\t"B\n5\t6\tA\n7\n8\t9\tB\n', skip_bad_rows=True)
    assert loaded.line_numbers == [2, 4, 6]


@pytest.mark.parametrize("row_index", [0, 1, 4])
def test_an_unclosed_quote_in_a_training_file_can_be_skipped(row_index):
    rows = DATA_ROWS.splitlines()
    rows.insert(row_index, '9,9,"A')
    loaded = LoadedFile("\n".join(["x,y,kind", *rows]), skip_bad_rows=True)
    assert loaded.rows == [[1, 2, "A"], [3, 4, "B"], [5, 6, "A"], [7, 8, "B"]]
