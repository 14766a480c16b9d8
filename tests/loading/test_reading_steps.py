"""Totals rows and repeated headers are skipped by every loader, whatever the batch boundaries."""

from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from knn_cli.io.decoding import LineBatch
from knn_cli.io.formats.delimited import read_delimited
from knn_cli.io.schema_hints import NO_HINTS
from knn_cli.loading.steps import read_rows, stream_rows
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.header import detect_training_header
from tests.read_helpers import LoadedFile

HEADER = "region,area,price\n"


def make_sales(start, with_totals=False):
    rows = [
        (["north", "south"][index % 2], 40 + index * 7 % 31, 900 + index * 13) for index in range(start, start + 12)
    ]
    if with_totals:
        rows.append(("Total", sum(row[1] for row in rows), sum(row[2] for row in rows)))
    return HEADER + "".join(f"{region},{area},{price}\n" for region, area, price in rows)


@pytest.mark.parametrize(
    "commands",
    [
        ["evaluate d.csv --regress --json"],
        ["evaluate base.csv --regress --test d.csv --json"],
        ["train base.csv --regress", "evaluate d.csv -m model.npz --json"],
        ["train base.csv --regress", "train d.csv --append", "evaluate model.npz --json"],
        ["evaluate parts --regress --json"],
    ],
)
@pytest.mark.parametrize("byte_order_mark", ["", "\ufeff"])
def test_every_loader_skips_totals_and_repeated_headers(knn, write, commands, byte_order_mark):
    write("base.csv", make_sales(50))
    write("parts/base.csv", make_sales(50))
    clean = make_sales(0) + make_sales(12).removeprefix(HEADER)
    concatenated = make_sales(0, with_totals=True) + byte_order_mark + make_sales(12, with_totals=True)
    scores = []
    for text in (clean, concatenated):
        Path("model.npz").unlink(missing_ok=True)
        write("d.csv", text)
        write("parts/d.csv", text)
        results = [knn(command) for command in commands]
        scores.append((results[-1].json["rows"], results[-1].json["rmse"]))
    assert scores[0] == scores[1]
    warnings = "".join(result.err for result in results)
    assert warnings.count("line 15 as a repeated header") == 1
    assert warnings.count("as a row of totals") == 2


def test_a_repeated_header_above_text_columns_is_not_data():
    text = "colour,size,kind\nred,big,yes\nblue,big,no\nred,small,no\n"
    result = LoadedFile(text * 2)
    assert result.line_numbers == [2, 3, 4, 6, 7, 8]
    assert result.feature_names == ["colour", "size"]


@pytest.mark.parametrize("text", ["red,yes\nblue,no\n" * 4, "red,big,yes\nred,small,no\nblue,big,no\n" * 2])
def test_a_duplicated_first_data_row_is_kept(text):
    assert len(LoadedFile(text).rows) == text.count("\n")


def test_a_repeated_header_in_another_order_is_an_error(knn, write):
    write("d.csv", "colour,size,kind\nred,big,yes\nblue,small,no\nsize,colour,kind\nbig,blue,no\n")
    assert knn("evaluate d.csv --header").has_error("line 4", "another order")


def test_a_row_named_total_among_the_data_is_kept():
    assert len(LoadedFile("brand,pumps,kind\nShell,1,a\nEsso,2,b\nTotal,3,a\nShell,4,b\n").rows) == 4


@given(
    lines=st.lists(st.sampled_from(["a,1", "a,2", "Total,3", "Total,2", "name,count", ","]), max_size=12),
    boundaries=st.sets(st.integers(1, 14)),
)
def test_streamed_rows_equal_those_of_the_whole_table(lines, boundaries):
    def find_header(table):
        return detect_training_header(table, True, MissingMarkers())

    text = "\n".join(["name,count", "a,1", *lines]) + "\n"
    table = read_delimited(LineBatch(text.encode()), "d", ",", NO_HINTS)
    edges = [0, *sorted(boundary + 2 for boundary in boundaries), 99]
    batches = [table.split_at_line(stop)[0].split_at_line(start)[1] for start, stop in pairwise(edges)]
    streamed = list(stream_rows(batches, find_header))
    expected = read_rows(table, find_header).data
    for attribute in ("line_numbers", "totals_lines", "repeated_header_lines", "empty_lines"):
        streamed_lines = [line for batch in streamed for line in getattr(batch, attribute)]
        assert streamed_lines == getattr(expected, attribute).tolist()
