"""Distinguish a model's training rows from new rows that equal training rows by chance.

A match is a training row if its values are too specific for chance, as continuous values are. Otherwise the whole table
is tested: all its matches are training rows if they significantly exceed what the training duplicate rate predicts.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knn_cli.loading.missing_markers import apply_missing_markers
from knn_cli.model.history import compute_fingerprint
from knn_cli.model.predictor import Model, Predictor
from knn_cli.model.training_set import Searchable
from knn_cli.model_selection.duplicate_rows import MAX_COPY_COUNT, mark_duplicates
from knn_cli.model_selection.match_probability import ChanceMatchEstimator
from knn_cli.model_selection.row_lookup import SCALAR_TOLERANCE, RowLookup
from knn_cli.preprocessing.dataset import Dataset, hash_rows
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.features.base import MISSING_CODE
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array, is_member, mix_bits
from knn_cli.utils.segments import rank_within_runs

TABLE_SIGNIFICANCE = 1e-4
ROW_SIGNIFICANCE = 1e-5


class RowMatches(NamedTuple):
    training_indices: Array  # per query: its index in the training set, or -1 for a new row
    is_equal: Array  # per query: True if it has the features of a training row, by chance or not


class AlignedLabels(NamedTuple):
    """The targets of both tables, with the same class codes."""

    training: Array
    queries: Array


class TrainingRowMatcher:
    """Identify the queries that are training rows."""

    def __init__(self, training_set: Searchable) -> None:
        self._training_set = training_set
        self._lookup = RowLookup(training_set)

    @cached_property
    def _has_duplicates(self) -> bool:
        history = self._training_set.history
        record = history.condensing
        has_dropped_duplicates = history.is_condensed and (record is None or record.duplicate_fraction > 0)
        return has_dropped_duplicates or len(self._lookup.distinct_indices) < len(self._training_set)

    @cached_property
    def _chance_estimator(self) -> ChanceMatchEstimator:
        return ChanceMatchEstimator(self._lookup, self._has_duplicates)

    def match_rows(self, queries: Dataset) -> Array:
        """Return each query's training row index, or -1. Each query is tested alone, so batching has no effect."""
        row_indices = self._lookup.find_equal_rows(queries)
        chance_counts = self.estimate_chance_matches(queries, row_indices)
        return np.where(self.is_specific(row_indices, chance_counts), row_indices, -1)

    def match_table(
        self, queries: Dataset, labels: AlignedLabels | None = None, is_training_file: bool = False
    ) -> RowMatches:
        """Return the matches of a whole table, for which the total number of matches is tested too."""
        row_indices = self._lookup.find_equal_rows(queries)
        is_equal = row_indices >= 0
        if not is_equal.any():
            return RowMatches(row_indices, is_equal)
        training_hashes = self._lookup.hashes
        query_hashes = np.where(is_equal, training_hashes[row_indices], queries.compute_hashes())
        if labels:
            matched_labels = labels.training[row_indices]
            is_rounded = (matched_labels.dtype.kind == "f") & SCALAR_TOLERANCE.is_close(matched_labels, labels.queries)
            query_hashes += _hash_labels(np.where(is_rounded, matched_labels, labels.queries))
            training_hashes = training_hashes + _hash_labels(labels.training)
        paired_indices = _pair_hashes(training_hashes, query_hashes)[0]
        chance_counts = self.estimate_chance_matches(queries, row_indices)
        is_training_row = self.is_specific(row_indices, chance_counts)
        mean_chance_count = float(chance_counts[is_equal].mean())
        if is_training_file or self._exceeds_chance(training_hashes, query_hashes, len(queries), mean_chance_count):
            is_training_row |= paired_indices >= 0
        training_indices = np.where(paired_indices >= 0, paired_indices, row_indices)
        return RowMatches(np.where(is_training_row, training_indices, -1), is_equal)

    def estimate_chance_matches(self, queries: Dataset, row_indices: Array) -> Array:
        """Return the expected number of chance matches per query, or infinity where `row_indices` is -1."""
        chance_counts = np.full(len(queries), np.inf)
        query_indices = np.flatnonzero(row_indices >= 0)
        if len(query_indices):
            matched_queries = queries if len(query_indices) == len(queries) else queries.take(query_indices)
            matched_indices = row_indices[query_indices]
            chance_counts[query_indices] = self._chance_estimator.estimate_matches(matched_queries, matched_indices)
        return chance_counts

    def is_specific(self, row_indices: Array, chance_counts: Array) -> Array:
        """Return a mask of the matches that chance does not explain, whatever the other queries are."""
        is_specific = chance_counts < ROW_SIGNIFICANCE
        is_specific[is_specific] = self._lookup.count_copies(row_indices[is_specific]) <= MAX_COPY_COUNT
        return is_specific

    def has_excess_matches(self, row_indices: Array, query_count: int, mean_chance_count: float) -> bool:
        """Apply the test of `match_table` to `query_count` unlabelled queries, which matched these training rows."""
        hashes = self._lookup.hashes
        return self._exceeds_chance(hashes, hashes[row_indices], query_count, mean_chance_count)

    def _exceeds_chance(
        self, training_hashes: Array, query_hashes: Array, query_count: int, mean_chance_count: float
    ) -> bool:
        training_count = len(training_hashes)
        pair_count = _pair_hashes(training_hashes, query_hashes)[1]
        if pair_count == training_count == query_count:
            return True
        duplicate_rate = float(mark_duplicates(training_hashes).mean())
        pair_rate = self._estimate_pair_rate(duplicate_rate, query_hashes, query_count)
        if not duplicate_rate or self._training_set.history.is_condensed:
            # The duplicates may have been removed, in which case their rate underestimates chance.
            pair_rate = max(pair_rate, mean_chance_count * max(1, query_count / training_count))
        return _is_significant(pair_count, min(training_count, query_count), pair_rate)

    def _estimate_pair_rate(self, duplicate_rate: float, query_hashes: Array, query_count: int) -> float:
        """Return an upper estimate of the fraction of the smaller table that new rows would pair."""
        training_set = self._training_set
        original_count = count_rows_before_condensing(training_set)
        size_ratio = query_count / original_count
        # A new row equals a training row about as often as those equal each other.
        if training_set.history.is_condensed:
            query_rate = float(mark_duplicates(query_hashes).sum()) / query_count
            if record := training_set.history.condensing:
                # Most duplicates of the kept rows are gone. A smaller file has fewer than the whole data had.
                coverage = min(1, 2 * size_ratio * max(1, len(training_set) / query_count))
                query_rate = min(record.duplicate_fraction, max(query_rate, record.duplicate_fraction * coverage))
            duplicate_rate = max(duplicate_rate, query_rate)
        standard_error = math.sqrt(2 * duplicate_rate * (1 - duplicate_rate) / original_count)
        return (duplicate_rate + standard_error + 1 / original_count) * max(1, size_ratio)


def match_training_rows(model: Predictor, schema: Schema, dataset: Dataset) -> RowMatches:
    """Match test rows. `schema` is the model's, with the test file's classes and missing-value markers."""
    labels = AlignedLabels(model.task.recode_targets(model.get_all_rows().target, schema), dataset.target)
    has_training_size = len(dataset) in _get_file_row_counts(model)
    is_training_file = has_training_size and compute_fingerprint(dataset, schema) in model.history.fingerprints
    restored_markers = _restore_markers(schema.missing_markers)
    if isinstance(model, Model) and restored_markers != schema.missing_markers:
        # A model may have stored as missing a cell that --not-missing now reads as a value.
        dataset = _apply_markers(schema, dataset, restored_markers)
        model = replace(model, dataset=_apply_markers(model.schema, model.dataset, restored_markers))
    return TrainingRowMatcher(model).match_table(dataset, labels, is_training_file)


def count_rows_before_condensing(model: Searchable) -> int:
    """Return the number of the model's rows plus those that condensing dropped."""
    if not model.history.is_condensed:
        return len(model)
    if record := model.history.condensing:
        return max(len(model), len(model) + record.original_row_count - record.retained_row_count)
    return max(len(model), sum(_get_file_row_counts(model)))


def _get_file_row_counts(model: Searchable) -> list[int]:
    """Return the row counts that prefix the fingerprints of the training files."""
    prefixes = [fingerprint.partition(":")[0] for fingerprint in model.history.fingerprints]
    return [int(prefix) for prefix in prefixes if prefix.isdecimal()]


def _restore_markers(missing_markers: MissingMarkers) -> MissingMarkers:
    """Return `missing_markers` with its --not-missing texts as markers again."""
    column_overrides = {index: _restore_markers(markers) for index, markers in missing_markers.column_overrides.items()}
    return MissingMarkers(added=(*missing_markers.added, *missing_markers.removed), column_overrides=column_overrides)


def _apply_markers(schema: Schema, dataset: Dataset, missing_markers: MissingMarkers) -> Dataset:
    """Return every row's features under these markers, without the labels."""
    unlabelled = replace(dataset, target=np.zeros(len(dataset), np.int32))
    dataset = apply_missing_markers(replace(schema, label=None), unlabelled, missing_markers)[1]
    # A text that was a marker in training is an unseen category, which must compare as missing.
    return replace(dataset, categories=np.maximum(dataset.categories, MISSING_CODE))


def _hash_labels(labels: Array) -> Array:
    """Return terms to add to feature hashes. They are mixed, or a label could be swapped with the first feature."""
    return mix_bits(hash_rows(labels[:, None]))


def _pair_hashes(training_hashes: Array, query_hashes: Array) -> tuple[Array, int]:
    """Return each query's training row or -1, and the number of pairs that use no training row twice."""
    training_order = np.argsort(training_hashes, kind="stable")
    query_order = np.argsort(query_hashes, kind="stable")
    sorted_training = training_hashes[training_order]
    sorted_queries = query_hashes[query_order]
    indices = np.searchsorted(sorted_training, sorted_queries) + rank_within_runs(sorted_queries)
    stops = np.searchsorted(sorted_training, sorted_queries, "right")
    is_matched = is_member(sorted_queries, sorted_training)
    row_indices = np.empty(len(query_hashes), np.intp)
    row_indices[query_order] = np.where(is_matched, training_order[np.minimum(indices, stops - 1)], -1)
    return row_indices, int((indices < stops).sum())


def _is_significant(success_count: int, trial_count: int, probability: float) -> bool:
    """Apply Chernoff's bound to the upper tail of the binomial distribution."""
    rate = success_count / trial_count
    if rate <= probability:
        return False
    failure_term = (1 - rate) * math.log((1 - rate) / (1 - probability)) if rate < 1 else 0
    return trial_count * (rate * math.log(rate / probability) + failure_term) > -math.log(TABLE_SIGNIFICANCE)
