from pathlib import Path
from typing import Annotated

import typer

from knn_cli.cli.files import check_plot_path, protect_inputs, report_task, save_plot
from knn_cli.cli.options import DEFAULT_MODEL, ModelArgument, with_shared_options
from knn_cli.io.stream import get_source_name
from knn_cli.messages import Command
from knn_cli.model.factory import RunOptions, open_model
lazy from knn_cli.analysis.plot_data import build_plot_data
lazy from knn_cli.cli.report.class_plot import draw_model_figure


@with_shared_options()
def plot(
    path: ModelArgument = DEFAULT_MODEL,
    *,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The .png, .svg or .pdf file to write. Required.")
    ],
    options: RunOptions,
) -> None:
    """Plot the rows, coloured by their label."""
    check_plot_path(output, "-o", Command("plot"))
    protect_inputs(output, path, options.description_path, options.labels_path)
    model = open_model(path, options)
    report_task(model, path, options)
    title = Path(get_source_name(path)).name
    save_plot(output, lambda: draw_model_figure(build_plot_data(model, options.context), title), options.context)
