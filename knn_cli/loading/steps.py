"""The ordered steps that turn a file's raw batches into its data rows. Every loader runs this one list.

`read_rows` drives it over a whole table, and `stream_rows` over batches. Column matching and encoding follow both.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from knn_cli.io.table import Table
from knn_cli.loading.repeated_headers import drop_repeated_headers, find_header_despite_copies
from knn_cli.loading.totals import TotalsFilter

type HeaderFinder = Callable[[Table], Table]  # Moves the header row, if there is one, into `Table.names`.


class ReadingContext(NamedTuple):
    find_header: HeaderFinder
    is_whole_table: bool  # The file arrives as one batch.


class TableRows(NamedTuple):
    with_totals: Table  # For `impute`, which copies a totals row to its output.
    data: Table


def _keep_header(table: Table) -> Table:
    """The `HeaderFinder` for a table whose names are already final, such as a data frame or an inline row."""
    return table


def _apply_header(batches: Iterable[Table], context: ReadingContext) -> Iterator[Table]:
    """Find the header in the first batch that has a row or names, and give its names to all later batches."""
    batches = iter(batches)
    for batch in batches:
        if context.is_whole_table:
            yield find_header_despite_copies(batch, context.find_header)
        elif batch.may_have_header and not len(batch):
            yield batch
        else:
            first_batch = context.find_header(batch)
            names = first_batch.names
            yield first_batch
            yield from (replace(later_batch, names=names, may_have_header=False) for later_batch in batches)


def _skip_repeated_headers(batches: Iterable[Table], context: ReadingContext) -> Iterator[Table]:
    for batch in batches:
        yield from drop_repeated_headers(batch)


def _skip_totals_rows(batches: Iterable[Table], context: ReadingContext) -> Iterator[Table]:
    totals_filter = TotalsFilter()
    if context.is_whole_table:
        return map(totals_filter.filter_table, batches)
    return totals_filter.filter_stream(batches)


# An array or a typed format passes through each step without its cells being read.
READING_STEPS = (_apply_header, _skip_repeated_headers, _skip_totals_rows)


def stream_rows(batches: Iterable[Table], find_header: HeaderFinder) -> Iterator[Table]:
    """Yield the data rows of one file's batches. The rows do not depend on the batch boundaries.

    A batch keeps `may_have_header` only if it is empty and precedes the header. Warnings are in `Table.warnings`.
    """
    context = ReadingContext(find_header, is_whole_table=False)
    for step in READING_STEPS:
        batches = step(batches, context)
    return iter(batches)


def read_rows(table: Table, find_header: HeaderFinder = _keep_header) -> TableRows:
    """Return the data rows of a whole file. Warnings are in `data.warnings`."""
    context = ReadingContext(find_header, is_whole_table=True)
    outputs = {}
    for step in READING_STEPS:
        (table,) = step([table], context)
        outputs[step] = table
    return TableRows(with_totals=outputs[_skip_repeated_headers], data=table)
