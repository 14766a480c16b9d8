"""Distances between incomplete rows: over the features that both have, with a penalty for those the donor lacks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from knn_cli.errors import DataError
from knn_cli.messages import Hint, Option
from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.schema.features.base import MISSING_CODE
from knn_cli.search.distances import MAX_DISTANCE, MIN_ANGULAR_DISTANCE, ZERO_VECTOR_TOLERANCE, compute_tiled_distances
from knn_cli.search.sparse_distances import SparseRows
from knn_cli.settings import ANGULAR_METRICS
from knn_cli.utils.arrays import Array
from knn_cli.utils.norms import compute_norm
from knn_cli.utils.segments import compute_offsets

# A feature that the query has and the donor lacks counts as this fraction of the query's RMS difference on it.
# Of the values tried, it gave the lowest error on the tables of benchmarks/impute.py.
PENALTY_FRACTION = 0.5


def build_cell_matrix(dataset: Dataset, sparse_codes: Sequence[Array]) -> Array:
    """Return the numbers, the category codes and `sparse_codes` as one float64 matrix, with NaN for missing cells."""
    codes = np.column_stack([dataset.categories, *sparse_codes])
    codes = np.where(codes == MISSING_CODE, np.nan, codes)
    return np.concatenate([dataset.numbers, codes], axis=1, dtype=np.float64)


@dataclass(frozen=True)
class IncompleteRows:
    cells: Array  # shape (row_count, dense_axis_count), from `build_cell_matrix`
    sparse: tuple[SparseRows, ...]
    has_sparse: Array  # shape (row_count, sparse_feature_count): False where the value is missing

    @classmethod
    def from_dataset(cls, dataset: Dataset, training_set: TrainingSet, sparse_codes: Sequence[Array]) -> IncompleteRows:
        """Convert `dataset`. `sparse_codes` has a column per imputed sparse feature, for voting and not distances."""
        scale = training_set.settings.effective_scale
        sparse = tuple(
            SparseRows.from_csr(transform.to_matrix(values, scale))
            for transform, values in zip(training_set.preprocessor.transforms, dataset.sparse)
        )
        has_sparse = np.array([~values.get_missing_mask() for values in dataset.sparse], bool)
        return cls(build_cell_matrix(dataset, sparse_codes), sparse, has_sparse.reshape(len(sparse), len(dataset)).T)

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, row_indices: Array | slice) -> IncompleteRows:
        sparse = tuple(sparse_rows.take(row_indices) for sparse_rows in self.sparse)
        return IncompleteRows(self.cells[row_indices], sparse, self.has_sparse[row_indices])

    def get_present_mask(self) -> Array:
        """Return whether each row has each axis, shape (..., axis_count)."""
        return np.concatenate([~np.isnan(self.cells), self.has_sparse], axis=-1)


class NanDistance:
    """The training set's metric, for incomplete rows. The axes are the cell columns, then one per sparse feature."""

    def __init__(self, training_set: TrainingSet, training_rows: IncompleteRows) -> None:
        settings = training_set.settings
        if settings.metric == "learned":
            hint = Hint(t" Use another {Option('metric')}.")
            raise DataError(t"A learned distance would leak the label into the filled cells.{hint}")
        training_set.check_metric()
        self.preprocessor = training_set.preprocessor
        self.scale = settings.effective_scale
        self.order = settings.norm_order
        self.metric_name = settings.metric
        self.is_angular = settings.metric in ANGULAR_METRICS
        self.numeric_axis_count = self.preprocessor.statistics.dimension_count
        self.dense_axis_count = training_rows.cells.shape[1]

        factors = self.preprocessor.compute_scale_factors(self.scale)
        codes = training_set.dataset.categories
        category_stop = self.numeric_axis_count + codes.shape[1]
        if self.scale != "none":  # Missing cells do not make a constant column vary.
            min_codes = codes.min(axis=0, where=codes != MISSING_CODE, initial=np.iinfo(codes.dtype).max)
            factors[self.numeric_axis_count : category_stop] *= codes.max(axis=0) > min_codes
        # Each measured feature has an equal fraction, which its axes divide.
        feature_indices = training_set.schema.feature_index_by_dimension
        fractions = (factors > 0) / np.bincount(feature_indices)[feature_indices]
        sparse_code_axes = np.full(self.dense_axis_count - category_stop, category_stop)
        self.axis_fractions = np.insert(fractions / (fractions.sum() or 1), sparse_code_axes, 0)
        self.factors = np.insert(factors, sparse_code_axes, 0)

        # Each category column has consecutive entries: one for UNSEEN_CODE, and then one per code.
        code_columns = training_rows.cells[:, self.numeric_axis_count :].T
        code_counts = [np.bincount(column[column >= 0].astype(np.intp) + 1, minlength=1) for column in code_columns]
        self._code_frequencies = np.concatenate([[], *(counts / np.maximum(counts.sum(), 1) for counts in code_counts)])
        self._entry_counts = np.array([len(counts) for counts in code_counts], np.intp)
        self._sparse_rms_norms = [
            compute_norm(sparse_rows.matrix.row_norms[None] * is_present, 2)[0] / np.sqrt(max(is_present.sum(), 1))
            for sparse_rows, is_present in zip(training_rows.sparse, training_rows.has_sparse.T)
        ]

    def compute_distances(self, donors: IncompleteRows, donor_indices: Array, queries: IncompleteRows) -> Array:
        """Return float64 distances, shaped like `donor_indices`: (candidate_count, query_count).

        The distance between rows that share no feature is infinite.
        """
        axis_count = len(self.factors)
        if not self.is_angular:
            return compute_tiled_distances(self._compute_minkowski, donors, donor_indices, queries, axis_count)
        # An angle has no per-feature difference, so the penalty scales with the query's mean distance to all donors.
        distances = compute_tiled_distances(self._compute_angular, donors, donor_indices, queries, axis_count)
        is_finite = np.isfinite(distances)
        mean_distances = distances.sum(axis=0, where=is_finite) / np.maximum(is_finite.sum(axis=0), 1)
        ratios = compute_tiled_distances(self._compute_unshared_ratios, donors, donor_indices, queries, axis_count)
        return distances + PENALTY_FRACTION**2 * mean_distances * ratios

    def compute_penalties(self, queries: IncompleteRows) -> Array:
        """Return the unscaled difference from a donor that lacks an axis, shape (query_count, axis_count).

        It is 0 where the query lacks the axis.
        """
        statistics = self.preprocessor.statistics
        offsets = queries.cells[:, : self.numeric_axis_count] - statistics.minimum - statistics.mean
        rms_differences = [np.hypot(offsets, statistics.deviation)]
        codes = queries.cells[:, self.numeric_axis_count :]
        entry_indices = np.nan_to_num(codes).astype(np.intp) + 1
        entry_indices *= (entry_indices > 0) & (entry_indices < self._entry_counts)
        frequencies = self._code_frequencies[compute_offsets(self._entry_counts) + entry_indices]
        rms_differences.append(np.sqrt(1 - frequencies) * ~np.isnan(codes))
        if queries.sparse:  # Two sparse rows are assumed to be orthogonal.
            rms_differences.append(np.hypot(_get_sparse_norms(queries), self._sparse_rms_norms) * queries.has_sparse)
        return PENALTY_FRACTION * np.fmax(np.concatenate(rms_differences, axis=1), 0)

    def _compute_unshared_ratios(self, donors: IncompleteRows, queries: IncompleteRows) -> Array:
        """Return the number of features that only the query has, divided by the number of shared features."""
        query_fractions = queries.get_present_mask() * self.axis_fractions
        is_in_donor = donors.get_present_mask()
        shared_fractions = (query_fractions * is_in_donor).sum(axis=-1)
        unshared_fractions = (query_fractions * ~is_in_donor).sum(axis=-1)
        return np.where(shared_fractions > 0, unshared_fractions / shared_fractions, 0)

    def _compute_minkowski(self, donors: IncompleteRows, queries: IncompleteRows) -> Array:
        """Return Minkowski distances with penalties, rescaled by the fraction of features that are shared."""
        differences = donors.cells - queries.cells
        np.sign(differences[..., self.numeric_axis_count :], out=differences[..., self.numeric_axis_count :])
        if donors.sparse:
            differences = np.concatenate([differences, _compute_sparse_distances(donors, queries)], axis=-1)
        is_shared = differences == differences  # False for NaN
        shared_fractions = np.einsum("...i,i", is_shared, self.axis_fractions)
        differences = np.where(is_shared, differences, self.compute_penalties(queries))
        distances = compute_norm(differences * self.factors, self.order) / shared_fractions ** (1 / self.order)
        return np.where(shared_fractions > 0, np.fmin(distances, MAX_DISTANCE), np.inf)

    def _compute_angular(self, donors: IncompleteRows, queries: IncompleteRows) -> Array:
        """Return angular distances on the shared axes. They do not grow with the axis count, so are not rescaled."""
        dense_count = self.dense_axis_count
        is_dense_shared = ~np.isnan(donors.cells - queries.cells) & (self.factors[:dense_count] > 0)
        is_sparse_shared = donors.has_sparse & queries.has_sparse
        donor_vectors = self._compute_unit_vectors(donors, is_dense_shared, is_sparse_shared)
        query_vectors = self._compute_unit_vectors(queries, is_dense_shared, is_sparse_shared)
        is_donor_nonzero = donor_vectors.any(axis=-1)
        is_query_nonzero = query_vectors.any(axis=-1)
        if donors.sparse:
            cosines = np.einsum("...i,...i", donor_vectors[..., :dense_count], query_vectors[..., :dense_count])
            sparse_cosines = _compute_sparse_cosines(donors, queries)
            sparse_terms = sparse_cosines * donor_vectors[..., dense_count:] * query_vectors[..., dense_count:]
            cosines += sparse_terms.sum(axis=-1)
            distances = np.where(is_donor_nonzero | is_query_nonzero, 1 - cosines, 0)
        else:
            chord_lengths = compute_norm(donor_vectors - query_vectors, 2)
            distances = np.where(is_donor_nonzero == is_query_nonzero, chord_lengths**2 / 2, 1)
        distances = np.where(distances < MIN_ANGULAR_DISTANCE, 0, distances)
        is_sparse_measured = is_sparse_shared & (self.factors[dense_count:] > 0)
        has_shared_axis = is_dense_shared.any(axis=-1) | is_sparse_measured.any(axis=-1)
        return np.where(has_shared_axis, distances, np.inf)

    def _compute_unit_vectors(self, rows: IncompleteRows, is_dense_shared: Array, is_sparse_shared: Array) -> Array:
        """Return unit vectors on the shared axes, or zeros for a row that has no direction on them."""
        dense_count = self.dense_axis_count
        vectors = rows.cells
        offsets = self.preprocessor.compute_offsets(self.scale)
        for offset in offsets:
            vectors = vectors - np.pad(offset, (0, dense_count - self.numeric_axis_count))
        vectors = np.where(is_dense_shared, np.clip(vectors * self.factors[:dense_count], -1e302, 1e302), 0)
        zero_threshold = ZERO_VECTOR_TOLERANCE * np.abs(vectors).max(axis=-1, keepdims=True, initial=bool(offsets))
        if self.metric_name == "pearson":
            means = vectors.sum(axis=-1) / np.maximum(is_dense_shared.sum(axis=-1), 1)
            vectors -= is_dense_shared * means[..., None]
        vectors *= np.abs(vectors).max(axis=-1, keepdims=True, initial=0) > zero_threshold
        if rows.sparse:
            sparse_norms = is_sparse_shared * _get_sparse_norms(rows) * self.factors[dense_count:]
            vectors = np.concatenate([vectors, sparse_norms], axis=-1)
        return np.nan_to_num(vectors / compute_norm(vectors, 2)[..., None])


def _compute_sparse_distances(donors: IncompleteRows, queries: IncompleteRows) -> Array:
    """Return Euclidean distances, shape (..., sparse_feature_count), with NaN where either value is missing."""
    feature_distances = [
        donor_rows.compute_distances(query_rows) for donor_rows, query_rows in zip(donors.sparse, queries.sparse)
    ]
    return np.where(donors.has_sparse & queries.has_sparse, np.stack(feature_distances, axis=-1), np.nan)


def _compute_sparse_cosines(donors: IncompleteRows, queries: IncompleteRows) -> Array:
    """Return cosines by the law of cosines, shape (..., sparse_feature_count), with 0 where one is undefined."""
    donor_norms = _get_sparse_norms(donors)
    query_norms = _get_sparse_norms(queries)
    distances = _compute_sparse_distances(donors, queries)
    cosines = (donor_norms**2 + query_norms**2 - distances**2) / (2 * donor_norms * query_norms)
    return np.nan_to_num(cosines, posinf=0, neginf=0)


def _get_sparse_norms(rows: IncompleteRows) -> Array:
    """Return Euclidean norms, shape (..., sparse_feature_count)."""
    return np.stack([sparse_rows.matrix.row_norms[sparse_rows.row_indices] for sparse_rows in rows.sparse], axis=-1)
