"""Open and protect the files that a command reads and writes."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

lazy from matplotlib.figure import Figure

from knn_cli.cli.report.formatting import describe_task
from knn_cli.cli.report.output_file import open_output_file, protect_model
from knn_cli.errors import DataError, UsageError
from knn_cli.io import archive
from knn_cli.io.stream import STANDARD_INPUT
from knn_cli.messages import Message, Option
from knn_cli.model.factory import RunOptions, is_model_file, open_model, open_training_set
from knn_cli.model.predictor import Predictor
from knn_cli.model.training_set import Searchable, TrainingSet
from knn_cli.schema.features.base import Feature
from knn_cli.utils.optional_dependencies import require_module
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.cli.report.plot_style import render_figure
lazy from knn_cli.distributed.connection import connect_to_cluster
lazy from knn_cli.distributed.factory import open_on_cluster
lazy from knn_cli.model.storage import save_model

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def protect_inputs(output_path: Path, *input_paths: Path | None, option: Message = "-o") -> None:
    """Raise DataError if `output_path` is an input file, under any of its names, or is inside an input directory."""
    for path in map(archive.get_disk_path, filter(None, input_paths)):
        if path != STANDARD_INPUT and path.is_dir():
            if path.resolve() in output_path.resolve().parents:
                raise DataError(f"{output_path} is inside {path}, all of which is read as data. Write it elsewhere.")
        elif output_path.exists() and os.path.samestat(output_path.stat(), _stat_input(path)):
            raise DataError(t"{output_path} is read by this run, so it is not replaced. Give {option} another name.")


def _stat_input(path: Path) -> os.stat_result:
    return os.fstat(0) if path == STANDARD_INPUT else path.stat()


def check_single_stdin(*input_paths: Path | None) -> None:
    if input_paths.count(STANDARD_INPUT) > 1:
        raise UsageError("Standard input can be used for only one file.")


@contextmanager
def open_predictor(path: Path, options: RunOptions) -> Iterator[Predictor]:
    with open_searchable(path, options) as model:
        assert isinstance(model, Predictor)
        yield model


@contextmanager
def open_searchable(path: Path, options: RunOptions) -> Iterator[Searchable]:
    """Yield the model or data file at `path`, loaded locally or on a cluster."""
    if options.cluster_address is None:
        yield open_model(path, options) if options.needs_label else open_training_set(path, options)
        return
    require_module("distributed", '"dask[distributed]" cryptography', Option("cluster"))
    with connect_to_cluster(options.cluster_address, options.context) as cluster:
        yield open_on_cluster(path, options, cluster)


def report_task(model: Predictor, path: Path, options: RunOptions, omitted_features: Sequence[Feature] = ()) -> None:
    """Report the label and features that were inferred from a data file, for a command whose output omits them."""
    if not is_model_file(path):
        options.context.warn(describe_task(model, omitted_features))


def write_model(
    model: TrainingSet, path: Path, force: bool, options: RunOptions, final_check: Callable[[], None] | None = None
) -> str:
    """Save `model`, and return a confirmation message. `final_check` runs just before `path` is replaced."""
    with options.context.track_progress(f"Writing {path}", None):
        is_replaced = save_model(model, path, force, final_check, options.context)
    byte_count = path.stat().st_size
    size_text = f"{byte_count / 1e6:,.1f} MB" if byte_count >= 1e6 else f"{byte_count / 1e3:,.0f} KB"
    replacement_text = ", and replaced the model that was there" if is_replaced else ""
    return f"Saved {path} ({size_text}){replacement_text}."


def check_plot_path(output_path: Path, option: Message, required_by: Message) -> None:
    """Raise unless a plot can be written to `output_path`. The other parameters are for the error messages."""
    if output_path.suffix.lower() not in PLOT_SUFFIXES:
        raise UsageError(t"{option} takes a name that ends in .png, .svg or .pdf, not {output_path}.")
    protect_model(output_path)
    require_module("matplotlib", "matplotlib", required_by)


def save_plot(output_path: Path, draw_figure: Callable[[], Figure], context: ExecutionContext) -> None:
    image_format = output_path.suffix.lower().removeprefix(".")
    with context.track_progress("Drawing", None):
        image_bytes = render_figure(draw_figure, image_format, context)
    with open_output_file(output_path) as file:
        file.write(image_bytes)
    context.warn(f"Wrote {output_path}.")
