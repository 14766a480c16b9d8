"""Select the best settings, and estimate their score by nested cross-validation, a holdout or a test file."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from knn_cli.errors import DataError, UsageError
from knn_cli.messages import Command, Hint, Option
from knn_cli.model.attribution import compute_importances
from knn_cli.model.history import SCORE_NAMES, TuningConfig, TuningRecord
from knn_cli.model.metrics import Scores, needs_probabilities
from knn_cli.model.predictor import Model
from knn_cli.model.task import Task
from knn_cli.model.vote import concatenate_predictions
from knn_cli.model_selection import splits, temporal_splits
from knn_cli.model_selection.duplicate_rows import merge_duplicate_groups
from knn_cli.model_selection.evaluate import EvaluationRequest, TemporalHoldout, evaluate_test_file
from knn_cli.model_selection.grid_search import MAX_SEARCH_ROWS, SearchResult, apply_search_result, fit_best_model
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.preprocessing.shuffling import get_shuffled_indices
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext

FOLD_COUNT = 5
MIN_ROWS_FOR_HOLDOUT = 1000
MAX_ROWS_FOR_FOLDS = 3000  # With more rows, one holdout is accurate enough.
MAX_CELLS_FOR_FOLDS = 500_000  # A wide table is too slow to tune six times.
MAX_HOLDOUT_ROWS = 10_000
SEARCHES_PER_TUNING = 8  # approximate lower bound on the neighbour searches of one grid search


@dataclass(frozen=True)
class TuningResult:
    model: Model  # fitted on all rows
    method: str  # "folds", "holdout", "temporal" or "test"
    scores: Scores  # on rows that the grid search did not see
    scores_by_k: dict[int, Scores]  # on the same rows, with each k instead of the selected one
    score_name: str
    fold_count: int | None  # None unless `method` is "folds"
    sample_size: int | None  # the rows that the grid search used, if it used a sample
    importances: Array  # shape (feature_count,)
    temporal_holdout: TemporalHoldout | None = None  # Its one score is keyed by the model's k.


def make_tuning_config(fixed_settings: dict[str, Any], score: str, feature_weights: bool, quick: bool) -> TuningConfig:
    """Return the config, or raise UsageError for an unknown `score`."""
    if score not in SCORE_NAMES:
        raise UsageError(f"score must be accuracy, balanced or f1, not {score!r}.")
    return TuningConfig(fixed_settings, score, feature_weights, quick)


def tune_model(
    model: Model, config: TuningConfig, seed: int, context: ExecutionContext, with_temporal_holdout: bool = False
) -> TuningResult:
    """Return the tuned model, whose history records the step, with unbiased scores.

    With `with_temporal_holdout`, a table with an automatic date column is tuned once more, without its latest fifth.
    """
    _check_tunable(model, config)
    if model.schema.is_temporal:
        return _tune_with_temporal_split(model, config, seed, context)
    result = _tune_with_random_splits(model, config, seed, context)
    time_column = model.schema.time_column
    if not with_temporal_holdout or time_column is None:
        return result
    scores = _score_temporal_holdout(model, config, seed, context)
    if scores is None:
        return result
    temporal_holdout = TemporalHoldout(model.schema.column_names[time_column], {result.model.settings.k: scores})
    return replace(result, temporal_holdout=temporal_holdout)


def tune_with_test_file(
    model: Model,
    config: TuningConfig,
    test_schema: Schema,
    test_dataset: Dataset,
    test_source: str,
    request: EvaluationRequest,
) -> TuningResult:
    """Tune once on all rows, and score the tuned model as `evaluate_test_file` does."""
    _check_tunable(model, config)
    context = request.context
    tuned_model, result = _tune_all_rows(model, config, request.seed, context)
    evaluation = evaluate_test_file(tuned_model, test_schema, test_dataset, test_source, request)
    scores_by_k = evaluation.scores_by_k
    if evaluation.method == "test":  # Otherwise the file has training rows, which were scored by refitting.
        queries = evaluation.test_dataset
        predictions_by_k = tuned_model.predict_for_each_k(queries, result.ks, context)
        scores_by_k = {
            k: model.task.score_predictions(queries.target, predictions, test_schema)
            for k, predictions in zip(result.ks, predictions_by_k)
        }
    return TuningResult(
        model=tuned_model,
        method=evaluation.method,
        scores=evaluation.scores_by_k[result.settings.k],
        scores_by_k=scores_by_k,
        score_name=config.score,
        fold_count=evaluation.fold_count,
        sample_size=_get_sample_size(len(model)),
        importances=compute_importances(tuned_model),
    )


def _tune_with_random_splits(model: Model, config: TuningConfig, seed: int, context: ExecutionContext) -> TuningResult:
    # Shuffling makes the samples and the result independent of the file's row order.
    order = get_shuffled_indices(model.dataset, seed)
    dataset = model.dataset.take(order)
    use_folds = should_use_folds(len(dataset), model.schema)
    outer_splits = make_outer_splits(dataset, model.task, use_folds, seed)
    min_training_count = min(int(split.is_training.sum()) for split in outer_splits)
    tuning_count = len(outer_splits) + 1 if use_folds else len(outer_splits)
    inner_context = context.without_progress() if use_folds else context  # The folds share one progress bar.
    inner_context = replace(inner_context, expected_search_count=SEARCHES_PER_TUNING * tuning_count)
    with_probabilities = needs_probabilities(model.schema)

    predictions_by_split = []
    with context.track_progress("Tuning", tuning_count if use_folds else None) as advance:
        if use_folds:
            _, result = fit_best_model(model.refit_on(dataset), config, inner_context)
            advance(1)
        for is_training, is_tested in outer_splits:
            split_model, split_result = fit_best_model(model.refit_on(dataset.take(is_training)), config, inner_context)
            if not use_folds:
                result = split_result
            ks = [k for k in result.ks if k <= min_training_count]
            queries = dataset.take(is_tested)
            predictions = split_model.predict_for_each_k(
                queries, [split_result.settings.k, *ks], inner_context, with_probabilities=with_probabilities
            )
            predictions_by_split.append(predictions)
            advance(1 if use_folds else 0)
    test_indices = np.concatenate([np.flatnonzero(split.is_tested) for split in outer_splits])
    y_true = dataset.target[test_indices]
    scores, *k_scores = (
        model.task.score_predictions(y_true, concatenate_predictions(chunks), model.schema)
        for chunks in zip(*predictions_by_split)
    )

    tuned_model = _make_tuned_model(model, config, result, order if use_folds else None, context)
    return TuningResult(
        model=tuned_model,
        method="folds" if use_folds else "holdout",
        scores=scores,
        scores_by_k=dict(zip(ks, k_scores)),
        score_name=config.score,
        fold_count=len(outer_splits) if use_folds else None,
        sample_size=_get_sample_size(min_training_count),
        importances=compute_importances(tuned_model),
    )


def _tune_with_temporal_split(model: Model, config: TuningConfig, seed: int, context: ExecutionContext) -> TuningResult:
    """Score a tuning of the earlier rows on the latest fifth. Then tune on all, as the latest rows matter most."""
    split = temporal_splits.make_temporal_holdout(model.dataset)
    temporal_splits.warn_about_excluded_rows(model.dataset, [split], context)
    split_model = _tune_training_rows(model, split, config, seed, context)
    tuned_model, result = _tune_all_rows(model, config, seed, context)
    ks = [k for k in result.ks if k <= len(split_model)]
    queries = model.dataset.take(split.is_tested)
    scores, *k_scores = _score_each_k(split_model, queries, [split_model.settings.k, *ks], context)
    return TuningResult(
        model=tuned_model,
        method="temporal",
        scores=scores,
        scores_by_k=dict(zip(ks, k_scores)),
        score_name=config.score,
        fold_count=None,
        sample_size=_get_sample_size(len(model)),
        importances=compute_importances(tuned_model),
    )


def _score_temporal_holdout(model: Model, config: TuningConfig, seed: int, context: ExecutionContext) -> Scores | None:
    """Return the latest fifth's scores under a tuning of the earlier rows, or None if those cannot be tuned."""
    try:
        split = temporal_splits.make_temporal_holdout(model.dataset)
        split_model = _tune_training_rows(model, split, config, seed, context)
        return _score_each_k(split_model, model.dataset.take(split.is_tested), [split_model.settings.k], context)[0]
    except DataError:  # There is only one time, or the earlier rows are too few.
        return None


def _tune_training_rows(
    model: Model, split: splits.Split, config: TuningConfig, seed: int, context: ExecutionContext
) -> Model:
    """Return a model that is tuned and fitted on the split's training rows. No other row affects even their shuffle."""
    return _tune_all_rows(model.refit_on(model.dataset.take(split.is_training)), config, seed, context)[0]


def _tune_all_rows(
    model: Model, config: TuningConfig, seed: int, context: ExecutionContext
) -> tuple[Model, SearchResult]:
    """Return the tuned model and its search result, from one grid search."""
    order = get_shuffled_indices(model.dataset, seed, model.schema.is_temporal)
    search_context = replace(context, expected_search_count=SEARCHES_PER_TUNING)
    with context.track_progress("Tuning", None):
        _, result = fit_best_model(model.refit_on(model.dataset.take(order)), config, search_context)
    is_sampled = len(model) > MAX_SEARCH_ROWS
    return _make_tuned_model(model, config, result, None if is_sampled else order, context), result


def _make_tuned_model(
    model: Model, config: TuningConfig, result: SearchResult, search_order: Array | None, context: ExecutionContext
) -> Model:
    """Return `model` with the search result and a tuning record.

    `search_order` is the permutation of the rows in the search, or None if it used only some of them. An embedding that
    was learned from only some rows is learned again.
    """
    record = TuningRecord(config, result.settings, is_grouped=model.dataset.groups is not None)
    history = replace(model.history, tuning=record, is_tuned_without_record=False)
    embedding = None
    if result.embedding and search_order is not None:
        embedding = result.embedding.select_rows(np.argsort(search_order))
    tuned_model = apply_search_result(model, replace(result, embedding=embedding))
    return replace(tuned_model, history=history).with_fitted_embedding(context)


def _score_each_k(model: Model, queries: Dataset, ks: list[int], context: ExecutionContext) -> list[Scores]:
    with_probabilities = needs_probabilities(model.schema)
    predictions_by_k = model.predict_for_each_k(queries, ks, context, with_probabilities=with_probabilities)
    return [model.task.score_predictions(queries.target, predictions, model.schema) for predictions in predictions_by_k]


def _get_sample_size(row_count: int) -> int | None:
    return MAX_SEARCH_ROWS if row_count > MAX_SEARCH_ROWS else None


def _check_tunable(model: Model, config: TuningConfig) -> None:
    if config.is_balanced and not model.task.classes:
        raise UsageError(f"The {config.score} score needs classes, and this model predicts a number.")
    if model.history.is_condensed:
        hint = Hint(t": {Command('tune')} DATA -o tuned.npz, then {Command('train')} tuned.npz {Option('condense')}")
        raise DataError(
            t"A condensed model holds only its hardest rows, so any score on them is biased. Tune on the full data, "
            t"and condense after that{hint}"
        )


def should_use_folds(row_count: int, schema: Schema) -> bool:
    """Return True to score a tuning by cross-validation, or False for one holdout."""
    if row_count < MIN_ROWS_FOR_HOLDOUT:
        return True
    cell_count = row_count * len(schema.feature_index_by_dimension)
    return row_count <= MAX_ROWS_FOR_FOLDS and cell_count <= MAX_CELLS_FOR_FOLDS


def make_outer_splits(dataset: Dataset, task: Task, use_folds: bool, seed: int) -> list[splits.Split]:
    """Return folds or one holdout. Equal rows stay on the same side, like the rows of a group."""
    dataset = replace(dataset, groups=merge_duplicate_groups(dataset))
    group_count = splits.count_groups(dataset)
    if group_count < splits.MIN_GROUP_COUNT:
        raise DataError(
            f"An unbiased score needs {splits.MIN_GROUP_COUNT} different rows, or groups, and there are {group_count}."
        )
    if use_folds:
        return splits.make_fold_splits(dataset, task, FOLD_COUNT, seed)
    fraction = min(1 / FOLD_COUNT, MAX_HOLDOUT_ROWS / len(dataset))
    return [splits.make_holdout_split(dataset, task, fraction, seed)]
