"""The strings that denote a missing value, in the whole table or in specific columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from knn_cli.io.options import ColumnMarker
from knn_cli.messages import Option
from knn_cli.schema.columns.selectors import ColumnFinder

STANDARD_MARKERS = ("", "?", "na", "n/a", "nan", "null")
ALL_COLUMNS_SELECTOR = "*"


@dataclass(frozen=True)
class MissingMarkers:
    """The differences from `STANDARD_MARKERS`. All markers are in lower case."""

    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    column_overrides: Mapping[int, MissingMarkers] = field(default_factory=dict)  # by column index

    def for_column(self, column_index: int) -> MissingMarkers:
        """Return the markers that apply to one column."""
        return self.column_overrides.get(column_index, self)

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """The effective markers of a column without an override."""
        return tuple(text for text in (*STANDARD_MARKERS, *self.added) if text not in self.removed)

    def is_marker(self, cell: str) -> bool:
        return cell.lower() in self.markers

    @property
    def possible_class_markers(self) -> tuple[str, ...]:
        """The markers that could be class names and that the user has not confirmed: `NA` may be North America."""
        return tuple(text for text in self.markers if text not in ("", "?", *self.added))

    @property
    def has_added_markers(self) -> bool:
        return bool(self.added) or any(override.added for override in self.column_overrides.values())

    def apply_options(
        self,
        added: Sequence[str | ColumnMarker],
        removed: Sequence[str | ColumnMarker],
        names: Sequence[str] | None = None,
    ) -> MissingMarkers:
        """Return the markers after --missing (`added`) and --not-missing (`removed`).

        If the column `names` are not known yet, a marker for specific columns applies to all columns.
        """
        if not added and not removed:
            return self
        finder = None if names is None else ColumnFinder(names)
        changes = [(_resolve_marker(value, finder, Option("missing")), True) for value in added]
        changes += [(_resolve_marker(value, finder, Option("not-missing")), False) for value in removed]
        # Column-specific changes are applied last, so that they override those for all columns.
        changes.sort(key=lambda change: change[0].column_indices is not None)
        result = self
        for marker, is_marker in changes:
            result = result.with_marker(marker.text, is_marker, marker.column_indices)
        return result

    def with_marker(self, text: str, is_marker: bool, column_indices: Sequence[int] | None = None) -> MissingMarkers:
        """Return the markers with `text` added or removed, in `column_indices` or by default in all columns."""
        if column_indices is not None:
            overrides = dict(self.column_overrides)
            for column_index in column_indices:
                current = self.for_column(column_index)
                overrides[column_index] = MissingMarkers(current.added, current.removed).with_marker(text, is_marker)
            return MissingMarkers(self.added, self.removed, overrides)
        marker = text.strip().lower()
        added = set(self.added)
        removed = set(self.removed)
        if is_marker:
            added.add(marker)
            removed.discard(marker)
        else:
            added.discard(marker)
            removed.add(marker)
        overrides = {index: override.with_marker(text, is_marker) for index, override in self.column_overrides.items()}
        return MissingMarkers(tuple(sorted(added)), tuple(sorted(removed)), overrides)


def _resolve_marker(value: str | ColumnMarker, finder: ColumnFinder | None, option: Option) -> ColumnMarker:
    """Return an option value as a `ColumnMarker`. Without a `finder`, it applies to all columns."""
    if isinstance(value, ColumnMarker):
        return ColumnMarker(value.text) if finder is None else value
    selector, equals_sign, text = value.partition("=")
    if equals_sign and selector == ALL_COLUMNS_SELECTOR:
        return ColumnMarker(text)
    is_selector = any(map(str.isalnum, selector)) or (finder is not None and bool(finder.find_matches(selector)))
    if not equals_sign or not is_selector:  # Any "=" is then part of the marker, as in <=50K.
        return ColumnMarker(value)
    if finder is None:
        return ColumnMarker(text)
    return ColumnMarker(text, tuple(finder.find_indices(selector, option)))
