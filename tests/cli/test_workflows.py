"""Common first tasks on tables of messages, houses and people."""

import csv
import random
from pathlib import Path

import pandas as pd
import pytest

from knn_cli import NearestNeighbors


@pytest.fixture
def samples(knn):
    knn("samples")


@pytest.fixture
def force_terminal_report(monkeypatch):
    monkeypatch.setattr("knn_cli.cli.query_input.QueryRequest.is_terminal_report", True)


@pytest.mark.parametrize(
    ("command", "row", "omitted_columns"),
    [
        ("predict --explain --json -m tickets.csv", "message=I was charged twice", "opened"),
        ("predict --regress --interval 0.9 -m houses.csv", "lat=52.2,lon=0.12,area=95", "sold,rooms,condition"),
        ("neighbours houses.csv", "area=95,rooms=4", "sold,lat,lon,condition,price"),
        ("outliers houses.csv", "area=195,price=1000", "sold,lat,lon,rooms,condition"),
    ],
)
def test_columns_omitted_from_inline_row_are_not_measured(knn, samples, command, row, omitted_columns):
    result = knn(command, "--row", row)
    assert result.lines == knn(command, "--row", row, "--ignore", omitted_columns).lines
    assert f"Not measured, since --row gives no value: '{omitted_columns.split(',')[0]}'" in result.err
    assert "--row: " not in result.err


def test_partial_inline_row_matches_between_model_and_data(knn, samples):
    knn("train tickets.csv")
    arguments = "predict --explain --json --row", "message=where is my parcel"
    assert knn(*arguments).lines == knn(*arguments, "-m", "tickets.csv").lines


@pytest.mark.parametrize("rows", [["area=95,roms=4"], ["lat=52.2,area=95"]])
def test_misspelled_or_incomplete_inline_row_is_rejected(knn, samples, rows):
    assert knn("predict -m houses.csv --regress", *(f"--row={row}" for row in rows)).has_error("no column")


def test_inline_text_keeps_commas(knn, samples):
    text = "Hello, the courier has lost the desk lamp and I need this sorted today."
    for row in (f"message={text}", f"message={text},opened=2024-03-01", f'opened=2024-03-01,"message={text}"'):
        neighbour = knn("neighbours tickets.csv --label team --k 1 --json --row", row).json["neighbours"][0]
        assert (neighbour["id"], neighbour["distance"]) == ("T-1001", 0)


def test_unnamed_text_error_suggests_named_syntax(knn, samples):
    result = knn("predict -m tickets.csv --row", "I was charged twice")
    assert result.has_error('--row "message=..."')
    assert "--skip-bad-rows" not in result.err


def write_people(id_column):
    """Write people.csv, with an id column unless `id_column` is empty.

    The last 20 rows duplicate the first 20, with a typo in the name, and either another town or no birth date.
    """
    rng = random.Random(1)

    def generate_word():
        return "".join(rng.choice("bdfklmnprst") + rng.choice("aeiou") for _ in range(3))

    towns = [generate_word() for _ in range(8)]
    rows = []
    for index in range(200):
        name = f"{generate_word()} {generate_word()}"
        email = f"{generate_word()}@example.org"
        rows.append([name, email, rng.choice(towns), f"{1900 + index % 99}-03-{10 + index % 17}"])
    for index, (name, email, town, birth_date) in enumerate(rows[:20]):
        misspelled_name = name[:3] + name[4:]
        if index % 2:
            rows.append([misspelled_name, email, rng.choice(towns), birth_date])
        else:
            rows.append([misspelled_name, email, town, ""])
    header = ["name", "email", "town", "born"]
    if id_column:
        header = [id_column, *header]
        rows = [[f"P{line_number}", *row] for line_number, row in enumerate(rows, 2)]
    with Path("people.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


@pytest.mark.parametrize("id_column", ["id", "member", ""])
def test_pairs_compare_names_by_spelling_by_default(knn, id_column):
    write_people(id_column)
    result = knn("neighbours people.csv --pairs")
    id_prefix = "P" if id_column else ""
    assert "Measuring name, email, town, born." in result.err
    pairs = {tuple(line.split("\t")[:2]) for line in result.lines[1:21]}
    assert pairs == {(f"{id_prefix}{line}", f"{id_prefix}{line + 200}") for line in range(2, 22)}


def test_text_option_overrides_fuzzy_columns(knn):
    write_people("id")
    assert "Measuring name, town." in knn("neighbours people.csv --pairs --text name --ignore born").err


def test_terminal_shows_whole_pairs_by_increasing_distance(knn, force_terminal_report):
    write_people("id")
    report = knn("neighbours people.csv --pairs").out
    ranks = [int(line.split()[0]) for line in report.splitlines()[3:] if line[:1].isdigit()]
    assert ranks[:5] == [1, 2, 3, 4, 5]
    assert ranks[-1] > 100
    assert report.count("@example.org") == 2 * len(ranks)
    assert "--within DISTANCE" in report


SALES = "shop,bread,milk,eggs\na,1,2,3\nb,2,,4\nc,3,5,1\nd,4,4,4\ne,1,1,1\n"


@pytest.mark.parametrize("totals", ["Total,11,,13\n", "grand total:,11,,\n"])
@pytest.mark.parametrize("command", ["impute", "impute -m clean.csv", "outliers", "evaluate --regress --json"])
def test_totals_row_is_neither_trained_on_nor_filled(knn, write, totals, command):
    expected_lines = knn(command, write("clean.csv", SALES)).lines
    if command.startswith("impute"):
        expected_lines += totals.splitlines()
    result = knn(command, write("d.csv", SALES + totals))
    assert result.lines == expected_lines
    assert "line 7 as a row of totals" in result.err


def test_row_named_total_without_sums_is_data(knn, write):
    assert knn("impute", write("d.csv", SALES + "Total,2,,3\n")).lines[-1] == "Total,2,3,3"


def test_ignored_columns_warning_has_usable_option(knn):
    write_people("member")
    assert "give --text name,email." in knn("neighbours people.csv --of P2").err
    assert knn("neighbours people.csv --of P2 --text name,email --ignore town").lines[1].split()[2] == "P202"


def test_missing_query_column_error_suggests_ignore(knn, samples, write):
    write("new.csv", "ticket,message\nT-9,the courier has lost my parcel\n")
    assert knn("predict -m tickets.csv new.csv").has_error("--ignore opened")
    assert knn("predict -m tickets.csv new.csv --ignore opened").lines == ["shipping"]


def test_python_warning_renders_option_as_list():
    write_people("id")
    with pytest.warns(UserWarning, match=r"give text=\['name', 'email'\]"):
        NearestNeighbors().fit(pd.read_csv("people.csv"))
