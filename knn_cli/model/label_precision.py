"""Format a regression's numbers for the terminal, at the precision of its label. Files and JSON keep all digits."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from knn_cli.schema.columns.formatting import count_decimals
from knn_cli.utils.arrays import Array
from knn_cli.utils.formatting import format_number

MAX_POSITIONAL_MAGNITUDE = 1e15
MIN_STEP_COUNT = 10  # If the label's range has fewer steps, as a rating's has, rounding would hide a mean.
UNROUNDED_VALUE_DIGITS = 6
MIN_ERROR_DIGITS = 3
MAX_ERROR_DIGITS = 4


@dataclass(frozen=True)
class LabelPrecision:
    decimal_count: int | None  # None if the labels are not rounded
    is_coarse: bool = False  # True if the labels span fewer than MIN_STEP_COUNT units of their last decimal

    @classmethod
    def from_labels(cls, labels: Array) -> Self:
        decimal_count = count_decimals(labels) if len(labels) else None
        if decimal_count is None:
            return cls(None)
        return cls(decimal_count, is_coarse=bool(np.ptp(labels) * 10**decimal_count < MIN_STEP_COUNT))

    def format_value(self, value: float) -> str:
        """Return a label, prediction or interval bound. A coarse label gets one more decimal, unless that is 0."""
        if self.decimal_count is None or not abs(value) < MAX_POSITIONAL_MAGNITUDE:
            return format_number(value, UNROUNDED_VALUE_DIGITS)
        if not self.is_coarse:
            return f"{value:z.{self.decimal_count}f}"
        return f"{value:z.{self.decimal_count + 1}f}".removesuffix("0").removesuffix(".")

    def format_error(self, error: float) -> str:
        """Return an RMSE, MAE or interval width, with the label's decimals, but 3 or 4 significant digits."""
        if self.decimal_count is None or not 0 < error < MAX_POSITIONAL_MAGNITUDE:
            return format_number(error, MAX_ERROR_DIGITS)
        integer_digit_count = math.floor(math.log10(error)) + 1
        digit_count = min(max(integer_digit_count + self.decimal_count, MIN_ERROR_DIGITS), MAX_ERROR_DIGITS)
        decimal_count = max(digit_count - integer_digit_count, 0)
        if decimal_count > self.decimal_count + MAX_ERROR_DIGITS:  # The error is nearly 0, so it needs an exponent.
            return format_number(error, MIN_ERROR_DIGITS)
        return f"{error:.{decimal_count}f}"
