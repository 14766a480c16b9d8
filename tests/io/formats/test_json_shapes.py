"""JSON's table layouts, and results that are independent of row order and batching."""

import json
import random
from itertools import batched
from pathlib import Path

import pandas as pd
import pytest

from tests.read_helpers import LoadedFile

ROWS = [{"x": index * 1.5, "z": index * 7 % 5, "kind": "ab"[index > 5]} for index in range(12)]
FRAME = pd.DataFrame(ROWS)
ARRAYS = [list(FRAME.columns), *(list(row.values()) for row in ROWS)]


def format_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def predict_lines(knn, monkeypatch):
    """Return a function that predicts JSON lines, `batch_size` of them in each batch."""

    def run_predict(lines, batch_size):
        chunks = ["\n".join(batch) + "\n" for batch in batched(lines, batch_size, strict=False)]
        Path("queries").write_text("".join(chunks))
        with monkeypatch.context() as patch:
            patch.setattr("knn_cli.io.stream.coalesce_chunks", lambda _: map(str.encode, chunks))
            return knn("predict queries --skip-bad-rows").lines

    return run_predict


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize(
    "document",
    [
        {"data": ROWS},
        {"count": 12, "meta": {"page": 1}, "results": ROWS},
        {"response": {"records": ROWS, "tags": ["a"]}},
        {"values": ARRAYS},
        FRAME.to_dict("list"),
        FRAME.to_dict("split"),
        json.loads(FRAME.to_json(orient="table", index=False)),
        ARRAYS,
    ],
    ids=range(8),
)
def test_each_layout_matches_equivalent_csv(knn, write, document, indent):
    text = json.dumps(document, indent=indent)
    assert LoadedFile(text).rows == LoadedFile(FRAME.to_csv(index=False)).rows
    assert knn("predict d --k 1 -m", write("d", text)).lines == list(FRAME.kind)


def test_json_lines_of_arrays(knn, write):
    expected_rows = LoadedFile(format_lines(ROWS)).rows
    assert LoadedFile(format_lines(ARRAYS)).rows == expected_rows
    assert LoadedFile(format_lines(ARRAYS[1:])).rows == expected_rows
    write("d.jsonl", format_lines(ARRAYS[1:]))
    assert knn("predict -m d.jsonl --k 1", write("q", "[0, 0]\n[15, 0]\n")).lines == ["a", "b"]


def test_short_first_array_is_the_invalid_row(knn, write):
    assert knn("evaluate", write("d.jsonl", format_lines([[1], *ARRAYS[1:]]))).has_error("line 1: 1 value")


def test_column_lists_of_unequal_length_are_an_error(knn, write):
    assert knn("evaluate", write("d.json", '{"x": [1, 2], "y": ["a"]}')).has_error("2 in 'x', 1 in 'y'")


def test_one_object_of_vectors_is_one_query(knn, write):
    write("d.jsonl", format_lines({"v": [index, 1], "w": [1, index], "kind": "ab"[index > 2]} for index in range(6)))
    assert knn("predict -m d.jsonl --k 1", write("q", '{"v": [5, 1], "w": [1, 5]}\n')).lines == ["b"]


@pytest.mark.parametrize("null_object", [None, {}])
def test_null_object_becomes_missing_values(null_object):
    rows = [{"size": {"w": index * 1.5, "h": index % 3}, "n": index % 2, "y": "ab"[index > 3]} for index in range(8)]
    rows[0]["size"] = null_object
    loaded = LoadedFile(format_lines(rows))
    assert loaded.feature_names == ["size.w", "size.h", "n"]
    assert loaded.rows[0] == [None, None, 0, "a"]


@pytest.mark.parametrize("row_count", [20, 400])  # Python parses the first, and Arrow may parse the second.
@pytest.mark.parametrize("first_row", [{"kind": "a", "z": 1, "x": 2}, {"kind": "a"}, {"X": 1, "z": 1, "Kind": "a"}])
def test_columns_do_not_depend_on_row_order(row_count, first_row):
    rows = [first_row, *(ROWS[index % 12] for index in range(row_count))]
    for ordered_rows in rows, rows[::-1]:
        assert LoadedFile(format_lines(ordered_rows)).schema.column_names == ("x", "z", "kind")


def test_inconsistent_key_order_requires_label_option(knn, write):
    write("d.jsonl", format_lines([*ROWS, *(dict(reversed(row.items())) for row in ROWS)]))
    assert knn("evaluate d.jsonl").has_error("different orders", "--label")
    assert knn("evaluate d.jsonl --label kind --json").json["rows"] == 24


@pytest.mark.parametrize("option", ["--label tags", "--categorical tags", "--group tags"])
def test_list_can_be_a_label_category_or_group(knn, write, option):
    rows = [{"x": index * 1.5, "tags": [index % 50, 1], "kind": "ab"[index % 2]} for index in range(150)]
    write("lists.jsonl", format_lines(rows))
    write("texts.jsonl", format_lines(row | {"tags": f"[{row['tags'][0]}, 1]"} for row in rows))
    assert knn(f"evaluate lists.jsonl --json {option}").json == knn(f"evaluate texts.jsonl --json {option}").json


PREDICTIONS_BY_LINE = {
    '{"width": 1, "size": {"h": 1}, "colour": "red"}': "near",
    '{"Colour": "blue", "WIDTH": 9.125, "size": {"H": 9}, "id": 7}': "far",
    '{"width": "9", "size": null, "colour": "blue"}': "far",
    '{"width": true, "colour": "red"}': "near",
}
INVALID_LINES = [
    '{"width":',
    '{"width": 1,',
    '{"width"',
    "{width",
    "[",
    "[[1]",
    "null",
    "42",
    "oops",
    'th": 1}',
    "{}",
    '{"width": [1, 2], "colour": "red"}',
    '{"width": [], "colour": "red"}',
    '{"width": {"a": 1}, "colour": "red"}',
    '{"width": "wide", "colour": "red"}',
    '{"width": 1, "size": 3}',
    '{"width": 1, "colour": ["red"]}',
    '{"widht": 1, "colour": "red"}',
    '{"Width": 1, "WIDTH": 2}',
    '{"other": 1}',
    '[{"width": 1}, 2, 3, 4, 5]',
]


@pytest.mark.parametrize("first_line", INVALID_LINES)
@pytest.mark.parametrize("separator", [",", ";"])
def test_object_predictions_do_not_depend_on_batching(knn, write, predict_lines, first_line, separator):
    text = "width,size.h,colour,kind\n1.5,1,red,near\n2.5,2,red,near\n8.5,8,blue,far\n9.5,9,blue,far\n"
    if separator == ";":
        text = text.replace(",", ";").replace(".5", ",5")
    assert knn("train --k 1", write("d.csv", text)).status == 0
    candidates = [*PREDICTIONS_BY_LINE, *PREDICTIONS_BY_LINE, *INVALID_LINES]
    lines = [first_line, *random.Random(first_line).sample(candidates, len(candidates))]
    for batch_size in (1, 3, len(lines)):
        assert predict_lines(lines, batch_size) == [PREDICTIONS_BY_LINE.get(line, "") for line in lines]


def test_array_predictions_do_not_depend_on_batching(knn, write, predict_lines):
    assert knn("train --k 1", write("d.jsonl", format_lines(ARRAYS[1:]))).status == 0
    lines = ["[1, ", "[1]", "[[1, 2], {}]", "[15, true]", '["x", 1]', "[0, 0]", "[1, 2, 3, 4]"]
    for batch_size in (1, 2, len(lines)):
        assert predict_lines(lines, batch_size) == ["", "", "", "b", "", "a", ""]
