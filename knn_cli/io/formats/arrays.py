"""Shared by the .npy, .npz and idx formats: convert a matrix, a stack of images or a vector to a Table."""

import math
import sys
from dataclasses import replace

import numpy as np

from knn_cli.errors import DataError
from knn_cli.io import archive, arrow, stream
from knn_cli.io.source import Source
from knn_cli.io.table import Cells, Table, check_column_limit, table_from_matrix
from knn_cli.utils import resources
from knn_cli.utils.arrays import Array


def read_values(source: Source, header_bytes: int, dtype: np.dtype, shape: tuple[int, ...]) -> Array:
    """Return the prod(shape) values after the header as a flat array, without an intermediate copy."""
    byte_count = math.prod(shape) * dtype.itemsize
    is_plain_file = stream.is_plain_file(source.path)
    if is_plain_file:
        check_data_size(byte_count, archive.get_file_size(source.path) - header_bytes, source.name)
    resources.require_memory(2 * byte_count, source.name)
    if is_plain_file:
        return np.fromfile(source.path, dtype, offset=header_bytes)
    buffer = np.empty(byte_count, np.uint8)
    offset = -header_bytes  # in `buffer`; negative until the header has been consumed
    for chunk in source.chunks:
        data = np.frombuffer(chunk, np.uint8)[max(0, -offset) :]
        offset += len(chunk)
        if offset > byte_count:
            break
        stop = max(0, offset)
        buffer[stop - len(data) : stop] = data
    check_data_size(byte_count, offset, source.name)
    return buffer.view(dtype)


def check_data_size(declared_bytes: int, actual_bytes: int, source_name: str) -> None:
    if declared_bytes == actual_bytes:
        return
    is_truncated = actual_bytes < declared_bytes
    problem = f"holds only {max(actual_bytes, 0):,}, so it is truncated" if is_truncated else "holds more"
    raise DataError(f"{source_name}: the header declares {declared_bytes:,} bytes of values, and the file {problem}.")


def table_from_array(source_name: str, values: Array, format_name: str, labels: Array | None = None) -> Table:
    """Return a table with a row for each entry along the first axis of `values`. The other axes are flattened."""
    if not values.ndim or not values.size:
        raise DataError(f"{source_name}: the array has the shape {values.shape}, so it holds no rows of values.")
    row_count = len(values)
    line_numbers = np.arange(1, row_count + 1)
    if values.size == row_count and values.dtype.kind in "USb":
        return Table(source_name, [_convert_to_cells(values, source_name)], line_numbers, format_name)
    if values.dtype.kind not in "biuf":
        raise DataError(f"{source_name}: the array holds {values.dtype}, not real numbers. Save it as CSV or Parquet.")
    image_shape = _infer_image_shape(values, source_name) if values.ndim > 2 else None
    check_column_limit(values.size // row_count, source_name)
    matrix = _convert_to_native_numbers(values).reshape(row_count, -1)
    label_cells = None if labels is None else _convert_to_cells(labels, source_name)
    table = table_from_matrix(source_name, matrix, label_cells, line_numbers, format_name)
    if image_shape is None:
        return table
    height, width = image_shape[:2]
    return replace(table, image_shape=image_shape, format_name=f"{format_name}, pictures of {width} x {height}")


def _infer_image_shape(values: Array, source_name: str) -> tuple[int, ...] | None:
    """Return (height, width, channel_count) for uint8, (height, width) for other greyscale images, or else None."""
    shape = values.shape[1:]
    if len(shape) == 3 and shape[0] == 1 and shape[2] > 3:  # PyTorch puts the single channel first.
        shape = shape[1:]
    channel_shape = shape[2:]
    if channel_shape not in ((), (1,), (3,)):
        raise DataError(
            f"{source_name}: the array has the shape {values.shape}. "
            "Give (rows, columns), (rows, height, width) or (rows, height, width, 3)."
        )
    if values.dtype == np.uint8:
        return (*shape, 1)[:3]
    return None if channel_shape == (3,) else shape[:2]  # Colours with an unknown range are ordinary numbers.


def _convert_to_native_numbers(values: Array) -> Array:
    """Return a C-contiguous array of a dtype that Arrow and the search support. It is copied only if necessary."""
    match values.dtype.kind:
        case "b":
            dtype = "u1"
        case "f":
            dtype = "f4" if values.dtype.itemsize <= 4 else "f8"
        case _:
            dtype = f"{values.dtype.kind}{values.dtype.itemsize}"
    with np.errstate(over="ignore", invalid="ignore"):
        return np.ascontiguousarray(values, dtype)


def _convert_to_cells(vector: Array, source_name: str) -> Cells:
    """Return a flat NumPy array for numbers, and an Arrow string array for any other dtype."""
    vector = vector.reshape(-1)
    if vector.dtype.kind in "iuf":
        return _convert_to_native_numbers(vector)
    try:
        if vector.dtype.kind == "U":
            code_points = vector.astype(vector.dtype.newbyteorder("=")).view("u4")
            if code_points.max() > sys.maxunicode:
                raise ValueError("invalid code point")
        texts = [value.decode() if isinstance(value, bytes) else str(value) for value in vector.tolist()]
        return arrow.from_strings(texts)
    except ValueError:
        raise DataError(f"{source_name}: the array's text is not Unicode.") from None
