"""Measure how time and memory scale with the row count, and the cost of a cold cache: python benchmarks/scaling.py"""

import os
import tempfile
from pathlib import Path

import numpy as np
from common import KNN, compile_bytecode, make_clusters, print_heading, print_row, run_fastest, run_process, write_csv


def benchmark_leave_one_out(directory: Path) -> None:
    print_heading("leave-one-out", "100k rows, s", "1M rows, s", "ratio", "1M rows, MB")
    clusters, labels = make_clusters(1_000_000, 4)
    duplicates = clusters[np.arange(len(labels)) % 8]
    for name, matrix in (("clusters x 4", clusters), ("8 different points x 4", duplicates)):
        results = []
        for row_count in (100_000, 1_000_000):
            path = write_csv(directory / f"{row_count}.csv", matrix[:row_count], labels[:row_count])
            results.append(run_fastest(3, [*KNN, "evaluate", path, "--json"]))
        small, large = results
        print_row(name, small.seconds, large.seconds, large.seconds / small.seconds, round(large.megabytes))


def benchmark_streaming(directory: Path) -> None:
    print_heading("rows piped into predict", "seconds", "MB")
    matrix, labels = make_clusters(3_100_000, 4)
    train_path = write_csv(directory / "train.csv", matrix[:100_000], labels[:100_000])
    model_path = directory / "m.npz"
    run_process([*KNN, "train", train_path, "-o", model_path])
    for query_count in (300_000, 1_000_000, 3_000_000):
        query_path = write_csv(directory / "q.csv", matrix[-query_count:])
        result = run_process([*KNN, "predict", "-m", model_path], stdin=query_path)
        print_row(f"{query_count:,}", result.seconds, round(result.megabytes))


def benchmark_cold_cache(directory: Path) -> None:
    print_heading("leave-one-out", "nothing compiled, s", "next run, s")
    for column_count in (4, 40):
        os.environ["NUMBA_CACHE_DIR"] = str(directory / f"cache{column_count}")
        path = write_csv(directory / "first.csv", *make_clusters(100_000, column_count))
        cold_result = run_process([*KNN, "evaluate", path])
        warm_result = run_process([*KNN, "evaluate", path])
        print_row(f"clusters 100k x {column_count}", cold_result.seconds, warm_result.seconds)


def main() -> None:
    compile_bytecode()
    with tempfile.TemporaryDirectory() as directory:
        benchmark_leave_one_out(Path(directory))
        benchmark_streaming(Path(directory))
        benchmark_cold_cache(Path(directory))


if __name__ == "__main__":
    main()
