"""A bounded sample of training rows, with which explanations compare a query. It does not depend on the row order."""

from dataclasses import replace
from operator import attrgetter

import numpy as np

from knn_cli.model.predictor import Predictor
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.utils.arrays import Array, find_run_starts, sample_indices
from knn_cli.utils.segments import find_runs, rank_within_runs

SAMPLE_SIZE = 512  # a power of two; the time per query is proportional to it
CONTRAST_ROW_COUNT = 10  # A query is compared with this many supporting rows, and as many alternatives.


def draw_reference_sample(model: Predictor) -> Dataset:
    """Return distinct rows sorted by target. Equal rows become one, with their majority class or mean target.

    It has up to SAMPLE_SIZE rows or, if that is more, up to CONTRAST_ROW_COUNT rows of every class.
    """
    hashes = model.compute_row_hashes()
    targets = model.map_rows(attrgetter("target"))
    order = np.argsort(hashes)
    starts, counts = find_runs(hashes[order])
    if len(starts) < len(order):
        order = np.lexsort((targets, hashes))
    if model.task.classes:
        row_indices = order[_sample_classes(hashes[order], targets[order])]
        sample_targets = targets[row_indices]
    else:
        run_indices = sample_indices(len(starts), SAMPLE_SIZE)
        row_indices = order[starts[run_indices]]
        sample_targets = np.add.reduceat(targets[order] / np.repeat(counts, counts), starts)[run_indices]
    target_order = np.argsort(sample_targets, kind="stable")
    return replace(model.take_rows(row_indices[target_order]), target=sample_targets[target_order])


def _sample_classes(hashes: Array, class_codes: Array) -> Array:
    """Return indices into the arguments, which are sorted by hash and then by class. All classes get the same quota."""
    starts = find_run_starts(hashes, class_codes)
    counts = np.diff(starts, append=len(hashes))
    hash_starts, hash_lengths = find_runs(hashes[starts])
    is_majority = counts == np.repeat(np.maximum.reduceat(counts, hash_starts), hash_lengths)
    # A class that is nowhere the majority can still be predicted, with a threshold or a balanced vote.
    has_majority = np.bincount(class_codes[starts], is_majority) > 0
    indices = starts[is_majority | ~has_majority[class_codes[starts]]]
    indices = indices[np.argsort(class_codes[indices], kind="stable")]
    if len(indices) <= SAMPLE_SIZE:
        return indices
    ranks = rank_within_runs(class_codes[indices])
    quota = max(CONTRAST_ROW_COUNT, np.partition(ranks, SAMPLE_SIZE)[SAMPLE_SIZE])
    return indices[ranks < quota]
