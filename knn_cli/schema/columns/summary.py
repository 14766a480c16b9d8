"""Column summaries: the value counts that schema inference needs, mergeable across a table's partitions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from knn_cli.io import arrow
from knn_cli.io.table import DeclaredType
from knn_cli.schema.columns.cells import ColumnCells
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.columns.numeric_sample import select_sample
from knn_cli.utils.arrays import Array, mix_bits

MAX_SORTED_NUMBERS = 256
MAX_UNPADDED_CODE_LENGTH = 6
MIN_HASHED_TEXT_COUNT = 1_000
MAX_HASHED_TEXT_BYTES = 64  # Hashing copies the texts.


@dataclass(frozen=True)
class ColumnSummary:
    """A column's distinct cells and their counts. A column of many distinct numbers lists only a sample.

    Text values have a canonical order, so a rule that reads the first or a sample is independent of row order.
    """

    values: ColumnCells
    counts: Array  # shape (len(values),)
    unlisted_count: int = 0  # the other cells, each missing or a number in the style of those listed
    declared_type: DeclaredType | None = None
    has_declared_categories: bool = False  # True if the format lists the values, so no two are spellings of one
    category_order: tuple[str, ...] = ()  # the values in order, if the format declares one

    @cached_property
    def row_count(self) -> int:
        return int(self.counts.sum()) + self.unlisted_count

    def count_spellings(self) -> dict[str, int]:
        """Return the row count of each non-missing trimmed text."""
        spelling_counts: Counter[str] = Counter()
        texts = self.values.trimmed_texts.to_pylist()
        for text, count, is_missing in zip(texts, self.counts.tolist(), self.values.missing_mask):
            if not is_missing:
                spelling_counts[text] += count
        return dict(spelling_counts)


# The columns of a matrix need no inference, so they all share this summary.
MATRIX_COLUMN = ColumnSummary(ColumnCells(np.empty(0), MissingMarkers()), np.empty(0, np.int64), declared_type="number")


def summarise_column(
    column: ColumnCells,
    declared_type: DeclaredType | None,
    list_all_values: bool,
    list_all_integers: bool = False,
    decimal_mark: str | None = None,
) -> ColumnSummary:
    """Return the column's summary. `list_all_integers` prevents sampling an integer column, which may be the label."""
    if arrow.is_list_array(column.cells):
        if not list_all_values:
            return _summarise_list_lengths(column, declared_type)
        column = ColumnCells(column.trimmed_texts, column.missing_markers)
    if not list_all_values and column.may_be_codes:
        # The codes with a leading zero may all be in another partition. Longer numbers are rarely codes without one.
        code_length = arrow.get_byte_lengths(column.trimmed_texts)[~column.missing_mask].max()
        list_all_values = code_length <= MAX_UNPADDED_CODE_LENGTH or column.has_leading_zero
    may_be_sampled = not list_all_values and declared_type in (None, "number")
    sample = select_sample(column, list_all_integers, decimal_mark) if may_be_sampled else None
    if sample is not None:
        return ColumnSummary(sample, np.ones(len(sample), np.int64), len(column) - len(sample), declared_type)

    values, codes = column.dictionary_encoding
    if may_be_sampled and column.plain_numbers is not None:  # The cells are then converted only once.
        numbers = np.empty(len(values), column.plain_numbers.dtype)
        numbers[codes] = column.plain_numbers
        values.cache_plain_numbers(numbers)
    values, counts = _sort_values(values, np.bincount(codes, minlength=len(values)))
    return ColumnSummary(values, counts, declared_type=declared_type)


def merge_summaries(summaries: Sequence[ColumnSummary]) -> ColumnSummary:
    """Return the summary of a column, given its summary in each partition."""
    if len(summaries) == 1:
        return summaries[0]
    cells = arrow.concatenate_arrays([arrow.to_text(summary.values.cells) for summary in summaries])
    is_duration = any(summary.values.is_duration for summary in summaries)
    values, codes = ColumnCells(cells, summaries[0].values.missing_markers, is_duration).dictionary_encoding
    partition_counts = np.concatenate([summary.counts for summary in summaries])
    values, counts = _sort_values(values, np.bincount(codes, partition_counts, len(values)).astype(np.int64))
    # A partition whose column is empty may have been saved with any type.
    declared_types = {summary.declared_type for summary in summaries if not summary.values.missing_mask.all()}
    return ColumnSummary(
        values,
        counts,
        unlisted_count=sum(summary.unlisted_count for summary in summaries),
        declared_type=declared_types.pop() if len(declared_types) == 1 else None,
        has_declared_categories=all(summary.has_declared_categories for summary in summaries),
        # A partition may omit the categories that it does not use.
        category_order=max((summary.category_order for summary in summaries), key=len),
    )


def _summarise_list_lengths(column: ColumnCells, declared_type: DeclaredType | None) -> ColumnSummary:
    """Represent all stored lists of one length by a list of zeros, since formatting each list would be slow."""
    lengths = np.nan_to_num(arrow.to_numpy(pc.list_value_length(column.cells)), nan=-1).astype(np.int64)
    distinct_lengths, length_counts = np.unique_counts(lengths)
    texts = [f"[{', '.join(['0'] * length)}]" if length >= 0 else "" for length in distinct_lengths.tolist()]
    values, counts = _sort_values(ColumnCells(arrow.from_strings(texts), column.missing_markers), length_counts)
    return ColumnSummary(values, counts, declared_type=declared_type)


def _sort_values(values: ColumnCells, counts: Array) -> tuple[ColumnCells, Array]:
    """Sort distinct values and their counts. Many plain numbers are exempt: `ColumnProfile` sorts them faster."""
    if len(values) > MAX_SORTED_NUMBERS and values.plain_numbers is not None:
        return values, counts
    order = np.argsort(values.cells) if isinstance(values.cells, np.ndarray) else _order_texts(values.cells)
    sorted_values = values.select_rows(order)
    if values.has_cached_plain_numbers:
        numbers = values.plain_numbers
        sorted_values.cache_plain_numbers(None if numbers is None else numbers[order])
    return sorted_values, counts[order]


def _order_texts(texts: arrow.StringArray) -> Array:
    """Return indices that put distinct texts in an order that depends only on the texts."""
    lengths = arrow.get_byte_lengths(texts).astype(np.int64)
    if len(texts) > MIN_HASHED_TEXT_COUNT and lengths.mean() <= MAX_HASHED_TEXT_BYTES:
        # Sorting an identifier column by a hash of each text's first and last 8 bytes is several times faster.
        buffer = arrow.to_bytes(texts) + bytes(8)
        words = np.ndarray(len(buffer) - 7, "<u8", buffer, strides=(1,))  # One starts at each byte.
        ends = np.cumsum(lengths)
        starts = ends - lengths
        masks = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)[np.minimum(lengths, 8)]
        hashes = mix_bits(words[starts] & masks) + (words[np.maximum(starts, ends - 8)] & masks)
        order = np.argsort(hashes)
        if np.diff(hashes[order]).all():
            return order
    return arrow.to_numpy(pc.sort_indices(texts)).astype(np.intp)
