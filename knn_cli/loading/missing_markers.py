"""Apply missing markers to a dataset that was read without them."""

from dataclasses import replace

from knn_cli.loading.automatic_time import assign_automatic_time
from knn_cli.loading.encoding import is_label_missing
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.schema import Schema


def apply_missing_markers(schema: Schema, dataset: Dataset, missing_markers: MissingMarkers) -> tuple[Schema, Dataset]:
    """Return the schema and dataset as if read with `missing_markers`. An unchanged dataset is the same object."""
    schema = replace(schema, missing_markers=missing_markers)
    if not missing_markers.has_added_markers:
        return schema, dataset
    old_values = [dataset.get_values(schema, feature) for feature in schema.features]
    results = [feature.apply_markers(values, missing_markers) for feature, values in zip(schema.features, old_values)]
    features, new_values = zip(*results)
    label = schema.label
    target = dataset.target
    if label:
        label, target = label.apply_markers(target, missing_markers)
    times = dataset.times
    if schema.time and times is not None:
        _, times = schema.time.apply_markers(times, missing_markers)
    are_features_unchanged = all(new is old for new, old in zip(new_values, old_values))
    if are_features_unchanged and target is dataset.target and times is dataset.times:
        return schema, dataset
    schema = replace(schema, features=features, label=label)
    dataset = replace(dataset.with_values(schema, new_values), target=target, times=times)
    return assign_automatic_time(schema, dataset.take(~is_label_missing(dataset)))
