"""Random tables that are numerically difficult to search, and helpers that fit models to them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from knn_cli import KNNClassifier, KNNRegressor
from knn_cli.estimators.parameters import build_query_options
from knn_cli.loading.arrays import read_query_array
from knn_cli.utils.parallel import ExecutionContext


def generate_incomplete_column(rng, size):
    is_missing = (rng.random(size) < 0.2) & (np.arange(size) > 0)
    return np.where(is_missing, np.nan, rng.integers(0, 6, size))


COLUMN_GENERATORS = {
    "smooth": lambda rng, size: rng.normal(size=size),
    "grid": lambda rng, size: rng.integers(0, 4, size) / 10,
    "bits": lambda rng, size: rng.integers(0, 2, size).astype(float),
    "timestamps": lambda rng, size: 1.7e12 + rng.integers(0, 50, size),
    "two far clusters": lambda rng, size: rng.integers(0, 2, size) * 1.37e9 + rng.integers(0, 9, size),
    "outlier": lambda rng, size: np.where(np.arange(size) == 1, 1e9, rng.random(size)),
    "tiny": lambda rng, size: rng.integers(0, 9, size) * 1e-170,
    "huge": lambda rng, size: rng.integers(-4, 5, size) * 1e170,
    "constant": lambda rng, size: np.full(size, 7.0),
    "gaps": generate_incomplete_column,
    "categories": lambda rng, size: pd.Categorical(rng.choice(["red", "green", "blue"], size)),
}


def make_random_table(seed, column_types, row_count, query_count):
    """Return `(X, labels, queries)`. X has duplicates. The queries are a distant row, new rows and two rows of X."""
    rng = np.random.default_rng(seed)
    columns = {
        f"c{column_index}": COLUMN_GENERATORS[column_type](rng, row_count + query_count)
        for column_index, column_type in enumerate(column_types)
    }
    table = pd.DataFrame(columns)
    duplicate_count = row_count // 4
    duplicate_indices = rng.integers(0, row_count // 2, duplicate_count)
    X = table.iloc[np.append(np.arange(row_count - duplicate_count), duplicate_indices)]
    queries = pd.concat([table.iloc[row_count:], X.iloc[:2]], ignore_index=True)
    if column_types[0] == "categories":
        queries["c0"] = ["never seen", *queries["c0"][1:]]
    else:
        queries.loc[0, "c0"] = 3.7 * 10.0 ** rng.integers(3, 30)
    return X, rng.integers(0, 3, row_count), queries


def fit_estimator(X, labels, method=None, is_regression=False, factors=None, **settings):
    """Return a fitted estimator that uses the SearchMethod `method`, with `factors` as its feature weights."""
    estimator_class = KNNRegressor if is_regression else KNNClassifier
    estimator = estimator_class(**settings, feature_weights=factors).fit(X, labels)
    estimator.model_ = replace(estimator.model_, search_method=method)
    return estimator


def predict_leave_one_out(model, **options):
    return model.predict(model.dataset, ExecutionContext(), np.arange(len(model)), **options)


def load_queries(model, table):
    """Return `table` as a Dataset with the model's schema."""
    options = build_query_options(None, None)
    return read_query_array(table, model.schema, model.preprocessor, options, "test", ExecutionContext())
