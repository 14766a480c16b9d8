"""Find the discrete columns that constrain each other, such as a one-hot group or a code and its parent code."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knn_cli.utils.arrays import Array, iterate_slices
from knn_cli.utils.segments import compute_offsets, find_run_slices

MISSING_CODE = -1
MAX_BLOCK_VALUES = 4096  # Columns are compared in consecutive blocks, since co-occurrence counts are quadratic.
MIN_EXPECTED_ROWS = 3  # Below this, chance explains why a combination of values never occurs.
MIN_EXCLUDED_FRACTION = 0.1
MAX_LINKS_PER_COLUMN = 3
MAX_COMBINATIONS = 400
MAX_SINGLETON_FRACTION = 0.1  # The fraction estimates how often a row's true combination is in no donor.


class ColumnGroup(NamedTuple):
    column_indices: Array
    combinations: Array  # shape (combination_count, column_count): the value codes that may occur together


def find_groups(codes: Array, counts: Array, values: list[Array]) -> Iterator[ColumnGroup]:
    """Partition the columns into groups. An independent column is a group of one.

    `codes` has shape (donor_count, column_count), and indexes each column's sorted `values`. `counts` are row weights.
    """
    value_counts = np.array([len(column_values) for column_values in values])
    is_binary = np.array([column_values.tolist() == [0, 1] for column_values in values])
    for block in find_run_slices(compute_offsets(value_counts) // MAX_BLOCK_VALUES):
        finder = _GroupFinder(codes[:, block], counts, value_counts[block])
        groups = finder.find_one_hot_groups(is_binary[block]) + finder.find_dependent_groups()
        yield from (group._replace(column_indices=group.column_indices + block.start) for group in groups)


class _GroupFinder:
    def __init__(self, codes: Array, counts: Array, value_counts: Array) -> None:
        self._codes = codes
        self._counts = counts
        self._value_counts = value_counts
        self._value_starts = compute_offsets(value_counts)
        self._is_ungrouped = np.ones(len(value_counts), bool)
        column_by_value = np.repeat(np.arange(len(value_counts)), value_counts)
        value_codes = np.arange(len(column_by_value)) - self._value_starts[column_by_value]
        self._cooccurrences = np.zeros((len(value_codes), len(value_codes)))  # row count per pair of values
        for row_slice in iterate_slices(len(codes), (1 << 22) // len(value_codes)):
            indicators = (codes[row_slice][:, column_by_value] == value_codes).astype(np.float32)
            self._cooccurrences += (indicators.T * counts[row_slice].astype(np.float32)) @ indicators
        value_totals = self._cooccurrences.diagonal()
        self._frequencies = value_totals / np.add.reduceat(value_totals, self._value_starts)[column_by_value]
        self._shared_row_counts = self._sum_by_column_pair(self._cooccurrences)

    def _sum_by_column_pair(self, by_value_pair: Array) -> Array:
        return np.add.reduceat(np.add.reduceat(by_value_pair, self._value_starts), self._value_starts, axis=1)

    def find_one_hot_groups(self, is_binary: Array) -> list[ColumnGroup]:
        """Return the sets of 0/1 columns in which no row has two 1s. They need not be adjacent."""
        columns = np.flatnonzero(is_binary)
        # A frequent column's exclusions are the most reliable, so those are tried first.
        columns = columns[np.argsort(-self._frequencies[self._value_starts[columns] + 1], kind="stable")]
        one_indices = self._value_starts[columns] + 1
        is_exclusive = self._cooccurrences[np.ix_(one_indices, one_indices)] == 0
        is_exclusive &= self._shared_row_counts[np.ix_(columns, columns)] > 0
        groups = []
        # Groups with exactly one 1 go first, so that a chance exclusion takes no column from them.
        for allows_all_zeros in (False, True):
            is_visited = ~self._is_ungrouped[columns]
            for seed in range(len(columns)):
                if is_visited[seed]:
                    continue
                members = _grow_clique(seed, is_exclusive, self._is_ungrouped[columns])
                is_visited[members] = True
                frequencies = self._frequencies[one_indices[members]]
                column_indices = np.sort(columns[members])
                has_all_zeros = (self._codes[:, column_indices] == 0).all(axis=1).any()
                if allows_all_zeros:
                    collision_probability = (frequencies.sum() ** 2 - (frequencies**2).sum()) / 2
                    is_group = collision_probability * self._counts.sum() >= MIN_EXPECTED_ROWS
                else:  # The frequencies decide where too few rows are complete.
                    is_group = not has_all_zeros and frequencies.sum() > 0.7
                if is_group and len(members) > 1:
                    self._is_ungrouped[column_indices] = False
                    combinations = np.eye(len(members) + allows_all_zeros, len(members), dtype=np.int8)
                    groups.append(ColumnGroup(column_indices, combinations))
        return groups

    def find_dependent_groups(self) -> list[ColumnGroup]:
        """Group all other columns, by merging those whose values exclude each other while combinations stay few."""
        groups = {
            column: ColumnGroup(np.array([column]), np.arange(self._value_counts[column])[:, None])
            for column in np.flatnonzero(self._is_ungrouped).tolist()
        }
        group_ids = np.arange(len(self._value_counts))
        for link in self._find_links():
            first_id, second_id = group_ids[link].tolist()
            if first_id == second_id:
                continue
            column_indices = np.sort(np.append(groups[first_id].column_indices, groups[second_id].column_indices))
            combinations = self._list_combinations(column_indices)
            if combinations is not None:
                del groups[second_id]
                groups[first_id] = ColumnGroup(column_indices, combinations)
                group_ids[column_indices] = first_id
        return list(groups.values())

    def _find_links(self) -> Array:
        """Return the pairs of dependent columns, strongest first, shape (link_count, 2)."""
        # If two columns were independent, this fraction of rows would hold pairs of values that no row holds.
        expected_frequencies = np.outer(self._frequencies, self._frequencies)
        expected_frequencies *= self._cooccurrences == 0
        strengths = self._sum_by_column_pair(expected_frequencies)
        is_linked = (strengths >= MIN_EXCLUDED_FRACTION) & (strengths * self._shared_row_counts >= MIN_EXPECTED_ROWS)
        is_linked &= np.outer(self._is_ungrouped, self._is_ungrouped)
        np.fill_diagonal(is_linked, False)
        strengths *= is_linked
        partners = np.argsort(-strengths, axis=1, kind="stable")[:, :MAX_LINKS_PER_COLUMN]
        links = np.column_stack([np.repeat(np.arange(len(partners)), partners.shape[1]), partners.ravel()])
        links = links[is_linked[*links.T]]
        return links[np.argsort(-strengths[*links.T], kind="stable")]

    def _list_combinations(self, column_indices: Array) -> Array | None:
        """Return the complete rows' distinct codes, or None if they are not representative of all rows."""
        codes = self._codes[:, column_indices]
        is_complete = (codes != MISSING_CODE).all(axis=1)
        codes = np.ascontiguousarray(codes[is_complete])
        keys = codes.view(f"V{codes.shape[1]}").ravel()
        _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
        combination_counts = np.bincount(inverse, self._counts[is_complete])
        singleton_count = np.count_nonzero(combination_counts == 1)
        is_saturated = singleton_count < MAX_SINGLETON_FRACTION * combination_counts.sum()
        return codes[first_indices] if is_saturated and len(first_indices) <= MAX_COMBINATIONS else None


def _grow_clique(seed: int, is_adjacent: Array, is_available: Array) -> list[int]:
    """Return `seed` and, greedily in index order, each available node that is adjacent to all the members."""
    members = [seed]
    is_candidate = is_adjacent[seed] & is_available
    while is_candidate.any():
        members.append(int(is_candidate.argmax()))
        is_candidate &= is_adjacent[members[-1]]
    return members
