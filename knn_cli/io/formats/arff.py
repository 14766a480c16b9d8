"""Read Weka's ARFF format, dense or sparse. The declared attribute types override type inference."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_cli.errors import DataError, RowError, format_count
from knn_cli.io import arrow
from knn_cli.io.decoding import LineBatch
from knn_cli.io.row_errors import RowErrorCollector
from knn_cli.io.source import FileFormat, Source
from knn_cli.io.table import Cells, DeclaredType, Table, check_column_limit
from knn_cli.messages import quote
from knn_cli.utils import resources
from knn_cli.utils.arrays import Array

QUOTED_PATTERN = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
ATTRIBUTE_PATTERN = re.compile(rf"@attribute\s+({QUOTED_PATTERN}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
WEIGHT_PATTERN = r"([^\s,])[\s,]*\{\s*[-+.0-9eE]+\s*\}$"
UNIT_WEIGHT_PATTERN = r"([^\s,])[\s,]*\{\s*1(?:\.0*)?\s*\}$"
CELL_DELIMITER = "\0"  # Decoded text never contains it.
ESCAPED_CHARACTERS = frozendict(zip("abfnrtv", "\a\b\f\n\r\t\v"))
BYTES_PER_CELL = 32


@dataclass(frozen=True)
class ArffAttribute:
    name: str
    declared_type: DeclaredType
    sparse_default: str  # the value in a sparse row that omits the attribute: 0, or the first nominal value
    nominal_values: tuple[str, ...] | None = None


def _matches_source(source: Source) -> bool:
    return re.match(rb"(?:\s*+%[^\n]*+)*+\s*+@relation\s", source.text.prefix, re.IGNORECASE) is not None


def _read_table(source: Source) -> Table:
    text = source.read_lines().text
    data_marker = re.search(rb"^[ \t]*@data\b[^\n]*", text, re.IGNORECASE | re.MULTILINE)
    if data_marker is None:
        raise DataError(f"{source.name}: the ARFF file has no @data line.")
    header_lines = text[: data_marker.start()].decode().split("\n")
    attributes = _parse_header(header_lines, source.name)
    rows, line_numbers = LineBatch(text[data_marker.end() :], len(header_lines)).get_content_lines("%")
    if not attributes or not len(rows):
        raise DataError(f"{source.name}: the ARFF file has no {'rows' if attributes else 'attributes'}.")
    resources.require_memory(BYTES_PER_CELL * len(rows) * len(attributes), source.name)
    if text.find(b"%", data_marker.end()) >= 0:  # Remove trailing comments.
        rows = pc.replace_substring_regex(rows, rf"""^((?:{QUOTED_PATTERN}|[^%'"])*?)\s*%.*""", r"\1")
    rows = _remove_unit_weights(rows, line_numbers, source.name)
    row_errors = RowErrorCollector(source.name, line_numbers)
    raw_columns = _split_columns(rows, attributes, row_errors)
    columns = [_decode_column(cells, attribute, row_errors) for cells, attribute in zip(raw_columns, attributes)]
    nominal_indices = [index for index, attribute in enumerate(attributes) if attribute.nominal_values is not None]
    table = Table(
        source.name,
        columns,
        line_numbers,
        FORMAT.name,
        names=tuple(attribute.name for attribute in attributes),
        declared_types={index: attribute.declared_type for index, attribute in enumerate(attributes)},
        exact_columns=frozenset(nominal_indices),
        invalid_rows=row_errors.invalid_rows,
    )
    return table.take_rows(np.flatnonzero(row_errors.valid_mask)) if table.invalid_rows else table


def _parse_header(header_lines: list[str], source_name: str) -> list[ArffAttribute]:
    numbered_lines = enumerate(map(str.strip, header_lines), 1)
    declarations = [(line_number, line) for line_number, line in numbered_lines if line and not line.startswith("%")]
    attribute_declarations = declarations[1:]  # The first is @relation.
    check_column_limit(len(attribute_declarations), source_name)
    return [_parse_attribute(line, source_name, line_number) for line_number, line in attribute_declarations]


def _parse_attribute(line: str, source_name: str, line_number: int) -> ArffAttribute:
    if match := ATTRIBUTE_PATTERN.fullmatch(line):
        name = _unquote(match[1])
        type_text = match[2]
        if nominal_match := re.match(rf"\{{((?:{QUOTED_PATTERN}|[^}}])*+)", type_text):
            # Weka also splits values at spaces, but other programs write `light rain` unquoted, so accept both.
            values = [value.strip() for value in re.findall(rf"\s*+({QUOTED_PATTERN}|[^,]+)", nominal_match[1])]
            words = re.findall(rf"{QUOTED_PATTERN}|[^\s,]+", nominal_match[1])
            sparse_default = values[0] if values else "?"
            return ArffAttribute(name, "category", sparse_default, tuple(map(_unquote, values + words)))
        if re.match(r"(numeric|real|integer)\b", type_text, re.IGNORECASE):
            return ArffAttribute(name, "number", "0")
        if re.match(r"(string|date)\b", type_text, re.IGNORECASE):
            return ArffAttribute(name, "category", "?")
    raise RowError(source_name, line_number, f"{quote(line)} is not a numeric, nominal, string or date @attribute.")


def _remove_unit_weights(rows: arrow.StringArray, line_numbers: Array, source_name: str) -> arrow.StringArray:
    """Return the rows without a trailing `{1}`. Raises RowError for any other instance weight."""
    if not arrow.contains_substring(rows, "}") or not arrow.match_regex(rows, WEIGHT_PATTERN).any():
        return rows
    rows = pc.replace_substring_regex(rows, UNIT_WEIGHT_PATTERN, r"\1")
    weighted_lines = line_numbers[arrow.match_regex(rows, WEIGHT_PATTERN)]
    if len(weighted_lines):
        raise RowError(source_name, int(weighted_lines[0]), "the row has a weight, and knn weights all rows equally.")
    return rows


def _split_columns(
    rows: arrow.StringArray, attributes: list[ArffAttribute], row_errors: RowErrorCollector
) -> list[Cells]:
    """Return a string array for each attribute. Its cells still have their quotes and escapes."""
    column_count = len(attributes)
    is_sparse = arrow.to_numpy(pc.starts_with(rows, "{"))
    if is_sparse.any():
        rows = pc.replace_substring_regex(rows, r"^\{(.*)\}$", r"\1")
    cells, row_indices = _split_cells(rows, is_sparse, column_count)
    cell_counts = np.bincount(row_indices, minlength=len(rows))
    ragged_rows = np.flatnonzero((cell_counts != column_count) & ~is_sparse)

    def describe_ragged_row() -> str:
        value_count = int(cell_counts[ragged_rows[0]])
        return f"{format_count(value_count, 'value')} where {column_count} attributes are declared."

    row_errors.add_rows(ragged_rows, describe_ragged_row)
    row_offsets = np.cumsum(cell_counts) - cell_counts
    cell_indices = row_offsets + np.arange(column_count)[:, None]  # into `cells`; shape (column_count, row_count)
    cell_indices[:, ragged_rows] = 0
    if is_sparse.any():
        pair_rows, pair_columns, tokens = _parse_sparse_pairs(cells, row_indices, is_sparse, column_count, row_errors)
        defaults = arrow.from_strings([attribute.sparse_default for attribute in attributes])
        # The defaults and then the tokens are appended to `cells`.
        cell_indices[:, is_sparse] = len(cells) + np.arange(column_count)[:, None]
        cell_indices[pair_columns, pair_rows] = len(cells) + column_count + 2 * np.arange(len(pair_rows)) + 1
        cells = arrow.concatenate_arrays([cells, defaults, tokens])
    return [arrow.take_rows(cells, indices).cast(pa.string()) for indices in cell_indices]


def _parse_sparse_pairs(
    cells: arrow.StringArray, row_indices: Array, is_sparse: Array, column_count: int, row_errors: RowErrorCollector
) -> tuple[Array, Array, arrow.StringArray]:
    """Return (row_indices, column_indices, tokens) for the `index value` cells of sparse rows.

    `tokens` has two entries for each pair: the index, and then the value.
    """
    candidate_indices = np.flatnonzero(is_sparse[row_indices] & ~arrow.get_blank_mask(cells))
    is_pair = arrow.match_regex(arrow.take_rows(cells, candidate_indices), r"^[0-9]{1,9}[ \t]+\S")
    malformed_indices = candidate_indices[~is_pair]
    row_errors.add_rows(
        row_indices[malformed_indices],
        lambda: f"{quote(cells[int(malformed_indices[0])].as_py())} is not a column and a value.",
    )
    pair_indices = candidate_indices[is_pair]
    pair_rows = row_indices[pair_indices]
    tokens = pc.ascii_split_whitespace(arrow.take_rows(cells, pair_indices), max_splits=1).flatten()
    pair_columns = arrow.to_numpy(tokens[::2].cast(pa.int64())) if len(pair_indices) else pair_indices
    row_errors.add_rows(
        pair_rows[pair_columns >= column_count], lambda: f"a column beyond the {column_count} declared."
    )
    pair_columns = np.minimum(pair_columns, column_count - 1)
    row_errors.add_duplicate_cells(pair_rows, pair_columns, column_count)
    return pair_rows, pair_columns, tokens


def _split_cells(rows: arrow.StringArray, is_sparse: Array, column_count: int) -> tuple[arrow.StringArray, Array]:
    """Return the cells of all rows in one array, and the row index of each.

    Commas separate the cells. A dense row with the wrong cell count is split again at whitespace too, as Weka allows.
    """
    if _contains_quotes(rows):
        delimited_rows = pc.replace_substring_regex(rows, rf"((?:{QUOTED_PATTERN}|[^,])*),?", "\\1" + CELL_DELIMITER)
        delimited_rows = pc.ascii_rtrim(delimited_rows, CELL_DELIMITER)
    else:
        delimited_rows = pc.replace_substring(pc.ascii_rtrim(rows, ","), ",", CELL_DELIMITER)
    cell_lists = pc.split_pattern(delimited_rows, CELL_DELIMITER)
    is_ragged = (arrow.to_numpy(pc.list_value_length(cell_lists)) != column_count) & ~is_sparse
    if is_ragged.any():
        word_pattern = rf"[\s,]*({QUOTED_PATTERN}|[^\s,]+)[\s,]*"
        delimited_words = pc.replace_substring_regex(rows, word_pattern, "\\1" + CELL_DELIMITER)
        delimited_words = pc.utf8_rtrim(delimited_words, CELL_DELIMITER)
        delimited_rows = pc.if_else(arrow.from_numpy(is_ragged), delimited_words, delimited_rows)
        cell_lists = pc.split_pattern(delimited_rows, CELL_DELIMITER)
    cells, row_indices = arrow.flatten_lists(cell_lists)
    return pc.ascii_trim_whitespace(cells), row_indices


def _decode_column(
    cells: arrow.StringArray, attribute: ArffAttribute, row_errors: RowErrorCollector
) -> arrow.StringArray:
    """Return the cells unquoted, and report those that a nominal attribute does not declare."""
    if attribute.nominal_values is None and not _contains_quotes(cells):
        return cells
    unique_cells, codes = arrow.dictionary_encode(cells)
    values = ["" if cell == "?" else _unquote(cell) for cell in unique_cells.to_pylist()]
    if attribute.nominal_values is not None:
        allowed_values = {"", *attribute.nominal_values}
        is_undeclared = np.array([value not in allowed_values for value in values])
        invalid_rows = np.flatnonzero(is_undeclared[codes])

        def describe_undeclared_value() -> str:
            value = values[codes[invalid_rows[0]]]
            return f"{quote(value)} is not among the values declared for {quote(attribute.name)}."

        row_errors.add_rows(invalid_rows, describe_undeclared_value)
    return arrow.take_rows(arrow.from_strings(values), codes)


def _contains_quotes(texts: arrow.StringArray) -> bool:
    return arrow.contains_substring(texts, "'") or arrow.contains_substring(texts, '"')


def _unquote(cell: str) -> str:
    if not cell.startswith(("'", '"')):
        return cell
    content = cell[1:].removesuffix(cell[0])
    if "\\" not in content:
        return content
    return re.sub(r"\\(?:([0-3][0-7]{2}|[0-7]{1,2})|(.))", _decode_escape, content)


def _decode_escape(escape: re.Match[str]) -> str:
    octal_digits, character = escape.groups()
    return chr(int(octal_digits, 8)) if octal_digits else ESCAPED_CHARACTERS.get(character, character)


FORMAT = FileFormat("ARFF", _matches_source, _read_table)
