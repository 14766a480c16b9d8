"""The base class of text and tags, whose cells are stored verbatim and compared as term vectors."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from knn_cli.io import arrow
from knn_cli.schema.columns.cells import ColumnCells
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.features.context import TransformContext
from knn_cli.schema.features.sparse import SparseFeature
from knn_cli.schema.features.text_values import TextValues, Tokenizer
from knn_cli.schema.features.tf_idf import TfIdf
from knn_cli.utils.arrays import Array, sample_indices

KEYWORD_SAMPLE_SIZE = 20_000
KEYWORDS_PER_GROUP = 3


@dataclass(frozen=True)
class TermFeature(SparseFeature):
    """Values are `TextValues`."""

    accepts_any_cell = True

    @property
    @abstractmethod
    def tokenizer(self) -> Tokenizer: ...

    @abstractmethod
    def deserialize_transform(self, arrays: Mapping[str, Array]) -> TfIdf: ...

    @abstractmethod
    def extract_keywords(self, text: str) -> set[str]:
        """Return the parts of a cell that a report may list."""

    def parse_values(self, transform_context: TransformContext) -> TextValues:
        cells = transform_context.cells[self.column_indices[0]]
        transform_context.missing_counts[self.name] = int(cells.missing_mask.sum())
        return TextValues(arrow.replace_cells(cells.trimmed_texts, cells.missing_mask), self.tokenizer)

    def create_missing_values(self, row_count: int) -> TextValues:
        return TextValues(arrow.from_strings([""] * row_count), self.tokenizer)

    def apply_markers(self, values: TextValues, missing_markers: MissingMarkers) -> tuple[Self, TextValues]:
        added_markers = missing_markers.for_column(self.column_indices[0]).added
        marker_mask = ColumnCells(values.strings, missing_markers).is_in(added_markers) & ~values.get_missing_mask()
        if not marker_mask.any():
            return self, values
        return self, TextValues(arrow.replace_cells(values.strings, marker_mask), self.tokenizer)

    def summarize_groups(self, values: TextValues, group_indices: Array, group_count: int) -> TextValues:
        """Return the most distinctive keywords of each group, ranked by `count_in_group ** 2 / total_count`."""
        content_order = np.lexsort((group_indices, values.hash_rows()))  # The sample must not depend on row order.
        row_indices = content_order[sample_indices(len(values), KEYWORD_SAMPLE_SIZE)]
        texts = arrow.take_rows(values.strings, row_indices).to_pylist()
        counts_by_group: list[Counter[str]] = [Counter() for _ in range(group_count)]
        total_counts: Counter[str] = Counter()
        for text, group_index in zip(texts, group_indices[row_indices].tolist()):
            keywords = self.extract_keywords(text)
            counts_by_group[group_index].update(keywords)
            total_counts.update(keywords)

        def select_keywords(counts: Counter[str]) -> list[str]:
            ranked_keywords = sorted(counts, key=lambda word: (-(counts[word] ** 2) / total_counts[word], word))
            return ranked_keywords[:KEYWORDS_PER_GROUP]

        summaries = [", ".join(select_keywords(counts)) for counts in counts_by_group]
        return TextValues(arrow.from_strings(summaries), self.tokenizer)

    def format_value(self, value: Any, digits: int = 7) -> str:
        return " ".join(value.split()) or "?"

    def to_json(self, value: Any) -> Any:
        return value or None

    def range_to_json(self, extremes: Array) -> dict[str, Any]:
        return {"kind": self.type_name}

    def deserialize_arrays(self, arrays: Mapping[str, Array]) -> tuple[TextValues, TfIdf]:
        strings = arrow.from_utf8(arrays["utf8"], arrays["lengths"])
        return TextValues(strings, self.tokenizer), self.deserialize_transform(arrays)
