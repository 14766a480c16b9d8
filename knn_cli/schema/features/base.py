"""The interface of a feature type. Generic code depends on it, and not on the concrete types."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from knn_cli.io import arrow
from knn_cli.messages import Column, Message, Option
from knn_cli.schema.columns.cells import TableCells
from knn_cli.schema.columns.formatting import ColumnFormat, format_values, round_half_away_from_zero
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.columns.selectors import find_columns
from knn_cli.schema.features.context import FeatureOptions, OptionValue, TransformContext
from knn_cli.utils.arrays import Array

MISSING_CODE = -1  # the category code of a missing cell
UNSEEN_CODE = -2  # the category code of a value that is not in the training data
MAX_MAGNITUDE = 1e300  # Above this, the difference between two numbers could overflow.
MAX_TICKS = 20
# The standard deviation of a uniformly distributed number under each scaling. The dimensions of a multidimensional
# feature are scaled so that this is their total standard deviation.
UNIFORM_STD = frozendict(minmax=12**-0.5, zscore=1.0)

# An array of shape (row_count,) or (row_count, dimension_count), or `SparseValues`.
type FeatureValues = Any


class StorageType(Enum):
    """How values are stored and compared. The search depends on the storage type, and never on the feature type."""

    NUMBERS = "numbers"  # NaN if missing
    CODES = "codes"  # indices into `Feature.categories`; any two distinct codes are equidistant
    SPARSE = "sparse"  # See `sparse.SparseFeature`.


class FeatureOption(NamedTuple):
    """A feature type's repeatable command-line option. The estimators have a parameter of the same name."""

    name: str
    metavar: str
    help: str


@dataclass(frozen=True)
class FitContext:
    """The table-level inputs for inferring a column's feature type and fitting the feature."""

    source: str
    column_names: Sequence[str]
    profiles: Mapping[int, ColumnProfile]  # the candidate feature columns, by column index
    warn: Callable[[Message], None]
    feature_options: FeatureOptions = field(default_factory=dict)
    spellings: str | None = None  # the value of --spellings
    decimal: str | None = None  # the value of --decimal
    image_shape: tuple[int, ...] | None = None  # starts with (height, width), if each row is an image
    sparse_columns: range | None = None  # the column numbers, if the first column holds a sparse matrix

    def describe_column(self, column_index: int) -> Message:
        """Return the prefix of a message about a column, such as "data.csv: column 'age'"."""
        return t"{self.source}: column {Column(self.column_names[column_index])}"


@dataclass(frozen=True)
class Feature(ABC):
    """One attribute of each row, which is read from one or more columns and has one or more dimensions."""

    type_name: ClassVar[str]  # the "kind" in JSON output and the model file
    report_heading: ClassVar[str]  # the heading under which a report lists features of this type
    storage_type: ClassVar[StorageType] = StorageType.NUMBERS
    option: ClassVar[FeatureOption | None] = None
    has_numeric_cells: ClassVar[bool] = False  # If True, the cells are used to infer a file's decimal separator.
    accepts_any_cell: ClassVar[bool] = False  # If True, a query of only this feature may contain any separator.

    name: str
    column_indices: tuple[int, ...]  # indices in the training file

    @property
    def dimension_count(self) -> int:
        return 1

    @property
    def categories(self) -> tuple[str, ...]:
        """The name of each code. Empty unless the storage type is `CODES`."""
        return ()

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """The shape of the image, if this feature is one of its pixels."""
        return None

    @property
    def sparse_columns(self) -> range | None:
        """The column numbers, if this feature is a whole sparse table."""
        return None

    # Options and type inference

    @classmethod
    def find_option_columns(cls, option_values: Sequence[OptionValue], column_names: Sequence[str]) -> list[int]:
        """Return the indices of the columns that this type's option selects."""
        if cls.option is None:
            return []
        return find_columns(option_values, column_names, Option(cls.option.name))

    @classmethod
    def convert_parameter(cls, value: Any, find_index: Callable[[Any], int]) -> tuple[OptionValue, ...]:
        """Return the option values for an estimator parameter. `find_index` resolves one column of X."""
        return tuple(map(find_index, to_list(value)))

    @classmethod
    @abstractmethod
    def accepts_column(cls, profile: ColumnProfile, fit_context: FitContext) -> bool:
        """Return True if a column whose type no option specifies has this type."""

    @classmethod
    @abstractmethod
    def from_column(cls, profile: ColumnProfile, fit_context: FitContext) -> Self:
        """Return the fitted feature that includes the column."""

    # Parsing

    @abstractmethod
    def parse_values(self, transform_context: TransformContext) -> FeatureValues:
        """Return the value of each row, and record invalid, missing and unseen cells in `transform_context`."""

    @abstractmethod
    def recognises_cell(self, cell: str) -> bool:
        """Return True if `cell` looks like a value of this feature. Used to distinguish a data row from a header."""

    def extend_with_cells(self, cells: TableCells, fit_context: FitContext) -> Self:
        """Return the feature extended to cover the cells of an additional training file."""
        return self

    def convert_values(self, values: FeatureValues, previous_feature: Self) -> FeatureValues:
        """Return `values`, which `previous_feature` encoded, in this feature's encoding."""
        return values

    def create_missing_values(self, row_count: int) -> FeatureValues:
        """Return the values of `row_count` rows in which the feature is missing."""
        shape = (row_count,) if self.dimension_count == 1 else (row_count, self.dimension_count)
        if self.storage_type is StorageType.CODES:
            return np.full(shape, MISSING_CODE, np.int32)
        return np.full(shape, np.nan, np.float32)

    def apply_markers(self, values: FeatureValues, missing_markers: MissingMarkers) -> tuple[Self, FeatureValues]:
        """Return `(feature, values)` after applying markers to values that were parsed without them.

        If no value changes, the same `values` object is returned.
        """
        return self, values

    def with_spellings(self, spelling_policy: str) -> Self:
        """Return the feature with `spelling_policy` for future rows, or `self` if existing values would change."""
        return self

    # Formatting

    @abstractmethod
    def format_value(self, value: Any, digits: int = 7) -> str:
        """Return one row's value in the user's notation, with at most `digits` significant digits."""

    @abstractmethod
    def to_json(self, value: Any) -> Any:
        """Return one row's value as a JSON-serializable object."""

    def format_cells(
        self, values: Array, observed_values: Array | None, column_formats: Sequence[ColumnFormat]
    ) -> list[arrow.StringArray]:
        """Return `values` as cells, one array per column, with no more precision than `observed_values` have."""
        codes = round_half_away_from_zero(values, 0).astype(np.intp)
        return [format_values(codes, self.format_value)]

    @property
    @abstractmethod
    def expected_input(self) -> str:
        """A noun phrase that describes a valid value, such as "a number", for prompts and errors."""

    def describe_range(self, extremes: Array, digits: int = 4) -> str:
        """Return the range of the training values as text. `extremes` is each dimension's `[minimum, maximum]`."""
        return " to ".join(self.format_value(value, digits) for value in extremes)

    def range_to_json(self, extremes: Array) -> dict[str, Any]:
        """Return the JSON counterpart of `describe_range`."""
        return {"kind": self.type_name, "min": self.to_json(extremes[0]), "max": self.to_json(extremes[1])}

    def get_tick_labels(self, extremes: Array) -> dict[float, str]:
        """Return the tick labels of a plot axis by coordinate. An empty result selects the default numeric ticks."""
        if len(self.categories) > MAX_TICKS:
            return {}
        return dict(enumerate(self.categories))

    @property
    def report_entry(self) -> str | None:
        """The text that a report lists under `report_heading`, or None to omit the feature."""
        return self.name

    # Serialization

    @abstractmethod
    def serialize(self) -> dict[str, Any]:
        """Return the type-specific entries of the model file's header."""

    @classmethod
    @abstractmethod
    def deserialize(cls, name: str, column_indices: tuple[int, ...], state: Mapping[str, Any]) -> Self:
        """Invert `serialize`. Raises ValueError, KeyError or TypeError if the model file is corrupt."""


def require_string(value: object) -> str:
    """Return `value`, or raise TypeError if it is not a string."""
    if not isinstance(value, str):
        raise TypeError("expected a string")
    return value


def to_list(value: Any) -> list[Any]:
    """Return the items of an iterable, or `[value]` for a string or another scalar."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [value]


def are_all_valid(numbers: Array) -> bool:
    """Return True if no number is NaN or exceeds `MAX_MAGNITUDE`.

    The sum of squares decides this in one fast pass, unless it overflows.
    """
    if numbers.dtype.kind != "f":
        return True
    with np.errstate(all="ignore"):
        sum_of_squares = float(np.vdot(numbers, numbers))
    if np.isinf(sum_of_squares):
        return max(-float(numbers.min()), float(numbers.max())) <= MAX_MAGNITUDE
    return not np.isnan(sum_of_squares)
