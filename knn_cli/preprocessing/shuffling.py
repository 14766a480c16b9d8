"""A seeded shuffle that does not depend on the order of the rows in the file."""

import numpy as np

from knn_cli.preprocessing.dataset import Dataset
from knn_cli.utils.arrays import Array, compute_group_hashes, mix_bits


def get_shuffled_indices(dataset: Dataset, seed: int, includes_times: bool = False) -> Array:
    """Return a pseudo-random permutation of the row indices, applied after sorting the rows by content hash.

    With `includes_times`, a row's time is part of its content, even if it is not a feature.
    """
    time_columns = [dataset.times] if includes_times and dataset.times is not None else []
    hashes = dataset.compute_hashes(dataset.target, *time_columns)
    if dataset.groups is None:
        canonical_order = np.argsort(hashes, kind="stable")
    else:
        # Equal rows are ordered by the contents of their groups. Groups with equal contents are interchangeable.
        group_hashes = compute_group_hashes(mix_bits(hashes.copy()), dataset.groups)
        canonical_order = np.lexsort((dataset.groups, group_hashes, hashes))
    ranks = np.arange(1, len(dataset) + 1, dtype=np.uint64)
    random_keys = mix_bits(mix_bits(ranks) + np.uint64(seed % 2**64))
    return canonical_order[np.argsort(random_keys)]
