"""The last line of an untuned model's report: the `knn tune` command for its data."""

import shlex
from pathlib import Path

from knn_cli.cli.reading_arguments import ReadingArguments
from knn_cli.cli.report.terminal import get_console, make_text, print_lines
from knn_cli.io.stream import STANDARD_INPUT
from knn_cli.model.factory import is_model_file
from knn_cli.model.predictor import Predictor
from knn_cli.model.training_set import Searchable

# Beside a model file, these options can only describe another file, which `knn tune` does not read.
DATA_FILE_OPTIONS = ("labels", "header", "sep", "decimal", "encoding", "sheet", "skip_bad_rows")
MAX_RARE_CLASS_FRACTION = 0.1
MIN_RARE_CLASS_SIZE = 10  # The F1 of fewer rows is too noisy to tune by.


def print_tune_hint(model: Searchable, path: Path, reading_arguments: ReadingArguments) -> None:
    """Print the command that tunes the data or model at `path`, unless `model` is tuned or cannot be."""
    if not isinstance(model, Predictor) or "tune" in model.fit_steps:
        return
    is_saved = is_model_file(path)
    if is_saved and model.history.is_condensed:
        return
    is_piped = is_stream(path)
    path_argument = f"./{path}" if str(path).startswith("-") else str(path)
    arguments = ["knn", "tune", "-" if is_piped else path_argument]
    for name, tokens in reading_arguments.items():
        if not (is_saved and name in DATA_FILE_OPTIONS):
            arguments += tokens
    if _has_rare_class(model):
        arguments += ["--score", "f1"]
    instruction = "pipe the data to" if is_piped else "run"
    print_lines("")
    # A line break would split the command when it is pasted.
    get_console().print(make_text(f"To find better settings, {instruction}: {shlex.join(arguments)}"), soft_wrap=True)


def is_stream(path: Path) -> bool:
    """Return True if `path` is standard input or a pipe, which cannot be read a second time."""
    return path == STANDARD_INPUT or path.is_fifo()


def _has_rare_class(model: Predictor) -> bool:
    if not model.task.classes:
        return False
    class_sizes = model.original_class_sizes
    class_sizes = class_sizes[class_sizes > 0]
    max_fraction = min(MAX_RARE_CLASS_FRACTION, 1 / (3 * len(class_sizes)))
    return bool(MIN_RARE_CLASS_SIZE <= class_sizes.min() <= max_fraction * class_sizes.sum())
