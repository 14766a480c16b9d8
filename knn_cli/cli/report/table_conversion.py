"""Write an imputed table in another format than its input's, with every other cell's value unchanged."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_cli.analysis.impute.parsed_table import ParsedTable
from knn_cli.analysis.impute.tables import FilledTable
from knn_cli.cli.report import output
from knn_cli.cli.report.table_files import CSV, is_typed_format, make_text_writer, open_table
from knn_cli.errors import DataError, format_list
from knn_cli.io import arrow
from knn_cli.io.cell_updates import replace_column_cells
from knn_cli.io.table import Table
from knn_cli.messages import quote
from knn_cli.schema.columns.selectors import make_column_names
from knn_cli.schema.schema import Schema

INTEGER_PATTERN = r"^(?:-?(?:0|[1-9][0-9]{0,18}))?$"
# No leading zeros, and no integer part beyond float64's precision: such cells are codes.
FLOAT_PATTERN = r"^(?:-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?)?$"
BOOLEAN_PATTERN = r"(?i)^(?:true|false)?$"


def find_column_roles(schema: Schema, parsed_table: ParsedTable) -> dict[int, bool]:
    """Return, by column index in `parsed_table`, whether each feature is numeric. Other columns have no entry."""
    column_map = parsed_table.transform_context.column_map
    return {
        column_map[index]: feature.has_numeric_cells for feature in schema.features for index in feature.column_indices
    }


def write_converted(partitions: Sequence[FilledTable], path: Path | None, is_numeric: Mapping[int, bool]) -> None:
    """Write the format that `path` names, or CSV to standard output. `is_numeric` is from `find_column_roles`."""
    first_table = partitions[0].table
    names = first_table.names or make_column_names(None, first_table.column_count)
    with_header = first_table.names is not None
    is_typed = is_typed_format(path)
    stdout_writer = nullcontext(make_text_writer(output.write_stdout, CSV, with_header))
    with open_table(path, with_header=with_header) if path else stdout_writer as write_table:
        for table, cells_by_column, _ in partitions:
            columns = []
            for output_index, column_index in enumerate(_match_columns(table, first_table)):
                column = table.get_stored_column(column_index) if is_typed else _convert_to_text(table, column_index)
                if column_index in cells_by_column:
                    column = replace_column_cells(column, *cells_by_column[column_index])
                if is_typed and column_index not in table.declared_types and is_numeric.get(output_index, True):
                    column = _infer_column_type(column, is_feature=output_index in is_numeric)
                header_cell = None if is_typed else names[output_index]
                columns.append(_restore_skipped_rows(column, table, header_cell))
            write_table(list(zip(names, columns)))


def _match_columns(table: Table, first_table: Table) -> Sequence[int]:
    """Return the indices of the columns of one partition, in the order of the first partition."""
    if table.column_count == first_table.column_count and (not table.names or table.names == first_table.names):
        return range(table.column_count)
    names = make_column_names(table.names, table.column_count)
    first_names = make_column_names(first_table.names, first_table.column_count)
    if sorted(names) != sorted(first_names):
        raise DataError(
            f"{table.source}: has the columns {format_list(names)}; other parts have {format_list(first_names)}."
        )
    return [names.index(name) for name in first_names]


def _convert_to_text(table: Table, column_index: int) -> arrow.StringArray:
    stored_column = table.get_stored_column(column_index)
    try:
        # The cells of a decimal column are floats, which lose digits.
        return arrow.to_text(
            stored_column if pa.types.is_decimal(stored_column.type) else table.get_cells(column_index)
        )
    except DataError:
        name = quote(make_column_names(table.names, table.column_count)[column_index])
        raise DataError(f"{table.source}: column {name} cannot be written as text. Give -o FILE.parquet.") from None


def _infer_column_type(column: Any, is_feature: bool) -> Any:
    """Return a text column as numbers or booleans if that loses nothing. Parquet's strings read as categories."""
    if column.type not in (pa.string(), pa.large_string()):
        return column
    texts = arrow.to_text(column)
    nullable = pc.if_else(arrow.from_numpy(arrow.get_byte_lengths(texts) == 0), pa.nulls(1, texts.type)[0], texts)
    for pattern, dtype in ((INTEGER_PATTERN, pa.int64()), (FLOAT_PATTERN, pa.float64()), (BOOLEAN_PATTERN, pa.bool_())):
        if arrow.match_regex(texts, pattern).all():
            try:
                values = nullable.cast(dtype)
            except pa.ArrowInvalid:  # An integer exceeds int64.
                return column
            # In a label or an identifier, 1.1 and 1.10 may be two values.
            return values if is_feature or pc.count_distinct(values) == pc.count_distinct(nullable) else column
    return column


def _restore_skipped_rows(column: Any, table: Table, header_cell: str | None) -> Any:
    """Insert the empty rows that the reader skipped and, unless `header_cell` is None, the repeated headers."""
    header_lines = table.repeated_header_lines
    if header_cell is None:
        header_lines = header_lines[:0]
    if not len(table.empty_lines) and not len(header_lines):
        return column
    chunks = [arrow.combine_chunks(column), pa.nulls(len(table.empty_lines), column.type)]
    if header_cell is not None:
        chunks.append(arrow.from_strings([header_cell] * len(header_lines)).cast(column.type))
    line_numbers = np.concatenate([table.line_numbers, table.empty_lines, header_lines])
    return arrow.take_rows(pa.concat_arrays(chunks), np.argsort(line_numbers, kind="stable"))
