"""Facts about the training file that help to detect another file's separator, titles and header."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from functools import cached_property
from typing import NamedTuple

_PUNCTUATION = re.compile(r"[\s_]+|(?<=\D)\.")


def normalize_name(name: str) -> str:
    """Return a key that is equal for `Sepal Length`, `sepal_length` and R's `Sepal.Length`."""
    return _PUNCTUATION.sub("", unicodedata.normalize("NFKC", name).casefold())


def find_name_indices(requested_names: Iterable[str], names: Sequence[str]) -> list[int | None]:
    """Return each requested name's index in `names`: the exact match, or the first normalized match, or None."""
    indices_by_name = {name: index for index, name in enumerate(names)}
    indices_by_key = {normalize_name(name): index for index, name in reversed(list(enumerate(names)))}
    return [
        indices_by_name[name] if name in indices_by_name else indices_by_key.get(normalize_name(name))
        for name in requested_names
    ]


def count_non_empty(row: list[str]) -> int:
    return sum(map(bool, row))


def has_column_count(row: list[str], column_count: int) -> bool:
    """Return True if `row` has `column_count` cells, ignoring extra empty cells at its end."""
    return len(row) >= column_count and not any(row[column_count:])


class MatchLevel(IntEnum):
    """How closely a row matches the training file, in increasing order."""

    NONE = 0
    SAME_COLUMN_COUNT = 1
    UNKNOWN_VALUES = 2  # a different header, or categories that are all unseen
    DATA = 3
    HEADER = 4


class ColumnType(Enum):
    NUMBER = auto()  # any scalar that is stored as a number, such as a date
    VECTOR = auto()
    CATEGORY = auto()  # An unseen value is valid.
    CLASS = auto()  # An unseen value shows that the columns are misaligned.
    TEXT = auto()


class ColumnHint(NamedTuple):
    column_index: int  # in the training file
    recognises_cell: Callable[[str], bool]
    is_missing: Callable[[str], bool]
    column_type: ColumnType


@dataclass(frozen=True)
class SchemaHints:
    # For each valid column count, a map from a column's index in the training file to its index in the row.
    column_maps: Mapping[int, Mapping[int, int]] = field(default_factory=dict)
    columns: tuple[ColumnHint, ...] = ()  # the features and the label
    feature_indices: tuple[int, ...] = ()  # column indices in the training file
    description: str = ""  # the expected columns, for error messages
    name_keys: frozenset[str] = frozenset()  # the normalized column names, except numeric ones
    column_names: tuple[str, ...] = ()  # all columns of the training file
    feature_keys: tuple[str, ...] = ()  # the normalized feature names
    feature_names: tuple[str, ...] = ()
    names_by_title: Mapping[str, str] = field(default_factory=dict)  # keyed by a description's normalized titles
    image_shape: tuple[int, ...] | None = None  # see `Table.image_shape`
    column_numbers: range | None = None  # for formats that number their columns
    is_sparse: bool | None = None  # whether numbered columns form one sparse feature; None decides by their size
    is_from_libsvm: bool = False  # The training file was LIBSVM.
    needs_label: bool = True
    label_is_optional: bool = False  # Labels are only displayed, so file paths need not imply any.
    accepts_whole_lines: bool = False  # The only feature is text, so a query line or a .txt file may be one cell.

    @cached_property
    def numeric_columns(self) -> list[ColumnHint]:
        """The numeric features. In a data row, each is valid or missing."""
        numeric_types = (ColumnType.NUMBER, ColumnType.VECTOR)
        feature_indices = set(self.feature_indices)
        feature_columns = (column for column in self.columns if column.column_index in feature_indices)
        return [column for column in feature_columns if column.column_type in numeric_types]

    @cached_property
    def categorical_columns(self) -> list[ColumnHint]:
        """The categorical features and label. In a data row, at least one has a known value."""
        return [column for column in self.columns if column.column_type in (ColumnType.CATEGORY, ColumnType.CLASS)]

    def resolve_titles(self, header: Sequence[str]) -> list[str]:
        """Return `header` with each column title of the description replaced by that column's name."""
        if not self.names_by_title:
            return list(header)
        return [self.names_by_title.get(normalize_name(cell), cell) for cell in header]

    def match_row(self, row: list[str]) -> MatchLevel:
        """Return the best match level of `row`, as a header or under any column map."""
        if self.has_all_feature_names(row):
            return MatchLevel.HEADER
        if column_maps := self.get_column_maps(row):
            return max(self.match_mapped_row(row, column_map) for column_map in column_maps)
        if self.has_any_column_name(row) and count_non_empty(row) > 1:
            return MatchLevel.UNKNOWN_VALUES
        return MatchLevel.NONE

    def get_column_maps(self, row: list[str]) -> list[Mapping[int, int]]:
        """Return the column maps whose column count `row` has."""
        return [column_map for count, column_map in self.column_maps.items() if has_column_count(row, count)]

    def match_mapped_row(self, row: list[str], column_map: Mapping[int, int]) -> MatchLevel:
        """Return the match level of `row` as data, with its columns located by `column_map`."""
        has_typed_columns = bool(self.numeric_columns or self.categorical_columns)
        if not has_typed_columns or not all(_recognise_cells(row, column_map, self.numeric_columns)):
            may_be_title = count_non_empty(row) <= 1 and len(row) != 1
            return MatchLevel.NONE if may_be_title else MatchLevel.SAME_COLUMN_COUNT
        is_known = _recognise_cells(row, column_map, self.categorical_columns)
        return MatchLevel.UNKNOWN_VALUES if is_known and not any(is_known) else MatchLevel.DATA

    def has_header(self, rows: list[list[str]]) -> bool:
        """Return True if the first row names all features, or the second does, below a title."""
        return any(map(self.has_all_feature_names, rows[:2]))

    def has_any_column_name(self, row: list[str]) -> bool:
        return bool(self.name_keys) and not self.name_keys.isdisjoint(map(normalize_name, row))

    def has_all_feature_names(self, row: list[str]) -> bool:
        if not 0 < len(self.feature_keys) <= len(row):
            return False
        feature_keys = set(self.feature_keys)
        cell_keys = [normalize_name(cell) for cell in self.resolve_titles(row)]
        if self.has_any_column_name(row):
            return feature_keys <= set(cell_keys)
        # Names such as 0, 1, 2 could be values, unless they are in the training order.
        matching_keys = tuple(key for key in cell_keys if key in feature_keys)
        return len(self.feature_keys) > 1 and matching_keys == self.feature_keys


def _recognise_cells(row: list[str], column_map: Mapping[int, int], columns: list[ColumnHint]) -> list[bool]:
    """Return, for each of `columns` that has a non-missing cell in `row`, whether it recognises that cell."""
    cells = ((column, row[column_map[column.column_index]]) for column in columns if column.column_index in column_map)
    return [column.recognises_cell(cell) for column, cell in cells if not column.is_missing(cell)]


NO_HINTS = SchemaHints()
