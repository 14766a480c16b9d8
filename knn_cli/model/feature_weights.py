"""Apply `--feature-weights` to a model."""

from collections.abc import Sequence

import numpy as np

from knn_cli.errors import UsageError
from knn_cli.messages import Column, Option, quote
from knn_cli.model.densify import densify_model
from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.preprocessor import MAX_FEATURE_WEIGHT
from knn_cli.schema.columns.selectors import find_columns
from knn_cli.schema.columns.vocabulary import parse_decimal
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array

OPTION = Option("feature-weights")


def apply_feature_weights[T: TrainingSet](model: T, option_values: Sequence[str]) -> T:
    """Return the model with these weights, and 1 for its other features. Without any, return it unchanged."""
    if not option_values:
        return model
    if model.history.fit_steps:
        raise UsageError(t"{OPTION} cannot change a tuned or condensed model. Give the data file instead.")
    if model.schema.sparse_columns:
        model = densify_model(model, OPTION, "Scale the columns in the file instead.")
    return model.with_weights(_parse_weights(",".join(option_values), model.schema))


def _parse_weights(text: str, schema: Schema) -> Array:
    """Return float64 weights of shape (feature_count,) from `NAME=W,...`, in which NAME may be a list of columns."""
    feature_indices = {
        column_index: feature_index
        for feature_index, feature in enumerate(schema.features)
        for column_index in feature.column_indices
    }
    weights_by_feature: dict[int, float] = {}
    for selector, weight in _split_assignments(text):
        for column_index in find_columns([selector], schema.column_names, OPTION):
            column = Column(schema.column_names[column_index])
            if column_index not in feature_indices:
                raise UsageError(t"{OPTION} lists column {column}, which is not a feature.")
            if weights_by_feature.setdefault(feature_indices[column_index], weight) != weight:
                raise UsageError(t"{OPTION} gives the feature of column {column} two weights.")
    weights = np.array([weights_by_feature.get(index, 1.0) for index in range(len(schema.features))])
    if not weights.any():
        raise UsageError(t"{OPTION} must leave at least one feature a positive weight.")
    return weights


def _split_assignments(text: str) -> list[tuple[str, float]]:
    """Return (selector, weight) pairs. A comma ends a pair only after its weight, so a name may contain commas."""
    assignments = []
    pending_items = []
    for item in text.split(","):
        pending_items.append(item)
        selector, _, weight_text = ",".join(pending_items).rpartition("=")
        weight = parse_decimal(weight_text.strip())
        if selector.strip() and weight is not None and 0 <= weight <= MAX_FEATURE_WEIGHT:
            assignments.append((selector, float(weight)))
            pending_items = []
        elif "=" in item:
            break
    if pending_items:
        invalid_text = quote(",".join(pending_items))
        raise UsageError(t"{OPTION} takes NAME=W, with W from 0 to {MAX_FEATURE_WEIGHT:,.0f}, not {invalid_text}.")
    return assignments
