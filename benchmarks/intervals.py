"""Measure the coverage of 90% prediction intervals: python benchmarks/intervals.py [SPLITS] [MODEL...]"""

import sys
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from accuracy_tables import DatasetSplit, load_splits

from knn_cli import KNNRegressor

DATASETS = """
modeldata/ames *Sale_Price, ggplot2/diamonds *price, modeldata/Sacramento *price, AER/CPS1988 *wage,
modeldata/concrete *compressive_strength, MASS/Boston *medv, modeldata/car_prices *Price, datasets/quakes *depth
"""
TARGET_COVERAGE = 0.9
TRAINING_SIZES = (50, 100, 300, 2000)
MIN_TEST_ROWS = 200
MAX_TEST_ROWS = 1000
FIT_FUNCTIONS = {
    "default": lambda X, y: KNNRegressor().fit(X, y),
    "tuned": lambda X, y: KNNRegressor().tune(X, y),
    "learned": lambda X, y: KNNRegressor(metric="learned").fit(X, y),
}


def merge_split(split: DatasetSplit) -> tuple[pd.DataFrame, np.ndarray]:
    return pd.concat([split.X_train, split.X_test]), np.append(split.y_train, split.y_test)


def measure_intervals(
    fit_model: Callable, X: pd.DataFrame, y: np.ndarray, training_size: int, seed: int
) -> tuple[float, float]:
    """Return the coverage on test rows, and the mean width relative to the central 90% range of `y`."""
    permutation = np.random.default_rng([seed, training_size, len(y)]).permutation(len(y))
    train_indices = permutation[:training_size]
    test_indices = permutation[training_size : training_size + MAX_TEST_ROWS]
    regressor = fit_model(X.iloc[train_indices], y[train_indices])
    lower, upper = regressor.predict_interval(X.iloc[test_indices], TARGET_COVERAGE).T
    baseline_width = np.ptp(np.quantile(y, [(1 - TARGET_COVERAGE) / 2, (1 + TARGET_COVERAGE) / 2]))
    y_true = y[test_indices]
    coverage = np.mean((lower <= y_true) & (y_true <= upper))
    return coverage, np.mean(upper - lower) / baseline_width


def main() -> None:
    warnings.simplefilter("ignore")
    split_count = int(sys.argv[1]) if len(sys.argv) > 1 else 4
    datasets = list(map(merge_split, load_splits(DATASETS)))
    print("| model | rows | fits | coverage | standard error | width |\n|---|---|---|---|---|---|")
    for name in sys.argv[2:] or FIT_FUNCTIONS:
        for training_size in TRAINING_SIZES:
            seed_count = split_count if training_size < 1000 else max(1, split_count // 2)
            measurements = [
                measure_intervals(FIT_FUNCTIONS[name], X, y, training_size, seed)
                for X, y in datasets
                if len(y) >= training_size + MIN_TEST_ROWS
                for seed in range(seed_count)
            ]
            coverages, widths = np.array(measurements).T
            standard_error = coverages.std(ddof=1) / np.sqrt(len(coverages))
            summary = f"{coverages.mean():.1%} | {standard_error:.1%} | {widths.mean():.2f}"
            print(f"| {name} | {training_size:,} | {len(coverages)} | {summary} |", flush=True)


if __name__ == "__main__":
    main()
