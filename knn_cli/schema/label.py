"""Choose, validate and fit the label column."""

from collections.abc import Container, Mapping, Sequence

import numpy as np

from knn_cli.errors import DataError, format_list
from knn_cli.io.number_formats import is_number
from knn_cli.io.table import Table
from knn_cli.messages import Hint, Message, Option, quote
from knn_cli.schema.columns.cells import ColumnCells
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.columns.numeric_sample import MAX_LOW_CARDINALITY
from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.columns.selectors import get_column
from knn_cli.schema.columns.vocabulary import normalize_spelling
from knn_cli.schema.features.base import Feature, FitContext
from knn_cli.schema.features.category import CategoryFeature
from knn_cli.schema.features.date_detection import is_date_column
from knn_cli.schema.features.number import NumberFeature
from knn_cli.utils.arrays import Array

LABEL_NAMES = ("label", "class", "target")
MAX_NUMERIC_CLASS_COUNT = 100
MIN_CLASS_SIZE = 5  # A value in fewer rows is rare.
MIN_ONE_HOT_ROWS = 30
MIN_HEADER_CHECK_ROWS = 20
LABEL_OPTION = Option("label")
REGRESSION_HINT = Hint(t" To predict a number, give {Option('regress')}.")


def choose_label(
    profiles: Mapping[int, ColumnProfile], column_names: Sequence[str], is_regression: bool, source: str
) -> int:
    """Return the index of the column with a name in `LABEL_NAMES`, or else of the last one.

    `profiles` has the candidates, by column index. Raises a `DataError` if the choice is ambiguous or implausible.
    """
    if not profiles:
        raise DataError(t"{source}: no column is left to be the label. Name it with {LABEL_OPTION}.")
    candidates = list(profiles.values())
    last_column = candidates[-1]
    last_column_problem = _find_last_column_problem(candidates, is_regression)
    named_columns = [profile for profile in candidates if profile.name.casefold() in LABEL_NAMES]
    if len(named_columns) > 1:
        problem = f"{' and '.join(quote(profile.name) for profile in named_columns)} could each be the label"
    elif named_columns:
        named_column = named_columns[0]
        if named_column.name.casefold() != "class" or named_column is last_column or last_column_problem:
            return named_column.column_index
        problem = f"the label could be {quote(named_column.name)} or the last column, {quote(last_column.name)}"
    elif last_column_problem:
        problem = f"the last column, {quote(last_column.name)}, {last_column_problem}, so it may not be the label"
    else:
        return last_column.column_index
    suggestions = "" if is_regression else _suggest_class_label(candidates, column_names)
    raise DataError(t"{source}: {problem}. Name the label with {LABEL_OPTION}.{suggestions}")


def _find_last_column_problem(candidates: Sequence[ColumnProfile], is_regression: bool) -> str | None:
    """Return why the last candidate is implausible as the label, as a verb phrase, or None."""
    problem = _find_label_problem(candidates[-1], candidates[0], is_regression)
    if problem or candidates[-1].distinct_count != 1:
        return problem
    has_text_classes = any(_is_class_like(profile) and not profile.is_all_numbers for profile in candidates)
    return "has one value" if has_text_classes else None


def _find_label_problem(label: ColumnProfile, first_column: ColumnProfile, is_regression: bool) -> str | None:
    if label.summary.declared_type == "vector":
        return "holds lists"
    if is_date_column(label):
        return "holds dates"
    if is_regression:
        return None if label.is_mostly_numbers else "does not hold numbers"
    if label.has_fractions and label.is_mostly_numbers:
        return "holds fractions"
    if label.non_missing_count < label.row_count:
        return "has missing cells"
    if label.has_too_many_values:
        return f"has {label.distinct_count:,} different values"
    if label.is_measurement_like:
        return f"holds {label.distinct_count:,} different numbers, as measurements do"
    has_several_integers = label.is_all_integers and label.distinct_count > 2
    if has_several_integers and not first_column.is_numeric and not first_column.has_high_cardinality:
        return f"holds numbers while the first, {quote(first_column.name)}, holds categories"
    return None


def _suggest_class_label(candidates: Sequence[ColumnProfile], column_names: Sequence[str]) -> Message:
    """Return sentences, each with a leading space, on the columns and options that could give a label."""
    class_like_names = [profile.name for profile in candidates if _is_class_like(profile)]
    suggestion = f" These look like classes: {format_list(class_like_names)}." if class_like_names else ""
    last_column = candidates[-1]
    if last_column.is_measurement_like:
        return t"{suggestion}{REGRESSION_HINT}"
    if marker := last_column.ambiguous_marker:
        option = Option("not-missing", marker, [get_column(column_names, last_column.column_index)])
        hint = Hint(t" If {quote(marker)} is a class, give {option}.")
        return t"{suggestion}{hint}"
    return suggestion


def _is_class_like(profile: ColumnProfile) -> bool:
    # Whether over MAX_LOW_CARDINALITY numbers are all listed depends on row order, so they never count.
    max_class_count = MAX_LOW_CARDINALITY
    if not profile.is_all_numbers:
        max_class_count = max(max_class_count, profile.row_count // 100)
    return (
        2 <= profile.distinct_count <= max_class_count
        and 2 * profile.distinct_count <= profile.row_count
        and not profile.is_measurement_like
        and not profile.has_fractions
        and not profile.summary.unlisted_count
        and profile.non_missing_count >= 0.9 * profile.row_count
    )


def fit_label(profile: ColumnProfile, fit_context: FitContext, is_regression: bool, on_continuous: str) -> Feature:
    """Return a numeric or categorical label. `on_continuous` is `ColumnOptions.on_continuous_label`."""
    if is_regression:
        return NumberFeature.from_column(profile, fit_context)
    subject = fit_context.describe_column(profile.column_index)
    if not profile.non_missing_count:
        hint = Hint(t" Name another with {LABEL_OPTION}.")
        raise DataError(t"{subject} is the label, and it is empty.{hint}")
    if on_continuous == "error" and _is_continuous(profile):
        hint = Hint(t"; to treat each as a class, give {Option('no-regress')}")
        raise DataError(
            t"{subject} is the label, and has {len(profile.distinct_numbers):,} distinct numbers, most of them rare. "
            t"To predict a number, give {Option('regress')}{hint}."
        )
    if on_continuous != "ignore" and profile.is_measurement_like:
        fit_context.warn(t"{subject} has {profile.distinct_count:,} classes.{REGRESSION_HINT}")
    label = CategoryFeature.from_values(profile, fit_context)
    label.vocabulary.reject_padded_numbers(subject, include_leading_zeros=True)
    if profile.distinct_count == 1 and len(label.categories) == 1:
        hint = Hint(t" Is the {LABEL_OPTION} another column?")
        fit_context.warn(t"{subject} has one class, so every prediction is that class.{hint}")
    return label


def _is_continuous(profile: ColumnProfile) -> bool:
    """Return True if the column has many distinct numbers, and most of them are rare."""
    if len(profile.distinct_numbers) <= MAX_NUMERIC_CLASS_COUNT or not profile.is_mostly_numbers:
        return False
    return bool(np.mean(profile.count_rows_by_number() < MIN_CLASS_SIZE) > 0.5)


def reject_possible_header(label: ColumnProfile, first_cell: str, source: str) -> None:
    """Raise a `DataError` if the label in the first row of a table without a header occurs in no other row."""
    if label.row_count < MIN_HEADER_CHECK_ROWS or is_number(first_cell):
        return
    key = normalize_spelling(first_cell)
    spelling_counts = label.summary.count_spellings()
    occurrence_count = sum(count for text, count in spelling_counts.items() if normalize_spelling(text) == key)
    if occurrence_count == 1:
        raise DataError(
            t"{source}: the first row's label, {quote(first_cell)}, is found nowhere else, so the row may "
            t"be a header. Give {Option('header')} or {Option('no-header')}."
        )


def find_trailing_one_hot_columns(table: Table, excluded_columns: Container[int | None]) -> range | None:
    """Return the indices of two or more last columns of 0 and 1 that have exactly one 1 in each row, or None."""
    if len(table) < MIN_ONE_HOT_ROWS:
        return None
    last_index = max((index for index in range(table.column_count) if index not in excluded_columns), default=0)

    def read_indicator(column_index: int, row_slice: slice) -> Array | None:
        if column_index < 1 or column_index in excluded_columns:
            return None
        if table.declared_types.get(column_index, "number") != "number":
            return None
        numbers = ColumnCells(table.get_cells(column_index), MissingMarkers()).select_rows(row_slice).plain_numbers
        return numbers if numbers is not None and ((numbers == 0) | (numbers == 1)).all() else None

    # The first rows rule out most tables quickly. Only all rows can confirm.
    if any(read_indicator(index, slice(MIN_ONE_HOT_ROWS)) is None for index in (last_index, last_index - 1)):
        return None
    one_counts = np.zeros(len(table))
    for column_index in range(last_index, 0, -1):
        indicator = read_indicator(column_index, slice(None))
        if indicator is None:
            return None
        one_counts += indicator
        if one_counts.max() > 1:
            return None
        if one_counts.all():
            return range(column_index, last_index + 1) if column_index < last_index else None
    return None
