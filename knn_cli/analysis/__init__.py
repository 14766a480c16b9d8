"""Analyses of a model or a table. Each returns plain data and prints nothing."""
