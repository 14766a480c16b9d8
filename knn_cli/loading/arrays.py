"""Convert the `X` of the Python API to a `Dataset`.

A numeric array takes a fast path. Any other input is parsed as a file's cells are. A `table` here is the result of
`to_array_or_frame`. Some error messages have the wording that scikit-learn's estimator checks require.
"""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from knn_cli.errors import DataError
from knn_cli.io.arrow_conversion import get_index_columns
from knn_cli.io.number_formats import is_number
from knn_cli.io.options import FileOptions
from knn_cli.io.sparse_cells import MAX_SPARSE_COLUMNS, SparseCells, should_stay_sparse
from knn_cli.loading.missing_markers import apply_missing_markers
from knn_cli.loading.query_checks import QueryChecker
from knn_cli.preprocessing.dataset import Dataset, create_numeric_dataset
from knn_cli.preprocessing.preprocessor import Preprocessor
from knn_cli.preprocessing.statistics import scan_numbers
from knn_cli.schema.columns.selectors import make_column_names
from knn_cli.schema.features.base import MAX_MAGNITUDE
from knn_cli.schema.features.number import NumberFeature
from knn_cli.schema.features.sparse_numbers import SparseNumberFeature
from knn_cli.schema.options import ColumnOptions
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.loading.frames import read_query_frame, read_training_frame

PROBE_ITEM_COUNT = 20


def read_training_array(
    table: Any, column_options: ColumnOptions, file_options: FileOptions, context: ExecutionContext
) -> tuple[Schema, Dataset]:
    """Return the inferred schema, which has no label, and the training rows."""
    if not len(table):
        raise DataError("X has 0 samples, and needs 1 or more.")
    has_options = column_options != ColumnOptions() or file_options != FileOptions()
    if isinstance(table, SparseCells):
        if not has_options and should_stay_sparse(*table.shape, table.matrix.nnz):
            feature = SparseNumberFeature("values", (0,), range(1, table.shape[1] + 1))
            return Schema((feature.name,), has_header=True, features=(feature,)), _create_sparse_dataset(table)
        subject = "A parameter for reading columns" if has_options else "X"
        table = table.to_dense(subject, "Change X itself instead.", ignore_column_limit=True)
    if has_options or not _is_numeric_array(table):
        return read_training_frame(table, column_options, file_options, context)
    names = make_column_names(None, table.shape[1])
    features = tuple(NumberFeature(name, (index,)) for index, name in enumerate(names))
    # The copy prevents later changes to the caller's array from changing the model.
    return Schema(names, has_header=False, features=features), _create_dense_dataset(table, context, copy=True)


def read_query_array(
    X: Any,
    schema: Schema,
    preprocessor: Preprocessor,
    options: tuple[ColumnOptions, FileOptions],
    estimator_name: str,
    context: ExecutionContext,
) -> Dataset:
    """Return the rows of `X`, encoded with `schema`."""
    table = to_array_or_frame(X, may_be_one_column=len(schema.feature_columns) == 1)
    check_column_count(table, schema, estimator_name)
    if schema.sparse_columns:
        sparse_cells = table if isinstance(table, SparseCells) else SparseCells.from_matrix(_to_numeric_array(table))
        _, queries = apply_missing_markers(schema, _create_sparse_dataset(sparse_cells), schema.missing_markers)
        return queries
    if isinstance(table, SparseCells):
        subject = "A model with a feature for each column"
        table = table.to_dense(subject, "Give fewer rows at a time.", ignore_column_limit=True)
    if is_feature_matrix(table, schema):
        queries = _create_dense_dataset(np.ascontiguousarray(table), context)
        QueryChecker(preprocessor, (), context).check_value_ranges(queries)
        return queries
    return read_query_frame(table, schema, preprocessor, options, context)


def check_column_count(table: Any, schema: Schema, estimator_name: str) -> None:
    """Raise a `DataError` unless `table` has all input columns, only the feature columns, or names to match by."""
    column_count = table.shape[1]
    expected_count = get_input_column_count(schema)
    if column_count == expected_count:
        return
    is_matched_by_name = schema.has_header and get_frame_column_names(table)
    if schema.sparse_columns or not (is_matched_by_name or column_count == len(schema.feature_columns)):
        raise DataError(
            f"X has {column_count} features, but {estimator_name} is expecting {expected_count} features as input."
        )


def is_feature_matrix(table: Any, schema: Schema) -> bool:
    """Return True if `table` is an array that holds the feature values without conversion."""
    return _is_numeric_array(table) and table.shape[1] == len(schema.features) and schema.is_plain_numbers


def get_input_column_count(schema: Schema) -> int:
    """Return the number of columns of the training `X`."""
    return len(schema.sparse_columns) if schema.sparse_columns else schema.non_label_column_count


def get_frame_column_names(table: Any) -> tuple[str, ...] | None:
    """Return a data frame's column names, or None for an array or a pandas frame with the default numbering."""
    if not _is_frame(table):
        return None
    names = list(table.schema.names if _is_arrow_table(table) else table.columns)
    if names == list(range(len(names))):
        return None
    return make_column_names(list(map(str, names)), len(names))


def to_array_or_frame(X: Any, may_be_one_column: bool = True) -> Any:
    """Return a data frame as a frame, a sparse matrix as a `SparseCells` copy, and anything else as a 2-D array."""
    if may_be_one_column and _is_one_column(X):
        X = X.to_frame(X.name or "X") if _is_series(X) else np.array(X, object)[:, None]
    if _is_frame(X):
        table = X
    elif _is_scipy_sparse(X) and X.ndim == 2:
        table = _to_sparse_cells(X)
    else:
        table = _to_matrix(X)
    if _is_arrow_table(table):  # An Arrow table converted from pandas has the index among its columns.
        table = table.drop_columns(get_index_columns(table.schema))
    if not table.shape[1]:
        raise DataError(f"X has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required.")
    return table


def _is_one_column(X: Any) -> bool:
    """Return True for a list of texts, or a series of texts or of vectors. A list of numbers could be one row."""
    is_sequence = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.ndim == 1)
    if not (is_sequence or _is_series(X)):
        return False
    items = list(islice(X, PROBE_ITEM_COUNT))
    if any(hasattr(item, "__len__") and not isinstance(item, str) for item in items):
        return _is_series(X)
    return any(isinstance(item, str) and not is_number(item) for item in items)


def _is_frame(X: Any) -> bool:
    return hasattr(X, "shape") and hasattr(X, "columns")


def _is_series(X: Any) -> bool:
    return hasattr(type(X), "to_frame")


def _is_arrow_table(X: Any) -> bool:
    return hasattr(type(X), "column_names")


def _is_scipy_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


def _is_numeric_array(table: Any) -> bool:
    return isinstance(table, np.ndarray) and table.dtype.kind in "iuf"


def _to_sparse_cells(X: Any) -> SparseCells:
    if X.shape[1] > MAX_SPARSE_COLUMNS:
        raise DataError(f"X has {X.shape[1]:,} columns, and the limit is {MAX_SPARSE_COLUMNS:,}.")
    try:
        sparse_cells = SparseCells.from_matrix(X)
    except ValueError as error:
        raise DataError(f"X is not a valid sparse matrix: {error}.") from None
    sparse_cells.matrix.data = _to_matrix(sparse_cells.matrix.data[None])[0]
    return sparse_cells


def _to_numeric_array(table: Any) -> Array:
    try:
        return table if _is_numeric_array(table) else np.asarray(table, np.float64)
    except TypeError, ValueError:
        raise DataError("The model was fitted to sparse numbers, and X holds something other than numbers.") from None


def _to_matrix(X: Any) -> Array:
    """Return `X` as a 2-D array, in which numbers are native integers, float32 or float64."""
    if _is_scipy_sparse(X):
        raise DataError(f"X must be (rows, features), and its shape is {X.shape}. Reshape your data.")
    if hasattr(X, "filled"):  # a masked array
        X = np.where(X.mask, np.nan, X.data.astype(float if X.dtype.kind in "biuf" else object))
    try:
        matrix = np.asarray(X)
    except ValueError:
        raise DataError("The rows of X are not all of one length.") from None
    if matrix.ndim != 2:
        hint = "Reshape your data: for one row, give [row]." if matrix.ndim else f"It is a {type(X).__name__}."
        raise DataError(f"X must be (rows, features), and its shape is {matrix.shape}. {hint}")
    dtype = matrix.dtype
    if dtype.kind == "c":
        raise DataError("Complex data not supported. Give the real and imaginary parts of X as columns of their own.")
    if dtype.kind in "US" and not isinstance(X, np.ndarray):  # NumPy converted any numbers among the texts to text.
        return np.array(X, object)
    if dtype.kind == "T":
        return matrix.astype(object)
    is_supported = dtype in (np.float32, np.float64) if dtype.kind == "f" else dtype.isnative
    if not is_supported and _is_numeric_array(matrix):
        return matrix.astype(np.float64)
    return matrix.view(np.uint8) if dtype.kind == "b" else matrix


def _create_sparse_dataset(sparse_cells: SparseCells) -> Dataset:
    matrix = sparse_cells.matrix
    is_too_large = np.abs(matrix.data, dtype=float) > MAX_MAGNITUDE
    if is_too_large.any():
        row_index = sparse_cells.get_row_indices(is_too_large)[0]
        raise _create_magnitude_error(row_index, matrix.indices[is_too_large][0], matrix.data[is_too_large][0])
    return replace(create_numeric_dataset(np.empty((len(sparse_cells), 0), np.uint8)), sparse=(sparse_cells,))


def _create_dense_dataset(matrix: Array, context: ExecutionContext, copy: bool = False) -> Dataset:
    """Return a dataset of `matrix`, with the statistics from the pass that validates it."""
    statistics = scan_numbers(matrix, context, copy)
    if (np.abs(statistics.observed_extremes) > MAX_MAGNITUDE).any():
        row_index, column_index = np.argwhere(np.abs(matrix, dtype=float) > MAX_MAGNITUDE)[0]
        raise _create_magnitude_error(row_index, column_index, matrix[row_index, column_index])
    return replace(statistics.dataset, statistics=statistics)


def _create_magnitude_error(row_index: int, column_index: int, value: float) -> DataError:
    return DataError(f"X[{row_index}, {column_index}] is {value}. Use NaN for a missing value.")
