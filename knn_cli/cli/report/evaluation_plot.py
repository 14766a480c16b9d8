"""Plot an evaluation: a confusion matrix, a precision-recall curve, regression errors, or scores by k."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from knn_cli.cli.report.formatting import describe_label, describe_settings, format_k_values
from knn_cli.cli.report.plot_style import COLOURS, escape_plot_text, format_class_label, format_plot_label
from knn_cli.errors import format_count
from knn_cli.model.metrics import ClassificationScores, RegressionScores, Scores
from knn_cli.model_selection.evaluate import Evaluation
from knn_cli.utils.arrays import argsort_descending
from knn_cli.utils.formatting import format_number, format_percent

MAX_PLOTTED_CLASSES = 30
MAX_PLOTTED_POINTS = 5000
REFERENCE_LINE_COLOUR = "#777777"


def draw_evaluation_figure(evaluation: Evaluation, title: str) -> Figure:
    model = evaluation.model
    k_values = list(evaluation.scores_by_k)
    scores = evaluation.scores_by_k[k_values[0]]
    figure = Figure((7.5, 6), layout="constrained")
    if len(k_values) > 1:
        _draw_scores_by_k(figure.add_subplot(), evaluation.scores_by_k)
    elif isinstance(scores, RegressionScores):
        _draw_predicted_versus_true(figure, scores, format_plot_label(describe_label(model)))
    elif len(scores.classes) == 2 and len(scores.compute_precision_recall_curve().recall):
        figure.set_size_inches(12, 5.5)
        _draw_confusion_matrix(figure.add_subplot(1, 2, 1), scores)
        _draw_precision_recall(figure.add_subplot(1, 2, 2), scores)
    else:
        height_inches = max(6, 3 + 0.33 * min(len(scores.classes), MAX_PLOTTED_CLASSES))
        figure.set_size_inches(height_inches + 1.5, height_inches)
        _draw_confusion_matrix(figure.add_subplot(), scores)
    settings_text = escape_plot_text(describe_settings(model.settings, format_k_values(k_values)))
    figure.suptitle(f"{format_plot_label(title)}, {format_count(scores.row_count, 'tested row')}\n{settings_text}")
    return figure


def _draw_confusion_matrix(axes: Axes, scores: ClassificationScores) -> None:
    """Shade each cell by its fraction of the row's true class.

    Classes beyond the MAX_PLOTTED_CLASSES largest are merged into the last row and column.
    """
    class_codes = sorted(argsort_descending(scores.support, MAX_PLOTTED_CLASSES))
    names = [format_class_label(scores.classes[code]) for code in class_codes]
    merged_count = len(scores.classes) - len(class_codes)
    if merged_count:
        names.append(f"{merged_count:,} more")
    matrix_size = len(names)
    matrix_indices = np.full(len(scores.classes), len(class_codes))  # by class code
    matrix_indices[class_codes] = np.arange(len(class_codes))
    true_codes, predicted_codes, entry_counts = scores.confusion_entries
    counts = np.zeros((matrix_size, matrix_size), np.int64)
    np.add.at(counts, (matrix_indices[true_codes], matrix_indices[predicted_codes]), entry_counts)
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    if merged_count:
        fractions[-1, -1] = 0  # This cell includes confusions between merged classes, so it must not look correct.
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")

    fitting_font_size = max(24, 380 / matrix_size) * 1.3 / len(f"{counts.max():,}")
    font_size = min(fitting_font_size, 8 if matrix_size > 15 else 12)
    for (y, x), count in np.ndenumerate(counts):
        if count or matrix_size <= 10:
            colour = "white" if fractions[y, x] > 0.6 else "black"
            axes.text(x, y, f"{count:,}", ha="center", va="center", color=colour, size=font_size, in_layout=False)
    if matrix_size * max(map(len, names)) > 40:  # Horizontal labels would overlap.
        axes.set_xticks(range(matrix_size), names, rotation=45, ha="right")
    else:
        axes.set_xticks(range(matrix_size), names, rotation=0, ha="center")
    axes.set_yticks(range(matrix_size), names)
    axes.set(xlabel="predicted", ylabel="true", title=f"Confusion matrix: accuracy {format_percent(scores.accuracy)}")


def _draw_precision_recall(axes: Axes, scores: ClassificationScores) -> None:
    curve = scores.compute_precision_recall_curve()
    class_code = scores.rarest_class
    indices = np.unique(np.linspace(0, len(curve.recall) - 1, MAX_PLOTTED_POINTS).round().astype(np.intp))
    marker = "." if len(indices) <= 70 else ""
    axes.plot(
        curve.recall[indices], curve.precision[indices], color=COLOURS[0], marker=marker, label="at each threshold"
    )
    if math.isfinite(scores.precision[class_code]):
        axes.plot(scores.recall[class_code], scores.precision[class_code], "D", color=COLOURS[1], label="this vote")
    prevalence = scores.support[class_code] / scores.row_count
    axes.axhline(prevalence, color=REFERENCE_LINE_COLOUR, linestyle="--", label="by chance")
    class_name = format_class_label(scores.classes[class_code])
    title = f"Precision and recall: {class_name}"
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02), title=title)
    axes.legend(frameon=False)


def _draw_predicted_versus_true(figure: Figure, scores: RegressionScores, label_name: str) -> None:
    axes = figure.add_subplot()
    low = min(scores.y_true.min(), scores.y_pred.min())
    high = max(scores.y_true.max(), scores.y_pred.max())
    margin = 0.03 * ((high - low) or abs(high) or 1)
    limits = (low - margin, high + margin)
    if scores.row_count > MAX_PLOTTED_POINTS:
        bins = axes.hexbin(
            scores.y_true, scores.y_pred, gridsize=70, extent=(*limits, *limits), norm="log", mincnt=1, linewidths=0.1
        )
        figure.colorbar(bins, label="rows", format="{x:,.0f}").minorticks_off()
    else:
        marker_size = float(np.clip(20_000 / scores.row_count, 6, 36))
        axes.scatter(scores.y_true, scores.y_pred, s=marker_size, color=COLOURS[0], alpha=0.6, linewidths=0)
    axes.plot(limits, limits, color=REFERENCE_LINE_COLOUR, linestyle="--", linewidth=1)
    axes.ticklabel_format(useOffset=False)
    axes.locator_params(nbins=6)
    title = f"RMSE {scores.format_score()}, R2 {format_number(scores.r2, 3)}"
    if scores.intervals is not None:
        title += f", coverage {format_percent(scores.interval_coverage)}"
    axes.set(xlim=limits, ylim=limits, aspect="equal", xlabel=f"true: {label_name}", ylabel="predicted", title=title)


def _draw_scores_by_k(axes: Axes, scores_by_k: dict[int, Scores]) -> None:
    k_values = list(scores_by_k)
    best_k = min(k_values, key=lambda k: scores_by_k[k].loss)
    best_scores = scores_by_k[best_k]
    has_markers = len(k_values) <= 40
    marker = "o" if has_markers else ""
    # The curve shows the error, as the report's bars do.
    if best_scores.classes:
        metric_name = "error rate"
        errors = [1 - scores.get_score() for scores in scores_by_k.values()]
        best_text = format_percent(min(errors))
        balanced_errors = [1 - scores.get_score("balanced") for scores in scores_by_k.values()]
        axes.plot(k_values, balanced_errors, "--", marker=marker, color=COLOURS[2], label="balanced error rate")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        metric_name = best_scores.metric_name
        errors = [scores.loss for scores in scores_by_k.values()]
        best_text = best_scores.format_score()
    axes.plot(k_values, errors, marker=marker, color=COLOURS[0], label=metric_name)
    axes.plot(best_k, min(errors), "D", color=COLOURS[1], markersize=9, label=f"best: {best_text} at k = {best_k}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="k", ylabel=metric_name)
    axes.legend(frameon=False)
