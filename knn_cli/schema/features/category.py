"""Categorical features. The difference between any two distinct categories is 1."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from knn_cli.errors import DataError, format_list
from knn_cli.io import arrow
from knn_cli.messages import Column, Hint, Option, quote
from knn_cli.schema.columns.cells import ColumnCells, TableCells
from knn_cli.schema.columns.missing import STANDARD_MARKERS, MissingMarkers
from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.columns.selectors import get_column
from knn_cli.schema.columns.summary import summarise_column
from knn_cli.schema.columns.vocabulary import Vocabulary
from knn_cli.schema.features.base import MISSING_CODE, UNSEEN_CODE, Feature, FeatureOption, FitContext, StorageType
from knn_cli.schema.features.context import TransformContext
from knn_cli.utils.arrays import Array


@dataclass(frozen=True)
class CategoryFeature(Feature):
    """Values are int32 codes: indices into `categories`, `MISSING_CODE` or `UNSEEN_CODE`."""

    type_name = "category"
    report_heading = "Categories"
    storage_type = StorageType.CODES
    option: ClassVar[FeatureOption | None] = FeatureOption("categorical", "COLUMNS", "Read these as categories.")

    vocabulary: Vocabulary

    @property
    def categories(self) -> tuple[str, ...]:
        return self.vocabulary.names

    @classmethod
    def accepts_column(cls, profile: ColumnProfile, fit_context: FitContext) -> bool:
        return profile.is_forced or not profile.has_high_cardinality

    @classmethod
    def from_column(cls, profile: ColumnProfile, fit_context: FitContext) -> Self:
        feature = cls.from_values(profile, fit_context)
        prefix = fit_context.describe_column(profile.column_index)
        if marker := profile.ambiguous_marker:
            option = Option("not-missing", marker, [get_column(fit_context.column_names, profile.column_index)])
            hint = Hint(t" If it is a value, give {option}.")
            fit_context.warn(t"{prefix}: read {quote(marker)} as missing.{hint}")
        if profile.is_mostly_numbers and not profile.is_all_numbers and not profile.has_requested_type:
            values = format_list(map(quote, feature.categories))
            fit_context.warn(t"{prefix} mixes numbers and text ({values}): read as categories.")
        return feature

    @classmethod
    def from_values(cls, profile: ColumnProfile, fit_context: FitContext) -> Self:
        """Return the feature without the warnings of `from_column`, which do not apply to a label."""
        prefix = fit_context.describe_column(profile.column_index)
        summary = profile.summary
        if summary.unlisted_count:  # Only possible in a partitioned table.
            hint = Hint(
                t" Give {Option('categorical')} or {Option('ignore')} for it, "
                t"or name the texts with {Option('missing')}."
            )
            raise DataError(t"{prefix} has many distinct numbers in some partitions, and text in others.{hint}")
        vocabulary = Vocabulary(summary.count_spellings(), fit_context.spellings)
        if summary.has_declared_categories and vocabulary.has_merges and not fit_context.spellings:
            vocabulary = replace(vocabulary, spelling_policy="keep")
        if warning := vocabulary.check_merged_spellings(prefix):
            fit_context.warn(warning)
        return cls(profile.name, (profile.column_index,), vocabulary)

    def parse_values(self, transform_context: TransformContext) -> Array:
        codes, unseen_values = self.encode_cells(transform_context.cells[self.column_indices[0]])
        if unseen_values:
            source = transform_context.table.source
            examples = format_list(map(quote, unseen_values), 4)
            warning = t"{source}: training never saw {examples} in column {Column(self.name)}."
            transform_context.warnings["unseen", self.name] = warning
        transform_context.missing_counts[self.name] = int(np.count_nonzero(codes == MISSING_CODE))
        return codes

    def encode_cells(self, cells: ColumnCells) -> tuple[Array, list[str]]:
        """Return `(codes, unseen_values)`: each cell's int32 code, and the distinct values not in the vocabulary."""
        distinct_cells, value_indices = cells.dictionary_encoding
        texts = distinct_cells.trimmed_texts.to_pylist()
        distinct_codes = [
            MISSING_CODE if is_missing else self._encode_text(text, UNSEEN_CODE)
            for text, is_missing in zip(texts, distinct_cells.missing_mask)
        ]
        unseen_values = [text for text, code in zip(texts, distinct_codes) if code == UNSEEN_CODE]
        return np.array(distinct_codes, np.int32)[value_indices], unseen_values

    def _encode_text(self, text: str, default_code: int) -> int:
        code = self.vocabulary.find_code(text)
        return default_code if code is None else code

    def recognises_cell(self, cell: str) -> bool:
        return self.vocabulary.find_code(cell) is not None

    def extend_with_cells(self, cells: TableCells, fit_context: FitContext, keep_names: bool = False) -> Self:
        """Return the feature with the values of `cells` added to its vocabulary.

        With `keep_names`, as for a test file, only new values are added, so existing categories keep their spelling.
        """
        (column_index,) = self.column_indices
        prefix = fit_context.describe_column(column_index)
        counts = summarise_column(cells[column_index], None, list_all_values=True).count_spellings()
        base_vocabulary = self.vocabulary
        is_from_directories = bool(cells.table.files and cells.table.exact_columns)
        if is_from_directories and not (base_vocabulary.spelling_policy or base_vocabulary.has_merges):
            directory_names = Vocabulary(counts) if keep_names else base_vocabulary.with_added_counts(counts)
            if directory_names.has_merges:  # Directories named `cat` and `Cat` are two classes.
                base_vocabulary = replace(base_vocabulary, spelling_policy="keep")

        vocabulary = base_vocabulary.with_added_counts(counts)
        checked_vocabulary = vocabulary
        if keep_names and not base_vocabulary.spelling_policy:
            checked_vocabulary = replace(vocabulary, spelling_policy="merge")
        warning = checked_vocabulary.check_merged_spellings(prefix)
        if warning and counts.keys() - base_vocabulary.counts.keys():
            fit_context.warn(warning)

        if keep_names:
            Vocabulary(counts, base_vocabulary.spelling_policy).reject_padded_numbers(prefix)
            vocabulary = base_vocabulary.with_added_counts(_select_new_values(counts, base_vocabulary))
        return replace(self, vocabulary=vocabulary)

    def convert_values(self, values: Array, previous_feature: Self) -> Array:
        new_codes = [self._encode_text(name, MISSING_CODE) for name in previous_feature.categories]
        # The two negative codes index the last two entries, and so map to themselves.
        return np.array([*new_codes, UNSEEN_CODE, MISSING_CODE], np.int32)[values]

    def apply_markers(self, values: Array, missing_markers: MissingMarkers) -> tuple[Self, Array]:
        added_markers = missing_markers.for_column(self.column_indices[0]).added
        if not added_markers:
            return self, values
        # A standard marker is in the vocabulary only if it was declared to be a value, so it is not applied.
        markers = MissingMarkers(added_markers, removed=STANDARD_MARKERS)
        counts = self.vocabulary.counts
        marker_mask = ColumnCells(arrow.from_strings(list(counts)), markers).missing_mask
        if not marker_mask.any():
            return self, values
        remaining_counts = {text: counts[text] for text, is_marker in zip(counts, marker_mask) if not is_marker}
        feature = replace(self, vocabulary=replace(self.vocabulary, counts=remaining_counts))
        return feature, feature.convert_values(values, self)

    def with_spellings(self, spelling_policy: str) -> Self:
        feature = replace(self, vocabulary=replace(self.vocabulary, spelling_policy=spelling_policy))
        return feature if feature.categories == self.categories else self

    def format_value(self, value: Any, digits: int = 7) -> str:
        if value >= 0:
            return self.categories[value]
        return "?" if value == MISSING_CODE else "(new)"

    def to_json(self, value: Any) -> Any:
        return self.categories[value] if value >= 0 else None

    def describe_range(self, extremes: Array, digits: int = 4) -> str:
        return format_list(self.categories, 8)

    def range_to_json(self, extremes: Array) -> dict[str, Any]:
        return {"kind": "categories", "values": self.categories}

    @property
    def expected_input(self) -> str:
        return f"one of {format_list(self.categories, 30)}"

    def serialize(self) -> dict[str, Any]:
        return {"counts": self.vocabulary.counts, "spellings": self.vocabulary.spelling_policy}

    @classmethod
    def deserialize(cls, name: str, column_indices: tuple[int, ...], state: Mapping[str, Any]) -> Self:
        (column_index,) = column_indices
        counts = {text: int(count) for text, count in state["counts"].items()}
        return cls(name, (column_index,), Vocabulary(counts, state["spellings"]))


def _select_new_values(counts: Mapping[str, int], vocabulary: Vocabulary) -> dict[str, int]:
    """Return the entries of `counts` that do not match a category of `vocabulary`."""
    exact_matches = counts.keys() & vocabulary.counts.keys()
    unavailable_codes: set[int | None] = {None}
    if vocabulary.spelling_policy == "keep":
        # 1.10 matches the model's 1.1 only if this file does not also contain 1.1.
        unavailable_codes.update(vocabulary.get_codes(exact_matches))
    return {
        text: count
        for text, count in counts.items()
        if text not in exact_matches and vocabulary.find_code(text) in unavailable_codes
    }
