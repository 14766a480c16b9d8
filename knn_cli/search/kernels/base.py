"""The base class of the compiled generators: it batches nearby queries, and manages their candidate buffers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from knn_cli.search.candidates import CandidateLists, CandidateRequest, expand_segments, find_segment_groups
from knn_cli.search.coordinates import CoordinateTransform
from knn_cli.search.kernels.leaves import BoundingBoxes, PackedLeaves
from knn_cli.search.kernels.norms import MAX_POWER_ORDER, MAX_REDUCED_DISTANCE, PowerNorm, select_norm
from knn_cli.search.kernels.partition import SpatialPartition, partition_points
from knn_cli.search.kernels.scan import CandidateBuffers, FullCoordinates, GroupCodes
from knn_cli.search.kernels.simd import LANES
from knn_cli.search.kernels.sketch import Sketch
from knn_cli.utils.arrays import Array, ceil_divide, iterate_slices
from knn_cli.utils.parallel import ExecutionContext

MAX_LIST_SLOTS = 1 << 20  # in all the sorted lists of one kernel call
MAX_OVERFLOW_SLOTS = 1 << 22  # in all the overflow buffers of one kernel call


class CompiledGenerator(ABC):
    leaves: PackedLeaves
    boxes: BoundingBoxes
    box_groups: Array | None
    overflow_capacity: int  # A query with more ties than this is left to the fallback.

    def __init__(
        self,
        transform: CoordinateTransform,
        coordinates: Array,
        sketch: Sketch,
        groups: Array | None,
        context: ExecutionContext,
    ) -> None:
        self.transform = transform
        self.sketch = sketch
        self.row_count = len(coordinates)
        self.groups = None if groups is None else groups.astype(np.int64)
        self.norm_order = transform.metric.order
        self.norm = select_norm(self.norm_order, transform.caps)
        is_approximate_norm = isinstance(self.norm, PowerNorm) or MAX_POWER_ORDER < self.norm_order < np.inf
        is_lower_bound = sketch.matrix is not None or is_approximate_norm
        self.full_coordinates = coordinates if is_lower_bound else None
        self._sketch_roundoffs = sketch.count_roundoffs(self.norm_order)
        self._build_index(coordinates, context)

    @abstractmethod
    def _build_index(self, coordinates: Array, context: ExecutionContext) -> None: ...

    @abstractmethod
    def _get_batch_size(self) -> int: ...

    @abstractmethod
    def _fill_buffers(
        self,
        queries: Array,
        buffers: CandidateBuffers,
        full_coordinates: FullCoordinates | None,
        groups: GroupCodes | None,
    ) -> None:
        """Run the search kernel for `queries`, which are in the sketch's coordinates."""

    def _find_cell_groups(self, partition: SpatialPartition, starts: Array, stops: Array) -> Array | None:
        if self.groups is None:
            return None
        return find_segment_groups(self.groups[partition.row_indices[partition.point_indices]], starts, stops)

    def _assign_clusters(self, points: Array, context: ExecutionContext) -> Array | None:
        """Return each point's top-level cluster, or None if the index has no clusters."""
        return None

    def _order_queries(self, coordinates: Array, context: ExecutionContext) -> Array:
        """Return a permutation in which nearby queries are adjacent, since they visit the same leaves."""
        points = self.sketch.project_coordinates(coordinates, context)
        partition = partition_points(points, 64, self.transform.caps, context, self._assign_clusters(points, context))
        return partition.row_indices.take(partition.point_indices).astype(np.intp)

    def split_batches(self, request: CandidateRequest, context: ExecutionContext) -> list[Array]:
        query_count = len(request.coordinates)
        query_order = self._order_queries(request.coordinates, context)
        batches_per_worker = ceil_divide(query_count, self._get_batch_size() * context.worker_count)
        batch_size = max(16, ceil_divide(query_count, batches_per_worker * context.worker_count))
        return [query_order[batch_slice] for batch_slice in iterate_slices(query_count, batch_size)]

    def generate_candidates(self, request: CandidateRequest) -> Iterator[CandidateLists]:
        if request.radius is not None:
            yield from self._search_radius(request)
            return
        query_indices = np.arange(len(request.coordinates))
        min_capacity = min(request.k + request.k // 4 + 8, self.row_count)
        capacity = ceil_divide(min_capacity, LANES) * LANES
        for query_slice in iterate_slices(len(query_indices), MAX_LIST_SLOTS // capacity):
            yield from self._search_queries(request, query_indices[query_slice], capacity, self.overflow_capacity)

    def _search_radius(self, request: CandidateRequest) -> Iterator[CandidateLists]:
        """Yield the candidates within the radius. A query that overflows is retried with a larger buffer."""
        is_pending = np.ones(len(request.coordinates), bool)
        overflow_capacity = self.overflow_capacity
        while is_pending.any():
            query_indices = np.flatnonzero(is_pending)
            for query_slice in iterate_slices(len(query_indices), MAX_OVERFLOW_SLOTS // overflow_capacity):
                for candidates in self._search_queries(
                    request, query_indices[query_slice], 2 * LANES, overflow_capacity
                ):
                    is_pending[candidates.query_indices] = False
                    # Skip the sentinel of `with_fixed_radius`.
                    yield candidates._replace(starts=candidates.starts + 1, counts=candidates.counts - 1)
            overflow_capacity = min(16 * overflow_capacity, self.row_count)

    def _search_queries(
        self, request: CandidateRequest, query_indices: Array, capacity: int, overflow_capacity: int
    ) -> Iterator[CandidateLists]:
        """Yield the candidates of those of these queries that do not exceed `overflow_capacity`."""
        if len(query_indices) < len(request.coordinates):
            request = request.take(query_indices)
        buffers = self._run_search(request, capacity, overflow_capacity)
        without_overflow = np.flatnonzero(buffers.overflow_counts == 0)
        yield CandidateLists(
            query_indices[without_overflow],
            buffers.row_indices.ravel(),
            without_overflow * capacity,
            buffers.counts[without_overflow],
        )
        with_overflow = np.flatnonzero((buffers.overflow_counts > 0) & (buffers.overflow_counts <= overflow_capacity))
        if not len(with_overflow):
            return
        list_counts = buffers.counts[with_overflow]
        overflow_counts = buffers.overflow_counts[with_overflow]
        overflow_rows = buffers.overflow_rows[with_overflow, : overflow_counts.max()]
        row_matrix = np.concatenate([buffers.row_indices[with_overflow], overflow_rows], axis=1)
        row_indices = row_matrix.ravel()
        starts = np.arange(len(with_overflow)) * row_matrix.shape[1]
        if (list_counts < capacity).any():  # Move each overflow buffer up to the end of its list.
            source_slots, _ = expand_segments(starts + capacity, overflow_counts)
            target_slots, _ = expand_segments(starts + list_counts, overflow_counts)
            row_indices[target_slots] = row_indices[source_slots]
        yield CandidateLists(query_indices[with_overflow], row_indices, starts, list_counts + overflow_counts)

    def _run_search(self, request: CandidateRequest, capacity: int, overflow_capacity: int) -> CandidateBuffers:
        query_count = len(request.coordinates)
        absolute_margins, margin_factor = self.transform.compute_error_margins(request.norms, self._sketch_roundoffs)
        buffers = CandidateBuffers(
            row_indices=np.empty((query_count, capacity), np.uint32),
            distances=np.full((query_count, capacity), np.inf, np.float32),
            counts=np.zeros(query_count, np.intp),
            search_radii=np.full(query_count, np.inf, np.float32),
            reduced_radii=np.full(query_count, MAX_REDUCED_DISTANCE),
            overflow_rows=np.empty((query_count, overflow_capacity), np.uint32),
            overflow_counts=np.zeros(query_count, np.intp),
            overflow_bounds=np.full(query_count, np.inf, np.float32),
            absolute_margins=absolute_margins.astype(np.float32),
            margin_factor=np.float32(margin_factor),
            k=request.k,
        )
        if request.radius is not None:
            buffers = buffers.with_fixed_radius(request.radius)
        full_coordinates = None
        if self.full_coordinates is not None:
            full_coordinates = FullCoordinates(
                self.full_coordinates, request.coordinates, self.norm_order, self.transform.caps
            )
        groups = None
        if self.groups is not None and self.box_groups is not None and request.groups is not None:
            groups = GroupCodes(self.groups, self.box_groups, request.groups.astype(np.int64))
        queries = self.sketch.project_coordinates(request.coordinates, ExecutionContext(threads=1))
        self._fill_buffers(queries, buffers, full_coordinates, groups)
        return buffers
