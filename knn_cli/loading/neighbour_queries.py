"""The queries of a neighbour or outlier search: new rows, or training rows selected by name."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple
lazy from difflib import get_close_matches

import numpy as np
import pyarrow.compute as pc

from knn_cli.errors import DataError, format_list
from knn_cli.io import arrow
from knn_cli.loading.queries import QueryBatch
from knn_cli.messages import Hint, Option, quote
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.utils.arrays import Array

MAX_LINE_NUMBER_DIGITS = 18  # A longer number may overflow int64.


class NeighbourQueries(NamedTuple):
    dataset: Dataset
    excluded_indices: Array | None = None  # shape (query_count,); each query's own index, if they are training rows
    skipped_line_numbers: Array = np.empty(0, np.int64)  # of the empty and invalid rows between the queries


def iterate_neighbour_queries(batches: Iterable[QueryBatch], are_inline_rows: bool) -> Iterator[NeighbourQueries]:
    """Yield the queries of each batch. An inline row has no line, so its 1-based number is used as one."""
    for batch_number, batch in enumerate(batches, 1):
        dataset = batch.dataset
        skipped_line_numbers = batch.line_numbers[~batch.valid_mask]
        if are_inline_rows:
            dataset = replace(dataset, line_numbers=np.full(len(dataset), batch_number))
            skipped_line_numbers = skipped_line_numbers + batch_number
        yield NeighbourQueries(dataset, skipped_line_numbers=skipped_line_numbers)


def find_rows_by_name(dataset: Dataset, names: Sequence[str], source: str) -> Array:
    """Return the indices of the rows with these ids. Only a row without an id is named by its line, file, or both."""
    no_id_mask = np.ones(len(dataset), bool) if dataset.ids is None else arrow.get_blank_mask(dataset.ids)
    row_indices = []
    for name in map(str.strip, names):
        match_mask = _match_row_name(dataset, name, no_id_mask)
        if match_mask.any():
            row_indices.append(np.flatnonzero(match_mask))
        elif dataset.ids is None or no_id_mask.all():
            is_line_number = name.rpartition(":")[2].isdecimal()
            hint = "" if is_line_number else Hint(t" To identify rows by a column, give {Option('id')}.")
            raise DataError(t"{source}: no row is on the line {quote(name)}.{hint}")
        else:
            suggestions = format_list(map(quote, _find_similar_ids(name, dataset.ids)))
            raise DataError(f"{source}: no row has the id {quote(name)}. Similar ids: {suggestions}.")
    return np.concatenate(row_indices)


def _match_row_name(dataset: Dataset, name: str, no_id_mask: Array) -> Array:
    """Return a mask of the rows that match `name` as an id, or else as `[FILE:]LINE`, or else as a whole file."""
    if dataset.ids is not None:
        id_mask = arrow.to_numpy(pc.equal(dataset.ids, arrow.from_strings([name])[0]))
        if id_mask.any():
            return id_mask
    file_name, _, line_text = name.rpartition(":")
    if line_text.isdecimal() and len(line_text) <= MAX_LINE_NUMBER_DIGITS:
        line_mask = no_id_mask & (dataset.line_numbers == int(line_text))
        if file_name:
            line_mask &= _match_source(dataset, file_name)
        if line_mask.any():
            return line_mask
    return no_id_mask & _match_source(dataset, name) & (dataset.line_numbers == 0)


def _match_source(dataset: Dataset, path_suffix: str) -> Array:
    """Return a mask of the rows whose source ends with the path components of `path_suffix`."""
    suffix = "/" + path_suffix.replace("\\", "/")
    source_mask = np.array([("/" + source.replace("\\", "/")).endswith(suffix) for source in dataset.sources])
    return source_mask[dataset.source_indices]


def _find_similar_ids(name: str, ids: arrow.StringArray) -> list[str]:
    """Return the ids with the most similar spelling or, if none is close, those next to `name` in sorted order."""

    def get_sort_key(text: str) -> tuple[int, str]:
        return len(text), text  # Integers sort by value.

    ids_by_key = {text.casefold(): text for text in sorted(pc.unique(ids).to_pylist()) if text.strip()}
    keys = sorted(ids_by_key, key=get_sort_key)
    index = bisect_left(keys, get_sort_key(name.casefold()), key=get_sort_key)
    similar_keys = get_close_matches(name.casefold(), keys) or keys[max(0, index - 1) : index + 1]
    return [ids_by_key[key] for key in similar_keys]
