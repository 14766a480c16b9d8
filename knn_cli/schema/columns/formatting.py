"""Format new numbers, such as imputed values, in the style of a column's existing cells."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from knn_cli.io import arrow
from knn_cli.io.number_formats import GROUP_SEPARATORS, NumberStyle, is_number
from knn_cli.schema.columns.cells import ColumnCells, is_single_precision
from knn_cli.schema.columns.vocabulary import BOOLEANS
from knn_cli.utils.arrays import Array, sample_indices

MAX_DECIMALS = 12
SAMPLE_SIZE = 300
MAX_POSITIONAL_MAGNITUDE = 1e21  # A larger number gets an exponent, unless the column's own text shows none.


@dataclass(frozen=True)
class ColumnFormat:
    """The existing cells of a column, from which the format of new cells is inferred."""

    cells: ColumnCells
    decimal_mark: str | None = None  # may differ from the training file's

    def sample_texts(self) -> list[str]:
        """Return a sample of the distinct non-missing texts, which is independent of row order."""
        if isinstance(self.cells.cells, np.ndarray) or arrow.is_list_array(self.cells.cells):
            return []
        values, _ = self.cells.dictionary_encoding
        texts = arrow.take_rows(arrow.combine_chunks(values.trimmed_texts), np.flatnonzero(~values.missing_mask))
        return arrow.take_rows(texts.sort(), sample_indices(len(texts), SAMPLE_SIZE)).to_pylist()


def count_decimals(numbers: Array | None) -> int | None:
    """Return the decimal places that represent `numbers` exactly, or None if they need over `MAX_DECIMALS`."""
    if numbers is None:
        return None
    remaining = numbers[np.abs(numbers) < 1e15].astype(np.float64)
    dtype = np.float32 if is_single_precision(remaining) else np.float64
    for decimal_count in range(MAX_DECIMALS + 1):
        remaining = remaining[remaining.round(decimal_count).astype(dtype) != remaining]
        if not len(remaining):
            return decimal_count
    return None


def round_half_away_from_zero(values: Array, decimal_count: int | None) -> Array:
    """Return the rounded values. One that floating-point error left just below a half also rounds away from zero."""
    if decimal_count is None:
        return values
    scale = 10**decimal_count
    is_roundable = np.abs(values) < 1e15 / scale
    scaled_magnitudes = (np.abs(values * is_roundable) * scale).round(7)
    rounded_values = np.copysign(np.floor(scaled_magnitudes + 0.5), values) / scale + 0.0  # Adding 0.0 clears -0.0.
    return np.where(is_roundable, rounded_values, values)


def format_values(values: Array, format_value: Callable[[float], str]) -> arrow.StringArray:
    """Return the text of each value, calling `format_value` once for each distinct one."""
    distinct_values, inverse_indices = np.unique(values, return_inverse=True)
    texts = arrow.from_strings([format_value(value) for value in distinct_values.tolist()])
    return arrow.take_rows(texts, inverse_indices)


def format_numbers(
    values: Array, known_values: Array | None, column_format: ColumnFormat, style: NumberStyle
) -> arrow.StringArray:
    """Return `values` at the precision of `known_values`, with the column's decimal mark, grouping and affixes."""
    decimal_count = count_decimals(known_values)
    values = round_half_away_from_zero(values, decimal_count)
    examples = column_format.sample_texts()
    boolean_example = next((text for text in examples if text.lower() in BOOLEANS), None)
    if boolean_example:
        return format_values(values, lambda value: _format_boolean(value, boolean_example))

    is_stored_as_numbers = isinstance(column_format.cells.cells, np.ndarray)
    decimal_mark = "." if is_stored_as_numbers else column_format.decimal_mark or style.decimal
    default_affixes = ("", "") if is_stored_as_numbers or examples else (style.prefix, style.suffix)
    # The Accounting format writes zero as a dash, which is a number without digits.
    numeric_examples = [text for text in examples if is_number(text) and re.search(r"\d", text)]
    formatter = NumberFormatter(numeric_examples, decimal_mark, default_affixes, decimal_count)
    return format_values(values, formatter.format_number)


def _format_boolean(value: float, example: str) -> str:
    """Return true or false in the letter case of `example`."""
    text = str(value >= 0.5)
    if example.isupper():
        return text.upper()
    return text.lower() if example.islower() else text


class NumberFormatter:
    """Formats numbers like a column's example texts."""

    def __init__(
        self, examples: list[str], decimal_mark: str, default_affixes: tuple[str, str], decimal_count: int | None
    ) -> None:
        self._decimal_count = decimal_count
        self._prefix, self._suffix = _infer_affixes(examples) or default_affixes
        self._separators = str.maketrans({".": decimal_mark, ",": _infer_group_separator(examples, decimal_mark)})
        fraction_matches = (re.search(rf"[{decimal_mark}](\d*)", text) for text in examples)
        self._min_decimal_count = min((len(match[1]) if match else 0 for match in fraction_matches), default=0)
        has_exponents = any(re.search(r"\d[eE][-+]?\d", text) for text in examples)
        self._max_positional = np.inf if examples and not has_exponents else MAX_POSITIONAL_MAGNITUDE
        # float64 rounds these, so a donor's value is written as the donor has it.
        self._long_integers = {float(text): text for text in examples if re.fullmatch(r"-?[0-9]{16,}", text)}
        self._parenthesized_example = next((text for text in examples if "(" in text), "")

    def format_number(self, value: float) -> str:
        if value in self._long_integers:
            return self._long_integers[value]
        digits = self._format_magnitude(abs(value)).translate(self._separators)
        if value >= 0:
            return f"{self._prefix}{digits}{self._suffix}"
        if not self._parenthesized_example:
            return f"-{self._prefix}{digits}{self._suffix}"
        if self._parenthesized_example.startswith("("):
            return f"({self._prefix}{digits}{self._suffix})"
        return f"{self._prefix}({digits}){self._suffix}"

    def _format_magnitude(self, magnitude: float) -> str:
        """Return the digits, with a decimal point and any grouping commas."""
        if arrow.MAX_EXACT_INTEGER <= magnitude < self._max_positional:
            return f"{Decimal(repr(magnitude)).to_integral_value():,f}"
        if self._decimal_count is None or magnitude >= self._max_positional:
            return repr(magnitude)
        integer_part, _, fraction = f"{magnitude:,.{self._decimal_count}f}".partition(".")
        fraction = fraction.rstrip("0").ljust(self._min_decimal_count, "0")
        return f"{integer_part}.{fraction}" if fraction else integer_part


def _infer_affixes(examples: list[str]) -> tuple[str, str] | None:
    """Return the text before and after the digits of the first example, without its sign."""
    if not examples:
        return None
    unsigned_text = re.sub("[-+−()]", "", examples[0])
    match = re.fullmatch(r"(\D*?)[.,]?\d(?:.*\d)?[.,]?(\D*)", unsigned_text)
    return (match[1], match[2]) if match else None


def _infer_group_separator(examples: list[str], decimal_mark: str) -> str:
    """Return the first thousands separator in the examples, or "" if they have none."""
    separators = ".,".replace(decimal_mark, "") + GROUP_SEPARATORS
    matches = (re.search(rf"\d([{separators}])\d{{3}}", text) for text in examples)
    return next((match[1] for match in matches if match), "")
