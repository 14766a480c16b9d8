"""Convert term counts to L2-normalized TF-IDF vectors, with sublinear term frequency and smoothed IDF."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from knn_cli.schema.features.base import UNIFORM_STD
from knn_cli.schema.features.text_values import TextValues
from knn_cli.utils.arrays import Array, find_sorted_indices, iterate_slices, sort_unique

VALUES_PER_CHUNK = 1 << 18
INDICES_PER_BINCOUNT = 1 << 22


@dataclass(frozen=True)
class TfIdf:
    """A `SparseTransform` with `term_count + 2` dimensions.

    The last two are for texts without terms and for out-of-vocabulary terms.
    """

    term_keys: Array  # the sorted uint64 keys of the training terms, shape (term_count,)
    idf: Array  # shape (term_count,)
    total_std: float  # the square root of the total variance of the training vectors
    unseen_idf: float  # the weight of an out-of-vocabulary term; 0 drops such terms

    @classmethod
    def fit(cls, values: TextValues, use_idf: bool = True, drop_unseen: bool = False) -> TfIdf:
        keys, counts, hashes = values.terms
        row_count = len(values)
        document_counts = np.zeros(len(keys), np.intp)
        for entry_slice in iterate_slices(counts.nnz + 1, INDICES_PER_BINCOUNT):
            document_counts += np.bincount(counts.indices[entry_slice], minlength=len(keys))
        is_used = document_counts > 0
        document_counts = np.append(document_counts[is_used], 0)  # The last entry is for out-of-vocabulary terms.
        idf = np.log((1 + row_count) / (1 + document_counts)) + 1 if use_idf else np.ones(len(document_counts))
        unseen_idf = 0.0 if drop_unseen else float(idf[-1])
        transform = cls(keys[is_used], idf[:-1], 0.0, unseen_idf)
        if (hashes == hashes[0]).all():
            return transform
        mean_vector = sum(chunk.sum(axis=0) for _, chunk in transform._iterate_chunks(values)) / row_count
        total_variance = 1 - float(np.square(mean_vector).sum())  # Every vector has norm 1.
        return replace(transform, total_std=math.sqrt(total_variance) if total_variance > 1e-12 else 0.0)

    def extend_dimensions(self, values: TextValues) -> TfIdf:
        """Add a dimension for each out-of-vocabulary term of `values`. On the shared one, such terms would be equal."""
        if not self.unseen_idf:
            return self
        appended_keys = values.terms.keys[values.terms.counts.indices]
        term_keys = sort_unique(np.concatenate([self.term_keys, appended_keys]))
        idf = np.append(self.idf, self.unseen_idf)[find_sorted_indices(self.term_keys, term_keys)]
        return replace(self, term_keys=term_keys, idf=idf)

    @property
    def has_variance(self) -> bool:
        return self.total_std > 0

    def get_scale_factor(self, scale: str) -> float:
        if scale == "none":
            return 1.0
        return UNIFORM_STD[scale] / self.total_std if self.has_variance else 0.0

    def to_matrix(self, values: TextValues, scale: str) -> Any:
        """Return a CSR array of shape (row_count, term_count + 2).

        The chunks are copied into preallocated arrays, since stacking them would take twice the memory.
        """
        counts = values.terms.counts
        capacity = counts.nnz + len(values)
        index_dtype = np.int32 if capacity < 1 << 31 else np.int64
        data = np.empty(capacity)
        indptr = np.zeros(len(values) + 1, index_dtype)
        # Training rows usually have the sparsity pattern of their counts, and then share that index array.
        can_share_indices = np.array_equal(self.term_keys, values.terms.keys) and np.diff(counts.indptr).all()
        indices = counts.indices if can_share_indices else np.empty(capacity, index_dtype)
        for row_slice, chunk in self._iterate_chunks(values):
            indptr[row_slice.start + 1 : row_slice.stop + 1] = indptr[row_slice.start] + chunk.indptr[1:]
            entry_slice = slice(indptr[row_slice.start], indptr[row_slice.stop])
            data[entry_slice] = chunk.data
            if not can_share_indices:
                indices[entry_slice] = chunk.indices
        entry_count = indptr[-1]
        return csr_array((data[:entry_count], indices[:entry_count], indptr), (len(values), len(self.term_keys) + 2))

    def _iterate_chunks(self, values: TextValues) -> Iterator[tuple[slice, Any]]:
        """Yield `(row_slice, vectors)` for consecutive chunks of rows."""
        keys, counts, _ = values.terms
        dimension_map = find_sorted_indices(self.term_keys, keys)
        rows_per_chunk = max(VALUES_PER_CHUNK, len(self.term_keys)) * len(values) // (counts.nnz + 1)
        for row_slice in iterate_slices(len(values), rows_per_chunk):
            yield row_slice, self._compute_unit_vectors(counts, row_slice, dimension_map)

    def _compute_unit_vectors(self, counts: Any, row_slice: slice, dimension_map: Array) -> Any:
        """Return the vectors of `counts[row_slice]` as a CSR array.

        `dimension_map` has the dimension of each column of `counts`, or -1 for an out-of-vocabulary term.
        """
        indptr = counts.indptr[row_slice.start : row_slice.stop + 1]
        entry_slice = slice(indptr[0], indptr[-1])
        indptr = indptr - indptr[0]
        row_count = len(indptr) - 1
        dimensions = dimension_map.take(counts.indices[entry_slice])
        weights = np.log(counts.data[entry_slice], dtype=np.float64) + 1

        unseen_norms = np.zeros(row_count)
        is_known = dimensions >= 0
        if not is_known.all():
            unseen_rows = np.repeat(np.arange(row_count), np.diff(indptr))[~is_known]
            unseen_norms = self.unseen_idf * np.sqrt(np.bincount(unseen_rows, weights[~is_known] ** 2, row_count))
            dimensions = dimensions[is_known]
            weights = weights[is_known]
            indptr = np.append(0, np.cumsum(is_known))[indptr]
        weights *= self.idf.take(dimensions)

        # A text without terms has a dimension of its own: as a zero vector, it would be a neighbour of every row.
        empty_dimension = len(self.term_keys)
        # No training row has an out-of-vocabulary term, so one dimension with their norm gives the exact distances.
        has_unseen = unseen_norms > 0
        has_extra_entry = has_unseen | (np.diff(indptr) == 0)
        if has_extra_entry.any():
            row_ends = indptr[1:][has_extra_entry]
            dimensions = np.insert(dimensions, row_ends, empty_dimension + has_unseen[has_extra_entry])
            weights = np.insert(weights, row_ends, np.where(has_unseen, unseen_norms, 1.0)[has_extra_entry])
            indptr = indptr + np.append(0, np.cumsum(has_extra_entry))

        row_norms = np.sqrt(np.add.reduceat(weights * weights, indptr[:-1]))
        weights /= np.repeat(row_norms, np.diff(indptr))
        return csr_array((weights, dimensions, indptr.astype(np.int32)), (row_count, empty_dimension + 2))

    def serialize(self) -> dict[str, Array]:
        return {
            "keys": self.term_keys,
            "rarity": self.idf,
            "spread": np.array([self.total_std]),
            "unseen_rarity": np.array([self.unseen_idf]),
        }

    @classmethod
    def deserialize(cls, arrays: Mapping[str, Array], drop_unseen: bool = False) -> TfIdf:
        keys = arrays["keys"]
        idf = arrays["rarity"].astype(np.float64)
        (total_std,) = arrays["spread"].tolist()
        (unseen_idf,) = [0.0] if drop_unseen else arrays["unseen_rarity"].tolist()
        has_valid_keys = keys.dtype == np.uint64 and keys.shape == (len(keys),) and (keys[1:] > keys[:-1]).all()
        has_valid_idf = idf.shape == keys.shape and ((idf >= 1) & (idf < 100)).all()
        has_valid_std = total_std == 0 or 1e-7 < total_std < 1.01
        has_valid_unseen_idf = drop_unseen or 1 <= unseen_idf < 100
        if not (has_valid_keys and has_valid_idf and has_valid_std and has_valid_unseen_idf):
            raise ValueError("invalid TF-IDF arrays")
        return cls(keys, idf, total_std, unseen_idf)
