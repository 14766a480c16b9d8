"""JSON and JSON Lines: equivalence to CSV, and invalid input."""

import json
from pathlib import Path

import pandas as pd
import pytest

from knn_cli.errors import DataError
from tests.read_helpers import LoadedFile


def format_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("row_count", [30, 400])  # Python parses the first, and Arrow the second.
@pytest.mark.parametrize("serialize", [format_lines, json.dumps, lambda rows: json.dumps(rows, indent=2)])
@pytest.mark.parametrize("special_value", [None, "?", "2.5", 2**60 + 1])
def test_json_matches_equivalent_csv(row_count, serialize, special_value):
    rows = [
        {
            "x": index % 7 / 4,
            "day": f"2021-01-0{index % 3 + 1}",
            "on": index % 2 == 0,
            "v": [index % 5, 0.5],
            "kind": "AB"[index % 2],
        }
        for index in range(row_count)
    ]
    rows[-2]["x"] = special_value
    rows[-3] = dict(reversed(rows[-3].items()))
    del rows[-4]["on"]
    expected = LoadedFile(pd.DataFrame(rows, dtype=object).to_csv(index=False))
    loaded = LoadedFile(serialize(rows))
    assert loaded.rows == expected.rows
    assert loaded.schema.features == expected.schema.features


def test_large_integers_stay_distinct():
    rows = [{"x": index % 3 / 2, "label": 2**60 + index % 2} for index in range(300)]
    assert LoadedFile(format_lines(rows)).schema.classes == (str(2**60), str(2**60 + 1))


def test_nested_objects_and_arrays_of_arrays():
    rows = [{"a": {"b": value, "c": 1.5}, "label": "A"} for value in (3, 8)]
    assert LoadedFile(format_lines(rows)).feature_names == ["a.b", "a.c"]
    assert LoadedFile('[["x", "kind"], [1.5, "A"], [2, "B"]]').rows == [[1.5, "A"], [2, "B"]]


@pytest.mark.parametrize("row_count", [3, 300])
@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ('{"x": 1, "label": }', "not JSON"),
        ('{"x": 1, "x": 2, "label": "A"}', "'x' is given twice"),
        ("null", "not an object"),
        ('{"x": 1, "label": "A"} {"x": 1, "label": "A"}', "not JSON"),
        ('{"x": ' + "[" * 100_000, "nested too deeply"),
        ('{"x": "one", "label": "A"}', "not a number"),
    ],
    ids=range(6),
)
def test_invalid_line_is_reported_and_can_be_skipped(row_count, line, expected_text):
    text = format_lines({"x": index / 2, "label": "AB"[index % 2]} for index in range(row_count)) + f"\n{line}\n"
    with pytest.raises(DataError, match=f"line {row_count + 2}: .*{expected_text}"):
        LoadedFile(text)
    assert len(LoadedFile(text, skip_bad_rows=True).rows) == row_count


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ('[\n{"x": 1},\n{"x": 2}\n{"x": 3}]', "line 4"),
        ('[{"x": 1},\n{"x": 2', "line 2"),
        ("[" * 100_000, "nested too deeply"),
        ('// made today\n{"x": 1, "y": "A"}\n', "line 1: this is not JSON"),
        (pd.DataFrame({"x": [1, 2], "y": [3, 4]}).to_json(), "orient='records'"),
        ('{"train": [{"x": 1}], "test": [{"x": 1}, {"x": 2}]}', "each hold an array of rows"),
    ],
    ids=range(6),
)
def test_invalid_document_is_rejected(text, expected_text):
    with pytest.raises(DataError, match=expected_text):
        LoadedFile(text)


def test_queries_may_lack_a_key_in_any_batch_but_not_misspell_it(knn, write, monkeypatch):
    write("d.csv", "width,height,kind\n1,1,A\n9,9,B\n")
    monkeypatch.setattr("knn_cli.io.stream.BATCH_BYTES", 20)
    write("q", format_lines([{"height": 8}, {"Width": 2, "more": 1}, {}, {"height": 1, "width": 1}]))
    assert knn("predict q -m d.csv --k 1").lines == ["B", "A", "", "A"]
    Path("q").write_text('{"widht": 1, "height": 1}\n')
    assert knn("predict q -m d.csv --k 1").has_error("no column 'width'")
