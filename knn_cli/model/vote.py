"""The vote: rules 5 to 7 of docs/vote.md.

Vote weights have the shape of a `NeighbourBatch`'s arrays, (entry_count, query_count).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from knn_cli.search.results import TIE_TOLERANCE, NeighbourBatch
from knn_cli.utils.arrays import Array

SMALLEST_SUBNORMAL = 5e-324
MAX_CUMSUM_QUERIES = 63  # np.cumsum is slower than a loop over the entries across more queries.


@dataclass(frozen=True)
class Predictions:
    values: Array  # class codes or numbers, shape (query_count,)
    probabilities: Array | None = None  # shape (query_count, class_count)
    intervals: Array | None = None  # lower and upper bounds, shape (query_count, 2)


def concatenate_predictions(batches: Sequence[Predictions], order: Array | slice = slice(None)) -> Predictions:
    """Return the batches' predictions end to end, then indexed by `order`."""

    def concatenate_optional(optional_arrays: list[Array | None]) -> Array | None:
        arrays = [array for array in optional_arrays if array is not None]
        return np.concatenate(arrays)[order] if arrays else None

    values = [batch.values for batch in batches]
    return Predictions(
        values=np.concatenate(values)[order],
        probabilities=concatenate_optional([batch.probabilities for batch in batches]),
        intervals=concatenate_optional([batch.intervals for batch in batches]),
    )


def compute_membership_weights(neighbours: NeighbourBatch, k: int) -> Array:
    """Return weights that sum to k: 1 for each row nearer than the k-th distance, the rest split among those at it."""
    if len(neighbours.row_counts) == k and (neighbours.row_counts == 1).all():
        return np.ones(neighbours.row_counts.shape)
    kth_distances = neighbours.get_kth_distances(k)
    is_nearer = neighbours.distances < kth_distances * (1 - TIE_TOLERANCE)
    is_tied = (neighbours.distances <= kth_distances * (1 + TIE_TOLERANCE)) ^ is_nearer
    nearer_counts = neighbours.row_counts * is_nearer
    tied_counts = neighbours.row_counts * is_tied
    tied_row_weights = (k - nearer_counts.sum(axis=0)) / tied_counts.sum(axis=0)
    return nearer_counts + tied_counts * tied_row_weights


def compute_vote_weights(neighbours: NeighbourBatch, k: int, weighting: str) -> Array:
    """Return each entry's vote weight. They sum to 1 for each query. `weighting` is one of VOTE_WEIGHTS."""
    vote_weights = compute_membership_weights(neighbours, k)
    if weighting == "uniform":
        return vote_weights / k
    vote_weights *= _compute_distance_weights(neighbours, vote_weights > 0, weighting)
    with np.errstate(under="ignore"):
        return vote_weights / vote_weights.sum(axis=0)


def balance_vote_weights(neighbours: NeighbourBatch, vote_weights: Array, class_sizes: Array) -> Array:
    """Return the weights divided by the size of their class, and normalized again.

    An excluded row still counts in its class's size. Otherwise its own label would decide every tied vote.
    """
    with np.errstate(under="ignore"):
        vote_weights = vote_weights / np.maximum(class_sizes, 1)[neighbours.payloads]
        return vote_weights / vote_weights.sum(axis=0)


def _compute_distance_weights(neighbours: NeighbourBatch, is_voter: Array, weighting: str) -> Array:
    """Return exp(-d) or 1/d relative to the nearest voter's, which cannot overflow.

    If the nearest distance is 0, every positive distance gets a 1/d weight of 0.
    """
    distances = neighbours.distances
    min_distances = np.where(is_voter, distances, np.inf).min(axis=0)
    with np.errstate(under="ignore"):
        if weighting == "exponential":
            return np.exp(np.clip(min_distances - distances, -700, 0))
        return np.divide(min_distances, distances, out=np.ones(is_voter.shape), where=distances > min_distances)


def _get_flat_class_indices(neighbours: NeighbourBatch, class_count: int) -> Array:
    """Return each entry's index in a flattened array of shape (query_count, class_count)."""
    return neighbours.payloads + np.arange(0, len(neighbours.query_indices) * class_count, class_count)


def compute_probabilities(neighbours: NeighbourBatch, vote_weights: Array, class_count: int) -> Array:
    """Return each class's fraction of the vote, shape (query_count, class_count)."""
    query_count = len(neighbours.query_indices)
    flat_indices = _get_flat_class_indices(neighbours, class_count)
    totals = np.bincount(flat_indices.ravel(), vote_weights.ravel(), query_count * class_count)
    probabilities: Array = totals.reshape(query_count, class_count)
    probabilities /= np.einsum("qc->q", probabilities)[:, None]  # The weights sum to 1 only up to rounding.
    return probabilities


def select_winners(neighbours: NeighbourBatch, vote_weights: Array, probabilities: Array) -> Array:
    """Return the most probable class of each query, with ties broken as in `break_ties`."""
    class_count = probabilities.shape[1]
    entry_probabilities = probabilities.ravel()[_get_flat_class_indices(neighbours, class_count)]
    return break_ties(entry_probabilities * (vote_weights > 0), neighbours.distances, neighbours.payloads, class_count)


def is_leading(probabilities: Array) -> Array:
    """Return True where a value ties with the maximum along the first axis."""
    return probabilities >= probabilities.max(axis=0) * (1 - TIE_TOLERANCE)


def break_ties(probabilities: Array, distances: Array, class_codes: Array, class_count: int) -> Array:
    """Return the winning code along the first axis: highest probability, then nearest voter, then lowest code."""
    is_leader = is_leading(probabilities)
    min_distances = np.where(is_leader, distances, np.inf).min(axis=0)
    is_nearest_leader = is_leader & (distances <= min_distances * (1 + TIE_TOLERANCE))
    return np.where(is_nearest_leader, class_codes, class_count).min(axis=0)


def compute_weighted_mean(neighbours: NeighbourBatch, vote_weights: Array) -> Array:
    """Return the weighted mean of the payloads, shape (query_count,)."""
    # The mean is relative to the nearest voter's value, so that equal values give exactly that value.
    nearest_entries = (vote_weights > 0).argmax(axis=0)
    nearest_values = neighbours.payloads[nearest_entries, np.arange(len(neighbours.query_indices))]
    return nearest_values + ((neighbours.payloads - nearest_values) * vote_weights).sum(axis=0)


def compute_unnormalized_weights(neighbours: NeighbourBatch, weighting: str) -> Array:
    """Return each entry's vote weight as if all its rows were among the k nearest."""
    if weighting == "uniform":
        return neighbours.row_counts * 1.0
    return neighbours.row_counts * _compute_distance_weights(neighbours, neighbours.row_counts > 0, weighting)


def iterate_cumulative_sums(neighbours: NeighbourBatch, ks: Sequence[int], terms: Array) -> Iterator[Array]:
    """Yield the sums of `terms` over the k nearest rows, shape (sum_count, query_count), for each ascending k.

    `terms` has shape (sum_count, 1 + entry_count, query_count), with zeros as its first entry. It is overwritten.
    """
    if len(neighbours.query_indices) <= MAX_CUMSUM_QUERIES:
        np.cumsum(terms, axis=1, out=terms)
    else:
        for entry_index in range(len(neighbours.row_counts)):
            terms[:, entry_index + 1] += terms[:, entry_index]
    prefix_sums = terms.reshape(len(terms), -1)
    for tie_starts, tie_stops, tied_row_weights in _iterate_tie_ranges(neighbours, ks):
        sums = prefix_sums.take(tie_stops, axis=1)
        tied_queries = np.flatnonzero(tied_row_weights != 1)
        if len(tied_queries):
            fractions = tied_row_weights[tied_queries]
            nearer_sums = prefix_sums.take(tie_starts[tied_queries], axis=1)
            sums[:, tied_queries] = nearer_sums * (1 - fractions) + sums[:, tied_queries] * fractions
        yield sums


def _iterate_tie_ranges(neighbours: NeighbourBatch, ks: Sequence[int]) -> Iterator[tuple[Array, Array, Array]]:
    """Yield `(tie_starts, tie_stops, tied_row_weights)` for each ascending k, each of shape (query_count,).

    The first two are flat indices that delimit the entries at the k-th distance. The last is the membership weight of
    each of their rows.
    """
    query_count = len(neighbours.query_indices)
    distances = np.append(neighbours.distances, np.full(query_count, np.inf))
    counts_before = np.append(np.zeros(query_count, np.intp), np.cumsum(neighbours.row_counts, axis=0))

    def advance_cursors(cursors: Array, values: Array, bounds: Array, expected_step: int) -> Array:
        """Return the flat index of each query's first value, from its cursor on, that is not below its bound.

        Most cursors move by `expected_step` entries. The others finish with a binary search.
        """
        last_indices = np.arange(len(values) - query_count, len(values))
        cursors = cursors + _try_stride(cursors, values, bounds, last_indices, expected_step * query_count, query_count)
        pending = np.flatnonzero(values.take(cursors) < bounds)
        if len(pending):
            pending_cursors = cursors[pending]
            bounds = bounds[pending]
            last_indices = last_indices[pending]
            for stride in query_count << np.arange(len(neighbours.row_counts).bit_length())[::-1]:
                pending_cursors += _try_stride(pending_cursors, values, bounds, last_indices, stride, query_count)
            cursors[pending] = pending_cursors
        return cursors

    kth_indices = tie_starts = tie_stops = np.arange(query_count)
    for previous_k, k in pairwise([1, *ks]):
        step = max(1, k - previous_k)
        voter_counts = np.minimum(k, counts_before[-query_count:])
        kth_indices = advance_cursors(kth_indices, counts_before[query_count:], voter_counts, step)
        kth_distances = distances[kth_indices]
        tie_starts = advance_cursors(tie_starts, distances, kth_distances * (1 - TIE_TOLERANCE), step)
        upper_bounds = kth_distances * (1 + TIE_TOLERANCE) + SMALLEST_SUBNORMAL  # exclusive, even at distance 0
        tie_stops = advance_cursors(np.maximum(tie_stops, kth_indices + query_count), distances, upper_bounds, 1)
        nearer_counts = counts_before[tie_starts]
        yield tie_starts, tie_stops, (k - nearer_counts) / (counts_before[tie_stops] - nearer_counts)


def _try_stride(
    cursors: Array, values: Array, bounds: Array, last_indices: Array, stride: int, query_count: int
) -> Array:
    """Return `stride` for each cursor that it would move past only values below the bound, and 0 for the others."""
    skipped_indices = cursors if stride == query_count else np.minimum(cursors + (stride - query_count), last_indices)
    return (values.take(skipped_indices) < bounds) * stride
