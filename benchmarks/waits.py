"""Time the overheads around a search: python benchmarks/waits.py [model] [fit] [first] [wide] [--rows N]"""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
from commands import CLASS_NAMES, SKLEARN_SCRIPT
from common import (
    KNN,
    compile_bytecode,
    make_clusters,
    measure_min_time,
    print_heading,
    print_row,
    run_fastest,
    run_process,
    write_csv,
)
from pyarrow import parquet
lazy import faiss

from knn_cli import KNNClassifier


def time_command(*command: object) -> float:
    return run_fastest(2, list(command)).seconds


def benchmark_model_loading(directory: Path, row_count: int) -> None:
    """The large model is a small one with its arrays replaced, which is faster than training."""
    embeddings = np.random.default_rng(0).random((row_count, 384), np.float32)
    embeddings -= 0.5
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(embeddings[:1000].ravel()), 384)
    data_path = directory / "e.parquet"
    model_path = directory / "e.npz"
    query = f'"{(embeddings[5] + 0.01).tolist()}"'
    parquet.write_table(pa.table({"embedding": vectors, "class": list("abcde") * 200}), data_path)
    run_process([*KNN, "train", data_path, "-o", model_path])
    with np.load(model_path) as small_model:
        arrays = dict(small_model)
    for name in ("target", "line_steps", "source"):
        arrays[name] = np.resize(arrays[name], row_count)
    np.savez(model_path, **arrays | {"numbers": embeddings, "categories": np.empty((row_count, 0), np.uint8)})
    del embeddings, vectors
    read_seconds = time_command(sys.executable, "-c", f"import numpy; numpy.fromfile({str(model_path)!r}, 'u1')")
    load_seconds = time_command(sys.executable, "-c", f"import numpy; numpy.load({str(model_path)!r})['numbers']")
    print_heading(f"predict --row, {row_count:,} x 384", "s", "numpy.fromfile, s", "numpy.load, s")
    for metric in ("euclidean", "cosine"):
        seconds = time_command(*KNN, "predict", "-m", model_path, "--row", query, "--metric", metric)
        print_row(metric, seconds, read_seconds, load_seconds)


def benchmark_fit() -> None:
    index_class = faiss.IndexFlatL2  # resolves the lazy import before any timing

    def run_knn(X: np.ndarray, y: np.ndarray) -> None:
        KNNClassifier(5, scale="none").fit(X, y).predict(X[:1])

    def run_faiss(X: np.ndarray, y: np.ndarray) -> None:
        index = index_class(X.shape[1])
        index.add(X)
        _, indices = index.search(X[:1], 5)
        np.bincount(y[indices[0]]).argmax()

    print_heading("fit and one query", "ms", "FAISS, ms", "ratio")
    rng = np.random.default_rng(0)
    for row_count, column_count in ((300_000, 10), (100_000, 200), (200_000, 256)):
        X = rng.standard_normal((row_count, column_count), np.float32)
        y = rng.integers(0, 5, row_count)
        knn_seconds = measure_min_time(5, partial(run_knn, X, y))
        faiss_seconds = measure_min_time(5, partial(run_faiss, X, y))
        title = f"{row_count:,} x {column_count}"
        print_row(title, 1000 * knn_seconds, 1000 * faiss_seconds, faiss_seconds / knn_seconds)


def write_train_and_test(directory: Path, row_count: int, column_count: int) -> tuple[Path, Path]:
    matrix, label_codes = make_clusters(row_count + row_count // 5, column_count, seed=9)
    matrix = matrix.round(4)
    labels = CLASS_NAMES[label_codes]
    train_path = write_csv(directory / "train.csv", matrix[:row_count], labels[:row_count])
    test_path = write_csv(directory / "test.csv", matrix[row_count:], labels[row_count:])
    return train_path, test_path


def benchmark_cold_cache(directory: Path) -> None:
    train_path, test_path = write_train_and_test(directory, 200_000, 6)
    durations = []
    for attempt in range(2):
        with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(directory / f"cache{attempt}")):
            durations.append(run_process([*KNN, "evaluate", train_path, "--test", test_path]).seconds)
    sklearn_seconds = time_command(sys.executable, "-c", SKLEARN_SCRIPT, "evaluate", train_path, test_path)
    print_heading("evaluate --test, nothing compiled", "s", "script, s", "ratio")
    print_row("200,000 x 6", min(durations), sklearn_seconds, sklearn_seconds / min(durations))


def benchmark_wide_tables(directory: Path) -> None:
    print_heading("evaluate --test", "s", "script, s", "ratio")
    # The largest runs first because it compiles the kernels, which the smaller ones would defer.
    for row_count in (100_000, 30_000, 10_000):
        train_path, test_path = write_train_and_test(directory, row_count, 200)
        knn_seconds = time_command(*KNN, "evaluate", train_path, "--test", test_path)
        sklearn_seconds = run_process([sys.executable, "-c", SKLEARN_SCRIPT, "evaluate", train_path, test_path]).seconds
        print_row(f"{row_count:,} x 200", knn_seconds, sklearn_seconds, sklearn_seconds / knn_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["model", "fit", "first", "wide"])
    parser.add_argument("--rows", type=int, default=1_000_000, help="row count of the saved model")
    arguments = parser.parse_args()
    compile_bytecode()
    benchmarks = {
        "model": partial(benchmark_model_loading, row_count=arguments.rows),
        "fit": lambda _: benchmark_fit(),
        "first": benchmark_cold_cache,
        "wide": benchmark_wide_tables,
    }
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as directory:
            benchmarks[name](Path(directory))


if __name__ == "__main__":
    main()
