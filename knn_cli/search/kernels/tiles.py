"""Candidate generation in many dimensions: blocks of nearby queries scan each leaf that they cannot prune."""

from typing import NamedTuple

import numpy as np

from knn_cli.search.coordinates import FLOAT32_ROUNDOFF, UNDERFLOW_THRESHOLD, augment_coordinates
from knn_cli.search.kernels.base import CompiledGenerator
from knn_cli.search.kernels.jit import compile_kernel
from knn_cli.search.kernels.leaves import BoundingBoxes, PackedLeaves, build_flat_boxes, pack_leaves
from knn_cli.search.kernels.norms import DotProductNorm, MaxNorm, SquaredL2Norm, compute_distance
from knn_cli.search.kernels.partition import SpatialPartition, partition_points, split_among_workers
from knn_cli.search.kernels.scan import (
    QUERIES_PER_TILE,
    CandidateBuffers,
    FullCoordinates,
    GroupCodes,
    fill_leaf_bounds,
    search_tiles,
)
from knn_cli.search.kernels.simd import LANES
from knn_cli.utils.arrays import Array, ceil_divide, iterate_slices, sample_indices, sort_unique
from knn_cli.utils.parallel import ExecutionContext

LEAF_SIZE = 256
QUERY_BLOCK_SIZE = 250
MIN_DOT_PRODUCT_DIMENSIONS = 24  # From here on, the speed of dot products outweighs recomputing the distances.
MAX_CLUSTER_COUNT = 64


class QueryBlock(NamedTuple):
    """The arguments of a scan kernel that belong to one block of queries, in the kernel's order."""

    encoded_queries: Array
    buffers: CandidateBuffers
    full_coordinates: FullCoordinates | None
    groups: GroupCodes | None


class TileGenerator(CompiledGenerator):
    overflow_capacity = 4000

    def _build_index(self, coordinates: Array, context: ExecutionContext) -> None:
        points = self.sketch.project_coordinates(coordinates, context)
        caps = self.transform.caps
        dimension_count = points.shape[1]
        is_max_norm = isinstance(self.norm, MaxNorm)
        self._reduction_power = 1 if is_max_norm else self.norm_order

        # Axis-aligned splits cut through clusters, so the rows are first assigned to k-means centroids.
        cluster_count = min(MAX_CLUSTER_COUNT, len(points) // (4 * LEAF_SIZE))
        self._centroids = None if caps is not None else _fit_centroids(points, cluster_count)
        partition = partition_points(points, LEAF_SIZE, caps, context, self._assign_clusters(points, context))
        self.leaves = self._pack_leaves(coordinates, partition, context)

        # In many dimensions a bounding ball is tighter than a bounding box.
        leaf_edges = np.append(partition.leaf_starts, len(points))
        leaf_count = len(leaf_edges) - 1
        self.box_groups = self._find_cell_groups(partition, leaf_edges[:-1], leaf_edges[1:])
        centres = np.empty((leaf_count, dimension_count), np.float32)
        radii = np.empty(leaf_count, np.float32)
        corners = np.empty((leaf_count, 2, dimension_count), np.float32)
        ball_order = np.inf if is_max_norm else self.norm_order

        def enclose_slice(leaf_slice: slice) -> None:
            _enclose_leaves(
                ball_order,
                caps,
                partition.points,
                partition.point_indices,
                leaf_edges[leaf_slice.start :],
                centres[leaf_slice],
                radii[leaf_slice],
                corners[leaf_slice],
            )

        context.map_parallel(enclose_slice, split_among_workers(leaf_count, context))
        self.boxes = build_flat_boxes(corners)
        self._ball_centres = build_flat_boxes(np.stack([centres, centres], axis=1))
        self._ball_radii = radii + np.float32(UNDERFLOW_THRESHOLD)

    def _pack_leaves(self, coordinates: Array, partition: SpatialPartition, context: ExecutionContext) -> PackedLeaves:
        dimension_count = partition.points.shape[1]
        is_plain_euclidean = isinstance(self.norm, SquaredL2Norm) and self.transform.caps is None
        self._uses_dot_product = is_plain_euclidean and dimension_count >= MIN_DOT_PRODUCT_DIMENSIONS
        # Principal axes are sorted by variance, so the first few often suffice to abandon a tile.
        if dimension_count >= 32 and (self.sketch.matrix is not None or not self._uses_dot_product):
            self._stage_stops = [dimension_count // 6, dimension_count // 2, dimension_count]
        else:
            self._stage_stops = [dimension_count]
        if not self._uses_dot_product:
            return pack_leaves(partition, context)
        self.full_coordinates = coordinates
        return pack_leaves(
            partition, context, lambda points: augment_coordinates(points, self._stage_stops, is_query=False)
        )

    def _encode_queries(self, queries: Array) -> Array:
        if self._uses_dot_product:
            return augment_coordinates(queries, self._stage_stops, is_query=True)
        return queries

    def _scan_leaves(self, block: QueryBlock, leaf_indices: Array, bounds: Array) -> None:
        """Scan `leaf_indices` in order. `bounds`, shape (query_count, leaf_count), holds reduced lower bounds."""
        norm = self.norm
        stage_stops = np.array(self._stage_stops)
        if self._uses_dot_product:
            norm = DotProductNorm(None)
            stage_stops += 2 * np.arange(1, len(stage_stops) + 1)  # Each stage is augmented by two dimensions.
        active_queries = np.empty(QUERY_BLOCK_SIZE + 2 * QUERIES_PER_TILE, np.intp)
        tile_buffer = np.empty(QUERIES_PER_TILE * LANES, np.float32)
        search_tiles(norm, self.leaves, leaf_indices, bounds, *block, stage_stops, active_queries, tile_buffer)

    def _get_batch_size(self) -> int:
        return int(np.clip(8e9 // self.leaves.blocks.size, 20, 4 * QUERY_BLOCK_SIZE))

    def _assign_clusters(self, points: Array, context: ExecutionContext) -> Array | None:
        centroids = self._centroids
        if centroids is None:
            return None
        row_slices = iterate_slices(len(points), 1 << 13)
        chunks = context.map_parallel(
            lambda row_slice: _find_nearest_centroids(points[row_slice], centroids), row_slices
        )
        return np.concatenate(chunks)

    def _fill_buffers(
        self,
        queries: Array,
        buffers: CandidateBuffers,
        full_coordinates: FullCoordinates | None,
        groups: GroupCodes | None,
    ) -> None:
        block_count = ceil_divide(len(queries), QUERY_BLOCK_SIZE)
        for query_slice in iterate_slices(len(queries), ceil_divide(len(queries), block_count)):
            block_coordinates = None
            if full_coordinates is not None:
                block_coordinates = full_coordinates._replace(queries=full_coordinates.queries[query_slice])
            block_groups = None
            is_excluded: Array | bool = False
            if groups is not None:
                block_groups = groups._replace(queries=groups.queries[query_slice])
                is_excluded = block_groups.queries[:, None] == groups.boxes
            encoded_queries = self._encode_queries(queries[query_slice])
            block = QueryBlock(encoded_queries, buffers.select_queries(query_slice), block_coordinates, block_groups)
            self._search_block(block, queries[query_slice], is_excluded)

    def _search_block(self, block: QueryBlock, queries: Array, is_excluded: Array | bool) -> None:
        """Scan each query's nearest leaf, which shrinks its search radius, and then the others, nearest first.

        `is_excluded`, shape (query_count, leaf_count), marks the leaves that hold only the query's group.
        """
        centre_distances = self._compute_box_bounds(self._ball_centres, queries)
        np.copyto(centre_distances, np.inf, where=is_excluded)
        query_indices = np.arange(len(queries))
        nearest_leaves = centre_distances.argmin(axis=1)
        initial_bounds = np.full(centre_distances.shape, np.inf, np.float32)
        initial_bounds[query_indices, nearest_leaves] = 0
        self._scan_leaves(block, sort_unique(nearest_leaves), initial_bounds)

        bounds = np.maximum(self._compute_box_bounds(self.boxes, queries), self._compute_ball_bounds(centre_distances))
        bounds[query_indices, nearest_leaves] = np.inf
        leaf_indices = np.flatnonzero((bounds <= block.buffers.reduced_radii[:, None]).any(axis=0))
        scan_order = np.argsort(centre_distances.min(axis=0)[leaf_indices])
        self._scan_leaves(block, leaf_indices[scan_order], bounds)

    def _compute_box_bounds(self, boxes: BoundingBoxes, queries: Array) -> Array:
        """Return the reduced distance from each query to each leaf's box, shape (query_count, leaf_count)."""
        bounds = np.empty((len(queries), boxes.children.size), np.float32)
        fill_leaf_bounds(self.norm, boxes, queries, bounds)
        return bounds[:, : len(self._ball_radii)]

    def _compute_ball_bounds(self, centre_distances: Array) -> Array:
        """Return reduced lower bounds from the reduced distances to the leaves' centres.

        No row is nearer than its leaf's centre minus the radius. Both terms are widened by their rounding error.
        """
        relative_error = 2 * (self.boxes.lower.shape[1] + 40) * FLOAT32_ROUNDOFF
        with np.errstate(under="ignore"):
            bounds = centre_distances ** (1 / self._reduction_power) * (1 - relative_error)
            bounds = bounds - self._ball_radii * (1 + relative_error)
            return np.maximum(bounds, 0, out=bounds) ** self._reduction_power


def _fit_centroids(points: Array, cluster_count: int) -> Array | None:
    """Return centroids from four k-means iterations on a sample. Their quality affects only speed."""
    if cluster_count < 2:
        return None
    sample = points[sample_indices(len(points), 32 * cluster_count)]
    centroids = sample[sample_indices(len(sample), cluster_count)]
    for _ in range(4):
        membership = _find_nearest_centroids(sample, centroids) == np.arange(len(centroids))[:, None]
        membership = membership[membership.any(axis=1)].astype(np.float32)
        centroids = membership @ sample / membership.sum(axis=1, keepdims=True)
    return centroids


def _find_nearest_centroids(points: Array, centroids: Array) -> Array:
    with np.errstate(under="ignore"):
        scores = points @ centroids.T
        scores -= np.einsum("ci,ci->c", centroids, centroids) / 2
    return scores.argmax(axis=1).astype(np.uint8)


@compile_kernel
def _enclose_leaves(
    order: float,
    caps: Array | None,
    points: Array,
    point_indices: Array,
    leaf_edges: Array,
    centres: Array,
    radii: Array,
    corners: Array,
) -> None:
    """Write each leaf's bounding ball to `centres` and `radii`, and its bounding box to `corners`."""
    for leaf in range(len(centres)):
        members = point_indices[leaf_edges[leaf] : leaf_edges[leaf + 1]]
        centre = centres[leaf]
        lower = corners[leaf, 0]
        upper = corners[leaf, 1]
        for dimension in range(len(centre)):
            centre[dimension] = 0
            lower[dimension] = np.inf
            upper[dimension] = -np.inf
        inverse_count = np.float32(1 / len(members))
        for point in members:
            for dimension in range(len(centre)):
                value = points[point, dimension]
                centre[dimension] += value * inverse_count
                lower[dimension] = value if value < lower[dimension] else lower[dimension]
                upper[dimension] = value if value > upper[dimension] else upper[dimension]
        radii[leaf] = 0
        for point in members:
            radii[leaf] = max(radii[leaf], compute_distance(order, caps, points[point], centre))
