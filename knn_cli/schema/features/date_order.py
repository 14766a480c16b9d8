"""Infer the field order of dates like 01/02/21."""

from typing import NamedTuple

import numpy as np

from knn_cli.messages import Hint, Joined, Message, Option
from knn_cli.schema.features.date_parsing import FIELD_ORDERS, SECONDS_PER_DAY, DateParts, YearRange
from knn_cli.utils.arrays import Array

MIN_SPAN_RATIO = 4  # The time spans under two orders must differ by this factor to decide the position of the year.
MIN_VALID_FRACTION = 0.9  # A few invalid dates must not decide it: 31/02/21 is valid only with the year first.
SECONDS_PER_YEAR = 365.2425 * SECONDS_PER_DAY


class OrderCandidates(NamedTuple):
    orders: tuple[str, ...] = ()  # These fit the cells equally well. Empty if no cell depends on the order.
    ambiguous_index: int | None = None  # the first cell on whose date `orders` disagree
    is_year_first_by_span: bool = False  # "ymd" was selected only because it gives a much shorter time span.

    @property
    def order(self) -> str | None:
        """The only candidate, or None."""
        return self.orders[0] if len(self.orders) == 1 else None

    def describe_ambiguity(self) -> Message:
        problem = "year could come first or last" if "ymd" in self.orders else "day could come first or second"
        options = Joined([Option("dates", order) for order in self.orders], separator=" or ")
        hint = Hint(t" Give {options}.")
        return t"whose {problem}.{hint}"


def find_order_candidates(
    parts: DateParts,
    counts: Array,
    requested_order: str | None = None,
    training_range: YearRange | None = None,
    allow_year_first: bool = True,
) -> OrderCandidates:
    """Return the orders that fit the cells best. `counts` has each cell's frequency, and is 0 for a missing cell."""
    row_mask = parts.depends_on_order & (counts > 0)
    if not row_mask.any():
        return OrderCandidates()
    seconds = {}
    for order in FIELD_ORDERS:
        year_range = training_range or parts.infer_year_range(order, row_mask)
        seconds[order] = np.where(row_mask, parts.to_seconds(order, year_range), np.nan)
    valid_counts = {order: int(counts[~np.isnan(seconds[order])].sum()) for order in FIELD_ORDERS}
    year_last_count = max(valid_counts["dmy"], valid_counts["mdy"])
    orders = tuple(order for order in ("dmy", "mdy") if valid_counts[order] == year_last_count)

    is_year_first_by_span = False
    if allow_year_first and valid_counts["ymd"] > MIN_VALID_FRACTION * year_last_count:
        if requested_order == "ymd" or year_last_count <= MIN_VALID_FRACTION * valid_counts["ymd"]:
            orders = ("ymd",)
        elif requested_order is None:
            has_month_names = not parts.is_day_month_ambiguous[row_mask].any()
            span_orders = _compare_spans(seconds, orders, training_range, has_month_names)
            is_year_first_by_span = span_orders == ("ymd",)
            max_valid_count = max(valid_counts[order] for order in span_orders)
            orders = tuple(order for order in span_orders if valid_counts[order] == max_valid_count)
    if requested_order in orders:
        return OrderCandidates((requested_order,))
    candidate_seconds = np.array([seconds[order] for order in orders])
    ambiguous_indices = np.flatnonzero(np.fmin.reduce(candidate_seconds) < np.fmax.reduce(candidate_seconds))
    if len(ambiguous_indices):
        return OrderCandidates(orders, int(ambiguous_indices[0]))
    return OrderCandidates(orders, None, is_year_first_by_span)


def _compare_spans(
    seconds: dict[str, Array],
    year_last_orders: tuple[str, ...],
    training_range: YearRange | None,
    has_month_names: bool,
) -> tuple[str, ...]:
    """Return the orders that remain after comparing the time spans of the year-first and year-last orders."""
    year_first_span = _measure_span(seconds["ymd"], training_range)
    year_last_span = min(_measure_span(seconds[order], training_range) for order in year_last_orders)
    if MIN_SPAN_RATIO * year_last_span < year_first_span:
        return year_last_orders
    # A monthly series has a nearly constant day, which would be mistaken for a nearly constant year.
    is_periodic = any(_is_monthly(seconds[order]) for order in year_last_orders)
    if has_month_names:  # So has an annual series. Forms like 15-Jun-21 are day-first by convention.
        is_periodic |= len(np.unique(_to_months(seconds["ymd"]) % 12)) == 1
    if MIN_SPAN_RATIO * year_first_span < year_last_span and not is_periodic:
        return ("ymd",)
    return year_last_orders if has_month_names else (*year_last_orders, "ymd")


def _measure_span(seconds: Array, training_range: YearRange | None) -> float:
    """Return the length in seconds of the shortest interval that contains `seconds` and `training_range`."""
    if training_range:
        min_year, max_year = training_range
        seconds = np.append(seconds, (np.array([min_year, max_year + 1]) - 1970) * SECONDS_PER_YEAR)
    return float(np.nanmax(seconds) - np.nanmin(seconds))


def _to_months(seconds: Array) -> Array:
    """Return the months since January 1970, for the values that are not NaN."""
    timestamps = seconds[~np.isnan(seconds)].astype(np.int64).astype("datetime64[s]")
    return timestamps.astype("datetime64[M]").astype(np.int64)


def _is_monthly(seconds: Array) -> bool:
    """Return True if every date is the first day of its month, or every date is the last."""
    months = _to_months(seconds)
    return any((_to_months(seconds + step) != months).all() for step in (-SECONDS_PER_DAY, SECONDS_PER_DAY))
