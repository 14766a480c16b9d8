"""Describe the combinations of a comparison, for both its table and its plot."""

from collections.abc import Sequence

from knn_cli.cli.report.formatting import describe_threshold
from knn_cli.model.metrics import ClassificationScores, Scores
from knn_cli.model_selection.evaluate import Evaluation
from knn_cli.settings import COMPARED_SETTINGS, Settings

NOT_APPLICABLE = "-"


def get_setting_values(settings: Settings) -> dict[str, str]:
    """Return the text of each of COMPARED_SETTINGS. The learned metric has no scale."""
    scale = NOT_APPLICABLE if settings.metric == "learned" else settings.effective_scale
    return {"metric": settings.metric, "scale": scale, "weights": settings.weights}


def find_varying_settings(evaluations: Sequence[Evaluation]) -> list[str]:
    """Return the names of the settings that differ between the evaluations, or else that of the metric."""
    rows = [get_setting_values(evaluation.model.settings) for evaluation in evaluations]
    names = [name for name in COMPARED_SETTINGS if len({row[name] for row in rows} - {NOT_APPLICABLE}) > 1]
    return names or ["metric"]


def describe_combination(settings: Settings, setting_names: Sequence[str]) -> str:
    """Return the named settings as in "manhattan, no scaling, uniform weights"."""
    values = get_setting_values(settings)
    scale = "no" if values["scale"] == "none" else values["scale"]
    phrases = {"metric": values["metric"], "scale": f"{scale} scaling", "weights": f"{values['weights']} weights"}
    return ", ".join(phrases[name] for name in setting_names if values[name] != NOT_APPLICABLE)


def describe_common_settings(evaluations: Sequence[Evaluation]) -> str:
    """Return the settings that all evaluations share, which may be ""."""
    all_settings = [evaluation.model.settings for evaluation in evaluations]
    settings = min(all_settings, key=lambda candidate: candidate.metric == "learned")
    varying_names = find_varying_settings(evaluations)
    k_values = {k for evaluation in evaluations for k in evaluation.scores_by_k}
    orders = {candidate.p for candidate in all_settings if candidate.metric == "minkowski"}
    phrases = [
        f"k = {min(k_values)}" if len(k_values) == 1 else "",
        describe_combination(settings, [name for name in COMPARED_SETTINGS if name not in varying_names]),
        *(f"p = {order:g} for minkowski" for order in orders),
        "balanced classes" if settings.balance else "",
        describe_threshold(settings, prefix=""),
        "tuned feature weights" if (evaluations[0].model.preprocessor.weights != 1).any() else "",
    ]
    return ", ".join(filter(None, phrases))


def get_error(scores: Scores) -> float:
    """Return the error rate or the RMSE. Unlike an error count, it is comparable between different test rows."""
    return scores.error_count / scores.row_count if isinstance(scores, ClassificationScores) else scores.rmse


def find_best_result(evaluations: Sequence[Evaluation]) -> tuple[Evaluation, int]:
    """Return the first evaluation and k with the lowest error."""
    results = [(evaluation, k) for evaluation in evaluations for k in evaluation.scores_by_k]
    return min(results, key=lambda result: get_error(result[0].scores_by_k[result[1]]))
