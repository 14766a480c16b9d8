"""Impute by the date columns that inference ignored, for rows that share no other feature with any donor.

A time series with one measured column is the typical case.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from knn_cli.analysis.impute.fill import DatasetImputer, Imputation, replace_sparse_rows
from knn_cli.analysis.impute.parsed_table import ParsedTable
from knn_cli.messages import Option
from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.dataset import Dataset, concatenate_datasets
from knn_cli.preprocessing.preprocessor import Preprocessor
from knn_cli.schema.columns.profile import build_profiles
from knn_cli.schema.columns.selectors import find_columns
from knn_cli.schema.columns.summary import ColumnSummary, merge_summaries, summarise_column
from knn_cli.schema.features.base import Feature, FitContext
from knn_cli.schema.features.date import DateFeature
from knn_cli.schema.options import ColumnOptions
from knn_cli.schema.schema import Schema
from knn_cli.settings import ANGULAR_METRICS
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext


def add_ignored_dates(
    training_set: TrainingSet, parsed_tables: Sequence[ParsedTable], options: ColumnOptions
) -> TrainingSet | None:
    """Return `training_set` with the ignored dates as its last features, or None if there are none.

    `parsed_tables` hold the rows of `training_set`.
    """
    date_features = _find_ignored_dates(training_set.schema, parsed_tables, options)
    if not date_features:
        return None
    schema = replace(training_set.schema, features=(*training_set.schema.features, *date_features))
    dataset = concatenate_datasets([_append_dates(table, date_features, slice(None)) for table in parsed_tables])
    return TrainingSet(dataset, schema, Preprocessor.fit(schema, dataset), training_set.settings)


def refill_by_date(
    imputation: Imputation,
    parsed_table: ParsedTable,
    training_set: TrainingSet,
    dated_training_set: TrainingSet,
    context: ExecutionContext,
) -> Imputation:
    """Return `imputation` with the rows that got a column mean imputed again from `dated_training_set`.

    The settings and feature weights are those of `training_set`.
    """
    feature_count = imputation.is_column_mean.shape[1]
    date_features = dated_training_set.schema.features[feature_count:]
    settings = replace(training_set.settings, scale=training_set.settings.effective_scale)
    if settings.metric in ANGULAR_METRICS:  # An angle needs more than one axis.
        settings = replace(settings, metric="euclidean")
    weights = np.append(training_set.preprocessor.weights, np.ones(len(date_features)))
    imputer = DatasetImputer(dated_training_set.with_settings(settings).with_weights(weights))
    row_indices = np.flatnonzero(imputation.is_column_mean.any(axis=1))
    refilled = imputer.impute_rows(_append_dates(parsed_table, date_features, row_indices), context)

    dataset = imputation.dataset
    numbers = dataset.numbers.copy()
    numbers[row_indices] = refilled.dataset.numbers[:, : -len(date_features)]
    categories = dataset.categories.copy()
    categories[row_indices] = refilled.dataset.categories
    sparse = tuple(
        replace_sparse_rows(values, row_indices, new_values)
        for values, new_values in zip(dataset.sparse, refilled.dataset.sparse)
    )
    is_column_mean = imputation.is_column_mean.copy()
    is_column_mean[row_indices] = refilled.is_column_mean[:, :feature_count]
    return Imputation(replace(dataset, numbers=numbers, categories=categories, sparse=sparse), is_column_mean)


def _find_ignored_dates(schema: Schema, parsed_tables: Sequence[ParsedTable], options: ColumnOptions) -> list[Feature]:
    """Return a feature for each date column that has no role in `schema` and that the user did not ignore."""
    excluded_indices = {*schema.feature_columns, *schema.label_columns, schema.id_column}
    excluded_indices.update(find_columns(options.ignore, schema.column_names, Option("ignore")))
    if schema.group:
        excluded_indices.update(schema.group.column_indices)
    summaries = {
        column_index: _summarize_across_tables(parsed_tables, column_index)
        for column_index in range(len(schema.column_names))
        if column_index not in excluded_indices
    }
    profiles = {
        column_index: replace(profile, is_forced=True)
        for column_index, profile in build_profiles(schema.column_names, summaries, ".").items()
    }
    source = parsed_tables[0].table.source
    fit_context = FitContext(source, schema.column_names, profiles, ExecutionContext().warn, options.feature_options)
    return [
        DateFeature.from_column(profile, fit_context)
        for profile in profiles.values()
        if DateFeature.accepts_column(profile, fit_context)
    ]


def _summarize_across_tables(parsed_tables: Sequence[ParsedTable], column_index: int) -> ColumnSummary:
    summaries = []
    for parsed_table in parsed_tables:
        transform_context = parsed_table.transform_context
        declared_type = transform_context.table.declared_types.get(column_index)
        summaries.append(summarise_column(transform_context.cells[column_index], declared_type, False))
    return merge_summaries(summaries)


def _append_dates(parsed_table: ParsedTable, date_features: Sequence[Feature], row_indices: Array | slice) -> Dataset:
    """Return the selected rows with one more numeric axis per date. An invalid cell or an absent column is NaN."""
    dataset = parsed_table.dataset.take(row_indices)
    transform_context = replace(parsed_table.transform_context, missing_counts={}, warnings={})
    table_indices = np.searchsorted(transform_context.table.line_numbers, dataset.line_numbers)
    timestamp_columns = []
    for feature in date_features:
        if feature.column_indices[0] in transform_context.column_map:
            timestamp_columns.append(feature.parse_values(transform_context)[table_indices])
        else:
            timestamp_columns.append(feature.create_missing_values(len(dataset)))
    return replace(dataset, numbers=np.column_stack([dataset.numbers.astype(np.float64), *timestamp_columns]))
