"""Pack the leaves of a partition into SIMD blocks, and build the bounding boxes above them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knn_cli.search.kernels.jit import compile_kernel
from knn_cli.search.kernels.partition import CACHE_LINE_BYTES, SpatialPartition, split_among_workers
from knn_cli.search.kernels.simd import (
    LANES,
    broadcast_scalar,
    extract_first_lane,
    load_vector,
    minimum,
    reduce_minimum,
)
from knn_cli.utils.arrays import Array, ceil_divide, iterate_slices
from knn_cli.utils.parallel import ExecutionContext

PADDING_ROW = np.uint32(2**32 - 1)


class PackedLeaves(NamedTuple):
    blocks: Array  # shape (block_count, dimension_count, LANES); a leaf's last block is padded with its last row
    row_indices: Array  # shape (block_count * LANES,): the row in each lane, or PADDING_ROW
    starts: Array  # shape (leaf_count + 2,): the first lane of each leaf, of an empty sentinel leaf, and the end


class BoundingBoxes(NamedTuple):
    """Sixteen boxes per node. An empty box is at infinity."""

    lower: Array  # shape (node_count, dimension_count, LANES)
    upper: Array  # shape (node_count, dimension_count, LANES)
    children: Array  # shape (node_count, LANES): a node index, or ~leaf_index


def pack_leaves(
    partition: SpatialPartition, context: ExecutionContext, encode: Callable[[Array], Array] = lambda points: points
) -> PackedLeaves:
    """Return the partition's leaves in blocks of LANES rows. `encode` maps points to the form that the scan reads."""
    leaf_edges = np.append(partition.leaf_starts, len(partition.points))
    dimension_count = encode(partition.points[:1]).shape[1]
    padded_sizes = ceil_divide(np.diff(leaf_edges), LANES) * LANES
    starts = np.cumsum(np.concatenate([[0], padded_sizes, [0]]))
    blocks = allocate_aligned((starts[-1] // LANES, dimension_count, LANES))
    leaves = PackedLeaves(blocks, np.empty(starts[-1], np.uint32), starts)

    def pack_slice(leaf_slice: slice) -> None:
        edges = leaf_edges[leaf_slice.start : leaf_slice.stop + 1]
        point_indices = partition.point_indices[edges[0] : edges[-1]]
        points = encode(partition.points.take(point_indices, axis=0))
        _pack_blocks(points, partition.row_indices.take(point_indices), edges - edges[0], leaves, leaf_slice.start)

    leaves_per_task = (len(leaf_edges) << 18) // partition.points.size
    context.map_parallel(pack_slice, iterate_slices(len(leaf_edges) - 1, leaves_per_task))
    return leaves


def build_box_tree(partition: SpatialPartition, corners: Array) -> BoundingBoxes:
    """Return the boxes of the partition's nodes. `corners` is as `compute_leaf_corners` returns it."""
    leaf_indices = np.searchsorted(partition.leaf_starts, partition.edges[:, :-1])
    children = np.where(partition.is_leaf, ~leaf_indices, ~len(corners))
    children[partition.is_internal] = np.arange(1, len(children))
    return _build_boxes(children, corners)


def build_flat_boxes(corners: Array) -> BoundingBoxes:
    """Return the boxes of the leaves in order, sixteen per node, with no hierarchy."""
    lane_count = ceil_divide(len(corners), LANES) * LANES
    leaf_indices = np.minimum(np.arange(lane_count), len(corners))
    return _build_boxes(~leaf_indices.reshape(-1, LANES), corners)


def compute_leaf_corners(leaves: PackedLeaves, context: ExecutionContext) -> Array:
    """Return each leaf's minimum and maximum, float32 of shape (leaf_count, 2, dimension_count)."""
    corners = np.empty((len(leaves.starts) - 2, 2, leaves.blocks.shape[1]), np.float32)
    context.map_parallel(
        lambda leaf_slice: _fill_corners(leaves, corners, leaf_slice.start, leaf_slice.stop),
        split_among_workers(len(corners), context),
    )
    return corners


def _build_boxes(children: Array, leaf_corners: Array) -> BoundingBoxes:
    # The nodes, the sentinel leaf, and then the leaves in reverse, so that `children` indexes the array directly.
    node_corners = np.full((len(children) + 1, *leaf_corners.shape[1:]), np.inf, np.float32)
    corners = np.concatenate([node_corners, leaf_corners[::-1]])
    shape = (len(children), leaf_corners.shape[2], LANES)
    boxes = BoundingBoxes(allocate_aligned(shape), allocate_aligned(shape), children)
    _fill_boxes(boxes, corners, ~len(leaf_corners))
    return boxes


def allocate_aligned(shape: tuple[int, ...]) -> Array:
    """Return an uninitialized float32 array that starts on a cache line, so that no vector load spans two."""
    size = math.prod(shape)
    buffer = np.empty(size + LANES, np.float32)
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + size].reshape(shape)


@compile_kernel
def _pack_blocks(points: Array, row_indices: Array, edges: Array, leaves: PackedLeaves, first_leaf: int) -> None:
    first_lane = leaves.starts[first_leaf]
    for leaf in range(len(edges) - 1):
        last_point = edges[leaf + 1] - 1
        for first_point in range(edges[leaf], last_point + 1, LANES):
            block = leaves.blocks[first_lane // LANES]
            for dimension in range(points.shape[1]):
                for lane in range(LANES):
                    block[dimension, lane] = points[np.uintp(min(first_point + lane, last_point)), dimension]
            for lane in range(LANES):
                point = first_point + lane
                row = row_indices[np.uintp(point)] if point <= last_point else PADDING_ROW
                leaves.row_indices[np.uintp(first_lane + lane)] = row
            first_lane += LANES


@compile_kernel
def _fill_corners(leaves: PackedLeaves, corners: Array, start: int, stop: int) -> None:
    for leaf in range(start, stop):
        for dimension in range(leaves.blocks.shape[1]):
            lower = broadcast_scalar(np.inf)
            negated_upper = broadcast_scalar(np.inf)
            for first_lane in range(leaves.starts[leaf], leaves.starts[leaf + 1], LANES):
                values = load_vector(leaves.blocks, first_lane * leaves.blocks.shape[1] + dimension * LANES)
                lower = minimum(lower, values)
                negated_upper = minimum(negated_upper, broadcast_scalar(0) - values)
            corners[leaf, 0, dimension] = extract_first_lane(reduce_minimum(lower))
            corners[leaf, 1, dimension] = -extract_first_lane(reduce_minimum(negated_upper))


@compile_kernel
def _fill_boxes(boxes: BoundingBoxes, corners: Array, empty_child: int) -> None:
    for node in range(len(boxes.children) - 1, -1, -1):  # bottom-up, since children follow their parent
        for dimension in range(corners.shape[2]):
            lower = np.float32(np.inf)
            upper = np.float32(-np.inf)
            for lane in range(LANES):
                child = boxes.children[node, lane]
                boxes.lower[node, dimension, lane] = corners[child, 0, dimension]
                boxes.upper[node, dimension, lane] = corners[child, 1, dimension]
                if child != empty_child:
                    lower = min(lower, corners[child, 0, dimension])
                    upper = max(upper, corners[child, 1, dimension])
            corners[node, 0, dimension] = lower
            corners[node, 1, dimension] = upper
