"""`predict` writes one line for each query, from a file or from a pipe with any chunk boundaries."""

import gzip
import json
import os
from pathlib import Path

import pytest

from knn_cli.io import archive, stream
from tests.pipe_helpers import run_on_file_and_pipes, run_with_chunks

TRAINING_FILES = {
    "numbers": "x,z,kind\n0.5,1,near\n0.6,2,near\n2.5,1,far\n2.6,2,far\n",
    "mixed": "x,z,city,kind\n0.5,1,Lyon,near\n0.6,2,Nice,near\n2.5,1,Lyon,far\n2.6,2,Nice,far\n",
    "identifier": "id,x,z,kind\n#1,0.5,1,near\n#2,0.6,2,near\n#3,2.5,1,far\n#4,2.6,2,far\n",
    "category_first": "city,x,kind\nLyon,0.5,near\nNice,0.6,near\nLyon,2.5,far\nNice,2.6,far\n",
    "unnamed": "0.5,1,near\n0.6,2,near\n2.5,1,far\n2.6,2,far\n",
    "libsvm": "0 1:0.5 2:1\n0 1:0.6\n1 1:2.5 2:1\n1 1:2.6 3:1\n",
    "one_number": "x,kind\n0.5,near\n0.6,near\n2.5,far\n2.6,far\n",
    "text": "note,kind\nthe parcel is very late again today,near\nmy card was charged twice this month,far\n",
}


@pytest.fixture
def train_model(knn, write):
    """Return a function that saves model.npz, trained on one of `TRAINING_FILES`."""

    def run_training(name):
        assert knn("train --k 1", write("train.csv", TRAINING_FILES[name])).status == 0

    return run_training


@pytest.mark.parametrize(
    ("training_name", "queries", "expected_labels"),
    [
        ("identifier", "id,x,z\n#21,0.5,1\n#22,2.5\n#23\n#24,2.5,1\n", "near,,,far"),
        ("identifier", "#22\n#21,0.5,1\n", ",near"),
        ("identifier", "7,0.5,\n8,2.5,1\n", "near,far"),
        ("mixed", "2.5\n0.5,1,Lyon\n", ",near"),
        ("mixed", "0.5,Lyon\n0.5,1,Lyon\n", ",near"),
        ("mixed", "0.5,1,Lyon,extra\n0.5,1,Lyon\n", ",near"),
        ("mixed", "0.5;1;Lyon;;7\n0.5,1,Lyon\n", ",near"),
        ("unnamed", "1.2.3,-\n0.5,1\n", ",near"),
        ("text", '{"note"\n{"note": "late parcel"}\n', ",near"),
        ("mixed", "bad,row\n2.5\n0.5,1,Lyon\n", ",,near"),
        ("mixed", "bad,row\n0.5,1,Lyon\n", ",near"),
        ("mixed", '0.5,1,"Lyon\n0.5,1,"Nice\n2.5,1,"Nice"\n2.5,1,"Nice', ",,far,"),
        ("mixed", '0.5,1,"Lyon\r\nNord"\r\n2.5,1,Nice\r\n', "near,far"),
        ("mixed", '0.5 1 "Lyon\n0.5 1 5"\n2.5 1 "New York"\n', "near,far"),
        ("mixed", '0.5\t1\t"Lyon\n2.5\t1\tNice"\n', "near,far"),
        ("numbers", 'x,z,note\n0.5,1,"a\n2.5,1,b\nc"\n2.5,1,d\n', "near,far"),
        ("numbers", "x,z\n1,2,3\n0.5,1\n", ",near"),
        ("numbers", "x,z\nabc,def\n0.5,1\n", ",near"),
        ("numbers", "x,z\n#N/A,1\n0.5,1\n", ",near"),
        ("numbers", "0.5,1,\n2.5,1\n2.5,1,far\n", "near,far,far"),
        ("numbers", "0.5\t1\n2.5\t\t1\n", "near,far"),
        ("numbers", '"x" "z"\n"1" 0.5 1\n"2" 2.5 1\n', "near,far"),
        ("numbers", "false,1\n2.5,1\n", "near,far"),
        ("numbers", ",\n\n,\n", ","),
        ("numbers", "1,2,3,4,5\n" * 250 + "0.5,1\n", "," * 250 + "near"),
        ("numbers", 'oops\nz": 1}\n{"x": 0.5, "z": 1}\n', ",,near"),
        ("numbers", '"text"\n[{"a": 1}]\n{"x": 2, "z\n{"x": 0.5, "z": 1}\n', ",,,near"),
        ("libsvm", "1 1:x\n1 x:1\n1 1:2.5 2:1\n", ",,1"),
        ("libsvm", "1\n1 1:2.5 2:1\n", "0,1"),
        ("text", '#parcel\n{"card": charged\n', "near,far"),
        ("unnamed", "a,b\n2.5\n0.5,1\n", ",near"),
        ("category_first", "Paris\nLyon,0.5\n", ",near"),
        ("one_number", "\n0.5\n\n \n2.5\n\n", ",near,,,far"),
        ("one_number", "\nx\n\n0,5\n,\n2,5\n", ",near,,far"),
        ("text", "\nlate parcel\n\n# card charged\n\n", ",near,,far"),
        ("text", 'note\n"late\n\nparcel"\n\ncard, charged\n', "near,,far"),
    ],
    ids=lambda value: value[:40],
)
def test_each_query_has_one_output_line(knn, train_model, training_name, queries, expected_labels):
    train_model(training_name)
    assert run_on_file_and_pipes(knn, "predict --skip-bad-rows", queries).lines == expected_labels.split(",")


@pytest.mark.parametrize(
    ("training_name", "queries", "expected_warning"),
    [
        ("numbers", "New queries\n0.5,1\n2.5,1\n", "line 1 as a title"),
        ("numbers", "2024 sales report\n\nResults, final\nz;x\n1;0,5\n1;2,5\n", "lines 1, 3 as a title"),
        ("numbers", "Queries of x and z\nx z\n0.5 1\n2.5 1\n", "line 1 as a title"),
        ("numbers", "# made, today\n0.5,1\n#no more\n2.5,1\n", "lines 1, 3 as comment"),
        ("numbers", '0.5,1\n# a,"b\n2.5,1\n', "line 2 as comment"),
        ("numbers", "x,z\ncm,kg\n0.5,1\n2.5,1\n", "line 2 as the columns' units"),
        ("numbers", "x\tz\nc\tc\n\t\n0.5\t1\n2.5\t1\n", "line 2 as the columns' types"),
        ("numbers", "x,z\n0.5,1\nx,z\n2.5,1\n", "line 3 as a repeated header"),
        ("identifier", "id,x,z\n#5,0.5,1\n#6,2.5,1\nTotal,3,2\n", "line 4 as a row of totals"),
        ("identifier", "Orders,,\nid,x,z\n#5,0.5,1\n# checked\n#6,2.5,1\n", "line 4 as comment"),
        ("identifier", "New orders\n0.5,1\n2.5,1\n", "line 1 as a title"),
        ("category_first", "Survey,\nPage one,\ncity,x\nLyon,0.5\nLyon,2.5\n", "lines 1, 2 as a title"),
        ("unnamed", "Survey\na,b\n0.5,1\n2.5,1\n", "line 1 as a title"),
        ("one_number", "Survey\nx\n0.5\n# checked\n2.5\n", "line 4 as comment"),
    ],
)
def test_non_query_lines_are_skipped_with_a_warning(knn, train_model, training_name, queries, expected_warning):
    train_model(training_name)
    result = run_on_file_and_pipes(knn, "predict", queries)
    assert result.lines == ["near", "far"]
    assert expected_warning in result.err


@pytest.mark.parametrize("option", ["", "--skip-bad-rows"])
@pytest.mark.parametrize("queries", ["width,depth\n1,2\n", "Title\nwidth;depth;a;b\n1;2;3;4\n", "width depth\n1 2\n"])
def test_mismatched_header_error_lists_actual_and_expected_names(knn, train_model, queries, option):
    train_model("numbers")
    assert run_on_file_and_pipes(knn, f"predict {option}", queries).has_error("width, depth", "x, z")


def test_mismatched_single_column_header_error_has_expected_name(knn, train_model):
    train_model("one_number")
    assert run_on_file_and_pipes(knn, "predict", "width\n1\n").has_error("'width'", "'x'")


@pytest.mark.parametrize("first_row", ["0.5,Lyon", "oops,1,Lyon", '0.5,"1,Lyon', "2.5", "0.5,1,Lyon", "0.5 1 Paris"])
def test_prediction_is_written_before_next_row_is_read(knn, train_model, capfd, first_row):
    train_model("mixed")
    line_counts = []

    def generate_chunks():
        for row in first_row, first_row:
            yield row.encode() + b"\n"
            line_counts.append(capfd.readouterr().out.count("\n"))

    assert run_with_chunks(knn, "predict - --skip-bad-rows", generate_chunks()).status == 0
    assert line_counts == [1, 1]


def test_later_piped_row_does_not_change_earlier_decimal_separator(knn, train_model):
    train_model("numbers")
    rows = [b"1.100;1\n", b"2,5;1,5\n", b"1.100;1\n"]
    for chunks in rows, [b"".join(rows)]:
        assert run_with_chunks(knn, "predict -", chunks).lines == ["near", "far", "far"]


def test_kept_columns_do_not_depend_on_a_malformed_first_row(knn, train_model):
    train_model("identifier")
    result = run_on_file_and_pipes(knn, "predict --skip-bad-rows --keep all", "#5\n#6,oops,1,far\n#7,0.5,1\n")
    assert result.lines == ["id\tx\tz\tkind", "\t\t\t", "\t\t\t", "#7\t0.5\t1\tnear"]


@pytest.mark.parametrize(("command", "line_key"), [("neighbours", "query"), ("outliers", "row")])
def test_unlabelled_commands_number_queries_by_input_line(knn, train_model, command, line_key):
    train_model("mixed")
    queries = '2.5\n0.5,1,"Lyon\n# checked\n2.5,1,Nice\n'
    result = run_on_file_and_pipes(knn, f"{command} model.npz --k 1 --json --skip-bad-rows", queries)
    assert [json.loads(line)[line_key] for line in result.lines] == [1, 2, 4]


def test_compression_is_detected_when_the_signature_is_split(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    data = gzip.compress(b"0.5,1\n")
    is_partial_signature = stream._is_partial_signature
    remaining_chunks = [data[1:]]

    def write_remaining_bytes(prefix):
        if remaining_chunks:
            os.write(write_descriptor, remaining_chunks.pop())
            os.close(write_descriptor)
        return is_partial_signature(prefix)

    os.write(write_descriptor, data[:1])
    monkeypatch.setattr(stream, "_is_partial_signature", write_remaining_bytes)
    monkeypatch.setattr(archive, "open_file", lambda path: os.fdopen(read_descriptor, "rb"))
    assert b"".join(stream.read_chunks(Path("pipe"))) == b"0.5,1\n"
