"""Score a model by leave-one-out, cross-validation, a holdout, a temporal split or a test file, without leakage."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from knn_cli.errors import DataError, UsageError, format_count
from knn_cli.messages import Command, Option
from knn_cli.model.metrics import RegressionScores, Scores, needs_probabilities
from knn_cli.model.predictor import Model, Predictor
from knn_cli.model.vote import Predictions, concatenate_predictions
from knn_cli.model_selection import refit, splits, temporal_splits, tied_auc
from knn_cli.model_selection.distinct_rows import find_distinct_rows, score_distinct_rows
from knn_cli.model_selection.duplicate_rows import group_copies, mark_duplicates, merge_duplicate_groups
from knn_cli.model_selection.leakage import RowMatches, count_rows_before_condensing, match_training_rows
from knn_cli.preprocessing.dataset import Dataset, concatenate_datasets
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array, is_member
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.model_selection.conformal import ConformalIntervals, check_interval_model, count_required_rows
lazy from knn_cli.model_selection.tune import make_outer_splits, should_use_folds

COVERAGE_HOLDOUT_FRACTION = 0.2
# A test file whose new rows are fewer than both limits is an edited copy of the training data.
MIN_NEW_ROW_COUNT = 20
MIN_NEW_ROW_FRACTION = 0.05
MAX_DROPPED_ROW_FRACTION = 0.01  # Test rows that condensing dropped cannot be recognized. They add this bias at most.


@dataclass(frozen=True)
class EvaluationRequest:
    """The options that all evaluation methods share."""

    source: str  # name of the model's file
    requested_ks: list[int]  # if empty, the model's k is used
    overrides: dict[str, Any]  # the other settings that the user passed
    seed: int
    lists_rows: bool  # True if the report lists individual test rows
    context: ExecutionContext
    coverage: float | None = None  # nominal coverage, if prediction intervals are evaluated
    exports_predictions: bool = False  # True if every test row needs its class probabilities, or its interval

    def get_ks(self, model: Predictor) -> list[int]:
        return self.requested_ks or [model.settings.k]

    def needs_probabilities(self, schema: Schema) -> bool:
        return self.exports_predictions or needs_probabilities(schema)


@dataclass(frozen=True)
class TemporalHoldout:
    """The score of the latest fifth of the rows against the earlier ones, by the automatic date column."""

    column_name: str
    scores_by_k: dict[int, Scores]  # lacks any k that exceeds the number of earlier rows


@dataclass(frozen=True)
class Evaluation:
    method: str  # "leave-one-out", "folds", "holdout", "temporal", "test" or, if it is not temporal, "saved"
    model: Predictor
    test_dataset: Dataset  # empty for a saved score
    scores_by_k: dict[int, Scores]
    is_duplicate: Array  # per test row: True if a row that could vote for it has the same features
    fold_count: int | None = None
    fit_steps: tuple[str, ...] = ()  # the steps from which the test rows were excluded
    auc_notes: dict[int, str] = field(default_factory=dict)  # by k, where the AUC is not that of these predictions
    distinct_scores: dict[int, Scores] = field(default_factory=dict)  # by k; set if every test row has duplicates
    excludes_training_rows: bool = False  # True if the test file had training rows, which are not in `test_dataset`
    predictions_by_k: dict[int, Predictions] = field(default_factory=dict)  # aligned with `test_dataset`
    is_saved: bool = False  # True if condensing recorded the score, so that there are no test rows or predictions
    temporal_holdout: TemporalHoldout | None = None

    @property
    def duplicate_count(self) -> int:
        return int(self.is_duplicate.sum())

    def score_without_duplicates(self, k: int) -> Scores | None:
        """Score the test rows that have no duplicate or, if all have one, each distinct row without its copies."""
        if 0 < self.duplicate_count < len(self.is_duplicate):
            return self.scores_by_k[k].select_rows(~self.is_duplicate)
        return self.distinct_scores.get(k)


def evaluate_training_rows(model: Predictor, request: EvaluationRequest) -> Evaluation:
    """Score the training rows by a saved score, a temporal split, refitting for fit steps, or else leave-one-out."""
    if _needs_refitting(model):
        model = _require_local_model(model)
        if saved_evaluation := _get_saved_evaluation(model, request):
            return saved_evaluation
        _check_splittable(model, request)
        return _add_temporal_holdout(_evaluate_by_refitting(model, model, len(model), request), request)
    dataset = model.get_all_rows()
    is_duplicate = mark_duplicates(model.compute_row_hashes(), dataset.groups)
    evaluation = _evaluate_leave_one_out(model, model.schema, dataset, np.arange(len(dataset)), is_duplicate, request)
    return _add_temporal_holdout(evaluation, request)


def _needs_refitting(model: Predictor) -> bool:
    """Return True if leave-one-out is biased: later rows would vote, or fit steps used the training labels."""
    return model.schema.is_temporal or (isinstance(model, Model) and bool(model.fit_steps))


def _require_local_model(model: Predictor) -> Model:
    if not isinstance(model, Model):
        raise UsageError(t"A temporal split does not work with {Option('cluster')}. Run it on one machine.")
    return model


def evaluate_by_split(
    model: Model, fold_count: int | None, holdout_fraction: float, seed: int | None, request: EvaluationRequest
) -> Evaluation:
    """Cross-validate in `fold_count` folds or, if that is None, score a holdout of `holdout_fraction` of the rows."""
    _check_splittable(model, request)
    if not model.schema.is_temporal:
        evaluation = _evaluate_by_stratified_split(model, fold_count, holdout_fraction, seed, request)
        return _add_temporal_holdout(evaluation, request)
    if fold_count:
        test_splits = temporal_splits.make_expanding_windows(model.dataset, fold_count)
    else:
        test_splits = [temporal_splits.make_temporal_holdout(model.dataset, holdout_fraction)]
    return _evaluate_temporal_splits(model, test_splits, request)


def _evaluate_temporal_splits(model: Model, test_splits: list[splits.Split], request: EvaluationRequest) -> Evaluation:
    temporal_splits.warn_about_excluded_rows(model.dataset, test_splits, request.context)
    return replace(_cross_validate(model, test_splits, request), method="temporal")


def _add_temporal_holdout(evaluation: Evaluation, request: EvaluationRequest) -> Evaluation:
    """Add the score of the latest fifth, if the model has an automatic date column and its rows can be split by it."""
    model = evaluation.model
    schema = model.schema
    if schema.time_column is None or schema.is_temporal or not isinstance(model, Model):
        return evaluation
    context = request.context
    try:
        is_training, is_tested = temporal_splits.make_temporal_holdout(model.dataset)
        split_model = refit.repeat_fit_steps(model, model.dataset.take(is_training), request.overrides, context)
        # Without a requested k, a repeated tuning selects its own, whose score is reported under the model's k.
        k_pairs = zip(evaluation.scores_by_k, request.get_ks(split_model))
        ks_by_reported_k = {reported_k: k for reported_k, k in k_pairs if k <= len(split_model)}
        if not ks_by_reported_k:
            return evaluation
        queries = model.dataset.take(is_tested)
        predictions_by_k = split_model.predict_for_each_k(
            queries, list(ks_by_reported_k.values()), context, with_probabilities=needs_probabilities(schema)
        )
    except DataError:  # There are too few times or earlier rows. The user did not request this score.
        return evaluation
    scores_by_k = _score_each_k(model, schema, queries, list(ks_by_reported_k), predictions_by_k)
    return replace(evaluation, temporal_holdout=TemporalHoldout(schema.column_names[schema.time_column], scores_by_k))


def _evaluate_by_stratified_split(
    model: Model, fold_count: int | None, holdout_fraction: float, seed: int | None, request: EvaluationRequest
) -> Evaluation:
    def split_and_evaluate(dataset: Dataset, split_request: EvaluationRequest) -> Evaluation:
        if fold_count:
            test_masks = splits.make_fold_masks(dataset, model.task, fold_count, seed)
        else:
            test_masks = [splits.make_holdout_mask(dataset, model.task, holdout_fraction, seed)]
        return _cross_validate(model, [splits.Split(~mask, mask) for mask in test_masks], split_request)

    evaluation = split_and_evaluate(model.dataset, request)
    if not evaluation.is_duplicate.all():
        return evaluation
    grouped_dataset = replace(model.dataset, groups=merge_duplicate_groups(model.dataset))
    try:
        grouped_evaluation = split_and_evaluate(grouped_dataset, replace(request, coverage=None))
    except DataError:  # There are too few distinct rows for this split or this k.
        return evaluation
    distinct_indices = find_distinct_rows(grouped_evaluation.test_dataset)
    distinct_scores = {k: scores.select_rows(distinct_indices) for k, scores in grouped_evaluation.scores_by_k.items()}
    return replace(evaluation, distinct_scores=distinct_scores)


def evaluate_test_file(
    model: Predictor, schema: Schema, dataset: Dataset, source: str, request: EvaluationRequest
) -> Evaluation:
    """Score a file's rows, which may include training rows. `schema` is the model's, with the file's classes."""
    matches = match_training_rows(model, schema, dataset)
    training_indices = matches.training_indices
    overlap_count = int((training_indices >= 0).sum())
    if not overlap_count:
        return _evaluate_new_rows(model, schema, dataset, matches.is_equal, request)
    if _needs_refitting(model):
        return _evaluate_overlap_by_refitting(_require_local_model(model), schema, dataset, matches, source, request)
    if overlap_count == len(dataset):
        request.context.warn(f"{source} is the model's own data, so each row is left out of its own vote.")
    else:
        count_text = format_count(overlap_count, "row")
        request.context.warn(
            f"{source} has {count_text} of the model's own data, and each is left out of its own vote."
        )
    has_copy = mark_duplicates(model.compute_row_hashes(), model.get_all_rows().groups)
    is_duplicate = np.where(training_indices >= 0, has_copy[training_indices], matches.is_equal)
    excluded_indices = _extend_matches_to_groups(training_indices, dataset)
    return _evaluate_leave_one_out(model, schema, dataset, excluded_indices, is_duplicate, request)


def _evaluate_new_rows(
    model: Predictor, schema: Schema, dataset: Dataset, is_duplicate: Array, request: EvaluationRequest
) -> Evaluation:
    ks = request.get_ks(model)
    model = model.with_fitted_embedding(request.context)
    with_probabilities = request.needs_probabilities(schema)
    predictions_by_k = model.predict_for_each_k(dataset, ks, request.context, with_probabilities=with_probabilities)
    predictions_by_k = _add_intervals(predictions_by_k, model, dataset, request)
    scores_by_k = _score_each_k(model, schema, dataset, ks, predictions_by_k)
    evaluation = Evaluation("test", model, dataset, scores_by_k, is_duplicate)
    evaluation = replace(evaluation, predictions_by_k=dict(zip(ks, predictions_by_k)))
    return evaluation if model.fit_steps else _add_distinct_scores(evaluation, schema, request)


def _score_each_k(
    model: Predictor, schema: Schema, dataset: Dataset, ks: list[int], predictions_by_k: list[Predictions]
) -> dict[int, Scores]:
    if not needs_probabilities(schema):  # Exported probabilities must not change the scores.
        predictions_by_k = [replace(predictions, probabilities=None) for predictions in predictions_by_k]
    return {
        k: model.task.score_predictions(dataset.target, predictions, schema)
        for k, predictions in zip(ks, predictions_by_k)
    }


def _evaluate_overlap_by_refitting(
    model: Model, schema: Schema, dataset: Dataset, matches: RowMatches, source: str, request: EvaluationRequest
) -> Evaluation:
    """Score only the file's new rows or, if they are too few, refit the model without each test row."""
    overlap_count = int((matches.training_indices >= 0).sum())
    is_new = _extend_matches_to_groups(matches.training_indices, dataset) < 0
    estimated_dropped_count = overlap_count * (count_rows_before_condensing(model) / len(model) - 1)
    if not _has_enough_new_rows(is_new) or estimated_dropped_count > MAX_DROPPED_ROW_FRACTION * is_new.sum():
        if model.schema.is_temporal:
            method_text = "its latest rows are tested by a model that was fitted on earlier ones"
        else:
            method_text = "each row is tested by a model that was fitted without it"
        request.context.warn(f"{source} holds the model's own data, so {method_text}.")
        return _evaluate_training_file(model, schema, dataset, matches.training_indices, request)
    request.context.warn(
        f"{source} has {format_count(overlap_count, 'row')} of the model's own data, to which the model was fitted. "
        f"The score uses the {format_count(int(is_new.sum()), 'new row')} only."
    )
    evaluation = _evaluate_new_rows(model, schema, dataset.take(is_new), matches.is_equal[is_new], request)
    return replace(evaluation, excludes_training_rows=True)


def _has_enough_new_rows(is_new: Array) -> bool:
    return bool(is_new.sum() >= MIN_NEW_ROW_COUNT or is_new.mean() >= MIN_NEW_ROW_FRACTION)


def _extend_matches_to_groups(training_indices: Array, dataset: Dataset) -> Array:
    """Return `training_indices` with each new row of a known group matched to a row of it, to exclude that group."""
    if dataset.groups is None:
        return training_indices
    index_by_group = np.full(dataset.groups.max() + 1, -1)
    np.maximum.at(index_by_group, dataset.groups, training_indices)
    return np.where(training_indices < 0, index_by_group[dataset.groups], training_indices)


def _evaluate_leave_one_out(
    model: Predictor,
    schema: Schema,
    dataset: Dataset,
    excluded_indices: Array,
    is_duplicate: Array,
    request: EvaluationRequest,
) -> Evaluation:
    """Score each row without the training row at its entry of `excluded_indices`, which is -1 for a new row."""
    context = request.context
    ks = request.get_ks(model)
    is_new = excluded_indices < 0
    with_probabilities = request.needs_probabilities(schema)
    predictions_by_k = model.predict_for_each_k(dataset, ks, context, excluded_indices, with_probabilities)
    scores_by_k = _score_each_k(model, schema, dataset, ks, predictions_by_k)
    if request.coverage is not None:
        scores_by_k = _add_holdout_coverage(scores_by_k, model, dataset, is_new, request)
    if request.exports_predictions:
        predictions_by_k = _add_intervals(predictions_by_k, model, dataset, request, excluded_indices)
    evaluation = Evaluation("test", model, dataset, scores_by_k, is_duplicate)
    evaluation = replace(evaluation, predictions_by_k=dict(zip(ks, predictions_by_k)))
    if 2 * (~is_new).sum() > min(len(dataset), len(model)):
        scores_by_k, auc_notes = tied_auc.correct_tie_bias(model, scores_by_k, request.seed, context)
        evaluation = replace(evaluation, method="leave-one-out", scores_by_k=scores_by_k, auc_notes=auc_notes)
    return _add_distinct_scores(evaluation, schema, request)


def _add_distinct_scores(evaluation: Evaluation, schema: Schema, request: EvaluationRequest) -> Evaluation:
    if not evaluation.is_duplicate.all():
        return evaluation
    ks = list(evaluation.scores_by_k)
    distinct_scores = score_distinct_rows(evaluation.model, schema, evaluation.test_dataset, ks, request.context)
    return replace(evaluation, distinct_scores=distinct_scores)


def _add_holdout_coverage(
    scores_by_k: dict[int, Scores], model: Predictor, dataset: Dataset, is_new: Array, request: EvaluationRequest
) -> dict[int, Scores]:
    """Add intervals for rows that did not calibrate them: the new rows, or else a holdout of the training rows."""
    assert request.coverage is not None
    model = check_interval_model(model)
    if _has_enough_new_rows(is_new):
        holdout = dataset.take(is_new)
    else:
        # A small table holds out only the rows that calibration does not need.
        fraction = min(COVERAGE_HOLDOUT_FRACTION, 1 - count_required_rows(request.coverage) / len(model))
        is_held_out = splits.make_holdout_mask(group_copies(model.dataset), model.task, fraction, request.seed)
        holdout = model.dataset.take(is_held_out)
        model = model.refit_on(model.dataset.take(~is_held_out))
    intervals = ConformalIntervals(model, request.coverage, list(scores_by_k), request.context)
    bounds_by_k = intervals.predict_bounds(holdout, request.context)
    return {
        k: RegressionScores(scores.y_true, scores.y_pred, bounds, holdout.target)
        for (k, scores), bounds in zip(scores_by_k.items(), bounds_by_k)
    }


def _evaluate_training_file(
    model: Model, schema: Schema, dataset: Dataset, training_indices: Array, request: EvaluationRequest
) -> Evaluation:
    """Score a file of mostly training rows, for a model with fit steps or a time column."""
    _check_repeatable(model, request)
    if not model.history.is_condensed:
        combined_model = _combine_with_training_rows(model, schema, dataset, training_indices)
        return _evaluate_by_refitting(model, combined_model, len(dataset), request)
    is_missing_groups = model.dataset.groups is not None and dataset.groups is None
    is_missing_times = model.schema.is_temporal and (dataset.times is None or np.isnan(dataset.times).all())
    is_small_subset = 2 * len(dataset) < count_rows_before_condensing(model)  # Its folds would score a smaller model.
    if is_missing_groups or is_missing_times or is_small_subset:
        saved_evaluation = _get_saved_evaluation(model, request)
        if saved_evaluation:
            return saved_evaluation
    if is_missing_groups:
        raise DataError(
            f"{request.source} was fitted on grouped rows. For an unbiased score, use data with the groups."
        )
    if is_missing_times:
        raise DataError(t"{request.source} was fitted with {Option('time')}. Use data with that column.")
    return _evaluate_by_refitting(model, replace(model, schema=schema, dataset=dataset), len(dataset), request)


def _combine_with_training_rows(model: Model, schema: Schema, dataset: Dataset, training_indices: Array) -> Model:
    """Return the model with the rows of `dataset`, followed by the training rows that `dataset` lacks."""
    unmatched = model.dataset.take(~is_member(np.arange(len(model)), training_indices))
    unmatched = replace(unmatched, target=model.task.recode_targets(unmatched.target, schema))
    if model.dataset.times is not None:  # The file may lack an ignored time column.
        times = np.where(training_indices >= 0, model.dataset.times[training_indices], np.nan)
        if dataset.times is not None:
            times = np.where(np.isnan(dataset.times), times, dataset.times)
        dataset = replace(dataset, times=times)
    groups = None
    training_groups = model.dataset.groups
    if training_groups is not None:
        training_indices = _extend_matches_to_groups(training_indices, dataset)
        file_groups = np.arange(len(dataset)) if dataset.groups is None else dataset.groups
        new_groups = int(training_groups.max()) + 1 + file_groups.astype(np.intp)
        groups = np.where(training_indices < 0, new_groups, training_groups[training_indices])
    return replace(model, schema=schema, dataset=concatenate_datasets([replace(dataset, groups=groups), unmatched]))


def _evaluate_by_refitting(
    model: Model, combined_model: Model, test_row_count: int, request: EvaluationRequest
) -> Evaluation:
    """Score the first `test_row_count` rows of `combined_model` on the splits that tuning uses.

    A large tuned model gets one holdout, since tuning it for every fold is too slow.
    """
    is_test_row = np.arange(len(combined_model)) < test_row_count
    if model.schema.is_temporal:
        split = temporal_splits.make_temporal_holdout(combined_model.dataset, is_testable=is_test_row)
        return replace(_evaluate_temporal_splits(combined_model, [split], request), model=model)
    use_folds = should_use_folds(test_row_count, model.schema) or not model.history.tuning
    outer_splits = make_outer_splits(combined_model.dataset, combined_model.task, use_folds, request.seed)
    test_splits = [
        splits.Split(is_training, is_tested & is_test_row)
        for is_training, is_tested in outer_splits
        if (is_tested & is_test_row).any()
    ]
    return replace(_cross_validate(combined_model, test_splits, request), model=model)


def _get_saved_evaluation(model: Model, request: EvaluationRequest) -> Evaluation | None:
    """Return the holdout score that condensing recorded, or None if it does not apply to this model and request."""
    record = model.history.condensing
    k, *other_ks = request.get_ks(model)
    if not record or not record.holdout_results.size or request.lists_rows or request.exports_predictions or other_ks:
        return None
    if record.settings.to_json() != model.settings.to_json() | {"k": k} or record.retained_row_count != len(model):
        return None
    results = record.holdout_results
    class_count = len(model.task.classes)
    if class_count and not 0 <= results.min() <= results.max() < class_count:
        return None
    scores = model.task.score_predictions(results[0], Predictions(results[1]), model.schema)
    empty_dataset = model.dataset.take(slice(0))
    is_duplicate = np.zeros(scores.row_count, bool)
    method = "temporal" if model.schema.is_temporal else "saved"
    return Evaluation(method, model, empty_dataset, {k: scores}, is_duplicate, fit_steps=model.fit_steps, is_saved=True)


def _check_splittable(model: Model, request: EvaluationRequest) -> None:
    """Raise DataError unless the model has all its training rows and its fit steps can be repeated."""
    _check_repeatable(model, request)
    if model.history.is_condensed:
        source = request.source
        raise DataError(
            t"{source} is condensed to its hardest rows. Test it with: {Command('evaluate')} DATA -m {source}"
        )


def _check_repeatable(model: Model, request: EvaluationRequest) -> None:
    if reason := refit.get_unrepeatable_reason(model):
        data_argument = "DATA" if model.history.is_condensed or model.history.tuning else request.source
        raise DataError(
            t"{request.source} {reason}, so a score on its training rows would be optimistic. For an unbiased score, "
            t"test new rows, or run: {Command('tune')} {data_argument}"
        )


def _cross_validate(model: Model, test_splits: list[splits.Split], request: EvaluationRequest) -> Evaluation:
    """Repeat the fit steps for each split, and score the test rows of all splits together, in file order."""
    context = request.context
    dataset = model.dataset
    hashes = dataset.compute_hashes()
    with_probabilities = request.needs_probabilities(model.schema)
    predictions_by_split = []
    is_duplicate = np.zeros(len(dataset), bool)
    with context.track_progress("Testing", len(test_splits)) as advance:
        for is_training, is_tested in test_splits:
            split_model = refit.repeat_fit_steps(
                model, dataset.take(is_training), request.overrides, context.without_progress()
            )
            queries = dataset.take(is_tested)
            ks = request.get_ks(split_model)
            predictions = split_model.predict_for_each_k(queries, ks, context, with_probabilities=with_probabilities)
            predictions = _add_intervals(predictions, replace(split_model, history=model.history), queries, request)
            predictions_by_split.append(predictions)
            is_duplicate[is_tested] = is_member(hashes[is_tested], hashes[is_training])
            advance(1)
    test_indices = np.concatenate([np.flatnonzero(split.is_tested) for split in test_splits])
    order = np.argsort(test_indices, kind="stable")
    test_indices = test_indices[order]
    test_dataset = dataset.take(test_indices)
    predictions_by_k = [concatenate_predictions(chunks, order) for chunks in zip(*predictions_by_split)]
    has_folds = len(test_splits) > 1
    return Evaluation(
        method="folds" if has_folds else "holdout",
        model=model,
        test_dataset=test_dataset,
        scores_by_k=_score_each_k(model, model.schema, test_dataset, request.get_ks(model), predictions_by_k),
        is_duplicate=is_duplicate[test_indices],
        fold_count=len(test_splits) if has_folds else None,
        fit_steps=model.fit_steps,
        predictions_by_k=dict(zip(request.get_ks(model), predictions_by_k)),
    )


def _add_intervals(
    predictions_by_k: list[Predictions],
    model: Predictor,
    queries: Dataset,
    request: EvaluationRequest,
    excluded_indices: Array | None = None,
) -> list[Predictions]:
    if request.coverage is None:
        return predictions_by_k
    intervals = ConformalIntervals(model, request.coverage, request.get_ks(model), request.context)
    bounds_by_k = intervals.predict_bounds(queries, request.context, excluded_indices)
    return [replace(predictions, intervals=bounds) for predictions, bounds in zip(predictions_by_k, bounds_by_k)]
