"""Load the table to impute and its donors."""

from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from knn_cli.analysis.impute.date_fallback import add_ignored_dates
from knn_cli.analysis.impute.fill import DEFAULT_SCALE
from knn_cli.analysis.impute.parsed_table import ParsedTable
from knn_cli.analysis.impute.tables import DatedTrainingSetGetter
from knn_cli.errors import DataError, UsageError
from knn_cli.io.registry import list_partition_files, read_table
from knn_cli.io.stream import get_source_name
from knn_cli.loading.diagnostics import suppress_missing_value_warnings
from knn_cli.loading.label_file import reject_directory
from knn_cli.loading.steps import TableRows
from knn_cli.loading.training import (
    LocalPartitionSet,
    Partition,
    ReadingOptions,
    encode_partitions,
    merge_partition_summaries,
    read_partitions,
)
from knn_cli.messages import Hint, Option
from knn_cli.model.description import find_description
from knn_cli.model.factory import DEFAULT_UNLABELLED_K, RunOptions, is_model_file, open_training_set
from knn_cli.model.feature_weights import apply_feature_weights
from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.dataset import concatenate_datasets
from knn_cli.schema.columns.selectors import get_column
from knn_cli.schema.inference import infer_schema
from knn_cli.schema.plan import LabelRole, create_column_plan
from knn_cli.settings import Settings
from knn_cli.utils.parallel import ExecutionContext


class ImputationInput(NamedTuple):
    training_set: TrainingSet  # the donors
    parsed_tables: list[ParsedTable]  # one per partition
    get_dated_training_set: DatedTrainingSetGetter


def load_imputation_input(path: Path, source: str, model_path: Path | None, options: RunOptions) -> ImputationInput:
    """Return the table at `path`, named `source` in messages, with the donors at `model_path` or else its own rows."""
    if is_model_file(path):
        raise UsageError(f"{source} is a model. Pass the table to fill, and -m {source} to fill it from this model.")
    options = replace(options.without_label(None), context=suppress_missing_value_warnings(options.context))
    if model_path is None:
        if options.labels_path:
            raise UsageError(t"Imputation never uses labels from a separate file. Omit {Option('labels')}.")
        return _read_donor_file(path, source, options)
    if is_model_file(model_path):  # A model stores no ignored column, so it has no dates to fall back on.
        donors = ImputationInput(open_training_set(model_path, options), [], lambda: None)
    else:
        donors = _read_donor_file(model_path, get_source_name(model_path), options)
    reader = options.create_query_reader(donors.training_set)
    hints = reader.matcher.hints
    parsed_tables = []
    for partition_path in list_partition_files(path, options.files, hints):
        partition_source = source if partition_path == path else None
        table = read_table(partition_path, options.files, hints, partition_source, path)
        parsed_tables.append(ParsedTable.from_query_table(table, reader))
    return donors._replace(parsed_tables=parsed_tables)


def _read_donor_file(path: Path, source: str, options: RunOptions) -> ImputationInput:
    read_options = replace(options.with_column_titles(path).read_options, force_dense=True)
    context = options.context
    if read_options.label_path:
        reject_directory(path, Option("labels"))
    with context.track_progress(f"Reading {source}", None):
        partitions = _exclude_implicit_label(read_partitions(path, source, read_options), read_options, context)
        schema, encodings = encode_partitions(LocalPartitionSet(partitions, context), partitions[0].plan, context)
    dataset = concatenate_datasets([encoding.dataset for encoding in encodings])
    settings = replace(Settings(k=min(DEFAULT_UNLABELLED_K, len(dataset))), **options.settings)
    description = find_description(path, schema, options.description_path)
    training_set = TrainingSet.fit(schema, dataset, settings, context, description=description)
    training_set = apply_feature_weights(training_set, options.feature_weights)
    training_set = training_set.with_settings(training_set.settings.with_default_scale(DEFAULT_SCALE))
    parsed_tables = []
    for partition, encoding in zip(partitions, encodings):
        table_rows = TableRows(partition.table_with_totals, partition.table)
        parsed_tables.append(ParsedTable.from_training_rows(table_rows, schema, encoding.dataset))
    get_dated_training_set = cache(lambda: add_ignored_dates(training_set, parsed_tables, read_options.column_options))
    return ImputationInput(training_set, parsed_tables, get_dated_training_set)


def _exclude_implicit_label(
    partitions: list[Partition], read_options: ReadingOptions, context: ExecutionContext
) -> list[Partition]:
    """Return `partitions` with the column that `evaluate` would predict as the label, so that it cannot leak."""
    plan = partitions[0].plan
    if plan.initial_schema.display_label_columns:
        return partitions
    label_index = _find_implicit_label(partitions, read_options, context)
    if label_index is None or label_index in plan.used_columns | plan.selected_columns:
        return partitions
    column = get_column(plan.names, label_index)
    hint = Hint(t" To measure it, give {Option('use', columns=[column])}.")
    context.warn(
        t"{plan.source}: the last column, {column}, looks like the label, so it is neither measured nor filled.{hint}"
    )
    column_options = replace(read_options.column_options, label=f"column:{label_index + 1}")
    return _replace_plan(partitions, replace(read_options, column_options=column_options), "shown")


def _find_implicit_label(
    partitions: list[Partition], read_options: ReadingOptions, context: ExecutionContext
) -> int | None:
    """Return the index of the column that `evaluate` would use as the class label, or None if it would fail."""
    with suppress(DataError):
        partitions = _replace_plan(partitions, read_options, "predicted")
        summaries = merge_partition_summaries([partition.summarise_columns(context) for partition in partitions])
        if label := infer_schema(partitions[0].plan, summaries, ExecutionContext()).label:
            return label.column_indices[0]
    return None


def _replace_plan(partitions: list[Partition], read_options: ReadingOptions, label_role: LabelRole) -> list[Partition]:
    """Return shallow copies of `partitions` with a plan for `read_options`. They share the parsed cells."""
    old_plan = partitions[0].plan
    largest_table = max((partition.table for partition in partitions), key=len)
    table = replace(largest_table, names=old_plan.header)
    plan = create_column_plan(table, read_options.column_options, read_options.file_options, False, label_role)
    plan = replace(plan, source=old_plan.source)
    copies = [copy(partition) for partition in partitions]
    for partition in copies:
        partition.plan = plan
    return copies
