"""Read Feather (Arrow IPC) files and streams. The stored column types override type inference."""

import pyarrow as pa

from knn_cli.io.arrow_conversion import (
    BYTES_PER_CELL,
    convert_stored_table,
    open_arrow_file,
    translate_arrow_errors,
    validate_column_count,
)
from knn_cli.io.source import FileFormat, Source
from knn_cli.io.table import Table
from knn_cli.utils import resources
lazy from knn_cli.io.formats.feather_size import measure_ipc

FILE_SIGNATURE = b"ARROW1\0"
STREAM_SIGNATURE = b"\xff\xff\xff\xff"


def _matches_source(source: Source) -> bool:
    return source.prefix.startswith((FILE_SIGNATURE, STREAM_SIGNATURE))


def _read_table(source: Source) -> Table:
    is_file = source.prefix.startswith(FILE_SIGNATURE)
    with translate_arrow_errors(source.name, FORMAT.name), open_arrow_file(source) as file:
        resources.require_memory(file.size(), source.name)
        data = file.read_buffer()
        size = measure_ipc(data, is_file)
        resources.require_memory(size.byte_count, source.name)
        reader = pa.ipc.open_file(data) if is_file else pa.ipc.open_stream(data)
        column_count = validate_column_count(reader.schema, source.name)
        resources.require_memory(BYTES_PER_CELL * column_count * size.row_count, source.name)
        arrow_table = reader.read_all()
        arrow_table.validate(full=True)
        return convert_stored_table(arrow_table, 1, source.name, FORMAT.name)


FORMAT = FileFormat("Feather", _matches_source, _read_table)
