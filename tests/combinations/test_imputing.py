"""`impute` fills each missing cell by its rule, and preserves every other cell."""

import json
import re
from dataclasses import replace
from datetime import datetime

import pandas

from tests.combinations.imputation_oracle import apply_imputation_defaults, check_imputed_value, get_imputation_errors
from tests.combinations.oracle import Oracle, normalize_label
from tests.combinations.runner import read_table, skip_unless, write_training_arguments
from tests.combinations.writers import DELIMITERS, include_if, to_arrow_table, write_rows

PARSERS = {
    bool: lambda text: {"true": True, "false": False, "1": True, "0": False}[normalize_label(text)],
    float: lambda text: float(text.replace(",", ".")),
    datetime: lambda text: pandas.Timestamp(text).tz_localize(None),
    list: json.loads,
}


def parse_output_cell(cell, example):
    """Return an output cell as a value of the type of `example`."""
    if not isinstance(cell, str):
        return cell.replace(tzinfo=None) if isinstance(cell, datetime) else cell
    if cell in ("", "?", "NA"):
        return None
    return PARSERS.get(type(example), type(example))(cell)


def choose_output_path(rng, file_format):
    if file_format in DELIMITERS:
        return rng.choice(["out.parquet", "out.txt"])
    return rng.choice(["out.parquet", "out.tsv" if file_format == "parquet" else None])


def test_impute(rng, case, run):
    skip_unless(case.family == "table")
    case = replace(case.without_settings("balance", "threshold"), regress=False)
    is_self_query = rng.random() < 0.6
    data = write_training_arguments(rng, case, may_pipe=is_self_query)
    rows = case.rows
    if not is_self_query:
        rows = case.queries
        data = [write_rows(rng, case, rows, "queries"), "-m", *data]
    path = choose_output_path(rng, data[0].file_format)
    case = apply_imputation_defaults(case)
    result = run("impute", *data, *include_if(path, "-o", path), expected_errors=get_imputation_errors(case))
    if result:
        output_rows = read_table(result, path, DELIMITERS.get(data[0].file_format, "\t" if path else ","))
        if path not in ("out.parquet", "out.tsv"):
            output_rows = [[re.sub("^'(?=[=+@-])", "", cell) for cell in row] for row in output_rows]
        check_output_rows(case, rows, output_rows)


def check_output_rows(case, rows, output_rows):
    header, *imputed_rows = output_rows
    complete_row, *input_rows = to_arrow_table(case, case.rows[:1] + rows).to_pylist()
    reference = Oracle(case).reference
    assert header == list(complete_row)
    column_map = {name: index for index, column in enumerate(case.columns) for name in column.header_names}
    for row, input_row, imputed_row in zip(rows, input_rows, imputed_rows, strict=True):
        for name, cell in zip(header, imputed_row, strict=True):
            actual = parse_output_cell(cell, complete_row[name] if name in column_map else input_row[name])
            is_imputable = name in column_map and name not in case.get_names_of_type("text")
            if input_row[name] is None and is_imputable:
                assert actual is not None
                check_imputed_value(case, reference, row, column_map[name], actual)
            else:
                assert actual == input_row[name]
