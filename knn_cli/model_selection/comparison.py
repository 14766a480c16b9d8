"""Evaluate several combinations of settings on the same rows, and share the work that they have in common."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import groupby
from typing import Any, Self

import numpy as np

from knn_cli.messages import Message, Option, render
from knn_cli.model.densify import densify_for_metric, needs_dense
from knn_cli.model.predictor import Model, Predictor
from knn_cli.model.vote import Predictions
from knn_cli.model_selection.evaluate import Evaluation, EvaluationRequest
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext

type EvaluateModel = Callable[[Predictor, EvaluationRequest], Evaluation]


def deduplicate_warnings(context: ExecutionContext) -> ExecutionContext:
    """Return a context that emits each distinct warning once."""
    emitted_texts: set[str] = set()

    def warn_once(message: Message) -> None:
        text = render(message)
        if text not in emitted_texts:
            emitted_texts.add(text)
            context.warn(message)

    return replace(context, warn=warn_once)


def apply_combinations(
    model: Predictor, combinations: Sequence[dict[str, Any]], context: ExecutionContext
) -> list[Predictor]:
    """Return `model` with each of the setting overrides, or raise DataError if any is invalid for its features."""
    dense_model = None
    variants: list[Predictor] = []
    for overrides in combinations:
        settings = model.settings.with_overrides(overrides, len(model))
        variant = model.with_settings(settings)
        if isinstance(variant, Model) and needs_dense(variant.preprocessor, settings):
            dense_model = dense_model or densify_for_metric(variant)
            variant = dense_model.with_settings(settings)
        variant.check_metric()
        if settings.metric == "learned":
            if not isinstance(variant, Model) or variant.history.is_condensed:
                variant.with_fitted_embedding(context)  # These cannot fit one, so this raises unless one is saved.
            if "scale" in overrides:
                context.warn(
                    t"{Option('scale')} has no effect on the learned metric, which scales each feature itself."
                )
        variants.append(variant)
    return variants


def compare_variants(
    variants: Sequence[Predictor],
    combinations: Sequence[dict[str, Any]],
    request: EvaluationRequest,
    evaluate_model: EvaluateModel,
) -> list[Evaluation]:
    """Return the evaluation of each result of `apply_combinations`. Adjacent weightings share their searches."""
    embeddings: dict[bytes, Any] = {}
    evaluations = []
    pairs = zip(variants, combinations, strict=True)
    with request.context.track_progress("Comparing", len(variants)) as advance:
        for _, group in groupby(pairs, key=lambda pair: replace(pair[0].settings, weights="uniform")):
            group_pairs = list(group)
            cache = _SharedResults([variant.settings.weights for variant, _ in group_pairs], embeddings)
            for variant, overrides in group_pairs:
                evaluation = evaluate_model(_attach_cache(variant, cache), replace(request, overrides=overrides))
                # Without the evaluated model and the predictions, their memory is freed before the next search.
                evaluations.append(replace(evaluation, model=variant, predictions_by_k={}))
                advance(1)
    return evaluations


@dataclass(frozen=True)
class _SharedResults:
    """The results that are common to the weightings of one metric and scale."""

    weightings: list[str]
    embeddings: dict[bytes, Any]  # by digest of the training rows; common to all combinations
    predictions: dict[Hashable, dict[str, list[Predictions]]] = field(default_factory=dict)  # by search and weighting


def _attach_cache(variant: Predictor, cache: _SharedResults) -> Predictor:
    """Return a copy of `variant` that uses `cache`, or else a plain copy, which keeps the index out of `variant`."""
    # Tuning and condensing are repeated with settings and preprocessors of their own, which the cache keys omit.
    if type(variant) is not Model or variant.history.fit_steps:
        return variant.with_settings(variant.settings)
    field_values = {entry.name: getattr(variant, entry.name) for entry in fields(variant)}
    return _CachingModel(**field_values, cache=cache)


@dataclass(frozen=True)
class _CachingModel(Model):
    """A model that votes for every weighting in one search. The models that are refitted from it share its cache."""

    cache: _SharedResults = field(kw_only=True)

    def _compute_training_digest(self) -> bytes:
        dataset = self.dataset
        return _compute_digest(dataset.compute_hashes(), dataset.target, dataset.groups, self.preprocessor.weights)

    def with_fitted_embedding(self, context: ExecutionContext) -> Self:
        if self.settings.metric != "learned" or self.embedding:
            return self
        digest = self._compute_training_digest()
        if digest not in self.cache.embeddings:
            self.cache.embeddings[digest] = super().with_fitted_embedding(context).embedding
        return self.with_embedding(self.cache.embeddings[digest])

    def compute_votes(
        self,
        queries: Dataset,
        ks: Sequence[int],
        context: ExecutionContext,
        excluded_indices: Array | None = None,
        with_probabilities: bool = False,
        nearest_out: Array | None = None,
    ) -> list[Predictions]:
        weighting = self.settings.weights
        if nearest_out is not None or weighting not in self.cache.weightings or len(self.cache.weightings) == 1:
            return super().compute_votes(queries, ks, context, excluded_indices, with_probabilities, nearest_out)
        search_key = (
            self._compute_training_digest(),
            _compute_digest(queries.compute_hashes(), excluded_indices),
            replace(self.settings, weights="uniform"),
            tuple(ks),
            with_probabilities,
        )
        if search_key not in self.cache.predictions:
            weightings = self.cache.weightings
            tasks = [replace(self.task, settings=replace(self.settings, weights=name)) for name in weightings]
            results = self._vote_for_each_task(tasks, queries, ks, context, excluded_indices, with_probabilities)
            self.cache.predictions[search_key] = dict(zip(weightings, results))
        return self.cache.predictions[search_key][weighting]


def _compute_digest(*arrays: Array | None) -> bytes:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(None if array is None else array.shape).encode())
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    return digest.digest()
