"""Print the comparison of several combinations of settings as one table."""

from collections.abc import Sequence

from knn_cli.cli.report.comparison_labels import (
    describe_combination,
    describe_common_settings,
    find_varying_settings,
    get_error,
    get_setting_values,
)
from knn_cli.cli.report.evaluation import get_method_fields, print_errors
from knn_cli.cli.report.formatting import get_summary_fields
from knn_cli.cli.report.grid import Grid
from knn_cli.cli.report.terminal import (
    Cell,
    ReportField,
    fits_terminal,
    make_bar,
    make_field_grid,
    make_table,
    print_lines,
    print_note,
)
from knn_cli.errors import format_count
from knn_cli.model_selection.evaluate import Evaluation
from knn_cli.settings import COMPARED_SETTINGS

BAR_WIDTHS = (24, 16, 8, 0)  # in order of preference
OPTIONAL_HEADINGS = ("MAE", "R2", "balanced", "width", "distinct")  # dropped in this order, to fit


def print_comparison(
    evaluations: Sequence[Evaluation], source: str, test_source: str | None, with_errors: bool, *, is_shuffled: bool
) -> None:
    print_lines(make_field_grid(_get_fields(evaluations, source, test_source, is_shuffled)), "")
    print_lines(_build_table(evaluations))
    holdout = evaluations[0].temporal_holdout
    if holdout and holdout.scores_by_k:
        latest_scores = next(iter(holdout.scores_by_k.values()))
        row_count_text = format_count(latest_scores.row_count, "row")
        print_note(f"Latest: the {latest_scores.metric_name} on the latest {row_count_text} by {holdout.column_name}.")
    print_note("The best score is optimistic, since its settings were chosen on these rows.")
    if with_errors:
        setting_names = find_varying_settings(evaluations)
        for evaluation in evaluations:
            combination_text = describe_combination(evaluation.model.settings, setting_names)
            for k, scores in evaluation.scores_by_k.items():
                print_errors(evaluation, scores, f" at k = {k}, {combination_text}")


def _get_fields(
    evaluations: Sequence[Evaluation], source: str, test_source: str | None, is_shuffled: bool
) -> list[ReportField]:
    first_evaluation = min(evaluations, key=lambda evaluation: evaluation.model.settings.metric == "learned")
    summary = dict(get_summary_fields(first_evaluation.model, source))
    summary["Settings"] = describe_common_settings(evaluations)
    fields: list[ReportField] = [(name, value) for name, value in summary.items() if value]
    method_fields = get_method_fields(first_evaluation, test_source, is_shuffled)
    fields += method_fields
    # A learned metric cannot be scored by leave-one-out, so its method may differ from that of the others.
    learned_evaluation = next((entry for entry in evaluations if entry.model.settings.metric == "learned"), None)
    if learned_evaluation and learned_evaluation.method != first_evaluation.method:
        _, method_text = get_method_fields(learned_evaluation, test_source, is_shuffled)[0]
        fields.append(("Learned", f"tested {method_text}"))
    return fields


def _get_row_cells(evaluation: Evaluation, k: int, setting_names: Sequence[str]) -> dict[str, str]:
    """Return the cells of one table row, by heading."""
    setting_values = get_setting_values(evaluation.model.settings) | {"k": str(k)}
    cells = {name: setting_values[name] for name in setting_names} | evaluation.scores_by_k[k].format_summary()
    if distinct_scores := evaluation.score_without_duplicates(k):
        cells["distinct"] = distinct_scores.format_score()
    holdout = evaluation.temporal_holdout
    if holdout and k in holdout.scores_by_k:
        cells["latest"] = holdout.scores_by_k[k].format_score()
    return cells


def _build_table(evaluations: Sequence[Evaluation]) -> Grid:
    """Return a table with a row for each combination and k. The bars shrink, and then columns go, until it fits."""
    results = [(evaluation, k) for evaluation in evaluations for k in evaluation.scores_by_k]
    setting_names = find_varying_settings(evaluations)
    if len({k for _, k in results}) > 1:
        setting_names.append("k")
    rows = [_get_row_cells(evaluation, k, setting_names) for evaluation, k in results]
    errors = [get_error(evaluation.scores_by_k[k]) for evaluation, k in results]
    best_index = errors.index(min(errors))
    max_error = max(errors) or 1

    def build_grid(headings: list[str], bar_width: int) -> Grid:
        cells: list[list[Cell]] = []
        for index, row in enumerate(rows):
            bar = make_bar(errors[index] / max_error, bar_width)
            if index == best_index:
                bar += " best" if bar else "best"
            cells.append([*(row.get(heading, "") for heading in headings), bar])
        text_indices = [index for index, heading in enumerate(headings) if heading in COMPARED_SETTINGS]
        return make_table([*headings, ""], cells, left_aligned=[*text_indices, len(headings)])

    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    *_, loss_heading = evaluations[0].scores_by_k[results[0][1]].format_summary()
    headings.sort(key=lambda heading: heading == loss_heading)  # A bar follows the number that it shows.
    for optional_heading in OPTIONAL_HEADINGS:
        if not fits_terminal(build_grid(headings, 0)):
            headings = [heading for heading in headings if heading != optional_heading]
    bar_width = next((width for width in BAR_WIDTHS if fits_terminal(build_grid(headings, width))), 0)
    return build_grid(headings, bar_width)
