"""The search index: it runs a candidate generator, re-ranks its candidates, and falls back where it omits a query."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from knn_cli.preprocessing.dataset import Dataset
from knn_cli.search.candidates import CandidateGenerator, CandidateLists, CandidateRequest, expand_segments
from knn_cli.search.coordinates import MAX_COORDINATE
from knn_cli.search.distances import Metric, Points
from knn_cli.search.duplicates import DuplicateSets, Payload
from knn_cli.search.fallback import TieSearch, generate_all_pairs
from knn_cli.search.methods import SearchMethod
from knn_cli.search.neighbour_list import NeighbourList
from knn_cli.search.provider import GeneratorProvider
from knn_cli.search.radius import PairLimitError, RadiusCollector
from knn_cli.search.reranking import rerank_candidates
from knn_cli.search.results import NeighbourBatch
from knn_cli.search.top_k import select_top_k
from knn_cli.utils.arrays import Array, iterate_slices, sample_indices
from knn_cli.utils.parallel import ExecutionContext, limit_blas_threads

type BatchCallback = Callable[[NeighbourBatch], None]

MAX_TRANSFORMED_VALUES = 1 << 24  # Queries are transformed and sorted in chunks of this many coordinates.
# A request of at least MIN_QUERIES_FOR_PILOT first tests the generator on PILOT_QUERY_COUNT queries.
MIN_QUERIES_FOR_PILOT = 1 << 14
PILOT_QUERY_COUNT = 32
RADIUS_SEARCH_K = 10  # the k that method selection assumes for a radius search


class _NeighbourSearch(NamedTuple):
    queries: Points
    k: int
    exclusion_ids: Array | None  # shape (query_count,): the row or group that does not vote
    groups: Array | None  # `exclusion_ids` if they are groups, which the generator skips
    on_batch: BatchCallback


class NeighbourIndex:
    """Exact nearest-neighbour search over a fixed dataset, with a payload value per row."""

    def __init__(self, dataset: Dataset, metric: Metric, payload: Payload, method: SearchMethod | None = None) -> None:
        self.metric = metric
        self._sets = DuplicateSets(metric.build_points(dataset), dataset.groups, payload)
        self._max_batch_size = payload.max_batch_size
        self._provider = GeneratorProvider(metric, self._sets.points, self._sets.groups, method)

    @cached_property
    def _tie_search(self) -> TieSearch:
        return TieSearch(self.metric, self._sets)

    def search_neighbours(
        self,
        queries: Dataset,
        k: int,
        on_batch: BatchCallback,
        context: ExecutionContext,
        excluded_indices: Array | None = None,
        upcoming_query_count: int = 0,
    ) -> None:
        """Call `on_batch` with the neighbours of each batch of queries, in any order and from several threads.

        `excluded_indices`, shape (query_count,), is a row that does not vote, or -1. With groups, its whole group is
        excluded. `upcoming_query_count` is the number of queries that later calls are known to bring.
        """
        exclusion_ids = None if excluded_indices is None else self._sets.get_exclusion_ids(excluded_indices)
        groups = None if self._sets.groups is None else exclusion_ids
        search = _NeighbourSearch(self.metric.build_points(queries), k, exclusion_ids, groups, on_batch)
        if self._has_large_sparse_sets(k):
            search = self._search_nearest_sets(search, context, upcoming_query_count)
            if not len(search.queries.numbers):
                return
        # A single excluded row is removed after the search, so the generator must find one more.
        excludes_single_row = exclusion_ids is not None and groups is None
        candidate_k = min(k + 1 if excludes_single_row else k, len(self._sets))

        def emit_batches(candidates: CandidateLists) -> None:
            for batch in self._rerank_candidates(candidates, search):
                search.on_batch(batch)

        omitted_indices = self._run_generator(
            search.queries, candidate_k, emit_batches, context, upcoming_query_count, groups=search.groups
        )
        if len(omitted_indices):
            self._run_fallback(search, omitted_indices, candidate_k, context)

    def find_nearest(
        self, queries: Dataset, k: int, context: ExecutionContext, upcoming_query_count: int = 0
    ) -> tuple[Array, Array]:
        """Return `(distances, row_indices)`, both of shape (query_count, k). Ties go to the lowest row indices."""
        distances = np.empty((len(queries), k))
        row_indices = np.empty((len(queries), k), np.intp)

        def store_batch(batch: NeighbourBatch) -> None:
            tie_search = None if batch.node_indices is None else self._tie_search
            batch_distances, batch_rows = select_top_k(batch, k, self._sets, tie_search)
            distances[batch.query_indices] = batch_distances
            row_indices[batch.query_indices] = batch_rows

        self.search_neighbours(queries, k, store_batch, context, upcoming_query_count=upcoming_query_count)
        return distances, row_indices

    def find_within_radius(
        self,
        queries: Dataset,
        radius: float,
        max_pair_count: int,
        context: ExecutionContext,
        upcoming_query_count: int = 0,
    ) -> NeighbourList | None:
        """Return the rows within `radius` of each query, or None as soon as they exceed `max_pair_count` in total."""
        points = self.metric.build_points(queries)
        collector = RadiusCollector(self.metric, self._sets, points, radius, max_pair_count)

        def add_all_pairs(query_indices: Array) -> None:
            for candidates in generate_all_pairs(self._sets, len(query_indices), None):
                collector.add_candidates(candidates._replace(query_indices=query_indices[candidates.query_indices]))

        try:
            omitted_indices = self._run_generator(
                points,
                RADIUS_SEARCH_K,
                collector.add_candidates,
                context,
                upcoming_query_count,
                radius=self.metric.to_coordinate_distance(radius),
            )
            batch_slices = iterate_slices(len(omitted_indices), (1 << 20) // len(self._sets))
            context.map_parallel(add_all_pairs, [omitted_indices[batch_slice] for batch_slice in batch_slices])
        except PairLimitError:
            return None
        return NeighbourList.concatenate_queries(collector.chunks, len(queries))

    def get_node_rows(self, node: int) -> tuple[Array, Array]:
        """Return the first row and the size of each duplicate set in a node of `NeighbourBatch.node_indices`."""
        set_indices = self._tie_search.get_node_sets(node)
        return self._sets.get_first_rows(set_indices), self._sets.get_row_counts(set_indices)

    def _has_large_sparse_sets(self, k: int) -> bool:
        """Return True for sparse rows of which a tenth have k or more duplicates. Dense ties are aggregated instead."""
        duplicates = self._sets.duplicates
        if not duplicates or not self._sets.points.sparse:
            return False
        return bool(10 * duplicates.counts[duplicates.counts > k].sum() > len(duplicates.set_indices))

    def _search_nearest_sets(
        self, search: _NeighbourSearch, context: ExecutionContext, upcoming_query_count: int
    ) -> _NeighbourSearch:
        """Answer the queries whose nearest duplicate sets hold k rows, and return the search for the other queries.

        A search for k sets would list every set that ties behind those, though none of them votes.
        """
        is_pending = np.ones(len(search.queries.numbers), bool)

        def emit_complete_queries(candidates: CandidateLists) -> None:
            for batch in self._rerank_candidates(candidates, search):
                is_nearest = batch.distances == batch.distances[0]
                is_complete = (batch.row_counts * is_nearest).sum(axis=0) >= search.k
                if is_complete.any():
                    is_pending[batch.query_indices[is_complete]] = False
                    search.on_batch(batch.select_queries(is_complete))

        self._run_generator(
            search.queries, 1, emit_complete_queries, context, upcoming_query_count, groups=search.groups
        )
        pending_indices = np.flatnonzero(is_pending)

        def emit_pending_batch(batch: NeighbourBatch) -> None:
            search.on_batch(replace(batch, query_indices=pending_indices[batch.query_indices]))

        return _NeighbourSearch(
            search.queries.take(pending_indices),
            search.k,
            _take_optional(search.exclusion_ids, pending_indices),
            _take_optional(search.groups, pending_indices),
            emit_pending_batch,
        )

    def _run_generator(
        self,
        queries: Points,
        k: int,
        on_candidates: Callable[[CandidateLists], None],
        context: ExecutionContext,
        upcoming_query_count: int,
        *,
        groups: Array | None = None,
        radius: float | None = None,
    ) -> Array:
        """Pass the generator's candidates to `on_candidates`, and return the indices of the queries that it omitted."""
        query_count = len(queries.numbers)
        is_omitted = np.ones(query_count, bool)

        def process_batch(generator: CandidateGenerator, request: CandidateRequest, offset: int, batch: Array) -> None:
            for candidates in _generate_valid_candidates(generator, request, batch):
                query_indices = offset + candidates.query_indices
                is_omitted[query_indices] = False
                on_candidates(candidates._replace(query_indices=query_indices))

        points = self._sets.points
        column_count = points.numbers.shape[1] + len(points.sparse)
        is_large = (query_count + upcoming_query_count) * len(self._sets) * column_count > 1 << 22
        with limit_blas_threads() if is_large else nullcontext():
            generator = self._provider.get_generator(queries, k, context, upcoming_query_count)
            transform = generator.transform
            scaled_radius = None if radius is None else radius * transform.scale
            for query_slice in iterate_slices(query_count, MAX_TRANSFORMED_VALUES // transform.dimension_count):
                coordinates, norms = transform.transform_queries(queries.take(query_slice), context)
                request = CandidateRequest(coordinates, norms, k, _take_optional(groups, query_slice), scaled_radius)
                if _is_generator_effective(generator, request):
                    batches = generator.split_batches(request, context)
                    context.map_parallel(
                        partial(process_batch, generator, request, query_slice.start), batches, "Searching"
                    )
        return np.flatnonzero(is_omitted)

    def _run_fallback(
        self, search: _NeighbourSearch, omitted_indices: Array, candidate_k: int, context: ExecutionContext
    ) -> None:
        tie_search = self._tie_search if self._provider.record_fallback(len(omitted_indices)) else None

        def process_batch(batch_slice: slice) -> None:
            query_indices = omitted_indices[batch_slice]
            groups = _take_optional(search.groups, query_indices)
            if tie_search:
                exclusion_ids = _take_optional(search.exclusion_ids, query_indices)
                queries = search.queries.take(query_indices)
                candidate_chunks = tie_search.generate_candidates(queries, candidate_k, exclusion_ids, groups)
            else:
                candidate_chunks = generate_all_pairs(self._sets, len(query_indices), groups)
            for chunk in candidate_chunks:
                candidates = chunk._replace(query_indices=query_indices[chunk.query_indices])
                for batch in self._rerank_candidates(candidates, search, tie_search):
                    search.on_batch(batch if tie_search else batch.trim_entries(search.k))

        pairs_per_batch = 1 << 29 if tie_search else 1 << 20
        batch_size = min(1024, pairs_per_batch // len(self._sets))
        context.map_parallel(process_batch, iterate_slices(len(omitted_indices), batch_size), "Searching")

    def _rerank_candidates(
        self, candidates: CandidateLists, search: _NeighbourSearch, tie_search: TieSearch | None = None
    ) -> Iterator[NeighbourBatch]:
        return rerank_candidates(
            candidates, self.metric, self._sets, search.queries, search.exclusion_ids, self._max_batch_size, tie_search
        )


def _take_optional(values: Array | None, indices: Array | slice) -> Array | None:
    return None if values is None else values[indices]


def _generate_valid_candidates(
    generator: CandidateGenerator, request: CandidateRequest, query_indices: Array
) -> Iterator[CandidateLists]:
    """Yield the candidates of these queries, omitting any query that is clipped or has a clipped candidate."""
    query_indices = query_indices[request.norms[query_indices] < np.inf]
    if not len(query_indices):
        return
    is_clipped = generator.transform.is_clipped
    for candidates in generator.generate_candidates(request.take(query_indices)):
        if is_clipped is not None:
            flat_indices, list_indices = expand_segments(candidates.starts, candidates.counts)
            candidates = candidates.drop_lists(list_indices[is_clipped[candidates.row_indices[flat_indices]]])
        yield candidates._replace(query_indices=query_indices[candidates.query_indices])


def _is_generator_effective(generator: CandidateGenerator, request: CandidateRequest) -> bool:
    """Return False if the generator would omit most of the queries."""
    if request.radius is not None:
        return request.radius < MAX_COORDINATE
    query_count = len(request.norms)
    if query_count < MIN_QUERIES_FOR_PILOT:
        return True
    pilot_chunks = _generate_valid_candidates(generator, request, sample_indices(query_count, PILOT_QUERY_COUNT))
    answered_count = sum(len(candidates.query_indices) for candidates in pilot_chunks)
    return 2 * answered_count > PILOT_QUERY_COUNT
