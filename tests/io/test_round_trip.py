"""A random table, written in each format, loads as the same Dataset."""

import csv
import gzip
import io
from itertools import chain

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.read_helpers import LoadedFile

WORDS = ["red", "dark blue", "a,b", "x;y", 'say "hi"', "it's", "猫", "été", "50% off", "None", "=A1", "{z}"]
DYADIC_NUMBERS = st.integers(-(10**7), 10**7).map(lambda numerator: numerator / 64)
SIX_DIGIT_NUMBERS = st.floats(-1e12, 1e12).map(lambda value: float(f"{value:.6g}"))
NUMBERS = DYADIC_NUMBERS | SIX_DIGIT_NUMBERS


@st.composite
def generate_tables(draw, numbers_only=False):
    """Return (column_names, rows). Each drawn feature cell occurs twice, and the first row has no missing values."""
    half_count = draw(st.integers(2, 9))
    row_count = 2 * half_count
    columns = {"anchor": [index + 0.25 for index in range(row_count)]}  # makes the decimal mark unambiguous
    for column_index in range(draw(st.integers(0, 4))):
        cells = NUMBERS if numbers_only or draw(st.booleans()) else st.sampled_from(WORDS)
        nullable_cells = cells if numbers_only else cells | st.none()
        other_cells = draw(st.lists(nullable_cells, min_size=half_count - 1, max_size=half_count - 1))
        columns[f"col {column_index}"] = [draw(cells), *other_cells] * 2
    labels = st.sampled_from(["1", "2", "-1"] if numbers_only else WORDS)
    columns["label"] = draw(st.lists(labels, min_size=row_count, max_size=row_count))
    return list(columns), [list(row) for row in zip(*columns.values())]


def encode_delimited(names, rows, separator, decimal=".", **writer_options):
    buffer = io.StringIO()
    cells = [[repr(cell).replace(".", decimal) if isinstance(cell, float) else cell for cell in row] for row in rows]
    csv.writer(buffer, delimiter=separator, **writer_options).writerows([names, *cells])
    return buffer.getvalue()


def format_arff_cell(cell):
    if cell is None:
        return "?"
    if isinstance(cell, float):
        return repr(cell)
    return "'" + cell.replace("'", "\\'") + "'"


def encode_arff(names, rows):
    type_names = ["numeric" if isinstance(cell, float) else "string" for cell in rows[0]]
    attributes = "".join(f"@attribute '{name}' {type_name}\n" for name, type_name in zip(names, type_names))
    data_lines = "".join(",".join(map(format_arff_cell, row)) + "\n" for row in rows)
    return f"@relation r\n{attributes}@data\n{data_lines}"


def encode_xlsx(names, rows):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        pd.DataFrame(rows, columns=names).to_excel(writer, index=False)
        for cell in chain.from_iterable(writer.book.active):
            if cell.data_type == "f":  # Store text such as "=A1" as a string, not as a formula.
                cell.data_type = "s"
    return buffer.getvalue()


def format_libsvm_row(row):
    """The last value is written even if it is zero, so that it determines the column count."""
    *values, label = row
    pairs = [f"{number}:{value!r}" for number, value in enumerate(values, 1) if value or number == len(values)]
    return f"{label} {' '.join(pairs)}\n"


def format_fixed_width_row(row):
    return "".join(f"{cell:>24}" for cell in row) + "\n"


ENCODERS = {
    "csv": lambda *table: encode_delimited(*table, ","),
    "quoted csv": lambda *table: encode_delimited(*table, ",", quoting=csv.QUOTE_ALL),
    "german csv": lambda *table: "Titel\n\n" + encode_delimited(*table, ";", ","),
    "utf-16 tsv": lambda *table: encode_delimited(*table, "\t").encode("utf-16"),
    "gzipped pipes": lambda *table: gzip.compress(encode_delimited(*table, "|").replace("\r\n", "|\n").encode()),
    "parquet": lambda names, rows: pd.DataFrame(rows, columns=names).to_parquet(),
    "excel": encode_xlsx,
    "arff": encode_arff,
}


@pytest.mark.parametrize("format_name", ENCODERS)
@settings(max_examples=40)
@given(generate_tables())
def test_table_round_trips(format_name, table):
    names, rows = table
    loaded = LoadedFile(ENCODERS[format_name](names, rows))
    assert loaded.feature_names == names[:-1]
    assert loaded.rows == rows


@settings(max_examples=40)
@given(generate_tables(numbers_only=True))
def test_libsvm_and_fixed_width_text_round_trip(table):
    _, rows = table
    assert LoadedFile("".join(map(format_libsvm_row, rows))).rows == rows
    assert LoadedFile("".join(map(format_fixed_width_row, rows))).rows == rows
