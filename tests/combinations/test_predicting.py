"""`predict` and `interactive` match the reference for every input format, model file and output form."""

import csv
import io
from dataclasses import replace

import pytest

from tests.combinations.oracle import (
    Oracle,
    approximate,
    get_expected_errors,
    normalize_label,
)
from tests.combinations.runner import (
    parse_json_lines,
    read_table,
    skip_unless,
    write_training_arguments,
)
from tests.combinations.writers import (
    format_cell,
    get_setting_options,
    include_if,
    to_arrow_table,
    write_rows,
)


def get_model_arguments(rng, case, run):
    """Return the arguments for the case as a data file or saved model, or None if training fails as expected."""
    if rng.random() < 0.5:
        return write_training_arguments(rng, case.shuffle_rows(rng), may_pipe=False)
    # A setting is either saved, or passed when the model is used.
    saved_case = rng.choice([case, replace(case, settings={"k": 1}) if "k" in case.settings else case])
    data = write_training_arguments(rng, saved_case.shuffle_rows(rng))
    if not run("train", *data, "-o", "m.npz", expected_errors=get_expected_errors(saved_case)):
        return None
    return ["m.npz", *include_if(saved_case is not case, *get_setting_options(case))]


def format_csv_row(cells):
    # Unquoted, another delimiter could be taken for the row's own.
    has_other_delimiter = any(delimiter in cell for cell in cells for delimiter in ";|\t")
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL if has_other_delimiter else csv.QUOTE_MINIMAL).writerow(cells)
    return text.getvalue().removesuffix("\r\n")


def test_each_output(rng, case, run):
    model = get_model_arguments(rng, case, run)
    skip_unless(model)
    queries = write_rows(rng, case, case.queries, "queries", with_label=case.family == "table" and rng.random() < 0.3)
    command = ["predict", queries, "-m", *model]
    result = run(*command, "--json", "--explain", expected_errors=get_expected_errors(case))
    skip_unless(result)
    oracle = Oracle(case)
    records = parse_json_lines(result)
    oracle.check_records(records)
    for query, record in zip(case.queries, records, strict=True):
        voters = oracle.voting.find_voters(oracle.compute_distances(query))
        assert sum(voter["weight"] for voter in record["neighbours"]) == approximate(1)
        assert record["neighbours"][0]["distance"] == approximate(min(voters)[0])

    lines = run(*command).out.split("\n")[:-1]
    if queries.file_format in ("png", "txt"):
        lines = [line.split("\t", 1)[-1] for line in lines]
    labels = [record["label"] for record in records]
    if case.regress:
        assert list(map(float, lines)) == labels
    else:
        assert lines == [label.replace("\n", "\\n") for label in labels]

    path = rng.choice([None, "out.csv", "out.tsv", "out.parquet"])
    keeps_columns = case.regress or rng.random() < 0.5
    options = include_if(not case.regress, "--proba")
    options += include_if(keeps_columns and case.family != "sparse", "--keep", "all")
    if path or options:
        header, *rows = read_table(run(*command, *options, *include_if(path, "-o", path)), path)
        classes = records[0].get("shares", ())
        label_index = len(header) - len(classes) - 1
        for query, row in zip(case.queries, rows, strict=True):
            oracle.check_prediction(query, row[label_index], dict(zip(classes, row[label_index + 1 :])))
    assert run(*command, "--explain", on_terminal=rng.random() < 0.5).out


def test_inline_queries(rng, case, run):
    skip_unless(case.family not in ("sparse", "images"))
    model = get_model_arguments(rng, case, run)
    skip_unless(model)
    query_table = to_arrow_table(replace(case, has_empty_column=False), case.queries, with_label=False)
    rows = [[format_cell(cell, "?") for cell in row.values()] for row in query_table.to_pylist()]
    is_one_text = [column.feature_type for column in case.columns] == ["text"]
    row_options = [f"--row={cells[0] if is_one_text else format_csv_row(cells)}" for cells in rows]
    result = run("predict", "-m", *model, *row_options, "--json", expected_errors=get_expected_errors(case))
    skip_unless(result)
    records = parse_json_lines(result)
    Oracle(case).check_records(records)
    # The last query is a training row, so `interactive` knows its categories and repeats no prompt.
    if not any("\n" in cell for cell in rows[-1]):
        result = run("interactive", *model, inline_input="\n".join([*rows[-1], "n\n"]).encode())
        assert "Another?" in result.out
        label = normalize_label(records[-1]["label"])
        assert case.regress or not label.isprintable() or label in normalize_label(result.out)


def test_empty_query_keeps_its_position(rng, case, run):
    skip_unless(case.family == "table" and len(case.columns) > 1 and not get_expected_errors(case))
    queries = list(case.queries)
    index = rng.randrange(len(queries) + 1)
    queries.insert(index, queries[0]._replace(cells=[None] * len(case.columns)))
    file_formats = ["parquet", "feather", "json", "jsonl"]
    query_file = write_rows(rng, case, queries, "queries", with_label=False, file_formats=file_formats)
    records = parse_json_lines(run("predict", query_file, "-m", *get_model_arguments(rng, case, run), "--json"))
    assert records.pop(index)["label"] is None
    Oracle(case).check_records(records)


def test_rows_without_a_label_are_skipped(rng, case, run):
    skip_unless(case.family == "table" and not get_expected_errors(case))
    unlabelled_rows = [row._replace(label=None) for row in case.rows[:3]]
    extended_case = replace(case, rows=case.rows + unlabelled_rows).shuffle_rows(rng)
    data = write_training_arguments(rng, extended_case, may_pipe=False)
    queries = write_rows(rng, case, case.queries, "queries")
    Oracle(case).check_records(parse_json_lines(run("predict", queries, "-m", *data, "--json")))


def test_intervals(rng, case, run):
    if case.family not in ("images", "documents"):
        rows = [row._replace(label=rng.randrange(400) / 4) for row in case.rows]
        case = replace(case.without_settings("balance", "threshold"), rows=rows, regress=True)
    errors = get_expected_errors(case, len(case.rows) - 1)
    errors += include_if(not case.regress or len(case.rows) < 19, "interval")
    queries = write_rows(rng, case, case.queries, "queries", with_label=False)
    runs = []
    for stem in ("one", "other"):
        data = write_training_arguments(rng, case.shuffle_rows(rng), stem, may_pipe=False)
        result = run("predict", queries, "-m", *data, "--interval", 0.9, "--json", expected_errors=errors)
        skip_unless(result)
        runs.append(parse_json_lines(result))
    Oracle(case).check_records(runs[0])
    for first, second in zip(*runs, strict=True):
        assert 0 <= first["low"] <= first["high"]
        assert [first["low"], first["high"]] == pytest.approx([second["low"], second["high"]], abs=1e-6)
