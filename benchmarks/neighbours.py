"""Compare the unsupervised operations with their equivalents in pandas and scikit-learn.

python benchmarks/neighbours.py            whole processes from CSV files, and Python calls, at 10k, 100k and 1M rows
python benchmarks/neighbours.py --quick    10k and 100k rows, in about a minute
python benchmarks/neighbours.py tall 1000000    one table

Every row is a query. Where scikit-learn would take too long, it searches for a sample of the rows, and its search
time is extrapolated. Such times are marked with ~.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from common import KNN, compile_bytecode, make_clusters, print_heading, print_row, run_process
from pyarrow import csv
from sklearn import neighbors as sklearn_neighbors
from sklearn.preprocessing import MinMaxScaler

from knn_cli import NearestNeighbors

COLUMN_COUNTS = {"tall": 5, "mixed": 9, "wide": 100}
OPERATIONS = ("nearest", "within", "outliers")
QUICK_PROCESS_OPERATIONS = dict(zip(COLUMN_COUNTS, OPERATIONS))  # --quick times one whole process per table type
K = 10
# It searches for the first `sample_size` rows, and prints the extrapolated seconds for the rest.
SKLEARN_SCRIPT = """
import sys, time
import numpy as np, pandas as pd
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.preprocessing import MinMaxScaler
operation, input_path, output_path = sys.argv[1:4]
radius = float(sys.argv[4])
sample_size = int(sys.argv[5])
X = pd.get_dummies(pd.read_csv(input_path))
is_dummy = (X.dtypes == bool).to_numpy()
X = MinMaxScaler().fit_transform(X.fillna(X.median())) * np.where(is_dummy, 0.5**0.5, 1)
if operation == "outliers" and sample_size == len(X):
    pd.DataFrame({"lof": -LocalOutlierFactor(10, n_jobs=-1).fit(X).negative_outlier_factor_}).to_csv(output_path)
    print(0)
    sys.exit()
model = NearestNeighbors(n_neighbors=11, n_jobs=-1).fit(X)
start = time.perf_counter()
if operation == "within":
    distances, indices = model.radius_neighbors(X[:sample_size], radius, sort_results=True)
    query_indices = np.repeat(np.arange(sample_size), list(map(len, indices)))
    distances = np.concatenate(distances)
    indices = np.concatenate(indices)
else:
    distances, indices = model.kneighbors(X[:sample_size])
    query_indices = np.repeat(np.arange(sample_size), 11)
if operation == "outliers":
    pd.DataFrame({"score": distances.mean(axis=1)}).to_csv(output_path)
else:
    pairs = pd.DataFrame({"query": query_indices, "neighbour": indices.ravel(), "distance": distances.ravel()})
    pairs[pairs["query"] != pairs["neighbour"]].to_csv(output_path, index=False)
print((time.perf_counter() - start) * (len(X) / sample_size - 1))
"""


def make_frame(table_type: str, row_count: int) -> pd.DataFrame:
    matrix, _ = make_clusters(row_count, COLUMN_COUNTS[table_type], seed=9)
    frame = pd.DataFrame(matrix.round(4)).add_prefix("x")
    if table_type == "mixed":
        for name in frame.columns[:3]:
            frame[name] = pd.qcut(frame[name], 5, labels=["none", "low", "some", "high", "full"]).astype(str)
        frame["x3"] = frame["x3"].where(np.arange(row_count) % 37 > 0)
    return frame


def time_knn_call(operation: str, frame: pd.DataFrame, radius: float) -> float:
    start = time.perf_counter()
    estimator = NearestNeighbors(k=K).fit(frame)
    if operation == "within":
        estimator.radius_neighbors(radius=radius)
    elif operation == "nearest":
        estimator.kneighbors()
    else:
        estimator.outlier_scores()
    return time.perf_counter() - start


def time_sklearn_call(operation: str, frame: pd.DataFrame, radius: float, sample_size: int) -> float:
    """Return the seconds to fit and search, with the search extrapolated from `sample_size` rows to all."""
    start = time.perf_counter()
    encoded = pd.get_dummies(frame)
    column_weights = np.where(encoded.dtypes.eq(bool), 0.5**0.5, 1)
    X = MinMaxScaler().fit_transform(encoded.fillna(encoded.median())) * column_weights
    if operation == "outliers" and sample_size == len(X):
        sklearn_neighbors.LocalOutlierFactor(K, n_jobs=-1).fit(X)
        return time.perf_counter() - start
    estimator = sklearn_neighbors.NearestNeighbors(n_neighbors=K + 1, n_jobs=-1).fit(X)
    search_start = time.perf_counter()
    if operation == "within":
        estimator.radius_neighbors(X[:sample_size], radius, sort_results=True)
    else:
        estimator.kneighbors(X[:sample_size])
    search_seconds = time.perf_counter() - search_start
    return search_start - start + search_seconds * len(X) / sample_size


def choose_sample_size(table_type: str, row_count: int, is_quick: bool) -> int:
    """Return the number of queries that scikit-learn searches for."""
    if table_type == "tall":
        return min(row_count, 20_000 if is_quick else 200_000)
    max_pairs = 2e8 if is_quick else 3e9
    if table_type != "wide":
        max_pairs *= 4
    return min(row_count, int(max_pairs / row_count))


def compare_with_sklearn(directory: Path, table_type: str, row_count: int, is_quick: bool) -> None:
    frame = make_frame(table_type, row_count)
    input_path = directory / "table.csv"
    output_path = directory / "output.csv"
    csv.write_csv(pa.Table.from_pandas(frame), input_path)
    # A typical row has about K neighbours within this radius.
    distances, _ = NearestNeighbors(k=K).fit(frame).kneighbors(frame[:10_000])
    radius = float(np.median(distances[:, -1]))
    sample_size = choose_sample_size(table_type, row_count, is_quick)
    estimate_marker = "~" if sample_size < row_count else ""
    arguments = {"nearest": ["neighbours"], "within": ["neighbours", "--within", radius], "outliers": ["outliers"]}

    def format_comparison(knn_seconds: float, sklearn_seconds: float) -> list[object]:
        return [knn_seconds, f"{estimate_marker}{sklearn_seconds:.3g}", sklearn_seconds / knn_seconds]

    for operation in OPERATIONS:
        knn_seconds = time_knn_call(operation, frame, radius)
        call_cells = format_comparison(knn_seconds, time_sklearn_call(operation, frame, radius, sample_size))
        process_cells = ["", "", ""]
        if not is_quick or operation == QUICK_PROCESS_OPERATIONS[table_type]:
            script_arguments = [operation, input_path, output_path, radius, sample_size]
            sklearn_result = run_process([sys.executable, "-c", SKLEARN_SCRIPT, *script_arguments])
            knn_result = run_process([*KNN, *arguments[operation], input_path, "-o", output_path])
            process_cells = format_comparison(knn_result.seconds, sklearn_result.seconds + float(sklearn_result.stdout))
        print_row(f"{table_type} {row_count:,} x {COLUMN_COUNTS[table_type]}", operation, *call_cells, *process_cells)


def main() -> None:
    warnings.simplefilter("ignore")
    compile_bytecode()
    # The timed Python calls exclude imports for both libraries, so load the compiled kernels first.
    for table_type in COLUMN_COUNTS:
        NearestNeighbors().fit(make_frame(table_type, 25_000)).kneighbors()
    is_quick = "--quick" in sys.argv
    arguments = [argument for argument in sys.argv[1:] if argument != "--quick"]
    if len(arguments) > 1:
        row_counts = [int(arguments[1])]
    elif is_quick:
        row_counts = [10_000, 100_000]
    else:
        row_counts = [10_000, 100_000, 1_000_000]
    print_heading("table", "job", "Python, s", "scikit-learn, s", "ratio", "command, s", "script, s", "ratio")
    with tempfile.TemporaryDirectory() as directory:
        for table_type in arguments[:1] or COLUMN_COUNTS:
            for row_count in row_counts:
                compare_with_sklearn(Path(directory), table_type, row_count, is_quick)


if __name__ == "__main__":
    main()
