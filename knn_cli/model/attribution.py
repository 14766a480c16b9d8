"""Attribute a distance to the features, to explain why rows are near or far."""

import numpy as np

from knn_cli.model.training_set import Searchable
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.search.distances import Metric, Points, make_metric
from knn_cli.utils.arrays import Array, sample_indices

MAX_BACKGROUND_ROWS = 500
MAX_SQUARED_DIFFERENCE = 1e300  # Sums of it do not overflow.


def compute_importances(training_set: Searchable) -> Array:
    """Return each feature's importance, shape (feature_count,).

    This is its weight or, with a learned metric, how far rows move when they swap that feature, scaled to at most 1.
    """
    embedding = training_set.embedding
    if embedding is None:
        return training_set.preprocessor.weights
    hash_order = np.argsort(training_set.compute_row_hashes())  # The sample must not depend on the row order.
    sample = training_set.take_rows(hash_order[sample_indices(len(hash_order), _get_sample_size(training_set))])
    partners = sample.take(np.roll(np.arange(len(sample)), len(sample) // 2))
    differences = embedding.compute_feature_differences(sample, partners, training_set.schema)
    displacements = np.sqrt((differences**2).mean(axis=0))
    return (displacements / (displacements.max() or 1)).round(4)


def _get_sample_size(training_set: Searchable) -> int:
    """Return the background row count. It is lower with an embedding, which is recomputed for each feature and row."""
    if not training_set.embedding:
        return MAX_BACKGROUND_ROWS
    return int(np.clip((1 << 14) // len(training_set.schema.features), 16, MAX_BACKGROUND_ROWS))


def compute_squared_differences(metric: Metric, rows: Points, queries: Points) -> Array:
    """Return `Metric.compute_differences` squared and summed by feature, so that its last axis is the features."""
    with np.errstate(all="ignore"):
        squares = np.square(metric.compute_differences(rows, queries)[..., : metric.used_mask.sum()])
        np.minimum(squares, MAX_SQUARED_DIFFERENCE, out=squares)
        return metric.preprocessor.sum_by_feature(squares, metric.used_mask)


class FeatureAttribution:
    """Per-feature differences from a query, in scaled and weighted units. A query is a Dataset of one row."""

    def __init__(self, training_set: Searchable) -> None:
        self._preprocessor = training_set.preprocessor
        self._metric = make_metric(training_set.preprocessor, training_set.settings)
        self._embedding = training_set.embedding
        self._background = training_set.take_rows(sample_indices(len(training_set), _get_sample_size(training_set)))
        self._background_points = None if self._embedding else self._metric.build_points(self._background)

    def compute_differences(self, dataset: Dataset, query: Dataset) -> Array:
        """Return non-negative differences, shape (row_count, feature_count). `query` may also have one row per row."""
        if self._embedding:
            return self._embedding.compute_feature_differences(dataset, query, self._preprocessor.schema)
        return self._compute_point_differences(self._metric.build_points(dataset), query)

    def compute_gains(self, dataset: Dataset, query: Dataset, weights: Array | None = None) -> Array:
        """Return how much nearer to the query these rows are than background rows, shape (feature_count,)."""
        with np.errstate(all="ignore"):
            mean_differences = np.average(self.compute_differences(dataset, query), axis=0, weights=weights)
            if self._background_points is None:
                background_differences = self.compute_differences(self._background, query)
            else:
                background_differences = self._compute_point_differences(self._background_points, query)
            return np.nan_to_num(background_differences.mean(axis=0) - mean_differences)

    def _compute_point_differences(self, points: Points, query: Dataset) -> Array:
        row_indices = np.arange(len(points.numbers)).reshape(-1, len(query))
        squares = compute_squared_differences(self._metric, points.take(row_indices), self._metric.build_points(query))
        return np.sqrt(squares.reshape(row_indices.size, squares.shape[-1]))
