"""Fitting and tuning, shared by the classifier and the regressor."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from knn_cli.errors import DataError, UsageError, format_count
from knn_cli.estimators import labels, sklearn_compat
from knn_cli.estimators.base import Estimator
from knn_cli.loading import arrays
from knn_cli.model.metrics import RegressionScores, compute_r2
from knn_cli.model.predictor import Model
from knn_cli.model.training_set import TrainingSet
from knn_cli.model.vote import Predictions
from knn_cli.schema.features.base import Feature
from knn_cli.settings import Settings, collect_overrides
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.model_selection.tune import make_tuning_config, tune_model

NO_PARAMS: frozendict[str, Any] = frozendict()


@dataclass(eq=False, repr=False)
class SupervisedEstimator(Estimator[Model], ABC):
    regress: ClassVar[bool]
    _setting_names: ClassVar[tuple[str, ...]] = (*Estimator._setting_names, "weights", "seed")

    weights: str | None = None
    threads: int | None = None
    _: KW_ONLY
    seed: int = 0

    # The parameters that the last `tune` selected. Without an annotation, it is not a dataclass field.
    _tuned_params = NO_PARAMS

    def __sklearn_tags__(self) -> Any:
        return sklearn_compat.create_tags(self.regress)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Set whether scikit-learn routes `sample_weight` to `score`: True, False, an alias, or None for an error."""
        request = self.get_metadata_routing()
        request.score.add_request(param="sample_weight", alias=sample_weight)
        self._metadata_request = request  # `sklearn.clone` copies the attribute of this name.
        return self

    def fit(self, X: Any, y: Any) -> Self:
        """Store the training data. X is an array, sparse matrix, list of rows or data frame, and y is 1-d."""
        with self._open_context(training_input=X) as context:
            return self._fit_model(X, y, context)

    def _fit_model(self, X: Any, y: Any, context: ExecutionContext, fit_metric: bool = True) -> Self:
        y_values = labels.to_vector(y, warn_if_column_vector=True)
        table = arrays.to_array_or_frame(X)
        labels.warn_if_misaligned(X, context, y=y)
        settings = self._build_settings(len(table))
        label, target, label_type = self._encode_target(y_values)
        if len(table) != len(target):
            raise DataError(f"X has {len(table):,} rows, and y has {len(target):,} labels.")
        schema, dataset = self._read_training_data(table, context)
        schema = labels.add_label(schema, label, getattr(y, "name", None))
        if settings.k > len(dataset):
            sample_count = format_count(len(dataset), "sample")
            raise DataError(f"k is {settings.k:,}, and X has only {sample_count}. Use a smaller k.")
        model = Model.fit(schema, replace(dataset, target=target), settings, context, label_type=label_type)
        _ = model.task.threshold  # It raises an error if the threshold's label is not a class.
        return self._finish_fit(model, context, fit_metric)

    def tune(
        self,
        X: Any = None,
        y: Any = None,
        *,
        score: str = "accuracy",
        feature_weights: bool = True,
        groups: Any = None,
        quick: bool = False,
        **fixed: Any,
    ) -> Self:
        """Select the settings and feature weights, and fit with them. `tuned_score_` is the held-out score.

        Args:
            X, y: As for `fit`. Without them, the fitted rows are used.
            score: "accuracy", "balanced" (mean recall) or "f1" (of the rarest class). The last two also select
                `balance` and `threshold`. A regressor uses R squared.
            feature_weights: If False, all columns have equal weight.
            groups: One value for each row. Rows with the same value stay on one side of every split.
            quick: If True, the learned metric is not tried.
            **fixed: Settings, and `seed`, to hold fixed. Parameters that differ from their default are fixed too.
        """
        if not isinstance(feature_weights, bool | np.bool_):
            raise UsageError("In tune, feature_weights is True or False: whether to learn them.")
        params = self.set_params(**fixed).get_params()
        defaults = self._get_defaults()
        setting_values = self._get_setting_values()
        # A setting is the user's unless it still has its default, or the value that an earlier call selected.
        automatic_values = {**defaults, **self._tuned_params}
        overrides = {
            name: value
            for name, value in setting_values.items()
            if name in fixed or params[name] != automatic_values[name]
        }
        if overrides.get("metric") not in (None, "minkowski"):
            overrides.pop("p", None)
        reset_params = {name: defaults[name] for name in self._tuned_params if name not in overrides}
        self.set_params(feature_weights=None, **reset_params)
        with self._open_context(training_input=X) as context:
            if X is not None:
                self._fit_model(X, y, context, fit_metric=False)
            model = self._get_model(fit_metric=False)
            if groups is not None:
                labels.warn_if_misaligned(X, context, groups=groups)
                codes = labels.factorize_labels(labels.to_row_vector(groups, len(model), "groups"), "groups")[1]
                model = replace(model, dataset=replace(model.dataset, groups=codes))
            config = make_tuning_config(collect_overrides(**overrides), score, feature_weights, quick)
            result = tune_model(model, config, self.seed, context)
            scores = result.scores
            if isinstance(scores, RegressionScores):
                self.tuned_score_: float = compute_r2(scores.y_true, scores.y_pred, force_finite=True)
            else:
                self.tuned_score_ = scores.get_score(result.score_name)
            self._set_model_and_parameters(result.model)
            self._tuned_params = frozendict(
                {name: getattr(self, name) for name in setting_values if name not in overrides}
            )
        return self

    def _validate_loaded(self, model: TrainingSet, path: Path) -> Model:
        if not isinstance(model, Model):
            raise DataError(f"{path} has no label, so it is a model for NearestNeighbors.")
        if model.settings.regress != self.regress:
            raise DataError(f"{path} is a model for {'KNNRegressor' if model.settings.regress else 'KNNClassifier'}.")
        return model

    @abstractmethod
    def _encode_target(self, y: Array) -> tuple[Feature, Array, str | None]:
        """Return the label feature, the encoded target of shape (row_count,), and the dtype of predicted labels."""

    def _build_settings(self, row_count: int) -> Settings:
        return replace(super()._build_settings(row_count), regress=self.regress)

    def _compute_predictions(self, X: Any, context: ExecutionContext, with_probabilities: bool = False) -> Predictions:
        return self._get_model().predict(self._read_queries(X, context), context, with_probabilities=with_probabilities)
