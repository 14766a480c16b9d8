"""Print an evaluation report to the terminal."""

import numpy as np
from rich.cells import cell_len

from knn_cli.cli.report.formatting import format_class_name, format_k_values, get_summary_fields
from knn_cli.cli.report.grid import COLUMN_GAP
from knn_cli.cli.report.output import escape_text
from knn_cli.cli.report.row_names import format_row_names, get_origin_heading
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
    fits_terminal,
    get_console,
    make_bar,
    make_field_grid,
    make_table,
    make_text,
    print_heading,
    print_lines,
    print_note,
)
from knn_cli.errors import format_count
from knn_cli.model.metrics import ClassificationScores, Scores
from knn_cli.model_selection.evaluate import Evaluation
from knn_cli.utils.arrays import argsort_descending
from knn_cli.utils.formatting import format_percent

MAX_LISTED_CLASSES = 30
MAX_MATRIX_CLASSES = 12
MAX_LISTED_CONFUSIONS = 10
MAX_BAR_WIDTH = 24
BEST_MARKER = " best"
CLASS_METRIC_HEADINGS = ("precision", "recall", "F1")
DISPLAYED_THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
FIT_STEP_DESCRIPTIONS = frozendict(tune="tuned", learn="given a learned distance", condense="condensed")


def print_evaluation(
    evaluation: Evaluation, source: str, test_source: str | None, with_errors: bool, *, is_shuffled: bool = True
) -> None:
    k_values = list(evaluation.scores_by_k)
    fields = [
        *get_summary_fields(evaluation.model, source, format_k_values(k_values)),
        *get_method_fields(evaluation, test_source, is_shuffled),
    ]
    print_lines(make_field_grid(fields), "")
    if len(k_values) > 1:
        _print_scores_by_k(evaluation)
    else:
        _print_scores(evaluation, k_values[0])
    settings = evaluation.model.settings
    optimizes_accuracy = not (settings.balance or settings.threshold)
    if optimizes_accuracy and not any(scores.beats_baseline for scores in evaluation.scores_by_k.values()):
        print_lines("", "This is no better than the baseline.")
    if with_errors:
        for k, scores in evaluation.scores_by_k.items():
            print_errors(evaluation, scores, heading_suffix=f" at k = {k}" if len(k_values) > 1 else "")


def get_method_fields(evaluation: Evaluation, test_source: str | None, is_shuffled: bool) -> list[ReportField]:
    """Return the fields that say which rows were tested, and how."""
    method_text = _describe_method(evaluation, test_source, is_shuffled)
    group = evaluation.model.schema.group
    if group and evaluation.method not in ("test", "temporal"):
        method_text += f"; rows with the same {group.name} stay together"
    return [("Tested", method_text), *_get_fit_step_fields(evaluation), *_get_duplicate_fields(evaluation)]


def _describe_method(evaluation: Evaluation, test_source: str | None, is_shuffled: bool) -> str:
    row_count_text = format_count(len(evaluation.is_duplicate), "row")
    fold_count = evaluation.fold_count
    match evaluation.method:
        case "leave-one-out":
            return "each row against all the others (leave-one-out)"
        case "test":
            article = "" if evaluation.excludes_training_rows else "the "
            return f"{article}{row_count_text} of {test_source}"
        case "temporal":
            schema = evaluation.model.schema
            assert schema.time_column is not None
            column_name = schema.column_names[schema.time_column]
            windows_text = f"in {fold_count} windows, each " if fold_count else ""
            return f"the latest {row_count_text} by {column_name}, {windows_text}against the earlier rows"
        case "saved":
            return f"{row_count_text}, held out from a trial when the model was condensed"
        case "folds":
            order_text = "" if is_shuffled else " in file order, from the first rows"
            return f"in {fold_count} folds{order_text}, each against the others"
        case _:
            order_text = "" if is_shuffled else "the first "
            return f"{order_text}{row_count_text}, held out from the rest"


def _get_fit_step_fields(evaluation: Evaluation) -> list[ReportField]:
    if not evaluation.fit_steps:
        return []
    steps_text = " and ".join(FIT_STEP_DESCRIPTIONS[step] for step in evaluation.fit_steps)
    if evaluation.is_saved:
        return [("Fitting", f"the model was {steps_text} on its rows, so this is the score that was saved with it")]
    refit_text = "in each fold" if evaluation.fold_count else "without the tested rows"
    return [("Fitting", f"the model was {steps_text} on these rows, so that was repeated {refit_text}")]


def _get_duplicate_fields(evaluation: Evaluation) -> list[ReportField]:
    if not evaluation.duplicate_count:
        return []
    subject = format_count(evaluation.duplicate_count, "tested row")
    verb = "equals" if evaluation.duplicate_count == 1 else "equal"
    counterpart = "another row" if evaluation.method == "leave-one-out" else "a training row"
    return [("Duplicates", f"{subject} {verb} {counterpart}, which can flatter the score")]


def _get_distinct_score_fields(evaluation: Evaluation, k: int) -> list[ReportField]:
    scores = evaluation.score_without_duplicates(k)
    if not scores:
        return []
    if k in evaluation.distinct_scores:
        rows_text = f"{format_count(scores.row_count, 'distinct row')}, each with all its copies excluded"
    else:
        rows_text = f"{format_count(scores.row_count, 'tested row')} with no duplicate"
    return [("Distinct", f"{scores.metric_name} {scores.format_score()} on the {rows_text}")]


def _get_latest_fields(evaluation: Evaluation, k: int) -> list[ReportField]:
    holdout = evaluation.temporal_holdout
    if holdout is None or k not in holdout.scores_by_k:
        return []
    return get_temporal_fields(holdout.scores_by_k[k], holdout.column_name)


def _print_scores(evaluation: Evaluation, k: int) -> None:
    scores = evaluation.scores_by_k[k]
    subset_fields = [*_get_distinct_score_fields(evaluation, k), *_get_latest_fields(evaluation, k)]
    if not isinstance(scores, ClassificationScores):
        print_lines(make_field_grid([*get_regression_fields(scores), *subset_fields]))
        return
    error_rate = format_percent(scores.error_count / scores.row_count)
    headline = f"{format_count(scores.error_count, 'error')} of {scores.row_count:,} ({error_rate})"
    print_lines(make_text(headline, "bold"), "")
    fields = [
        *get_accuracy_fields(scores),
        *get_auc_fields(scores, evaluation.auc_notes.get(k)),
        *get_probability_fields(scores),
        *subset_fields,
    ]
    print_lines(make_field_grid(fields))
    _print_classes(scores)
    _print_thresholds(scores)


def _print_classes(scores: ClassificationScores) -> None:
    """Print the confusion matrix and each class's metrics, in one table if that fits the terminal."""
    if len(scores.classes) > MAX_MATRIX_CLASSES:
        _print_class_metrics(scores)
        _print_largest_confusions(scores)
        return
    headings = ["true \\ predicted", *map(format_class_name, scores.classes)]
    matrix_rows = _format_matrix_rows(scores)
    combined_rows = [[*row, *_format_class_metrics(scores, code)] for code, row in enumerate(matrix_rows)]
    matrix = make_table([*headings, *CLASS_METRIC_HEADINGS], combined_rows)
    if not fits_terminal(matrix):
        _print_class_metrics(scores)
        matrix = make_table(headings, matrix_rows)
    if fits_terminal(matrix):
        print_heading("Confusion matrix")
        print_lines(matrix)
    else:
        _print_largest_confusions(scores)


def _format_matrix_rows(scores: ClassificationScores) -> list[list[Cell]]:
    rows: list[list[Cell]] = [[format_class_name(name)] for name in scores.classes]
    for (true_code, predicted_code), count in np.ndenumerate(scores.confusion_matrix):
        error_style = "red" if count else "dim"
        style = "green" if predicted_code == true_code else error_style
        rows[true_code].append(make_text(f"{count:,}", style))
    return rows


def _format_class_metrics(scores: ClassificationScores, class_code: int) -> list[str]:
    """Return a cell for each of CLASS_METRIC_HEADINGS."""
    return [format_percent(values[class_code]) for values in (scores.precision, scores.recall, scores.f1)]


def _print_class_metrics(scores: ClassificationScores) -> None:
    class_count = len(scores.classes)
    class_codes = list(range(class_count))
    if class_count > MAX_LISTED_CLASSES:
        error_counts = np.bincount(scores.y_true[scores.find_error_indices()], minlength=class_count)
        class_codes = argsort_descending(error_counts, MAX_LISTED_CONFUSIONS)
    rows = [
        [format_class_name(scores.classes[code]), f"{scores.support[code]:,}", *_format_class_metrics(scores, code)]
        for code in class_codes
    ]
    print_lines("", make_table(["class", "rows", *CLASS_METRIC_HEADINGS], rows))
    if len(rows) < class_count:
        print_lines(f"These {len(rows)} of {class_count:,} classes have the most errors; --json has them all.")


def _print_largest_confusions(scores: ClassificationScores) -> None:
    class_names = [format_class_name(name) for name in scores.classes]
    true_codes, predicted_codes, counts = scores.confusion_entries
    # At most one entry per class is on the diagonal.
    largest_indices = argsort_descending(counts, len(class_names) + MAX_LISTED_CONFUSIONS)
    rows = [
        [class_names[true_codes[index]], class_names[predicted_codes[index]], f"{counts[index]:,}"]
        for index in largest_indices
        if true_codes[index] != predicted_codes[index]
    ]
    if rows:
        print_heading("Commonest confusions")
        print_lines(make_table(["true", "predicted", "rows"], rows[:MAX_LISTED_CONFUSIONS], left_aligned=(0, 1)))


def _print_thresholds(scores: ClassificationScores) -> None:
    curve = scores.compute_precision_recall_curve()
    curve_indices = np.searchsorted(curve.thresholds, DISPLAYED_THRESHOLDS).tolist()
    # Of thresholds that give the same predictions, only the highest is shown.
    thresholds_by_index = dict(zip(curve_indices, DISPLAYED_THRESHOLDS))
    rows = [
        [f"{threshold:g}", format_percent(curve.precision[index]), format_percent(curve.recall[index])]
        for index, threshold in thresholds_by_index.items()
        if index < len(curve.thresholds)
    ]
    if rows:
        print_heading("By threshold, in folds" if scores.ranking_folds else "By threshold")
        class_name = format_class_name(scores.classes[scores.rarest_class])
        print_lines(make_table([f"share of {class_name}", "precision", "recall"], rows))


def _print_scores_by_k(evaluation: Evaluation) -> None:
    holdout = evaluation.temporal_holdout
    subset_scores = {
        "distinct rows": {k: evaluation.score_without_duplicates(k) for k in evaluation.scores_by_k},
        "latest": {k: holdout.scores_by_k.get(k) if holdout else None for k in evaluation.scores_by_k},
    }
    rows = []
    for k, scores in evaluation.scores_by_k.items():
        cells = {"k": str(k)} | scores.format_summary()
        loss_heading, loss_text = cells.popitem()
        for heading, scores_by_k in subset_scores.items():
            if any(scores_by_k.values()):
                k_scores = scores_by_k[k]  # None if k exceeds the subset's training rows
                cells[heading] = k_scores.format_score() if k_scores else ""
        cells[loss_heading] = loss_text  # A bar follows the number that it shows.
        rows.append(list(cells.values()))

    used_width = sum(column.width + COLUMN_GAP for column in make_table(list(cells), rows).columns)
    bar_width = min(max(get_console().width - used_width - len(BEST_MARKER), 0), MAX_BAR_WIDTH)
    losses = np.array([scores.loss for scores in evaluation.scores_by_k.values()])
    bars = [make_bar(loss / (losses.max() or 1), bar_width) for loss in losses]
    bars[losses.argmin()].append(BEST_MARKER)
    print_lines(make_table([*cells, ""], [[*row, bar] for row, bar in zip(rows, bars)], left_aligned=[len(cells)]))
    if holdout and "latest" in cells:
        latest_scores = next(iter(holdout.scores_by_k.values()))
        row_count_text = format_count(latest_scores.row_count, "row")
        print_note(f"Latest: the {latest_scores.metric_name} on the latest {row_count_text} by {holdout.column_name}.")
    print_note("The best score is optimistic, since k was chosen on these rows.")


def print_errors(evaluation: Evaluation, scores: Scores, heading_suffix: str) -> None:
    def format_target(value: float) -> str:
        if isinstance(scores, ClassificationScores):
            return escape_text(scores.classes[int(value)])
        return scores.label_precision.format_value(value)

    error_indices = scores.find_error_indices()
    if not len(error_indices):
        return
    heading = "Wrong rows" if scores.classes else "Largest errors"
    print_heading(heading + heading_suffix)
    dataset = evaluation.test_dataset
    # The cells are padded here, since a rich table takes a millisecond per row.
    row_names = _pad_cells([get_origin_heading(dataset), *map(escape_text, format_row_names(dataset, error_indices))])
    true_labels = _pad_cells(["true", *map(format_target, scores.y_true[error_indices])])
    predicted_labels = ["predicted", *map(format_target, scores.y_pred[error_indices])]
    print("\n".join(map("".join, zip(row_names, true_labels, predicted_labels))))


def _pad_cells(cells: list[str]) -> list[str]:
    """Return `cells` padded on the right to one display width, which includes the gap to the next column."""
    column_width = max(map(cell_len, cells)) + COLUMN_GAP
    return [cell + " " * (column_width - cell_len(cell)) for cell in cells]
