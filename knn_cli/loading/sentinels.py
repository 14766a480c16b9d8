"""Sentinels are values that stand for a missing one: a date in year 1 or 9999, or an isolated location 0,0."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from knn_cli.preprocessing.dataset import Dataset
from knn_cli.schema.columns.cells import TableCells
from knn_cli.schema.features.base import Feature
from knn_cli.schema.features.date import DateFeature
from knn_cli.schema.features.location import EARTH_RADIUS_KM, LocationFeature
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array

ORIGIN = np.array([EARTH_RADIUS_KM, 0, 0])  # latitude 0 and longitude 0, as a location is stored
SAMPLE_SIZE = 32
MIN_DISTANCE_KM = 100
MIN_SPACING_RATIO = 4  # Among uniformly random locations, a gap of this many median spacings is very rare.

type LocationSamples = Mapping[str, Array]  # by feature name; shape (at most SAMPLE_SIZE, 3)


def sample_locations(schema: Schema, dataset: Dataset) -> LocationSamples:
    """Return each location feature's distinct points nearest to 0,0. The samples of partitions merge exactly."""
    features = (feature for feature in schema.features if isinstance(feature, LocationFeature))
    return {feature.name: _select_nearest(dataset.get_values(schema, feature)) for feature in features}


def mark_isolated_origins(schema: Schema, partition_samples: Sequence[LocationSamples]) -> tuple[Schema, bool]:
    """Set `origin_is_missing` where 0,0 is far from all other locations.

    Returns the schema, and True if a training row is at such an origin, so that the rows must be encoded again.
    """
    features = list(schema.features)
    has_sentinels = False
    for index, feature in enumerate(features):
        if isinstance(feature, LocationFeature):
            points = _select_nearest(np.concatenate([samples[feature.name] for samples in partition_samples]))
            is_origin = (points == ORIGIN).all(axis=1)
            if _is_origin_isolated(points[~is_origin]):
                features[index] = replace(feature, origin_is_missing=True)
                has_sentinels |= bool(is_origin.any())
    return replace(schema, features=tuple(features)), has_sentinels


def find_fillable_cells(feature: Feature, cells: TableCells) -> list[Array]:
    """Return a row mask for each of the feature's columns: the cells that `impute` may write if it is missing.

    A sentinel is fillable only if --missing names it. Of several columns, only the missing cells are fillable.
    """
    if isinstance(feature, DateFeature):
        return [~feature.find_unnamed_sentinels(cells)]
    if len(feature.column_indices) == 1:
        return [np.ones(len(cells.table), bool)]
    masks = [cells[column_index].missing_mask for column_index in feature.column_indices]
    if isinstance(feature, LocationFeature):
        is_named_sentinel = feature.find_named_sentinels(cells)
        return [mask | is_named_sentinel for mask in masks]
    return masks


def _select_nearest(points: Array) -> Array:
    """Return up to SAMPLE_SIZE distinct points, nearest to ORIGIN first, which is by descending x."""
    points = points[~np.isnan(points).any(axis=1)]
    distinct_x = np.unique(points[:, 0], sorted=True)[-SAMPLE_SIZE:]
    candidates = points[points[:, 0] >= distinct_x.min(initial=np.inf)]
    return np.unique(candidates, axis=0)[::-1][:SAMPLE_SIZE]


def _is_origin_isolated(points: Array) -> bool:
    """Return True if ORIGIN is far from `points`, relative to their median nearest-neighbour distance."""
    if len(points) < 2:
        return False
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    np.fill_diagonal(distances, np.inf)
    spacing = float(np.median(distances.min(axis=1)))
    return bool(np.linalg.norm(points[0] - ORIGIN) > max(MIN_DISTANCE_KM, MIN_SPACING_RATIO * spacing))
