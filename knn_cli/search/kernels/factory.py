"""Select and build a compiled generator for dense rows: the box tree, float32 tiles or int8 tiles."""

import math

from knn_cli.search.coordinates import fit_coordinates
from knn_cli.search.distances import Metric, Points
from knn_cli.search.kernel_loading import KernelSet, register_kernel_set
from knn_cli.search.kernels.base import CompiledGenerator
from knn_cli.search.kernels.quantized_tiles import Int8ScanGenerator, Int8TileGenerator
from knn_cli.search.kernels.sketch import LOW_INTRINSIC_DIMENSION, PROBE_COUNT, Sketch, select_sketch
from knn_cli.search.kernels.tiles import TileGenerator
from knn_cli.search.kernels.tree import BoxTreeGenerator
from knn_cli.search.methods import SearchMethod
from knn_cli.utils.arrays import Array, sample_indices
from knn_cli.utils.parallel import ExecutionContext

MIN_QUERIES_TO_PARTITION = 1000  # Fewer do not amortize partitioning the rows into leaves.
INT8_METHODS = (SearchMethod.INT8_TILES, SearchMethod.INT8_SCAN)
GENERATOR_CLASSES: frozendict[SearchMethod, type[CompiledGenerator]] = frozendict(
    {
        SearchMethod.BOX_TREE: BoxTreeGenerator,
        SearchMethod.TILES: TileGenerator,
        SearchMethod.INT8_TILES: Int8TileGenerator,
        SearchMethod.INT8_SCAN: Int8ScanGenerator,
    }
)

register_kernel_set(KernelSet.DENSE)


def build_compiled_generator(
    metric: Metric,
    points: Points,
    groups: Array | None,
    queries: Points,
    total_query_count: int,
    k: int,
    context: ExecutionContext,
    method: SearchMethod,
) -> tuple[CompiledGenerator, float]:
    """Return the generator, and the total query count at which to select again, which may be infinite.

    `total_query_count` includes the queries of earlier calls. If `method` is COMPILED, a sample of `queries` selects
    the generator. An int8 method that does not support the metric is replaced by float32 tiles.
    """
    transform, coordinates = fit_coordinates(metric, points, context, max_one_hot_dimensions=0)
    probes, _ = transform.transform_queries(queries.take(sample_indices(len(queries.numbers), PROBE_COUNT)), context)
    supports_int8 = metric.order == 2 and transform.caps is None
    is_automatic = method == SearchMethod.COMPILED
    allow_int8 = supports_int8 and (is_automatic or method in INT8_METHODS)
    sketch = select_sketch(coordinates, probes, metric.order, transform.caps, k, total_query_count, allow_int8)
    reselection_query_count = math.inf
    if is_automatic:
        method = _select_compiled_method(sketch, coordinates.shape[1])
        if method == SearchMethod.INT8_TILES and total_query_count < MIN_QUERIES_TO_PARTITION:
            method = SearchMethod.INT8_SCAN
            reselection_query_count = 2 * MIN_QUERIES_TO_PARTITION
    elif method in INT8_METHODS and not supports_int8:
        method = SearchMethod.TILES
    return GENERATOR_CLASSES[method](transform, coordinates, sketch, groups, context), reselection_query_count


def _select_compiled_method(sketch: Sketch, full_dimension_count: int) -> SearchMethod:
    if sketch.prefers_int8:
        return SearchMethod.INT8_TILES if sketch.can_prune else SearchMethod.INT8_SCAN
    dimension_count = full_dimension_count if sketch.matrix is None else sketch.matrix.shape[1]
    max_tree_dimensions = 48 if sketch.intrinsic_dimension < LOW_INTRINSIC_DIMENSION else 12
    return SearchMethod.BOX_TREE if dimension_count <= max_tree_dimensions else SearchMethod.TILES
