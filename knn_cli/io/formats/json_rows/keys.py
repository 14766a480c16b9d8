"""Match the keys of JSON objects to columns. Each row is matched independently of the other rows in its batch."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from knn_cli.errors import DataError, format_list
from knn_cli.io.formats.json_rows.wrappers import JsonObject
from knn_cli.io.schema_hints import SchemaHints, normalize_name
from knn_cli.messages import quote

type Keys = tuple[str, ...]

MAX_DEPTH = 32
MAX_CACHED_KEY_LISTS = 4096


def flatten_object(value: Any, prefix: str = "", depth: int = 0) -> JsonObject:
    """Return the object with a key such as `size.width` for each value of a nested object."""
    if not isinstance(value, dict):
        raise DataError('this is not an object like {"name": 1}, as the other rows are.')
    if depth > MAX_DEPTH:
        raise DataError("the JSON is nested too deeply.")
    if not prefix and dict not in map(type, value.values()):
        return value
    row: JsonObject = {}
    for key, child in value.items():
        name = prefix + key
        is_nested = isinstance(child, dict) and bool(child)
        cells = flatten_object(child, f"{name}.", depth + 1) if is_nested else {name: child}
        if duplicates := cells.keys() & row.keys():
            raise DataError(f"the key {quote(min(duplicates))} is given twice.")
        row |= cells
    return {key: None if cell == {} else cell for key, cell in row.items()}


def _list_parents(key: str) -> list[str]:
    """Return `a` and `a.b` for `a.b.c`."""
    parts = key.split(".", MAX_DEPTH + 1)
    return [".".join(parts[:count]) for count in range(1, len(parts))]


def unify_keys(rows: list[JsonObject]) -> list[JsonObject]:
    """Return training rows with one spelling for each key, and without the keys of null objects."""
    key_lists = Counter(map(tuple, rows))
    key_counts = Counter[str]()
    for keys, row_count in key_lists.items():
        key_counts.update(dict.fromkeys(keys, row_count))
    parents = key_counts.keys() & chain.from_iterable(map(_list_parents, key_counts))
    null_objects = {key for key in parents if all(row.get(key) is None for row in rows)}
    spellings = defaultdict[str, list[str]](list)
    for key in sorted(key_counts, key=lambda key: (-key_counts[key], key)):
        spellings[normalize_name(key)].append(key)
    renames: dict[str, str] = {}
    for variants in spellings.values():  # Each list starts with its most frequent spelling.
        if len(variants) == 1:
            continue
        variant_set = set(variants)
        # Two spellings in one row are two columns.
        if all(len(variant_set.intersection(keys)) < 2 for keys in key_lists):
            renames |= dict.fromkeys(variants, variants[0])
    if not null_objects and not renames:
        return rows
    return [{renames.get(key, key): cell for key, cell in row.items() if key not in null_objects} for row in rows]


def order_keys(rows: Sequence[JsonObject]) -> tuple[Keys, bool]:
    """Return the rows' keys in an order that is independent of the row order, and whether the last key is reliable.

    The most frequent complete key list sets the order. Without one, each other key follows its predecessor in its row.
    """
    key_lists = Counter(map(tuple, rows))
    key_count = len(set(chain.from_iterable(key_lists)))
    successors: dict[str | None, str | None] = {None: None}  # a linked list, with None at both ends
    for keys in sorted(key_lists, key=lambda keys: (len(keys) < key_count, -key_lists[keys], keys)):
        for predecessor, key in zip((None, *keys), keys):
            if key not in successors:
                successors[key] = successors[predecessor]
                successors[predecessor] = key
    ordered_keys = []
    next_key = successors[None]
    while next_key is not None:
        ordered_keys.append(next_key)
        next_key = successors[next_key]
    last_key = ordered_keys[-1] if ordered_keys else None
    rows_with_key = sum(count for keys, count in key_lists.items() if last_key in keys)
    rows_ending_in_key = sum(count for keys, count in key_lists.items() if keys[-1:] == (last_key,))
    return tuple(ordered_keys), 2 * rows_ending_in_key > rows_with_key


class KeyMatch(NamedTuple):
    names: tuple[str | None, ...]  # each key's column, or None if the key is dropped
    object_keys: Keys  # The model has columns below these keys, so a scalar there must be null.
    problem: str | None  # why a row with these keys is invalid


class KeyMatcher:
    """Renames the keys of query and test rows to the model's column names."""

    def __init__(self, feature_names: Keys, column_names: Keys, hints: SchemaHints) -> None:
        self.feature_names = feature_names
        self.spellings: dict[str, str] = {}  # the first key that was seen for each of the model's columns
        all_names = (*feature_names, *column_names)
        self._column_names = set(all_names)
        self._names_by_normalized_key = {normalize_name(name): name for name in reversed(all_names)}
        self._names_by_normalized_key |= hints.names_by_title
        self._features_by_normalized_key = {normalize_name(name): name for name in feature_names}
        self._parent_keys = {normalize_name(parent) for name in feature_names for parent in _list_parents(name)}
        self.match_keys = lru_cache(MAX_CACHED_KEY_LISTS)(self._match_keys)

    def rename_keys(self, row: JsonObject) -> JsonObject:
        """Return `row` with the model's column names, or raise a `DataError` for an invalid row."""
        keys = tuple(row)
        match = self.match_keys(keys)
        if match.problem:
            raise DataError(match.problem)
        for key in match.object_keys:
            if row[key] is not None:
                raise DataError(f"the key {quote(key)} must hold an object or null, as it did in training.")
        if match.names == keys:
            return row
        return {name: cell for name, cell in zip(match.names, row.values()) if name is not None}

    def _match_keys(self, keys: Keys) -> KeyMatch:
        exact_keys = self._column_names.intersection(keys)
        names: list[str | None] = []
        object_keys = []
        unknown_keys = []
        for key in keys:
            name = key if key in exact_keys else self._names_by_normalized_key.get(normalize_name(key))
            if name is None and normalize_name(key) in self._parent_keys:
                object_keys.append(key)
            elif name is None:
                unknown_keys.append(key)
                name = key
            elif name != key and name in exact_keys:
                name = None
            names.append(name)
        problem = self._find_problem(keys, names, unknown_keys)
        for key, name in zip(keys, names):
            if name in self._column_names and name is not None and not problem:
                self.spellings.setdefault(name, key)
        return KeyMatch(tuple(names), tuple(object_keys), problem)

    def _find_problem(self, keys: Keys, names: list[str | None], unknown_keys: list[str]) -> str | None:
        name_counts = Counter(name for name in names if name is not None)
        if duplicates := [name for name, count in name_counts.items() if count > 1]:
            return f"the key {quote(duplicates[0])} is given twice, in different spellings."
        if not unknown_keys:
            return None
        features = self._features_by_normalized_key
        absent_features = {key: name for key, name in features.items() if name not in name_counts}
        for parent in chain.from_iterable(map(_list_parents, unknown_keys)):
            if self._names_by_normalized_key.get(normalize_name(parent)) in absent_features.values():
                return f"the key {quote(parent)} holds an object, where the model expects a single value."
        normalized_keys = list(map(normalize_name, unknown_keys))
        misspelled = [name for key, name in absent_features.items() if get_close_matches(key, normalized_keys)]
        if not misspelled and len(unknown_keys) < len(keys):
            return None
        absent_names = format_list(map(quote, misspelled or self.feature_names), 5)
        return (
            f"no column {absent_names}. The row has {format_list(keys)}, and "
            f"the model expects {format_list(self.feature_names)}."
        )
