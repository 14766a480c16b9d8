"""Read the LIBSVM format. Each row is a label, followed by `column:value` for each nonzero value."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_cli.errors import DataError, RowError
from knn_cli.io import arrow
from knn_cli.io.decoding import LineBatch
from knn_cli.io.row_errors import RowErrorCollector
from knn_cli.io.source import FileFormat, Source
from knn_cli.io.sparse_cells import MAX_SPARSE_COLUMNS, SparseCells, should_stay_sparse
from knn_cli.io.table import MAX_COLUMNS, LazyColumn, Table, table_from_matrix
from knn_cli.messages import Option, quote
from knn_cli.utils import resources
from knn_cli.utils.arrays import Array

LABEL_NAME = "label"
SPARSE_COLUMN_NAMES = ("values", LABEL_NAME)  # the two columns of a table that stays sparse
DETECTION_BYTES = 1 << 20

NUMBER_PATTERN = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
VALUE_PATTERN = rf"(?:{NUMBER_PATTERN}|[-+]?(?i:nan|inf|infinity))"
PAIRS_PATTERN = rf"(?:[ \t]+[0-9]{{1,18}}:{VALUE_PATTERN})*"
ROW_PATTERN = rf"[^\s\v:,;]+(?:[ \t]+qid:[0-9]+)?{PAIRS_PATTERN}"
PREAMBLE_PATTERN = rf"(?:\s*+#[^\n]*+|\s*+{NUMBER_PATTERN}[ \t]*+(?=\n))*+\s*+"  # comments and all-zero rows
ZERO_ROW_PATTERN = rf"\s*{NUMBER_PATTERN}[ \t]*(?:\n|$)"
FIRST_PAIR_PATTERN = rf"[ \t]+(?:qid|[0-9]+):{VALUE_PATTERN}(?:[ \t]*(?:\n|#|$)|[ \t]+[0-9]+:)"
# A single pair such as 10:30 could be a time of day, after a date or in a comma-separated row.
TIME_PATTERN = r"[ \t]+[0-9]{1,2}:[0-5][0-9][ \t]*(?:\n|$)"
DATE_PATTERN = rf"(?!{NUMBER_PATTERN}\s)[0-9]\S*"
START_PATTERN = rf"{PREAMBLE_PATTERN}(?!{DATE_PATTERN}{TIME_PATTERN})[^\s:,;]+{FIRST_PAIR_PATTERN}"
MULTILABEL_START_PATTERN = rf"{PREAMBLE_PATTERN}[0-9]+(?:,[0-9]+)+(?!{TIME_PATTERN}){FIRST_PAIR_PATTERN}"


class LibsvmEntries(NamedTuple):
    """The `column:value` pairs in coordinate (COO) form. Each array has shape (pair_count,)."""

    row_indices: Array
    column_indices: Array
    values: Array
    first_column_number: int  # the number that the file uses for column index 0
    column_count: int

    def to_sparse(self, row_count: int) -> SparseCells:
        shape = (row_count, max(self.column_count, 1))
        return SparseCells.from_matrix((self.values, (self.row_indices, self.column_indices)), shape)


def _matches_source(source: Source) -> bool:
    prefix = source.text.prefix[:DETECTION_BYTES]
    if source.options.sep is not None:
        return False
    hints = source.hints
    if hints.is_from_libsvm and 1 not in hints.column_maps and re.match(ZERO_ROW_PATTERN.encode(), prefix):
        return True  # An all-zero first row may be all that a stream has delivered.
    return is_libsvm(prefix)


def is_libsvm(text: bytes) -> bool:
    if b":" not in text:  # This avoids compiling the patterns for most files.
        return False
    return any(re.match(pattern.encode(), text) for pattern in (START_PATTERN, MULTILABEL_START_PATTERN))


def _read_table(source: Source) -> Table:
    return _parse_batch(source, source.read_lines())


def _read_batches(source: Source) -> Iterator[Table]:
    return read_line_batches(source, source.text.read_batches())


def read_line_batches(source: Source, batches: Iterable[LineBatch]) -> Iterator[Table]:
    """Yield a table for each non-empty batch. The rows before an error are yielded before it is raised."""
    for batch in batches:
        if batch.text:
            yield from batch.parse_until_error(partial(_parse_batch, source))


def _parse_batch(source: Source, batch: LineBatch) -> Table:
    column_numbers = source.hints.column_numbers
    rows, line_numbers = batch.get_content_lines("#")
    if b"#" in batch.text:
        rows = pc.replace_substring_regex(rows, r"\s*#.*", "")
    row_errors = RowErrorCollector(source.name, line_numbers)
    malformed_rows = np.flatnonzero(~arrow.match_regex(rows, f"^{ROW_PATTERN}$"))
    if len(malformed_rows):
        multilabel_row = _find_multilabel_row(batch.text, rows, malformed_rows)
        if multilabel_row is not None:
            problem = "this is multilabel LIBSVM, and knn takes one label per row. Save it with a single label."
            raise RowError(source.name, int(line_numbers[multilabel_row]), problem)
        first_row = rows[int(malformed_rows[0])].as_py()
        row_errors.add_rows(malformed_rows, lambda: f"{quote(first_row)} is not a LIBSVM row, like '1 3:0.5 7:2'.")
        rows = arrow.replace_cells(rows, ~row_errors.valid_mask, "0")
    if b"qid:" in batch.text:
        rows = pc.replace_substring_regex(rows, r"[ \t]+qid:[0-9]+", "")
    labels, entries = _split_rows(rows, column_numbers, row_errors)
    if not entries.column_count and not row_errors.invalid_rows:
        raise DataError(f"{source.name}: no row has a value.")

    is_sparse = source.hints.is_sparse
    if is_sparse is None:
        is_sparse = should_stay_sparse(len(line_numbers), entries.column_count, int(np.count_nonzero(entries.values)))
    if is_sparse:
        table = Table(
            source.name,
            [LazyColumn(rows, _remove_labels), labels],
            line_numbers,
            FORMAT.name,
            names=SPARSE_COLUMN_NAMES,
            marked_label_index=1,
            sparse=entries.to_sparse(len(line_numbers)),
        )
    else:
        table = _build_dense_table(source.name, labels, line_numbers, entries, column_numbers)
    invalid_rows = row_errors.invalid_rows
    if invalid_rows:
        table = table.take_rows(np.flatnonzero(row_errors.valid_mask))
    return replace(table, first_column_number=entries.first_column_number, invalid_rows=invalid_rows)


def _find_multilabel_row(text: bytes, rows: arrow.StringArray, malformed_rows: Array) -> int | None:
    """Return the row index to report if the text is multilabel, or None. One such row later in a file is a typo."""
    has_label_list = arrow.match_regex(arrow.take_rows(rows, malformed_rows), r"^[0-9]+(,[0-9]+)+[ \t]+[0-9]+:")
    multilabel_rows = malformed_rows[has_label_list]
    if len(multilabel_rows) <= 1 and not re.match(MULTILABEL_START_PATTERN.encode(), text[:DETECTION_BYTES]):
        return None
    return int(multilabel_rows[0] if len(multilabel_rows) else malformed_rows[0])


def _split_rows(
    rows: arrow.StringArray, column_numbers: range | None, row_errors: RowErrorCollector
) -> tuple[arrow.StringArray, LibsvmEntries]:
    """Return the labels and the entries of well-formed rows. `column_numbers` are those of the model, if any."""
    tokens, token_rows = arrow.flatten_lists(pc.ascii_split_whitespace(pc.replace_substring(rows, ":", " ")))
    is_label = np.diff(token_rows, prepend=-1) > 0
    pair_offsets = np.flatnonzero(~is_label)[::2]
    pair_numbers = arrow.to_numpy(arrow.take_rows(tokens, pair_offsets).cast(pa.int64()))
    values = arrow.to_floats(arrow.take_rows(tokens, pair_offsets + 1))
    row_indices = token_rows[pair_offsets]

    # LIBSVM numbers columns from 1, and scikit-learn from 0.
    first_number = column_numbers[0] if column_numbers else int(pair_numbers.min(initial=1))
    column_indices = pair_numbers - first_number
    is_out_of_range = (column_indices >= MAX_SPARSE_COLUMNS) | (column_indices < 0)
    if is_out_of_range.any():
        invalid_number = pair_numbers[is_out_of_range][0]
        last_number = first_number + MAX_SPARSE_COLUMNS - 1
        problem = f"column {invalid_number:,} is outside the limits, {first_number} to {last_number:,}."
        row_errors.add_rows(row_indices[is_out_of_range], lambda: problem)
        row_indices = row_indices[~is_out_of_range]
        column_indices = column_indices[~is_out_of_range]
        values = values[~is_out_of_range]
    column_count = max(int(column_indices.max(initial=-1)) + 1, len(column_numbers or ()))
    row_errors.add_duplicate_cells(row_indices, column_indices, column_count)
    labels = arrow.take_rows(tokens, np.flatnonzero(is_label)).cast(pa.string())
    return labels, LibsvmEntries(row_indices, column_indices, values, first_number, column_count)


def _build_dense_table(
    source_name: str,
    labels: arrow.StringArray,
    line_numbers: Array,
    entries: LibsvmEntries,
    column_numbers: range | None,
) -> Table:
    row_indices, column_indices, values, first_number, column_count = entries
    warnings: tuple[str, ...] = ()
    if column_numbers and column_count > len(column_numbers):
        warnings = (format_extra_columns_warning(source_name, column_numbers),)
        column_count = len(column_numbers)
        keep_mask = column_indices < column_count
        row_indices = row_indices[keep_mask]
        column_indices = column_indices[keep_mask]
        values = values[keep_mask]
    if column_count > MAX_COLUMNS:
        raise DataError(
            t"{source_name}: {column_count:,} columns can only be kept sparse, and {Option('cluster')}, "
            t"{Option('describe')}, {Option('missing')} and the options that name a column need a dense table, "
            t"of at most {MAX_COLUMNS:,}."
        )
    resources.require_memory(16 * len(line_numbers) * column_count, source_name)
    matrix = np.zeros((len(line_numbers), column_count))
    matrix[row_indices, column_indices] = values
    names = (*map(str, range(first_number, first_number + column_count)), LABEL_NAME)
    return table_from_matrix(source_name, matrix, labels, line_numbers, FORMAT.name, names=names, warnings=warnings)


def _remove_labels(rows: arrow.StringArray) -> arrow.StringArray:
    return arrow.to_text(pc.replace_substring_regex(rows, r"^\S+\s*", "", max_replacements=1))


def parse_unlabelled_rows(
    cells: arrow.StringArray, column_numbers: range, row_errors: RowErrorCollector
) -> SparseCells:
    """Return a sparse row for each cell such as `3:0.5 7:2`. Commas may also separate the pairs."""
    pair_lists = [cell.replace(",", " ").split() for cell in cells.to_pylist()]
    rows = arrow.from_strings([" ".join(["0", *pairs]) for pairs in pair_lists])  # "0" is a placeholder label.
    is_malformed = ~arrow.match_regex(rows, f"^0{PAIRS_PATTERN}$")
    malformed_rows = np.flatnonzero(is_malformed)

    def describe_malformed_row() -> str:
        text = " ".join(pair_lists[malformed_rows[0]])
        return f"{quote(text)} is not a list of column:value pairs, like 3:0.5 7:2."

    row_errors.add_rows(malformed_rows, describe_malformed_row)
    _, entries = _split_rows(arrow.replace_cells(rows, is_malformed, "0"), column_numbers, row_errors)
    return entries.to_sparse(len(rows))


def format_extra_columns_warning(source_name: str, column_numbers: range) -> str:
    return f"{source_name}: columns after {column_numbers[-1]} are not in training data, and are ignored."


FORMAT = FileFormat("LIBSVM", _matches_source, _read_table, _read_batches)
