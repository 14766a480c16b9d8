"""Regular expressions for localized numbers. The public patterns are valid in both Python and Arrow (RE2)."""

import re
import unicodedata
from dataclasses import dataclass

SIGN = "[-+−]"
UNICODE_SPACES = "\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000"  # the category Zs without U+0020, for a character class
OTHER_SPACE = f"[\t{UNICODE_SPACES}]"
GROUP_SEPARATORS = f" {UNICODE_SPACES}'’"
CURRENCY = r"(?:[A-Z]{0,2}[$€£¥￥₹₩₽₺]|USD|EUR|GBP|CHF|CNY|RMB|JPY)"
FULLWIDTH_DIGIT = "[０-９]"  # typed by Chinese and Japanese input methods
OPTIONAL_SPACES = f"[ {UNICODE_SPACES}]*"
DASH = "[-–—]"
# Excel's Accounting format writes zero as a dash beside the currency, or without one as a dash with this padding.
PADDED_ZERO = "^ -   $"
MAX_NUMBER_LENGTH = 400


def _build_digits_pattern(decimal: str) -> str:
    """Return the pattern of an unsigned number with this `decimal` mark, optional digit groups and an exponent."""
    group_separator = f"[{',' if decimal == '.' else '.'}{GROUP_SEPARATORS}]"
    integer_part = f"[0-9]+|[1-9][0-9]{{0,2}}(?:{group_separator}[0-9]{{3}})+"
    if decimal == ".":
        integer_part += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # Indian grouping by lakhs
    return f"(?:(?:{integer_part})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


@dataclass(frozen=True)
class NumberStyle:
    decimal: str = "."
    prefix: str = ""  # a currency
    suffix: str = ""  # a unit, currency or percent sign

    @property
    def pattern(self) -> str:
        """A regular expression for a whole cell in this style, including the accounting forms."""
        prefix = f"{re.escape(self.prefix)}{OPTIONAL_SPACES}" if self.prefix else ""
        suffix = f"{OPTIONAL_SPACES}{re.escape(self.suffix)}" if self.suffix else ""
        digits = _build_digits_pattern(self.decimal) + suffix
        alternatives = [f"{SIGN}?{prefix}{digits}", f"{prefix}{SIGN}{digits}", rf"\({prefix}{digits}\)"]
        if prefix or suffix:
            alternatives.append(rf"{prefix}\({OPTIONAL_SPACES}{_build_digits_pattern(self.decimal)}\){suffix}")
        if self.is_currency:
            alternatives.append(f"{prefix}{DASH}{suffix}")
        return f"^(?:{'|'.join(alternatives)})$"

    @property
    def is_currency(self) -> bool:
        return bool(self.prefix or self.suffix) and re.fullmatch(CURRENCY, self.prefix or self.suffix) is not None


PLAIN_STYLE = NumberStyle()  # as programs write numbers
_UNIT = r"(?:[^\W\d_]|[%‰°℃℉$€£¥￥₹₩₽₺])(?:[^\W\d_]|[/²³.$]){0,11}"
_ANY_DIGITS = f"{_build_digits_pattern('.')}|{_build_digits_pattern(',')}"
_ANY_NUMBER = re.compile(
    rf"(\()?{SIGN}?(?:(?P<prefix>{CURRENCY}){OPTIONAL_SPACES})?{SIGN}?(?:{_ANY_DIGITS})"
    rf"(?:{OPTIONAL_SPACES}(?P<suffix>{_UNIT}))?(?(1)\))"
)
_ACCOUNTING_NUMBER = (
    rf"(?:(?P<prefix>{CURRENCY}){OPTIONAL_SPACES})?(?:\({OPTIONAL_SPACES}(?:{_ANY_DIGITS})\)|(?P<dash>{DASH}))"
    rf"(?(prefix)|{OPTIONAL_SPACES}(?P<suffix>(?(dash){CURRENCY}|{_UNIT})))"
)


def parse_affixes(cell: str) -> tuple[str, str] | None:
    """Return the `(prefix, suffix)` around the number in `cell`, or None if it is not a number."""
    if not cell.isascii() and re.search(FULLWIDTH_DIGIT, cell):
        cell = unicodedata.normalize("NFKC", cell)
    if len(cell) >= MAX_NUMBER_LENGTH:
        return None
    match = _ANY_NUMBER.fullmatch(cell.strip())
    if match is None and re.search(rf"\(|{DASH}", cell):
        match = re.fullmatch(_ACCOUNTING_NUMBER, cell.strip())
    if match is None:
        return None
    return match["prefix"] or "", match["suffix"] or ""


def is_number(cell: str) -> bool:
    return parse_affixes(cell) is not None
