"""Report the tuned settings and their held-out scores, in the terminal or as JSON."""

from typing import Any

from knn_cli.cli.report.evaluation_json import serialize_columns, serialize_temporal_holdout
from knn_cli.cli.report.formatting import format_class_name, get_column_title, get_summary_fields
from knn_cli.cli.report.score_fields import (
    get_accuracy_fields,
    get_auc_fields,
    get_probability_fields,
    get_regression_fields,
    get_temporal_fields,
)
from knn_cli.cli.report.terminal import (
    Cell,
    ReportField,
    make_bar,
    make_field_grid,
    make_table,
    print_heading,
    print_lines,
)
from knn_cli.errors import format_count
from knn_cli.messages import shorten
from knn_cli.model.metrics import ClassificationScores
from knn_cli.model_selection.tune import TuningResult
from knn_cli.utils.arrays import argsort_descending
from knn_cli.utils.formatting import format_percent, to_json_number

MAX_DISPLAYED_FEATURES = 10
MAX_TITLE_LENGTH = 32


def serialize_tuning(result: TuningResult) -> dict[str, Any]:
    schema = result.model.schema
    return {
        "method": result.method,
        **result.scores.to_json(),
        "temporal_holdout": serialize_temporal_holdout(result.temporal_holdout, result.model.settings.k),
        **serialize_columns(schema),
        "settings": result.model.settings.to_json(),
        "feature_weights": {
            feature.name: float(weight) for feature, weight in zip(schema.features, result.importances)
        },
        "by_k": {k: to_json_number(scores.get_score(result.score_name)) for k, scores in result.scores_by_k.items()},
        "sampled": result.sample_size,
    }


def print_tuning(result: TuningResult, source: str, test_source: str | None) -> None:
    fields = [*get_summary_fields(result.model, source), ("Tested", _describe_method(result, test_source))]
    print_lines(make_field_grid(fields), "", make_field_grid(_get_score_fields(result)))
    if not result.scores.beats_baseline and result.score_name == "accuracy":
        print_lines("", "This is no better than the baseline. The features may say little about the label.")
    if not result.model.embedding and len(result.scores_by_k) > 1:
        _print_scores_by_k(result)
    if len(result.importances) > 1:
        _print_feature_weights(result)


def _describe_method(result: TuningResult, test_source: str | None) -> str:
    rows_text = format_count(result.scores.row_count, "row")
    schema = result.model.schema
    if result.method == "test":
        return f"{rows_text} of {test_source}"
    if result.method == "temporal":
        assert schema.time is not None
        return f"the latest {rows_text} by {shorten(schema.time.name)}, held out from the tuning"
    if result.fold_count:
        return f"{rows_text}, in {result.fold_count} folds, each tuned afresh on the others"
    return f"{rows_text}, held out from the tuning"


def _get_score_fields(result: TuningResult) -> list[ReportField]:
    scores = result.scores
    if isinstance(scores, ClassificationScores):
        fields = [*get_accuracy_fields(scores), *get_auc_fields(scores), *get_probability_fields(scores)]
        if result.score_name != "accuracy":
            fields.append(_get_rarest_class_field(scores))
    else:
        fields = get_regression_fields(scores)
    if holdout := result.temporal_holdout:
        fields += get_temporal_fields(holdout.scores_by_k[result.model.settings.k], holdout.column_name)
    return fields


def _print_scores_by_k(result: TuningResult) -> None:
    """Print the error rate, or else the selected score, which is the RMSE in regression."""
    classes = result.scores.classes
    shows_error_rate = bool(classes) and result.score_name == "accuracy"
    scores_by_k = result.scores_by_k
    if shows_error_rate:
        heading = "error rate"
        values = [1 - scores.get_score() for scores in scores_by_k.values()]
        texts = [format_percent(value) for value in values]
    else:
        heading = result.score_name if classes else result.scores.metric_name
        values = [scores.get_score(result.score_name) for scores in scores_by_k.values()]
        texts = [scores.format_score(result.score_name) for scores in scores_by_k.values()]
    max_value = max(values) or 1
    rows: list[list[Cell]] = []
    for k, value, text in zip(scores_by_k, values, texts):
        marker = " chosen" if k == result.model.settings.k else ""
        rows.append([str(k), text, make_bar(value / max_value) + marker])
    print_heading("By k, on rows that took no part in the choice")
    print_lines(make_table(["k", heading, ""], rows, left_aligned=[2]))


def _print_feature_weights(result: TuningResult) -> None:
    model = result.model
    weights = result.importances
    print_heading("Which features count")
    if (weights == 1).all():
        print_lines("All count alike.")
        return
    rows: list[list[Cell]] = []
    for index in argsort_descending(weights, MAX_DISPLAYED_FEATURES):
        title = shorten(get_column_title(model, model.schema.features[index]), MAX_TITLE_LENGTH)
        rows.append([title, f"{weights[index]:.2f}", make_bar(weights[index])])
    weight_heading = "importance" if model.embedding else "weight"
    print_lines(make_table(["feature", weight_heading, ""], rows, left_aligned=(0, 2)))
    if len(rows) < len(weights):
        print_lines(f"These are the {len(rows)} heaviest of {len(weights):,}; --json has them all.")


def _get_rarest_class_field(scores: ClassificationScores) -> ReportField:
    class_code = scores.rarest_class
    precision = format_percent(scores.precision[class_code])
    recall = format_percent(scores.recall[class_code])
    f1 = format_percent(scores.f1[class_code])
    return "Rarest", f"{format_class_name(scores.classes[class_code])}: precision {precision}, recall {recall}, F1 {f1}"
