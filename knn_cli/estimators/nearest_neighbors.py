"""A scikit-learn estimator for neighbour queries and outlier scores, without a label."""

from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Real
from typing import Any, Self

import numpy as np

from knn_cli.analysis.neighbours import find_within_radius
from knn_cli.analysis.outliers import DEFAULT_SCALE, OutlierScorer, OutlierScores
from knn_cli.errors import UsageError
from knn_cli.estimators.base import Estimator
from knn_cli.loading import arrays
from knn_cli.model.training_set import TrainingSet
from knn_cli.settings import Settings
from knn_cli.utils.arrays import Array


@dataclass(eq=False, repr=False)
class NearestNeighbors(Estimator[TrainingSet]):
    """Find nearest neighbours, and score outliers.

    Args:
        k: The number of neighbours, or all the rows if there are fewer.
        metric: "euclidean" (the default), "manhattan", "minkowski", "chebyshev", "cosine" or "pearson".

    The other parameters are those of KNNClassifier, except `weights`, `balance`, `threshold` and `seed`.
    """

    k: int = 10
    threads: int | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store the rows of X, which is an array, sparse matrix, list of rows or data frame. y is ignored."""
        with self._open_context(training_input=X) as context:
            schema, dataset = self._read_training_data(arrays.to_array_or_frame(X), context)
            settings = super()._build_settings(len(dataset))
            return self._finish_fit(TrainingSet.fit(schema, dataset, settings, context), context)

    def radius_neighbors(self, X: Any = None, radius: float | None = None) -> tuple[Array, Array]:
        """Return the distances and indices of the training rows within `radius`, as one array for each query.

        Args:
            X: The queries. Without X, they are the training rows, each excluded from its own result.
            radius: Required and inclusive. Each result is sorted by distance.
        """
        with self._open_context() as context:
            model = self._get_model()
            if not isinstance(radius, Real):
                raise UsageError(f"radius must be a number, 0 or more, not {radius!r}.")
            queries, excluded_indices = self._resolve_queries(X, context)
            distances = np.empty(len(queries), object)
            indices = np.empty(len(queries), object)
            for neighbours in find_within_radius(model, queries, float(radius), context, excluded_indices):
                query_slice = neighbours.query_slice
                boundaries = np.arange(query_slice.start, query_slice.stop + 1)
                offsets = np.searchsorted(neighbours.query_indices, boundaries).tolist()
                for result, values in ((distances, neighbours.distances), (indices, neighbours.row_indices)):
                    views = (values[start:stop] for start, stop in pairwise(offsets))
                    result[query_slice] = np.fromiter(views, object, len(offsets) - 1)
        return distances, indices

    def outlier_scores(self, X: Any = None, k: int | None = None) -> OutlierScores:
        """Return `score`, the mean distance to the k nearest rows, and `lof`, each of shape (query_count,).

        Unless `scale` is given or the model was loaded from a file, the features are z-scored.

        Args:
            X: The rows to score. One that is a training row is excluded from its own neighbours.
                Without X, each training row is scored.
            k: The number of neighbours. The default is the model's.
        """
        with self._open_context() as context:
            model = self._get_model()
            k = self._resolve_k(k, len(model) - 1)
            # As in the command, a model file keeps its scale. Only a loaded model has fingerprints.
            settings = (
                model.settings if model.history.fingerprints else model.settings.with_default_scale(DEFAULT_SCALE)
            )
            scorer = self._get_cached(k, lambda: OutlierScorer(model.with_settings(settings), k, context))
            scorer.context = context
            scores = scorer.training_scores if X is None else scorer.score_queries(self._read_queries(X, context))
        return OutlierScores(scores.score.copy(), scores.lof.copy())

    def _resolve_k(self, requested_k: int | None, candidate_count: int) -> int:
        if requested_k is None:
            return max(1, min(self.model_.settings.k, candidate_count))
        return super()._resolve_k(requested_k, candidate_count)

    def _build_settings(self, row_count: int) -> Settings:
        """Keep the voting settings of a loaded model, so that `save` preserves them."""
        settings = super()._build_settings(row_count)
        if not hasattr(self, "model_") or self.model_.schema.label is None:
            return settings
        return replace(self.model_.settings, **{name: getattr(settings, name) for name in self._setting_names})
