"""Fit the column that --time names."""

from collections.abc import Sequence

from knn_cli.errors import DataError
from knn_cli.messages import Option
from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.features.base import Feature, FitContext
from knn_cli.schema.features.date import DateFeature
from knn_cli.schema.features.date_detection import is_date_column, is_time_of_day_column
from knn_cli.schema.features.number import NumberFeature


def _select_time_type(profile: ColumnProfile, fit_context: FitContext) -> type[Feature]:
    """Return `DateFeature` or `NumberFeature`. Raises DataError if the column's values cannot order the rows."""
    if profile.is_matrix_column:
        return NumberFeature
    if not profile.non_missing_count:
        problem = "is empty"
    elif is_time_of_day_column(profile):
        problem = "holds times of day without a date"
    elif is_date_column(profile):
        return DateFeature
    elif NumberFeature.accepts_column(profile, fit_context):
        return NumberFeature
    else:
        problem = "holds other values"
    subject = fit_context.describe_column(profile.column_index)
    raise DataError(t"{subject} {problem}, and {Option('time')} requires dates or numbers.")


def fit_time(profile: ColumnProfile, features: Sequence[Feature], fit_context: FitContext) -> Feature:
    """Return the feature that parses the time column: one of `features`, if it has that column and type."""
    time_type = _select_time_type(profile, fit_context)
    for feature in features:
        if type(feature) is time_type and feature.column_indices == (profile.column_index,):
            return feature
    return time_type.from_column(profile, fit_context)
