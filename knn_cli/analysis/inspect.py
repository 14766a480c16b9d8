"""Summarize a model's columns and classes, and find the rows that may be mislabelled."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from knn_cli.model.attribution import compute_importances
from knn_cli.model.predictor import Model
from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.dataset import Dataset, create_numeric_dataset
from knn_cli.schema.features.base import MISSING_CODE
from knn_cli.search.distances import make_metric
from knn_cli.search.results import TIE_TOLERANCE
from knn_cli.utils.arrays import Array, argsort_descending, find_run_starts, iterate_slices
from knn_cli.utils.parallel import ExecutionContext

MAX_SUSPECT_ROWS = 1000
MAX_DISPLAYED_CLASSES = 30
TIEBREAK_EXTRA_NEIGHBOURS = 7


@dataclass(frozen=True)
class ClassSummary:
    counts: Array  # shape (class_count,)
    averages: Dataset  # one row per class: the mean of each number and the mode of each category
    centroids: Dataset  # `averages` with each sparse feature's most central value, so that distances are defined
    correlation_ratios: Array  # shape (feature_count,): the fraction of the variance that is between classes


@dataclass(frozen=True)
class Inspection:
    model: Model
    class_summary: ClassSummary
    missing_counts: Array  # shape (feature_count,)
    typical_indices: Array  # shape (class_count,): the row nearest to each class's centroid
    suspect_indices: Array  # at most MAX_SUSPECT_ROWS rows, by descending disagreement
    suspect_count: int
    predictions: Array  # shape (row_count,): leave-one-out
    disagreement: Array  # shape (row_count,): the vote fraction against the label, or the size of the error
    importances: Array | None  # shape (feature_count,); None without a learned embedding


def inspect_model(model: Model, context: ExecutionContext) -> Inspection:
    """Return the model's class statistics and suspect labels. Numeric targets are binned into classes."""
    class_codes = model.task.bin_targets(model.dataset.target)
    class_summary = summarize_classes(model, class_codes)
    missing_counts = count_missing_cells(model)
    predictions, disagreement = _compute_leave_one_out_disagreement(model, context)
    suspect_indices = np.flatnonzero(model.task.is_label_noise(predictions, disagreement[0], model.dataset.target))
    order = np.lexsort(-disagreement[::-1, suspect_indices])
    return Inspection(
        model=model,
        class_summary=class_summary,
        missing_counts=missing_counts,
        typical_indices=_find_typical_rows(model, class_codes, class_summary),
        suspect_indices=suspect_indices[order][:MAX_SUSPECT_ROWS],
        suspect_count=len(suspect_indices),
        predictions=predictions,
        disagreement=disagreement[0],
        importances=compute_importances(model) if model.embedding else None,
    )


def _compute_leave_one_out_disagreement(model: Model, context: ExecutionContext) -> tuple[Array, Array]:
    """Return each row's prediction, and its disagreement at k and at a larger k, shape (2, row_count).

    With a small k, many rows have a unanimous vote against their label. The larger k ranks those.
    """
    dataset = model.dataset
    predictions = dataset.target.copy()
    disagreement = np.zeros((2, len(dataset)))
    if voter_count := model.min_voter_count:
        ks = [min(k, voter_count) for k in (model.settings.k, model.settings.k + TIEBREAK_EXTRA_NEIGHBOURS)]
        for view, row_indices in model.split_by_holdout_member(np.arange(len(dataset))):
            queries = dataset if len(row_indices) == len(dataset) else dataset.take(row_indices)
            view_predictions, view_disagreement = view.compute_disagreement(queries, ks, context, row_indices)
            predictions[row_indices] = view_predictions
            disagreement[:, row_indices] = view_disagreement
    return predictions, disagreement


def count_missing_cells(training_set: TrainingSet) -> Array:
    """Return the number of missing cells of each feature, shape (feature_count,)."""
    dataset = training_set.dataset
    number_counts = np.isnan(dataset.numbers).sum(axis=0)
    category_counts = (dataset.categories == MISSING_CODE).sum(axis=0)
    sparse_counts = [values.get_missing_mask().sum() for values in dataset.sparse]
    totals = training_set.preprocessor.sum_by_feature(np.concatenate([number_counts, category_counts, sparse_counts]))
    return totals / [feature.dimension_count for feature in training_set.schema.features]


def select_largest_classes(class_counts: Array) -> list[int]:
    """Return the sorted codes of the MAX_DISPLAYED_CLASSES largest classes, without empty ones."""
    return sorted(code for code in argsort_descending(class_counts, MAX_DISPLAYED_CLASSES) if class_counts[code])


def summarize_classes(model: Model, class_codes: Array) -> ClassSummary:
    """Return per-class statistics of the training rows. `class_codes` has shape (row_count,)."""
    dataset = model.dataset
    class_counts = np.bincount(class_codes, minlength=len(model.schema.classes))
    class_count = len(class_counts)
    dimension_ratios = []

    means = np.empty((class_count, dataset.numbers.shape[1]))
    for column_slice in iterate_slices(means.shape[1], 16):
        columns = dataset.numbers[:, column_slice].T.astype(np.float64, order="C")
        for column_index, column in enumerate(columns, column_slice.start):
            means[:, column_index], ratio = _summarize_numbers(column, class_codes, class_count)
            dimension_ratios.append(ratio)

    modes = np.empty((class_count, dataset.categories.shape[1]), np.int32)
    for column_index, column in enumerate(dataset.categories.T):
        modes[:, column_index], ratio = _summarize_categories(column, class_codes, class_counts)
        dimension_ratios.append(ratio)

    sparse_averages = []
    sparse_centroids = []
    for feature, values, transform in zip(model.schema.sparse_features, dataset.sparse, model.preprocessor.transforms):
        distances, ratio = _summarize_sparse(transform.to_matrix(values, "minmax"), class_codes, class_counts)
        sparse_averages.append(feature.summarize_groups(values, class_codes, class_count))
        sparse_centroids.append(values[_argmin_by_class(distances, class_codes, class_count)])
        dimension_ratios.append(ratio)

    dense_averages = replace(create_numeric_dataset(means), categories=modes)
    return ClassSummary(
        counts=class_counts,
        averages=replace(dense_averages, sparse=tuple(sparse_averages)),
        centroids=replace(dense_averages, sparse=tuple(sparse_centroids)),
        correlation_ratios=_average_by_feature(model, dimension_ratios),
    )


def _average_by_feature(model: Model, dimension_ratios: list[float]) -> Array:
    """Return the variance-weighted mean of the ratios of each feature's dimensions, shape (feature_count,)."""
    preprocessor = model.preprocessor
    variances = np.ones(len(dimension_ratios))
    for dimension_slice in model.schema.shared_scale_slices:
        deviations = preprocessor.statistics.deviation[dimension_slice]
        variances[dimension_slice] = (deviations / deviations.max()) ** 2 if deviations.any() else 1
    return preprocessor.sum_by_feature(variances * dimension_ratios) / preprocessor.sum_by_feature(variances)


def _summarize_sparse(matrix: Any, class_codes: Array, class_counts: Array) -> tuple[Array, float]:
    """Return each CSR row's squared distance from its class mean, and the correlation ratio."""
    row_count = len(class_codes)
    if not matrix.nnz:
        return np.zeros(row_count), 0.0
    row_weights = 1 / class_counts[class_codes]
    averaging_matrix = csr_array((row_weights, (class_codes, np.arange(row_count))), (len(class_counts), row_count))
    means = averaging_matrix @ matrix
    squared_norms = matrix.power(2).sum(axis=1)
    means.sort_indices()
    entry_means = means[np.repeat(class_codes, np.diff(matrix.indptr)), matrix.indices]
    dot_products = csr_array((matrix.data * entry_means, matrix.indices, matrix.indptr), matrix.shape).sum(axis=1)
    squared_distances = np.maximum(squared_norms - 2 * dot_products + means.power(2).sum(axis=1)[class_codes], 0)
    total_squares = squared_norms.sum() - np.square(matrix.sum(axis=0)).sum() / row_count
    has_variance = total_squares > 1e-9 * squared_norms.sum()
    ratio = max(0.0, 1 - squared_distances.sum() / total_squares) if has_variance else 0.0
    return squared_distances.round(12), ratio


def _summarize_numbers(values: Array, class_codes: Array, class_count: int) -> tuple[Array, float]:
    """Return each class's mean, which is NaN if the class has no value, and the correlation ratio."""
    is_missing = np.isnan(values)
    if is_missing.any():
        values = values[~is_missing]
        class_codes = class_codes[~is_missing]
    if not len(values):
        return np.full(class_count, np.nan), 0.0
    class_counts = np.bincount(class_codes, minlength=class_count)
    minimum = values.min()
    value_range = np.ptp(values) or 1.0
    values = (values - minimum) / value_range
    means = np.bincount(class_codes, values, class_count) / np.maximum(class_counts, 1)
    between_squares = class_counts @ (means - values.mean()) ** 2
    total_squares = values.var() * len(values)
    ratio = float(between_squares / total_squares) if total_squares else 0.0
    return np.where(class_counts > 0, minimum + means * value_range, np.nan), ratio


def _summarize_categories(codes: Array, class_codes: Array, class_counts: Array) -> tuple[Array, float]:
    """Return each class's mode, and Goodman and Kruskal's tau, which is the correlation ratio for Gini impurity."""
    code_count = int(codes.max()) + 2  # Codes are shifted by 1, so that MISSING_CODE is a value too.
    pair_keys, pair_counts = np.unique(class_codes.astype(np.int64) * code_count + codes + 1, return_counts=True)
    pair_classes, pair_codes = np.divmod(pair_keys, code_count)
    order = np.lexsort((-pair_counts, pair_classes))
    mode_pairs = order[find_run_starts(pair_classes[order])]
    modes = np.full(len(class_counts), MISSING_CODE)
    modes[pair_classes[mode_pairs]] = pair_codes[mode_pairs] - 1
    overall_purity = float(((np.bincount(pair_codes, pair_counts) / len(codes)) ** 2).sum())
    class_purity = float((pair_counts / class_counts[pair_classes]) @ pair_counts) / len(codes)
    tau = (class_purity - overall_purity) / (1 - overall_purity) if overall_purity < 1 else 0.0
    return modes, tau


def _find_typical_rows(model: Model, class_codes: Array, class_summary: ClassSummary) -> Array:
    """Return the index of the row nearest to each class's centroid."""
    metric = make_metric(model.preprocessor, model.settings)
    centroids = metric.build_points(class_summary.centroids)
    points = metric.build_points(model.dataset)
    distance_chunks = [
        metric.compute_distances(centroids, class_codes[None, row_slice], points.take(row_slice))[0]
        for row_slice in iterate_slices(len(class_codes), 1 << 16)
    ]
    return _argmin_by_class(np.concatenate(distance_chunks), class_codes, len(class_summary.counts))


def _argmin_by_class(distances: Array, class_codes: Array, class_count: int) -> Array:
    """Return the index of each class's first row whose distance ties with the class's minimum."""
    min_distances = np.full(class_count, np.inf)
    np.minimum.at(min_distances, class_codes, distances)
    tied_indices = np.flatnonzero(distances <= min_distances[class_codes] * (1 + TIE_TOLERANCE))[::-1]
    row_indices = np.zeros(class_count, np.intp)
    row_indices[class_codes[tied_indices]] = tied_indices  # The last assignment wins, and it is the first row.
    return row_indices
