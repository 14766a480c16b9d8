"""Check the automatic choice of search method, by forcing each method over a range of sizes, k and metrics.

python benchmarks/sweep.py                       the automatic choice against the fastest method
python benchmarks/sweep.py --peers [WORD ...]    against other libraries, on the workloads whose names contain a WORD
"""

import sys
from dataclasses import replace

from common import measure_min_time, print_heading, print_row
from search import Workload, compare_with_peers, make_data

from knn_cli import KNNClassifier
from knn_cli.search.methods import SearchMethod

WORKLOADS = [
    *(Workload("clusters", 100_000, column_count, 10_000) for column_count in (2, 6, 10, 12, 24, 100, 1000)),
    *(Workload("noise", 100_000, column_count, 10_000) for column_count in (6, 8, 10, 16, 32)),
    *(Workload("noise", row_count, 128, 2_000, k=k) for row_count in (3_000, 100_000) for k in (1, 100)),
    *(Workload("spectrum", 30_000, 768, query_count) for query_count in (30, 300, 10_000)),
    *(Workload("strangers", 1_000_000, column_count, 5_000) for column_count in (8, 16, 40)),
    *(Workload("factors", 100_000, column_count, 10_000) for column_count in (20, 300)),
    *(Workload("clusters", row_count, 8, 10_000) for row_count in (1_000, 10_000, 1_000_000)),
    *(Workload("clusters", row_count, 40, 10_000) for row_count in (1_000, 10_000, 1_000_000)),
    *(Workload("clusters", 300_000, 10, query_count) for query_count in (1, 30, 1_000)),
    *(Workload("clusters", 100_000, 200, query_count) for query_count in (1, 30, 1_000)),
    *(Workload("clusters", row_count, 4, 1_000_000) for row_count in (1_000, 100_000)),
    *(Workload("clusters", 100_000, column_count, 10_000, k=k) for column_count in (4, 30) for k in (1, 100)),
    *(
        Workload("clusters", 100_000, column_count, 2_000, metric)
        for metric in ("manhattan", "chebyshev", "cosine")
        for column_count in (4, 8, 12, 50)
    ),
]
METHOD_TITLES = {
    SearchMethod.BRUTE_FORCE: "blocks",
    SearchMethod.BOX_TREE: "tree",
    SearchMethod.TILES: "tiles",
    SearchMethod.INT8_TILES: "bytes",
    SearchMethod.INT8_SCAN: "byte scan",
}


def is_feasible(method: SearchMethod, workload: Workload) -> bool:
    """Return False if `method` does not support the metric, or would take far too long."""
    pair_count = workload.row_count * workload.query_count
    match method:
        case SearchMethod.BRUTE_FORCE:
            return pair_count <= 2e8
        case SearchMethod.BOX_TREE:
            return pair_count * workload.column_count <= 5e10
        case SearchMethod.INT8_TILES | SearchMethod.INT8_SCAN:
            return workload.metric in ("euclidean", "cosine")
    return True


def time_method(workload: Workload, data: tuple, method: SearchMethod | None) -> float:
    """Return the seconds to fit and predict. If `method` is None, it is chosen automatically."""
    X, y, queries = data

    def fit_and_predict() -> None:
        estimator = KNNClassifier(workload.k, workload.metric).fit(X, y)
        estimator.model_ = replace(estimator.model_, search_method=method)
        estimator.predict(queries)

    return measure_min_time(3, fit_and_predict, time_budget=3)


def compare_methods() -> None:
    print_heading("workload", *METHOD_TITLES.values(), "chosen", "chosen / best")
    for workload in WORKLOADS:
        data = make_data(workload)
        durations = [
            time_method(workload, data, method) if is_feasible(method, workload) else "" for method in METHOD_TITLES
        ]
        automatic_seconds = time_method(workload, data, None)
        print_row(workload, *durations, automatic_seconds, automatic_seconds / min(filter(None, durations)))


def main() -> None:
    if "--peers" in sys.argv:
        filters = sys.argv[2:] or [""]
        workloads = [workload for workload in WORKLOADS if any(text in str(workload) for text in filters)]
        compare_with_peers(workloads, ("intelex", "faiss", "pykdtree"))
    else:
        compare_methods()


if __name__ == "__main__":
    main()
