"""Delimited text: dialects, preambles, encodings and the line numbers in errors."""

import gzip
import json

import pytest

from knn_cli.errors import DataError
from tests.read_helpers import LoadedFile

PLAIN_CSV = "x,y,kind\n1.5,20,A\n2.5,30,B\n3.5,40,A\n"
EXPECTED_ROWS = [[1.5, 20, "A"], [2.5, 30, "B"], [3.5, 40, "A"]]
CSV_VARIANTS = {
    "tabs": PLAIN_CSV.replace(",", "\t"),
    "pipes": PLAIN_CSV.replace(",", " | "),
    "spaces": '  x   y kind\n1.5\t 20 A  \n 2.5  30 B\n3.5 40 "A"',
    "semicolons and decimal commas": PLAIN_CSV.replace(",", ";").replace(".", ","),
    "spaces and decimal commas": PLAIN_CSV.replace(",", " ").replace(".", ","),
    "quoted decimal commas": 'x,y,kind\n"1,5",20,A\n"2,5",30,B\n"3,5",40,A\n',
    "a space after each comma": PLAIN_CSV.replace(",", ", ").replace("A", '"A"'),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in PLAIN_CSV.split()),
    "windows": "\ufeff" + PLAIN_CSV.replace("\n", "\r\n") + "\x1a",
    "old mac": PLAIN_CSV.replace("\n", "\r"),
    "doubled returns": PLAIN_CSV.replace("\n", "\r\r\n"),
    "utf-16": PLAIN_CSV.encode("utf-16"),
    "utf-16, big-endian": ("\ufeff" + PLAIN_CSV).encode("utf-16-be"),
    "gzip": gzip.compress(PLAIN_CSV.encode()),
    "trailing separators": PLAIN_CSV.replace("\n", ",\n"),
    "trailing separators on some rows": PLAIN_CSV.replace("A\n", "A,,\n"),
    "a trailing separator in the header": PLAIN_CSV.replace("kind", "kind,"),
    "empty rows": "\n,,\n" + PLAIN_CSV.replace("B\n", 'B\n  \n,,\n"","",""\n,\n') + "\n\n",
    "titles": "Survey 2024,,\nPage one\n\n" + PLAIN_CSV,
    "a title above spaces": "Results of the spring survey\n" + PLAIN_CSV.replace(",", " "),
    "excel's separator line": "sep=;\n" + PLAIN_CSV.replace(",", ";"),
    "comments": "# made, today\n" * 300 + PLAIN_CSV.replace("B\n", "B\n# it's 5\" long\n"),
    "units": PLAIN_CSV.replace("kind\n", "kind\ncm,kg,\n"),
    "headings above the names": "Size,,Result\n" + PLAIN_CSV,
    "r's header": '"x" "y" "kind"\n"1" 1.5 20 "A"\n"2" 2.5 30 "B"\n"3" 3.5 40 "A"\n',
    "pandas's index": ",x,y,kind\n0,1.5,20,A\n1,2.5,30,B\n2,3.5,40,A\n",
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_each_variant_matches_plain_csv(variant):
    loaded = LoadedFile(CSV_VARIANTS[variant])
    assert loaded.feature_names == ["x", "y"]
    assert loaded.rows == EXPECTED_ROWS


def test_skipped_lines_get_a_warning():
    warnings = LoadedFile("Survey\n# one\nx,y,kind\ncm,kg,\n1,2,A\n# two\n3,4,B\n").warnings
    for expected_text in "line 1 as a title", "line 2 as comment", "line 6 as", "line 4 as the":
        assert expected_text in warnings


def test_line_numbers_count_physical_lines():
    loaded = LoadedFile('Title\n\nx,kind\n1,"two\nlines"\n\n# a, b, c\n2,12" pipe\n3,"say ""hi"", then"\n')
    assert loaded.line_numbers == [4, 8, 9]
    assert [row[1] for row in loaded.rows] == ["two\nlines", '12" pipe', 'say "hi", then']


def test_integers_with_a_space_after_each_comma():
    assert LoadedFile("1, 20, 3\n2, 30, 4\n", label="1").rows == [[20, 3, "1"], [30, 4, "2"]]


def test_late_row_can_change_the_separator():
    assert len(LoadedFile("1.5\t2\tA\n" * 500 + "1.5\t\t2\tB\n").rows) == 501


@pytest.mark.parametrize("preceding_row_count", [3, 300_000])
@pytest.mark.parametrize(
    ("row", "expected_text"),
    [
        ("1.5,B", "2 cells"),
        ("1.5,2,3,B", "4 cells"),
        ("1.5,2O,B", "column 'y' holds '2O'"),
        ("1.5,-Infinity,B", "infinite"),
        ('1.5,2,"B', "not closed"),
        ("1.5,2,\udcff", "--encoding"),
    ],
)
def test_error_has_the_physical_line_number(preceding_row_count, row, expected_text):
    text = "Title\n\nx,y,kind\n" + "1.5,2,A\n" * preceding_row_count + f"\n{row}\n" + "2.5,3,A\n" * 9
    with pytest.raises(DataError, match=f"line {preceding_row_count + 5}: .*{expected_text}"):
        LoadedFile(text.encode(errors="surrogateescape"))


@pytest.mark.parametrize("text", ['1,"A\n2,A\n3,"B\n4,B\n', '1,A\n2,B\n3,"A'])
def test_unclosed_quote_is_rejected(text):
    with pytest.raises(DataError, match="not closed"):
        LoadedFile(text)


def test_byte_order_mark_overrides_encoding_option():
    text = "1,猫\n2,狗\n"
    expected_rows = LoadedFile(text.encode("gb18030"), encoding="gb18030").rows
    assert LoadedFile(text.encode("utf-16"), encoding="gbk").rows == expected_rows
    with pytest.raises(DataError, match="--encoding"):
        LoadedFile(text.encode("utf-16-le"))


def test_explicit_separator():
    assert LoadedFile("1:2,5:A\n3:4,5:B\n", sep=":").rows == [[1, 2.5, "A"], [3, 4.5, "B"]]


def test_cell_longer_than_an_arrow_block():
    assert LoadedFile("1,A\n2," + "B" * 3_000_000 + "\n3,A\n", header=False).line_numbers == [1, 2, 3]


@pytest.mark.parametrize("content", ["", " \n,,\n", "x,kind\n", "1\n2\n3\n", gzip.compress(PLAIN_CSV.encode())[:-9]])
def test_file_without_training_data_is_rejected(content):
    with pytest.raises(DataError, match="data: "):
        LoadedFile(content)


@pytest.mark.parametrize("delimiter", ";\t|")
def test_delimiter_inside_every_row_does_not_make_the_header_a_title(delimiter):
    rows = [[f"red{delimiter}big", "A"], [f"blue{delimiter}big", "B"], [f"red{delimiter}big", "B"]]
    assert LoadedFile("tags,kind\n" + "".join(f"{tags},{label}\n" for tags, label in rows)).rows == rows
    assert LoadedFile("Results, final\n1,5;A\n2,5;B\n").rows == [[1.5, "A"], [2.5, "B"]]


@pytest.mark.parametrize("text", [",,A\n1,2,B\n3,5,A\n", ",,7\n1,2,8\n3,5,9\n", ",4,\n1,2,B\n3,5,A\n"])
def test_first_row_with_one_data_cell_is_not_a_title(knn, write, text):
    write("d.csv", text)
    assert [json.loads(line)["line"] for line in knn("outliers d.csv --json").lines] == [1, 2, 3]


@pytest.mark.parametrize("rows", [["flat 12 b,A", "red,B", "flat 14 b,A", "pale green,B"] * 5, ["p;q,A", "r;s,B"] * 10])
def test_one_invalid_row_does_not_change_the_separator(knn, write, rows):
    write("d.csv", "\n".join(["place,label", *rows, f"{rows[1]},more"]))
    assert knn("evaluate d.csv").has_error("line 22")
    assert knn("evaluate d.csv --skip-bad-rows --json").json["rows"] == 20
