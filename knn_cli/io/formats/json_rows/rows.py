"""Convert decoded JSON values to a Table. A value that does not match the columns is an invalid row."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from operator import countOf
from typing import Any

import numpy as np
import pyarrow as pa

from knn_cli.errors import DataError, format_count, format_list
from knn_cli.io import arrow
from knn_cli.io.arrow_conversion import table_from_arrow
from knn_cli.io.decoding import LineBatch
from knn_cli.io.formats.json_rows.columns import build_column, format_value, infer_arrow_type
from knn_cli.io.formats.json_rows.keys import KeyMatcher, Keys, flatten_object, order_keys, unify_keys
from knn_cli.io.formats.json_rows.parsing import JSON_LINES_FORMAT_NAME, JsonRecords, parse_lines, parse_with_arrow
from knn_cli.io.formats.json_rows.wrappers import JsonObject
from knn_cli.io.row_errors import RowErrorCollector
from knn_cli.io.schema_hints import MatchLevel, normalize_name
from knn_cli.io.source import Source
from knn_cli.io.table import Table, check_column_limit
from knn_cli.messages import quote
from knn_cli.utils import resources
from knn_cli.utils.arrays import Array

AMBIGUOUS_DECIMAL_PATTERN = re.compile(r"-?[0-9]{1,3}\.[0-9]{3}")


class JsonRowReader:
    """Reads one source. The majority decides between object rows and array rows; in a stream, the first valid row."""

    def __init__(self, source: Source, is_streaming: bool) -> None:
        hints = source.hints
        self._source_name = source.name
        self._hints = hints
        self._skips_invalid_rows = source.options.skip_bad_rows
        self._is_streaming = is_streaming
        self._key_matcher: KeyMatcher | None = None
        if hints.feature_names and not hints.is_sparse:
            self._key_matcher = KeyMatcher(hints.feature_names, hints.column_names, hints)
        self._category_hints = {hints.column_names[column.column_index]: column for column in hints.categorical_columns}
        self._numeric_names = {hints.column_names[column.column_index] for column in hints.numeric_columns}
        self._has_objects = False
        self._object_names: Keys = ()  # the columns of object rows; later batches cannot add any
        self._array_length = 0  # the length of every row, if the rows are arrays
        self._array_names: Keys = ()  # the model's name for each array element, if known

    def read_lines(self, batch: LineBatch) -> Table:
        """Return the table for a batch of JSON Lines."""
        lines, line_numbers = batch.get_content_lines()
        if not self._array_length and (self._key_matcher or not self._is_streaming):
            arrow_table = parse_with_arrow(batch.text, lines, self._source_name, needs_key_order=not self._key_matcher)
            if arrow_table is not None and (names := self._match_arrow_columns(arrow_table)):
                columns = dict(zip(names, arrow_table.columns))
                self._has_objects = True
                return self._build_object_table(names, columns.get, line_numbers, JSON_LINES_FORMAT_NAME)
        return self.read_records(parse_lines(lines, line_numbers, self._source_name))

    def read_records(self, records: JsonRecords) -> Table:
        if not self._is_streaming:
            self._choose_row_type(records.values)
        rows = []
        problems = dict(records.problems)
        for index, value in enumerate(records.values):
            if index in problems:
                continue
            try:
                rows.append(self._convert_row(value))
            except DataError as error:
                problems[index] = error.message
        row_errors = RowErrorCollector(self._source_name, records.line_numbers)
        row_errors.add_rows(np.array(sorted(problems), np.intp), lambda: problems[min(problems)])
        line_numbers = records.line_numbers[row_errors.valid_mask]
        if self._array_length:
            table = self._tabulate_arrays(rows, line_numbers, records.format_name)
        else:
            table = self._tabulate_objects(rows, line_numbers, records.format_name)
        return replace(table, invalid_rows=row_errors.invalid_rows)

    def _choose_row_type(self, values: list[Any]) -> None:
        length_counts = Counter(len(value) for value in values if isinstance(value, list) and value)
        object_count = countOf(map(type, values), dict)
        self._has_objects = object_count >= length_counts.total()
        if not self._has_objects:
            self._array_length = max(length_counts, key=lambda length: (length_counts[length], length))

    def _convert_row(self, value: Any) -> JsonObject | list[Any]:
        """Return a flat object or a list of cells, or raise a `DataError` for an invalid row."""
        if isinstance(value, list) and not self._has_objects:
            return self._convert_array(value)
        if not self._array_length:
            row = self._convert_object(value)
            if row:
                self._has_objects = True
            return row
        if isinstance(value, dict) and self._key_matcher and self._array_names:
            row = self._convert_object(value)
            is_empty = all(cell is None for cell in row.values())
            return {} if is_empty else [row.get(name) for name in self._array_names]
        raise DataError("this is not an array like [1, 2], as the other rows are.")

    def _create_length_error(self, count: int, noun: str) -> DataError:
        return DataError(f"{format_count(count, noun)}, and the model expects {min(self._hints.column_maps)} columns.")

    # Object rows

    def _convert_object(self, value: Any) -> JsonObject:
        row = flatten_object(value)
        if self._key_matcher is None and self._is_streaming and row:
            self._key_matcher = self._create_positional_matcher(tuple(row))
        if self._key_matcher is None:
            return row
        row = self._key_matcher.rename_keys(row)
        if list in map(type, row.values()):
            for name in self._category_hints.keys() & self._key_matcher.feature_names:
                cell = row.get(name)
                if isinstance(cell, list) and not self._category_hints[name].recognises_cell(_format_list_cell(cell)):
                    raise DataError(f"the key {quote(name)} holds a list, where the model expects a category.")
        return row

    def _create_positional_matcher(self, keys: Keys) -> KeyMatcher:
        """Return a matcher for a model without column names: the first valid row's keys name the columns."""
        hints = self._hints
        if any(normalize_name(key) in hints.names_by_title for key in keys):
            return KeyMatcher(tuple(hints.names_by_title.values()), (), hints)
        if len(keys) not in hints.column_maps and not set(keys) <= set(hints.column_names):
            raise self._create_length_error(len(keys), "key")
        return KeyMatcher(keys, (), hints)

    def _match_arrow_columns(self, arrow_table: pa.Table) -> Keys | None:
        """Return the column names, or None if parsing row by row might give a different result."""
        keys = tuple(arrow_table.column_names)
        if self._key_matcher is None:
            has_null_object = any(column.null_count == len(arrow_table) for column in arrow_table.columns)
            has_spelling_variants = len(set(map(normalize_name, keys))) < len(keys)
            return None if has_null_object or has_spelling_variants else keys
        match = self._key_matcher.match_keys(keys)
        if match.problem or None in match.names:
            return None
        names = tuple(map(str, match.names))
        named_columns = list(zip(names, arrow_table.columns))
        features = set(self._key_matcher.feature_names)
        complete_features = {name for name, column in named_columns if not column.null_count} & features
        # In the worst case, a row has all the non-feature keys, and only those features that every row has.
        worst_case_keys = tuple(name for name in names if name in complete_features or name not in features)
        if not complete_features or self._key_matcher.match_keys(worst_case_keys).problem:
            return None
        category_columns = (column for name, column in named_columns if name in self._category_hints)
        return None if any(map(arrow.is_list_array, category_columns)) else names

    def _tabulate_objects(self, rows: list[Any], line_numbers: Array, format_name: str) -> Table:
        if not self._object_names and not any(rows):
            return Table(
                self._source_name,
                [],
                line_numbers[:0],
                format_name,
                may_have_header=self._is_streaming,
                empty_lines=line_numbers,
            )
        if self._key_matcher is None:
            rows = unify_keys(rows)
        names = self._object_names
        is_last_key_reliable = True
        if not names:
            names, is_last_key_reliable = order_keys(rows)
        check_column_limit(len(names), self._source_name)
        resources.require_memory(24 * len(rows) * len(names), self._source_name)
        if self._object_names:
            self._keep_rows_nonempty(rows)

        def build_named_column(name: str) -> pa.Array:
            return build_column(self._normalize_cells(name, [row.get(name) for row in rows]))

        table = self._build_object_table(names, build_named_column, line_numbers, format_name)
        return replace(table, has_column_order=is_last_key_reliable)

    def _keep_rows_nonempty(self, rows: list[JsonObject]) -> None:
        """Mark a feature as missing in each row whose only values have no column, so that it is not an empty query."""
        assert self._key_matcher is not None
        names = set(self._object_names)
        for row in rows:
            if row.keys() <= names:
                continue
            non_empty_keys = {key for key, cell in row.items() if format_value(cell).strip()}
            if non_empty_keys and non_empty_keys.isdisjoint(names):
                row[self._key_matcher.feature_names[0]] = "?"

    def _normalize_cells(self, name: str, cells: list[Any]) -> list[Any]:
        """Rewrite the query cells whose meaning would depend on the types of the batch's other cells."""
        feature_names = self._key_matcher.feature_names if self._key_matcher else self._array_names
        if not self._is_streaming or name in self._category_hints or name not in feature_names:
            return cells
        arrow_type = infer_arrow_type(cells)
        if arrow_type in (pa.float64(), pa.string()):
            return cells
        if arrow_type == pa.list_(pa.float64()):  # `build_column` would make an empty list missing.
            return [format_value(cell) for cell in cells] if [] in cells else cells
        return [_normalize_scalar(cell, is_numeric_column=name in self._numeric_names) for cell in cells]

    def _build_object_table(
        self, names: Keys, get_column: Callable[[str], Any], line_numbers: Array, format_name: str
    ) -> Table:
        """`get_column` returns the Arrow array for a name, or None. The first call fixes the source's columns."""
        warnings: tuple[str, ...] = ()
        if not self._object_names:
            features = self._key_matcher.feature_names if self._key_matcher else ()
            absent_features = sorted(set(features) - set(names), key=features.index)
            self._object_names = (*names, *absent_features)
            if absent_features:
                absent_keys = format_list(map(quote, absent_features), 5)
                warnings = (f"{self._source_name}: no key {absent_keys}; it is missing where a row lacks it.",)
        columns = [get_column(name) for name in self._object_names]
        columns = [arrow.from_strings([""] * len(line_numbers)) if column is None else column for column in columns]
        spellings = self._key_matcher.spellings if self._key_matcher else {}
        # JSON can encode a lone surrogate, which is invalid in UTF-8. The round trip through Arrow replaces it.
        header = tuple(arrow.from_strings([spellings.get(name, name) for name in self._object_names]).to_pylist())
        table = table_from_arrow(columns, header, line_numbers, self._source_name, format_name, text_is_category=False)
        return replace(table, no_table_hint="Give each object a key for each column.", warnings=warnings)

    # Array rows

    def _convert_array(self, cells: list[Any]) -> list[Any]:
        accepts_one_column = bool(self._hints.column_names) and 1 in self._hints.column_maps
        if accepts_one_column and self._array_length <= 1 and self._is_vector(cells):
            cells = [cells]
        if not self._array_length:
            self._initialize_array_columns(cells)
        if len(cells) != self._array_length:
            raise DataError(f"{format_count(len(cells), 'value')}, where the other rows have {self._array_length}.")
        return cells

    def _is_vector(self, cells: list[Any]) -> bool:
        return any(column.recognises_cell(format_value(cells)) for column in self._hints.numeric_columns)

    def _initialize_array_columns(self, cells: list[Any]) -> None:
        """Take the length of a stream's rows from its first row, unless that row is invalid and can be skipped."""
        hints = self._hints
        texts = list(map(format_value, cells))
        has_only_features = len(cells) == min(hints.column_maps, default=0)
        is_usable = has_only_features or hints.match_row(texts) >= MatchLevel.DATA or not self._skips_invalid_rows
        if not cells or not is_usable:
            raise self._create_length_error(len(cells), "value")
        self._array_length = len(cells)
        column_map = hints.column_maps.get(len(cells))
        if column_map and not hints.is_sparse and not hints.has_any_column_name(texts):
            model_indices = sorted(column_map, key=column_map.__getitem__)
            self._array_names = tuple(hints.column_names[index] for index in model_indices)

    def _tabulate_arrays(self, rows: list[Any], line_numbers: Array, format_name: str) -> Table:
        check_column_limit(self._array_length, self._source_name)
        is_empty = np.array([isinstance(row, dict) for row in rows], bool)  # objects without values
        array_rows = [row for row in rows if isinstance(row, list)]
        columns = []
        for column_index in range(self._array_length):
            cells = [row[column_index] for row in array_rows]
            if self._array_names:
                cells = self._normalize_cells(self._array_names[column_index], cells)
            columns.append(arrow.from_strings(list(map(format_value, cells))))
        starts_with_strings = not array_rows or all(isinstance(cell, str) for cell in array_rows[0])
        return Table(
            self._source_name,
            columns,
            line_numbers[~is_empty],
            format_name,
            may_have_header=starts_with_strings,
            header_is_optional=True,
            stores_numbers=True,
            empty_lines=line_numbers[is_empty],
        )


def _format_list_cell(cell: list[Any]) -> str:
    """Return the text that a column of such lists has in training."""
    return arrow.to_text(build_column([cell]))[0].as_py()


def _normalize_scalar(cell: Any, is_numeric_column: bool) -> Any:
    """Return a boolean as 1 or 0, and 1.234 as "1.2340", which among text cells cannot be parsed as 1234."""
    if isinstance(cell, bool):
        return int(cell)
    if is_numeric_column and isinstance(cell, float) and AMBIGUOUS_DECIMAL_PATTERN.fullmatch(str(cell)):
        return f"{cell}0"
    return cell
