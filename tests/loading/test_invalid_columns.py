"""One error lists every invalid column, and warnings count only the rows that are used."""

import shlex

import numpy as np
import pandas as pd
import pytest


def make_table(column_count):
    columns = {f"size {index}": (np.arange(60) * 7 + index) % 23 + 0.5 for index in range(column_count)}
    days = [f"2021-03-{day % 28 + 1:02}" for day in range(60)]
    return pd.DataFrame(columns | {"day": days, "label": ["a", "b"] * 30}).astype(str)


def get_suggested_options(result):
    return shlex.split(result.err.rpartition(" give ")[2])


@pytest.mark.parametrize("command", ["evaluate d.csv", "evaluate clean.csv --test d.csv", "evaluate parts"])
def test_the_suggested_options_resolve_every_column(knn, write, command):
    table = make_table(3)
    write("clean.csv", table.to_csv(index=False))
    invalid_cells = {(3, "size 0"): "n/k", (40, "size 0"): "-", (9, "size 1"): "it's $5", (50, "day"): "soon"}
    for (row_index, name), text in invalid_cells.items():
        table.loc[row_index, name] = text
    write("d.csv", table.to_csv(index=False))
    write("parts/a.csv", table[:30].to_csv(index=False))
    write("parts/b.csv", table[30:].to_csv(index=False))
    result = knn(command)
    assert result.has_error("3 columns", "'size 0' (line 5)", "'n/k'", "'size 1'", "'day'", "'soon'")
    assert knn(f"{command} --json", *get_suggested_options(result)).json["rows"] == 60


@pytest.mark.parametrize("is_one_marker", [True, False])
def test_ten_columns_are_listed_and_all_are_resolved(knn, write, is_one_marker):
    table = make_table(13)
    for index in range(13):
        table.iloc[index + 1, index] = "none" if is_one_marker else f"none{index}"
    result = knn("evaluate", write("d.csv", table.to_csv(index=False)))
    assert result.has_error("13 columns", "3 more")
    assert result.err.count("Column '") == 10
    assert knn("evaluate d.csv --json", *get_suggested_options(result)).json["rows"] == 60


def test_rows_that_no_marker_resolves_are_skipped(knn, write):
    table = make_table(2)
    table.loc[3, "size 0"] = "n/k"
    table.loc[5, "size 1"] = "inf"
    result = knn("evaluate", write("d.csv", table.to_csv(index=False) + "1,2\n"))
    assert get_suggested_options(result) == ["--missing", "size 0=n/k", "--skip-bad-rows"]
    assert knn("evaluate d.csv --json", *get_suggested_options(result)).json["rows"] == 59


def test_an_unlabelled_row_adds_no_missing_cell(knn, write):
    write("d.csv", "x,colour,label\n1,red,a\n2,,a\n,,\n,red,\n8,blue,b\n9,blue,b\n")
    assert "1 missing cell (1 in 'colour')" in knn("evaluate d.csv --k 1").err


def test_a_skipped_query_adds_no_warning(knn, write):
    write("d.csv", "x,z,colour,label\n1,1,red,a\n2,2,red,a\n8,8,blue,b\n9,9,blue,b\n")
    result = knn("predict -m d.csv --k 1 --skip-bad-rows", write("q.csv", "x,z,colour\n1,1,red\nbad,,green\n"))
    assert result.lines == ["a", ""]
    assert "green" not in result.err
    assert "missing cell" not in result.err
