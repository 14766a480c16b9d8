"""Learn a weight for each feature, by neighbourhood components analysis (NCA) with a diagonal matrix.

Each anchor row selects a neighbour by a softmax over negative distances. Gradient descent on the weights minimizes the
expected loss of predicting that neighbour's target.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from knn_cli.errors import DataError
from knn_cli.model.predictor import Model
from knn_cli.model_selection.temporal_splits import make_temporal_holdout
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.search.distances import make_metric
from knn_cli.search.results import NeighbourBatch
from knn_cli.utils.arrays import Array, sample_indices
from knn_cli.utils.parallel import ExecutionContext

ROUND_COUNT = 3  # New weights change the neighbours, so the search is repeated.
STEPS_PER_ROUND = 25
LEARNING_RATE = 0.15
MAX_CANDIDATES = 32  # neighbours in each anchor's softmax
MIN_ANCHORS = 100
MAX_ANCHORS = 2000
MAX_DIFFERENCE_CELLS = 1 << 23
TEMPORAL_ANCHOR_FRACTION = 1 / 3
SHRINKAGE = 2.0  # strength of the prior towards equal weights, in rows


def learn_feature_weights(model: Model, sample_weights: Array, context: ExecutionContext) -> Array:
    """Return weights in [0, 1], shape (feature_count,). `sample_weights` has one value for each row.

    A temporal model's anchors are its latest rows, which select among the earlier ones. Other rows must have groups.
    """
    anchors = model.dataset
    is_temporal = model.schema.is_temporal
    feature_weights = np.ones(len(model.preprocessor.weights))
    if is_temporal:
        try:
            is_earlier, is_later = make_temporal_holdout(anchors, TEMPORAL_ANCHOR_FRACTION)
        except DataError:  # All rows have the same time or group.
            return feature_weights
        model = model.refit_on(anchors.take(is_earlier))
        anchors = anchors.take(is_later)
        sample_weights = sample_weights[is_later]
    dataset = model.dataset
    preprocessor = model.preprocessor
    candidate_count = min(MAX_CANDIDATES, len(model) if is_temporal else model.min_voter_count)
    if candidate_count < 2:
        return feature_weights
    cells_per_anchor = len(model.schema.feature_index_by_dimension) * candidate_count
    anchor_count = int(np.clip(MAX_DIFFERENCE_CELLS // cells_per_anchor, MIN_ANCHORS, MAX_ANCHORS))
    anchor_indices = sample_indices(len(anchors), anchor_count)
    anchors = anchors.take(anchor_indices)
    excluded_indices = None if is_temporal else anchor_indices
    exponent = 1 if model.settings.norm_order < 2 else 2
    euclidean_settings = replace(model.settings, metric="euclidean", scale=model.settings.effective_scale)
    metric = make_metric(preprocessor, euclidean_settings)
    points = metric.build_points(dataset)
    anchor_points = metric.build_points(anchors) if is_temporal else points.take(anchor_indices)
    is_used = preprocessor.sum_by_feature(metric.used_mask) > 0
    if is_used.sum() < 2:
        return feature_weights
    anchor_weights = sample_weights[anchor_indices] / sample_weights[anchor_indices].sum()
    optimizer = None
    for _ in range(ROUND_COUNT):
        candidate_indices, row_counts, targets = _find_candidates(
            model.with_weights(feature_weights), anchors, excluded_indices, candidate_count, context
        )
        differences = metric.compute_differences(points.take(candidate_indices), anchor_points)
        differences = np.minimum(np.abs(differences), 1e15) ** exponent
        differences = preprocessor.sum_by_feature(differences, metric.used_mask)
        differences = differences.compress(is_used, axis=-1).astype(np.float32)
        if optimizer is None:
            optimizer = _NcaOptimizer(differences, row_counts, SHRINKAGE / len(anchor_indices))
        outcomes, loss_derivative = model.task.get_neighbour_loss(targets, anchors.target)
        optimizer.run_round(differences, row_counts, outcomes, loss_derivative, anchor_weights)
        feature_weights[is_used] = np.exp((optimizer.log_factors - optimizer.log_factors.max()) / exponent)
    return feature_weights * is_used


def _find_candidates(
    model: Model, anchors: Dataset, excluded_indices: Array | None, candidate_count: int, context: ExecutionContext
) -> tuple[Array, Array, Array]:
    """Return `(row_indices, row_counts, targets)` of the nearest entries outside the excluded rows' groups.

    Each has shape (candidate_count, anchor_count). A row count of 0 marks padding.
    """
    shape = (candidate_count, len(anchors))
    row_indices = np.zeros(shape, np.intp)
    row_counts = np.zeros(shape, np.float32)
    targets = np.zeros(shape, model.dataset.target.dtype)

    def store_batch(batch: NeighbourBatch) -> None:
        destination = np.s_[: len(batch.row_indices), batch.query_indices]
        row_indices[destination] = batch.row_indices[:candidate_count]
        row_counts[destination] = batch.row_counts[:candidate_count]
        targets[destination] = batch.payloads[:candidate_count]

    model.search(anchors, candidate_count, store_batch, context, excluded_indices)
    return row_indices, row_counts, targets


class _NcaOptimizer:
    """Adam on the logarithms of the factors that multiply each feature's difference.

    `differences` is float32, shape (candidate_count, anchor_count, feature_count).
    """

    def __init__(self, differences: Array, row_counts: Array, shrinkage: float) -> None:
        feature_count = differences.shape[2]
        distances = differences.sum(axis=2)
        # The first candidate need not be the nearest, since an angular metric may have found it.
        min_distances = np.where(row_counts > 0, distances, np.inf).min(axis=0)
        mean_excess = float(np.mean((distances - min_distances)[row_counts > 0])) or 1.0
        # Initially, a typical candidate has about a tenth of the probability of the nearest.
        self.log_factors = np.full(feature_count, np.log(2.5 / max(mean_excess, 1e-20)))
        self._shrinkage = shrinkage
        self._first_moment = np.zeros(feature_count)
        self._second_moment = np.zeros(feature_count)
        self._step_count = 0

    def run_round(
        self,
        differences: Array,
        row_counts: Array,
        outcomes: Array,
        loss_derivative: Callable[[Array], Array],
        anchor_weights: Array,
    ) -> None:
        """Update `log_factors` for one set of candidates. `loss_derivative` takes each anchor's expected outcome."""
        outcomes = outcomes.astype(np.float32)
        flat_differences = differences.reshape(-1, differences.shape[2])
        padding_distances = np.where(row_counts > 0, 0, np.inf).astype(np.float32)
        for _ in range(STEPS_PER_ROUND):
            factors = np.exp(self.log_factors)
            distances = (flat_differences @ factors.astype(np.float32)).reshape(row_counts.shape) + padding_distances
            probabilities = np.exp(np.maximum(distances.min(axis=0) - distances, -60)) * row_counts
            probabilities /= probabilities.sum(axis=0)
            expected_outcomes = (probabilities * outcomes).sum(axis=0)
            derivatives = (anchor_weights * loss_derivative(expected_outcomes)).astype(np.float32)
            logit_gradients = probabilities * (outcomes - expected_outcomes) * derivatives
            gradient = -factors * (logit_gradients.ravel() @ flat_differences)
            self._apply_gradient(gradient + self._shrinkage * (self.log_factors - self.log_factors.mean()))

    def _apply_gradient(self, gradient: Array) -> None:
        self._step_count += 1
        self._first_moment += 0.2 * (gradient - self._first_moment)
        self._second_moment += 0.05 * (gradient**2 - self._second_moment)
        rms_gradient = np.sqrt(self._second_moment / (1 - 0.95**self._step_count))
        denominator = rms_gradient + 0.1 * rms_gradient.mean() + 1e-12
        self.log_factors -= LEARNING_RATE * self._first_moment / (1 - 0.8**self._step_count) / denominator
