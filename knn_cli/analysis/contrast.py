"""Measure, by feature, how much nearer a query is to rows that support its prediction than to the alternatives."""

from dataclasses import replace

import numpy as np

from knn_cli.analysis.reference_sample import CONTRAST_ROW_COUNT, SAMPLE_SIZE
from knn_cli.model.attribution import compute_squared_differences
from knn_cli.model.predictor import Predictor
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.preprocessing.metric_learning.embedding import ExactProduct
from knn_cli.search.distances import Metric, Points, make_metric
from knn_cli.search.results import TIE_TOLERANCE
from knn_cli.utils.arrays import Array, iterate_slices, sample_indices

# In regression, a row supports a prediction, or is an alternative, by the difference between their targets' quantiles.
MAX_SUPPORT_QUANTILE_DIFFERENCE = 0.1
MIN_ALTERNATIVE_QUANTILE_DIFFERENCE = 0.25
RELEVANCE_NOISE_FLOOR = 0.15  # An irrelevant feature reaches up to this fraction of the highest relevance.
MAX_COORDINATE = 1e15  # Squared distances do not overflow float32.
MAX_CHUNK_QUERIES = 512
MAX_CHUNK_CELLS = 1 << 15  # queries times dimensions
MAX_DISPLACEMENT_CELLS = 1 << 13  # row pairs times features; each costs one evaluation of the embedding
BUCKET_COUNT = 128
COLUMN_MASK = np.uint32(SAMPLE_SIZE - 1)  # the bits of a sort key that hold its column index
EXCLUDED_KEY = np.uint32(1 << 31)  # between the keys of the supporting rows and those of the alternatives


class ContrastScorer:
    """Compares queries with a reference sample, by brute force, so that it builds no index and calls no worker."""

    def __init__(self, model: Predictor, sample: Dataset) -> None:
        self._is_regression = not model.task.classes
        self._targets = sample.target
        self._metric = _make_feature_metric(model, sample)
        self._points = self._metric.build_points(sample)
        self._candidate_indices = sample_indices(len(sample), SAMPLE_SIZE)
        self._distances = _SquaredDistances(self._metric, self._points.take(self._candidate_indices))
        self._chunk_size = min(MAX_CHUNK_QUERIES, MAX_CHUNK_CELLS // len(model.schema.feature_index_by_dimension))
        # Equal targets share their mean rank, doubled to keep it an integer.
        self._ranks = np.add(*_find_ranges(sample.target, sample.target, sample.target))
        self._relevances = self._estimate_relevances(_compute_spreads(self._metric, *_pair_rows(sample, SAMPLE_SIZE)))

    def compute_scores(self, queries: Dataset, predicted_targets: Array) -> Array:
        """Return each feature's positive contrast times its relevance, or 0, shape (query_count, feature_count).

        The contrast is the mean squared difference from the alternatives minus that from the supporting rows.
        """
        points = self._metric.build_points(queries)
        support_means, alternative_means = self._compute_mean_squares(points, predicted_targets)
        is_separating = alternative_means > support_means * (1 + TIE_TOLERANCE)
        return (alternative_means - support_means) * is_separating * self._relevances

    def _estimate_relevances(self, spreads: Array) -> Array:
        """Return a weight in [0, 1) for each feature, from its mean contrast over the sample relative to its spread.

        One query's contrasts are noisy, but those of an irrelevant feature cancel out over many, as in ReliefF.
        """
        row_indices = np.arange(len(self._targets))
        if self._is_regression:
            row_weights = np.ones(len(row_indices))
        else:
            class_sizes = np.bincount(self._targets)
            row_indices = np.flatnonzero(class_sizes[self._targets] > 1)
            row_indices = row_indices[sample_indices(len(row_indices), SAMPLE_SIZE)]
            row_weights = 1 / class_sizes[self._targets[row_indices]]
        means = self._compute_mean_squares(self._points.take(row_indices), self._targets[row_indices], row_indices)
        support_means, alternative_means = (means * row_weights[:, None] / row_weights.sum()).sum(axis=1)
        has_contrast = alternative_means > support_means * (1 + TIE_TOLERANCE)
        if not has_contrast.any():
            return np.ones(len(spreads))
        contrasts = alternative_means - support_means
        relevances = np.divide(contrasts, alternative_means + spreads, out=np.zeros(len(spreads)), where=has_contrast)
        return np.maximum(relevances / relevances.max() - RELEVANCE_NOISE_FLOOR, 0)

    def _compute_mean_squares(self, queries: Points, targets: Array, excluded_indices: Array | None = None) -> Array:
        """Return the mean squared differences from the nearest supporting rows, and from the nearest alternatives.

        The shape is (2, query_count, feature_count), with zeros for a query that lacks either set of rows.
        `excluded_indices` has a sample row that each query must not use.
        """
        means = np.empty((2, len(targets), len(self._metric.preprocessor.weights)))
        for query_slice in iterate_slices(len(targets), self._chunk_size):
            chunk = queries.take(query_slice)
            row_indices, is_valid = self._select_rows(chunk, targets[query_slice])
            if excluded_indices is not None:
                is_valid &= row_indices != excluded_indices[query_slice]
            row_counts = is_valid.sum(axis=1)
            rows = self._points.take(row_indices.reshape(2 * CONTRAST_ROW_COUNT, -1))
            squares = compute_squared_differences(self._metric, rows, chunk).reshape(*row_indices.shape, -1)
            squares *= (is_valid / np.maximum(row_counts, 1)[:, None])[..., None]
            means[:, query_slice] = squares.sum(axis=1) * row_counts.all(axis=0)[:, None]
        return means

    def _select_rows(self, queries: Points, targets: Array) -> tuple[Array, Array]:
        """Return the sample indices of the nearest supporting rows and alternatives, and a mask that excludes padding.

        Both have shape (2, CONTRAST_ROW_COUNT, query_count), with the supporting rows first.
        """
        support_range, similar_range = self._find_target_ranges(targets)
        is_similar = self._get_candidate_mask(*similar_range)
        # Non-negative floats sort like their bits. With the column index in the low bits, a key identifies its row.
        keys = self._distances.compute_matrix(queries).view(np.uint32)
        keys &= ~(COLUMN_MASK | EXCLUDED_KEY)
        keys |= np.arange(keys.shape[1], dtype=np.uint32)
        # Inverting the alternatives' keys moves them to the end of the order, nearest last.
        keys ^= is_similar - np.uint32(1)
        if self._is_regression:
            np.copyto(keys, EXCLUDED_KEY, where=is_similar & ~self._get_candidate_mask(*support_range))
        if padding := -keys.shape[1] % BUCKET_COUNT:
            keys = np.pad(keys, ((0, 0), (0, padding)), constant_values=EXCLUDED_KEY)
        # Only the nearest row of each bucket competes, which is much faster than selecting from all the rows.
        buckets = keys.reshape(len(keys), -1, BUCKET_COUNT)
        bucket_keys = np.sort([buckets.min(axis=1), ~buckets.max(axis=1)])
        nearest_keys = bucket_keys[..., :CONTRAST_ROW_COUNT].transpose(0, 2, 1)
        is_valid = nearest_keys < ~EXCLUDED_KEY
        row_indices = self._candidate_indices[(nearest_keys & COLUMN_MASK) * is_valid]
        if len(self._targets) > SAMPLE_SIZE:  # There are so many classes that all of one's rows support it.
            starts, stops = support_range
            class_rows = starts + np.arange(CONTRAST_ROW_COUNT)[:, None]
            is_valid[0] = class_rows < stops
            row_indices[0] = class_rows * is_valid[0]
        return np.ascontiguousarray(row_indices), np.ascontiguousarray(is_valid)

    def _find_target_ranges(self, targets: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        """Return `(starts, stops)` in the sample of the supporting rows, and of the rows that are not alternatives."""
        if not self._is_regression:
            class_range = _find_ranges(self._targets, targets, targets)
            return class_range, class_range
        midpoints = self._targets[:-1] / 2 + self._targets[1:] / 2
        ranks = self._ranks[np.searchsorted(midpoints, targets)]
        support_radius = 2 * len(self._ranks) * MAX_SUPPORT_QUANTILE_DIFFERENCE
        similar_radius = 2 * len(self._ranks) * MIN_ALTERNATIVE_QUANTILE_DIFFERENCE
        support_range = _find_ranges(self._ranks, ranks - support_radius, ranks + support_radius)
        return support_range, _find_ranges(self._ranks, ranks - similar_radius, ranks + similar_radius)

    def _get_candidate_mask(self, starts: Array, stops: Array) -> Array:
        """Return a mask, shape (query_count, candidate_count), of the candidates in each query's range of rows."""
        first_columns, stop_columns = np.searchsorted(self._candidate_indices, [starts, stops]).astype(np.int16)
        columns = np.arange(len(self._candidate_indices), dtype=np.int16)
        return (columns >= first_columns[:, None]) & (columns < stop_columns[:, None])


class _SquaredDistances:
    """Squared Euclidean distances to fixed rows, in a metric's units. A query's values are the same in any batch."""

    def __init__(self, metric: Metric, rows: Points) -> None:
        self._metric = metric
        self._categories = np.ascontiguousarray(rows.categories.T)
        self._sparse_columns = [feature_rows.to_csr().T.tocsr() for feature_rows in rows.sparse]
        self._sparse_norms = [feature_rows.matrix.row_norms[feature_rows.row_indices] for feature_rows in rows.sparse]
        self._centre = np.sort(metric.compute_coordinates(rows.numbers), axis=0)[len(rows.numbers) // 2]
        coordinates, self._squared_norms = self._transform_points(rows)
        self._product = ExactProduct(-2 * coordinates.T)

    def compute_matrix(self, queries: Points) -> Array:
        """Return float32 of shape (query_count, row_count). Rounding error may leave a value slightly negative."""
        coordinates, squared_norms = self._transform_points(queries)
        distances = self._product(coordinates).astype(np.float32)
        distances += self._squared_norms
        distances += squared_norms[:, None]
        for codes, query_codes, weight in zip(self._categories, queries.categories.T, self._metric.category_weights):
            distances += (codes != query_codes[:, None]) * np.float32(weight**2)
        sparse_features = zip(self._sparse_columns, self._sparse_norms, queries.sparse, self._metric.sparse_factors)
        for columns, row_norms, feature_queries, factor in sparse_features:
            query_norms = feature_queries.matrix.row_norms[feature_queries.row_indices]
            squares = query_norms[:, None] ** 2 + row_norms**2 - 2 * (feature_queries.to_csr() @ columns).toarray()
            distances += np.fmin(squares * factor**2, MAX_COORDINATE**2).astype(np.float32)
        return distances

    def _transform_points(self, points: Points) -> tuple[Array, Array]:
        """Return the centred and scaled coordinates of the numbers, and their float32 squared norms."""
        coordinates = self._metric.compute_coordinates(points.numbers).astype(np.float64, order="C")
        with np.errstate(over="ignore"):
            coordinates -= self._centre
            coordinates *= self._metric.coordinate_factors
        np.clip(coordinates, -MAX_COORDINATE, MAX_COORDINATE, out=coordinates)
        return coordinates, (coordinates**2).sum(axis=1).astype(np.float32)


def _find_ranges(sorted_values: Array, min_values: Array, max_values: Array) -> tuple[Array, Array]:
    """Return `(starts, stops)` of the values in each closed interval."""
    return np.searchsorted(sorted_values, min_values), np.searchsorted(sorted_values, max_values, "right")


def _make_feature_metric(model: Predictor, sample: Dataset) -> Metric:
    """Return the model's metric or, for a learned one, a Euclidean one that scales features to their importance."""
    if model.embedding is None:
        return make_metric(model.preprocessor, model.settings)
    settings = replace(model.settings, metric="euclidean", scale="minmax")
    preprocessor = replace(model.preprocessor, weights=np.ones(len(model.schema.features)))
    metric = make_metric(preprocessor, settings)
    rows, partners = _pair_rows(sample, max(16, MAX_DISPLACEMENT_CELLS // len(model.schema.features)))
    displacements = model.embedding.compute_feature_differences(rows, partners, model.schema)
    spreads = _compute_spreads(metric, rows, partners)
    weights = np.sqrt((displacements**2).mean(axis=0) / np.where(spreads > 0, spreads, np.inf))
    return make_metric(replace(preprocessor, weights=weights / (weights.max() or 1)), settings)


def _pair_rows(sample: Dataset, max_pair_count: int) -> tuple[Dataset, Dataset]:
    """Return pseudo-random pairs of rows, as two datasets of equal length."""
    row_indices = np.argsort(sample.compute_hashes(), kind="stable")[:max_pair_count]
    return sample.take(row_indices), sample.take(np.roll(row_indices, 1))


def _compute_spreads(metric: Metric, rows: Dataset, partners: Dataset) -> Array:
    """Return the mean squared difference between each row and its partner, shape (feature_count,)."""
    row_points = metric.build_points(rows).take(np.arange(len(rows))[None])
    return compute_squared_differences(metric, row_points, metric.build_points(partners))[0].mean(axis=0)
