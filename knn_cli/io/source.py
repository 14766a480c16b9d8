"""An open input (`Source`), and the interface of a file format (`FileFormat`)."""

import os
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from knn_cli.errors import DataError
from knn_cli.io import archive, stream
from knn_cli.io.decoding import LineBatch, TextStream
from knn_cli.io.options import FileOptions
from knn_cli.io.schema_hints import NO_HINTS, SchemaHints
from knn_cli.io.table import Table
from knn_cli.utils import resources


class Source:
    """A file, pipe or directory that is open for reading.

    Format detection may inspect `prefix` and `text.prefix`. For a directory, they come from a representative file.
    `name` is the path as the user would write it. For a partition, `root_directory` is the directory that they named.
    """

    def __init__(
        self,
        path: Path,
        options: FileOptions,
        hints: SchemaHints = NO_HINTS,
        name: str | None = None,
        root_directory: Path | None = None,
        is_streaming: bool = False,
    ) -> None:
        self.name = name or stream.get_source_name(path)
        self.path = archive.resolve_single_member(path)
        self.options = options
        self.hints = hints
        self.root_directory = root_directory
        self.files = _list_files(self.path) if archive.is_directory(self.path) else {}  # keyed by relative path
        data_files = exclude_underscore_files(self.files)
        chunks = stream.read_chunks(data_files[len(data_files) // 2] if data_files else self.path)
        if is_streaming and not self.files:
            chunks = stream.coalesce_chunks(chunks)
        if is_streaming:
            self.prefix = stream.read_signature(chunks)
        else:
            self.prefix = stream.join_chunks(chunks, self.name, stream.PREFIX_BYTES)
        self.chunks = chain([self.prefix], chunks)
        self.text = TextStream(self.chunks, self.name, options.encoding)

    def read_bytes(self) -> bytes:
        """Return the whole decompressed content."""
        self._require_memory()
        return stream.join_chunks(self.chunks, self.name)

    def read_lines(self) -> LineBatch:
        """Return the whole decoded content."""
        self._require_memory()
        return self.text.read_all()

    def open_text(self, relative_path: str) -> TextStream:
        """Return the text of one of a directory's `files`."""
        path = self.files[relative_path]
        return TextStream(stream.read_chunks(path), str(path), self.options.encoding)

    def _require_memory(self) -> None:
        if stream.is_plain_file(self.path) or archive.get_disk_path(self.path) != self.path:
            resources.require_memory(stream.MEMORY_PER_BYTE * archive.get_file_size(self.path), self.name)


class FileFormat(NamedTuple):
    name: str  # shown to the user
    matches_source: Callable[[Source], bool]  # must not consume the source
    read_table: Callable[[Source], Table]
    read_batches: Callable[[Source], Iterator[Table]] | None = None  # None if the format cannot stream
    accepts_directories: bool = False
    is_plain_text: bool = False  # The format has no signature, and accepts any lines of text.
    list_partitions: Callable[[Source], list[Path]] | None = None  # for a directory whose files are read one by one


def exclude_underscore_files(files: dict[str, Path]) -> list[Path]:
    """Return the files with no path component that starts with `_`, which marks metadata. If none remain, all files."""
    return [path for relative_path, path in files.items() if "/_" not in f"/{relative_path}"] or list(files.values())


def _list_files(directory: Path) -> dict[str, Path]:
    if directory.is_dir():
        files = dict(_walk_visible_files(directory, "", set()))
    else:
        files = archive.list_archive_files(directory)
        resources.require_memory(2 * sum(map(archive.get_file_size, files.values())), str(directory))
    if not files:
        raise DataError(f"{directory}: the directory contains no files.")
    return files


def _walk_visible_files(directory: Path, prefix: str, visited_paths: set[str]) -> Iterator[tuple[str, Path]]:
    """Yield `(relative_path, path)` for the regular files, sorted. A directory with several links is visited once."""
    real_path = os.path.realpath(str(directory))
    if real_path in visited_paths:
        return
    visited_paths.add(real_path)
    for entry in sorted(directory.iterdir(), key=lambda entry: entry.name):
        if archive.is_hidden(entry.name):
            continue
        if entry.is_file():
            yield prefix + entry.name, entry
        elif entry.is_dir():
            yield from _walk_visible_files(entry, f"{prefix}{entry.name}/", visited_paths)
        else:
            raise DataError(f"{entry} is a broken link or a device. Move it out of {directory}.")
