"""Name rows by id, or else by line number, which is prefixed with the file if there are several."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from knn_cli.io import arrow
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.utils.arrays import Array


def build_row_names(dataset: Dataset) -> Any:
    """Return an Arrow array of names: int64 if all are plain line numbers, or else strings."""
    names: Any = arrow.from_numpy(dataset.line_numbers.astype(np.int64))
    if len(dataset.sources) > 1 or not dataset.line_numbers.all():
        file_names = _get_file_names(dataset)
        locations = pc.binary_join_element_wise(file_names, arrow.to_text(names), arrow.from_strings([":"])[0])
        is_whole_file = arrow.from_numpy(dataset.line_numbers == 0)
        names = pc.if_else(is_whole_file, file_names, locations)
    if dataset.ids is None:
        return names
    is_id_blank = arrow.from_numpy(arrow.get_blank_mask(dataset.ids))
    return pc.if_else(is_id_blank, arrow.to_text(names), dataset.ids)


def _get_file_names(dataset: Dataset) -> arrow.StringArray:
    # A directory may have one source per training row, so a small subset must not convert them all.
    if len(dataset) < len(dataset.sources):
        return arrow.from_strings([dataset.sources[index] for index in dataset.source_indices])
    return arrow.take_rows(arrow.from_strings(dataset.sources), dataset.source_indices)


def format_row_names(dataset: Dataset, row_indices: Array | slice = slice(None)) -> list[str]:
    names = build_row_names(dataset.without_features().take(row_indices))
    return [str(name) for name in names.to_pylist()]


def serialize_origin(dataset: Dataset, row_index: int) -> dict[str, Any]:
    source, line_number = dataset.get_origin(row_index)
    origin = {"source": source, "line": line_number}
    if dataset.ids is None:
        return origin
    return {"id": dataset.ids[int(row_index)].as_py() or None, **origin}


def get_origin_heading(dataset: Dataset) -> str:
    if dataset.ids is not None:
        return "id"
    return "line" if dataset.line_numbers.any() else "file"
