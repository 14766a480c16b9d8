"""Parse query records whose format is known. A record's outcome never depends on the other records of its batch."""

import re
from dataclasses import replace

import numpy as np

from knn_cli.errors import RowError
from knn_cli.io import arrow
from knn_cli.io.decoding import LineBatch
from knn_cli.io.formats.delimited.dialect import NO_SEPARATOR, Dialect
from knn_cli.io.formats.delimited.quotes import QuoteScan, get_line_offsets, replace_lines
from knn_cli.io.formats.delimited.records import escape_lone_quotes, has_loose_quote
from knn_cli.io.formats.delimited.row_rules import COMMENT_MARKER, RowFormat, split_cells
from knn_cli.io.formats.delimited.rows import NO_LINES, add_invalid_rows, add_unclosed_quotes, read_rows
from knn_cli.io.options import WHITESPACE_SEPARATOR
from knn_cli.io.schema_hints import ColumnType
from knn_cli.io.table import Table, describe_skipped_lines
from knn_cli.utils.arrays import Array

MAX_CATEGORY_LENGTH = 1000


def parse_query_rows(batch: LineBatch, scan: QuoteScan, row_format: RowFormat, source: str) -> tuple[Table, Array]:
    """Return the table of a batch of complete records, and the numbers of its blank lines if it has one column."""
    continuation_indices = [index for line_range in scan.multiline_ranges for index in line_range[1:]]
    multiline_indices = {*continuation_indices, *(line_range[0] for line_range in scan.multiline_ranges)}
    edits = dict.fromkeys(scan.unclosed_indices, b"")
    if row_format.separator == "\t" and has_loose_quote(batch.text):
        for index, line in enumerate(batch.text.split(b"\n")):
            if b'"' in line and index not in multiline_indices and index not in edits:
                edits[index] = escape_lone_quotes(line, row_format.column_count)
    table = _read_edited_rows(batch, edits, row_format, source)

    # Only the lines that the vectorised parser may have misclassified are examined one by one.
    suspect_indices = {*(_find_suspect_lines(table, row_format) - batch.first_line).tolist(), *scan.unclosed_indices}
    lines = batch.text.split(b"\n") if suspect_indices else []
    comment_indices = []
    unclosed_indices = set(scan.unclosed_indices)
    repairs = {}
    for index in sorted(suspect_indices - multiline_indices):
        cells = split_cells(lines[index], row_format.separator, row_format.column_count)
        if row_format.is_comment(cells):
            comment_indices.append(index)
            repairs[index] = b""
        elif index not in unclosed_indices:
            repaired_line = _repair_line(lines[index], cells, row_format)
            if repaired_line:
                repairs[index] = repaired_line
    if repairs:
        table = _read_edited_rows(batch, edits | repairs, row_format, source)
    unclosed_lines = batch.first_line + np.array(sorted(unclosed_indices.difference(comment_indices)), np.int64)
    table = _reject_extra_cells(add_unclosed_quotes(table, unclosed_lines), row_format)
    comment_lines = [batch.first_line + index for index in comment_indices]
    table = replace(table, warnings=describe_skipped_lines(source, "comment", comment_lines) + table.warnings)
    if row_format.column_count > 1:
        return table, NO_LINES
    is_blank = np.ones(len(get_line_offsets(batch.text)) - 1, bool)
    is_blank[np.append(table.line_numbers, table.excluded_lines) - batch.first_line] = False
    is_blank[continuation_indices + comment_indices] = False
    return table, batch.first_line + np.flatnonzero(is_blank)


def _read_edited_rows(batch: LineBatch, edits: dict[int, bytes], row_format: RowFormat, source: str) -> Table:
    dialect = Dialect(row_format.separator, row_format.column_count, batch.first_line)
    return read_rows(batch._replace(text=replace_lines(batch.text, edits)), dialect, source, skips_comments=False)


def _find_suspect_lines(table: Table, row_format: RowFormat) -> Array:
    """Return the lines of the invalid rows, and of the rows that may be comments or hold only separators."""
    invalid_lines = table.invalid_rows.line_numbers if table.invalid_rows else NO_LINES
    first_cells = table.get_cells(0)
    if row_format.separator == NO_SEPARATOR:
        pattern = rf"{COMMENT_MARKER}|^[\s,;|]+$"
    elif arrow.contains_substring(first_cells, "#"):
        pattern = COMMENT_MARKER
    else:
        return invalid_lines
    return np.append(invalid_lines, table.line_numbers[arrow.match_regex(first_cells, pattern)])


def _repair_line(line: bytes, cells: list[str], row_format: RowFormat) -> bytes | None:
    """Return an equivalent line with `row_format.column_count` cells, or None if there is none."""
    separator = row_format.separator.encode()
    if row_format.separator == NO_SEPARATOR:
        is_empty = row_format.get_column_type(0) is not ColumnType.TEXT and re.fullmatch(rb"[\s,;|]+", line)
        return b'""' if is_empty else None
    if row_format.min_column_count <= len(cells) < row_format.column_count:
        return line + (separator + b'""') * (row_format.column_count - len(cells))
    if row_format.separator == "\t" and b'"' not in line and not row_format.has_column_count(cells):
        # Some files align their columns with runs of tabs and spaces.
        words = split_cells(line, WHITESPACE_SEPARATOR)
        if row_format.is_valid_row(words) and 2 * row_format.count_cells(words).recognised > len(words):
            return separator.join(line.split())
    return None


def _reject_extra_cells(table: Table, row_format: RowFormat) -> Table:
    """In one column of categories, a known category and extra cells are a malformed row, not a new category."""
    if row_format.separator != NO_SEPARATOR or row_format.get_column_type(0) is not ColumnType.CATEGORY:
        return table
    indices = np.flatnonzero(arrow.match_regex(table.get_cells(0), r"[\t;,|]\S"))
    cells = arrow.take_rows(table.get_cells(0), indices).to_pylist()
    indices = indices[np.array([_extends_known_category(cell, row_format) for cell in cells], bool)]
    if not len(indices):
        return table
    error = RowError(table.source, int(table.line_numbers[indices[0]]), "several cells where the other rows have 1.")
    return add_invalid_rows(table.drop_rows(indices), table.line_numbers[indices], error)


def _extends_known_category(cell: str, row_format: RowFormat) -> bool:
    prefixes = (cell[: separator.start()] for separator in re.finditer(r"[\t;,|]", cell[:MAX_CATEGORY_LENGTH]))
    return not row_format.recognises_cell(0, cell) and any(row_format.recognises_cell(0, prefix) for prefix in prefixes)
