"""Split date strings into their fields, and convert those to seconds since 1970 in UTC."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from knn_cli.io import arrow
from knn_cli.io.number_formats import OTHER_SPACE
from knn_cli.schema.features.date_zones import ZONE_NAME_PATTERN, get_utc_offsets
from knn_cli.utils.arrays import Array

MONTH_ABBREVIATIONS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?"
)
WEEKDAY_PATTERN = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
# A numeric offset overrides the zone name before or after it.
_CLOCK = (
    r"(?P<hour>\d\d?)[:时時]?(?P<minute>\d\d)(?:[:分]?(?P<second>\d\d(?:[.,]\d+)?)秒?|分)?"
    rf" *(?:(?P<meridiem>[ap])(?:\.? ?m)?\b\.?)? *[(\[]?(?P<zone_name>{ZONE_NAME_PATTERN})?[)\]]?"
    rf" *(?:(?P<offset_hour>[-+]\d\d?):?(?P<offset_minute>\d\d)?"
    rf"(?: *[(\[][^)\]]*[)\]]| +(?:{ZONE_NAME_PATTERN}))?)?"
)
_TIME = rf"(?:(?:t|,? +(?:at +)?){_CLOCK})?"
# The meaning of `first` and `next`, and of a `year` under four digits, depends on the field order.
DATE_PATTERNS = [
    f"(?i)^{WEEKDAY_PATTERN}{pattern}$"
    for pattern in (
        rf"(?P<year>\d{{4}}) ?[-/.年년] ?(?P<month>\d\d?) ?[-/.月월] ?(?P<day>\d\d?)(?: ?[日号일])?{_TIME}",
        rf"(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d)(?:\.0+)?{_TIME}",
        rf"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<month_name>{_MONTH})\.?,?[- /]?(?P<year>\d{{4}}|\d\d){_TIME}",
        rf"(?P<month_name>{_MONTH})\.? +(?P<day>\d\d?)(?:st|nd|rd|th)?,? +(?P<year>\d{{4}}){_TIME}",
        rf"(?P<first>\d\d?)[-/.] ?(?P<next>\d\d?)[-/.] ?(?P<year>\d{{4}}){_TIME}",
        rf"(?P<first>\d\d?)/(?P<next>\d\d?)/(?P<year>\d\d?){_TIME}",
        rf"(?P<first>\d\d)[-.](?P<next>\d\d)[-.](?P<year>\d\d){_TIME}",
        rf"(?P<month_name>{_MONTH}) +(?P<day>\d\d?) +{_CLOCK} +(?P<year>\d{{4}})",  # Unix `date`
        rf"(?P<year>1)(?P<month>01)(?P<day>01)(?:\.0+)?{_TIME}",  # 00010101, stored as an integer
    )
]
ANY_DATE_PATTERN = "(?i)" + "|".join(
    re.sub(r"\?P<\w+>", "?:", pattern.removeprefix("(?i)")) for pattern in DATE_PATTERNS
)
EPOCH_DATE_PREFIX = "1970-01-01 "  # prepended to a time of day, so that it parses as a timestamp
FIELD_ORDERS = ("dmy", "mdy", "ymd")
SENTINEL_YEARS = (1, 9999)
POSIX_YEAR_RANGE = (1969, 2068)  # the range in which strptime reads two-digit years
SECONDS_PER_DAY = 86400

type YearRange = tuple[int, int]  # inclusive


class DateParts(NamedTuple):
    """The fields of each string, read as month first and year last.

    Each array has shape (string_count,). The numeric fields are float64, and NaN for a string that is not a date.
    """

    year: Array  # as written, without an inferred century
    month: Array
    day: Array
    time: Array  # seconds since midnight, minus any numeric UTC offset
    leading_year: Array  # the first field, or NaN if it cannot be a two-digit year
    has_short_year: Array  # The year has at most two digits.
    allows_year_last: Array  # False if the last field has one digit, and so cannot be a year.
    is_day_month_ambiguous: Array  # The format is like 01/02/2021.
    zone_name: Array  # dtype object; None without a name, or with a numeric offset

    @property
    def depends_on_order(self) -> Array:
        return self.is_day_month_ambiguous | self.has_short_year

    @property
    def is_sentinel(self) -> Array:
        return np.isin(self.year, SENTINEL_YEARS) & ~self.has_short_year

    def get_fields(self, order: str | None) -> tuple[Array, Array, Array]:
        """Return `(year, month, day)` under `order`. The year is NaN where a string cannot have that order."""
        if order == "ymd":
            year = np.where(self.depends_on_order, self.leading_year, self.year)
            month = np.where(self.is_day_month_ambiguous, self.day, self.month)
            day = np.where(self.has_short_year, self.year, self.day)
            return year, month, day
        swap_mask = self.is_day_month_ambiguous & (order == "dmy")
        year = np.where(self.allows_year_last, self.year, np.nan)
        month = np.where(swap_mask, self.day, self.month)
        day = np.where(swap_mask, self.month, self.day)
        return year, month, day

    def get_years(self, order: str | None, year_range: YearRange) -> Array:
        """Return the years. A two-digit year takes the century nearest to `year_range`, or the later one in a tie."""
        year, _, _ = self.get_fields(order)
        min_year, max_year = year_range
        window_end = max(max_year, (min_year + max_year + 100) // 2)
        return np.where(self.has_short_year, window_end - (window_end - year) % 100, year)

    def infer_year_range(self, order: str | None, row_mask: Array) -> YearRange:
        """Return the range of the years in `row_mask`, excluding sentinels.

        Two-digit years lie in the shortest range that holds them all and ends between 1950 and 2049.
        """
        year, _, _ = self.get_fields(order)
        row_mask = row_mask & ~np.isnan(year) & ~self.is_sentinel
        years = year[row_mask & ~self.has_short_year]
        short_years = np.unique(year[row_mask & self.has_short_year])
        if len(short_years):
            end_years = np.sort(1950 + (short_years - 50) % 100)
            year_differences = np.diff(end_years, append=end_years[0] + 100)
            end_index = np.flatnonzero(year_differences == year_differences.max())[-1]
            last_year = end_years[end_index]
            first_year = last_year + year_differences[end_index] - 100
            years = np.append(years, [first_year, last_year])
        return (int(years.min()), int(years.max())) if len(years) else (1950, 2049)

    def to_seconds(self, order: str | None, year_range: YearRange) -> Array:
        """Return seconds since 1970 in UTC; NaN for a date that does not exist, or whose time zone is unknown."""
        year = self.get_years(order, year_range)
        _, month, day = self.get_fields(order)
        month_starts = np.nan_to_num((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
        start_day = month_starts.astype("datetime64[D]").astype(np.int64)
        end_day = (month_starts + np.timedelta64(1, "M")).astype("datetime64[D]").astype(np.int64)
        is_valid = ~np.isnan(year) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= end_day - start_day)
        seconds = np.where(is_valid, (start_day + day - 1) * SECONDS_PER_DAY + self.time, np.nan)
        for zone_name in self.get_zone_names():
            zone_mask = self.zone_name == zone_name
            offsets = get_utc_offsets(zone_name, seconds[zone_mask])
            seconds[zone_mask] -= np.nan if offsets is None else offsets
        return seconds

    def get_zone_names(self) -> list[str]:
        return sorted(set(self.zone_name.tolist()) - {None})


def normalize_spaces(texts: arrow.StringArray) -> arrow.StringArray:
    """Return `texts` with each match of `OTHER_SPACE` replaced by an ASCII space."""
    # This check is far faster than the regular expression.
    if not arrow.contains_substring(texts, "\t") and arrow.to_numpy(pc.string_is_ascii(texts)).all():
        return texts
    return pc.replace_substring_regex(texts, OTHER_SPACE, " ")


def parse_date_parts(texts: arrow.StringArray) -> DateParts:
    """Return the fields of each string, from the first of `DATE_PATTERNS` that matches it."""
    texts = normalize_spaces(arrow.combine_chunks(texts))
    year, month, day, time, leading_year = np.full((5, len(texts)), np.nan)
    has_short_year, allows_year_last, is_ambiguous = np.zeros((3, len(texts)), bool)
    zone_name = np.full(len(texts), None, object)
    parts = DateParts(year, month, day, time, leading_year, has_short_year, allows_year_last, is_ambiguous, zone_name)
    pending_indices = np.arange(len(texts))
    for pattern in DATE_PATTERNS:
        if not len(pending_indices):
            break
        matches = pc.extract_regex(arrow.take_rows(texts, pending_indices), pattern)
        match_mask = arrow.to_numpy(matches.is_valid())
        if match_mask.any():
            matches = matches.filter(matches.is_valid())
            fields = {field.name: matches.field(field.name) for field in matches.type}
            for output_array, values in zip(parts, _convert_fields(fields)):
                output_array[pending_indices[match_mask]] = values
        pending_indices = pending_indices[~match_mask]
    return parts


def parse_field(texts: arrow.StringArray) -> Array:
    """Return the numbers that a regex group captured, with 0 where it captured nothing."""
    return arrow.to_floats(arrow.replace_cells(texts, arrow.get_byte_lengths(texts) == 0, "0"))


def _convert_fields(fields: dict[str, arrow.StringArray]) -> DateParts:
    is_numeric_triple = "first" in fields
    if "month_name" in fields:
        abbreviations = pc.ascii_lower(pc.utf8_slice_codeunits(fields["month_name"], 0, 3))
        month = arrow.to_numpy(pc.index_in(abbreviations, arrow.from_strings(MONTH_ABBREVIATIONS))) + 1
    else:
        month = parse_field(fields["first" if is_numeric_triple else "month"])
    year_length = arrow.get_byte_lengths(fields["year"])
    has_short_year = (year_length <= 2) & ("month" not in fields)
    leading_field = fields["first" if is_numeric_triple else "day"]
    allows_year_first = has_short_year & (arrow.get_byte_lengths(leading_field) == 2)
    zone_names, zone_indices = arrow.dictionary_encode(fields["zone_name"])
    zone_name = np.array([name or None for name in zone_names.to_pylist()], object)[zone_indices]
    zone_name[arrow.get_byte_lengths(fields["offset_hour"]) > 0] = None
    return DateParts(
        year=parse_field(fields["year"]),
        month=month,
        day=parse_field(fields["next" if is_numeric_triple else "day"]),
        time=_convert_time(fields),
        leading_year=np.where(allows_year_first, parse_field(leading_field), np.nan),
        has_short_year=has_short_year,
        allows_year_last=~has_short_year | (year_length == 2),
        is_day_month_ambiguous=np.full(len(month), is_numeric_triple),
        zone_name=zone_name,
    )


def _convert_time(fields: dict[str, arrow.StringArray]) -> Array:
    """Return seconds since midnight minus the numeric UTC offset, or NaN for an invalid time."""
    hour = parse_field(fields["hour"])
    minute = parse_field(fields["minute"])
    second = parse_field(pc.replace_substring(fields["second"], ",", "."))
    is_12_hour = arrow.get_byte_lengths(fields["meridiem"]) > 0
    ceiling_hour = hour + (minute + second > 0)
    is_valid = (ceiling_hour <= np.where(is_12_hour, 13, 24)) & (minute < 60) & (second < 61)
    is_pm = arrow.match_regex(fields["meridiem"], "[pP]")
    hour = np.where(is_12_hour, hour % 12 + 12 * is_pm, hour)
    offset_hours = parse_field(fields["offset_hour"])
    offset_minutes = offset_hours * 60 + np.copysign(parse_field(fields["offset_minute"]), offset_hours)
    return np.where(is_valid, (hour * 60 + minute - offset_minutes) * 60 + second, np.nan)
