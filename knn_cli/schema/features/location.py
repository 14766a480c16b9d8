"""Geographic locations, stored as Cartesian points so that their distance is the chord length in kilometres."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from knn_cli.errors import UsageError
from knn_cli.io import arrow
from knn_cli.io.number_formats import PLAIN_STYLE
from knn_cli.messages import Hint, Option, quote
from knn_cli.schema.columns.cells import ColumnCells, TableCells, find_numeric_markers
from knn_cli.schema.columns.formatting import ColumnFormat
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.columns.selectors import find_columns
from knn_cli.schema.features.base import Feature, FeatureOption, FitContext
from knn_cli.schema.features.context import TransformContext
from knn_cli.schema.features.number import NumberFeature
from knn_cli.utils.arrays import Array, mask_with_nan
from knn_cli.utils.formatting import format_number, to_json_number

EARTH_RADIUS_KM = 6371.0088  # mean radius
NO_LOCATION = "none"  # the value of --place that disables detection
NO_LOCATION_HINT = Hint(t" If the columns are not a location, give {Option('place', NO_LOCATION)}.")
# A few out-of-range values are errors. Many imply that the column has another unit, such as metres.
MIN_IN_RANGE_FRACTION = 0.6
# Every match of a `name_pattern` contains one of these, which are faster to search for.
NAME_FRAGMENTS = ("lat", "lon", "lng", "度", "도")


class GeographicAxis(NamedTuple):
    name: str
    min_degrees: int
    max_degrees: int
    name_pattern: re.Pattern[str]  # matches the keyword in a case-folded column name


LATITUDE = GeographicAxis("latitude", -90, 90, re.compile(r"(?<![a-z])lat(?:itude)?(?![a-z])|latitude|纬度|緯度|위도"))
LONGITUDE = GeographicAxis(
    "longitude", -180, 360, re.compile(r"(?<![a-z])(?:long?|lng|longitude)(?![a-z])|longitude|经度|經度|経度|경도")
)
GEOGRAPHIC_AXES = (LATITUDE, LONGITUDE)
NAME_PATTERNS = (LATITUDE.name_pattern, LONGITUDE.name_pattern)


class LocationPair(NamedTuple):
    """The typed form of `--place LAT,LON`: two column indices."""

    latitude_index: int
    longitude_index: int


@dataclass(frozen=True)
class LocationFeature(Feature):
    """Values are Earth-centred coordinates in kilometres: float64 of shape (row_count, 3), NaN where missing."""

    type_name = "place"
    report_heading = "Places"
    option = FeatureOption("place", "LAT,LON", "Read these two columns as one place; none for no places.")
    has_numeric_cells = True
    dimension_count = 3
    expected_input = "a latitude and a longitude"

    coordinate_features: tuple[NumberFeature, ...]  # parse and format the latitude and the longitude
    uses_360_longitudes: bool = False  # The training data had longitudes above 180.
    origin_is_missing: bool = False  # The location 0,0 is a sentinel, since it is far from all training locations.

    @classmethod
    def find_option_columns(cls, option_values: Sequence[str | LocationPair], column_names: Sequence[str]) -> list[int]:
        return [column_index for pair in _parse_pairs(option_values, column_names) for column_index in pair]

    @classmethod
    def convert_parameter(cls, value: Any, find_index: Callable[[Any], int]) -> tuple[str | LocationPair, ...]:
        if isinstance(value, str):
            return (value,)
        is_list_of_pairs = all(isinstance(item, list | tuple) for item in value)
        pairs = []
        for columns in value if is_list_of_pairs else [value]:
            column_indices = list(dict.fromkeys(map(find_index, columns)))
            if len(column_indices) != 2:
                raise UsageError(f"place takes a latitude column and a longitude column, not {columns!r}.")
            pairs.append(LocationPair(*column_indices))
        return tuple(pairs)

    @classmethod
    def accepts_column(cls, profile: ColumnProfile, fit_context: FitContext) -> bool:
        if NO_LOCATION in fit_context.feature_options.get("place", ()):
            return False
        return _find_pair_by_name(profile, fit_context) is not None

    @classmethod
    def from_column(cls, profile: ColumnProfile, fit_context: FitContext) -> Self:
        requested_pairs = _parse_pairs(fit_context.feature_options.get("place", ()), fit_context.column_names)
        requested_pair = next((pair for pair in requested_pairs if profile.column_index in pair), None)
        column_indices = tuple(requested_pair or _find_pair_by_name(profile, fit_context) or ())
        if not all(column_index in fit_context.profiles for column_index in column_indices):
            raise UsageError(t"{Option('place')} needs two columns that are neither ignored nor the label.")
        latitude, longitude = (fit_context.profiles[column_index] for column_index in column_indices)
        return cls(
            f"{latitude.name},{longitude.name}",
            column_indices,
            (NumberFeature.from_column(latitude, fit_context), NumberFeature.from_column(longitude, fit_context)),
            uses_360_longitudes=bool((longitude.distinct_numbers > 180).any()),
        )

    def parse_values(self, transform_context: TransformContext) -> Array:
        latitudes, longitudes = (
            feature.parse_values(transform_context).astype(np.float64) for feature in self.coordinate_features
        )
        is_origin = (latitudes == 0) & (longitudes == 0)
        hint = NO_LOCATION_HINT if transform_context.is_training else ""
        for column_index, degrees, axis in zip(self.column_indices, (latitudes, longitudes), GEOGRAPHIC_AXES):
            invalid_rows = np.flatnonzero((degrees < axis.min_degrees) | (degrees > axis.max_degrees))
            problem = f"which is not a {axis.name} from {axis.min_degrees} to {axis.max_degrees}."
            transform_context.reject_cells(column_index, invalid_rows, problem, hint)
            degrees[invalid_rows] = 0
        if self._is_origin_a_sentinel(transform_context.cells.missing_markers) and is_origin.any():
            latitudes = mask_with_nan(latitudes, is_origin)
            longitudes = mask_with_nan(longitudes, is_origin)
            self._add_sentinel_warning(transform_context)
        transform_context.missing_counts[self.name] = int(np.isnan(latitudes + longitudes).sum())
        return _to_cartesian(latitudes, longitudes)

    def _add_sentinel_warning(self, transform_context: TransformContext) -> None:
        option = transform_context.create_option("not-missing", self.column_indices[0], "0")
        hint = Hint(t" If it is a value, give {option}.")
        transform_context.warnings["sentinel", self.name] = (
            t"{transform_context.table.source}: read the location 0,0 in {quote(self.name)} as missing, "
            t"since it is far from all others.{hint}"
        )

    def _is_origin_a_sentinel(self, missing_markers: MissingMarkers) -> bool:
        """Return `origin_is_missing`, unless --not-missing lists zero for either column."""
        if not self.origin_is_missing:
            return False
        return not any(_contains_zero(missing_markers.for_column(index).removed) for index in self.column_indices)

    def find_named_sentinels(self, cells: TableCells) -> Array:
        """Return a row mask of the locations 0,0, if --missing lists zero for either column."""
        is_zero_a_marker = any(_contains_zero(cells[index].missing_markers.added) for index in self.column_indices)
        is_origin = np.full(len(cells.table), is_zero_a_marker)
        if is_zero_a_marker:
            for feature, column_index in zip(self.coordinate_features, self.column_indices):
                unmarked_cells = ColumnCells(cells[column_index].cells, MissingMarkers())
                degrees, _ = unmarked_cells.parse_numbers_in_any_style(feature.style, ".,")
                is_origin &= degrees == 0
        return is_origin

    def recognises_cell(self, cell: str) -> bool:
        return self.coordinate_features[0].recognises_cell(cell)

    def _to_degrees(self, points: Array) -> tuple[Array, Array]:
        """Return `(latitudes, longitudes)` for Cartesian points of shape (3,) or (row_count, 3)."""
        x, y, z = np.asarray(points, np.float64).T
        latitudes, longitudes = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]).round(10)
        if self.uses_360_longitudes:
            longitudes = longitudes % 360
        return latitudes + 0.0, longitudes + 0.0  # Adding 0.0 converts -0.0 to 0.0.

    def apply_markers(self, values: Array, missing_markers: MissingMarkers) -> tuple[Self, Array]:
        latitudes, longitudes = (
            feature.apply_markers(degrees, missing_markers)[1]
            for feature, degrees in zip(self.coordinate_features, self._to_degrees(values))
        )
        marker_mask = np.isnan(latitudes + longitudes) & ~np.isnan(values[:, 0])
        return self, mask_with_nan(values, marker_mask[:, None])

    def format_cells(
        self, values: Array, observed_values: Array | None, column_formats: Sequence[ColumnFormat]
    ) -> list[arrow.StringArray]:
        degrees = self._to_degrees(values)
        observed_degrees = (None, None) if observed_values is None else self._to_degrees(observed_values)
        return [
            feature.format_cells(degrees[index], observed_degrees[index], [column_formats[index]])[0]
            for index, feature in enumerate(self.coordinate_features)
        ]

    def format_value(self, value: Any, digits: int = 7) -> str:
        if math.isnan(value[0]):
            return "?"
        return ",".join(format_number(float(degrees), digits) for degrees in self._to_degrees(value))

    def to_json(self, value: Any) -> Any:
        if math.isnan(value[0]):
            return None
        return [to_json_number(float(degrees)) for degrees in self._to_degrees(value)]

    def describe_range(self, extremes: Array, digits: int = 4) -> str:
        return f"{format_number(_compute_diagonal_km(extremes), 3)} km across"

    def range_to_json(self, extremes: Array) -> dict[str, Any]:
        return {"kind": self.type_name, "km_across": to_json_number(_compute_diagonal_km(extremes))}

    def serialize(self) -> dict[str, Any]:
        return {
            "degrees": [{"name": feature.name, **feature.serialize()} for feature in self.coordinate_features],
            "eastward": self.uses_360_longitudes,
            "origin_is_missing": self.origin_is_missing,
        }

    @classmethod
    def deserialize(cls, name: str, column_indices: tuple[int, ...], state: Mapping[str, Any]) -> Self:
        if len(column_indices) != len(GEOGRAPHIC_AXES):
            raise ValueError("a location must have two columns")
        coordinate_features = tuple(
            NumberFeature.deserialize(str(coordinate_state["name"]), (column_index,), coordinate_state)
            for column_index, coordinate_state in zip(column_indices, state["degrees"], strict=True)
        )
        return cls(name, column_indices, coordinate_features, bool(state["eastward"]), bool(state["origin_is_missing"]))


def _contains_zero(markers: tuple[str, ...]) -> bool:
    return bool(find_numeric_markers(np.zeros(1), MissingMarkers(added=markers), PLAIN_STYLE)[0])


def _compute_diagonal_km(extremes: Array) -> float:
    """Return the diagonal of the bounding box, limited to the Earth's diameter."""
    return min(math.dist(*extremes), 2 * EARTH_RADIUS_KM)


def _to_cartesian(latitudes: Array, longitudes: Array) -> Array:
    """Return points of shape (row_count, 3). Each location has exactly one, also on the antimeridian and at a pole."""
    longitudes = np.where(longitudes >= 180, longitudes - 360, longitudes)
    parallel_radii = np.where(np.abs(latitudes) == 90, 0, EARTH_RADIUS_KM * np.cos(np.radians(latitudes)))
    x = parallel_radii * np.cos(np.radians(longitudes))
    y = parallel_radii * np.sin(np.radians(longitudes))
    z = EARTH_RADIUS_KM * np.sin(np.radians(latitudes)) + 0 * longitudes  # NaN if the longitude is missing
    return np.column_stack([x, y, z])


def _parse_pairs(option_values: Sequence[str | LocationPair], column_names: Sequence[str]) -> list[LocationPair]:
    """Return the column pairs that the distinct values of --place specify."""
    option = Option("place")
    pairs = []
    for option_value in dict.fromkeys(option_values):
        if isinstance(option_value, LocationPair):
            pairs.append(option_value)
        elif option_value != NO_LOCATION:
            column_indices = find_columns([option_value], column_names, option)
            if len(column_indices) != 2:
                raise UsageError(t"{option} takes a latitude column and a longitude column, not {quote(option_value)}.")
            pairs.append(LocationPair(*column_indices))
    return pairs


def _get_name_stem(column_name: str, axis: GeographicAxis) -> str | None:
    """Return the name without the axis keyword, such as `pickup_` for `pickup_lat`, or None if it has no keyword."""
    snake_case_name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column_name).casefold()
    stem, match_count = axis.name_pattern.subn("", snake_case_name)
    return stem if match_count else None


def _find_pair_by_name(profile: ColumnProfile, fit_context: FitContext) -> LocationPair | None:
    """Return the only latitude and longitude columns that share the column's name stem, if it is one of them."""
    if profile.is_matrix_column or not any(fragment in profile.name.casefold() for fragment in NAME_FRAGMENTS):
        return None
    for stem in {_get_name_stem(profile.name, axis) for axis in GEOGRAPHIC_AXES} - {None}:
        latitude_indices, longitude_indices = (
            [index for index, candidate in fit_context.profiles.items() if _is_coordinate_column(candidate, axis, stem)]
            for axis in GEOGRAPHIC_AXES
        )
        if len(latitude_indices) == len(longitude_indices) == 1:
            pair = LocationPair(latitude_indices[0], longitude_indices[0])
            if profile.column_index in pair:
                return pair
    return None


def _is_coordinate_column(profile: ColumnProfile, axis: GeographicAxis, stem: str | None) -> bool:
    if profile.has_requested_type or _get_name_stem(profile.name, axis) != stem or not profile.is_numeric:
        return False
    numbers = profile.distinct_numbers
    is_in_range = (numbers >= axis.min_degrees) & (numbers <= axis.max_degrees)
    return bool(len(numbers) and np.mean(is_in_range) > MIN_IN_RANGE_FRACTION)
