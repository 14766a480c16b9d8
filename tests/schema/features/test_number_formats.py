"""Excel's Accounting format, and percentages across CSV and workbooks."""

import json

import numpy as np
import openpyxl
import pytest

from tests.read_helpers import LoadedFile

LABELS = ["low"] * 10 + ["high"] * 10
FRACTIONS = [index / 20 for index in range(20)]


@pytest.mark.parametrize(
    "cells",
    [
        [" $1,234.50 ", " $(20.00)", " $-   "],
        ["$ 1,234.50", "$ (20.00)", "$ -"],
        [" 1.234,50 € ", "(20,00) €", " -   € "],
        [" 1,234.50 ", " (20.00)", " -   "],
        ["1\u2007234.50", "(20.00)", "0"],
    ],
)
def test_accounting_format_is_numeric(cells):
    text = "amount,label\n" + "".join(f'"{cell}",a\n' for cell in cells)
    assert [row[0] for row in LoadedFile(text).rows] == [1234.5, -20, 0]


def test_dash_that_is_declared_missing_does_not_hide_zeros():
    text = "amount,label\n$5.50,a\n$-,a\n$0.00,b\n"
    assert [row[0] for row in LoadedFile(text, missing=("$-",)).rows] == [5.5, None, 0]


def test_bare_dash_is_not_zero(knn, write):
    write("d.csv", "amount,label\n" + "".join(f"{index}.5,a\n" for index in range(20)) + "-,b\n")
    assert knn("evaluate d.csv").has_error("'-'", "--missing")


def write_workbook(path, values, number_format):
    workbook = openpyxl.Workbook()
    workbook.active.append(["rate", "label"])
    for row_number, row in enumerate(zip(values, LABELS), 2):
        workbook.active.append(row)
        workbook.active.cell(row_number, 1).number_format = number_format
    workbook.save(path)


@pytest.fixture
def rate_files(write):
    write_workbook("percent.xlsx", FRACTIONS, "0%")
    write_workbook("fraction.xlsx", FRACTIONS, "General")
    write_workbook("points.xlsx", range(0, 100, 5), "General")
    write("percent.csv", "rate,label\n" + "".join(f"{rate:.0%},{label}\n" for rate, label in zip(FRACTIONS, LABELS)))


@pytest.mark.parametrize(
    ("training_path", "query_path"),
    [("percent.csv", "percent.xlsx"), ("percent.xlsx", "percent.csv"), ("percent.csv", "points.xlsx")],
)
def test_percentages_match_across_formats(knn, rate_files, training_path, query_path):
    assert knn("predict --k 1", query_path, "-m", training_path).lines == LABELS


@pytest.mark.parametrize(
    ("training_path", "query_path"),
    [("percent.csv", "fraction.xlsx"), ("fraction.xlsx", "percent.csv"), ("fraction.xlsx", "percent.xlsx")],
)
def test_ambiguous_percentage_scale_is_an_error(knn, rate_files, training_path, query_path):
    assert knn("predict", query_path, "-m", training_path).has_error("'rate'", "percent")


def test_format_2_model_reads_workbook_percentages_as_fractions(knn, rate_files):
    knn("train fraction.xlsx --k 1")
    with np.load("model.npz") as model:
        arrays = dict(model)
    header = json.loads(arrays["header"].item())
    del header["layout"]["features"][0]["percent_is_fraction"]
    np.savez("model.npz", **arrays | {"knn_format": np.array(2), "header": np.array(json.dumps(header))})
    assert knn("predict percent.xlsx").lines == LABELS
