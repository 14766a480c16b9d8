"""Fill discrete columns: those of integers with a few repeated values, whose mean may be a code that does not exist."""

import numpy as np

from knn_cli.analysis.impute.discrete_groups import MISSING_CODE, ColumnGroup, find_groups
from knn_cli.analysis.impute.donor_set import DonorSet
from knn_cli.schema.columns.numeric_sample import MAX_LOW_CARDINALITY
from knn_cli.schema.schema import Schema
from knn_cli.search.results import TIE_TOLERANCE, NeighbourBatch
from knn_cli.utils.arrays import Array, iterate_slices, sort_unique

TIEBREAK_WEIGHT = 1e-6  # Of two medians, the value with more votes wins.


def find_discrete_values(schema: Schema, donors: DonorSet) -> dict[int, Array]:
    """Return the sorted distinct values of each discrete axis."""
    values_by_axis = {}
    for feature in schema.features:
        axis = schema.dimensions_by_feature[feature.name]
        if not feature.has_numeric_cells or not isinstance(axis, int):
            continue
        column = donors.rows.cells[:, axis]
        first_values = _get_distinct_values(column[: 10 * MAX_LOW_CARDINALITY])
        if len(first_values) > MAX_LOW_CARDINALITY:  # The first rows rule out most columns.
            continue
        values = _get_distinct_values(column)
        is_repeated = 2 * len(values) <= donors.counts[~np.isnan(column)].sum()
        if 0 < len(values) <= MAX_LOW_CARDINALITY and is_repeated and (values == np.floor(values)).all():
            values_by_axis[axis] = values
    return values_by_axis


def _get_distinct_values(column: Array) -> Array:
    return sort_unique(column[~np.isnan(column)])


class DiscreteVotes:
    """Collect each value's probability for the missing discrete cells, and then select the values."""

    def __init__(self, values_by_axis: dict[int, Array], is_missing: Array) -> None:
        self._values_by_axis = values_by_axis
        self._axis_count = is_missing.shape[1]
        self.is_discrete = np.zeros(self._axis_count, bool)
        self.is_discrete[list(values_by_axis)] = True
        self._is_missing = is_missing & self.is_discrete
        self._flat_indices = np.flatnonzero(self._is_missing)
        max_value_count = max(map(len, values_by_axis.values()), default=0)
        self._padded_values = np.full((self._axis_count, max_value_count), np.inf)
        for axis, values in values_by_axis.items():
            self._padded_values[axis, : len(values)] = values
        self._probabilities = np.zeros((len(self._flat_indices), max_value_count))

    def _get_cell_indices(self, query_indices: Array, axes: Array | int) -> Array:
        return np.searchsorted(self._flat_indices, query_indices * self._axis_count + axes)

    def record_votes(self, query_indices: Array, axes: Array, neighbours: NeighbourBatch, weights: Array) -> None:
        """Record one cell per column of `neighbours` and `weights`. The payloads are the donors' values."""
        value_columns = self._padded_values[axes].T
        probabilities = [((neighbours.payloads == values) * weights).sum(axis=0) for values in value_columns]
        self._probabilities[self._get_cell_indices(query_indices, axes)] = np.column_stack(probabilities)

    def record_column_votes(self, query_indices: Array, axis: int, values: Array, counts: Array) -> None:
        """Record the distribution of the column's `values`, for queries that share no feature with any donor."""
        codes = np.searchsorted(self._values_by_axis[axis], values)
        probabilities = np.bincount(codes, counts, self._probabilities.shape[1]) / counts.sum()
        self._probabilities[self._get_cell_indices(query_indices, axis)] = probabilities

    def fill_cells(self, cells: Array, donors: DonorSet) -> None:
        """Fill the discrete axes of `cells` in place, one group of dependent columns at a time."""
        if not len(self._flat_indices):
            return
        all_axes = np.array(list(self._values_by_axis))
        codes = np.empty((len(donors.rows), len(all_axes)), np.int8)
        for column_index, (axis, values) in enumerate(self._values_by_axis.items()):
            column = donors.rows.cells[:, axis]
            codes[:, column_index] = np.where(np.isnan(column), MISSING_CODE, np.searchsorted(values, column))
        for group in find_groups(codes, donors.counts, list(self._values_by_axis.values())):
            self._fill_group(cells, all_axes[group.column_indices], group)

    def _fill_group(self, cells: Array, axes: Array, group: ColumnGroup) -> None:
        """Fill `axes` with the combination that agrees with the row's present cells and is the median of the votes."""
        combination_values = self._padded_values[axes, group.combinations]
        value_counts = [len(self._values_by_axis[axis]) for axis in axes.tolist()]
        indicators = np.hstack([np.eye(count)[codes] for count, codes in zip(value_counts, group.combinations.T)])
        all_query_indices = np.flatnonzero(self._is_missing[:, axes].any(axis=1))
        for row_slice in iterate_slices(len(all_query_indices), (1 << 20) // max(indicators.shape)):
            query_indices = all_query_indices[row_slice]
            value_costs = [self._compute_value_costs(cells, query_indices, axis, len(axes)) for axis in axes.tolist()]
            costs = np.hstack(value_costs) @ indicators.T
            winners = (costs <= costs.min(axis=1, keepdims=True) + TIE_TOLERANCE).argmax(axis=1)
            block = np.ix_(query_indices, axes)
            cells[block] = np.where(self._is_missing[block], combination_values[winners], cells[block])

    def _compute_value_costs(self, cells: Array, query_indices: Array, axis: int, group_size: int) -> Array:
        """Return each value's mean absolute difference from the votes, as a fraction of the range.

        The shape is (query_count, value_count). Contradicting a present cell costs more than all the group's
        differences together.
        """
        values = self._values_by_axis[axis]
        costs = (cells[query_indices, axis, None] != values) * (2.0 * group_size)
        is_missing = self._is_missing[query_indices, axis]
        cell_indices = self._get_cell_indices(query_indices[is_missing], axis)
        probabilities = self._probabilities[cell_indices, : len(values)]
        differences = np.abs(values[:, None] - values) / (values[-1] - values[0] or 1)
        costs[is_missing] = probabilities @ differences - TIEBREAK_WEIGHT * probabilities
        return costs
