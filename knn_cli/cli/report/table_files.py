"""Write columns as a table: to standard output, or to a file in the format that its suffix names."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
lazy from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_cli.cli.report import output
from knn_cli.cli.report.output_file import open_output_file
from knn_cli.errors import UsageError
from knn_cli.io import arrow
from knn_cli.io.csv_escaping import escape_cells
from knn_cli.utils.arrays import iterate_slices
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.cli.report.parquet_writer import SpooledParquetWriter

# Each column has a name, and an Arrow array or NumPy vector. Null and NaN are written as empty cells.
type NamedColumns = Sequence[tuple[str, Any]]
type WriteTable = Callable[[NamedColumns], None]

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
CHUNK_ROW_COUNT = 1 << 16
SINGLE_THREADED_CONTEXT = ExecutionContext(threads=1)


class TextFormat(NamedTuple):
    delimiter: str
    line_terminator: str = "\n"
    byte_order_mark: bytes = b""


TSV = TextFormat("\t")
CSV = TextFormat(",")
EXCEL_CSV = TextFormat(",", "\r\n", codecs.BOM_UTF8)  # Without a BOM, Excel decodes with the local code page.


def check_table_suffix(path: Path) -> None:
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise UsageError(f"-o writes a .csv, .tsv or .parquet table, not {path.name}.")


def is_typed_format(path: Path | None) -> bool:
    """Return True if the output format stores column types."""
    return path is not None and path.suffix.lower() == ".parquet"


@contextmanager
def open_table(
    path: Path | None, context: ExecutionContext = SINGLE_THREADED_CONTEXT, with_header: bool = True
) -> Iterator[WriteTable]:
    """Yield a function that writes a batch of rows to `path`, atomically, or as TSV to standard output."""
    if path is None:
        yield make_text_writer(output.write_stdout, TSV, with_header, context)
        return
    check_table_suffix(path)
    with open_output_file(path) as file:
        if is_typed_format(path):
            # The system's temporary directory may be in memory.
            with TemporaryFile(prefix=".knn-", dir=path.resolve().parent) as spool:
                writer = SpooledParquetWriter(spool)
                yield writer.write_batch
                writer.write_file(file)
        else:
            text_format = EXCEL_CSV if path.suffix.lower() == ".csv" else TSV
            yield make_text_writer(file.write, text_format, with_header, context)


def make_text_writer(
    write_bytes: Callable[[bytes], object],
    text_format: TextFormat,
    with_header: bool,
    context: ExecutionContext = SINGLE_THREADED_CONTEXT,
) -> WriteTable:
    """Return a function that formats batches of rows and passes them to `write_bytes`, after any header."""
    batch_indices = count()

    def write_table(columns: NamedColumns) -> None:
        def format_slice(row_slice: slice) -> bytes:
            return _format_lines([cells[row_slice] for _, cells in columns], text_format)

        if next(batch_indices) == 0:
            names = [arrow.from_strings([name]) for name, _ in columns]
            header = _format_lines(names, text_format) if with_header else b""
            write_bytes(text_format.byte_order_mark + header)
        for text in context.map_parallel(format_slice, iterate_slices(len(columns[0][1]), CHUNK_ROW_COUNT)):
            write_bytes(text)

    return write_table


def _format_lines(columns: Sequence[Any], text_format: TextFormat) -> bytes:
    parts = [part for column in columns for part in (_format_cells(column, text_format), text_format.delimiter)]
    if len(columns) == 1:  # Readers would skip an empty line.
        parts[0] = arrow.replace_cells(parts[0], arrow.get_blank_mask(parts[0]), '""')
    return join_lines([*parts[:-1], text_format.line_terminator])


def _format_cells(column: Any, text_format: TextFormat) -> arrow.StringArray:
    """Return the column as text, escaped and quoted for `text_format`."""
    cells = arrow.combine_chunks(arrow.to_text(column))
    if isinstance(column, np.ndarray) or pa.types.is_integer(column.type):
        return cells
    if text_format.delimiter == ",":
        cells = escape_cells(cells)
        special_characters = ',;\t"\n\r'  # Excel splits at semicolons in many countries.
        quoting_pattern = f"[{special_characters}]"
    else:
        special_characters = '\t"\n\r'
        quoting_pattern = '^"|[\t\n\r]'
    if any(arrow.contains_substring(cells, character) for character in special_characters):
        quoted = join_cells(['"', pc.replace_substring(cells, '"', '""'), '"'])
        cells = pc.if_else(pc.match_substring_regex(cells, quoting_pattern), quoted, cells)
    return cells


def join_cells(parts: Sequence[Any]) -> arrow.StringArray:
    """Concatenate `parts` element-wise. Each is an Arrow array, or a string that is repeated for every row."""
    texts = [arrow.from_strings([part])[0] if isinstance(part, str) else part.cast(pa.string()) for part in parts]
    separator = arrow.from_strings([""])[0]
    return pc.binary_join_element_wise(*texts, separator)


def join_lines(parts: Sequence[Any]) -> bytes:
    """Return all rows of `join_cells(parts)` as UTF-8. The parts must include the line terminator."""
    return arrow.to_bytes(join_cells(parts))
