"""Print neighbours, pairs and outliers to the terminal, with the most relevant features."""

from collections.abc import Sequence

import numpy as np

from knn_cli.analysis.outlier_features import OutlierExplainer
from knn_cli.cli.report.formatting import describe_top_features, get_column_title, get_label_heading
from knn_cli.cli.report.row_cells import RowCells
from knn_cli.cli.report.row_names import format_row_names, get_origin_heading
from knn_cli.cli.report.rows import (
    MAX_CELL_LENGTH,
    MAX_INLINE_TEXT_LENGTH,
    DisplayRow,
    build_feature_table,
    build_joined_table,
    format_distance,
)
from knn_cli.cli.report.terminal import make_table, make_text, print_lines
from knn_cli.errors import format_count
from knn_cli.io import arrow
from knn_cli.messages import shorten
from knn_cli.model.attribution import FeatureAttribution
from knn_cli.model.training_set import Searchable
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.schema.features.base import Feature
from knn_cli.utils.arrays import Array, argsort_descending

MAX_DISPLAYED_NEIGHBOURS = 30
MAX_DISPLAYED_FEATURES = 10
MAX_LISTED_FEATURES = 3
MAX_UNWRAPPED_IDENTITY_LENGTH = 40


class NeighbourPrinter:
    def __init__(self, training_set: Searchable, row_cells: RowCells) -> None:
        self._training_set = training_set
        self._row_cells = row_cells
        self._attribution = FeatureAttribution(training_set)

    def print_neighbours(
        self, query: Dataset, training_indices: Array | None, neighbour_indices: Array, distances: Array
    ) -> None:
        """Print the neighbours of one query. `training_indices` holds its index, if it is a training row."""
        training_set = self._training_set
        query_noun = "query" if training_indices is None else get_origin_heading(query)
        query_title = f"{query_noun} {format_row_names(query)[0]}"
        if not len(neighbour_indices):
            print_lines(make_text(f"No row is that near to {query_title}.", "bold"))
            return
        displayed_indices = neighbour_indices[:MAX_DISPLAYED_NEIGHBOURS]
        neighbours = training_set.take_rows(displayed_indices)
        gains = self._attribution.compute_gains(neighbours, query)
        squared_differences = (self._attribution.compute_differences(neighbours, query) ** 2).mean(axis=0)
        # Alternate between the features that are most similar and those that differ most.
        rankings = np.column_stack([argsort_descending(gains), argsort_descending(squared_differences)])
        features = self._select_features(rankings.ravel().tolist())

        headings, identities = self._get_identities(displayed_indices)
        if training_indices is None:
            query_identity = ["query"] + [""] * (len(headings) - 1)
        else:
            _, (query_identity,) = self._get_identities(training_indices)
        rows = [DisplayRow(query_identity, query, 0, ("",), style="bold")]
        for index, identity in enumerate(identities):
            rows.append(DisplayRow(identity, neighbours, index, (format_distance(distances[index]),)))
        print_lines(make_text(f"The {format_count(len(neighbour_indices), 'row')} nearest to {query_title}", "bold"))
        grid, _ = build_feature_table(training_set, features, headings, ("distance",), rows)
        print_lines(grid)

        if omitted_count := len(neighbour_indices) - len(displayed_indices):
            print_lines(f"and {format_count(omitted_count, 'more row')}, up to {format_distance(distances[-1])} away")
        for caption, contributions in (("Most alike in", gains), ("Still differ in", squared_differences)):
            if features_text := describe_top_features(training_set, contributions, MAX_LISTED_FEATURES):
                print_lines(f"{caption}: {features_text}")

    def print_pairs(self, first_indices: Array, second_indices: Array, distances: Array, ranks: Array) -> None:
        """Print pairs of training rows. All arrays have shape (pair_count,), and `ranks` are 0-based."""
        row_indices = np.column_stack([first_indices, second_indices]).ravel()
        dataset = self._training_set.take_rows(row_indices)
        identity_headings, identities = self._get_identities(row_indices)
        total_differences = np.zeros(len(self._training_set.schema.features))
        rows = []
        for index, rank, distance in zip(range(0, len(row_indices), 2), ranks, distances):
            first_row = dataset.take(slice(index, index + 1))
            second_row = dataset.take(slice(index + 1, index + 2))
            total_differences += self._attribution.compute_differences(first_row, second_row)[0]
            rows.append(DisplayRow([f"{rank + 1:,}", *identities[index]], dataset, index, (format_distance(distance),)))
            rows.append(DisplayRow(["", *identities[index + 1]], dataset, index + 1, ("",)))
        features = self._select_features(argsort_descending(total_differences))
        headings = ["pair", *identity_headings]
        if sum(feature.accepts_any_cell for feature in features) > 1:
            grid = build_joined_table(self._training_set, features, headings, ("distance",), rows)
        else:
            grid, _ = build_feature_table(self._training_set, features, headings, ("distance",), rows)
        print_lines(grid)

    def print_outliers(
        self,
        dataset: Dataset,
        training_indices: Array | None,
        mean_distances: Array,
        outlier_factors: Array,
        explanations: Sequence[str],
    ) -> None:
        """Print a line for each row of `dataset`. `training_indices` is None for new rows."""
        if training_indices is None:
            headings = [get_origin_heading(dataset)]
            identities = [[name] for name in format_row_names(dataset)]
        else:
            headings, identities = self._get_identities(training_indices)
        rows = []
        for index, explanation in enumerate(explanations):
            score_cells = [format_distance(mean_distances[index]), f"{outlier_factors[index]:,.1f}"]
            rows.append([*identities[index], *score_cells, explanation])
        left_aligned = [*range(len(headings)), len(headings) + 2]
        grid = make_table([*headings, "score", "lof", "set apart by (its neighbours' value)"], rows, left_aligned)
        max_identity_length = max(sum(map(len, identity)) for identity in identities)
        for column in grid.columns[:-1]:
            column.no_wrap = max_identity_length < MAX_UNWRAPPED_IDENTITY_LENGTH
        print_lines(grid)

    def describe_outlier(self, outlier: Dataset, training_indices: Array, explainer: OutlierExplainer) -> str:
        """List the features that contribute most to one row's distance, with its value and a neighbour's."""
        schema = self._training_set.schema
        if schema.image_shape:
            return ""
        (ranked_indices,) = explainer.rank_features(outlier, training_indices).feature_indices
        feature_indices = ranked_indices[ranked_indices >= 0]
        references = explainer.find_reference_rows(outlier, training_indices, feature_indices)
        entries = []
        for rank, feature_index in enumerate(feature_indices):
            feature = schema.features[feature_index]
            title = shorten(get_column_title(self._training_set, feature), MAX_CELL_LENGTH)
            value = feature.format_value(outlier.get_values(schema, feature)[0], 5)
            if feature.accepts_any_cell:
                entries.append(f"{title}: {shorten(value, MAX_INLINE_TEXT_LENGTH)}")
                continue
            reference_value = feature.format_value(references.get_values(schema, feature)[rank], 5)
            entries.append(f"{title} {shorten(value, MAX_CELL_LENGTH)} ({shorten(reference_value, MAX_CELL_LENGTH)})")
        return "; ".join(entries)

    def _select_features(self, ranked_indices: list[int]) -> Sequence[Feature]:
        """Return the first distinct features of a ranking, except pixels and those that `--show` already displays."""
        schema = self._training_set.schema
        if schema.image_shape:
            return []
        ranked_features = [schema.features[index] for index in dict.fromkeys(ranked_indices)]
        shown_indices = self._row_cells.shown_indices
        features = [feature for feature in ranked_features if feature.column_indices[0] not in shown_indices]
        return features[:MAX_DISPLAYED_FEATURES]

    def _get_identities(self, row_indices: Array) -> tuple[list[str], list[list[str]]]:
        """Return headings, and the cells that identify each training row.

        These are its name, its label, and the `--show` columns or else the first passthrough column.
        """
        schema = self._training_set.schema
        metadata = self._row_cells.metadata.take(row_indices)
        passthrough_columns = [
            (schema.column_names[index], metadata.passthrough_cells[index])
            for index in schema.passthrough_columns
            if index not in schema.display_label_columns
        ]
        label_columns = [] if self._row_cells.shows_label else self._row_cells.get_label_columns(metadata)
        columns = [(get_label_heading(self._training_set), cells) for _, cells in label_columns]
        columns += self._row_cells.get_shown_columns(row_indices) or passthrough_columns[:1]

        headings = [get_origin_heading(metadata)]
        identities = [[name] for name in format_row_names(metadata)]
        for name, cells in columns:
            headings.append(shorten(name, MAX_CELL_LENGTH))
            for identity, text in zip(identities, arrow.to_text(cells).to_pylist()):
                identity.append(shorten(text, MAX_CELL_LENGTH))
        return headings, identities
