"""Splits, evaluation, tuning, conformal intervals and condensing."""
