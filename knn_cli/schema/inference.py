"""Infer the schema from the column summaries and the user's options."""

from collections.abc import Sequence
from dataclasses import replace

from knn_cli.errors import DataError, UsageError
from knn_cli.messages import Column, Hint, Joined, Message, Option
from knn_cli.schema.code_columns import keep_na_codes
from knn_cli.schema.columns.profile import ColumnProfile, build_profiles
from knn_cli.schema.columns.selectors import get_column
from knn_cli.schema.columns.summary import MATRIX_COLUMN, ColumnSummary
from knn_cli.schema.columns.vocabulary import Vocabulary
from knn_cli.schema.features import FEATURE_TYPES
from knn_cli.schema.features.base import Feature, FitContext
from knn_cli.schema.features.category import CategoryFeature
from knn_cli.schema.features.date_detection import is_date_column
from knn_cli.schema.features.number import NumberFeature
from knn_cli.schema.features.one_hot import OneHotFeature
from knn_cli.schema.features.tags import TagsFeature
from knn_cli.schema.features.text import TextFeature
from knn_cli.schema.fuzzy_columns import has_words, select_fuzzy_columns
from knn_cli.schema.identifiers import is_identifier_name, is_row_number_column, reject_likely_identifier
from knn_cli.schema.ignore_reason import IgnoreReason
from knn_cli.schema.label import LABEL_NAMES, choose_label, fit_label, reject_possible_header
from knn_cli.schema.plan import ColumnPlan, check_implicit_label
from knn_cli.schema.postcodes import is_postcode_column
from knn_cli.schema.schema import Schema
from knn_cli.schema.time_column import fit_time
from knn_cli.utils.parallel import ExecutionContext

MAX_LISTED_COLUMNS = 8
MIN_IDENTIFIER_DISTINCT_FRACTION = 0.9

type InferredType = type[Feature] | IgnoreReason
type InferredTypes = dict[int, InferredType]  # by column index
type ColumnProfiles = dict[int, ColumnProfile]  # by column index


def infer_schema(plan: ColumnPlan, summaries: Sequence[ColumnSummary | None], context: ExecutionContext) -> Schema:
    """Return the schema of a training table. `summaries` has None for each ignored or matrix column."""
    profiles = _build_candidate_profiles(plan, summaries)
    fit_context = FitContext(
        source=plan.source,
        column_names=plan.names,
        profiles=profiles,
        warn=context.warn,
        feature_options=plan.options.feature_options,
        spellings=plan.options.spellings,
        decimal=plan.file_options.decimal,
        image_shape=plan.image_shape,
        sparse_columns=plan.sparse_columns,
    )

    # The group, the label and an ignored time are removed from `profiles`, which `fit_context` shares.
    time_profile = None
    if plan.time_column is not None:
        time_profile = profiles[plan.time_column]
        if plan.time_column in plan.ignored_columns:
            del profiles[plan.time_column]
    missing_markers = plan.missing_markers
    group = None
    if plan.group_column is not None:
        missing_markers = keep_na_codes([plan.group_column], profiles, missing_markers, fit_context)
        vocabulary = Vocabulary(profiles.pop(plan.group_column).summary.count_spellings())
        group = CategoryFeature(plan.names[plan.group_column], (plan.group_column,), vocabulary)
    label = _infer_label(plan, fit_context)
    if label:
        for column_index in label.column_indices:
            del profiles[column_index]

    unselected_columns = _remove_unselected_columns(plan, profiles, label)

    inferred_types = _infer_feature_types(plan, profiles, fit_context)
    category_columns = _select_columns(inferred_types, CategoryFeature)
    missing_markers = keep_na_codes(category_columns, profiles, missing_markers, fit_context)
    features = fit_features(inferred_types, fit_context)
    time = fit_time(time_profile, features, fit_context) if time_profile else None

    ignore_reasons = {index: reason for index, reason in inferred_types.items() if isinstance(reason, IgnoreReason)}
    descriptions = [
        t"{Column(plan.names[index], needs_noun=True)} ({reason.description})"
        for index, reason in ignore_reasons.items()
    ]
    if not features:
        raise _create_no_features_error(plan.source, descriptions, has_label=label is not None)
    if descriptions:
        hint = _suggest_keeping_columns(plan, profiles, inferred_types)
        context.warn(t"{plan.source}: left out {Joined(descriptions, MAX_LISTED_COLUMNS)}.{hint}")

    schema = plan.initial_schema
    if plan.options.show is not None:
        schema = _add_display_columns(schema, profiles, inferred_types)
    ignore_reasons |= dict.fromkeys(unselected_columns, IgnoreReason.FEATURES_OPTION)
    ignore_reasons |= _get_requested_ignore_reasons(plan)
    return replace(
        schema,
        features=features,
        label=label,
        group=group,
        time=time,
        is_temporal=time is not None,
        ignored_columns={plan.names[index]: ignore_reasons[index] for index in sorted(ignore_reasons)},
        missing_markers=missing_markers,
    )


def infer_feature_type(profile: ColumnProfile, fit_context: FitContext, header: Sequence[str] | None) -> InferredType:
    """Return the first feature type that accepts the column, or the reason for ignoring it."""
    if profile.is_matrix_column and not (fit_context.image_shape or fit_context.sparse_columns):
        return NumberFeature  # This avoids testing every feature type for each column of a wide matrix.
    if not profile.is_forced and not profile.is_matrix_column:
        if not profile.non_missing_count:
            return IgnoreReason.EMPTY
        has_identifier_name = header and is_identifier_name(header[profile.column_index])
        min_distinct_count = MIN_IDENTIFIER_DISTINCT_FRACTION * profile.non_missing_count
        if has_identifier_name and profile.distinct_count >= min_distinct_count:
            return IgnoreReason.IDENTIFIER
    if is_postcode_column(profile):
        return CategoryFeature
    for feature_type in FEATURE_TYPES:
        if feature_type.accepts_column(profile, fit_context):
            return feature_type
    return IgnoreReason.HIGH_CARDINALITY


def fit_features(inferred_types: InferredTypes, fit_context: FitContext) -> tuple[Feature, ...]:
    """Return the fitted features. One that spans several columns is fitted once, from the first of them."""
    features = []
    consumed_columns: set[int] = set()
    for column_index, feature_type in inferred_types.items():
        if not isinstance(feature_type, IgnoreReason) and column_index not in consumed_columns:
            feature = feature_type.from_column(fit_context.profiles[column_index], fit_context)
            features.append(feature)
            consumed_columns.update(feature.column_indices)
    return tuple(features)


def _build_candidate_profiles(plan: ColumnPlan, summaries: Sequence[ColumnSummary | None]) -> ColumnProfiles:
    """Return the profile of each column that no option excludes, and of the time column."""
    unread_columns = plan.ignored_columns - {plan.time_column}
    candidate_summaries = {
        index: summary or MATRIX_COLUMN for index, summary in enumerate(summaries) if index not in unread_columns
    }
    profiles = build_profiles(plan.names, candidate_summaries, plan.file_options.decimal)
    forced_columns = {*plan.used_columns, *plan.requested_types, plan.time_column}
    for index in profiles.keys() & forced_columns:
        profiles[index] = replace(profiles[index], is_forced=True, has_requested_type=index in plan.requested_types)
    return profiles


def _infer_label(plan: ColumnPlan, fit_context: FitContext) -> Feature | None:
    if not plan.label_columns and not plan.needs_label_inference:
        return None
    if len(plan.names) < 2:
        raise DataError(t"{plan.source}: found one column, and need a label and a feature. {plan.no_table_hint}")
    if len(plan.label_columns) > 1:
        if plan.regress:
            raise UsageError(t"A label of several columns is one-hot classes, so {Option('regress')} cannot apply.")
        return OneHotFeature.from_columns(plan.label_columns, [plan.names[index] for index in plan.label_columns])

    profiles = fit_context.profiles
    if plan.label_columns:
        label_index = plan.label_columns[0]
    else:
        candidates = {index: profile for index, profile in profiles.items() if index >= plan.index_column_count}
        last_index = max(candidates, default=-1)
        if last_index == plan.time_column and plan.names[last_index].casefold() not in LABEL_NAMES:
            del candidates[last_index]
        label_index = choose_label(candidates, plan.names, plan.regress, plan.source)
        if label_index == plan.time_column:
            check_implicit_label((label_index,), {"time": (label_index,)}, plan.names)
    _reject_partial_one_hot_label(plan, label_index)
    if plan.first_row is not None:
        first_cell = plan.first_row[label_index]
        if not plan.missing_markers.for_column(label_index).is_marker(first_cell):
            reject_possible_header(profiles[label_index], first_cell, plan.source)
    return fit_label(profiles[label_index], fit_context, plan.regress, plan.options.on_continuous_label)


def _reject_partial_one_hot_label(plan: ColumnPlan, label_index: int) -> None:
    """Raise a `DataError` if the inferred label is only the last column of a one-hot encoding."""
    if not plan.one_hot_columns or label_index != plan.one_hot_columns[-1]:
        return
    if plan.names[label_index].casefold() in LABEL_NAMES:
        return
    first_number = plan.one_hot_columns[0] + 1
    last_number = label_index + 1
    range_option = Option("label", f"{first_number}-{last_number}")
    column_option = Option("label", f"column:{last_number}")
    raise DataError(
        t"{plan.source}: each row has a 1 in exactly one of columns {first_number} to {last_number}. "
        t"If they are one label, give {range_option}; otherwise name the label, as with {column_option}."
    )


def _remove_unselected_columns(plan: ColumnPlan, profiles: ColumnProfiles, label: Feature | None) -> list[int]:
    """Delete the profiles of the columns that --features does not list, and return their indices."""
    if not plan.selected_columns:
        return []
    check_implicit_label(label.column_indices if label else (), {"features": plan.selected_columns}, plan.names)
    unselected_columns = [index for index in profiles if index not in plan.selected_columns]
    for index in unselected_columns:
        if index in plan.used_columns or index in plan.requested_types:
            raise DataError(
                t"An option asks to measure column {Column(plan.names[index])}, and {Option('features')} does not "
                t"list it. Add it there, or remove the other option."
            )
        del profiles[index]
    return unselected_columns


def _infer_feature_types(plan: ColumnPlan, profiles: ColumnProfiles, fit_context: FitContext) -> InferredTypes:
    inferred_types = {
        index: plan.requested_types.get(index) or infer_feature_type(profile, fit_context, plan.header)
        for index, profile in profiles.items()
    }
    for index in plan.selected_columns:
        # Only these are forced, because forcing also reads a column of codes as numbers.
        if inferred_types[index] in (IgnoreReason.IDENTIFIER, IgnoreReason.HIGH_CARDINALITY):
            profiles[index] = replace(profiles[index], is_forced=True)
            inferred_types[index] = infer_feature_type(profiles[index], fit_context, plan.header)
    if plan.detect_identifiers and not plan.selected_columns:
        _mark_row_number_columns(profiles, inferred_types, plan.source)
    if plan.options.is_duplicate_search:
        inferred_types |= dict.fromkeys(_find_fuzzy_columns(plan, profiles, inferred_types), TextFeature)
    if all(isinstance(inferred_type, IgnoreReason) for inferred_type in inferred_types.values()):
        # High-cardinality columns are unhelpful next to other features, but here there are no others.
        for index in _select_columns(inferred_types, IgnoreReason.HIGH_CARDINALITY):
            profiles[index] = replace(profiles[index], is_forced=True)
            inferred_types[index] = infer_feature_type(profiles[index], fit_context, plan.header)
    return inferred_types


def _select_columns(inferred_types: InferredTypes, selected_type: InferredType) -> list[int]:
    return [index for index, inferred_type in inferred_types.items() if inferred_type is selected_type]


def _mark_row_number_columns(profiles: ColumnProfiles, inferred_types: InferredTypes, source: str) -> None:
    """Set the type of each column of row numbers to `ROW_NUMBERS`, unless it is the only feature left."""
    feature_columns = [index for index, inferred in inferred_types.items() if not isinstance(inferred, IgnoreReason)]
    feature_count = len(feature_columns)
    for column_index in feature_columns:
        profile = profiles[column_index]
        if profile.is_forced or profile.is_matrix_column:
            continue
        if is_row_number_column(profile):
            if feature_count > 1:
                inferred_types[column_index] = IgnoreReason.ROW_NUMBERS
                feature_count -= 1
        elif column_index == 0:
            reject_likely_identifier(profile, source)


def _find_fuzzy_columns(plan: ColumnPlan, profiles: ColumnProfiles, inferred_types: InferredTypes) -> list[int]:
    # A list of authors is a set of tags, but the names in a duplicate row may be spelled differently.
    high_cardinality_columns = [
        index
        for index, inferred_type in inferred_types.items()
        if inferred_type is IgnoreReason.HIGH_CARDINALITY
        or (inferred_type is TagsFeature and profiles[index].has_high_cardinality)
    ]
    category_columns = [
        index for index in _select_columns(inferred_types, CategoryFeature) if index not in plan.requested_types
    ]
    has_id_column = plan.initial_schema.id_column is not None or IgnoreReason.IDENTIFIER in inferred_types.values()
    return select_fuzzy_columns(profiles, high_cardinality_columns, category_columns, has_id_column)


def _create_no_features_error(source: str, ignored_descriptions: Sequence[Message], has_label: bool) -> DataError:
    purpose = "predict from" if has_label else "measure"
    hint = Hint(t"; {Option('use')} keeps one")
    details = t" Left out: {Joined(ignored_descriptions)}{hint}." if ignored_descriptions else ""
    return DataError(t"{source}: no column is left to {purpose}.{details}")


def _suggest_keeping_columns(plan: ColumnPlan, profiles: ColumnProfiles, inferred_types: InferredTypes) -> Hint:
    high_cardinality_columns = _select_columns(inferred_types, IgnoreReason.HIGH_CARDINALITY)
    text_columns = [index for index in high_cardinality_columns[:MAX_LISTED_COLUMNS] if has_words(profiles[index])]
    if text_columns:
        text_option = Option("text", columns=[get_column(plan.names, index) for index in text_columns])
        return Hint(t" To keep a column, give {Option('use')}. To compare words, give {text_option}.")
    alternative = t" or {Option('text')}" if high_cardinality_columns else ""
    return Hint(t" To keep a column, give {Option('use')}{alternative}.")


def _add_display_columns(schema: Schema, profiles: ColumnProfiles, inferred_types: InferredTypes) -> Schema:
    """Return `schema` with the best ignored column as its id, and the high-cardinality ones passed through."""
    high_cardinality_columns = _select_columns(inferred_types, IgnoreReason.HIGH_CARDINALITY)
    unique_columns = [
        index
        for index in high_cardinality_columns
        if profiles[index].distinct_count == profiles[index].row_count and not is_date_column(profiles[index])
    ]
    id_candidates = [
        *_select_columns(inferred_types, IgnoreReason.IDENTIFIER),
        *unique_columns,
        *_select_columns(inferred_types, IgnoreReason.ROW_NUMBERS),
    ]
    id_column = schema.id_column
    if id_column is None and id_candidates:
        id_column = id_candidates[0]
    descriptive_columns = [index for index in high_cardinality_columns if index != id_column]
    passthrough_columns = tuple(dict.fromkeys([*schema.passthrough_columns, *descriptive_columns]))
    return replace(schema, id_column=id_column, passthrough_columns=passthrough_columns)


def _get_requested_ignore_reasons(plan: ColumnPlan) -> dict[int, IgnoreReason]:
    """Return, by column index, the reason for each column that the plan excludes. The most specific role wins."""
    reasons = dict.fromkeys(plan.ignored_columns, IgnoreReason.IGNORE_OPTION)
    if plan.group_column is not None:
        reasons[plan.group_column] = IgnoreReason.GROUP_OPTION
    reasons |= dict.fromkeys(plan.initial_schema.display_label_columns, IgnoreReason.LABEL)
    if plan.initial_schema.id_column is not None:
        reasons[plan.initial_schema.id_column] = IgnoreReason.ID_OPTION
    return reasons
