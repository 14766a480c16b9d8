"""Format and parse pandas Periods without pandas. A Period is stored as an ordinal: the period count since 1970."""

import json
import re
from typing import Self

import numpy as np
import pyarrow as pa

from knn_cli.utils.arrays import Array

EXTENSION_NAME = "pandas.period"
WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
# pandas before 2.2 wrote these aliases.
UNIT_ALIASES = frozendict(A="Y", H="h", T="min", S="s", L="ms", U="us", N="ns")
NUMPY_UNITS = frozendict(Y="Y", M="M", D="D", h="h", min="m", s="s", ms="ms", us="us", ns="ns")
FIRST_BUSINESS_DAY = np.datetime64("1970-01-01")


class PeriodType(pa.ExtensionType):
    """Serializes as pandas's type does. It is not registered, since pandas registers the same name on import."""

    def __init__(self, freq: str) -> None:
        self.freq = freq
        super().__init__(pa.int64(), EXTENSION_NAME)

    def __arrow_ext_serialize__(self) -> bytes:
        return json.dumps({"freq": self.freq}).encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> Self:
        return cls(json.loads(serialized)["freq"])


def format_periods(ordinals: Array, frequency: str) -> list[str]:
    """Return the text that pandas prints for each int64 ordinal."""
    unit, week_start = _parse_frequency(frequency)
    if unit == "Q":
        return [f"{1970 + ordinal // 4}Q{ordinal % 4 + 1}" for ordinal in ordinals.tolist()]
    if unit == "W":
        first_days = week_start + 7 * ordinals.view("timedelta64[D]")
        last_days = first_days + np.timedelta64(6, "D")
        return [f"{first}/{last}" for first, last in zip(first_days, last_days)]
    if unit == "B":
        return np.datetime_as_string(np.busday_offset(FIRST_BUSINESS_DAY, ordinals)).tolist()
    texts = np.datetime_as_string(ordinals.view(f"datetime64[{NUMPY_UNITS[unit]}]")).tolist()
    suffix = ":00" if unit == "h" else ""
    return [text.replace("T", " ") + suffix for text in texts]


def parse_periods(texts: list[str], frequency: str) -> Array:
    """Return the int64 ordinals of texts in the form of `format_periods`, or raise a ValueError."""
    unit, week_start = _parse_frequency(frequency)
    if unit == "Q":
        pairs = (text.split("Q") for text in texts)
        return np.array([4 * (int(year) - 1970) + int(quarter) - 1 for year, quarter in pairs], np.int64)
    starts = np.array([text.partition("/")[0] for text in texts], f"datetime64[{NUMPY_UNITS.get(unit, 'D')}]")
    if unit == "W":
        return (starts - week_start).view(np.int64) // 7
    if unit == "B":
        return np.busday_count(FIRST_BUSINESS_DAY, starts)
    return starts.view(np.int64)


def _parse_frequency(frequency: str) -> tuple[str, np.datetime64]:
    """Return the unit, and the first day of week 0. A multiple, as in `2M`, does not change the ordinals."""
    unit, _, anchor = re.sub(r"^\d+", "", frequency).partition("-")
    unit = UNIT_ALIASES.get(unit, unit)
    if unit not in (*NUMPY_UNITS, "Q", "W", "B"):
        raise ValueError(f"unknown Period frequency {frequency!r}")
    last_weekday = WEEKDAYS.index(anchor) if anchor in WEEKDAYS else 0
    return unit, np.datetime64("1969-12-22") + np.timedelta64(last_weekday, "D")
