"""Convert one column of calamine's Python values to text."""

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import repeat
from typing import Any

import numpy as np

from knn_cli.io import arrow
from knn_cli.io.table import DeclaredType
from knn_cli.utils.arrays import Array

# calamine returns an OpenDocument duration as this text, unless it could be a time of day.
ISO_DURATION_PATTERN = re.compile(r"(-?)P(?:(\d{1,6})D)?T(\d{1,9})H(?:(\d\d?)M)?(?:(\d\d?(?:\.\d+)?)S)?")
SERIAL_ONE_DATES = {"1900-01-01", "1904-01-02"}  # in Excel's two date systems


def format_cells(cells: list[Any]) -> arrow.StringArray:
    """Return the cells as text, in order. The floats are formatted together by Arrow."""
    values = np.fromiter(cells, object, len(cells))
    is_number = np.fromiter(map(isinstance, cells, repeat(float)), bool, len(cells))
    number_texts = arrow.to_text(values[is_number].astype(float))
    other_texts = arrow.from_strings(list(map(str, values[~is_number])))
    indices = np.where(is_number, np.cumsum(is_number), len(number_texts) + np.cumsum(~is_number)) - 1
    return arrow.take_rows(arrow.concatenate_arrays([number_texts, other_texts]), indices)


def parse_iso_duration(cell: Any) -> Any:
    """Return a timedelta for an ISO 8601 duration, and any other cell unchanged."""
    match = ISO_DURATION_PATTERN.fullmatch(cell) if isinstance(cell, str) else None
    if match is None:
        return cell
    days, hours, minutes, seconds = (float(group or 0) for group in match.groups()[1:])
    duration = timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
    return -duration if match[1] else duration


def convert_column(cells: list[Any], is_percent: Array) -> tuple[list[Any], DeclaredType | None]:
    """Return the cells with one form for their times, durations or percentages, and the type that this declares.

    `is_percent` is a boolean mask of the cells with a percent format. The first cell may be a header.
    """
    cell_types = set(map(type, cells[1:] or cells))
    if timedelta in cell_types:
        return [_format_duration(cell) if isinstance(cell, time | timedelta) else cell for cell in cells], None
    if time in cell_types and not has_dates(cells[1:]):
        cells = list(map(_wrap_past_midnight, cells))
        time_count = sum(isinstance(cell, time) for cell in cells)
        non_empty_count = len(cells) - cells.count("")
        return cells, "time" if 2 * time_count >= non_empty_count else None
    if is_percent.any():
        is_number = np.array([type(cell) in (int, float) for cell in cells])
        is_number[0] &= is_percent[0]
        if 2 * np.count_nonzero(is_number & is_percent) > np.count_nonzero(is_number):
            percentages = [_format_percent(cell) if is_numeric else cell for cell, is_numeric in zip(cells, is_number)]
            return percentages, "number"
    return cells, None


def has_dates(cells: list[Any]) -> bool:
    """Return True if a cell is a date, other than a time of day that passed midnight."""
    return any(isinstance(_wrap_past_midnight(cell), date) for cell in cells)


def _wrap_past_midnight(cell: Any) -> Any:
    """calamine returns a time from 24:00 to 47:59 as a date on day 1 of the date system."""
    if not isinstance(cell, date) or cell.isoformat()[:10] not in SERIAL_ONE_DATES:
        return cell
    return cell.time() if isinstance(cell, datetime) else time()


def _format_duration(cell: time | timedelta) -> str:
    """Return pandas's form, such as `0 days 02:30:00`, which cannot be mistaken for a time of day."""
    duration = cell if isinstance(cell, timedelta) else datetime.combine(date.min, cell) - datetime.min
    clock = (datetime.min + duration % timedelta(days=1)).time()
    sign = "+" if duration.days < 0 else ""
    return f"{duration.days} days {sign}{clock}"


def _format_percent(fraction: float) -> str:
    return f"{Decimal(repr(fraction)).scaleb(2).normalize():f}%"
