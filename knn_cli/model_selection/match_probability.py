"""Estimate how often a new row would equal a training row by chance, if the columns were independent."""

import numpy as np

from knn_cli.model_selection.row_lookup import RowLookup
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.utils.arrays import Array, iterate_slices
from knn_cli.utils.segments import find_runs

MAX_RARE_FREQUENCY = 0.05
MAX_NUMERIC_COLUMNS = 64
MAX_EXTRA_DIGITS = 7
CHUNK_CELLS = 1 << 20


class _ValueFrequencies:
    """The distribution of one column in a sample of distinct training rows. Infinity represents a missing number."""

    def __init__(self, values: Array, min_probability: float = 0.0) -> None:
        self._sorted_values = np.sort(values)
        counts = find_runs(self._sorted_values)[1]
        rare_counts = counts[counts <= max(2, MAX_RARE_FREQUENCY * len(values))]
        collision_rate = (rare_counts * (rare_counts - 1)).sum() / len(values) ** 2
        self._min_probability = max(min_probability, collision_rate)

    def estimate_probabilities(self, lower_bounds: Array, upper_bounds: Array, is_sampled: Array) -> Array:
        """Return the probability of a value in each closed range. A sampled row does not count for itself."""
        stops = np.searchsorted(self._sorted_values, upper_bounds, "right")
        counts = stops - np.searchsorted(self._sorted_values, lower_bounds)
        frequencies = (counts - is_sampled) / max(1, len(self._sorted_values) - 1)
        return np.maximum(frequencies, self._min_probability)


def _count_possible_values(column: Array, has_duplicates: bool) -> float:
    """Count the values that fit in the column's range at its resolution."""
    values = np.sort(column[np.isfinite(column)])
    differences = np.diff(values)
    if not differences.any():
        return 1.0
    resolution = differences[differences > 0].min()
    if not has_duplicates:
        # In a small table the smallest difference overstates the resolution, which the decimal digits show.
        resolution = 10 ** np.floor(np.log10(resolution * 1.001))
        for _ in range(MAX_EXTRA_DIGITS):
            if np.allclose(values / resolution, np.round(values / resolution), rtol=1e-7, atol=0):
                break
            resolution /= 10
    return float((values[-1] - values[0]) / resolution + 1)


def _drop_redundant_columns(numbers: Array, column_indices: Array) -> Array:
    """Keep one of the columns whose repeated values fall in the same rows, such as one quantity in two units."""
    indices_by_partition: dict[bytes | int, int] = {}
    for column_index in column_indices.tolist():
        _, first_indices, codes = np.unique(numbers[:, column_index], return_index=True, return_inverse=True)
        is_continuous = 2 * len(first_indices) > len(numbers)
        partition_key = column_index if is_continuous else first_indices[codes].tobytes()
        indices_by_partition.setdefault(partition_key, column_index)
    return np.array(list(indices_by_partition.values()), np.intp)


class ChanceMatchEstimator:
    """Estimate the expected number of distinct training rows that a new row equals."""

    def __init__(self, lookup: RowLookup, has_duplicates: bool) -> None:
        self._lookup = lookup
        self._has_duplicates = has_duplicates
        sample = lookup.sample
        column_indices = lookup.columns_by_cardinality[:MAX_NUMERIC_COLUMNS]
        self._column_indices = _drop_redundant_columns(sample.numbers, column_indices)
        columns = self._select_numbers(sample).T
        with np.errstate(all="ignore"):
            value_counts = [_count_possible_values(column, has_duplicates) for column in columns]
        self._numeric_frequencies = [
            _ValueFrequencies(column, 1 / count) for column, count in zip(columns, value_counts)
        ]
        self._discrete_frequencies = [_ValueFrequencies(column, 1 / len(sample)) for column in sample.categories.T]
        self._discrete_frequencies += [_ValueFrequencies(values.hash_rows()) for values in sample.sparse]

    def estimate_matches(self, queries: Dataset, row_indices: Array) -> Array:
        """Return the estimate for each query, which equals the training row at its entry of `row_indices`."""
        estimates = np.empty(len(queries))
        rows_per_chunk = CHUNK_CELLS // len(self._lookup.training_set.schema.feature_index_by_dimension)
        for row_slice in iterate_slices(len(queries), rows_per_chunk):
            with np.errstate(under="ignore"):
                probabilities = self._estimate_probabilities(queries.take(row_slice), row_indices[row_slice])
                estimates[row_slice] = len(self._lookup.distinct_indices) * probabilities
        return estimates

    def _estimate_probabilities(self, queries: Dataset, row_indices: Array) -> Array:
        lookup = self._lookup
        matches = lookup.training_set.take_rows(row_indices)
        is_sampled = lookup.get_hash_ranks(row_indices) < len(lookup.sample)
        values = self._select_numbers(matches)
        radii = lookup.tolerance.select_columns(self._column_indices).compute_radius(values)
        radii[values == self._select_numbers(queries)] = 0
        probabilities = np.ones(len(queries))
        for frequencies, column, radius in zip(self._numeric_frequencies, values.T, radii.T):
            factors = frequencies.estimate_probabilities(column - radius, column + radius, is_sampled)
            # Duplicates show that the columns may be dependent, so only rare numbers then contribute a factor.
            is_informative = factors < (MAX_RARE_FREQUENCY if self._has_duplicates else 1)
            probabilities[is_informative] *= factors[is_informative]
        if not self._has_duplicates:
            columns = [*matches.categories.T, *(sparse_values.hash_rows() for sparse_values in matches.sparse)]
            for frequencies, column in zip(self._discrete_frequencies, columns):
                probabilities *= np.minimum(frequencies.estimate_probabilities(column, column, is_sampled), 1)
        return probabilities

    def _select_numbers(self, dataset: Dataset) -> Array:
        numbers = dataset.numbers[:, self._column_indices].astype(np.float64)
        return np.where(np.isnan(numbers), np.inf, numbers)
