"""Write neighbours, pairs and outlier scores as a table or as JSON lines, one chunk at a time."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_cli.cli.report import output
from knn_cli.cli.report.json_columns import format_json_cells, format_json_fields, format_json_lists
from knn_cli.cli.report.predictions import round_significant
from knn_cli.cli.report.row_cells import RowCells
from knn_cli.cli.report.row_names import build_row_names
from knn_cli.cli.report.table_files import NamedColumns, WriteTable, join_cells, join_lines
from knn_cli.io import arrow
from knn_cli.loading.neighbour_queries import NeighbourQueries
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.search.neighbour_list import NeighbourList
from knn_cli.utils.arrays import Array
from knn_cli.utils.segments import rank_within_runs


class NeighbourWriter:
    """Write a table with `write_table`, or JSON lines to standard output if it is None."""

    def __init__(self, row_cells: RowCells, write_table: WriteTable | None) -> None:
        self._row_cells = row_cells
        self._write_table = write_table
        self._has_label = bool(row_cells.get_label_columns(row_cells.metadata.take(slice(0))))
        # Each of these maps training row indices to a column.
        self._get_row_names = row_cells.cache_by_row(build_row_names)
        self._get_json_prefixes = row_cells.cache_by_row(self._format_json_prefixes)
        self._get_labels = row_cells.cache_by_row(lambda dataset: row_cells.get_label_columns(dataset)[0][1])

    def write_neighbours(self, queries: NeighbourQueries, neighbours: NeighbourList, is_tied: Array) -> None:
        """Write one chunk of results. `is_tied` marks the queries of the chunk that have a tie at rank k."""
        dataset = queries.dataset.take(neighbours.query_slice)
        query_indices = neighbours.query_indices - neighbours.query_slice.start
        row_indices = neighbours.row_indices
        distances = round_significant(neighbours.distances)
        skipped_lines = _select_skipped_lines(queries, neighbours.query_slice)
        if self._write_table:
            columns = [
                ("query", arrow.take_rows(build_row_names(dataset), query_indices)),
                ("rank", rank_within_runs(query_indices) + 1),
                ("neighbour", self._get_row_names(row_indices)),
                ("distance", distances),
                *self._get_detail_columns(row_indices),
            ]
            self._write_table(_insert_skipped_rows(columns, dataset.line_numbers[query_indices], skipped_lines))
            return
        offsets = np.searchsorted(query_indices, np.arange(len(dataset) + 1))
        tie_texts = arrow.from_strings(["", ', "tied": true'])
        columns = [
            ("query", format_json_cells(build_row_names(dataset))),
            ("neighbours", self._format_neighbour_lists(row_indices, distances, offsets)),
            ("tied", arrow.take_rows(tie_texts, is_tied.astype(np.intp))),
        ]
        cells = dict(_insert_skipped_rows(columns, dataset.line_numbers, skipped_lines))
        neighbour_lists = pc.coalesce(cells["neighbours"], arrow.from_strings(["[]"])[0])
        tie_fields = pc.coalesce(cells["tied"], arrow.from_strings([""])[0])
        parts = ['{"query": ', cells["query"], ', "neighbours": ', neighbour_lists, tie_fields, "}\n"]
        output.write_stdout(join_lines(parts))

    def write_pairs(self, first_indices: Array, second_indices: Array, distances: Array) -> None:
        columns = [
            ("first", self._get_row_names(first_indices)),
            ("second", self._get_row_names(second_indices)),
            ("distance", round_significant(distances)),
        ]
        for prefix, row_indices in (("first", first_indices), ("second", second_indices)):
            columns += [(f"{prefix} {name}", cells) for name, cells in self._get_detail_columns(row_indices)]
        self._write_columns(columns)

    def write_outliers(
        self,
        queries: NeighbourQueries,
        mean_distances: Array,
        outlier_factors: Array,
        explanations: arrow.StringArray | None = None,
    ) -> None:
        """Write one batch of scores. `explanations` has a table cell or, for JSON lines, a JSON list per query."""
        columns = [
            ("row", build_row_names(queries.dataset)),
            ("score", round_significant(mean_distances)),
            ("lof", round_significant(outlier_factors)),
        ]
        if not self._write_table:
            columns += _get_origin_columns(queries.dataset)
        if queries.excluded_indices is not None:
            columns += self._get_detail_columns(queries.excluded_indices)
        if explanations is not None:
            columns.append(("explanation", explanations))
        merged_columns = _insert_skipped_rows(columns, queries.dataset.line_numbers, queries.skipped_line_numbers)
        if self._write_table or explanations is None:
            self._write_columns(merged_columns)
            return
        *score_columns, (_, explanation_cells) = merged_columns
        explanation_lists = pc.coalesce(explanation_cells, arrow.from_strings(["[]"])[0])
        parts = ["{", *format_json_fields(score_columns), ', "explanation": ', explanation_lists, "}\n"]
        output.write_stdout(join_lines(parts))

    def _write_columns(self, columns: NamedColumns) -> None:
        if self._write_table:
            self._write_table(columns)
        else:
            output.write_stdout(join_lines(["{", *format_json_fields(columns), "}\n"]))

    def _get_detail_columns(self, row_indices: Array) -> NamedColumns:
        """Return the label, unless `--show` includes it, and the `--show` columns of these training rows."""
        shown_columns = self._row_cells.get_shown_columns(row_indices)
        if self._has_label and not self._row_cells.shows_label:
            return [("label", self._get_labels(row_indices)), *shown_columns]
        return shown_columns

    def _format_neighbour_lists(self, row_indices: Array, distances: Array, offsets: Array) -> arrow.StringArray:
        """Return one JSON list per query. The neighbours of query i are at `offsets[i]:offsets[i + 1]`."""
        parts = [self._get_json_prefixes(row_indices), ', "distance": ', arrow.to_text(distances)]
        if shown_columns := self._row_cells.get_shown_columns(row_indices):
            parts += [', "show": {', *format_json_fields(shown_columns), "}"]
        return format_json_lists([*parts, "}"], offsets)

    def _format_json_prefixes(self, dataset: Dataset) -> arrow.StringArray:
        """Return, for each row, an unclosed JSON object with its origin and label."""
        columns = [*_get_origin_columns(dataset), *self._row_cells.get_label_columns(dataset)]
        return join_cells(["{", *format_json_fields(columns)])


def _get_origin_columns(dataset: Dataset) -> list[tuple[str, Any]]:
    ids = pa.nulls(len(dataset), pa.string()) if dataset.ids is None else dataset.ids
    sources = arrow.take_rows(arrow.from_strings(dataset.sources), dataset.source_indices)
    return [("id", ids), ("source", sources), ("line", dataset.line_numbers)]


def _select_skipped_lines(queries: NeighbourQueries, query_slice: slice) -> Array:
    """Return the line numbers of the skipped queries that are written with `query_slice`.

    A skipped query belongs to the next valid query, or to the last one if none follows.
    """
    skipped_lines = queries.skipped_line_numbers
    query_count = len(queries.dataset)
    if not query_count:
        return skipped_lines
    next_indices = np.minimum(np.searchsorted(queries.dataset.line_numbers, skipped_lines), query_count - 1)
    return skipped_lines[(next_indices >= query_slice.start) & (next_indices < query_slice.stop)]


def _insert_skipped_rows(columns: NamedColumns, line_numbers: Array, skipped_lines: Array) -> NamedColumns:
    """Return `columns` with a row for each skipped query, so that later results do not shift.

    Such a row has its line number in the first column, and nulls in the others.
    """
    if not len(skipped_lines):
        return columns
    row_order = np.argsort(np.append(line_numbers, skipped_lines), kind="stable")
    merged_columns = []
    for column_index, (name, values) in enumerate(columns):
        cells = arrow.from_numpy(values) if isinstance(values, np.ndarray) else values
        skipped_cells = pa.nulls(len(skipped_lines)) if column_index else arrow.from_numpy(skipped_lines)
        all_cells = arrow.concatenate_arrays([cells, skipped_cells.cast(cells.type)])
        merged_columns.append((name, arrow.take_rows(all_cells, row_order)))
    return merged_columns
