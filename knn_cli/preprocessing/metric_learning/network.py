"""One small network, and the gradient of its loss. The method is ModernNCA (Ye, Yin, Zhan and Chao, 2024).

Each anchor row selects a neighbour with probability proportional to exp(-distance). The network learns to make that
neighbour's label predict the anchor's.
"""

from typing import Any, NamedTuple

import numpy as np

from knn_cli.preprocessing.metric_learning.inputs import InputBatch
from knn_cli.utils.arrays import Array

DISTANCE_SMOOTHING = 1e-3  # added to a squared distance, so that its root is differentiable at 0
MIN_PROBABILITY = 1e-3
HUBER_DELTA = 0.7  # in standard deviations of the target; a larger error has no larger gradient


class Network(NamedTuple):
    """Dense inputs reach the outputs through a hidden layer and a skip connection. Sparse inputs are only linear.

    In the methods, `feature_indices` gives each dense input's feature.
    """

    log_gates: Array  # the logarithm of a factor for each feature's dense inputs, shape (feature_count,)
    input_weights: Array  # shape (dense_input_count, hidden_count + output_count)
    bias: Array  # shape (hidden_count,)
    output_weights: Array  # shape (hidden_count, output_count)
    sparse_weights: Array  # shape (sparse_input_count, output_count)

    def get_gated_weights(self, feature_indices: Array) -> Array:
        return self.input_weights * np.exp(self.log_gates)[feature_indices, None]

    def embed_inputs(self, inputs: InputBatch, feature_indices: Array, dropout_mask: Any = 1) -> tuple[Array, Array]:
        """Return the coordinates, shape (row_count, output_count), and the hidden activations after dropout."""
        hidden_count = len(self.bias)
        sums = inputs.dense @ self.get_gated_weights(feature_indices)
        hidden = np.maximum(sums[:, :hidden_count] + self.bias, 0)
        hidden *= dropout_mask
        coordinates = hidden @ self.output_weights + sums[:, hidden_count:]
        if inputs.sparse is not None:
            coordinates = coordinates + inputs.sparse @ self.sparse_weights
        return coordinates, hidden

    def compute_gradient(
        self, inputs: InputBatch, target: Array, anchor_count: int, feature_indices: Array, dropout_mask: Array
    ) -> Network:
        """Return the loss's gradient for each field. The first `anchor_count` rows each select among all the others."""
        coordinates, hidden = self.embed_inputs(inputs, feature_indices, dropout_mask)
        coordinate_gradient = _compute_coordinate_gradient(coordinates, target, anchor_count)
        hidden_gradient = coordinate_gradient @ self.output_weights.T
        hidden_gradient *= dropout_mask
        hidden_gradient *= hidden > 0
        input_gradient = inputs.dense.T @ np.concatenate([hidden_gradient, coordinate_gradient], axis=1)
        input_gradient *= np.exp(self.log_gates)[feature_indices, None]
        gate_terms = np.einsum("ij,ij->i", input_gradient, self.input_weights)
        return Network(
            log_gates=np.bincount(feature_indices, gate_terms, len(self.log_gates)).astype(coordinates.dtype),
            input_weights=input_gradient,
            bias=hidden_gradient.sum(axis=0),
            output_weights=hidden.T @ coordinate_gradient,
            sparse_weights=self.sparse_weights if inputs.sparse is None else inputs.sparse.T @ coordinate_gradient,
        )


def compute_distances(anchors: Array, candidates: Array) -> Array:
    """Return smoothed Euclidean distances of shape (anchor_count, candidate_count)."""
    squares = anchors @ (-2 * candidates.T)
    squares += np.einsum("ij,ij->i", anchors, anchors)[:, None] + DISTANCE_SMOOTHING
    squares += np.einsum("ij,ij->i", candidates, candidates)
    np.maximum(squares, DISTANCE_SMOOTHING / 2, out=squares)
    return np.sqrt(squares, out=squares)


def compute_softmin(distances: Array) -> Array:
    """Return the softmax of `-distances` along each row."""
    logits = distances.min(axis=1, keepdims=True) - distances
    np.maximum(logits, -30, out=logits)  # Smaller probabilities would only slow the arithmetic.
    probabilities = np.exp(logits, out=logits)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities


def _compute_coordinate_gradient(coordinates: Array, target: Array, anchor_count: int) -> Array:
    """Return the gradient of the true class's negative log-probability, or of the expected target's Huber loss."""
    anchors = coordinates[:anchor_count]
    distances = compute_distances(anchors, coordinates)
    np.fill_diagonal(distances, np.inf)
    probabilities = compute_softmin(distances)
    if target.dtype.kind == "f":
        expected = probabilities @ target
        pair_weights = target - expected[:, None]
        loss_derivative = 2 * np.clip(expected - target[:anchor_count], -HUBER_DELTA, HUBER_DELTA)
    else:
        pair_weights = (target[:anchor_count, None] == target).astype(coordinates.dtype)
        expected = np.einsum("ij,ij->i", probabilities, pair_weights)
        pair_weights -= expected[:, None]
        loss_derivative = -1 / (expected + MIN_PROBABILITY)
    pair_weights *= (loss_derivative / anchor_count)[:, None]
    pair_weights *= probabilities
    pair_weights /= distances
    gradient = pair_weights.T @ anchors - pair_weights.sum(axis=0)[:, None] * coordinates
    gradient[:anchor_count] += pair_weights @ coordinates - pair_weights.sum(axis=1)[:, None] * anchors
    return gradient
