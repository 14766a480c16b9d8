"""Transform rows to float32 coordinates for the candidate generators, with a bound on the resulting error.

A row's coordinates are off by at most a few unit roundoffs of its norm |x|. Since |x| <= |q| + d(x, q), the error in
a distance is at most an absolute margin that depends only on the query, plus a fraction of the distance. So an
outlier widens only its own search. Coordinates that are too large for float32 are clipped, which can only bring a
row nearer. They therefore matter only to a query that has such a row as a candidate, which is searched in float64.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from knn_cli.search.distances import Metric, Points
from knn_cli.search.results import TIE_TOLERANCE
from knn_cli.utils.arrays import CACHE_ELEMENT_COUNT, Array, iterate_slices, sample_indices
from knn_cli.utils.parallel import ExecutionContext
from knn_cli.utils.segments import compute_offsets

FLOAT32_ROUNDOFF = 2.0**-24
FLOAT32_MAX = np.finfo(np.float32).max
UNDERFLOW_THRESHOLD = 1e-16  # Smaller differences may underflow when squared.
MAX_COORDINATE = 2.0**40  # Coordinates are clipped to this, so that no sum of squares overflows.
MAX_ONE_HOT_DIMENSIONS = 400
CENTRE_SAMPLE_SIZE = 101


@dataclass(frozen=True)
class CoordinateTransform:
    metric: Metric
    centre: Array  # shape (number_dimension_count,)
    scale: float  # brings typical differences near 1
    category_counts: Array | None  # each category column's one-hot dimensions; if None, one dimension holds its code
    is_clipped: Array | None = None  # shape (row_count,); None if no row was clipped

    @cached_property
    def number_dimension_count(self) -> int:
        return len(self.centre)

    @cached_property
    def dimension_count(self) -> int:
        if self.category_counts is None:
            category_dimension_count = len(self._category_weights)
        else:
            category_dimension_count = int(self.category_counts.sum())
        return max(1, self.number_dimension_count + category_dimension_count)

    @property
    def _category_weights(self) -> Array:
        return (self.metric.category_weights * self.scale).astype(np.float32)

    @cached_property
    def caps(self) -> Array | None:
        """The maximum difference in each dimension, float32, or None if no dimension holds category codes.

        Any two distinct codes differ by more than their dimension's cap.
        """
        if self.category_counts is not None or not len(self._category_weights):
            return None
        return np.concatenate([np.full(self.number_dimension_count, np.inf, np.float32), self._category_weights])

    @property
    def chunk_size(self) -> int:
        """The number of rows to transform at a time."""
        return max(1, 2 * CACHE_ELEMENT_COUNT // self.dimension_count)

    def transform_points(self, points: Points, context: ExecutionContext) -> tuple[Array, Array | None]:
        """Return the coordinates, float32 of shape (row_count, dimension_count), and the mask `is_clipped`."""
        row_count = len(points.numbers)
        write_coordinates = self.create_writer(points)
        coordinates = np.empty((row_count, self.dimension_count), np.float32)
        is_clipped = np.zeros(row_count, bool)

        def transform_chunk(row_slice: slice) -> None:
            write_coordinates(row_slice, coordinates[row_slice])
            is_clipped[row_slice] = self.clip_coordinates(coordinates[row_slice])

        context.map_batched(transform_chunk, iterate_slices(row_count, self.chunk_size))
        return coordinates, (is_clipped if is_clipped.any() else None)

    def create_writer(self, points: Points) -> Callable[[slice, Array], None]:
        """Return a function that writes the unclipped coordinates of up to `chunk_size` of `points` to an array."""
        factors = self.metric.coordinate_factors * self.scale
        # Values that float32 represents exactly can be transformed in float32, at the cost of two more roundoffs.
        is_exact_centre = self.centre == self.centre.clip(-1e30, 1e30).astype(np.float32)
        fits_float32 = (is_exact_centre & (factors > 1e-30) & (factors < 1e30)).all()
        dtype = np.float32 if fits_float32 and np.can_cast(points.numbers.dtype, np.float32) else np.float64
        # NumPy broadcasts slowly along a short axis.
        repeat_count = min(len(points.numbers), self.chunk_size) if self.dimension_count < 32 else 1
        tiled_centre = np.tile(self.centre.astype(dtype), (repeat_count, 1))
        tiled_factors = np.tile(factors.astype(dtype), (repeat_count, 1))

        def write_coordinates(row_slice: slice, output: Array) -> None:
            number_output = output[:, : self.number_dimension_count]
            row_count = len(output)
            with np.errstate(over="ignore", under="ignore"):
                values = self.metric.compute_coordinates(points.numbers[row_slice])
                is_float32 = np.result_type(values, tiled_centre) == np.float32
                centred = np.subtract(values, tiled_centre[:row_count], out=number_output if is_float32 else None)
                np.multiply(centred, tiled_factors[:row_count], out=number_output)
            if self.dimension_count > self.number_dimension_count:
                output[:, self.number_dimension_count :] = 0
                self._encode_categories(points.categories[row_slice], output)

        return write_coordinates

    def clip_coordinates(self, coordinates: Array) -> Array | bool:
        """Clip to MAX_COORDINATE in place. Return a mask of the rows that changed, or False if none did."""
        numbers = coordinates[:, : self.number_dimension_count]
        if max(numbers.max(initial=0), -numbers.min(initial=0)) <= MAX_COORDINATE:
            return False
        is_clipped: Array = np.abs(numbers).max(axis=1) > MAX_COORDINATE
        np.clip(numbers, -MAX_COORDINATE, MAX_COORDINATE, out=numbers)
        return is_clipped

    def _encode_categories(self, codes: Array, output: Array) -> None:
        start = self.number_dimension_count
        if self.category_counts is None:
            output[:, start : start + codes.shape[1]] = codes * (2 * self._category_weights)
        else:
            dimensions = start + compute_one_hot_indices(codes, self.category_counts)
            np.put_along_axis(output, dimensions, self._category_weights / np.float32(math.sqrt(2)), axis=1)

    def transform_queries(self, queries: Points, context: ExecutionContext) -> tuple[Array, Array]:
        """Return the coordinates and each query's norm, which is infinite if it is beyond the range of float32."""
        coordinates, is_clipped = self.transform_points(queries, context)
        numbers = coordinates[:, : self.number_dimension_count]
        if is_clipped is not None:
            numbers[is_clipped] = 0
        inexact_values = numbers if self.caps is not None else coordinates
        # The L1 and L2 norms are upper bounds on every norm of a higher order.
        with np.errstate(under="ignore"):
            if self.metric.order >= 2:
                norms = np.sqrt(np.einsum("qi,qi->q", inexact_values, inexact_values))
            else:
                norms = np.abs(inexact_values).sum(axis=1)
        if is_clipped is not None:
            norms[is_clipped] = np.inf
        return coordinates, norms

    def compute_error_margins(self, query_norms: Array, extra_roundoffs: float = 0) -> tuple[Array, float]:
        """Return `(absolute_margins, margin_factor)`, the first of shape (query_count,).

        A row can vote only if its float32 distance is within (kth_distance + absolute_margin) * margin_factor.
        `extra_roundoffs` is the error of any further change of coordinates. If each estimate of a distance d is
        within a + e * d, the true k-th distance is at most (kth_distance + a) / (1 - e), and the estimate of a row
        tied with it at most that times (1 + TIE_TOLERANCE)(1 + e), plus a.
        """
        coordinate_error = (4 + extra_roundoffs) * FLOAT32_ROUNDOFF
        relative_error = coordinate_error + (self.dimension_count + 8) * FLOAT32_ROUNDOFF
        absolute_margins = (
            4.1 * coordinate_error * query_norms + 2 * UNDERFLOW_THRESHOLD + 3 * self.metric.zero_threshold * self.scale
        )
        return absolute_margins, (1 + TIE_TOLERANCE) * (1 + relative_error) ** 3


def count_categories(codes: Array) -> Array:
    """Return each column's number of one-hot dimensions, including one for missing and one for unseen values."""
    return codes.max(axis=0, initial=0) + 3


def compute_one_hot_indices(codes: Array, category_counts: Array) -> Array:
    """Return the one-hot dimension of each code, shape (row_count, column_count)."""
    unseen_indices = category_counts - 1
    indices_in_column = np.where(codes < -1, unseen_indices, np.minimum(codes + 1, unseen_indices))
    return compute_offsets(category_counts) + indices_in_column


def fit_coordinates(
    metric: Metric, points: Points, context: ExecutionContext, max_one_hot_dimensions: int = MAX_ONE_HOT_DIMENSIONS
) -> tuple[CoordinateTransform, Array]:
    """Return the fitted transform, and the coordinates of `points`, float32 of shape (row_count, dimension_count)."""
    transform = fit_coordinate_transform(metric, points, max_one_hot_dimensions)
    coordinates, is_clipped = transform.transform_points(points, context)
    return replace(transform, is_clipped=is_clipped), coordinates


def fit_coordinate_transform(
    metric: Metric, points: Points, max_one_hot_dimensions: int = MAX_ONE_HOT_DIMENSIONS
) -> CoordinateTransform:
    """Return a transform that is centred on a sample's median.

    Categories are one-hot encoded, which allows a matrix product, if that takes at most `max_one_hot_dimensions`.
    """
    sample = points.numbers[sample_indices(len(points.numbers), CENTRE_SAMPLE_SIZE)]
    sample = np.sort(metric.compute_coordinates(sample), axis=0)
    decile_rank = len(sample) // 10
    lower_decile, median, upper_decile = sample[[decile_rank, len(sample) // 2, -1 - decile_rank]].astype(np.float64)
    with np.errstate(over="ignore"):
        spreads = np.append((upper_decile - lower_decile) * metric.coordinate_factors, metric.category_weights)
    min_spread = max(1e-150, metric.coordinate_factors.max(initial=0) / 1e305)  # so that no factor overflows
    scale = 1 / np.clip(spreads.max(initial=0) or 1, min_spread, 1e305)
    category_counts = count_categories(points.categories)
    is_one_hot = metric.order == 2 and 0 < category_counts.sum() <= max_one_hot_dimensions
    return CoordinateTransform(metric, median, float(scale), category_counts if is_one_hot else None)


def compute_product_error(augmented_dimension_count: int) -> float:
    """Return the error bound of |x|^2 - 2 q.x + |q|^2 in float32, as a fraction of |x|^2 + |q|^2."""
    return 4 * (augmented_dimension_count + 2) * FLOAT32_ROUNDOFF


def augment_coordinates(coordinates: Array, stage_stops: Sequence[int], *, is_query: bool) -> Array:
    """Return vectors such that a query's dot product with a row is a lower bound on their squared distance.

    A row becomes (x, |x|^2, 1) and a query (-2q, 1, |q|^2). Each range of dimensions up to one of `stage_stops` is
    augmented separately, so the dot product may end after any stage.
    """
    augmented = np.ones((len(coordinates), coordinates.shape[1] + 2 * len(stage_stops)), np.float32)
    error = compute_product_error(augmented.shape[1])
    with np.errstate(under="ignore"):
        for stage, (start, stop) in enumerate(pairwise([0, *stage_stops])):
            values = coordinates[:, start:stop]
            output_start = start + 2 * stage
            output_stop = stop + 2 * stage
            np.multiply(values, -2 if is_query else 1, out=augmented[:, output_start:output_stop])
            norm_column = output_stop + 1 if is_query else output_stop
            augmented[:, norm_column] = np.einsum("ri,ri->r", values, values) * (1 - error)
    return augmented
