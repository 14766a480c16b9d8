"""Build the table of `evaluate -o`: the out-of-fold prediction of every tested row."""

from typing import Any

from knn_cli.cli.report.predictions import round_significant
from knn_cli.cli.report.row_names import build_row_names
from knn_cli.cli.report.table_files import NamedColumns
from knn_cli.io import arrow
from knn_cli.model_selection.evaluate import Evaluation


def build_out_of_fold_columns(evaluation: Evaluation) -> NamedColumns:
    """Return `row`, `actual`, `predicted`, then the interval bounds or class probabilities, for the only k."""
    ((k, scores),) = evaluation.scores_by_k.items()
    predictions = evaluation.predictions_by_k[k]
    columns: dict[str, Any] = {"row": build_row_names(evaluation.test_dataset)}
    if scores.classes:
        class_names = arrow.from_strings(scores.classes)
        columns["actual"] = arrow.take_rows(class_names, scores.y_true)
        columns["predicted"] = arrow.take_rows(class_names, scores.y_pred)
    else:
        columns["actual"] = arrow.from_numpy(scores.y_true.astype(float))
        columns["predicted"] = arrow.from_numpy(round_significant(scores.y_pred))
    if predictions.intervals is not None:
        columns["low"], columns["high"] = map(arrow.from_numpy, round_significant(predictions.intervals).T)
    if predictions.probabilities is not None:
        # A model that was refitted on a test file has that file's new classes too.
        has_all_classes = predictions.probabilities.shape[1] == len(scores.classes)
        classes = scores.classes if has_all_classes else evaluation.model.task.classes
        for class_name, probabilities in zip(classes, predictions.probabilities.round(6).T, strict=True):
            column_name = class_name
            while column_name in columns or (column_name != class_name and column_name in classes):
                column_name = f"probability {column_name}"
            columns[column_name] = arrow.from_numpy(probabilities)
    return list(columns.items())
