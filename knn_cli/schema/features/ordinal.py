"""Ordinal features, such as the sizes S, M and L. The difference between two levels is that between their ranks."""

import csv
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from knn_cli.errors import UsageError, format_list
from knn_cli.io import arrow
from knn_cli.messages import Column, Option, quote
from knn_cli.schema.columns.cells import ColumnCells
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.columns.selectors import ColumnFinder
from knn_cli.schema.columns.vocabulary import Vocabulary
from knn_cli.schema.features.base import MAX_TICKS, Feature, FeatureOption, FitContext, require_string
from knn_cli.schema.features.context import TransformContext
from knn_cli.utils.arrays import Array, mask_with_nan


class ColumnOrder(NamedTuple):
    """The typed form of `--order COLUMN=A,B,C`."""

    column_index: int
    levels: tuple[str, ...]  # in ascending order


@dataclass(frozen=True)
class OrdinalFeature(Feature):
    """Values are float32 indices into `levels`, and are NaN where missing."""

    type_name = "ordered"
    report_heading = "Ordered"
    option = FeatureOption("order", "COLUMN=A,B,C", "Read a column as these steps, in this order.")

    levels: tuple[str, ...]  # in ascending order

    @classmethod
    def find_option_columns(cls, option_values: Sequence[str | ColumnOrder], column_names: Sequence[str]) -> list[int]:
        return list(parse_orders(option_values, column_names))

    @classmethod
    def convert_parameter(cls, value: Any, find_index: Callable[[Any], int]) -> tuple[ColumnOrder, ...]:
        if not isinstance(value, Mapping):
            raise UsageError("order takes a dict from each column to its values, such as {'size': ['S', 'M', 'L']}.")
        orders = []
        for column, column_values in value.items():
            column_index = find_index(column)
            levels = tuple(str(level).strip() for level in column_values)
            if not _are_valid_levels(levels):
                raise UsageError(
                    f"order takes at least two distinct, non-empty values for column {column!r}, "
                    f"not [{format_list(map(quote, levels))}]."
                )
            orders.append(ColumnOrder(column_index, levels))
        return tuple(orders)

    @classmethod
    def accepts_column(cls, profile: ColumnProfile, fit_context: FitContext) -> bool:
        return bool(profile.summary.category_order)

    @classmethod
    def from_column(cls, profile: ColumnProfile, fit_context: FitContext) -> Self:
        requested_orders = parse_orders(fit_context.feature_options.get("order", ()), fit_context.column_names)
        levels = requested_orders.get(profile.column_index) or profile.summary.category_order
        return cls(profile.name, (profile.column_index,), levels)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        """Matches any spelling of a level, unless that would merge two levels."""
        vocabulary = Vocabulary(dict.fromkeys(self.levels, 1))
        return Vocabulary(vocabulary.counts, "keep") if vocabulary.has_merges else vocabulary

    @cached_property
    def _ranks_by_code(self) -> dict[int, int]:
        return {code: rank for rank, code in enumerate(self._vocabulary.get_codes(self.levels))}

    def _find_rank(self, text: str) -> float:
        """Return the index of the level that `text` matches, or NaN."""
        code = self._vocabulary.find_code(text)
        return math.nan if code is None else self._ranks_by_code[code]

    def parse_values(self, transform_context: TransformContext) -> Array:
        (column_index,) = self.column_indices
        distinct_cells, value_indices = transform_context.cells[column_index].dictionary_encoding
        ranks = np.array([self._find_rank(text) for text in distinct_cells.trimmed_texts.to_pylist()], np.float32)
        # Only added markers override a level, so a level may be named NA.
        ranks[distinct_cells.is_in(distinct_cells.missing_markers.added)] = np.nan
        has_no_rank = np.isnan(ranks)
        invalid_rows = np.flatnonzero((has_no_rank & ~distinct_cells.missing_mask)[value_indices])
        transform_context.reject_cells(column_index, invalid_rows, f"which is not {self.expected_input}.")
        transform_context.missing_counts[self.name] = int(has_no_rank[value_indices].sum()) - len(invalid_rows)
        return ranks[value_indices]

    def recognises_cell(self, cell: str) -> bool:
        return not math.isnan(self._find_rank(cell))

    def apply_markers(self, values: Array, missing_markers: MissingMarkers) -> tuple[Self, Array]:
        added_markers = missing_markers.for_column(self.column_indices[0]).added
        level_cells = ColumnCells(arrow.from_strings(self.levels), missing_markers)
        marker_ranks = np.flatnonzero(level_cells.is_in(added_markers))
        return self, mask_with_nan(values, np.isin(values, marker_ranks))

    def format_value(self, value: Any, digits: int = 7) -> str:
        return self.to_json(value) or "?"

    def get_tick_labels(self, extremes: Array) -> dict[float, str]:
        stride = math.ceil(len(self.levels) / MAX_TICKS)
        return {rank: self.levels[rank] for rank in range(0, len(self.levels), stride)}

    def to_json(self, value: Any) -> Any:
        if math.isnan(value):
            return None
        rank = min(max(round(value), 0), len(self.levels) - 1)
        return self.levels[rank]

    def range_to_json(self, extremes: Array) -> dict[str, Any]:
        return super().range_to_json(extremes) | {"values": self.levels}

    @property
    def expected_input(self) -> str:
        return f"one of {format_list(self.levels, 30)}"

    def serialize(self) -> dict[str, Any]:
        return {"steps": self.levels}

    @classmethod
    def deserialize(cls, name: str, column_indices: tuple[int, ...], state: Mapping[str, Any]) -> Self:
        (column_index,) = column_indices
        levels = tuple(map(require_string, state["steps"]))
        if not levels:
            raise ValueError("an ordinal feature has no levels")
        return cls(name, (column_index,), levels)


def parse_orders(option_values: Sequence[str | ColumnOrder], column_names: Sequence[str]) -> dict[int, tuple[str, ...]]:
    """Return the levels that the values of `--order` specify, by column index."""
    levels_by_column: dict[int, tuple[str, ...]] = {}
    finder = ColumnFinder(column_names if option_values else ())
    for option_value in option_values:
        orders = _parse_order_text(option_value, finder) if isinstance(option_value, str) else [option_value]
        for column_index, levels in orders:
            if levels_by_column.setdefault(column_index, levels) != levels:
                column = Column(column_names[column_index])
                raise UsageError(t"{Option('order')} gives column {column} two different orders. Remove one.")
    return levels_by_column


def _parse_order_text(text: str, finder: ColumnFinder) -> list[ColumnOrder]:
    """Return an order for each column in `COLUMNS=A,B,C`. The levels may be quoted as in CSV."""
    # A column name may itself contain "=", so the longest matching name takes precedence.
    matching_names = (name for name in finder.names if text.casefold().startswith(f"{name}=".casefold()))
    selector = max(matching_names, key=len, default=text.partition("=")[0])
    levels_text = text[len(selector) + 1 :]
    rows = csv.reader(levels_text.splitlines(keepends=True), skipinitialspace=True)
    levels = tuple(level.strip() for row in rows for level in row)
    option = Option("order")
    if not selector.strip(" ,") or not _are_valid_levels(levels):
        raise UsageError(t"{option} takes a column and its distinct values, as in size=S,M,L, not {quote(text)}.")
    return [ColumnOrder(column_index, levels) for column_index in finder.find_indices(selector, option)]


def _are_valid_levels(levels: tuple[str, ...]) -> bool:
    """Return True if there are at least two levels, all distinct and non-empty."""
    return len(levels) >= 2 and len(set(levels)) == len(levels) and all(levels)
