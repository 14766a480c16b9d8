"""Encode a `Table` as a `Dataset` with a schema. Training rows, test rows and queries all use `encode_table`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from knn_cli.io import arrow
from knn_cli.io.arrow_conversion import convert_durations_to_ticks
from knn_cli.io.table import InvalidRows, Table
from knn_cli.loading.diagnostics import describe_missing_cells, describe_unlabelled_rows
from knn_cli.loading.invalid_rows import merge_invalid_rows
from knn_cli.messages import Hint, Message, Option
from knn_cli.preprocessing.dataset import Dataset, create_numeric_dataset
from knn_cli.schema.columns.cells import TableCells
from knn_cli.schema.columns.selectors import get_column
from knn_cli.schema.features.base import MISSING_CODE, UNSEEN_CODE, Feature, StorageType, are_all_valid
from knn_cli.schema.features.category import CategoryFeature
from knn_cli.schema.features.context import FeatureOptions, TransformContext
from knn_cli.schema.schema import Schema
from knn_cli.schema.summaries import MIN_PARALLEL_ROW_COUNT
from knn_cli.utils.arrays import Array, iterate_slices
from knn_cli.utils.parallel import ExecutionContext

CELLS_PER_TASK = 1 << 22


@dataclass(frozen=True)
class EncodedTable:
    dataset: Dataset  # without the invalid and the unlabelled rows
    valid_mask: Array  # shape (table_row_count,)
    invalid_rows: InvalidRows | None
    unlabelled_line_numbers: Array  # of the valid rows that were skipped for having no label
    unlabelled_indices: Array  # the same rows, as indices into the table
    missing_counts: dict[str, int]  # by feature name
    warnings: dict[tuple[str, str], Message]  # by category and feature name
    location_samples: Mapping[str, Array] = field(default_factory=dict)  # of training rows; see `sentinels.py`

    @property
    def row_count(self) -> int:
        """The number of encoded rows, which is known even if they stay on a cluster's worker."""
        return int(self.valid_mask.sum()) - len(self.unlabelled_line_numbers)

    @property
    def keep_mask(self) -> Array:
        """True for each table row that is in `dataset`; shape (table_row_count,)."""
        keep_mask = self.valid_mask.copy()
        keep_mask[self.unlabelled_indices] = False
        return keep_mask


def create_transform_context(
    table: Table,
    schema: Schema,
    column_map: Mapping[int, int],
    decimal_mark: str | None = None,
    feature_options: FeatureOptions | None = None,
    inferred_formats: dict[str, str] | None = None,
) -> TransformContext:
    """Return the context for encoding `table`. Encoding updates `inferred_formats`, which batches may share."""
    if schema.durations_in_ticks:
        table = convert_durations_to_ticks(table)
    number_columns = [
        index for feature in schema.features if feature.has_numeric_cells for index in feature.column_indices
    ]
    return TransformContext(
        table,
        schema.column_names,
        column_map,
        TableCells(table, schema.missing_markers, column_map),
        number_columns,
        decimal=decimal_mark,
        feature_options=feature_options or {},
        inferred_formats={} if inferred_formats is None else inferred_formats,
    )


def encode_table(
    transform_context: TransformContext, schema: Schema, needs_label: bool, context: ExecutionContext
) -> EncodedTable:
    """Return the encoded rows. The label, group, time and passthrough cells are read only with `needs_label`."""
    table = transform_context.table
    dataset = _create_featureless_dataset(transform_context, schema, needs_label)
    dataset = _add_feature_values(dataset, transform_context, schema, context)
    if needs_label and schema.group and schema.group.column_indices[0] in transform_context.column_map:
        dataset = replace(dataset, groups=_encode_groups(transform_context, schema.group))
    if needs_label and schema.time:
        dataset = replace(dataset, times=_encode_times(dataset, transform_context, schema, schema.time))

    valid_mask = transform_context.row_errors.valid_mask
    unlabelled_mask = is_label_missing(dataset) & valid_mask
    keep_mask = valid_mask & ~unlabelled_mask
    if not keep_mask.all():
        dataset = dataset.take(keep_mask)
        _recount_warnings(transform_context, schema, dataset, np.flatnonzero(keep_mask))
    counts = transform_context.missing_counts
    return EncodedTable(
        dataset,
        valid_mask,
        invalid_rows=merge_invalid_rows([table.invalid_rows, transform_context.row_errors.invalid_rows]),
        unlabelled_line_numbers=table.line_numbers[unlabelled_mask],
        unlabelled_indices=np.flatnonzero(unlabelled_mask),
        missing_counts={feature.name: counts[feature.name] for feature in schema.features if feature.name in counts},
        warnings=_sort_warnings(transform_context.warnings, schema),
    )


def is_label_missing(dataset: Dataset) -> Array:
    """Return a boolean mask of shape (row_count,)."""
    return np.isnan(dataset.target) if dataset.target.dtype.kind == "f" else dataset.target == MISSING_CODE


def describe_missing_values(source: str, encoded_tables: Sequence[EncodedTable]) -> list[Message]:
    """Return the warnings on the unlabelled rows and the missing cells of all `encoded_tables`."""
    missing_counts = sum((Counter(table.missing_counts) for table in encoded_tables), Counter[str]())
    line_numbers = np.concatenate([table.unlabelled_line_numbers for table in encoded_tables])
    return describe_unlabelled_rows(source, line_numbers) + describe_missing_cells(source, missing_counts)


def _create_featureless_dataset(transform_context: TransformContext, schema: Schema, needs_label: bool) -> Dataset:
    """Return a dataset with each row's label, origin, id and passthrough cells."""
    table = transform_context.table
    column_map = transform_context.column_map
    target = _encode_labels(transform_context, schema.label) if needs_label and schema.label else None
    ids = None
    if schema.id_column is not None and schema.id_column in column_map:
        ids = pc.utf8_trim_whitespace(_get_texts(transform_context, schema.id_column))
    passthrough_columns = [index for index in schema.passthrough_columns if needs_label and index in column_map]
    return replace(
        create_numeric_dataset(np.empty((len(table), 0)), target),
        line_numbers=table.line_numbers,
        source_indices=np.arange(len(table)) if table.files else np.zeros(len(table), np.int32),
        sources=table.files or (table.source,),
        ids=ids,
        passthrough_cells={index: _get_texts(transform_context, index) for index in passthrough_columns},
    )


def _get_texts(transform_context: TransformContext, column_index: int) -> arrow.StringArray:
    cells = transform_context.table.get_cells(transform_context.column_map[column_index])
    return arrow.combine_chunks(arrow.to_text(cells))


def _add_feature_values(
    dataset: Dataset, transform_context: TransformContext, schema: Schema, context: ExecutionContext
) -> Dataset:
    matrix = _get_feature_matrix(transform_context, schema, context)
    if matrix is not None:
        return replace(dataset, numbers=matrix)
    if len(dataset) <= MIN_PARALLEL_ROW_COUNT:
        context = context.with_single_thread()
    values = context.map_batched(lambda feature: feature.parse_values(transform_context), schema.features)
    return dataset.with_values(schema, values, context)


def _get_feature_matrix(transform_context: TransformContext, schema: Schema, context: ExecutionContext) -> Array | None:
    """Return the table's matrix, of shape (row_count, feature_count), unless its columns must be parsed one by one."""
    matrix = transform_context.table.matrix
    if matrix is None or not schema.is_plain_numbers:
        return None
    table_indices = [transform_context.column_map[index] for index in transform_context.number_columns]
    if max(table_indices) >= matrix.shape[1]:
        return None
    if table_indices != list(range(matrix.shape[1])):
        matrix = matrix.take(table_indices, axis=1)
    chunks = [matrix[row_slice] for row_slice in iterate_slices(len(matrix), CELLS_PER_TASK // matrix.shape[1])]
    return matrix if all(context.map_batched(are_all_valid, chunks)) else None


def _encode_labels(transform_context: TransformContext, label: Feature) -> Array:
    """Return float64 targets or class codes, of shape (row_count,). A label such as NA raises a `RowError`."""
    if label.storage_type is StorageType.NUMBERS:
        return label.parse_values(transform_context).astype(np.float64)
    column_index = label.column_indices[0]
    values, codes = transform_context.cells[column_index].dictionary_encoding
    ambiguous_codes = np.flatnonzero(values.is_in(values.missing_markers.possible_class_markers))
    if len(ambiguous_codes):
        marker = values.get_text(ambiguous_codes[0])
        columns = [get_column(transform_context.column_names, column_index)]
        keep_option = Option("not-missing", marker, columns)
        skip_option = Option("missing", marker, columns)
        hint = Hint(t" If it is a class, give {keep_option}; if not, {skip_option} skips such rows.")
        row_index = int(np.argmax(codes == ambiguous_codes[0]))
        raise transform_context.create_error(column_index, row_index, t"which may mean missing.{hint}")
    return label.parse_values(transform_context)


def _encode_groups(transform_context: TransformContext, group: CategoryFeature) -> Array:
    """Return each row's group code. Unseen groups get distinct codes above those of the training groups."""
    cells = transform_context.cells[group.column_indices[0]]
    group_codes = group.encode_cells(cells)[0]
    _, cell_codes = cells.dictionary_encoding
    return np.where(group_codes == UNSEEN_CODE, len(group.categories) + cell_codes, group_codes)


def _encode_times(dataset: Dataset, transform_context: TransformContext, schema: Schema, time: Feature) -> Array:
    """Return float64 of shape (row_count,). An ignored column is NaN if the table lacks it, or it is not --time."""
    if schema.is_time_a_feature:
        values = dataset.get_values(schema, time)
    elif schema.is_temporal and schema.time_column in transform_context.column_map:
        values = time.parse_values(transform_context)
    else:
        values = np.full(len(dataset), np.nan)
    return np.asarray(values, np.float64)


def _recount_warnings(
    transform_context: TransformContext, schema: Schema, dataset: Dataset, row_indices: Array
) -> None:
    """Recompute the missing counts and unseen-category warnings for `dataset`, which has only these table rows."""
    missing_counts = transform_context.missing_counts
    unseen_features = []
    for feature in schema.features:
        if missing_counts.get(feature.name):
            missing_counts[feature.name] = _count_missing(feature, dataset.get_values(schema, feature))
        warning_key = ("unseen", feature.name)
        if feature.storage_type is StorageType.CODES and warning_key in transform_context.warnings:
            del transform_context.warnings[warning_key]
            unseen_features.append(feature)
    if unseen_features:
        table = transform_context.table.take_rows(row_indices)
        cells = TableCells(table, schema.missing_markers, transform_context.column_map)
        subset_context = replace(transform_context, table=table, cells=cells, missing_counts={})
        for feature in unseen_features:
            feature.parse_values(subset_context)  # It shares `transform_context.warnings`.


def _count_missing(feature: Feature, values: Any) -> int:
    if feature.storage_type is StorageType.SPARSE:
        return int(values.get_missing_mask().sum())
    if feature.storage_type is StorageType.CODES:
        return int(np.count_nonzero(values == MISSING_CODE))
    return int(np.isnan(values).any(axis=tuple(range(1, values.ndim))).sum())


def _sort_warnings(warnings: dict[tuple[str, str], Message], schema: Schema) -> dict[tuple[str, str], Message]:
    """Return the warnings in feature order, after the label's, since threads add them in any order."""
    if not warnings:
        return {}
    feature_indices = {feature.name: index for index, feature in enumerate(schema.features)}
    sorted_keys = sorted(warnings, key=lambda key: feature_indices.get(key[1], -1))
    return {key: warnings[key] for key in sorted_keys}
