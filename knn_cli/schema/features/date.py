"""Dates, timestamps and times of day. The difference between two values is the elapsed time."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc

from knn_cli.errors import DataError, UsageError
from knn_cli.io import arrow
from knn_cli.io.number_formats import OTHER_SPACE
from knn_cli.messages import Column, Hint, Message, Option, quote
from knn_cli.schema.columns.cells import ColumnCells, TableCells
from knn_cli.schema.columns.formatting import ColumnFormat, format_values, round_half_away_from_zero
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.features.base import Feature, FeatureOption, FitContext
from knn_cli.schema.features.context import FeatureOptions, TransformContext
from knn_cli.schema.features.date_detection import is_date_column, is_time_of_day_column
from knn_cli.schema.features.date_order import OrderCandidates, find_order_candidates
from knn_cli.schema.features.date_parsing import (
    ANY_DATE_PATTERN,
    EPOCH_DATE_PREFIX,
    FIELD_ORDERS,
    POSIX_YEAR_RANGE,
    SECONDS_PER_DAY,
    DateParts,
    YearRange,
    parse_date_parts,
)
from knn_cli.schema.features.date_zones import AMBIGUOUS_OFFSETS, get_utc_offsets
from knn_cli.utils.arrays import Array, mask_with_nan
lazy from knn_cli.schema.features.date_formatting import create_date_formatter

ORDER_DESCRIPTIONS = frozendict(dmy="day first", mdy="month first", ymd="year first")
YEAR_FIRST_HINT = Hint(t" To override, give {Option('dates')}.")
YEAR_FIRST_WARNING = t"read the year first, since the dates then span far less time.{YEAR_FIRST_HINT}"
MIN_IDENTIFIER_DISTINCT_FRACTION = 0.9  # Dates that are nearly all distinct usually only identify the rows.


@dataclass(frozen=True)
class DateFeature(Feature):
    """Values are float64 seconds since 1970-01-01 UTC, and are NaN where missing."""

    type_name = "date"
    report_heading = "Dates"
    option = FeatureOption("dates", "ORDER", "dmy, mdy or ymd: the order of the fields in 01/02/21.")

    order: str | None = None  # one of `FIELD_ORDERS`, if the training data had dates like 01/02/2021
    is_time_of_day: bool = False  # The cells have no date, and are stored as times on 1970-01-01.
    # The years of the training rows. None for a model of format 2, which has POSIX centuries and no sentinels.
    year_range: YearRange | None = None

    @classmethod
    def find_option_columns(cls, option_values: Sequence[str], column_names: Sequence[str]) -> list[int]:
        """Validate --dates, which selects no columns."""
        if len(set(option_values)) > 1 or option_values[0].lower() not in FIELD_ORDERS:
            raise UsageError(t"{Option('dates')} takes dmy, mdy or ymd, not {quote(','.join(option_values))}.")
        return []

    @classmethod
    def convert_parameter(cls, value: Any, find_index: Callable[[Any], int]) -> tuple[str, ...]:
        return (str(value),)

    @classmethod
    def accepts_column(cls, profile: ColumnProfile, fit_context: FitContext) -> bool:
        if is_time_of_day_column(profile):
            return True
        if not is_date_column(profile):
            return False
        if profile.is_forced or not profile.has_high_cardinality:
            return True
        return profile.distinct_count < MIN_IDENTIFIER_DISTINCT_FRACTION * profile.non_missing_count

    @classmethod
    def from_column(cls, profile: ColumnProfile, fit_context: FitContext) -> Self:
        column_indices = (profile.column_index,)
        if is_time_of_day_column(profile):
            return cls(profile.name, column_indices, is_time_of_day=True)
        distinct_cells = profile.summary.values
        parts = parse_date_parts(distinct_cells.trimmed_texts)
        order = _infer_order(profile, parts, fit_context)
        year_range = parts.infer_year_range(order, ~distinct_cells.missing_mask)
        return cls(profile.name, column_indices, order, year_range=year_range)

    def extend_with_cells(self, cells: TableCells, fit_context: FitContext) -> Self:
        if self.year_range is None:
            return self
        distinct_cells, _ = cells[self.column_indices[0]].dictionary_encoding
        parts = self._parse_parts(distinct_cells.trimmed_texts)
        order = _get_requested_order(fit_context.feature_options) or self.order
        years = parts.get_years(order, self.year_range)
        is_excluded = np.isnan(years) | parts.is_sentinel | distinct_cells.missing_mask
        if order is None:  # The position of a two-digit year is not known yet.
            is_excluded |= parts.has_short_year & parts.is_day_month_ambiguous
        years = np.append(years[~is_excluded], self.year_range)
        return replace(self, year_range=(int(years.min()), int(years.max())))

    def parse_values(self, transform_context: TransformContext) -> Array:
        distinct_cells, value_indices = transform_context.cells[self.column_indices[0]].dictionary_encoding
        parts = self._parse_parts(distinct_cells.trimmed_texts)
        order = self.order if transform_context.is_training else self._resolve_query_order(transform_context, parts)
        is_missing = distinct_cells.missing_mask | self._find_sentinels(distinct_cells, parts)
        seconds = np.where(is_missing, np.nan, self._to_seconds(parts, order))
        invalid_rows = np.flatnonzero((np.isnan(seconds) & ~is_missing)[value_indices])
        if len(invalid_rows):
            self._reject_rows(transform_context, invalid_rows)
        self._add_sentinel_warnings(transform_context, distinct_cells, parts)
        self._add_time_zone_warning(transform_context, parts)
        transform_context.missing_counts[self.name] = int(is_missing[value_indices].sum())
        return seconds[value_indices]

    def _resolve_query_order(self, transform_context: TransformContext, parts: DateParts) -> str | None:
        """Return the order from --dates, the model, the file's earlier cells or these cells, in that priority."""
        inferred_formats = transform_context.inferred_formats
        column_key = f"dates:{self.name}"
        order = (
            _get_requested_order(transform_context.feature_options)
            or self.order
            or inferred_formats.get(column_key)
            or inferred_formats.get("dates")
            or self._infer_query_order(transform_context, parts)
        )
        if order:  # Other columns must not inherit ymd, which would change dates like 15-Jun-21.
            inferred_formats[column_key if order == "ymd" else "dates"] = order
        return order

    def _infer_query_order(self, transform_context: TransformContext, parts: DateParts) -> str | None:
        """Return the order that the cells imply, or None if none depends on it. Raises RowError if it is ambiguous."""
        (column_index,) = self.column_indices
        distinct_cells, value_indices = transform_context.cells[column_index].dictionary_encoding
        counts = np.where(parts.is_day_month_ambiguous & ~distinct_cells.missing_mask, np.bincount(value_indices), 0)
        allow_year_first = self.year_range is not None
        candidates = find_order_candidates(parts, counts, None, self.year_range, allow_year_first)
        if candidates.ambiguous_index is not None:
            row_index = int(np.argmax(value_indices == candidates.ambiguous_index))
            raise transform_context.create_error(column_index, row_index, candidates.describe_ambiguity())
        if candidates.is_year_first_by_span:
            self._add_warning(transform_context, "order", YEAR_FIRST_WARNING)
        return candidates.order

    def _reject_rows(self, transform_context: TransformContext, invalid_rows: Array) -> None:
        (column_index,) = self.column_indices
        first_cell = transform_context.cells[column_index].select_rows(invalid_rows[:1])
        parts = self._parse_parts(first_cell.trimmed_texts)
        for zone_name in parts.get_zone_names():
            if get_utc_offsets(zone_name, np.zeros(1)) is None:
                problem = f"whose time zone {quote(zone_name)} is unknown. Replace it with an offset like +02:00."
                transform_context.reject_rows(column_index, invalid_rows, problem)
                return
        valid_orders = [order for order in FIELD_ORDERS if not np.isnan(self._to_seconds(parts, order)[0])]
        hint: Message = ""
        if valid_orders and not transform_context.is_training:
            hint = Hint(t" If this file's dates are in another order, give {Option('dates', valid_orders[0])}.")
        transform_context.reject_cells(column_index, invalid_rows, f"which is not {self.expected_input}.", hint)

    def _add_sentinel_warnings(self, transform_context: TransformContext, cells: ColumnCells, parts: DateParts) -> None:
        sentinel_mask = self._find_unnamed_sentinels(cells, parts)
        for year in np.unique(parts.year[sentinel_mask]):
            sentinel_cells = cells.select_rows(np.flatnonzero(sentinel_mask & (parts.year == year)))
            text = min(sentinel_cells.trimmed_texts.to_pylist())
            option = transform_context.create_option("not-missing", self.column_indices[0], text)
            hint = Hint(t" If it is a value, give {option}.")
            warning = t"read the sentinel date {quote(text)} as missing.{hint}"
            self._add_warning(transform_context, f"sentinel {year:.0f}", warning)

    def _add_time_zone_warning(self, transform_context: TransformContext, parts: DateParts) -> None:
        ambiguous_names = [name for name in parts.get_zone_names() if name in AMBIGUOUS_OFFSETS]
        if ambiguous_names:
            offsets = ", ".join(f"{name} as UTC{AMBIGUOUS_OFFSETS[name]:+g}" for name in ambiguous_names)
            warning = f"read the ambiguous time zone {offsets}. For another zone, write an offset like +08:00."
            self._add_warning(transform_context, "time zone", warning)

    def _add_warning(self, transform_context: TransformContext, category: str, warning: Message) -> None:
        source = transform_context.table.source
        transform_context.warnings[category, self.name] = t"{source}: column {Column(self.name)}: {warning}"

    def _find_sentinels(self, cells: ColumnCells, parts: DateParts) -> Array:
        """Return a mask of the dates in a sentinel year, unless --not-missing lists a date in that year."""
        if self.year_range is None:
            return np.zeros(len(cells), bool)
        return parts.is_sentinel & ~_match_marker_years(parts, cells.missing_markers.removed)

    def _find_unnamed_sentinels(self, cells: ColumnCells, parts: DateParts) -> Array:
        is_marker = cells.missing_mask | _match_marker_years(parts, cells.missing_markers.added)
        return self._find_sentinels(cells, parts) & ~is_marker

    def find_unnamed_sentinels(self, cells: TableCells) -> Array:
        """Return a row mask of the sentinel dates that --missing does not list."""
        distinct_cells, value_indices = cells[self.column_indices[0]].dictionary_encoding
        parts = self._parse_parts(distinct_cells.trimmed_texts)
        return self._find_unnamed_sentinels(distinct_cells, parts)[value_indices]

    def _parse_parts(self, texts: arrow.StringArray) -> DateParts:
        if self.is_time_of_day:
            texts = pc.utf8_replace_slice(texts, 0, 0, EPOCH_DATE_PREFIX)
        return parse_date_parts(texts)

    def _to_seconds(self, parts: DateParts, order: str | None) -> Array:
        return parts.to_seconds(order, self.year_range or POSIX_YEAR_RANGE)

    def recognises_cell(self, cell: str) -> bool:
        text = EPOCH_DATE_PREFIX + cell if self.is_time_of_day else cell
        return re.match(ANY_DATE_PATTERN, re.sub(OTHER_SPACE, " ", text), re.ASCII) is not None

    def apply_markers(self, values: Array, missing_markers: MissingMarkers) -> tuple[Self, Array]:
        # Markers are stored in lower case, and zone abbreviations match in upper case only.
        texts = [text.upper() for text in missing_markers.for_column(self.column_indices[0]).added]
        marker_seconds = self._to_seconds(self._parse_parts(arrow.from_strings(texts)), self.order)
        return self, mask_with_nan(values, np.isin(values, marker_seconds))

    def format_cells(
        self, values: Array, observed_values: Array | None, column_formats: Sequence[ColumnFormat]
    ) -> list[arrow.StringArray]:
        cells = column_formats[0].cells
        text_cells = ColumnCells(cells.trimmed_texts, cells.missing_markers)  # Stored integers become text.
        examples = ColumnFormat(text_cells).sample_texts()
        parts = self._parse_parts(arrow.from_strings(examples))
        order = self._select_output_order(parts)
        examples = [text for text, is_sentinel in zip(examples, parts.is_sentinel) if not is_sentinel]
        format_date = create_date_formatter(examples, order, self.is_time_of_day) or self.format_value
        resolution = _infer_resolution(observed_values)
        return [format_values(round_half_away_from_zero(values / resolution, 0) * resolution, format_date)]

    def _select_output_order(self, parts: DateParts) -> str | None:
        """Return the model's order, unless the examples in `parts` fit only another one."""
        candidates = find_order_candidates(parts, np.ones(len(parts.year)), self.order, self.year_range)
        return candidates.order or self.order

    def format_value(self, value: Any, digits: int = 7) -> str:
        """Return an ISO 8601 date and time in UTC. The time is omitted at midnight, or if `digits` is at most 4."""
        if math.isnan(value):
            return "?"
        seconds = round(float(np.clip(value, -1e15, 1e15)))
        date_text, _, time_text = str(np.datetime64(seconds, "s")).partition("T")
        if self.is_time_of_day:
            return time_text
        if digits <= 4 or time_text == "00:00:00":
            return date_text
        return f"{date_text} {time_text}"

    def get_tick_labels(self, extremes: Array) -> dict[float, str]:
        digits = 4 if extremes[1] - extremes[0] > 4 * SECONDS_PER_DAY else 7
        ticks = np.linspace(extremes[0], extremes[1], 5).tolist()
        return {seconds: self.format_value(seconds, digits) for seconds in ticks}

    def to_json(self, value: Any) -> Any:
        return None if math.isnan(value) else self.format_value(value)

    @property
    def expected_input(self) -> str:
        return "a time like 14:30" if self.is_time_of_day else "a date like 2021-04-20"

    @property
    def report_entry(self) -> str | None:
        return f"{self.name} ({ORDER_DESCRIPTIONS[self.order]})" if self.order else self.name

    def serialize(self) -> dict[str, Any]:
        return {"order": self.order, "time_of_day": self.is_time_of_day, "year_range": self.year_range}

    @classmethod
    def deserialize(cls, name: str, column_indices: tuple[int, ...], state: Mapping[str, Any]) -> Self:
        (column_index,) = column_indices
        order = state["order"]
        if order and order not in FIELD_ORDERS:
            raise ValueError("unknown date order")
        year_range = None
        if state["year_range"] is not None:
            min_year, max_year = map(int, state["year_range"])
            if not -100 < min_year <= max_year < 10_100:
                raise ValueError("year_range is not a range of years")
            year_range = (min_year, max_year)
        return cls(name, (column_index,), order, bool(state["time_of_day"]), year_range)


def _get_requested_order(feature_options: FeatureOptions) -> str | None:
    return feature_options["dates"][0].lower() if "dates" in feature_options else None


def _infer_resolution(observed_seconds: Array | None) -> int:
    """Return the largest of a day, a minute and a second, in seconds, that divides all observed values."""
    if observed_seconds is None:
        return 1
    observed_seconds = observed_seconds[~np.isnan(observed_seconds)]
    for resolution in (SECONDS_PER_DAY, 60):
        if not (observed_seconds % resolution).any():
            return resolution
    return 1


def _match_marker_years(parts: DateParts, markers: Sequence[str]) -> Array:
    """Return a mask of the dates whose year is that of a sentinel among `markers`, however either is formatted."""
    marker_parts = parse_date_parts(arrow.from_strings([text.upper() for text in markers]))
    return np.isin(parts.year, marker_parts.year[marker_parts.is_sentinel])


def _infer_order(profile: ColumnProfile, parts: DateParts, fit_context: FitContext) -> str | None:
    """Return the order that the column's cells, --dates or the other date columns determine, if any cell needs one."""
    prefix = fit_context.describe_column(profile.column_index)
    candidates = _find_column_candidates(profile, parts, _get_requested_order(fit_context.feature_options))
    if candidates.is_year_first_by_span:
        fit_context.warn(t"{prefix}: {YEAR_FIRST_WARNING}")
    if candidates.ambiguous_index is None:
        needs_order = candidates.order == "ymd" or parts.is_day_month_ambiguous.any()
        return candidates.order if needs_order else None
    file_orders = set()
    for other_profile in filter(is_date_column, fit_context.profiles.values()):
        other_parts = parse_date_parts(other_profile.summary.values.trimmed_texts)
        file_orders.add(_find_column_candidates(other_profile, other_parts, None).order)
    file_orders &= set(candidates.orders)
    if len(file_orders) != 1:
        cell = profile.summary.values.get_text(candidates.ambiguous_index)
        raise DataError(t"{prefix} holds dates like {quote(cell)}, {candidates.describe_ambiguity()}")
    return file_orders.pop()


def _find_column_candidates(profile: ColumnProfile, parts: DateParts, requested_order: str | None) -> OrderCandidates:
    counts = np.where(profile.summary.values.missing_mask, 0, profile.summary.counts)
    return find_order_candidates(parts, counts, requested_order)
