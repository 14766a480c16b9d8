"""Convert Arrow's extension types (Period, UUID, tensor) to and from the plain types that hold their values."""

from typing import Any

import numpy as np
import pyarrow as pa

from knn_cli.io import arrow, periods


def restore_extension_type(column: Any, field: pa.Field) -> Any:
    """Return a Period column with its type, which pyarrow leaves in the field's metadata unless pandas is loaded."""
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") != periods.EXTENSION_NAME.encode():
        return column
    if pa.types.is_dictionary(column.type) and column.type.value_type == pa.int64():  # a categorical of Periods
        column = column.cast(pa.int64())
    if column.type != pa.int64():
        return column
    try:
        period_type = periods.PeriodType.__arrow_ext_deserialize__(column.type, metadata[b"ARROW:extension:metadata"])
    except ValueError, KeyError, TypeError:
        raise pa.ArrowInvalid(f"the Period column {field.name!r} has no frequency") from None
    return period_type.wrap_array(column)


def get_plain_type(data_type: pa.DataType) -> pa.DataType:
    """Return the type of `decode_extension`'s result."""
    if not isinstance(data_type, pa.BaseExtensionType):
        return data_type
    if data_type.extension_name in ("arrow.uuid", periods.EXTENSION_NAME):
        return pa.string()
    return pa.bool_() if isinstance(data_type, pa.Bool8Type) else data_type.storage_type


def decode_extension(column: Any) -> Any:
    """Return Periods and UUIDs as text, a tensor as a flat list, and any column of a plain type unchanged."""
    data_type = column.type
    if not isinstance(data_type, pa.BaseExtensionType):
        return column
    storage = arrow.combine_chunks(column).storage
    if data_type.extension_name == "arrow.uuid":
        return arrow.from_strings([_format_uuid(value) if value else "" for value in storage.to_pylist()])
    if data_type.extension_name != periods.EXTENSION_NAME:
        return storage.cast(get_plain_type(data_type))
    ordinals = storage.drop_null()
    unique_ordinals, codes = np.unique(arrow.to_numpy(ordinals), return_inverse=True)
    try:
        texts = arrow.from_strings(["", *periods.format_periods(unique_ordinals, str(data_type.freq))])
    except (ValueError, OverflowError) as error:
        raise pa.ArrowInvalid(str(error)) from None
    indices = np.zeros(len(storage), np.int64)
    indices[arrow.to_numpy(storage.is_valid())] = codes + 1
    return arrow.take_rows(texts, indices)


def encode_extension(values: Any, data_type: pa.BaseExtensionType) -> Any:
    """Invert `decode_extension` for an array without nulls. Raises ArrowInvalid for a value outside `data_type`."""
    try:
        if data_type.extension_name == "arrow.uuid":
            encoded = [bytes.fromhex(text.replace("-", "")) for text in values.to_pylist()]
            values = pa.array(encoded, data_type.storage_type)
        elif data_type.extension_name == periods.EXTENSION_NAME:
            values = arrow.from_numpy(periods.parse_periods(values.to_pylist(), data_type.freq))
    except ValueError as error:
        raise pa.ArrowInvalid(str(error)) from None
    return data_type.wrap_array(values.cast(data_type.storage_type))


def _format_uuid(value: bytes) -> str:
    digits = value.hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"
