"""Select a subset of the training rows that votes about as well as all of them."""

import numpy as np

from knn_cli.model.predictor import Model
from knn_cli.preprocessing.shuffling import get_shuffled_indices
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext
from knn_cli.utils.segments import rank_within_runs

PASS_COUNT = 3
MIN_BATCH_SIZE = 16
GROWTH_FRACTION = 0.15  # The prototypes grow by about this fraction between searches, so there are few searches.


def select_prototypes(model: Model, context: ExecutionContext) -> Array:
    """Return a mask of the rows to keep. A row is added if the prototypes predict it clearly worse than all rows do.

    Hart's rule adds only misclassified rows, which leaves no margin and retains label noise.
    """
    dataset = model.dataset
    k = model.settings.k
    if model.min_voter_count < k:
        return np.ones(len(dataset), bool)
    predictions, (disagreement,) = model.compute_disagreement(dataset, [k], context, np.arange(len(dataset)))
    is_reliable, margin = model.task.get_condensing_tolerance(predictions, disagreement, dataset.target)
    max_disagreement = disagreement + margin
    order = get_shuffled_indices(dataset, seed=0)
    reliable_first_order = order[np.argsort(~is_reliable[order], kind="stable")]
    keep_mask = _select_initial_prototypes(model, reliable_first_order)
    for _ in range(PASS_COUNT):
        candidate_indices = order[(is_reliable & ~keep_mask)[order]]
        _add_prototypes(model, keep_mask, candidate_indices, max_disagreement, context)
    return keep_mask


def _select_initial_prototypes(model: Model, order: Array) -> Array:
    """Return a mask of each class's first k rows in `order`, so that every class remains and can win a vote."""
    strata = model.task.get_strata(model.dataset.target)[order]
    stratum_order = np.argsort(strata, kind="stable")
    is_in_first_k = rank_within_runs(strata[stratum_order]) < model.settings.k
    keep_mask = np.zeros(len(order), bool)
    keep_mask[order[stratum_order[is_in_first_k]]] = True
    return keep_mask


def _add_prototypes(
    model: Model, keep_mask: Array, candidate_indices: Array, max_disagreement: Array, context: ExecutionContext
) -> None:
    """Set `keep_mask` for each candidate whose disagreement under the current prototypes exceeds its maximum."""
    batch_size = MIN_BATCH_SIZE
    while len(candidate_indices):
        batch_indices = candidate_indices[:batch_size]
        candidate_indices = candidate_indices[batch_size:]
        prototypes = model.select_rows(np.flatnonzero(keep_mask))
        queries = model.dataset.take(batch_indices)
        predictions, (disagreement,) = prototypes.compute_disagreement(queries, [model.settings.k], context, None)
        is_needed = disagreement > max_disagreement[batch_indices]
        if model.settings.threshold:  # A small probability can cross the threshold well within the margin.
            is_needed |= predictions != model.dataset.target[batch_indices]
        added_indices = batch_indices[is_needed]
        keep_mask[added_indices] = True
        ideal_batch_size = batch_size * GROWTH_FRACTION * len(prototypes) / max(len(added_indices), 1)
        batch_size = int(np.clip(ideal_batch_size, MIN_BATCH_SIZE, 4 * batch_size))
