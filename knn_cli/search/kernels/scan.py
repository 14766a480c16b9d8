"""Kernels that scan packed leaves, by tree traversal or in tiles, and maintain each query's candidate list.

The `full_coordinates` and `groups` parameters are a `FullCoordinates` and a `GroupCodes`, or None. Numba compiles
a separate kernel for each combination.
"""

from typing import Any, NamedTuple

import numpy as np

from knn_cli.search.kernels.jit import compile_inline, compile_kernel
from knn_cli.search.kernels.leaves import PADDING_ROW, BoundingBoxes, PackedLeaves
from knn_cli.search.kernels.norms import (
    MAX_REDUCED_DISTANCE,
    KernelNorm,
    accumulate_dimension,
    compute_distance,
    from_reduced_distance,
    to_reduced_distance,
)
from knn_cli.search.kernels.simd import (
    LANES,
    broadcast_scalar,
    count_trailing_zeros,
    extract_first_lane,
    load_broadcast,
    load_vector,
    mask_less_equal,
    maximum,
    minimum,
    reduce_minimum,
    select_less_equal,
    set_lane_to_infinity,
    shift_lanes,
    store_vector,
)
from knn_cli.utils.arrays import Array

QUERIES_PER_TILE = 5  # Their accumulators fill the vector registers.


class CandidateBuffers(NamedTuple):
    """For each query, a list of the rows within its current search radius, sorted by distance.

    Ties that do not fit in a full list go to an unsorted overflow buffer, which is cleared once the search radius
    is less than all their distances. Arrays have shape (query_count,) unless noted.
    """

    row_indices: Array  # shape (query_count, capacity)
    distances: Array  # shape (query_count, capacity); infinite in unused slots
    counts: Array
    search_radii: Array  # the maximum distance of a candidate
    reduced_radii: Array  # `search_radii` as reduced distances
    overflow_rows: Array  # shape (query_count, overflow_capacity)
    overflow_counts: Array  # A count above overflow_capacity means that rows were lost.
    overflow_bounds: Array  # slightly less than the distance of the nearest overflow row
    absolute_margins: Array
    margin_factor: np.float32
    k: int

    def select_queries(self, query_slice: slice) -> CandidateBuffers:
        """Return views of the buffers of these queries."""
        fields: tuple[Any, ...] = self
        return CandidateBuffers(*(field[query_slice] if np.ndim(field) else field for field in fields))

    def with_fixed_radius(self, radius: float) -> CandidateBuffers:
        """Return these empty buffers, set up for a radius search.

        Each list starts with a sentinel k-th row at distance 0, and `radius` is added to the absolute margin.
        """
        self.distances[:, 0] = 0
        self.counts[:] = 1
        margins = np.nextafter(self.absolute_margins + np.float32(radius * (1 + 2.0**-22)), MAX_REDUCED_DISTANCE)
        return self._replace(absolute_margins=margins, search_radii=margins * self.margin_factor, k=1)


class FullCoordinates(NamedTuple):
    """The coordinates for recomputing a distance, where the scan yields only a lower bound."""

    rows: Array  # shape (row_count, dimension_count)
    queries: Array  # shape (query_count, dimension_count)
    order: float
    caps: Array | None


class GroupCodes(NamedTuple):
    rows: Array  # shape (row_count,)
    boxes: Array  # the group of all the rows in each box, or MIXED_GROUP
    queries: Array  # shape (query_count,)


@compile_inline
def push_block(
    norm: KernelNorm,
    leaves: PackedLeaves,
    buffers: CandidateBuffers,
    full_coordinates: Any,
    groups: Any,
    query: Any,
    first_lane: int,
    reduced: Any,
) -> None:
    """Add to the query's list those of the sixteen rows from `first_lane` on that are within its search radius.

    `reduced` is their vector of reduced distances. Rows are taken nearest first, so that few are later evicted.
    """
    while mask_less_equal(reduced, load_broadcast(buffers.reduced_radii, query)):
        min_reduced = reduce_minimum(reduced)
        lane = count_trailing_zeros(mask_less_equal(reduced, min_reduced))
        reduced = set_lane_to_infinity(reduced, lane)
        row = leaves.row_indices[np.uintp(first_lane + lane)]
        if row == PADDING_ROW:
            continue
        if groups is not None:  # noqa: SIM102 (Numba prunes a branch only on a bare test for None)
            if groups.rows[row] == groups.queries[query]:
                continue
        if full_coordinates is None:
            distance = from_reduced_distance(norm, extract_first_lane(min_reduced))
        else:
            distance = compute_distance(
                full_coordinates.order,
                full_coordinates.caps,
                full_coordinates.rows[row],
                full_coordinates.queries[query],
            )
            if distance > buffers.search_radii[query]:
                # A radius search starts with no reduced radius, and may never insert a row.
                buffers.reduced_radii[query] = min(
                    buffers.reduced_radii[query], to_reduced_distance(norm, buffers.search_radii[query])
                )
                continue
        if buffers.counts[query] < buffers.row_indices.shape[1] or _evict_farthest(buffers, query, row, distance):
            row_vector = load_broadcast(leaves.row_indices, first_lane + lane)
            _insert_sorted(buffers, query, row_vector, broadcast_scalar(distance))
        search_radius = buffers.search_radii[query]
        overflow_bound = buffers.overflow_bounds[query]
        if search_radius < overflow_bound:
            buffers.overflow_counts[query] = 0
            buffers.overflow_bounds[query] = np.inf
        elif buffers.overflow_counts[query] > buffers.overflow_rows.shape[1]:
            # Rows were lost. Only nearer rows can make them irrelevant, and no radius is below the absolute margin.
            can_recover = overflow_bound > buffers.absolute_margins[query]
            buffers.reduced_radii[query] = to_reduced_distance(norm, overflow_bound) if can_recover else -np.inf
            continue
        buffers.reduced_radii[query] = to_reduced_distance(norm, search_radius)


@compile_inline
def _evict_farthest(buffers: CandidateBuffers, query: Any, row: Any, distance: Any) -> Any:
    """Move the farther of `row` and a full list's last row to the overflow buffer. Return True to insert `row`."""
    last_slot = np.uintp(buffers.row_indices.shape[1] - 1)
    is_nearer = distance < buffers.distances[query, last_slot]
    if is_nearer:
        row = buffers.row_indices[query, last_slot]
        distance = buffers.distances[query, last_slot]
        buffers.counts[query] -= 1
    if buffers.overflow_counts[query] < buffers.overflow_rows.shape[1]:
        buffers.overflow_rows[query, np.uintp(buffers.overflow_counts[query])] = row
    buffers.overflow_counts[query] += 1
    buffers.overflow_bounds[query] = min(buffers.overflow_bounds[query], distance * np.float32(0.9999))
    return is_nearer


@compile_inline
def _insert_sorted(buffers: CandidateBuffers, query: Any, row: Any, distance: Any) -> None:
    """Insert a row, and shrink the query's search radius. `row` and `distance` are broadcast vectors."""
    count = buffers.counts[query]
    capacity = buffers.row_indices.shape[1]
    list_start = np.intp(query) * capacity
    # All farther rows shift up by one slot, with no branch to mispredict.
    distances = broadcast_scalar(-1)
    rows = distances
    for offset in range(list_start, list_start + count + 1, LANES):
        previous_distances = distances
        previous_rows = rows
        distances = load_vector(buffers.distances, offset)
        rows = load_vector(buffers.row_indices, offset)
        shifted_distances = shift_lanes(previous_distances, distances)
        shifted_rows = shift_lanes(previous_rows, rows)
        store_vector(buffers.distances, offset, minimum(distances, maximum(shifted_distances, distance)))
        replacement_rows = select_less_equal(shifted_distances, distance, row, shifted_rows)
        store_vector(buffers.row_indices, offset, select_less_equal(distances, distance, rows, replacement_rows))
    kth_distance = buffers.distances[query, np.uintp(buffers.k - 1)]
    search_radius = (kth_distance + buffers.absolute_margins[query]) * buffers.margin_factor
    while buffers.distances[query, np.uintp(count)] > search_radius:
        count -= 1
    buffers.counts[query] = count + 1
    buffers.search_radii[query] = search_radius


@compile_inline
def _compute_box_bounds(norm: KernelNorm, boxes: BoundingBoxes, node: int, queries: Array, query: Any) -> Any:
    """Return the vector of reduced distances from the query to the nearest point of each of the node's boxes."""
    dimension_count = boxes.lower.shape[1]
    reduced = broadcast_scalar(0)
    for dimension in range(dimension_count):
        offset = (node * dimension_count + dimension) * LANES
        coordinate = load_broadcast(queries, np.intp(query) * dimension_count + dimension)
        clamped = maximum(minimum(coordinate, load_vector(boxes.upper, offset)), load_vector(boxes.lower, offset))
        reduced = accumulate_dimension(norm, reduced, clamped, coordinate, dimension)
    return reduced


@compile_kernel
def search_tree(
    norm: KernelNorm,
    leaves: PackedLeaves,
    boxes: BoundingBoxes,
    queries: Array,
    buffers: CandidateBuffers,
    full_coordinates: Any,
    groups: Any,
    node_stack: Array,
    bound_stack: Array,
) -> None:
    """Traverse the tree depth-first for each query, nearest box first.

    `bound_stack`, shape (MAX_DEPTH, LANES), holds the reduced distances to the unvisited boxes at each depth.
    """
    dimension_count = queries.shape[1]
    for query in range(np.uintp(len(queries))):
        depth = 0
        node_stack[0] = 0
        store_vector(bound_stack, 0, _compute_box_bounds(norm, boxes, 0, queries, query))
        while depth >= 0:
            bounds = load_vector(bound_stack, depth * LANES)
            min_bound = reduce_minimum(bounds)
            if not extract_first_lane(min_bound) <= buffers.reduced_radii[query]:
                depth -= 1
                continue
            lane = count_trailing_zeros(mask_less_equal(bounds, min_bound))
            store_vector(bound_stack, depth * LANES, set_lane_to_infinity(bounds, lane))
            if groups is not None:  # noqa: SIM102
                if groups.boxes[np.uintp(node_stack[np.uintp(depth)]), np.uintp(lane)] == groups.queries[query]:
                    continue
            child = boxes.children[np.uintp(node_stack[np.uintp(depth)]), np.uintp(lane)]
            if child >= 0:
                depth += 1
                node_stack[np.uintp(depth)] = child
                store_vector(bound_stack, depth * LANES, _compute_box_bounds(norm, boxes, child, queries, query))
                continue
            for first_lane in range(leaves.starts[np.uintp(~child)], leaves.starts[np.uintp(~child + 1)], LANES):
                reduced = broadcast_scalar(0)
                for dimension in range(dimension_count):
                    coordinate = load_broadcast(queries, np.intp(query) * dimension_count + dimension)
                    rows = load_vector(leaves.blocks, first_lane * dimension_count + dimension * LANES)
                    reduced = accumulate_dimension(norm, reduced, rows, coordinate, dimension)
                push_block(norm, leaves, buffers, full_coordinates, groups, query, first_lane, reduced)


@compile_kernel
def fill_leaf_bounds(norm: KernelNorm, boxes: BoundingBoxes, queries: Array, bounds: Array) -> None:
    """Fill `bounds`, shape (query_count, node_count * LANES), with the reduced distance to each box."""
    for node in range(len(boxes.children)):
        for query in range(len(queries)):
            offset = query * bounds.shape[1] + node * LANES
            store_vector(bounds, offset, _compute_box_bounds(norm, boxes, node, queries, query))


@compile_inline
def select_active_queries(bounds: Array, leaf: int, reduced_radii: Array, active_queries: Array) -> int:
    """Write the queries that cannot prune `leaf` to `active_queries`, and return their count."""
    count = 0
    for query in range(len(bounds)):
        active_queries[count] = query
        count += bounds[query, leaf] <= reduced_radii[query]
    for slot in range(count, count + QUERIES_PER_TILE):  # Pad the last tile with repeats.
        active_queries[slot] = active_queries[max(count - 1, 0)]
    return count


@compile_kernel
def search_tiles(
    norm: KernelNorm,
    leaves: PackedLeaves,
    leaf_indices: Array,
    bounds: Array,
    queries: Array,
    buffers: CandidateBuffers,
    full_coordinates: Any,
    groups: Any,
    stage_stops: Array,
    active_queries: Array,
    tile_buffer: Array,
) -> None:
    """Scan each leaf, while it is in the cache, for all the queries whose `bounds` do not prune it.

    A tile is five queries by sixteen rows. It is abandoned at the first of the dimensions `stage_stops` at which
    all its pairs are beyond their search radii.
    """
    dimension_count = queries.shape[1]
    radii = buffers.reduced_radii
    for leaf in leaf_indices:
        active_count = select_active_queries(bounds, leaf, radii, active_queries)
        for tile_start in range(0, active_count, QUERIES_PER_TILE):
            query0 = active_queries[tile_start]
            query1 = active_queries[tile_start + 1]
            query2 = active_queries[tile_start + 2]
            query3 = active_queries[tile_start + 3]
            query4 = active_queries[tile_start + 4]
            for first_lane in range(leaves.starts[leaf], leaves.starts[leaf + 1], LANES):
                sum0 = sum1 = sum2 = sum3 = sum4 = broadcast_scalar(0)
                dimension = 0
                pass_mask = 0
                for stage_stop in stage_stops:
                    while dimension < stage_stop:
                        rows = load_vector(leaves.blocks, first_lane * dimension_count + dimension * LANES)
                        coordinate = load_broadcast(queries, query0 * dimension_count + dimension)
                        sum0 = accumulate_dimension(norm, sum0, rows, coordinate, dimension)
                        coordinate = load_broadcast(queries, query1 * dimension_count + dimension)
                        sum1 = accumulate_dimension(norm, sum1, rows, coordinate, dimension)
                        coordinate = load_broadcast(queries, query2 * dimension_count + dimension)
                        sum2 = accumulate_dimension(norm, sum2, rows, coordinate, dimension)
                        coordinate = load_broadcast(queries, query3 * dimension_count + dimension)
                        sum3 = accumulate_dimension(norm, sum3, rows, coordinate, dimension)
                        coordinate = load_broadcast(queries, query4 * dimension_count + dimension)
                        sum4 = accumulate_dimension(norm, sum4, rows, coordinate, dimension)
                        dimension += 1
                    # The sign of a difference is exact, so one comparison serves all five queries.
                    excess01 = minimum(sum0 - load_broadcast(radii, query0), sum1 - load_broadcast(radii, query1))
                    excess23 = minimum(sum2 - load_broadcast(radii, query2), sum3 - load_broadcast(radii, query3))
                    min_excess = minimum(minimum(excess01, excess23), sum4 - load_broadcast(radii, query4))
                    pass_mask = mask_less_equal(min_excess, broadcast_scalar(0))
                    if not pass_mask:
                        break
                if pass_mask:
                    for slot, reduced in enumerate((sum0, sum1, sum2, sum3, sum4)):
                        store_vector(tile_buffer, slot * LANES, reduced)
                    for slot in range(min(QUERIES_PER_TILE, active_count - tile_start)):
                        query = np.uintp(active_queries[tile_start + slot])
                        reduced = load_vector(tile_buffer, slot * LANES)
                        push_block(norm, leaves, buffers, full_coordinates, groups, query, first_lane, reduced)
