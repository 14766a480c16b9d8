"""Read a data frame, or a non-numeric array, with the same pipeline as a file."""

from dataclasses import replace
from typing import Any

from knn_cli.io.data_frames import table_from_frame
from knn_cli.io.options import FileOptions
from knn_cli.loading.queries import QueryReader
from knn_cli.loading.steps import read_rows
from knn_cli.loading.training import Partition, encode_local_partitions
from knn_cli.preprocessing.dataset import Dataset, concatenate_datasets
from knn_cli.preprocessing.preprocessor import Preprocessor
from knn_cli.schema.options import ColumnOptions
from knn_cli.schema.plan import create_column_plan
from knn_cli.schema.schema import Schema
from knn_cli.utils.parallel import ExecutionContext


def read_training_frame(
    frame: Any, column_options: ColumnOptions, file_options: FileOptions, context: ExecutionContext
) -> tuple[Schema, Dataset]:
    """Return the inferred schema, which has no label, and the training rows."""
    table_rows = read_rows(table_from_frame(frame, "X"))
    file_options = replace(file_options, header=False)
    plan = create_column_plan(table_rows.data, column_options, file_options, regress=False, label_role="absent")
    return encode_local_partitions([Partition(table_rows, replace(plan, detect_identifiers=False))], context)


def read_query_frame(
    frame: Any,
    schema: Schema,
    preprocessor: Preprocessor,
    options: tuple[ColumnOptions, FileOptions],
    context: ExecutionContext,
) -> Dataset:
    column_options, file_options = options
    reader = QueryReader(schema, preprocessor, file_options, (), context, column_options.feature_options)
    table = read_rows(table_from_frame(frame, "X")).data
    return concatenate_datasets([batch.dataset for batch in reader.read_tables([table])])
