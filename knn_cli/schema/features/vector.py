"""Vector features: fixed-length lists of numbers, such as embeddings. All dimensions share one scale factor."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow.compute as pc

from knn_cli.errors import DataError, format_count
from knn_cli.io import arrow
from knn_cli.io.number_formats import PLAIN_STYLE
from knn_cli.messages import Hint, Option
from knn_cli.schema.columns.cells import ColumnCells
from knn_cli.schema.columns.formatting import ColumnFormat, count_decimals, round_half_away_from_zero
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.columns.selectors import get_column
from knn_cli.schema.features.base import MAX_MAGNITUDE, Feature, FitContext, are_all_valid
from knn_cli.schema.features.context import TransformContext
from knn_cli.utils import resources
from knn_cli.utils.arrays import Array, argsort_descending, iterate_slices, sample_indices, sort_unique
from knn_cli.utils.formatting import format_number, to_json_number

_FIRST_ITEM = r"(?:[-+]?\.?[0-9]|nan|NaN|null|None|(?:np|numpy)\.(?:float|u?int))"
_LIST = rf"(?:\[\s*{_FIRST_ITEM}[^\[\]]*\]|\[\s*\[[\[\s]*{_FIRST_ITEM}[^\"']*\]\s*\])"
_TUPLE_ITEM = r"(?:[-+]?\.?[0-9][-+.0-9eE]*|nan|None|(?:np|numpy)\.\w+\([^()]*\))"
_TUPLE = rf"\(\s*(?:{_TUPLE_ITEM}\s*,\s*)+{_TUPLE_ITEM}?\s*\)"  # Without a comma, (5) is -5 in accounting notation.
NUMBER_LIST_PATTERN = rf"^(?:{_LIST}|{_TUPLE}|(?:array|tensor)\({_LIST}[^\[\]]*\))$"
EMPTY_LIST_PATTERN = r"^(?:\[\s*\]|\(\s*\))$"
LIST_START_PATTERN = rf"^(?:array|tensor)?[\[(][\[\s]*{_FIRST_ITEM}"
# These replacements convert Python's repr of NumPy scalars, arrays, tensors and tuples to a plain list.
REPR_REPLACEMENTS = (
    (r"(?:np|numpy)\.\w+\(([^()]*)\)", r"\1"),
    (r"(?s)^(?:array|tensor)\((\[.*\])[^\[\]]*\)$", r"\1"),
    (r"^\(([^,]*,[^()]*|\s*)\)$", r"[\1]"),
)
# If the most frequent length exceeds this fraction, other lengths are invalid rows. Otherwise the column is invalid.
MIN_COMMON_LENGTH_FRACTION = 0.6
LENGTH_SAMPLE_SIZE = 50
NUMBERS_PER_CHUNK = 1 << 20
MAX_DISPLAYED_NUMBERS = 3


class ParsedLists(NamedTuple):
    numbers: Array  # the items of all cells, concatenated
    lengths: Array  # shape (row_count,)
    is_malformed: Array  # shape (row_count,)


@dataclass(frozen=True)
class VectorFeature(Feature):
    """Values have shape (row_count, length), or (row_count,) if `length` is 1, and are NaN where missing."""

    type_name = "vector"
    report_heading = "Vectors"

    length: int

    @property
    def dimension_count(self) -> int:
        return self.length

    @classmethod
    def accepts_column(cls, profile: ColumnProfile, fit_context: FitContext) -> bool:
        # In accounting notation, (1,234) is a number and not a tuple.
        if not profile.text_cell_count or profile.is_mostly_numbers:
            return False
        pattern = f"{NUMBER_LIST_PATTERN}|{EMPTY_LIST_PATTERN}"
        if not profile.is_mostly_matching(lambda texts: arrow.match_regex(texts, pattern)):
            return False
        lengths, _ = _sample_lengths(profile)
        return len(lengths) > 0

    @classmethod
    def from_column(cls, profile: ColumnProfile, fit_context: FitContext) -> Self:
        lengths, row_counts = _sample_lengths(profile)
        row_counts_by_length = np.bincount(lengths, row_counts)
        if row_counts_by_length.max() <= MIN_COMMON_LENGTH_FRACTION * row_counts.sum():
            option = Option("ignore", columns=[get_column(fit_context.column_names, profile.column_index)])
            hint = Hint(t", or give {option}")
            raise DataError(
                t"{fit_context.describe_column(profile.column_index)} holds numeric lists of unequal length, "
                t"such as {lengths.min():,} and {lengths.max():,}. Pad or truncate them to one length{hint}."
            )
        return cls(profile.name, (profile.column_index,), int(row_counts_by_length.argmax()))

    def parse_values(self, transform_context: TransformContext) -> Array:
        (column_index,) = self.column_indices
        cells = transform_context.cells[column_index]
        numbers, lengths, is_malformed = self._parse_lists(cells)

        malformed_rows = np.flatnonzero(is_malformed)
        if len(malformed_rows):
            problem = "which is not a list of numbers like [0.1, 0.2]."
            hint = ""
            if "..." in cells.get_text(malformed_rows[0]):
                hint = " NumPy prints a long array with ... in it; save it as a list, or as Parquet."
            transform_context.reject_cells(column_index, malformed_rows, problem, hint)
        has_expected_length = lengths == self.length
        mismatched_rows = np.flatnonzero(~has_expected_length & (lengths > 0) & ~is_malformed)
        if len(mismatched_rows):
            actual_count = format_count(lengths[mismatched_rows[0]], "number")
            problem = f"{actual_count} where the others have {self.length:,}. Correct it, or leave it empty."
            transform_context.reject_rows(column_index, mismatched_rows, problem)

        row_count = len(lengths)
        if has_expected_length.all():
            matrix = numbers.reshape(row_count, self.length)
        else:
            resources.require_memory(8 * row_count * self.length, transform_context.table.source)
            matrix = np.full((row_count, self.length), np.nan, np.result_type(numbers, np.float32))
            matrix[has_expected_length] = numbers[np.repeat(has_expected_length, lengths)].reshape(-1, self.length)
        if not are_all_valid(matrix):
            overflow_rows = np.flatnonzero((np.abs(matrix) > np.float64(MAX_MAGNITUDE)).any(axis=1))
            problem = f"with a number beyond {MAX_MAGNITUDE:g}. Correct it."
            transform_context.reject_rows(column_index, overflow_rows, problem)
            has_nan = np.isnan(matrix).any(axis=1) & ~is_malformed
            transform_context.missing_counts[self.name] = int(has_nan.sum()) - len(mismatched_rows)
        return matrix if self.length > 1 else matrix[:, 0]

    def _parse_lists(self, cells: ColumnCells) -> ParsedLists:
        if arrow.is_list_array(cells.cells):
            chunks = [_flatten_arrow_lists(chunk) for chunk in arrow.get_chunks(cells.cells)]
        else:
            row_slices = iterate_slices(len(cells), NUMBERS_PER_CHUNK // self.length)
            chunks = [_parse_text_lists(cells.select_rows(row_slice)) for row_slice in row_slices]
        if not chunks:
            return _parse_text_lists(cells)
        if len(chunks) == 1:  # Avoid copying the numbers.
            return chunks[0]
        return ParsedLists(*(np.concatenate(arrays) for arrays in zip(*chunks)))

    def recognises_cell(self, cell: str) -> bool:
        return re.match(NUMBER_LIST_PATTERN, cell) is not None

    def format_cells(
        self, values: Array, observed_values: Array | None, column_formats: Sequence[ColumnFormat]
    ) -> list[arrow.StringArray]:
        examples = column_formats[0].sample_texts()
        delimiter = " " if examples and not any("," in text for text in examples) else ", "
        rounded_values = round_half_away_from_zero(values, count_decimals(observed_values))
        rows = rounded_values.reshape(len(values), -1).tolist()
        row_texts = (delimiter.join(repr(number).removesuffix(".0") for number in row) for row in rows)
        return [arrow.from_strings([f"[{text}]" for text in row_texts])]

    def format_value(self, value: Any, digits: int = 7) -> str:
        if np.isnan(value).all():
            return "?"
        leading_numbers = np.atleast_1d(value)[:MAX_DISPLAYED_NUMBERS]
        items = [format_number(float(number), min(digits, 3)) for number in leading_numbers]
        if self.length > MAX_DISPLAYED_NUMBERS:
            items.append("...")
        return f"[{', '.join(items)}]"

    def to_json(self, value: Any) -> Any:
        return [to_json_number(number) for number in np.atleast_1d(value).tolist()]

    def describe_range(self, extremes: Array, digits: int = 4) -> str:
        return format_count(self.length, "number")

    def range_to_json(self, extremes: Array) -> dict[str, Any]:
        return {
            "kind": self.type_name,
            "length": self.length,
            "min": float(extremes.min()),
            "max": float(extremes.max()),
        }

    @property
    def expected_input(self) -> str:
        return f"a list of {format_count(self.length, 'number')}, like [0.1, 0.2]"

    @property
    def report_entry(self) -> str | None:
        return f"{self.name} ({format_count(self.length, 'number')})"

    def serialize(self) -> dict[str, Any]:
        return {"length": self.length}

    @classmethod
    def deserialize(cls, name: str, column_indices: tuple[int, ...], state: Mapping[str, Any]) -> Self:
        (column_index,) = column_indices
        length = int(state["length"])
        if not 0 < length < 1 << 24:
            raise ValueError("the vector length is out of range")
        return cls(name, (column_index,), length)


def _flatten_arrow_lists(lists: Any) -> ParsedLists:
    """Return the contents of an Arrow list array. A null has length 0."""
    lengths = np.nan_to_num(arrow.to_numpy(pc.list_value_length(lists))).astype(np.intp)
    return ParsedLists(arrow.to_numpy(lists.flatten()), lengths, np.zeros(len(lists), bool))


def _parse_text_lists(cells: ColumnCells) -> ParsedLists:
    """Return the contents of cells like "[1, 2]", "(1, 2)" or "array([1 2])". A missing cell has length 0."""
    texts = arrow.combine_chunks(arrow.replace_cells(cells.trimmed_texts, cells.missing_mask))
    if arrow.contains_substring(texts, "("):
        for pattern, replacement in REPR_REPLACEMENTS:
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    is_bracketed = arrow.to_numpy(pc.starts_with(texts, "[")) & arrow.to_numpy(pc.ends_with(texts, "]"))
    contents = pc.ascii_trim_whitespace(pc.replace_substring(pc.utf8_trim(texts, "[] \r\n"), ",", " "))
    items, row_indices = arrow.flatten_lists(pc.ascii_split_whitespace(contents))
    is_blank = arrow.get_blank_mask(items)
    if is_blank.any():
        items = arrow.take_rows(items, np.flatnonzero(~is_blank))
        row_indices = row_indices[~is_blank]
    numbers, invalid_items = ColumnCells(items, MissingMarkers(added=("none",))).parse_numbers(PLAIN_STYLE)
    is_malformed = ~is_bracketed & ~cells.missing_mask
    is_malformed[row_indices[invalid_items]] = True
    return ParsedLists(numbers, np.bincount(row_indices, minlength=len(texts)), is_malformed)


def _sample_lengths(profile: ColumnProfile) -> tuple[Array, Array]:
    """Return `(lengths, row_counts)` for a sample of the distinct non-empty lists, including the most frequent."""
    distinct_cells = profile.summary.values
    row_counts = profile.summary.counts
    # Only the start is matched, since a cell may hold thousands of numbers.
    list_indices = np.flatnonzero(arrow.match_regex(distinct_cells.trimmed_texts, LIST_START_PATTERN))
    mode_index = list_indices[argsort_descending(row_counts[list_indices], 1)]
    sampled_indices = list_indices[sample_indices(len(list_indices), LENGTH_SAMPLE_SIZE)]
    selected_indices = sort_unique(np.append(sampled_indices, mode_index))
    lengths = _parse_text_lists(distinct_cells.select_rows(selected_indices)).lengths
    return np.maximum(lengths, 1), row_counts[selected_indices]
