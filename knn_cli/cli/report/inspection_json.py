"""Convert the result of `knn inspect` to JSON-compatible values."""

from typing import Any

from knn_cli.analysis.inspect import Inspection
from knn_cli.cli.report.evaluation_json import serialize_columns
from knn_cli.cli.report.row_names import serialize_origin
from knn_cli.model.training_set import TrainingSet
from knn_cli.utils.arrays import Array
from knn_cli.utils.formatting import to_json_number


def serialize_inspection(inspection: Inspection) -> dict[str, Any]:
    schema = inspection.model.schema
    summary = inspection.class_summary
    report = _serialize_training_set(inspection.model, inspection.missing_counts)
    columns = report["columns"]
    for feature, correlation_ratio in zip(schema.features, summary.correlation_ratios):
        columns[feature.name]["power"] = to_json_number(correlation_ratio)
    if inspection.importances is not None:
        for feature, importance in zip(schema.features, inspection.importances):
            columns[feature.name]["importance"] = float(importance)
    report["classes"] = {
        class_name: _serialize_class(inspection, class_code)
        for class_code, class_name in enumerate(schema.classes)
        if summary.counts[class_code]
    }
    report["doubtful_count"] = inspection.suspect_count
    report["doubtful"] = [_serialize_suspect(inspection, index) for index in inspection.suspect_indices.tolist()]
    return report


def serialize_unlabelled(training_set: TrainingSet, missing_counts: Array) -> dict[str, Any]:
    """Return the keys of `serialize_inspection`. Those that need a label are null or empty."""
    return _serialize_training_set(training_set, missing_counts) | {"classes": {}, "doubtful_count": 0, "doubtful": []}


def _serialize_training_set(training_set: TrainingSet, missing_counts: Array) -> dict[str, Any]:
    columns = {}
    for feature, missing_count in zip(training_set.schema.features, missing_counts):
        extremes = training_set.preprocessor.get_extremes(feature)
        columns[feature.name] = feature.range_to_json(extremes) | {"missing": int(missing_count), "power": None}
    return {
        "rows": len(training_set),
        **serialize_columns(training_set.schema),
        "settings": training_set.settings.to_json(),
        "columns": columns,
    }


def _serialize_class(inspection: Inspection, class_code: int) -> dict[str, Any]:
    schema = inspection.model.schema
    summary = inspection.class_summary
    return {
        "count": int(summary.counts[class_code]),
        "average": {
            feature.name: feature.to_json(summary.averages.get_values(schema, feature)[class_code])
            for feature in schema.features
        },
        "typical": serialize_origin(inspection.model.dataset, inspection.typical_indices[class_code]),
    }


def _serialize_suspect(inspection: Inspection, row_index: int) -> dict[str, Any]:
    model = inspection.model
    return {
        **serialize_origin(model.dataset, row_index),
        "label": model.task.target_to_json(model.dataset.target[row_index]),
        "vote": model.task.target_to_json(inspection.predictions[row_index]),
        "against": to_json_number(inspection.disagreement[row_index]),
    }
