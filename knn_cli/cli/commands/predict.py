import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from knn_cli.cli.files import check_single_stdin, open_predictor, protect_inputs, report_task
from knn_cli.cli.inline_rows import report_omitted_features
from knn_cli.cli.options import (
    DEFAULT_MODEL,
    MODEL_HELP,
    IntervalOption,
    JsonLinesOption,
    RowOption,
    TableOutputOption,
    with_shared_options,
)
from knn_cli.cli.prediction_writer import PredictionFormat, PredictionWriter
from knn_cli.cli.report.table_files import check_table_suffix, is_typed_format, open_table
from knn_cli.errors import UsageError
from knn_cli.io import archive
from knn_cli.io.stream import STANDARD_INPUT
from knn_cli.loading.inline_rows import align_row_columns, read_inline_rows
from knn_cli.loading.queries import QueryBatch
from knn_cli.messages import Command, Option
from knn_cli.model.densify import densify_for_keep
from knn_cli.model.factory import RunOptions, is_model_file
from knn_cli.model.predictor import Model, Predictor
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.cli.reloading import ModelWatcher
lazy from knn_cli.model_selection.conformal import ConformalIntervals, check_interval_request


@with_shared_options(accepts_cluster=True)
def predict(
    source: Annotated[
        Path | None,
        typer.Argument(metavar="INPUT", help="The rows to label: a file or directory. Default: standard input."),
    ] = None,
    *,
    model: Annotated[Path, typer.Option("--model", "-m", metavar="MODEL", help=MODEL_HELP)] = DEFAULT_MODEL,
    row: RowOption = None,
    proba: Annotated[bool, typer.Option("--proba", help="Add each class's probability.")] = False,
    interval: IntervalOption = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMNS", help="Put these columns of INPUT, or all, before the predictions."),
    ] = None,
    output: TableOutputOption = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show the deciding features and the voters.")] = False,
    as_json: JsonLinesOption = False,
    reload: Annotated[bool, typer.Option("--reload", help="Load the model again whenever its file changes.")] = False,
    options: RunOptions,
) -> None:
    """Label the rows of a file, or of standard input."""
    inline_rows = row or []
    keep_selectors = keep or []
    context = options.context
    input_path = _resolve_input_path(source, inline_rows)
    check_single_stdin(input_path, model, options.labels_path)
    if output:
        if as_json:
            raise UsageError(t"-o writes a table. To save {Option('json')}, redirect the output.")
        check_table_suffix(output)
        protect_inputs(output, input_path, model, options.description_path, options.labels_path)
    if interval is not None:
        check_interval_request(interval, Option("interval"), bool(options.cluster_address))
    watcher = _create_watcher(model, options, bool(inline_rows)) if reload else None

    with open_predictor(model, options) as loaded_predictor:
        predictor = densify_for_keep(loaded_predictor, keep_selectors)
        omitted_features = report_omitted_features(predictor, inline_rows, context)
        report_task(predictor, model, options, omitted_features)
        predictor.validate_settings()
        if proba and not predictor.task.classes:
            raise UsageError(t"{Option('proba')} gives class probabilities, and this model predicts a number.")
        intervals = _calibrate_intervals(predictor, interval, context)
        reader = options.create_query_reader(predictor)
        with open_table(output) as write_table:
            writer = PredictionWriter(
                model=predictor,
                context=context,
                write_table=write_table,
                output_format=_select_format(
                    as_json, explain, needs_table=bool(keep or output), has_score_columns=bool(proba or interval)
                ),
                with_probabilities=proba or as_json,
                with_explanations=explain,
                with_file_names=input_path is not None and _is_directory(input_path, options.files.encoding),
                keep_selectors=keep_selectors,
                is_typed_output=is_typed_format(output),
                intervals=intervals,
            )

            def use_model(new_model: Model) -> None:
                new_predictor = densify_for_keep(new_model, keep_selectors)
                writer.set_model(new_predictor, _calibrate_intervals(new_predictor, interval, context))
                reader.set_schema(new_predictor.schema, new_predictor.preprocessor)

            if watcher:
                reader.before_batch = partial(watcher.reload_if_changed, loaded_predictor.schema, use_model)
            batches: Iterable[QueryBatch]
            batches = reader.read_path(input_path) if input_path else read_inline_rows(inline_rows, reader)
            if keep and len(inline_rows) > 1:
                batches = align_row_columns(list(batches), predictor.schema)
            writer.write_batches(batches, is_file_output=bool(output))
    if output:
        context.warn(f"Wrote {output}.")


def _create_watcher(model_path: Path, options: RunOptions, has_inline_rows: bool) -> ModelWatcher | None:
    if options.cluster_address:
        raise UsageError(t"{Option('reload')} does not work with {Option('cluster')}.")
    if not is_model_file(model_path):
        raise UsageError(t"{Option('reload')} needs a model file. Save {model_path} with {Command('train')}.")
    if has_inline_rows:
        options.context.warn(t"{Option('reload')} has no effect with {Option('row')}.")
        return None
    return ModelWatcher(model_path, options)


def _calibrate_intervals(
    predictor: Predictor, coverage: float | None, context: ExecutionContext
) -> ConformalIntervals | None:
    return ConformalIntervals(predictor, coverage, [predictor.settings.k], context) if coverage else None


def _resolve_input_path(source: Path | None, inline_rows: list[str]) -> Path | None:
    """Return the path of the queries, or None if they are inline rows."""
    if inline_rows and source:
        raise UsageError(t"Give either INPUT or {Option('row')}, not both. To predict from {source}, give -m {source}.")
    if inline_rows:
        return None
    if source is None and sys.stdin.isatty():
        raise UsageError(
            t"Nothing to label. Give a file, pipe rows in, use {Option('row', '1,2,3')}, "
            t"or try {Command('interactive')}."
        )
    return source or STANDARD_INPUT


def _select_format(
    as_json: bool, with_explanations: bool, needs_table: bool, has_score_columns: bool
) -> PredictionFormat:
    if as_json:
        return PredictionFormat.JSON
    # On a terminal, the report shows the probabilities and the interval, and is more readable than their table.
    prefers_report = with_explanations and sys.stdout.isatty()
    if needs_table or (has_score_columns and not prefers_report):
        return PredictionFormat.TABLE
    return PredictionFormat.REPORT if with_explanations else PredictionFormat.LABELS


def _is_directory(path: Path, name_encoding: str | None) -> bool:
    """Return True for a directory on disk or in a zip."""
    member_path = archive.resolve_single_member(archive.attach_name_encoding(path, name_encoding))
    return archive.is_directory(member_path)
