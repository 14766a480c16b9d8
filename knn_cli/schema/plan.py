"""Resolve the user's options against a table's columns, before type inference."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Literal

import numpy as np

from knn_cli.errors import DataError
from knn_cli.io.options import FileOptions
from knn_cli.io.table import Table
from knn_cli.messages import Column, Hint, Joined, Message, Option
from knn_cli.schema.columns.cells import ColumnCells
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.columns.selectors import ColumnFinder, find_column, find_columns, make_column_names
from knn_cli.schema.features.base import Feature
from knn_cli.schema.label import LABEL_NAMES, find_trailing_one_hot_columns
from knn_cli.schema.options import FEATURE_TYPES_BY_OPTION, ColumnOptions
from knn_cli.schema.schema import Schema

# Whether the command predicts the label, only displays it, or has none.
type LabelRole = Literal["predicted", "shown", "absent"]

SHOW_OPTION = Option("show")


@dataclass(frozen=True)
class ColumnPlan:
    """A table's columns, and the roles and feature types that options assign to them. Columns are indices."""

    source: str
    header: tuple[str, ...] | None
    initial_schema: Schema  # everything that is known before type inference; it has no features
    options: ColumnOptions
    file_options: FileOptions
    regress: bool
    label_columns: tuple[int, ...]  # empty if there is no label, or it has not been inferred yet
    needs_label_inference: bool
    one_hot_columns: range | None  # the trailing columns of which exactly one is 1 in each row
    group_column: int | None
    time_column: int | None
    ignored_columns: set[int]
    used_columns: set[int]
    selected_columns: set[int]  # those of --features, which are then the only features
    requested_types: dict[int, type[Feature]]  # the feature types that options specify
    image_shape: tuple[int, ...] | None
    index_column_count: int
    first_row: list[str] | None  # set if the first row was inferred to be data, and so could still be a header
    no_table_hint: Message
    sparse_columns: range | None = None
    detect_identifiers: bool = True  # False for a data frame, whose columns the caller selected

    @property
    def names(self) -> tuple[str, ...]:
        return self.initial_schema.column_names

    @property
    def missing_markers(self) -> MissingMarkers:
        return self.initial_schema.missing_markers


def create_column_plan(
    table: Table, options: ColumnOptions, file_options: FileOptions, regress: bool, label_role: LabelRole
) -> ColumnPlan:
    """Return the plan for `table`. Raises DataError if an option selects an unknown column, or two options conflict."""
    needs_label = label_role == "predicted"
    names = options.titles.attach_to(make_column_names(table.names, table.column_count))
    group_column = None if options.group is None else find_column(options.group, names, Option("group"))
    time_column = None if options.time is None else find_column(options.time, names, Option("time"))
    ignored_columns = set(find_columns(options.ignore, names, Option("ignore")))
    id_column = None if options.id is None else find_column(options.id, names, Option("id"))
    used_columns = set(find_columns(options.use, names, Option("use")))
    selected_columns = set(find_columns(options.features, names, Option("features")))

    if needs_label:
        _check_matrix_has_label(table, options)
    label_columns: tuple[int, ...] = ()
    if label_role != "absent":
        label_columns = _find_declared_label(table, names, options.label, {*ignored_columns, group_column, time_column})
    if not label_columns and label_role == "shown":
        label_columns = _find_label_by_name(
            table, names, {*ignored_columns, *used_columns, *selected_columns, id_column, time_column}
        )

    requested_columns = {
        option_name: FEATURE_TYPES_BY_OPTION[option_name].find_option_columns(option_values, names)
        for option_name, option_values in options.feature_options.items()
    }
    columns_by_option: dict[str, Collection[int]] = {
        "label": () if options.label is None else label_columns,
        "id": () if id_column is None else (id_column,),
        "group": () if group_column is None else (group_column,),
        "time": () if time_column is None else (time_column,),
        "ignore": ignored_columns,
        "use": used_columns,
        "features": selected_columns,
        **requested_columns,
    }
    _check_conflicts(columns_by_option, names, needs_label, regress)
    if options.label is None:
        check_implicit_label(label_columns, columns_by_option, names)

    display_label_columns = () if needs_label else label_columns
    declared_markers = _exclude_declared_values(table)
    missing_markers = declared_markers.apply_options(file_options.missing, file_options.not_missing, names)
    shown_columns = find_shown_columns(options.show or options.saved_display_columns, names)
    initial_schema = Schema(
        names,
        table.names is not None,
        (),
        missing_markers=missing_markers,
        format_name=table.format_name,
        is_from_image_files=table.files is not None and table.image_shape is not None,
        header_is_optional=table.header_is_optional,
        first_column_number=table.first_column_number,
        id_column=id_column,
        display_label_columns=display_label_columns,
        passthrough_columns=tuple(dict.fromkeys([*display_label_columns, *shown_columns])),
    )

    ignored_columns.discard(group_column)  # The group column is never a feature, so it need not be ignored.
    ignored_columns.update(display_label_columns)
    if id_column is not None and id_column != group_column:
        ignored_columns.add(id_column)
    needs_label_inference = needs_label and not label_columns
    one_hot_columns = None
    if needs_label_inference and not regress:
        one_hot_columns = find_trailing_one_hot_columns(table, ignored_columns | {group_column, time_column})
    requested_types = {
        column_index: FEATURE_TYPES_BY_OPTION[option_name]
        for option_name, column_indices in requested_columns.items()
        for column_index in column_indices
    }
    may_have_header = table.names is None and table.matrix is None and file_options.header is None and len(table) > 0
    return ColumnPlan(
        source=table.source,
        header=table.names,
        initial_schema=initial_schema,
        options=options,
        file_options=file_options,
        regress=regress,
        label_columns=label_columns if needs_label else (),
        needs_label_inference=needs_label_inference,
        one_hot_columns=one_hot_columns,
        group_column=group_column,
        time_column=time_column,
        ignored_columns=ignored_columns,
        used_columns=used_columns,
        selected_columns=selected_columns,
        requested_types=requested_types,
        image_shape=table.image_shape,
        sparse_columns=None if table.sparse is None else table.column_numbers,
        index_column_count=table.index_column_count,
        first_row=table.get_first_rows(1)[0] if may_have_header else None,
        no_table_hint=table.no_table_hint,
    )


def find_shown_columns(selectors: Sequence[str], names: Sequence[str], option: Message = SHOW_OPTION) -> list[int]:
    """Like `find_columns`, except that the single selector "all" selects every column."""
    if len(selectors) == 1 and selectors[0].lower() == "all":
        return list(range(len(names)))
    return find_columns(selectors, names, option)


def _check_matrix_has_label(table: Table, options: ColumnOptions) -> None:
    """Raise DataError for an unlabelled matrix, unless --label selects one of its columns and it is not an image."""
    if not table.is_unlabelled_matrix or (options.label is not None and not table.image_shape):
        return
    label_hint = "" if table.image_shape else Hint(t", or name the column that holds them with {Option('label')}")
    hint = Hint(t" Give their file with {Option('labels')}{label_hint}.")
    raise DataError(t"{table.source} has no labels.{hint}")


def _check_conflicts(
    columns_by_option: dict[str, Collection[int]], names: Sequence[str], needs_label: bool, regress: bool
) -> None:
    """Raise DataError if two options give one column incompatible roles."""
    compatible_pairs = [{"id", "group"}, {"id", "ignore"}, {"group", "ignore"}, {"group", "categorical"}]
    compatible_pairs += [{"time", option_name} for option_name in ("id", "group", "ignore", "use", "categorical")]
    compatible_pairs += [{"use", option_name} for option_name in FEATURE_TYPES_BY_OPTION]
    compatible_pairs += [{"features", option_name} for option_name in ("use", "time", *FEATURE_TYPES_BY_OPTION)]
    if needs_label:
        compatible_pairs.append({"label", "use"})
    if not regress:
        compatible_pairs.append({"label", "categorical"})
    options_by_column = defaultdict[int, list[str]](list)
    for option_name, column_indices in columns_by_option.items():
        for column_index in column_indices:
            options_by_column[column_index].append(option_name)
    for column_index, option_names in sorted(options_by_column.items()):
        for first_name, second_name in combinations(option_names, 2):
            if {first_name, second_name} in compatible_pairs:
                continue
            conflict = t"in both {Option(first_name)} and {Option(second_name)}"
            if first_name == second_name:
                conflict = t"twice in {Option(first_name)}"
            raise DataError(t"Column {Column(names[column_index])} is listed {conflict}. Remove it from one option.")


def check_implicit_label(
    label_columns: tuple[int, ...], columns_by_option: dict[str, Collection[int]], names: Sequence[str]
) -> None:
    """Raise DataError if --id, --use, --features or --time lists a label column that was selected without --label."""
    for column_index, option_name in product(sorted(label_columns), ("id", "use", "features", "time")):
        if column_index in columns_by_option.get(option_name, ()):
            option = Option(option_name)
            hint = Hint(t" Give {Option('label')}.")
            raise DataError(t"Column {Column(names[column_index])} is the label, so {option} cannot list it.{hint}")


def _find_declared_label(
    table: Table, names: tuple[str, ...], selector: str | None, excluded_columns: set[int | None]
) -> tuple[int, ...]:
    """Return the label columns that --label or the file format specifies, if any."""
    if selector is not None:
        return tuple(ColumnFinder(names).find_range(selector, Option("label")))
    if table.matrix is not None and not table.is_unlabelled_matrix:
        return (table.column_count - 1,)
    if table.marked_label_index is None or table.marked_label_index in excluded_columns:
        return ()
    return (table.marked_label_index,)


def _find_label_by_name(table: Table, names: tuple[str, ...], excluded_columns: set[int | None]) -> tuple[int, ...]:
    """Return the column whose name is in `LABEL_NAMES`, if any. Raises DataError if there are several."""
    matches = [
        column_index
        for column_index, name in enumerate(names)
        if name.casefold() in LABEL_NAMES and column_index not in excluded_columns
    ]
    if len(matches) > 1:
        columns = Joined([Column(names[column_index]) for column_index in matches], separator=" and ")
        hint = Hint(t" Name it with {Option('label')}.")
        raise DataError(t"{table.source}: {columns} could each be the label.{hint}")
    return tuple(matches)


def _exclude_declared_values(table: Table) -> MissingMarkers:
    """Return the standard markers, except where the file format declares one to be a value of a column."""
    missing_markers = MissingMarkers()
    for column_index in table.exact_columns:
        distinct_cells, _ = ColumnCells(table.get_cells(column_index), MissingMarkers()).dictionary_encoding
        marker_cells = distinct_cells.select_rows(np.flatnonzero(distinct_cells.missing_mask))
        for text in filter(None, marker_cells.trimmed_texts.to_pylist()):
            missing_markers = missing_markers.with_marker(text, False, [column_index])
    return missing_markers
