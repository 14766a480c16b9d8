"""Generate donor candidates from float32 distances with bounded error, so that few are re-ranked in float64."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from knn_cli.analysis.impute.distance import IncompleteRows, NanDistance
from knn_cli.search.candidates import CandidateLists
from knn_cli.search.coordinates import FLOAT32_ROUNDOFF
from knn_cli.search.kernels.nan_search import NanSearch
from knn_cli.utils.arrays import Array
from knn_cli.utils.segments import find_runs

MAX_UNDERFLOW_ERROR = 1e-36  # upper bound on what a float32 power loses to underflow


class DonorCandidateGenerator:
    """Search coordinates that are divided by `max_difference`, so no difference exceeds 1 and no power overflows."""

    def __init__(
        self,
        distance: NanDistance,
        donors: IncompleteRows,
        donor_counts: Array,
        queries: IncompleteRows,
        is_requested: Array,
        k: int,
        max_difference: float,
    ) -> None:
        self._distance = distance
        self._queries = queries
        self._is_requested = is_requested
        self._factors = distance.factors / max_difference
        numeric_count = distance.numeric_axis_count
        dense_count = distance.dense_axis_count
        # Distinct codes differ by at least 1, so the cap makes every such difference equal the category's weight.
        caps = np.append(np.ones(numeric_count), self._factors[numeric_count:dense_count])
        dense_fractions = distance.axis_fractions[:dense_count]
        self._search = NanSearch(
            self._compute_coordinates(donors), donor_counts, caps, dense_fractions, distance.order, k
        )
        self._donors = donors.take(self._search.row_indices) if donors.sparse else donors
        self._transposed_matrices = [sparse_rows.to_csr().T.tocsr() for sparse_rows in self._donors.sparse]
        self._query_coordinates = self._compute_coordinates(queries)

        # A donor's magnitude is at most the query's plus their difference, so those two bound its rounding error.
        max_rescaling = distance.axis_fractions[distance.axis_fractions > 0].min() ** (-1 / distance.order)
        query_numbers = self._query_coordinates[:, :numeric_count]
        max_magnitudes = np.fmax.reduce(np.abs(query_numbers), axis=1, initial=0).astype(np.float64)
        power_error = MAX_UNDERFLOW_ERROR * len(self._factors) + 1e-13 * len(donors.sparse)
        root_exponent = 1 / distance.order if distance.order < np.inf else 1
        self._absolute_errors = (4 * FLOAT32_ROUNDOFF * max_magnitudes + power_error**root_exponent) * max_rescaling
        self._error_ratio = 1 + 8 * FLOAT32_ROUNDOFF * (len(self._factors) + 16)

        self._query_order = self._search.order_queries(self._query_coordinates)
        max_batch_size = (1 << 21) // len(donors) if donors.sparse else 256
        max_neighbours_per_query = k * int(is_requested.sum(axis=1).max())
        self.batch_size = max(1, min(max_batch_size, (1 << 22) // max_neighbours_per_query))

    @classmethod
    def from_donors(
        cls,
        distance: NanDistance,
        donors: IncompleteRows,
        donor_counts: Array,
        queries: IncompleteRows,
        is_requested: Array,
        k: int,
    ) -> Self | None:
        """Return a generator, or None if no axis is measured or the differences exceed the range of float64."""
        statistics = distance.preprocessor.statistics
        query_numbers = queries.cells[:, : distance.numeric_axis_count]
        extremes = [statistics.extremes, np.fmin.reduce(query_numbers)[None], np.fmax.reduce(query_numbers)[None]]
        numeric_radii = np.fmax.reduce(np.abs(np.concatenate(extremes) - statistics.median))
        category_radii = np.ones(distance.dense_axis_count - distance.numeric_axis_count)
        sparse_radii = [
            max(donor_rows.matrix.row_norms.max(), query_rows.matrix.row_norms.max())
            for donor_rows, query_rows in zip(donors.sparse, queries.sparse)
        ]
        radii = np.concatenate([numeric_radii, category_radii, sparse_radii])
        with np.errstate(over="ignore"):
            max_difference = 2 * (radii * distance.factors).max()
        if not 1e-150 < max_difference < 1e150:
            return None
        return cls(distance, donors, donor_counts, queries, is_requested, k, max_difference)

    def _compute_coordinates(self, rows: IncompleteRows) -> Array:
        """Return the cells as float32, with the numbers centred on their median and scaled."""
        numeric_count = self._distance.numeric_axis_count
        coordinates = np.empty(rows.cells.shape, np.float32)
        with np.errstate(under="ignore"):
            centred = rows.cells[:, :numeric_count] - self._distance.preprocessor.statistics.median
            np.multiply(centred, self._factors[:numeric_count], out=coordinates[:, :numeric_count], casting="same_kind")
        coordinates[:, numeric_count:] = rows.cells[:, numeric_count:]
        return coordinates

    def generate_candidates(self, query_slice: slice, max_ties: int, is_deferred: Array) -> Iterator[CandidateLists]:
        """Yield the candidates of a slice of the queries, which are taken in search order.

        A cell with more than `max_ties` ties gets an incomplete candidate set, and is marked in `is_deferred`.
        """
        query_indices = self._query_order[query_slice]
        penalties = self._distance.compute_penalties(self._queries.take(query_indices)) * self._factors
        pairs = self._search.find_candidate_pairs(
            self._query_coordinates[query_indices],
            penalties[:, : self._distance.dense_axis_count].astype(np.float32),
            self._is_requested[query_indices],
            self._absolute_errors[query_indices],
            self._error_ratio,
            self._compute_sparse_terms(query_indices, penalties),
            max_ties,
        )
        if pairs is None:  # The batch has too many ties to hold at once.
            middle = (query_slice.start + query_slice.stop) // 2
            yield from self.generate_candidates(slice(query_slice.start, middle), max_ties, is_deferred)
            yield from self.generate_candidates(slice(middle, query_slice.stop), max_ties, is_deferred)
            return
        batch_indices, donor_indices, deferred_mask = pairs
        is_deferred[query_indices] = deferred_mask
        starts, counts = find_runs(batch_indices)
        yield CandidateLists(query_indices[batch_indices[starts]], donor_indices, starts, counts)

    def _compute_sparse_terms(self, query_indices: Array, penalties: Array) -> Array:
        """Return the sparse features' terms of the squared distance and of the shared fraction.

        The result is float32, shape (2, query_count, donor_count). Without sparse features its last axis is empty.
        """
        queries = self._queries.take(query_indices)
        donors = self._donors
        donor_count = len(donors) if donors.sparse else 0
        terms = np.zeros((2, len(query_indices), donor_count), np.float32)
        for sparse_index, (query_rows, donor_rows) in enumerate(zip(queries.sparse, donors.sparse)):
            axis = self._distance.dense_axis_count + sparse_index
            is_shared = queries.has_sparse[:, sparse_index, None] & donors.has_sparse[:, sparse_index]
            factor = self._factors[axis]
            query_norms = query_rows.matrix.row_norms[query_rows.row_indices] * factor
            donor_norms = donor_rows.matrix.row_norms[donor_rows.row_indices] * factor
            squared_distances = np.add.outer(query_norms**2, donor_norms**2)
            scaled_queries = query_rows.to_csr() * (2 * factor * factor)
            squared_distances -= (scaled_queries @ self._transposed_matrices[sparse_index]).toarray()
            terms[0] += np.where(is_shared, np.maximum(squared_distances, 0), penalties[:, axis, None] ** 2)
            terms[1] += self._distance.axis_fractions[axis] * is_shared
        return terms
