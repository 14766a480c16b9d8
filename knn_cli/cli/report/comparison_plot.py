"""Plot a comparison: one error curve over k for each combination, or one bar each if there is only one k."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from knn_cli.cli.report.comparison_labels import (
    describe_combination,
    describe_common_settings,
    find_best_result,
    find_varying_settings,
    get_error,
)
from knn_cli.cli.report.plot_style import COLOURS, escape_plot_text, format_plot_label
from knn_cli.model.metrics import Scores
from knn_cli.model_selection.evaluate import Evaluation
from knn_cli.utils.formatting import format_percent

LINE_STYLES = ("-", "--", ":", "-.")
MARKERS = "os^vP*X"
MAX_MARKED_K_COUNT = 40
LEGEND_COLUMN_COUNT = 2


def draw_comparison_figure(evaluations: Sequence[Evaluation], title: str) -> Figure:
    setting_names = find_varying_settings(evaluations)
    labels = [describe_combination(evaluation.model.settings, setting_names) for evaluation in evaluations]
    best_evaluation, best_k = find_best_result(evaluations)
    is_classification = bool(best_evaluation.scores_by_k[best_k].classes)
    figure = Figure(layout="constrained")
    axes = figure.add_subplot()
    if len(best_evaluation.scores_by_k) > 1:
        legend_row_count = math.ceil((len(labels) + 1) / LEGEND_COLUMN_COUNT)
        figure.set_size_inches(9, 5.5 + 0.22 * legend_row_count)
        _draw_curves(axes, evaluations, labels)
        figure.legend(loc="outside lower center", ncols=LEGEND_COLUMN_COUNT, frameon=False, handlelength=3)
        error_axis = axes.yaxis
    else:
        figure.set_size_inches(9, 1.8 + 0.35 * len(labels))
        _draw_bars(axes, evaluations, labels)
        error_axis = axes.xaxis  # type: ignore[assignment]
    error_axis.set_label_text("error rate" if is_classification else "RMSE")
    if is_classification:
        error_axis.set_major_formatter(PercentFormatter(1))
    settings_text = escape_plot_text(describe_common_settings(evaluations))
    figure.suptitle(f"{format_plot_label(title)}\n{settings_text}".rstrip())
    return figure


def _format_error(scores: Scores) -> str:
    return format_percent(get_error(scores)) if scores.classes else scores.format_score()


def _draw_curves(axes: Axes, evaluations: Sequence[Evaluation], labels: Sequence[str]) -> None:
    for index, (evaluation, label) in enumerate(zip(evaluations, labels)):
        k_values = list(evaluation.scores_by_k)
        axes.plot(
            k_values,
            [get_error(scores) for scores in evaluation.scores_by_k.values()],
            color=COLOURS[index % len(COLOURS)],
            linestyle=LINE_STYLES[index % len(LINE_STYLES)],
            marker=MARKERS[index % len(MARKERS)] if len(k_values) <= MAX_MARKED_K_COUNT else "",
            markersize=5,
            label=label,
        )
    best_evaluation, best_k = find_best_result(evaluations)
    best_scores = best_evaluation.scores_by_k[best_k]
    best_label = f"best: {_format_error(best_scores)} at k = {best_k}"
    axes.plot(best_k, get_error(best_scores), "D", color="black", fillstyle="none", markersize=11, label=best_label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel("k")


def _draw_bars(axes: Axes, evaluations: Sequence[Evaluation], labels: Sequence[str]) -> None:
    best_evaluation, _ = find_best_result(evaluations)
    results = [result for evaluation in evaluations for result in evaluation.scores_by_k.items()]
    if len({k for k, _ in results}) > 1:  # The learned metric has its own default k.
        labels = [f"{label}, k = {k}" for label, (k, _) in zip(labels, results)]
    colours = [COLOURS[1] if evaluation is best_evaluation else COLOURS[0] for evaluation in evaluations]
    bars = axes.barh(range(len(labels)), [get_error(scores) for _, scores in results], color=colours, tick_label=labels)
    axes.bar_label(bars, [_format_error(scores) for _, scores in results], padding=3)
    axes.margins(x=0.12)
    axes.set_xlim(left=0)
    axes.invert_yaxis()
