"""Reduce a model to its prototypes, and measure the change in score on a holdout."""

from dataclasses import dataclass, replace

import numpy as np

from knn_cli.errors import DataError
from knn_cli.model.history import CondensingRecord
from knn_cli.model.metrics import Scores
from knn_cli.model.predictor import Model
from knn_cli.model_selection import refit, splits, temporal_splits
from knn_cli.model_selection.duplicate_rows import mark_duplicates, merge_duplicate_groups
from knn_cli.model_selection.leakage import count_rows_before_condensing
from knn_cli.model_selection.prototypes import select_prototypes
from knn_cli.preprocessing.shuffling import get_shuffled_indices
from knn_cli.utils.parallel import ExecutionContext

HOLDOUT_FRACTION = 0.2
MAX_HOLDOUT_ROWS = 20_000


@dataclass(frozen=True)
class CondensingResult:
    model: Model
    original_row_count: int
    scores_before: Scores | None  # holdout scores; None if no holdout was possible
    scores_after: Scores | None
    unscored_reason: str  # reported if the scores are None


def condense_model(model: Model, context: ExecutionContext) -> CondensingResult:
    """Return the condensed model, whose history records the step, with holdout scores from before and after."""
    skip_reason = "was condensed before" if model.history.is_condensed else refit.get_unrepeatable_reason(model)
    with context.track_progress("Condensing", None):
        scores_before, scores_after = (None, None) if skip_reason else _score_on_holdout(model, context)
        keep_mask = select_prototypes(model, context)

    target = model.dataset.target
    is_duplicate = mark_duplicates(model.dataset.compute_hashes(target))
    duplicate_fraction = float(is_duplicate[keep_mask].mean())
    if previous_record := model.history.condensing:
        duplicate_fraction = max(duplicate_fraction, previous_record.duplicate_fraction)
    if scores_after:
        holdout_results = np.array([scores_after.y_true, scores_after.y_pred], target.dtype)
    else:
        holdout_results = np.empty((2, 0))
    record = CondensingRecord(
        settings=model.settings,
        original_row_count=count_rows_before_condensing(model),
        retained_row_count=int(keep_mask.sum()),
        duplicate_fraction=duplicate_fraction,
        holdout_results=holdout_results,
    )
    history = replace(model.history, fingerprints=model.fingerprints, is_condensed=True, condensing=record)
    condensed_model = replace(model.select_rows(keep_mask), history=history)
    unit_noun = "rows or times" if model.schema.is_temporal else "rows"
    unscored_reason = f"too few {unit_noun} to hold any out"
    if skip_reason:
        unscored_reason = f"not measured, since the model {skip_reason}"
    return CondensingResult(condensed_model, len(model), scores_before, scores_after, unscored_reason)


def _score_on_holdout(model: Model, context: ExecutionContext) -> tuple[Scores, Scores] | tuple[None, None]:
    """Return the scores before and after condensing, on rows excluded from every fit step, or None for too few rows."""
    if len(model) < max(10, 2 * model.settings.k):
        return None, None
    split = _make_temporal_split(model, context) if model.schema.is_temporal else _make_stratified_split(model)
    if split is None:
        return None, None
    training_dataset = model.dataset.take(split.is_training)
    test_dataset = model.dataset.take(split.is_tested)
    if len(training_dataset) < model.settings.k:
        return None, None
    full_model = refit.repeat_fit_steps(model, training_dataset, {}, context)
    condensed_model = full_model.select_rows(select_prototypes(full_model, context))

    def score_model(fitted_model: Model) -> Scores:
        predictions = fitted_model.predict(test_dataset, context)
        return model.task.score_predictions(test_dataset.target, predictions, model.schema)

    return score_model(full_model), score_model(condensed_model)


def _make_stratified_split(model: Model) -> splits.Split | None:
    grouped = replace(model.dataset, groups=merge_duplicate_groups(model.dataset))
    if splits.count_groups(grouped) < splits.MIN_GROUP_COUNT:
        return None
    fraction = min(HOLDOUT_FRACTION, MAX_HOLDOUT_ROWS / len(grouped))
    return splits.make_holdout_split(grouped, model.task, fraction, seed=0)


def _make_temporal_split(model: Model, context: ExecutionContext) -> splits.Split | None:
    """Return a split that tests up to MAX_HOLDOUT_ROWS of the latest fifth, or None for too few times."""
    try:
        split = temporal_splits.make_temporal_holdout(model.dataset)
    except DataError:
        return None
    temporal_splits.warn_about_excluded_rows(model.dataset, [split], context)
    order = get_shuffled_indices(model.dataset, 0)
    is_sampled = np.zeros(len(model), bool)
    is_sampled[order[split.is_tested[order]][:MAX_HOLDOUT_ROWS]] = True
    return splits.Split(split.is_training, is_sampled)
