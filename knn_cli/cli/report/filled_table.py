"""Write an imputed table in the format of its input, by replacing cells in the original bytes."""

import codecs
import sys
from enum import Enum, auto
from pathlib import Path

from knn_cli.analysis.impute.tables import FilledCells, FilledTable
from knn_cli.cli.report import output
from knn_cli.cli.report.output_file import open_output_file
from knn_cli.errors import UsageError
from knn_cli.io import archive, stream
from knn_cli.io.formats import parquet
from knn_cli.io.formats.delimited.splicing import splice_cells
from knn_cli.io.table import Table


class EditableFormat(Enum):
    """An input format whose cells can be replaced without converting the rest of the file."""

    DELIMITED = auto()
    PARQUET = auto()


UNWRITABLE_SUFFIXES = (
    ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".json", ".jsonl", ".ndjson", ".arff", ".npy", ".npz", ".feather",
    ".arrow", ".ipc", ".orc", ".avro", ".svm", ".libsvm", ".xml", ".html", ".pdf", ".png", ".svg", ".pkl", ".h5",
    ".db", ".sqlite", ".zip", ".tar", ".gz", ".bz2", ".xz", ".zst",
)  # fmt: skip
# By format: the suffixes that would mislabel it as the other format.
CONFLICTING_SUFFIXES = frozendict(
    {EditableFormat.DELIMITED: (".pq", ".parq"), EditableFormat.PARQUET: (".txt", ".data", ".dat", ".tab")}
)
DELIMITERS_BY_SUFFIX = frozendict({".csv": (",", ";"), ".tsv": ("\t",)})


def select_source_format(table: Table, source_path: Path, output_path: Path | None) -> EditableFormat | None:
    """Return the input's format if the output keeps it, or None if the table must be converted.

    Raise UsageError if the requested output cannot be written.
    """
    source_path = archive.resolve_single_member(source_path)
    source_format = _get_editable_format(table, source_path)
    if output_path is None:
        if source_format is EditableFormat.PARQUET and sys.stdout.isatty():
            raise UsageError("Parquet cannot be written to a terminal. Give -o FILE.parquet, or -o FILE.csv.")
        return source_format
    suffix = output_path.suffix.lower()
    if suffix == ".parquet":
        return source_format if source_format is EditableFormat.PARQUET else None
    if suffix in DELIMITERS_BY_SUFFIX:
        # A file that already has this suffix keeps its delimiter, as Excel's tab-separated .csv does.
        is_same_format = table.separator in DELIMITERS_BY_SUFFIX[suffix] or source_path.suffix.lower() == suffix
        return source_format if source_format is EditableFormat.DELIMITED and is_same_format else None
    if source_format is None or suffix in UNWRITABLE_SUFFIXES or suffix in CONFLICTING_SUFFIXES[source_format]:
        raise UsageError(f"-o writes a .csv, .tsv or .parquet table, not {output_path.name}.")
    return source_format


def _get_editable_format(table: Table, source_path: Path) -> EditableFormat | None:
    if archive.is_directory(source_path):
        return None
    if table.separator:
        return EditableFormat.DELIMITED
    return EditableFormat.PARQUET if table.format_name == parquet.FORMAT.name else None


def write_in_source_format(
    filled_table: FilledTable,
    source_format: EditableFormat,
    source_path: Path,
    output_path: Path | None,
    encoding: str | None,
) -> None:
    """Copy `source_path` to `output_path`, or to standard output, with the filled cells replaced."""
    table, cells_by_column, _ = filled_table
    chunks = stream.read_chunks(archive.resolve_single_member(source_path))
    original_bytes = stream.join_chunks(chunks, table.source)
    if source_format is EditableFormat.DELIMITED:
        data = splice_cells(original_bytes, table, cells_by_column, encoding)
    else:
        data = _replace_parquet_cells(original_bytes, table, cells_by_column)
    if output_path:
        with open_output_file(output_path) as file:
            file.write(data)
    elif sys.stdout.isatty():
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
        text = data.decode(encoding or "utf-8-sig", "replace")
        output.write_stdout(text.replace("\r\n", "\n").encode())
    else:
        output.write_stdout(data)


def _replace_parquet_cells(original_bytes: bytes, table: Table, cells_by_column: dict[int, FilledCells]) -> bytes:
    replacements = {
        column_index: (table.line_numbers[row_indices] - 1, texts)
        for column_index, (row_indices, texts) in cells_by_column.items()
    }
    return parquet.replace_cells(original_bytes, replacements)
