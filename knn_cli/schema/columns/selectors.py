"""Name columns, and resolve the column selectors of options to column indices."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from knn_cli.errors import DataError, format_list
from knn_cli.io.schema_hints import normalize_name
from knn_cli.messages import Column, Hint, Message, Option, quote

# Command-line text (names, 1-based numbers and ranges), or a validated 0-based column index from the Python API.
type ColumnSelector = str | int


class TitledNames(tuple[str, ...]):
    """Column names, with the titles that every lookup by name also accepts. A name takes precedence over a title."""

    titles: Mapping[int, str]  # by column index


def attach_titles(names: Sequence[str], titles: Mapping[int, str]) -> tuple[str, ...]:
    """Return `names` with `titles`, which replace any earlier ones."""
    if not titles:
        return tuple(names)
    titled_names = TitledNames(names)
    titled_names.titles = titles
    return titled_names


def get_titles(names: Sequence[str]) -> Mapping[int, str]:
    """Return the titles of `names` by column index."""
    return names.titles if isinstance(names, TitledNames) else {}


def get_names_by_title(names: Sequence[str]) -> dict[str, str]:
    """Return a map from each normalized title to its column's name, without the titles that are ambiguous."""
    title_keys = {column_index: normalize_name(title) for column_index, title in get_titles(names).items()}
    if not title_keys:
        return {}
    key_counts = Counter([*title_keys.values(), *map(normalize_name, names)])
    return {key: names[column_index] for column_index, key in title_keys.items() if key_counts[key] == 1}


def resolve_titles(header: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    """Return `header` with each title of `names` replaced by its column's name."""
    names_by_title = get_names_by_title(names)
    if not names_by_title:
        return tuple(header)
    return tuple(names_by_title.get(normalize_name(cell), cell) for cell in header)


def make_column_names(header: Sequence[str] | None, column_count: int) -> tuple[str, ...]:
    """Return a unique name for each column. Its 1-based number replaces an empty name, and follows a repeated one."""
    names: dict[str, None] = {}  # an ordered set
    for column_number, cell in enumerate(header or [""] * column_count, 1):
        name = cell or str(column_number)
        while name in names:
            name = f"{name} ({column_number})"
        names[name] = None
    return tuple(names)


class ColumnFinder:
    """Find columns by case-insensitive name or title, or by 1-based number.

    The prefixes in `name:3` and `column:3` restrict the lookup to names or to numbers. The `option` parameter of a
    method identifies the selector's origin in error messages.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._index_by_name = {name: column_index for column_index, name in enumerate(names)}
        self._indices_by_folded_name: dict[str, list[int]] = {}
        for column_index, name in enumerate(names):
            self._indices_by_folded_name.setdefault(name.casefold(), []).append(column_index)
        self._indices_by_folded_title: dict[str, list[int]] = {}
        for column_index, title in sorted(get_titles(names).items()):
            self._indices_by_folded_title.setdefault(title.casefold(), []).append(column_index)

    def find_matches(self, selector: str) -> list[int]:
        """Return the sorted indices of all columns that `selector` could refer to."""
        prefix, _, key = selector.partition(":")
        if selector in self._index_by_name or prefix not in ("", "name", "column") or not key:
            prefix = ""
            key = selector
        matches = set()
        if prefix != "column":
            matches.update(self._match_name(key))
        if prefix != "name" and self._is_column_number(key):
            matches.add(int(key) - 1)
        if matches or prefix == "column":
            return sorted(matches)
        return self._indices_by_folded_title.get(key.casefold(), [])

    def _match_name(self, name: str) -> list[int]:
        if name in self._index_by_name:
            return [self._index_by_name[name]]
        return self._indices_by_folded_name.get(name.casefold(), [])

    def _is_column_number(self, text: str) -> bool:
        return text.isdecimal() and len(text) < 9 and 1 <= int(text) <= len(self.names)

    def find_index(self, selector: str, option: Message) -> int:
        """Return the index of the only column that matches `selector`, or raise DataError."""
        selector = selector.strip()
        matches = self.find_matches(selector)
        if len(matches) == 1:
            return matches[0]
        if matches:
            choices = " or ".join(f"column:{column_index + 1}" for column_index in matches)
            raise DataError(t"{option} {quote(selector)} could mean more than one column. Write {choices}.")
        raise DataError(t"{option}: there is no column {quote(selector)}. {self._describe_columns()}")

    def _describe_columns(self) -> Message:
        if all(name == str(column_number) for column_number, name in enumerate(self.names, 1)):
            hint = Hint(t"; if the first row names them, give {Option('header')}")
            return t"The columns are numbered 1 to {len(self.names)}{hint}."
        return f"The columns are {format_list(self.names, 20)}."

    def find_range(self, selector: str, option: Message) -> Sequence[int]:
        """Return the indices for one column, or for an inclusive range of column numbers such as 3-7."""
        range_match = re.fullmatch(r"\s*(\d+)\s*-\s*(\d+)\s*", selector)
        if range_match is None or self.find_matches(selector.strip()):
            return [self.find_index(selector, option)]
        first_index, last_index = sorted(self.find_index(f"column:{number}", option) for number in range_match.groups())
        return range(first_index, last_index + 1)

    def find_indices(self, selector: ColumnSelector, option: Message) -> list[int]:
        """Return the indices for a comma-separated list of columns and ranges. A name may itself contain commas."""
        if isinstance(selector, int):
            return [selector]
        folded_selector = selector.casefold()
        is_one_name = (
            folded_selector in self._indices_by_folded_name or folded_selector in self._indices_by_folded_title
        )
        items = [selector] if is_one_name else selector.split(",")
        return [column_index for item in items if item.strip() for column_index in self.find_range(item, option)]


def find_column(selector: str, names: Sequence[str], option: Message) -> int:
    """Return the index of the only column that matches `selector`, or raise DataError."""
    return ColumnFinder(names).find_index(selector, option)


def find_columns(selectors: Sequence[ColumnSelector], names: Sequence[str], option: Message) -> list[int]:
    """Return the distinct column indices that `selectors` refer to, in order of first occurrence."""
    if not selectors:  # Avoid indexing the names of a wide table.
        return []
    finder = ColumnFinder(names)
    column_indices = (column_index for selector in selectors for column_index in finder.find_indices(selector, option))
    return list(dict.fromkeys(column_indices))


def get_column(names: Sequence[str], column_index: int) -> Column:
    """Return a column for use in a message, with a selector if an option could not refer to it by name."""
    name = names[column_index]
    is_plain = len(name) < 60 and name.isprintable() and not name.startswith("-") and "=" not in name
    if is_plain and ColumnFinder(names).find_matches(name) == [column_index]:
        return Column(name)
    return Column(name, f"column:{column_index + 1}")
