"""A scikit-learn regressor."""

from typing import Any

from knn_cli.estimators import labels
from knn_cli.estimators.supervised import SupervisedEstimator
from knn_cli.model.metrics import compute_r2
from knn_cli.schema.features.base import Feature
from knn_cli.schema.features.number import NumberFeature
from knn_cli.utils.arrays import Array
lazy from knn_cli.model_selection.conformal import ConformalIntervals, check_interval_request


class KNNRegressor(SupervisedEstimator):
    """Predict the weighted mean of the targets of the k nearest training rows.

    The parameters are those of KNNClassifier, except `balance` and `threshold`.
    """

    regress = True

    def predict(self, X: Any) -> Array:
        """Return float64 predictions of shape (query_count,)."""
        with self._open_context() as context:
            return self._compute_predictions(X, context).values

    def predict_interval(self, X: Any, share: float = 0.9) -> Array:
        """Return the lower and upper bounds, of shape (query_count, 2), of intervals with coverage `share`."""
        with self._open_context() as context:
            check_interval_request(share, "share")
            model = self._get_model()
            queries = self._read_queries(X, context)
            intervals = self._get_cached(
                share, lambda: ConformalIntervals(model, float(share), [model.settings.k], context)
            )
            return intervals.predict_bounds(queries, context)[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R squared of the predictions for X against y, weighted by `sample_weight`."""
        with self._open_context() as context:
            labels.warn_if_misaligned(X, context, y=y, sample_weight=sample_weight)
            y_pred = self._compute_predictions(X, context).values
        y_true = labels.encode_numeric_target(labels.to_row_vector(y, len(y_pred)))
        weights = labels.validate_sample_weight(sample_weight, len(y_pred))
        return compute_r2(y_true, y_pred, weights, force_finite=True)

    def _encode_target(self, y: Array) -> tuple[Feature, Array, str | None]:
        return NumberFeature("", ()), labels.encode_numeric_target(y), None
