"""Compute the plot coordinates of a model's rows and decision regions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse.linalg import aslinearoperator

from knn_cli.analysis.inspect import ClassSummary, select_largest_classes, summarize_classes
from knn_cli.model.predictor import Model
from knn_cli.preprocessing.dataset import Dataset, create_numeric_dataset
from knn_cli.schema.features.base import MISSING_CODE, Feature, StorageType
from knn_cli.search.coordinates import fit_coordinates
from knn_cli.search.distances import Metric, Points, make_metric
from knn_cli.search.sparse_coordinates import fit_sparse_coordinates
from knn_cli.search.sparse_distances import PostingLists
from knn_cli.utils.arrays import Array, sample_indices
from knn_cli.utils.linalg import centre_rows, compute_principal_axes
from knn_cli.utils.parallel import ExecutionContext

MAX_PLOTTED_ROWS = 20_000
MIN_CLASS_SAMPLE_SIZE = 100
MAX_PAIRED_FEATURES = 5  # With more features, the rows are projected on their principal axes.
GRID_SIZE = (300, 200)  # decision region cells along x and y


class Panel(NamedTuple):
    features: Sequence[Feature]  # the x and y features; empty for principal axes
    x: Array
    y: Array


@dataclass(frozen=True)
class ScatterData:
    target: Array  # shape (plotted_row_count,)
    panels: list[Panel]
    decision_regions: tuple[Any, Array] | None = None  # a grid's (left, right, bottom, top), and its predictions
    explained_variance_ratios: Array | None = None  # shape (2,); set for principal axes


@dataclass(frozen=True)
class PlotData:
    model: Model
    class_codes: list[int]  # the classes that are drawn distinctly
    content: ScatterData | ClassSummary


def build_plot_data(model: Model, context: ExecutionContext) -> PlotData:
    """Return the class averages if the rows are images, and otherwise a scatter plot of the rows."""
    target = model.dataset.target
    class_codes = select_largest_classes(np.bincount(target)) if model.schema.classes else []
    if model.schema.is_complete_image and class_codes and not model.embedding:
        return PlotData(model, class_codes, summarize_classes(model, target))
    return PlotData(model, class_codes, _build_scatter_data(model, class_codes, context))


def _build_scatter_data(model: Model, class_codes: list[int], context: ExecutionContext) -> ScatterData:
    dataset = _sample_plotted_rows(model, class_codes)
    features = model.schema.features
    # Only a scalar feature can be an axis, and pairs of features would not show a learned embedding.
    are_scalars = all(
        feature.dimension_count == 1 and feature.storage_type is not StorageType.SPARSE for feature in features
    )
    max_feature_count = 2 if model.embedding else MAX_PAIRED_FEATURES
    if not are_scalars or len(features) > max_feature_count:
        coordinates, variance_ratios = project_on_principal_axes(model, dataset)
        return ScatterData(dataset.target, [Panel((), *coordinates.T)], explained_variance_ratios=variance_ratios)

    imputed = replace(dataset, numbers=model.preprocessor.impute_missing(dataset.numbers))
    values_by_name = {
        feature.name: _add_jitter(imputed.get_values(model.schema, feature), feature, feature.column_indices[0] + 1)
        for feature in features
    }
    if len(features) == 1:
        (feature,) = features
        label = model.task.label
        panel = Panel((feature, label), values_by_name[feature.name], _add_jitter(dataset.target, label, 0))
        return ScatterData(dataset.target, [panel])
    panels = [
        Panel((x_feature, y_feature), values_by_name[x_feature.name], values_by_name[y_feature.name])
        for x_feature, y_feature in combinations(features, 2)
    ]
    decision_regions = _compute_decision_regions(model, panels[0], context) if len(panels) == 1 else None
    return ScatterData(dataset.target, panels, decision_regions)


def _sample_plotted_rows(model: Model, class_codes: list[int]) -> Dataset:
    """Return a sample of the rows, since more would only overlap, with at least MIN_CLASS_SAMPLE_SIZE of each class."""
    keep_mask = np.zeros(len(model), bool)
    keep_mask[sample_indices(len(model), MAX_PLOTTED_ROWS)] = True
    for class_code in class_codes:
        row_indices = np.flatnonzero(model.dataset.target == class_code)
        if keep_mask[row_indices].sum() < MIN_CLASS_SAMPLE_SIZE:
            keep_mask[row_indices[sample_indices(len(row_indices), MIN_CLASS_SAMPLE_SIZE)]] = True
    return model.dataset.take(keep_mask)


def _add_jitter(values: Array, feature: Feature, seed: int) -> Array:
    """Return category codes with uniform noise added, and other values unchanged."""
    if not feature.categories:
        return values
    return values + np.random.default_rng(seed).uniform(-0.25, 0.25, len(values))


def _compute_decision_regions(model: Model, panel: Panel, context: ExecutionContext) -> tuple[Any, Array]:
    """Return a grid's (left, right, bottom, top), and its predictions, shape (y_cell_count, x_cell_count)."""
    extent: list[float] = []
    axis_values: list[Array] = []
    for feature, coordinates, cell_count in zip(panel.features, (panel.x, panel.y), GRID_SIZE):
        ticks = feature.get_tick_labels(model.preprocessor.get_extremes(feature))
        limits = [float(coordinates.min()), float(coordinates.max()), *ticks]
        margin = 0.05 * (max(limits) - min(limits) or abs(limits[0]) or 1)
        start = min(limits) - margin
        stop = max(limits) + margin
        extent += [start, stop]
        cell_centres = np.linspace(start, stop, 2 * cell_count + 1)[1::2]
        if feature.categories:
            codes = np.clip(cell_centres.round(), MISSING_CODE, len(feature.categories) - 1)
            axis_values.append(codes.astype(np.int32))
        else:
            axis_values.append(cell_centres)
    grid_values = [grid.ravel() for grid in np.meshgrid(*axis_values)]
    queries = create_numeric_dataset(np.empty((len(grid_values[0]), 0))).with_values(model.schema, grid_values)
    return tuple(extent), model.predict(queries, context).values.reshape(GRID_SIZE[::-1])


def project_on_principal_axes(model: Model, dataset: Dataset) -> tuple[Array, Array]:
    """Return the scaled and weighted rows' coordinates, shape (row_count, 2), and the explained variance ratios."""
    metric = replace(make_metric(model.preprocessor, model.settings), order=2.0)
    points = metric.build_points(dataset)
    centre_points = _centre_sparse_points if points.sparse else _centre_dense_points
    centred, total_squares = centre_points(metric, points)
    dimension_count = centred.shape[1]
    initial_axes = np.random.default_rng(0).normal(size=(dimension_count, min(12, dimension_count)))
    coordinates = centred @ compute_principal_axes(centred, initial_axes, 6)[:, :2]
    return coordinates, (coordinates**2).sum(axis=0) / (total_squares or 1)


def _centre_dense_points(metric: Metric, points: Points) -> tuple[Any, float]:
    """Return the mean-centred coordinates and their sum of squares."""
    transform, coordinates = fit_coordinates(metric, points, ExecutionContext(threads=1), max_one_hot_dimensions=2000)
    if transform.caps is not None:  # There are too many categories to one-hot encode, and their codes are unordered.
        coordinates = coordinates[:, : transform.number_dimension_count]
    padding = ((0, 0), (0, 2))  # A plot needs at least two dimensions.
    centred = np.pad(centre_rows(coordinates) if coordinates.size else coordinates, padding)
    return centred, float((centred**2).sum())


def _centre_sparse_points(metric: Metric, points: Points) -> tuple[Any, float]:
    """Return the mean-centred coordinates, as a linear operator that keeps them sparse, and their sum of squares."""
    coordinates = PostingLists(fit_sparse_coordinates(metric, points)[1]).csr.T.astype(np.float64)
    np.nan_to_num(coordinates.data, copy=False)
    row_count, dimension_count = coordinates.shape
    coordinates.resize((row_count, dimension_count + 2))  # A plot needs at least two dimensions.
    mean = coordinates.sum(axis=0) / row_count
    mean_operator = aslinearoperator(np.ones((row_count, 1))) @ aslinearoperator(mean[None])
    total_squares = float(coordinates.data @ coordinates.data - row_count * mean @ mean)
    return aslinearoperator(coordinates) - mean_operator, max(0.0, total_squares)
