"""Detect whether a table's first row is a header, and which title or annotation rows belong to it.

A `has_header` parameter is the user's `--header` or `--no-header`, or None. Each `detect_*` function returns the table
without its header rows, with `names` set if it has a header, and with `may_have_header` cleared.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_cli.io import arrow
from knn_cli.io.annotation_rows import (
    MAX_ANNOTATION_ROWS,
    ORANGE_ROLES,
    ORANGE_TYPES,
    is_orange_roles_row,
    is_orange_types_row,
    is_units_row,
)
from knn_cli.io.number_formats import (
    CURRENCY,
    GROUP_SEPARATORS,
    OPTIONAL_SPACES,
    SIGN,
    NumberStyle,
    is_number,
    parse_affixes,
)
from knn_cli.io.schema_hints import MatchLevel, SchemaHints
from knn_cli.io.table import DeclaredType, Table, describe_skipped_lines
from knn_cli.schema.columns.cells import ColumnCells
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.utils.arrays import iterate_slices

MAX_EXAMINED_COLUMNS = 200
MAX_SCANNED_COLUMNS = 16  # Scanning the bytes of more columns is slower than parsing two as numbers.
CAST_PROBE_ROWS = 128
CHUNK_ROWS = 1 << 16
# An Arrow regex for a number with any decimal mark and any unit.
ANY_NUMBER_PATTERN = (
    rf"^\s*\(?{SIGN}?(?:{CURRENCY}{OPTIONAL_SPACES})?{SIGN}?"
    rf"[.,]?[0-9０-９]+(?:[.,{GROUP_SEPARATORS}][0-9]{{2,3}})*(?:[.,．][0-9０-９]*)?"
    rf"(?:[eE][-+]?[0-9]+)?(?:{OPTIONAL_SPACES}[^-+\s0-9.,:/][^\s0-9]{{0,11}})?\)?\s*$"
)

type Row = list[str]


def detect_training_header(table: Table, has_header: bool | None, missing_markers: MissingMarkers) -> Table:
    """Detect the header of training data, for which there is no schema yet."""
    rows = [] if has_header is False else _get_top_rows(table)
    if rows and (has_header or _is_training_header(table, rows[0], missing_markers)):
        return _extract_header(table, rows, missing_markers)
    return replace(table, may_have_header=False)


def detect_query_header(
    table: Table, has_header: bool | None, missing_markers: MissingMarkers, hints: SchemaHints
) -> Table:
    """Detect the header of a test or query file, by comparison with the training table."""
    rows = [] if has_header is False else _get_top_rows(table)
    if len(rows) > 1 and hints.has_all_feature_names(rows[1]) and hints.match_row(rows[0]) < MatchLevel.DATA:
        table = _skip_first_row(table, "a title")
        rows = rows[1:]
    if rows and (has_header or _is_query_header(rows[0], hints)):
        return _extract_header(table, rows, missing_markers)
    return replace(table, may_have_header=False)


def detect_partition_header(
    table: Table, reference_header: tuple[str, ...] | None, missing_markers: MissingMarkers
) -> Table:
    """Detect the header of a training partition: a first row that shares a name with `reference_header`."""
    rows = _get_top_rows(table) if reference_header else []
    reference_names = set(reference_header or ()) - {""}
    if rows and not reference_names.isdisjoint(rows[0]):
        return _extract_header(table, rows, missing_markers)
    return replace(table, may_have_header=False)


def drop_trailing_blank_columns(table: Table) -> Table:
    """Return `table` without the unnamed, empty last columns that a separator at the end of every line produces."""
    column_count = table.column_count
    while column_count > 1 and not (table.names and table.names[column_count - 1]):
        if table.matrix is not None or not table.is_blank_column(column_count - 1):
            break
        column_count -= 1
    names = None if table.names is None else table.names[:column_count]
    return replace(table, columns=table.columns[:column_count], names=names)


def _get_top_rows(table: Table) -> list[Row]:
    """Return all rows that detection examines. They are fetched once, since every fetch visits every column."""
    if not table.may_have_header or not len(table):
        return []
    return table.get_first_rows(1 + MAX_ANNOTATION_ROWS)


def _extract_header(table: Table, rows: list[Row], missing_markers: MissingMarkers) -> Table:
    """Move the first row to `names`, and skip any annotation rows. `rows` are the top rows of `table`."""
    names = tuple(rows[0])
    body = replace(
        table.take_rows(slice(1, None)),
        names=names,
        may_have_header=False,
        empty_lines=table.empty_lines[table.empty_lines > table.line_numbers[0]],
    )
    orange_body = _extract_orange_annotations(body, rows[1:]) if len(body) else None
    if orange_body is not None:
        return orange_body
    if len(rows) < 2 or not _has_only_names(body, rows[1], missing_markers):
        return body
    if not _are_unique_names(names[1:]) and _are_unique_names(rows[1][1:]):
        # Each heading of the first row spans several names of the second.
        table = _skip_first_row(table, "a title")
        return _extract_header(table, _get_top_rows(table), missing_markers)
    for row_index, row in enumerate(rows[1:]):
        if not is_units_row(_get_numeric_column_cells(body, row, missing_markers)):
            break
        body = _skip_first_row(body, "part of the header" if row_index else "the columns' units")
    return body


def _are_unique_names(names: Sequence[str]) -> bool:
    """Return True if the names are distinct and none is empty."""
    return len({*names} - {""}) == len(names)


def _has_only_names(table: Table, row: Row, missing_markers: MissingMarkers) -> bool:
    """Return True if `row`, the first of `table`, has text above two numeric columns and no value of any column."""
    return len(_get_numeric_column_cells(table, row, missing_markers)) > 1


def _get_numeric_column_cells(table: Table, row: Row, missing_markers: MissingMarkers) -> list[str]:
    """Return the first row's cells above numeric columns, or none if any of its cells is a value of its column."""
    indices = [index for index, cell in enumerate(row) if not missing_markers.is_marker(cell)][:MAX_EXAMINED_COLUMNS]
    if len(table) < 2 or _has_number_above_numbers(table, row, indices, missing_markers):
        return []
    cells = []
    for index in indices:
        if _is_numeric_column(table, index, missing_markers):
            cells.append(row[index])
        elif _is_repeated_below(table, index, row[index]):
            return []
    return cells


def _extract_orange_annotations(table: Table, rows: list[Row]) -> Table | None:
    """Return `table` with its Orange annotation rows applied and skipped, or None if it has none.

    Orange writes a row of types and a row of roles under the names. The row of roles may be empty.
    """
    types = rows[0]
    if not is_orange_types_row(types):
        return None
    roles_line_number = table.line_numbers[0] + 1
    roles = rows[1] if roles_line_number in table.line_numbers[:2] else []
    has_full_keyword = any(len(cell) > 1 for cell in (*types, *roles) if cell in ORANGE_TYPES | ORANGE_ROLES)
    has_empty_role = not all(roles) or roles_line_number in table.empty_lines
    if not is_orange_roles_row(roles) or not (has_full_keyword or has_empty_role):
        return None  # Single letters could be values.
    searched_table = table.take_rows(slice(1 if roles else 0, None))  # Its first row is not searched.
    type_cells = [(index, cell) for index, cell in enumerate(types[:MAX_EXAMINED_COLUMNS]) if cell in ORANGE_TYPES]
    if all(_is_repeated_below(searched_table, index, cell) for index, cell in type_cells):
        return None  # A category may be named `text` or `c`.

    table = _skip_first_row(table, "the columns' types")
    if roles:
        table = _skip_first_row(table, "the columns' roles")
    label_indices = [index for index, cell in enumerate(roles) if not {"class", "c"}.isdisjoint(cell.split())]
    declared_types: dict[int, DeclaredType] = {
        index: "category" for index, cell in enumerate(types) if cell in ("d", "discrete") or " " in cell
    }
    return replace(
        table,
        declared_types=declared_types,
        marked_label_index=label_indices[0] if len(label_indices) == 1 else None,
        empty_lines=table.empty_lines[table.empty_lines > roles_line_number],
    )


def _skip_first_row(table: Table, description: str) -> Table:
    """Return `table` without its first row, and with a warning that describes it."""
    warnings = describe_skipped_lines(table.source, description, table.line_numbers[:1])
    return replace(table.take_rows(slice(1, None)), warnings=table.warnings + warnings)


def _is_query_header(row: Row, hints: SchemaHints) -> bool:
    if hints.feature_keys or hints.has_any_column_name(row):
        if hints.has_all_feature_names(row):
            return True
        # A category may share its column's name, as `smoker` does.
        return hints.has_any_column_name(row) and hints.match_row(row) < MatchLevel.DATA
    numeric_cells = [
        (row[column_map[column.column_index]], column)
        for column_map in hints.get_column_maps(row)
        for column in hints.numeric_columns
    ]
    has_value = any(column.recognises_cell(cell) or column.is_missing(cell) for cell, column in numeric_cells)
    return bool(numeric_cells) and not has_value


def _is_training_header(table: Table, row: Row, missing_markers: MissingMarkers) -> bool:
    """Compare the first row with whole columns, so that the order of the other rows has no effect."""
    if len(table) < 2:
        return not any(map(parse_affixes, row))
    numbered_columns = _find_numbered_columns(row)
    indices = [
        index for index, cell in enumerate(row) if index not in numbered_columns and not missing_markers.is_marker(cell)
    ]
    if numbered_columns:
        if any(is_number(row[index]) for index in indices):
            return False
        if len(numbered_columns) < 4 and all(
            _is_numeric_column(table, index, missing_markers, accept_empty=True) for index in numbered_columns
        ):
            return False
    elif _has_number_above_numbers(table, row, indices, missing_markers):
        return False

    # Which columns are numeric matters only if a cell is repeated below, and that is faster to rule out.
    if 0 < len(indices) <= MAX_SCANNED_COLUMNS and not any(
        arrow.contains_substring(_get_cells_below(table, index), row[index]) for index in indices
    ):
        return True

    examined_indices = indices[:MAX_EXAMINED_COLUMNS]
    numeric_indices = (index for index in examined_indices if _is_numeric_column(table, index, missing_markers))
    deciding_indices = list(islice(numeric_indices, 2))
    if len(deciding_indices) == 2:  # Two numeric columns decide, so that a category may share its column's name.
        indices = deciding_indices
    if not indices and not numbered_columns:
        return False
    return not any(_is_repeated_below(table, index, row[index]) for index in indices)


def _has_number_above_numbers(table: Table, row: Row, indices: list[int], missing_markers: MissingMarkers) -> bool:
    """Return True if a cell of the first row is a number with the prefix and suffix of most cells below it."""
    parsed_cells = ((index, parse_affixes(row[index])) for index in indices)
    numeric_cells = ((index, affixes) for index, affixes in parsed_cells if affixes)
    for index, affixes in islice(numeric_cells, MAX_EXAMINED_COLUMNS):
        is_bare_number = affixes == ("", "")
        alternatives = [NumberStyle(decimal_mark, *affixes).pattern[1:-1] for decimal_mark in ".,"]
        if is_bare_number:
            alternatives.append("[-+]?[0-9０-９.．]+")
        pattern = rf"^\s*(?:{'|'.join(alternatives)})\s*$"
        if _is_numeric_column(table, index, missing_markers, pattern, accept_empty=is_bare_number):
            return True
    return False


def _is_numeric_column(
    table: Table,
    column_index: int,
    missing_markers: MissingMarkers,
    pattern: str = ANY_NUMBER_PATTERN,
    accept_empty: bool = False,
) -> bool:
    """Return True if at least half of the non-missing cells below the first row match `pattern`."""
    cells = _get_cells_below(table, column_index)
    match_count = 0
    for row_slice in iterate_slices(len(cells), CHUNK_ROWS):
        match_count += _count_matches(cells[row_slice], pattern)
        if 2 * match_count >= len(cells):
            return True
    if not match_count and not accept_empty:
        return False
    non_missing_count = int((~ColumnCells(cells, missing_markers).missing_mask).sum())
    return 2 * match_count >= non_missing_count


def _count_matches(cells: arrow.StringArray, pattern: str) -> int:
    # A cast is several times faster than a regex unless it fails, so it is tried on a few cells first.
    if len(cells) > CAST_PROBE_ROWS and arrow.match_regex(arrow.from_strings(["-1.5e3"]), pattern)[0]:
        with suppress(pa.ArrowInvalid):
            arrow.to_floats(cells[:CAST_PROBE_ROWS])
            if np.isfinite(arrow.to_floats(cells)).all():
                return len(cells)
    return int(arrow.match_regex(cells, pattern).sum())


def _find_numbered_columns(row: Row) -> range:
    """Return the indices of the leading cells 0, 1, 2..., which pandas writes as the header of unnamed columns."""
    start = 1 if row[0] == "" else 0
    stop = start
    while stop < len(row) and row[stop] == str(stop - start):
        stop += 1
    return range(start, stop) if stop - start > 1 else range(0)


def _get_cells_below(table: Table, column_index: int) -> arrow.StringArray:
    """Return the column's cells below the first row, as text."""
    return arrow.to_text(table.get_cells(column_index)[1:])


def _is_repeated_below(table: Table, column_index: int, cell: str) -> bool:
    """Return True if a row below the first has `cell` in the column."""
    cells = _get_cells_below(table, column_index)
    if not arrow.contains_substring(cells, cell):  # Searching the raw bytes is far faster than comparing cells.
        return False
    return pc.any(pc.equal(pc.utf8_trim_whitespace(cells), arrow.from_strings([cell])[0])).as_py()
