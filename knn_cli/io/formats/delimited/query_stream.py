"""Read delimited queries as they arrive. The tables' rows do not depend on how the text is split into batches."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from enum import Enum

import numpy as np

from knn_cli.errors import RowError, format_count
from knn_cli.io.annotation_rows import (
    MAX_ANNOTATION_ROWS,
    ORANGE_TYPES,
    is_orange_roles_row,
    is_orange_types_row,
    is_units_row,
)
from knn_cli.io.decoding import LineBatch
from knn_cli.io.formats import json_rows, libsvm
from knn_cli.io.formats.delimited.dialect import NO_SEPARATOR
from knn_cli.io.formats.delimited.preamble import ClassifiedRecord, ParsedRecord, RecordClassifier, RecordType
from knn_cli.io.formats.delimited.query_rows import parse_query_rows
from knn_cli.io.formats.delimited.quotes import UNCLOSED_QUOTE, QuoteScanner, find_line_end
from knn_cli.io.formats.delimited.records import MAX_EXCERPT_BYTES
from knn_cli.io.formats.delimited.row_rules import RowFormat, create_header_format, split_cells
from knn_cli.io.formats.delimited.rows import NO_LINES
from knn_cli.io.line_buffers import BlankLineBuffer, LineBuffer
from knn_cli.io.options import WHITESPACE_SEPARATOR
from knn_cli.io.schema_hints import ColumnType, count_non_empty
from knn_cli.io.source import Source
from knn_cli.io.table import InvalidRows, Table, check_column_limit, describe_skipped_lines
from knn_cli.messages import quote

MAX_PREAMBLE_ROWS = 200  # After this many without a valid one, the closest format is fixed, to keep reading fast.
JSON_OBJECT_START = rb'\s*\{\s*"'
JSON_ARRAY_LINE = rb'\s*\[\s*[-\d"][^\n]*,[^\n]*\]\s*'
AMBIGUOUS_ROW = "the empty last cell could be a missing value or nothing. Write ? in it, or remove it."
SKIPPED_TYPES = (RecordType.BLANK, RecordType.COMMENT, RecordType.EMPTY)

type LineReader = Callable[[Source, Iterable[LineBatch]], Iterator[Table]]


class _Annotation(Enum):
    """The type of a non-data row below the header. Its value is the description in the warning."""

    TYPES = "the columns' types"
    ROLES = "the columns' roles"
    UNITS = "the columns' units"
    HEADER_CONTINUATION = "part of the header"


class QueryStream:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._hints = source.hints
        self._classifier = RecordClassifier(source.hints, source.options)
        self._buffer = LineBuffer(source.text.read_batches())
        self._blank_lines = BlankLineBuffer()
        self._deferred: list[ClassifiedRecord] = []
        self._has_rows = False  # No title can follow a row.

    def read_tables(self) -> Iterator[Table]:
        """Yield the file's tables. Those with `may_have_header` precede the record that fixed the format."""
        row_count = 0
        for record in self._read_records():
            record_type = record.record_type
            if record_type is RecordType.HEADER:
                yield from self._read_below_header(record, record.parse)
                return
            if read_line_batches := self._find_other_reader(record):
                first_record = self._deferred[0] if self._deferred else record
                self._buffer.consume_lines(first_record.start_offset)
                yield from read_line_batches(self._source, self._buffer.read_batches())
                return
            if record_type not in SKIPPED_TYPES:
                row_count += 1
            is_last = row_count >= MAX_PREAMBLE_ROWS
            if not is_last and self._must_defer(record):
                self._deferred.append(record)
            elif header := self._find_deferred_header(record):
                yield from self._read_below_header(*header)
                return
            elif is_last or record_type in (RecordType.VALID, RecordType.UNRECOGNISED):
                yield from self._read_without_header(record)
                return
            else:
                yield from self._reject_records([*self._deferred, record], record.parse.row_format)
        yield from self._read_deferred_records()

    def _read_records(self) -> Iterator[ClassifiedRecord]:
        """Yield the records from the buffer's start, without consuming them."""
        buffer = self._buffer
        offset = 0
        line_number = 1
        while buffer.require_offset(offset):
            line_end = find_line_end(buffer.text, offset)
            record = self._classifier.classify_record(buffer.text, offset, line_end, line_number, buffer.is_final)
            if record is None:
                buffer.read_more()
                continue
            yield record
            line_number += buffer.text.count(b"\n", offset, record.parse.end_offset)
            offset = record.parse.end_offset

    def _must_defer(self, record: ClassifiedRecord) -> bool:
        record_type = record.record_type
        if record_type in (RecordType.BLANK, RecordType.COMMENT, RecordType.AMBIGUOUS):
            return True
        if self._has_rows:
            return False
        if record_type is RecordType.UNRECOGNISED:
            return self._may_be_title(record.parse)
        return record_type in (RecordType.EMPTY, RecordType.UNKNOWN)

    def _may_be_title(self, parse: ParsedRecord) -> bool:
        """Return True if a valid row without a recognised value must wait for a header that may follow."""
        # A program may wait for the prediction of a plausible query, so only a regular file allows that lookahead.
        is_file = self._source.path.is_file()
        if len(parse.cells) > 1 and parse.cells[0] and count_non_empty(parse.cells) == 1:
            return is_file or parse.row_format.get_column_type(0) is not ColumnType.TEXT
        return is_file and all(record.record_type is not RecordType.UNRECOGNISED for record in self._deferred)

    def _find_deferred_header(self, row: ClassifiedRecord | None) -> tuple[ClassifiedRecord, ParsedRecord] | None:
        if self._has_rows:
            return None
        candidates = [record for record in self._deferred if record is not row]
        unknown_records = [record for record in candidates if record.record_type is RecordType.UNKNOWN]
        comments = [record for record in candidates if record.record_type is RecordType.COMMENT]
        named_comments = [record for record in comments[-1:] if self._hints.feature_keys]
        for record in unknown_records + named_comments:
            if parse := self._classifier.find_other_header(record, row):
                return record, parse
        return None

    def _read_deferred_records(self) -> Iterator[Table]:
        """Resolve the records that are still deferred at the end of the input."""
        rows = [record for record in self._deferred if record.record_type not in SKIPPED_TYPES]
        last_row = rows[-1] if rows else None
        valid_rows = [record for record in rows if record.record_type is RecordType.UNRECOGNISED]
        if header := self._find_deferred_header(last_row) or self._find_deferred_header(None):
            yield from self._read_below_header(*header)
        elif valid_rows:
            self._deferred = self._deferred[: self._deferred.index(valid_rows[0])]
            yield from self._read_without_header(valid_rows[0])
        else:
            yield from self._reject_records(self._deferred, None)

    def _read_without_header(self, row: ClassifiedRecord) -> Iterator[Table]:
        row_format = row.parse.row_format
        if row.record_type is RecordType.AMBIGUOUS:
            first_record = self._deferred[0] if self._deferred else row
            raise RowError(self._source.name, first_record.line_number, AMBIGUOUS_ROW)
        title_count = self._count_titles(self._deferred, row_format)
        if title_count:
            yield self._skip_records(self._deferred[:title_count])
        first_record = [*self._deferred, row][title_count]
        self._buffer.consume_lines(first_record.start_offset)
        yield from self._read_rows(row_format, None)

    def _count_titles(self, records: list[ClassifiedRecord], row_format: RowFormat) -> int:
        """Return the length of the prefix of `records` that ends with the last title."""
        if self._has_rows:
            return 0
        title_count = 0
        for index, record in enumerate(records):
            if record.record_type in (RecordType.BLANK, RecordType.COMMENT):
                continue
            if record.record_type is RecordType.EMPTY and title_count:
                continue
            text = self._buffer.text[record.start_offset : record.parse.end_offset]
            # A short row of one cell shows no separator, so the record keeps its own.
            separator = row_format.separator
            if separator == NO_SEPARATOR and record.parse.row_format.separator != WHITESPACE_SEPARATOR:
                separator = record.parse.row_format.separator
            cells = split_cells(text, separator)
            is_sentence = row_format.separator == WHITESPACE_SEPARATOR and not row_format.count_cells(cells).recognised
            is_one_cell = count_non_empty(cells) == 1 or (is_sentence and not row_format.has_column_count(cells))
            if row_format.column_count == 1 or not is_one_cell or row_format.accepts_first_cell(cells[0]):
                break
            title_count = index + 1
        return title_count

    def _skip_records(self, records: list[ClassifiedRecord]) -> Table:
        """Return a table without rows that warns about these titles and comments."""
        comment_lines = [record.line_number for record in records if record.record_type is RecordType.COMMENT]
        title_lines = [record.line_number for record in records if record.record_type not in SKIPPED_TYPES]
        source = self._source.name
        warnings = describe_skipped_lines(source, "a title", title_lines)
        warnings += describe_skipped_lines(source, "comment", comment_lines)
        return Table(source, [], NO_LINES, "text", may_have_header=True, warnings=warnings)

    def _reject_records(self, records: list[ClassifiedRecord], row_format: RowFormat | None) -> Iterator[Table]:
        """Yield a table for each of `records`, none of which fixes the format."""
        title_count = self._count_titles(records, row_format) if row_format else 0
        comments = [record for record in records[title_count:] if record.record_type is RecordType.COMMENT]
        yield self._skip_records(records[:title_count] + comments)
        for record in records[title_count:]:
            if record.record_type is RecordType.BLANK and 1 in self._hints.column_maps:
                self._blank_lines.add_lines(np.array([record.line_number]))
            elif record.record_type not in (RecordType.BLANK, RecordType.COMMENT):
                yield self._blank_lines.release_lines(self._create_rejected_table(record))
        self._deferred = []
        self._has_rows = True

    def _create_rejected_table(self, record: ClassifiedRecord) -> Table:
        table = self._skip_records([])
        parse = record.parse
        if record.record_type is RecordType.EMPTY:
            return replace(table, empty_lines=np.array([record.line_number]))
        text = self._buffer.text[record.start_offset : parse.end_offset]
        is_one_name = parse.row_format.separator == NO_SEPARATOR and record.record_type is RecordType.UNKNOWN
        if record.record_type is RecordType.AMBIGUOUS:
            problem = AMBIGUOUS_ROW
        elif parse.is_unclosed:
            problem = UNCLOSED_QUOTE
        elif parse.has_column_count and not (is_one_name and parse.counts.unseen):
            # The features parse the cells, and report what is wrong with them.
            batch = LineBatch(text, record.line_number)
            scanner = QuoteScanner(parse.row_format.separator, parse.row_format.column_count)
            scan = scanner.scan_text(text, is_final=True)
            row_table, _ = parse_query_rows(batch, scan, parse.row_format, self._source.name)
            return row_table
        else:
            row_text = quote(text[:MAX_EXCERPT_BYTES].decode(errors="ignore").strip())
            cell_count = format_count(len(parse.cells), "column")
            problem = f"{cell_count} ({row_text}), and the model expects {self._hints.description}."
        error = RowError(self._source.name, record.line_number, problem)
        return replace(table, invalid_rows=InvalidRows(np.array([record.line_number]), error))

    def _read_below_header(self, record: ClassifiedRecord, header: ParsedRecord) -> Iterator[Table]:
        records_above = [other for other in self._deferred if other.line_number < record.line_number]
        if self._has_rows or any(other.record_type is RecordType.AMBIGUOUS for other in records_above):
            yield from self._reject_records(records_above, None)
        else:
            yield self._skip_records(records_above)
        self._blank_lines = BlankLineBuffer()
        self._buffer.consume_lines(header.end_offset)
        names = header.cells
        separator = header.row_format.separator
        check_column_limit(len(names), self._source.name)
        row_format = create_header_format(names, separator, self._hints)
        yield from self._skip_annotation_rows(row_format)
        if self._has_row_names(names, row_format):
            names = ["", *names]
            row_format = create_header_format(names, separator, self._hints)
        yield from self._read_rows(row_format, tuple(names))

    def _peek_record(self, row_format: RowFormat) -> bytes | None:
        """Return the first record of the buffer, or None if there is none or its quote is unclosed."""
        buffer = self._buffer
        scanner = row_format.create_scanner()
        while buffer.require_offset(0):
            if record_end := scanner.find_record_end(buffer.text, 0, buffer.is_final):
                return None if record_end.is_unclosed else buffer.text[: record_end.offset]
            buffer.read_more()
        return None

    def _skip_annotation_rows(self, row_format: RowFormat) -> Iterator[Table]:
        """Consume the rows of units, types and roles, and the comments, that directly follow the header."""
        annotations: list[_Annotation] = []
        while len(annotations) < MAX_ANNOTATION_ROWS:
            record = self._peek_record(row_format)
            if not record:
                return
            description = None
            cells = split_cells(record, row_format.separator)
            if row_format.is_comment(cells):
                description = "comment"
            elif annotation := _classify_annotation_row(cells, row_format, annotations):
                annotations.append(annotation)
                description = annotation.value
            elif record.strip() or row_format.column_count == 1 or row_format.separator.encode() in record.strip(b" "):
                return
            line_number = self._buffer.consume_lines(len(record)).first_line
            if description:
                warnings = describe_skipped_lines(self._source.name, description, [line_number])
                yield replace(self._skip_records([]), warnings=warnings)

    def _has_row_names(self, names: list[str], row_format: RowFormat) -> bool:
        """Return True if the rows start with a row name that has no header cell, as R's `write.table` writes them."""
        record = self._peek_record(row_format) if all(names) and len(names) > 1 else None
        cells = split_cells(record or b"", row_format.separator)
        if record is None or len(cells) != len(names) + 1 or not cells[-1] or not row_format.is_valid_row(cells[1:]):
            return False
        if record.startswith(b'"'):
            return True
        is_better_aligned = row_format.count_cells(cells[1:]).recognised > row_format.count_cells(cells).recognised
        return row_format.separator in ("\t", WHITESPACE_SEPARATOR) and (is_better_aligned or cells[0] == "1")

    def _read_rows(self, row_format: RowFormat, names: tuple[str, ...] | None) -> Iterator[Table]:
        buffer = self._buffer
        scanner = row_format.create_scanner()
        while True:
            scan = scanner.scan_text(buffer.text, buffer.is_final)
            batch = buffer.consume_lines(scan.end_offset)
            table, blank_lines = parse_query_rows(batch, scan, row_format, self._source.name)
            self._blank_lines.add_lines(blank_lines)
            yield self._blank_lines.release_lines(replace(table, names=names, may_have_header=False))
            if buffer.is_final:
                return
            buffer.read_more()

    def _find_other_reader(self, record: ClassifiedRecord) -> LineReader | None:
        """Return the reader of JSON Lines or LIBSVM, if `record` shows that malformed first lines hid that format."""
        if self._source.options.separator or record.record_type is RecordType.VALID:
            return None
        line = self._buffer.text[record.start_offset : find_line_end(self._buffer.text, record.start_offset)]
        if re.match(JSON_OBJECT_START, line):
            return json_rows.read_line_batches
        if record.parse.is_valid:
            return None
        has_vectors = any(column.column_type is ColumnType.VECTOR for column in self._hints.columns)
        if not has_vectors and re.fullmatch(JSON_ARRAY_LINE, line):
            return json_rows.read_line_batches
        return libsvm.read_line_batches if self._hints.is_from_libsvm and libsvm.is_libsvm(line) else None


def _classify_annotation_row(
    cells: list[str], row_format: RowFormat, previous_annotations: list[_Annotation]
) -> _Annotation | None:
    """Return the annotation type of a row below the header, or None if it is data."""
    if previous_annotations == [_Annotation.TYPES] and is_orange_roles_row(cells):
        return _Annotation.ROLES
    if not row_format.has_column_count(cells) or row_format.count_cells(cells).recognised:
        return None
    if not previous_annotations and is_orange_types_row(cells) and sum(cell in ORANGE_TYPES for cell in cells) > 1:
        return _Annotation.TYPES
    numeric_column_cells = [
        cells[index]
        for index, column in row_format.columns.items()
        if column.column_type is ColumnType.NUMBER and index < len(cells) and not column.is_missing(cells[index])
    ]
    if not is_units_row(numeric_column_cells):
        return None
    return _Annotation.HEADER_CONTINUATION if previous_annotations else _Annotation.UNITS
