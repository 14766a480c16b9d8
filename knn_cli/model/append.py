"""Add rows to a model, as if it had been trained on all of them at once."""

from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from knn_cli.errors import DataError, format_count
from knn_cli.io.stream import get_source_name
from knn_cli.loading.additional_files import read_additional_file
from knn_cli.loading.automatic_time import assign_automatic_time
from knn_cli.loading.missing_markers import apply_missing_markers
from knn_cli.messages import Column, Option
from knn_cli.model.densify import densify_for_metric
from knn_cli.model.factory import RunOptions
from knn_cli.model.history import compute_content_hashes, compute_fingerprint
from knn_cli.model.predictor import Model, cast_labels
from knn_cli.model.refitting import transfer_preprocessor
from knn_cli.model.source_names import get_portable_sources
from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.dataset import Dataset, concatenate_datasets
from knn_cli.schema.features.base import MISSING_CODE, Feature, FeatureValues
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import is_member
from knn_cli.utils.parallel import ExecutionContext


def append_rows(model: TrainingSet, path: Path, options: RunOptions) -> tuple[TrainingSet, int]:
    """Return the model with the rows of the file at `path` added, and their count."""
    old_schema, old_rows = model.unmasked_data or (model.schema, model.dataset)
    reader = options.create_query_reader(replace(model, schema=old_schema))
    stored_schema, new_rows = read_additional_file(path, reader, True, options.labels_path)
    markers = stored_schema.missing_markers
    old_rows = _convert_dataset(old_rows, old_schema, stored_schema)
    masked_old_data = apply_missing_markers(stored_schema, old_rows, markers)
    _check_duplicates(model, masked_old_data, (stored_schema, new_rows), get_source_name(path), options.context)

    if stored_schema.group:
        if new_rows.groups is None:
            new_rows = replace(new_rows, groups=np.full(len(new_rows), MISSING_CODE))
        new_rows = _convert_dataset(new_rows, stored_schema, stored_schema)  # This resets singleton group codes.
    _warn_of_missing_times(stored_schema, new_rows, get_source_name(path), options.context)
    new_rows = replace(new_rows, sources=get_portable_sources(new_rows))
    stored_schema, stored_dataset = assign_automatic_time(stored_schema, concatenate_datasets([old_rows, new_rows]))
    schema, dataset = apply_missing_markers(stored_schema, stored_dataset, markers)
    fingerprints = (*model.fingerprints, compute_fingerprint(new_rows, stored_schema))
    new_model = replace(
        type(model).fit(schema, dataset, model.settings, options.context),
        description=model.description,
        history=replace(model.history, fingerprints=fingerprints, is_appended=True),
        unmasked_data=None if dataset is stored_dataset else (stored_schema, stored_dataset),
    )
    if isinstance(model, Model) and isinstance(new_model, Model):
        new_model = replace(new_model, label_type=_select_label_type(model, schema))

    preprocessor = transfer_preprocessor(model, new_model)
    has_new_markers = schema.missing_markers != model.schema.missing_markers
    if not model.history.is_condensed and (has_new_markers or _has_new_inputs(model, new_model)):
        preprocessor = replace(preprocessor, embedding=None)
    return densify_for_metric(replace(new_model, preprocessor=preprocessor)), len(new_rows)


def _warn_of_missing_times(schema: Schema, new_rows: Dataset, source: str, context: ExecutionContext) -> None:
    """Warn if no new row has a time. An ignored column is optional, so its absence is not an error."""
    if schema.is_temporal and schema.time and new_rows.times is not None and np.isnan(new_rows.times).all():
        column = Column(schema.time.name, needs_noun=True)
        context.warn(t"{source}: no row has a value in {column}, which is the model's {Option('time')}.")


def _has_new_inputs(old_model: TrainingSet, new_model: TrainingSet) -> bool:
    """Return True if `new_model` has a category, class or varying feature that the old embedding ignores."""
    if not old_model.embedding:
        return False
    if len(new_model.schema.classes) > len(old_model.schema.classes):
        return True
    old_features = compress(old_model.schema.features, old_model.preprocessor.is_varying)
    category_counts = {feature.name: len(feature.categories) for feature in old_features}
    return any(
        feature.name not in category_counts or len(feature.categories) > category_counts[feature.name]
        for feature in compress(new_model.schema.features, new_model.preprocessor.is_varying)
    )


def _check_duplicates(
    model: TrainingSet,
    old_data: tuple[Schema, Dataset],
    new_data: tuple[Schema, Dataset],
    source: str,
    context: ExecutionContext,
) -> None:
    """Raise DataError if the model already has exactly the new rows, and warn if it has some of them."""
    old_schema, old_rows = old_data
    new_schema, new_rows = new_data
    known_fingerprints = (*model.fingerprints, compute_fingerprint(old_rows, old_schema))
    if compute_fingerprint(new_rows, new_schema) in known_fingerprints:
        raise DataError(f"{source}: the model already has exactly these rows, so they are not added again.")
    old_hashes = compute_content_hashes(old_rows, old_schema)
    new_hashes = compute_content_hashes(new_rows, new_schema)
    if duplicate_count := int(is_member(new_hashes, old_hashes).sum()):
        context.warn(
            f"{source}: the model already has {duplicate_count:,} of these {format_count(len(new_rows), 'row')}. "
            "They are added again, and vote twice."
        )


def _convert_dataset(dataset: Dataset, old_schema: Schema, new_schema: Schema) -> Dataset:
    """Return `dataset` encoded for `new_schema`, which extends `old_schema`. The added features are missing."""
    old_features = {feature.name: feature for feature in old_schema.features}

    def convert_feature(feature: Feature) -> FeatureValues:
        old_feature = old_features.get(feature.name)
        if old_feature is None:
            return feature.create_missing_values(len(dataset))
        return feature.convert_values(dataset.get_values(old_schema, old_feature), old_feature)

    converted = dataset.with_values(new_schema, [convert_feature(feature) for feature in new_schema.features])
    if dataset.groups is not None and old_schema.group and new_schema.group:
        named_groups = np.where(dataset.groups < len(old_schema.group.categories), dataset.groups, MISSING_CODE)
        converted = replace(converted, groups=new_schema.group.convert_values(named_groups, old_schema.group))
    if new_schema.label and old_schema.label:
        converted = replace(converted, target=new_schema.label.convert_values(dataset.target, old_schema.label))
    return converted


def _select_label_type(model: Model, schema: Schema) -> str | None:
    """Return the model's label dtype, or None (text) if it cannot represent each class of `schema` distinctly."""
    if model.label_type is None or schema.classes == model.schema.classes:
        return model.label_type
    try:
        labels = cast_labels(schema.classes, model.label_type)
    except DataError:
        return None
    return model.label_type if len(set(labels.tolist())) == len(schema.classes) else None
