"""`knn neighbours` and `knn outliers`: query selection, row names and output formats."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

POINTS = "id,x,y,class\na,0,0,red\nb,3,4,\nc,6,8,NA\nd,30,40,blue\ne,0,1,red\n"
UNSCALED_DATA = "d.csv --scale none"


@pytest.fixture(autouse=True)
def write_points(write, use_empty_directory):
    write("d.csv", POINTS)


@pytest.fixture
def run_on_terminal(knn, monkeypatch):
    def run_command(command_line):
        monkeypatch.setenv("COLUMNS", "80")
        monkeypatch.setattr(type(sys.stdout), "isatty", lambda self: True, raising=False)
        return knn(command_line).out

    return run_command


def parse_json_lines(result):
    return [json.loads(line) for line in result.lines]


def test_table_has_row_names_and_labels(knn):
    assert knn(f"neighbours {UNSCALED_DATA} --of a --k 3").lines == [
        "query\trank\tneighbour\tdistance\tlabel",
        "a\t1\te\t1\tred",
        "a\t2\tb\t5\t",
        "a\t3\tc\t10\tNA",
    ]


def test_default_queries_all_rows_and_caps_k(knn):
    records = parse_json_lines(knn(f"neighbors {UNSCALED_DATA} --json"))
    assert [(record["query"], len(record["neighbours"])) for record in records] == [(name, 4) for name in "abcde"]
    assert records[0]["neighbours"][0] == {"id": "e", "source": "d.csv", "line": 6, "label": "red", "distance": 1}
    assert knn("neighbours d.csv --k 5").has_error("k is 5", "4 other rows")


def test_of_selects_rows_by_id(knn):
    assert [
        record["query"] for record in parse_json_lines(knn(f"neighbours {UNSCALED_DATA} --of b --of e --json"))
    ] == ["b", "e"]
    assert knn("neighbours d.csv --of z").has_error("'z'")


def test_radius_is_inclusive_and_may_match_nothing(knn):
    records = parse_json_lines(knn(f"neighbours {UNSCALED_DATA} --row 3,4 --row 99,99 --within 5 --json"))
    assert [(record["query"], [neighbour["id"] for neighbour in record["neighbours"]]) for record in records] == [
        (1, list("beac")),
        (2, []),
    ]


def test_pairs_are_unique_and_sorted_by_distance(knn):
    def list_pairs(options):
        return [line.split("\t")[:2] for line in knn(f"neighbours {UNSCALED_DATA} --pairs {options}").lines]

    assert list_pairs("--within 5") == [["first", "second"], ["a", "e"], ["b", "e"], ["a", "b"], ["b", "c"]]
    assert list_pairs("")[1:] == [["a", "e"], ["b", "e"], ["b", "c"], ["c", "d"]]
    assert list_pairs("--within 0") == [["first", "second"]]


@pytest.mark.parametrize("command", ["neighbours --k 1", "outliers"])
def test_empty_query_keeps_its_output_row(knn, write, command):
    write("q.csv", "x,y\n,\n0,0\n,\n30,41\n,\n")
    rows = [line.split("\t") for line in knn(f"{command} {UNSCALED_DATA} q.csv").lines[1:]]
    assert [(row[0], bool(row[1])) for row in rows] == [(str(line), line % 2 == 1) for line in range(2, 7)]
    assert len(parse_json_lines(knn(f"{command} {UNSCALED_DATA} q.csv --json"))) == 5


def test_show_returns_original_text_or_stored_values(knn, write):
    write("e.csv", 'name,x,note\nAnn,1.50,"tab\there"\n"Bo ""B""",2.0,=1+1\nCy,9,c\nDi,10,d\nEd,20,e\n')
    (neighbour,) = knn("neighbours e.csv --of Ann --k 1 --show x,note --json").json["neighbours"]
    assert (neighbour["id"], neighbour["show"]) == ('Bo "B"', {"x": "2.0", "note": "=1+1"})
    assert knn("neighbours e.csv --k 1 --show all -o n.csv").status == 0
    assert pd.read_csv("n.csv").note.tolist()[:2] == ["'=1+1", "tab\there"]
    assert knn("train e.csv --no-label --id name").status == 0
    assert knn("neighbours --of Ann --k 1 --show all --json").json["neighbours"][0]["show"] == {
        "name": 'Bo "B"',
        "x": "2",
    }
    assert knn("neighbours --show note").has_error("does not hold 'note'", status=2)


def test_model_stores_ids_only_with_id_option(knn):
    assert knn("train d.csv --no-label").status == 0
    assert knn("neighbours --of 2 --k 1 --json").json["neighbours"][0] | {"distance": 0} == {
        "id": None, "source": "d.csv", "line": 6, "label": "red", "distance": 0,
    }  # fmt: skip
    assert knn("predict --row 1,2").has_error("no label", "knn neighbours")


def test_appended_rows_keep_their_ids(knn, write):
    write("more.csv", "y,x,class,id\n41,30,green,f\n")
    assert knn("train d.csv --no-label --id id").status == knn("train more.csv --append").status == 0
    assert knn("neighbours --of d --k 1").lines[1].split("\t")[2::2] == ["f", "green"]


def test_other_commands_name_rows_by_id(knn, write):
    write(
        "e.csv",
        "who,x,kind\n" + "".join(f"p{index},{index}.5,{'ab'[index > 4 or index == 2]}\n" for index in range(10)),
    )
    assert "p2" in knn("evaluate e.csv --id who --errors").out
    assert knn("inspect e.csv --id who --json").json["doubtful"][0]["id"] == "p2"
    assert knn("train e.csv --id who").status == 0
    assert knn("predict --row 7.5 --explain --json").json["neighbours"][0]["id"] == "p7"
    assert len(knn("neighbours --of p0 --json").json["neighbours"]) == 9  # The vote's k does not apply.


def test_outliers_are_in_input_order(knn):
    rows = [line.split("\t") for line in knn(f"outliers {UNSCALED_DATA} --k 1").lines]
    assert [row[0] for row in rows] == ["row", *"abcde"]
    assert [float(row[1]) for row in rows[1:]] == pytest.approx([1, 18**0.5, 5, 40, 1])
    assert knn(f"outliers {UNSCALED_DATA} --k 1 --row 30,43 --json").json["score"] == 3


def test_terminal_report_lists_top_features(run_on_terminal):
    table = pd.DataFrame(np.random.default_rng(0).random((200, 30)).round(2) / 10).add_prefix("measure")
    table.loc[:9, "measure27"] = 5
    table.loc[150, ["measure21", "measure22"]] = 7
    table.to_csv("e.csv", index=False)
    assert "Most alike in: measure27" in run_on_terminal("neighbours e.csv --scale none --of 2 --k 5")
    first_row = run_on_terminal("outliers e.csv --scale none --k 5").splitlines()[3]
    assert first_row.startswith("152")
    assert "measure21 7 (0.0" in first_row
    assert "of 161 pairs, from near to far" in run_on_terminal("neighbours e.csv --pairs")


@pytest.mark.parametrize(
    "options", ["--within -1", "--within 1 --k 2", "--pairs --of a", "--of a --row 1,2", "--regress"]
)
def test_conflicting_options_are_rejected(knn, options):
    assert knn(f"neighbours d.csv {options}").has_error(status=2)


def test_table_rows_keep_line_numbers_among_file_rows(knn, write):
    for name, text in (("a/1", "the cat sat on the mat today"), ("b/2", "stocks fell on the news again")):
        write(f"notes/{name}.txt", text)
    knn("train notes --k 1")
    knn("train --append", write("more.csv", "text,label\nthe cat sat on a hat,a\nstocks rose on some news,b\n"))
    names = [line.split("\t")[0] for line in knn("neighbours model.npz --k 1").lines[1:]]
    expected_suffixes = ("1.txt", "2.txt", "more.csv:2", "more.csv:3")
    assert all(name.endswith(suffix) for name, suffix in zip(names, expected_suffixes, strict=True))
