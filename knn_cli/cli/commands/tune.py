from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from knn_cli.cli.files import check_single_stdin, protect_inputs, write_model
from knn_cli.cli.options import DataArgument, ForceOption, JsonOption, with_shared_options
from knn_cli.cli.report.output import write_json
from knn_cli.cli.report.terminal import print_lines
from knn_cli.cli.report.tuning import print_tuning, serialize_tuning
from knn_cli.cli.saved_report import suppress_report_errors
from knn_cli.errors import UsageError
from knn_cli.io.stream import get_source_name
from knn_cli.loading.additional_files import read_additional_file
from knn_cli.messages import Option
from knn_cli.model.factory import RunOptions, open_model
from knn_cli.model.storage import check_replaceable
from knn_cli.model_selection.evaluate import EvaluationRequest
from knn_cli.model_selection.tune import make_tuning_config, tune_model, tune_with_test_file


@with_shared_options(
    accepts_group=True,
    rejected=["feature_weights"],
    help_overrides={"k": "Fix the number of neighbours at this value."},
)
def tune(
    data: DataArgument,
    *,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the tuned model.")] = None,
    score: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="accuracy (the default); balanced, which weights classes equally; or f1, of the rarest class.",
        ),
    ] = "accuracy",
    test: Annotated[Path | None, typer.Option(metavar="FILE", help="Score the tuned model on this file.")] = None,
    test_labels: Annotated[Path | None, typer.Option(metavar="FILE", help="The labels of the test file.")] = None,
    no_feature_weights: Annotated[
        bool, typer.Option("--no-feature-weights", help="Weight all features equally.")
    ] = False,
    quick: Annotated[bool, typer.Option("--quick", help="Save time: do not try a learned distance.")] = False,
    force: ForceOption = False,
    as_json: JsonOption = False,
    options: RunOptions,
) -> None:
    """Find the best settings, and score them on held-out rows.

    It chooses k, the metric and the feature weights. A setting that you give is held fixed.
    """
    context = options.context
    if test_labels and test is None:
        raise UsageError(t"{Option('test-labels')} requires {Option('test')}.")
    check_single_stdin(data, test, options.labels_path, test_labels)
    if force and not output:
        context.warn(t"{Option('force')} has no effect without -o, since nothing is saved.")
    if quick and "metric" in options.settings:
        context.warn(
            t"{Option('quick')} has no effect, since {Option('metric')} already decides whether a metric is learned."
        )
    if output:
        protect_inputs(output, data, test, options.description_path, options.labels_path, test_labels)
        check_replaceable(output, force)

    config = make_tuning_config(options.settings, score, not no_feature_weights, quick)
    seed = options.settings.get("seed", 0)
    source = get_source_name(data)
    test_source = None
    model = open_model(data, replace(options, fits_embedding=False, needs_times=test is None))
    if test is None:
        result = tune_model(model, config, seed, context, with_temporal_holdout=True)
    else:
        test_source = get_source_name(test)
        test_schema, test_rows = read_additional_file(test, options.create_query_reader(model), label_path=test_labels)
        request = EvaluationRequest(source, requested_ks=[], overrides={}, seed=seed, lists_rows=False, context=context)
        result = tune_with_test_file(model, config, test_schema, test_rows, test_source, request)
    if result.sample_size:
        context.warn(f"The choice was made on a sample of {result.sample_size:,} of the {len(result.model):,} rows.")

    if output:
        status_message = write_model(result.model, output, force, options)
    else:
        status_message = "Nothing was saved. To keep the tuned model, give -o model.npz."
    with suppress_report_errors(status_message) if output else nullcontext():
        if as_json:
            write_json(serialize_tuning(result))
            context.warn(status_message)
        else:
            print_tuning(result, source, test_source)
            print_lines("", status_message)
