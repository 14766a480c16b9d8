"""Schema inference gives the same result for any row order, on tables that are longer than every sample."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from knn_cli.errors import DataError
from knn_cli.model.schema_serialization import serialize_schema
from tests.read_helpers import LoadedFile

ROW_COUNT = 2_500


def mix_cells(rng, common_cells, rare_cells, rare_count):
    """Return `common_cells` with `rare_count` of them replaced by a choice of `rare_cells`."""
    cells = list(common_cells)
    for index in rng.choice(len(cells), rare_count, replace=False):
        cells[index] = rare_cells[rng.integers(len(rare_cells))]
    return cells


def format_numbers(rng, template, minimum, maximum):
    return [template.format(number) for number in rng.uniform(minimum, maximum, ROW_COUNT)]


def make_phrases(rng, min_word_count, max_word_count, delimiter=" ", vocabulary_size=500):
    words = ["".join(rng.choice(list("abcdefghij"), rng.integers(2, 9))) for _ in range(vocabulary_size)]
    word_counts = rng.integers(min_word_count, max_word_count + 1, ROW_COUNT)
    return [delimiter.join(words[index] for index in rng.integers(len(words), size=count)) for count in word_counts]


def make_lists(rng, lengths, probabilities):
    return [rng.random(length).round(3).tolist() for length in rng.choice(lengths, ROW_COUNT, p=probabilities)]


def make_one_hot(rng, rare_row):
    rows = np.eye(3, dtype=int)[rng.integers(1, 3, ROW_COUNT)]
    rows[rng.integers(ROW_COUNT)] = rare_row
    return dict(zip(("cat", "dog", "owl"), rows.T.tolist()))


def make_dates(rng, template):
    days, months = rng.integers(1, 13, (2, ROW_COUNT))
    return [template.format(day=day, month=month) for day, month in zip(days, months)]


def make_integers(rng):
    return format_numbers(rng, "{:.0f}", 1, 900)


def make_decimal_commas(rng):
    return [cell.replace(".", ",") for cell in format_numbers(rng, "{:.2f}", 0, 50)]


# Each column is near a rule's threshold, or has a property that only a few of its cells show.
BORDERLINE_COLUMNS = {
    "mean_word_count": lambda rng: {"x": make_phrases(rng, 4, 8)},
    "names_and_codes": lambda rng: {"x": make_phrases(rng, 1, 2)},
    "rare_fraction": lambda rng: {"x": mix_cells(rng, make_integers(rng), ["0.5"], 1)},
    "rare_thousands": lambda rng: {"x": mix_cells(rng, format_numbers(rng, "{:.2f}", 0, 900), ["1,234.50"], 1)},
    "rare_decimal_comma": lambda rng: {"x": mix_cells(rng, make_integers(rng), ["1,5"], 1)},
    "rare_grouping_point": lambda rng: {"x": mix_cells(rng, make_decimal_commas(rng), ["1.234,50"], 1)},
    "rare_unambiguous_point": lambda rng: {
        "x": mix_cells(rng, format_numbers(rng, "{:.3f}", 1, 900), ["1.5"], 1),
        "y": make_decimal_commas(rng),
    },
    "rare_ambiguous_point": lambda rng: {
        "x": mix_cells(rng, make_integers(rng), ["1.000"], 1),
        "y": make_decimal_commas(rng),
    },
    "two_units": lambda rng: {"x": mix_cells(rng, format_numbers(rng, "{:.1f} kg", 0, 90), ["5.5 lb"], 1_200)},
    "sparse_unit": lambda rng: {"x": mix_cells(rng, [""] * ROW_COUNT, format_numbers(rng, "${:.2f}", 0, 90), 60)},
    "some_text": lambda rng: {"x": mix_cells(rng, make_integers(rng), make_phrases(rng, 1, 1), 250)},
    "sparse_codes": lambda rng: {
        "x": mix_cells(rng, [""] * ROW_COUNT, format_numbers(rng, "{:05.0f}", 9_980, 10_020), 1_500)
    },
    "rare_leading_zero": lambda rng: {
        "x": mix_cells(rng, format_numbers(rng, "{:.0f}", 1e7, 1e7 + 90), ["01234567"], 1)
    },
    "rare_day_first": lambda rng: {"x": mix_cells(rng, make_dates(rng, "{day}/{month}/2021"), ["25/1/2021"], 1)},
    "some_dates": lambda rng: {
        "x": mix_cells(rng, make_dates(rng, "2021-{month}-{day}"), make_phrases(rng, 1, 1), 249)
    },
    "rare_invalid_integer_date": lambda rng: {
        "x": mix_cells(rng, make_dates(rng, "2021{month:02}{day:02}"), ["20211345"], 1)
    },
    "rare_eastward_longitude": lambda rng: {
        "lat": format_numbers(rng, "{:.4f}", 10, 60),
        "lon": mix_cells(rng, format_numbers(rng, "{:.4f}", 10, 170), ["200.5"], 1),
    },
    "latitudes_out_of_range": lambda rng: {
        "lat": format_numbers(rng, "{:.4f}", 0, 150),
        "lon": format_numbers(rng, "{:.4f}", 10, 170),
    },
    "two_list_lengths": lambda rng: {"x": make_lists(rng, [3, 4], [0.6, 0.4])},
    "rare_tags": lambda rng: {"x": mix_cells(rng, ["a"] * ROW_COUNT, make_phrases(rng, 2, 3, "|", 40), 125)},
    "barely_recurring_tags": lambda rng: {"x": make_phrases(rng, 2, 2, ";", 6_000)},
    "skewed_integers": lambda rng: {"x": rng.geometric(0.17, ROW_COUNT).tolist()},
    "rare_one_hot_class": lambda rng: make_one_hot(rng, [1, 0, 0]),
    "rare_one_hot_violation": lambda rng: make_one_hot(rng, [0, 1, 1]),
}


def make_table(rng, names):
    columns = {"size": rng.random(ROW_COUNT).round(4).tolist()}
    for index, name in enumerate(names):
        columns |= {f"{key}_{index}": cells for key, cells in BORDERLINE_COLUMNS[name](rng).items()}
    if "one_hot" not in names[-1]:
        columns["label"] = rng.choice(["yes", "no"], ROW_COUNT).tolist()
    return columns


def generate_orders(rng, columns):
    """Yield random orders, and for each column its sorted and reverse-sorted order by text and by length."""
    for _ in range(3):
        yield rng.permutation(ROW_COUNT)
    for name in sorted(columns.keys() - {"size", "label"}):
        texts = np.array([str(cell) for cell in columns[name]])
        for order in np.argsort(texts), np.argsort(np.strings.str_len(texts), kind="stable"):
            yield order
            yield order[::-1]


def write_table(columns, order, file_format):
    ordered_columns = {name: [cells[index] for index in order] for name, cells in columns.items()}
    path = Path(f"data.{file_format}")
    if file_format == "parquet":
        pq.write_table(pa.table(ordered_columns), path)
        return path
    buffer = io.StringIO()
    csv.writer(buffer, delimiter="\t").writerows([ordered_columns, *zip(*ordered_columns.values())])
    path.write_text(buffer.getvalue())
    return path


def load_serialized_schema(path, **options):
    """Return the serialized schema, or the error without its line numbers and quoted cells."""
    try:
        return serialize_schema(LoadedFile(path, header=True, skip_bad_rows=True, **options).schema)
    except DataError as error:
        return re.sub(r"'[^']*'|line \d+", "", str(error))


def assert_schema_ignores_order(rng, columns, file_format="tsv", **options):
    expected = load_serialized_schema(write_table(columns, range(ROW_COUNT), file_format), **options)
    for order in generate_orders(rng, columns):
        assert load_serialized_schema(write_table(columns, order, file_format), **options) == expected


@pytest.mark.parametrize("name", BORDERLINE_COLUMNS)
def test_borderline_column(name):
    rng = np.random.default_rng(0)
    assert_schema_ignores_order(rng, make_table(rng, [name]))


@pytest.mark.parametrize("seed", range(1, 5))
def test_random_combination_of_columns(seed):
    rng = np.random.default_rng(seed)
    names = rng.choice([name for name in BORDERLINE_COLUMNS if "one_hot" not in name], 3, replace=False)
    assert_schema_ignores_order(rng, make_table(rng, names))


@pytest.mark.parametrize("name", ["two_list_lengths", "skewed_integers", "mean_word_count", "rare_one_hot_class"])
def test_typed_column(name):
    rng = np.random.default_rng(5)
    assert_schema_ignores_order(rng, make_table(rng, [name]), "parquet")


def test_explicit_decimal_mark():
    rng = np.random.default_rng(6)
    columns = make_table(rng, ["rare_ambiguous_point", "rare_fraction"])
    del columns["size"]
    assert_schema_ignores_order(rng, columns, decimal=",")
