"""Select settings and feature weights on one dataset, by leave-one-group-out or temporal validation."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from knn_cli.errors import DataError
from knn_cli.model.densify import needs_dense
from knn_cli.model.history import TuningConfig
from knn_cli.model.predictor import Model
from knn_cli.model_selection import class_balance, splits
from knn_cli.model_selection.class_balance import ValidationSet
from knn_cli.model_selection.duplicate_rows import merge_duplicate_groups
from knn_cli.model_selection.nca import learn_feature_weights
from knn_cli.model_selection.temporal_splits import make_expanding_windows, make_temporal_holdout
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.search.distances import make_metric
from knn_cli.search.results import NeighbourBatch
from knn_cli.settings import ANGULAR_METRICS, Settings
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext

if TYPE_CHECKING:  # A dataclass field's annotation would trigger a lazy import.
    from knn_cli.preprocessing.metric_learning.embedding import LearnedEmbedding

K_GRID = (1, 2, 3, 4, 5, 7, 9, 12, 15, 20, 26, 34, 45)
# Of equally good candidates, the first wins.
METRIC_SCALE_GRID = (
    ("manhattan", "zscore"),
    ("manhattan", "minmax"),
    ("euclidean", "zscore"),
    ("euclidean", "minmax"),
    ("euclidean", "none"),
    ("cosine", "zscore"),
)
WEIGHTING_GRID = ("uniform", "distance")
MAX_VALIDATION_ROWS = 3000  # More rows rarely change the result, and cost time.
MAX_SEARCH_ROWS = 50_000
MIN_NCA_ROWS = 10
MAX_NCA_ROWS = 20_000
INNER_FOLD_COUNT = 3
# Of this many expanding windows, only the latest validate: the first ones have few training rows, and favour a small k.
TEMPORAL_WINDOW_COUNT = 4
VALIDATED_WINDOW_COUNT = 2
MIN_EMBEDDING_ROWS = 100  # Fewer rows cannot show that a learned embedding is better.
# An embedding is validated one member at a time. The whole ensemble's loss is lower by about this fraction.
ENSEMBLE_LOSS_REDUCTION = 0.05


@dataclass(frozen=True)
class SearchResult:
    settings: Settings
    feature_weights: Array  # shape (feature_count,)
    ks: list[int]  # the candidate values of k
    objective: float  # mean score minus mean loss; higher is better
    embedding: LearnedEmbedding | None = None


def fit_best_model(model: Model, config: TuningConfig, context: ExecutionContext) -> tuple[Model, SearchResult]:
    """Search on the model's first rows, which must be shuffled. Return the model with the best result, and that.

    A temporal model's embedding is not fitted yet.
    """
    config = replace(config, fixed_settings=config.fixed_settings | {"regress": model.settings.regress})
    comparison_config = class_balance.get_comparison_config(model, config)
    validator = _make_validator(model, comparison_config, context)
    if validator is None:
        result = _get_default_result(model, config)
        context.warn("The training rows of a split are all of one time or group, so it used untuned settings.")
        return apply_search_result(model, result), result
    result = _search_all_metrics(validator, comparison_config)
    if config.is_balanced:
        best_model = apply_search_result(validator.model, result)
        settings = class_balance.select_vote_settings(best_model, validator.make_vote_sets(result), config, context)
        result = replace(result, settings=settings, ks=sorted({*result.ks, settings.k}))
    return apply_search_result(model, result), result


def _make_validator(model: Model, config: TuningConfig, context: ExecutionContext) -> _GridValidator | None:
    """Return a validator of the first MAX_SEARCH_ROWS rows, or None for a temporal model whose rows cannot be split."""
    model = model.with_weights(np.ones(len(model.preprocessor.weights)))
    sample = model.dataset.take(slice(MAX_SEARCH_ROWS))
    if not model.schema.is_temporal:
        grouped_sample = replace(sample, groups=merge_duplicate_groups(model.dataset)[:MAX_SEARCH_ROWS])
        return _LeaveOneOutValidator(model.refit_on(grouped_sample), sample.groups, config, context)
    try:
        validation_splits = _make_temporal_splits(sample)
    except DataError:
        return None
    return _TemporalValidator(model.refit_on(sample), validation_splits, config, context)


def _make_temporal_splits(dataset: Dataset) -> list[splits.Split]:
    """Return the latest windows, or one holdout for many rows or few times. Raises DataError if no split exists."""
    if len(dataset) <= 2 * MAX_VALIDATION_ROWS:
        with suppress(DataError):
            return make_expanding_windows(dataset, TEMPORAL_WINDOW_COUNT)[-VALIDATED_WINDOW_COUNT:]
    return [make_temporal_holdout(dataset)]


def _get_default_result(model: Model, config: TuningConfig) -> SearchResult:
    """Return the default settings with the fixed ones, for rows on which nothing can be validated."""
    settings = Settings()
    settings = replace(settings, k=min(settings.k, len(model))).with_overrides(config.fixed_settings, len(model))
    return SearchResult(settings, np.ones(len(model.preprocessor.weights)), [settings.k], -np.inf)


def apply_search_result(model: Model, result: SearchResult) -> Model:
    return model.with_settings(result.settings).with_weights(result.feature_weights).with_embedding(result.embedding)


def _search_all_metrics(validator: _GridValidator, config: TuningConfig) -> SearchResult:
    if config.fixed_settings.get("metric") == "learned":
        return validator.validate_embedding()
    best_result = _search_standard_metrics(validator, config)
    is_metric_fixed = "metric" in config.fixed_settings or "scale" in config.fixed_settings
    allows_embedding = config.feature_weights and not config.quick and not is_metric_fixed
    if not allows_embedding or validator.training_row_count < MIN_EMBEDDING_ROWS:
        return best_result
    return _select_best_result([best_result, validator.validate_embedding()])


def _search_standard_metrics(validator: _GridValidator, config: TuningConfig) -> SearchResult:
    """Return the best result without an embedding, with or without feature weights."""
    candidates = _list_candidate_settings(validator, config)
    unweighted_results = [validator.validate_unweighted(settings) for settings in candidates]
    best_result = _select_best_result(unweighted_results)
    if not config.feature_weights or len(best_result.feature_weights) < 2:
        return best_result
    # In measurements, feature weights did at least as well with the Manhattan metric as with any other.
    manhattan_results = [result for result in unweighted_results if result.settings.metric == "manhattan"]
    base_result = _select_best_result(manhattan_results or unweighted_results)
    weighted_result = validator.validate_weighted(base_result.settings)
    return _select_best_result([best_result, weighted_result]) if weighted_result else best_result


def _select_best_result(results: list[SearchResult]) -> SearchResult:
    """Return the first result with the highest objective."""
    return max(results, key=lambda result: result.objective)


def _list_candidate_settings(validator: _GridValidator, config: TuningConfig) -> list[Settings]:
    """Return the grid's settings that are valid for the features of every split, without equivalent ones."""
    model = validator.model
    grid = [
        replace(Settings(metric=metric, scale=scale), **config.fixed_settings) for metric, scale in METRIC_SCALE_GRID
    ]
    settings_by_key: dict[object, Settings] = {}
    errors = []
    for settings in dict.fromkeys(grid):
        try:
            for training_model in validator.training_models:
                make_metric(training_model.preprocessor, settings)
            if not needs_dense(model.preprocessor, settings):
                settings_by_key.setdefault(_get_equivalence_key(model, settings), settings)
        except DataError as error:
            errors.append(error)
    if not settings_by_key:
        raise errors[0]
    return list(settings_by_key.values())


def _get_equivalence_key(model: Model, settings: Settings) -> object:
    """Return a key that is equal for settings with the same votes.

    That holds for scalings with proportional factors, as on categories or a single text.
    """
    if settings.metric in ANGULAR_METRICS or settings.weights == "exponential":
        return settings
    factors = model.preprocessor.compute_scale_factors(settings.effective_scale)
    return settings.metric, (factors / (factors.max() or 1)).astype(np.float32).tobytes()


class _GridValidator(ABC):
    """Score candidate settings on the same validation rows, for every k and vote weighting."""

    def __init__(self, model: Model, voter_count: int, config: TuningConfig, context: ExecutionContext) -> None:
        self.model = model
        self._voter_count = voter_count
        self._config = config
        self._context = context
        fixed_settings = config.fixed_settings
        if "k" in fixed_settings:
            self._ks = [fixed_settings["k"]]
        else:
            k_grid = (*K_GRID, *class_balance.LARGER_KS) if config.is_balanced else K_GRID
            self._ks = [k for k in k_grid if k <= voter_count] or [1]
        self._weightings = [fixed_settings["weights"]] if "weights" in fixed_settings else list(WEIGHTING_GRID)
        self._target_range = float(np.ptp(model.dataset.target)) or 1.0

    @property
    @abstractmethod
    def training_models(self) -> list[Model]:
        """The models whose rows vote on the validation rows."""

    @property
    def training_row_count(self) -> int:
        return min(map(len, self.training_models))

    @abstractmethod
    def validate_unweighted(self, settings: Settings) -> SearchResult: ...

    @abstractmethod
    def validate_weighted(self, settings: Settings) -> SearchResult | None:
        """Return the result with NCA feature weights, scored on rows that did not fit them. None for too few rows."""

    @abstractmethod
    def validate_embedding(self) -> SearchResult:
        """Return the result with a learned embedding, scored on rows that did not fit it."""

    @abstractmethod
    def make_vote_sets(self, result: SearchResult) -> list[ValidationSet]:
        """Return the sets on which to select class balancing and the threshold, under the result's metric."""

    def _compute_sample_weights(self, target: Array) -> Array:
        return 1 / np.bincount(target)[target] if self._config.is_balanced else np.ones(len(target))

    def _get_embedding_settings(self) -> Settings:
        return Settings().with_overrides(self._config.fixed_settings | {"metric": "learned"}, self._voter_count)

    def _list_embedding_ks(self, settings: Settings) -> list[int]:
        return sorted({settings.k, *(k for k in self._ks[::2] if k < settings.k)})

    def _score_rows(self, validation_set: ValidationSet, ks: list[int], weightings: list[str]) -> Array:
        """Return each query's score and smooth loss, shape (weighting_count, k_count, 2, query_count)."""
        model, queries, excluded_indices = validation_set
        tasks = [replace(model.task, settings=replace(model.settings, weights=weighting)) for weighting in weightings]
        row_results = np.zeros((len(weightings), len(ks), 2, len(queries)))

        def score_batch(batch: NeighbourBatch) -> None:
            y_true = queries.target[batch.query_indices]
            batch = batch.trim_entries(ks[-1])
            for weighting_index, task in enumerate(tasks):
                for k_index, predictions in enumerate(task.predict_for_each_k(batch, ks)):
                    scores, losses = task.compute_score_and_loss(predictions, y_true, self._target_range)
                    row_results[weighting_index, k_index, 0, batch.query_indices] = scores
                    row_results[weighting_index, k_index, 1, batch.query_indices] = losses

        model.search(queries, ks[-1], score_batch, self._context, excluded_indices)
        return row_results

    def _select_grid_point(self, settings: Settings, feature_weights: Array, grid_scores: Array) -> SearchResult:
        # Accuracy alone is coarse and noisy. The loss also reflects each vote's confidence.
        objectives = (grid_scores[..., 0] - grid_scores[..., 1]).round(12)
        weighting_index = int(objectives.max(axis=1).argmax())
        best_k_indices = np.flatnonzero(objectives[weighting_index] == objectives.max())
        k_index = best_k_indices[len(best_k_indices) // 2]  # Of equally good values, the median is the most robust.
        settings = replace(settings, k=self._ks[k_index], weights=self._weightings[weighting_index])
        return SearchResult(settings, feature_weights, self._ks, float(objectives[weighting_index, k_index]))


def _average_feature_weights(weights_by_split: list[Array]) -> Array:
    mean_weights = np.mean([weights / weights.mean() for weights in weights_by_split], axis=0)
    return (mean_weights / mean_weights.max()).round(4)


class _LeaveOneOutValidator(_GridValidator):
    """Predict each validation row from the other groups. Those must also join equal rows, unlike `user_groups`."""

    def __init__(
        self, model: Model, user_groups: Array | None, config: TuningConfig, context: ExecutionContext
    ) -> None:
        super().__init__(model, model.min_voter_count, config, context)
        self._user_groups = user_groups
        self._sample_weights = self._compute_sample_weights(model.dataset.target)
        if len(model) > 2 * MAX_VALIDATION_ROWS:
            fraction = MAX_VALIDATION_ROWS / len(model)
            self._splits = [splits.make_holdout_split(model.dataset, model.task, fraction, seed=1)]
        else:
            self._splits = splits.make_fold_splits(model.dataset, model.task, INNER_FOLD_COUNT, seed=1)
        self._validation_indices = np.flatnonzero(np.any([split.is_tested for split in self._splits], axis=0))

    @property
    def training_models(self) -> list[Model]:
        return [self.model]

    def validate_unweighted(self, settings: Settings) -> SearchResult:
        model = self.model.with_settings(settings)
        grid_scores = self._score_grid(model, self._validation_indices, self._ks, self._weightings)
        return self._select_grid_point(settings, self.model.preprocessor.weights, grid_scores)

    def validate_weighted(self, settings: Settings) -> SearchResult | None:
        model = self.model.with_settings(settings)
        weights_by_split = []
        scores_by_split = []
        for is_training, is_tested in self._splits:
            training_indices = np.flatnonzero(is_training)[:MAX_NCA_ROWS]
            if len(training_indices) < MIN_NCA_ROWS:
                return None
            training_model = replace(model, dataset=model.dataset.take(training_indices))
            weights = learn_feature_weights(training_model, self._sample_weights[training_indices], self._context)
            weights_by_split.append(weights)
            weighted_model = model.with_weights(weights)
            test_indices = np.flatnonzero(is_tested)
            scores_by_split.append(self._score_grid(weighted_model, test_indices, self._ks, self._weightings))
        feature_weights = _average_feature_weights(weights_by_split)
        return self._select_grid_point(settings, feature_weights, np.sum(scores_by_split, axis=0))

    def validate_embedding(self) -> SearchResult:
        """Each row is scored by the ensemble member that held it out."""
        settings = self._get_embedding_settings()
        model = self.model.with_settings(settings)
        # With the user's groups, the embedding is the one that `train` would learn.
        user_model = replace(model, dataset=replace(model.dataset, groups=self._user_groups))
        model = replace(model, preprocessor=user_model.with_fitted_embedding(self._context).preprocessor)
        scores_by_member = [
            self._score_grid(view, row_indices, [settings.k], [settings.weights])
            for view, row_indices in model.split_by_holdout_member(self._validation_indices)
        ]
        score, loss = np.sum(scores_by_member, axis=0).flat
        objective = float(score - loss * (1 - ENSEMBLE_LOSS_REDUCTION))
        ks = self._list_embedding_ks(settings)
        return SearchResult(settings, model.preprocessor.weights, ks, objective, model.embedding)

    def make_vote_sets(self, result: SearchResult) -> list[ValidationSet]:
        model = apply_search_result(self.model, result)
        row_count = min(len(model), class_balance.get_max_validation_rows(model))
        views = model.split_by_holdout_member(np.arange(row_count))
        return [ValidationSet(view, model.dataset.take(row_indices), row_indices) for view, row_indices in views]

    def _score_grid(self, model: Model, row_indices: Array, ks: list[int], weightings: list[str]) -> Array:
        """Return these rows' contribution to the mean score and smooth loss, shape (weighting_count, k_count, 2)."""
        validation_set = ValidationSet(model, model.dataset.take(row_indices), row_indices)
        total_weight = self._sample_weights[self._validation_indices].sum()
        return self._score_rows(validation_set, ks, weightings) @ self._sample_weights[row_indices] / total_weight


class _TemporalValidator(_GridValidator):
    """Predict each window's rows by a model whose scaling, feature weights and embedding saw only earlier rows."""

    def __init__(
        self, model: Model, validation_splits: list[splits.Split], config: TuningConfig, context: ExecutionContext
    ) -> None:
        dataset = model.dataset
        self._window_models = [model.refit_on(dataset.take(split.is_training)) for split in validation_splits]
        self._window_queries = [dataset.take(split.is_tested) for split in validation_splits]
        self._learned_models: list[Model] = []  # set by `validate_embedding`
        super().__init__(model, min(map(len, self._window_models)), config, context)

    @property
    def training_models(self) -> list[Model]:
        return self._window_models

    def validate_unweighted(self, settings: Settings) -> SearchResult:
        models = [model.with_settings(settings) for model in self._window_models]
        grid_scores = self._score_grid(models, self._ks, self._weightings)
        return self._select_grid_point(settings, self.model.preprocessor.weights, grid_scores)

    def validate_weighted(self, settings: Settings) -> SearchResult | None:
        if self.training_row_count < MIN_NCA_ROWS:
            return None
        models = []
        for model in self._window_models:
            sample = model.dataset.take(slice(MAX_NCA_ROWS))
            sample_model = replace(model.with_settings(settings), dataset=sample)
            weights = learn_feature_weights(sample_model, self._compute_sample_weights(sample.target), self._context)
            models.append(model.with_settings(settings).with_weights(weights))
        feature_weights = _average_feature_weights([model.preprocessor.weights for model in models])
        return self._select_grid_point(settings, feature_weights, self._score_grid(models, self._ks, self._weightings))

    def validate_embedding(self) -> SearchResult:
        """The result has no embedding, since none of those validated has seen the latest rows."""
        settings = self._get_embedding_settings()
        self._learned_models = [
            model.with_settings(settings).with_fitted_embedding(self._context) for model in self._window_models
        ]
        score, loss = self._score_grid(self._learned_models, [settings.k], [settings.weights]).flat
        ks = self._list_embedding_ks(settings)
        return SearchResult(settings, self.model.preprocessor.weights, ks, float(score - loss))

    def make_vote_sets(self, result: SearchResult) -> list[ValidationSet]:
        if result.settings.metric == "learned":
            models = self._learned_models
        else:
            models = [apply_search_result(model, result) for model in self._window_models]
        return self._pair_with_queries(models, class_balance.get_max_validation_rows(self.model))

    def _pair_with_queries(self, models: list[Model], max_row_count: int) -> list[ValidationSet]:
        """Return each window's model with a sample of its queries, of at most `max_row_count` in all."""
        row_slice = slice(max(1, max_row_count // len(models)))
        return [ValidationSet(model, queries.take(row_slice)) for model, queries in zip(models, self._window_queries)]

    def _score_grid(self, models: list[Model], ks: list[int], weightings: list[str]) -> Array:
        """Return the mean score and smooth loss of one model for each window, shape (weighting_count, k_count, 2)."""
        validation_sets = self._pair_with_queries(models, MAX_VALIDATION_ROWS)
        row_results = [self._score_rows(validation_set, ks, weightings) for validation_set in validation_sets]
        y_true = np.concatenate([validation_set.queries.target for validation_set in validation_sets])
        sample_weights = self._compute_sample_weights(y_true)
        return np.concatenate(row_results, axis=-1) @ sample_weights / sample_weights.sum()
