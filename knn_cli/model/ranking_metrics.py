"""Metrics of how well one class's probability ranks its rows above the others."""

from typing import NamedTuple

import numpy as np

from knn_cli.utils.arrays import Array, find_run_starts

PROBABILITY_DECIMALS = 9  # Probabilities that agree to this many decimals are tied.


class PrecisionRecallCurve(NamedTuple):
    """The precision and recall of predicting a class whenever its probability is at least each threshold."""

    thresholds: Array  # the distinct probabilities, ascending
    precision: Array
    recall: Array

    @classmethod
    def from_probabilities(cls, probabilities: Array, is_positive: Array) -> PrecisionRecallCurve:
        thresholds, true_positives, predicted_positives = count_positives_by_threshold(probabilities, is_positive)
        return cls(thresholds, true_positives / predicted_positives, true_positives / true_positives[0])

    @property
    def average_precision(self) -> float:
        return float(-np.diff(self.recall, append=0) @ self.precision)


def compute_roc_auc(probabilities: Array, is_positive: Array) -> float:
    """Return the probability that a positive row ranks above a negative one. A tie counts half."""
    probabilities = probabilities.round(PROBABILITY_DECIMALS)
    negatives = np.sort(probabilities[~is_positive])
    positives = np.sort(probabilities[is_positive])
    doubled_ranks = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(doubled_ranks.sum() / 2 / len(negatives) / len(positives))


def count_positives_by_threshold(probabilities: Array, is_positive: Array) -> tuple[Array, Array, Array]:
    """Return the distinct probabilities, ascending, and the true and the predicted positives at or above each."""
    probabilities = probabilities.round(PROBABILITY_DECIMALS)
    sorted_probabilities = np.sort(probabilities)
    positives = np.sort(probabilities[is_positive])
    starts = find_run_starts(sorted_probabilities)
    thresholds = sorted_probabilities[starts]
    return thresholds, len(positives) - np.searchsorted(positives, thresholds), len(probabilities) - starts
