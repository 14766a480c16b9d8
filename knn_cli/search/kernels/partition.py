"""Partition rows into nested cells of nearby rows. A node has up to sixteen cells, from four levels of splits."""

from typing import NamedTuple

import numpy as np

from knn_cli.search.kernels.jit import compile_inline, compile_kernel
from knn_cli.search.kernels.simd import LANES
from knn_cli.utils.arrays import Array, ceil_divide, iterate_slices
from knn_cli.utils.parallel import ExecutionContext

MAX_SPLIT_LEVELS = 4
SAMPLES_PER_CELL = 8
MAX_SAMPLE_SIZE = 1024
CACHE_BYTES = 1 << 20
CACHE_LINE_BYTES = 64
# A split at the mean may separate only a few rows. From this depth on, cells have equal sizes.
MAX_UNBALANCED_DEPTH = 10
MAX_DEPTH = MAX_UNBALANCED_DEPTH + 12


class SplitBuffers(NamedTuple):
    """Scratch space for splitting one node. Splits and cells are numbered in heap order from 1."""

    moments: Array  # shape (LANES, 2, dimension_count): sums and sums of squares
    counts: Array  # shape (2 * LANES,)
    split_dimensions: Array  # shape (LANES,)
    thresholds: Array  # shape (LANES,)
    sample_indices: Array  # shape (MAX_SAMPLE_SIZE,)
    sample_cells: Array  # shape (MAX_SAMPLE_SIZE,)


class SpatialPartition(NamedTuple):
    edges: Array  # shape (node_count, 17): cell boundaries in `point_indices`; parents precede their children
    is_internal: Array  # shape (node_count, 16): whether the cell is itself a node
    points: Array  # shape (row_count, dimension_count), in unspecified order
    point_indices: Array  # shape (row_count,): indices into `points`, sorted by cell
    row_indices: Array  # shape (row_count,): the original row of each point

    @property
    def is_leaf(self) -> Array:
        return ~self.is_internal & (np.diff(self.edges) > 0)

    @property
    def leaf_starts(self) -> Array:
        return np.sort(self.edges[:, :-1][self.is_leaf])


def partition_points(
    points: Array, leaf_size: int, caps: Array | None, context: ExecutionContext, clusters: Array | None = None
) -> SpatialPartition:
    """Partition `points` into leaves of about `leaf_size` rows.

    `clusters`, shape (row_count,), assigns each row to a cluster. Each cluster is a root, so no cell spans two.
    """
    if points.size <= 1 << 17:
        context = context.with_single_thread()
    row_indices = np.arange(len(points), dtype=np.uint32)
    if clusters is None:
        root_sizes = np.array([len(points)])
        point_indices = row_indices.copy()
    else:
        root_sizes = np.bincount(clusters)
        point_indices = np.argsort(clusters, kind="stable").astype(np.uint32)
    stops = np.cumsum(root_sizes[root_sizes > 0])
    starts = np.append(0, stops[:-1])
    index_buffer = np.empty_like(point_indices)
    cell_buffer = np.empty(len(point_indices), np.uint8)
    max_variances = np.full(points.shape[1], np.inf) if caps is None else caps.astype(float) ** 2 / 4
    levels: list[tuple[Array, Array]] = []
    # Gathering helps only if several rows share a cache line.
    needs_gathering = points.nbytes > 4 * CACHE_BYTES and points[0].nbytes < CACHE_LINE_BYTES

    def split_nodes(node_slice: slice) -> Array:
        edges = np.empty((node_slice.stop - node_slice.start, LANES + 1), np.intp)
        _split_nodes(
            points,
            max_variances,
            point_indices,
            index_buffer,
            cell_buffer,
            leaf_size,
            _allocate_split_buffers(points.shape[1]),
            starts[node_slice],
            stops[node_slice],
            edges,
            len(levels) >= MAX_UNBALANCED_DEPTH,
        )
        return edges

    while len(starts):
        if needs_gathering and np.median(stops - starts) * points[0].nbytes < CACHE_BYTES:
            # Each node now fits in the cache, once its rows are contiguous.
            points = _gather_points(points, point_indices, context)
            row_indices, point_indices = point_indices, row_indices
            needs_gathering = False
        edges = np.concatenate(context.map_parallel(split_nodes, split_among_workers(len(starts), context)))
        is_internal = np.diff(edges) > 2 * leaf_size
        levels.append((edges, is_internal))
        starts = edges[:, :-1][is_internal]
        stops = edges[:, 1:][is_internal]
    edges, is_internal = map(np.concatenate, zip(*levels))
    return SpatialPartition(edges, is_internal, points, point_indices, row_indices)


def partition_sequentially(points: Array, leaf_size: int) -> SpatialPartition:
    """Partition `points` into leaves of `leaf_size` consecutive rows, one leaf per node."""
    row_indices = np.arange(len(points), dtype=np.uint32)
    edges = np.minimum(np.arange(0, len(points), leaf_size)[:, None] + [0, leaf_size], len(points))
    return SpatialPartition(edges, np.zeros((len(edges), 1), bool), points, row_indices, row_indices)


def split_among_workers(count: int, context: ExecutionContext) -> list[slice]:
    """Return slices that cover `range(count)`, about four per worker."""
    return iterate_slices(count, ceil_divide(count, 4 * context.worker_count))


def _gather_points(points: Array, point_indices: Array, context: ExecutionContext) -> Array:
    gathered = np.empty_like(points)

    def gather_slice(row_slice: slice) -> None:
        points.take(point_indices[row_slice], axis=0, out=gathered[row_slice], mode="clip")

    context.map_parallel(gather_slice, split_among_workers(len(points), context))
    return gathered


def _allocate_split_buffers(dimension_count: int) -> SplitBuffers:
    return SplitBuffers(
        moments=np.empty((LANES, 2, dimension_count)),
        counts=np.empty(2 * LANES, np.intp),
        split_dimensions=np.empty(LANES, np.uintp),
        thresholds=np.empty(LANES, np.float32),
        sample_indices=np.empty(MAX_SAMPLE_SIZE, np.uintp),
        sample_cells=np.empty(MAX_SAMPLE_SIZE, np.uintp),
    )


@compile_kernel
def _split_nodes(
    points: Array,
    max_variances: Array,
    point_indices: Array,
    index_buffer: Array,
    cell_buffer: Array,
    leaf_size: int,
    buffers: SplitBuffers,
    starts: Array,
    stops: Array,
    edges: Array,
    use_equal_sizes: bool,
) -> None:
    """Sort each node's segment of `point_indices` by cell, and write the cell boundaries to `edges`."""
    split_dimensions = buffers.split_dimensions
    thresholds = buffers.thresholds
    counts = buffers.counts
    for node in range(len(starts)):
        start = starts[node]
        size = stops[node] - starts[node]
        members = point_indices[start : start + size]
        cells = cell_buffer[start : start + size]
        # The remainder of the levels goes to the top, so that the many nodes at the bottom use all their lanes.
        remaining_levels = max(1, int(np.log2(size / leaf_size + 1e-9) + 0.5))
        level_count = (remaining_levels - 1) % MAX_SPLIT_LEVELS + 1
        _select_splits(points, max_variances, members, level_count, buffers)
        for index in range(size):
            cells[index] = 1
        for block_start in range(0, size, 256):  # Level by level within a block, so that the loads overlap.
            for _ in range(level_count):
                for index in range(np.uintp(block_start), np.uintp(min(block_start + 256, size))):
                    cell = cells[index]
                    cells[index] = cell + cell + (points[members[index], split_dimensions[cell]] > thresholds[cell])
        cell_count = 1 << level_count  # also the heap index of the first cell
        for index in range(2 * LANES):
            counts[index] = 0
        for index in range(size):
            counts[cells[index]] += 1
        if use_equal_sizes or counts[cells[0]] == size or size <= 2 * leaf_size:
            cell_count = cell_count if size > 2 * leaf_size else 1  # A small root is one leaf.
            for index in range(LANES + 1):
                edges[node, index] = start + size * min(index, cell_count) // cell_count
            continue
        # Counting sort by cell.
        offset = start
        for index in range(LANES):
            edges[node, index] = offset
            offset += counts[cell_count + index]
            counts[cell_count + index] = edges[node, index]
        edges[node, LANES] = offset
        for index in range(size):
            index_buffer[np.uintp(counts[cells[index]])] = members[index]
            counts[cells[index]] += 1
        sorted_members = index_buffer[start : start + size]
        for index in range(size):
            members[index] = sorted_members[index]


@compile_inline
def _select_splits(
    points: Array, max_variances: Array, members: Array, level_count: int, buffers: SplitBuffers
) -> None:
    """Split each cell at the mean of its dimension of greatest variance, both estimated from a sample."""
    moments = buffers.moments
    counts = buffers.counts
    sample = buffers.sample_indices
    sample_cells = buffers.sample_cells
    sample_size = min(len(members), len(sample), max(SAMPLES_PER_CELL << level_count, len(members) // 32))
    stride = len(members) / sample_size
    for index in range(sample_size):
        sample[index] = members[np.uintp(index * stride)]
        sample_cells[index] = 1
    for level in range(level_count):
        for split in range(1 << level, 2 << level):
            counts[split] = 0
            for dimension in range(points.shape[1]):
                moments[split, 0, dimension] = 0
                moments[split, 1, dimension] = 0
        for index in range(sample_size):
            cell = sample_cells[index]
            point_index = sample[index]
            counts[cell] += 1
            for dimension in range(points.shape[1]):
                value = np.float64(points[point_index, dimension])
                moments[cell, 0, dimension] += value
                moments[cell, 1, dimension] += value * value
        for split in range(1 << level, 2 << level):
            inverse_count = 1 / max(counts[split], 1)
            best_variance = -np.inf
            best_dimension = 0
            for dimension in range(points.shape[1]):
                mean = moments[split, 0, dimension] * inverse_count
                variance = moments[split, 1, dimension] * inverse_count - mean * mean
                max_variance = max_variances[dimension]
                # A soft cap makes category columns alternate. Otherwise a match in the second could be in any cell.
                if variance > max_variance:
                    variance = max_variance * (1.01 - 0.01 * max_variance / variance)
                best_dimension = dimension if variance > best_variance else best_dimension
                best_variance = max(best_variance, variance)
            threshold = moments[split, 0, best_dimension] * inverse_count
            buffers.split_dimensions[split] = best_dimension
            buffers.thresholds[split] = threshold
        for index in range(sample_size):
            cell = sample_cells[index]
            is_above = points[sample[index], buffers.split_dimensions[cell]] > buffers.thresholds[cell]
            sample_cells[index] = cell + cell + np.uintp(is_above)
