"""Predict a class by the neighbours' vote."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from knn_cli.errors import DataError
from knn_cli.messages import Option
from knn_cli.model import vote
from knn_cli.model.metrics import ClassificationScores, Scores
from knn_cli.model.task import Task
from knn_cli.model.vote import Predictions
from knn_cli.schema.features.base import Feature
from knn_cli.schema.features.category import CategoryFeature
from knn_cli.schema.features.number import NumberFeature
from knn_cli.schema.schema import Schema
from knn_cli.search.duplicates import Payload
from knn_cli.search.results import TIE_TOLERANCE, NeighbourBatch
from knn_cli.utils.arrays import Array

MAX_PROBABILITY_CELLS = 1 << 21  # queries times classes in one batch


class Classification(Task):
    target_dtype = np.int32

    def create_payload(self, target: Array) -> Payload:
        max_batch_size = max(1, min(4096, MAX_PROBABILITY_CELLS // len(self.classes)))
        return Payload(target, max_batch_size=max_batch_size)

    def aggregate_votes(self, neighbours: NeighbourBatch, vote_weights: Array) -> Predictions:
        probabilities = vote.compute_probabilities(neighbours, vote_weights, len(self.classes))
        select_winners = partial(vote.select_winners, neighbours, vote_weights)
        return Predictions(self._select_classes(probabilities, select_winners), probabilities)

    def _select_classes(self, probabilities: Array, select_winners: Callable[[Array], Array]) -> Array:
        """Return class codes. A class with a threshold wins by that alone; `select_winners` decides among the rest."""
        if self.threshold is None:
            return select_winners(probabilities)
        class_code, min_probability = self.threshold
        other_probabilities = probabilities * (np.arange(len(self.classes)) != class_code)
        meets_threshold = probabilities[:, class_code] >= min_probability * (1 - TIE_TOLERANCE)
        return np.where(meets_threshold, class_code, select_winners(other_probabilities))

    def _sweep_ks(self, neighbours: NeighbourBatch, ks: Sequence[int]) -> Iterator[Predictions]:
        entry_count, query_count = neighbours.row_counts.shape
        class_count = len(self.classes)
        query_indices = np.arange(query_count)
        entry_numbers = np.arange(1, entry_count + 1)[:, None]
        terms = np.zeros((class_count, entry_count + 1, query_count))
        vote_weights = vote.compute_unnormalized_weights(neighbours, self.settings.weights)
        terms[neighbours.payloads, entry_numbers, query_indices] = vote_weights

        is_voter = neighbours.row_counts > 0
        flat_indices = neighbours.payloads.astype(np.intp) * query_count + query_indices
        min_distances = np.full(class_count * query_count, np.inf)
        np.minimum.at(min_distances, flat_indices[is_voter], neighbours.distances[is_voter])
        class_codes = np.arange(class_count, dtype=np.int16)[:, None]

        def select_winners(probabilities: Array) -> Array:
            """Return class codes. Most queries have one leading class, so only the others need tie-breaking."""
            is_leader = vote.is_leading(probabilities.T)
            winners = (is_leader * class_codes).max(axis=0).astype(np.intp)
            if np.count_nonzero(is_leader) > query_count:
                tied = np.flatnonzero(is_leader.sum(axis=0, dtype=np.int16) > 1)
                distances = min_distances.reshape(class_count, query_count)[:, tied]
                winners[tied] = vote.break_ties(probabilities.T[:, tied], distances, class_codes, class_count)
            return winners

        for class_totals in vote.iterate_cumulative_sums(neighbours, ks, terms):
            if self.class_sizes is not None:
                class_totals /= np.maximum(self.class_sizes, 1)[:, None]
            class_totals /= class_totals.sum(axis=0)
            yield Predictions(self._select_classes(class_totals.T, select_winners), class_totals.T)

    def compute_disagreement(self, neighbours: NeighbourBatch, vote_weights: Array, y_true: Array) -> Array:
        return (vote_weights * (neighbours.payloads != y_true)).sum(axis=0).round(9)

    def compute_score_and_loss(
        self, predictions: Predictions, y_true: Array, target_range: float
    ) -> tuple[Array | float, Array]:
        """Return correctness and the Brier loss. This overwrites `predictions.probabilities`."""
        residuals = predictions.probabilities
        assert residuals is not None
        residuals[np.arange(len(y_true)), y_true] -= 1
        return predictions.values == y_true, np.einsum("qc,qc->q", residuals, residuals)

    def get_neighbour_loss(self, neighbour_targets: Array, y_true: Array) -> tuple[Array, Callable[[Array], Array]]:
        """The loss is the negative log-probability of the true class."""
        return neighbour_targets == y_true, lambda expected: -1 / (expected + 0.1)

    def is_label_noise(self, y_pred: Array, disagreement: Array, y_true: Array) -> Array:
        return y_pred != y_true

    def get_condensing_tolerance(self, y_pred: Array, disagreement: Array, y_true: Array) -> tuple[Array, float]:
        return y_pred == y_true, 0.1

    def get_strata(self, target: Array) -> Array:
        return target

    def bin_targets(self, target: Array) -> Array:
        return target

    def recode_targets(self, target: Array, schema: Schema) -> Array:
        assert isinstance(schema.label, CategoryFeature)
        code_map = np.array(schema.label.vocabulary.get_codes(self.classes), np.int32)
        return code_map[target.astype(np.intp, copy=False)]

    def score_predictions(self, y_true: Array, predictions: Predictions, schema: Schema) -> Scores:
        class_codes = self.recode_targets(np.arange(len(self.classes)), schema)
        # With two classes, this product selects the column of code 1.
        positive_probabilities = None if predictions.probabilities is None else predictions.probabilities @ class_codes
        y_pred = self.recode_targets(predictions.values, schema)
        return ClassificationScores(schema.classes, y_true.astype(np.int32, copy=False), y_pred, positive_probabilities)

    def convert_to_other_task(self, target: Array) -> tuple[Feature, Array]:
        try:
            class_values = np.array(self.classes, float)
        except ValueError:
            raise DataError(t"The model's labels are not numbers, so {Option('regress')} cannot apply.") from None
        return NumberFeature(self.label.name, self.label.column_indices), class_values[target]

    def format_target(self, value: float) -> str:
        return self.classes[int(value)]

    def target_to_json(self, value: float) -> str:
        return self.classes[int(value)]
