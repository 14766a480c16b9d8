"""Read a test file, or a file to append, with the schema of a fitted model."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from knn_cli.errors import DataError, format_list
from knn_cli.io.registry import list_partition_files, read_table
from knn_cli.io.stream import get_source_name
from knn_cli.io.table import Table
from knn_cli.loading.encoding import EncodedTable, encode_table
from knn_cli.loading.label_file import join_labels, reject_directory
from knn_cli.loading.queries import QueryReader
from knn_cli.loading.steps import read_rows
from knn_cli.loading.two_pass import encode_valid_rows
from knn_cli.messages import Hint, Option, quote
from knn_cli.preprocessing.dataset import Dataset, assign_singleton_groups, concatenate_datasets
from knn_cli.schema.alignment import ColumnMap, ColumnMatcher
from knn_cli.schema.code_columns import warn_of_appended_na_codes
from knn_cli.schema.columns.cells import TableCells
from knn_cli.schema.columns.profile import build_profiles
from knn_cli.schema.columns.summary import summarise_column
from knn_cli.schema.features.base import FitContext
from knn_cli.schema.features.category import CategoryFeature
from knn_cli.schema.ignore_reason import IgnoreReason
from knn_cli.schema.inference import fit_features, infer_feature_type
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext


class MatchedTable(NamedTuple):
    table: Table
    column_map: ColumnMap


def read_additional_file(
    path: Path, reader: QueryReader, extend_features: bool = False, label_path: Path | None = None
) -> tuple[Schema, Dataset]:
    """Return the schema, extended with the file's new classes, and the file's labelled rows.

    With `extend_features`, as for an append, the schema also gains new categories, groups and features.
    """
    context = reader.context
    source = get_source_name(path)
    if label_path:
        reject_directory(path, "A file of labels")
    with context.track_progress(f"Reading {source}", None):
        tables = _read_matched_tables(path, label_path, reader)

        def keep_rows(row_indices: list[Array]) -> None:
            for index, (table, column_map) in enumerate(tables):
                valid_table = replace(table.take_rows(row_indices[index]), invalid_rows=None)
                tables[index] = MatchedTable(valid_table, column_map)

        def run_passes(pass_context: ExecutionContext) -> tuple[Schema, list[EncodedTable]]:
            return _extend_and_encode(tables, reader, extend_features, pass_context)

        skip_bad_rows = reader.file_options.skip_bad_rows
        schema, encoded_tables = encode_valid_rows(run_passes, keep_rows, source, skip_bad_rows, context)

    if len(schema.features) == len(reader.schema.features):
        for encoded_table in encoded_tables:
            reader.checker.check_table(encoded_table)
    if training_label := reader.schema.label:
        new_classes = [quote(name) for name in schema.classes if not training_label.recognises_cell(name)]
        if new_classes:
            context.warn(f"{source}: training never saw the label {format_list(new_classes, 5)}.")
    dataset = concatenate_datasets([encoded_table.dataset for encoded_table in encoded_tables])
    if not len(dataset):
        raise DataError(f"{source}: there are no rows{' with a label' if schema.label else ''}.")
    return schema, assign_singleton_groups(dataset)


def _read_matched_tables(path: Path, label_path: Path | None, reader: QueryReader) -> list[MatchedTable]:
    """Return the data rows of each partition of `path`, and emit their warnings."""
    file_options = reader.file_options
    matcher = replace(reader.matcher, needs_label=label_path is None)
    matched_tables = []
    for partition_path in list_partition_files(path, file_options, matcher.hints):
        table = read_table(partition_path, file_options, matcher.hints, root_directory=path)
        table = read_rows(table, lambda raw_table: matcher.detect_header(raw_table, file_options.header)).data
        matched_table = _join_label_file(table, label_path, reader) if label_path else _match_table(table, matcher)
        for warning in matched_table.table.warnings:
            reader.context.warn(warning)
        matched_tables.append(matched_table)
    return matched_tables


def _match_table(table: Table, matcher: ColumnMatcher) -> MatchedTable:
    if table.is_unlabelled_matrix and matcher.schema.label and table.column_count < len(matcher.schema.column_names):
        hint = Hint(t" Give their file with {Option('labels')}, or {Option('test-labels')} for {Option('test')}.")
        raise DataError(t"{table.source} has no labels.{hint}")
    return MatchedTable(table, matcher.match_columns(table).column_map)


def _join_label_file(table: Table, label_path: Path, reader: QueryReader) -> MatchedTable:
    schema = reader.schema
    if len(schema.label_columns) != 1:
        raise DataError(f"{label_path}: a file of labels needs a model whose label is one column.")
    column_map = reader.matcher.match_columns(table).column_map
    id_column = None if schema.id_column is None else column_map.get(schema.id_column)
    table = join_labels(table, label_path, reader.file_options, id_column).table
    return MatchedTable(table, column_map | {schema.label_columns[0]: table.column_count - 1})


def _extend_and_encode(
    tables: list[MatchedTable], reader: QueryReader, extend_features: bool, context: ExecutionContext
) -> tuple[Schema, list[EncodedTable]]:
    """Return the reader's schema extended with all `tables`, and each table encoded with it."""
    schema = reader.schema
    for table, column_map in tables:
        cells = TableCells(table, schema.missing_markers, column_map)
        fit_context = FitContext(
            source=table.source,
            column_names=schema.column_names,
            profiles={},
            warn=context.warn,
            feature_options=reader.feature_options,
            decimal=reader.file_options.decimal,
        )
        if extend_features:
            schema = _extend_schema(schema, cells, column_map, fit_context)
            schema = _add_filled_columns(schema, cells, column_map, fit_context)
        elif isinstance(schema.label, CategoryFeature):
            schema = replace(schema, label=schema.label.extend_with_cells(cells, fit_context, keep_names=True))
    encoded_tables = []
    for table, column_map in tables:
        # Each file's decimal mark and date order are inferred independently.
        transform_context = replace(reader.create_transform_context(table, schema, column_map), inferred_formats={})
        encoded_tables.append(encode_table(transform_context, schema, needs_label=True, context=context))
    return schema, encoded_tables


def _extend_schema(schema: Schema, cells: TableCells, column_map: ColumnMap, fit_context: FitContext) -> Schema:
    """Return `schema` with the new values in `cells` added to its features, label, group and time."""
    features = tuple(feature.extend_with_cells(cells, fit_context) for feature in schema.features)
    warn_of_appended_na_codes(schema.features, features, fit_context)
    label = schema.label.extend_with_cells(cells, fit_context) if schema.label else None
    group = schema.group
    if group and group.column_indices[0] in column_map:
        group = group.extend_with_cells(cells, fit_context)
    time = schema.time
    if time and schema.time_column in column_map:
        time = time.extend_with_cells(cells, fit_context)
    return replace(schema, features=features, label=label, group=group, time=time)


def _add_filled_columns(schema: Schema, cells: TableCells, column_map: ColumnMap, fit_context: FitContext) -> Schema:
    """Return `schema` with a feature for each column that was ignored as empty and now has values."""
    summaries = {
        index: summarise_column(cells[index], cells.table.declared_types.get(column_map[index]), list_all_values=True)
        for index, name in enumerate(schema.column_names)
        if schema.ignored_columns.get(name) is IgnoreReason.EMPTY and index in column_map
    }
    profiles = build_profiles(schema.column_names, summaries, fit_context.decimal)
    fit_context = replace(fit_context, profiles=profiles)
    header = schema.column_names if schema.has_header else None
    inferred_types = {index: infer_feature_type(profile, fit_context, header) for index, profile in profiles.items()}
    new_features = fit_features(inferred_types, fit_context)
    filled_names = {schema.column_names[index] for feature in new_features for index in feature.column_indices}
    features = sorted((*schema.features, *new_features), key=lambda feature: min(feature.column_indices))
    ignored_columns = {name: reason for name, reason in schema.ignored_columns.items() if name not in filled_names}
    return replace(schema, features=tuple(features), ignored_columns=ignored_columns)
