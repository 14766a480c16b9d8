"""Format imputed dates like the existing cells of their column."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from knn_cli.io.number_formats import OTHER_SPACE
from knn_cli.schema.features.date_parsing import DATE_PATTERNS, EPOCH_DATE_PREFIX, WEEKDAY_PATTERN
from knn_cli.schema.features.date_zones import EPOCH, get_utc_offsets

MONTH_NAMES = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip
WEEKDAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# The parsing patterns, with an additional group that captures the weekday.
TEMPLATE_PATTERNS = [pattern.replace(WEEKDAY_PATTERN, "(?:(?P<weekday>[a-z]+),? +)?") for pattern in DATE_PATTERNS]
ORDINAL_SUFFIX_PATTERN = r"(?<=\d)(?:st|nd|rd|th)\b"
ORDINAL_SUFFIXES = frozendict({1: "st", 2: "nd", 3: "rd"})
DAY_AND_MONTH_FIELDS = frozenset({"month", "day", "first", "next"})


@dataclass(frozen=True)
class DateTemplate:
    """An example cell, which formats other dates by replacing its fields."""

    text: str  # the cell, preceded by `prefix`
    prefix: str  # `EPOCH_DATE_PREFIX` for a time of day, otherwise empty
    match: re.Match[str]  # has the span of each field in `text`
    fields: dict[str, str]  # the non-empty groups of `match`
    widths: dict[str, int]  # the width to which each field is zero-padded
    order: str | None
    is_year_first: bool  # The two-digit year comes first, so the "year" group holds the day.

    def format_date(self, utc_seconds: float) -> str:
        """Return the time `utc_seconds` in the template's format and time zone."""
        local_time = EPOCH + timedelta(seconds=round(utc_seconds) + _get_utc_offset(self.fields, utc_seconds))
        replacements = self._format_date_fields(local_time) | self._format_time_fields(local_time)
        text = self.text
        # Replacing from right to left keeps the remaining spans valid.
        for name in sorted(replacements.keys() & self.fields.keys(), key=self.match.start, reverse=True):
            text = text[: self.match.start(name)] + replacements[name] + text[self.match.end(name) :]
        text = re.sub(ORDINAL_SUFFIX_PATTERN, _get_ordinal_suffix(local_time.day), text)
        return text[len(self.prefix) :]

    def _format_date_fields(self, local_time: datetime) -> dict[str, str]:
        is_day_first = self.order == "dmy"
        replacements = {
            "year": f"{local_time.year:04}"[-len(self.fields["year"]) :],
            "month": self._pad_number("month", local_time.month),
            "day": self._pad_number("day", local_time.day),
            "first": self._pad_number("first", local_time.day if is_day_first else local_time.month),
            "next": self._pad_number("next", local_time.month if is_day_first else local_time.day),
            "month_name": self._format_word("month_name", MONTH_NAMES[local_time.month - 1]),
            "weekday": self._format_word("weekday", WEEKDAY_NAMES[local_time.weekday()]),
        }
        if self.is_year_first:
            leading_field = "first" if "first" in self.fields else "day"
            replacements[leading_field] = f"{local_time.year % 100:02}"
            replacements["next"] = self._pad_number("next", local_time.month)
            replacements["year"] = self._pad_number("year", local_time.day)
        return replacements

    def _format_time_fields(self, local_time: datetime) -> dict[str, str]:
        hour = (local_time.hour - 1) % 12 + 1 if "meridiem" in self.fields else local_time.hour
        zero_fraction = re.sub(r"\d", "0", self.fields.get("second", "")[2:])
        return {
            "hour": self._pad_number("hour", hour),
            "minute": self._pad_number("minute", local_time.minute),
            "second": f"{local_time.second:02}{zero_fraction}",
            "meridiem": self._format_word("meridiem", "P" if local_time.hour >= 12 else "A"),
        }

    def _pad_number(self, field_name: str, number: int) -> str:
        return str(number).zfill(self.widths.get(field_name, 2))

    def _format_word(self, field_name: str, word: str) -> str:
        """Return `word` with the abbreviation and letter case of the template's field."""
        example = self.fields.get(field_name, "")
        if len(example) <= 3:
            word = word[:3]
        if example.isupper():
            return word.upper()
        return word.lower() if example.islower() else word


def create_date_formatter(
    examples: Sequence[str], order: str | None, is_time_of_day: bool
) -> Callable[[float], str] | None:
    """Return a function that formats seconds like the example with the most fields, or None if none is a date."""
    prefix = EPOCH_DATE_PREFIX if is_time_of_day else ""
    texts = [prefix + example for example in examples]
    matches = [match for match in map(_match_date, texts) if match]
    if not matches:
        return None
    best_match = max(matches, key=lambda match: (sum(map(bool, match.groups())), len(match[0])))
    text = next(text for text in texts if _normalize_spaces(text) == best_match[0])
    fields = {name: value for name, value in best_match.groupdict().items() if value}
    is_year_first = order == "ymd" and len(fields["year"]) <= 2
    same_format_matches = [match for match in matches if match.re is best_match.re]
    widths = _infer_field_widths(fields, same_format_matches, is_year_first)
    return DateTemplate(text, prefix, best_match, fields, widths, order, is_year_first).format_date


def _infer_field_widths(
    fields: dict[str, str], matches: Sequence[re.Match[str]], is_year_first: bool
) -> dict[str, int]:
    """Return each field's minimum width. If the day or month is unpadded, so is the other, unless a cell pads it."""
    widths = {name: min(len(match[name] or value) for match in matches) for name, value in fields.items()}
    day_and_month_fields = fields.keys() & DAY_AND_MONTH_FIELDS
    if any(widths[name] == 1 for name in day_and_month_fields):
        widths |= {name: 1 for name in day_and_month_fields if _is_never_padded(matches, name)}
    if is_year_first and "first" in fields and widths["year"] == 1 and _is_never_padded(matches, "next"):
        widths["next"] = 1
    return widths


def _match_date(text: str) -> re.Match[str] | None:
    normalized_text = _normalize_spaces(text)
    for pattern in TEMPLATE_PATTERNS:
        if match := re.match(pattern, normalized_text):
            return match
    return None


def _normalize_spaces(text: str) -> str:
    """Return `text` with ASCII spaces. Its length is unchanged, so match positions apply to `text` too."""
    return re.sub(OTHER_SPACE, " ", text)


def _get_utc_offset(fields: dict[str, str], utc_seconds: float) -> float:
    """Return the UTC offset in seconds of the zone in `fields`, at the time `utc_seconds`."""
    if "offset_hour" in fields:
        minutes = abs(int(fields["offset_hour"])) * 60 + int(fields.get("offset_minute", 0))
        return minutes * (-60 if fields["offset_hour"].startswith("-") else 60)
    offset = 0.0
    for _ in range(2):  # The lookup takes local time, which the first pass estimates.
        offsets = get_utc_offsets(fields.get("zone_name", ""), np.array([utc_seconds + offset]))
        offset = 0.0 if offsets is None else float(offsets[0])
    return offset


def _is_never_padded(matches: Sequence[re.Match[str]], field_name: str) -> bool:
    return not any(match[field_name].startswith("0") for match in matches)


def _get_ordinal_suffix(day: int) -> str:
    return "th" if 10 <= day <= 19 else ORDINAL_SUFFIXES.get(day % 10, "th")
