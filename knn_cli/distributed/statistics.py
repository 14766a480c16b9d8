"""Exact statistics of a dataset that is sharded across workers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knn_cli.preprocessing.dataset import Dataset
from knn_cli.preprocessing.statistics import Statistics, compute_midpoint
from knn_cli.utils.arrays import Array

QUANTILE_COUNT = 256  # per column and shard


class _QuantileSketch(NamedTuple):
    """A summary of one column of one shard."""

    quantiles: Array  # evenly spaced order statistics, shape (QUANTILE_COUNT,); empty if the column is
    value_count: int  # non-missing values


class _BracketHistogram(NamedTuple):
    """The values of one column of one shard that lie in the bracket around the median."""

    values: Array  # distinct and ascending
    counts: Array
    count_below: int
    value_count: int  # non-missing values, inside the bracket or not


class DistributedStatistics(Statistics):
    """Statistics computed through `map_shards`, which returns a function's result for each shard's dataset."""

    def __init__(self, empty_dataset: Dataset, map_shards: Callable[[Callable[[Dataset], Any]], list[Any]]) -> None:
        super().__init__(empty_dataset)
        self._map_shards = map_shards

    def _map_partitions(self, function: Callable[[Dataset], Array]) -> Array:
        return np.array(self._map_shards(function))

    def _compute_median(self) -> Array:
        """Return the exact median in two rounds: quantiles bracket it, then the few values inside are fetched."""
        sketches_by_column = zip(*self._map_shards(_compute_sketches))
        brackets = [_bracket_median(sketches) for sketches in sketches_by_column]
        histograms_by_column = zip(*self._map_shards(partial(_compute_histograms, brackets=brackets)))
        return np.array([_select_median(histograms) for histograms in histograms_by_column])


def _iterate_present_values(dataset: Dataset) -> Iterator[Array]:
    """Yield each column's non-missing values as float64."""
    return (column[column == column].astype(np.float64) for column in dataset.numbers.T)


def _compute_sketches(dataset: Dataset) -> list[_QuantileSketch]:
    sketches = []
    for values in _iterate_present_values(dataset):
        ranks = np.arange(QUANTILE_COUNT) * len(values) // QUANTILE_COUNT
        quantiles = np.sort(values)[ranks] if len(values) else values
        sketches.append(_QuantileSketch(quantiles, len(values)))
    return sketches


def _bracket_median(sketches: Sequence[_QuantileSketch]) -> tuple[float, float]:
    """Return a lower and an upper bound of the median, which may be infinite."""
    quantiles = np.concatenate([sketch.quantiles for sketch in sketches])
    weights = np.concatenate([np.full(len(values), count / QUANTILE_COUNT) for values, count in sketches])
    order = np.argsort(quantiles)
    ranks = np.cumsum(weights[order])
    total_count = sum(sketch.value_count for sketch in sketches)
    # A shard's sketch gives a value's rank to within one quantile step.
    max_rank_error = 2 * total_count / QUANTILE_COUNT + 2 * len(sketches)
    values_below = quantiles[order][ranks < total_count / 2 - max_rank_error]
    values_above = quantiles[order][ranks > total_count / 2 + max_rank_error]
    lower_bound = values_below[-1] if len(values_below) else -np.inf
    upper_bound = values_above[0] if len(values_above) else np.inf
    return lower_bound, upper_bound


def _compute_histograms(dataset: Dataset, brackets: list[tuple[float, float]]) -> list[_BracketHistogram]:
    histograms = []
    for column, (lower_bound, upper_bound) in zip(_iterate_present_values(dataset), brackets):
        is_in_bracket = (column >= lower_bound) & (column <= upper_bound)
        values, counts = np.unique(column[is_in_bracket], return_counts=True)
        histograms.append(_BracketHistogram(values, counts, int((column < lower_bound).sum()), len(column)))
    return histograms


def _select_median(histograms: Sequence[_BracketHistogram]) -> float:
    total_count = sum(histogram.value_count for histogram in histograms)
    if not total_count:
        return 0.0
    values = np.concatenate([histogram.values for histogram in histograms])
    counts = np.concatenate([histogram.counts for histogram in histograms])
    order = np.argsort(values)
    ranks = sum(histogram.count_below for histogram in histograms) + np.cumsum(counts[order])
    middle_indices = np.searchsorted(ranks, [(total_count - 1) // 2, total_count // 2], "right")
    return compute_midpoint(*values[order[middle_indices]])
