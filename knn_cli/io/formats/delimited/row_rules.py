"""Compare one record of a query file with the model's schema."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from knn_cli.io.csv_escaping import unescape_text
from knn_cli.io.decoding import MAX_LINE_BYTES
from knn_cli.io.formats.delimited.dialect import NO_SEPARATOR, SEPARATORS
from knn_cli.io.formats.delimited.quotes import QuoteScanner
from knn_cli.io.formats.delimited.records import escape_lone_quotes
from knn_cli.io.options import WHITESPACE_SEPARATOR
from knn_cli.io.schema_hints import ColumnHint, ColumnType, SchemaHints, find_name_indices

COMMENT_MARKER = r"^\s*#+(\s|$)"  # Unlike `#1001` or `#N/A`, this starts no ordinary value.
MAX_INSPECTED_LINES = 100
MAX_ROWS_IN_TEXT_CELL = 20  # Free text may quote a few lines that are valid rows.


class CellCounts(NamedTuple):
    """Counts of a record's non-missing cells in the columns that the schema constrains."""

    recognised: int
    unseen: int  # categories that are not in the training data
    invalid: int


class RowFormat(NamedTuple):
    """One way to read records: a separator, a cell count, and the model's column at each cell index."""

    separator: str
    column_count: int
    columns: Mapping[int, ColumnHint]  # Other cells may hold anything.
    min_column_count: int  # The cells from here on may be absent.
    feature_indices: tuple[int, ...] = ()  # each feature's cell index, or -1 if it is absent

    def has_column_count(self, cells: list[str]) -> bool:
        return len(cells) >= self.min_column_count and not any(cells[self.column_count :])

    def count_cells(self, cells: list[str]) -> CellCounts:
        recognised_count = 0
        unseen_count = 0
        invalid_count = 0
        for index, column in self.columns.items():
            if index >= len(cells) or column.column_type is ColumnType.TEXT or column.is_missing(cells[index]):
                continue
            if column.recognises_cell(cells[index]):
                recognised_count += 1
            elif column.column_type is ColumnType.CATEGORY:
                unseen_count += 1
            else:
                invalid_count += 1
        return CellCounts(recognised_count, unseen_count, invalid_count)

    def is_valid_row(self, cells: list[str]) -> bool:
        return self.has_column_count(cells) and not self.count_cells(cells).invalid

    def get_column_type(self, index: int) -> ColumnType | None:
        return self.columns[index].column_type if index in self.columns else None

    def recognises_cell(self, index: int, cell: str) -> bool:
        column = self.columns.get(index)
        return column is not None and column.column_type is not ColumnType.TEXT and column.recognises_cell(cell)

    def accepts_first_cell(self, cell: str) -> bool:
        column = self.columns.get(0)
        if column is None or column.column_type not in (ColumnType.NUMBER, ColumnType.VECTOR, ColumnType.CLASS):
            return True
        return column.recognises_cell(cell) or column.is_missing(cell)

    def is_comment(self, cells: list[str]) -> bool:
        """Return True for a `#` line that is neither a valid row nor a malformed one, such as `#1001,2.5`."""
        if not cells[0].startswith("#") or self.recognises_cell(0, cells[0]):
            return False
        has_marker = re.match(COMMENT_MARKER, cells[0]) is not None
        is_text_first = self.get_column_type(0) is ColumnType.TEXT
        if self.has_column_count(cells):
            counts = self.count_cells(cells)
            has_only_unseen_values = counts.unseen > 0 and not counts.recognised and not is_text_first
            return has_marker and (counts.invalid > 0 or has_only_unseen_values)
        is_sentence = len(cells) == 1 and " " in cells[0] and not is_text_first
        return has_marker or is_sentence or not self.accepts_first_cell(cells[0])

    def create_scanner(self, has_multiline_names: bool = False) -> QuoteScanner:
        return QuoteScanner(self.separator, self.column_count, None if has_multiline_names else self._is_unclosed)

    def _is_unclosed(self, record_prefix: bytes, cell_lines: bytes) -> bool:
        """Return True if the schema rules out a multi-line cell, so that a stream need not wait for a closing quote."""
        if cell_lines.count(b"\n") <= MAX_ROWS_IN_TEXT_CELL and not self._has_constrained_columns():
            return False
        index = len(split_cells(record_prefix + b"x", self.separator)) - 1
        column_type = self.get_column_type(index)
        first_line, *other_lines = cell_lines.split(b"\n", MAX_INSPECTED_LINES)[:-1] or [b""]
        if column_type is ColumnType.NUMBER and self.recognises_cell(index, split_cells(first_line, self.separator)[0]):
            return True
        min_row_count = MAX_ROWS_IN_TEXT_CELL if column_type in (None, ColumnType.TEXT) else 1
        if len(other_lines) < min_row_count:
            return False
        rows = (split_cells(line, self.separator) for line in other_lines)
        return sum(self.is_valid_row(row) and self.count_cells(row).recognised > 0 for row in rows) >= min_row_count

    def _has_constrained_columns(self) -> bool:
        return any(column.column_type is not ColumnType.TEXT for column in self.columns.values())


def split_cells(record: bytes, separator: str, column_count: int = 0) -> list[str]:
    """Return the trimmed cells of one record. With `column_count`, a lone quote between tabs is literal."""
    record = record.removesuffix(b"\n")
    if separator == "\t" and b'"' in record:
        record = escape_lone_quotes(record, column_count)
    text = record.decode()
    if separator == WHITESPACE_SEPARATOR:
        text = text.replace("\t", " ").strip()
    csv.field_size_limit(2 * MAX_LINE_BYTES)
    cells = next(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), [])
    return [unescape_text(cell.strip()) for cell in cells] or [""]


def list_separators(line: bytes, separator_option: str | None) -> list[str]:
    """Return the separators that may apply to `line`, in order of preference."""
    if separator_option:
        return [separator_option]
    return [*(separator for separator in SEPARATORS if separator.encode() in line), NO_SEPARATOR, WHITESPACE_SEPARATOR]


def create_positional_formats(separator: str, hints: SchemaHints) -> Iterator[RowFormat]:
    """Yield a format for each column count that a row without a header may have, narrowest first."""
    for column_count, column_map in sorted(hints.column_maps.items()):
        if separator != NO_SEPARATOR or column_count == 1:
            yield _create_format(separator, column_count, column_count, column_map, hints)


def create_header_format(header: list[str], separator: str, hints: SchemaHints) -> RowFormat:
    """Return the format of the rows below `header`."""
    named_count = max((index + 1 for index, name in enumerate(header) if name), default=1)
    indices = find_name_indices(hints.column_names, hints.resolve_titles(header))
    column_map: Mapping[int, int] = {
        column_index: index for column_index, index in enumerate(indices) if index is not None
    }
    if not hints.feature_keys and not hints.has_any_column_name(header):
        column_map = next(iter(hints.get_column_maps(header)), {})
    elif hints.is_sparse:
        column_map = {0: 0}
    row_format = _create_format(separator, len(header), named_count, column_map, hints)
    # Matching by name does not need the label, so an unknown class is not an error.
    columns = {
        index: column._replace(column_type=ColumnType.CATEGORY) if column.column_type is ColumnType.CLASS else column
        for index, column in row_format.columns.items()
    }
    return row_format._replace(columns=columns)


def _create_format(
    separator: str, column_count: int, min_column_count: int, column_map: Mapping[int, int], hints: SchemaHints
) -> RowFormat:
    columns = {column_map[column.column_index]: column for column in hints.columns if column.column_index in column_map}
    feature_indices = tuple(column_map.get(column_index, -1) for column_index in hints.feature_indices)
    return RowFormat(separator, column_count, columns, min_column_count, feature_indices)
