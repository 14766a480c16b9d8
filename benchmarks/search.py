"""Time fit and predict against other exact libraries, each in its own process on all cores.

uv run --group peers benchmarks/search.py [WORD ...]

With WORDs, only the workloads whose names contain one of them run, such as noise, sentences or "one at a time".
"""

import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from common import load_fashion_mnist, make_clusters, measure_min_time, print_heading, print_row
from embeddings import load_sentence_embeddings, make_decaying_spectrum
lazy import faiss
lazy from llvmlite import binding
lazy from pykdtree.kdtree import KDTree
lazy from sklearn.neighbors import KNeighborsClassifier
lazy from sklearnex.neighbors import KNeighborsClassifier as IntelClassifier

lazy from knn_cli import KNNClassifier
lazy from knn_cli.search.kernels.simd_int8 import INSTRUCTION, INSTRUCTIONS_BY_CPU_FEATURE

PEERS = ("scikit-learn", "intelex", "faiss", "pykdtree")
PEER_TIME_BUDGET_SECONDS = 13  # No further run of a peer starts after this time.
EMBEDDING_DATASETS = ("sentences", "spectrum")
UNSTRUCTURED_DATASETS = ("noise", *EMBEDDING_DATASETS)  # No index can prune these.
SINGLE_QUERY_TITLE = "one at a time, noise 200,000 x 256"

type FitPredict = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # (X, y, queries) -> y_pred


class Workload(NamedTuple):
    dataset_name: str
    row_count: int
    column_count: int
    query_count: int
    metric: str = "euclidean"
    k: int = 5

    def __str__(self) -> str:
        title = f"{self.dataset_name} {self.row_count:,} x {self.column_count}, {self.query_count:,} queries"
        if self.metric != "euclidean":
            title += f", {self.metric}"
        if self.k != 5:
            title += f", k = {self.k}"
        return title


WORKLOADS = [
    Workload("clusters", 1_000_000, 3, 200_000),
    Workload("clusters", 500_000, 8, 50_000),
    Workload("clusters", 200_000, 16, 20_000),
    Workload("factors", 200_000, 54, 10_000),
    Workload("fashion", 60_000, 784, 10_000),
    Workload("fashion", 60_000, 784, 10_000, "cosine"),
    Workload("fashion", 60_000, 784, 1_000, "manhattan"),
    Workload("noise", 100_000, 128, 10_000),
    Workload("sentences", 18_000, 384, 2_000),
    Workload("sentences", 18_000, 384, 2_000, "cosine"),
    Workload("spectrum", 100_000, 768, 2_000),
    Workload("spectrum", 100_000, 768, 2_000, "cosine"),
    Workload("spectrum", 50_000, 1536, 5_000),
    Workload("spectrum", 50_000, 1536, 5_000, "cosine"),
]


def make_data(workload: Workload) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (X, y, queries). The matrices are float32, and min-max scaled unless they are embeddings."""
    row_count = workload.row_count
    matrix, labels = _make_unscaled_data(workload)
    if workload.dataset_name not in EMBEDDING_DATASETS:
        matrix = matrix.astype(np.float32)
        minimums = matrix[:row_count].min(axis=0)
        maximums = matrix[:row_count].max(axis=0)
        matrix = (matrix - minimums) / (maximums - minimums)
    return matrix[:row_count], labels[:row_count], matrix[row_count:]


def _make_unscaled_data(workload: Workload) -> tuple[np.ndarray, np.ndarray]:
    """Return the training rows followed by the queries, and a label for each."""
    rng = np.random.default_rng(1)
    total_count = workload.row_count + workload.query_count
    column_count = workload.column_count
    match workload.dataset_name:
        case "sentences":
            return load_sentence_embeddings(total_count)
        case "spectrum":
            return make_decaying_spectrum(total_count, column_count)
        case "fashion":
            images, labels = map(np.concatenate, zip(load_fashion_mnist("train"), load_fashion_mnist("t10k")))
            return images[:total_count], labels[:total_count]
        case "noise":
            return rng.random((total_count, column_count)), rng.integers(0, 20, total_count)
        case "factors":
            factors, labels = make_clusters(total_count, 10)
            loadings = rng.normal(size=(10, column_count))
            return factors @ loadings + rng.normal(0, 0.1, (total_count, column_count)), labels
    matrix, labels = make_clusters(total_count, column_count)
    if workload.dataset_name == "strangers":  # out-of-distribution queries, from other clusters
        matrix[workload.row_count :] = make_clusters(workload.query_count, column_count, seed=1)[0]
    return matrix, labels


def compute_majority_vote(neighbour_labels: np.ndarray) -> np.ndarray:
    """Return the most frequent label in each row of an integer array with shape (query_count, k)."""
    query_count = len(neighbour_labels)
    class_count = int(neighbour_labels.max()) + 1
    flat_indices = neighbour_labels + class_count * np.arange(query_count)[:, None]
    counts = np.bincount(flat_indices.ravel(), minlength=query_count * class_count)
    return counts.reshape(-1, class_count).argmax(axis=1)


def normalize_rows(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def compute_dot_products(X: np.ndarray, y: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Multiply every query by every row in float32, discard the products, and return no predictions."""
    products = np.empty((1000, 4000), np.float32)
    for query_block in np.array_split(queries, math.ceil(len(queries) / 1000)):
        for row_block in np.array_split(X, math.ceil(len(X) / 4000)):
            np.matmul(query_block, row_block.T, out=products[: len(query_block), : len(row_block)])
    return y[:0]


def run_estimator(
    create_estimator: Callable[[], object], X: np.ndarray, y: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    return create_estimator().fit(X, y).predict(queries)


def run_kd_tree(tree_class: type, k: int, X: np.ndarray, y: np.ndarray, queries: np.ndarray) -> np.ndarray:
    _, indices = tree_class(X).query(queries, k)
    return compute_majority_vote(y[indices.reshape(len(queries), -1)])


def run_faiss(faiss_metric: int, k: int, X: np.ndarray, y: np.ndarray, queries: np.ndarray) -> np.ndarray:
    index = faiss.IndexFlat(X.shape[1], faiss_metric)
    index.add(X)
    _, indices = index.search(queries, k)
    return compute_majority_vote(y[indices])


def run_normalized(fit_predict: FitPredict, X: np.ndarray, y: np.ndarray, queries: np.ndarray) -> np.ndarray:
    return fit_predict(normalize_rows(X), y, normalize_rows(queries))


def build_fit_predict(library: str, workload: Workload) -> FitPredict | None:
    """Return the function to time, or None if the library does not suit the workload.

    The library's lazy import is resolved here, so that it is not timed. For cosine, peers get their fastest path:
    Euclidean distance between unit vectors.
    """
    if library == "knn":
        parameters = {"scale": "none"} if workload.dataset_name in EMBEDDING_DATASETS else {}
        return partial(run_estimator, partial(KNNClassifier, workload.k, workload.metric, **parameters))
    if library == "product":
        return compute_dot_products if workload.dataset_name in UNSTRUCTURED_DATASETS else None
    if workload.metric == "cosine":
        euclidean_function = build_fit_predict(library, workload._replace(metric="euclidean"))
        return None if euclidean_function is None else partial(run_normalized, euclidean_function)
    if library == "pykdtree":
        is_supported = workload.metric == "euclidean" and workload.column_count <= 16
        return partial(run_kd_tree, KDTree, workload.k) if is_supported else None
    if library == "faiss":
        metrics = {"euclidean": faiss.METRIC_L2, "manhattan": faiss.METRIC_L1, "chebyshev": faiss.METRIC_Linf}
        is_feasible = workload.row_count * workload.query_count < 1e11
        return partial(run_faiss, metrics[workload.metric], workload.k) if is_feasible else None
    estimator_class = IntelClassifier if library == "intelex" else KNeighborsClassifier
    return partial(run_estimator, partial(estimator_class, workload.k, metric=workload.metric, n_jobs=-1))


def measure_library(library: str, workload: Workload) -> dict[str, object] | None:
    """Return the minimum time of up to three runs and the first 2,000 predictions, or None if unsupported."""
    fit_predict = build_fit_predict(library, workload)
    if fit_predict is None:
        return None
    data = make_data(workload)
    durations = []
    while len(durations) < 3 and (library == "knn" or sum(durations) < PEER_TIME_BUDGET_SECONDS):
        start = time.perf_counter()
        y_pred = fit_predict(*data)
        durations.append(time.perf_counter() - start)
    return {"seconds": min(durations), "labels": y_pred[:2000].tolist()}


def measure_in_subprocess(library: str, workload: Workload) -> dict | None:
    """Return the result of `measure_library`, or None if its process fails."""
    environment = dict(os.environ)
    if library == "product":
        # This variable can keep NumPy's matrix product from using the CPU's best instructions.
        environment.pop("OPENBLAS_CORETYPE", None)
    command = [sys.executable, __file__, "--one", library, json.dumps(workload)]
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    if process.returncode:
        print(f"{library} failed: {process.stderr.strip().splitlines()[-1:]}", file=sys.stderr)
        return None
    return json.loads(process.stdout.splitlines()[-1])


def compare_with_peers(workloads: list[Workload], peers: tuple[str, ...] = PEERS) -> list[float]:
    """Print a row for each workload, and return each one's speedup over its fastest peer."""
    print_heading("workload", "knn", *peers, "ratio", "same labels", "bare product")
    speedups = []
    for workload in workloads:
        knn_result = measure_in_subprocess("knn", workload)
        peer_results = [measure_in_subprocess(library, workload) for library in peers]
        product_result = measure_in_subprocess("product", workload)
        fastest_peer = min(filter(None, peer_results), key=lambda result: result["seconds"])
        speedup = fastest_peer["seconds"] / knn_result["seconds"]
        agreement = np.mean(np.equal(knn_result["labels"], fastest_peer["labels"]))
        durations = [result["seconds"] if result else "" for result in (knn_result, *peer_results)]
        product_seconds = product_result["seconds"] if product_result else ""
        print_row(workload, *durations, speedup, f"{agreement:.1%}", product_seconds)
        speedups.append(speedup)
    return speedups


def measure_latency(predict: Callable[[np.ndarray], object], queries: np.ndarray) -> float:
    """Return the mean milliseconds per call of `predict` with one query."""
    seconds = measure_min_time(5, lambda: [predict(query[None]) for query in queries], time_budget=3)
    return 1000 * seconds / len(queries)


def benchmark_single_queries() -> None:
    """Time single queries on fitted models, after 400 warm-up queries for knn."""
    X, y, queries = make_data(Workload("noise", 200_000, 256, 400))
    classifier = KNNClassifier(5).fit(X, y)
    index = faiss.IndexFlatL2(X.shape[1])
    index.add(X)
    for query in queries:
        classifier.predict(query[None])
    predict_functions = [
        classifier.predict,
        KNeighborsClassifier(5, n_jobs=-1).fit(X, y).predict,
        IntelClassifier(5, n_jobs=-1).fit(X, y).predict,
        lambda query: compute_majority_vote(y[index.search(query, 5)[1]]),
    ]
    knn_latency, *peer_latencies = (measure_latency(predict, queries[:20]) for predict in predict_functions)
    print_heading("milliseconds a query", "knn", *PEERS[:3], "ratio")
    print_row(SINGLE_QUERY_TITLE, knn_latency, *peer_latencies, min(peer_latencies) / knn_latency)


def print_cpu_features() -> None:
    host_features = binding.get_host_cpu_features().flatten().split(",")
    features = [feature[1:] for feature in INSTRUCTIONS_BY_CPU_FEATURE if feature in host_features]
    print(f"CPU: {binding.get_host_cpu_name()}, with {features}. Bytes use {INSTRUCTION.name or 'the portable form'}.")


def main() -> None:
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure_library(sys.argv[2], Workload(*json.loads(sys.argv[3])))))
        return
    filters = sys.argv[1:] or [""]
    print_cpu_features()
    workloads = [workload for workload in WORKLOADS if any(text in str(workload) for text in filters)]
    speedups = compare_with_peers(workloads) if workloads else []
    structured_speedups = [
        speedup for workload, speedup in zip(workloads, speedups) if workload.dataset_name not in UNSTRUCTURED_DATASETS
    ]
    if structured_speedups:
        print(f"\nGeometric mean over the structured workloads: {statistics.geometric_mean(structured_speedups):.2f}")
    if any(text in SINGLE_QUERY_TITLE for text in filters):
        benchmark_single_queries()


if __name__ == "__main__":
    main()
