"""Read Parquet files, and rewrite their cells. The stored column types override type inference."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
lazy from pyarrow.parquet import ParquetFile, write_table

from knn_cli.io import arrow
from knn_cli.io.arrow_conversion import (
    BYTES_PER_CELL,
    convert_stored_table,
    get_index_columns,
    open_arrow_file,
    translate_arrow_errors,
    validate_column_count,
)
from knn_cli.io.cell_updates import replace_column_cells
from knn_cli.io.extension_types import restore_extension_type
from knn_cli.io.file_labels import decode_path
from knn_cli.io.source import FileFormat, Source
from knn_cli.io.table import Table
from knn_cli.utils import resources
from knn_cli.utils.arrays import Array

CELLS_PER_BATCH = 1 << 20
SIZE_SAMPLE_ROWS = 64
HIVE_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def _matches_source(source: Source) -> bool:
    """A line of text, such as the header `PAR1,PAR2`, may also start with Parquet's signature."""
    return source.prefix.startswith(b"PAR1") and not re.match(rb"[^\0-\x08\x0e-\x1f]+[\r\n]", source.prefix)


def _read_table(source: Source) -> Table:
    with _open_source(source) as parquet_file:
        _require_memory(parquet_file, source.name)
        return _convert_batch(parquet_file.read(), 1, source)


def _require_memory(parquet_file: ParquetFile, source_name: str) -> None:
    metadata = parquet_file.metadata
    row_count = metadata.num_rows
    column_count = validate_column_count(parquet_file.schema_arrow, source_name)
    encoded_bytes = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
    resources.require_memory(max(BYTES_PER_CELL * row_count * column_count, 2 * encoded_bytes), source_name)
    if all(map(pa.types.is_primitive, parquet_file.schema_arrow.types)):
        return
    # Dictionary encoding stores a repeated long string once, so also extrapolate from a few decoded rows.
    if sample := next(parquet_file.iter_batches(SIZE_SAMPLE_ROWS), None):
        resources.require_memory(2 * sample.nbytes * row_count // len(sample), source_name)


def _read_batches(source: Source) -> Iterator[Table]:
    with _open_source(source) as parquet_file:
        column_count = validate_column_count(parquet_file.schema_arrow, source.name)
        first_line = 1
        for batch in parquet_file.iter_batches(max(1, CELLS_PER_BATCH // column_count)):
            yield _convert_batch(batch, first_line, source)
            first_line += len(batch)


def _convert_batch(batch: pa.Table | pa.RecordBatch, first_line: int, source: Source) -> Table:
    """Return the batch as a Table, with a constant column for each Hive partition key that it does not store."""
    table = convert_stored_table(batch, first_line, source.name, FORMAT.name)
    names = table.names or ()
    partition_values = {key: value for key, value in _parse_partition_values(source).items() if key not in names}
    partition_columns = [
        arrow.take_rows(arrow.from_strings([value]), np.zeros(len(table), np.int32))
        for value in partition_values.values()
    ]
    partition_indices = range(table.column_count, table.column_count + len(partition_columns))
    return replace(
        table,
        columns=table.columns + partition_columns,
        names=(*names, *partition_values),
        exact_columns=frozenset(partition_indices),  # Distinct directory names never merge.
    )


def _parse_partition_values(source: Source) -> dict[str, str]:
    """Return the key and value of each `key=value` directory between `source.root_directory` and the file."""
    path = Path(source.name)
    if not source.root_directory or not path.is_relative_to(source.root_directory):
        return {}
    partition_values = {}
    for directory_name in path.relative_to(source.root_directory).parts[:-1]:
        key, equals_sign, value = (_decode_partition_text(text, source) for text in directory_name.partition("="))
        if equals_sign:
            partition_values[key] = "" if value == HIVE_NULL_PARTITION else value
    return partition_values


def _decode_partition_text(text: str, source: Source) -> str:
    return decode_path(unquote(text, errors="surrogateescape"), source.options.encoding)


def replace_cells(original: bytes, new_cells: Mapping[int, tuple[Array, arrow.StringArray]]) -> bytes:
    """Return the file with some cells replaced, and all types kept. INT96 becomes a standard timestamp.

    `new_cells` maps a column index of the Table that was read to the row indices and their new texts.
    """
    table = _open_parquet(pa.BufferReader(original)).read()
    names = table.schema.names
    index_names = get_index_columns(table.schema)
    # `convert_stored_table` moves a data frame's index columns to the front.
    file_indices = sorted(range(len(names)), key=lambda index: names[index] not in index_names)
    for column_index, (row_indices, texts) in new_cells.items():
        file_index = file_indices[column_index]
        field = table.field(file_index)
        column = replace_column_cells(restore_extension_type(table.column(file_index), field), row_indices, texts)
        metadata = {key: value for key, value in (field.metadata or {}).items() if b"ARROW:extension:" not in key}
        table = table.set_column(file_index, field.with_type(column.type).with_metadata(metadata), column)
    sink = pa.BufferOutputStream()
    write_table(table, sink)
    return bytes(sink.getvalue())


@contextmanager
def _open_source(source: Source) -> Iterator[ParquetFile]:
    with translate_arrow_errors(source.name, FORMAT.name), open_arrow_file(source) as file:
        yield _open_parquet(file)


def _open_parquet(file: pa.NativeFile) -> ParquetFile:
    """Return a reader that decodes INT96 as nanoseconds, or as microseconds if a year like 9999 would overflow."""
    nanosecond_file = ParquetFile(file, page_checksum_verification=True)
    int96_paths = [column.path for column in nanosecond_file.schema if column.physical_type == "INT96"]
    if not int96_paths:
        return nanosecond_file
    microsecond_file = ParquetFile(file, page_checksum_verification=True, coerce_int96_timestamp_unit="us")
    try:
        microsecond_batches = microsecond_file.iter_batches(columns=int96_paths)
        nanosecond_batches = nanosecond_file.iter_batches(columns=int96_paths)
        for microsecond_batch, nanosecond_batch in zip(microsecond_batches, nanosecond_batches):
            microsecond_batch.cast(nanosecond_batch.schema)
    except pa.ArrowInvalid:
        return microsecond_file
    return nanosecond_file


FORMAT = FileFormat("Parquet", _matches_source, _read_table, _read_batches)
