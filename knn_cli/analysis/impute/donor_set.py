"""Deduplicated donors, so that neither equal rows nor large ties slow the search."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from knn_cli.analysis.impute.distance import IncompleteRows
from knn_cli.preprocessing.dataset import Dataset, hash_rows
from knn_cli.utils.arrays import Array

OTHER_CODE = -3  # It differs from every category's code, and from UNSEEN_CODE.


@dataclass(frozen=True)
class DonorSet:
    """Distinct rows, in an order that is independent of the file's."""

    rows: IncompleteRows
    counts: Array  # shape (row_count,): the number of table rows that each represents
    sparse_hashes: Array  # shape (row_count, sparse_feature_count)

    @classmethod
    def from_rows(cls, rows: IncompleteRows, dataset: Dataset) -> tuple[Self, Array]:
        """Return the distinct `rows`, which were made from `dataset`, and each input row's index among them."""
        sparse_hashes = np.concatenate([np.empty((len(rows), 0)), *dataset.compute_sparse_hashes()], axis=1)
        first_indices, inverse = find_distinct_rows(rows.cells, rows.has_sparse, sparse_hashes)
        return cls(rows.take(first_indices), np.bincount(inverse), sparse_hashes[first_indices]), inverse

    def merge_equidistant(
        self, is_measured: Array, query_codes: Mapping[int, Array], target_axes: Array, can_average: bool
    ) -> DonorSet:
        """Return the donors that have `target_axes`, merged where they are equal on the axes in `is_measured`.

        On a category axis, all codes outside `query_codes` count as equal. Merged donors are equidistant from any query
        that has no other axis or code. With `can_average` their targets are averaged; otherwise those must be equal.
        """
        dense_count = self.rows.cells.shape[1]
        row_indices = np.flatnonzero(~np.isnan(self.rows.cells[:, target_axes[0]]))
        rows = self.rows.take(row_indices)
        for axis, codes in query_codes.items():
            column = rows.cells[:, axis]
            column[~np.isin(column, codes) & ~np.isnan(column)] = OTHER_CODE
        counts = self.counts[row_indices]
        sparse_hashes = self.sparse_hashes[row_indices]
        targets = rows.cells[:, target_axes]
        is_dense_key = is_measured[:dense_count].copy()
        is_dense_key[target_axes] = not can_average
        is_sparse_key = is_measured[dense_count:]
        first_indices, inverse = find_distinct_rows(
            rows.cells[:, is_dense_key], rows.has_sparse[:, is_sparse_key], sparse_hashes[:, is_sparse_key]
        )
        merged_counts = np.bincount(inverse, counts).astype(counts.dtype)
        # Averaging the offsets from one donor's value keeps equal values exact.
        means = targets[first_indices]
        np.add.at(means, inverse, (targets - means[inverse]) * (counts / merged_counts[inverse])[:, None])
        merged = rows.take(first_indices)
        merged.cells[:, ~is_dense_key] = np.nan
        merged.cells[:, target_axes] = means
        return DonorSet(merged, merged_counts, sparse_hashes[first_indices])


def find_distinct_rows(*matrices: Array) -> tuple[Array, Array]:
    """Return an index for each distinct row of `matrices`, in hash order, and each row's index in that list."""
    _, first_indices, inverse = np.unique(hash_rows(*matrices), return_index=True, return_inverse=True)
    duplicates = np.flatnonzero(first_indices[inverse] != np.arange(len(inverse)))
    originals = first_indices[inverse[duplicates]]
    if all(np.array_equal(matrix[duplicates], matrix[originals], equal_nan=True) for matrix in matrices):
        return first_indices, inverse
    all_indices = np.arange(len(inverse))  # Two different rows share a hash.
    return all_indices, all_indices
