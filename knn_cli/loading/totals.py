"""Skip the totals row that ends a spreadsheet, or each of several concatenated ones.

A section is the rows between two headers. Its last row is a totals row if it starts with a word such as "Total", and
one of its cells is the sum of the section's other cells in that column.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from knn_cli.errors import DataError
from knn_cli.io import arrow
from knn_cli.io.number_formats import NumberStyle
from knn_cli.io.table import Table, describe_skipped_lines
from knn_cli.schema.columns.cells import ColumnCells
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.utils.arrays import Array

TOTALS_WORDS = {
    "total",
    "totals",
    "grand total",
    "sum",
    "summe",
    "gesamt",
    "totale",
    "totaal",
    "合计",
    "总计",
    "合計",
    "總計",
}
LEADING_COLUMN_COUNT = 3  # The totals word is the first non-empty cell among these.
DECIMAL_MARK_ORDERS = (".,", ",.")
STYLE_SAMPLE_ROWS = 64  # The first rows of a section set each column's unit.
# A stream's batches are summed, and released, when they reach either limit.
MAX_BUFFERED_BATCHES = 256
MAX_BUFFERED_BYTES = 32 << 20


class SectionSums:
    """The column sums of a section, computed lazily, since few rows start with a totals word."""

    def __init__(self, column_count: int) -> None:
        self._batches: list[Table] = []
        self._buffered_bytes = 0
        self._units: dict[int, tuple[str, str]] | None = None  # By index, for the columns that hold numbers.
        self._sums = np.zeros((column_count, len(DECIMAL_MARK_ORDERS)))
        self._nonzero_counts = np.zeros(self._sums.shape, np.int64)

    def add_rows(self, batch: Table) -> None:
        if len(batch):
            self._batches.append(batch)

    def limit_memory(self, batch: Table) -> None:
        """Count `batch` against the buffer limits, and sum the buffer if it exceeds them."""
        self._buffered_bytes += sum(batch.get_cells(index).nbytes for index in range(batch.column_count))
        is_full = len(self._batches) >= MAX_BUFFERED_BATCHES or self._buffered_bytes > MAX_BUFFERED_BYTES
        if is_full and self._has_style_sample():
            self._sum_batches()

    def matches_row(self, row: Table) -> bool:
        """Return True if a cell of the one-row table is the sum of two or more nonzero numbers of its column."""
        sums = self if self._has_style_sample() else self._copy()  # Later rows may still change the units.
        sums._sum_batches()
        for index, unit in (sums._units or {}).items():
            totals = np.concatenate(_parse_numbers(ColumnCells(row.get_cells(index), MissingMarkers()), unit))
            # The cells may show fewer digits than were added up.
            is_sum = np.isclose(sums._sums[index], totals, rtol=1e-3, atol=0) & np.isfinite(totals) & (totals != 0)
            if (is_sum & (sums._nonzero_counts[index] > 1)).any():
                return True
        return False

    def _has_style_sample(self) -> bool:
        return self._units is not None or sum(map(len, self._batches)) >= STYLE_SAMPLE_ROWS

    def _copy(self) -> SectionSums:
        copy = SectionSums(len(self._sums))
        copy._batches = list(self._batches)
        return copy

    def _sum_batches(self) -> None:
        if not self._batches:
            return
        if self._units is None:
            self._units = self._find_units()
        for index, unit in self._units.items():
            for order_index, numbers in enumerate(_parse_numbers(self._join_cells(index), unit)):
                numbers = numbers[np.isfinite(numbers)]
                with np.errstate(over="ignore", invalid="ignore"):
                    self._sums[index, order_index] += numbers.sum()
                self._nonzero_counts[index, order_index] += np.count_nonzero(numbers)
        self._batches = []
        self._buffered_bytes = 0

    def _find_units(self) -> dict[int, tuple[str, str]]:
        """Return the unit of each column whose first rows hold a number, or nothing."""
        units = {}
        for index in range(len(self._sums)):
            sample = self._join_cells(index).select_rows(slice(STYLE_SAMPLE_ROWS))
            if sample.missing_mask.all() or np.isfinite(_parse_numbers(sample, sample.number_affixes)[0]).any():
                units[index] = sample.number_affixes
        return units

    def _join_cells(self, index: int) -> ColumnCells:
        chunks = [arrow.to_text(batch.get_cells(index)) for batch in self._batches]
        return ColumnCells(arrow.concatenate_arrays(chunks), MissingMarkers())


def _parse_numbers(cells: ColumnCells, unit: tuple[str, str]) -> list[Array]:
    """Return the cells as float64, NaN where there is no number, once for each of `DECIMAL_MARK_ORDERS`."""
    if cells.plain_numbers is not None and not _may_group_thousands(cells):
        return [cells.plain_numbers.astype(float)] * len(DECIMAL_MARK_ORDERS)
    styles = ((NumberStyle(marks[0], *unit), marks) for marks in DECIMAL_MARK_ORDERS)
    return [cells.parse_numbers_in_any_style(style, marks)[0].astype(float) for style, marks in styles]


def _may_group_thousands(cells: ColumnCells) -> bool:
    """Return True if every point in these plain numbers could separate thousands, as in 1.234."""
    if isinstance(cells.cells, np.ndarray) or not arrow.contains_substring(cells.cells, "."):
        return False
    first_cells = cells.select_rows(slice(STYLE_SAMPLE_ROWS)).trimmed_texts
    return not arrow.match_regex(first_cells, r"\.([0-9]{0,2}|[0-9]{4,})$").any()


class TotalsFilter:
    """Removes the totals rows of one file."""

    def __init__(self) -> None:
        self._section: SectionSums | None = None

    def filter_table(self, table: Table) -> Table:
        """Return a whole file's `table` without its totals rows."""
        table, ends_in_totals = self._filter_batch(table)
        return _drop_totals_rows(table, [len(table) - 1]) if ends_in_totals else table

    def filter_stream(self, batches: Iterable[Table]) -> Iterator[Table]:
        """Yield the batches without totals rows. Only a row that may be one waits for the next row."""
        pending: list[Table] = []  # The candidate row's batch, then any batches without rows.
        try:
            for batch in batches:
                if pending and not len(batch) and not len(batch.repeated_header_lines):
                    pending.append(batch)
                    continue
                if pending and _starts_section(batch):
                    pending[0] = _drop_totals_rows(pending[0], [0])
                yield from pending
                pending = []
                batch, ends_in_totals = self._filter_batch(batch)
                if self._section:
                    self._section.limit_memory(batch)
                if ends_in_totals:
                    batch, candidate = batch.split_at_line(int(batch.line_numbers[-1]))
                    pending = [candidate]
                yield batch
        except DataError:
            yield from pending
            raise
        if pending:
            pending[0] = _drop_totals_rows(pending[0], [0])
        yield from pending

    def _filter_batch(self, batch: Table) -> tuple[Table, bool]:
        """Drop the totals rows that precede a header. Also return True if the last row is one, unless more follow."""
        if not batch.header_is_optional or batch.matrix is not None:
            return batch, False
        totals_indices = []
        start = 0
        for stop in np.searchsorted(batch.line_numbers, batch.repeated_header_lines).tolist():
            if self._add_rows(batch.take_rows(slice(start, stop))):
                totals_indices.append(stop - 1)
            self._section = None
            start = stop
        ends_in_totals = self._add_rows(batch.take_rows(slice(start, None)) if start else batch)
        return _drop_totals_rows(batch, totals_indices), ends_in_totals

    def _add_rows(self, rows: Table) -> bool:
        """Add `rows` to the current section. Return True if the last one holds the totals of those before it."""
        if not len(rows):
            return False
        if self._section is None:
            self._section = SectionSums(rows.column_count)
        section = self._section
        if not _ends_in_totals_word(rows):
            section.add_rows(rows)
            return False
        last_row = rows.take_rows(slice(len(rows) - 1, None))
        section.add_rows(rows.take_rows(slice(len(rows) - 1)))
        is_totals_row = section.matches_row(last_row)
        section.add_rows(last_row)
        return is_totals_row


def _ends_in_totals_word(rows: Table) -> bool:
    leading_columns = rows.select_columns(list(range(min(LEADING_COLUMN_COUNT, rows.column_count))))
    (cells,) = leading_columns.take_rows(slice(len(rows) - 1, None)).get_first_rows(1)
    return next(filter(None, cells), "").rstrip(":： ").casefold() in TOTALS_WORDS


def _starts_section(batch: Table) -> bool:
    header_lines = batch.repeated_header_lines
    return len(header_lines) > 0 and (not len(batch) or header_lines[0] < batch.line_numbers[0])


def _drop_totals_rows(table: Table, row_indices: list[int]) -> Table:
    if not row_indices:
        return table
    line_numbers = table.line_numbers[row_indices]
    return replace(
        table.drop_rows(np.array(row_indices)),
        totals_lines=np.append(table.totals_lines, line_numbers),
        warnings=table.warnings + describe_skipped_lines(table.source, "a row of totals", line_numbers),
    )
