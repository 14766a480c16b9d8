"""Rows with no label can be searched, saved and loaded."""

import numpy as np
import pandas as pd
import pytest

from knn_cli.errors import DataError
from knn_cli.io.options import FileOptions
from knn_cli.loading import arrays
from knn_cli.model.storage import load_model, load_training_set, save_model
from knn_cli.model.training_set import TrainingSet
from knn_cli.schema.options import ColumnOptions
from knn_cli.settings import Settings
from knn_cli.utils.parallel import ExecutionContext


@pytest.mark.parametrize("copy_count", [1, 1000])
def test_a_training_set_needs_no_label(tmp_path, copy_count):
    table = pd.DataFrame(
        {"x": [0.0, 1.0, 3.0, 7.0] * copy_count, "colour": ["red", "red", "blue", "blue"] * copy_count}
    )
    context = ExecutionContext()
    schema, dataset = arrays.read_training_array(
        arrays.to_array_or_frame(table), ColumnOptions(), FileOptions(), context
    )
    fitted = TrainingSet.fit(schema, dataset, Settings(metric="manhattan", scale="none"), context)
    save_model(fitted, tmp_path / "m.npz")
    row_indices = np.arange(4)
    for training_set in (fitted, load_training_set(tmp_path / "m.npz")):
        assert training_set.schema.label is None
        queries = dataset.take(row_indices)
        neighbours = training_set.find_neighbours(queries, copy_count, context, excluded_indices=row_indices)
        is_distinct = neighbours.distances > 0
        assert neighbours.row_indices[is_distinct].tolist() == [1, 0, 1, 2]
        assert neighbours.distances[is_distinct].tolist() == [1, 1, 3, 4]
        assert neighbours.row_counts[is_distinct].tolist() == [copy_count] * 4
    with pytest.raises(DataError, match="no label"):
        load_model(tmp_path / "m.npz")
