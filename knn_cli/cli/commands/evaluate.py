from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from knn_cli.cli.files import check_plot_path, check_single_stdin, open_predictor, protect_inputs, save_plot
from knn_cli.cli.options import SHARED_OPTIONS, DataArgument, IntervalOption, JsonOption, with_shared_options
from knn_cli.cli.reading_arguments import ReadingArguments
from knn_cli.cli.report.evaluation_json import serialize_evaluation
from knn_cli.cli.report.output import write_json
from knn_cli.cli.report.output_file import protect_model
from knn_cli.cli.report.table_files import check_table_suffix, open_table
from knn_cli.errors import UsageError
from knn_cli.io.stream import STANDARD_INPUT, get_source_name
from knn_cli.loading.additional_files import read_additional_file
from knn_cli.messages import Joined, Option
from knn_cli.model.factory import RunOptions, is_model_file
from knn_cli.model.predictor import Model, Predictor
from knn_cli.model_selection.evaluate import (
    Evaluation,
    EvaluationRequest,
    evaluate_by_split,
    evaluate_test_file,
    evaluate_training_rows,
)
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.schema.schema import Schema
from knn_cli.settings import COMPARED_SETTINGS
lazy from knn_cli.cli.report.comparison import print_comparison
lazy from knn_cli.cli.report.comparison_plot import draw_comparison_figure
lazy from knn_cli.cli.report.evaluation import print_evaluation
lazy from knn_cli.cli.report.evaluation_plot import draw_evaluation_figure
lazy from knn_cli.cli.report.hints import print_tune_hint
lazy from knn_cli.cli.report.out_of_fold import build_out_of_fold_columns
lazy from knn_cli.model_selection.comparison import apply_combinations, compare_variants, deduplicate_warnings
lazy from knn_cli.model_selection.conformal import check_interval_model, check_interval_request

SPLIT_OPTIONS = (Option("folds"), Option("holdout"))


@with_shared_options(
    accepts_group=True,
    accepts_cluster=True,
    accepts_k_list=True,
    help_overrides={
        "k": "How many neighbours vote. Default: 3. To compare several, give 1,3,5 or 1-15.",
        **{name: f"{SHARED_OPTIONS[name].help} To compare several, give a list." for name in COMPARED_SETTINGS},
    },
)
def evaluate(
    data: DataArgument,
    *,
    folds: Annotated[
        int | None,
        typer.Option(min=2, metavar="N", help="Split the rows into N folds, and test each against the others."),
    ] = None,
    holdout: Annotated[
        float | None,
        typer.Option(metavar="FRACTION", help="Test this fraction of the rows, such as 0.1, against the rest."),
    ] = None,
    test: Annotated[Path | None, typer.Option(metavar="FILE", help="Test the rows of this file against DATA.")] = None,
    test_labels: Annotated[Path | None, typer.Option(metavar="FILE", help="The labels of the test file.")] = None,
    model: Annotated[
        Path | None, typer.Option("--model", "-m", metavar="MODEL", help="Test this model on DATA.")
    ] = None,
    no_shuffle: Annotated[bool, typer.Option("--no-shuffle", help="Split in file order, from the top.")] = False,
    errors: Annotated[bool, typer.Option("--errors", help="List the mispredicted rows.")] = False,
    interval: IntervalOption = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Write each tested row's prediction, as .csv, .tsv or .parquet."
        ),
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Plot the result, as .png, .svg or .pdf.")] = None,
    as_json: JsonOption = False,
    options: RunOptions,
    k_values: list[int],
    combinations: list[dict[str, Any]],
    reading_arguments: ReadingArguments,
) -> None:
    """Measure how accurate the predictions are.

    By default, each row is tested against all the others (leave-one-out).
    """
    training_path = model or data
    test_path = data if model else test
    method_values = {"folds": folds, "holdout": holdout, "test": test, "model": model}
    method_options = [Option(name) for name, value in method_values.items() if value is not None]
    _check_method_options(method_options, training_path, holdout, no_shuffle, options)
    check_single_stdin(training_path, test_path, options.labels_path, test_labels)
    if test_labels and test_path is None:
        raise UsageError(t"{Option('test-labels')} requires {Option('test')} or {Option('model')}.")
    if model and not test_labels and is_model_file(model):  # DATA is then the only file that --labels can refer to.
        test_labels = options.labels_path
        options = replace(options, labels_path=None)
    is_on_cluster = bool(options.cluster_address)
    if interval is not None:
        check_interval_request(interval, Option("interval"), is_on_cluster)
    input_paths = (training_path, test_path, options.description_path, options.labels_path, test_labels)
    if plot:
        check_plot_path(plot, Option("plot"), Option("plot"))
        protect_inputs(plot, *input_paths, option=Option("plot"))
    if output:
        _check_output_options(output, k_values, combinations)
        protect_inputs(output, *input_paths)

    is_comparison = len(combinations) > 1
    options = replace(options, fits_embedding=is_on_cluster, needs_times=test_path is None)
    if is_comparison:
        options = _get_common_options(options)
    context = options.context
    seed = options.settings.get("seed", 0)
    training_source = get_source_name(training_path)
    test_source = get_source_name(test_path) if test_path else None
    test_file = _TestFile(test_path, test_labels, options) if test_path else None

    def evaluate_model(predictor: Predictor, request: EvaluationRequest) -> Evaluation:
        if test_file:
            return evaluate_test_file(predictor, *test_file.read_rows(predictor), test_file.source, request)
        if (folds or holdout) and isinstance(predictor, Model):
            return evaluate_by_split(predictor, folds, holdout or 0, None if no_shuffle else seed, request)
        return evaluate_training_rows(predictor, request)

    with open_predictor(training_path, options) as predictor:
        if interval:
            check_interval_model(predictor)
        if predictor.schema.is_temporal:  # A saved model may have a time column.
            _check_temporal_options(no_shuffle, is_on_cluster and test_path is None)
        variants = apply_combinations(predictor, combinations, context) if is_comparison else [predictor]
        if test_file:
            for variant in variants:  # An unreadable file must fail before the first search.
                test_file.read_rows(variant)
        if "seed" in options.settings and not _may_use_seed(variants, bool(folds or holdout or interval), no_shuffle):
            context.warn(t"{Option('seed')} has no effect, since this run shuffles nothing.")
        request = EvaluationRequest(
            training_source, k_values, options.settings, seed, errors, context, interval, bool(output)
        )
        if is_comparison:
            # `lists_rows` rules out a saved score, which would apply to one combination only.
            evaluations = compare_variants(variants, combinations, replace(request, lists_rows=True), evaluate_model)
        else:
            evaluations = [evaluate_model(predictor, request)]

        # The file comes first, since a closed pipe ends the command during the report.
        if output:
            with open_table(output, context) as write_table:
                write_table(build_out_of_fold_columns(evaluations[0]))
        if as_json:
            for evaluation in evaluations:
                for k in evaluation.scores_by_k:
                    write_json(serialize_evaluation(evaluation, k, errors))
        else:
            if is_comparison:
                print_comparison(evaluations, training_source, test_source, errors, is_shuffled=not no_shuffle)
            else:
                print_evaluation(evaluations[0], training_source, test_source, errors, is_shuffled=not no_shuffle)
            print_tune_hint(predictor, training_path, reading_arguments)
    if output:
        context.warn(f"Wrote {output}.")
    if plot:
        title = Path(test_source or training_source).name
        if is_comparison:
            save_plot(plot, lambda: draw_comparison_figure(evaluations, title), context)
        else:
            save_plot(plot, lambda: draw_evaluation_figure(evaluations[0], title), context)


@dataclass(frozen=True)
class _TestFile:
    """A test file, which is read once, or twice if a sparse table is compared in both its sparse and dense forms."""

    path: Path
    labels_path: Path | None
    options: RunOptions
    _rows_by_sparsity: dict[bool, tuple[Schema, Dataset]] = field(default_factory=dict)

    @property
    def source(self) -> str:
        return get_source_name(self.path)

    def read_rows(self, predictor: Predictor) -> tuple[Schema, Dataset]:
        is_sparse = bool(predictor.schema.sparse_columns)
        if is_sparse not in self._rows_by_sparsity:
            paths = filter(None, (self.path, self.labels_path))
            if self._rows_by_sparsity and any(path == STANDARD_INPUT or path.is_fifo() for path in paths):
                raise UsageError(
                    "These metrics need the test rows in both sparse and dense form, and a pipe can be read only once. "
                    "Give a regular file."
                )
            reader = self.options.create_query_reader(predictor)
            self._rows_by_sparsity[is_sparse] = read_additional_file(self.path, reader, label_path=self.labels_path)
        return self._rows_by_sparsity[is_sparse]


def _get_common_options(options: RunOptions) -> RunOptions:
    """Return the options that open the data of a comparison, without the settings that its combinations override."""
    settings = {name: value for name, value in options.settings.items() if name not in (*COMPARED_SETTINGS, "p")}
    return replace(options, settings=settings, context=deduplicate_warnings(options.context), fits_embedding=False)


def _may_use_seed(variants: list[Predictor], has_split: bool, no_shuffle: bool) -> bool:
    if any(variant.fit_steps for variant in variants):
        return True
    if no_shuffle or variants[0].schema.is_temporal:
        return False
    return has_split or len(variants[0].task.classes) == 2  # The AUC of two classes may come from shuffled folds.


def _check_output_options(output: Path, k_values: list[int], combinations: list[dict[str, Any]]) -> None:
    """Raise an error unless `output` is a valid table path, and the options select one prediction for each row."""
    check_table_suffix(output)
    listed_names = [name for name in COMPARED_SETTINGS if len({entry.get(name) for entry in combinations}) > 1]
    if len(k_values) > 1:
        listed_names.insert(0, "k")
    if listed_names:
        listed_options = Joined([Option(name) for name in listed_names], separator=" and ")
        raise UsageError(t"-o writes one prediction for each row, so give one value for {listed_options}, not a list.")
    protect_model(output)


def _check_temporal_options(no_shuffle: bool, splits_on_cluster: bool) -> None:
    """Raise UsageError for an option that conflicts with a time column."""
    if no_shuffle:
        raise UsageError(
            t"{Option('no-shuffle')} splits in file order, and {Option('time')} splits by time. Use only one of them."
        )
    if splits_on_cluster:
        raise UsageError(t"A split by {Option('time')} does not work with {Option('cluster')}. Run it on one machine.")


def _check_method_options(
    method_options: list[Option], training_path: Path, holdout: float | None, no_shuffle: bool, options: RunOptions
) -> None:
    """Raise UsageError if the options that select an evaluation method conflict with each other or with others."""
    if len(method_options) > 1:
        raise UsageError(t"{Joined(method_options, separator=' and ')} are different ways to test. Choose one.")
    method = method_options[0] if method_options else None
    is_split = method in SPLIT_OPTIONS
    has_group = options.columns.group is not None
    if holdout is not None and not 0 < holdout < 1:
        raise UsageError(t"{Option('holdout')} takes a fraction between 0 and 1, such as 0.1, not {holdout:g}.")
    if options.columns.time is not None:
        _check_temporal_options(no_shuffle, bool(options.cluster_address) and method is None)
    if no_shuffle and not is_split:
        raise UsageError(t"{Option('no-shuffle')} requires {Option('folds')} or {Option('holdout')}.")
    if has_group and method and not is_split and not is_model_file(training_path):
        raise UsageError(
            t"{Option('group')} applies to a split, and {method} makes none. "
            t"To exclude the column, give {Option('ignore')}."
        )
    if options.cluster_address and (is_split or has_group):
        unsupported_option = method if is_split else Option("group")
        raise UsageError(
            t"{unsupported_option} does not work with {Option('cluster')}. Use leave-one-out or {Option('test')}."
        )
