"""Read NumPy's .npy format. Object arrays are rejected, so nothing is ever unpickled."""

import io
import warnings
from typing import IO, Literal, NamedTuple

import numpy as np

from knn_cli.errors import DataError
from knn_cli.io.formats.arrays import read_values, table_from_array
from knn_cli.io.source import FileFormat, Source
from knn_cli.io.table import Table

SIGNATURE = b"\x93NUMPY"
MAX_AXES = 32
MAX_AXIS_LENGTH = (1 << 48) - 1


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    dtype: np.dtype


def read_header(file: IO[bytes], source_name: str) -> NpyHeader:
    """Return the validated header, and leave `file` positioned at the first value."""
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns about files that Python 2 wrote.
            if np.lib.format.read_magic(file) == (1, 0):
                shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, is_fortran_order, dtype = np.lib.format.read_array_header_2_0(file)
        is_valid_shape = len(shape) <= MAX_AXES and all(0 <= length <= MAX_AXIS_LENGTH for length in shape)
        if not is_valid_shape or dtype.itemsize < 1 or dtype.shape:
            raise ValueError("invalid shape or dtype")
    except Exception:  # NumPy parses the header as a Python literal, which raises many exception types.
        raise DataError(f"{source_name}: the header of the NumPy array is damaged.") from None
    if dtype.hasobject:
        raise DataError(
            f"{source_name}: the array holds pickled Python objects, which could run code. "
            "Save it with .astype(float), or .astype(str) for labels."
        )
    return NpyHeader(tuple(map(int, shape)), "F" if is_fortran_order else "C", dtype)


def _matches_source(source: Source) -> bool:
    return source.prefix.startswith(SIGNATURE)


def _read_table(source: Source) -> Table:
    prefix_file = io.BytesIO(source.prefix)
    header = read_header(prefix_file, source.name)
    values = read_values(source, prefix_file.tell(), header.dtype, header.shape)
    return table_from_array(source.name, values.reshape(header.shape, order=header.order), FORMAT.name)


FORMAT = FileFormat("NumPy array", _matches_source, _read_table)
