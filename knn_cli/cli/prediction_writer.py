"""Predict batches of queries as they arrive, and write the predictions in the requested format."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TYPE_CHECKING

import numpy as np

from knn_cli.cli.report.output import to_json, write_stdout
from knn_cli.cli.report.predictions import (
    build_table_columns,
    expand_to_queries,
    format_json_lines,
    format_label_lines,
    take_or_fill,
)
from knn_cli.cli.report.table_files import NamedColumns, WriteTable
from knn_cli.errors import DataError
from knn_cli.io import arrow
from knn_cli.loading.queries import QueryBatch
from knn_cli.messages import Location, Option
from knn_cli.model.classification import MAX_PROBABILITY_CELLS
from knn_cli.model.predictor import Predictor
from knn_cli.model.vote import Predictions
from knn_cli.model_selection.leakage_monitor import LeakageMonitor
from knn_cli.schema.plan import find_shown_columns
from knn_cli.utils.arrays import iterate_slices
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.analysis.explain import Explainer
lazy from knn_cli.analysis.voters import find_voters, list_nearest_voters
lazy from knn_cli.cli.report.explanation import VoteReporter
lazy from knn_cli.cli.report.explanation_columns import format_explanation_cells, format_explanation_lists
lazy from knn_cli.cli.report.terminal import make_text, print_lines
lazy from knn_cli.cli.report.voter_lists import format_voter_lists, format_voter_names

if TYPE_CHECKING:  # The dataclass annotation would trigger a lazy import.
    from knn_cli.model_selection.conformal import ConformalIntervals

MAX_VOTERS_PER_CHUNK = 1 << 19
REPORT_CHUNK_SIZE = 1024
MAX_NAMED_VOTERS = 5
UNLIMITED_CHUNK_SIZE = 1 << 30
MAX_ROWS_WITHOUT_PROGRESS = 100


class PredictionFormat(Enum):
    LABELS = auto()
    TABLE = auto()
    JSON = auto()
    REPORT = auto()


@dataclass(kw_only=True)
class PredictionWriter:
    model: Predictor
    context: ExecutionContext
    write_table: WriteTable
    output_format: PredictionFormat
    with_probabilities: bool
    with_explanations: bool
    with_file_names: bool  # True if the input is a directory
    keep_selectors: list[str]  # the values of --keep
    is_typed_output: bool  # True if kept columns retain their stored types
    intervals: ConformalIntervals | None
    _has_written: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self.set_model(self.model, self.intervals)

    def write_batches(self, batches: Iterable[QueryBatch], is_file_output: bool) -> None:
        if self.keep_selectors:
            batches = _delay_until_file_columns(batches)
        advance_progress = None
        with ExitStack() as stack:
            for batch in batches:
                # No progress bar between predictions on a terminal, nor while a program waits for each prediction.
                is_large = len(batch.dataset) > MAX_ROWS_WITHOUT_PROGRESS
                if advance_progress is None and is_large and (is_file_output or not sys.stdout.isatty()):
                    advance_progress = stack.enter_context(self.context.track_progress("Predicting", None))
                for row_slice in iterate_slices(len(batch), self._get_chunk_size()) or [slice(0, 0)]:
                    self._write_batch(batch.slice_rows(row_slice))
                    if advance_progress:
                        advance_progress(row_slice.stop - row_slice.start)
        self._monitor.check_whole_input()

    def set_model(self, model: Predictor, intervals: ConformalIntervals | None) -> None:
        """Predict later batches with `model`, or raise DataError if that would change the table's columns."""
        has_class_columns = self.with_probabilities and self.output_format is PredictionFormat.TABLE
        if has_class_columns and model.task.classes != self.model.task.classes:
            raise DataError(t"Its classes differ from the table's columns. {Option('json')} allows new classes.")
        self.model = model
        self.intervals = intervals
        self._monitor = LeakageMonitor(model, self.context)
        self._explainer: Explainer | None = None
        self._vote_reporter: VoteReporter | None = None

    def _get_chunk_size(self) -> int:
        """Return the maximum number of queries to predict at once, which bounds the memory use."""
        if self.output_format is PredictionFormat.REPORT:
            return REPORT_CHUNK_SIZE
        chunk_size = UNLIMITED_CHUNK_SIZE
        if self.with_probabilities:
            chunk_size = MAX_PROBABILITY_CELLS // (len(self.model.task.classes) or 1)
        if self.with_explanations:
            chunk_size = min(chunk_size, max(MAX_VOTERS_PER_CHUNK // self.model.settings.k, 1))
        return chunk_size

    def _get_explainer(self) -> Explainer:
        self._explainer = self._explainer or Explainer(self.model)
        return self._explainer

    def _get_vote_reporter(self) -> VoteReporter:
        self._vote_reporter = self._vote_reporter or VoteReporter(self.model, self.context)
        return self._vote_reporter

    def _write_batch(self, batch: QueryBatch) -> None:
        schema = self.model.schema
        predictions = self._monitor.predict(batch.dataset, self.with_probabilities)
        if self.intervals:
            bounds = self.intervals.predict_bounds(batch.dataset, self.context)[0]
            predictions = replace(predictions, intervals=bounds)
        file_names = None
        if self.with_file_names and batch.table.files:
            file_names = take_or_fill(arrow.from_strings(batch.table.files), batch.table_row_indices)
        kept_columns = self._get_kept_columns(batch)
        match self.output_format:
            case PredictionFormat.LABELS:
                write_stdout(format_label_lines(schema, predictions, batch.valid_mask, file_names))
            case PredictionFormat.TABLE:
                leading_columns = kept_columns if file_names is None else [("file", file_names), *kept_columns]
                trailing_columns = self._build_explanation_columns(batch, predictions) if self.with_explanations else []
                self.write_table(
                    build_table_columns(schema, predictions, batch.valid_mask, leading_columns, trailing_columns)
                )
            case PredictionFormat.JSON:
                extra_fields = self._format_extra_fields(batch, file_names, kept_columns)
                if self.with_explanations:
                    extra_fields |= self._format_explanation_fields(batch, predictions)
                write_stdout(format_json_lines(schema, predictions, batch.valid_mask, extra_fields))
            case PredictionFormat.REPORT if len(batch.dataset):
                self._print_explanations(batch, predictions)
        self._has_written = True

    def _format_extra_fields(
        self, batch: QueryBatch, file_names: arrow.StringArray | None, kept_columns: NamedColumns
    ) -> dict[str, arrow.StringArray]:
        """Return the optional JSON fields by key, each with one JSON value per query."""
        fields = {}
        if file_names is not None:
            fields["file"] = arrow.from_strings([to_json(name) for name in file_names.to_pylist()])
        if kept_columns:
            names = [name for name, _ in kept_columns]
            rows = zip(*(cells.to_pylist() for _, cells in kept_columns))
            fields["keep"] = arrow.from_strings([to_json(dict(zip(names, row))) for row in rows])
        return fields

    def _format_explanation_fields(self, batch: QueryBatch, predictions: Predictions) -> dict[str, arrow.StringArray]:
        """Return `explanation` and `neighbours`, with one JSON list per query."""
        queries = batch.dataset
        explanations = voter_lists = arrow.from_strings([])
        if len(queries):
            ranking = self._get_explainer().rank_features(queries, predictions.values, self.context)
            explanations = format_explanation_lists(self.model.schema, queries, ranking)
            voter_lists = format_voter_lists(self.model, find_voters(self.model, queries, self.context))
        return {
            "explanation": expand_to_queries(explanations, batch.valid_mask, "[]"),
            "neighbours": expand_to_queries(voter_lists, batch.valid_mask, "[]"),
        }

    def _build_explanation_columns(self, batch: QueryBatch, predictions: Predictions) -> NamedColumns:
        """Return `explanation` and `neighbours`, with one cell per valid query."""
        queries = batch.dataset
        explanations = voter_names = arrow.from_strings([])
        if len(queries):
            ranking = self._get_explainer().rank_features(queries, predictions.values, self.context)
            explanations = format_explanation_cells(self.model, queries, ranking)
            voters = find_voters(self.model, queries, self.context)
            row_indices = list_nearest_voters(self.model, queries, voters, MAX_NAMED_VOTERS, self.context)
            voter_names = format_voter_names(self.model, row_indices)
        return [("explanation", explanations), ("neighbours", voter_names)]

    def _get_kept_columns(self, batch: QueryBatch) -> NamedColumns:
        """Return the input columns that `--keep` selects, with one cell per query."""
        columns = []
        for column_index in find_shown_columns(self.keep_selectors, batch.column_names, Option("keep")):
            if self.is_typed_output:
                cells = take_or_fill(batch.table.get_stored_column(column_index), batch.table_row_indices, None)
            else:
                cells = take_or_fill(arrow.to_text(batch.table.get_cells(column_index)), batch.table_row_indices)
            columns.append((batch.column_names[column_index], cells))
        return columns

    def _print_explanations(self, batch: QueryBatch, predictions: Predictions) -> None:
        reporter = self._get_vote_reporter()
        lines = []
        for row_index, report in enumerate(reporter.iterate_reports(batch.dataset, predictions.values)):
            label = reporter.format_prediction(predictions.values[row_index])
            if predictions.intervals is not None:
                low, high = map(reporter.format_prediction, predictions.intervals[row_index])
                label += f" (low {low}, high {high})"
            location = Location(*batch.dataset.get_origin(row_index))
            lines += ["", make_text(f"{location}: {label}", "bold"), *report]
        print_lines(*(lines if self._has_written else lines[1:]))


def _delay_until_file_columns(batches: Iterable[QueryBatch]) -> Iterator[QueryBatch]:
    """Delay the leading batches of malformed rows until the file's columns, which `--keep` selects from, are known."""
    delayed_batches: list[QueryBatch] = []
    for batch in batches:
        if not batch.has_file_columns:
            delayed_batches.append(batch)
            continue
        yield from (_copy_columns(batch, delayed_batch) for delayed_batch in delayed_batches)
        delayed_batches = []
        yield batch
    yield from (_copy_columns(delayed_batches[0], delayed_batch) for delayed_batch in delayed_batches)


def _copy_columns(template: QueryBatch, batch: QueryBatch) -> QueryBatch:
    """Return `batch` with the columns of `template`, and only empty cells in them."""
    no_rows = np.full(len(batch), -1)
    return replace(batch, table=template.table, column_names=template.column_names, table_row_indices=no_rows)
