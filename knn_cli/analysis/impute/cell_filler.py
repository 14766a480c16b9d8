"""Find the nearest donors of each missing cell, and fill it with their mean or vote."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from knn_cli.analysis.impute.discrete import DiscreteVotes, find_discrete_values
from knn_cli.analysis.impute.distance import IncompleteRows, NanDistance
from knn_cli.analysis.impute.donor_set import DonorSet
from knn_cli.model import vote
from knn_cli.model.training_set import TrainingSet
from knn_cli.search.candidates import CandidateLists
from knn_cli.search.kernel_loading import KERNEL_LOAD_SECONDS, KernelSet, is_jit_enabled, is_kernel_set_loaded
from knn_cli.search.methods import SearchMethod
from knn_cli.search.results import MAX_BATCH_PAIRS, NeighbourBatch, iterate_padded_segments
from knn_cli.utils.arrays import Array, iterate_slices, sort_unique
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.analysis.impute.candidates import DonorCandidateGenerator

MAX_TIES = 256  # A cell with more donors at the k-th distance is searched again, among merged donors.
MAX_QUERY_CATEGORIES = 64
MAX_MERGED_FRACTION = 0.9  # Queries are split only if merging leaves less than this fraction of the donors.
MAX_BATCH_QUERIES = 4096


class CellFiller:
    """Fill the cells of distinct `queries` that are marked in `is_missing`, shape (query_count, dense_axis_count)."""

    def __init__(
        self,
        training_set: TrainingSet,
        distance: NanDistance,
        donor_set: DonorSet,
        k: int,
        queries: IncompleteRows,
        is_missing: Array,
    ) -> None:
        self._training_set = training_set
        self._distance = distance
        self._donor_set = donor_set
        self._k = k
        self._queries = queries
        self._cells = queries.cells.copy()
        self.is_pending = is_missing.copy()  # cells on which no neighbour has voted
        donor_codes = donor_set.rows.cells[:, distance.numeric_axis_count :]
        self._class_count = int(np.fmax.reduce(donor_codes, None, initial=0)) + 1
        self._discrete_votes = DiscreteVotes(find_discrete_values(training_set.schema, donor_set), is_missing)
        self._is_category = np.arange(is_missing.shape[1]) >= distance.numeric_axis_count
        self._is_continuous = ~self._is_category & ~self._discrete_votes.is_discrete

    def fill_cells(self, context: ExecutionContext) -> Array:
        """Return the queries' cells, filled: shape (query_count, dense_axis_count)."""
        query_indices = np.arange(len(self._queries))
        is_deferred = self._search_donors(self._donor_set, query_indices, self.is_pending.copy(), MAX_TIES, context)
        for axes in self._group_deferred_axes(is_deferred):
            query_indices = np.flatnonzero(is_deferred[:, axes[0]])
            merged_donors = self._merge_donors(self._donor_set, query_indices, axes)
            self._search_merged_donors(merged_donors, query_indices, axes, context)
        for axis in np.flatnonzero(self.is_pending.any(axis=0)).tolist():
            self._fill_from_column(np.flatnonzero(self.is_pending[:, axis]), axis)
        self._discrete_votes.fill_cells(self._cells, self._donor_set)
        return self._cells

    def _group_deferred_axes(self, is_deferred: Array) -> list[Array]:
        """Return the sets of axes that can share one search, as those of a vector can."""
        groups = defaultdict[int | bytes, list[int]](list)
        for axis in np.flatnonzero(is_deferred.any(axis=0)).tolist():
            pattern = np.append(is_deferred[:, axis], np.isnan(self._donor_set.rows.cells[:, axis]))
            key = np.packbits(pattern).tobytes() if self._is_continuous[axis] else axis
            groups[key].append(axis)
        return [np.array(axes) for axes in groups.values()]

    def _get_query_codes(self, query_indices: Array) -> dict[int, Array]:
        """Return the queries' distinct codes on each measured category axis that any of them has."""
        query_codes = {}
        is_measured = self._distance.factors[: self._distance.dense_axis_count] > 0
        for axis in np.flatnonzero(self._is_category & is_measured).tolist():
            column = self._queries.cells[query_indices, axis]
            codes = sort_unique(column[~np.isnan(column)])
            if len(codes):
                query_codes[axis] = codes
        return query_codes

    def _merge_donors(self, donor_set: DonorSet, query_indices: Array, axes: Array) -> DonorSet:
        """Return `donor_set` with the donors merged that tie because they differ only on axes the queries lack."""
        is_measured = self._queries.take(query_indices).get_present_mask().any(axis=0) & (self._distance.factors > 0)
        query_codes = self._get_query_codes(query_indices)
        return donor_set.merge_equidistant(is_measured, query_codes, axes, self._is_continuous[axes[0]])

    def _search_merged_donors(
        self, donor_set: DonorSet, query_indices: Array, axes: Array, context: ExecutionContext
    ) -> None:
        """Vote on `axes` with merged donors.

        All categories but a query's own tie, so queries with many categories are halved while that merges more donors.
        """
        query_codes = self._get_query_codes(query_indices)
        split_axis = max(query_codes, key=lambda axis: len(query_codes[axis]), default=None)
        if split_axis is not None and len(query_codes[split_axis]) > MAX_QUERY_CATEGORIES:
            order = np.argsort(self._queries.cells[query_indices, split_axis], kind="stable")
            halves = [np.sort(half) for half in np.array_split(query_indices[order], 2)]
            donor_sets = [self._merge_donors(donor_set, half, axes) for half in halves]
            if sum(len(merged.rows) for merged in donor_sets) < 2 * MAX_MERGED_FRACTION * len(donor_set.rows):
                for merged, half in zip(donor_sets, halves):
                    self._search_merged_donors(merged, half, axes, context.without_progress())
                return
        is_requested = np.zeros((len(query_indices), self._cells.shape[1]), bool)
        is_requested[:, axes] = True
        self._search_donors(donor_set, query_indices, is_requested, sys.maxsize, context)

    def _search_donors(
        self, donor_set: DonorSet, query_indices: Array, is_requested: Array, max_ties: int, context: ExecutionContext
    ) -> Array:
        """Vote on the cells in `is_requested`. Return the mask of those deferred for having over `max_ties` ties."""
        queries = self._queries if len(query_indices) == len(self._queries) else self._queries.take(query_indices)
        is_deferred = np.zeros_like(is_requested)
        generator = self._create_candidate_generator(donor_set, queries, is_requested)
        donor_count = len(donor_set.rows)

        def generate_candidates(query_slice: slice) -> Iterable[CandidateLists]:
            if generator:
                return generator.generate_candidates(query_slice, max_ties, is_deferred)
            indices = np.arange(query_slice.start, query_slice.stop)
            starts = np.zeros_like(indices)
            counts = np.full_like(indices, donor_count)
            return [CandidateLists(indices, np.arange(donor_count), starts, counts)]

        def process_batch(query_slice: slice) -> None:
            for candidates in generate_candidates(query_slice):
                segments = iterate_padded_segments(candidates.starts, candidates.counts, MAX_BATCH_QUERIES)
                for run_indices, flat_indices, valid_mask in segments:
                    indices = candidates.query_indices[run_indices]
                    is_voted = is_requested[indices] & ~is_deferred[indices]
                    donor_indices = candidates.row_indices[flat_indices]
                    self._rerank_and_vote(donor_set, donor_indices, valid_mask, query_indices[indices], is_voted)

        batch_size = generator.batch_size if generator else MAX_BATCH_PAIRS // donor_count
        context.map_parallel(process_batch, iterate_slices(len(queries), batch_size), "Filling")
        return is_deferred

    def _create_candidate_generator(
        self, donor_set: DonorSet, queries: IncompleteRows, is_requested: Array
    ) -> DonorCandidateGenerator | None:
        """Return the compiled candidate generator, or None if all pairs are to be measured in float64."""
        axis_cost = len(self._distance.factors) + 100 * len(queries.sparse)
        seconds_per_donor = len(queries) * (axis_cost + 10) * 8e-9 + int(is_requested.sum()) * 4e-8
        startup_seconds = 0.01 if is_kernel_set_loaded(KernelSet.NAN_SEARCH) else KERNEL_LOAD_SECONDS
        if forced_method := self._training_set.search_method:
            is_preferred = forced_method != SearchMethod.BRUTE_FORCE
        else:
            is_preferred = len(donor_set.rows) * seconds_per_donor > startup_seconds
        if not is_preferred or self._distance.is_angular or not is_jit_enabled():
            return None
        return DonorCandidateGenerator.from_donors(
            self._distance, donor_set.rows, donor_set.counts, queries, is_requested, self._k
        )

    def _rerank_and_vote(
        self, donor_set: DonorSet, donor_indices: Array, valid_mask: Array, query_indices: Array, is_requested: Array
    ) -> None:
        """Measure `donor_indices`, shape (candidate_count, query_count), in float64, and vote on the cells."""
        distances = self._distance.compute_distances(donor_set.rows, donor_indices, self._queries.take(query_indices))
        distances = np.where(valid_mask, distances, np.inf)
        order = np.argsort(distances, axis=0, kind="stable")
        distances = np.take_along_axis(distances, order, 0)
        donor_indices = np.take_along_axis(donor_indices, order, 0)
        counts = donor_set.counts[donor_indices] * (distances < np.inf)
        cell_queries, cell_axes = np.nonzero(is_requested)
        cells_per_batch = MAX_BATCH_PAIRS // max(len(donor_indices), self._class_count // 8)
        for cell_slice in iterate_slices(len(cell_axes), cells_per_batch):
            columns = cell_queries[cell_slice]
            axes = cell_axes[cell_slice]
            values = donor_set.rows.cells[donor_indices[:, columns], axes]
            voter_counts = counts[:, columns] * ~np.isnan(values)
            for type_mask in (self._is_continuous, self._is_category, self._discrete_votes.is_discrete):
                mask = type_mask[axes] & voter_counts.any(axis=0)
                if mask.any():
                    neighbours = NeighbourBatch(
                        query_indices[columns[mask]],
                        distances[:, columns[mask]],
                        np.nan_to_num(values[:, mask]),
                        voter_counts[:, mask],
                        donor_indices[:, columns[mask]],
                    )
                    self._record_votes(neighbours, axes[mask])

    def _record_votes(self, neighbours: NeighbourBatch, axes: Array) -> None:
        """Vote on one cell per column of `neighbours`. `axes` are all continuous, all categorical or all discrete."""
        entry_weights = vote.compute_membership_weights(neighbours, self._k)
        # With fewer than k donors, no donor counts more than once.
        row_weights = np.minimum(entry_weights / np.maximum(neighbours.row_counts, 1), 1)
        with np.errstate(under="ignore"):
            weights = row_weights * vote.compute_unnormalized_weights(neighbours, self._training_set.settings.weights)
            weights /= weights.sum(axis=0)
        query_indices = neighbours.query_indices
        self.is_pending[query_indices, axes] = False
        if self._is_continuous[axes[0]]:
            self._cells[query_indices, axes] = vote.compute_weighted_mean(neighbours, weights)
        elif self._is_category[axes[0]]:
            neighbours = replace(neighbours, payloads=neighbours.payloads.astype(np.intp))
            probabilities = vote.compute_probabilities(neighbours, weights, self._class_count)
            self._cells[query_indices, axes] = vote.select_winners(neighbours, weights, probabilities)
        else:
            self._discrete_votes.record_votes(query_indices, axes, neighbours, weights)

    def _fill_from_column(self, query_indices: Array, axis: int) -> None:
        """Use the whole column's mean, mode or vote, for queries that share no feature with any donor."""
        column = self._donor_set.rows.cells[:, axis]
        values = column[~np.isnan(column)]
        counts = self._donor_set.counts[~np.isnan(column)]
        if self._is_continuous[axis]:
            self._cells[query_indices, axis] = values[0] + ((values - values[0]) * (counts / counts.sum())).sum()
        elif self._is_category[axis]:
            self._cells[query_indices, axis] = np.bincount(values.astype(np.intp), counts).argmax()
        else:
            self._discrete_votes.record_column_votes(query_indices, axis, values, counts)
