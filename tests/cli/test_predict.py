"""`knn predict`: query columns, invalid rows, output formats and explanations."""

import csv
import json
from pathlib import Path

import pytest

PEOPLE = "id,height,colour,size\n7,150,red,small\n9,160,red,small\n4,180,blue,large\n5,190,blue,large\n"


@pytest.fixture
def people_path(write):
    return write("people.csv", PEOPLE)


@pytest.mark.parametrize(
    "queries",
    [
        "155,red\n185,blue\n",
        "155 red\n185 blue",
        "1;155,0;red\r\n2;185,0;blue\r\n",
        "1\t155\tred\tlarge\n2\t185\tblue\t?\n",
        "COLOUR,note,Height\nred,x,155\nblue,y,185\n",
        "New people\n\nheight|colour\n155|RED\n# a comment | with | bars\n185|blue\n",
        "1,155,red,,,\n2,185,blue,,,\n",
        ",red\n185,\n",
        "155,red,\n185,blue,\n",
    ],
)
def test_columns_are_matched_by_name_or_position(knn, write, people_path, queries):
    assert knn("predict --k 1 -m", people_path, write("q.txt", queries)).lines == ["small", "large"]


@pytest.mark.parametrize(
    ("queries", "expected_phrases"),
    [
        ("155\n", ["expects", "height, colour"]),
        ("height,color\n155,red\n", ["'colour'"]),
        ("1,2,red,155\n", ["'155'", "label"]),
        ("height,height,colour\n1,2,red\n", ["two columns"]),
        ('"1,234",red\n', ["--decimal"]),
    ],
)
def test_mismatched_columns_are_rejected(knn, write, people_path, queries, expected_phrases):
    assert knn("predict -m", people_path, write("q.txt", queries)).has_error(*expected_phrases)


def test_inline_rows_by_position_and_name(knn, people_path):
    assert knn("predict --k 1 --row 155,red --row colour=blue,height=185 -m", people_path).lines == ["small", "large"]
    assert knn("predict --row hieght=1,colour=red -m", people_path).has_error("'height'")


@pytest.mark.parametrize("invalid_row", [b"tall,red", b"155", b"155,r\xe9d", b"inf,red"])
def test_predictions_before_invalid_row_are_written(knn, write, people_path, invalid_row):
    result = knn(
        "predict --k 1 -m", people_path, write("q.txt", b"155,red\n\n185,blue\n" + invalid_row + b"\n155,red\n")
    )
    assert result.has_error("line 4")
    assert result.out == "small\nlarge\n"


def test_valid_first_row_is_predicted_before_many_invalid_rows(knn, write, people_path):
    result = knn("predict --k 1 -m", people_path, write("q.txt", "155,red\n" + "1,2,3,4,5\n" * 3))
    assert result.has_error("line 2")
    assert result.out == "small\n"


def test_invalid_row_in_later_batch_has_source_line_number(knn, write, people_path):
    result = knn("predict -m", people_path, write("q.txt", "155.000000000000000001,red\n" * 200_000 + "\ntall,red\n"))
    assert result.has_error("line 200002", "tall")
    assert result.out.count("\n") == 200_000


def test_probabilities_follow_kept_columns(knn, write, people_path):
    write("q.csv", "name,height,colour\n007,155,red\n")
    assert knn("predict q.csv --proba --keep name -m", people_path).lines == [
        "name\tsize\tlarge\tsmall",
        "007\tsmall\t0.333333\t0.666667",
    ]
    assert knn("predict q.csv --keep all -m", people_path).lines[1] == "007\t155\tred\tsmall"
    assert knn("predict q.csv --json -m", people_path).json == {
        "label": "small",
        "shares": {"large": 0.333333333, "small": 0.666666667},
    }


def test_csv_output_has_bom_and_escaped_formulas(knn, write):
    write("d.txt", "x\t=kind\n0\t=1+1\n9\t猫\n")
    write("q.txt", 'x\tnote\n-1\t@SUM(A1)\n9\t"a,""b"""\n')
    knn("predict q.txt -m d.txt --k 1 --keep all -o out.csv")
    text = Path("out.csv").read_text("utf-8")
    assert text.startswith("\ufeff")
    assert list(csv.reader(text[1:].splitlines())) == [
        ["x", "note", "'=kind"],
        ["-1", "'@SUM(A1)", "'=1+1"],
        ["9", 'a,"b"', "猫"],
    ]


def test_output_does_not_overwrite_input(knn, write, people_path):
    write("q.csv", "155,red\n")
    assert knn("predict q.csv -o ./q.csv -m", people_path).has_error("q.csv")
    assert knn("predict q.csv -o people.csv -m", people_path).has_error("people.csv")
    assert people_path.read_text() == PEOPLE


def test_failed_run_keeps_existing_output(knn, write, people_path):
    write("out.tsv", "old")
    assert knn("predict -o out.tsv -m", people_path, write("q.csv", "155,red\ntall,red\n")).has_error("tall")
    assert Path("out.tsv").read_text() == "old"


def test_unusual_values_are_warned_about_once_per_column(knn, write, people_path):
    stderr = knn("predict -m", people_path, write("q.csv", "1.55,green\n1.85,green\n")).err
    assert stderr.count("far outside") == stderr.count("never saw 'green'") == 1
    assert "line 1: 1.55" in stderr
    assert "height, colour" in stderr


def test_directory_predictions_include_file_names(knn):
    knn("samples")
    assert knn("predict digits -m digits").lines[-1] == "7_4.txt\t7"
    assert knn("predict digits/2_1.txt -m digits").lines == ["2"]


def test_explain_groups_equidistant_rows_of_one_label(knn, write):
    write("d.txt", "0.1 B\n0.3 B\n0.3 A\n0.2 A\n5 A\n")
    voters = knn("predict -m d.txt --row 0.2 --scale none --explain --json").json["neighbours"]
    assert [(voter["source"], voter["line"], voter["label"], voter["count"]) for voter in voters] == [
        ("d.txt", 4, "A", 1),
        ("d.txt", 3, "A", 1),
        ("d.txt", 1, "B", 2),
    ]
    assert [voter["weight"] for voter in voters] == pytest.approx([1 / 3, 2 / 9, 4 / 9])
    assert [voter["distance"] for voter in voters] == pytest.approx([0, 0.1, 0.1])


def test_explain_shows_values_and_summarises_ties(knn, write):
    write("d.csv", "weight,noise,kind\n" + "5 kg,1,A\n" * 3000 + "9 kg,1,B\n" * 3000 + "9 kg,2,B\n")
    report = knn("predict -m d.csv --row 5,1 --explain").out
    assert "2 and 2,999 more" in report
    assert "5kg" in report
    assert "Decided by: weight (100%)" in report


def test_regression_predictions(knn, write):
    write("d.txt", "0 0.1\n1 0.1\n2 0.1\n9 7.5\n")
    assert knn("predict -m d.txt --regress --row 1").lines == ["0.1"]
    assert json.loads(knn("predict -m d.txt --regress --row 9 --k 2 --json --explain").out)["label"] == 3.8
    assert knn("predict -m d.txt --regress --row 1 --proba").has_error("--proba", status=2)


def test_model_as_input_is_rejected(knn, people_path):
    knn("train", people_path)
    assert knn("predict model.npz").has_error("is a model", "-m")


def test_quoted_inline_cell_may_span_lines(knn, write):
    write("d.csv", 'street,x,label\n"High St\nBath",1,near\nElm St,1,far\n')
    for row in ('"High St\nBath",1', 'x=1,"street=High St\nBath"'):
        assert knn("predict -m d.csv --k 1 --row", row).lines == ["near"]
    for row in ("Elm St,1\nElm St,1", "Elm St,1\rElm St,1", '5" St,1\n6" St,1', "\n"):
        assert knn("predict -m d.csv --k 1 --row", row).has_error("one row", status=2)


def test_inline_value_containing_column_name_is_not_a_header(knn, write):
    write("d.csv", "id,x,label\n1,q,A\n2,x;y,B\n3,q,A\n")
    assert knn("predict -m d.csv --k 1 --row x;y").lines == ["B"]


@pytest.mark.parametrize("name", ['"remarks, if any"', '"your\nremarks"', "remarks; if any", '"the ""note"""'])
def test_text_column_header_with_special_characters_is_not_a_query(knn, write, name):
    write("d.csv", f"{name},label\nthe parcel is late,post\nmy card was charged,money\n")
    write("q.csv", f'{name}\n"late, again"\nmy card\n')
    assert knn("predict q.csv -m d.csv --text 1 --k 1").lines == ["post", "money"]


def test_time_of_day_is_not_parsed_as_ignored_column(knn, write):
    write("d.csv", "when,who,label\n2021-04-20 01:00,a,night\n2021-04-20 15:00,b,day\n")
    write("q.txt", "2021-04-20 14:00\n2021-04-20 02:00\n")
    model_options = "-m d.csv --use when --id who --k 1"
    assert knn(f"predict {model_options} --row", "2021-04-20 14:00").lines == ["day"]
    assert knn(f"predict q.txt {model_options}").lines == ["day", "night"]


@pytest.mark.parametrize("date", ["2021-04-20", "20.04.2021", "4/20/2021", "2021年4月20日"])
def test_dates_with_time_of_day_are_not_libsvm(knn, write, date):
    write("d.csv", f"when,label\n{date} 01:00,night\n{date} 15:00,day\n")
    write("q.txt", f"{date} 14:00\n{date} 02:00\n")
    assert knn("predict q.txt -m d.csv --use when --k 1").lines == ["day", "night"]


def test_unseen_category_with_space_is_one_value(knn, write):
    write("d.csv", "town,label\nBath,A\nBath,A\nLeeds,B\n")
    assert knn("predict -m d.csv --keep town --row", "New York").lines[1:] == ["New York\tA"]
    assert knn("predict -m d.csv --keep town --row", "York B").lines[1:] == ["York\tA"]
