"""Parsing and statistics of a single column, independent of its feature type."""
