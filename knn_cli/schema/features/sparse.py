"""The interfaces of a feature type with very many dimensions, of which few are nonzero in any row."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

from knn_cli.schema.features.base import Feature, StorageType
from knn_cli.utils.arrays import Array


class SparseValues(Protocol):
    """The raw values of a sparse feature, one per row."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any) -> Any:
        """Index the rows as NumPy does. A scalar index returns a value for `Feature.format_value`."""

    def append_rows(self, others: Sequence[Self]) -> Self:
        """Return these rows followed by those of `others`."""

    def hash_rows(self) -> Array:
        """Return a uint64 hash for each row. Rows with the same vector have the same hash."""

    def get_missing_mask(self) -> Array: ...

    def serialize(self) -> dict[str, Array]: ...


class SparseTransform(Protocol):
    """A mapping from raw values to sparse vectors, fitted to the training rows."""

    @property
    def has_variance(self) -> bool:
        """False if all training rows have the same vector."""

    def to_matrix(self, values: Any, scale: str) -> Any:
        """Return a SciPy CSR array of float64, with sorted indices and one row per value."""

    def get_scale_factor(self, scale: str) -> float:
        """Return the factor by which every difference between rows of `to_matrix` is multiplied."""

    def extend_dimensions(self, values: Any) -> SparseTransform:
        """Return a transform with the same scaling that also distinguishes the appended `values`."""

    def serialize(self) -> dict[str, Array]: ...


@dataclass(frozen=True)
class SparseFeature(Feature):
    """Values are `SparseValues`. In every per-dimension array, the whole feature has a single entry."""

    storage_type: ClassVar[StorageType] = StorageType.SPARSE

    def recognises_cell(self, cell: str) -> bool:
        return True

    def factorize(self, values: Any) -> tuple[Array, SparseValues] | None:
        """Return `(codes, distinct_values)`, with `MISSING_CODE` where missing, or None if the type is not imputed."""
        return None

    @abstractmethod
    def fit(self, values: Any) -> SparseTransform:
        """Return the transform fitted to the training `values`."""

    @abstractmethod
    def summarize_groups(self, values: Any, group_indices: Array, group_count: int) -> SparseValues:
        """Return a representative value of each group, for display. `group_indices` has shape (row_count,)."""

    @abstractmethod
    def deserialize_arrays(self, arrays: Mapping[str, Array]) -> tuple[SparseValues, SparseTransform]:
        """Invert `serialize` of the values and of the transform. Raises the same errors as `deserialize`."""
