"""Score each distinct row with all its copies excluded, for a table in which every row has duplicates."""

from dataclasses import replace

import numpy as np

from knn_cli.model.metrics import Scores
from knn_cli.model.predictor import Predictor
from knn_cli.model_selection.duplicate_rows import merge_duplicate_groups
from knn_cli.model_selection.row_lookup import RowLookup
from knn_cli.model_selection.tied_auc import gather_local_model
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext


def find_distinct_rows(dataset: Dataset) -> Array:
    """Return the index of one row for each combination of features and label."""
    return np.unique(dataset.compute_hashes(dataset.target), return_index=True)[1]


def score_distinct_rows(
    predictor: Predictor, schema: Schema, test_dataset: Dataset, ks: list[int], context: ExecutionContext
) -> dict[int, Scores]:
    """Return the scores for each k that leaves enough voters. Every row of `test_dataset` equals a training row."""
    model = gather_local_model(predictor)
    if model is None:
        return {}
    if not test_dataset.has_features:  # These are the training rows, whose features stayed on the workers.
        test_dataset = model.dataset
    queries = test_dataset.take(find_distinct_rows(test_dataset))
    model = replace(model, dataset=replace(model.dataset, groups=merge_duplicate_groups(model.dataset)))
    ks = [k for k in ks if k <= model.min_voter_count]
    if not ks:
        return {}
    excluded_indices = RowLookup(model).find_equal_rows(queries)
    predictions_by_k = model.predict_for_each_k(queries, ks, context, excluded_indices)
    return {
        k: model.task.score_predictions(queries.target, predictions, schema)
        for k, predictions in zip(ks, predictions_by_k)
    }
