"""The raw values of a text or tags feature."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from knn_cli.io import arrow
from knn_cli.schema.columns.tokenizer import TermCounts
from knn_cli.utils.arrays import Array

type Tokenizer = Callable[[arrow.StringArray], TermCounts]


class TextValues:
    """`SparseValues` that store the cells verbatim, with an empty string where missing."""

    def __init__(self, strings: arrow.StringArray, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.strings = arrow.combine_chunks(strings.cast(pa.large_string()))
        self._terms: TermCounts | None = None

    def __len__(self) -> int:
        return len(self.strings)

    @property
    def terms(self) -> TermCounts:
        """The term counts, which are computed on first access and inherited by row subsets."""
        if self._terms is None:
            self._terms = self.tokenizer(self.strings)
        return self._terms

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, slice):
            row_indices = np.arange(*rows.indices(len(self)))
        elif np.ndim(rows):
            row_indices = np.flatnonzero(rows) if rows.dtype == bool else rows
        else:
            return self.strings[int(rows)].as_py()
        subset = TextValues(arrow.take_rows(self.strings, row_indices), self.tokenizer)
        if self._terms is not None:
            keys, counts, hashes = self._terms
            subset._terms = TermCounts(keys, counts[row_indices], hashes[row_indices])
        return subset

    def append_rows(self, others: Sequence[TextValues]) -> TextValues:
        strings = arrow.concatenate_arrays([values.strings for values in (self, *others)])
        return TextValues(strings, self.tokenizer)

    def hash_rows(self) -> Array:
        return self.terms.hashes

    def get_missing_mask(self) -> Array:
        return arrow.get_blank_mask(self.strings)

    def serialize(self) -> dict[str, Array]:
        utf8 = np.frombuffer(arrow.to_bytes(self.strings), np.uint8)
        return {"utf8": utf8, "lengths": arrow.get_byte_lengths(self.strings)}
