"""Derive class labels from file paths, for formats in which each row is a file."""

import math
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from knn_cli.errors import DataError, format_list
from knn_cli.io import archive, arrow
from knn_cli.io.source import Source
from knn_cli.messages import quote


class PathLabels(NamedTuple):
    labels: list[str]
    is_from_directories: bool
    warnings: tuple[str, ...] = ()


class LabelColumn(NamedTuple):
    cells: arrow.StringArray | None = None  # None if the files have no labels
    is_exact: bool = False  # Distinct directory names are distinct classes, however similar.
    warnings: tuple[str, ...] = ()


type LabelRule = Callable[[str, list[str], str], PathLabels]  # (directory, relative paths, example file name)


def read_labels(source: Source, paths: list[str], rule: LabelRule, example: str) -> LabelColumn:
    """Return the labels of `paths`. For a command that needs none, paths that imply none are not an error."""
    hints = source.hints
    has_label_column = not hints.image_shape or math.prod(hints.image_shape) + 1 in hints.column_maps
    if not (hints.needs_label and has_label_column and source.files):
        return LabelColumn()
    try:
        if source.path.is_file() and archive.are_split_names(archive.list_top_level_names(source.path)):
            archive.raise_ambiguous_archive(source.path)
        path_labels = rule(source.name, paths, example)
        labels = _decode_labels(path_labels.labels, source)
    except DataError:
        if not hints.label_is_optional:
            raise
        # Rows that are appended need the model's label column, even if it stays empty.
        return LabelColumn(arrow.from_strings([""] * len(paths))) if hints.image_shape else LabelColumn()
    return LabelColumn(arrow.from_strings(labels), path_labels.is_from_directories, path_labels.warnings)


def decode_path(path: str, encoding: str | None) -> str:
    """Return a relative path as valid text. A name that is not UTF-8 follows `encoding`, or gets `\\xNN` escapes."""
    if path.isprintable():  # An undecodable byte is a surrogate, which is not printable.
        return path
    return "/".join(_decode_name(os.fsencode(name), encoding) for name in path.split("/"))


def _decode_name(name: bytes, encoding: str | None) -> str:
    with suppress(UnicodeError):
        return archive.decode_name(name, encoding)
    return name.decode(errors="backslashreplace")


def _decode_labels(labels: list[str], source: Source) -> list[str]:
    decoded_labels = {label: decode_path(label, source.options.encoding) for label in labels}
    labels_by_text: dict[str, str] = {}
    for label, text in decoded_labels.items():
        other_label = labels_by_text.setdefault(text.strip(), label)
        if other_label != label:
            raise DataError(
                f"{source.name}: the class names {quote(other_label)} and {quote(label)} differ only in surrounding "
                "spaces or in their encoding. Rename one, or move the files to one directory."
            )
    return [decoded_labels[label] for label in labels]


def label_by_name_or_directory(directory: str, paths: list[str], example: str) -> PathLabels:
    """Return labels from the file names or the subdirectories, whichever has several distinct values."""
    name_labels = list(map(_get_name_prefix, paths))
    directory_labels = [path.partition("/")[0] if "/" in path else "" for path in paths]
    directory_count = len(set(directory_labels) - {""})
    names_vary = all(name_labels) and len(set(name_labels)) > 1
    if all(directory_labels) and directory_count > 1 and names_vary:
        for path, name_label, directory_label in zip(paths, name_labels, directory_labels):
            if name_label != directory_label:
                raise DataError(
                    f"{directory}: {path} could be of class {quote(name_label)} or {quote(directory_label)}. "
                    "Give one subdirectory, or remove the '_' from the file names."
                )
    if all(directory_labels) and (directory_count > 1 or not names_vary):
        return PathLabels(directory_labels, is_from_directories=True)
    if all(name_labels) and (names_vary or directory_count < 2):
        warnings = _describe_conflict(directory, paths, name_labels, directory_labels, "file names", "directory name")
        return PathLabels(name_labels, is_from_directories=False, warnings=warnings)
    incomplete_labels = directory_labels if directory_count else name_labels
    unlabelled_path = paths[incomplete_labels.index("")]
    raise DataError(
        f"{directory}: {unlabelled_path} has no label. "
        f"Name each file like {example}, or give each class a subdirectory."
    )


def label_by_directory_first(directory: str, paths: list[str], example: str) -> PathLabels:
    """Return labels from the first level of subdirectories that varies, since `IMG_0042.jpg` names no class."""
    split_paths = [path.split("/") for path in paths]
    while all(len(parts) > 2 and parts[0] == split_paths[0][0] for parts in split_paths):
        split_paths = [parts[1:] for parts in split_paths]
    subdirectories: dict[str, set[str]] = defaultdict(set)
    for parts in split_paths:
        if len(parts) > 1:
            subdirectories[parts[0]].update(parts[1:-1][:1])
    has_common_subdirectories = len(subdirectories) > 1 and len(set.intersection(*subdirectories.values())) > 1
    if archive.are_split_names(list(subdirectories)) or has_common_subdirectories:
        raise DataError(
            f"{directory}: the subdirectories {format_list(subdirectories)} may not be classes. Give one of them."
        )
    if len(subdirectories) < 2 or any(len(parts) == 1 for parts in split_paths):
        return label_by_name_or_directory(directory, ["/".join(parts) for parts in split_paths], example)
    labels = [parts[0] for parts in split_paths]
    name_labels = list(map(_get_name_prefix, paths))
    prefixes = list(filter(None, name_labels))
    warnings: tuple[str, ...] = ()
    # One prefix for all files, or one for each, is a camera's numbering and not a set of classes.
    if 2 * len(prefixes) > len(paths) and 1 < len(set(prefixes)) < len(prefixes):
        warnings = _describe_conflict(directory, paths, labels, name_labels, "directory names", "file name")
    return PathLabels(labels, is_from_directories=True, warnings=warnings)


def _get_name_prefix(path: str) -> str:
    prefix, underscore, _ = path.rpartition("/")[2].partition("_")
    return prefix if underscore else ""


def _describe_conflict(
    directory: str, paths: list[str], labels: list[str], other_labels: list[str], origin: str, other_origin: str
) -> tuple[str, ...]:
    """Return a warning about the first path whose two labels differ, if there is one."""
    for path, label, other_label in zip(paths, labels, other_labels):
        if other_label and other_label.casefold() != label.casefold():
            example = f"{path} has the label {quote(label)}, although its {other_origin} implies {quote(other_label)}"
            return (f"{directory}: used the {origin} as labels: {example}.",)
    return ()
