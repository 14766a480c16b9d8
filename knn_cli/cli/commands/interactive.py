import io
import sys
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from knn_cli.cli.files import check_single_stdin, report_task
from knn_cli.cli.options import DEFAULT_MODEL, with_shared_options
from knn_cli.cli.report.explanation import VoteReporter
from knn_cli.cli.report.formatting import get_column_title
from knn_cli.cli.report.output import escape_text, print_message
from knn_cli.cli.report.terminal import make_text, print_lines
from knn_cli.errors import RowError
from knn_cli.io.number_formats import is_number
from knn_cli.io.stream import STANDARD_INPUT
from knn_cli.loading.inline_rows import encode_prompt_values
from knn_cli.loading.query_checks import is_far_out_of_range
from knn_cli.messages import quote
from knn_cli.model.factory import RunOptions, open_model
from knn_cli.model.predictor import Model
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.schema.features.base import Feature
from knn_cli.schema.features.number import NumberFeature
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext
from knn_cli.utils.sample_data import DATING_SAMPLE, get_sample_directory

YES_RESPONSES = ("", "y", "yes")
NO_RESPONSES = ("n", "no", "q", "quit")
DISPLAY_DIGITS = 10


@with_shared_options()
def interactive(
    path: Annotated[
        Path | None,
        typer.Argument(metavar="MODEL", help="A model or data file. Default: model.npz, or else the dating sample."),
    ] = None,
    *,
    options: RunOptions,
) -> None:
    """Prompt for each feature, and print the prediction."""
    check_single_stdin(path, STANDARD_INPUT)
    path = path or _select_default_model()
    model = open_model(path, options)
    report_task(model, path, options)
    model.validate_settings()
    if isinstance(sys.stdin, io.TextIOWrapper):  # PowerShell starts a pipe with a byte-order mark.
        sys.stdin.reconfigure(encoding=None if sys.stdin.isatty() else "utf-8-sig", errors="replace")
    prompt_for_query = _prompt_for_image if model.schema.image_shape else _prompt_for_features
    reporter = VoteReporter(model, options.context)
    try:
        while True:
            query = prompt_for_query(model, options)
            _print_prediction(model, query, reporter, options.context)
            if not _confirm_next_query():
                return
    except EOFError:
        print()


def _select_default_model() -> Path:
    if DEFAULT_MODEL.exists():
        print_message(f"Using {DEFAULT_MODEL}.")
        return DEFAULT_MODEL
    print_message(f"No {DEFAULT_MODEL} here: using the synthetic dating sample.")
    return get_sample_directory() / DATING_SAMPLE


def _print_prediction(model: Model, query: Dataset, reporter: VoteReporter, context: ExecutionContext) -> None:
    is_missing = model.preprocessor.find_missing_features(query)[0] & (not model.schema.sparse_columns)
    if is_missing.all():
        print_message("There is no prediction, since every value is unknown. Give at least one.")
        return
    if model.embedding:
        omitted_features = frozenset(feature.name for feature in compress(model.schema.features, is_missing))
        query = replace(query, omitted_features=omitted_features)
    predicted_targets = model.predict(query, context).values
    answer = model.description.format_answer(reporter.format_prediction(predicted_targets[0]))
    (report,) = reporter.iterate_reports(query, predicted_targets)
    print_lines(make_text(answer, "bold"), "", *report, "")


def _read_response(prompt: str) -> str:
    print(escape_text(prompt), end=" ", flush=True)
    response = input().strip()
    if not sys.stdin.isatty():  # No terminal has echoed it.
        print(escape_text(response))
    return response


def _confirm_next_query() -> bool:
    while True:
        response = _read_response("Another? [Y/n]").lower()
        if response in YES_RESPONSES + NO_RESPONSES:
            return response in YES_RESPONSES
        print_message("Please answer y or n.")


def _prompt_for_image(model: Model, options: RunOptions) -> Dataset:
    """Prompt until a file can be read, and return its first row."""
    while True:
        try:
            reader = options.create_query_reader(model)
            path = Path(_read_response("bitmap file?").strip('"'))
            for batch in reader.read_path(path):
                return batch.dataset.take(slice(1))
        except (OSError, ValueError) as error:
            print_message(f"{error.strerror}." if isinstance(error, OSError) else str(error))


def _prompt_for_features(model: Model, options: RunOptions) -> Dataset:
    """Prompt for each feature until its value is valid, and return a dataset of one row."""
    reader = options.create_query_reader(model)
    cells_by_column: dict[int, str] = {}
    for feature in model.description.get_prompt_order(model.schema):
        while True:
            responses = [_read_response(_format_prompt(model, feature, index)) for index in feature.column_indices]
            for column_index, response in zip(feature.column_indices, responses):
                cells_by_column[column_index] = _convert_percentage(model, feature, response)
            with suppress(RowError):
                encoded = encode_prompt_values(reader, cells_by_column, [feature])
                if all(responses) and not encoded.warnings and not encoded.invalid_rows:
                    break
            invalid_text = quote(", ".join(responses))
            print_message(f"{invalid_text} is not {feature.expected_input}. If you do not know, answer ?")
        _warn_if_out_of_range(model, feature, encoded.dataset.numbers[0])
    return encode_prompt_values(reader, cells_by_column, model.schema.features).dataset


def _warn_if_out_of_range(model: Model, feature: Feature, values: Array) -> None:
    """Check a feature with one numeric dimension. `values` holds the feature's numeric dimensions for one row."""
    if values.size != 1:
        return
    dimensions = model.schema.dimensions_by_feature[feature.name]
    if is_far_out_of_range(values, values, model.preprocessor, dimensions):
        value_text = feature.format_value(values[0], DISPLAY_DIGITS)
        print_message(f"{value_text} is far outside the training range, {_describe_range(model, feature)}.")


def _convert_percentage(model: Model, feature: Feature, response: str) -> str:
    """Return `10%` as 10 for a number without a unit, or as 0.1 if its training values are fractions."""
    number_text = response.removesuffix("%").rstrip()
    is_unitless_number = isinstance(feature, NumberFeature) and not feature.style.suffix
    if not is_unitless_number or number_text == response or not is_number(number_text):
        return response
    is_fraction = np.abs(model.preprocessor.get_extremes(feature)).max() <= 1
    return f"{number_text}e-2" if is_fraction else number_text


def _format_prompt(model: Model, feature: Feature, column_index: int) -> str:
    column_name = model.schema.column_names[column_index]
    if len(feature.column_indices) == 1:
        default_prompt = f"{get_column_title(model, feature)} ({_describe_range(model, feature)})?"
    else:
        default_prompt = f"{column_name}?"
    return model.description.questions.get(column_name, default_prompt)


def _describe_range(model: Model, feature: Feature) -> str:
    return feature.describe_range(model.preprocessor.get_extremes(feature), DISPLAY_DIGITS)
