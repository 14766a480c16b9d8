"""Upgrade the header of an older model file to the current format, one version at a time."""

from collections.abc import Callable, Mapping
from typing import Any

from knn_cli.schema.columns.vocabulary import normalize_spelling, normalize_value
from knn_cli.schema.ignore_reason import IgnoreReason
from knn_cli.settings import ANGULAR_METRICS

type ModelHeader = dict[str, Any]

# By feature type, the keys that format 3 added, with the values that reproduce format 2.
FORMAT_2_FEATURE_KEYS: Mapping[str, Mapping[str, Any]] = frozendict(
    text={"version": 1},  # Variation selectors are letters, and out-of-vocabulary terms are dropped.
    date={"year_range": None},  # POSIX two-digit years, no sentinels and no year-first inference
    place={"origin_is_missing": False},
    number={"duration_format": None, "percent_is_fraction": True},
)

# Formats 1 and 2 stored the English text of each reason for ignoring a column. Format 3 stores its code.
FORMAT_2_IGNORE_REASONS = frozendict(
    {
        "it is empty": IgnoreReason.EMPTY,
        "its values hardly repeat": IgnoreReason.HIGH_CARDINALITY,
        "an identifier": IgnoreReason.IDENTIFIER,
        "it numbers the rows": IgnoreReason.ROW_NUMBERS,
        "the label": IgnoreReason.LABEL,
        "--ignore": IgnoreReason.IGNORE_OPTION,
        "--group": IgnoreReason.GROUP_OPTION,
        "--id": IgnoreReason.ID_OPTION,
    }
)


def _migrate_format_1(header: ModelHeader) -> ModelHeader:
    old_schema = header["layout"]
    format_name = old_schema["form"]
    schema = {
        "names": old_schema["names"],
        "named": old_schema["named"],
        "ignored": old_schema["ignored"],
        "form": format_name,
        "label": _migrate_format_1_feature(old_schema["label"], image_shape=None),
        "features": [_migrate_format_1_feature(column, old_schema["bitmap"]) for column in old_schema["features"]],
        "group": None,
        "header_optional": "text" in format_name or "sheet" in format_name,
        "durations": "ticks" if format_name in ("Parquet", "data frame") else "seconds",
        "missing": old_schema["missing"] | {"columns": {}},
        "first_index": int(old_schema["names"][0]) if format_name == "LIBSVM" else None,
    }
    return header | {"layout": schema}


def _migrate_format_1_feature(column: dict[str, Any], image_shape: list[int] | None) -> dict[str, Any]:
    record = {"name": column["name"], "columns": [column["position"]]}
    if vocabulary := column["values"]:
        return record | {
            "kind": "category",
            **_migrate_format_1_vocabulary(vocabulary["counts"], vocabulary["spellings"]),
        }
    if image_shape:
        return record | {"kind": "picture", "shape": image_shape}
    return record | {"kind": "number", **column["style"], "thousands": column["grouped"], "boolean": False}


def _migrate_format_1_vocabulary(counts: dict[str, int], spelling_policy: str | None) -> dict[str, Any]:
    """Format 1 treated "true" and "1" as distinct categories. Where a column has both, they must keep their codes."""
    if spelling_policy == "keep" or len({*map(normalize_spelling, counts)}) == len({*map(normalize_value, counts)}):
        return {"counts": counts, "spellings": spelling_policy}
    # The most frequent spelling comes last, so it names its category.
    spellings = sorted(counts, key=lambda text: (-counts[text], len(text), text), reverse=True)
    names = {normalize_spelling(text): text for text in spellings}
    return {"counts": {name: counts[name] for name in names.values()}, "spellings": "keep"}


def _migrate_format_2(header: ModelHeader) -> ModelHeader:
    """Replace stored messages by codes, and add format 3's keys with values that reproduce the predictions."""
    schema = header["layout"]
    schema["ignored"] = {name: FORMAT_2_IGNORE_REASONS[text].value for name, text in schema["ignored"].items()}
    schema["image_files"] = schema["form"].startswith(("bitmaps", "pictures"))
    schema["time"] = None
    schema["shown"] = []
    features = schema["features"]
    for feature in filter(None, [*features, schema["label"]]):
        feature.update(FORMAT_2_FEATURE_KEYS.get(feature["kind"], {}))
    if [feature["kind"] for feature in features] == ["place"]:
        _pin_minmax_scale(header["settings"])
        if header.get("condensing"):
            _pin_minmax_scale(header["condensing"]["settings"])
    if "map" in header:
        header["map"]["has_plain_fallback"] = False
    header["has_late_markers"] = header["appended"]
    return header


def _pin_minmax_scale(settings: dict[str, Any]) -> None:
    """Format 2 defaulted to minmax even when the only feature was a location."""
    if settings["scale"] is None and settings["metric"] not in (*ANGULAR_METRICS, "learned"):
        settings["scale"] = "minmax"


MIGRATIONS: list[Callable[[ModelHeader], ModelHeader]] = [_migrate_format_1, _migrate_format_2]
FORMAT_VERSION = len(MIGRATIONS) + 1


def migrate_header(header: ModelHeader, version: int) -> ModelHeader:
    """Return a header of format `version` in the current format. `header` may be modified."""
    for migrate in MIGRATIONS[version - 1 :]:
        header = migrate(header)
    return header
