"""Predict a number by the neighbours' weighted mean."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from knn_cli.model import vote
from knn_cli.model.metrics import RegressionScores, Scores
from knn_cli.model.task import Task
from knn_cli.model.vote import Predictions
from knn_cli.schema.columns.vocabulary import Vocabulary
from knn_cli.schema.features.base import Feature
from knn_cli.schema.features.category import CategoryFeature
from knn_cli.schema.schema import Schema
from knn_cli.search.duplicates import Payload
from knn_cli.search.results import NeighbourBatch
from knn_cli.utils.arrays import Array
from knn_cli.utils.formatting import format_number, to_json_number

TARGET_BIN_COUNT = 10


class Regression(Task):
    target_dtype = np.float64

    def create_payload(self, target: Array) -> Payload:
        return Payload(target, is_averaged=True)

    def aggregate_votes(self, neighbours: NeighbourBatch, vote_weights: Array) -> Predictions:
        return Predictions(vote.compute_weighted_mean(neighbours, vote_weights))

    def _sweep_ks(self, neighbours: NeighbourBatch, ks: Sequence[int]) -> Iterator[Predictions]:
        entry_count, query_count = neighbours.row_counts.shape
        vote_weights = vote.compute_unnormalized_weights(neighbours, self.settings.weights)
        nearest_values = neighbours.payloads[(neighbours.row_counts > 0).argmax(axis=0), np.arange(query_count)]
        terms = np.zeros((2, entry_count + 1, query_count))
        terms[0, 1:] = vote_weights
        terms[1, 1:] = vote_weights * (neighbours.payloads - nearest_values)
        for weight_sums, offset_sums in vote.iterate_cumulative_sums(neighbours, ks, terms):
            yield Predictions(nearest_values + offset_sums / weight_sums)

    def compute_disagreement(self, neighbours: NeighbourBatch, vote_weights: Array, y_true: Array) -> Array:
        return np.abs(vote.compute_weighted_mean(neighbours, vote_weights) - y_true)

    def compute_score_and_loss(
        self, predictions: Predictions, y_true: Array, target_range: float
    ) -> tuple[Array | float, Array]:
        return 0.0, ((predictions.values - y_true) / target_range) ** 2

    def get_neighbour_loss(self, neighbour_targets: Array, y_true: Array) -> tuple[Array, Callable[[Array], Array]]:
        errors = neighbour_targets - y_true
        return errors / (np.abs(errors).mean() or 1), lambda expected: 2 * expected

    def is_label_noise(self, y_pred: Array, disagreement: Array, y_true: Array) -> Array:
        return disagreement > 3 * np.median(disagreement)

    def get_condensing_tolerance(self, y_pred: Array, disagreement: Array, y_true: Array) -> tuple[Array, float]:
        return np.ones(len(y_true), bool), disagreement.mean()

    def get_strata(self, target: Array) -> Array:
        return np.zeros(len(target), np.int8)

    def bin_targets(self, target: Array) -> Array:
        edges = np.quantile(target, np.arange(1, TARGET_BIN_COUNT) / TARGET_BIN_COUNT)
        return np.searchsorted(edges, target, "right")

    def recode_targets(self, target: Array, schema: Schema) -> Array:
        return target

    def score_predictions(self, y_true: Array, predictions: Predictions, schema: Schema) -> Scores:
        return RegressionScores(y_true, predictions.values, predictions.intervals)

    def convert_to_other_task(self, target: Array) -> tuple[Feature, Array]:
        values, class_codes, counts = np.unique(target, return_inverse=True, return_counts=True)
        class_names = [repr(value).removesuffix(".0") for value in values.tolist()]
        vocabulary = Vocabulary(dict(zip(class_names, counts.tolist())))
        return CategoryFeature(self.label.name, self.label.column_indices, vocabulary), class_codes

    def format_target(self, value: float) -> str:
        return format_number(value, 6)

    def target_to_json(self, value: float) -> float | None:
        return to_json_number(value)
