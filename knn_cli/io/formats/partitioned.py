"""List the partitions of a table that is stored as a directory. Each partition's format is detected separately."""

from pathlib import Path
from typing import NoReturn

from knn_cli.errors import DataError
from knn_cli.io import archive
from knn_cli.io.formats import parquet
from knn_cli.io.source import FileFormat, Source, exclude_underscore_files

DELTA_LOG_DIRECTORY = "_delta_log"


def _matches_source(source: Source) -> bool:
    return bool(source.files)


def _list_partitions(source: Source) -> list[Path]:
    """Return the data files. Empty files and .toml files are excluded, unless there are no others."""
    _reject_delta_table(source)
    if source.path.is_file():  # Several tables in a zip are more often unrelated than partitions of one table.
        archive.raise_ambiguous_archive(source.path)
    is_parquet = parquet.FORMAT.matches_source(source)
    paths = exclude_underscore_files(source.files) if is_parquet else list(source.files.values())
    data_paths = [path for path in paths if path.suffix != ".toml" and archive.get_file_size(path)]
    return data_paths or paths


def _reject_delta_table(source: Source) -> None:
    """The data files of a Delta Lake table, or of one of its partitions, still hold deleted and replaced rows."""
    root = source.path.resolve()
    while "=" in root.name and not (root / DELTA_LOG_DIRECTORY).is_dir():
        root = root.parent
    contains_log = any(DELTA_LOG_DIRECTORY in name.split("/") for name in source.files)
    if contains_log or (root / DELTA_LOG_DIRECTORY).is_dir():
        raise DataError(
            f"{source.name} holds Delta Lake data, whose Parquet files include deleted rows. "
            "Export the table's current version as Parquet or CSV."
        )


def _reject_source(source: Source) -> NoReturn:
    raise DataError(f"{source.name} is {FORMAT.name}, and one file is expected here.")


FORMAT = FileFormat(
    "a table in parts", _matches_source, _reject_source, accepts_directories=True, list_partitions=_list_partitions
)
