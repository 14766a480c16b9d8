"""Format whole columns as JSON text with Arrow kernels, for speed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_cli.cli.report.output import to_json
from knn_cli.cli.report.table_files import NamedColumns, join_cells
from knn_cli.io import arrow
from knn_cli.utils.arrays import Array

ESCAPED_CHARACTER_PATTERN = r'["\\\x00-\x1f\x7f-\x9f\x{2028}-\x{202e}\x{2066}-\x{2069}]'


def format_json_cells(cells: Any) -> arrow.StringArray:
    """Return each cell of an Arrow or NumPy array as a JSON value. An empty cell becomes null."""
    texts = arrow.combine_chunks(arrow.to_text(cells))
    is_empty = arrow.get_byte_lengths(texts) == 0
    if not isinstance(cells, np.ndarray) and "string" in str(cells.type):
        texts = _quote_strings(texts)
    return arrow.replace_cells(texts, is_empty, "null")


def _quote_strings(texts: arrow.StringArray) -> arrow.StringArray:
    """Return JSON strings. Only the texts that need escapes are formatted in Python."""
    quoted_texts = join_cells(['"', texts, '"'])
    needs_escapes = arrow.match_regex(texts, ESCAPED_CHARACTER_PATTERN)
    if not needs_escapes.any():
        return quoted_texts
    special_texts = arrow.take_rows(texts, np.flatnonzero(needs_escapes)).to_pylist()
    escaped_texts = arrow.from_strings([to_json(text) for text in special_texts])
    return pc.replace_with_mask(quoted_texts, arrow.from_numpy(needs_escapes), escaped_texts)


def format_json_floats(values: Array) -> arrow.StringArray:
    """Return JSON numbers. Integral values get a decimal point too, so that a parser gives them all one type."""
    needs_point = (values == values.round()) & (abs(values) < 1e15)
    suffixes = arrow.take_rows(arrow.from_strings(["", ".0"]), needs_point.astype(np.int8))
    return join_cells([arrow.to_text(values), suffixes])


def format_json_fields(columns: NamedColumns) -> list[Any]:
    """Return the members of one JSON object per row, without braces, as parts for `join_cells`."""
    return prefix_json_keys([(name, format_json_cells(cells)) for name, cells in columns])


def prefix_json_keys(json_columns: NamedColumns) -> list[Any]:
    """Return the same as `format_json_fields`, for cells that are already JSON text."""
    parts: list[Any] = []
    for name, cells in json_columns:
        separator = ", " if parts else ""
        parts += [f"{separator}{to_json(name)}: ", cells]
    return parts


def format_json_lists(item_parts: Sequence[Any], offsets: Array) -> arrow.StringArray:
    """Join `item_parts` into items, and return JSON lists. List i has the items at `offsets[i]:offsets[i + 1]`."""
    item_lists = pa.ListArray.from_arrays(arrow.from_numpy(offsets.astype(np.int32)), join_cells(item_parts))
    separator = arrow.from_strings([", "])[0]
    return join_cells(["[", pc.binary_join(item_lists, separator), "]"])
