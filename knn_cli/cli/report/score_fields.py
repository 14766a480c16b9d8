"""Format scores as the (name, value) fields of a terminal report."""

import math

from knn_cli.cli.report.formatting import format_class_name
from knn_cli.cli.report.terminal import ReportField, make_text
from knn_cli.errors import format_count
from knn_cli.model.metrics import ClassificationScores, RegressionScores, Scores
from knn_cli.utils.formatting import format_number, format_percent


def get_accuracy_fields(scores: ClassificationScores) -> list[ReportField]:
    low, high = map(format_percent, scores.accuracy_interval)
    majority_class = format_class_name(scores.classes[int(scores.support.argmax())])
    return [
        ("Accuracy", make_text(format_percent(scores.accuracy), "bold") + f" (95% interval {low} to {high})"),
        (
            "Baseline",
            f"{format_percent(scores.baseline_score)}, by always guessing {majority_class}",
        ),
        ("Balanced", f"{format_percent(scores.balanced_accuracy)}, the mean of each class's recall"),
    ]


def get_auc_fields(scores: ClassificationScores, note: str | None = None) -> list[ReportField]:
    """Return the AUC, where it is defined, followed by `note`."""
    texts = [f"{scores.roc_auc:.3f}"] if math.isfinite(scores.roc_auc) else []
    if note:
        texts.append(note)
    return [("AUC", ", ".join(texts))] if texts else []


def get_probability_fields(scores: ClassificationScores) -> list[ReportField]:
    """Return the average precision, where it is defined. It needs two classes."""
    fields: list[ReportField] = []
    average_precision = scores.average_precision
    if math.isfinite(average_precision):
        class_name = format_class_name(scores.classes[scores.rarest_class])
        prevalence = scores.support[scores.rarest_class] / scores.row_count
        text = f"{average_precision:.3f}, the average precision for {class_name}; chance is {prevalence:.3f}"
        fields.append(("AP", text))
    return fields


def get_temporal_fields(scores: Scores, column_name: str) -> list[ReportField]:
    """Return the score of a temporal holdout, whose rows are the latest by `column_name`."""
    score_text = f"{scores.metric_name} {scores.format_score()}"
    if isinstance(scores, RegressionScores):
        score_text += f", R2 {format_number(scores.r2, 3)}"
    return [("Latest", f"{score_text} on the latest {format_count(scores.row_count, 'row')} by {column_name}")]


def get_regression_fields(scores: RegressionScores) -> list[ReportField]:
    fields: list[ReportField] = [
        ("RMSE", make_text(scores.format_score(), "bold") + f" on {format_count(scores.row_count, 'row')}"),
        ("Baseline", f"{scores.format_error(scores.baseline_score)}, by always guessing the mean"),
        ("MAE", scores.format_error(scores.mae)),
        ("R2", format_number(scores.r2, 3)),
    ]
    if scores.intervals is not None:
        coverage_text = f"{format_percent(scores.interval_coverage)} of the intervals contain the true value"
        if scores.interval_y_true is not None:
            coverage_text += f", on {format_count(len(scores.intervals), 'held-out row')}"
        fields.append(("Coverage", coverage_text))
        fields.append(("Width", f"{scores.format_error(scores.mean_interval_width)} from low to high, on average"))
    return fields
