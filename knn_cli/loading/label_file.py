"""Join a separate file of labels to a table of features, by position or by id."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from knn_cli.errors import DataError, format_count
from knn_cli.io import archive, arrow
from knn_cli.io.formats.delimited.dialect import NO_SEPARATOR
from knn_cli.io.number_formats import is_number
from knn_cli.io.options import FileOptions
from knn_cli.io.registry import detect_format
from knn_cli.io.source import Source
from knn_cli.io.table import Cells, Table
from knn_cli.loading.label_ids import find_id_columns, has_row_numbers, join_by_id, list_id_candidates, read_ids
from knn_cli.loading.steps import read_rows
from knn_cli.messages import Message, Option, quote
from knn_cli.schema.identifiers import is_identifier_name
from knn_cli.schema.label import LABEL_NAMES
from knn_cli.utils.arrays import Array

MAX_SINGLETON_FRACTION = 0.25  # With more rows than this in one-row classes, a unique first label is ordinary.
MAX_REPEATED_HEADER_FRACTION = 0.1
MISSING_LABELS = ("?", "NA")


class LabelledTable(NamedTuple):
    table: Table  # with the labels as its last column
    id_column: int | None  # the column by which they were joined, if any


def reject_directory(path: Path, subject: Message) -> None:
    """Raise a `DataError` if `path` is a directory. `subject` names the label file in the message."""
    if archive.is_directory(archive.resolve_single_member(path)):
        raise DataError(t"{subject} goes with one file, and {path} is a directory, whose rows have no defined order.")


def join_labels(table: Table, path: Path, file_options: FileOptions, declared_id: int | None) -> LabelledTable:
    """Return `table` with the labels at `path` appended, replacing any that a matrix came with.

    `declared_id` is the index of the column that `--id` or the model names as the id.
    """
    raw_labels = _read_label_file(path, file_options)
    labels = read_rows(raw_labels, lambda raw_table: _find_header(raw_table, table, declared_id)).data
    id_columns = find_id_columns(table, labels, declared_id) if labels.column_count == 2 else None
    if id_columns:
        label_index = 1 - id_columns.in_labels
        cells = arrow.take_rows(labels.get_cells(label_index), join_by_id(table, labels, id_columns))
    elif labels.column_count == 1 or has_row_numbers(labels):
        label_index = labels.column_count - 1
        cells = _join_by_position(table, labels)
    else:
        raise DataError(
            t"{labels.source} has 2 columns, and {table.source} has no id column to join it by. Name that column with "
            t"{Option('id')}, or give one label a row."
        )
    name = labels.names[label_index] if labels.names else ""
    labelled_table = _append_label_column(table, cells, name or "label")
    labelled_table = replace(labelled_table, warnings=table.warnings + labels.warnings)
    return LabelledTable(labelled_table, id_columns.in_features if id_columns else None)


def _append_label_column(table: Table, cells: Cells, name: str) -> Table:
    feature_count = table.matrix_column_count or table.column_count
    feature_names = (table.names or ())[:feature_count]
    while name in feature_names:
        name = f"given {name}"
    declared_types = {index: dtype for index, dtype in table.declared_types.items() if index < feature_count}
    if isinstance(cells, np.ndarray):
        declared_types[feature_count] = "number"
    return replace(
        table,
        columns=[*table.columns[:feature_count], cells],
        names=(*feature_names, name) if table.names else table.names,
        declared_types=declared_types,
        marked_label_index=feature_count,
    )


def _read_label_file(path: Path, file_options: FileOptions) -> Table:
    source = Source(path, FileOptions(encoding=file_options.encoding))
    file_format = detect_format(source)
    if file_format.is_plain_text:  # A label may hold spaces, and a separator only follows the row's id.
        first_line = source.text.prefix.lstrip().partition(b"\n")[0].decode()
        delimiters = (
            delimiter for delimiter in "\t;," if delimiter in first_line and delimiter != file_options.decimal
        )
        source.options = replace(source.options, sep=next(delimiters, NO_SEPARATOR))
    table = file_format.read_table(source)
    if table.invalid_rows:
        raise table.invalid_rows.first_error
    if table.column_count not in (1, 2):
        raise DataError(
            f"{table.source} has {format_count(table.column_count, 'column')}. Give one label a row, alone or by id."
        )
    return table


def _list_row_lines(features: Table) -> list[Array]:
    """Return each sorted array of line numbers that a label file may cover. An invalid or empty row has a label too."""
    row_lines = features.line_numbers
    if len(features.excluded_lines):
        row_lines = np.union1d(row_lines, features.excluded_lines)
    candidates = [row_lines]
    if len(features.totals_lines):
        candidates.append(np.union1d(row_lines, features.totals_lines))
    if len(features.empty_lines) and not features.invalid_rows:
        candidates.append(features.line_numbers)
    return candidates


def _join_by_position(features: Table, labels: Table) -> Cells:
    """Return a label for each row of `features`, or raise a `DataError` if the counts differ."""
    cells = _get_labels_with_empty_rows(labels)
    candidates = _list_row_lines(features)
    line_numbers = next((candidate for candidate in candidates if len(candidate) == len(cells)), None)
    if line_numbers is None:
        row_count = len(candidates[0])
        hint = ""
        if labels.names and labels.header_is_optional:
            hint = f" Its first line, {quote(labels.names[-1])}, is read as a header."
        elif len(cells) == row_count + 1:
            hint = " If its first line is a heading, name it label."
        counts = _describe_counts(len(cells), row_count, features)
        raise DataError(f"{labels.source} has {counts}. Give one label a row.{hint}")
    if labels.names is None and labels.header_is_optional:
        _reject_possible_header(labels, features)
    if len(cells) == len(features):
        return cells
    return arrow.take_rows(cells, np.searchsorted(line_numbers, features.line_numbers))


def _describe_counts(label_count: int, row_count: int, features: Table) -> str:
    return f"{format_count(label_count, 'label')} for the {format_count(row_count, 'row')} of {features.source}"


def _get_labels_with_empty_rows(labels: Table) -> Cells:
    """Return the label cells, with "" for each empty row: pandas writes a missing label as a pair of quotes."""
    cells = labels.get_cells(labels.column_count - 1)
    if not len(labels.empty_lines):
        return cells
    empty_cells = arrow.from_strings([""] * len(labels.empty_lines))
    order = np.argsort(np.append(labels.line_numbers, labels.empty_lines))
    return arrow.take_rows(arrow.concatenate_arrays([arrow.to_text(cells), empty_cells]), order)


def _starts_with_empty_row(labels: Table) -> bool:
    return len(labels.empty_lines) > 0 and labels.empty_lines.min() < labels.line_numbers[0]


def _find_header(labels: Table, features: Table, declared_id: int | None) -> Table:
    if not labels.may_have_header or len(labels) < 2:
        return labels
    if labels.column_count == 2:
        has_header = _starts_with_id_name(labels, features, declared_id)
    else:
        has_header = _starts_with_label_name(labels, features)
    if not has_header:
        return labels
    empty_lines = labels.empty_lines[labels.empty_lines > labels.line_numbers[0]]
    return replace(labels.take_rows(slice(1, None)), names=tuple(labels.get_first_rows(1)[0]), empty_lines=empty_lines)


def _starts_with_id_name(labels: Table, features: Table, declared_id: int | None) -> bool:
    (first_id, _), (second_id, _) = labels.get_first_rows(2)
    if is_number(first_id):
        return False
    if is_number(second_id) or is_identifier_name(first_id):
        return True
    return not any(first_id in read_ids(features, index) for index in list_id_candidates(features, declared_id) or [0])


def _starts_with_label_name(labels: Table, features: Table) -> bool:
    """Return True if line 1 is a header. If the count fits with it, it must be like `label`, or above numbers."""
    if _starts_with_empty_row(labels):
        return False
    first_text, *later_texts = read_ids(labels, 0)
    other_texts = [text for text in later_texts if text != first_text]
    copy_count = len(later_texts) - len(other_texts)
    label_count = len(other_texts) + len(labels.empty_lines)
    fits_without_header = any(label_count == len(lines) for lines in _list_row_lines(features))
    are_numbers = all(is_number(text) for text in other_texts[:50] if text)
    if is_number(first_text):  # pandas writes the header 0 for an unnamed column.
        return first_text == "0" and not copy_count and not are_numbers and fits_without_header
    is_name = first_text.casefold() in LABEL_NAMES or (are_numbers and first_text not in ("", *MISSING_LABELS))
    if not copy_count:
        return fits_without_header or is_name
    # Concatenated files repeat the header, but so does a class.
    is_rare = copy_count <= MAX_REPEATED_HEADER_FRACTION * label_count and later_texts[0] != first_text
    return fits_without_header and (is_name or is_rare or copy_count == len(features.repeated_header_lines))


def _reject_possible_header(labels: Table, features: Table) -> None:
    """Raise a `DataError` if the count may fit only because a header makes up for an absent label."""
    if labels.column_count > 1 or _starts_with_empty_row(labels):
        return
    texts = read_ids(labels, 0)
    counts = Counter(texts)
    singleton_count = sum(count == 1 for count in counts.values())
    is_unusual = len(counts) > 2 and singleton_count <= MAX_SINGLETON_FRACTION * len(texts)
    if is_unusual and counts[texts[0]] == 1 and not is_number(texts[0]) and texts[0] not in MISSING_LABELS:
        raise DataError(
            f"{labels.source}: the first line, {quote(texts[0])}, occurs nowhere else. If it is a header, there are "
            f"{_describe_counts(len(texts) - 1, len(texts), features)}. "
            "If it is a class, add the header line 'label' above it."
        )
