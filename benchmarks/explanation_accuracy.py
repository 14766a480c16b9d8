"""Measure how often explanations rank a relevant feature first: python benchmarks/explanation_accuracy.py [ROWS]"""

import sys
import warnings
from collections.abc import Callable

import numpy as np

from knn_cli import KNNClassifier, KNNRegressor
from knn_cli.analysis.explain import Explainer
from knn_cli.preprocessing.dataset import create_numeric_dataset
from knn_cli.utils.parallel import ExecutionContext

FEATURE_COUNT = 8
QUERY_COUNT = 1000
METRICS = ("euclidean", "learned")
# By name: the estimator, the number of leading features that are relevant, and the label from features and noise.
PROBLEMS = {
    "threshold": (KNNClassifier, 1, lambda x, noise: x[0] > 0.5),
    "rare class (3%)": (KNNClassifier, 1, lambda x, noise: x[0] > 0.97),
    "noisy sum": (KNNClassifier, 2, lambda x, noise: x[0] + x[1] + 0.15 * noise > 1),
    "exclusive or": (KNNClassifier, 2, lambda x, noise: (x[0] > 0.5) ^ (x[1] > 0.5)),
    "circle": (KNNClassifier, 2, lambda x, noise: np.hypot(x[0] - 0.5, x[1] - 0.5) < 0.4),
    "225 classes": (KNNClassifier, 2, lambda x, noise: 15 * (15 * x[0]).astype(int) + (15 * x[1]).astype(int)),
    "linear": (KNNRegressor, 2, lambda x, noise: 2 * x[0] + x[1] + 0.1 * noise),
    "interaction": (KNNRegressor, 2, lambda x, noise: np.sin(6 * x[0]) * x[1] + 0.05 * noise),
    "skewed": (KNNRegressor, 1, lambda x, noise: np.exp(6 * x[0] + 0.3 * noise)),
}


def rank_features(estimator: KNNClassifier | KNNRegressor, compute_label: Callable, row_count: int) -> np.ndarray:
    """Return the feature indices that explain new queries, shape (QUERY_COUNT, 3), padded with -1."""
    rng = np.random.default_rng(1)
    X = rng.random((row_count, FEATURE_COUNT))
    model = estimator.fit(X, compute_label(X.T, rng.normal(size=row_count))).model_
    queries = create_numeric_dataset(rng.random((QUERY_COUNT, FEATURE_COUNT)))
    context = ExecutionContext()
    return Explainer(model).rank_features(queries, model.predict(queries, context).values, context).feature_indices


def main() -> None:
    warnings.simplefilter("ignore")
    row_count = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    print("| task | label | metric | relevant first | lists an irrelevant feature | empty |\n|---|---|---|---|---|---|")
    for name, (estimator_class, relevant_count, compute_label) in PROBLEMS.items():
        task_name = "regression" if estimator_class is KNNRegressor else "classification"
        for metric in METRICS:
            feature_indices = rank_features(estimator_class(metric=metric), compute_label, row_count)
            is_relevant_first = np.isin(feature_indices[:, 0], range(relevant_count))
            has_irrelevant = (feature_indices >= relevant_count).any(axis=1)
            is_empty = feature_indices[:, 0] < 0
            fractions = " | ".join(f"{mask.mean():.1%}" for mask in (is_relevant_first, has_irrelevant, is_empty))
            print(f"| {task_name} | {name} | {metric} | {fractions} |", flush=True)


if __name__ == "__main__":
    main()
