"""Resolve time zone names to UTC offsets."""

from datetime import datetime, timedelta
lazy from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from knn_cli.utils.arrays import Array

# An IANA key, a long name such as "Eastern Standard Time", or an abbreviation.
ZONE_NAME_PATTERN = r"z|utc|gmt|(?-i:[A-Z][A-Za-z]+(?:/[A-Z][-+\w]+){1,2}|(?:[A-Z][a-z]+ ){1,4}Time|[A-Z]{2,5})"
# Abbreviations that denote several zones, with the offset in hours of the most common one.
AMBIGUOUS_OFFSETS = frozendict(CST=-6, IST=5.5, BST=1, AST=-4, GST=4)
OFFSET_HOURS = AMBIGUOUS_OFFSETS | {
    "": 0, "Z": 0, "UT": 0, "UTC": 0, "GMT": 0,
    "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10,
    "ADT": -3, "NST": -3.5, "NDT": -2.5, "BRT": -3, "ART": -3,
    "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3,
    "WAT": 1, "CAT": 2, "SAST": 2, "EAT": 3,
    "PKT": 5, "ICT": 7, "WIB": 7, "SGT": 8, "MYT": 8, "HKT": 8, "PHT": 8, "JST": 9, "KST": 9,
    "AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
    "EASTERN STANDARD TIME": -5, "CENTRAL STANDARD TIME": -6, "MOUNTAIN STANDARD TIME": -7, "PACIFIC STANDARD TIME": -8,
    "EASTERN DAYLIGHT TIME": -4, "CENTRAL DAYLIGHT TIME": -5, "MOUNTAIN DAYLIGHT TIME": -6, "PACIFIC DAYLIGHT TIME": -7,
    "COORDINATED UNIVERSAL TIME": 0, "GREENWICH MEAN TIME": 0,
}  # fmt: skip
IANA_ALIASES = frozendict(ET="America/New_York", CT="America/Chicago", MT="America/Denver", PT="America/Los_Angeles")
EPOCH = datetime(1970, 1, 1)
DATETIME_RANGE = (-62_135_000_000, 253_402_000_000)  # seconds since EPOCH that `datetime` can represent


def get_utc_offsets(zone_name: str, local_seconds: Array) -> Array | None:
    """Return the UTC offset in seconds at each local time, or None if `zone_name` is unknown."""
    if zone_name.upper() in OFFSET_HOURS:
        return np.full(len(local_seconds), OFFSET_HOURS[zone_name.upper()] * 3600)
    try:
        zone = ZoneInfo(IANA_ALIASES.get(zone_name, zone_name))
    except ZoneInfoNotFoundError, ValueError, OSError:
        return None
    clipped_seconds = np.clip(np.nan_to_num(local_seconds), *DATETIME_RANGE).tolist()
    offsets = (zone.utcoffset(EPOCH + timedelta(seconds=seconds)) or timedelta() for seconds in clipped_seconds)
    return np.array([offset.total_seconds() for offset in offsets])
