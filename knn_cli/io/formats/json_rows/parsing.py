"""Parse JSON text into rows. Arrow parses long JSON Lines with a regular schema, and the `json` module all else."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
lazy from pyarrow import json as arrow_json

from knn_cli.errors import DataError, RowError
from knn_cli.io import arrow
from knn_cli.io.decoding import LineBatch
from knn_cli.io.formats.json_rows.columns import has_inexact_integers, infer_arrow_type
from knn_cli.io.formats.json_rows.keys import Keys, order_keys
from knn_cli.io.formats.json_rows.wrappers import JsonObject, extract_rows, is_table_object
from knn_cli.io.schema_hints import SchemaHints
from knn_cli.messages import Message, quote
from knn_cli.utils import resources
from knn_cli.utils.arrays import Array, sample_indices

JSON_LINES_FORMAT_NAME = "JSON Lines"
MIN_ARROW_ROWS = 200  # For fewer rows, the `json` module is faster.
SAMPLE_ROWS = 50  # Arrow's schema comes from this many leading rows, and as many from the whole text.
MIN_COMPLETE_SAMPLE_ROWS = 10  # This many sampled rows must agree on the order of all keys.
MIN_BLOCK_BYTES = 1 << 20
WHITESPACE_PATTERN = re.compile(r"[ \t\n]*")
COMMA_PATTERN = re.compile(r"[ \t\n]*,[ \t\n]*")


class JsonRecords(NamedTuple):
    """The decoded rows of a text, before their keys and types are checked."""

    values: list[Any]
    line_numbers: Array  # shape (len(values),)
    problems: dict[int, Message]  # by index in `values`, for each line that is not JSON
    format_name: str


def _build_object(pairs: list[tuple[str, Any]]) -> JsonObject:
    """Return the pairs as a dict. Raises DataError for a duplicate key."""
    json_object = dict(pairs)
    if len(json_object) < len(pairs):
        sorted_keys = sorted(key for key, _ in pairs)
        duplicate_key = next(key for key, next_key in pairwise(sorted_keys) if key == next_key)
        raise DataError(f"the key {quote(duplicate_key)} is given twice.")
    return json_object


DECODER = json.JSONDecoder(object_pairs_hook=_build_object, strict=False)


def _describe_error(error: ValueError | RecursionError) -> Message:
    match error:
        case json.JSONDecodeError():
            return f"this is not JSON ({error.msg.removesuffix(' at').lower()} at character {error.colno})."
        case RecursionError():
            return "the JSON is nested too deeply."
        case DataError():
            return error.message
    return "a number has too many digits."


def _require_memory(text: bytes, source_name: str) -> None:
    """Each value becomes a Python object, which is far larger than its text."""
    value_count = text.count(b",")
    container_count = text.count(b"{") + text.count(b"[")
    resources.require_memory(3 * len(text) + 80 * value_count + 200 * container_count, source_name)


def parse_lines(lines: arrow.StringArray, line_numbers: Array, source_name: str) -> JsonRecords:
    """Return one value for each line. An invalid line has the value None, and an entry in `problems`."""
    _require_memory(arrow.to_bytes(lines), source_name)
    values = []
    problems = {}
    for index, line in enumerate(lines.to_pylist()):
        try:
            values.append(DECODER.decode(line))
        except (ValueError, RecursionError) as error:
            values.append(None)
            problems[index] = _describe_error(error)
    return JsonRecords(values, line_numbers, problems, JSON_LINES_FORMAT_NAME)


def parse_with_arrow(text: bytes, lines: arrow.StringArray, source_name: str, needs_key_order: bool) -> pa.Table | None:
    """Return lines of flat objects as a table, or None if they need `parse_lines`.

    Arrow is restricted to the keys and types of a sample, so it infers no dates and no nested types.
    """
    # Arrow accepts any sequence of values. Its rows correspond to the lines only if each line is a whole object.
    if len(lines) < MIN_ARROW_ROWS or not arrow.match_regex(lines, r"^\{").all():
        return None
    sample = arrow.take_rows(lines, np.append(np.arange(SAMPLE_ROWS), sample_indices(len(lines), SAMPLE_ROWS)))
    _require_memory(arrow.to_bytes(sample), source_name)
    try:
        rows = [DECODER.decode(line) for line in sample.to_pylist()]
        keys, _ = order_keys(rows)
        types = [infer_arrow_type([row.get(key) for row in rows]) for key in keys]
        if not keys or None in types or (needs_key_order and not _has_one_key_order(rows, keys)):
            return None
        resources.require_memory(16 * len(lines) * len(keys) + 4 * len(text), source_name)
        parse_options = arrow_json.ParseOptions(pa.schema(zip(keys, types)), unexpected_field_behavior="error")
        max_line_bytes = int(arrow.get_byte_lengths(lines).max())
        read_options = arrow_json.ReadOptions(block_size=max(MIN_BLOCK_BYTES, 2 * max_line_bytes))
        arrow_table = arrow_json.read_json(pa.BufferReader(text), read_options, parse_options)
    except ValueError, TypeError, AttributeError, RecursionError, pa.ArrowException:
        return None
    numeric_columns = (arrow.to_numpy(column) for column in arrow_table.columns if column.type == pa.float64())
    if len(arrow_table) != len(lines) or any(map(has_inexact_integers, numeric_columns)):
        return None
    return arrow_table


def _has_one_key_order(rows: list[JsonObject], ordered_keys: Keys) -> bool:
    key_lists = Counter(map(tuple, rows))
    is_ordered = all(keys == tuple(filter(set(keys).__contains__, ordered_keys)) for keys in key_lists)
    return is_ordered and key_lists[ordered_keys] >= MIN_COMPLETE_SAMPLE_ROWS


class _DocumentScanner:
    """Decodes the elements of a top-level array, or concatenated values, one at a time to find each one's line."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.is_array = text.startswith("[", self._skip_whitespace(0))
        self.line_number = 1  # of the value that was started last

    def iterate_values(self) -> Iterator[Any]:
        text = self._text
        offset = self._skip_whitespace(0)
        if self.is_array:
            offset = self._skip_whitespace(offset + 1)
        counted_offset = 0  # The line breaks before it are included in `line_number`.
        while not self._is_end(offset):
            self.line_number += text.count("\n", counted_offset, offset)
            counted_offset = offset
            value, end_offset = DECODER.raw_decode(text, offset)
            yield value
            if self.is_array and (comma := COMMA_PATTERN.match(text, end_offset)):
                offset = comma.end()
                continue
            offset = self._skip_whitespace(end_offset)
            if self.is_array and not text.startswith("]", offset):
                raise json.JSONDecodeError("expecting ',' or ']'", text, offset)
        if self.is_array:
            offset = self._skip_whitespace(offset + 1)
            if offset < len(text):
                raise json.JSONDecodeError("extra data after the array's end", text, offset)

    def _is_end(self, offset: int) -> bool:
        return self._text.startswith("]", offset) if self.is_array else offset >= len(self._text)

    def _skip_whitespace(self, offset: int) -> int:
        return WHITESPACE_PATTERN.match(self._text, offset).end()  # type: ignore[union-attr]


def parse_document(document: LineBatch, source_name: str, hints: SchemaHints) -> JsonRecords:
    """Return the rows of an array, of concatenated objects, or of one object that holds a table."""
    _require_memory(document.text, source_name)
    scanner = _DocumentScanner(document.text.decode())
    values = []
    start_lines = []
    try:
        for value in scanner.iterate_values():
            values.append(value)
            start_lines.append(scanner.line_number)
        is_one_object = not scanner.is_array and len(values) == 1 and isinstance(values[0], dict)
        if is_one_object and is_table_object(values[0], hints):
            values = extract_rows(values[0])
        if not values:
            raise DataError("the array holds no rows.")
    except (ValueError, RecursionError) as error:
        line_number = error.lineno if isinstance(error, json.JSONDecodeError) else scanner.line_number
        raise RowError(source_name, line_number, _describe_error(error)) from None
    if not any(isinstance(value, list | dict) for value in values):
        values = [[value] for value in values]  # An array of scalars is one column.
    # Rows that share a line are identified by their 1-based row numbers, as in Parquet.
    has_distinct_lines = len(set(start_lines)) == len(values)
    line_numbers = np.array(start_lines) if has_distinct_lines else np.arange(1, len(values) + 1)
    return JsonRecords(values, line_numbers, {}, "JSON")
