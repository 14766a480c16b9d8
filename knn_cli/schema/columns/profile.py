"""Statistics of a column, from which the label and the feature types are inferred."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knn_cli.io import arrow
from knn_cli.io.number_formats import NumberStyle, is_number
from knn_cli.schema.columns.cells import ColumnCells, infer_decimal_mark
from knn_cli.schema.columns.numeric_sample import MAX_LOW_CARDINALITY, get_distinct_numbers
from knn_cli.schema.columns.summary import MATRIX_COLUMN, ColumnSummary
from knn_cli.utils.arrays import Array, sample_indices

MAX_INVALID_VALUES = 5  # This many distinct values that do not fit a column's type count as errors in the data.


@dataclass(frozen=True)
class ColumnProfile:
    """A column summary, interpreted in one number style. A text is a cell that is neither a number nor missing."""

    name: str
    column_index: int
    summary: ColumnSummary
    number_style: NumberStyle
    ambiguous_number: str | None = None  # a cell like 1,234, if nothing in the file determines the decimal mark
    is_forced: bool = False  # True if the column is a feature even where inference would ignore it
    has_requested_type: bool = False  # True if an option sets its feature type

    @property
    def row_count(self) -> int:
        return self.summary.row_count

    @cached_property
    def _parsed_values(self) -> tuple[Array, Array]:
        """The number or NaN of each of `summary.values`, and a mask of those that are texts."""
        values = self.summary.values
        if self.summary.declared_type not in (None, "number"):
            return np.full(len(values), np.nan), ~values.missing_mask
        numbers, invalid_indices = values.parse_numbers(self.number_style)
        text_mask = np.zeros(len(values), bool)
        text_mask[invalid_indices] = True
        return numbers, text_mask

    @cached_property
    def distinct_numbers(self) -> Array:
        """The sorted distinct numbers that the summary lists, as float64."""
        numbers, _ = self._parsed_values
        return get_distinct_numbers(numbers.astype(np.float64, copy=False))

    def count_rows_by_number(self) -> Array:
        """Return the row count of each of `distinct_numbers`."""
        numbers, _ = self._parsed_values
        number_mask = ~np.isnan(numbers)
        number_indices = np.searchsorted(self.distinct_numbers, numbers[number_mask])
        return np.bincount(number_indices, self.summary.counts[number_mask])

    @cached_property
    def text_counts(self) -> Array:
        """The row count of each distinct text."""
        _, text_mask = self._parsed_values
        return self.summary.counts[text_mask]

    @cached_property
    def number_cell_count(self) -> int:
        numbers, _ = self._parsed_values
        return int(self.summary.counts[~np.isnan(numbers)].sum()) + self.summary.unlisted_count

    @property
    def text_cell_count(self) -> int:
        return int(self.text_counts.sum())

    @property
    def non_missing_count(self) -> int:
        return self.number_cell_count + self.text_cell_count

    @property
    def distinct_count(self) -> int:
        """The number of distinct non-missing values that the summary lists."""
        return len(self.distinct_numbers) + len(self.text_counts)

    @property
    def is_all_numbers(self) -> bool:
        return self.number_cell_count > 0 and not len(self.text_counts)

    @property
    def is_mostly_numbers(self) -> bool:
        """True if numbers outnumber texts, by cells or by distinct values."""
        return self.number_cell_count > self.text_cell_count or len(self.distinct_numbers) > len(self.text_counts)

    @cached_property
    def has_fractions(self) -> bool:
        return bool((self.distinct_numbers > np.floor(self.distinct_numbers)).any())

    @property
    def has_mixed_styles(self) -> bool:
        """True if every text is a number with another unit or decimal mark."""
        _, text_mask = self._parsed_values
        texts = self.summary.values.select_rows(np.flatnonzero(text_mask)).trimmed_texts
        return all(map(is_number, texts.to_pylist()))

    @property
    def is_all_integers(self) -> bool:
        return self.is_all_numbers and not self.has_fractions

    @property
    def is_unique(self) -> bool:
        """True if every row has a different value."""
        return not self.summary.unlisted_count and self.distinct_count == self.row_count

    @property
    def has_too_many_values(self) -> bool:
        """True if there are many distinct values, which occur less than twice on average."""
        return self.distinct_count > MAX_LOW_CARDINALITY and 2 * self.distinct_count > self.non_missing_count

    @property
    def has_high_cardinality(self) -> bool:
        is_all_distinct = self.non_missing_count >= 5 and self.distinct_count == self.non_missing_count
        return is_all_distinct or self.has_too_many_values

    @property
    def is_measurement_like(self) -> bool:
        """True for numbers that are unlike class codes, which are few, or consecutive and without a unit."""
        if not self.is_all_numbers or self.distinct_count <= 10:
            return False
        numbers = self.distinct_numbers
        is_consecutive = self.is_all_integers and numbers[-1] - numbers[0] == self.distinct_count - 1
        has_unit = bool(self.number_style.prefix or self.number_style.suffix)
        return not is_consecutive or self.has_too_many_values or has_unit

    @property
    def ambiguous_marker(self) -> str | None:
        """The first missing marker in the column that could also be a class, such as NA."""
        values = self.summary.values
        indices = np.flatnonzero(values.is_in(values.missing_markers.possible_class_markers))
        return values.get_text(indices[0]) if len(indices) else None

    @property
    def is_matrix_column(self) -> bool:
        return self.summary is MATRIX_COLUMN

    @cached_property
    def is_numeric(self) -> bool:
        """True if the column is intended as numbers, so that its few texts are errors rather than categories."""
        if self.summary.declared_type == "number" or not len(self.text_counts):
            return True
        if not self.is_mostly_numbers or (self.distinct_count <= 10 and self.text_counts.min() > 1):
            return False
        return self._are_rare(self.text_counts) or self.has_mixed_styles

    @property
    def has_zero_padded_codes(self) -> bool:
        """True for numbers like postcodes, whose leading zeros show that they are not quantities."""
        summary = self.summary
        if summary.declared_type or summary.unlisted_count:
            return False
        return summary.values.may_be_codes and summary.values.has_leading_zero

    def is_mostly_matching(self, predicate: Callable[[arrow.StringArray], Array]) -> bool:
        """Return True if the non-missing cells satisfy `predicate`, except for a few that then count as errors."""
        summary = self.summary
        if summary.declared_type == "number" or not len(self.text_counts) or summary.unlisted_count:
            return False
        value_indices = np.flatnonzero(~summary.values.missing_mask)
        if len(value_indices) > 1000:  # A sample rejects most columns quickly.
            sample = summary.values.select_rows(value_indices[sample_indices(len(value_indices), 200)])
            if predicate(sample.trimmed_texts).mean() < 0.3:
                return False
        match_mask = predicate(summary.values.select_rows(value_indices).trimmed_texts)
        mismatch_counts = summary.counts[value_indices][~match_mask]
        return bool(2 * mismatch_counts.sum() < self.non_missing_count) and self._are_rare(mismatch_counts)

    def _are_rare(self, value_counts: Array) -> bool:
        """Return True if the values with these row counts are few, or are in under 10% of the rows."""
        return len(value_counts) <= MAX_INVALID_VALUES or bool(10 * value_counts.sum() < self.row_count)


def build_profiles(
    column_names: Sequence[str], summaries: Mapping[int, ColumnSummary], decimal_mark: str | None
) -> dict[int, ColumnProfile]:
    """Return a profile for each summary, by column index.

    A column's decimal mark is the user's `decimal_mark`, or else inferred from its own cells, or else from the other
    columns.
    """
    text_columns = [summary.values for summary in summaries.values() if summary.declared_type is None]
    if decimal_mark is None and not any(map(_may_have_decimal_comma, text_columns)):
        decimal_mark = "."
    table_mark = None if decimal_mark else infer_decimal_mark(filter(_is_mostly_numeric, text_columns))
    profiles = {}
    for index, summary in summaries.items():
        values = summary.values
        candidate_marks = "." if summary.declared_type else decimal_mark or values.decimal_marks
        if len(candidate_marks) > 1 and table_mark:
            candidate_marks = table_mark
        ambiguous_number = values.find_number_with_separator(",") if len(candidate_marks) > 1 else None
        number_style = NumberStyle(candidate_marks[0], *values.number_affixes)
        profiles[index] = ColumnProfile(column_names[index], index, summary, number_style, ambiguous_number)
    return profiles


def _may_have_decimal_comma(values: ColumnCells) -> bool:
    return values.plain_numbers is None and values.find_number_with_separator(",.") is not None


def _is_mostly_numeric(values: ColumnCells) -> bool:
    _, invalid_indices = values.parse_numbers(NumberStyle(values.decimal_marks[0], *values.number_affixes))
    return 2 * len(invalid_indices) < len(values)
