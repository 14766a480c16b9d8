"""Parse and format durations. A duration is a number of seconds, as in Parquet."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from knn_cli.io import arrow
from knn_cli.schema.features.date_parsing import normalize_spaces, parse_field
from knn_cli.utils.arrays import Array

# A column's duration format gives the meaning of two fields, as in 45:30.
HOURS_MINUTES = "h:mm"
MINUTES_SECONDS = "m:ss"
UNIT_SECONDS = frozendict(days=86400, hours=3600, minutes=60, seconds=1)
MAX_DECIMALS = 6

_DECIMAL = r"\d+(?:\.\d+)?"
_DAYS = r"(?:(?P<days>-?\d+) days?,? (?P<plus>\+?))?"  # Python and pandas apply this sign to the days only.
_SECONDS = r"(?P<seconds>[0-5]\d(?:\.\d+)?)"
_THREE_FIELDS = rf"{_DAYS}(?P<sign>-?)(?P<hours>\d+):(?P<minutes>[0-5]\d):{_SECONDS}"
_HOURS_MINUTES = rf"{_DAYS}(?P<sign>-?)(?P<hours>\d+):(?P<minutes>[0-5]\d)"
_MINUTES_SECONDS = rf"(?P<sign>-?)(?P<minutes>\d+):{_SECONDS}"
_ISO_8601 = (
    rf"(?P<sign>-?)P(?:(?P<days>-?{_DECIMAL})D)?"
    rf"(?:T(?:(?P<hours>{_DECIMAL})H)?(?:(?P<minutes>{_DECIMAL})M)?(?:(?P<seconds>{_DECIMAL})S)?)?"
)
_UNITS = (
    rf"(?P<sign>-?)(?:(?P<days>{_DECIMAL}) ?d(?:ays?)?,? ?)?(?:(?P<hours>{_DECIMAL}) ?h(?:(?:ou)?rs?)?,? ?)?"
    rf"(?:(?P<minutes>{_DECIMAL}) ?m(?:in(?:ute)?s?)?,? ?)?(?:(?P<seconds>{_DECIMAL}) ?s(?:ec(?:ond)?s?)?)?"
)
# The patterns of each duration format, in order of priority.
PATTERNS = {
    HOURS_MINUTES: (_THREE_FIELDS, _HOURS_MINUTES, _MINUTES_SECONDS, _ISO_8601, _UNITS),
    MINUTES_SECONDS: (_THREE_FIELDS, _MINUTES_SECONDS, _HOURS_MINUTES, _ISO_8601, _UNITS),
}
ANY_PATTERN = "|".join(f"^{re.sub(r'\?P<\w+>', '?:', pattern)}$" for pattern in PATTERNS[HOURS_MINUTES])
UNAMBIGUOUS_PATTERN = r"\d:\d|^-?PT?\d|\d ?[a-z]+,? ?\d"  # A cell like 5m alone may be a length.


def infer_duration_format(texts: arrow.StringArray) -> str:
    """Return `MINUTES_SECONDS` if two-field cells occur with a fraction or with three-field cells."""
    has_two_fields = arrow.match_regex(texts, r"^-?\d+:[\d.]+$").any()
    has_seconds = arrow.match_regex(texts, r":\d\d[:.]").any()
    return MINUTES_SECONDS if has_two_fields and has_seconds else HOURS_MINUTES


def parse_durations(texts: arrow.StringArray, duration_format: str) -> Array:
    """Return seconds as float64, NaN for a string that is not a duration."""
    texts = normalize_spaces(arrow.combine_chunks(texts))
    seconds = np.full(len(texts), np.nan)
    pending_indices = np.flatnonzero(arrow.match_regex(texts, r"\d"))
    for pattern in PATTERNS[duration_format]:
        if not len(pending_indices):
            break
        matches = pc.extract_regex(arrow.take_rows(texts, pending_indices), f"^{pattern}$")
        match_mask = arrow.to_numpy(matches.is_valid())
        matches = matches.filter(matches.is_valid())
        units = [field.name for field in matches.type if field.name in UNIT_SECONDS]
        total = sum(parse_field(matches.field(unit)) * UNIT_SECONDS[unit] for unit in units)
        sign = np.where(arrow.get_byte_lengths(matches.field("sign")) > 0, -1, 1)
        seconds[pending_indices[match_mask]] = sign * total
        pending_indices = pending_indices[~match_mask]
    return seconds


def find_template(examples: Sequence[str], duration_format: str) -> re.Match[str] | None:
    """Return the match of the example that has the most fields, or None if no example is a duration."""
    matches = []
    for text in normalize_spaces(arrow.from_strings(examples)).to_pylist():
        match = next(filter(None, (re.fullmatch(pattern, text) for pattern in PATTERNS[duration_format])), None)
        if match and _get_units(match):
            matches.append(match)
    return max(matches, key=lambda match: (len(_get_units(match)), -len(match[0])), default=None)


def format_duration(seconds: float, template: re.Match[str], decimals: int) -> str:
    """Return the text of `template` with its fields replaced. `decimals` is the precision of the seconds field."""
    units = _get_units(template)
    is_clock = ":" in template[0]
    has_signed_days = is_clock and "days" in units
    if units[-1] != "seconds":
        decimals = 0
    smallest_unit = UNIT_SECONDS[units[-1]]
    total_seconds = seconds if has_signed_days else abs(seconds)
    remainder = round(total_seconds / smallest_unit, decimals) * smallest_unit
    fields = {"sign": "-" if seconds < 0 and not has_signed_days else ""}
    if has_signed_days and "," not in template[0]:  # pandas writes -1 days +23:00:00.
        fields["plus"] = "+" if seconds < 0 else ""
    for unit in units[:-1]:
        count, remainder = divmod(remainder, UNIT_SECONDS[unit])
        fields[unit] = f"{count:.0f}"
    fields[units[-1]] = f"{remainder / smallest_unit:.{decimals}f}"
    text = template[0]
    # Replacing from right to left keeps the remaining spans valid.
    for name in sorted(fields, key=template.re.groupindex.__getitem__, reverse=True):
        integer_part, point, fraction = fields[name].partition(".")
        is_padded = is_clock and name in units and name != "days" and len(template[name].partition(".")[0]) == 2
        if is_padded and (name != units[0] or template[name].startswith("0")):
            integer_part = integer_part.zfill(2)
        text = text[: template.start(name)] + integer_part + point + fraction + text[template.end(name) :]
    return text


def _get_units(match: re.Match[str]) -> list[str]:
    """Return the units that `match` captured, largest first."""
    fields = match.groupdict()
    return [unit for unit in UNIT_SECONDS if fields.get(unit)]
