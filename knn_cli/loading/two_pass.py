"""The driver for training and test files, whose first pass fits a schema to the rows that the second encodes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from knn_cli.loading.encoding import EncodedTable, describe_missing_values
from knn_cli.loading.invalid_rows import report_invalid_rows
from knn_cli.messages import Message
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext


def encode_valid_rows(
    run_passes: Callable[[ExecutionContext], tuple[Schema, list[EncodedTable]]],
    keep_rows: Callable[[list[Array]], None],
    source: str,
    skip_bad_rows: bool,
    context: ExecutionContext,
) -> tuple[Schema, list[EncodedTable]]:
    """Repeat `run_passes` until no row is invalid, so that a skipped row contributes no class and no warning.

    `keep_rows` restricts each partition to the given row indices before the next run. Returns the last run's result.
    """
    while True:
        warnings: list[Message] = []
        schema, encoded_tables = run_passes(replace(context, warn=warnings.append))
        report_invalid_rows([table.invalid_rows for table in encoded_tables], skip_bad_rows, context)
        valid_masks = [table.valid_mask for table in encoded_tables]
        if all(mask.all() for mask in valid_masks) or not any(mask.any() for mask in valid_masks):
            break
        keep_rows([np.flatnonzero(mask) for mask in valid_masks])
    for warning in warnings + describe_missing_values(source, encoded_tables):
        context.warn(warning)
    return schema, encoded_tables
