"""Select the time column of a table without --time: the date column with the latest maximum."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from knn_cli.preprocessing.dataset import Dataset
from knn_cli.schema.features.base import Feature
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array

type DateColumn = tuple[Feature, Array]  # the values are float64 of shape (row_count,), NaN where missing


def assign_automatic_time(
    schema: Schema, dataset: Dataset, ignored_dates: Sequence[DateColumn] = ()
) -> tuple[Schema, Dataset]:
    """Return both with the latest of the date features and `ignored_dates` as their time, unless --time named one."""
    if schema.is_temporal:
        return schema, dataset
    columns = [(feature, dataset.get_values(schema, feature)) for feature in schema.date_features]
    candidates = [(feature, values) for feature, values in (*columns, *ignored_dates) if not np.isnan(values).all()]
    if not candidates and schema.time is None:
        return schema, dataset
    if not candidates:
        return replace(schema, time=None), replace(dataset, times=None)
    # The name breaks a tie, so that the result does not depend on the column order.
    time, times = min(candidates, key=lambda candidate: (-float(np.nanmax(candidate[1])), candidate[0].name))
    return replace(schema, time=time), replace(dataset, times=times.astype(np.float64, copy=False))
