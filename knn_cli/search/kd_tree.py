"""Candidate generation in few dimensions with SciPy's k-d tree: slower than the box tree, but needs no compiling."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from knn_cli.search.candidates import CandidateLists, CandidateRequest
from knn_cli.search.coordinates import fit_coordinates
from knn_cli.search.distances import Metric, Points
from knn_cli.utils.arrays import Array, iterate_slices
from knn_cli.utils.parallel import ExecutionContext
from knn_cli.utils.segments import compute_offsets

MAX_LIST_SLOTS = 1 << 20  # in all the lists of one call
MAX_TIE_COUNT = 1000  # A query with more is left to the fallback.


class KdTreeGenerator:
    """SciPy computes distances between the coordinates in float64, so the float32 margins cover its rounding error."""

    def __init__(self, metric: Metric, points: Points, groups: Array | None, context: ExecutionContext) -> None:
        self.transform, coordinates = fit_coordinates(metric, points, context)
        self._tree = _build_tree(coordinates)
        self._groups = groups
        self._norm_order = metric.order

    def split_batches(self, request: CandidateRequest, context: ExecutionContext) -> list[Array]:
        """Return batches of nearby queries, since they visit the same leaves."""
        query_order = _build_tree(request.coordinates).indices
        return [query_order[batch_slice] for batch_slice in iterate_slices(len(query_order), 2048)]

    def generate_candidates(self, request: CandidateRequest) -> Iterator[CandidateLists]:
        """Yield the candidates. A query whose list may be incomplete is retried with a longer list."""
        row_count = self._tree.n
        max_candidate_count = row_count if request.radius is not None else request.k + MAX_TIE_COUNT
        is_pending = np.ones(len(request.coordinates), bool)
        list_length = request.k + 1
        while is_pending.any() and list_length < 4 * max_candidate_count:
            pending_indices = np.flatnonzero(is_pending)
            for query_slice in iterate_slices(len(pending_indices), MAX_LIST_SLOTS // list_length):
                query_indices = pending_indices[query_slice]
                # SciPy pads a list that is longer than the tree with an invalid row index.
                candidates = self._query_tree(request.take(query_indices), min(list_length, row_count))
                complete_indices = query_indices[candidates.query_indices]
                is_pending[complete_indices] = False
                yield candidates._replace(query_indices=complete_indices)
            list_length *= 4

    def _query_tree(self, request: CandidateRequest, list_length: int) -> CandidateLists:
        """Return the candidates of the queries for which the `list_length` nearest rows include them all."""
        distances, row_indices = self._tree.query(request.coordinates, list_length, p=self._norm_order)
        distances = distances.reshape(-1, list_length)
        row_indices = row_indices.reshape(-1, list_length)
        max_distances = distances[:, -1]
        if request.groups is not None and self._groups is not None:
            distances = np.where(self._groups[row_indices] == request.groups[:, None], np.nan, distances)
        absolute_margins, margin_factor = self.transform.compute_error_margins(request.norms)
        radii = np.sort(distances)[:, min(request.k, list_length) - 1] if request.radius is None else request.radius
        # With fewer than k rows of other groups, the radius is NaN and there is no threshold.
        thresholds = np.fmin((radii + absolute_margins) * margin_factor, np.inf)
        is_candidate = distances <= thresholds[:, None]
        counts = is_candidate.sum(axis=1)
        complete_indices = np.flatnonzero((max_distances > thresholds) | (list_length == self._tree.n))
        starts = compute_offsets(counts)[complete_indices]
        return CandidateLists(complete_indices, row_indices[is_candidate], starts, counts[complete_indices])


def _build_tree(coordinates: Array) -> Any:
    return KDTree(coordinates, leafsize=24, balanced_tree=False, compact_nodes=False)
