"""Conversions between Arrow and NumPy, and vectorised operations on Arrow strings.

pyarrow's own conversions (`pa.array`, `to_numpy`, Python scalars) import pandas if it is installed, which takes longer
than a whole small run. These functions use the buffers directly.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_cli.utils.arrays import Array

StringArray = Any  # an Arrow array, or chunked array, of strings

LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
MAX_EXACT_INTEGER = 2**53  # From this value on, distinct integers can round to the same float64.
MAX_STRING_BYTES = 2_000_000_000  # Arrow cannot concatenate or index `string` arrays of over 2 GB in total.


def get_string_type(byte_count: int) -> Any:
    """Return `string`, or `large_string` if `byte_count` bytes need 64-bit offsets."""
    return pa.large_string() if byte_count > MAX_STRING_BYTES else pa.string()


def from_strings(texts: Sequence[str]) -> StringArray:
    encoded_texts = [text.encode(errors="replace") for text in texts]
    end_offsets = np.cumsum(np.fromiter(map(len, encoded_texts), np.int64, len(encoded_texts)))
    data = b"".join(encoded_texts)
    return from_offsets(data, np.append(0, end_offsets)).cast(get_string_type(len(data)))


def from_offsets(data: bytes, offsets: Array) -> StringArray:
    """Return the `len(offsets) - 1` UTF-8 strings between consecutive `offsets`, without copying `data`."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def to_bytes(texts: StringArray) -> bytes:
    """Return the concatenated UTF-8 of all strings."""
    texts = combine_chunks(texts)
    if not len(texts):
        return b""
    offset_dtype: type = np.int32
    if texts.type != pa.string():  # In a wide table, a cast per column would cost more than the rest.
        texts = texts.cast(pa.large_string())
        offset_dtype = np.int64
    _, offset_buffer, data = texts.buffers()
    offsets: Array = np.frombuffer(offset_buffer, offset_dtype)
    return bytes(data[offsets[texts.offset] : offsets[texts.offset + len(texts)]])


def get_chunks(array: Any) -> list[Any]:
    return array.chunks if isinstance(array, pa.ChunkedArray) else [array]


def combine_chunks(array: Any) -> Any:
    """Return a chunked array as one contiguous array, and any other array unchanged."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    return pa.concat_arrays(array.chunks) if array.num_chunks else pa.nulls(0, array.type)


def from_numpy(values: Array) -> Any:
    """Return a 1-D numeric or boolean NumPy array as an Arrow array without nulls."""
    if values.dtype == bool:
        bitmap = pa.py_buffer(np.packbits(values, bitorder="little"))
        return pa.Array.from_buffers(pa.bool_(), len(values), [None, bitmap])
    values = np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def to_numpy(array: Any) -> Array:
    """Return numbers or booleans as a NumPy array, which may be read-only. Nulls make it float64, with NaN."""
    if array.type == pa.bool_():
        return to_numpy(array.cast(pa.uint8())).view(bool)
    if array.type == pa.float16():
        array = array.cast(pa.float32())
    if array.null_count:
        nan_scalar = from_numpy(np.array([np.nan]))[0]
        array = pc.coalesce(array.cast(pa.float64(), safe=False), nan_scalar)
    dtype = _get_numpy_dtype(array.type)
    views = [
        np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize)
        for chunk in get_chunks(array)
        if len(chunk)
    ]
    return views[0] if len(views) == 1 else np.concatenate([np.empty(0, dtype), *views])


def _get_numpy_dtype(data_type: pa.DataType) -> np.dtype[Any]:
    item_size = data_type.bit_width // 8
    if pa.types.is_floating(data_type):
        return np.dtype(f"f{item_size}")
    if pa.types.is_signed_integer(data_type):
        return np.dtype(f"i{item_size}")
    return np.dtype(f"u{item_size}")


def to_text(cells: Any) -> StringArray:
    """Return any column as strings. NaN and null become empty strings."""
    if isinstance(cells, np.ndarray):
        return _format_numbers(cells)
    if is_list_array(cells):
        return _format_lists(cells)
    texts = cells.cast(get_string_type(cells.get_total_buffer_size()))
    if not texts.null_count:
        return texts
    return pc.coalesce(texts, from_strings([""]).cast(texts.type)[0])


def _format_lists(cells: Any) -> StringArray:
    """Return each list in the form `[1, 2, nan]`."""
    lists = combine_chunks(cells).cast(pa.large_list(pa.string()))
    items = pa.LargeListArray.from_arrays(lists.offsets, pc.coalesce(lists.values, from_strings(["nan"])[0]))
    comma, left_bracket, right_bracket, empty_string = from_strings([", ", "[", "]", ""])
    texts = pc.binary_join_element_wise(left_bracket, pc.binary_join(items, comma), right_bracket, empty_string)
    return replace_cells(texts, ~to_numpy(lists.is_valid()))


def _format_numbers(numbers: Array) -> StringArray:
    texts = replace_cells(from_numpy(numbers).cast(pa.string()), numbers != numbers)
    if numbers.dtype != np.float64:
        return texts
    # Arrow writes these with an exponent, which would corrupt a barcode from JSON or a workbook.
    is_large = np.abs(numbers) >= 1e10
    if not is_large.any():
        return texts
    is_large_integer = is_large & (np.abs(numbers) < MAX_EXACT_INTEGER) & (numbers == np.floor(numbers))
    integer_texts = from_numpy(np.where(is_large_integer, numbers, 0).astype(np.int64)).cast(pa.string())
    return pc.if_else(from_numpy(is_large_integer), integer_texts, texts)


def is_list_array(cells: Any) -> bool:
    return isinstance(getattr(cells, "type", None), LIST_TYPES)


def get_byte_lengths(texts: StringArray) -> Array:
    return to_numpy(pc.binary_length(texts))


def from_utf8(data: Array, lengths: Array) -> StringArray:
    """Split untrusted uint8 `data` into strings of these byte `lengths`. Raises ValueError if they are invalid."""
    if data.dtype != np.uint8 or lengths.dtype.kind not in "iu" or lengths.ndim != 1 or lengths.sum() != data.size:
        raise ValueError("the string lengths do not match the bytes")
    texts = from_offsets(data.tobytes(), np.append(0, np.cumsum(lengths, dtype=np.int64)))
    texts.validate(full=True)
    return texts


def to_floats(texts: StringArray) -> Array:
    """Return strings parsed as float64. Raises ArrowInvalid if one is not a number."""
    return to_numpy(texts.cast(pa.float64()))


def replace_cells(texts: StringArray, mask: Array, replacement: str = "") -> StringArray:
    """Return `texts` with `replacement` wherever the boolean `mask` is True."""
    if not mask.any():
        return texts
    return pc.if_else(from_numpy(mask), from_strings([replacement]).cast(texts.type)[0], texts)


def take_rows(array: Any, row_indices: Array) -> Any:
    """Return the elements of an Arrow or NumPy array at `row_indices`."""
    if isinstance(array, np.ndarray):
        return array[row_indices]
    try:
        # Arrow concatenates all of a column's chunks first, so slice off those that are not needed.
        return array[: int(row_indices.max(initial=0)) + 1].take(from_numpy(row_indices))
    except pa.ArrowNotImplementedError:  # A type that contains views, as Polars writes, only supports slicing.
        array = combine_chunks(array)
        return pa.concat_arrays([array[:0], *(array.slice(row_index, 1) for row_index in row_indices.tolist())])


def contains_substring(texts: StringArray, substring: str) -> bool:
    """Return True if the concatenated cells contain `substring`. This is much faster than a search per cell."""
    pattern = substring.encode()
    marker = _select_marker_byte(pattern)
    return any(marker in data and pattern in data for data in map(to_bytes, get_chunks(texts)))


def may_contain_any(texts: StringArray, substrings: Sequence[str]) -> bool:
    """Return False only if no cell contains any of `substrings`. It scans for one byte of each, which is very fast."""
    markers = {_select_marker_byte(substring.encode(errors="replace")) for substring in substrings}
    return any(marker in data for data in map(to_bytes, get_chunks(texts)) for marker in markers)


def _select_marker_byte(pattern: bytes) -> bytes:
    """Return the highest byte of `pattern`, if any. In a word it is a letter, which numeric cells rarely contain."""
    return bytes([max(pattern)]) if pattern else b""


def release_memory() -> None:
    """Return the free memory of Arrow's pool to the system, so that NumPy can use it."""
    pa.default_memory_pool().release_unused()


def match_regex(texts: StringArray, pattern: str) -> Array:
    """Return a boolean mask of the cells that contain a match of the RE2 `pattern`."""
    return to_numpy(pc.match_substring_regex(texts, pattern))


def dictionary_encode(texts: StringArray) -> tuple[StringArray, Array]:
    """Return the unique strings, and each cell's int32 index into them."""
    if not len(texts):
        return combine_chunks(texts), np.empty(0, np.int32)
    encoded_chunks = get_chunks(pc.dictionary_encode(texts))
    codes = to_numpy(pa.chunked_array([chunk.indices for chunk in encoded_chunks]))
    return encoded_chunks[-1].dictionary, codes


def get_blank_mask(cells: Any) -> Array:
    """Return a boolean mask of the cells that are NaN, a null list, empty or whitespace."""
    if isinstance(cells, np.ndarray):
        return cells != cells
    if is_list_array(cells):
        return ~to_numpy(cells.is_valid())
    return (get_byte_lengths(cells) == 0) | to_numpy(pc.utf8_is_space(cells))


def concatenate_arrays(arrays: Sequence[StringArray]) -> StringArray:
    """Return one contiguous array. Strings are cast to the type that their total size needs."""
    if arrays[0].type in (pa.string(), pa.large_string()):
        string_type = get_string_type(sum(array.get_total_buffer_size() for array in arrays))
        arrays = [array.cast(string_type) for array in arrays]
    return pa.concat_arrays([combine_chunks(array) for array in arrays])


def flatten_lists(lists: pa.ListArray) -> tuple[StringArray, Array]:
    """Return the items of all lists, and each item's row index."""
    return lists.flatten(), to_numpy(pc.list_parent_indices(lists))
