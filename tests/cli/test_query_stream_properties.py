"""For any chunking of valid and malformed queries, each row has one output line, equal to its single-row prediction."""

import csv
import io
import json
import os
import random
from typing import NamedTuple

import pytest

from tests.pipe_helpers import list_fixed_chunkings, run_with_chunks, split_bytes

STREAM_COUNT = int(os.environ.get("KNN_STREAM_COUNT", "4"))  # per schema and query format
VALID_ROW_PROBABILITY = 0.55
EXTRA_ROW_PROBABILITY = 0.7
VALID_VALUES = {
    "x": [0.5, 1.25, 2.5, 4, -3.75, 7],
    "z": [10, 20.5, 35, 41.5],
    "city": ["Lyon", "Nice", "New York", "Paris, TX"],
    "plan": ["basic", "gold", "#1"],
    "day": ["2021-03-04", "2021-07-19", "2022-01-30 08:30"],
    "note": ["late parcel, again", 'the "gold" card', "two\nlines, 5", "#refund please", "card was charged"],
    "order": ["#1001", "#1002", "#1003"],
}
INVALID_VALUES = {"x": "1.2.3", "z": "oops", "day": "2021-13-45"}
# The column names and training options of each schema.
SCHEMAS = {
    "numbers": (["x", "z"], ""),
    "mixed": (["x", "z", "city"], ""),
    "category_first": (["city", "x"], ""),
    "categories": (["plan", "city"], ""),
    "dates": (["day", "x"], "--use day"),
    "text_last": (["x", "note"], "--text note"),
    "text_first": (["note", "z"], "--text note"),
    "one_number": (["x"], ""),
    "one_category": (["city"], ""),
    "one_text": (["note"], "--text note"),
    "identifier": (["order", "x", "z"], "--ignore order"),
}


class QueryRow(NamedTuple):
    text: str
    is_valid: bool


def format_csv_row(cells):
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerow(cells)
    return buffer.getvalue().removesuffix("\n")


def draw_cells(rng, names):
    return [rng.choice(VALID_VALUES[name]) for name in names]


def draw_csv_row(rng, names, has_header):
    cells = draw_cells(rng, names)
    if names == ["note"] and not has_header:  # Every line is one text.
        return QueryRow(cells[0].replace("\n", " "), True)
    if rng.random() < VALID_ROW_PROBABILITY:
        return QueryRow(format_csv_row(cells), True)
    cells = [str(cell).replace("\n", " ") for cell in cells]
    malformed_rows = []
    if names != ["note"]:
        malformed_rows.append(format_csv_row([*cells, "extra", "more", "cells"]))
    if len(names) > 1:
        # Without a header, two cells could be a valid row that omits the ignored column.
        malformed_rows.append(format_csv_row(cells[:-1] if has_header else cells[:1]))
    if len(names) == 1 and has_header:
        malformed_rows.append("")
    for index, name in enumerate(names):
        if name in INVALID_VALUES:
            malformed_rows.append(format_csv_row([*cells[:index], INVALID_VALUES[name], *cells[index + 1 :]]))
    unclosed_cell = '"' + cells[-1].replace('"', "")
    malformed_rows.append(",".join([*(format_csv_row([cell]) for cell in cells[:-1]), unclosed_cell]))
    return QueryRow(rng.choice(malformed_rows), False)


def draw_json_row(rng, names):
    record = dict(rng.sample(list(zip(names, draw_cells(rng, names))), len(names)))
    text = json.dumps(record)
    if rng.random() < VALID_ROW_PROBABILITY:
        return QueryRow(text, True)
    malformed_rows = [text[: rng.randrange(2, len(text) - 1)], text + "}"]
    if names not in (["note"], ["city"]):  # In these schemas it would be a valid first line of text.
        malformed_rows.append("oops")
    for name in INVALID_VALUES.keys() & set(names):
        malformed_rows += [json.dumps(record | {name: value}) for value in ("oops", [1, 2])]
    return QueryRow(rng.choice(sorted(malformed_rows)), False)


def draw_chunkings(rng, data):
    """Return the fixed chunkings of `data`, and one with random boundaries."""
    random_offsets = rng.choices(range(len(data)), k=4)
    return [*list_fixed_chunkings(data), split_bytes(data, random_offsets)]


def draw_rows(rng, names, query_format):
    """Return a random list of `QueryRow` that has a valid row and does not end with a blank line."""
    rows = []
    # A file without any valid row has no format, and a blank line at its end is not a row.
    while not any(row.is_valid for row in rows) or not rows[-1].text or rng.random() < EXTRA_ROW_PROBABILITY:
        if query_format == "json":
            rows.append(draw_json_row(rng, names))
        else:
            rows.append(draw_csv_row(rng, names, has_header=query_format == "csv_with_header"))
    return rows


@pytest.mark.parametrize("query_format", ["csv", "csv_with_header", "json"])
@pytest.mark.parametrize("schema_name", SCHEMAS)
def test_each_row_has_one_output_line_independent_of_other_rows(knn, write, schema_name, query_format):
    rng = random.Random(f"{schema_name} {query_format}")
    names, options = SCHEMAS[schema_name]
    training_rows = [[*draw_cells(rng, names), rng.choice("ABCD")] for _ in range(40)]
    write("train.csv", "".join(format_csv_row(row) + "\n" for row in [[*names, "label"], *training_rows]))
    assert knn(f"train train.csv --k 1 {options}").status == 0
    header = [format_csv_row(names)] if query_format == "csv_with_header" else []
    predictions_by_text = {}

    def predict_single_row(row):
        if row.text not in predictions_by_text:
            query_path = write("single_row.txt", "\n".join([*header, row.text, ""]))
            (predictions_by_text[row.text],) = knn("predict", query_path).lines
            assert predictions_by_text[row.text]
        return predictions_by_text[row.text]

    for _ in range(STREAM_COUNT):
        rows = draw_rows(rng, names, query_format)
        expected = [predict_single_row(row) if row.is_valid else "" for row in rows]
        line_end = rng.choice(["\n", "\r\n"])
        lines = [*header, *(row.text for row in rows)]
        final_line_end = rng.choice(["", line_end])
        data = (line_end.join(lines) + final_line_end).encode()
        assert knn("predict --skip-bad-rows", write("queries.txt", data)).lines == expected, data
        for chunks in draw_chunkings(rng, data):
            assert run_with_chunks(knn, "predict - --skip-bad-rows", chunks).lines == expected, chunks
