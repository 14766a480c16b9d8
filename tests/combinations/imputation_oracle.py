"""Check an imputed cell against the rule of `impute`, which the command and KNNImputer share."""

import math
from dataclasses import replace
from decimal import Decimal
from statistics import fmean

import pytest

from tests.combinations.generation import LEVELS
from tests.combinations.oracle import PrecomputedReference, get_expected_errors, to_reference_cells
from tests.combinations.writers import format_cell, include_if


def apply_imputation_defaults(case):
    """Return the case with the default settings of imputation."""
    scale = {} if case.metric in ("cosine", "pearson") else {"scale": "zscore"}
    return replace(case, settings={"k": 10} | scale | case.settings)


def get_imputation_errors(case):
    return get_expected_errors(case, math.inf) + include_if(case.metric == "learned", "learned")


def _is_varying(case, index):
    """Return True if the column has several values. A missing cell is not a value, except as an empty text."""
    return (
        case.columns[index].feature_type == "text" or len({str(row.cells[index]) for row in case.rows} - {"None"}) > 1
    )


def compute_penalties(case, reference, query):
    """Return, for each feature, half the RMS difference between the query and the training rows on each axis."""
    query_point = reference.encode_row(to_reference_cells(case, query))
    points = [reference.encode_row(to_reference_cells(case, row)) for row in case.rows]
    penalties = []
    for feature_index, (column_index, feature, factor) in enumerate(reference.features):
        column_type = case.columns[column_index].feature_type
        values = [
            point[feature_index]
            for point, row in zip(points, case.rows)
            if row.cells[column_index] is not None or column_type not in ("category", "text")
        ]
        if query.cells[column_index] is None or not values or not _is_varying(case, column_index):
            penalties.append([])
        elif column_type == "text":
            query_length = math.hypot(*query_point[feature_index].values())
            mean_square = fmean(math.hypot(*value.values()) ** 2 for value in values)
            penalties.append([0.5 * factor * math.sqrt(query_length**2 + mean_square)])
        else:
            differences_by_axis = zip(
                *(feature.compute_differences(value, query_point[feature_index]) for value in values)
            )
            penalties.append(
                [
                    0.5 * factor * math.sqrt(fmean(difference**2 for difference in differences))
                    for differences in differences_by_axis
                ]
            )
    return penalties


def compute_overlap_distance(case, reference, row, query, penalties):
    """Measure on the features that both rows have, add the penalty for the query's others, and scale up."""
    row_point = reference.encode_row(to_reference_cells(case, row))
    query_point = reference.encode_row(to_reference_cells(case, query))
    varying_mask = [_is_varying(case, index) for index, _, _ in reference.features]
    shared_mask = [
        is_varying and None not in (row.cells[index], query.cells[index])
        for (index, _, _), is_varying in zip(reference.features, varying_mask)
    ]
    if not any(shared_mask):
        return math.inf
    features = zip(reference.features, row_point, query_point, shared_mask)
    differences = [
        difference * factor
        for (_, feature, factor), row_value, query_value, is_shared in features
        if is_shared
        for difference in feature.compute_differences(row_value, query_value)
    ]
    differences += [
        difference
        for feature_differences, is_shared in zip(penalties, shared_mask)
        if not is_shared
        for difference in feature_differences
    ]
    if reference.p == math.inf:
        return max(differences)
    return (sum(difference**reference.p for difference in differences) * sum(varying_mask) / sum(shared_mask)) ** (
        1 / reference.p
    )


def has_few_repeated_integers(column_cells):
    values = [value for value in column_cells if value is not None]
    return len(set(values)) <= min(20, len(values) / 2) and all(value % 1 == 0 for value in values)


def check_imputed_value(case, reference, query, index, actual):
    column = case.columns[index]
    donors = [row for row in case.rows if row.cells[index] is not None]
    values = [row.cells[index] for row in donors]
    if column.feature_type in ("date", "number") and column.style != "boolean":
        assert min(values) <= actual <= max(values)
    elif column.feature_type not in ("place", "vector"):
        assert actual in (LEVELS if column.feature_type == "ordered" else values)
    is_discrete = column.feature_type == "number" and has_few_repeated_integers(values)
    if is_discrete:
        assert actual in values
    is_minkowski = case.metric not in ("cosine", "pearson") and reference.scale != "none"
    penalties = compute_penalties(case, reference, query) if is_minkowski else []
    distances = (
        [compute_overlap_distance(case, reference, row, query, penalties) for row in donors] if is_minkowski else []
    )
    k = min(case.k, sum(distance < math.inf for distance in distances))
    if not k:
        return
    voting = PrecomputedReference(values, k=k, weights=case.settings.get("weights", "uniform"))
    excluded_indices = {donor_index for donor_index, distance in enumerate(distances) if distance == math.inf}
    if is_discrete:
        discrete_column_count = sum(
            other.feature_type == "number" and has_few_repeated_integers([row.cells[index] for row in case.rows])
            for index, other in enumerate(case.columns)
        )
        probabilities = voting.predict_vote(distances, excluded_indices)[1]
        costs = {
            value: sum(probability * abs(value - vote) for vote, probability in probabilities.items())
            for value in values
        }
        # Another discrete column may constrain this one.
        assert costs[actual] == pytest.approx(min(costs.values())) or discrete_column_count > 1
    elif column.feature_type == "category" or column.style == "boolean":
        probabilities = voting.predict_vote(distances, excluded_indices)[1]
        assert probabilities[actual] == pytest.approx(max(probabilities.values()))
    elif column.feature_type == "number":
        decimals = max(max(0, -Decimal(format_cell(value)).as_tuple().exponent) for value in values)
        assert actual == pytest.approx(
            voting.predict_mean(distances, excluded_indices), abs=0.501 * 10**-decimals + 1e-12 * max(map(abs, values))
        )
