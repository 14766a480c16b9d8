"""Which columns and rows `impute` measures, and which cells it leaves unchanged."""

import json

import pytest

LABELLED_CSV = "x,y,sick\n1,10,yes\n2,20,no\n1.4,,no\n3,30,yes\n"


def make_series(missing_hours, station=""):
    lines = ["time,station,level" if station else "time,level"]
    for hour in range(100):
        level = "" if hour in missing_hours else hour + 0.5
        lines.append(f"2024-01-{1 + hour // 24:02} {hour % 24:02}:00,{station}{level}")
    return "\n".join([*lines, ""])


def read_values(result):
    return [json.loads(line)["value"] for line in result.lines]


@pytest.mark.parametrize("donors", ["", "-m d.csv"])
def test_implicit_label_is_measured_only_with_use(donors, knn, write):
    write("d.csv", LABELLED_CSV)
    result = knn(f"impute d.csv --k 1 {donors}")
    assert result.lines[3] == "1.4,10,no"
    assert "--use sick" in result.err
    assert knn(f"impute d.csv --k 1 --use sick {donors}").lines[3] == "1.4,20,no"


def test_test_file_needs_no_implicit_label_column(knn, write):
    write("train.csv", LABELLED_CSV)
    write("test.csv", "x,y\n2.9,\n")
    assert knn("impute test.csv -m train.csv --k 1").lines == ["x,y", "2.9,30"]


def test_last_column_of_fractions_is_measured(knn, write):
    write("d.csv", "y,x\n10,1.5\n20,2.5\n,2.4\n")
    assert knn("impute d.csv --k 1").lines[3] == "20,2.4"


@pytest.mark.parametrize("station", ["", "north,"], ids=["alone", "with a constant column"])
@pytest.mark.parametrize("donors", ["", "-m donors.csv"])
def test_ignored_date_is_measured_for_a_row_without_other_values(donors, station, knn, write):
    write("d.csv", make_series({20, 80}, station))
    write("donors.csv", make_series({20, 80}, station))
    result = knn(f"impute d.csv --json {donors}")
    assert read_values(result) == ["20.5", "80.5"]
    assert "column mean" not in result.err


def test_summary_counts_the_column_means(knn, write):
    write("d.csv", make_series({20, 79}))
    result = knn("impute d.csv --json --ignore time")
    assert read_values(result) == ["50.0", "50.0"]
    assert "2 cells got the column mean" in result.err


def test_date_sentinel_is_filled_only_if_missing_names_it(knn, write):
    write("d.csv", "until,x\n2020-01-01,1.5\n2020-01-01,1.5\n9999-12-31,1.5\n,1.5\n2021-01-01,9.5\n2021-01-01,9.5\n")
    result = knn("impute d.csv --k 2")
    assert result.lines[3:5] == ["9999-12-31,1.5", "2020-01-01,1.5"]
    assert "Filled 1 cell " in result.err
    assert knn("impute d.csv --k 2 --missing 9999-12-31").lines[3:5] == ["2020-01-01,1.5"] * 2


def test_location_sentinel_is_unchanged(knn, write):
    rows = [f"48.{index},11.{index},{index}.5" for index in range(1, 9)]
    write("d.csv", "\n".join(["lat,lon,x", *rows, "0,0,1.5", ",,1.5", ""]))
    assert knn("impute d.csv --k 1").lines[-2:] == ["0,0,1.5", "48.1,11.1,1.5"]


@pytest.mark.parametrize("donors", ["", "-m d.csv"])
@pytest.mark.parametrize("output", ["out.csv", "out.tsv"])
def test_totals_rows_and_repeated_headers_are_preserved(output, donors, knn, write, tmp_path):
    text = "shop,x,y\na,1.5,10\nb,8.5,90\nTotal,10.0,\nshop,x,y\n,,\na,1.5,{}\nb,7.5,80\nTotal,9.0,\n"
    write("d.csv", text.format(""))
    assert knn(f"impute d.csv --k 1 -o {output} {donors}").status == 0
    assert (tmp_path / output).read_text().replace("\t", ",") == text.format(10)
