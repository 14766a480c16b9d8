"""Exact k-nearest-neighbours: scikit-learn estimators, and the `knn` command."""

# The imports are lazy, so that the command can configure its process before NumPy loads.
lazy from knn_cli.estimators.classifier import KNNClassifier
lazy from knn_cli.estimators.imputer import KNNImputer
lazy from knn_cli.estimators.nearest_neighbors import NearestNeighbors
lazy from knn_cli.estimators.regressor import KNNRegressor

__all__ = ["KNNClassifier", "KNNImputer", "KNNRegressor", "NearestNeighbors"]
