"""Free text, compared as L2-normalized TF-IDF vectors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.columns.tokenizer import count_terms, split_words
from knn_cli.schema.features.base import FeatureOption, FitContext
from knn_cli.schema.features.term_feature import TermFeature
from knn_cli.schema.features.text_values import TextValues, Tokenizer
from knn_cli.schema.features.tf_idf import TfIdf
from knn_cli.utils.arrays import Array, sample_indices

MAX_CATEGORY_PHRASES = 20  # A few repeated phrases, such as survey responses, are categories.
MIN_MEAN_WORD_COUNT = 6  # Columns with shorter cells are mostly names and titles.
DETECTION_SAMPLE_SIZE = 300
MAX_INSPECTED_CHARACTERS = 2000  # per cell, for type inference and keywords


@dataclass(frozen=True)
class TextFeature(TermFeature):
    type_name = "text"
    report_heading = "Text"
    option = FeatureOption("text", "COLUMNS", "Read these as free text, even names and titles.")
    expected_input = "any text"

    # Version 1, from model format 2, drops out-of-vocabulary terms and reads a variation selector as a letter.
    version: int = 2

    @classmethod
    def accepts_column(cls, profile: ColumnProfile, fit_context: FitContext) -> bool:
        if profile.summary.declared_type == "text":
            return True
        # Message collections contain many duplicates, so high cardinality is not required.
        has_many_values = profile.distinct_count > max(MAX_CATEGORY_PHRASES, profile.non_missing_count / 10)
        is_all_distinct = profile.distinct_count == profile.non_missing_count > 1
        if profile.is_numeric or not (profile.has_high_cardinality or has_many_values or is_all_distinct):
            return False
        return _contains_sentences(profile) or (profile.is_forced and profile.has_high_cardinality)

    @classmethod
    def from_column(cls, profile: ColumnProfile, fit_context: FitContext) -> Self:
        return cls(profile.name, (profile.column_index,))

    @property
    def tokenizer(self) -> Tokenizer:
        return partial(count_terms, keep_variation_selectors=self.version == 1)

    def fit(self, values: TextValues) -> TfIdf:
        return TfIdf.fit(values, drop_unseen=self.version == 1)

    def deserialize_transform(self, arrays: Mapping[str, Array]) -> TfIdf:
        return TfIdf.deserialize(arrays, drop_unseen=self.version == 1)

    def extract_keywords(self, text: str) -> set[str]:
        return set(split_words(text[:MAX_INSPECTED_CHARACTERS].casefold()))

    def describe_range(self, extremes: Array, digits: int = 4) -> str:
        return "any words"

    def serialize(self) -> dict[str, Any]:
        return {"version": self.version}

    @classmethod
    def deserialize(cls, name: str, column_indices: tuple[int, ...], state: Mapping[str, Any]) -> Self:
        (column_index,) = column_indices
        if state["version"] not in (1, 2):
            raise ValueError("unknown text version")
        return cls(name, (column_index,), state["version"])


def _contains_sentences(profile: ColumnProfile) -> bool:
    """Return True if a sample of the distinct cells averages at least `MIN_MEAN_WORD_COUNT` non-numeric words."""
    distinct_cells = profile.summary.values
    non_missing_indices = np.flatnonzero(~distinct_cells.missing_mask)
    sampled_indices = non_missing_indices[sample_indices(len(non_missing_indices), DETECTION_SAMPLE_SIZE)]
    texts = distinct_cells.select_rows(sampled_indices).trimmed_texts.to_pylist()
    word_counts = [sum(not word.isdigit() for word in split_words(text[:MAX_INSPECTED_CHARACTERS])) for text in texts]
    # A UUID or a URL has many words, but no spaces. Non-ASCII scripts may be written without spaces.
    is_natural_language = any(len(text.split()) > 1 or not text.isascii() for text in texts)
    return bool(np.mean(word_counts) >= MIN_MEAN_WORD_COUNT and is_natural_language)
