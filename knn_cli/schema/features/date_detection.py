"""Detect columns of dates, times of day and durations."""

from functools import partial

import numpy as np
import pyarrow.compute as pc

from knn_cli.io import arrow
from knn_cli.schema.columns.cells import are_in_date_range
from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.features import duration
from knn_cli.schema.features.date_order import MIN_VALID_FRACTION
from knn_cli.schema.features.date_parsing import (
    ANY_DATE_PATTERN,
    EPOCH_DATE_PREFIX,
    FIELD_ORDERS,
    POSIX_YEAR_RANGE,
    normalize_spaces,
    parse_date_parts,
)
from knn_cli.utils.arrays import Array

# Identifiers, version numbers and bank codes also match these date formats.
CODE_LIKE_PATTERN = r"^(?:\d+(?:\.0+)?|\d\d[-.]\d\d[-.]\d\d|\d\d?/\d\d?/\d)$"
CLOCK_PREFIX_PATTERN = r"^\d\d?:\d\d"


def is_date_column(profile: ColumnProfile) -> bool:
    """Return True if most cells have a date format, and few code-like cells are invalid under the best order."""
    if profile.is_all_numbers:
        return is_integer_date_column(profile)
    # ANY_DATE_PATTERN is slow to compile, so a column without digits, such as most labels, is rejected first.
    if not _is_mostly_matching(profile, r"\d") or not _is_mostly_matching(profile, ANY_DATE_PATTERN):
        return False
    distinct_cells = profile.summary.values
    is_code_like = arrow.match_regex(distinct_cells.trimmed_texts, CODE_LIKE_PATTERN) & ~distinct_cells.missing_mask
    code_like_indices = np.flatnonzero(is_code_like)
    parts = parse_date_parts(distinct_cells.select_rows(code_like_indices).trimmed_texts)
    counts = profile.summary.counts[code_like_indices]
    invalid_masks = (np.isnan(parts.to_seconds(order, POSIX_YEAR_RANGE)) & ~parts.is_sentinel for order in FIELD_ORDERS)
    invalid_count = min(counts[invalid_mask].sum() for invalid_mask in invalid_masks)
    return bool(invalid_count <= (1 - MIN_VALID_FRACTION) * profile.non_missing_count)


def is_integer_date_column(profile: ColumnProfile) -> bool:
    """Return True if every value is a valid date like 20210131, or a sentinel among such dates."""
    if profile.summary.unlisted_count or profile.summary.values.is_duration:
        return False
    if not profile.is_all_numbers or not are_in_date_range(profile.distinct_numbers):
        return False
    parts = parse_date_parts(_get_non_missing_texts(profile))
    seconds = parts.to_seconds(None, POSIX_YEAR_RANGE)[~parts.is_sentinel]
    return len(seconds) > 0 and not np.isnan(seconds).any()


def is_time_of_day_column(profile: ColumnProfile) -> bool:
    """Return True if most cells are clock times, and none is valid only as a duration, such as 26:00."""
    if profile.summary.declared_type == "time":
        return True
    if not _is_mostly_matching(profile, CLOCK_PREFIX_PATTERN):
        return False
    if not _is_mostly_matching(profile, ANY_DATE_PATTERN, EPOCH_DATE_PREFIX):
        return False
    texts = _get_non_missing_texts(profile)
    parts = parse_date_parts(pc.utf8_replace_slice(texts, 0, 0, EPOCH_DATE_PREFIX))
    is_duration = ~np.isnan(duration.parse_durations(texts, duration.HOURS_MINUTES))
    return not (is_duration & np.isnan(parts.time)).any()


def is_duration_column(profile: ColumnProfile) -> bool:
    """Return True if most cells have a duration format, and at least one cannot be a number with a unit."""
    distinct_cells = profile.summary.values
    if distinct_cells.is_duration:
        return True
    if not _is_mostly_matching(profile, r"\d") or not _is_mostly_matching(profile, duration.ANY_PATTERN):
        return False
    return bool(arrow.match_regex(normalize_spaces(distinct_cells.trimmed_texts), duration.UNAMBIGUOUS_PATTERN).any())


def _get_non_missing_texts(profile: ColumnProfile) -> arrow.StringArray:
    distinct_cells = profile.summary.values
    return distinct_cells.select_rows(np.flatnonzero(~distinct_cells.missing_mask)).trimmed_texts


def _is_mostly_matching(profile: ColumnProfile, pattern: str, prefix: str = "") -> bool:
    """Return True if most cells match `pattern` after `prefix` is prepended."""
    return profile.is_mostly_matching(partial(_match_texts, pattern=pattern, prefix=prefix))


def _match_texts(texts: arrow.StringArray, pattern: str, prefix: str) -> Array:
    if prefix:
        texts = pc.utf8_replace_slice(texts, 0, 0, prefix)
    return arrow.match_regex(normalize_spaces(texts), pattern)
