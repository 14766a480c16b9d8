"""Build terminal tables of rows in their original units, with as many top-ranked features as fit."""

from collections.abc import Sequence
from typing import NamedTuple

from knn_cli.cli.report.grid import Grid
from knn_cli.cli.report.terminal import fits_terminal, make_table
from knn_cli.messages import shorten
from knn_cli.model.training_set import Searchable
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.schema.features.base import Feature
from knn_cli.utils.formatting import format_number

# Lengths in characters.
MAX_CELL_LENGTH = 24
MAX_TEXT_LENGTH = 240  # for a text feature in a column of its own, which wraps
MAX_INLINE_TEXT_LENGTH = 80  # for a value in a list of values
MIN_WRAPPED_TEXT_WIDTH = 12


class DisplayRow(NamedTuple):
    """A table row, which has the feature values of one row of `dataset` between two groups of fixed cells."""

    leading_cells: Sequence[str]
    dataset: Dataset
    row_index: int
    trailing_cells: Sequence[str] = ()
    style: str = ""


def build_feature_table(
    model: Searchable,
    ranked_features: Sequence[Feature],
    leading_headings: Sequence[str],
    trailing_headings: Sequence[str],
    rows: Sequence[DisplayRow],
    digits: int = 7,
) -> tuple[Grid, int]:
    """Return a table with one column for each of the first features that fit the terminal, and their count."""
    # Text features have priority, since they identify a row best.
    ranked_features = sorted(ranked_features, key=lambda feature: not feature.accepts_any_cell)
    values_by_feature = {
        feature.name: [_format_value(model, feature, row, digits) for row in rows] for feature in ranked_features
    }
    left_aligned_indices = [index for index, heading in enumerate(leading_headings) if heading != "rows"]

    def build_grid(features: Sequence[Feature], max_text_length: int) -> Grid:
        max_lengths = [max_text_length if feature.accepts_any_cell else MAX_CELL_LENGTH for feature in features]
        cells = []
        for index, row in enumerate(rows):
            values = [values_by_feature[feature.name][index] for feature in features]
            cells.append([*row.leading_cells, *map(shorten, values, max_lengths), *row.trailing_cells])
        headings = [*leading_headings, *_get_titles(model, features), *trailing_headings]
        text_indices = [
            index for index, feature in enumerate(features, len(leading_headings)) if feature.accepts_any_cell
        ]
        grid = make_table(headings, cells, [*left_aligned_indices, *text_indices], [row.style for row in rows])
        wraps_only_text = bool(text_indices) and max_text_length == MAX_TEXT_LENGTH
        for index, column in enumerate(grid.columns):
            column.no_wrap = wraps_only_text and index not in text_indices
        return grid

    for feature_count in range(len(ranked_features), -1, -1):
        features = sorted(ranked_features[:feature_count], key=lambda feature: feature.column_indices)
        grid = build_grid(features, MAX_CELL_LENGTH)
        if feature_count <= 1 or fits_terminal(grid):
            break
    has_text = any(feature.accepts_any_cell for feature in features)
    if has_text and (feature_count > 1 or fits_terminal(build_grid(features, MIN_WRAPPED_TEXT_WIDTH))):
        grid = build_grid(features, MAX_TEXT_LENGTH)
    return grid, feature_count


def build_joined_table(
    model: Searchable,
    features: Sequence[Feature],
    leading_headings: Sequence[str],
    trailing_headings: Sequence[str],
    rows: Sequence[DisplayRow],
) -> Grid:
    """Return a table with all features in one wrapping column. In separate columns, few text features would fit."""
    features = sorted(features, key=lambda feature: feature.column_indices)
    cells = []
    for row in rows:
        values = [_format_value(model, feature, row, digits=12) for feature in features]
        joined_values = ", ".join(shorten(value, MAX_INLINE_TEXT_LENGTH) for value in values)
        cells.append([*row.leading_cells, joined_values, *row.trailing_cells])
    headings = [*leading_headings, ", ".join(_get_titles(model, features)), *trailing_headings]
    joined_index = len(leading_headings)
    grid = make_table(headings, cells, left_aligned=range(joined_index + 1))
    for index, column in enumerate(grid.columns):
        column.no_wrap = index != joined_index and column.width <= MAX_CELL_LENGTH
    return grid


def format_distance(distance: float) -> str:
    """Return three significant digits, including trailing zeros, so that a column of similar distances aligns."""
    return f"{distance:#.3g}" if 0 < distance < 99.95 else format_number(distance, 3)


def _format_value(model: Searchable, feature: Feature, row: DisplayRow, digits: int) -> str:
    return feature.format_value(row.dataset.get_values(model.schema, feature)[row.row_index], digits)


def _get_titles(model: Searchable, features: Sequence[Feature]) -> list[str]:
    return [shorten(model.description.get_title(feature), MAX_CELL_LENGTH) for feature in features]
