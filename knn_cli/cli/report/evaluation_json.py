"""Convert an evaluation to JSON-compatible values."""

from typing import Any

from knn_cli.cli.report.row_names import serialize_origin
from knn_cli.model_selection.evaluate import Evaluation, TemporalHoldout
from knn_cli.schema.schema import Schema
from knn_cli.utils.formatting import to_json_number


def serialize_evaluation(evaluation: Evaluation, k: int, with_errors: bool) -> dict[str, Any]:
    scores = evaluation.scores_by_k[k]
    report = {"method": evaluation.method, **scores.to_json(), "duplicates": evaluation.duplicate_count}
    distinct_scores = evaluation.score_without_duplicates(k)
    report["without_duplicates"] = distinct_scores.to_json(is_brief=True) if distinct_scores else None
    report["temporal_holdout"] = serialize_temporal_holdout(evaluation.temporal_holdout, k)
    score_origin = "saved" if evaluation.is_saved else "repeated"
    report["shaping"] = {"steps": evaluation.fit_steps, "score": score_origin} if evaluation.fit_steps else None
    if "auc" in report:
        report["auc_note"] = evaluation.auc_notes.get(k)
    report |= serialize_columns(evaluation.model.schema)
    report["settings"] = evaluation.model.settings.to_json() | {"k": k}
    if with_errors:
        serialize_target = scores.classes.__getitem__ if scores.classes else to_json_number
        report["wrong"] = [
            {
                **serialize_origin(evaluation.test_dataset, row_index),
                "label": serialize_target(scores.y_true[row_index]),
                "vote": serialize_target(scores.y_pred[row_index]),
            }
            for row_index in scores.find_error_indices().tolist()
        ]
    return report


def serialize_temporal_holdout(holdout: TemporalHoldout | None, k: int) -> dict[str, Any] | None:
    """Return the date column, the row count and the main metrics, or None if there is no such score for `k`."""
    if holdout is None or k not in holdout.scores_by_k:
        return None
    return {"column": holdout.column_name, **holdout.scores_by_k[k].to_json(is_brief=True)}


def serialize_columns(schema: Schema) -> dict[str, Any]:
    type_names = {feature.name: feature.type_name for feature in schema.features}
    return {
        "label": schema.label.name if schema.label else None,
        "features": list(type_names),
        "kinds": type_names,
        "ignored": list(schema.ignored_columns),
    }
