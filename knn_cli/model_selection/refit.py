"""Repeat a model's fit steps, tuning and condensing, on other rows."""

from dataclasses import fields, replace
from typing import Any

from knn_cli.model.history import History
from knn_cli.model.predictor import Model
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.preprocessing.shuffling import get_shuffled_indices
from knn_cli.settings import Settings
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.model_selection.grid_search import fit_best_model
lazy from knn_cli.model_selection.prototypes import select_prototypes


def get_unrepeatable_reason(model: Model) -> str | None:
    """Return a clause on why the model's fit steps cannot be repeated, or None if they can."""
    history = model.history
    if history.is_tuned_without_record:
        return "was tuned by an earlier knn, which did not record how"
    if history.tuning and history.tuning.is_grouped and model.dataset.groups is None:
        return "was tuned on groups of rows that it did not keep"
    return None


def repeat_fit_steps(model: Model, dataset: Dataset, overrides: dict[str, Any], context: ExecutionContext) -> Model:
    """Return a model that is fitted on `dataset` alone, by every step that produced `model`.

    `overrides`, and the settings that were changed after the original tuning, take precedence over the new tuning.
    """
    history = model.history
    if not history.fit_steps:
        return model.refit_on(dataset).with_fitted_embedding(context)
    tuning = history.tuning
    is_regression = model.settings.regress
    regression_overrides: dict[str, Any] = {"balance": False, "threshold": None} if is_regression else {}
    refitted = replace(model.refit_on(dataset), history=History())
    if tuning:
        config = replace(
            tuning.config,
            score="accuracy" if is_regression else tuning.config.score,
            fixed_settings=tuning.config.fixed_settings | regression_overrides,
        )
        shuffled_dataset = dataset.take(get_shuffled_indices(dataset, 0, model.schema.is_temporal))
        refitted, _ = fit_best_model(refitted.refit_on(shuffled_dataset), config, context)
    base_settings = refitted.settings

    def rebase_settings(settings: Settings) -> Settings:
        """Return `base_settings` with each value in which `settings` differs from the original tuning's result."""
        settings = replace(settings, regress=base_settings.regress, **regression_overrides)
        changes = {}
        for field in fields(Settings):
            value = getattr(settings, field.name)
            if not tuning or value != getattr(tuning.selected_settings, field.name):
                changes[field.name] = value
        return replace(base_settings, **changes)

    if history.is_condensed:
        condensing_settings = history.condensing.settings if history.condensing else model.settings
        refitted = refitted.with_settings(rebase_settings(condensing_settings)).with_fitted_embedding(context)
        refitted = refitted.select_rows(select_prototypes(refitted, context))
    final_settings = replace(rebase_settings(model.settings), **overrides)
    return refitted.with_settings(final_settings).with_fitted_embedding(context)
