"""Exact float64 distances, by rules 3 and 4 of docs/vote.md. Every search method re-ranks with these."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from knn_cli.errors import DataError
from knn_cli.messages import Column, Hint, Option
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.preprocessing.preprocessor import Preprocessor
from knn_cli.search.sparse_distances import SparseRows, compute_row_norms
from knn_cli.settings import ANGULAR_METRICS, Settings
from knn_cli.utils.arrays import CACHE_ELEMENT_COUNT, Array, iterate_slices
from knn_cli.utils.norms import compute_max_abs, compute_norm
from knn_cli.utils.parallel import ExecutionContext

MAX_DISTANCE = 1e307
MIN_ANGULAR_DISTANCE = 1e-14  # A smaller cosine or Pearson distance is rounding error, and counts as 0.
ZERO_VECTOR_TOLERANCE = 1e-12  # A row this small after subtracting its offsets is rounding error too.


class Points(NamedTuple):
    """Rows as a metric reads them: with missing numbers imputed, and only the columns that it uses."""

    numbers: Array  # shape (row_count, number_count)
    categories: Array  # shape (row_count, category_count)
    sparse: tuple[SparseRows, ...] = ()  # one per sparse feature

    def take(self, row_indices: Array | slice) -> Points:
        sparse = tuple(feature_rows.take(row_indices) for feature_rows in self.sparse)
        if isinstance(row_indices, slice):
            return Points(self.numbers[row_indices], self.categories[row_indices], sparse)
        return Points(self.numbers.take(row_indices, axis=0), self.categories.take(row_indices, axis=0), sparse)


@dataclass(frozen=True)
class Metric:
    """The Minkowski distance of some order, on scaled differences."""

    preprocessor: Preprocessor
    order: float
    used_mask: Array  # one flag per number column, then per category column, then per sparse feature
    number_factors: Array  # one per used number column
    category_weights: Array  # one per used category column
    sparse_factors: Array  # one per used sparse feature
    scale: str

    def build_points(self, dataset: Dataset) -> Points:
        numbers = dataset.numbers
        if not (dataset.statistics and dataset.statistics.is_complete):
            numbers = self.preprocessor.impute_missing(numbers)
        if self.scale == "none":  # Every other scale drops constant dimensions.
            numbers = self.preprocessor.remove_rounding_error(numbers)
        number_count = numbers.shape[1]
        dense_count = number_count + dataset.categories.shape[1]
        number_mask, category_mask, sparse_mask = np.split(self.used_mask, [number_count, dense_count])
        sparse = tuple(
            SparseRows.from_csr(transform.to_matrix(values, self.scale))
            for transform, values, is_used in zip(self.preprocessor.transforms, dataset.sparse, sparse_mask)
            if is_used
        )
        if self.used_mask.all():
            return Points(numbers, dataset.categories, sparse)
        return Points(numbers.compress(number_mask, axis=1), dataset.categories.compress(category_mask, axis=1), sparse)

    def compute_coordinates(self, numbers: Array) -> Array:
        """Return coordinates whose differences, times `coordinate_factors`, determine the distance."""
        return numbers

    @property
    def coordinate_factors(self) -> Array:
        return self.number_factors

    @property
    def zero_threshold(self) -> float:
        """Coordinates that are closer than this are at distance 0."""
        return 0.0

    def to_coordinate_distance(self, distance: float) -> float:
        """Return the distance between the coordinates of two rows that are `distance` apart."""
        return distance

    def compute_distances(self, points: Points, row_indices: Array, queries: Points) -> Array:
        """Return the distance from query j to row `row_indices[i, j]`, shape (candidate_count, query_count)."""
        dimension_count = int(self.used_mask.sum())
        distances = compute_tiled_distances(self._compute_tile, points, row_indices, queries, dimension_count)
        return np.fmin(distances, MAX_DISTANCE, out=distances)

    def compute_differences(self, rows: Points, queries: Points) -> Array:
        """Return the signed, scaled and weighted differences, shape (candidate_count, query_count, dimension_count).

        `rows.numbers` may be overwritten.
        """
        differences = rows.numbers.astype(np.float64, copy=False)
        differences -= queries.numbers.astype(np.float64, copy=False)
        factors = self.number_factors
        if len(factors) < 32:  # NumPy broadcasts slowly along a short last axis.
            factors = np.tile(factors, (differences.shape[1], 1))
        differences *= factors
        if len(self.category_weights):
            category_differences = (rows.categories != queries.categories) * self.category_weights
            differences = np.concatenate([differences, category_differences], axis=-1)
        if rows.sparse:
            sparse_distances = [
                feature_rows.compute_distances(feature_queries)
                for feature_rows, feature_queries in zip(rows.sparse, queries.sparse)
            ]
            sparse_differences = np.stack(sparse_distances, axis=-1) * self.sparse_factors
            differences = np.concatenate([differences, sparse_differences], axis=-1)
        return differences

    def _compute_tile(self, rows: Points, queries: Points) -> Array:
        return compute_norm(self.compute_differences(rows, queries), self.order)


@dataclass(frozen=True)
class AngularMetric(Metric):
    """The cosine or Pearson distance, computed as half the squared distance between unit vectors."""

    offsets: tuple[Array, ...]  # subtracted in turn before scaling
    is_centred: bool  # True for Pearson

    def compute_coordinates(self, numbers: Array) -> Array:
        """Return unit vectors with one extra dimension. A zero vector points along it, at distance 1 from others."""
        number_count = numbers.shape[-1]
        unit_vectors = np.empty((*numbers.shape[:-1], number_count + 1))
        scaled = unit_vectors[..., :number_count]
        scaled[...] = numbers
        with np.errstate(over="ignore", under="ignore", invalid="ignore", divide="ignore"):
            for offset in self.offsets:
                scaled -= offset
            if self.offsets or (self.number_factors != 1).any():
                np.clip(scaled * self.number_factors, -1e302, 1e302, out=scaled)
            if self.is_centred or self.offsets:
                min_magnitude = 1 if self.offsets else 0
                tolerances = ZERO_VECTOR_TOLERANCE * np.maximum(compute_max_abs(scaled), min_magnitude)
                if self.is_centred:
                    scaled -= scaled.mean(axis=-1, keepdims=True)
                scaled[compute_max_abs(scaled) <= tolerances] = 0
            unit_vectors[..., number_count] = 0
            norms = compute_norm(unit_vectors, 2)
            is_zero_vector = norms == 0
            unit_vectors[is_zero_vector, number_count] = 1
            unit_vectors /= np.where(is_zero_vector, 1, norms)[..., None]
        return unit_vectors

    @property
    def coordinate_factors(self) -> Array:
        return np.ones(len(self.number_factors) + 1)

    @property
    def zero_threshold(self) -> float:
        return math.sqrt(2 * MIN_ANGULAR_DISTANCE)

    def to_coordinate_distance(self, distance: float) -> float:
        return math.sqrt(2 * distance)

    def compute_differences(self, rows: Points, queries: Points) -> Array:
        differences = self.compute_coordinates(rows.numbers)
        differences -= self.compute_coordinates(queries.numbers)
        return differences

    def _compute_tile(self, rows: Points, queries: Points) -> Array:
        return _compute_angular_distances(self.compute_differences(rows, queries))


@dataclass(frozen=True)
class SparseCosineMetric(Metric):
    """The cosine distance with sparse features. Its points are already unit vectors, so its factors are all 1."""

    base_metric: Metric  # scales and weights the rows before they are normalized
    offsets: tuple[Array, ...]

    def build_points(self, dataset: Dataset) -> Points:
        """Return unit vectors with one extra sparse feature of one dimension, along which zero vectors point."""
        numbers, categories, sparse = self.base_metric.build_points(dataset)
        matrices = [feature_rows.to_csr() for feature_rows in sparse]
        sparse_factors = self.base_metric.sparse_factors
        numbers = numbers.astype(np.float64)
        with np.errstate(over="ignore", under="ignore"):
            for offset in self.offsets:
                numbers -= offset
            numbers = np.clip(numbers * self.base_metric.number_factors, -1e302, 1e302)
            sparse_norms = np.column_stack([compute_row_norms(matrix) for matrix in matrices]) * sparse_factors
            norms = compute_norm(np.column_stack([numbers, np.minimum(sparse_norms, 1e302)]), 2)
            # Subtracting an offset can leave rounding error where the result should be zero.
            tolerance = ZERO_VECTOR_TOLERANCE if self.offsets else 0
            is_zero_vector = ~sparse_norms.any(axis=1) & (compute_max_abs(numbers) <= tolerance)
            norms[is_zero_vector] = np.inf
            unit_matrices = []
            for matrix, factor in zip(matrices, sparse_factors):
                values = matrix.data * factor / np.repeat(norms, np.diff(matrix.indptr))
                unit_matrices.append(csr_array((values, matrix.indices, matrix.indptr), matrix.shape))
            unit_matrices.append(csr_array(is_zero_vector[:, None].astype(np.float64)))
            return Points(numbers / norms[:, None], categories, tuple(map(SparseRows.from_csr, unit_matrices)))

    def to_coordinate_distance(self, distance: float) -> float:
        return math.sqrt(2 * max(distance, MIN_ANGULAR_DISTANCE))

    def _compute_tile(self, rows: Points, queries: Points) -> Array:
        return _compute_angular_distances(self.compute_differences(rows, queries))


@dataclass(frozen=True)
class LearnedMetric(Metric):
    """The Euclidean distance between learned embeddings, whose dimensions belong to no feature."""

    embed_dataset: Callable[[Dataset], Array]

    def build_points(self, dataset: Dataset) -> Points:
        return Points(self.embed_dataset(dataset), dataset.categories[:, :0])


def compute_tiled_distances(
    compute_tile: Callable[[Any, Any], Array], points: Any, row_indices: Array, queries: Any, dimension_count: int
) -> Array:
    """Return the distance from query j to row `row_indices[i, j]`, by calling `compute_tile` on cache-sized tiles."""
    candidate_count, query_count = row_indices.shape
    distances = np.empty(row_indices.shape)
    pairs_per_tile = max(1, CACHE_ELEMENT_COUNT // max(1, dimension_count))
    with np.errstate(all="ignore"):
        for query_slice in iterate_slices(query_count, pairs_per_tile // candidate_count):
            for candidate_slice in iterate_slices(candidate_count, pairs_per_tile):
                tile = (candidate_slice, query_slice)
                distances[tile] = compute_tile(points.take(row_indices[tile]), queries.take(query_slice))
    return distances


def _compute_angular_distances(differences: Array) -> Array:
    """Return half the squared norm of the differences between unit vectors."""
    distances = np.einsum("...i,...i", differences, differences) / 2
    distances[distances < MIN_ANGULAR_DISTANCE] = 0
    return distances


def make_metric(preprocessor: Preprocessor, settings: Settings, context: ExecutionContext | None = None) -> Metric:
    """Return the metric of `settings`, or raise DataError if it does not support the features."""
    scale = settings.effective_scale
    name = settings.metric
    if name == "learned":
        return _make_learned_metric(preprocessor, scale, context or ExecutionContext(threads=1))
    factors = preprocessor.compute_scale_factors(scale)
    sparse_features = preprocessor.schema.sparse_features
    if sparse_features and (name == "pearson" or (name != "cosine" and settings.norm_order != 2)):
        feature = sparse_features[0]
        raise DataError(
            t"The {name} metric cannot measure {Column(feature.name)} ({feature.type_name}). Use euclidean or cosine."
        )
    if name in ANGULAR_METRICS:
        return _make_angular_metric(preprocessor, scale, factors, name)
    return _make_minkowski_metric(preprocessor, scale, factors, factors > 0, settings.norm_order)


def _make_learned_metric(preprocessor: Preprocessor, scale: str, context: ExecutionContext) -> LearnedMetric:
    embedding = preprocessor.embedding
    assert embedding, "The embedding must be fitted before its metric is made."
    return LearnedMetric(
        preprocessor,
        order=2.0,
        used_mask=np.ones(embedding.dimension_count, bool),
        number_factors=np.ones(embedding.dimension_count),
        category_weights=np.empty(0),
        sparse_factors=np.empty(0),
        scale=scale,
        embed_dataset=embedding.create_transform(preprocessor.schema, context.without_progress()),
    )


def _make_minkowski_metric(
    preprocessor: Preprocessor, scale: str, factors: Array, used_mask: Array, order: float
) -> Metric:
    boundaries = [preprocessor.statistics.dimension_count, len(factors) - len(preprocessor.schema.sparse_features)]
    number_factors, category_weights, sparse_factors = (
        section[section_mask]
        for section, section_mask in zip(np.split(factors, boundaries), np.split(used_mask, boundaries))
    )
    return Metric(preprocessor, order, used_mask, number_factors, category_weights, sparse_factors, scale)


def _make_angular_metric(preprocessor: Preprocessor, scale: str, factors: Array, name: str) -> Metric:
    number_count = preprocessor.statistics.dimension_count
    category_count = len(factors) - number_count - len(preprocessor.schema.sparse_features)
    if category_count > 0:
        hint = Hint(t" Exclude the category columns with {Option('ignore')}, or use another metric.")
        raise DataError(t"The {name} metric needs numbers.{hint}")
    used_mask = preprocessor.get_active_mask(scale)
    base_metric = _make_minkowski_metric(preprocessor, scale, factors, used_mask, 2.0)
    offsets = tuple(offset[used_mask[:number_count]] for offset in preprocessor.compute_offsets(scale))
    if len(base_metric.sparse_factors):
        return SparseCosineMetric(
            preprocessor,
            order=2.0,
            used_mask=used_mask,
            number_factors=np.ones(len(base_metric.number_factors)),
            category_weights=base_metric.category_weights,
            sparse_factors=np.ones(len(base_metric.sparse_factors) + 1),
            scale=scale,
            base_metric=base_metric,
            offsets=offsets,
        )
    min_column_count = 3 if name == "pearson" else 2
    if len(used_mask) < min_column_count:
        raise DataError(f"The {name} metric needs {min_column_count} or more columns, and there are {len(used_mask)}.")
    if used_mask.sum() < min_column_count:
        raise DataError(
            f"The {name} metric needs {min_column_count} or more columns that vary. The training rows, or the "
            f"training split of an evaluation, have {used_mask.sum()}. Use another metric."
        )
    return AngularMetric(
        preprocessor,
        order=2.0,
        used_mask=used_mask,
        number_factors=base_metric.number_factors,
        category_weights=base_metric.category_weights,
        sparse_factors=base_metric.sparse_factors,
        scale=scale,
        offsets=offsets,
        is_centred=name == "pearson",
    )
