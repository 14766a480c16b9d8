"""`impute` writes the format that -o names, and every other cell keeps its value."""

from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

TABLE = "y|x\n10|1.50\n{}|1.50\n90|9.25\n"


@pytest.mark.parametrize(
    "source, delimiter, output, expected_delimiter",
    [
        ("d.csv", ",", "out.tsv", "\t"),
        ("d.tsv", "\t", "out.csv", ","),
        ("d.txt", " ", "out.csv", ","),
        ("d.txt", "|", "out.CSV", ","),
        ("d.txt", ";", "out.csv", ";"),
        ("d.csv", "\t", "out.csv", "\t"),
        ("d.txt", "|", "out.txt", "|"),
    ],
)
def test_suffix_sets_the_delimiter(source, delimiter, output, expected_delimiter, knn, write):
    write(source, TABLE.format("?").replace("|", delimiter))
    assert knn(f"impute {source} --k 1 -o {output}").status == 0
    assert Path(output).read_text("utf-8-sig") == TABLE.format(10).replace("|", expected_delimiter)


@pytest.mark.parametrize("arguments", ["d.csv -o out.arrow", "d.csv -o out.ndjson", "d.parquet -o out.txt"])
def test_suffix_of_another_format_is_rejected(arguments, knn, write):
    write("d.csv", TABLE.format("").replace("|", ","))
    knn("impute d.csv -o d.parquet")
    assert knn(f"impute {arguments}").has_error(".csv, .tsv or .parquet", status=2)


def test_headerless_table_stays_headerless(knn, write):
    write("d.tsv", "10\t1.5\n?\t1.5\n90\t9.5\n")
    knn("impute d.tsv --k 1 -o out.csv")
    assert Path("out.csv").read_text("utf-8-sig") == "10,1.5\n10,1.5\n90,9.5\n"


def test_parquet_from_text_stores_numbers_and_keeps_codes(knn, write):
    write("d.csv", "id,section,y,x\n007,1.1,10,1.5\n008,1.10,,1.5\n009,,90,9.5\n")
    assert knn("impute d.csv --k 1 --ignore id,section -o out.parquet").status == 0
    assert parquet.read_table("out.parquet").to_pydict() == {
        "id": ["007", "008", "009"],
        "section": ["1.1", "1.10", ""],
        "y": [10, 10, 90],
        "x": [1.5, 1.5, 9.5],
    }


def test_json_booleans_stay_booleans_in_parquet(knn, write):
    write("d.jsonl", '{"on": true, "x": 1.5}\n{"on": null, "x": 1.5}\n{"on": false, "x": 9.5}\n')
    knn("impute d.jsonl --k 1 -o out.parquet")
    assert parquet.read_table("out.parquet")["on"].to_pylist() == [True, True, False]


def test_decimal_keeps_its_digits_in_csv(knn):
    amounts = [Decimal("12345678901234567890.10"), Decimal("1.50")]
    parquet.write_table(pa.table({"amount": amounts, "y": [2.5, None]}), "d.parquet")
    knn("impute d.parquet -o out.csv")
    assert Path("out.csv").read_text("utf-8-sig") == "amount,y\n12345678901234567890.10,2.5\n1.50,2.5\n"


def test_partitions_are_written_in_one_column_order(knn, write):
    write("donors.csv", "y,x\n10,1.5\n90,9.5\n")
    write("parts/a.csv", "y,x\n,1.5\n")
    write("parts/b.csv", "x,y\n9.5,\n")
    assert knn("impute parts -m donors.csv --k 1").lines == ["y,x", "10,1.5", "90,9.5"]


@pytest.mark.parametrize(
    "first, second, expected",
    [
        ("1700000000000000000", "1700002000000000000", "1700001000000000000"),
        ("900000000000000001", "900000000000000001", "900000000000000001"),
        ("1" + "0" * 24, "1" + "0" * 24, "1" + "0" * 24),
        ("($5.00)", "($7.00)", "($6.00)"),
    ],
)
def test_number_uses_its_columns_format(first, second, expected, knn, write):
    write("d.csv", f"n,x\n{first},1.5\n{second},1.5\n,1.5\n")
    assert knn("impute d.csv").lines[3] == f"{expected},1.5"
