"""A table to impute, with its parsed rows."""

from dataclasses import dataclass, replace

from knn_cli.errors import DataError
from knn_cli.io.table import Table
from knn_cli.loading.encoding import create_transform_context
from knn_cli.loading.queries import QueryReader
from knn_cli.loading.steps import TableRows, read_rows
from knn_cli.preprocessing.dataset import Dataset, concatenate_datasets
from knn_cli.schema.columns.cells import infer_decimal_mark
from knn_cli.schema.features.context import TransformContext
from knn_cli.schema.schema import Schema


@dataclass(frozen=True)
class ParsedTable:
    """Three nested sets of a table's rows, which are matched by line number."""

    table: Table  # the output rows, including any totals rows
    transform_context: TransformContext  # its table has only the data rows
    dataset: Dataset  # the valid data rows
    decimal_mark: str | None = None  # set where it may differ from that of the donors' file

    @classmethod
    def from_training_rows(cls, table_rows: TableRows, schema: Schema, dataset: Dataset) -> ParsedTable:
        """Wrap the donors' table, which is already encoded as `dataset`."""
        column_map = {column_index: column_index for column_index in range(len(schema.column_names))}
        transform_context = create_transform_context(table_rows.data, schema, column_map)
        return cls(table_rows.with_totals, replace(transform_context, is_training=True), dataset)

    @classmethod
    def from_query_table(cls, table: Table, reader: QueryReader) -> ParsedTable:
        """Parse another table with the donors' schema."""
        table_rows = read_rows(table, lambda batch: reader.matcher.detect_header(batch, reader.file_options.header))
        batches = list(reader.read_tables([table_rows.data]))
        if not batches:
            raise DataError(f"{table.source}: there are no rows of data.")
        dataset = concatenate_datasets([batch.dataset for batch in batches])
        column_map = reader.matcher.match_columns(table_rows.data).column_map
        transform_context = reader.create_transform_context(table_rows.data, reader.schema, column_map)
        text_columns = [
            transform_context.cells[column_index]
            for column_index in transform_context.number_columns
            if column_map[column_index] not in table.declared_types
        ]
        decimal_mark = (
            transform_context.decimal or transform_context.detected_decimal or infer_decimal_mark(text_columns)
        )
        return cls(table_rows.with_totals, transform_context, dataset, decimal_mark)
