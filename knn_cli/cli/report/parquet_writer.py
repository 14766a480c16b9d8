"""Write batches of columns to Parquet in constant memory.

Parquet needs its schema first, and a column's type is known only after the last batch, so batches are spooled to disk.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import IO, Any

import numpy as np
import pyarrow as pa
from pyarrow import ipc, parquet

from knn_cli.errors import DataError
from knn_cli.io import arrow

ROW_GROUP_BYTES = 8 << 20
MAX_BATCHES_PER_ROW_GROUP = 1024  # A pipe may deliver one row per batch, and each batch has a fixed overhead.
LENGTH_PREFIX_BYTES = 8


class SpooledParquetWriter:
    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._schema = pa.schema([])  # of the latest batch
        self._value_types = defaultdict[int, set[Any]](set)  # by column index, from batches with a non-null value

    def write_batch(self, columns: Sequence[tuple[str, Any]]) -> None:
        arrays = [arrow.from_numpy(cells) if isinstance(cells, np.ndarray) else cells for _, cells in columns]
        table = pa.Table.from_arrays(arrays, _make_names_unique([name for name, _ in columns]))
        self._schema = table.schema
        for column_index, array in enumerate(arrays):
            if array.null_count < len(array):
                self._value_types[column_index].add(array.type)
        sink = pa.BufferOutputStream()
        with ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        message = sink.getvalue()
        self._spool.write(message.size.to_bytes(LENGTH_PREFIX_BYTES))
        self._spool.write(message)

    def write_file(self, file: IO[bytes]) -> None:
        """Write all spooled batches to `file`."""
        schema = pa.schema(
            field.with_type(_unify_types(self._value_types[column_index] or {field.type}))
            for column_index, field in enumerate(self._schema)
        )
        try:
            with parquet.ParquetWriter(file, schema) as writer:
                for tables in self._read_row_groups():
                    writer.write_table(pa.concat_tables(_cast_table(table, schema) for table in tables))
        except pa.ArrowNotImplementedError as error:  # Feather has types that Parquet lacks, such as intervals.
            raise DataError(f"A column's type cannot be written to Parquet ({error}).") from None

    def _read_row_groups(self) -> Iterator[list[Any]]:
        self._spool.seek(0)
        tables = []
        byte_count = 0
        while message_size := int.from_bytes(self._spool.read(LENGTH_PREFIX_BYTES)):
            tables.append(ipc.open_stream(self._spool.read(message_size)).read_all())
            byte_count += message_size
            if byte_count >= ROW_GROUP_BYTES or len(tables) >= MAX_BATCHES_PER_ROW_GROUP:
                yield tables
                tables = []
                byte_count = 0
        if tables:
            yield tables


def _make_names_unique(names: Sequence[str]) -> list[str]:
    unique_names: dict[str, None] = {}
    for name in names:
        candidates = (f"{name} ({number})" if number > 1 else name for number in count(1))
        unique_names[next(candidate for candidate in candidates if candidate not in unique_names)] = None
    return list(unique_names)


def _unify_types(dtypes: set[Any]) -> Any:
    """Return a type that holds the values of all `dtypes`."""
    if len(dtypes) == 1:
        return next(iter(dtypes))
    if all(pa.types.is_signed_integer(dtype) for dtype in dtypes):
        return pa.int64()
    if all(pa.types.is_floating(dtype) or pa.types.is_signed_integer(dtype) for dtype in dtypes):
        return pa.float64()
    return pa.string()


def _cast_table(table: Any, schema: Any) -> Any:
    columns = [_cast_column(column, dtype) for column, dtype in zip(table.columns, schema.types)]
    return pa.Table.from_arrays(columns, schema=schema)


def _cast_column(column: Any, dtype: Any) -> Any:
    if column.type == dtype:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), dtype)
    return arrow.to_text(column).cast(dtype) if dtype == pa.string() else column.cast(dtype, safe=False)
