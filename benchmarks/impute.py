"""Compare `knn impute` with scikit-learn's KNNImputer: process time, and the error on masked cells of real datasets.

    python benchmarks/impute.py [--quick] [speed] [accuracy]

The real datasets are in the directory that KNN_TEST_DATA names, or in its subdirectory `real`.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import KNN, compile_bytecode, make_clusters, print_heading, print_row, run_process
from sklearn import impute

from knn_cli import KNNImputer

# The equivalent user script. It imputes only a sample of the rows, and prints the extrapolated seconds for the rest.
SKLEARN_SCRIPT = """
import sys, time, pandas as pd
from sklearn.impute import KNNImputer
from sklearn.preprocessing import StandardScaler
frame = pd.read_csv(sys.argv[1])
categories = frame.select_dtypes(exclude="number").columns
frame[categories] = frame[categories].apply(lambda column: column.astype("category").cat.codes.where(column.notna()))
scaler = StandardScaler()
X = scaler.fit_transform(frame)
imputer = KNNImputer(n_neighbors=10).fit(X)
sample_size = int(sys.argv[3])
start = time.perf_counter()
X[:sample_size] = imputer.transform(X[:sample_size])
print((time.perf_counter() - start) * max(len(X) / sample_size - 1, 0))
pd.DataFrame(scaler.inverse_transform(X), columns=frame.columns).to_csv(sys.argv[2], index=False)
"""
COLUMN_COUNTS = {"tall": (6, 0), "wide": (100, 0), "mixed": (6, 4)}  # (numeric, categorical)
QUICK_WORKLOADS = [("tall", 10_000), ("wide", 10_000), ("mixed", 10_000), ("tall", 100_000), ("mixed", 100_000)]
ALL_WORKLOADS = [*QUICK_WORKLOADS, ("wide", 100_000), ("tall", 1_000_000), ("mixed", 1_000_000)]
READ_OPTIONS_BY_FILE = {
    "wdbc.data": {"header": None, "usecols": range(2, 32)},
    "wine.data": {"header": None, "usecols": range(1, 14)},
    "abalone.data": {"header": None, "usecols": range(1, 9)},
    "winequality-red.csv": {"sep": None, "engine": "python", "usecols": range(11)},
    "ionosphere.data": {"header": None, "usecols": range(2, 34)},
}


def make_incomplete_frame(table_type: str, row_count: int) -> pd.DataFrame:
    """Return clustered rows in which 10% of the cells are missing."""
    rng = np.random.default_rng(1)
    numeric_count, categorical_count = COLUMN_COUNTS[table_type]
    matrix, labels = make_clusters(row_count, numeric_count)
    frame = pd.DataFrame(matrix.round(4)).add_prefix("x")
    for index in range(categorical_count):
        noise = rng.random(row_count) < 0.2
        codes = ((labels >> index) + noise) % (3 + index)
        frame[f"c{index}"] = np.array(list("pqrstu"))[codes]
    return frame.mask(rng.random(frame.shape) < 0.1)


def benchmark_speed(workloads: list[tuple[str, int]], max_pairs: int) -> None:
    """`max_pairs` limits the number of row pairs that scikit-learn compares."""
    compile_bytecode()
    print_heading("table", "rows", "knn, s", "MB", "scikit-learn, s", "rows that it filled", "times as fast")
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory, "data.csv")
        output_path = Path(directory, "out.csv")
        command = [*KNN, "impute", input_path, "-o", output_path]
        for index, (table_type, row_count) in enumerate(workloads):
            make_incomplete_frame(table_type, row_count).to_csv(input_path, index=False)
            if index == 0:
                run_process(command)  # The first run may compile kernels.
            knn_result = run_process(command)
            sample_size = min(row_count, max_pairs // row_count)
            sklearn_result = run_process([sys.executable, "-c", SKLEARN_SCRIPT, input_path, output_path, sample_size])
            sklearn_seconds = sklearn_result.seconds + float(sklearn_result.stdout)
            print_row(
                table_type,
                f"{row_count:,}",
                knn_result.seconds,
                round(knn_result.megabytes),
                f"{sklearn_seconds:,.1f}",
                sample_size,
                sklearn_seconds / knn_result.seconds,
            )


def benchmark_accuracy(directory: Path) -> None:
    """Print the RMSE of the imputed cells, in standard deviations of their columns."""
    print_heading("table", "hidden", "knn", "scikit-learn, scaled", "the column's mean")
    for file_name, read_options in READ_OPTIONS_BY_FILE.items():
        X = pd.read_csv(directory / file_name, **read_options).to_numpy(float)
        for missing_fraction in (0.1, 0.4):
            is_masked = np.random.default_rng(0).random(X.shape) < missing_fraction
            X_masked = np.where(is_masked, np.nan, X)
            means = np.nanmean(X_masked, axis=0)
            deviations = np.nanstd(X_masked, axis=0)
            sklearn_imputed = impute.KNNImputer().fit_transform((X_masked - means) / deviations) * deviations + means
            errors = []
            for imputed in (KNNImputer().fit_transform(X_masked), sklearn_imputed, means):
                residuals = (imputed - X) / X.std(axis=0)
                errors.append(float(np.sqrt(np.mean(residuals[is_masked] ** 2))))
            print_row(file_name, f"{missing_fraction:.0%}", *errors)


def main() -> None:
    sections = {"speed", "accuracy"} & set(sys.argv) or {"speed", "accuracy"}
    if "speed" in sections:
        if "--quick" in sys.argv:
            benchmark_speed(QUICK_WORKLOADS, max_pairs=20_000_000)
        else:
            benchmark_speed(ALL_WORKLOADS, max_pairs=200_000_000)
    data_directory = os.environ.get("KNN_TEST_DATA")
    if "accuracy" in sections and data_directory:
        subdirectory = Path(data_directory, "real")
        benchmark_accuracy(subdirectory if subdirectory.is_dir() else Path(data_directory))


if __name__ == "__main__":
    main()
