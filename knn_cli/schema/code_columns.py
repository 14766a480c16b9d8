"""In a column of two-letter upper-case codes, NA is a value, such as Namibia or North America, and not a marker."""

import re
from collections.abc import Iterable
from dataclasses import replace

from knn_cli.messages import Hint, Option
from knn_cli.schema.columns.cells import ColumnCells
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.columns.selectors import get_column
from knn_cli.schema.features.base import Feature, FitContext

TWO_LETTER_CODE = re.compile("[A-Z]{2}")
MAX_DISTINCT_CELLS = 2 * 26**2


def keep_na_codes(
    column_indices: Iterable[int],
    profiles: dict[int, ColumnProfile],
    missing_markers: MissingMarkers,
    fit_context: FitContext,
) -> MissingMarkers:
    """Return `missing_markers` without NA in each code column among `column_indices`, and update its profile."""
    for column_index in column_indices:
        profile = profiles[column_index]
        values = profile.summary.values
        if "na" not in values.missing_markers.possible_class_markers or not _is_code_column(values):
            continue
        missing_markers = missing_markers.with_marker("NA", False, [column_index])
        values_with_na = ColumnCells(values.cells, missing_markers.for_column(column_index))
        profiles[column_index] = replace(profile, summary=replace(profile.summary, values=values_with_na))
        if values.is_in(["na"]).any():
            _warn_of_na_code(column_index, fit_context)
    return missing_markers


def warn_of_appended_na_codes(
    old_features: Iterable[Feature], new_features: Iterable[Feature], fit_context: FitContext
) -> None:
    """Warn of each code feature that has the value NA in `new_features` but not in `old_features`."""
    for old_feature, new_feature in zip(old_features, new_features):
        is_new = "NA" in new_feature.categories and "NA" not in old_feature.categories
        if is_new and all(map(TWO_LETTER_CODE.fullmatch, old_feature.categories)):
            _warn_of_na_code(new_feature.column_indices[0], fit_context)


def _warn_of_na_code(column_index: int, fit_context: FitContext) -> None:
    subject = fit_context.describe_column(column_index)
    option = Option("missing", "NA", [get_column(fit_context.column_names, column_index)])
    hint = Hint(t" If it means missing, give {option}.")
    fit_context.warn(t"{subject}: read 'NA' as a value, like the other two-letter codes.{hint}")


def _is_code_column(values: ColumnCells) -> bool:
    """Return True if there is a code other than NA, and every value and every spelling of NA is a code."""
    if values.plain_numbers is not None or len(values) > MAX_DISTINCT_CELLS:
        return False
    value_mask = ~values.missing_mask | values.is_in(["na"])
    texts = (text for text, is_value in zip(values.trimmed_texts.to_pylist(), value_mask) if is_value)
    return not values.missing_mask.all() and all(map(TWO_LETTER_CODE.fullmatch, texts))
