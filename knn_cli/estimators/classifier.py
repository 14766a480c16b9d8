"""A scikit-learn classifier."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from knn_cli.errors import UsageError
from knn_cli.estimators import labels
from knn_cli.estimators.supervised import SupervisedEstimator
from knn_cli.model.predictor import Model, cast_labels
from knn_cli.schema.features.base import Feature
from knn_cli.utils.arrays import Array


@dataclass(eq=False, repr=False)
class KNNClassifier(SupervisedEstimator):
    """Classify by the vote of the k nearest training rows. A column is identified by its name or 0-based position.

    Args:
        k: The number of neighbours: 3, or up to 64 with the learned metric. Rows tied at rank k share its vote.
        metric: "euclidean" (the default), "manhattan", "minkowski", "chebyshev", "cosine", "pearson" or "learned".
        p: The order of the Minkowski metric, 1 or more. Without `metric`, it implies "minkowski".
        scale: "minmax", "zscore" or "none". The default is "minmax", or "none" for cosine and pearson.
        weights: "uniform", "distance" (1/distance) or "exponential" (exp(-distance)). The default is "uniform", or
            "exponential" with the learned metric.
        balance: If True, a neighbour's weight is divided by the size of its class.
        threshold: A dict such as {"yes": 0.3}. That label is predicted exactly when its probability reaches the value.
        seed: The seed of the learned metric's initialization, and of the shuffle in `tune`.
        threads: The number of threads. The default is one for each core.
        feature_weights: One number for each column, or a dict by column, in which other columns have weight 1.
        ignore: A column, or a list of columns, to exclude.
        use: Columns to keep, although they look like identifiers.
        features: The only columns to measure. The default is all of them.
        categorical: Columns to treat as categories, although they look like numbers.
        spellings: "merge" or "keep": whether texts such as "a" and "A" are one category.
        missing: A missing-value marker, a list of them, or a dict of either by column.
        not_missing: Default markers, such as "NA", to treat as values, in the forms of `missing`.
        decimal: The decimal mark, "." or ",", of numbers that are stored as text.
        text: Columns to treat as free text, although they look like names or categories.
        dates: "dmy", "mdy" or "ymd": the field order of ambiguous dates such as 3/4/2021.
        order: The ascending levels of ordinal columns, as in {"size": ["S", "M", "L"]}.
        place: A pair of latitude and longitude columns, or "none" to detect no location.
    """

    regress = False
    _setting_names = (*SupervisedEstimator._setting_names, "balance", "threshold")

    _: KW_ONLY
    balance: bool | None = None
    threshold: Mapping[Any, float] | None = None

    def predict(self, X: Any) -> Array:
        """Return labels of shape (query_count,), in the dtype of the y passed to `fit`."""
        with self._open_context() as context:
            codes = self._compute_predictions(X, context).values
        return self._labels[codes]

    def predict_proba(self, X: Any) -> Array:
        """Return probabilities of shape (query_count, class_count), in the order of `classes_`."""
        with self._open_context() as context:
            probabilities = self._compute_predictions(X, context, with_probabilities=True).probabilities
        assert probabilities is not None
        return probabilities[:, np.argsort(self._labels)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of the predictions for X against y, weighted by `sample_weight`."""
        with self._open_context() as context:
            labels.warn_if_misaligned(X, context, y=y, sample_weight=sample_weight)
            y_pred = self._compute_predictions(X, context).values
        y_true = labels.get_class_codes(labels.to_row_vector(y, len(y_pred)), self.model_.task.label)
        return float(np.average(y_pred == y_true, weights=labels.validate_sample_weight(sample_weight, len(y_pred))))

    def _encode_target(self, y: Array) -> tuple[Feature, Array, str | None]:
        return labels.encode_class_target(y)

    def _get_setting_values(self) -> dict[str, Any]:
        if self.threshold is None:
            return super()._get_setting_values()
        if not isinstance(self.threshold, Mapping):
            raise UsageError(f"threshold must be a dict such as {{'yes': 0.3}}, not {self.threshold!r}.")
        by_name = {labels.format_labels(np.array([label]))[0]: cutoff for label, cutoff in self.threshold.items()}
        return super()._get_setting_values() | {"threshold": by_name}

    def _set_model_and_parameters(self, model: Model) -> Self:
        """Leave an unused `balance` or `threshold` as it was, so that `tune` may still select one that is None."""
        balance = self.balance
        threshold = self.threshold
        super()._set_model_and_parameters(model)
        if model.task.threshold:
            class_code, cutoff = model.task.threshold
            label = self._labels[class_code]
            threshold = {label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label: cutoff}
        return self.set_params(balance=model.settings.balance or balance, threshold=threshold)

    def _set_model(self, model: Model) -> Self:
        self._labels = cast_labels(model.schema.classes, model.label_type)
        self.classes_ = np.sort(self._labels)
        return super()._set_model(model)
