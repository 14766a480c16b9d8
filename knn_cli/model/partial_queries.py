"""Select how a learned model predicts a partial query, which lacks some features.

The embedding imputes an absent feature, which may outweigh the features that the query has. So each set of absent
features gets the plain vote on the others, unless validation without that set shows that the embedding does better.
"""

from dataclasses import fields, replace
from functools import cached_property

import numpy as np

from knn_cli.model.predictor import Model
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.preprocessing.metric_learning.canonical import canonicalize_features
from knn_cli.preprocessing.shuffling import get_shuffled_indices
from knn_cli.settings import Settings
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext

PLAIN_KS = (Settings().k, 8, 20)  # The first is the baseline.
MAX_VOTER_COUNT = 10_000
MAX_VALIDATION_ROW_COUNT = 500
MIN_STANDARD_ERRORS = 2  # An alternative must beat the current choice by this margin.
RARE_FRACTION = 0.05


class PartialQuerySelector:
    def __init__(self, model: Model) -> None:
        # A subclass would send each validation search to a cluster.
        self._model = Model(**{field.name: getattr(model, field.name) for field in fields(Model)})

    def find_partial_rows(self, is_missing: Array) -> Array:
        """Return True for each row that lacks at least half of the features, and more than most training rows do."""
        missing_counts = is_missing.sum(axis=1)
        is_partial = (2 * missing_counts >= is_missing.shape[1]) & ~is_missing.all(axis=1)
        if is_partial.any():
            is_partial &= missing_counts > self._max_ordinary_missing_count
        return is_partial

    def select_plain_settings(self, omitted_features: frozenset[str], context: ExecutionContext) -> Settings | None:
        """Return the plain vote's settings for queries without `omitted_features`, or None to use the embedding."""
        sample = self._sampled_model
        context = context.without_progress()
        candidates = self._get_plain_candidates()
        ks = [settings.k for settings in candidates]
        if ks[-1] > sample.min_voter_count:
            return candidates[0]
        row_indices = np.arange(min(len(sample), MAX_VALIDATION_ROW_COUNT))
        queries = sample.dataset.take(row_indices).with_missing_features(sample.schema, omitted_features)
        plain_model = sample.with_settings(candidates[0]).with_zero_weights(omitted_features)
        scores = self._compute_scores(plain_model, queries, row_indices, ks, context)

        embedding_scores = np.empty(len(row_indices))
        for model, indices in self._member_models:
            k = min(model.settings.k, model.min_voter_count)
            (embedding_scores[indices],) = self._compute_scores(model, queries.take(indices), indices, [k], context)
        scores.append(embedding_scores)

        best_index = 0
        for index in range(1, len(scores)):
            gains = scores[index] - scores[best_index]
            if gains.mean() > MIN_STANDARD_ERRORS * gains.std() / np.sqrt(len(gains)):
                best_index = index
        return [*candidates, None][best_index]

    def _get_plain_candidates(self) -> list[Settings]:
        """Return settings in ascending k.

        Exponential weights are replaced, since they need the embedding's unit and make k only an upper bound.
        """
        settings = replace(self._model.settings, metric="euclidean")
        if settings.weights != "exponential":
            return [settings]
        ks = {min(k, settings.k) for k in PLAIN_KS}
        return [replace(settings, weights="uniform", k=k) for k in sorted(ks)]

    def _compute_scores(
        self, model: Model, queries: Dataset, row_indices: Array, ks: list[int], context: ExecutionContext
    ) -> list[Array]:
        """Return for each k the leave-one-out score minus loss of each query, as tuning defines them."""
        target = self._model.dataset.target
        row_weights = np.ones(len(queries))
        if model.settings.balance or model.settings.threshold:
            row_weights /= np.bincount(target)[queries.target]
        scores = []
        for predictions in model.compute_votes(queries, ks, context, row_indices, with_probabilities=True):
            score, loss = model.task.compute_score_and_loss(predictions, queries.target, np.ptp(target) or 1)
            scores.append(row_weights * (score - loss))
        return scores

    @cached_property
    def _max_ordinary_missing_count(self) -> float:
        missing_counts = self._model.preprocessor.find_missing_features(self._model.dataset).sum(axis=1)
        return float(np.quantile(missing_counts, 1 - RARE_FRACTION))

    @cached_property
    def _sampled_model(self) -> Model:
        """The model on shuffled rows, of which the first are the validation rows."""
        _, canonical_dataset = canonicalize_features(self._model.preprocessor, self._model.dataset)
        return self._model.select_rows(get_shuffled_indices(canonical_dataset, 0)[:MAX_VOTER_COUNT])

    @cached_property
    def _member_models(self) -> list[tuple[Model, Array]]:
        validation_indices = np.arange(min(len(self._sampled_model), MAX_VALIDATION_ROW_COUNT))
        return self._sampled_model.split_by_holdout_member(validation_indices)
