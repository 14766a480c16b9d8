"""Write new cells, given as text, into an Arrow column of any type."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_cli.io import arrow
from knn_cli.io.arrow_conversion import TICKS_PER_SECOND, convert_string_storage
from knn_cli.io.extension_types import decode_extension, encode_extension, get_plain_type
from knn_cli.utils.arrays import Array


def replace_column_cells(column: Any, row_indices: Array, texts: arrow.StringArray) -> Any:
    """Return `column` with `texts` at `row_indices`. It keeps its type if that can hold them, or else becomes text."""
    if pa.types.is_dictionary(column.type):
        column = arrow.combine_chunks(convert_string_storage(column))
        if isinstance(column.type.value_type, pa.BaseExtensionType):  # Arrow cannot look up extension values.
            column = column.dictionary_decode()
    column = arrow.combine_chunks(column)
    if column.type == pa.string_view():  # `take` does not support views.
        return replace_column_cells(column.cast(pa.large_string()), row_indices, texts).cast(column.type)
    new_values = cast_cells(texts, column.type)
    if pa.types.is_dictionary(column.type) and new_values.type == column.type.value_type:
        return _replace_dictionary_values(column, row_indices, new_values)
    if new_values.type != column.type:
        column = decode_extension(column)
    return _replace_values(column.cast(new_values.type), row_indices, new_values)


def _replace_dictionary_values(column: Any, row_indices: Array, new_values: Any) -> Any:
    """Append unseen values to the dictionary, and widen the index type if they overflow it."""
    is_unseen = pc.invert(pc.is_in(new_values, value_set=column.dictionary))
    dictionary = pa.concat_arrays([column.dictionary, pc.unique(new_values.filter(is_unseen))])
    index_type = column.type.index_type
    if len(dictionary) > np.iinfo(str(index_type)).max + 1:
        index_type = pa.int32()
    new_codes = pc.index_in(new_values, value_set=dictionary).cast(index_type)
    codes = _replace_values(column.indices.cast(index_type), row_indices, new_codes)
    return pa.DictionaryArray.from_arrays(codes, dictionary, ordered=column.type.ordered)


def _replace_values(column: Any, row_indices: Array, new_values: Any) -> Any:
    source_indices = np.arange(len(column))
    source_indices[row_indices] = len(column) + np.arange(len(row_indices))
    return arrow.take_rows(pa.concat_arrays([column, new_values]), source_indices)


def cast_cells(texts: arrow.StringArray, data_type: Any) -> Any:
    """Return `texts` as values of `data_type`, or unchanged if they are not such values, as for an all-null column."""
    value_type = data_type.value_type if pa.types.is_dictionary(data_type) else data_type
    try:
        return _parse_values(texts, value_type)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return texts


def _parse_values(texts: arrow.StringArray, data_type: Any) -> Any:
    if data_type == pa.null():
        return texts
    if isinstance(data_type, pa.BaseExtensionType):
        return encode_extension(_parse_values(texts, get_plain_type(data_type)), data_type)
    if isinstance(data_type, arrow.LIST_TYPES):
        vectors = np.array([json.loads(text) for text in texts.to_pylist()], np.float64)
        items = _cast_numbers(vectors.ravel(), data_type.value_type)
        return pa.FixedSizeListArray.from_arrays(items, vectors.shape[1]).cast(data_type)
    if pa.types.is_time(data_type):
        return pc.utf8_replace_slice(texts, 0, 0, "1970-01-01 ").cast(pa.timestamp("ns")).cast(data_type)
    if pa.types.is_timestamp(data_type):
        has_time_zone = arrow.match_regex(texts, r":\d\d(\.\d+)?(Z|[-+][\d:]+)$").all()
        return texts.cast(pa.timestamp(data_type.unit, "UTC" if has_time_zone else None)).cast(data_type)
    if pa.types.is_duration(data_type):
        ticks = arrow.to_floats(texts) * TICKS_PER_SECOND[data_type.unit]
        return _cast_numbers(ticks, pa.int64()).cast(data_type)
    if pa.types.is_integer(data_type) and not arrow.match_regex(texts, r"^-?\d+$").all():
        return _cast_numbers(arrow.to_floats(texts), data_type)
    if data_type == pa.bool_() and arrow.match_regex(texts, r"^[\d.]+$").all():
        return arrow.from_numpy(arrow.to_floats(texts) >= 0.5)
    return texts.cast(data_type, safe=not pa.types.is_decimal(data_type))


def _cast_numbers(numbers: Array, data_type: Any) -> Any:
    if pa.types.is_integer(data_type):
        numbers = numbers.round()
    return arrow.from_numpy(numbers).cast(data_type, safe=False)
