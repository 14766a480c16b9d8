"""Validate and encode the per-row arguments: y, groups and sample_weight."""

import warnings
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

import numpy as np
lazy import pyarrow as pa

from knn_cli.errors import DataError
from knn_cli.estimators import sklearn_compat
from knn_cli.schema.columns.selectors import make_column_names
from knn_cli.schema.columns.vocabulary import Vocabulary
from knn_cli.schema.features.base import MAX_MAGNITUDE, Feature
from knn_cli.schema.features.category import CategoryFeature
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array, sample_indices
from knn_cli.utils.parallel import ExecutionContext

# scikit-learn's estimator checks match the wording of some errors here.


def add_label(schema: Schema, label: Feature, name: object) -> Schema:
    """Return `schema` with the label as its last column, where a file of the same table would have it."""
    label_index = len(schema.column_names)
    label_name = name if isinstance(name, str) and name else "label"
    header = (*schema.column_names, label_name) if schema.has_header else None
    names = make_column_names(header, label_index + 1)
    return replace(schema, column_names=names, label=replace(label, name=names[-1], column_indices=(label_index,)))


def to_vector(y: Any, name: str = "y", warn_if_column_vector: bool = False) -> Array:
    """Return y as a 1-d array, or raise DataError if it is complex, masked or of another shape."""
    values = np.asarray(y)
    if values.dtype.kind == "U" and isinstance(y, list | tuple) and (values == "nan").any():
        values = np.array(y, object)  # NumPy converts a NaN among strings to "nan".
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
        if warn_if_column_vector:
            warnings.warn(sklearn_compat.create_column_vector_warning(), stacklevel=4)
    if values.ndim != 1:
        problem = "it is None" if y is None else f"its shape is {values.shape}"
        raise DataError(f"{name} should be a 1d array, with one value for each row, and {problem}.")
    if values.dtype.kind == "c":
        raise DataError(f"Complex data not supported, and {name} is complex.")
    # np.asarray exposes the data under a mask, and under the nulls of an Arrow dictionary.
    mask = getattr(y, "mask", None)
    null_count = getattr(y, "null_count", None)
    if (isinstance(mask, np.ndarray) and mask.any()) or (isinstance(null_count, int) and null_count):
        raise DataError(f"{name} has missing values. Remove those rows.")
    return values


def to_row_vector(values: Any, row_count: int, name: str = "y") -> Array:
    vector = to_vector(values, name)
    if len(vector) != row_count or not row_count:
        raise DataError(f"X has {row_count:,} rows, and {name} has {len(vector):,}.")
    return vector


def validate_sample_weight(sample_weight: Any, row_count: int) -> Array | None:
    """Return float64 weights of shape (row_count,), scaled to a maximum of 1."""
    if sample_weight is None:
        return None
    weights = to_row_vector(sample_weight, row_count, "sample_weight")
    if weights.dtype.kind not in "biuf" or not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise DataError("sample_weight must hold finite numbers, 0 or more, and not only zeros.")
    return weights / np.float64(weights.max())


def warn_if_misaligned(X: Any, context: ExecutionContext, **arguments: Any) -> None:
    """Warn of each pandas argument whose index has the keys of X's index in another order."""
    for name, values in arguments.items():
        if not (hasattr(X, "iloc") and hasattr(values, "iloc")) or X.index.equals(values.index):
            continue
        if len(X) == len(values) and set(X.index) == set(values.index):
            context.warn(
                f"X and {name} have the same index keys in different orders, and rows are paired by position. "
                f"To pair them by index, pass {name}.loc[X.index]."
            )


def _convert_to_seconds(times: Array) -> Array:
    """Return timedelta64 values, or datetime64 values since 1970, as float64 seconds. NaT becomes NaN."""
    durations = times - np.datetime64(0, "s") if times.dtype.kind == "M" else times
    second = np.timedelta64(1, "s")
    # Whole seconds are split off first, so that the rounding is the same in every storage unit.
    with np.errstate(invalid="ignore"):
        whole_seconds, remainder = np.divmod(durations, second)
    return whole_seconds + remainder / second


def format_labels(labels: Array) -> list[str]:
    """Return each label's class name. That of a datetime or timedelta does not depend on its storage unit."""
    if labels.dtype.kind == "M":
        return np.datetime_as_string(labels, unit="auto").tolist()
    if labels.dtype.kind == "m":
        return [np.format_float_positional(seconds, trim="-") for seconds in _convert_to_seconds(labels)]
    return labels.astype(str).tolist()


def encode_numeric_target(y: Array) -> Array:
    """Return the target as float64, with dates and durations in seconds."""
    try:
        if y.dtype == object and len(y) and isinstance(y[0], date | timedelta):
            y = pa.array(y, from_pandas=True).to_numpy(zero_copy_only=False)
        values = _convert_to_seconds(y) if y.dtype.kind in "mM" else y.astype(np.float64)
    except TypeError, ValueError:
        raise DataError("y must hold numbers. To predict classes, use KNNClassifier.") from None
    invalid_indices = np.flatnonzero(~(np.abs(values) <= MAX_MAGNITUDE))
    if len(invalid_indices):
        raise DataError(f"y[{invalid_indices[0]}] is {y[invalid_indices[0]]}. Remove the rows that have no value.")
    return values


def encode_class_target(y: Array) -> tuple[Feature, Array, str]:
    """Return the label feature, int32 class codes of shape (row_count,), and the dtype of predicted labels."""
    labels, codes = factorize_labels(y)
    _reject_continuous(labels)
    names = format_labels(labels)
    vocabulary = Vocabulary(dict(zip(names, np.bincount(codes, minlength=len(names)).tolist())), "keep")
    target = np.array(vocabulary.get_codes(names), np.int32).take(codes)
    label_type = labels.dtype.str
    if y.dtype.kind == "T":
        label_type = "T"
    elif y.dtype == object and labels.dtype.kind == "U":
        label_type = "object"
    return CategoryFeature("", (), vocabulary), target, label_type


def get_class_codes(y: Array, label: Feature) -> Array:
    """Return each label's class code, or -1 for a label that is not in the training data."""
    labels, codes = factorize_labels(y)
    assert isinstance(label, CategoryFeature)
    lookups = [label.vocabulary.find_code(name) for name in format_labels(labels)]
    class_codes = np.array([-1 if code is None else code for code in lookups])
    _reject_continuous(labels[class_codes < 0])
    return class_codes[codes]


def _reject_continuous(labels: Array) -> None:
    if labels.dtype.kind != "f":
        return
    non_integers = labels[~np.isfinite(labels) | (labels != np.floor(labels))]
    if len(non_integers):
        raise DataError(
            f"y is continuous: it holds {non_integers[0]}. To predict a number, use KNNRegressor; "
            "if these are classes, pass them as text."
        )


def factorize_labels(y: Array, name: str = "y") -> tuple[Array, Array]:
    """Return the distinct labels, and each row's index among them."""
    if y.dtype.kind in "OT":
        items = y.tolist()
        codes_by_item = {item: code for code, item in enumerate(dict.fromkeys(items))}
        has_mixed_types = len({isinstance(item, str) for item in codes_by_item}) > 1
        labels = np.array(list(codes_by_item), object if has_mixed_types else None)
        if labels.dtype == object:
            raise DataError(f"{name} must hold all text or all numbers, with no missing values.")
        codes = np.fromiter(map(codes_by_item.__getitem__, items), np.intp, len(items))
    elif y.dtype.kind in "iu" and len(y) and 0 <= y.min() <= y.max() < 1 << 16:
        is_present = np.bincount(y.astype(np.intp, copy=False)) > 0
        labels = np.flatnonzero(is_present).astype(y.dtype)
        codes = y if is_present.all() else (np.cumsum(is_present) - 1).take(y)
    else:
        # Sorting a sample and looking the rest up is much faster than sorting them all.
        labels = np.unique(y[sample_indices(len(y), 2000)])
        codes = np.minimum(np.searchsorted(labels, y), len(labels) - 1)
        if (labels[codes] != y).any():
            labels, codes = np.unique(y, return_inverse=True)
    if (labels != labels).any():
        raise DataError(f"{name} has missing values. Remove those rows.")
    return labels, codes.astype(np.intp, copy=False)
