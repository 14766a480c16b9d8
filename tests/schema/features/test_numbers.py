import pytest

from knn_cli.errors import DataError
from tests.read_helpers import LoadedFile


def parse_column(*cells, adjacent_cell="7", **options):
    """Return the parsed values of a column of `cells`, next to a column filled with `adjacent_cell`."""
    rows = (f"{cell}\t{adjacent_cell}\t{'AB'[index % 2]}\n" for index, cell in enumerate(cells))
    text = "x\ty\tclass\n" + "".join(rows)
    return [row[0] for row in LoadedFile(text, **options).rows]


@pytest.mark.parametrize(
    ("cells", "expected_numbers"),
    [
        (["1e3", "+.5", "-2.", " 7 "], [1000, 0.5, -2, 7]),
        (["1,5", "-2,25e1", "1.234,5"], [1.5, -22.5, 1234.5]),
        (["1,234", "1,234,567", "12"], [1234, 1234567, 12]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1 234,5", "12\u202f345,5"], [1234.5, 12345.5]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["$1,200.50", "-$3", "($4.5)", "$-1"], [1200.5, -3, -4.5, -1]),
        (["1,5 €", "−2 €"], [1.5, -2]),
        (["10%", "2.5 %"], [10, 2.5]),
        (["5 km/h", "n/a", "6km/h"], [5, None, 6]),
        (["3元", "4元"], [3, 4]),
        (["１２．５", "3", "4"], [12.5, 3, 4]),
        (["1", "", "?", "NA", "N/A", "nan", "NULL"], [1, *[None] * 6]),
    ],
)
@pytest.mark.parametrize("copy_count", [1, 200])
def test_number_notations_are_parsed(cells, expected_numbers, copy_count):
    assert parse_column(*cells * copy_count) == expected_numbers * copy_count


def test_decimal_point_after_many_decimal_commas_is_an_error():
    cells = [f"{row},5" for row in range(2000)]
    assert parse_column(*cells)[-1] == 1999.5
    with pytest.raises(DataError, match=r"line 2002.*'7\.5'"):
        parse_column(*cells, "7.5")


def test_ambiguous_comma_requires_option_or_another_column():
    with pytest.raises(DataError, match=r"'1,234'.*--decimal"):
        parse_column("1,234", "56")
    assert parse_column("1,234", "56", decimal=",") == parse_column("1,234", "56", adjacent_cell="0,5") == [1.234, 56]
    assert parse_column("1,234", "56", decimal=".") == parse_column("1,234", "56", adjacent_cell="0.5") == [1234, 56]
    assert parse_column("1.234", "56", adjacent_cell="0,5") == [1234, 56]


@pytest.mark.parametrize("other_unit_count", [1, 12])
def test_mixed_units_are_an_error(other_unit_count):
    with pytest.raises(DataError, match="'300 g'"):
        parse_column(*(f"{row} kg" for row in range(20)), *(f"{300 + row} g" for row in range(other_unit_count)))


def test_sentinel_warning_is_resolved_by_missing_option(knn, write):
    write("d.txt", "".join(f"{-999.0 if row == 14 else row / 2} {'AB'[row % 2]}\n" for row in range(30)))
    assert "line 15: -999 sets most" in knn("evaluate d.txt").err
    stderr = knn("train d.txt --missing=-999").err
    assert "1 missing cell" in stderr
    assert "sets most" not in stderr
    assert knn("predict --row=-999 --json").json == knn("predict --row ? --json").json


@pytest.mark.parametrize("query", ["3.750;2,5", "3,750\t2.5", "3750 2,5", "3 750;2,5"])
def test_decimal_separator_is_inferred_per_query_file(knn, write, query):
    write("d.csv", "4,2.5,small\n3750,2.5,large\n")
    assert knn("predict -m d.csv --k 1", write("q.txt", query)).lines == ["large"]


def test_query_may_omit_unit_but_not_change_it(knn, write):
    write("d.csv", "1,5 kg;A\n9,5 kg;B\n")
    assert knn("predict -m d.csv --k 1 --row 9 --row 1.5kg --row 9,1").lines == ["B", "A", "B"]
    assert knn("predict -m d.csv --k 1 --row 900g").has_error("'900g'")
