"""A direct implementation of the imputation rule, one row at a time."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from knn_cli.schema.features.base import Feature, StorageType


class DenseFeature(NamedTuple):
    feature: Feature
    values: np.ndarray  # shape (row_count, dimension_count)
    is_present: np.ndarray  # shape (row_count,)
    scale_factor: float


def densify_features(training_set):
    schema = training_set.schema
    scale = training_set.settings.effective_scale
    factors = training_set.preprocessor.compute_scale_factors(scale)
    transforms = iter(training_set.preprocessor.transforms)
    dense_features = []
    for feature_index, feature in enumerate(schema.features):
        values = training_set.dataset.get_values(schema, feature)
        if feature.storage_type is StorageType.SPARSE:
            is_present = ~values.get_missing_mask()
            values = next(transforms).to_matrix(values, scale).toarray()
        else:
            values = values.reshape(len(values), -1).astype(float)
            is_present = values[:, 0] >= 0 if feature.storage_type is StorageType.CODES else ~np.isnan(values[:, 0])
        scale_factor = factors[schema.feature_index_by_dimension == feature_index][0]
        dense_features.append(DenseFeature(feature, values, is_present, scale_factor))
    return dense_features


def iterate_expected_values(training_set, row_count):
    """Yield `(row_index, feature, value)` for each missing dense cell of the first `row_count` rows."""
    settings = training_set.settings
    dense_features = densify_features(training_set)
    measured_features = [dense_feature for dense_feature in dense_features if dense_feature.scale_factor > 0]
    for row_index in range(row_count):
        distances, shared_counts = compute_distances(measured_features, row_index, settings.norm_order)
        for feature, values, is_present, _ in dense_features:
            if is_present[row_index] or feature.storage_type is StorageType.SPARSE:
                continue
            is_donor = is_present & (shared_counts > 0)
            if is_donor.any():
                value = compute_vote(values[is_donor], distances[is_donor], settings.k, settings.weights, feature)
            else:  # The whole column ties.
                value = compute_vote(values[is_present], np.zeros(is_present.sum()), 1, settings.weights, feature)
            yield row_index, feature, value


def compute_distances(measured_features, row_index, norm_order):
    """Return the distance from one row to every row, and the number of features that they share."""
    scaled_differences = []
    shared_counts = 0
    for feature, values, is_present, scale_factor in measured_features:
        if feature.storage_type is StorageType.CODES:
            differences = values != values[row_index]
        else:
            differences = np.abs(values - values[row_index])
        penalty = compute_penalty(feature, values, is_present, row_index) if is_present[row_index] else 0
        is_shared = is_present & is_present[row_index]
        scaled_differences.append(np.where(is_shared[:, None], differences, penalty) * scale_factor)
        shared_counts = shared_counts + is_shared
    norms = np.linalg.norm(np.hstack(scaled_differences), norm_order, axis=1)
    rescaling = (len(measured_features) / np.maximum(shared_counts, 1)) ** (1 / norm_order)
    return norms * rescaling, shared_counts


def compute_penalty(feature, values, is_present, row_index):
    """Return half the RMS difference between one row and the column, for each axis."""
    if feature.storage_type is StorageType.CODES:
        return 0.5 * math.sqrt(np.mean(values[is_present] != values[row_index]))
    if feature.storage_type is StorageType.SPARSE:
        squared_norms = (values**2).sum(axis=1)
        mean_square = squared_norms[row_index] + squared_norms[is_present].mean()
        return 0.5 * math.sqrt(mean_square / values.shape[1])
    median_filled = np.where(np.isnan(values), np.nanmedian(values, axis=0), values)
    return 0.5 * np.sqrt(np.mean((median_filled - values[row_index]) ** 2, axis=0))


def compute_vote(values, distances, k, weighting, feature):
    """Return the median, mean or mode of the k nearest donors' values."""
    k = min(k, len(values))
    kth_distance = sorted(distances)[k - 1]
    is_nearer = distances < kth_distance * (1 - 1e-9)
    is_tied = (distances <= kth_distance * (1 + 1e-9)) & ~is_nearer
    weights = is_nearer + is_tied * (k - is_nearer.sum()) / is_tied.sum()
    if weighting == "distance":
        weights = weights * (distances == 0) if (distances == 0).any() else weights / distances
    if feature.name == "count":  # the test table's only discrete column
        return compute_weighted_median(values[:, 0], weights)
    if feature.storage_type is StorageType.CODES:
        return compute_weighted_mode(values[:, 0], weights, distances)
    return np.average(values, axis=0, weights=weights)


def compute_weighted_median(values, weights):
    """Return the median. Of two medians, the one with more weight wins."""
    candidates = np.unique(values[weights > 0])
    costs = np.array([np.average(np.abs(values - candidate), weights=weights) for candidate in candidates])
    medians = candidates[costs <= costs.min() + 1e-9]
    return max(medians, key=lambda median: round(weights[values == median].sum() / weights.sum(), 9))


def compute_weighted_mode(codes, weights, distances):
    """Return the mode. Of tied codes, the one with the nearest donor wins, and then the lowest."""
    total_weights = defaultdict(float)
    min_distances = defaultdict(lambda: math.inf)
    is_voter = weights > 0
    for code, weight, distance in zip(codes[is_voter], weights[is_voter], distances[is_voter]):
        total_weights[code] += weight
        min_distances[code] = min(min_distances[code], distance)
    max_weight = max(total_weights.values())
    tied_codes = [code for code, weight in total_weights.items() if weight >= max_weight * (1 - 1e-9)]
    min_distance = min(min_distances[code] for code in tied_codes)
    return min(code for code in tied_codes if min_distances[code] <= min_distance * (1 + 1e-9))
