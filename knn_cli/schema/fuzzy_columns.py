"""Select the columns that a near-duplicate search compares by spelling."""

from collections.abc import Collection, Mapping

from knn_cli.io import arrow
from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.features.date_detection import is_date_column
from knn_cli.utils.arrays import sample_indices

# Two words, as in a name or an email address, or a script that needs no spaces. A code such as T-1001 has neither.
WORDS_PATTERN = r"\pL[ .,@]+\pL|[^\x00-\x7f]"
SAMPLE_SIZE = 300


def select_fuzzy_columns(
    profiles: Mapping[int, ColumnProfile],
    high_cardinality_columns: Collection[int],
    category_columns: Collection[int],
    has_id_column: bool,
) -> list[int]:
    """Return the indices of the columns to compare as text.

    High-cardinality columns do not help a vote, but they distinguish a duplicate from an unrelated row. The category
    columns are included with them, or one typo in a town's name would outweigh a different person's name.
    """
    column_indices = list(high_cardinality_columns)
    if not has_id_column:
        code_columns = [index for index in column_indices if _is_unique_code_column(profiles[index])]
        if code_columns:  # The first one identifies the rows instead.
            column_indices.remove(code_columns[0])
    return [*column_indices, *category_columns] if column_indices else []


def _is_unique_code_column(profile: ColumnProfile) -> bool:
    return profile.distinct_count == profile.row_count and not is_date_column(profile) and not has_words(profile)


def has_words(profile: ColumnProfile) -> bool:
    """Return True if at least half of a sample of the distinct values match `WORDS_PATTERN`."""
    values = profile.summary.values
    sample = values.select_rows(sample_indices(len(values), SAMPLE_SIZE))
    return bool(arrow.match_regex(sample.trimmed_texts, WORDS_PATTERN).mean() >= 0.5)
