"""Searchable training sets, the vote, evaluation metrics and the model file."""
