"""Time `predict --explain` against its baselines: python benchmarks/explain_output.py [QUERIES]"""

import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import KNN, compile_bytecode, make_clusters, print_heading, print_row, run_process, write_csv

RUN_COUNT = 3
TRAINING_ROW_COUNT = 20_000
COLUMN_COUNT = 10
REPORT_QUERY_COUNT = 1000


def measure_command(arguments: list[object]) -> tuple[float, float]:
    """Return the minimum wall-clock time and the minimum CPU time of `knn predict`, in seconds."""
    measurements = []
    for _ in range(RUN_COUNT):
        cpu_start = get_child_cpu_time()
        wall_time = run_process([*KNN, "predict", *arguments]).seconds
        measurements.append((wall_time, get_child_cpu_time() - cpu_start))
    return tuple(np.min(measurements, axis=0).tolist())


def get_child_cpu_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def print_comparison(name: str, baseline_arguments: list[object], arguments: list[object]) -> None:
    baseline_time, baseline_cpu_time = measure_command(baseline_arguments)
    wall_time, cpu_time = measure_command(arguments)
    print_row(name, baseline_time, wall_time, wall_time / baseline_time, cpu_time / baseline_cpu_time)


def main() -> None:
    query_count = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    compile_bytecode()
    X, classes = make_clusters(TRAINING_ROW_COUNT + query_count, COLUMN_COUNT)
    X_train, X_query = np.split(X, [TRAINING_ROW_COUNT])
    tasks = {
        "20 classes": (classes[:TRAINING_ROW_COUNT], []),
        "2 classes": ((X_train[:, 0] > X_train[:, 1]).astype(int), []),
        "regression": ((X_train[:, 0] * X_train[:, 1]).round(2), ["--regress"]),
    }
    print_heading("comparison", "baseline, s", "--explain, s", "ratio", "CPU ratio")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        query_path = write_csv(directory / "queries.csv", X_query)
        report_query_path = write_csv(directory / "report_queries.csv", X_query[:REPORT_QUERY_COUNT])
        model_path = directory / "model.npz"
        for task_name, (labels, options) in tasks.items():
            training_path = write_csv(directory / "training.csv", X_train, labels)
            run_process([*KNN, "train", training_path, *options, "-o", model_path])
            table_arguments = [query_path, "-m", model_path, "-o", directory / "output.csv"]
            print_comparison(f"{task_name}: -o, {query_count:,} rows", table_arguments, [*table_arguments, "--explain"])
            report_arguments = [report_query_path, "-m", model_path, "--explain"]
            name = f"{task_name}: report against --json, {REPORT_QUERY_COUNT:,} rows"
            print_comparison(name, [*report_arguments, "--json"], report_arguments)


if __name__ == "__main__":
    main()
