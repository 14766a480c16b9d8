"""Missing markers, invalid rows and warnings. A suggested option resolves its error and has no other effect."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest

from knn_cli import KNNClassifier
from knn_cli.errors import DataError
from tests.read_helpers import LoadedFile


def extract_option(message, option):
    return shlex.split(re.search(rf"""{option} (?:'[^']*'|\S*[^\s.;,])""", message)[0])


def get_missing_counts(result):
    return {name: column["missing"] for name, column in result.json["columns"].items()}


@pytest.mark.parametrize("name", ["sugar", "blood sugar", "a=b", "1", "-x", "猫"])
def test_hint_for_text_among_numbers_affects_only_its_column(knn, write, name):
    write("d.csv", f"kids,{name},class\n" + "none,1.5,A\nsome,2.5,B\n" * 9 + "none,none,A\n")
    option = extract_option(knn("inspect d.csv --header").err, "--missing")
    assert get_missing_counts(knn("inspect d.csv --header --json", *option)) == {"kids": 0, name: 1}


def test_column_marker_overrides_global_marker(knn, write):
    write("d.csv", "a,b,c,class\n0,0,0,<=5\n1,1,1,A\n2,2,2,A\n3,3,3,B\n4,4,4,B\n")
    assert get_missing_counts(knn("inspect d.csv --json --not-missing b=0 --missing 0")) == {"a": 1, "b": 0, "c": 1}
    knn("train d.csv --missing 1-2=0")
    assert get_missing_counts(knn("inspect --json")) == {"a": 1, "b": 1, "c": 0}
    assert "2 missing cells" in knn("predict --row 0,0,0").err
    assert knn("inspect d.csv --missing d=0").has_error("no column 'd'")
    for marker in ("<=5", "*=<=5", "class=<=5"):
        assert knn("inspect d.csv --json --missing", marker).json["rows"] == 4


@pytest.mark.parametrize(
    "save",
    [
        lambda table: table.to_csv("d", index=False),
        lambda table: table.to_csv("d", index=False, sep=";", decimal=","),
        lambda table: table.astype({"x": "float32"}).to_parquet("d"),
        lambda table: table.assign(x=[f"{x} KG" for x in table.x]).to_csv("d", index=False),
    ],
)
def test_hint_for_sentinel_works_in_any_storage_format(knn, save):
    save(pd.DataFrame({"x": [-99.9, *np.arange(29) / 7], "z": [-99.9, -200.5] * 15, "class": ["A", "B"] * 15}))
    option = extract_option(knn("inspect d").err, "--missing")
    assert get_missing_counts(knn("inspect d --json", *option)) == {"x": 1, "z": 0}


@pytest.mark.parametrize(
    ("value", "is_marker"), [(480, False), (999, True), (9.97e36, True), (-400, True), (700, False)]
)
def test_large_value_is_not_a_sentinel(knn, write, value, is_marker):
    write(
        "d.csv", "x,class\n" + "".join(f"{x},{'AB'[index % 2]}\n" for index, x in enumerate([value, *range(3, 222, 9)]))
    )
    assert ("--missing" in knn("evaluate d.csv").err) == is_marker


def test_numeric_marker_matches_any_spelling_in_a_category():
    assert LoadedFile("c,class\n-9.0,A\n1,B\n", categorical=("c",), missing=("-9",)).rows == [[None, "A"], ["1", "B"]]


def test_na_among_categories(knn, write):
    write("d.csv", "region,x,class\nNA,1,A\nEMEA,NA,B\nEMEA,2,B\nNA,3,A\n")
    option = extract_option(knn("inspect d.csv").err, "--not-missing")
    assert get_missing_counts(knn("inspect d.csv --json", *option)) == {"region": 0, "x": 1}


def make_csv_with_invalid_rows():
    """Return 200 valid rows, the last 12 of which are each followed by an invalid one."""
    invalid_lines = ["1,A\n", "1O,2,junk\n", "1,inf,A\n"]
    lines = ["x,y,class\n"]
    for index in range(200):
        lines.append(f"{index}.5,1,{'AB'[index % 2]}\n")
        if index > 187:
            lines.append(invalid_lines[index % 3])
    return "".join(lines)


INVALID_CSV = make_csv_with_invalid_rows()


@pytest.mark.parametrize(
    "command", ["evaluate bad.csv", "evaluate good.csv --test bad.csv", "predict bad.csv -m good.csv"]
)
def test_invalid_rows_are_reported_together(knn, write, command):
    write("good.csv", "x,y,class\n1,1,A\n2,2,B\n3,3,A\n4,4,B\n")
    write("bad.csv", INVALID_CSV)
    lines = ", ".join(map(str, range(191, 210, 2)))
    assert knn(command).has_error("line 191", "12 rows", f"{lines} and 2 more", "--skip-bad-rows")
    assert f"skipped 12 bad rows (lines {lines} and 2 more)" in knn(f"{command} --skip-bad-rows").err


def test_skipped_rows_do_not_affect_results(knn, write):
    write("bad.csv", INVALID_CSV)
    write("clean.csv", "".join(line for line in INVALID_CSV.splitlines(True) if ".5" in line or "class" in line))
    for command in ("evaluate {} --json", "evaluate few.csv --test {} --json"):
        write("few.csv", "x,y,class\n1,1,A\n2,2,B\n3,3,A\n")
        assert knn(command.format("bad.csv --skip-bad-rows")).json == knn(command.format("clean.csv")).json


def test_all_invalid_rows_of_a_long_query_file_are_counted(knn, write):
    write("d.csv", "1,A\n2,B\n3,A\n")
    write("q.txt", "1\nx\n" + "1.0000000000000000000000000000001\n" * 400_000 + "y\n")
    result = knn("predict q.txt -m d.csv --k 1")
    assert result.has_error("2 rows", "400003")
    assert result.out == "A\n"


def test_every_query_has_an_output_line(knn, write):
    write("d.csv", "x,y,class\n0,0,low\n9,9,high\n")
    write("q.csv", 'name,x,y\n,,\na,0,0\n\n"","",""\nb,oops,0\nc\nd,9,9\n,,\n')
    command = "predict q.csv -m d.csv --k 1 --skip-bad-rows"
    result = knn(command)
    assert result.lines == ["", "low", "", "", "", "high", ""]
    assert "lines 2, 5, 9" in result.err
    assert knn(f"{command} --keep name --proba").lines[1:5] == ["\t\t\t", "a\tlow\t0\t1", "\t\t\t", "b\t\t\t"]
    records = [json.loads(line) for line in knn(f"{command} --json --explain").lines]
    assert [(record["label"], len(record["neighbours"])) for record in records][4:6] == [(None, 0), ("high", 1)]
    knn(f"{command} -o out.csv")
    assert pd.read_csv("out.csv")["class"].isna().tolist() == [not line for line in result.lines]
    assert knn("predict -m d.csv --k 1", write("only.csv", ",\n,\n")).lines == ["", ""]


def test_an_empty_query_is_the_same_in_parquet(knn, write):
    write("d.csv", "x,y,class\n0,0,low\n9,9,high\n")
    pd.DataFrame({"x": [0, None, 9], "y": [0, None, None]}).to_parquet("q.parquet")
    assert knn("predict q.parquet -m d.csv --k 1").lines == ["low", "", "high"]


def test_many_skipped_rows_are_counted():
    assert "and 1,495 more" in LoadedFile("x,class\n1,A\n2,B\n" + "3,\n" * 1500).warnings


@pytest.mark.parametrize("cells", [[3 * index for index in range(12)], [f"{index} mm" for index in range(12)]])
def test_measurements_are_not_inferred_as_a_class_label(cells):
    rows = "".join(f"{index}.5,{cell}\n" for index, cell in enumerate(cells * 4))
    with pytest.raises(DataError, match=r"--label.*--regress"):
        LoadedFile("x,size\n" + rows)
    assert "--regress" in LoadedFile("x,size\n" + rows, label="size").warnings
    assert "--regress" in LoadedFile("x,target\n" + rows).warnings


def test_numbered_classes_are_a_label():
    assert not LoadedFile("".join(f"{index}.5,{index % 26}\n" for index in range(104))).warnings


def test_a_range_of_columns():
    text = "a,b,1-2,d,class\n1,2,3,4,A\n5,6,7,8,B\n"
    assert LoadedFile(text, ignore=("2-3,a",)).feature_names == ["d"]
    assert LoadedFile(text, ignore=("1-2",)).feature_names == ["a", "b", "d"]
    with pytest.raises(DataError, match="no column"):
        LoadedFile(text, ignore=("4-99999999",))


def test_booleans_equal_one_and_zero(knn, write):
    write("words.csv", "a,b,class\nTRUE,1.5,True\nFALSE,2.5,False\n,0.5,True\nTRUE,3,1\n")
    write("digits.csv", "a,b,class\n1,1.5,1\n0,2.5,0\n,0.5,1\n1,3,1\n")
    for options in ("--scale zscore", "--metric cosine"):
        confusion_matrices = [
            knn(f"evaluate {train}.csv --test {test}.csv --json {options}").json["confusion"]
            for train in ("words", "digits")
            for test in ("words", "digits")
        ]
        assert confusion_matrices == [confusion_matrices[0]] * 4
    assert knn("predict -m digits.csv --k 1 --row false,2.4").lines == ["0"]
    assert "False" in knn("predict -m words.csv --k 1 --row 0,2.4 --explain").lines[4]


@pytest.mark.parametrize(
    ("transform_label", "options"),
    [(lambda y: np.array(["x", "y", "z"])[y], ""), (lambda y: 7 - y, ""), (lambda y: y * 1.5, "--regress")],
)
def test_label_leakage_causes_a_warning(knn, transform_label, options):
    rng = np.random.default_rng(0)
    label = rng.random(30) if options else rng.integers(0, 3, 30)
    table = pd.DataFrame(
        {"x": rng.random(30), "few": rng.integers(0, 2, 30), "twin": transform_label(label), "label": label}
    )
    table.to_csv("d.csv", index=False)
    warnings = knn(f"evaluate d.csv {options}").err
    assert warnings.count("may leak the label") == 1
    assert "--ignore twin" in warnings


def test_estimator_warns_of_a_sentinel():
    with pytest.warns(UserWarning, match="-999 sets most"):
        KNNClassifier().fit([[-999], *([index / 3] for index in range(29))], [0, 1] * 15)


def test_stored_index_is_never_the_label():
    table = pd.DataFrame({"label": list("xyxy"), "a": [1, 2, 3, 4], "kind": list("AABB")})
    assert LoadedFile(table.set_index("label").to_parquet()).schema.label.name == "kind"
