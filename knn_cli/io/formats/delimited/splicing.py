"""Replace individual cells of delimited text, and leave every other byte unchanged."""

import codecs
import re
from collections.abc import Mapping
from itertools import islice

import numpy as np
import pyarrow.compute as pc

from knn_cli.errors import DataError
from knn_cli.io import arrow
from knn_cli.io.csv_escaping import escape_cells
from knn_cli.io.decoding import DOS_END_OF_FILE, detect_codec
from knn_cli.io.formats.delimited.records import CARRIAGE_RETURN, NEWLINE, QUOTE, QUOTED_CELL_PATTERN, SPACE, TAB
from knn_cli.io.options import WHITESPACE_SEPARATOR
from knn_cli.io.table import Table
from knn_cli.utils.arrays import Array, sample_indices

QUOTING_SAMPLE_ROWS = 200
QUOTING_SAMPLE_CELLS = 50


def splice_cells(
    original: bytes, table: Table, updates: Mapping[int, tuple[Array, arrow.StringArray]], encoding: str | None
) -> bytes:
    """Return `original`, from which `table` was read, with new cells.

    `updates` maps a column index to the row indices to change and their new texts.
    """
    if not updates:
        return original
    codec = detect_codec(original, encoding).removesuffix("-sig")
    if codec == "utf-16":  # The file has no byte-order mark, and encoding must not add one.
        codec = "utf-16-le"
    byte_order_mark = "\ufeff".encode(codec, "ignore")
    if not original.startswith(byte_order_mark):
        byte_order_mark = b""
    text = original[len(byte_order_mark) :]
    if codec != "utf-8":
        text = text.decode(codec).encode()
    text = _replace_cells(text, table, updates)
    if codec != "utf-8":
        try:
            text = text.decode().encode(codec)
        except UnicodeEncodeError as error:
            problem = f"a filled cell holds {error.object[error.start]}, which {codec} cannot encode. Save it as UTF-8."
            raise DataError(f"{table.source}: {problem}") from None
    return byte_order_mark + text


def _replace_cells(text: bytes, table: Table, updates: Mapping[int, tuple[Array, arrow.StringArray]]) -> bytes:
    locator = _CellLocator(text, table)
    column_spans = []
    column_cells = []
    for column_index, (row_indices, texts) in updates.items():
        column_spans.append(locator.find_spans(row_indices, column_index))
        column_cells.append(quote_cells(escape_cells(texts), locator.separator, locator.is_quoted(column_index)))
    spans = np.concatenate(column_spans)
    new_cells = arrow.concatenate_arrays(column_cells)
    span_order = np.argsort(spans[:, 0])
    # The segments alternate between unchanged text and a cell to replace.
    segments = arrow.from_offsets(text, np.concatenate([[0], spans[span_order].ravel(), [len(text)]]))
    segment_indices = np.arange(len(segments))
    segment_indices[1::2] = len(segments) + span_order
    return arrow.to_bytes(arrow.take_rows(arrow.concatenate_arrays([segments, new_cells]), segment_indices))


def quote_cells(texts: arrow.StringArray, separator: str, quote_all: bool = False) -> arrow.StringArray:
    """Return `texts` with CSV quoting on the cells that need it, or on all of them."""
    delimiters = r"\t " if separator == WHITESPACE_SEPARATOR else rf"\x{{{ord(separator):x}}}"
    if separator == ",":  # Excel splits at semicolons in many locales, and a formula could start after one.
        delimiters += r";\t"
    needs_quotes = arrow.match_regex(texts, rf'["\r\n{delimiters}]') | quote_all
    if not needs_quotes.any():
        return texts
    quote_mark, empty_string = arrow.from_strings(['"', ""]).cast(texts.type)
    escaped_texts = pc.replace_substring(texts, '"', '""')
    quoted_texts = pc.binary_join_element_wise(quote_mark, escaped_texts, quote_mark, empty_string)
    return pc.if_else(arrow.from_numpy(needs_quotes), quoted_texts, texts)


class _CellLocator:
    """Finds the byte offsets of a table's cells in its UTF-8 text, which has the file's own line endings."""

    def __init__(self, text: bytes, table: Table) -> None:
        assert table.separator is not None
        self.separator = table.separator
        self._table = table
        self._text = text.removesuffix(DOS_END_OF_FILE) + b"\n"
        self._data = np.frombuffer(self._text, np.uint8)
        is_line_break = (self._data == NEWLINE) | (self._data == CARRIAGE_RETURN)
        break_offsets = np.flatnonzero(is_line_break)
        next_bytes = self._data.take(break_offsets + 1, mode="clip")
        ends_line = (self._data[break_offsets] == NEWLINE) | (next_bytes != NEWLINE)  # False for the CR of a CRLF
        line_starts = np.append(0, break_offsets[ends_line] + 1)
        row_starts = line_starts[table.line_numbers - 1]
        if codecs.BOM_UTF8 in text:  # Each of several concatenated files may start with one.
            has_mark = np.array([text.startswith(codecs.BOM_UTF8, start) for start in row_starts.tolist()], bool)
            row_starts[has_mark] += len(codecs.BOM_UTF8)
        row_stops = break_offsets[np.searchsorted(break_offsets, row_starts)]
        self._row_starts = row_starts
        self._cell_ends = np.flatnonzero(is_line_break | (self._data == ord(self.separator)))
        self._first_cell_indices = np.searchsorted(self._cell_ends, row_starts)  # into `_cell_ends`, per row
        quote_offsets = np.flatnonzero(self._data == QUOTE)
        has_no_quote = np.searchsorted(quote_offsets, row_starts) == np.searchsorted(quote_offsets, row_stops)
        # In a simple row, every separator ends a cell.
        self._is_simple = has_no_quote & (self.separator != WHITESPACE_SEPARATOR)
        if self.separator == "\t":  # If each line is a row, a quote is literal.
            self._is_simple |= self._is_one_row_per_line(text, line_starts, row_stops)

    def _is_one_row_per_line(self, text: bytes, line_starts: Array, row_stops: Array) -> bool:
        cell_counts = np.searchsorted(self._cell_ends, row_stops) - self._first_cell_indices + 1
        if not ((cell_counts == cell_counts[0]) & (cell_counts >= self._table.column_count)).all():
            return False
        gap_starts = line_starts.take(self._table.line_numbers, mode="clip")
        gap_stops = np.append(self._row_starts[1:], len(text))
        gaps = (text[start:stop] for start, stop in zip(gap_starts, gap_stops) if stop > start)
        return not any(b"\t" in gap or b'"' in gap for gap in gaps)

    def find_spans(self, row_indices: Array, column_index: int) -> Array:
        """Return each row's cell as start and stop offsets without padding, with shape (len(row_indices), 2)."""
        spans = np.empty((len(row_indices), 2), np.int64)
        is_simple = self._is_simple[row_indices]
        cell_indices = self._first_cell_indices[row_indices[is_simple]] + column_index
        if column_index:
            spans[is_simple, 0] = self._cell_ends[cell_indices - 1] + 1
        else:
            spans[is_simple, 0] = self._row_starts[row_indices[is_simple]]
        spans[is_simple, 1] = self._cell_ends[cell_indices]
        pattern = self._compile_cell_pattern(column_index)
        row_starts = self._row_starts[row_indices[~is_simple]].tolist()
        for span_index, row_start in zip(np.flatnonzero(~is_simple).tolist(), row_starts):
            match = pattern.match(self._text, row_start)
            if match is None:
                problem = 'its quotes (") are unbalanced. Save the file again as CSV.'
                raise self._table.create_row_error(row_indices[span_index], problem)
            spans[span_index] = match.span(1)
        self._trim_spans(spans)
        return spans

    def _trim_spans(self, spans: Array) -> None:
        """Shrink `spans` in place to exclude leading and trailing spaces and tabs."""
        for side, step in ((0, 1), (1, -1)):
            padded_indices = np.arange(len(spans))
            while len(padded_indices):
                is_padding = np.isin(self._data[spans[padded_indices, side] - side], (SPACE, TAB))
                is_non_empty = spans[padded_indices, 0] < spans[padded_indices, 1]
                padded_indices = padded_indices[is_padding & is_non_empty]
                spans[padded_indices, side] += step

    def _compile_cell_pattern(self, column_index: int) -> re.Pattern[bytes]:
        """Return a pattern that matches from a row's start, and captures the cell at `column_index`."""
        if self.separator == WHITESPACE_SEPARATOR:
            cell = rb'(?:"[^"]*+"|[^ \t\r\n])++'
            return re.compile(rb"[ \t]*+(?:%b[ \t]++){%d}(%b)" % (cell, column_index, cell))
        delimiter = re.escape(self.separator.encode())
        cell = rb"(?: ?%b)?+[^%b\r\n]*+" % (QUOTED_CELL_PATTERN, delimiter)
        return re.compile(rb"(?:%b%b){%d}(%b)" % (cell, delimiter, column_index, cell))

    def is_quoted(self, column_index: int) -> bool:
        """Return True if most of the column's values are quoted even though they need no quotes."""
        if b'"' not in self._text:
            return False
        spans = self.find_spans(sample_indices(len(self._table), QUOTING_SAMPLE_ROWS), column_index)
        cells = (self._text[start:stop] for start, stop in spans)
        simple_value_pattern = rb'"?(?!(?:NA|NULL|\?)"?$)[^"\r\n%b]+"?' % re.escape(self.separator.encode())
        simple_values = (cell for cell in cells if re.fullmatch(simple_value_pattern, cell))
        has_quotes = [cell.startswith(b'"') for cell in islice(simple_values, QUOTING_SAMPLE_CELLS)]
        return 2 * sum(has_quotes) > len(has_quotes)
