"""Helpers for consecutive segments of an array, such as runs of equal values."""

from itertools import pairwise

import numpy as np

from knn_cli.utils.arrays import Array, find_run_starts


def find_runs(sorted_values: Array) -> tuple[Array, Array]:
    """Return `(starts, lengths)` of the runs of equal values."""
    starts = find_run_starts(sorted_values)
    return starts, np.diff(starts, append=len(sorted_values))


def find_run_slices(sorted_values: Array) -> list[slice]:
    """Return a slice for each run of equal values."""
    edges = [*find_run_starts(sorted_values).tolist(), len(sorted_values)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def rank_within_runs(sorted_values: Array) -> Array:
    """Return each element's 0-based offset in its run of equal values."""
    starts, lengths = find_runs(sorted_values)
    return np.arange(len(sorted_values)) - np.repeat(starts, lengths)


def compute_offsets(lengths: Array) -> Array:
    """Return the start of each segment: the exclusive prefix sum of `lengths`."""
    return np.cumsum(lengths) - lengths
