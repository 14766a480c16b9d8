"""Select a projection to fewer dimensions that never increases a distance, by testing how well it prunes."""

import math
from dataclasses import dataclass

import numpy as np

from knn_cli.search.kernels.jit import compile_kernel
from knn_cli.search.kernels.norms import compute_distance
from knn_cli.search.kernels.quantization import compute_quantization_errors
from knn_cli.search.kernels.simd_int8 import INSTRUCTION
from knn_cli.utils.arrays import Array, ceil_divide, iterate_slices, sample_indices
from knn_cli.utils.linalg import centre_rows, compute_principal_axes
from knn_cli.utils.parallel import ExecutionContext

SAMPLE_SIZE = 2048
PROBE_COUNT = 48
ESTIMATION_NEIGHBOUR_COUNT = 12  # for estimating the intrinsic dimension
MAX_GROUPED_COLUMNS = 4096  # Pairing columns requires their full correlation matrix.
MIN_INT8_DIMENSIONS = 16  # With fewer, evaluating the bound after each product costs more than int8 saves.
LOW_INTRINSIC_DIMENSION = 6  # Below this, bounding boxes prune nearly everything.
PCA_COST_PER_COLUMN = 3e6  # in units of the time to scan one value
COMPONENT_COUNTS = (4, 6, 8, 10, 12, 16, 24, 32, 48, 64, 96, 128, 192)


@dataclass(frozen=True)
class Sketch:
    matrix: Array | None  # shape (dimension_count, sketch_dimension_count); None is the identity
    intrinsic_dimension: float
    prefers_int8: bool = False  # whether quantization admits few enough extra candidates to be faster
    can_prune: bool = True  # whether enough rows are far from a query for whole leaves to be pruned

    def project_coordinates(self, coordinates: Array, context: ExecutionContext) -> Array:
        """Return `coordinates @ matrix` in float32."""
        matrix = self.matrix
        if matrix is None:
            return coordinates
        projected = np.empty((len(coordinates), matrix.shape[1]), np.float32)
        context.map_parallel(
            lambda row_slice: np.matmul(coordinates[row_slice], matrix, out=projected[row_slice]),
            iterate_slices(len(coordinates), (1 << 20) // len(matrix)),
        )
        return projected

    def count_roundoffs(self, order: float) -> float:
        """Return the error bound of `project_coordinates`, in float32 unit roundoffs of a row's norm."""
        if self.matrix is None:
            return 0
        term_count = int(np.count_nonzero(self.matrix, axis=0).max()) + 2
        return term_count * math.sqrt(self.matrix.shape[1]) if order == 2 else term_count


def select_sketch(
    coordinates: Array, probes: Array, order: float, caps: Array | None, k: int, query_count: int, allow_int8: bool
) -> Sketch:
    """Return the sketch with the lowest search cost, estimated by running `probes` against a sample of the rows.

    The probes are real queries, since out-of-distribution queries defeat a sketch that prunes well for the rows.
    """
    row_count, dimension_count = coordinates.shape
    if dimension_count <= 6 or row_count < 4 * PROBE_COUNT:
        return Sketch(None, min(dimension_count, 6))
    sample = _sample_inliers(coordinates)
    probes = np.concatenate([probes, sample[sample_indices(len(sample), PROBE_COUNT)][len(probes) :]])
    proxy_order = _select_proxy_order(order)
    distances = _compute_pairwise_distances(proxy_order, caps, probes, sample)
    # The nearest row is dropped, since it may be the probe itself.
    sorted_distances = np.sort(distances, axis=1)[:, 1:] + np.float32(1e-20)
    # The number of rows within a distance r grows as r ** intrinsic_dimension.
    outer_distances = sorted_distances[:, ESTIMATION_NEIGHBOUR_COUNT, None]
    inverse_dimensions = np.log(outer_distances / sorted_distances[:, :ESTIMATION_NEIGHBOUR_COUNT]).mean(axis=1)
    intrinsic_dimension = float(np.clip(1 / max(np.median(inverse_dimensions), 1e-9), 1, dimension_count))
    best_sketch = Sketch(None, intrinsic_dimension)
    if caps is not None or dimension_count < 16:
        return best_sketch

    # Extrapolate each probe's k-th distance among all rows from a neighbour in the sample.
    sample_rank = k * len(sample) / row_count
    anchor_rank = min(max(ESTIMATION_NEIGHBOUR_COUNT, int(sample_rank)), len(sample) - 2)
    anchor_distances = sorted_distances[:, anchor_rank, None]
    rank_ratio = sample_rank / (anchor_rank + 1)
    search_radii = anchor_distances * rank_ratio ** (1 / intrinsic_dimension)
    unpruned_fraction = float(np.clip(np.mean(distances <= 2.2 * search_radii), 0.02, 0.5))

    # Costs are per query and row, in units of the time to scan one dimension.
    dimension_cost = unpruned_fraction * (1 if order == 2 else 3)  # A product is faster than a difference.
    recompute_cost = 1500 + 10 * dimension_count
    best_cost = dimension_count * (1.1 * dimension_cost + 100 / query_count)
    if allow_int8 and dimension_count >= MIN_INT8_DIMENSIONS and intrinsic_dimension >= LOW_INTRINSIC_DIMENSION:
        probe_errors = compute_quantization_errors(probes, is_query=True)
        errors = probe_errors[:, None] + compute_quantization_errors(sample, is_query=False)
        # From a distant query all rows are nearly equidistant, which only its own dimension estimate shows.
        probe_radii = anchor_distances * rank_ratio ** np.minimum(inverse_dimensions[:, None], 1 / intrinsic_dimension)
        false_positive_rate = np.mean((distances - errors <= probe_radii) & (distances > probe_radii))
        scanned_dimensions = 1.1 * dimension_count * INSTRUCTION.cost + 10  # The bound costs about 10 dimensions.
        cost = (
            dimension_cost * scanned_dimensions
            + 100 * dimension_count / query_count
            + (2 * false_positive_rate + k / row_count) * recompute_cost
        )
        if cost < best_cost:
            can_prune = bool(np.mean(distances <= 1.8 * search_radii) < 0.9)
            best_sketch = Sketch(None, intrinsic_dimension, prefers_int8=True, can_prune=can_prune)
            best_cost = cost
    if best_sketch.prefers_int8 and best_cost * row_count * query_count < 4 * PCA_COST_PER_COLUMN * dimension_count:
        return best_sketch

    matrices = _build_pca_projections(sample) if order == 2 else _build_group_projections(sample, proxy_order)
    for matrix in reversed(matrices):
        component_count = matrix.shape[1]
        if 2 * component_count > dimension_count:  # The overhead would cancel so small a saving.
            continue
        lower_bounds = _compute_pairwise_distances(proxy_order, None, probes @ matrix, sample @ matrix)
        cost = np.mean((lower_bounds <= 1.1 * search_radii) & (distances > 0)) * recompute_cost
        if cost >= best_cost:  # Fewer components would admit still more rows.
            break
        scanned_dimensions = min(component_count, 16 + 0.4 * component_count)  # Most tiles are abandoned early.
        cost += dimension_cost * scanned_dimensions + component_count * 1.5 * dimension_count / query_count
        if cost < best_cost:
            projection = matrix if order == 2 else _normalize_groups(np.sign(matrix), order)
            best_sketch = Sketch(projection, intrinsic_dimension)
            best_cost = cost
    return best_sketch


def _sample_inliers(coordinates: Array) -> Array:
    """Return a sample without extreme rows, since one of them would determine every component."""
    sample = coordinates[sample_indices(len(coordinates), SAMPLE_SIZE)]
    magnitudes = np.abs(sample).max(axis=1)
    upper_decile = np.sort(magnitudes)[-len(magnitudes) // 10]
    return sample[magnitudes <= 1e3 * upper_decile + 1]


def _select_proxy_order(order: float) -> float:
    """Return a norm order near `order` that is fast to compute."""
    if order < 1.5:
        return 1.0
    return 2.0 if order < 8 else math.inf


def _build_pca_projections(sample: Array) -> list[Array]:
    """Return projections onto the leading principal axes, by increasing number of components."""
    centred = centre_rows(sample)
    if sample.shape[1] > 300:
        axes = compute_principal_axes(centred, centred[sample_indices(len(centred), 200)].T, 1)
    else:
        axes = compute_principal_axes(centred, np.eye(centred.shape[1]), 0)
    return [np.ascontiguousarray(axes[:, :count]) for count in COMPONENT_COUNTS if count < axes.shape[1]]


def _build_group_projections(sample: Array, order: float) -> list[Array]:
    """Return projections that sum groups of correlated columns, by increasing number of groups.

    The difference between two sums is at most the sum of the absolute differences, so no distance increases.
    """
    if sample.shape[1] > MAX_GROUPED_COLUMNS:
        return []
    centred = centre_rows(sample)
    covariance = centred.T @ centred
    groups = np.eye(sample.shape[1], dtype=np.float32)
    projections = []
    while len(covariance) > 8:
        pairs = _pair_columns(covariance)
        covariance = pairs.T @ covariance @ pairs
        groups = groups @ pairs
        projections.append(_normalize_groups(groups, order))
    return projections[::-1]


def _normalize_groups(groups: Array, order: float) -> Array:
    """Scale a matrix of signs, shape (column_count, group_count), so that it increases no norm of this order."""
    return (groups * np.count_nonzero(groups, axis=0) ** (1 / order - 1)).astype(np.float32)


def _pair_columns(covariance: Array) -> Array:
    """Greedily pair the most correlated columns. Return a matrix of signs, shape (column_count, pair_count)."""
    column_count = len(covariance)
    deviations = np.sqrt(np.maximum(covariance.diagonal(), 1e-12))
    correlations = np.abs(covariance) / deviations / deviations[:, None]
    np.fill_diagonal(correlations, -1)
    pairs = np.zeros((column_count, ceil_divide(column_count, 2)), np.float32)
    is_unpaired = np.ones(column_count, bool)
    pair_index = 0
    for column in np.argsort(-correlations.max(axis=1)):
        if not is_unpaired[column]:
            continue
        is_unpaired[column] = False
        pairs[column, pair_index] = 1
        partner = np.where(is_unpaired, correlations[column], -2).argmax()
        if is_unpaired[partner]:
            is_unpaired[partner] = False
            pairs[partner, pair_index] = 1 if covariance[column, partner] >= 0 else -1
        pair_index += 1
    return pairs


def _compute_pairwise_distances(order: float, caps: Array | None, probes: Array, sample: Array) -> Array:
    """Return float32 distances, shape (probe_count, sample_size)."""
    distances = np.empty((len(probes), len(sample)), np.float32)
    _fill_pairwise_distances(order, caps, probes, sample, distances)
    return distances


@compile_kernel
def _fill_pairwise_distances(order: float, caps: Array | None, probes: Array, sample: Array, distances: Array) -> None:
    for row in range(len(sample)):
        for probe in range(len(probes)):
            distances[probe, row] = compute_distance(order, caps, sample[row], probes[probe])
