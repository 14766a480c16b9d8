"""Tile scans on int8-quantized rows. Where few leaves can be pruned, they are several times as fast as in float32."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knn_cli.search.kernels.jit import compile_inline, compile_kernel, compile_subroutine
from knn_cli.search.kernels.leaves import PackedLeaves, allocate_aligned, pack_leaves
from knn_cli.search.kernels.norms import SquaredL2Norm
from knn_cli.search.kernels.partition import SpatialPartition, partition_sequentially
from knn_cli.search.kernels.quantization import (
    ERROR_WORD,
    INITIAL_SUM_WORD,
    SCALE_WORD,
    SQUARED_NORM_WORD,
    TRAILER_WORD_COUNT,
    quantize_points,
)
from knn_cli.search.kernels.scan import QUERIES_PER_TILE, CandidateBuffers, push_block, select_active_queries
from knn_cli.search.kernels.simd import (
    LANES,
    broadcast_scalar,
    count_trailing_zeros,
    int_bits_to_float,
    load_broadcast,
    load_vector,
    mask_less_equal,
    maximum,
    multiply_add,
    prefetch_element,
    reduce_minimum,
    select_less_equal,
    square_root,
    store_vector,
)
from knn_cli.search.kernels.simd_int8 import INSTRUCTION, add_dot_products
from knn_cli.search.kernels.tiles import LEAF_SIZE, QUERY_BLOCK_SIZE, QueryBlock, TileGenerator
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext

BLOCKS_PER_TILE = 2 if INSTRUCTION.lane_count == LANES else 1  # Narrower registers cannot hold two blocks' sums.
MAX_DEFERRED_BLOCKS = 1 << 15
PREFETCH_DISTANCE = 4  # in queue entries


class BlockQueue(NamedTuple):
    """Blocks of rows that are yet to be pushed to a query's candidate list."""

    query_indices: Array  # shape (capacity,)
    first_lanes: Array  # shape (capacity,)
    bounds: Array  # shape (capacity, LANES): lower bounds on the squared distances


class Int8TileGenerator(TileGenerator):
    def _pack_leaves(self, coordinates: Array, partition: SpatialPartition, context: ExecutionContext) -> PackedLeaves:
        self.full_coordinates = coordinates
        return pack_leaves(partition, context, partial(quantize_points, is_query=False))

    def _encode_queries(self, queries: Array) -> Array:
        return quantize_points(queries, is_query=True)

    def _scan_leaves(self, block: QueryBlock, leaf_indices: Array, bounds: Array) -> None:
        query_count = len(bounds)
        max_blocks_per_leaf = query_count * 2 * LEAF_SIZE // LANES
        max_deferred_count = min(MAX_DEFERRED_BLOCKS, 256 * query_count)
        active_queries = np.empty(QUERY_BLOCK_SIZE + 2 * QUERIES_PER_TILE, np.intp)
        tile_buffer = allocate_aligned((2 * QUERIES_PER_TILE, LANES))
        _search_int8_tiles(
            self.leaves,
            leaf_indices,
            bounds,
            *block,
            active_queries,
            tile_buffer,
            _allocate_queue(max_blocks_per_leaf),
            _allocate_queue(max_deferred_count + max_blocks_per_leaf),
            max_deferred_count,
        )


class Int8ScanGenerator(Int8TileGenerator):
    """A linear scan, for data where no leaf could be pruned. Neither the rows nor the queries are sorted."""

    def _build_index(self, coordinates: Array, context: ExecutionContext) -> None:
        partition = partition_sequentially(self.sketch.project_coordinates(coordinates, context), LEAF_SIZE)
        self.leaves = self._pack_leaves(coordinates, partition, context)
        self.box_groups = self._find_cell_groups(partition, *partition.edges.T)

    def _order_queries(self, coordinates: Array, context: ExecutionContext) -> Array:
        return np.arange(len(coordinates))

    def _search_block(self, block: QueryBlock, queries: Array, is_excluded: Array | bool) -> None:
        leaf_count = len(self.leaves.starts) - 2
        bounds = np.zeros((len(queries), leaf_count), np.float32)
        np.copyto(bounds, np.inf, where=is_excluded)
        self._scan_leaves(block, np.arange(leaf_count), bounds)


def _allocate_queue(capacity: int) -> BlockQueue:
    return BlockQueue(np.empty(capacity, np.uintp), np.empty(capacity, np.intp), allocate_aligned((capacity, LANES)))


@compile_kernel
def _search_int8_tiles(
    leaves: PackedLeaves,
    leaf_indices: Array,
    bounds: Array,
    queries: Array,
    buffers: CandidateBuffers,
    full_coordinates: Any,
    groups: Any,
    active_queries: Array,
    tile_buffer: Array,
    immediate_queue: BlockQueue,
    deferred_queue: BlockQueue,
    max_deferred_count: int,
) -> None:
    """Scan each leaf for the queries whose `bounds` do not prune it. `quantization.py` proves the bound.

    A block that passes only because of its quantization error is deferred, since the search radius usually shrinks
    enough to exclude it.
    """
    word_count = queries.shape[1]
    blocks = leaves.blocks
    deferred_count = np.intp(0)
    trailer_start = word_count - TRAILER_WORD_COUNT
    for leaf in leaf_indices:
        active_count = select_active_queries(bounds, leaf, buffers.reduced_radii, active_queries)
        stop = leaves.starts[leaf + 1]
        immediate_count = np.intp(0)
        for tile_start in range(0, active_count, QUERIES_PER_TILE):
            offset0 = active_queries[tile_start] * word_count
            offset1 = active_queries[tile_start + 1] * word_count
            offset2 = active_queries[tile_start + 2] * word_count
            offset3 = active_queries[tile_start + 3] * word_count
            offset4 = active_queries[tile_start + 4] * word_count
            for start in range(leaves.starts[leaf], stop, BLOCKS_PER_TILE * LANES):
                next_start = min(start + LANES, stop - LANES)
                sum0 = next_sum0 = load_broadcast(queries, offset0 + trailer_start + INITIAL_SUM_WORD)
                sum1 = next_sum1 = load_broadcast(queries, offset1 + trailer_start + INITIAL_SUM_WORD)
                sum2 = next_sum2 = load_broadcast(queries, offset2 + trailer_start + INITIAL_SUM_WORD)
                sum3 = next_sum3 = load_broadcast(queries, offset3 + trailer_start + INITIAL_SUM_WORD)
                sum4 = next_sum4 = load_broadcast(queries, offset4 + trailer_start + INITIAL_SUM_WORD)
                for word in range(trailer_start):
                    if active_count <= QUERIES_PER_TILE:  # With so few queries, the scan is memory-bound.
                        for block in range(BLOCKS_PER_TILE):
                            next_tile_offset = (start + BLOCKS_PER_TILE * LANES) * word_count
                            prefetch_element(blocks, next_tile_offset + (word * BLOCKS_PER_TILE + block) * LANES)
                    rows = load_vector(blocks, start * word_count + word * LANES)
                    next_rows = load_vector(blocks, next_start * word_count + word * LANES)
                    query_word = load_broadcast(queries, offset0 + word)
                    sum0 = add_dot_products(sum0, rows, query_word)
                    next_sum0 = add_dot_products(next_sum0, next_rows, query_word)
                    query_word = load_broadcast(queries, offset1 + word)
                    sum1 = add_dot_products(sum1, rows, query_word)
                    next_sum1 = add_dot_products(next_sum1, next_rows, query_word)
                    query_word = load_broadcast(queries, offset2 + word)
                    sum2 = add_dot_products(sum2, rows, query_word)
                    next_sum2 = add_dot_products(next_sum2, next_rows, query_word)
                    query_word = load_broadcast(queries, offset3 + word)
                    sum3 = add_dot_products(sum3, rows, query_word)
                    next_sum3 = add_dot_products(next_sum3, next_rows, query_word)
                    query_word = load_broadcast(queries, offset4 + word)
                    sum4 = add_dot_products(sum4, rows, query_word)
                    next_sum4 = add_dot_products(next_sum4, next_rows, query_word)
                _store_tile(tile_buffer, np.intp(0), sum0, sum1, sum2, sum3, sum4)
                if BLOCKS_PER_TILE == 2:
                    next_offset = QUERIES_PER_TILE * LANES
                    _store_tile(tile_buffer, next_offset, next_sum0, next_sum1, next_sum2, next_sum3, next_sum4)
                for first_lane in range(start, min(start + BLOCKS_PER_TILE * LANES, stop), LANES):
                    row_trailer = first_lane * word_count + trailer_start * LANES
                    row_scales = load_vector(blocks, row_trailer + SCALE_WORD * LANES)
                    row_squared_norms = load_vector(blocks, row_trailer + SQUARED_NORM_WORD * LANES)
                    row_errors = load_vector(blocks, row_trailer + ERROR_WORD * LANES)
                    for slot in range(min(QUERIES_PER_TILE, active_count - tile_start)):
                        query = active_queries[np.uintp(tile_start + slot)]
                        query_trailer = query * word_count + trailer_start
                        products = load_vector(tile_buffer, (first_lane - start) * QUERIES_PER_TILE + slot * LANES)
                        scales = row_scales * load_broadcast(queries, query_trailer + SCALE_WORD)
                        squared_norms = row_squared_norms + load_broadcast(queries, query_trailer + SQUARED_NORM_WORD)
                        estimates = multiply_add(int_bits_to_float(products), scales, squared_norms)
                        errors = row_errors + load_broadcast(queries, query_trailer + ERROR_WORD)
                        search_radius = load_broadcast(buffers.search_radii, query)
                        thresholds = (search_radius + errors) * (search_radius + errors)
                        if not mask_less_equal(estimates, thresholds):
                            continue
                        zero = broadcast_scalar(0)
                        min_distances = maximum(square_root(maximum(estimates, zero)) - errors, zero)
                        block_bounds = select_less_equal(
                            estimates, thresholds, min_distances * min_distances, broadcast_scalar(np.inf)
                        )
                        if mask_less_equal(estimates, search_radius * search_radius):
                            immediate_count = _enqueue_block(
                                immediate_queue, immediate_count, query, first_lane, block_bounds
                            )
                        else:
                            deferred_count = _enqueue_block(
                                deferred_queue, deferred_count, query, first_lane, block_bounds
                            )
        _flush_queue(leaves, buffers, full_coordinates, groups, immediate_queue, immediate_count)
        if deferred_count > max_deferred_count:
            deferred_count = _prune_queue(buffers.reduced_radii, deferred_queue, deferred_count)
            if 2 * deferred_count > max_deferred_count:
                _flush_queue(leaves, buffers, full_coordinates, groups, deferred_queue, deferred_count)
                deferred_count = np.intp(0)
    remaining_count = _prune_queue(buffers.reduced_radii, deferred_queue, deferred_count)
    _flush_queue(leaves, buffers, full_coordinates, groups, deferred_queue, remaining_count)


@compile_inline
def _store_tile(tile_buffer: Array, offset: int, sum0: Any, sum1: Any, sum2: Any, sum3: Any, sum4: Any) -> None:
    store_vector(tile_buffer, offset, sum0)
    store_vector(tile_buffer, offset + LANES, sum1)
    store_vector(tile_buffer, offset + 2 * LANES, sum2)
    store_vector(tile_buffer, offset + 3 * LANES, sum3)
    store_vector(tile_buffer, offset + 4 * LANES, sum4)


@compile_inline
def _enqueue_block(queue: BlockQueue, count: int, query: Any, first_lane: int, bounds: Any) -> int:
    """Append a block to a queue of `count` entries, and return the new count."""
    queue.query_indices[np.uintp(count)] = query
    queue.first_lanes[np.uintp(count)] = first_lane
    store_vector(queue.bounds, count * LANES, bounds)
    return count + 1


@compile_subroutine
def _flush_queue(
    leaves: PackedLeaves, buffers: CandidateBuffers, full_coordinates: Any, groups: Any, queue: BlockQueue, count: int
) -> None:
    """Push the first `count` blocks of `queue` to their queries' candidate lists."""
    dimension_count = full_coordinates.rows.shape[1]
    for entry in range(-PREFETCH_DISTANCE, count):
        # The rows whose distances are recomputed are scattered in memory, so each block's nearest is prefetched.
        if entry + PREFETCH_DISTANCE < count:
            bounds = load_vector(queue.bounds, (entry + PREFETCH_DISTANCE) * LANES)
            upcoming_block = queue.first_lanes[entry + PREFETCH_DISTANCE]
            nearest_lane = count_trailing_zeros(mask_less_equal(bounds, reduce_minimum(bounds)))
            row = leaves.row_indices[upcoming_block + nearest_lane]
            for dimension in range(0, min(dimension_count, 16 * LANES), LANES):
                prefetch_element(full_coordinates.rows, np.intp(row) * dimension_count + dimension)
        if entry >= 0:
            bounds = load_vector(queue.bounds, entry * LANES)
            query = queue.query_indices[entry]
            first_lane = queue.first_lanes[entry]
            push_block(SquaredL2Norm(None), leaves, buffers, full_coordinates, groups, query, first_lane, bounds)


@compile_subroutine
def _prune_queue(reduced_radii: Array, queue: BlockQueue, count: int) -> np.intp:
    """Remove the blocks that are now beyond their query's search radius, and return the number remaining."""
    remaining_count = np.intp(0)
    for entry in range(count):
        query = queue.query_indices[entry]
        bounds = load_vector(queue.bounds, entry * LANES)
        if mask_less_equal(bounds, load_broadcast(reduced_radii, query)):
            remaining_count = _enqueue_block(queue, remaining_count, query, queue.first_lanes[entry], bounds)
    return remaining_count
