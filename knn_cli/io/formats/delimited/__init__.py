"""Delimited text, such as CSV: one row per line, with a separator between cells."""

from collections.abc import Iterator

from knn_cli.errors import DataError, RowError
from knn_cli.io.decoding import LineBatch
from knn_cli.io.formats.delimited.dialect import Dialect, sample_lines
from knn_cli.io.formats.delimited.rows import find_line_start, read_with_preamble
from knn_cli.io.formats.delimited.sniffing import sniff_dialect
from knn_cli.io.schema_hints import SchemaHints
from knn_cli.io.source import FileFormat, Source
from knn_cli.io.table import Table
lazy from knn_cli.io.formats.delimited.query_stream import QueryStream


def read_delimited(lines: LineBatch, source: str, separator: str | None, hints: SchemaHints) -> Table:
    """Detect the dialect of a whole text, and return its table. A `separator` of None is detected too."""
    sample = sample_lines(lines.text)
    dialect = sniff_dialect(sample, source, separator, hints)
    if dialect is None:
        raise DataError(f"{source}: the file holds no rows.")

    def find_alternative_dialect(error: RowError) -> Dialect | None:
        """An invalid row beyond the sample may show that another dialect fits all rows."""
        last_sampled_line, _ = sample[-1]
        if error.line_number <= last_sampled_line:
            return None
        error_offset = find_line_start(lines.text, error.line_number - 1)
        extended_sample = sample + sample_lines(lines.text[error_offset:], error.line_number)
        new_dialect = sniff_dialect(extended_sample, source, separator, hints)
        return None if new_dialect == dialect else new_dialect

    try:
        table = read_with_preamble(lines, dialect, source)
    except RowError as error:
        alternative_dialect = find_alternative_dialect(error)
        if alternative_dialect is None:
            raise
        return read_with_preamble(lines, alternative_dialect, source)
    if table.invalid_rows is None:
        return table
    alternative_dialect = find_alternative_dialect(table.invalid_rows.first_error)
    if alternative_dialect is None:
        return table
    alternative_table = read_with_preamble(lines, alternative_dialect, source)
    return min(table, alternative_table, key=_count_invalid_rows)


def _count_invalid_rows(table: Table) -> int:
    return len(table.invalid_rows.line_numbers) if table.invalid_rows else 0


def _read_table(source: Source) -> Table:
    return read_delimited(source.read_lines(), source.name, source.options.separator, source.hints)


def _read_batches(source: Source) -> Iterator[Table]:
    return QueryStream(source).read_tables()


FORMAT = FileFormat("text", lambda source: True, _read_table, _read_batches, is_plain_text=True)
