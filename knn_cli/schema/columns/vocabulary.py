"""The values of a label or category column, each of which may have several spellings."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from knn_cli.errors import DataError, format_list
from knn_cli.io.csv_escaping import unescape_text
from knn_cli.messages import Hint, Message, Option, quote

PLAIN_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?")
DECIMAL_DIGITS = re.compile(r"[-+]?(?P<integer>[0-9]+)(?:\.(?P<fraction>[0-9]*))?")
CASE_PAIRS = re.compile(r"(?:([^\W\d_])\1)+")  # Case-folded genotypes, such as Aa or AaBb.
BOOLEANS = frozendict({"false": "0", "true": "1"})
MAX_NUMBER_LENGTH = 399
MAX_LISTED_MERGES = 4


def parse_decimal(text: str) -> Decimal | None:
    """Return the exact value of a plain number, or None for other text."""
    return Decimal(text) if len(text) <= MAX_NUMBER_LENGTH and PLAIN_NUMBER.fullmatch(text) else None


def normalize_spelling(text: str) -> str:
    """Return one key for spellings that differ in case, outer spaces, Unicode form or a full stop, or as 1 and +1.0."""
    stripped_text = _strip_spelling(text)
    number = parse_decimal(stripped_text)
    if number is None:
        return stripped_text.casefold()
    numerator, denominator = number.as_integer_ratio()
    return f"{numerator}/{denominator}\0"


def normalize_value(text: str) -> str:
    """Return the key of `normalize_spelling`, except that true and 1 share one, as do false and 0."""
    key = normalize_spelling(text)
    return normalize_spelling(BOOLEANS[key]) if key in BOOLEANS else key


@dataclass(frozen=True)
class Vocabulary:
    counts: Mapping[str, int]  # the row count of each spelling
    spelling_policy: str | None = None  # "merge" or "keep", if the user gave `--spellings`

    def get_key(self, text: str) -> str:
        """Return the key that all spellings of one value share."""
        return text if self.spelling_policy == "keep" else normalize_value(text)

    @cached_property
    def _spellings_by_name(self) -> dict[str, list[str]]:
        """Each value's spellings, most frequent first. That one is the value's name."""
        spellings_by_key: dict[str, list[str]] = {}
        for text in sorted(self.counts, key=lambda text: (-self.counts[text], len(text), text)):
            spellings_by_key.setdefault(self.get_key(text), []).append(text)
        return {spellings[0]: spellings for spellings in spellings_by_key.values()}

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The values' names, sorted numerically if all are numbers. A value's code is its index here."""
        names = sorted(self._spellings_by_name)
        if all(parse_decimal(name) is not None for name in names):
            names.sort(key=Decimal)
        return tuple(names)

    @property
    def category_sizes(self) -> list[int]:
        """The row count of each value, over all its spellings, by code."""
        return [sum(self.counts[text] for text in self._spellings_by_name[name]) for name in self.names]

    @cached_property
    def _codes_by_key(self) -> dict[str, int]:
        # Even if spellings are kept apart, another file's 1.0 matches the value 1.
        numeric_codes = {
            normalize_value(name): code for code, name in enumerate(self.names) if _is_number_or_boolean(name)
        }
        # A format 1 or 2 model may hold `'=a`, which the CSV reader now returns as `=a`.
        unescaped_codes = {
            self.get_key(unescape_text(name)): code for code, name in enumerate(self.names) if name[:1] == "'"
        }
        return numeric_codes | unescaped_codes | {self.get_key(name): code for code, name in enumerate(self.names)}

    def find_code(self, text: str) -> int | None:
        """Return the code of the value that `text` spells, or None if it is unknown."""
        code = self._codes_by_key.get(self.get_key(text))
        if code is not None:
            return code
        number_text = _convert_percentage(text) or text
        return self._codes_by_key.get(normalize_value(number_text)) if _is_number_or_boolean(number_text) else None

    def get_codes(self, texts: Iterable[str]) -> list[int]:
        """Return the codes of `texts`, which must all be known."""
        return [self._codes_by_key[self.get_key(text)] for text in texts]

    def with_added_counts(self, counts: Mapping[str, int]) -> Vocabulary:
        total_counts = Counter(self.counts)
        for text, count in counts.items():
            # An appended 10% joins the value 0.1 that `find_code` returns for it.
            is_new_percentage = text.endswith("%") and self.get_key(text) not in self._codes_by_key
            code = self.find_code(text) if is_new_percentage else None
            total_counts[text if code is None else self.names[code]] += count
        return Vocabulary(dict(total_counts), self.spelling_policy)

    @property
    def has_merges(self) -> bool:
        return len(self.names) < len(self.counts)

    def _list_merged_spellings(self) -> list[list[str]]:
        return [spellings for spellings in self._spellings_by_name.values() if len(spellings) > 1]

    def reject_padded_numbers(self, subject: Message, include_leading_zeros: bool = False) -> None:
        """Raise a `DataError` if one number has two zero paddings, since sections 1.1 and 1.10 are different values."""
        if self.spelling_policy is None:
            for spellings in self._list_merged_spellings():
                _reject_ambiguous_spellings(subject, _find_padding_variants(spellings, include_leading_zeros))

    def check_merged_spellings(self, subject: Message) -> Message | None:
        """Return a warning on the spellings merged into one value, or raise a `DataError` if they may be distinct.

        `subject` names the file and the column in the message.
        """
        merges = self._list_merged_spellings()
        if not merges:
            return None
        if self.spelling_policy is None:
            is_case_pair_column = all(CASE_PAIRS.fullmatch(normalize_spelling(name)) for name in self.names)
            for spellings in merges:
                _reject_ambiguous_spellings(subject, _find_case_variants(spellings, is_case_pair_column))
            self.reject_padded_numbers(subject)
        descriptions = [
            f"{format_list(map(quote, variants), 3)} as {quote(name)}" for name, *variants in merges[:MAX_LISTED_MERGES]
        ]
        if len(merges) > MAX_LISTED_MERGES:
            descriptions.append(f"and {len(merges) - MAX_LISTED_MERGES:,} more")
        return t"{subject}: read {'; '.join(descriptions)}."


def _strip_spelling(text: str) -> str:
    """Return `text` in NFKC form, without outer whitespace or a single final full stop."""
    text = unicodedata.normalize("NFKC", text).strip()
    has_full_stop = len(text) > 1 and text[-1] in ".。" and text[-2] != "."
    return text[:-1].rstrip() if has_full_stop else text


def _is_number_or_boolean(text: str) -> bool:
    return parse_decimal(text) is not None or text.lower() in BOOLEANS


def _convert_percentage(text: str) -> str | None:
    """Return "0.10" for "10%", or None for other text. An older model holds a workbook's 10% as the value 0.1."""
    number = parse_decimal(text[:-1]) if text.endswith("%") else None
    return None if number is None else f"{number.scaleb(-2):f}"


def _find_case_variants(spellings: list[str], is_case_pair_column: bool) -> list[str]:
    """Return the spellings of one value if their case may be significant: single letters, or pairs such as Aa."""
    variants = sorted({_strip_spelling(text) for text in spellings})
    if all(len(text) == 1 and text.isalpha() for text in variants):
        return variants
    is_case_pair = CASE_PAIRS.fullmatch(variants[0].casefold())
    return variants if is_case_pair and (is_case_pair_column or len(variants) > 2) else []


def _find_padding_variants(spellings: list[str], include_leading_zeros: bool) -> list[str]:
    """Return one spelling of a number for each of its zero paddings. 1, 1.0 and +1 have the same."""
    variants: dict[tuple[str, str], str] = {}
    for text in sorted(spellings):
        if match := DECIMAL_DIGITS.fullmatch(_strip_spelling(text)):
            integer_part = match["integer"] if include_leading_zeros else ""
            fraction = match["fraction"] or ""
            variants.setdefault((integer_part, fraction if fraction.strip("0") else ""), text)
    return list(variants.values())


def _reject_ambiguous_spellings(subject: Message, variants: list[str]) -> None:
    if len(variants) > 1:
        merge_option = Option("spellings", "merge")
        keep_option = Option("spellings", "keep")
        hint = Hint(t" If they are one value, give {merge_option}; if two, {keep_option}.")
        raise DataError(t"{subject} has both {quote(variants[0])} and {quote(variants[1])}.{hint}")
