from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from knn_cli.cli.files import protect_inputs, write_model
from knn_cli.cli.options import DEFAULT_MODEL, DataArgument, ForceOption, with_shared_options
from knn_cli.cli.reading_arguments import ReadingArguments
from knn_cli.cli.report.formatting import describe_settings, get_condensing_fields, get_summary_fields
from knn_cli.cli.report.hints import is_stream, print_tune_hint
from knn_cli.cli.report.terminal import make_field_grid, print_lines
from knn_cli.cli.saved_report import suppress_report_errors
from knn_cli.errors import UsageError, format_count
from knn_cli.io.options import FileOptions
from knn_cli.io.stream import get_source_name
from knn_cli.messages import Option
from knn_cli.model.append import append_rows
from knn_cli.model.factory import RunOptions, is_model_file, open_model, open_model_file, open_training_set
from knn_cli.model.option_checks import reject_training_option
from knn_cli.model.predictor import Model
from knn_cli.model.storage import check_replaceable, guard_update
from knn_cli.model.training_set import TrainingSet
from knn_cli.model_selection.condense import condense_model


@with_shared_options(accepts_group=True)
def train(
    data: DataArgument,
    *,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The model to write. Default: model.npz.")
    ] = DEFAULT_MODEL,
    condense: Annotated[bool, typer.Option("--condense", help="Keep only the rows that the vote needs.")] = False,
    append: Annotated[bool, typer.Option("--append", help="Add the rows to the existing model.")] = False,
    no_label: Annotated[
        bool, typer.Option("--no-label", help="Save a model with no label, for neighbours, outliers and impute.")
    ] = False,
    show: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Save these columns, or all, for display.")
    ] = None,
    force: ForceOption = False,
    options: RunOptions,
    reading_arguments: ReadingArguments,
) -> None:
    """Save the rows and the settings as a model."""
    options = replace(options, columns=replace(options.columns, saved_display_columns=tuple(show or ())))
    is_refit = options.settings.get("metric") == "learned" and not (append or condense) and is_model_file(data)
    protect_inputs(output, None if is_refit else data, options.description_path, options.labels_path)
    # Appending, or refitting a model's embedding in place, loses no rows, unless condensing follows.
    is_update = append or (is_refit and output.exists() and output.samefile(data))
    final_check = guard_update(output, force) if is_update else None
    check_replaceable(output, force or (is_update and not condense))

    if append:
        model, report_fields = _append_to_model(output, data, options)
        if no_label and model.schema.label:
            raise UsageError(
                t"{output} has a label, and {Option('append')} keeps it. Omit {Option('no-label')}, or retrain."
            )
    else:
        model = _load_training_data(data, options, has_label=not no_label)
        if is_refit:
            model = model.with_embedding(None)
        report_fields = get_summary_fields(model, get_source_name(data))
    model.validate_settings()
    model = model.with_fitted_embedding(options.context)
    if condense:
        if not isinstance(model, Model):
            raise UsageError(t"{Option('condense')} keeps the rows that a vote needs, so it needs a label.")
        condensing_result = condense_model(model, options.context)
        model = replace(condensing_result.model, unmasked_data=None)
        report_fields += get_condensing_fields(condensing_result)

    saved_message = write_model(model, output, force, options, final_check)
    with suppress_report_errors(saved_message):
        print_lines(make_field_grid(report_fields), "", saved_message)
        if append or is_stream(data):  # Only the model has all the rows.
            print_tune_hint(model, output, {})
        else:
            print_tune_hint(model, data, reading_arguments)


def _load_training_data(data_path: Path, options: RunOptions, has_label: bool) -> TrainingSet:
    if has_label:
        return open_model(data_path, replace(options, fits_embedding=False))
    training_set = open_training_set(data_path, options.without_label(None))
    if training_set.schema.label and is_model_file(data_path):
        reject_training_option("no-label", data_path)
    return training_set


def _append_to_model(
    model_path: Path, data_path: Path, options: RunOptions
) -> tuple[TrainingSet, list[tuple[str, str]]]:
    """Return the saved model with the rows of `data_path` appended, and the fields of its report."""
    # The file options, including any new missing markers, are applied while the rows are appended.
    saved_model = open_model_file(model_path, replace(options, settings={}, labels_path=None, files=FileOptions()))
    saved_settings = saved_model.settings
    settings = saved_settings.with_overrides(options.settings, len(saved_model))
    if settings.regress != saved_settings.regress:
        target = "a number" if saved_settings.regress else "classes"
        raise UsageError(
            t"{model_path} predicts {target}, and {Option('append')} cannot change {Option('regress')}. "
            t"Omit it, or retrain."
        )
    model, appended_count = append_rows(saved_model.with_settings(settings), data_path, options)

    fields = [("Added", f"{get_source_name(data_path)}: {format_count(appended_count, 'row')}")]
    fields += get_summary_fields(model, str(model_path))
    if model.embedding and model.history.is_condensed:
        fields.append(("Distance", "a condensed model cannot learn it again, so new categories and terms do not count"))
    elif model.embedding:
        refit_hint = f"To learn it afresh, run: knn train {model_path} -o {model_path} --metric learned"
        fields.append(("Distance", f"it stays as it was learned, so new terms do not count. {refit_hint}"))
    elif saved_model.embedding and settings.metric == "learned":
        fields.append(("Distance", "learned again, since the categories, features or missing markers changed"))
    if settings.to_json() != saved_settings.to_json():
        fields.append(("Changed", f"these settings replace the saved ones: {describe_settings(saved_settings)}"))
    if model.schema.missing_markers != saved_model.schema.missing_markers:
        fields.append(("Changed", "the missing markers, for the old rows too"))
    return model, fields
