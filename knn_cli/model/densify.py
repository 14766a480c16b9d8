"""Convert a sparse table to one numeric feature per column, for the uses that need a dense one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from knn_cli.io.sparse_cells import SparseCells
from knn_cli.messages import Message, Option
from knn_cli.model.description import Description
from knn_cli.model.predictor import Model, Predictor
from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.preprocessor import Preprocessor
from knn_cli.preprocessing.statistics import StatisticKey, Statistics
from knn_cli.schema.columns.selectors import make_column_names
from knn_cli.schema.features.number import NumberFeature
from knn_cli.schema.features.sparse_scaling import SparseScaler
from knn_cli.schema.schema import Schema
from knn_cli.settings import Settings
from knn_cli.utils.arrays import Array


def needs_dense(preprocessor: Preprocessor, settings: Settings) -> bool:
    """Return True if the table is sparse, and `settings` require a dense one."""
    if not preprocessor.schema.sparse_columns:
        return False
    scaler = preprocessor.transforms[0]
    if not isinstance(scaler, SparseScaler):
        return False
    if settings.metric == "cosine":
        return not scaler.preserves_origin(settings.effective_scale)
    return settings.norm_order != 2 or settings.metric == "pearson"


def densify_for_metric[T: TrainingSet](model: T) -> T:
    """Return a dense model if the metric needs one, and otherwise `model`."""
    settings = model.settings
    if not needs_dense(model.preprocessor, settings):
        return model
    required_by = f"The {settings.metric} metric"
    if settings.metric == "cosine":
        required_by += f" with {settings.effective_scale} scaling"
    return densify_model(model, required_by, t"Use euclidean, or cosine with {Option('scale', 'none')}.")


def densify_for_keep(model: Predictor, column_names: Sequence[str]) -> Predictor:
    """Return a dense model if `--keep` selects a sparse table's columns by number, and otherwise `model`."""
    if isinstance(model, Model) and model.schema.sparse_columns and any(name[:1].isdigit() for name in column_names):
        hint = t"Use {Option('keep', 'values')} for all of a row's pairs."
        return densify_model(model, t"{Option('keep')} with a column's number", hint)
    return model


def densify_model[T: TrainingSet](model: T, required_by: Message, hint: Message) -> T:
    """Return the model with a dense table. `required_by` and `hint` go in the error if that would be too large."""
    (cells,) = model.dataset.sparse
    (scaler,) = model.preprocessor.transforms
    assert isinstance(cells, SparseCells)
    is_numbered = model.schema.first_column_number is not None
    numbers = cells.to_dense(required_by, hint, ignore_column_limit=not is_numbered)
    dataset = replace(model.dataset, numbers=numbers, sparse=())
    schema = _densify_schema(model.schema, is_numbered)
    feature_count = len(schema.features)
    precomputed = None
    if model.history.is_condensed and isinstance(scaler, SparseScaler):
        # A condensed model no longer has the rows that its scaling was fitted to.
        precomputed = _densify_statistics(scaler, feature_count)
    preprocessor = Preprocessor(schema, Statistics(dataset, precomputed), np.ones(feature_count))
    description = Description(answer_template=model.description.answer_template, phrases=model.description.phrases)
    return replace(
        model, dataset=dataset, schema=schema, preprocessor=preprocessor, description=description, unmasked_data=None
    )


def _densify_schema(schema: Schema, is_numbered: bool) -> Schema:
    """Return a schema with a numeric feature for each sparse column, followed by the label."""
    assert schema.sparse_columns
    feature_count = len(schema.sparse_columns)
    names = tuple(map(str, schema.sparse_columns)) if is_numbered else make_column_names(None, feature_count)
    features = tuple(NumberFeature(name, (index,)) for index, name in enumerate(names))
    label = schema.label
    if label:
        names = (*names, "label") if is_numbered else make_column_names(None, feature_count + 1)
        label = replace(label, name=names[-1], column_indices=(feature_count,))
    return replace(schema, column_names=names, has_header=is_numbered, features=features, label=label)


def _densify_statistics(scaler: SparseScaler, column_count: int) -> dict[StatisticKey, Array]:
    """Return the scaler's statistics for all columns, with zeros for the unused ones."""
    values = np.zeros((5, column_count))
    values[:, scaler.used_columns] = scaler.minimum, scaler.maximum, scaler.median, scaler.mean, scaler.std
    return {
        StatisticKey.EXTREMES: values[:2],
        StatisticKey.MEDIAN: values[2],
        StatisticKey.MEAN: values[3],
        StatisticKey.STD: values[4],
    }
