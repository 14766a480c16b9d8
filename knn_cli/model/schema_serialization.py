"""Convert a schema to and from the `layout` key of the model file's header."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.features import FEATURE_TYPES
from knn_cli.schema.features.base import Feature, require_string
from knn_cli.schema.features.category import CategoryFeature
from knn_cli.schema.features.date import DateFeature
from knn_cli.schema.features.number import NumberFeature
from knn_cli.schema.ignore_reason import IgnoreReason
from knn_cli.schema.schema import Schema


def serialize_schema(schema: Schema) -> dict[str, Any]:
    column_overrides = schema.missing_markers.column_overrides
    markers_by_column = {str(index): _serialize_markers(markers) for index, markers in column_overrides.items()}
    return {
        "names": schema.column_names,
        "named": schema.has_header,
        "label": _serialize_feature(schema.label) if schema.label else None,
        "features": [_serialize_feature(feature) for feature in schema.features],
        "group": _serialize_feature(schema.group) if schema.group else None,
        "time": _serialize_feature(schema.time) if schema.time and schema.is_temporal else None,
        "ignored": {name: reason.value for name, reason in schema.ignored_columns.items()},
        "missing": _serialize_markers(schema.missing_markers) | {"columns": markers_by_column},
        "form": schema.format_name,
        "image_files": schema.is_from_image_files,
        "header_optional": schema.header_is_optional,
        "durations": "ticks" if schema.durations_in_ticks else "seconds",
        "first_index": schema.first_column_number,
        "id": schema.id_column,
        "shown_label": schema.display_label_columns,
        "shown": schema.display_columns,
    }


def deserialize_schema(record: dict[str, Any]) -> Schema:
    """Return the schema, or raise ValueError, TypeError or KeyError if `record` is invalid."""
    column_names = tuple(map(require_string, record["names"]))
    feature_types = {feature_type.type_name: feature_type for feature_type in FEATURE_TYPES}

    def deserialize_by_type(feature_record: dict[str, Any]) -> Feature:
        return _deserialize_feature(feature_record, feature_types[feature_record["kind"]], column_names)

    marker_records = record["missing"]["columns"]
    column_overrides = {int(index): _deserialize_markers(markers) for index, markers in marker_records.items()}
    display_label_columns = tuple(record.get("shown_label", ()))
    schema = Schema(
        column_names=column_names,
        has_header=bool(record["named"]),
        features=tuple(map(deserialize_by_type, record["features"])),
        label=deserialize_by_type(record["label"]) if record["label"] else None,
        group=_deserialize_feature(record["group"], CategoryFeature, column_names) if record["group"] else None,
        time=deserialize_by_type(record["time"]) if record["time"] else None,
        is_temporal=bool(record["time"]),
        ignored_columns={name: IgnoreReason(code) for name, code in record["ignored"].items()},
        missing_markers=replace(_deserialize_markers(record["missing"]), column_overrides=column_overrides),
        format_name=require_string(record["form"]),
        header_is_optional=bool(record["header_optional"]),
        first_column_number=None if record["first_index"] is None else int(record["first_index"]),
        durations_in_ticks=record["durations"] == "ticks",
        id_column=record.get("id"),
        display_label_columns=display_label_columns,
        passthrough_columns=(*display_label_columns, *record["shown"]),
        is_from_image_files=bool(record["image_files"]),
    )
    _validate_schema(schema)
    return schema


def _validate_schema(schema: Schema) -> None:
    column_count = len(schema.column_names)
    _check_column_indices((schema.id_column or 0, *schema.passthrough_columns), column_count)
    used_columns = [*schema.feature_columns, *schema.label_columns]
    check_consistency(len(set(used_columns)) == len(used_columns))
    check_consistency(len(schema.dimensions_by_feature) == len(schema.features))  # The names are distinct.
    if schema.time:
        check_consistency(type(schema.time) in (DateFeature, NumberFeature))
        check_consistency(schema.time_column not in schema.label_columns)
    if schema.image_shape:
        check_consistency(math.prod(schema.image_shape) == column_count - len(schema.label_columns))
    check_consistency(schema.first_column_number in (None, 0, 1))


def _serialize_feature(feature: Feature) -> dict[str, Any]:
    return {"name": feature.name, "columns": feature.column_indices, "kind": feature.type_name, **feature.serialize()}


def _deserialize_feature[F: Feature](record: dict[str, Any], feature_type: type[F], column_names: tuple[str, ...]) -> F:
    column_indices = tuple(record["columns"])
    check_consistency(column_indices)
    _check_column_indices(column_indices, len(column_names))
    check_consistency(len(column_indices) > 1 or column_names[column_indices[0]] == record["name"])
    return feature_type.deserialize(require_string(record["name"]), column_indices, record)


def _serialize_markers(markers: MissingMarkers) -> dict[str, Any]:
    return {"added": markers.added, "removed": markers.removed}


def _deserialize_markers(record: dict[str, Any]) -> MissingMarkers:
    return MissingMarkers(tuple(map(require_string, record["added"])), tuple(map(require_string, record["removed"])))


def _check_column_indices(indices: Iterable[object], column_count: int) -> None:
    check_consistency(all(type(index) is int and 0 <= index < column_count for index in indices))


def check_consistency(condition: object) -> None:
    """Raise ValueError if `condition` is false. The loader reports it as a damaged model."""
    if not condition:
        raise ValueError("the model file is inconsistent")
