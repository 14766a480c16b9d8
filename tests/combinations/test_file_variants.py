"""With the right option, a table with markers, invalid rows or no header gives a clean table's predictions."""

import csv
from dataclasses import replace
from pathlib import Path

import pytest

from tests.combinations.generation import LEVELS
from tests.combinations.oracle import (
    Oracle,
    get_expected_errors,
)
from tests.combinations.runner import (
    parse_json_lines,
    skip_unless,
)
from tests.combinations.writers import (
    LABEL,
    DataFile,
    format_cell,
    get_column_options,
    get_setting_options,
    has_numbered_name,
    include_if,
    to_arrow_table,
)

OPTIONS_BY_FEATURE_TYPE = {
    "date": "use",
    "category": "categorical",
    "ordered": "order",
    "text": "text",
    "place": "place",
}


@pytest.fixture
def case(case):
    skip_unless(case.family == "table")
    case = replace(case, has_groups=False, has_empty_column=False)
    skip_unless(not get_expected_errors(case))
    return case


def format_rows(case, rows, with_label=True, missing="?"):
    """Return the header and the rows as lists of text."""
    table = to_arrow_table(case, rows, with_label)
    return [table.column_names, *([format_cell(cell, missing) for cell in row.values()] for row in table.to_pylist())]


def write_csv(path, rows):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return DataFile(path, "csv", None, None)


def test_missing_marker_is_saved_with_the_model(rng, case, run):
    marker = rng.choice(["-999", "n.d.", "--"])
    data = write_csv("data.csv", format_rows(case, case.rows, missing=marker))
    queries = write_csv("queries.csv", format_rows(case, case.queries, False, marker))
    options = [*get_column_options(case, data), *get_setting_options(case), f"--missing={marker}"]
    run("train", data, *options, "-o", "m.npz")
    result = run("predict", queries, "-m", "m.npz", "--json", *include_if(has_numbered_name(case), "--header"))
    Oracle(case).check_records(parse_json_lines(result))


def test_invalid_row_stops_the_run_or_is_skipped(rng, case, run):
    skip_unless(len(case.rows) >= 12)
    rows = format_rows(case, case.rows)
    rows.insert(rng.randint(2, len(rows)), ["x", *rows[1], "too many"])
    query_rows = format_rows(case, case.queries)
    invalid_index = rng.randint(2, len(query_rows))
    query_rows.insert(invalid_index, ["x", *query_rows[1], "too many"])
    data = write_csv("data.csv", rows)
    queries = write_csv("queries.csv", query_rows)
    command = ["train", data, *get_column_options(case, data), *get_setting_options(case), "-o", "m.npz"]
    run(*command, expected_errors=["--skip-bad-rows"])
    run(*command, "--skip-bad-rows")
    run("predict", queries, "-m", "m.npz", "-o", "out.csv", expected_errors=["--skip-bad-rows"])
    records = parse_json_lines(run("predict", queries, "-m", "m.npz", "--json", "--skip-bad-rows"))
    assert records.pop(invalid_index - 1)["label"] is None
    Oracle(case).check_records(records)


def test_columns_without_a_header_are_selected_by_number(case, run):
    skip_unless(len(case.rows) >= 12)
    header, *rows = format_rows(case, case.rows)
    options = include_if(case.has_ids, "--id", 1)
    for column in case.columns:
        value = ",".join(str(header.index(name) + 1) for name in column.header_names)
        if column.feature_type == "ordered":
            value += f"={','.join(LEVELS)}"
        if column.feature_type in OPTIONS_BY_FEATURE_TYPE:
            options.append(f"--{OPTIONS_BY_FEATURE_TYPE[column.feature_type]}={value}")
    options += ["--label", header.index(LABEL) + 1, "--no-header"]
    run("train", write_csv("data.csv", rows), *options, *get_setting_options(case), "-o", "m.npz")
    queries = write_csv("queries.csv", format_rows(case, case.queries, with_label=False)[1:])
    Oracle(case).check_records(parse_json_lines(run("predict", queries, "-m", "m.npz", "--json")))
