"""Numeric features, including booleans, amounts with units, and durations."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc

from knn_cli.errors import DataError
from knn_cli.io import arrow
from knn_cli.io.number_formats import PLAIN_STYLE, NumberStyle, is_number
from knn_cli.messages import Column, Hint, Message, Option, quote
from knn_cli.schema.columns.cells import ColumnCells, find_numeric_markers
from knn_cli.schema.columns.formatting import ColumnFormat, count_decimals, format_numbers, format_values
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.columns.vocabulary import BOOLEANS
from knn_cli.schema.features import duration
from knn_cli.schema.features.base import MAX_MAGNITUDE, Feature, FitContext, are_all_valid, require_string
from knn_cli.schema.features.context import TransformContext
from knn_cli.schema.features.date_detection import is_duration_column, is_integer_date_column
from knn_cli.utils.arrays import Array, mask_with_nan
from knn_cli.utils.formatting import format_number, to_json_number

DECIMAL_HINT = Hint(t" Specify the decimal separator: {Option('decimal', ',')} or {Option('decimal', '.')}.")


@dataclass(frozen=True)
class NumberFeature(Feature):
    """Values have shape (row_count,), and are NaN where missing."""

    type_name = "number"
    report_heading = "Numbers"
    has_numeric_cells = True

    style: NumberStyle = PLAIN_STYLE
    has_thousands: bool = False  # The training cells had thousands separators.
    is_boolean: bool = False  # The training cells were true and false, which are stored as 1 and 0.
    duration_format: str | None = None  # a key of `duration.PATTERNS`, if the values are durations in seconds
    percent_is_fraction: bool = False  # A model of format 1 or 2 reads a workbook's 10% as 0.1, unless its unit is %.

    @classmethod
    def accepts_column(cls, profile: ColumnProfile, fit_context: FitContext) -> bool:
        if is_duration_column(profile):
            return True
        is_quantity = profile.is_numeric and (profile.is_forced or not profile.has_zero_padded_codes)
        return is_quantity and not is_integer_date_column(profile)

    @classmethod
    def from_column(cls, profile: ColumnProfile, fit_context: FitContext) -> Self:
        column_indices = (profile.column_index,)
        if profile.is_matrix_column:
            return cls(profile.name, column_indices)
        distinct_cells = profile.summary.values
        if is_duration_column(profile):
            duration_format = duration.infer_duration_format(distinct_cells.trimmed_texts)
            return cls(profile.name, column_indices, duration_format=duration_format)
        if profile.ambiguous_number:
            problem = f"the comma of {quote(profile.ambiguous_number)} could mark decimals or thousands"
            raise DataError(t"{fit_context.source}: in column {Column(profile.name)}, {problem}.{DECIMAL_HINT}")
        style = profile.number_style
        thousands_separator = _get_thousands_separator(style)
        is_plain = distinct_cells.plain_numbers is not None and thousands_separator == ","
        has_thousands = not is_plain and bool(distinct_cells.find_number_with_separator(thousands_separator))
        is_boolean = 0 < profile.distinct_count <= 2 and bool(distinct_cells.is_in(list(BOOLEANS)).any())
        return cls(profile.name, column_indices, style, has_thousands, is_boolean)

    def parse_values(self, transform_context: TransformContext) -> Array:
        (column_index,) = self.column_indices
        cells = transform_context.cells[column_index]
        if self.duration_format and cells.plain_numbers is None:
            numbers, invalid_rows = _parse_duration_cells(cells, self.duration_format, transform_context.is_training)
        elif transform_context.is_training:
            numbers, invalid_rows = cells.parse_numbers(self.style)
        else:
            numbers, invalid_rows = self._parse_in_any_style(transform_context)
        if len(invalid_rows):
            expected = f"a number like {self.style.prefix}1{self.style.decimal}5{self.style.suffix}"
            if self.duration_format:
                expected = self.expected_input
            hint = self._create_hint(transform_context, invalid_rows)
            transform_context.reject_cells(column_index, invalid_rows, f"which is not {expected}.", hint)
        if not are_all_valid(numbers):
            overflow_rows = np.flatnonzero(np.abs(numbers, dtype=float) > MAX_MAGNITUDE)
            problem = f"which is infinite or beyond {MAX_MAGNITUDE:g}. Correct it, or leave it empty."
            transform_context.reject_rows(column_index, overflow_rows, problem)
            transform_context.missing_counts[self.name] = int(np.isnan(numbers).sum()) - len(invalid_rows)
        return numbers

    def _create_hint(self, transform_context: TransformContext, invalid_rows: Array) -> Message:
        """Return the remedy for unparsable cells, with its leading space, or an empty string."""
        (column_index,) = self.column_indices
        if transform_context.is_training:
            if len(invalid_rows) > 1 and column_index in transform_context.number_columns:
                option = transform_context.create_option("categorical", column_index)
                return Hint(t" If the column holds categories, give {option}.")
            return ""
        is_percentage = transform_context.cells[column_index].get_text(invalid_rows[0]).endswith("%")
        if is_percentage and self.style.suffix != "%":
            return " Training had no percent signs, so the scale of a percentage is unknown. Write it as training did."
        return ""

    def _parse_in_any_style(self, transform_context: TransformContext) -> tuple[Array, Array]:
        """Return `(numbers, invalid_rows)` for a file that may omit the unit or use the other decimal separator."""
        (column_index,) = self.column_indices
        table = transform_context.table
        cells = transform_context.cells[column_index]
        is_plain = cells.plain_numbers is not None
        has_declared_type = table.get_declared_type(transform_context.column_map[column_index], is_plain)
        required_decimal = "." if has_declared_type else transform_context.decimal
        file_decimal = required_decimal or transform_context.detected_decimal
        if not file_decimal and not self.has_thousands and (not is_plain or self.style.decimal == ","):
            ambiguous_rows = cells.find_ambiguous_numbers(_get_thousands_separator(self.style))
            if len(ambiguous_rows):
                problem = t"whose separator could mark decimals or thousands.{DECIMAL_HINT}"
                raise transform_context.create_error(column_index, ambiguous_rows[0], problem)
        if transform_context.detected_decimal:
            transform_context.inferred_formats["decimal"] = transform_context.detected_decimal
        if table.is_workbook:
            cells = self._reconcile_percentages(transform_context, cells)
        preferred_decimal = file_decimal or self.style.decimal
        decimals_by_priority = ".," if preferred_decimal == "." else ",."
        numbers, invalid_rows = cells.parse_numbers_in_any_style(self.style, required_decimal or decimals_by_priority)
        return cells.parse_remaining_booleans(numbers, invalid_rows)

    def _reconcile_percentages(self, transform_context: TransformContext, cells: ColumnCells) -> ColumnCells:
        """Return a workbook's cells on the model's scale. A workbook stores 10% as 0.1, whatever it displays."""
        if self.style.suffix != "%":
            if self.percent_is_fraction and cells.plain_numbers is None:
                return ColumnCells(pc.replace_substring_regex(cells.trimmed_texts, "%$", "e-2"), cells.missing_markers)
            return cells
        numbers, _ = cells.parse_numbers(PLAIN_STYLE)
        magnitudes = np.abs(numbers)
        if (magnitudes > 0).any() and not (magnitudes > 1).any():
            problem = (
                "which could be a fraction or a percentage, and training had percent signs. "
                "Format the cells as percentages in an .xlsx file, or save the sheet as CSV with percent signs."
            )
            raise transform_context.create_error(self.column_indices[0], int(np.argmax(magnitudes > 0)), problem)
        return cells

    def recognises_cell(self, cell: str) -> bool:
        if self.duration_format and re.search(r"\d", cell) and re.match(duration.ANY_PATTERN, cell):
            return True
        return is_number(cell) or cell.lower() in BOOLEANS

    def apply_markers(self, values: Array, missing_markers: MissingMarkers) -> tuple[Self, Array]:
        column_markers = missing_markers.for_column(self.column_indices[0])
        marker_mask = find_numeric_markers(values, column_markers, self.style)
        if self.duration_format:
            marker_seconds = duration.parse_durations(arrow.from_strings(column_markers.added), self.duration_format)
            marker_mask |= np.isin(values, marker_seconds)
        return self, mask_with_nan(values, marker_mask)

    def format_cells(
        self, values: Array, observed_values: Array | None, column_formats: Sequence[ColumnFormat]
    ) -> list[arrow.StringArray]:
        column_format = column_formats[0]
        template = None
        if self.duration_format:
            template = duration.find_template(column_format.sample_texts(), self.duration_format)
        if template is None:
            return [format_numbers(values, observed_values, column_format, self.style)]
        decimal_count = count_decimals(observed_values)
        precision = duration.MAX_DECIMALS if decimal_count is None else min(decimal_count, duration.MAX_DECIMALS)
        return [format_values(values, lambda seconds: duration.format_duration(seconds, template, precision))]

    def format_value(self, value: Any, digits: int = 7) -> str:
        if math.isnan(value):
            return "?"
        if self.is_boolean and value in (0, 1):
            return str(value == 1)
        return self.style.prefix + format_number(value, digits) + self.style.suffix

    def to_json(self, value: Any) -> Any:
        return to_json_number(value)

    def describe_range(self, extremes: Array, digits: int = 4) -> str:
        return " to ".join(format_number(value, digits) for value in extremes)

    def range_to_json(self, extremes: Array) -> dict[str, Any]:
        return {"kind": "number", "min": float(extremes[0]), "max": float(extremes[1])}

    @property
    def expected_input(self) -> str:
        if self.duration_format:
            return "a duration like 1:30:00"
        return "true or false" if self.is_boolean else "a number"

    @property
    def report_entry(self) -> str | None:
        if self.duration_format:
            return f"{self.name} (seconds)"
        details = []
        if self.style.decimal == ",":
            details.append("decimal comma")
        if self.has_thousands:
            details.append("thousands")
        details.extend(affix for affix in (self.style.prefix, self.style.suffix) if affix)
        return f"{self.name} ({', '.join(details)})" if details else None

    def serialize(self) -> dict[str, Any]:
        return {
            "decimal": self.style.decimal,
            "prefix": self.style.prefix,
            "suffix": self.style.suffix,
            "duration_format": self.duration_format,
            "percent_is_fraction": self.percent_is_fraction,
            "thousands": self.has_thousands,
            "boolean": self.is_boolean,
        }

    @classmethod
    def deserialize(cls, name: str, column_indices: tuple[int, ...], state: Mapping[str, Any]) -> Self:
        (column_index,) = column_indices
        style = NumberStyle(*(require_string(state[key]) for key in ("decimal", "prefix", "suffix")))
        if style.decimal not in (".", ","):
            raise ValueError("unknown decimal separator")
        # The coordinates of a format 2 location have neither "duration_format" nor "percent_is_fraction".
        duration_format = state.get("duration_format")
        if duration_format is not None and duration_format not in duration.PATTERNS:
            raise ValueError("unknown duration_format")
        return cls(
            name,
            (column_index,),
            style,
            has_thousands=bool(state["thousands"]),
            is_boolean=bool(state["boolean"]),
            duration_format=duration_format,
            percent_is_fraction=bool(state.get("percent_is_fraction")),
        )


def _get_thousands_separator(style: NumberStyle) -> str:
    return "," if style.decimal == "." else "."


def _parse_duration_cells(cells: ColumnCells, duration_format: str, is_training: bool) -> tuple[Array, Array]:
    """Return `(seconds, invalid_rows)`. A bare number is seconds in a query; in training only 0 is unambiguous."""
    distinct_cells, value_indices = cells.dictionary_encoding
    bare_numbers, _ = distinct_cells.parse_numbers(PLAIN_STYLE)
    is_bare = bare_numbers == 0 if is_training else ~np.isnan(bare_numbers)
    seconds = np.where(is_bare, bare_numbers, duration.parse_durations(distinct_cells.trimmed_texts, duration_format))
    seconds[distinct_cells.missing_mask] = np.nan
    is_invalid = np.isnan(seconds) & ~distinct_cells.missing_mask
    return seconds[value_indices], np.flatnonzero(is_invalid[value_indices])
