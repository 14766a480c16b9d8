"""Text that knn writes to CSV is never a formula, and knn reads it back as the original value."""

import csv
import json
from pathlib import Path

import pytest

FORMULAS = ["=1+1", "+ve", "-ve", "@SUM(A1)", "＝1", "'=quoted", "-2+3"]
UNESCAPED = ["-5", "+1.5e3", "-5%", "-$3.50", "+2 kg", "-1,5", "'tis"]


def read_csv(name):
    return list(csv.reader(Path(name).read_text("utf-8-sig").splitlines()))


@pytest.fixture
def formula_file(write):
    records = [{"=note": text, "x": index + 0.5} for index, text in enumerate(FORMULAS + UNESCAPED)]
    write("train.csv", "x,label\n0.5,a\n1.5,a\n9.5,b\n")
    return write("d.jsonl", "\n".join(map(json.dumps, records)))


@pytest.mark.parametrize(
    "command",
    [
        "predict d.jsonl -m train.csv --keep all -o out.csv",
        "outliers d.jsonl --ignore =note --show =note -o out.csv",
        "impute d.jsonl --ignore =note -o out.csv",
        "impute d.jsonl --ignore =note",
    ],
)
def test_formulas_are_escaped_and_signed_numbers_are_not(command, formula_file, knn, write):
    result = knn(command)
    if "-o" not in command.split():
        write("out.csv", result.out)
    header, *rows = read_csv("out.csv")
    assert [row[header.index("'=note")] for row in rows] == [f"'{text}" for text in FORMULAS] + UNESCAPED


def test_escaped_text_is_read_as_the_original(formula_file, knn):
    knn("impute d.jsonl --ignore =note -o out.csv")
    lines = knn("predict out.csv -m train.csv --keep =note --json").lines
    assert [json.loads(line)["keep"]["=note"] for line in lines] == FORMULAS + UNESCAPED


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_rewritten_text_has_only_the_imputed_cells_escaped(delimiter, knn, write):
    text = "c|change|x\n=1+1|-5%|1.5\n=1+1|-5%|1.5\n{}|{}|1.5\nok|2%|9.5\n".replace("|", delimiter)
    write("d.txt", text.format("", ""))
    assert knn("impute d.txt --k 2").out == text.format("'=1+1", "-5%")


def test_imputed_cell_with_a_semicolon_is_quoted(knn, write):
    write("d.csv", 'c,x\n"a;=1",1.5\n"a;=1",1.5\n,1.5\n' + "ok,9.5\n" * 3)
    assert knn("impute d.csv --k 2 --categorical c").lines[3] == '"a;=1",1.5'


def test_single_quoted_label_is_not_an_escape(knn, write):
    write("d.csv", "x,label\n1,'-1'\n2,'-1'\n8,'1'\n9,'1'\n5,=a'\n")
    assert knn("predict -m d.csv --k 1 --row 1 --row 9").lines == ["'-1'", "'1'"]
    knn("predict d.csv -m d.csv --k 1 --keep x -o out.csv")
    assert knn("predict -m out.csv --k 1 --row 1 --row 5").lines == ["'-1'", "=a'"]
