"""Build the terminal report of a prediction: the vote, the voters and the features that decide it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from rich.console import RenderableType

from knn_cli.analysis.explain import Explainer
from knn_cli.analysis.voters import find_voters
from knn_cli.cli.report.formatting import (
    describe_threshold,
    get_column_title,
    get_label_heading,
    make_label_formatter,
)
from knn_cli.cli.report.row_names import format_row_names, get_origin_heading
from knn_cli.cli.report.rows import MAX_CELL_LENGTH, DisplayRow, build_feature_table, format_distance
from knn_cli.cli.report.terminal import render_image_row
from knn_cli.errors import format_count, format_list
from knn_cli.messages import shorten
from knn_cli.model.predictor import Predictor
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.schema.features.base import Feature
from knn_cli.utils.arrays import Array
from knn_cli.utils.formatting import format_percent
from knn_cli.utils.parallel import ExecutionContext
from knn_cli.utils.segments import rank_within_runs

MAX_DISPLAYED_VOTERS = 15
MAX_DRAWN_VOTERS = 5
MAX_UNFILTERED_FEATURES = 5  # A model with at most this many features also shows those outside the explanation.
MAX_LISTED_CLASSES = 6


class _Voter(NamedTuple):
    """One entry of `Voters`, as Python scalars."""

    target: float
    distance: float
    weight: float
    row_count: int


class VoteReporter:
    def __init__(self, model: Predictor, context: ExecutionContext) -> None:
        self._model = model
        self._context = context
        self._explainer = Explainer(model)
        self._label_heading = get_label_heading(model)
        self._format_label = make_label_formatter(model)

    def format_prediction(self, target: float) -> str:
        """Return a complete class name, or a number at the label's precision."""
        task = self._model.task
        return task.format_target(target) if task.classes else self._format_label(target)

    def iterate_reports(self, queries: Dataset, predicted_targets: Array) -> Iterator[list[RenderableType]]:
        """Yield the lines and tables of each query, for `print_lines`."""
        model = self._model
        voters = find_voters(model, queries, self._context)
        columns = (voters.targets, voters.distances, voters.weights, voters.row_counts)
        all_voters = list(map(_Voter, *(column.tolist() for column in columns)))
        dataset = model.take_rows(voters.row_indices[rank_within_runs(voters.query_indices) < MAX_DISPLAYED_VOTERS])
        row_names = format_row_names(dataset)
        headings = (get_origin_heading(dataset), self._label_heading)
        default_features = _select_default_features(model, queries.omitted_features)
        explanations = self._rank_features(queries, predicted_targets)

        displayed_count = 0
        for query_index, (start, stop) in enumerate(pairwise(voters.compute_offsets().tolist())):
            query_voters = all_voters[start:stop]
            rows = [DisplayRow(("query", ""), queries, query_index, ("", ""), "bold")]
            for voter in query_voters[:MAX_DISPLAYED_VOTERS]:
                rows.append(self._make_voter_row(voter, row_names[displayed_count], dataset, displayed_count))
                displayed_count += 1
            yield list(self._iterate_lines(query_voters, headings, rows, explanations[query_index], default_features))

    def _rank_features(self, queries: Dataset, predicted_targets: Array) -> list[list[tuple[Feature, float]]]:
        """Return each query's features with their shares. An image is drawn instead, so it has none."""
        schema = self._model.schema
        if schema.image_shape:
            return [[]] * len(queries)
        ranking = self._explainer.rank_features(queries, predicted_targets, self._context)
        return [
            [(schema.features[index], share) for index, share in zip(feature_indices, shares) if index >= 0]
            for feature_indices, shares in zip(ranking.feature_indices.tolist(), ranking.shares.tolist())
        ]

    def _make_voter_row(self, voter: _Voter, row_name: str, dataset: Dataset, row_index: int) -> DisplayRow:
        origin_text = f"{row_name} and {voter.row_count - 1:,} more" if voter.row_count > 1 else row_name
        label = self._format_label(voter.target)
        trailing_cells = (format_distance(voter.distance), format_percent(voter.weight))
        return DisplayRow((origin_text, label), dataset, row_index, trailing_cells)

    def _iterate_lines(
        self,
        voters: list[_Voter],
        headings: Sequence[str],
        rows: list[DisplayRow],
        explanation: list[tuple[Feature, float]],
        default_features: dict[str, Feature],
    ) -> Iterator[RenderableType]:
        """Yield one query's report. `rows` has the query, and then its displayed voters."""
        model = self._model
        if model.task.classes:
            yield self._describe_vote(voters)
        features = {feature.name: feature for feature, _ in explanation} | default_features
        table_rows = rows if features else rows[1:]
        grid, _ = build_feature_table(model, list(features.values()), headings, ("distance", "weight"), table_rows)
        yield grid
        if omitted_voters := voters[MAX_DISPLAYED_VOTERS:]:
            count_text = format_count(sum(voter.row_count for voter in omitted_voters), "more row")
            distance_text = format_distance(omitted_voters[-1].distance)
            weight_text = format_percent(sum(voter.weight for voter in omitted_voters))
            yield f"and {count_text}, up to {distance_text} away, with {weight_text} of the vote"
        if model.schema.image_shape:
            yield ""
            yield _render_images(model, rows[: 1 + MAX_DRAWN_VOTERS], model.schema.image_shape)
        elif explanation and len(model.schema.features) > 1:
            feature_texts = (
                f"{shorten(get_column_title(model, feature), MAX_CELL_LENGTH)} ({share:.0%})"
                for feature, share in explanation
            )
            yield f"Decided by: {', '.join(feature_texts)}"

    def _describe_vote(self, voters: list[_Voter]) -> str:
        probabilities: dict[float, float] = {}
        for voter in voters:
            probabilities[voter.target] = probabilities.get(voter.target, 0) + voter.weight
        probability_texts = [
            f"{self._format_label(class_code)} {format_percent(probability)}"
            for class_code, probability in sorted(probabilities.items(), key=lambda item: -item[1])
        ]
        threshold_text = describe_threshold(self._model.settings, prefix="; ")
        return f"Vote: {format_list(probability_texts, MAX_LISTED_CLASSES)}{threshold_text}"


def _select_default_features(model: Predictor, omitted_features: frozenset[str]) -> dict[str, Feature]:
    """Return, by name, the features that are shown outside an explanation too. A text identifies its row."""
    if model.schema.image_shape:
        return {}
    features = [feature for feature in model.schema.features if feature.name not in omitted_features]
    if len(features) > MAX_UNFILTERED_FEATURES:
        return {feature.name: feature for feature in features if feature.accepts_any_cell}
    return {feature.name: feature for feature in features}


def _render_images(model: Predictor, rows: list[DisplayRow], image_shape: tuple[int, ...]) -> RenderableType:
    """Return the images of `rows` side by side, each below its name and label."""
    max_intensity = model.preprocessor.statistics.extremes.max() or 1
    pixels = np.nan_to_num([row.dataset.numbers[row.row_index] for row in rows]) / max_intensity
    images = pixels.reshape(len(rows), *image_shape[:2], -1).mean(axis=3)
    return render_image_row([row.leading_cells for row in rows], images)
