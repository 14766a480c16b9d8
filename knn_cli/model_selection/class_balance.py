"""Select class balancing and the decision threshold, for the balanced and F1 scores."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knn_cli.model.history import TuningConfig
from knn_cli.model.metrics import ClassificationScores, find_rarest_class
from knn_cli.model.predictor import Model
from knn_cli.model.ranking_metrics import count_positives_by_threshold
from knn_cli.model.vote import Predictions, concatenate_predictions
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.settings import Settings
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext

LARGER_KS = (64, 90, 128)  # With a small k, a rare class is seldom among the neighbours at all.
MAX_VALIDATION_ROWS = 10_000
MAX_PROBABILITY_CELLS = 1 << 22
SCORE_NOISE = 0.05  # Scores within SCORE_NOISE / sqrt(rare_row_count) of each other are about equally good.


class ValidationSet(NamedTuple):
    """Labelled queries, and a model whose metric was not fitted to them."""

    model: Model
    queries: Dataset
    excluded_indices: Array | None = None  # each query's index among the model's rows, if it is one of them

    @property
    def voter_count(self) -> int:
        return len(self.model) if self.excluded_indices is None else self.model.min_voter_count


def get_max_validation_rows(model: Model) -> int:
    return min(MAX_VALIDATION_ROWS, MAX_PROBABILITY_CELLS // len(model.task.classes))


def get_comparison_config(model: Model, config: TuningConfig) -> TuningConfig:
    """Return the config under which metrics are compared. A balanced vote substitutes for a pending threshold."""
    if not config.is_balanced or config.fixed_settings.get("threshold"):
        return config
    balance = _should_tune_threshold(model, config) or config.fixed_settings.get("balance", True)
    return replace(config, fixed_settings=config.fixed_settings | {"balance": balance})


def select_vote_settings(
    model: Model, validation_sets: list[ValidationSet], config: TuningConfig, context: ExecutionContext
) -> Settings:
    """Return the model's settings with the `balance` and `threshold` that score best on `validation_sets`."""
    if model.settings.metric == "learned" and "k" not in config.fixed_settings:
        model = model.with_settings(replace(model.settings, k=_select_embedding_k(model, validation_sets, context)))
    if _should_tune_threshold(model, config):
        # A threshold has the effect of balancing, and leaves the probabilities calibrated.
        settings = replace(model.settings, balance=config.fixed_settings.get("balance", False))
        y_true, (predictions,) = _predict_validation_sets(validation_sets, settings, [settings.k], context)
        assert predictions.probabilities is not None
        rare_code = find_rarest_class(model.original_class_sizes)
        threshold = _select_threshold(predictions.probabilities[:, rare_code], y_true == rare_code, config.score)
        return replace(settings, threshold=None if threshold is None else (model.task.classes[rare_code], threshold))
    if "balance" in config.fixed_settings:
        return model.settings

    def score_settings(settings: Settings) -> float:
        y_true, (predictions,) = _predict_validation_sets(validation_sets, settings, [settings.k], context)
        return ClassificationScores(model.task.classes, y_true, predictions.values).get_score(config.score)

    candidates = [replace(model.settings, balance=balance) for balance in (True, False)]
    return max(candidates, key=score_settings)


def _should_tune_threshold(model: Model, config: TuningConfig) -> bool:
    return "threshold" not in config.fixed_settings and (config.score == "f1" or len(model.task.classes) == 2)


def _select_embedding_k(model: Model, validation_sets: list[ValidationSet], context: ExecutionContext) -> int:
    """Return the multiple of a learned embedding's default k that has the lowest class-balanced loss."""
    multiples = [model.settings.k * factor for factor in (1, 2, 4)]
    voter_count = min(validation_set.voter_count for validation_set in validation_sets)
    ks = [k for k in multiples if k <= voter_count // 3]
    if len(ks) < 2:
        return model.settings.k
    y_true, predictions_by_k = _predict_validation_sets(validation_sets, model.settings, ks, context)
    sample_weights = 1 / np.bincount(y_true)[y_true]
    total_losses = []
    for predictions in predictions_by_k:
        _, losses = model.task.compute_score_and_loss(predictions, y_true, 1)
        total_losses.append(losses @ sample_weights)
    return ks[int(np.argmin(total_losses))]


def _predict_validation_sets(
    validation_sets: list[ValidationSet], settings: Settings, ks: list[int], context: ExecutionContext
) -> tuple[Array, list[Predictions]]:
    """Return all the queries' targets and, for each k, their predictions under `settings`."""
    predictions_by_set = [
        model.with_settings(settings).predict_for_each_k(
            queries, ks, context, excluded_indices, with_probabilities=True
        )
        for model, queries, excluded_indices in validation_sets
    ]
    y_true = np.concatenate([validation_set.queries.target for validation_set in validation_sets])
    return y_true, [concatenate_predictions(chunks) for chunks in zip(*predictions_by_set)]


def _select_threshold(probabilities: Array, is_rare: Array, score_name: str) -> float | None:
    """Return the weighted median of the near-optimal thresholds, since the optimum itself is partly noise.

    The result has three significant digits. It is None if no threshold can separate the rows.
    """
    if is_rare.all() or not is_rare.any() or not probabilities.any():
        return None
    levels, true_positives, predicted_positives = count_positives_by_threshold(probabilities, is_rare)
    rare_count = true_positives[0]
    other_count = predicted_positives[0] - rare_count
    if score_name == "f1":
        scores = 2 * true_positives / (rare_count + predicted_positives)
    else:
        false_positive_rates = (predicted_positives - true_positives) / other_count
        scores = (true_positives / rare_count + 1 - false_positive_rates) / 2
    # The midpoint to the next lower level has a margin on both sides. A threshold of 0 would ignore the vote.
    midpoints = (levels + np.append(0, levels[:-1])) / 2
    thresholds = midpoints[levels > 0]
    scores = scores[levels > 0]
    if not len(scores):
        return None
    log_weights = np.maximum((scores - scores.max()) * np.sqrt(rare_count) / SCORE_NOISE, -50)
    cumulative_weights = np.cumsum(np.exp(log_weights))
    median_index = np.searchsorted(cumulative_weights, cumulative_weights[-1] / 2)
    return float(f"{thresholds[median_index]:.3g}")
