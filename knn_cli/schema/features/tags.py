"""Sets of delimited tags, compared as L2-normalized indicator vectors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc

from knn_cli.io import arrow
from knn_cli.schema.columns.formatting import ColumnFormat
from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.columns.tags import DELIMITERS, count_tags, infer_tag_delimiter, normalize_tag
from knn_cli.schema.features.base import MISSING_CODE, FitContext
from knn_cli.schema.features.term_feature import TermFeature
from knn_cli.schema.features.text_values import TextValues, Tokenizer
from knn_cli.schema.features.tf_idf import TfIdf
from knn_cli.utils.arrays import Array


@dataclass(frozen=True)
class TagsFeature(TermFeature):
    type_name = "tags"
    report_heading = "Tags"

    delimiter: str  # one of `DELIMITERS`

    @classmethod
    def accepts_column(cls, profile: ColumnProfile, fit_context: FitContext) -> bool:
        summary = profile.summary
        if summary.declared_type == "text" or summary.has_declared_categories or summary.unlisted_count:
            return False
        return infer_tag_delimiter(profile) is not None

    @classmethod
    def from_column(cls, profile: ColumnProfile, fit_context: FitContext) -> Self:
        delimiter = infer_tag_delimiter(profile)
        assert delimiter is not None, "`accepts_column` must have returned True."
        return cls(profile.name, (profile.column_index,), delimiter)

    @property
    def tokenizer(self) -> Tokenizer:
        return partial(count_tags, delimiter=self.delimiter)

    def fit(self, values: TextValues) -> TfIdf:
        return TfIdf.fit(values, use_idf=False)

    def deserialize_transform(self, arrays: Mapping[str, Array]) -> TfIdf:
        return TfIdf.deserialize(arrays)

    def extract_keywords(self, text: str) -> set[str]:
        return {normalize_tag(tag) for tag in text.split(self.delimiter)} - {""}

    def factorize(self, values: TextValues) -> tuple[Array, TextValues]:
        """Return `(codes, distinct_values)`. Equal sets share a code, whose value is the spelling that sorts first."""
        row_indices = np.flatnonzero(~values.get_missing_mask())
        spelling_order = arrow.to_numpy(pc.sort_indices(arrow.take_rows(values.strings, row_indices)))
        row_indices = row_indices[spelling_order]
        hashes = values.hash_rows()[row_indices]
        _, first_indices, inverse_indices = np.unique(hashes, return_index=True, return_inverse=True)
        codes = np.full(len(values), MISSING_CODE, np.int32)
        codes[row_indices] = inverse_indices
        return codes, values[row_indices[first_indices]]

    def format_cells(
        self, values: Any, observed_values: Array | None, column_formats: Sequence[ColumnFormat]
    ) -> list[arrow.StringArray]:
        return [arrow.to_text(values.strings)]

    def describe_range(self, extremes: Array, digits: int = 4) -> str:
        return "any tags"

    @property
    def expected_input(self) -> str:
        return f"tags separated by '{self.delimiter}'"

    def serialize(self) -> dict[str, Any]:
        return {"delimiter": self.delimiter}

    @classmethod
    def deserialize(cls, name: str, column_indices: tuple[int, ...], state: Mapping[str, Any]) -> Self:
        (column_index,) = column_indices
        if state["delimiter"] not in DELIMITERS:
            raise ValueError("unknown tag delimiter")
        return cls(name, (column_index,), state["delimiter"])
