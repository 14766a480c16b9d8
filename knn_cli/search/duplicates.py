"""Collapse equal rows into one set with a count, so that a million duplicates are not a million ties."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knn_cli.preprocessing.dataset import hash_rows
from knn_cli.search.candidates import expand_segments, find_segment_groups
from knn_cli.search.distances import Points
from knn_cli.utils.arrays import Array, sample_indices
from knn_cli.utils.segments import find_runs

DUPLICATE_SAMPLE_SIZE = 2048  # also the minimum row count at which duplicates are collapsed


@dataclass(frozen=True)
class DuplicateMap:
    first_rows: Array  # shape (set_count,)
    counts: Array  # shape (set_count,)
    starts: Array  # shape (set_count,): each set's offset in `members`
    set_indices: Array  # shape (row_count,)

    @cached_property
    def members(self) -> Array:
        """The row indices, sorted by set."""
        return np.argsort(self.set_indices, kind="stable")


def find_duplicates(points: Points, keys: tuple[Array, ...]) -> DuplicateMap | None:
    """Return the sets of rows with equal points and `keys`, or None if a sample shows few duplicates."""
    row_count = len(points.numbers)
    if row_count < DUPLICATE_SAMPLE_SIZE or not _has_many_duplicates(points, keys):
        return None
    matrices = _to_matrices(points, keys, slice(None))
    hashes = hash_rows(*matrices)
    order = np.argsort(hashes)
    starts, counts = find_runs(hashes[order])
    set_indices = np.empty(row_count, np.intp)
    set_indices[order] = np.repeat(np.arange(len(starts)), counts)
    first_rows = np.minimum.reduceat(order, starts)
    if _has_hash_collision(points, matrices, first_rows[set_indices]):
        return None
    return DuplicateMap(first_rows, counts, starts, set_indices)


def _has_hash_collision(points: Points, matrices: list[Array], representatives: Array) -> bool:
    """Return True if any row i differs from row `representatives[i]`, which has the same hash."""
    if any((matrix.take(representatives, axis=0) != matrix).any() for matrix in matrices):
        return True
    if not points.sparse:
        return False
    duplicate_rows = np.flatnonzero(representatives != np.arange(len(representatives)))
    original_rows = representatives[duplicate_rows]
    return any(
        feature_rows.take(duplicate_rows).compute_distances(feature_rows.take(original_rows)).any()
        for feature_rows in points.sparse
    )


def _to_matrices(points: Points, keys: tuple[Array, ...], row_indices: Array | slice) -> list[Array]:
    """Return dense matrices that identify these rows. Each sparse feature is represented by its hash."""
    numbers, categories, sparse = points.take(row_indices)
    sparse_hashes = [feature_rows.compute_hashes()[:, None] for feature_rows in sparse]
    key_columns = [key[row_indices, None] for key in keys]
    return [numbers, categories, *sparse_hashes, *key_columns]


def _has_many_duplicates(points: Points, keys: tuple[Array, ...]) -> bool:
    """Return True if, in a sample, the average row has over four duplicates, or most rows equal their successor."""
    row_count = len(points.numbers)
    column_count = sum(matrix.shape[1] for matrix in _to_matrices(points, keys, slice(1)))
    sample_size = min(DUPLICATE_SAMPLE_SIZE, max(256, (1 << 18) // column_count))
    sample = sample_indices(row_count - 1, sample_size)
    hashes = hash_rows(*_to_matrices(points, keys, sample))
    successor_hashes = hash_rows(*_to_matrices(points, keys, sample + 1))
    _, run_lengths = find_runs(np.sort(hashes))
    duplicates_per_row = (run_lengths * (run_lengths - 1)).sum() * row_count / len(sample) ** 2
    return duplicates_per_row > 4 or np.mean(hashes == successor_hashes) > 0.5


class ExclusionSubsets(NamedTuple):
    """A subset is the rows of one duplicate set that are excluded together: those of one group, or a single row."""

    keys: Array  # shape (subset_count,), sorted: exclusion_id * set_count + set_index
    sizes: Array  # shape (subset_count,)
    subset_indices: Array  # shape (row_count,)


class Payload(NamedTuple):
    """An opaque value per row, which the search returns with that row."""

    values: Array  # shape (row_count,)
    # If True, equidistant rows share an entry that holds their mean. Otherwise only those with equal values do.
    is_averaged: bool = False
    max_batch_size: int = 4096  # the most queries that the caller accepts in one batch


class DuplicateSets:
    """The rows as the generators see them. A set is one row, or all the equal rows that may share an entry."""

    def __init__(self, points: Points, groups: Array | None, payload: Payload) -> None:
        self._row_payloads = payload.values
        self._row_groups = groups
        self.is_averaged = payload.is_averaged
        self.points = points
        self.payloads = payload.values
        self.groups = groups
        duplicates = find_duplicates(points, () if payload.is_averaged else (payload.values,))
        self.duplicates = duplicates
        if duplicates is None:
            return
        self.points = points.take(duplicates.first_rows)
        if payload.is_averaged:
            self.payloads = compute_set_means(duplicates.set_indices, payload.values, duplicates.first_rows)
        else:
            self.payloads = payload.values[duplicates.first_rows]
        if groups is not None:
            stops = duplicates.starts + duplicates.counts
            self.groups = find_segment_groups(groups[duplicates.members], duplicates.starts, stops)

    def __len__(self) -> int:
        return len(self.payloads)

    def get_row_counts(self, set_indices: Array) -> Array:
        return self.duplicates.counts[set_indices] if self.duplicates else np.ones(set_indices.shape, np.intp)

    def get_first_rows(self, set_indices: Array) -> Array:
        return self.duplicates.first_rows[set_indices] if self.duplicates else set_indices

    def get_set_indices(self, row_indices: Array) -> Array:
        return self.duplicates.set_indices[row_indices] if self.duplicates else row_indices

    def expand_sets(self, set_indices: Array, max_row_counts: Array | int) -> tuple[Array, Array]:
        """Return the first `max_row_counts` rows of each set, concatenated, and each one's index in `set_indices`."""
        if not self.duplicates:
            return set_indices, np.arange(len(set_indices))
        counts = np.minimum(self.duplicates.counts[set_indices], max_row_counts)
        member_indices, source_indices = expand_segments(self.duplicates.starts[set_indices], counts)
        return self.duplicates.members[member_indices], source_indices

    def get_exclusion_ids(self, row_indices: Array) -> Array:
        """Return what is excluded with each row: its group, or without groups its own index. -1 maps to -1."""
        if self._row_groups is None:
            return row_indices
        return np.where(row_indices < 0, -1, self._row_groups[row_indices])

    @cached_property
    def exclusion_subsets(self) -> ExclusionSubsets:
        row_indices = np.arange(len(self._row_payloads))
        row_keys = self.get_exclusion_ids(row_indices).astype(np.int64) * len(self) + self.get_set_indices(row_indices)
        keys, subset_indices, sizes = np.unique(row_keys, return_inverse=True, return_counts=True)
        return ExclusionSubsets(keys, sizes, subset_indices)

    def subtract_excluded_rows(
        self, exclusion_ids: Array, set_indices: Array, row_counts: Array, payloads: Array
    ) -> None:
        """Remove each query's excluded rows from `row_counts` and `payloads`, in place.

        `exclusion_ids` has shape (query_count,), and the other arrays (entry_count, query_count).
        """
        if self._row_groups is None:
            subset_indices = np.broadcast_to(exclusion_ids, set_indices.shape)
            excluded_sets = np.where(exclusion_ids < 0, -1, self.get_set_indices(exclusion_ids))
            is_affected = (set_indices == excluded_sets) & (row_counts > 0)
            row_counts -= is_affected
        elif self.duplicates:
            subsets = self.exclusion_subsets
            keys = exclusion_ids.astype(np.int64) * len(self) + set_indices
            subset_indices = np.minimum(np.searchsorted(subsets.keys, keys), len(subsets.keys) - 1)
            is_affected = (subsets.keys[subset_indices] == keys) & (row_counts > 0)
            row_counts -= subsets.sizes[subset_indices] * is_affected
        else:  # The generator has already skipped the group's rows.
            return
        if self.duplicates and self.is_averaged:
            payloads[is_affected] = self._complement_means[subset_indices[is_affected]]

    @cached_property
    def _complement_means(self) -> Array:
        """For each exclusion subset, the mean payload of the other rows of its set."""
        values = self._row_payloads
        keys, sizes, subset_indices = self.exclusion_subsets
        row_sets = self.get_set_indices(np.arange(len(values)))
        subset_sets = keys % len(self)
        deviation_sums = np.bincount(subset_indices, values - self.payloads[row_sets])
        complement_sizes = np.maximum(self.get_row_counts(subset_sets) - sizes, 1)
        means = self.payloads[subset_sets] - deviation_sums / complement_sizes
        # Without its minimum or maximum a set may be constant, or far smaller in magnitude, so that mean is recomputed.
        for reduction, identity in ((np.minimum, np.inf), (np.maximum, -np.inf)):
            extremes = np.full(len(self), identity)
            reduction.at(extremes, row_sets, values)
            is_extreme = values == extremes[row_sets]
            extreme_subsets = np.zeros(len(self), np.intp)
            extreme_subsets[row_sets[is_extreme]] = subset_indices[is_extreme]
            other_rows = np.flatnonzero(subset_indices != extreme_subsets[row_sets])
            if len(other_rows):
                reference_indices = np.zeros(len(self), np.intp)
                reference_indices[row_sets[other_rows]] = np.arange(len(other_rows))
                means[extreme_subsets] = compute_set_means(row_sets[other_rows], values[other_rows], reference_indices)
        return means


def compute_set_means(
    set_indices: Array, values: Array, reference_indices: Array, weights: Array | float = 1.0
) -> Array:
    """Return each set's weighted mean, shape (set_count,).

    Deviations are taken from `values[reference_indices]`, so that the mean of equal values is exactly that value.
    """
    references = values[reference_indices]
    weights = np.broadcast_to(weights, set_indices.shape)
    fractions = weights / np.bincount(set_indices, weights)[set_indices]
    return references + np.bincount(set_indices, (values - references[set_indices]) * fractions, len(references))
