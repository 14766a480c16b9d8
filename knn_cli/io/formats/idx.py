"""Read MNIST's idx format: two zero bytes, a type code, the number of axes, the shape, and big-endian values."""

import struct

import numpy as np

from knn_cli.io.formats.arrays import read_values, table_from_array
from knn_cli.io.source import FileFormat, Source
from knn_cli.io.table import Table

DTYPES_BY_CODE = frozendict({8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"})
MAX_AXES = 4


def _get_header_bytes(axis_count: int) -> int:
    return 4 + 4 * axis_count


def _matches_source(source: Source) -> bool:
    prefix = source.prefix
    if len(prefix) < _get_header_bytes(1) or not prefix.startswith(b"\0\0"):
        return False
    type_code, axis_count = prefix[2:4]
    return type_code in DTYPES_BY_CODE and 1 <= axis_count <= MAX_AXES and len(prefix) >= _get_header_bytes(axis_count)


def _read_table(source: Source) -> Table:
    type_code, axis_count = source.prefix[2:4]
    shape = struct.unpack_from(f">{axis_count}I", source.prefix, 4)
    values = read_values(source, _get_header_bytes(axis_count), np.dtype(DTYPES_BY_CODE[type_code]), shape)
    return table_from_array(source.name, values.reshape(shape), FORMAT.name)


FORMAT = FileFormat("idx", _matches_source, _read_table)
