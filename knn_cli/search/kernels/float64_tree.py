"""A float64 k-d tree for the queries that float32 cannot resolve. A node of equidistant rows is one candidate."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from knn_cli.search.candidates import CandidateLists, find_segment_groups
from knn_cli.search.distances import MAX_DISTANCE, Metric, Points
from knn_cli.search.kernels.jit import compile_inline, compile_kernel, compile_subroutine
from knn_cli.search.results import TIE_TOLERANCE
from knn_cli.utils.arrays import Array

LEAF_SIZE = 16
MEDIAN_SAMPLE_SIZE = 15  # A node is split at the median of this many rows.
MAX_BATCH_CANDIDATES = 1 << 17  # A batch ends with the query that reaches this count.


class MetricParameters(NamedTuple):
    """A `Metric` in a form that kernels can read."""

    factors: Array  # shape (dimension_count,)
    number_dimension_count: int  # The remaining dimensions hold category codes.
    order: float
    zero_threshold: float  # Smaller distances count as 0.


class TreeNodes(NamedTuple):
    starts: Array  # shape (node_count,): the node's first position in tree order
    stops: Array  # shape (node_count,)
    lower: Array  # shape (node_count, dimension_count)
    upper: Array  # shape (node_count, dimension_count)
    first_children: Array  # shape (node_count,): the first of two adjacent children, or 0 for a leaf


class TreeExclusions(NamedTuple):
    """The rows that may not vote. Rows are identified by their positions in tree order."""

    row_groups: Array  # shape (row_count,)
    node_groups: Array  # shape (node_count,): the group of all the node's rows, or MIXED_GROUP
    positions: Array  # Query q excludes all or part of `positions[starts[q] : stops[q]]`, which is sorted.
    starts: Array  # shape (query_count,)
    stops: Array  # shape (query_count,)
    query_groups: Array  # shape (query_count,)


class Float64Tree:
    def __init__(self, metric: Metric, points: Points, groups: Array | None) -> None:
        factors = np.concatenate([metric.coordinate_factors, metric.category_weights])
        self._metric = metric
        self._parameters = MetricParameters(
            factors, len(metric.coordinate_factors), float(metric.order), metric.zero_threshold
        )
        self._points = self._compute_coordinates(points)
        row_count = len(self._points)
        self.row_indices = np.arange(row_count)  # the row at each position in tree order
        starts = np.array([0])
        stops = np.array([row_count])
        node_count = 1
        levels: list[TreeNodes] = []
        while len(starts):
            is_internal = stops - starts > LEAF_SIZE
            lower, upper = np.empty((2, len(starts), len(factors)))
            first_children = np.where(is_internal, node_count + 2 * np.cumsum(is_internal) - 2, 0)
            level = TreeNodes(starts, stops, lower, upper, first_children)
            middles = np.empty_like(starts)
            _split_level(self._parameters, self._points, self.row_indices, level, len(levels), middles)
            levels.append(level)
            starts = np.column_stack([starts, middles])[is_internal].ravel()
            stops = np.column_stack([middles, stops])[is_internal].ravel()
            node_count += len(starts)
        self.nodes = TreeNodes(*map(np.concatenate, zip(*levels)))
        self._depth = len(levels)
        if groups is None:
            self._row_groups = np.zeros(row_count, np.int64)
        else:
            self._row_groups = groups[self.row_indices].astype(np.int64)
        self._node_groups = find_segment_groups(self._row_groups, self.nodes.starts, self.nodes.stops)

    def _compute_coordinates(self, points: Points) -> Array:
        numbers = self._metric.compute_coordinates(points.numbers)
        return np.ascontiguousarray(np.concatenate([numbers, points.categories], axis=1, dtype=np.float64))

    def generate_candidates(
        self, queries: Points, k: int, groups: Array | None, excluded: tuple[Array, Array, Array], node_ids: Array
    ) -> Iterator[CandidateLists]:
        """Yield each query's candidates. `excluded` is the `(positions, starts, stops)` of `TreeExclusions`.

        A node of equidistant rows is yielded as the single candidate `node_ids[node]`, unless that is -1 or the node
        contains an excluded row.
        """
        coordinates = self._compute_coordinates(queries)
        query_count = len(coordinates)
        query_groups = np.full(query_count, -1, np.int64) if groups is None else groups.astype(np.int64)
        exclusions = TreeExclusions(self._row_groups, self._node_groups, *excluded, query_groups)
        top_distances = np.empty(k)
        differences = np.empty(coordinates.shape[1])
        node_stack = np.empty(self._depth + 2, np.intp)
        bound_stack = np.empty(self._depth + 2)
        start = 0
        while start < query_count:
            candidates = np.empty(MAX_BATCH_CANDIDATES + len(self.row_indices), np.intp)
            counts = np.zeros(query_count, np.intp)
            stop = _search_float64_tree(
                self._parameters,
                self._points,
                self.row_indices,
                self.nodes,
                node_ids,
                coordinates,
                start,
                exclusions,
                candidates,
                counts,
                top_distances,
                differences,
                node_stack,
                bound_stack,
            )
            yield CandidateLists.from_contiguous(np.arange(start, stop), candidates, counts[start:stop])
            start = stop


@compile_kernel
def _split_level(
    metric: MetricParameters, points: Array, row_indices: Array, nodes: TreeNodes, depth: int, middles: Array
) -> None:
    """Compute each node's bounding box, and partition its rows in the widest dimension, keeping equal values together.

    `points` and `row_indices` are permuted in place, and `middles` receives each node's split position.
    """
    dimension_count = points.shape[1]
    for node in range(len(middles)):
        start = nodes.starts[node]
        stop = nodes.stops[node]
        lower = nodes.lower[node]
        upper = nodes.upper[node]
        for dimension in range(dimension_count):
            lower[dimension] = np.inf
            upper[dimension] = -np.inf
        for row in range(start, stop):
            for dimension in range(dimension_count):
                new_lower = min(lower[dimension], points[row, dimension])
                new_upper = max(upper[dimension], points[row, dimension])
                lower[dimension] = new_lower
                upper[dimension] = new_upper
        max_extent = 0.0
        split_dimension = 0
        for offset in range(dimension_count):  # Equally wide dimensions alternate by depth.
            dimension = (offset + depth) % dimension_count
            extent = _scale_difference(metric, dimension, upper[dimension] - lower[dimension])
            if extent > max_extent:
                max_extent = extent
                split_dimension = dimension
        middles[node] = (start + stop) // 2
        if not nodes.first_children[node] or max_extent == 0:
            continue
        stride = (stop - start) // MEDIAN_SAMPLE_SIZE
        median = upper[split_dimension]
        for sample in range(MEDIAN_SAMPLE_SIZE):
            value = points[start + sample * stride, split_dimension]
            rank = 0
            for other_sample in range(MEDIAN_SAMPLE_SIZE):
                rank += points[start + other_sample * stride, split_dimension] <= value
            if 2 * rank > MEDIAN_SAMPLE_SIZE:
                median = min(median, value)
        middle = start
        for row in range(start, stop):
            if points[row, split_dimension] <= median and points[row, split_dimension] < upper[split_dimension]:
                row_indices[row], row_indices[middle] = row_indices[middle], row_indices[row]
                for dimension in range(dimension_count):
                    points[row, dimension], points[middle, dimension] = (
                        points[middle, dimension],
                        points[row, dimension],
                    )
                middle += 1
        middles[node] = middle


@compile_kernel
def _search_float64_tree(
    metric: MetricParameters,
    points: Array,
    row_indices: Array,
    nodes: TreeNodes,
    node_ids: Array,
    queries: Array,
    first_query: int,
    exclusions: TreeExclusions,
    candidates: Array,
    counts: Array,
    top_distances: Array,
    differences: Array,
    node_stack: Array,
    bound_stack: Array,
) -> int:
    """Search from `first_query` on until `candidates` is full, and return the first query that was not searched."""
    candidate_count = 0
    for query in range(first_query, len(queries)):
        point = queries[query]
        group = exclusions.query_groups[query]
        list_start = candidate_count
        kth_distance = _find_kth_distance(
            metric, points, nodes, point, exclusions, group, top_distances, differences, node_stack, bound_stack
        )
        search_radius = max(kth_distance, metric.zero_threshold) * (1 + 2 * TIE_TOLERANCE)
        depth = 1
        node_stack[0] = 0
        while depth:
            depth -= 1
            node = node_stack[depth]
            start = nodes.starts[node]
            stop = nodes.stops[node]
            child = nodes.first_children[node]
            min_distance = _compute_min_box_distance(metric, nodes, node, point, differences)
            if min_distance > search_radius or exclusions.node_groups[node] == group:
                continue
            is_equidistant = node_ids[node] >= 0 and (
                _compute_max_box_distance(metric, nodes, node, point, differences)
                <= max(min_distance, metric.zero_threshold * (1 - TIE_TOLERANCE))
            )
            if is_equidistant and not _contains_excluded_row(exclusions, query, start, stop):
                candidates[candidate_count] = node_ids[node]
                candidate_count += 1
            elif child:
                node_stack[depth] = child
                node_stack[depth + 1] = child + 1
                depth += 2
            else:
                for row in range(start, stop):
                    if (
                        exclusions.row_groups[row] != group
                        and _compute_row_distance(metric, points, row, point, differences) <= search_radius
                    ):
                        candidates[candidate_count] = row_indices[row]
                        candidate_count += 1
        counts[query] = candidate_count - list_start
        if candidate_count >= MAX_BATCH_CANDIDATES:
            return query + 1
    return len(queries)


@compile_inline
def _find_kth_distance(
    metric: MetricParameters,
    points: Array,
    nodes: TreeNodes,
    point: Array,
    exclusions: TreeExclusions,
    group: int,
    top_distances: Array,
    differences: Array,
    node_stack: Array,
    bound_stack: Array,
) -> Any:
    """Return the distance to the k-th nearest row. Only strictly nearer nodes are visited, so ties cost nothing."""
    for slot in range(len(top_distances)):
        top_distances[slot] = np.inf
    depth = 1
    node_stack[0] = 0
    bound_stack[0] = 0.0
    while depth and top_distances[-1] > metric.zero_threshold:
        depth -= 1
        node = node_stack[depth]
        if bound_stack[depth] >= top_distances[-1] or exclusions.node_groups[node] == group:
            continue
        child = nodes.first_children[node]
        if child:
            left_bound = _compute_min_box_distance(metric, nodes, child, point, differences)
            right_bound = _compute_min_box_distance(metric, nodes, child + 1, point, differences)
            # The nearer child goes on top.
            node_stack[depth] = child + (left_bound <= right_bound)
            node_stack[depth + 1] = child + (left_bound > right_bound)
            bound_stack[depth] = max(left_bound, right_bound)
            bound_stack[depth + 1] = min(left_bound, right_bound)
            depth += 2
            continue
        for row in range(nodes.starts[node], nodes.stops[node]):
            distance = _compute_row_distance(metric, points, row, point, differences)
            if distance < top_distances[-1] and exclusions.row_groups[row] != group:
                for slot in range(len(top_distances) - 1, 0, -1):
                    top_distances[slot] = min(top_distances[slot], max(top_distances[slot - 1], distance))
                top_distances[0] = min(top_distances[0], distance)
    return top_distances[-1]


@compile_inline
def _contains_excluded_row(exclusions: TreeExclusions, query: int, start: int, stop: int) -> Any:
    """Return True if the query excludes a position in [start, stop)."""
    low = exclusions.starts[query]
    high = exclusions.stops[query]
    while low < high:
        middle = (low + high) // 2
        if exclusions.positions[middle] < start:
            low = middle + 1
        else:
            high = middle
    return low < exclusions.stops[query] and exclusions.positions[low] < stop


@compile_inline
def _scale_difference(metric: MetricParameters, dimension: int, difference: float) -> Any:
    """Return an absolute difference times its factor. Category codes differ by at most 1."""
    capped = difference if dimension < metric.number_dimension_count else min(difference, 1.0)
    return capped * metric.factors[dimension]


@compile_inline
def _compute_row_distance(metric: MetricParameters, points: Array, row: int, point: Array, differences: Array) -> Any:
    for dimension in range(len(differences)):
        differences[dimension] = _scale_difference(metric, dimension, abs(points[row, dimension] - point[dimension]))
    return _compute_norm(differences, metric.order)


@compile_inline
def _compute_min_box_distance(
    metric: MetricParameters, nodes: TreeNodes, node: int, point: Array, differences: Array
) -> Any:
    for dimension in range(len(differences)):
        below_lower = nodes.lower[node, dimension] - point[dimension]
        above_upper = point[dimension] - nodes.upper[node, dimension]
        differences[dimension] = _scale_difference(metric, dimension, max(below_lower, above_upper, 0.0))
    return _compute_norm(differences, metric.order)


@compile_inline
def _compute_max_box_distance(
    metric: MetricParameters, nodes: TreeNodes, node: int, point: Array, differences: Array
) -> Any:
    for dimension in range(len(differences)):
        above_lower = point[dimension] - nodes.lower[node, dimension]
        below_upper = nodes.upper[node, dimension] - point[dimension]
        differences[dimension] = _scale_difference(metric, dimension, max(above_lower, below_upper))
    return _compute_norm(differences, metric.order)


@compile_subroutine
def _compute_norm(differences: Array, order: float) -> Any:
    """Return the norm of non-negative `differences`, limited to MAX_DISTANCE."""
    max_difference = 0.0
    total = 0.0
    sum_of_squares = 0.0
    for difference in differences:
        max_difference = max(max_difference, difference)
        total = total + difference
        sum_of_squares = sum_of_squares + difference * difference
    if order == math.inf or max_difference == 0 or max_difference >= MAX_DISTANCE:
        return min(max_difference, MAX_DISTANCE)
    if order == 1:
        return min(total, MAX_DISTANCE)
    if order == 2 and 1e-140 < max_difference < 1e140:
        return math.sqrt(sum_of_squares)
    total = 0.0
    for difference in differences:
        total += (difference / max_difference) ** order
    return min(max_difference * total ** (1 / order), MAX_DISTANCE)
