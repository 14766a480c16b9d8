"""Read each line as one cell, whatever delimiters it contains. This is for queries to a model with one text feature."""

import csv
import io
from collections.abc import Iterator

import numpy as np

from knn_cli.io import arrow
from knn_cli.io.csv_escaping import unescape_cells, unescape_text
from knn_cli.io.decoding import LineBatch
from knn_cli.io.formats.delimited.dialect import SAMPLE_BYTES, SEPARATORS
from knn_cli.io.line_buffers import BlankLineBuffer
from knn_cli.io.source import FileFormat, Source
from knn_cli.io.table import Table


def _matches_source(source: Source) -> bool:
    """Only the first record is inspected, so that the result does not depend on how much a pipe has delivered."""
    hints = source.hints
    if not hints.accepts_whole_lines or hints.needs_label or source.options.sep or source.options.header:
        return False
    return source.options.header is False or not _starts_with_header(source)


def _starts_with_header(source: Source) -> bool:
    """Return True if the first record, split at some delimiter, names all the model's features."""
    record = _peek_first_record(source)[:SAMPLE_BYTES].decode(errors="ignore")
    for delimiter in SEPARATORS:
        cells = next(csv.reader(io.StringIO(record), delimiter=delimiter, skipinitialspace=True), [])
        if source.hints.has_all_feature_names(list(map(unescape_text, cells))):
            return True
    return False


def _peek_first_record(source: Source) -> bytes:
    """Return the first line or, if it leaves a quote open, as many lines as the model's header spans."""
    header_line_count = 1 + sum(name.count("\n") for name in source.hints.column_names)

    def has_first_record(text: bytes) -> bool:
        lines = text.lstrip().split(b"\n", header_line_count)
        return len(lines) > header_line_count or (len(lines) > 1 and not _has_open_quote(lines[0]))

    lines = source.text.peek(has_first_record).lstrip().split(b"\n", header_line_count)
    return b"\n".join(lines[:header_line_count]) if _has_open_quote(lines[0]) else lines[0]


def _has_open_quote(line: bytes) -> bool:
    return line.count(b'"') % 2 == 1


def _parse_batch(source: Source, batch: LineBatch) -> Table:
    cells, line_numbers = batch.get_content_lines()
    is_empty = arrow.match_regex(cells, '^""$')
    row_indices = np.flatnonzero(~is_empty)
    column = unescape_cells(arrow.take_rows(cells, row_indices))
    return Table(source.name, [column], line_numbers[row_indices], FORMAT.name, empty_lines=line_numbers[is_empty])


def _read_table(source: Source) -> Table:
    return _parse_batch(source, source.read_lines())


def _read_batches(source: Source) -> Iterator[Table]:
    blank_lines = BlankLineBuffer()
    for batch in source.text.read_batches():
        if not batch.text:
            continue
        table = _parse_batch(source, batch)
        all_lines = batch.first_line + np.arange(batch.text.count(b"\n"))
        content_lines = np.append(table.line_numbers, table.empty_lines)
        blank_lines.add_lines(np.setdiff1d(all_lines, content_lines, assume_unique=True))
        yield blank_lines.release_lines(table)


FORMAT = FileFormat("lines of text", _matches_source, _read_table, _read_batches)
