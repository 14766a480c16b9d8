"""Validate the values of the shared options, and convert them to `RunOptions`."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import pyarrow

from knn_cli.cli.report.output import print_message
from knn_cli.cli.report.progress import ProgressDisplay
from knn_cli.errors import UsageError
from knn_cli.io.options import FileOptions
from knn_cli.messages import Command, Option, quote
from knn_cli.model.factory import RunOptions
from knn_cli.schema.columns.vocabulary import parse_decimal
from knn_cli.schema.options import FEATURE_TYPES_BY_OPTION, ColumnOptions
from knn_cli.settings import COMPARED_SETTINGS, Settings, collect_overrides
from knn_cli.utils.parallel import ExecutionContext

MAX_K_COUNT = 1000
MAX_K_DIGITS = 18  # fits in int64


def parse_k_values(text: str | None, allows_list: bool) -> list[int]:
    """Return the sorted, distinct values in a `--k` such as `3`, `1,3,5` or `1-15`."""
    if text is None:
        return []
    k_values: set[int] = set()
    for item in text.split(","):
        first, dash, last = (token.strip() for token in item.partition("-"))
        if not dash:
            last = first
        are_integers = all(bound.isdecimal() and len(bound) <= MAX_K_DIGITS for bound in (first, last))
        if not are_integers or not 1 <= int(first) <= int(last):
            list_syntax = ", or a list like 1,3,5 or 1-15" if allows_list else ""
            raise UsageError(t"{Option('k')} takes a whole number, 1 or more{list_syntax}, not {quote(item)}.")
        # A huge range is truncated to one value more than the limit, which fails the check below.
        k_values.update(range(int(first), min(int(last), int(first) + MAX_K_COUNT) + 1))
    if not allows_list and len(k_values) > 1:
        raise UsageError(t"{Option('k')} takes one number here; {Command('evaluate')} compares several.")
    if len(k_values) > MAX_K_COUNT:
        raise UsageError(t"{Option('k')} takes up to {MAX_K_COUNT:,} values.")
    return sorted(k_values)


def parse_combinations(values: Mapping[str, Any], k: int | None, allows_lists: bool) -> list[dict[str, Any]]:
    """Return the validated setting overrides for each combination of `--metric`, `--scale` and `--weights`.

    `values` has an entry for every shared option, which is None if the option is absent.
    """
    metrics, scales, weightings = (_parse_name_list(name, values[name], allows_lists) for name in COMPARED_SETTINGS)
    combinations = []
    for metric, scale, weights in product(metrics, scales, weightings):
        uses_p = metric == "minkowski" or "minkowski" not in metrics
        overrides = collect_overrides(
            k=k,
            metric=metric,
            p=values["p"] if uses_p else None,
            scale=scale,
            weights=weights,
            regress=values["regress"],
            seed=values["seed"],
            balance=values["balance"],
            threshold=_parse_threshold(values["threshold"]),
        )
        Settings(**overrides)  # Validate them before any file is read.
        combinations.append(overrides)
    return combinations


def _parse_name_list(option_name: str, text: str | None, allows_list: bool) -> list[str | None]:
    """Return the distinct lowercase names in comma-separated `text`, in order, or `[None]` without the option."""
    if text is None:
        return [None]
    names: list[str | None] = list(dict.fromkeys(name.strip() for name in text.lower().split(",")))
    if not allows_list and len(names) > 1:
        raise UsageError(t"{Option(option_name)} takes one name here; {Command('evaluate')} compares several.")
    return names


def build_run_options(values: Mapping[str, Any], settings: dict[str, Any]) -> RunOptions:
    """Return the options of a run, and set Arrow's thread count. `values` is as in `parse_combinations`."""
    if values["time"] is not None and values["cluster"] is not None:
        raise UsageError(t"{Option('time')} does not work with {Option('cluster')}. Use {Option('test')}.")
    column_options = _build_column_options(values)
    file_options = _build_file_options(values)
    context = ExecutionContext(values["threads"], print_message, is_command=True)
    if sys.stderr.isatty():
        context = replace(context, track_progress=ProgressDisplay().track_task)
    pyarrow.set_cpu_count(context.worker_count)
    return RunOptions(
        settings=settings,
        columns=column_options,
        files=file_options,
        description_path=values["describe"],
        context=context,
        cluster_address=values["cluster"],
        labels_path=values["labels"],
        feature_weights=tuple(values["feature_weights"] or ()),
    )


def _to_lowercase(text: str | None) -> str | None:
    return None if text is None else text.lower()


def _parse_threshold(text: str | None) -> dict[str, float] | None:
    """Return `{label: probability}`, or an empty dict for `none`, which removes a saved threshold."""
    if text is None:
        return None
    if text.lower() == "none":
        return {}
    label, _, probability_text = text.rpartition("=")
    if not label or parse_decimal(probability_text.strip()) is None:
        raise UsageError(t"{Option('threshold')} takes LABEL=SHARE, such as yes=0.3, or none, not {quote(text)}.")
    return {label: float(probability_text)}


def _build_column_options(values: Mapping[str, Any]) -> ColumnOptions:
    spellings = _to_lowercase(values["spellings"])
    if spellings is not None and spellings not in ("merge", "keep"):
        raise UsageError(t"{Option('spellings')} takes merge or keep, not {quote(spellings)}.")
    if values["labels"] and values["label"] is not None:
        raise UsageError(t"{Option('label')} names a column, and {Option('labels')} a file. Give one of them.")
    return ColumnOptions(
        label=values["label"],
        ignore=tuple(values["ignore"] or ()),
        use=tuple(values["use"] or ()),
        features=tuple(values["features"] or ()),
        spellings=spellings,
        group=values["group"],
        time=values["time"],
        id=values["id"],
        feature_options={name: tuple(values[name]) for name in FEATURE_TYPES_BY_OPTION if values[name]},
    )


def _build_file_options(values: Mapping[str, Any]) -> FileOptions:
    missing = tuple(values["missing"] or ())
    not_missing = tuple(values["not_missing"] or ())
    restored_markers = {marker.strip().lower() for marker in not_missing}
    for marker in missing:
        if marker.strip().lower() in restored_markers:
            raise UsageError(
                t"{quote(marker)} is given to both {Option('missing')} and {Option('not-missing')}. Remove it from one."
            )
    return FileOptions(
        header=values["header"],
        sep=values["sep"],
        decimal=values["decimal"],
        encoding=values["encoding"],
        sheet=values["sheet"],
        missing=missing,
        not_missing=not_missing,
        skip_bad_rows=bool(values["skip_bad_rows"]),
    )
