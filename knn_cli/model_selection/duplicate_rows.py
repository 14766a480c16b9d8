"""Find and group rows with equal features."""

from dataclasses import replace

import numpy as np

from knn_cli.preprocessing.dataset import Dataset
from knn_cli.utils.arrays import Array
from knn_cli.utils.segments import find_runs

MAX_COPY_COUNT = 8  # A row with more copies is a common value, which new rows will have too.


def mark_duplicates(hashes: Array, groups: Array | None = None) -> Array:
    """Return a mask of the rows whose hash another row has. With `groups`, that row must be in a different group."""
    is_duplicate = np.zeros(len(hashes), bool)
    starts, sizes = find_runs(np.sort(hashes))
    if len(starts) == len(hashes):
        return is_duplicate
    order = np.argsort(hashes)
    if groups is None:
        is_duplicate_run = sizes > 1
    else:
        is_duplicate_run = np.minimum.reduceat(groups[order], starts) < np.maximum.reduceat(groups[order], starts)
    is_duplicate[order] = np.repeat(is_duplicate_run, sizes)
    return is_duplicate


def merge_duplicate_groups(dataset: Dataset) -> Array:
    """Return a group code per row: the connected components of equal features and of the user's groups."""
    feature_codes = np.unique(dataset.compute_hashes(), return_inverse=True)[1]
    if dataset.groups is None:
        return feature_codes
    groups = feature_codes
    while True:
        previous_groups = groups
        for link_codes in (dataset.groups, feature_codes):
            min_groups = np.full(link_codes.max() + 1, len(dataset))
            np.minimum.at(min_groups, link_codes, groups)
            groups = min_groups[link_codes]
        if (groups == previous_groups).all():
            return groups


def group_copies(dataset: Dataset) -> Dataset:
    """Return `dataset` with each small set of copies as a group. Rows with different labels are not copies."""
    if dataset.groups is not None:
        return dataset
    _, first_indices, set_indices, counts = np.unique(
        dataset.compute_hashes(), return_index=True, return_inverse=True, return_counts=True
    )
    has_mixed_labels = np.bincount(set_indices, dataset.target != dataset.target[first_indices][set_indices]) > 0
    is_copied = (counts > 1) & (counts <= min(MAX_COPY_COUNT, len(dataset) // 4)) & ~has_mixed_labels
    if not is_copied.any():
        return dataset
    groups = np.where(is_copied[set_indices], first_indices[set_indices], np.arange(len(dataset)))
    return replace(dataset, groups=groups)
