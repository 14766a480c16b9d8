"""Name the sources of a model's rows without the directories of the machine that trained it."""

from itertools import takewhile
from pathlib import PureWindowsPath

import numpy as np

from knn_cli.preprocessing.dataset import Dataset


def get_portable_sources(dataset: Dataset) -> tuple[str, ...]:
    """Return a distinct name for each of `dataset.sources`, with no directory outside the data set.

    A table keeps its file name, and its partition directories if the file names repeat. Where each row is a file in a
    directory, its source is already relative to that directory.
    """
    is_row_file = np.zeros(len(dataset.sources), bool)
    is_row_file[dataset.source_indices[dataset.line_numbers == 0]] = len(dataset.sources) > 1
    names = list(dataset.sources)
    table_indices = np.flatnonzero(~is_row_file).tolist()
    paths = [PureWindowsPath(names[index]) for index in table_indices]  # This splits at both slash and backslash.
    has_distinct_names = len({path.name for path in paths}) == len(paths)
    names_by_depth = zip(*(path.parent.parts for path in paths))
    shared_depth = len(list(takewhile(lambda directories: len(set(directories)) == 1, names_by_depth)))
    for index, path in zip(table_indices, paths):
        names[index] = path.name if has_distinct_names else "/".join(path.parts[shared_depth:])
    return _make_names_unique(names)


def _make_names_unique(names: list[str]) -> tuple[str, ...]:
    """Return the names with " (2)", " (3)" and so on appended to repeats."""
    unique_names: dict[str, None] = {}
    for name in names:
        candidate = name
        occurrence = 1
        while candidate in unique_names:
            occurrence += 1
            candidate = f"{name} ({occurrence})"
        unique_names[candidate] = None
    return tuple(unique_names)
