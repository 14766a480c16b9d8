"""Detect rows of units, types or roles below a header. Each rule needs a positive match, so no data row is lost."""

import re
from collections.abc import Sequence

from knn_cli.io.number_formats import is_number

MAX_ANNOTATION_ROWS = 3
ORANGE_TYPES = {"continuous", "c", "discrete", "d", "string", "s", "text", "time", "t"}
ORANGE_ROLES = {"class", "c", "meta", "m", "ignore", "i", "weight", "w"}
UNIT_OR_TYPE_WORDS = (
    r"[kcdmnµμ]?(?:m[23]?|g|l|s)|[kmgh]?(?:wh?|v|hz|pa|j|b|cal|bar)|[mk][an]|in|inch|ft|feet|yd|mi|lb|oz|ton|tonne|t|ha"
    r"|(?:kilo|centi|milli)?(?:metre|meter|gram|litre|liter)|inches|mile|pound|acre|sq ?ft|sqm|mph|kph|kmh|knot|rpm|bpm"
    r"|sec|second|min|minute|h|hr|hour|day|week|month|yr|year|deg ?[cf]?|degree|celsius|fahrenheit|kelvin|[cfk]|rad"
    r"|psi|mmhg|atm|hp|mpg|ppm|ppb|db|m?mol|volt|amp|watt|ohm|lux|px|pct|percent|ratio|count|pc|unit|point|score"
    r"|usd|eur|gbp|chf|cny|jpy|dollar|euro|avg|mean|max|smp|std"
    r"|u?int\d*|integer|float\d*|double|real|decimal|num|numeric|number|bool|boolean|date|datetime|continuous"
)
# A unit is bracketed, has a unit symbol, is a quotient such as mg/dl, or is one of the words.
UNIT_OR_TYPE = rf"(?i)[(\[].*[)\]]|\D*[%‰°℃℉²³$€£¥]\D*|[^\W\d]\w*/[^\W\d][\w/^]*|(?:{UNIT_OR_TYPE_WORDS})s?\.?"


def is_units_row(numeric_column_cells: Sequence[str]) -> bool:
    """Return True if a row's non-missing cells in the numeric columns are units, types or descriptions.

    The caller must check that no cell in the other columns is a value of its column.
    """
    cells = numeric_column_cells
    if len(cells) < 2 or any(is_number(cell) or cell.startswith(("<", ">", "#")) for cell in cells):
        return False
    if any(re.fullmatch(UNIT_OR_TYPE, cell) and not re.fullmatch(r"(?i)n/\w", cell) for cell in cells):
        return True
    are_descriptions = all(" " in cell or not cell.isascii() for cell in cells)
    return are_descriptions and len(set(cells)) == len(cells)


def is_orange_types_row(cells: Sequence[str]) -> bool:
    """Return True if some cell is an Orange type, and each other is a space-separated list of values or empty."""
    return not ORANGE_TYPES.isdisjoint(cells) and all(cell in ORANGE_TYPES or " " in cell or not cell for cell in cells)


def is_orange_roles_row(cells: Sequence[str]) -> bool:
    """Return True if every word is an Orange role or a `key=value` attribute."""
    return all(flag in ORANGE_ROLES or "=" in flag for cell in cells for flag in cell.split())
