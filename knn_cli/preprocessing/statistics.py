"""Per-dimension statistics of a dataset, for validation, imputation and scaling."""

from collections.abc import Callable, Mapping
from enum import Enum
from functools import cached_property, partial

import numpy as np

from knn_cli.preprocessing.dataset import Dataset, create_numeric_dataset
from knn_cli.schema.features.base import StorageType
from knn_cli.utils.arrays import CACHE_ELEMENT_COUNT, Array, iterate_slices, reduce_columns
from knn_cli.utils.parallel import ExecutionContext
from knn_cli.utils.rounding_error import is_rounding_error

CHUNKS_PER_TASK = 32


class StatisticKey(Enum):
    """A statistic that a model stores. The values are array names in the model file, so they must not change."""

    EXTREMES = "extremes"
    MEDIAN = "median"
    MEAN = "mean"
    STD = "deviation"
    CATEGORY_EXTREMES = "category_extremes"


STATISTIC_KEYS = frozendict(
    {
        StorageType.NUMBERS: (StatisticKey.EXTREMES, StatisticKey.MEDIAN, StatisticKey.MEAN, StatisticKey.STD),
        StorageType.CODES: (StatisticKey.CATEGORY_EXTREMES,),
    }
)


class Statistics:
    """Statistics of `dataset`, each computed on first use unless it is in `precomputed`."""

    def __init__(self, dataset: Dataset, precomputed: Mapping[StatisticKey, Array] | None = None) -> None:
        self.dataset = dataset
        self.dimension_count: int = dataset.numbers.shape[1]
        self.cache = dict(precomputed or {})

    def get_statistic(self, key: StatisticKey) -> Array:
        if key not in self.cache:
            self.cache[key] = self._compute_statistic(key)
        return self.cache[key]

    def compute_all(self) -> dict[StatisticKey, Array]:
        """Return every stored statistic. The arrays are those in `cache`, not copies."""
        return {key: self.get_statistic(key) for key in StatisticKey}

    def serialize(self) -> dict[str, Array]:
        return {key.value: array for key, array in self.compute_all().items()}

    def run_scan(self, context: ExecutionContext, copy_from: Array | None = None) -> None:
        """Compute `observed_extremes` and `is_complete` now, filling `numbers` from `copy_from` in the same pass."""
        self._scan_result = _scan_matrix(self.numbers, context, copy_from)

    @cached_property
    def _scan_result(self) -> tuple[Array, bool]:
        if self.dataset.statistics is not None:
            return self.dataset.statistics._scan_result
        return _scan_matrix(self.numbers, ExecutionContext(threads=1))

    @property
    def numbers(self) -> Array:
        return self.dataset.numbers

    @property
    def observed_extremes(self) -> Array:
        """The exact minimum and maximum of `numbers`, shape (2, dimension_count); NaN for an all-missing dimension."""
        return self._scan_result[0]

    @property
    def is_complete(self) -> bool:
        """True if `numbers` has no missing value."""
        return self._scan_result[1]

    @property
    def extremes(self) -> Array:
        """The minimum and maximum for scaling, shape (2, dimension_count); 0 for an all-missing dimension.

        A range that is only rounding error is collapsed, so that every use of it sees a constant.
        """
        return self.get_statistic(StatisticKey.EXTREMES)

    @property
    def category_extremes(self) -> Array:
        """The minimum and maximum code, shape (2, category_feature_count)."""
        return self.get_statistic(StatisticKey.CATEGORY_EXTREMES)

    @property
    def minimum(self) -> Array:
        return self.extremes[0]

    @property
    def value_range(self) -> Array:
        extremes = self.extremes
        return extremes[1] - extremes[0]

    @property
    def median(self) -> Array:
        """The median of the non-missing values, shape (dimension_count,); 0 for an all-missing dimension."""
        return self.get_statistic(StatisticKey.MEDIAN)

    @property
    def mean(self) -> Array:
        """The mean of `value - minimum` after median imputation, shape (dimension_count,)."""
        return self.get_statistic(StatisticKey.MEAN)

    @property
    def deviation(self) -> Array:
        """The population standard deviation after median imputation, shape (dimension_count,)."""
        return self.get_statistic(StatisticKey.STD)

    def _map_partitions(self, function: Callable[[Dataset], Array]) -> Array:
        """Return `function`'s results stacked on a new first axis, one per partition. A local dataset has one."""
        return function(self.dataset)[None]

    def _compute_statistic(self, key: StatisticKey) -> Array:
        match key:
            case StatisticKey.EXTREMES:
                return self._compute_extremes()
            case StatisticKey.MEDIAN:
                return self._compute_median()
            case StatisticKey.MEAN:
                return self._compute_moment(0.0, 1) * self.value_range
            case StatisticKey.STD:
                return np.sqrt(self._compute_moment(self.mean / self._nonzero_range, 2)) * self.value_range
            case StatisticKey.CATEGORY_EXTREMES:
                by_partition = self._map_partitions(_compute_category_extremes)
                return np.array([by_partition[:, 0].min(axis=0), by_partition[:, 1].max(axis=0)])

    def _compute_extremes(self) -> Array:
        by_partition = self._map_partitions(_get_observed_extremes)
        minimum, maximum = np.nan_to_num([np.fmin.reduce(by_partition[:, 0]), np.fmax.reduce(by_partition[:, 1])])
        return np.array([minimum, np.where(is_rounding_error(minimum, maximum), minimum, maximum)])

    def _compute_median(self) -> Array:
        columns_per_block = min(64, (1 << 22) // len(self.numbers))
        column_slices = iterate_slices(self.dimension_count, columns_per_block)
        blocks = (np.ascontiguousarray(self.numbers[:, column_slice].T) for column_slice in column_slices)
        return np.array([_compute_column_median(column) for block in blocks for column in block])

    @property
    def _nonzero_range(self) -> Array:
        return np.where(self.value_range > 0, self.value_range, 1.0)

    def _compute_moment(self, centre: Array | float, power: int) -> Array:
        """Return the moment about `centre` of the values scaled to [0, 1], so that no square overflows."""
        scale = self._nonzero_range
        sum_powers = partial(_compute_power_sums, minimum=self.minimum, scale=scale, centre=centre, power=power)
        sums, present_counts, row_counts = self._map_partitions(sum_powers).sum(axis=0)
        if (present_counts < row_counts).any():
            imputed_terms = ((self.median - self.minimum) / scale - centre) ** power
            sums = sums + (row_counts - present_counts) * imputed_terms
        return sums / row_counts


def scan_numbers(numbers: Array, context: ExecutionContext, copy: bool = False) -> Statistics:
    """Return the scanned statistics of a new dataset of `numbers`, or with `copy`, of a copy made in the same pass."""
    matrix = np.empty(numbers.shape, numbers.dtype) if copy else numbers
    statistics = Statistics(create_numeric_dataset(matrix))
    statistics.run_scan(context, copy_from=numbers if copy else None)
    return statistics


def _scan_matrix(matrix: Array, context: ExecutionContext, copy_from: Array | None = None) -> tuple[Array, bool]:
    """Return `(extremes, is_complete)` from one parallel pass over `matrix`."""
    column_count = matrix.shape[1]
    row_slices = iterate_slices(len(matrix), max(16, 2 * CACHE_ELEMENT_COUNT // max(1, column_count)))

    def scan_chunks(task_slice: slice) -> tuple[Array, bool]:
        extremes = np.full((2, column_count), np.nan)
        minimum, maximum = extremes
        is_complete = True
        for row_slice in row_slices[task_slice]:
            chunk = matrix[row_slice]
            if copy_from is not None:
                chunk[...] = copy_from[row_slice]
            if is_complete:  # np.minimum propagates NaN, so it detects missing values at no extra cost.
                chunk_minimum = reduce_columns(np.minimum, chunk)
                is_complete = not np.isnan(chunk_minimum).any()
            if not is_complete:
                chunk_minimum = reduce_columns(np.fmin, chunk)
            np.fmin(minimum, chunk_minimum, out=minimum)
            np.fmax(maximum, reduce_columns(np.fmax, chunk), out=maximum)
        return extremes, is_complete

    task_slices = iterate_slices(len(row_slices), CHUNKS_PER_TASK) or [slice(0)]
    extremes_by_task, completeness_by_task = zip(*context.map_parallel(scan_chunks, task_slices))
    minima, maxima = np.swapaxes(extremes_by_task, 0, 1)
    return np.array([np.fmin.reduce(minima), np.fmax.reduce(maxima)]), all(completeness_by_task)


def _get_observed_extremes(dataset: Dataset) -> Array:
    return Statistics(dataset).observed_extremes


def _compute_category_extremes(dataset: Dataset) -> Array:
    minimum = dataset.categories.min(axis=0, initial=np.iinfo(np.int32).max)
    maximum = dataset.categories.max(axis=0, initial=-2)
    return np.array([minimum, maximum])


def _compute_column_median(column: Array) -> float:
    values = column[column == column].astype(np.float64, copy=False)
    if not len(values):
        return 0.0
    middle_index = len(values) // 2
    values.partition(middle_index)
    if len(values) % 2:
        return float(values[middle_index])
    return compute_midpoint(values[:middle_index].max(), values[middle_index])


def compute_midpoint(low: float, high: float) -> float:
    return float(low + high) / 2


def _compute_power_sums(dataset: Dataset, minimum: Array, scale: Array, centre: Array | float, power: int) -> Array:
    """Return shape (3, dimension_count): the sum over the non-missing values, their count, and the row count."""
    totals = np.zeros((3, len(minimum)))
    totals[1:] = len(dataset)
    for row_slice in iterate_slices(len(dataset), CACHE_ELEMENT_COUNT // max(len(minimum), 1)):
        values = dataset.numbers[row_slice] - minimum
        values /= scale
        if power == 2:
            values -= centre
            values *= values
        sums = reduce_columns(np.add, values)
        if np.isnan(sums).any():
            sums = np.nansum(values, axis=0)
            totals[1] -= np.isnan(values).sum(axis=0)
        totals[0] += sums
    return totals
