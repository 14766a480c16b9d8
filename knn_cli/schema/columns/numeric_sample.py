"""Select the few cells that represent a long numeric column, so that its distinct values need not be listed.

Which cells are selected depends on row order. What is inferred from them must not. So they show every property that a
rule reads: over `MAX_LOW_CARDINALITY` distinct numbers, a fraction if there is one, and each use of a decimal or
grouping mark.
"""

import re

import numpy as np
import pyarrow.compute as pc

from knn_cli.io import arrow
from knn_cli.io.number_formats import PLAIN_STYLE, NumberStyle
from knn_cli.schema.columns.cells import PROBE_ROW_COUNT, ColumnCells
from knn_cli.utils.arrays import Array, sample_indices, sort_unique

MAX_LOW_CARDINALITY = 20  # distinct values
MAX_SLICED_ROWS = 4_000
AMBIGUOUS_POINT = r"^\s*[-+]?[1-9][0-9]{0,2}\.[0-9]{3}(?:[eE][-+]?[0-9]+)?\s*$"  # 1.234 may be a thousand.


def get_distinct_numbers(numbers: Array) -> Array:
    """Return the sorted distinct numbers, without NaN."""
    return sort_unique(numbers[numbers == numbers])


def select_sample(column: ColumnCells, list_all_integers: bool, decimal_mark: str | None) -> ColumnCells | None:
    """Return the sample cells, or None if the column must be listed in full. `decimal_mark` is `--decimal`."""
    style = _infer_style(column) if len(column) > 2 * PROBE_ROW_COUNT else None
    if style is None:
        return None
    is_text = not isinstance(column.cells, np.ndarray)
    if is_text and decimal_mark not in (None, style.decimal) and arrow.contains_substring(column.cells, style.decimal):
        return None
    numbers, invalid_indices = column.parse_numbers(style)
    if len(invalid_indices):
        return None

    row_indices = np.arange(PROBE_ROW_COUNT)
    sampled_numbers = get_distinct_numbers(numbers[:PROBE_ROW_COUNT])
    if len(sampled_numbers) <= MAX_LOW_CARDINALITY and column.plain_numbers is not None:  # It may be sorted.
        row_indices = sample_indices(len(column), PROBE_ROW_COUNT)
        sampled_numbers = get_distinct_numbers(numbers[row_indices])
    if len(sampled_numbers) <= MAX_LOW_CARDINALITY:
        return None
    sample_has_fraction = bool((sampled_numbers > np.floor(sampled_numbers)).any())
    if not sample_has_fraction:
        fraction_rows = _find_first(numbers > np.floor(numbers))
        if not fraction_rows:
            is_unique = len(sampled_numbers) == PROBE_ROW_COUNT and len(sort_unique(numbers)) == len(numbers)
            if list_all_integers or is_unique:  # It may be the label or an identifier.
                return None
        row_indices = _add_rows(row_indices, fraction_rows)
    if len(sampled_numbers) < PROBE_ROW_COUNT:
        row_indices = row_indices[~np.isnan(numbers[row_indices])]
    if is_text:
        row_indices = _add_rows(row_indices, _find_mark_rows(column, row_indices, sample_has_fraction))

    # A slice is faster, which matters in a wide table, but it is pickled with the whole column.
    is_prefix = row_indices[-1] == len(row_indices) - 1
    should_slice = is_prefix and len(column) <= MAX_SLICED_ROWS
    sample = column.select_rows(slice(len(row_indices)) if should_slice else row_indices)
    if column.plain_numbers is not None:
        sample.cache_plain_numbers(column.plain_numbers[row_indices])
    return sample


def _infer_style(column: ColumnCells) -> NumberStyle | None:
    """Return the only style that the first cells can have. The caller checks it against every cell."""
    if column.plain_numbers is not None:
        return PLAIN_STYLE
    first_cells = column.select_rows(np.arange(PROBE_ROW_COUNT))
    if len(first_cells.decimal_marks) > 1:
        return None
    style = NumberStyle(first_cells.decimal_marks, *first_cells.number_affixes)
    _, invalid_indices = first_cells.parse_numbers(style)
    return None if len(invalid_indices) else style


def _find_mark_rows(column: ColumnCells, row_indices: Array, sample_has_fraction: bool) -> list[int]:
    """Return rows that show how the column uses points and commas, unless `row_indices` already do."""
    if column.plain_numbers is None:
        patterns = (r"[0-9]\.[0-9]", "[0-9],[0-9]")
        return [row for pattern in patterns for row in _find_first(arrow.match_regex(column.trimmed_texts, pattern))]
    if sample_has_fraction:  # The first cell usually determines the decimal mark.
        cells = (column.cells[int(row)].as_py() for row in row_indices)
        if any("." in cell and not re.match(AMBIGUOUS_POINT, cell) for cell in cells):
            return []
    if not arrow.contains_substring(column.cells, "."):
        return []
    point_offsets = arrow.to_numpy(pc.find_substring(column.cells, "."))
    is_ambiguous = arrow.match_regex(column.cells, AMBIGUOUS_POINT)
    return _find_first(is_ambiguous) + _find_first((point_offsets >= 0) & ~is_ambiguous)


def _find_first(mask: Array) -> list[int]:
    """Return the index of the first true entry in a list, which is empty if there is none."""
    index = int(mask.argmax())
    return [index] if mask[index] else []


def _add_rows(row_indices: Array, extra_indices: list[int]) -> Array:
    return sort_unique(np.append(row_indices, extra_indices)) if extra_indices else row_indices
