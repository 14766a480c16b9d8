"""Join a label file that has an id column to the features by id, whatever the order of its rows."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from knn_cli.errors import DataError, format_count, format_list
from knn_cli.io import arrow
from knn_cli.io.schema_hints import normalize_name
from knn_cli.io.table import Table
from knn_cli.messages import Lines, quote
from knn_cli.schema.identifiers import is_identifier_name
from knn_cli.utils.arrays import Array


class IdColumns(NamedTuple):
    """The index of the id column in each table."""

    in_features: int
    in_labels: int


def read_ids(table: Table, column_index: int) -> list[str]:
    return pc.utf8_trim_whitespace(arrow.to_text(table.get_cells(column_index))).to_pylist()


def list_id_candidates(features: Table, declared_id: int | None) -> list[int]:
    """Return the indices of the columns that `--id` or their own names declare to be ids."""
    if declared_id is not None:
        return [declared_id]
    if features.matrix_column_count:
        return []
    return [index for index, name in enumerate(features.names or ()) if is_identifier_name(name)]


def find_id_columns(features: Table, labels: Table, declared_id: int | None) -> IdColumns | None:
    """Return the id column of each table, or None if they share no ids. `labels` has two columns."""
    if features.matrix_column_count:
        return None
    label_names = labels.names or ()
    is_id_second = label_names and is_identifier_name(label_names[1]) and not is_identifier_name(label_names[0])
    id_index = 1 if is_id_second else 0
    feature_keys = list(map(normalize_name, features.names or ()))
    if label_names and normalize_name(label_names[id_index]) in feature_keys:
        return IdColumns(feature_keys.index(normalize_name(label_names[id_index])), id_index)
    if label_names and not label_names[id_index] and _are_row_numbers(read_ids(labels, id_index)):
        return None  # pandas's default index says nothing about a named id column.
    candidates = list_id_candidates(features, declared_id)
    label_ids = set(read_ids(labels, id_index))
    for column_index in candidates or [0]:
        if set(read_ids(features, column_index)) == label_ids and len(label_ids) == len(features):
            return IdColumns(column_index, id_index)
    named_candidates = [index for index in candidates if not features.names or features.names[index]]
    is_named_id = bool(label_names) and is_identifier_name(label_names[id_index])
    if named_candidates and (is_named_id or not has_row_numbers(labels)):
        return IdColumns(named_candidates[0], id_index)
    return None


def has_row_numbers(labels: Table) -> bool:
    """Return True if the first column is a stored index, or numbers the rows."""
    return labels.index_column_count > 0 or _are_row_numbers(read_ids(labels, 0))


def _are_row_numbers(ids: list[str]) -> bool:
    return any(ids == list(map(str, range(first, first + len(ids)))) for first in (0, 1))


def join_by_id(features: Table, labels: Table, id_columns: IdColumns) -> Array:
    """Return the index of each feature row's label row, or raise a `DataError` if the ids do not pair up."""
    feature_ids = read_ids(features, id_columns.in_features)
    label_ids = read_ids(labels, id_columns.in_labels)
    is_frame_index = labels.names is not None and not labels.names[id_columns.in_labels]
    if is_frame_index and feature_ids == label_ids:  # Concatenated frames repeat their index values.
        return np.arange(len(labels))
    _reject_duplicate_ids(labels, label_ids)
    _reject_duplicate_ids(features, feature_ids)
    label_indices = {row_id: index for index, row_id in enumerate(label_ids)}
    known_ids = set(feature_ids)
    absent_ids = [row_id for row_id in feature_ids if row_id not in label_indices]
    unknown_ids = [row_id for row_id in label_ids if row_id not in known_ids]
    problems = []
    if absent_ids:
        problems.append(f"has no label for {_describe_ids(absent_ids, f'of {features.source}')}")
    if len(unknown_ids) > len(features.excluded_lines):  # A malformed row's id cannot be read.
        problems.append(f"has {_describe_ids(unknown_ids, f'that {features.source} lacks')}")
    if problems:
        raise DataError(f"{labels.source} {', and '.join(problems)}. Give one label for each id.")
    return np.array([label_indices[row_id] for row_id in feature_ids], np.intp)


def _describe_ids(ids: list[str], qualifier: str) -> str:
    return f"{format_count(len(ids), 'id')} {qualifier} ({format_list(map(quote, ids), 5)})"


def _reject_duplicate_ids(table: Table, ids: list[str]) -> None:
    duplicate_id = next((row_id for row_id, count in Counter(ids).items() if count > 1), None)
    if duplicate_id is not None:
        first_index = ids.index(duplicate_id)
        problem = t"duplicate id {quote(duplicate_id)}, also on {Lines([table.line_numbers[first_index]])}."
        hint = "Labels are joined by id, so each id must be unique."
        raise table.create_row_error(ids.index(duplicate_id, first_index + 1), t"{problem} {hint}")
