"""Read a path as one `Table`, or as a sequence of them, in the first format that matches it."""

from collections.abc import Iterator
from pathlib import Path

from knn_cli.io import archive
from knn_cli.io.formats import (
    arff,
    bitmaps,
    delimited,
    documents,
    feather,
    idx,
    images,
    json_rows,
    libsvm,
    lines,
    npy,
    npz,
    parquet,
    partitioned,
    unsupported,
    workbook,
)
from knn_cli.io.options import FileOptions
from knn_cli.io.schema_hints import NO_HINTS, SchemaHints
from knn_cli.io.source import FileFormat, Source
from knn_cli.io.table import Table

FORMATS = (
    parquet.FORMAT,
    feather.FORMAT,
    npy.FORMAT,
    npz.FORMAT,
    idx.FORMAT,
    workbook.FORMAT,
    images.FORMAT,
    unsupported.FORMAT,  # Formats detected by their bytes go above this line, and those detected by text below it.
    bitmaps.FORMAT,
    documents.FORMAT,
    json_rows.FORMAT,
    arff.FORMAT,
    lines.FORMAT,
    libsvm.FORMAT,
    partitioned.FORMAT,  # matches any other directory
    delimited.FORMAT,  # matches any other file
)


def detect_format(source: Source) -> FileFormat:
    candidates = (file_format for file_format in FORMATS if file_format.accepts_directories or not source.files)
    return next(file_format for file_format in candidates if file_format.matches_source(source))


def list_partition_files(path: Path, options: FileOptions, hints: SchemaHints = NO_HINTS) -> list[Path]:
    """Return the files of a partitioned table, or `[path]` for any other input. A pipe is not read."""
    path = archive.attach_name_encoding(path, options.encoding)
    if archive.is_directory(archive.resolve_single_member(path)):
        source = Source(path, options, hints)
        if list_partitions := detect_format(source).list_partitions:
            return list_partitions(source)
    return [path]


def read_table(
    path: Path,
    options: FileOptions,
    hints: SchemaHints = NO_HINTS,
    name: str | None = None,
    root_directory: Path | None = None,
) -> Table:
    """Return all rows of `path`. See `Source` for `name` and `root_directory`."""
    path = archive.attach_name_encoding(path, options.encoding)
    source = Source(path, options, hints, name, root_directory)
    return detect_format(source).read_table(source)


def read_batches(
    path: Path, options: FileOptions, hints: SchemaHints, root_directory: Path | None = None
) -> Iterator[Table]:
    """Yield the rows as they arrive. The rows before an invalid row are yielded before its error is raised."""
    path = archive.attach_name_encoding(path, options.encoding)
    source = Source(path, options, hints, root_directory=root_directory, is_streaming=True)
    file_format = detect_format(source)
    if file_format.read_batches:
        yield from file_format.read_batches(source)
    else:
        yield file_format.read_table(source)
