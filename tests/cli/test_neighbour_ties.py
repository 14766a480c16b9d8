"""`neighbours` reports a tie at rank k, and `--of` selects only the row that it names."""

import json
import sys

import pytest


@pytest.fixture(autouse=True)
def write_items(write):
    write("d.csv", "id,price\n1,10\n2,20\n5,30\nitem-17,70\n,95\n")


@pytest.mark.parametrize(("k", "expected"), [(1, ["2"]), (2, []), (4, [])])
def test_json_marks_tied_queries(knn, k, expected):
    records = map(json.loads, knn(f"neighbours d.csv --id id --k {k} --json").lines)
    assert [record["query"] for record in records if record.get("tied")] == expected


@pytest.mark.parametrize("option", ["", "--json", "-o out.csv", "-o out.parquet"])
def test_tie_is_warned_about_once(knn, option):
    assert knn(f"neighbours d.csv --id id --row 15 --row 25 --k 1 {option}").err.count("tied at rank 1") == 1
    assert "tied" not in knn(f"neighbours d.csv --id id --row 16 --k 1 {option}").err


def test_tie_adds_no_column_or_row(knn):
    lines = knn("neighbours d.csv --id id --of 2 --k 1 --scale none").lines
    assert lines == ["query\trank\tneighbour\tdistance", "2\t1\t1\t10"]


def test_terminal_report_shows_tie(knn, monkeypatch):
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda self: True, raising=False)
    assert "tied at rank 1" in knn("neighbours d.csv --id id --of 2 --k 1").out


@pytest.mark.parametrize("command", ["neighbours", "outliers"])
@pytest.mark.parametrize(("name", "suggestions"), [("4", "'2', '5'"), ("ITEM-71", "'item-17'")])
def test_unknown_id_error_suggests_similar_ids(knn, command, name, suggestions):
    assert knn(f"{command} d.csv --id id --of {name}").has_error(f"'{name}'", suggestions)


def test_line_number_selects_only_rows_without_id(knn):
    assert knn("neighbours d.csv --id id --of 6 --k 1 --json").json["neighbours"][0]["id"] == "item-17"
