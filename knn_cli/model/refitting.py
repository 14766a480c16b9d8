"""Refit a saved model after its rows have changed."""

from dataclasses import replace

import numpy as np

from knn_cli.errors import DataError
from knn_cli.loading.missing_markers import apply_missing_markers
from knn_cli.messages import Option
from knn_cli.model.history import compute_fingerprint
from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.preprocessing.preprocessor import Preprocessor
from knn_cli.preprocessing.statistics import STATISTIC_KEYS, Statistics
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.features.base import Feature, StorageType
from knn_cli.schema.features.sparse import SparseTransform


def reapply_missing_markers[T: TrainingSet](model: T, markers: MissingMarkers) -> T:
    """Return the model as if trained with `markers`. Its `dataset` is the same object if no cell changes."""
    stored_schema, stored_dataset = model.unmasked_data or (model.schema, model.dataset)
    schema, dataset = apply_missing_markers(stored_schema, stored_dataset, markers)
    unmasked_data = None
    if dataset is not stored_dataset:
        unmasked_data = replace(stored_schema, missing_markers=markers), stored_dataset
    is_unchanged = dataset is model.dataset or (
        compute_fingerprint(dataset, schema) == compute_fingerprint(model.dataset, model.schema)
        and _have_equal_times(dataset, model.dataset)
    )
    if is_unchanged:
        return replace(model, schema=replace(model.schema, missing_markers=markers), unmasked_data=unmasked_data)
    if not len(dataset):
        raise DataError(
            t"{Option('missing')} matches the label of every row of the model. Limit it to a column, as COLUMN=TEXT."
        )
    new_model = replace(model, schema=schema, unmasked_data=unmasked_data).refit_on(dataset)
    preprocessor = transfer_preprocessor(model, new_model)
    if not model.history.is_condensed:
        preprocessor = replace(preprocessor, embedding=None)
    return replace(new_model, preprocessor=preprocessor)


def _have_equal_times(first: Dataset, second: Dataset) -> bool:
    """Compare the times, which a fingerprint omits if their column is ignored."""
    if first.times is None or second.times is None:
        return first.times is second.times
    return np.array_equal(first.times, second.times, equal_nan=True)


def transfer_preprocessor(old_model: TrainingSet, new_model: TrainingSet) -> Preprocessor:
    """Return the new model's preprocessor with the old embedding, and the old weights of the features that varied.

    A condensed model also keeps those features' scaling, since it no longer has the rows that this was fitted to.
    """
    old_preprocessor = old_model.preprocessor
    feature_states = zip(old_model.schema.features, old_preprocessor.weights, old_preprocessor.is_varying)
    weights_by_name = {feature.name: weight for feature, weight, is_varying in feature_states if is_varying}
    weights = np.array([weights_by_name.get(feature.name, 1.0) for feature in new_model.schema.features])
    preprocessor = replace(new_model.preprocessor, weights=weights, embedding=old_model.embedding)
    if not old_model.history.is_condensed:
        return preprocessor
    feature_names = set(weights_by_name)
    return replace(
        preprocessor,
        statistics=_transfer_statistics(old_model, new_model, feature_names),
        transforms=_transfer_transforms(old_model, new_model, feature_names),
    )


def _transfer_transforms(
    old_model: TrainingSet, new_model: TrainingSet, feature_names: set[str]
) -> tuple[SparseTransform, ...]:
    """Return the old sparse transforms of the named features, extended to the new rows, and the others' new ones."""
    old_names = [feature.name for feature in old_model.schema.sparse_features]
    old_transforms = dict(zip(old_names, old_model.preprocessor.transforms))
    new_states = zip(new_model.schema.sparse_features, new_model.preprocessor.transforms, new_model.dataset.sparse)
    return tuple(
        old_transforms[feature.name].extend_dimensions(values) if feature.name in feature_names else transform
        for feature, transform, values in new_states
    )


def _transfer_statistics(old_model: TrainingSet, new_model: TrainingSet, feature_names: set[str]) -> Statistics:
    """Return the new model's statistics, which are overwritten with the old ones for the named dense features."""
    new_arrays = new_model.preprocessor.statistics.compute_all()
    old_arrays = old_model.preprocessor.statistics.compute_all()
    for feature in old_model.schema.features:
        if feature.name not in feature_names or feature.storage_type is StorageType.SPARSE:
            continue
        if _has_marker_as_extreme(feature, old_model.preprocessor, new_model.schema.missing_markers):
            continue
        new_dimensions = new_model.schema.dimensions_by_feature[feature.name]
        old_dimensions = old_model.schema.dimensions_by_feature[feature.name]
        for key in STATISTIC_KEYS[feature.storage_type]:
            new_arrays[key][..., new_dimensions] = old_arrays[key][..., old_dimensions]
    return Statistics(new_model.dataset, new_arrays)


def _has_marker_as_extreme(feature: Feature, preprocessor: Preprocessor, markers: MissingMarkers) -> bool:
    """Return True if a scalar feature's scaling was set by a value that `markers` now treat as missing."""
    if feature.storage_type is StorageType.CODES or feature.dimension_count > 1:
        return False
    extremes = preprocessor.get_extremes(feature)
    _, masked_extremes = feature.apply_markers(extremes, markers)
    return masked_extremes is not extremes
