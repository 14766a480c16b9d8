"""Report all invalid rows in one error or, with `--skip-bad-rows`, in a warning for each file."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from knn_cli.errors import RowError, format_count
from knn_cli.io.row_errors import merge_invalid_columns
from knn_cli.io.table import InvalidColumn, InvalidRows
from knn_cli.messages import Column, Hint, Joined, Lines, Location, Message, MessagePart, Option, Renderer, quote
from knn_cli.utils.parallel import ExecutionContext

SKIP_OPTION = Option("skip-bad-rows")
MAX_LISTED_COLUMNS = 10
MAX_LISTED_LINES = 10
MAX_SUGGESTED_OPTIONS = 50


@dataclass(frozen=True)
class SkippableProblem(MessagePart):
    """The problem of a file's only invalid row, followed by the hint to skip it."""

    problem: Message

    def render(self, renderer: Renderer) -> str:
        hint = Hint(t" {SKIP_OPTION} goes on without the row.")
        return renderer.render(t"{self.problem}{hint}")


def merge_invalid_rows(reports: Iterable[InvalidRows | None]) -> InvalidRows | None:
    """Return the union of reports on one file, or None if it has no invalid row."""
    nonempty_reports = [report for report in reports if report]
    if not nonempty_reports:
        return None
    return InvalidRows(
        np.sort(np.concatenate([report.line_numbers for report in nonempty_reports])),
        min((report.first_error for report in nonempty_reports), key=lambda error: error.line_number),
        merge_invalid_columns(column for report in nonempty_reports for column in report.invalid_columns),
        any(report.has_malformed_rows for report in nonempty_reports),
    )


def report_invalid_rows(reports: Iterable[InvalidRows | None], skip_bad_rows: bool, context: ExecutionContext) -> None:
    """Raise a `RowError` for any invalid rows, or warn that they are skipped. `reports` has an entry for each file."""
    nonempty_reports = [report for report in reports if report]
    if nonempty_reports and not skip_bad_rows:
        first_error = nonempty_reports[0].first_error
        raise RowError(first_error.source, first_error.line_number, _describe_invalid_rows(nonempty_reports))
    for report in nonempty_reports:
        row_count = format_count(len(report.line_numbers), "bad row")
        lines = Lines(report.line_numbers, MAX_LISTED_LINES)
        context.warn(t"{report.first_error.source}: skipped {row_count} ({lines}).")


def _describe_invalid_rows(reports: Sequence[InvalidRows]) -> Message:
    """Return the problem text of an error that is located at the first invalid row."""
    first_error = reports[0].first_error
    line_numbers = reports[0].line_numbers
    other_row_count = sum(len(report.line_numbers) for report in reports[1:])
    row_count = len(line_numbers) + other_row_count
    other_files = f", and {other_row_count:,} in other files" if other_row_count else ""
    total = t"In all, {row_count:,} rows are bad ({Lines(line_numbers, MAX_LISTED_LINES)}{other_files})"
    columns = merge_invalid_columns(column for report in reports for column in report.invalid_columns)
    origins = [(column.source, column.line) for column in columns]
    is_first_error_in_column = (first_error.source, first_error.line_number) in origins
    if not columns or (len(columns) == 1 and is_first_error_in_column):  # The first error covers any invalid column.
        if row_count == 1:
            return SkippableProblem(first_error.problem)
        skip_hint = Hint(t"; {SKIP_OPTION} goes on without them")
        return t"{first_error.problem} {total}{skip_hint}."

    sentences: list[Message] = [] if is_first_error_in_column else [first_error.problem]
    sentences.append(_describe_columns(columns, first_error.source))
    if row_count > 1:
        sentences.append(t"{total}.")
    header_hint: Message = ""
    if sum(column.may_be_header for column in columns) > 1:
        header_hint = Hint(t" If the first row names the columns, give {Option('header')}.")
    options = _suggest_options(columns, any(report.has_malformed_rows for report in reports))
    options_hint = Hint(t"; or, to go on without them, give {_join_with_spaces(options)}")
    return t"{_join_with_spaces(sentences)}{header_hint} Correct the cells{options_hint}"


def _join_with_spaces(messages: Sequence[Message]) -> Message:
    return Joined(messages, max_count=len(messages), separator=" ")


def _describe_columns(columns: Sequence[InvalidColumn], source: str) -> Message:
    """Return a sentence on each column's first invalid cell, with its file if that is not `source`."""
    verb = "has" if len(columns) == 1 else "have"
    sentences: list[Message] = [f"{format_count(len(columns), 'column')} {verb} invalid cells."]
    for column in columns[:MAX_LISTED_COLUMNS]:
        location = Lines([column.line]) if column.source == source else Location(column.source, column.line)
        origin = t" ({location})" if column.line else ""
        sentences.append(t"Column {Column(column.name)}{origin} holds {quote(column.cell)}, {column.problem}")
    if len(columns) > MAX_LISTED_COLUMNS:
        sentences.append(f"{len(columns) - MAX_LISTED_COLUMNS:,} more are not listed.")
    return _join_with_spaces(sentences)


def _suggest_options(columns: Sequence[InvalidColumn], has_malformed_rows: bool) -> list[Option]:
    """Return options that resolve every invalid row: `--missing` where it can, and `--skip-bad-rows` for the rest."""
    options_by_marker = defaultdict[str, list[Option]](list)
    for column in columns:
        for marker, option in (column.marker_options or {}).items():
            options_by_marker[marker].append(option)
    options = []
    for marker, column_options in options_by_marker.items():
        is_widespread = len(column_options) > MAX_LISTED_COLUMNS
        options += [Option("missing", f"*={marker}")] if is_widespread else column_options
    if len(options) > MAX_SUGGESTED_OPTIONS:
        return [SKIP_OPTION]
    if has_malformed_rows or any(column.marker_options is None for column in columns):
        options.append(SKIP_OPTION)
    return options
