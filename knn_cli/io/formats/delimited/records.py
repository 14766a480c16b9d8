"""Normalize delimited text for Arrow's CSV reader, which supports no comments, ragged rows or line numbers."""

import re
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from knn_cli.errors import RowError, format_count
from knn_cli.io import arrow
from knn_cli.io.decoding import SCAN_BLOCK_BYTES
from knn_cli.io.table import InvalidRows
from knn_cli.messages import Option, quote
from knn_cli.utils.arrays import Array

NEWLINE = ord("\n")
CARRIAGE_RETURN = ord("\r")
TAB = ord("\t")
SPACE = ord(" ")
QUOTE = ord('"')
QUOTED_CELL_PATTERN = rb'"[^"]*+(?:""[^"]*+)*+"'
LOOSE_QUOTE_PATTERN = r'(^|[\t\r\n])"([^"\t\r\n]|"")*([\t\r\n]|$|"[^"\t\r\n])'
LONE_QUOTE_CELL_PATTERN = rb'"(?<![^\t\n]")(?![^"\t\n]*+(?:""[^"\t\n]*+)*+" *(?:[\t\n]|$))[^\t\n]*'
MAX_EXCERPT_BYTES = 400


class NormalizedText(NamedTuple):
    """Records that all have the same cell count. The arrays hold 1-based line numbers in the file."""

    text: bytes
    line_numbers: Array  # shape (record_count,)
    comment_lines: Array
    empty_lines: Array
    invalid_rows: InvalidRows | None
    suspect_quote_lines: Array  # Each starts a quoted cell whose lines look like rows.


def find_quoted_cells(text: bytes, separators: str) -> Array:
    """Return each quoted cell's start and stop offsets, with shape (cell_count, 2). An unclosed one ends the text."""
    pattern = re.compile(rb'"(?<![^\r\n%b]")[^"]*+(?:""[^"]*+)*+"?' % re.escape(separators.encode()))
    offsets = chain.from_iterable(match.span() for match in pattern.finditer(text))
    return np.fromiter(offsets, np.int64).reshape(-1, 2)


def has_loose_quote(text: bytes) -> bool:
    """Return True if a tab-separated cell starts with a quote that does not enclose it on the same line."""
    if b'"' not in text:
        return False
    whole_text = arrow.from_offsets(text, np.array([0, len(text)]))
    return bool(arrow.match_regex(whole_text, LOOSE_QUOTE_PATTERN)[0])


def remove_quote_padding(text: bytes, separator: str) -> bytes:
    """Return `text` without the space between a separator and an opening quote."""
    delimiter = separator.encode()
    escaped_delimiter = re.escape(delimiter)
    may_be_inside_cell = re.search(rb'%b "(?:["\n%b]|$)' % (escaped_delimiter, escaped_delimiter), text)
    if not may_be_inside_cell:
        return text.replace(delimiter + b' "', delimiter + b'"')
    return re.sub(rb"(?<![^\n%b]) ?(%b)" % (escaped_delimiter, QUOTED_CELL_PATTERN), rb"\1", text)


def escape_lone_quotes(text: bytes, column_count: int) -> bytes:
    """Escape the quotes that enclose no cell, if each line is a row. Much tab-separated text has no quoting."""
    if column_count < 2 or not has_loose_quote(text):
        return text
    irregular_lines = (line.strip() for line in text.split(b"\n") if line.count(b"\t") != column_count - 1)
    if any(line and (not line.startswith(b"#") or b'"' in line) for line in irregular_lines):
        return text
    return re.sub(LONE_QUOTE_CELL_PATTERN, lambda match: b'"%b"' % match[0].replace(b'"', b'""'), text)


def replace_spaces_with_tabs(text: bytes) -> bytes:
    """Return `text` with one tab for each run of spaces and tabs between cells."""
    if b'"' in text:  # A block boundary must not fall inside a quoted cell.
        return _collapse_whitespace(text)
    target_offsets = range(SCAN_BLOCK_BYTES, len(text), SCAN_BLOCK_BYTES)
    boundaries = [text.find(b"\n", offset) + 1 or len(text) for offset in target_offsets]
    return b"".join(_collapse_whitespace(text[start:stop]) for start, stop in pairwise([0, *boundaries, len(text)]))


def _collapse_whitespace(text: bytes) -> bytes:
    data = np.frombuffer(text + b"\n", np.uint8)
    is_whitespace = (data == SPACE) | (data == TAB)
    if b'"' in text:
        is_quoted = np.logical_xor.accumulate(data == QUOTE)
        if is_quoted[data == NEWLINE].any():  # A quote inside a cell, as in 5", opens nothing.
            is_boundary = np.zeros(len(data), bool)
            is_boundary[find_quoted_cells(text, " \t").ravel()] = True
            is_quoted = np.logical_xor.accumulate(is_boundary)
        is_whitespace &= ~is_quoted
    # Keep the last byte of each run of whitespace, unless the run ends its line.
    keep_mask = ~is_whitespace
    keep_mask[:-1] |= ~is_whitespace[1:] & (data[1:] != NEWLINE)
    with_tabs = data - is_whitespace * (data - np.uint8(TAB))  # a branch-free `where`
    collapsed_text = with_tabs.compress(keep_mask)[:-1].tobytes()
    return collapsed_text.replace(b"\n\t", b"\n").removeprefix(b"\t")


def normalize_records(
    text: bytes, separator: str, column_count: int, source: str, first_line: int, original: bytes, skips_comments: bool
) -> NormalizedText:
    """Remove blank lines, comments and trailing separators, and report other rows with a wrong cell count as invalid.

    Every quote must be closed. `text` corresponds to a suffix of `original`, whose line endings a quoted cell keeps.
    """
    text += b"\n"
    data = np.frombuffer(text, np.uint8)
    line_ends = np.flatnonzero(data == NEWLINE)
    separator_offsets = np.flatnonzero(data == ord(separator))
    record_ends = line_ends
    suspect_indices = line_ends[:0]
    quoted_spans = find_quoted_cells(text, separator)
    if len(quoted_spans):
        suspect_indices = _find_suspect_quotes(text, quoted_spans, line_ends, separator_offsets, column_count)
        record_ends = _exclude_quoted(line_ends, quoted_spans)
        separator_offsets = _exclude_quoted(separator_offsets, quoted_spans)
    record_starts = np.append(0, record_ends[:-1] + 1)
    first_separator_indices = np.searchsorted(separator_offsets, record_starts)
    cell_counts = np.searchsorted(separator_offsets, record_ends) - first_separator_indices + 1
    line_numbers = first_line + np.searchsorted(line_ends, record_starts)

    # Each record has three segments: its first `column_count` cells, any extra cells, and the line ending.
    has_extra_cells = cell_counts > column_count
    cell_stops = record_ends.copy()
    cell_stops[has_extra_cells] = separator_offsets[first_separator_indices[has_extra_cells] + column_count - 1]
    segment_offsets = np.append(np.column_stack([record_starts, cell_stops, record_ends]).ravel(), len(text))
    segments = arrow.from_offsets(text, segment_offsets)

    # The masks below have one entry per irregular record.
    irregular_indices = np.flatnonzero((cell_counts != column_count) | (record_starts == record_ends))
    leading_cells = arrow.take_rows(segments, 3 * irregular_indices)
    blank_pattern = rf'^(?:[\s\p{{Z}}\x{{{ord(separator):x}}}]|"")*$'
    is_extra_blank = arrow.match_regex(arrow.take_rows(segments, 3 * irregular_indices + 1), blank_pattern)
    is_blank = arrow.match_regex(leading_cells, blank_pattern) & is_extra_blank
    has_trailing_separators = has_extra_cells[irregular_indices] & is_extra_blank
    is_comment = ~has_trailing_separators & arrow.match_regex(leading_cells, r"^\s*#") & skips_comments
    is_skipped = is_comment | is_blank

    blank_indices = irregular_indices[is_blank]
    has_quote = arrow.match_regex(arrow.take_rows(segments, 3 * blank_indices), '"')
    empty_indices = blank_indices[(cell_counts[blank_indices] > 1) | has_quote]
    invalid_indices = irregular_indices[~has_trailing_separators & ~is_skipped]
    invalid_rows = None
    if len(invalid_indices):
        index = invalid_indices[0]
        record = text[record_starts[index] : record_ends[index]]
        error = _create_cell_count_error(
            record, int(cell_counts[index]), column_count, source, int(line_numbers[index])
        )
        invalid_rows = InvalidRows(line_numbers[invalid_indices], error)
    row_indices = np.delete(np.arange(len(record_starts)), irregular_indices[~has_trailing_separators | is_skipped])
    if len(record_ends) < len(line_ends) and b"\r" in original:
        segments = _restore_line_endings(text, segment_offsets, line_ends, record_ends, original)
    segment_indices = (3 * row_indices[:, None] + [0, 2]).ravel()
    return NormalizedText(
        text=arrow.to_bytes(arrow.take_rows(segments, segment_indices)),
        line_numbers=line_numbers[row_indices],
        comment_lines=line_numbers[irregular_indices[is_comment]],
        empty_lines=line_numbers[empty_indices],
        invalid_rows=invalid_rows,
        suspect_quote_lines=first_line + suspect_indices,
    )


def _exclude_quoted(offsets: Array, quoted_spans: Array) -> Array:
    return offsets[np.searchsorted(quoted_spans.ravel(), offsets, "right") % 2 == 0]


def _create_cell_count_error(
    record: bytes, cell_count: int, column_count: int, source: str, line_number: int
) -> RowError:
    mismatch = f"{format_count(cell_count, 'cell')} where the other rows have {column_count}"
    excerpt = record[:MAX_EXCERPT_BYTES].decode(errors="ignore").replace("\t", "  ")
    return RowError(source, line_number, t"{mismatch}: {quote(excerpt)}. Correct the row, or give {Option('sep')}.")


def _restore_line_endings(
    text: bytes, segment_offsets: Array, line_ends: Array, record_ends: Array, original: bytes
) -> arrow.StringArray:
    """Return the segments of `text`, with the line endings of `original` inside quoted cells."""
    line_endings = np.array([*re.findall(rb"\r\n?|\n", original)[1 - len(line_ends) :], b"\n"])
    is_inside_cell = ~np.isin(line_ends, record_ends)
    data = np.frombuffer(text, np.uint8).copy()
    data[line_ends[is_inside_cell & (line_endings == b"\r")]] = CARRIAGE_RETURN
    crlf_offsets = line_ends[is_inside_cell & (line_endings == b"\r\n")]
    restored_text = np.insert(data, crlf_offsets, CARRIAGE_RETURN).tobytes()
    return arrow.from_offsets(restored_text, segment_offsets + np.searchsorted(crlf_offsets, segment_offsets))


def _find_suspect_quotes(
    text: bytes, quoted_spans: Array, line_ends: Array, separator_offsets: Array, column_count: int
) -> Array:
    """Return the indices of the lines that start a multi-line cell whose every line has `column_count` cells."""
    opening_lines, closing_lines = np.searchsorted(line_ends, quoted_spans.T)
    multiline_indices = np.flatnonzero(closing_lines > opening_lines)
    looks_like_row = np.diff(np.searchsorted(separator_offsets, line_ends), prepend=0) == column_count - 1
    cumulative_row_counts = np.append(0, np.cumsum(looks_like_row))
    start_lines = opening_lines[multiline_indices]
    stop_lines = np.minimum(closing_lines[multiline_indices], len(line_ends) - 1) + 1
    row_counts = cumulative_row_counts[stop_lines] - cumulative_row_counts[start_lines]
    has_only_rows = (row_counts == stop_lines - start_lines) & (column_count > 1)
    last_content_bytes = np.frombuffer(text, np.uint8)[quoted_spans[multiline_indices, 1] - 2]
    return start_lines[has_only_rows & (last_content_bytes != NEWLINE)]  # Real text often ends with a line break.
