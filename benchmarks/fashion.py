"""Classify Fashion-MNIST as its paper does (k = 5, standardised), against scikit-learn: python benchmarks/fashion.py"""

import sys
import time

from common import load_fashion_mnist, print_heading, print_row, run_process
lazy from sklearn.neighbors import KNeighborsClassifier
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.preprocessing import StandardScaler

lazy from knn_cli import KNNClassifier


def measure_library(library: str) -> None:
    """Print the test accuracy, and the seconds taken to fit and score."""
    if library == "knn":
        estimator = KNNClassifier(5, scale="zscore")
    else:
        estimator = make_pipeline(StandardScaler(), KNeighborsClassifier(5))
    X_train, y_train = load_fashion_mnist("train")
    X_test, y_test = load_fashion_mnist("t10k")
    start = time.perf_counter()
    accuracy = estimator.fit(X_train, y_train).score(X_test, y_test)
    print(accuracy, time.perf_counter() - start)


def compare_libraries() -> None:
    print_heading("library", "accuracy", "seconds", "peak MB")
    for library in ("knn", "scikit-learn"):
        result = run_process([sys.executable, __file__, library])
        accuracy, seconds = map(float, result.stdout.split())
        print_row(library, f"{accuracy:.2%}", seconds, round(result.megabytes))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure_library(sys.argv[1])
    else:
        compare_libraries()
