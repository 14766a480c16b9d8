"""The statistics that a dataset carries from the scan of its numbers."""

import pickle
from dataclasses import replace

import numpy as np

from knn_cli.preprocessing.statistics import Statistics, scan_numbers
from knn_cli.utils.parallel import ExecutionContext


def make_scanned_dataset(numbers, copy=False):
    statistics = scan_numbers(numbers, ExecutionContext(), copy)
    return replace(statistics.dataset, statistics=statistics)


def test_a_scan_copies_the_numbers_and_finds_their_extremes():
    numbers = np.array([[1, np.nan, np.nan], [-2, 5, np.nan]])
    dataset = make_scanned_dataset(numbers, copy=True)
    assert not np.shares_memory(dataset.numbers, numbers)
    np.testing.assert_array_equal(dataset.numbers, numbers)
    assert not dataset.statistics.is_complete
    np.testing.assert_array_equal(dataset.statistics.observed_extremes, [[-2, 5, np.nan], [1, 5, np.nan]])
    assert Statistics(dataset).extremes.tolist() == [[-2, 5, 0], [1, 5, 0]]


def test_statistics_are_dropped_when_the_numbers_change_or_are_pickled():
    dataset = make_scanned_dataset(np.ones((3, 2)))
    assert replace(dataset, target=np.arange(3)).statistics.is_complete
    assert replace(dataset, numbers=np.full((3, 2), np.nan)).statistics is None
    assert dataset.take(slice(2)).statistics is None
    assert pickle.loads(pickle.dumps(dataset)).statistics is None
