"""Classification and regression metrics."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from knn_cli.model.label_precision import LabelPrecision
from knn_cli.model.ranking_metrics import PrecisionRecallCurve, compute_roc_auc
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array
from knn_cli.utils.formatting import format_number, format_percent, to_json_number
from knn_cli.utils.segments import find_runs

Z_SCORE_95 = 1.959963984540054
MAX_CONFUSION_MATRIX_CLASSES = 5_000
LISTED_ERROR_COUNT = 20
# A score must exceed chance by its sampling noise, which is clipped to these limits.
MIN_CHANCE_MARGIN = 0.05
MAX_CHANCE_MARGIN = 0.15


@dataclass(frozen=True)
class ClassificationScores:
    """Metrics of predicted classes. Per-class metrics have shape (class_count,), and are NaN where undefined."""

    metric_name: ClassVar[str] = "accuracy"

    classes: tuple[str, ...]
    y_true: Array  # class codes, shape (row_count,)
    y_pred: Array
    positive_probabilities: Array | None = None  # with two classes, each row's probability of the second
    # Where ties bias the probabilities, the ranking metrics come from these folds instead.
    ranking_folds: tuple[ClassificationScores, ...] | None = None

    @property
    def row_count(self) -> int:
        return len(self.y_true)

    @cached_property
    def error_count(self) -> int:
        return int(np.count_nonzero(self.y_true != self.y_pred))

    @property
    def loss(self) -> float:
        return self.error_count

    @property
    def accuracy(self) -> float:
        return (self.row_count - self.error_count) / self.row_count

    @property
    def accuracy_interval(self) -> tuple[float, float]:
        """The 95% Wilson score interval."""
        accuracy = self.accuracy
        correction = Z_SCORE_95**2 / self.row_count
        variance = accuracy * (1 - accuracy) / self.row_count + correction / (4 * self.row_count)
        half_width = Z_SCORE_95 * math.sqrt(variance)
        centre = accuracy + correction / 2
        return max(0.0, (centre - half_width) / (1 + correction)), min(1.0, (centre + half_width) / (1 + correction))

    @property
    def baseline_score(self) -> float:
        """The accuracy of always predicting the most frequent class."""
        return float(self.support.max() / self.row_count)

    @property
    def beats_baseline(self) -> bool:
        """True if the accuracy exceeds the baseline, or the AUC exceeds chance.

        Without an AUC, the balanced accuracy replaces it, since that too is independent of the class sizes.
        """
        if self.accuracy > self.baseline_score:
            return True
        class_sizes = self.support[self.support > 0]
        # These are the standard errors of a random ranking, as in the Mann-Whitney test, and of random predictions.
        if math.isfinite(self.roc_auc):
            gain = self.roc_auc - 0.5
            standard_error = math.sqrt((self.row_count + 1) / (12 * math.prod(class_sizes.tolist())))
        else:
            gain = self.balanced_accuracy - 1 / len(class_sizes)
            rates = self._predicted_counts[self.support > 0] / self.row_count
            standard_error = math.sqrt((rates * (1 - rates) / class_sizes).sum()) / len(class_sizes)
        return gain > min(max(Z_SCORE_95 * standard_error, MIN_CHANCE_MARGIN), MAX_CHANCE_MARGIN)

    def get_score(self, score: str = "accuracy") -> float:
        """Return the accuracy, the balanced accuracy ("balanced"), or the rarest class's F1 ("f1")."""
        if score == "f1":
            return float(self.f1[self.rarest_class])
        return self.balanced_accuracy if score == "balanced" else self.accuracy

    def format_score(self, score: str = "accuracy") -> str:
        return format_percent(self.get_score(score))

    def format_summary(self) -> dict[str, str]:
        """Return the main metrics by column heading, for a table that compares scores. The loss is the last."""
        return {
            "accuracy": self.format_score(),
            "balanced": self.format_score("balanced"),
            "errors": f"{self.error_count:,}",
        }

    def to_json(self, is_brief: bool = False) -> dict[str, Any]:
        record: dict[str, Any] = {"rows": self.row_count, "errors": self.error_count}
        record |= _to_json_numbers({"accuracy": self.accuracy})
        if is_brief:
            return record
        metrics = {"baseline": self.baseline_score, "balanced_accuracy": self.balanced_accuracy, "kappa": self.kappa}
        if len(self.classes) == 2:
            metrics |= {"auc": self.roc_auc, "average_precision": self.average_precision, "brier": self.brier_score}
        has_matrix = len(self.classes) <= MAX_CONFUSION_MATRIX_CLASSES
        class_metrics = zip(self.classes, self.support.tolist(), self.precision, self.recall, self.f1)
        return {
            **record,
            **_to_json_numbers(metrics),
            "interval": list(map(to_json_number, self.accuracy_interval)),
            "classes": self.classes,
            "confusion": self.confusion_matrix.tolist() if has_matrix else None,
            "by_class": {
                name: {"rows": support} | _to_json_numbers({"precision": precision, "recall": recall, "f1": f1})
                for name, support, precision, recall, f1 in class_metrics
            },
        }

    def find_error_indices(self) -> Array:
        """Return the indices of the misclassified rows."""
        return np.flatnonzero(self.y_true != self.y_pred)

    def select_rows(self, row_indices: Array) -> ClassificationScores:
        """Return the scores of these rows, without the ranking metrics."""
        return ClassificationScores(self.classes, self.y_true[row_indices], self.y_pred[row_indices])

    @cached_property
    def support(self) -> Array:
        return np.bincount(self.y_true, minlength=len(self.classes))

    @cached_property
    def _predicted_counts(self) -> Array:
        return np.bincount(self.y_pred, minlength=len(self.classes))

    @cached_property
    def _true_positives(self) -> Array:
        return np.bincount(self.y_true[self.y_true == self.y_pred], minlength=len(self.classes))

    @property
    def precision(self) -> Array:
        return _divide_or_nan(self._true_positives, self._predicted_counts)

    @property
    def recall(self) -> Array:
        return _divide_or_nan(self._true_positives, self.support)

    @property
    def f1(self) -> Array:
        return _divide_or_nan(2 * self._true_positives, self.support + self._predicted_counts)

    @property
    def balanced_accuracy(self) -> float:
        return float(self.recall[self.support > 0].mean())

    @property
    def kappa(self) -> float:
        """Cohen's kappa."""
        chance_agreement = float((self.support / self.row_count) @ (self._predicted_counts / self.row_count))
        return (self.accuracy - chance_agreement) / (1 - chance_agreement) if chance_agreement < 1 else math.nan

    @cached_property
    def roc_auc(self) -> float:
        areas = [compute_roc_auc(probabilities, y_true == 1) for probabilities, y_true in self._ranking_sets]
        return _compute_mean_or_nan(areas)

    @property
    def rarest_class(self) -> int:
        return find_rarest_class(self.support)

    def compute_precision_recall_curve(self) -> PrecisionRecallCurve:
        """Return the curve of the rarer of two classes. It is empty without probabilities, or without rows of both."""
        if not self._ranking_sets:
            return PrecisionRecallCurve(*np.empty((3, 0)))
        probabilities, y_true = map(np.concatenate, zip(*self._ranking_sets))
        return self._compute_curve(probabilities, y_true)

    @property
    def average_precision(self) -> float:
        """The mean of the precision at which each row of the rarer class is retrieved."""
        curves = [self._compute_curve(probabilities, y_true) for probabilities, y_true in self._ranking_sets]
        return _compute_mean_or_nan([curve.average_precision for curve in curves])

    @property
    def brier_score(self) -> float:
        """The mean squared difference between a class's probability and its indicator."""
        if self.positive_probabilities is None:
            return math.nan
        return float(np.mean((self.positive_probabilities - self.y_true) ** 2))

    @property
    def _ranking_sets(self) -> list[tuple[Array, Array]]:
        """`(positive_probabilities, y_true)` of each fold that has probabilities and rows of both classes."""
        folds = (self,) if self.ranking_folds is None else self.ranking_folds
        return [
            (fold.positive_probabilities, fold.y_true)
            for fold in folds
            if fold.positive_probabilities is not None and fold.support.all()
        ]

    def _compute_curve(self, positive_probabilities: Array, y_true: Array) -> PrecisionRecallCurve:
        probabilities = positive_probabilities if self.rarest_class else 1 - positive_probabilities
        return PrecisionRecallCurve.from_probabilities(probabilities, y_true == self.rarest_class)

    @cached_property
    def confusion_entries(self) -> tuple[Array, Array, Array]:
        """The nonzero entries of the confusion matrix, as `(true_codes, predicted_codes, row_counts)`."""
        flat_indices = np.sort(self.y_true.astype(np.int64) * len(self.classes) + self.y_pred)
        starts, row_counts = find_runs(flat_indices)
        true_codes, predicted_codes = np.divmod(flat_indices[starts], len(self.classes))
        return true_codes, predicted_codes, row_counts

    @property
    def confusion_matrix(self) -> Array:
        """Row counts, indexed by true class and then by predicted class."""
        true_codes, predicted_codes, row_counts = self.confusion_entries
        matrix = np.zeros((len(self.classes), len(self.classes)), np.int64)
        matrix[true_codes, predicted_codes] = row_counts
        return matrix


@dataclass(frozen=True)
class RegressionScores:
    metric_name: ClassVar[str] = "RMSE"
    classes: ClassVar[tuple[str, ...]] = ()

    y_true: Array  # shape (row_count,)
    y_pred: Array
    intervals: Array | None = None  # lower and upper bounds, shape (row_count, 2), if requested
    interval_y_true: Array | None = None  # the true values for `intervals`, if those were measured on other rows

    @property
    def row_count(self) -> int:
        return len(self.y_true)

    @property
    def interval_coverage(self) -> float:
        """The fraction of the true values that lie within their intervals."""
        assert self.intervals is not None
        y_true = self.y_true if self.interval_y_true is None else self.interval_y_true
        return float(((self.intervals[:, 0] <= y_true) & (y_true <= self.intervals[:, 1])).mean())

    @property
    def mean_interval_width(self) -> float:
        assert self.intervals is not None
        return float(np.diff(self.intervals).mean())

    @property
    def rmse(self) -> float:
        return _compute_root_mean_square(self.y_pred - self.y_true)

    @property
    def mae(self) -> float:
        return float(np.abs(self.y_pred - self.y_true).mean())

    @property
    def r2(self) -> float:
        return compute_r2(self.y_true, self.y_pred)

    @property
    def loss(self) -> float:
        return self.rmse

    @property
    def baseline_score(self) -> float:
        """The RMSE of always predicting the mean."""
        return _compute_root_mean_square(self.y_true - self.y_true.mean())

    @property
    def beats_baseline(self) -> bool:
        return self.rmse < self.baseline_score

    def get_score(self, score: str = "accuracy") -> float:
        """Return the RMSE, whatever `score` is."""
        return self.rmse

    def format_score(self, score: str = "accuracy") -> str:
        return self.format_error(self.rmse)

    @cached_property
    def label_precision(self) -> LabelPrecision:
        return LabelPrecision.from_labels(self.y_true)

    def format_error(self, error: float) -> str:
        return self.label_precision.format_error(error)

    def format_summary(self) -> dict[str, str]:
        summary = {}
        if self.intervals is not None:
            summary["coverage"] = format_percent(self.interval_coverage)
            summary["width"] = self.format_error(self.mean_interval_width)
        summary["R2"] = format_number(self.r2, 3)
        summary["MAE"] = self.format_error(self.mae)
        summary["RMSE"] = self.format_score()
        return summary

    def to_json(self, is_brief: bool = False) -> dict[str, Any]:
        metrics = {"rmse": self.rmse, "mae": self.mae, "r2": self.r2}
        if self.intervals is not None:
            metrics |= {"coverage": self.interval_coverage, "width": self.mean_interval_width}
        return {"rows": self.row_count} | _to_json_numbers(metrics)

    def find_error_indices(self) -> Array:
        """Return the indices of the LISTED_ERROR_COUNT largest errors, largest first."""
        return np.argsort(-np.abs(self.y_pred - self.y_true), kind="stable")[:LISTED_ERROR_COUNT]

    def select_rows(self, row_indices: Array) -> RegressionScores:
        """Return the scores of these rows. Intervals that were measured on other rows are dropped."""
        if self.intervals is None or self.interval_y_true is not None:
            return RegressionScores(self.y_true[row_indices], self.y_pred[row_indices])
        return RegressionScores(self.y_true[row_indices], self.y_pred[row_indices], self.intervals[row_indices])


Scores = ClassificationScores | RegressionScores


def compute_r2(y_true: Array, y_pred: Array, sample_weight: Array | None = None, force_finite: bool = False) -> float:
    """Return the coefficient of determination, or NaN for fewer than two rows.

    For a constant `y_true` it is NaN too, or with `force_finite`, as in scikit-learn, 1 if `y_pred` equals it and 0
    otherwise.
    """
    if len(y_true) < 2:
        return math.nan
    if sample_weight is not None:
        is_weighted = sample_weight > 0
        y_true = y_true[is_weighted]
        y_pred = y_pred[is_weighted]
        sample_weight = sample_weight[is_weighted]
    if not np.ptp(y_true):
        return float((y_pred == y_true).all()) if force_finite else math.nan
    offsets = y_true - y_true[0]  # A large common offset would lose the mean's precision.
    deviations = offsets - np.average(offsets, weights=sample_weight)
    rmse = _compute_root_mean_square(y_pred - y_true, sample_weight)
    std = _compute_root_mean_square(deviations, sample_weight)
    ratio = rmse / std if std else math.nan  # Subnormal deviations can round to 0.
    return 1 - ratio * ratio


def needs_probabilities(schema: Schema) -> bool:
    """Return True if the scores include ranking metrics, which need exactly two classes."""
    return len(schema.classes) == 2


def find_rarest_class(class_sizes: Array) -> int:
    """Return the code of the smallest non-empty class. A tie goes to the last, such as "yes" against "no"."""
    nonzero_sizes = np.where(class_sizes > 0, class_sizes, np.inf)
    return len(class_sizes) - 1 - int(nonzero_sizes[::-1].argmin())


def _to_json_numbers(metrics: dict[str, float]) -> dict[str, Any]:
    return {key: to_json_number(value) for key, value in metrics.items()}


def _compute_mean_or_nan(values: list[float]) -> float:
    return float(np.mean(values)) if values else math.nan


def _divide_or_nan(numerators: Array, denominators: Array) -> Array:
    return np.divide(numerators, denominators, out=np.full(len(numerators), np.nan), where=denominators > 0)


def _compute_root_mean_square(values: Array, weights: Array | None = None) -> float:
    """Return the RMS, computed relative to the largest magnitude, so that no square overflows or all underflow."""
    max_magnitude = float(np.abs(values).max())
    if not max_magnitude:
        return 0.0
    return max_magnitude * math.sqrt(np.average((values / max_magnitude) ** 2, weights=weights))
