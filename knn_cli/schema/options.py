"""The options that assign roles and feature types to the columns of training data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from knn_cli.schema.columns.selectors import ColumnFinder, ColumnSelector, attach_titles
from knn_cli.schema.features import FEATURE_TYPES
from knn_cli.schema.features.context import OptionValue

FEATURE_TYPES_BY_OPTION = frozendict(
    {feature_type.option.name: feature_type for feature_type in FEATURE_TYPES if feature_type.option}
)


@dataclass(frozen=True)
class ColumnTitles:
    """The column titles of a description file, before the table's column names are known."""

    by_column: Mapping[str, str] = field(default_factory=dict)  # A key is a column's name or number.
    source: str = ""  # the description file, for error messages
    column_count: int | None = None  # A bundled description applies only to a table of this many columns.

    def attach_to(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Return `names` with these titles."""
        if not self.by_column or self.column_count not in (None, len(names)):
            return names
        finder = ColumnFinder(names)
        titles = {finder.find_index(selector, self.source): title for selector, title in self.by_column.items()}
        return attach_titles(names, titles)


@dataclass(frozen=True)
class ColumnOptions:
    """Column options as the user gave them. `create_column_plan` resolves them against a table."""

    label: str | None = None
    ignore: tuple[ColumnSelector, ...] = ()
    use: tuple[ColumnSelector, ...] = ()
    features: tuple[ColumnSelector, ...] = ()  # If there are any, no other column is measured.
    spellings: str | None = None
    # The response to a class label that looks like a regression target.
    on_continuous_label: Literal["error", "warn", "ignore"] = "warn"
    group: str | None = None
    time: str | None = None
    id: str | None = None
    # Unless None, the cells of these columns and of those that identify rows are retained for display. Only for a run
    # that saves no model.
    show: tuple[str, ...] | None = None
    saved_display_columns: tuple[str, ...] = ()  # the columns whose cells a model file stores for display
    is_duplicate_search: bool = False  # If True, name-like columns become text features, for fuzzy matching.
    feature_options: Mapping[str, tuple[OptionValue, ...]] = field(default_factory=dict)  # by option name
    titles: ColumnTitles = field(default_factory=ColumnTitles)
