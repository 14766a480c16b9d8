"""Stratified, group-aware splits into training and test rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knn_cli.errors import DataError
from knn_cli.model.task import Task
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.preprocessing.shuffling import get_shuffled_indices
from knn_cli.utils.arrays import Array
from knn_cli.utils.segments import rank_within_runs

MIN_GROUP_COUNT = 4  # distinct rows or groups that a grouped split needs
MAX_GROUP_TEST_FRACTION = 0.25  # the largest fraction of a split's test rows that one group may have


class Split(NamedTuple):
    """Two disjoint row masks. A row may be in neither."""

    is_training: Array
    is_tested: Array


def _assign_positions(dataset: Dataset, task: Task, seed: int | None) -> Array:
    """Return a position in [0, 1) for each row, such that any interval is a stratified sample.

    The rows of a group have the same position. Without a seed, positions follow file order.
    """
    row_count = len(dataset)
    order = np.arange(row_count) if seed is None else get_shuffled_indices(dataset, seed)
    ranks = np.empty(row_count, np.intp)
    ranks[order] = np.arange(row_count)
    if dataset.groups is None:
        group_indices = ranks
        first_row_indices = order
    else:
        min_ranks = np.full(dataset.groups.max() + 1, row_count)
        np.minimum.at(min_ranks, dataset.groups, ranks)
        group_ranks, group_indices = np.unique(min_ranks[dataset.groups], return_inverse=True)
        first_row_indices = order[group_ranks]
    group_sizes = np.bincount(group_indices)
    group_order = np.arange(len(group_sizes))
    if seed is not None:
        group_strata = task.get_strata(dataset.target)[first_row_indices]
        if group_strata.any():
            group_order = _interleave_strata(group_strata, group_sizes)
    ordered_sizes = group_sizes[group_order]
    midpoints = np.empty(len(group_sizes))
    midpoints[group_order] = (np.cumsum(ordered_sizes) - ordered_sizes / 2) / row_count
    return midpoints[group_indices]


def _interleave_strata(group_strata: Array, group_sizes: Array) -> Array:
    """Return an order of the groups along which each stratum is spread evenly."""
    order = np.argsort(group_strata, kind="stable")
    strata = group_strata[order]
    sizes = group_sizes[order]
    stratum_sizes = np.bincount(strata, sizes)
    stratum_starts = np.cumsum(stratum_sizes) - stratum_sizes
    offsets_in_stratum = np.cumsum(sizes) - sizes / 2 - stratum_starts[strata]
    return order[np.argsort(offsets_in_stratum / stratum_sizes[strata], kind="stable")]


def count_groups(dataset: Dataset) -> int:
    """Return the number of groups, or of rows if the dataset has no groups."""
    if dataset.groups is None:
        return len(dataset)
    return int(np.count_nonzero(np.bincount(dataset.groups)))


def _get_unit_noun(dataset: Dataset) -> str:
    return "rows" if dataset.groups is None else "groups"


def make_fold_masks(dataset: Dataset, task: Task, fold_count: int, seed: int | None) -> list[Array]:
    """Return each fold's test mask, shape (row_count,)."""
    positions, group_indices = np.unique(_assign_positions(dataset, task, seed), return_inverse=True)
    group_count = len(positions)
    if fold_count > group_count:
        raise DataError(
            f"{fold_count:,} folds need {fold_count:,} {_get_unit_noun(dataset)}, and there are {group_count:,}. "
            "Use fewer folds."
        )
    fold_by_group = (positions * fold_count).astype(np.intp)
    if not np.bincount(fold_by_group, minlength=fold_count).all():  # A large group spans several folds.
        fold_by_group = np.arange(group_count) * fold_count // group_count
    fold_by_row = fold_by_group[group_indices]
    return [fold_by_row == fold_index for fold_index in range(fold_count)]


def make_holdout_mask(dataset: Dataset, task: Task, fraction: float, seed: int | None) -> Array:
    """Return a test mask of about `fraction` of the rows. Each side gets at least one group."""
    positions = _assign_positions(dataset, task, seed)
    if positions.min() == positions.max():
        raise DataError(f"A holdout needs two {_get_unit_noun(dataset)} or more.")
    return ((positions < fraction) | (positions == positions.min())) & (positions < positions.max())


def make_fold_splits(dataset: Dataset, task: Task, max_fold_count: int, seed: int) -> list[Split]:
    """Return up to `max_fold_count` folds of a grouped dataset, whose test rows are to be scored together."""

    def make_masks(sample: Dataset) -> list[Array]:
        return make_fold_masks(sample, task, min(max_fold_count, count_groups(sample)), seed)

    return _make_capped_splits(dataset, 1, seed, make_masks)


def make_holdout_split(dataset: Dataset, task: Task, fraction: float, seed: int) -> Split:
    """Return a holdout of about `fraction` of a grouped dataset."""

    def make_masks(sample: Dataset) -> list[Array]:
        return [make_holdout_mask(sample, task, fraction, seed)]

    return _make_capped_splits(dataset, fraction, seed, make_masks)[0]


def _make_capped_splits(
    dataset: Dataset, test_fraction: float, seed: int, make_masks: Callable[[Dataset], list[Array]]
) -> list[Split]:
    """Return splits that train on all of a large group but test a sample of it, so it cannot dominate the score."""
    groups = dataset.groups
    assert groups is not None
    group_sizes = np.bincount(groups)
    max_group_size = _compute_group_size_cap(group_sizes[group_sizes > 0], test_fraction)
    if max_group_size >= group_sizes.max():
        return [Split(~test_mask, test_mask) for test_mask in make_masks(dataset)]
    order = get_shuffled_indices(dataset, seed)
    order = order[np.argsort(groups[order], kind="stable")]
    is_sampled = np.empty(len(dataset), bool)
    is_sampled[order] = rank_within_runs(groups[order]) < max_group_size
    capped_splits = []
    for test_mask in make_masks(dataset.take(is_sampled)):
        test_counts = np.bincount(groups[is_sampled][test_mask], minlength=len(group_sizes))
        is_held_out = test_counts[groups] > 0
        capped_splits.append(Split(~is_held_out, is_held_out & is_sampled))
    return capped_splits


def _compute_group_size_cap(group_sizes: Array, test_fraction: float) -> int:
    """Return the maximum number of test rows per group, which is at least the median group size."""
    median_size = int(np.sort(group_sizes)[len(group_sizes) // 2])
    cap = int(group_sizes.max())
    while True:
        capped_row_count = np.minimum(group_sizes, cap).sum()
        next_cap = max(median_size, int(MAX_GROUP_TEST_FRACTION * test_fraction * capped_row_count))
        if next_cap >= cap:
            return cap
        cap = next_cap
