"""Column selection and container conversion for the result of `transform`."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from knn_cli.errors import DataError, format_list
from knn_cli.io.schema_hints import find_name_indices
from knn_cli.loading.arrays import get_frame_column_names
from knn_cli.messages import quote
from knn_cli.utils.parallel import ExecutionContext


def select_fitted_columns(
    table: Any, fitted_names: Sequence[str] | None, fitted_count: int, context: ExecutionContext
) -> Any:
    """Return `table` with the columns of `fit`, in their order and under their names."""
    names = get_frame_column_names(table)
    if names is None or fitted_names is None:
        if table.shape[1] != fitted_count:
            # scikit-learn's estimator checks match this wording.
            raise DataError(
                f"X has {table.shape[1]} features, but KNNImputer is expecting {fitted_count} features as input."
            )
        return table
    if names == tuple(fitted_names):
        return table
    matches = dict(zip(fitted_names, find_name_indices(fitted_names, names)))
    absent_names = [quote(name) for name, index in matches.items() if index is None]
    if absent_names:
        raise DataError(
            f"X has no column {format_list(absent_names)}. The columns of fit are {format_list(fitted_names)}."
        )
    indices = [index for index in matches.values() if index is not None]
    extra_names = [quote(names[index]) for index in sorted(set(range(len(names))) - set(indices))]
    if extra_names:
        context.warn(f"X: the result omits {format_list(extra_names)}, which fit did not see.")
    if hasattr(table, "iloc"):
        selected = table.iloc[:, indices]
    elif hasattr(type(table), "column_names"):
        selected = table.select(indices)
    else:
        selected = table[:, indices]
    return rename_columns(selected, fitted_names)


def rename_columns(frame: Any, names: Sequence[str]) -> Any:
    """Return a pandas, Polars or Arrow frame with these column names."""
    if hasattr(frame, "iloc"):
        return frame.set_axis(list(names), axis=1)
    if hasattr(type(frame), "column_names"):
        return frame.rename_columns(list(names))
    return frame.rename(dict(zip(frame.columns, names)))


def convert_to_frame(table: Any, library_name: str, names: Sequence[str]) -> Any:
    """Return an array or frame as a "pandas" or "polars" frame with these column names. A pandas index is kept."""
    library = import_module(library_name)
    if isinstance(table, np.ndarray):
        # As lists, the columns of an object array each get their own dtype.
        columns = table.T.tolist() if table.dtype == object else table.T
        return library.DataFrame(dict(zip(names, columns)))
    if isinstance(table, library.DataFrame):
        frame = table
    elif library_name == "pandas":
        frame = table.to_pandas()
    elif hasattr(table, "iloc"):
        frame = library.from_pandas(table)
    else:
        frame = library.from_arrow(table)
    return rename_columns(frame, names)
