from pathlib import Path
from typing import Annotated

import typer

from knn_cli.cli.report.terminal import print_lines
from knn_cli.errors import format_count, format_list
from knn_cli.utils.sample_data import DATING_SAMPLE, get_sample_directory, list_sample_files


def samples(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="The destination. Default: the current directory.")
    ] = Path(),
) -> None:
    """Copy the synthetic sample data into a directory."""
    relative_paths = list_sample_files()
    # Existence is checked by top-level name, so that sample bitmaps are never added to a directory of real ones.
    names = list(dict.fromkeys(path.parts[0] for path in relative_paths))
    existing_names = [name for name in names if (directory / name).exists(follow_symlinks=False)]
    copied_names = [name for name in names if name not in existing_names]
    for path in relative_paths:
        if path.parts[0] in copied_names:
            destination_path = directory / path
            destination_path.parent.mkdir(parents=True, exist_ok=True)
            with destination_path.open("xb") as file:
                file.write((get_sample_directory() / path).read_bytes())
    if copied_names:
        destination = "this folder" if directory == Path() else directory
        print_lines(f"Copied {format_list(copied_names, len(copied_names))} to {destination}.")
    if existing_names:
        print_lines(f"Left {format_count(len(existing_names), 'existing file')} alone: {format_list(existing_names)}.")
    print_lines(
        "All are synthetic. The real files of Machine Learning in Action are in Ch02 of",
        "https://github.com/pbharrin/machinelearninginaction",
        f"Next: knn evaluate {directory / DATING_SAMPLE} --k 3",
    )
