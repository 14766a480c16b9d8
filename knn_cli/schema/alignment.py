"""Match the columns of a test or query file to the training columns, by name or by position."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from knn_cli.errors import DataError, format_count, format_list
from knn_cli.io.number_formats import is_number
from knn_cli.io.schema_hints import ColumnHint, ColumnType, SchemaHints, find_name_indices, normalize_name
from knn_cli.io.table import MAX_COLUMNS, Table
from knn_cli.messages import Column, Hint, Joined, Message, Option, quote
from knn_cli.schema.columns.selectors import get_column, get_names_by_title, make_column_names, resolve_titles
from knn_cli.schema.features.base import Feature, StorageType
from knn_cli.schema.header import detect_query_header, drop_trailing_blank_columns
from knn_cli.schema.schema import Schema

MAX_NUMERIC_HINT_FEATURES = 60  # This many numeric features suffice to distinguish a data row from a header.
MAX_SUGGESTED_COLUMNS = 5

type ColumnMap = dict[int, int]  # from a training column index to a column index in another table


@dataclass(frozen=True)
class ColumnAlignment:
    column_map: ColumnMap
    is_by_name: bool  # False if the map was inferred from the column count


@dataclass(frozen=True)
class ColumnMatcher:
    schema: Schema
    needs_label: bool  # True for a test or appended file
    titles: tuple[str, ...] = ()  # the features' names in messages

    @cached_property
    def hints(self) -> SchemaHints:
        """The description of the training table that a reader uses to detect a file's separator and header."""
        schema = self.schema
        header = schema.column_names if schema.has_header else ()
        keys = [normalize_name(name) for name in header]
        text_keys = frozenset(key for key, name in zip(keys, header) if not is_number(name))
        named_feature_indices = schema.feature_columns if header else []
        names_by_title = get_names_by_title(schema.column_names)
        first_number = 1 if schema.first_column_number is None else schema.first_column_number
        return SchemaHints(
            column_maps=self._positional_maps,
            columns=tuple(self._iterate_column_hints()),
            column_names=schema.column_names,
            feature_indices=tuple(schema.feature_columns),
            description=self.describe_expected_columns(),
            name_keys=text_keys.union(names_by_title),
            feature_keys=self._sparse_header or tuple(keys[index] for index in named_feature_indices),
            feature_names=self._sparse_header or tuple(header[index] for index in named_feature_indices),
            names_by_title=names_by_title,
            image_shape=schema.image_shape,
            column_numbers=schema.sparse_columns or range(first_number, first_number + schema.non_label_column_count),
            is_sparse=schema.sparse_columns is not None,
            is_from_libsvm=schema.first_column_number is not None,
            needs_label=self.needs_label,
            label_is_optional=schema.label is None,
            accepts_whole_lines=schema.takes_whole_lines,
        )

    def _iterate_column_hints(self) -> Iterator[ColumnHint]:
        schema = self.schema
        missing_markers = schema.missing_markers

        def create_hint(feature: Feature, column_index: int, column_type: ColumnType) -> ColumnHint:
            is_marker = missing_markers.for_column(column_index).is_marker
            return ColumnHint(column_index, feature.recognises_cell, is_marker, column_type)

        if schema.sparse_columns:  # A dense row starts with a number.
            yield ColumnHint(0, is_number, missing_markers.is_marker, ColumnType.NUMBER)
        for feature in schema.features_by_storage[StorageType.NUMBERS][:MAX_NUMERIC_HINT_FEATURES]:
            is_vector = feature.dimension_count > 1 and len(feature.column_indices) == 1
            for column_index in feature.column_indices:
                yield create_hint(feature, column_index, ColumnType.VECTOR if is_vector else ColumnType.NUMBER)
        for feature in schema.features_by_storage[StorageType.CODES]:
            yield create_hint(feature, feature.column_indices[0], ColumnType.CATEGORY)
        if not schema.sparse_columns:
            for feature in schema.features_by_storage[StorageType.SPARSE]:
                yield create_hint(feature, feature.column_indices[0], ColumnType.TEXT)
        if label := schema.label:
            label_index = label.column_indices[0]
            label_type = ColumnType.CLASS if label.categories else ColumnType.NUMBER
            if self.needs_label:  # No cell counts as a missing label.
                yield ColumnHint(label_index, label.recognises_cell, lambda cell: False, label_type)
            else:
                yield create_hint(label, label_index, label_type)

    @cached_property
    def _sparse_header(self) -> tuple[str, ...]:
        """The column numbers of a sparse feature, which a dense table may have as its header."""
        column_numbers = self.schema.sparse_columns or ()
        return tuple(map(str, column_numbers)) if len(column_numbers) <= MAX_COLUMNS else ()

    @cached_property
    def _required_columns(self) -> list[int]:
        label_columns = self.schema.label_columns if self.needs_label else ()
        return [*self.schema.feature_columns, *label_columns]

    @cached_property
    def _positional_maps(self) -> dict[int, ColumnMap]:
        """By column count, the column map of a table without a header."""
        if self.schema.sparse_columns:  # The table may be dense.
            sparse_column_count = len(self.schema.sparse_columns)
            column_maps = {sparse_column_count + 1: {0: 0, 1: sparse_column_count}}
            if not self.needs_label:
                column_maps[sparse_column_count] = {0: 0}
            return column_maps
        all_columns = list(range(len(self.schema.column_names)))
        column_orders = [sorted(self._required_columns), all_columns]
        if not self.needs_label:
            label_columns = set(self.schema.label_columns)
            column_orders.append([index for index in all_columns if index not in label_columns])
        return {len(order): _invert_order(order) for order in column_orders}

    def detect_header(self, table: Table, has_header: bool | None) -> Table:
        """Return `table` with any header row moved to its names. `has_header` is None unless the user stated it."""
        if not table.may_have_header:
            return table
        return detect_query_header(table, has_header, self.schema.missing_markers, self.hints)

    def match_columns(self, table: Table, is_column_count_final: bool = False) -> ColumnAlignment:
        """Return the index in `table` of each training column that it has, or raise a `DataError`.

        With `is_column_count_final`, an empty last column is a column, and not the result of a trailing separator.
        """
        schema = self.schema
        if table.image_shape and not self._accepts_image_shape(table.image_shape):
            raise DataError(f"{table.source}: holds {self._describe_mismatch(_describe_images(table.image_shape))}")
        if table.files and schema.takes_whole_lines:  # A directory of texts has two unnamed columns: text and label.
            column_map = {schema.feature_columns[0]: 0} | dict.fromkeys(schema.label_columns[:1], 1)
            return ColumnAlignment(column_map, is_by_name=True)
        if schema.sparse_columns:
            return self._match_sparse_feature(table)
        if table.names is not None and (table.matrix is None or schema.first_column_number is not None):
            names = resolve_titles(table.names, schema.column_names)
            if schema.has_header or names != tuple(table.names):
                return ColumnAlignment(self._match_by_name(names, table.source), is_by_name=True)
        is_labelled_matrix = table.matrix is not None and not table.is_unlabelled_matrix
        if is_labelled_matrix and table.column_count == len(schema.column_names):
            # The label of a matrix is its last column, wherever the training table has it.
            order = sorted(range(table.column_count), key=lambda index: index in schema.label_columns)
            return ColumnAlignment(_invert_order(order), is_by_name=True)
        return ColumnAlignment(self._match_by_position(table, is_column_count_final), is_by_name=False)

    def describe_expected_columns(self) -> str:
        """Return the phrase that completes "the model expects"."""
        schema = self.schema
        if schema.sparse_columns:
            return f"LIBSVM rows like '1 3:0.5 7:2', or {len(schema.sparse_columns):,} numbers with no header"
        if schema.image_shape:
            return _describe_images(schema.image_shape)
        titles = {
            feature.column_indices[0]: title
            for feature, title in zip(schema.features, self.titles)
            if len(feature.column_indices) == 1
        }
        titles |= dict.fromkeys(schema.label_columns, "the label")
        names = [titles.get(index, schema.column_names[index]) for index in sorted(self._required_columns)]
        description = f"{len(names)} ({format_list(names)})"
        if len(names) < len(schema.column_names):
            description += f", or the training file's {len(schema.column_names)}"
        return description

    def _describe_mismatch(self, actual: str) -> str:
        return f"{actual}, and the model expects {self.describe_expected_columns()}."

    def _accepts_image_shape(self, image_shape: tuple[int, ...]) -> bool:
        expected_shape = self.schema.image_shape or image_shape
        return image_shape[:2] == expected_shape[:2] and math.prod(image_shape) == self.schema.non_label_column_count

    def _match_sparse_feature(self, table: Table) -> ColumnAlignment:
        required_names = self.schema.column_names[: 2 if self.needs_label else 1]
        if table.sparse is not None or table.names == required_names:
            return ColumnAlignment({index: index for index in range(table.column_count)}, is_by_name=True)
        header = self._sparse_header
        has_numbered_header = bool(header and table.names and table.names[: len(header)] == header)
        is_certain = table.matrix is not None or has_numbered_header
        if table.column_count in self._positional_maps and (table.names is None or is_certain):
            return ColumnAlignment(self._positional_maps[table.column_count], is_by_name=is_certain)
        actual = format_count(table.column_count, "named column" if table.names else "column")
        raise DataError(f"{table.source}: {self._describe_mismatch(actual)}")

    def _match_by_name(self, header: tuple[str, ...], source: str) -> ColumnMap:
        training_names = self.schema.column_names
        names = make_column_names(header, len(header))
        table_indices = find_name_indices([training_names[index] for index in self._required_columns], names)
        column_map = {
            training_index: table_index
            for training_index, table_index in zip(self._required_columns, table_indices)
            if table_index is not None
        }
        if any(index not in column_map for index in self._required_columns):
            raise DataError(t"{source}: {self._describe_absent_columns(column_map, names)}")
        if len(set(column_map.values())) < len(column_map):
            raise DataError(f"{source}: some column names differ only in case. Spell them as in training.")
        name_counts = Counter(header)
        matched_names = (header[index] for index in column_map.values())
        duplicate_names = [name for name in matched_names if name and name_counts[name] > 1]
        if duplicate_names and names != training_names:
            raise DataError(f"{source}: two columns are named {quote(duplicate_names[0])}. Rename one.")

        # An ignored column, such as a group, is optional, and is matched only by its exact name.
        optional_indices = {name: index for index, name in enumerate(names) if name in self.schema.ignored_columns}
        optional_map = {
            index: optional_indices[name] for index, name in enumerate(training_names) if name in optional_indices
        }
        return optional_map | column_map

    def _describe_absent_columns(self, column_map: ColumnMap, names: tuple[str, ...]) -> Message:
        training_names = self.schema.column_names
        feature_columns = self.schema.feature_columns
        required_names = [training_names[index] for index in self._required_columns]
        absent_columns = [Column(training_names[index]) for index in self._required_columns if index not in column_map]
        absent_feature_columns = [index for index in feature_columns if index not in column_map]
        # A name that the training table does not have is more likely a typo than a column to ignore.
        is_subset = set(map(normalize_name, names)) <= set(map(normalize_name, training_names))
        hint: Message = ""
        if is_subset and 0 < len(absent_feature_columns) <= min(MAX_SUGGESTED_COLUMNS, len(feature_columns) - 1):
            option = Option("ignore", columns=[get_column(training_names, index) for index in absent_feature_columns])
            hint = Hint(t" To do without, train with {option}.")
        return (
            t"no column {Joined(absent_columns, 5)}. It has {format_list(names)}, and the model "
            t"expects {format_list(required_names)}.{hint}"
        )

    def _match_by_position(self, table: Table, is_column_count_final: bool) -> ColumnMap:
        column_maps = self._positional_maps
        if is_column_count_final and table.column_count in column_maps:
            return column_maps[table.column_count]
        min_column_count = drop_trailing_blank_columns(table).column_count
        column_counts = range(table.column_count, min_column_count - 1, -1)
        candidates = [column_maps[count] for count in column_counts if count in column_maps]
        if candidates:
            return self._select_column_map(candidates, table)
        problem = self._describe_mismatch(format_count(table.column_count, "column"))
        if len(table):
            raise table.create_row_error(0, problem)
        raise DataError(f"{table.source}: {problem}")

    def _select_column_map(self, candidates: list[ColumnMap], table: Table) -> ColumnMap:
        """Return the map that best fits the first row, whose empty last cell may be missing or a trailing separator."""
        if len(candidates) == 1 or not len(table):
            return candidates[0]
        first_row = table.get_first_rows(1)[0]
        match_levels = [self.hints.match_mapped_row(first_row, column_map) for column_map in candidates]
        best_maps = [column_map for column_map, level in zip(candidates, match_levels) if level == max(match_levels)]
        assignments = {tuple(column_map[index] for index in self._required_columns) for column_map in best_maps}
        if len(assignments) > 1:
            problem = "the empty last cell could be a missing value or nothing. Write ? in it, or remove it."
            raise table.create_row_error(0, problem)
        return best_maps[0]


def _invert_order(training_indices: list[int]) -> ColumnMap:
    """Return the column map of a table that has these training columns, in this order."""
    return {training_index: table_index for table_index, training_index in enumerate(training_indices)}


def _describe_images(image_shape: tuple[int, ...]) -> str:
    size = f"{image_shape[1]} x {image_shape[0]}"
    if len(image_shape) == 2:
        return f"bitmaps of {size}"
    return f"{'grey' if image_shape[2] == 1 else 'colour'} images of {size}"
