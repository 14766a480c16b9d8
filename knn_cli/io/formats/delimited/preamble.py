"""Classify the first records of a query file, one at a time, until a header or a valid row fixes the row format.

A malformed row fixes nothing. A record is deferred only while it may still be a title or a header.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

from knn_cli.io.formats.delimited.dialect import NO_SEPARATOR, SEPARATORS
from knn_cli.io.formats.delimited.quotes import QuoteScanner
from knn_cli.io.formats.delimited.records import QUOTED_CELL_PATTERN
from knn_cli.io.formats.delimited.row_rules import (
    CellCounts,
    RowFormat,
    create_positional_formats,
    list_separators,
    split_cells,
)
from knn_cli.io.number_formats import is_number
from knn_cli.io.options import WHITESPACE_SEPARATOR, FileOptions
from knn_cli.io.schema_hints import ColumnType, SchemaHints, count_non_empty, has_column_count


class RecordType(Enum):
    BLANK = auto()
    EMPTY = auto()  # only separators and ""
    COMMENT = auto()
    HEADER = auto()  # names every feature
    VALID = auto()
    UNRECOGNISED = auto()  # valid, but with no value that the model recognises, so possibly a title or a header
    AMBIGUOUS = auto()  # valid in two column orders, because its last cell is empty
    MALFORMED = auto()
    UNKNOWN = auto()  # a title, a header with other names, or a malformed row


class ParsedRecord(NamedTuple):
    """A record under one separator and column order."""

    row_format: RowFormat
    cells: list[str]
    end_offset: int
    is_unclosed: bool
    counts: CellCounts

    @property
    def has_column_count(self) -> bool:
        return not self.is_unclosed and has_column_count(self.cells, self.row_format.column_count)

    @property
    def is_valid(self) -> bool:
        return self.has_column_count and not self.counts.invalid

    @property
    def has_only_unseen_values(self) -> bool:
        return self.counts.unseen > 0 and not self.counts.recognised


class ClassifiedRecord(NamedTuple):
    record_type: RecordType
    line_number: int
    start_offset: int
    parse: ParsedRecord  # the best of `parses`
    parses: list[ParsedRecord]


class RecordClassifier:
    def __init__(self, hints: SchemaHints, options: FileOptions) -> None:
        self._hints = hints
        self._options = options
        self._has_multiline_names = any("\n" in name for name in hints.column_names)
        self._formats: dict[str, list[tuple[RowFormat, QuoteScanner]]] = {}

    def classify_record(
        self, text: bytes, start: int, line_end: int, line_number: int, is_final: bool
    ) -> ClassifiedRecord | None:
        """Return the record at offset `start`, or None if it continues in text that has not arrived."""
        parses = self._parse_record(text, start, line_end, is_final)
        if parses is None:
            return None
        if header := self._find_header(parses):
            return ClassifiedRecord(RecordType.HEADER, line_number, start, header, parses)
        parse = max(parses, key=_rank_parse)
        record_type = self._get_record_type(text[start:line_end], parse, parses)
        if record_type in (RecordType.VALID, RecordType.UNRECOGNISED):
            parse = _widen_parse(parse, parses)
        return ClassifiedRecord(record_type, line_number, start, parse, parses)

    def find_other_header(self, record: ClassifiedRecord, row: ClassifiedRecord | None) -> ParsedRecord | None:
        """Return a deferred `record` as a header that lacks some feature's name, given the `row` below it, if any."""
        parses = [parse for parse in record.parses if self._is_header_above(parse, row)]
        return max(parses, key=lambda parse: self._hints.has_all_feature_names(parse.cells), default=None)

    def _is_header_above(self, parse: ParsedRecord, row: ClassifiedRecord | None) -> bool:
        hints = self._hints
        cells = parse.cells
        separator = parse.row_format.separator
        if self._options.header is False or parse.is_unclosed or not any(cells):
            return False
        if row is not None and separator != row.parse.row_format.separator:
            is_short_row = row.parse.row_format.separator == NO_SEPARATOR and not row.parse.is_valid
            if not is_short_row or separator == WHITESPACE_SEPARATOR:
                return False
            row = None  # A short row of one cell shows neither a separator nor a cell count.
        column_count = len(cells) if row is None else len(row.parse.cells)
        is_aligned = row is not None and (
            has_column_count(cells, column_count) or has_column_count(row.parse.cells, len(cells))
        )
        if count_non_empty(cells) < 2 and column_count > 1:
            return False
        if cells[0].startswith("#") and not hints.has_all_feature_names(cells) and hints.feature_keys:
            return False
        if hints.has_any_column_name(cells) and not parse.counts.recognised:
            return is_aligned or (separator != WHITESPACE_SEPARATOR and not cells[0].startswith("#"))
        if parse.counts.recognised or parse.is_valid:
            return False
        if not all(any(map(str.isalpha, cell)) for cell in cells if cell):
            return False
        if not hints.feature_keys:
            return parse.has_column_count
        if len(set(cells) - {""}) < count_non_empty(cells) or any(map(is_number, cells)):
            return False
        # A single word cannot be distinguished from a malformed row, and there are no columns to confuse.
        return is_aligned and count_non_empty(cells) > 1

    def _parse_record(self, text: bytes, start: int, line_end: int, is_final: bool) -> list[ParsedRecord] | None:
        parses: list[ParsedRecord] = []
        line = text[start:line_end]
        # A record that starts with a multi-line cell shows its separator on a later line.
        separators = list_separators(SEPARATORS.encode() if b'"' in line else line, self._options.separator)
        for separator in separators:
            if separator == WHITESPACE_SEPARATOR and b'"' in line and any(parse.is_valid for parse in parses):
                continue  # A quote inside a valid cell must not make the stream wait.
            for row_format, scanner in self._get_formats(separator):
                record_end = scanner.find_record_end(text, start, is_final)
                if record_end is None:
                    return None
                record = text[start : record_end.offset]
                is_absent = separator in SEPARATORS and separator.encode() not in record
                if is_absent and not self._options.separator:
                    continue
                cells = split_cells(record, separator, row_format.column_count)
                counts = row_format.count_cells(cells)
                is_undelimited = separator in (NO_SEPARATOR, WHITESPACE_SEPARATOR)
                if is_undelimited and not counts.recognised and _has_bare_separator(record):
                    counts = counts._replace(invalid=counts.invalid + counts.unseen)  # These are not new categories.
                parses.append(ParsedRecord(row_format, cells, record_end.offset, record_end.is_unclosed, counts))
        return parses

    def _get_formats(self, separator: str) -> list[tuple[RowFormat, QuoteScanner]]:
        if separator not in self._formats:
            formats = list(create_positional_formats(separator, self._hints))
            if not formats:  # No row is one cell, so this only describes a title or a short row.
                formats = [
                    row_format._replace(separator=separator)
                    for row_format, _ in self._get_formats(WHITESPACE_SEPARATOR)
                ]
            self._formats[separator] = [
                (row_format, row_format.create_scanner(self._has_multiline_names)) for row_format in formats
            ]
        return self._formats[separator]

    def _find_header(self, parses: list[ParsedRecord]) -> ParsedRecord | None:
        if self._options.header is False:
            return None
        headers = []
        for parse in parses:
            if parse.is_unclosed or not self._hints.has_all_feature_names(parse.cells):
                continue
            # A sentence or a comment may mention every feature.
            may_be_prose = parse.row_format.separator == WHITESPACE_SEPARATOR or parse.cells[0].startswith("# ")
            if not may_be_prose or all(self._hints.has_any_column_name([cell]) for cell in parse.cells):
                headers.append(parse)
        if not headers and self._options.header:
            parse = max(parses, key=lambda parse: (parse.has_column_count, _rank_parse(parse)))
            is_delimited = count_non_empty(parse.cells) > 1 and parse.row_format.separator != WHITESPACE_SEPARATOR
            is_title = count_non_empty(parse.cells) < min(2, parse.row_format.column_count)
            if (parse.has_column_count or is_delimited) and not is_title and not parse.cells[0].startswith("# "):
                return parse
        return headers[0] if headers else None

    def _get_record_type(self, line: bytes, parse: ParsedRecord, parses: list[ParsedRecord]) -> RecordType:
        cells = parse.cells
        row_format = parse.row_format
        padding = b" \n" if self._options.separator in (None, "\t") else b" \t\n"
        if not line.strip(padding):
            return RecordType.BLANK
        if not any(cells) or re.fullmatch(rb'(?:[\s,;|]|"")++', line):
            return RecordType.EMPTY
        same_separator_parses = (other for other in parses if other.row_format.separator == row_format.separator)
        is_comment = all(other.row_format.is_comment(other.cells) for other in same_separator_parses)
        if is_comment or (re.match(rb"\s*#+\s", line) and not parse.is_valid):
            return RecordType.COMMENT
        if self._options.header:
            return RecordType.UNKNOWN  # It is a title, or `_find_header` would have taken it.
        if parse.is_valid and not self._may_be_header(parse):
            if any(_conflicts_with(other, parse) for other in parses):
                return RecordType.AMBIGUOUS
            return RecordType.VALID if parse.counts.recognised else RecordType.UNRECOGNISED
        if self._hints.has_any_column_name(cells) and not parse.counts.recognised:
            return RecordType.UNKNOWN
        if parse.is_unclosed or any(map(_is_malformed_row, parses)):
            return RecordType.MALFORMED
        return RecordType.UNKNOWN

    def _may_be_header(self, parse: ParsedRecord) -> bool:
        if self._options.header is False or parse.counts.recognised or parse.row_format.separator == NO_SEPARATOR:
            return False
        return parse.has_only_unseen_values and self._hints.has_any_column_name(parse.cells)


def _has_bare_separator(record: bytes) -> bool:
    """Return True if a separator outside quotes has no space after it, as it would in prose."""
    return re.search(rb"[\t;,|]\S", re.sub(QUOTED_CELL_PATTERN, b"x", record)) is not None


def _rank_parse(parse: ParsedRecord) -> tuple[int, ...]:
    """Return a sort key: validity, then recognised cells. Of equal ranks, the preferred separator comes first."""
    is_whitespace_separated = parse.row_format.separator == WHITESPACE_SEPARATOR
    recognised_count = parse.counts.recognised
    if parse.is_valid:
        # Any sentence splits at its spaces, so that needs a recognised value.
        is_plausible = not is_whitespace_separated or recognised_count > 0
        return 1, is_plausible, recognised_count
    score = recognised_count - 1 if is_whitespace_separated else recognised_count
    is_delimited = len(parse.cells) > 1 and not is_whitespace_separated
    return 0, score, is_delimited, parse.has_column_count


def _conflicts_with(other: ParsedRecord, parse: ParsedRecord) -> bool:
    """Return True if `other` is equally valid, and takes the features from other cells."""
    if not other.is_valid or other.row_format.separator != parse.row_format.separator:
        return False
    is_equally_valid = other.has_only_unseen_values == parse.has_only_unseen_values
    return is_equally_valid and other.row_format.feature_indices != parse.row_format.feature_indices


def _widen_parse(parse: ParsedRecord, parses: list[ParsedRecord]) -> ParsedRecord:
    """An empty last cell may be a missing label or a trailing separator. Accept later rows of either kind."""
    row_format = parse.row_format
    equivalents = [
        other
        for other in parses
        if other.is_valid
        and other.row_format.separator == row_format.separator
        and other.row_format.feature_indices == row_format.feature_indices
    ]
    min_column_count = equivalents[0].row_format.column_count
    widest_parse = equivalents[-1]
    return widest_parse._replace(row_format=widest_parse.row_format._replace(min_column_count=min_column_count))


def _is_malformed_row(parse: ParsedRecord) -> bool:
    """Return True if an invalid record has values that rule out a title and a header."""
    row_format = parse.row_format
    cells = parse.cells
    counts = parse.counts
    if row_format.separator == WHITESPACE_SEPARATOR:  # A title may start with a year.
        return 2 * sum(map(is_number, cells)) > len(cells) or 2 * counts.recognised > len(cells)
    if row_format.recognises_cell(0, cells[0]):
        return True
    if " " in cells[0]:
        return row_format.get_column_type(0) is ColumnType.TEXT and count_non_empty(cells) > 1
    return counts.recognised > 0 and (parse.has_column_count or row_format.accepts_first_cell(cells[0]))
