"""Decide whether a quote that is open at the end of a line starts a multi-line cell, or is never closed.

Each decision depends only on the text that follows the quote, never on how much of that text has arrived.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knn_cli.io import arrow
from knn_cli.io.decoding import MAX_LINE_BYTES
from knn_cli.io.formats.delimited.records import NEWLINE, QUOTE
from knn_cli.io.options import WHITESPACE_SEPARATOR
from knn_cli.utils.arrays import Array

UNCLOSED_QUOTE = 'a quote (") opens a cell and is not closed. Close it or remove it.'
MAX_TAIL_BYTES = 1 << 20
QUOTED_CONTENT = re.compile(rb'[^"]*+(?:""[^"]*+)*+')

# Takes the record up to the opening quote, and the cell's complete lines so far. True means that the quote is unclosed.
type UnclosedPredicate = Callable[[bytes, bytes], bool]


class RecordEnd(NamedTuple):
    offset: int  # after the record's last line feed
    is_unclosed: bool = False  # The record is then one malformed line.


class QuoteScan(NamedTuple):
    """Line indices count from the start of the scanned text."""

    end_offset: int  # The text from here on is an incomplete record.
    unclosed_indices: list[int]
    multiline_ranges: list[range]


class QuoteScanner:
    def __init__(self, separator: str, column_count: int = 0, is_unclosed: UnclosedPredicate | None = None) -> None:
        """With a `column_count`, a lone quote in a tab-separated line of that many cells is literal."""
        self._separator = separator
        self._column_count = column_count
        self._is_unclosed = is_unclosed
        delimiters = r" \t" if separator == WHITESPACE_SEPARATOR else rf"\x{ord(separator):02x}"
        padding = "" if separator == WHITESPACE_SEPARATOR else " ?"
        quoted_start = rf'{padding}"(?:[^"\n]|"")*'
        closed_cell = rf'{quoted_start}"(?:[^"\n{delimiters}][^\n{delimiters}]*)?'
        unquoted_cell = rf'{padding}(?:[^ "\n{delimiters}][^\n{delimiters}]*)?'
        if padding:
            unquoted_cell += rf"|  [^\n{delimiters}]*"
        delimited_cell = rf"(?:{closed_cell}|{unquoted_cell})[{delimiters}]"
        # Both patterns match a line that ends inside a quoted cell. RE2 has no possessive quantifiers.
        self._open_line_re2_pattern = rf"^(?:{delimited_cell})*{quoted_start}\n?$"
        open_cell = rf'{padding}"((?:[^"\n]++|"")*+)(?:\n|\Z)'
        self._open_line_pattern = re.compile(rf"(?:(?>{delimited_cell}))*+{open_cell}".encode())
        self._cell_end_pattern = re.compile(rf" *(?:([{delimiters}])|\n|\Z)".encode())

    def scan_text(self, text: bytes, is_final: bool) -> QuoteScan:
        """Find the unclosed quotes and multi-line records in whole lines of `text`. `is_final` means end of input."""
        scan = QuoteScan(len(text), [], [])
        if b'"' not in text or self._has_only_paired_quotes(text):
            return scan
        line_offsets = get_line_offsets(text)
        is_open = arrow.match_regex(arrow.from_offsets(text, line_offsets), self._open_line_re2_pattern)
        next_index = 0
        for line_index in np.flatnonzero(is_open).tolist():
            if line_index < next_index:
                continue
            start = int(line_offsets[line_index])
            record_end = self.find_record_end(text, start, is_final)
            if record_end is None:
                return scan._replace(end_offset=start)
            next_index = line_index + 1 + text.count(b"\n", start, record_end.offset - 1)
            if record_end.is_unclosed:
                scan.unclosed_indices.append(line_index)
            elif next_index > line_index + 1:
                scan.multiline_ranges.append(range(line_index, next_index))
        return scan

    def _has_only_paired_quotes(self, text: bytes) -> bool:
        """Return True only if no line ends inside a quoted cell. This is several times faster than the line pattern.

        Take the quotes in pairs. If each pair is on one line, and starts a cell or directly follows the previous pair
        (an escaped quote), then every quote that opens a cell is closed on its line.
        """
        data = np.frombuffer(text, np.uint8, count=text.rfind(b'"') + 1)
        offsets = np.flatnonzero((data == QUOTE) | (data == NEWLINE))
        quote_indices = np.flatnonzero(data[offsets] == QUOTE)  # into `offsets`
        opening_indices = quote_indices[::2]
        if not np.array_equal(opening_indices + 1, quote_indices[1::2]):
            return False
        opening_offsets = offsets[opening_indices]
        preceding_bytes = data[opening_offsets[opening_offsets > 0] - 1].tobytes()
        delimiters = b" \t" if self._separator == WHITESPACE_SEPARATOR else self._separator.encode()
        return not preceding_bytes.translate(None, delete=delimiters + b'\n"')

    def find_record_end(self, text: bytes, start: int, is_final: bool) -> RecordEnd | None:
        """Return the end of the record at offset `start`, or None if that depends on text that has not arrived."""
        line_end = find_line_end(text, start)
        # Much tab-separated text has no quoting: in a line with the right cell count, a lone quote is literal.
        may_be_literal = self._is_full_tab_line(text, start)
        single_line = RecordEnd(line_end, is_unclosed=not may_be_literal)
        offset = start
        while open_cell := self._open_line_pattern.match(text, offset):
            if may_be_literal and self._is_full_tab_line(text, line_end):
                return single_line
            content_start = open_cell.start(1)
            content_end = QUOTED_CONTENT.match(text, content_start).end()  # type: ignore[union-attr]
            complete_lines = text[content_start : text.rfind(b"\n", content_start, content_end) + 1]
            if self._is_unclosed and self._is_unclosed(text[start : content_start - 1], complete_lines):
                return single_line
            if content_end - start > MAX_LINE_BYTES:
                return single_line
            if content_end == len(text):
                return single_line if is_final else None
            cell_end = self._cell_end_pattern.match(text, content_end + 1)
            if cell_end is None:
                return single_line
            if not cell_end[1]:
                return RecordEnd(cell_end.end())
            offset = cell_end.end()
        return RecordEnd(find_line_end(text, offset))

    def _is_full_tab_line(self, text: bytes, start: int) -> bool:
        if self._separator != "\t" or self._column_count < 2:
            return False
        return text.count(b"\t", start, find_line_end(text, start)) == self._column_count - 1


def find_line_end(text: bytes, start: int) -> int:
    """Return the offset after the next line feed, or `len(text)` if there is none."""
    return text.find(b"\n", start) + 1 or len(text)


def get_line_offsets(text: bytes) -> Array:
    """Return the offset of each line and then the length of `text`, with shape (line_count + 1,)."""
    line_ends = np.flatnonzero(np.frombuffer(text, np.uint8)[:-1] == ord("\n")) + 1
    return np.concatenate([[0], line_ends, [len(text)]]) if text else np.zeros(1, np.int64)


def replace_lines(text: bytes, replacements: dict[int, bytes]) -> bytes:
    """Return `text` with new content for the lines at these indices."""
    if not replacements:
        return text
    lines = text.split(b"\n")
    for line_index, content in replacements.items():
        lines[line_index] = content
    return b"\n".join(lines)


def ends_in_open_quote(text: bytes, separator: str) -> bool:
    """Return True if the last line, taken as a record, has an unclosed quote. Arrow would accept it."""
    tail = text[-MAX_TAIL_BYTES:].rstrip(b"\n")
    last_line = tail[tail.rfind(b"\n") + 1 :]
    return b'"' in last_line and QuoteScanner(separator).find_record_end(last_line, 0, is_final=False) is None


def remove_unclosed_quotes(text: bytes, separator: str) -> tuple[bytes, Array]:
    """Return `text` with each row that has an unclosed quote blanked, and their line indices."""
    scan = QuoteScanner(separator).scan_text(text, is_final=True)
    if not scan.unclosed_indices:
        return text, np.empty(0, np.int64)
    lines = text.split(b"\n")
    comment_indices = {index for index in scan.unclosed_indices if re.match(rb"\s*#+\s", lines[index])}
    replacements = {index: b"#" if index in comment_indices else b"" for index in scan.unclosed_indices}
    row_indices = [index for index in scan.unclosed_indices if index not in comment_indices]
    return replace_lines(text, replacements), np.array(row_indices, np.int64)
