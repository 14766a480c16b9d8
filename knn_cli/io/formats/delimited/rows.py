"""Split delimited text of a known dialect into rows and cells."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyarrow import csv

from knn_cli.errors import DataError, RowError
from knn_cli.io import arrow
from knn_cli.io.csv_escaping import unescape_cells, unescape_text
from knn_cli.io.decoding import SCAN_BLOCK_BYTES, LineBatch
from knn_cli.io.formats.delimited import records
from knn_cli.io.formats.delimited.dialect import NO_SEPARATOR, Dialect, sample_lines
from knn_cli.io.formats.delimited.quotes import UNCLOSED_QUOTE, ends_in_open_quote, remove_unclosed_quotes
from knn_cli.io.options import SEPARATOR_NAMES, WHITESPACE_SEPARATOR
from knn_cli.io.table import Cells, InvalidRows, Table, check_column_limit, describe_skipped_lines, drop_empty_rows
from knn_cli.messages import Location, Message
from knn_cli.utils import resources
from knn_cli.utils.arrays import Array, iterate_slices

BYTES_PER_CELL = 16  # an offset in a string column, and the parsed number
MAX_BLOCK_BYTES = 1 << 27
NO_LINES = np.empty(0, np.int64)
SUSPECT_QUOTE_WARNING = "a quoted cell spans lines that look like rows. If they are, remove its quotes."


def read_with_preamble(batch: LineBatch, dialect: Dialect, source: str) -> Table:
    """Return the table of a text that starts at the beginning of its file, and so may have titles."""
    table_offset = find_line_start(batch.text, dialect.first_line - batch.first_line)
    table = read_rows(LineBatch(batch.text[table_offset:], dialect.first_line, batch.original), dialect, source)
    preamble = batch.text[:table_offset]
    preamble_lines = sample_lines(preamble, batch.first_line)
    comment_lines = [line_number for line_number, line in preamble_lines if line.lstrip().startswith("#")]
    warnings = describe_skipped_lines(source, "a title", dialect.title_lines)
    warnings += describe_skipped_lines(source, "comment", comment_lines)
    empty_lines = NO_LINES if dialect.names else find_empty_lines(preamble, batch.first_line, dialect.separator)
    return replace(table, warnings=warnings + table.warnings, empty_lines=np.append(empty_lines, table.empty_lines))


def find_empty_lines(text: bytes, first_line: int, separator: str | None) -> Array:
    """Return the numbers of the lines with only separators or `""`. A tab counts if it may be the separator."""
    padding = b" " if separator in (None, "\t") else b" \t"
    pattern = re.compile(rb'(?:[ \t,;|%b]|"")++' % re.escape((separator or "").encode()))
    lines = enumerate(text.split(b"\n"), first_line)
    return np.array([line_number for line_number, line in lines if pattern.fullmatch(line.strip(padding))], np.int64)


def read_rows(batch: LineBatch, dialect: Dialect, source: str, skips_comments: bool = True) -> Table:
    """Return the table of a text without titles. Unless `skips_comments`, a ragged `#` line is an invalid row."""
    column_count = dialect.column_count
    first_line = batch.first_line
    check_column_limit(column_count, source)
    text, separator, has_quotes = _convert_to_standard_csv(batch.text, dialect)
    single_column_text = text if column_count == 1 else b""
    line_count = _count_lines(text)
    resources.require_memory(len(text) + BYTES_PER_CELL * min(line_count * column_count, len(text)), source)

    # Fast path: every non-empty line is one valid row.
    line_numbers = np.arange(first_line, first_line + line_count)
    columns = None
    if not ends_in_open_quote(text, separator):
        columns = _parse_columns(text, separator, column_count, has_quotes)
    if columns is not None and len(columns[0]) != line_count:  # Arrow skips empty lines.
        line_ends = np.append(np.flatnonzero(np.frombuffer(text, np.uint8) == records.NEWLINE), len(text))
        line_numbers = first_line + np.flatnonzero(np.diff(line_ends, prepend=-1) > 1)

    warnings: tuple[Message, ...] = ()
    empty_lines = NO_LINES
    invalid_rows = None
    unclosed_indices = NO_LINES
    if columns is None or len(columns[0]) != len(line_numbers):
        columns = None  # Free the memory first.
        resources.require_memory(2 * len(text) + 100 * line_count + 16 * text.count(separator.encode()), source)
        text, unclosed_indices = remove_unclosed_quotes(text, separator)
        text, line_numbers, comment_lines, empty_lines, invalid_rows, suspect_lines = records.normalize_records(
            text, separator, column_count, source, first_line, batch.original, skips_comments
        )
        columns = _parse_columns(text, separator, column_count, has_quotes)
        if columns is None or len(columns[0]) != len(line_numbers):
            raise DataError(f'{source}: its quotes (") are unbalanced. Save it again as CSV.')
        warnings = describe_skipped_lines(source, "comment", comment_lines)
        if len(suspect_lines):
            warnings += (t"{Location(source, int(suspect_lines[0]))}: {SUSPECT_QUOTE_WARNING}",)

    if b"'" in text:
        columns = [unescape_cells(column) for column in columns]
    table = Table(
        source,
        columns,
        line_numbers,
        _get_format_name(dialect.separator),
        names=tuple(map(unescape_text, dialect.names)) if dialect.names else None,
        may_have_header=not dialect.names,
        header_is_optional=True,
        separator=dialect.separator,
        warnings=warnings,
        invalid_rows=invalid_rows,
    )
    table, blank_lines = drop_empty_rows(table)
    if column_count == 1 and len(blank_lines):  # A line of spaces is not a row.
        blank_lines = np.intersect1d(blank_lines, find_empty_lines(single_column_text, first_line, separator))
    table = replace(table, empty_lines=np.sort(np.append(empty_lines, blank_lines)))
    return add_unclosed_quotes(table, first_line + unclosed_indices)


def _get_format_name(separator: str) -> str:
    if separator == NO_SEPARATOR:
        return "text"
    return f"{SEPARATOR_NAMES.get(separator, repr(separator))}-separated text"


def _convert_to_standard_csv(text: bytes, dialect: Dialect) -> tuple[bytes, str, bool]:
    """Return text that Arrow can parse, its separator, and whether it has quotes below the first line."""
    separator = dialect.separator
    if separator == WHITESPACE_SEPARATOR:
        text = records.replace_spaces_with_tabs(text)
        separator = "\t"
    second_line_offset = text.find(b"\n") + 1
    has_quotes = text.find(b'"', second_line_offset) >= 0  # Quotes in the header alone do not slow the parser.
    quoted_stop = len(text) if has_quotes else second_line_offset
    if text.find(f'{separator} "'.encode(), 0, quoted_stop) >= 0:
        text = records.remove_quote_padding(text, separator)
    if dialect.separator == "\t" and (has_quotes or b'"' in text[:second_line_offset]):
        text = records.escape_lone_quotes(text, dialect.column_count)
    return text, separator, has_quotes


def add_unclosed_quotes(table: Table, line_numbers: Array) -> Table:
    """Return `table` with these lines among its invalid rows, for an unclosed quote."""
    if not len(line_numbers):
        return table
    return add_invalid_rows(table, line_numbers, RowError(table.source, int(line_numbers[0]), UNCLOSED_QUOTE))


def add_invalid_rows(table: Table, line_numbers: Array, first_error: RowError) -> Table:
    """Return `table` with these lines among its invalid rows, and with the earlier of the two first errors."""
    if table.invalid_rows:
        line_numbers = np.union1d(line_numbers, table.invalid_rows.line_numbers)
        first_error = min(first_error, table.invalid_rows.first_error, key=lambda error: error.line_number)
    return replace(table, invalid_rows=InvalidRows(line_numbers, first_error))


def find_line_start(text: bytes, line_index: int) -> int:
    """Return the offset of the line at the 0-based `line_index`, or `len(text)` if there is no such line."""
    match = re.match(rb"(?:[^\n]*+\n){%d}+" % line_index, text)
    return match.end() if match else len(text)


def _count_lines(text: bytes) -> int:
    """Return the line count, excluding up to 64 trailing line feeds."""
    tail = text[-64:]
    data = np.frombuffer(text, np.uint8, len(text) - len(tail) + len(tail.rstrip(b"\n")))
    if not len(data):
        return 0
    blocks = iterate_slices(len(data), SCAN_BLOCK_BYTES)
    return sum(int(np.count_nonzero(data[block] == records.NEWLINE)) for block in blocks) + 1


def _parse_columns(text: bytes, separator: str, column_count: int, has_quotes: bool) -> list[Cells] | None:
    """Return the columns as Arrow strings, or None if a row has another cell count."""
    if not text or (text.isspace() and not text.strip(b"\n")):
        return [arrow.from_strings([])] * column_count
    names = [str(column_index) for column_index in range(column_count)]
    block_size = max(1 << 20, 8192 * column_count)  # Each block has a fixed cost per column.
    while True:
        try:
            columns = csv.read_csv(
                pa.BufferReader(text),
                csv.ReadOptions(column_names=names, block_size=block_size, use_threads=len(text) > block_size),
                csv.ParseOptions(delimiter=separator, newlines_in_values=has_quotes),
                csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            ).columns
            return list(map(arrow.to_text, columns)) if len(text) > arrow.MAX_STRING_BYTES else columns
        except pa.ArrowInvalid as error:
            # pyarrow reports a row that straddles two blocks only in the text of its error.
            if "straddl" not in str(error) or block_size > MAX_BLOCK_BYTES:
                return None
            block_size *= 8
