"""Datasets, and the imputation, scaling and metric learning that are fitted to them."""
