"""Parse a sample of lines with one separator, and measure how well the result fits a table."""

import csv
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from knn_cli.io.decoding import MAX_LINE_BYTES
from knn_cli.io.formats.delimited.dialect import Dialect, NumberedLine
from knn_cli.io.formats.delimited.quotes import remove_unclosed_quotes
from knn_cli.io.formats.delimited.records import escape_lone_quotes
from knn_cli.io.number_formats import is_number
from knn_cli.io.options import WHITESPACE_SEPARATOR
from knn_cli.io.preamble import count_titles
from knn_cli.io.schema_hints import MatchLevel, SchemaHints, has_column_count

MAX_INSPECTED_ROWS = 30
MAX_INSPECTED_COLUMNS = 60


class SampleRow(NamedTuple):
    line_number: int
    cells: list[str]  # trimmed

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#")

    def has_column_count(self, column_count: int) -> bool:
        return has_column_count(self.cells, column_count)


class DialectCandidate(NamedTuple):
    dialect: Dialect
    rows: list[SampleRow]  # without the titles
    consistency: float  # the fraction of `rows` that have the dialect's column count
    numeric_column_count: int
    match_level: MatchLevel  # of the first rows, against the schema hints


def create_candidate(lines: list[NumberedLine], separator: str, hints: SchemaHints) -> DialectCandidate | None:
    """Return the dialect that `separator` implies, with its scores, or None if the lines have no data rows."""
    rows = list(_parse_rows(lines, separator))
    if not rows:
        return None
    uncommented_rows = [row for row in rows if not row.is_comment]
    if hints.column_maps and not uncommented_rows and not any(hints.match_row(row.cells) for row in rows):
        return None
    column_count = _infer_column_count(uncommented_rows or rows)
    rows = [row for row in rows if not row.is_comment or row.has_column_count(column_count)] or rows

    def is_prose(row_index: int) -> bool:
        """Split at whitespace, a title has one cell per word."""
        if separator != WHITESPACE_SEPARATOR or rows[row_index].has_column_count(column_count):
            return False
        return _starts_with_prose(rows[row_index:])

    title_count = count_titles([row.cells for row in rows], column_count, hints, is_prose)
    title_lines = tuple(row.line_number for row in rows[:title_count])
    rows = rows[title_count:]
    # A first row that matches the hints sets the column count, however many malformed rows follow it.
    first_row_match = hints.match_row(rows[0].cells)
    reference_row = rows[0] if first_row_match >= MatchLevel.DATA else None
    column_count = _infer_column_count([row for row in rows if not row.is_comment] or rows, reference_row)
    names = None
    first_line = rows[0].line_number
    if _has_short_header(rows) and first_row_match != MatchLevel.DATA:
        names = ("", *rows[0].cells)
        column_count = len(names)
        first_line = rows[1].line_number
        rows = [SampleRow(rows[0].line_number, list(names)), *rows[1:]]
    dialect = Dialect(separator, column_count, first_line, title_lines, names)

    inspected_column_count = min(column_count, MAX_INSPECTED_COLUMNS)
    consistent_rows = [row.cells[:inspected_column_count] for row in rows if row.has_column_count(column_count)]
    numeric_column_count = sum(map(_is_mostly_numeric, zip(*consistent_rows[-MAX_INSPECTED_ROWS:])))
    has_header = hints.has_header([row.cells for row in rows])
    match_level = MatchLevel.HEADER if has_header else hints.match_row(rows[0].cells)
    return DialectCandidate(dialect, rows, len(consistent_rows) / len(rows), numeric_column_count, match_level)


def _parse_rows(lines: list[NumberedLine], separator: str) -> Iterator[SampleRow]:
    """Yield the records that have a non-empty cell."""
    texts = [text for _, text in lines]
    if separator == WHITESPACE_SEPARATOR:
        texts = [text.replace("\t", " ").strip() for text in texts]
    csv.field_size_limit(MAX_LINE_BYTES)
    if separator == "\t" and texts and not _is_well_formed_tsv(texts):
        column_count = texts[-1].count("\t") + 1
        texts = escape_lone_quotes("\n".join(texts).encode(), column_count).decode().split("\n")
    if any(text.count('"') % 2 for text in texts):  # An unclosed quote must not hide the rows below it.
        closed_text, _ = remove_unclosed_quotes("\n".join(texts).encode(), separator)
        texts = closed_text.decode().split("\n")
    reader = csv.reader((text + "\n" for text in texts), delimiter=separator, skipinitialspace=True)
    line_index = 0
    for raw_cells in reader:
        cells = [cell.strip() for cell in raw_cells]
        if any(cells):
            line_number, _ = lines[line_index]
            yield SampleRow(line_number, cells)
        line_index = reader.line_num


def _is_well_formed_tsv(texts: list[str]) -> bool:
    """Return True if each tab-separated line is one record with paired quotes, and all have the same cell count."""
    try:
        cell_counts = [len(cells) for cells in csv.reader(texts, delimiter="\t", strict=True)]
    except csv.Error:
        return False
    return len(cell_counts) == len(texts) and len(set(cell_counts)) == 1


def _infer_column_count(rows: list[SampleRow], reference_row: SampleRow | None = None) -> int:
    """Return the column count that most rows have, and any `reference_row`. A trailing separator allows several."""
    counts = [count for count, _ in Counter(len(row.cells) for row in rows).most_common(4)]
    if reference_row:
        counts = [count for count in (*counts, len(reference_row.cells)) if reference_row.has_column_count(count)]
    if len(counts) == 1:
        return counts[0]
    return max(counts, key=lambda count: (sum(row.has_column_count(count) for row in rows), count))


def _has_short_header(rows: list[SampleRow]) -> bool:
    """Return True if the first row names every column but a first one of unique row names, as R writes them."""
    names = rows[0].cells
    data_rows = rows[1:]
    return (
        all(name and not is_number(name) for name in names)
        and len(names) > 1
        and bool(data_rows)
        and _infer_column_count(data_rows) == len(names) + 1
        and any(row.cells[-1] for row in data_rows)
        and len({row.cells[0] for row in data_rows}) == len(data_rows)
    )


def _starts_with_prose(rows: list[SampleRow]) -> bool:
    """Return True if the first row is mostly words, and has more of them than the last row."""
    min_word_count = max(_count_words(rows[-1]), len(rows[0].cells) / 2)
    return _count_words(rows[0]) > min_word_count and not _has_short_header(rows)


def _count_words(row: SampleRow) -> int:
    return sum(not is_number(cell) for cell in row.cells)


def _is_mostly_numeric(cells: tuple[str, ...]) -> bool:
    return 2 * sum(map(is_number, cells)) >= max(1, sum(map(bool, cells)))
