"""The estimators match the reference for every type of frame, and share their models with the commands."""

from dataclasses import replace

import numpy as np
import polars
import pyarrow as pa
import pytest

from knn_cli import KNNImputer, NearestNeighbors
from knn_cli.errors import KnnError
from tests.combinations.imputation_oracle import apply_imputation_defaults, check_imputed_value, get_imputation_errors
from tests.combinations.oracle import (
    Oracle,
    approximate,
    assert_labels_equal,
    create_estimator,
    get_expected_errors,
    to_python_input,
)
from tests.combinations.runner import assert_error_matches, parse_json_lines, skip_unless, write_training_arguments
from tests.combinations.writers import include_if, write_rows


@pytest.fixture
def case(case):
    """Drop the metrics for which Python would densify the wide sparse table, which is slow."""
    is_densified = case.family == "sparse" and get_expected_errors(case)
    return case.without_settings("metric", "p") if is_densified else case


def convert_input(rng, case, rows):
    """Return the rows as an array, a sparse matrix or a random type of frame."""
    table = to_python_input(case, rows)
    if isinstance(table, pa.Table):
        return rng.choice([pa.table, pa.Table.to_pandas, polars.from_arrow])(table)
    return table


def fit_or_skip(rng, case, expected_errors, estimator_class=None):
    """Return the fitted estimator. If `fit` must fail, check its error and skip the rest of the test."""
    X = convert_input(rng, case, case.rows)
    y = [row.label for row in case.rows]
    if not expected_errors:
        return create_estimator(case, estimator_class).fit(X, y)
    with pytest.raises(KnnError) as error_info:
        create_estimator(case, estimator_class).fit(X, y)
    assert_error_matches(str(error_info.value), expected_errors)
    assert "--" not in str(error_info.value)
    pytest.skip("fit failed as expected")


def check_predictions(rng, case, oracle, model):
    queries = convert_input(rng, case, case.queries)
    if case.regress:
        probabilities = [None] * len(case.queries)
    else:
        probabilities = [dict(zip(model.classes_, row)) for row in model.predict_proba(queries)]
    for query, label, query_probabilities in zip(case.queries, model.predict(queries), probabilities, strict=True):
        oracle.check_prediction(query, label, query_probabilities)


def test_model_fitted_in_python(rng, case, run):
    model = fit_or_skip(rng, case.shuffle_rows(rng), get_expected_errors(case))
    oracle = Oracle(case)
    check_predictions(rng, case, oracle, model)
    model.save("m.npz")
    check_predictions(rng, case, oracle, type(model).load("m.npz"))
    file_formats = include_if(case.family == "images", "npy")
    queries = write_rows(rng, case, case.queries, "queries", with_label=False, file_formats=file_formats)
    oracle.check_records(parse_json_lines(run("predict", queries, "-m", "m.npz", "--json")))


def test_model_trained_by_the_command(rng, case, run):
    data = write_training_arguments(rng, case, use_groups=True)
    if run("train", *data, "-o", "m.npz", expected_errors=get_expected_errors(case)):
        check_predictions(rng, case, Oracle(case), type(create_estimator(case)).load("m.npz"))


def test_nearest_neighbors(rng, case):
    case = case.without_settings("weights", "balance", "threshold")
    errors = get_expected_errors(case.with_settings(k=1)) + include_if(case.metric == "learned", "learned")
    model = fit_or_skip(rng, case, errors, NearestNeighbors)
    model.save("m.npz")
    model = rng.choice([model, NearestNeighbors.load("m.npz")])
    oracle = Oracle(case)
    queries = convert_input(rng, case, case.queries)
    all_distances = np.array([oracle.compute_distances(query) for query in case.queries])
    distances, indices = model.kneighbors(queries)
    assert distances == approximate(np.sort(all_distances)[:, : case.settings.get("k", 10)])
    assert distances == approximate(np.take_along_axis(all_distances, indices, 1))
    radius = rng.choice(all_distances.ravel()) * 1.00001
    for row_indices, query_distances in zip(model.radius_neighbors(queries, radius)[1], all_distances, strict=True):
        assert sorted(row_indices) == np.flatnonzero(query_distances <= radius).tolist()


def test_imputer(rng, case):
    skip_unless(case.family == "table")
    case = replace(case.without_settings("balance", "threshold"), regress=False)
    model = fit_or_skip(rng, case, get_imputation_errors(apply_imputation_defaults(case)), KNNImputer)
    case = apply_imputation_defaults(case)
    model.save("m.npz")
    frame = convert_input(rng, case, case.queries)
    imputed = rng.choice([model, KNNImputer.load("m.npz")]).transform(frame)
    assert type(imputed) is type(frame)
    reference = Oracle(case).reference
    for query, row in zip(case.queries, pa.table(imputed).to_pylist(), strict=True):
        for index, (column, cell) in enumerate(zip(case.columns, query.cells)):
            actual = tuple(map(row.get, column.header_names)) if column.feature_type == "place" else row[column.name]
            if cell is not None or column.feature_type == "text":
                assert actual == cell
            else:
                assert actual is not None
                check_imputed_value(case, reference, query, index, actual)


def test_tuning_matches_the_command(rng, case, run):
    case = replace(case, has_groups=False).without_settings("k", "weights")
    distinct_count = len({str(row.cells) for row in case.rows})
    skip_unless(distinct_count >= 13 and not get_expected_errors(case) and case.family != "images")
    run("tune", *write_training_arguments(rng, case), "--quick", "-o", "m.npz")
    rows = case.shuffle_rows(rng).rows
    model = create_estimator(case).tune(convert_input(rng, case, rows), [row.label for row in rows], quick=True)
    queries = convert_input(rng, case, case.queries)
    for actual, expected in zip(model.predict(queries), type(model).load("m.npz").predict(queries), strict=True):
        assert_labels_equal(case, actual, expected)
