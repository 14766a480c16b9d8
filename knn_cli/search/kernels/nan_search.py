"""Search rows with missing values: for each dimension that a query requests, the nearest rows that have a value in it.

Two rows are compared in the dimensions that both have, and each other dimension of the query adds a penalty. The
reduced distance (the distance to the power `order`) is then divided by the shared dimensions' fraction of all.
"""

import math
from typing import NamedTuple

import numpy as np

from knn_cli.search.kernel_loading import KernelSet, register_kernel_set
from knn_cli.search.kernels.jit import compile_inline, compile_kernel, compile_subroutine
from knn_cli.utils.arrays import Array, iterate_slices, reduce_columns, sample_indices

LEAF_SIZE = 256
DEFERRED_RADIUS = -1.0  # No distance is within this radius, so the search for its cell stops.
MAX_TREE_DIMENSIONS = 24  # With more, bounding boxes prune too few rows to amortize a tree.
MIN_BRANCH_SIZE = 16  # This many rows with, or without, a value in a dimension get a branch of their own.

register_kernel_set(KernelSet.NAN_SEARCH)


class NanTree(NamedTuple):
    columns: Array  # shape (dimension_count, row_count), in tree order
    duplicate_counts: Array  # shape (row_count,): the number of equal rows that each row represents
    roots: Array
    nodes: Array  # shape (node_count, 3): start, stop, and first child or 0
    lower: Array  # shape (node_count, dimension_count): -inf where some rows are missing, and NaN where all are
    upper: Array  # shape (node_count, dimension_count)
    caps: Array  # shape (dimension_count,): the maximum difference
    fractions: Array  # shape (dimension_count,): each dimension's fraction of all
    order: float


class NanQueryBatch(NamedTuple):
    """The search state of a batch of queries. A cell is a dimension that a query requests."""

    queries: Array  # shape (query_count, dimension_count)
    penalties: Array  # shape (query_count, dimension_count): the difference to a row with a missing value
    cell_offsets: Array  # shape (query_count + 1,): each query's first cell, and then the cell count
    cell_dimensions: Array  # shape (cell_count,)
    top_distances: Array  # shape (cell_count, k): the smallest reduced distances so far, sorted
    reduced_radii: Array  # shape (cell_count,): no row beyond this can vote; or DEFERRED_RADIUS
    tie_counts: Array  # shape (cell_count,): the rows tied with the k-th since the k-th distance last decreased
    max_ties: int  # A cell with more is deferred.
    absolute_margins: Array  # shape (query_count,): the absolute error of a distance
    margin_factor: float  # covers the relative error of a distance
    extra_terms: Array  # shape (2, query_count, row_count or 0): other features' reduced distance and shared fraction


class NanSearch:
    def __init__(
        self, coordinates: Array, duplicate_counts: Array, caps: Array, fractions: Array, order: float, k: int
    ) -> None:
        row_count, dimension_count = coordinates.shape
        self.row_indices = np.arange(row_count)  # the row at each position in tree order
        self._k = k
        self._is_tree = dimension_count <= MAX_TREE_DIMENSIONS
        root_slices = iterate_slices(row_count, row_count if self._is_tree else LEAF_SIZE)
        nodes = [[root.start, root.stop, 0] for root in root_slices]
        split_caps = caps * (fractions > 0)
        for node in nodes:  # The list grows as its nodes are split.
            start, stop, _ = node
            if stop - start > LEAF_SIZE:
                middle = start + _split_node(coordinates, self.row_indices[start:stop], split_caps)
                node[2] = len(nodes)
                nodes += [[start, middle, 0], [middle, stop, 0]]
        coordinates = coordinates[self.row_indices]
        lower, upper = _compute_bounding_boxes(coordinates, nodes)
        self._tree = NanTree(
            columns=np.ascontiguousarray(coordinates.T),
            duplicate_counts=duplicate_counts[self.row_indices],
            roots=np.arange(len(root_slices)),
            nodes=np.array(nodes),
            lower=lower,
            upper=upper,
            caps=caps.astype(np.float32),
            fractions=fractions.astype(np.float32),
            order=order,
        )

    def order_queries(self, queries: Array) -> Array:
        """Return a permutation in which similar queries are adjacent, so that they find their rows in the cache."""
        if not self._is_tree:
            return np.arange(len(queries))
        grid_cells = np.floor(np.nan_to_num(queries.T[:4]) * 16)
        missing_patterns = np.packbits(np.isnan(queries), axis=1).T
        return np.lexsort([*grid_cells, *missing_patterns])

    def find_candidate_pairs(
        self,
        queries: Array,
        penalties: Array,
        is_requested: Array,
        absolute_margins: Array,
        margin_factor: float,
        extra_terms: Array,
        max_ties: int,
    ) -> tuple[Array, Array, Array] | None:
        """Return `(query_indices, row_indices, is_deferred)`, or None if several queries overflow the pair buffer.

        The pairs are sorted by query, and include every row that may vote. `is_deferred` has the shape of
        `is_requested`, (query_count, dimension_count), and marks the cells with more than `max_ties` ties.
        """
        cell_queries, cell_dimensions = map(np.ascontiguousarray, np.nonzero(is_requested))
        cell_count = len(cell_dimensions)
        batch = NanQueryBatch(
            queries=queries,
            penalties=penalties,
            cell_offsets=np.searchsorted(cell_queries, np.arange(len(queries) + 1)),
            cell_dimensions=cell_dimensions,
            top_distances=np.full((cell_count, self._k), np.inf),
            reduced_radii=np.full(cell_count, np.inf),
            tie_counts=np.zeros(cell_count, np.int64),
            max_ties=max_ties,
            absolute_margins=absolute_margins,
            margin_factor=margin_factor,
            extra_terms=extra_terms,
        )
        capacity = 2 * len(self.row_indices) + (1 << 18)
        pairs = np.empty((capacity, 2), np.int64)
        pair_distances = np.empty(capacity)
        leaf_buffer = np.empty((2, LEAF_SIZE), np.float32)
        stack_size = len(self._tree.nodes) + 1
        node_stack = np.empty(stack_size, np.int64)
        bound_stack = np.empty(stack_size)
        pair_count = _search_nan_tree(self._tree, batch, pairs, pair_distances, leaf_buffer, node_stack, bound_stack)
        if pair_count < 0:
            return None
        pairs = pairs[np.argsort(pairs[:pair_count, 0], kind="stable")]
        is_deferred = np.zeros_like(is_requested)
        is_deferred[cell_queries, cell_dimensions] = batch.reduced_radii == DEFERRED_RADIUS
        return pairs[:, 0], self.row_indices[pairs[:, 1]], is_deferred


def _split_node(coordinates: Array, row_indices: Array, caps: Array) -> int:
    """Partition `row_indices` in place into two branches, and return the size of the first.

    A box cannot bound a dimension in which some of its rows are missing, so those rows are separated first.
    """
    size = len(row_indices)
    values = coordinates[row_indices]
    missing_counts = reduce_columns(np.add, np.isnan(values).astype(np.int32))
    minority_counts = np.minimum(missing_counts, size - missing_counts)
    if minority_counts.max() >= MIN_BRANCH_SIZE:
        is_left = np.isnan(values[:, minority_counts.argmax()])
    else:
        sample = values[sample_indices(size, 64)]
        differences = np.minimum(np.abs(sample[1:] - sample[:-1]), caps)
        spreads = np.nan_to_num(differences).sum(axis=0) * (missing_counts == 0)
        column = values[:, spreads.argmax()]
        median = np.partition(column, size // 2)[size // 2]
        is_below = column < median
        is_not_above = column <= median
        # Rows equal to the median join the smaller side.
        is_left = is_below if np.count_nonzero(is_below) > size - np.count_nonzero(is_not_above) else is_not_above
    left_size = int(np.count_nonzero(is_left))
    if not MIN_BRANCH_SIZE <= left_size <= size - MIN_BRANCH_SIZE:
        return size // 2
    row_indices[:] = np.concatenate([row_indices[is_left], row_indices[~is_left]])
    return left_size


def _compute_bounding_boxes(coordinates: Array, nodes: list[list[int]]) -> tuple[Array, Array]:
    """Return the `lower` and `upper` of `NanTree`, from `coordinates` in tree order."""
    lower, upper = np.empty((2, len(nodes), coordinates.shape[1]), np.float32)
    has_missing = np.empty(lower.shape, bool)
    for node, (start, stop, child) in reversed(list(enumerate(nodes))):
        if child:
            children = slice(child, child + 2)
            lower[node] = np.fmin.reduce(lower[children])
            upper[node] = np.fmax.reduce(upper[children])
            has_missing[node] = has_missing[children].any(axis=0)
        else:
            values = coordinates[start:stop]
            lower[node] = np.fmin.reduce(values)
            upper[node] = np.fmax.reduce(values)
            has_missing[node] = np.isnan(values).any(axis=0)
    is_partly_missing = has_missing & ~np.isnan(lower)
    lower[is_partly_missing] = -np.inf
    upper[is_partly_missing] = np.inf
    return lower, upper


@compile_inline
def _add_difference(reduced: float, difference: float, order: float) -> float:
    if order == 2:
        return reduced + difference * difference
    if order == 1:
        return reduced + difference
    return max(reduced, difference) if order == math.inf else reduced + difference**order


@compile_inline
def _add_column(
    column: Array, value: float, cap: float, penalty: float, fraction: float, order: float, sums: Array, shared: Array
) -> None:
    """Add one dimension to each row's reduced distance in `sums`, and to its shared fraction in `shared`."""
    zero = np.float32(0)
    for row in range(len(column)):
        difference = abs(column[row] - value)
        is_shared = difference == difference  # False for NaN
        reduced = sums[row]
        if is_shared:  # noqa: SIM108
            difference = cap if difference > cap else difference
        else:
            difference = penalty
        sums[row] = _add_difference(reduced, difference, order)
        shared[row] += fraction if is_shared else zero


@compile_subroutine
def _compute_node_bound(tree: NanTree, batch: NanQueryBatch, query: int, node: int) -> float:
    """Return a lower bound on the reduced distance to the node's rows, or infinity if none shares a dimension."""
    reduced = 0.0
    shared_fraction = 1.0 if batch.extra_terms.shape[2] else 0.0
    for dimension in range(len(tree.caps)):
        value = batch.queries[query, dimension]
        lower = tree.lower[node, dimension]
        if value == value and lower == lower and tree.fractions[dimension] > 0:
            difference = min(max(lower - value, value - tree.upper[node, dimension], 0.0), tree.caps[dimension])
            reduced = _add_difference(reduced, difference, tree.order)
            shared_fraction = shared_fraction + tree.fractions[dimension]
        elif lower != lower:
            reduced = _add_difference(reduced, batch.penalties[query, dimension], tree.order)
    if shared_fraction == 0:
        return math.inf
    return reduced if tree.order == math.inf else reduced / min(shared_fraction, 1.0)


@compile_inline
def _get_node_radius(tree: NanTree, batch: NanQueryBatch, query: int, node: int) -> float:
    """Return the largest reduced radius among the query's cells for which some row of the node has a value."""
    radius = -1.0
    for cell in range(batch.cell_offsets[query], batch.cell_offsets[query + 1]):
        if not math.isnan(tree.lower[node, batch.cell_dimensions[cell]]):
            radius = max(radius, batch.reduced_radii[cell])
    return radius


@compile_subroutine
def _scan_leaf(
    tree: NanTree, batch: NanQueryBatch, query: int, start: int, stop: int, sums: Array, shared: Array
) -> None:
    """Write each row's reduced distance to `sums`, or NaN if it shares no dimension with the query."""
    for row in range(stop - start):
        sums[row] = 0
        shared[row] = 0
    for row in range(stop - start if batch.extra_terms.shape[2] else 0):
        extra_distance = batch.extra_terms[0, query, start + row]
        extra_fraction = batch.extra_terms[1, query, start + row]
        sums[row] = extra_distance
        shared[row] = extra_fraction
    for dimension in range(len(tree.caps)):
        value = batch.queries[query, dimension]
        cap = tree.caps[dimension]
        fraction = tree.fractions[dimension]
        if value == value and fraction > 0:
            column = tree.columns[dimension][start:stop]
            penalty = batch.penalties[query, dimension]
            # A constant order specializes the loop, so that the compiler can vectorize it.
            if tree.order == 2:
                _add_column(column, value, cap, penalty, fraction, np.float32(2), sums, shared)
            elif tree.order == 1:
                _add_column(column, value, cap, penalty, fraction, np.float32(1), sums, shared)
            elif tree.order == math.inf:
                _add_column(column, value, cap, penalty, fraction, np.float32(math.inf), sums, shared)
            else:
                _add_column(column, value, cap, penalty, fraction, np.float32(tree.order), sums, shared)
    for row in range(stop - start):
        # The maximum norm is not rescaled: its divisor is 1, or NaN if nothing is shared.
        sums[row] /= shared[row] / shared[row] if tree.order == math.inf else shared[row]


@compile_subroutine
def _push_row(tree: NanTree, batch: NanQueryBatch, query: int, row: int, distance: float, count: int) -> bool:
    """Return True if the row may vote on any of the query's cells, and insert `count` copies of it for those cells."""
    is_candidate = False
    power = 1.0 if tree.order == math.inf else tree.order
    for cell in range(batch.cell_offsets[query], batch.cell_offsets[query + 1]):
        if distance <= batch.reduced_radii[cell] and not math.isnan(tree.columns[batch.cell_dimensions[cell], row]):
            is_candidate = True
            top_distances = batch.top_distances[cell]
            if count and distance < top_distances[-1]:
                slot = len(top_distances) - 1
                while slot >= 0 and top_distances[slot] > distance:
                    top_distances[slot] = max(top_distances[slot - count], distance) if slot >= count else distance
                    slot -= 1
                kth_distance = top_distances[-1] ** (1 / power)
                search_radius = (kth_distance + 2 * batch.absolute_margins[query]) * batch.margin_factor
                batch.reduced_radii[cell] = search_radius**power
                batch.tie_counts[cell] = 0
            elif count:
                batch.tie_counts[cell] += 1
                if batch.tie_counts[cell] > batch.max_ties:
                    batch.reduced_radii[cell] = DEFERRED_RADIUS
    return is_candidate


@compile_subroutine
def _prune_pairs(tree: NanTree, batch: NanQueryBatch, pairs: Array, pair_distances: Array, pair_count: int) -> int:
    """Remove the pairs that nearer rows have since displaced, and return the number remaining."""
    remaining_count = 0
    for pair in range(pair_count):
        if _push_row(tree, batch, pairs[pair, 0], pairs[pair, 1], pair_distances[pair], np.int64(0)):
            query = pairs[pair, 0]
            row = pairs[pair, 1]
            distance = pair_distances[pair]
            pairs[remaining_count, 0] = query
            pairs[remaining_count, 1] = row
            pair_distances[remaining_count] = distance
            remaining_count += 1
    return remaining_count


@compile_kernel
def _search_nan_tree(
    tree: NanTree,
    batch: NanQueryBatch,
    pairs: Array,
    pair_distances: Array,
    leaf_buffer: Array,
    node_stack: Array,
    bound_stack: Array,
) -> int:
    """Fill `pairs` with (query, position) candidates, and return their count, or -1 if they do not fit."""
    pair_count = np.int64(0)
    leaf_distances = leaf_buffer[0]
    for root in tree.roots:  # Without a tree, each block of rows serves all the queries while it is in the cache.
        for query in range(len(batch.queries)):
            node_stack[0] = root
            bound_stack[0] = 0.0
            depth = 1
            while depth:
                depth -= 1
                node = node_stack[depth]
                radius = _get_node_radius(tree, batch, query, node)
                if bound_stack[depth] > radius or bound_stack[depth] == math.inf:
                    continue
                start = tree.nodes[node, 0]
                stop = tree.nodes[node, 1]
                child = tree.nodes[node, 2]
                if child:
                    left_bound = _compute_node_bound(tree, batch, query, child)
                    right_bound = _compute_node_bound(tree, batch, query, child + 1)
                    # The nearer child goes on top.
                    node_stack[depth] = child + (left_bound < right_bound)
                    bound_stack[depth] = max(left_bound, right_bound)
                    node_stack[depth + 1] = child + (left_bound >= right_bound)
                    bound_stack[depth + 1] = min(left_bound, right_bound)
                    depth += 2
                    continue
                if pair_count + LEAF_SIZE > len(pairs):
                    pair_count = _prune_pairs(tree, batch, pairs, pair_distances, pair_count)
                    if 2 * pair_count > len(pairs):
                        return -1
                _scan_leaf(tree, batch, query, start, stop, leaf_distances, leaf_buffer[1])
                match_count = 0
                for offset in range(stop - start):  # This loop is vectorized, and most leaves have no match.
                    match_count += leaf_distances[offset] <= radius
                for offset in range(stop - start if match_count else 0):
                    distance = np.float64(leaf_distances[offset])
                    row = start + offset
                    if distance <= radius and _push_row(tree, batch, query, row, distance, tree.duplicate_counts[row]):
                        pairs[pair_count, 0] = query
                        pairs[pair_count, 1] = row
                        pair_distances[pair_count] = distance
                        pair_count += 1
                        radius = _get_node_radius(tree, batch, query, node)
    return int(_prune_pairs(tree, batch, pairs, pair_distances, pair_count))
