"""Detect columns that identify or number the rows, and so are not features."""

import re

from knn_cli.errors import DataError
from knn_cli.messages import Column, Hint, Option
from knn_cli.schema.columns.profile import ColumnProfile

IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[\s_.\-(])?(id|uuid|guid)\)?|id[\s_.\-].*|unnamed: \d+|(row|record|serial)[\s_]?(id|no\.?|number))"
    r"|.*[a-z]I[dD]|.*(编号|序号|学号|編號|序號|[^\x00-\x7f](?i:id))"
)
WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")


def normalize_name(name: str) -> str:
    """Return a column name as case-folded words between single spaces: `shipZip_code` gives `ship zip code`."""
    return WORD_BOUNDARY.sub(" ", name).casefold().strip()


def is_identifier_name(name: str) -> bool:
    """Return True for a name like `id`, and for the empty name that pandas and R write above their row numbers."""
    return not name or IDENTIFIER_NAME.fullmatch(name) is not None


def is_row_number_column(profile: ColumnProfile) -> bool:
    """Return True if the column is a permutation of consecutive integers that start at 0 or 1."""
    if not _has_unique_integers(profile, min_row_count=10):
        return False
    numbers = profile.distinct_numbers
    return numbers[0] in (0, 1) and numbers[-1] - numbers[0] == profile.row_count - 1


def reject_likely_identifier(profile: ColumnProfile, source: str) -> None:
    """Raise a `DataError` if the table's first column, `profile`, has unique integers in a narrow range."""
    if not _has_unique_integers(profile, min_row_count=30):
        return
    numbers = profile.distinct_numbers
    if numbers[-1] - numbers[0] < 5 * profile.row_count:
        ignore_option = Option("ignore", columns=[Column("1")])
        use_option = Option("use", columns=[Column("1")])
        hint = Hint(t" If it is, give {ignore_option}; if it is a feature, {use_option}.")
        raise DataError(
            t"{source}: column {Column(profile.name)} holds whole numbers that all differ, "
            t"and may be an identifier.{hint}"
        )


def _has_unique_integers(profile: ColumnProfile, min_row_count: int) -> bool:
    return profile.row_count >= min_row_count and profile.is_unique and profile.is_all_integers
