"""`--explain` in the tables, JSON lines and terminal reports of `predict` and `outliers`."""

import json
import sys

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def customers(write):
    """Write d.csv, whose label depends on `contract` only, and q.csv, whose second query is invalid."""
    rng = np.random.default_rng(0)
    contracts = rng.choice(["monthly", "yearly"], 200)
    table = pd.DataFrame({"id": [f"c{index}" for index in range(200)], "contract": contracts})
    table["tenure"] = rng.uniform(0, 60, 200).round(3)
    table["label"] = np.where(contracts == "monthly", "leaves", "stays")
    table.to_csv("d.csv", index=False)
    write("q.csv", "id,contract,tenure\nq1,monthly,2\nq2,yearly,invalid\nq3,yearly,40.5\n")


def parse_json_lines(result):
    return [json.loads(line) for line in result.lines]


def use_terminal(monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "dumb")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_table_ends_with_explanation_and_neighbours(knn, customers, name):
    command = "predict q.csv -m d.csv --id id --k 7 --skip-bad-rows --explain"
    assert knn(f"{command} --keep id --proba -o {name}").status == 0
    table = pd.read_csv(name) if name.endswith("csv") else pd.read_parquet(name)
    assert list(table) == ["id", "label", "leaves", "stays", "explanation", "neighbours"]
    assert table.iloc[1, 1:].isna().all()
    assert table.explanation[0].startswith("contract monthly")
    assert table.explanation[2].startswith("contract yearly")

    first, skipped, _ = parse_json_lines(knn(f"{command} --json"))
    assert skipped == {"label": None, "explanation": [], "neighbours": []}
    assert table.neighbours[0] == ", ".join(voter["id"] for voter in first["neighbours"][:5])
    assert list(first["explanation"][0]) == ["feature", "value", "share"]
    assert first["explanation"][0]["value"] == "monthly"


def test_report_lists_the_features_of_the_json(knn, customers):
    command = "predict -m d.csv --id id --row monthly,2 --explain"
    items = knn(f"{command} --json").json["explanation"]
    expected = ", ".join(f"{item['feature']} ({item['share']:.0%})" for item in items)
    assert knn(command).lines[-1] == f"Decided by: {expected}"


def test_only_invalid_queries_keep_their_lines(knn, customers, write):
    write("q.csv", "contract,tenure\n,\n")
    assert knn("predict q.csv -m d.csv --id id --explain --proba").lines[1:] == ["\t" * 4]


def test_neighbours_names_each_duplicate_voter(knn, write):
    write("d.csv", "x,label\n" + "1,A\n" * 2 + "2,A\n" + "9,B\n" * 8)
    lines = knn("predict -m d.csv --k 3 --row 1 --row 9 --explain --keep x").lines
    assert [line.split("\t")[-1] for line in lines[1:]] == ["2, 3, 4", "5, 6, 7, 8, 9"]


def test_kept_column_does_not_duplicate_a_name(knn, write):
    write("d.csv", "neighbours,label\n1,A\n2,A\n8,B\n9,B\n")
    header = knn("predict -m d.csv --k 1 --row 3 --explain --keep all").lines[0]
    assert header.split("\t") == ["neighbours", "label", "explanation", "predicted neighbours"]


def test_interval_is_a_table_in_a_pipe_and_a_report_on_a_terminal(knn, write, monkeypatch):
    write("d.csv", "x,price\n" + "".join(f"{index},{index * index}\n" for index in range(100)))
    command = "predict -m d.csv --regress --row 50.2 --interval 0.9 --explain"
    assert knn(command).lines[0].split("\t") == ["price", "low", "high", "explanation", "neighbours"]
    use_terminal(monkeypatch)
    assert "--row: 2501 (low " in knn(command).out


@pytest.mark.parametrize("size", [8, 32, 64])
def test_bitmap_query_is_rendered_with_its_voters(knn, write, monkeypatch, size):
    monkeypatch.setenv("COLUMNS", "80")
    left_half = ("1" * (size // 2) + "0" * (size // 2) + "\n") * size
    write("digits/a_0.txt", left_half)
    write("digits/b_0.txt", ("0" * size + "\n") * size)
    write("query.txt", left_half)
    lines = knn("predict query.txt -m digits --k 2 --explain").lines
    assert ["query", "a_0.txt", "b_0.txt"] in [line.split() for line in lines]
    query_pixels, voter_pixels = lines[-1].split()
    assert query_pixels == voter_pixels and query_pixels.startswith("████")
    assert max(map(len, lines)) <= 80


def test_long_text_wraps_within_the_terminal(knn, write, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    write("d.csv", "message,label\n" + "late parcel " * 12 + "finally,A\ncharged twice,B\n")
    lines = knn("predict -m d.csv --text message --k 1 --explain --row", "late parcel").lines
    assert max(map(len, lines)) <= 60
    assert lines[-1].endswith("finally")


def test_outlier_explanation_in_table_and_json(knn, write):
    pd.DataFrame(np.random.default_rng(0).random((100, 3)), columns=["a", "b", "c"]).to_csv("d.csv", index=False)
    write("q.csv", "a,b,c\n0.5,9.25,0.5\n0.5,invalid,0.5\n-7,,6\n")
    command = "outliers d.csv q.csv --skip-bad-rows --explain"
    assert [line.split("\t")[-1] for line in knn(command).lines] == ["explanation", "b 9.25", "", "a -7; c 6"]
    first, skipped, _ = parse_json_lines(knn(f"{command} --json"))
    assert first["explanation"] == [{"feature": "b", "value": 9.25, "share": pytest.approx(1, abs=0.01)}]
    assert skipped["explanation"] == []


def test_outlier_explanation_does_not_depend_on_row_order(knn):
    table = pd.DataFrame(np.random.default_rng(0).integers(0, 4, (60, 4)), columns=list("abcd"))
    explanations_by_order = []
    for ordered_table in (table, table[::-1]):
        ordered_table.to_csv("d.csv", index=False)
        rows = parse_json_lines(knn("outliers d.csv --scale minmax --k 3 --explain --json"))
        explanations_by_order.append([row["explanation"] for row in rows])
    assert explanations_by_order[0] == explanations_by_order[1][::-1]
