"""Correct the leave-one-out AUC, precision and recall where many rows tie.

Leaving a row out lowers its own class's probability among the rows that tie with it. It then ranks below every tied
row of the other class, although the model cannot distinguish them. Cross-validation has no such bias.
"""

import math
from dataclasses import replace

import numpy as np

from knn_cli.model.metrics import ClassificationScores, Scores
from knn_cli.model.predictor import Model, Predictor
from knn_cli.model_selection import splits
from knn_cli.model_selection.duplicate_rows import mark_duplicates
from knn_cli.utils.parallel import ExecutionContext

FOLD_COUNT = 5
MAX_TIED_FRACTION = 0.1  # The correction applies if ties affect a larger fraction of the test rows.
MAX_GATHERED_CELLS = 1 << 23  # limit on the cells that are fetched from a cluster's workers


def correct_tie_bias(
    model: Predictor, scores_by_k: dict[int, Scores], seed: int, context: ExecutionContext
) -> tuple[dict[int, Scores], dict[int, str]]:
    """Return the scores with cross-validated ranking metrics where many rows tie, and a note for each such k."""
    biased_scores = {
        k: scores
        for k, scores in scores_by_k.items()
        if isinstance(scores, ClassificationScores) and _has_many_ties(model, scores, k)
    }
    if not biased_scores:
        return scores_by_k, {}
    local_model = gather_local_model(model)
    if local_model is None:
        fold_scores_by_k = {}
        failure_reason = "these parts are too large"
    else:
        fold_scores_by_k = _score_folds(local_model, list(biased_scores), seed, context)
        failure_reason = "there are too few"
    corrected_scores = dict(scores_by_k)
    notes = {}
    for k, scores in biased_scores.items():
        fold_scores = fold_scores_by_k.get(k, ())
        corrected_scores[k] = replace(scores, ranking_folds=fold_scores)
        if fold_scores:
            notes[k] = f"the mean over {len(fold_scores)} folds, since many rows tie"
        else:
            notes[k] = f"not measured: many rows tie, and {failure_reason} for folds"
    return corrected_scores, notes


def gather_local_model(model: Predictor) -> Model | None:
    """Return `model` with its rows in this process, or None if a distributed model exceeds MAX_GATHERED_CELLS."""
    if isinstance(model, Model):
        return model
    if len(model) * len(model.schema.feature_index_by_dimension) > MAX_GATHERED_CELLS:
        return None
    return Model(model.take_rows(np.arange(len(model))), model.schema, model.preprocessor, model.settings)


def _has_many_ties(model: Predictor, scores: ClassificationScores, k: int) -> bool:
    """Return True if rows of both classes tied in more than MAX_TIED_FRACTION of the votes."""
    probabilities = scores.positive_probabilities
    if probabilities is None:
        return False
    class_sizes = model.task.class_sizes
    if class_sizes is not None:  # Undo the class balancing.
        positive_weights = probabilities * class_sizes[-1]
        probabilities = positive_weights / (positive_weights + (1 - probabilities) * class_sizes[0])
    if model.settings.weights == "uniform":  # Only ties produce fractional vote counts.
        vote_counts = probabilities * k
        is_tied = np.abs(vote_counts - vote_counts.round()) > 1e-9
    else:
        is_mixed = (probabilities > 1e-9) & (probabilities < 1 - 1e-9)
        is_tied = is_mixed & mark_duplicates(probabilities.round(12))
    return bool(np.mean(is_tied) > MAX_TIED_FRACTION)


def _score_folds(
    model: Model, ks: list[int], seed: int, context: ExecutionContext
) -> dict[int, tuple[ClassificationScores, ...]]:
    """Return the scores of the folds that have both classes, for each k with two or more such folds."""
    dataset = model.dataset
    test_masks = splits.make_fold_masks(dataset, model.task, min(FOLD_COUNT, splits.count_groups(dataset)), seed)
    min_training_count = min(int((~test_mask).sum()) for test_mask in test_masks)
    ks = [k for k in ks if k <= min_training_count]
    if not ks:
        return {}
    fold_scores_by_k: dict[int, list[ClassificationScores]] = {k: [] for k in ks}
    for test_mask in test_masks:
        queries = dataset.take(test_mask)
        fold_model = model.refit_on(dataset.take(~test_mask))
        predictions_by_k = fold_model.predict_for_each_k(queries, ks, context, with_probabilities=True)
        for k, predictions in zip(ks, predictions_by_k):
            scores = model.task.score_predictions(queries.target, predictions, model.schema)
            if isinstance(scores, ClassificationScores) and math.isfinite(scores.roc_auc):
                fold_scores_by_k[k].append(scores)
    return {k: tuple(fold_scores) for k, fold_scores in fold_scores_by_k.items() if len(fold_scores) > 1}
