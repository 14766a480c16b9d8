"""Compare a run's options with the model that it opened, so that none is silently ignored."""

from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from knn_cli.errors import UsageError
from knn_cli.messages import Hint, Option
from knn_cli.schema.columns.selectors import ColumnFinder, find_column, find_columns, get_column
from knn_cli.schema.features.base import Feature
from knn_cli.schema.features.category import CategoryFeature
from knn_cli.schema.features.context import OptionValue
from knn_cli.schema.features.location import NO_LOCATION, LocationFeature
from knn_cli.schema.features.ordinal import OrdinalFeature, parse_orders
from knn_cli.schema.options import FEATURE_TYPES_BY_OPTION, ColumnOptions
from knn_cli.schema.plan import find_shown_columns
from knn_cli.schema.schema import Schema
from knn_cli.utils.parallel import ExecutionContext


def check_saved_columns(path: Path, schema: Schema, columns: ColumnOptions) -> None:
    """Raise UsageError if `columns` would change a saved model's columns. Repeating its training options is allowed."""
    names = schema.column_names

    def selects_any_of(selector: str | None, option_name: str, indices: Sequence[int | None]) -> bool:
        return selector is None or find_column(selector, names, Option(option_name)) in indices

    label_indices = [] if columns.label is None else ColumnFinder(names).find_range(columns.label, Option("label"))
    ignored_names = {names[index] for index in find_columns(columns.ignore, names, Option("ignore"))}
    used_indices = set(find_columns(columns.use, names, Option("use")))
    selected_indices = set(find_columns(columns.features, names, Option("features")))
    display_indices = set(find_shown_columns(columns.saved_display_columns, names))
    is_consistent_by_option = {
        "features": not selected_indices or selected_indices == set(schema.feature_columns),
        "show": display_indices <= set(schema.passthrough_columns),
        "label": set(label_indices) <= set(schema.label_columns),
        "id": selects_any_of(columns.id, "id", [schema.id_column]),
        "ignore": ignored_names <= set(schema.ignored_columns),
        "use": used_indices <= {*schema.feature_columns, *label_indices},
        **{
            option_name: _matches_feature_option(schema, FEATURE_TYPES_BY_OPTION[option_name], values)
            for option_name, values in columns.feature_options.items()
        },
        "group": selects_any_of(columns.group, "group", schema.group.column_indices if schema.group else []),
        "time": selects_any_of(columns.time, "time", [schema.time_column] if schema.is_temporal else []),
    }
    for option_name, is_consistent in is_consistent_by_option.items():
        if not is_consistent:
            reject_training_option(option_name, path)


def reject_training_option(option_name: str, path: Path) -> NoReturn:
    option = Option(option_name)
    raise UsageError(t"{option} applies to training data, and {path} is a model. Give the data file instead.")


def _matches_feature_option(schema: Schema, feature_type: type[Feature], values: Sequence[OptionValue]) -> bool:
    """Return True if the columns that a feature type's option selects already have that type in `schema`."""
    all_features = (*schema.features, schema.label, schema.group)
    features = [feature for feature in all_features if feature and feature.type_name == feature_type.type_name]
    if feature_type is OrdinalFeature:
        saved_levels = {
            feature.column_indices[0]: feature.levels for feature in features if isinstance(feature, OrdinalFeature)
        }
        return parse_orders(values, schema.column_names).items() <= saved_levels.items()
    requested_indices = set(feature_type.find_option_columns(values, schema.column_names))
    saved_indices = {index for feature in features for index in feature.column_indices}
    if feature_type is LocationFeature and NO_LOCATION in values:
        return requested_indices == saved_indices
    return requested_indices <= saved_indices


def warn_unused_feature_options(schema: Schema, columns: ColumnOptions, context: ExecutionContext) -> None:
    """Warn if `--dates` has no date feature, or if a column was given a feature type and then became the label."""
    if "dates" in columns.feature_options:
        date_type_name = FEATURE_TYPES_BY_OPTION["dates"].type_name
        if not any(feature.type_name == date_type_name for feature in (*schema.features, schema.time) if feature):
            context.warn(t"{Option('dates')} has no effect, since no feature is a date.")
    for option_name, values in columns.feature_options.items():
        feature_type = FEATURE_TYPES_BY_OPTION[option_name]
        if feature_type is CategoryFeature and (schema.classes or schema.display_label_columns):
            continue
        requested_indices = set(feature_type.find_option_columns(values, schema.column_names))
        for column_index in sorted(requested_indices.intersection(schema.label_columns)):
            column = get_column(schema.column_names, column_index)
            hint = Hint(t" To choose another label, use {Option('label')}.")
            context.warn(t"{Option(option_name)} has no effect on column {column}, since it is the label.{hint}")
