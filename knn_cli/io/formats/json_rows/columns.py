"""Convert decoded JSON values to Arrow columns. A column of mixed types becomes text, and is parsed as in a CSV."""

import json
import math
from contextlib import suppress
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from knn_cli.io import arrow


def infer_arrow_type(values: list[Any]) -> pa.DataType | None:
    """Return the Arrow type that holds all the values without conversion, or None if there is none."""
    value_types = set(map(type, values)) - {NoneType}
    if value_types == {list}:
        item_types = set(map(type, chain.from_iterable(filter(None, values)))) - {NoneType}
        is_numeric = bool(item_types) and item_types <= {int, float}
        return pa.list_(pa.float64()) if is_numeric else None
    if value_types <= {str}:
        return pa.string()
    if value_types <= {int, float}:
        return pa.float64()
    return pa.bool_() if value_types == {bool} else None


def build_column(values: list[Any]) -> pa.Array:
    """Return an Arrow array of float64, of lists of float64 with null for an empty one, or of strings."""
    arrow_type = infer_arrow_type(values)
    if arrow_type == pa.string():
        return arrow.from_strings([value or "" for value in values])
    with suppress(OverflowError):  # As text, such a number causes the same error as in a CSV.
        if arrow_type == pa.float64():
            numbers = np.array(values, float)
            if not has_inexact_integers(numbers):
                return arrow.from_numpy(numbers)
        elif arrow_type == pa.list_(pa.float64()):
            return _build_list_column(values)
    return arrow.from_strings(list(map(format_value, values)))


def has_inexact_integers(numbers: np.ndarray) -> bool:
    """Return True if a value is so large that float64 may have rounded the integer in the file."""
    return bool((np.abs(numbers) >= arrow.MAX_EXACT_INTEGER).any())


def _build_list_column(values: list[Any]) -> pa.Array:
    items = np.array(list(chain.from_iterable(filter(None, values))), float)
    offsets = np.cumsum([0, *(len(value or ()) for value in values)])
    null_mask = arrow.from_numpy(np.array([not value for value in values]))
    return pa.LargeListArray.from_arrays(arrow.from_numpy(offsets), arrow.from_numpy(items), mask=null_mask)


def format_value(value: Any) -> str:
    """Return the cell's text. NaN is empty and an integral float has no `.0`, as in a numeric column."""
    if isinstance(value, list | dict):
        try:
            return json.dumps(value, ensure_ascii=False)
        except RecursionError:
            return "[...]"
    if isinstance(value, float):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None else str(value)
