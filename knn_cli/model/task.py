"""The interface for everything that differs between classification and regression."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from knn_cli.errors import DataError, format_list
from knn_cli.messages import quote
from knn_cli.model import vote
from knn_cli.model.metrics import Scores
from knn_cli.model.vote import Predictions
from knn_cli.schema.features.base import Feature
from knn_cli.schema.features.category import CategoryFeature
from knn_cli.schema.schema import Schema
from knn_cli.search.duplicates import Payload
from knn_cli.search.results import NeighbourBatch
from knn_cli.settings import Settings
from knn_cli.utils.arrays import Array

# Cumulative sums are faster than separate votes from this many values of k, with up to this many classes.
MIN_SWEEP_K_COUNT = 4
MAX_SWEEP_CLASS_COUNT = 32


@dataclass(frozen=True)
class Task(ABC):
    """Turn neighbours into predictions, and score and format them. A target is a label as it is stored."""

    label: Feature
    settings: Settings
    class_sizes: Array | None = None  # training rows per class, if the vote is balanced
    target_dtype: ClassVar[type]  # of targets and predictions

    @property
    def classes(self) -> tuple[str, ...]:
        return self.label.categories

    @cached_property
    def threshold(self) -> tuple[int, float] | None:
        """The code of the class that has a threshold, and the probability from which it wins."""
        if self.settings.threshold is None:
            return None
        assert isinstance(self.label, CategoryFeature)
        name, probability = self.settings.threshold
        class_code = self.label.vocabulary.find_code(name)
        if class_code is None:
            classes = format_list(map(quote, self.classes), 20)
            raise DataError(f"The threshold is for {quote(name)}, which is no class. The classes are {classes}.")
        return class_code, probability

    def compute_vote_weights(self, neighbours: NeighbourBatch, k: int) -> Array:
        """Return weights of shape (entry_count, query_count), which sum to 1 for each query."""
        vote_weights = vote.compute_vote_weights(neighbours, k, self.settings.weights)
        if self.class_sizes is None:
            return vote_weights
        return vote.balance_vote_weights(neighbours, vote_weights, self.class_sizes)

    def predict(self, neighbours: NeighbourBatch, k: int) -> Predictions:
        return self.aggregate_votes(neighbours, self.compute_vote_weights(neighbours, k))

    def predict_for_each_k(self, neighbours: NeighbourBatch, ks: Sequence[int]) -> Iterator[Predictions]:
        # Cumulative sums cost one term per class and entry; separate votes cost about three per voter.
        max_k = max(ks)
        max_class_count = min(MAX_SWEEP_CLASS_COUNT, 3 * sum(ks) / max_k)
        if len(ks) >= MIN_SWEEP_K_COUNT and len(self.classes) <= max_class_count and list(ks) == sorted(ks):
            return self._sweep_ks(neighbours, ks)
        return (self.predict(neighbours if k == max_k else neighbours.trim_entries(k), k) for k in ks)

    @abstractmethod
    def create_payload(self, target: Array) -> Payload:
        """Return the per-row values that the search must return for the vote."""

    @abstractmethod
    def aggregate_votes(self, neighbours: NeighbourBatch, vote_weights: Array) -> Predictions: ...

    @abstractmethod
    def _sweep_ks(self, neighbours: NeighbourBatch, ks: Sequence[int]) -> Iterator[Predictions]:
        """Yield the predictions for ascending values of k, each at a cost that does not grow with k."""

    @abstractmethod
    def compute_disagreement(self, neighbours: NeighbourBatch, vote_weights: Array, y_true: Array) -> Array:
        """Return for each query the fraction of the vote against the true class, or the absolute error."""

    @abstractmethod
    def compute_score_and_loss(
        self, predictions: Predictions, y_true: Array, target_range: float
    ) -> tuple[Array | float, Array]:
        """Return each prediction's score and smooth loss, for tuning."""

    @abstractmethod
    def get_neighbour_loss(self, neighbour_targets: Array, y_true: Array) -> tuple[Array, Callable[[Array], Array]]:
        """Return the outcome of predicting each neighbour's target, and the loss derivative by the expected outcome."""

    @abstractmethod
    def is_label_noise(self, y_pred: Array, disagreement: Array, y_true: Array) -> Array:
        """Return True for each row whose label conflicts with its neighbours'."""

    @abstractmethod
    def get_condensing_tolerance(self, y_pred: Array, disagreement: Array, y_true: Array) -> tuple[Array, float]:
        """Return a mask of the rows that condensing must still predict well, and how much `disagreement` may grow."""

    @abstractmethod
    def get_strata(self, target: Array) -> Array:
        """Return each row's stratum code, for stratified sampling."""

    @abstractmethod
    def bin_targets(self, target: Array) -> Array:
        """Return a code for each row, shared by rows with similar targets."""

    @abstractmethod
    def recode_targets(self, target: Array, schema: Schema) -> Array:
        """Return `target` in the encoding of `schema`, whose label may have more classes."""

    @abstractmethod
    def score_predictions(self, y_true: Array, predictions: Predictions, schema: Schema) -> Scores:
        """Return the scores against `y_true`, which is in the encoding of `schema`."""

    @abstractmethod
    def convert_to_other_task(self, target: Array) -> tuple[Feature, Array]:
        """Return the label and the targets converted from classes to numbers, or the reverse."""

    @abstractmethod
    def format_target(self, value: float) -> str: ...

    @abstractmethod
    def target_to_json(self, value: float) -> str | float | None: ...
