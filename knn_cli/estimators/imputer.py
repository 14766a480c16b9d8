"""A scikit-learn transformer that imputes missing values."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from knn_cli.analysis.impute.fill import DEFAULT_SCALE, DatasetImputer
from knn_cli.errors import DataError, UsageError, format_list
from knn_cli.estimators import sklearn_compat
from knn_cli.estimators.base import Estimator
from knn_cli.estimators.parameters import InputColumns, build_query_options
from knn_cli.estimators.transform_output import convert_to_frame, rename_columns, select_fitted_columns
from knn_cli.loading import arrays
from knn_cli.loading.diagnostics import suppress_missing_value_warnings
from knn_cli.model.training_set import TrainingSet
from knn_cli.settings import Settings
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.analysis.impute.frames import fit_dated_training_set, impute_frame


@dataclass(eq=False, repr=False)
class KNNImputer(Estimator[TrainingSet]):
    """Impute each missing value by the mean, or for a category the vote, of the k nearest rows that have it.

    Args:
        k: The number of donors for a cell, or all of them if there are fewer. Donors tied at rank k share its weight.
        scale: "zscore", "minmax" or "none". The default is "zscore", or "none" for cosine and pearson.
        weights: "uniform", or "distance" for 1/distance.

    The other parameters are those of KNNClassifier, except `balance`, `threshold`, `seed` and the learned metric.
    """

    _setting_names: ClassVar[tuple[str, ...]] = (*Estimator._setting_names, "weights")

    k: int = 10
    weights: str = "uniform"
    threads: int | None = None

    def __sklearn_tags__(self) -> Any:
        return sklearn_compat.create_imputer_tags()

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store the rows of X (an array, list of rows or data frame) as donors. y is ignored."""
        with self._open_context(training_input=X) as context:
            return self._fit_model(X, context)

    def transform(self, X: Any) -> Any:
        """Return a copy of X with its missing values imputed. A frame keeps its type and dtypes."""
        with self._open_context() as context:
            return self._impute_table(X, context)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Return a copy of X, imputed from its own rows. y is ignored."""
        with self._open_context(training_input=X) as context:
            return self._fit_model(X, context)._impute_table(X, context)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the output columns, which are those of `fit`. `input_features` must match them."""
        self._get_model()
        fitted_names = getattr(self, "feature_names_in_", None)
        if input_features is None:
            return np.array(
                [f"x{index}" for index in range(self.n_features_in_)] if fitted_names is None else fitted_names, object
            )
        # scikit-learn's estimator checks match this wording.
        if fitted_names is not None and list(fitted_names) != list(input_features):
            raise DataError("input_features is not equal to feature_names_in_.")
        if len(input_features) != self.n_features_in_:
            raise DataError(f"input_features should have length equal to number of features ({self.n_features_in_}).")
        return np.array(input_features, object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """With `transform` as "pandas" or "polars", `transform` returns such a frame for any X."""
        if transform not in (None, "default", "pandas", "polars"):
            raise UsageError(f"transform must be default, pandas or polars, not {transform!r}.")
        if transform:
            self._sklearn_output_config = {"transform": transform}  # `sklearn.clone` copies this attribute.
        return self

    def _fit_model(self, X: Any, context: ExecutionContext) -> Self:
        context = suppress_missing_value_warnings(context)
        table = _to_dense_table(X)
        schema, dataset = self._read_training_data(table, context)
        training_set = TrainingSet.fit(schema, dataset, super()._build_settings(len(dataset)), context)
        self._finish_fit(training_set.with_settings(training_set.settings.with_default_scale(DEFAULT_SCALE)), context)
        self._dated_training_set: TrainingSet | None = None
        if schema.ignored_columns:
            column_options, _ = self._build_read_options(table)
            self._dated_training_set = fit_dated_training_set(table, self.model_, column_options, context)
        return self

    def _impute_table(self, X: Any, context: ExecutionContext) -> Any:
        model = self._get_model()
        context = suppress_missing_value_warnings(context)
        fitted_names = InputColumns.from_schema(model.schema).names
        table = select_fitted_columns(_to_dense_table(X), fitted_names, self.n_features_in_, context)
        if arrays.is_feature_matrix(table, model.schema):
            imputed = self._impute_matrix(table, context)
        else:
            options = build_query_options(self.decimal, self.dates)
            imputed = impute_frame(table, model, options, context, self._dated_training_set)
        library_name = sklearn_compat.get_transform_output(self)
        output_names = self.get_feature_names_out().tolist()
        if library_name != "default":
            return convert_to_frame(imputed, library_name, output_names)
        if fitted_names is None and arrays.get_frame_column_names(imputed):
            return rename_columns(imputed, output_names)
        return imputed

    def _impute_matrix(self, matrix: Array, context: ExecutionContext) -> Array:
        imputed = DatasetImputer(self.model_).transform(self._read_queries(matrix, context), context).numbers
        empty_indices = np.flatnonzero(np.isnan(imputed).any(axis=0))
        if len(empty_indices):
            positions = format_list(map(str, empty_indices), 5)
            context.warn(f"X: the columns at {positions} stay missing. No row has a value to give.")
        return imputed.astype(matrix.dtype)

    def _build_settings(self, row_count: int) -> Settings:
        fitted_settings = self.model_.settings
        settings = replace(
            super()._build_settings(row_count),
            regress=fitted_settings.regress,
            is_location_only=fitted_settings.is_location_only,
        )
        return settings.with_default_scale(DEFAULT_SCALE)

    def _validate_loaded(self, model: TrainingSet, path: Path) -> TrainingSet:
        self._dated_training_set = None  # A model file does not store ignored columns.
        return model.with_settings(replace(model.settings, scale=model.settings.effective_scale))


def _to_dense_table(X: Any) -> Any:
    if hasattr(X, "tocsr"):
        raise DataError("X is sparse, and only a dense table can be filled. Pass X.toarray().")
    return arrays.to_array_or_frame(X)
