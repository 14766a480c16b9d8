from dataclasses import replace

from knn_cli.analysis.inspect import count_missing_cells, inspect_model
from knn_cli.cli.options import DEFAULT_MODEL, JsonOption, ModelArgument, with_shared_options
from knn_cli.cli.report.inspection_json import serialize_inspection, serialize_unlabelled
from knn_cli.cli.report.output import write_json
from knn_cli.io.stream import get_source_name
from knn_cli.loading.diagnostics import suppress_missing_value_warnings
from knn_cli.model.factory import RunOptions, is_model_file, open_model, open_model_file
from knn_cli.model.predictor import Model
lazy from knn_cli.cli.report.inspection import print_inspection, print_unlabelled


@with_shared_options()
def inspect(path: ModelArgument = DEFAULT_MODEL, *, as_json: JsonOption = False, options: RunOptions) -> None:
    """Show the columns, typical rows and doubtful labels."""
    options = replace(options, predicts_label=False)
    if not as_json:  # The report has a column of missing counts.
        options = replace(options, context=suppress_missing_value_warnings(options.context))
    training_set = open_model_file(path, options) if is_model_file(path) else open_model(path, options)
    if isinstance(training_set, Model):
        inspection = inspect_model(training_set, options.context)
        if as_json:
            write_json(serialize_inspection(inspection))
        else:
            print_inspection(inspection, get_source_name(path))
        return
    missing_counts = count_missing_cells(training_set)
    if as_json:
        write_json(serialize_unlabelled(training_set, missing_counts))
    else:
        print_unlabelled(training_set, missing_counts, get_source_name(path))
