"""Parse the date columns that are not date features, as candidates for the automatic time column."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_cli.errors import DataError
from knn_cli.io import arrow
from knn_cli.loading.automatic_time import DateColumn
from knn_cli.messages import Option
from knn_cli.schema.columns.cells import ColumnCells, TableCells
from knn_cli.schema.columns.profile import ColumnProfile, build_profiles
from knn_cli.schema.columns.summary import merge_summaries, summarise_column
from knn_cli.schema.features.base import Feature, FitContext
from knn_cli.schema.features.context import TransformContext
from knn_cli.schema.features.date import DateFeature
from knn_cli.schema.features.date_detection import is_date_column
from knn_cli.schema.features.date_parsing import ANY_DATE_PATTERN, normalize_spaces
from knn_cli.schema.ignore_reason import IgnoreReason
from knn_cli.schema.plan import ColumnPlan
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array, sample_indices
from knn_cli.utils.parallel import ExecutionContext

PROBE_ROW_COUNT = 200
ISO_TYPES = (pa.timestamp("ns"), pa.timestamp("ns", "UTC"))  # Nanoseconds cannot represent the sentinel years.


def parse_ignored_dates(
    partition_cells: Sequence[TableCells], schema: Schema, plan: ColumnPlan, context: ExecutionContext
) -> list[DateColumn]:
    """Return the date columns that are ignored or have another feature type, with a value for each table row.

    An invalid cell is NaN. A column whose field order is ambiguous is omitted, with a warning.
    """
    ignored_columns = {
        index
        for index, name in enumerate(schema.column_names)
        if schema.ignored_columns.get(name) not in (None, IgnoreReason.EMPTY)
    }
    candidate_columns = (ignored_columns | plan.requested_types.keys()) - set(schema.label_columns)
    date_columns: list[DateColumn] = []
    profiles = {}
    for index in sorted(candidate_columns - set(range(partition_cells[0].table.matrix_column_count))):
        with suppress(DataError):  # An ignored column may have a stored type that has no cells.
            if not any(_may_hold_dates(cells[index]) for cells in partition_cells):
                continue
            seconds = _parse_iso_dates([cells[index] for cells in partition_cells])
            if seconds is not None:
                date_columns.append((DateFeature(plan.names[index], (index,)), seconds))
            elif profile := _build_date_profile(partition_cells, index, plan):
                profiles[index] = profile
    fit_context = FitContext(plan.source, plan.names, profiles, lambda warning: None, plan.options.feature_options)

    for index, profile in profiles.items():
        feature = _fit_date(profile, fit_context, schema)
        if feature is None:
            subject = fit_context.describe_column(index)
            context.warn(t"{subject} has an ambiguous date order. To score the latest rows, give {Option('dates')}.")
            continue
        values = [_parse_dates(feature, cells, plan) for cells in partition_cells]
        date_columns.append((feature, np.concatenate(values)))
    return date_columns


def _parse_iso_dates(columns: Sequence[ColumnCells]) -> Array | None:
    """Return float64 seconds if every cell is missing or in one ISO 8601 form, which Arrow parses far faster."""
    texts = arrow.concatenate_arrays([cells.trimmed_texts for cells in columns])
    row_indices = np.flatnonzero(~np.concatenate([cells.missing_mask for cells in columns]))
    present_texts = arrow.take_rows(texts, row_indices)
    for timestamp_type in ISO_TYPES:
        with suppress(pa.ArrowInvalid):
            pc.cast(present_texts[:PROBE_ROW_COUNT], timestamp_type)  # A failing cast of all cells is slow.
            nanoseconds = arrow.to_numpy(pc.cast(present_texts, timestamp_type).cast(pa.int64()))
            whole_seconds, remainders = np.divmod(nanoseconds, 10**9)
            seconds = np.full(len(texts), np.nan)
            seconds[row_indices] = whole_seconds + remainders / 1e9
            return seconds
    return None


def _build_date_profile(partition_cells: Sequence[TableCells], index: int, plan: ColumnPlan) -> ColumnProfile | None:
    """Return the column's profile, or None if it does not hold dates."""
    summaries = [
        summarise_column(cells[index], cells.table.declared_types.get(index), list_all_values=True)
        for cells in partition_cells
    ]
    profile = build_profiles(plan.names, {index: merge_summaries(summaries)}, ".")[index]
    return profile if is_date_column(profile) else None


def _may_hold_dates(cells: ColumnCells) -> bool:
    """Return False if a sample has values and no date, which avoids summarising a long column of identifiers."""
    if arrow.is_list_array(cells.cells) or cells.is_duration:
        return False
    sample = cells.select_rows(sample_indices(len(cells), PROBE_ROW_COUNT))
    if sample.missing_mask.all():
        return True
    if sample.plain_numbers is not None:
        return sample.may_be_integer_dates
    texts = normalize_spaces(sample.trimmed_texts)
    # ANY_DATE_PATTERN is slow to compile, so a column without digits is rejected first.
    return bool(arrow.match_regex(texts, r"\d").any() and arrow.match_regex(texts, ANY_DATE_PATTERN).any())


def _fit_date(profile: ColumnProfile, fit_context: FitContext, schema: Schema) -> Feature | None:
    """Return the column's feature, or None if neither its cells nor the other date columns determine the order."""
    with suppress(DataError):
        return DateFeature.from_column(profile, fit_context)
    orders = {feature.order for feature in schema.date_features if feature.order}
    if len(orders) != 1:
        return None
    return DateFeature.from_column(profile, replace(fit_context, feature_options={"dates": tuple(orders)}))


def _parse_dates(feature: Feature, cells: TableCells, plan: ColumnPlan) -> Array:
    """Return float64 seconds of shape (table_row_count,). The errors and warnings of the cells are discarded."""
    column_map = {index: index for index in feature.column_indices}
    return feature.parse_values(TransformContext(cells.table, plan.names, column_map, cells, is_training=True))
