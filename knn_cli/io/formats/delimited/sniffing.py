"""Select the most likely dialect for a sample of lines, from one candidate per separator."""

import re

from knn_cli.io.formats.delimited.candidates import (
    MAX_INSPECTED_COLUMNS,
    MAX_INSPECTED_ROWS,
    DialectCandidate,
    create_candidate,
)
from knn_cli.io.formats.delimited.dialect import NO_SEPARATOR, SEPARATORS, Dialect, NumberedLine
from knn_cli.io.number_formats import is_number
from knn_cli.io.options import WHITESPACE_SEPARATOR
from knn_cli.io.schema_hints import MatchLevel, SchemaHints, count_non_empty
from knn_cli.io.table import MAX_COLUMNS, check_column_limit

CONSISTENCY_THRESHOLD = 0.8  # If a larger fraction of the rows fit a separator, the others are malformed.
MIN_FREE_TEXT_ROWS = 4  # Fewer lines with equal word counts are a table.
_UNCLOSED_LIST = re.compile(r"\[(?:-?[0-9.][^\[\]]*)?$")


def sniff_dialect(
    lines: list[NumberedLine], source: str, separator_option: str | None, hints: SchemaHints
) -> Dialect | None:
    """Return the most likely dialect, or None if the lines contain no table."""
    for _, line in lines:
        if len(line) > MAX_COLUMNS:
            check_column_limit(_estimate_min_column_count(line, separator_option), source)
    if separator_option:
        separators = [separator_option]
    else:
        separators = [separator for separator in SEPARATORS if any(separator in line for _, line in lines)]
        separators += [WHITESPACE_SEPARATOR, NO_SEPARATOR]
    candidates = list(filter(None, (create_candidate(lines, separator, hints) for separator in separators)))
    if not candidates:
        return None
    list_preserving_candidates = [candidate for candidate in candidates if not _splits_lists(candidate)]
    if any(map(_is_consistent_table, list_preserving_candidates)):
        candidates = list_preserving_candidates
    best_match_level = max(candidate.match_level for candidate in candidates)
    best_candidate = _select_best([candidate for candidate in candidates if candidate.match_level == best_match_level])
    unsplit_candidate = _find_candidate(candidates, NO_SEPARATOR)
    if unsplit_candidate and not hints.column_maps and _splits_free_text(best_candidate, lines):
        return unsplit_candidate.dialect
    return best_candidate.dialect


def _estimate_min_column_count(line: str, separator_option: str | None) -> int:
    """Return the smallest cell count of `line` under any plausible separator, without parsing it."""
    unquoted_text = re.sub(r'"[^"]*"', "", line)
    if separator_option:
        separators = [separator_option]
    else:
        separators = [separator for separator in SEPARATORS if separator in unquoted_text]
    if separators in ([], [WHITESPACE_SEPARATOR]):
        return len(re.findall(r"[ \t]+", unquoted_text[: 32 * MAX_COLUMNS].strip())) + 1
    return min(map(unquoted_text.count, separators)) + 1


def _find_candidate(candidates: list[DialectCandidate], separator: str) -> DialectCandidate | None:
    return next((candidate for candidate in candidates if candidate.dialect.separator == separator), None)


def _is_consistent_table(candidate: DialectCandidate) -> bool:
    is_table = candidate.dialect.column_count > 1 or candidate.match_level >= MatchLevel.DATA
    return is_table and candidate.consistency == 1


def _splits_free_text(candidate: DialectCandidate, lines: list[NumberedLine]) -> bool:
    """Return True if the lines are one column of names or sentences, which contain the separator only by chance."""
    dialect = candidate.dialect
    has_numbers = candidate.numeric_column_count > 0
    is_mostly_consistent = candidate.consistency > CONSISTENCY_THRESHOLD
    if dialect.separator != WHITESPACE_SEPARATOR:
        _, first_line_text = lines[0]
        return dialect.separator not in first_line_text and not is_mostly_consistent and not has_numbers
    if any("\t" in line for _, line in lines) or 2 * candidate.numeric_column_count > dialect.column_count:
        return False
    is_regular = not dialect.title_lines and candidate.consistency == 1
    rows = [row.cells[: dialect.column_count] for row in candidate.rows if row.has_column_count(dialect.column_count)]
    if is_regular and (has_numbers or len(rows) < MIN_FREE_TEXT_ROWS):
        return False
    # A table of words has categories, while names and sentences rarely repeat.
    has_categories = any(2 * len(set(column[1:])) <= len(rows) for column in zip(*rows))
    has_header = not dialect.title_lines or all(name not in column for name, *column in zip(*rows))
    is_table = has_categories and is_mostly_consistent and (has_header or has_numbers)
    return not is_table


def _splits_lists(candidate: DialectCandidate) -> bool:
    """Return True if the separator is the one inside cells such as `[0.1, 0.2]`."""
    rows = candidate.rows[-MAX_INSPECTED_ROWS:]
    split_count = sum(any(_UNCLOSED_LIST.search(cell) for cell in row.cells if "[" in cell) for row in rows)
    return 2 * split_count >= len(rows)


def _select_best(candidates: list[DialectCandidate]) -> DialectCandidate:
    """Return the best of candidates with equal match levels. Any `NO_SEPARATOR` candidate is last in the list."""
    multi_column = [candidate for candidate in candidates if candidate.dialect.column_count > 1]
    if not multi_column:
        return candidates[-1]
    consistent = [candidate for candidate in multi_column if candidate.consistency == 1]
    whitespace = _find_candidate(consistent, WHITESPACE_SEPARATOR)
    delimited = [candidate for candidate in consistent if candidate is not whitespace]
    if whitespace and not delimited and _is_single_value(candidates[-1]):
        return candidates[-1]

    def rank_delimited(candidate: DialectCandidate) -> tuple[int, bool]:
        is_clean_split = _splits_every_line(candidate) and not any(
            _splits_decimal_commas(candidate, other) for other in delimited if other is not candidate
        )
        return candidate.numeric_column_count, is_clean_split

    best = max(delimited, key=rank_delimited, default=None)
    if best and whitespace and _splits_every_line(best) and not _joins_numbers(best, whitespace):
        return best
    if best and best.numeric_column_count and not (whitespace and _splits_decimal_commas(best, whitespace)):
        return best
    # Whitespace may split all rows equally by chance, as in `1, 2, A`. One malformed row must not make it win.
    mostly_consistent = [
        candidate
        for candidate in multi_column
        if candidate.dialect.separator not in (WHITESPACE_SEPARATOR, "\t")
        and CONSISTENCY_THRESHOLD < candidate.consistency < 1
    ]
    if whitespace:
        min_numeric_count = max(whitespace.numeric_column_count, 1)
        if all(candidate.numeric_column_count < min_numeric_count for candidate in mostly_consistent):
            return whitespace if best is None or whitespace.numeric_column_count else best
    if best and not mostly_consistent:
        return best
    best_has_titles = best is not None and bool(best.dialect.title_lines)

    def rank_fallback(candidate: DialectCandidate) -> tuple[bool, float, bool, float]:
        numeric_consistency = candidate.consistency if candidate.numeric_column_count else 0.0
        splits_header = best_has_titles and candidate in mostly_consistent and _splits_every_line(candidate)
        return candidate.consistency > CONSISTENCY_THRESHOLD, numeric_consistency, splits_header, candidate.consistency

    return max(multi_column, key=rank_fallback)


def _is_single_value(candidate: DialectCandidate) -> bool:
    """Return True if a whole line is a value of the model's only feature, as `2021-04-20 08:30` may be."""
    # A single row may be a new category.
    min_match_level = MatchLevel.DATA if len(candidate.rows) > 1 else MatchLevel.UNKNOWN_VALUES
    matches_unsplit = candidate.dialect.separator == NO_SEPARATOR and candidate.match_level >= min_match_level
    return matches_unsplit and not is_number(candidate.rows[0].cells[0])


def _splits_every_line(candidate: DialectCandidate) -> bool:
    """Return True if no line is left as a title, and some row has several non-empty cells."""
    return not candidate.dialect.title_lines and any(count_non_empty(row.cells) > 1 for row in candidate.rows)


def _joins_numbers(delimited: DialectCandidate, whitespace: DialectCandidate) -> bool:
    """Return True for space-separated numbers, such as `1,5 2,5 A`, that contain the other separator by chance."""
    if whitespace.dialect.title_lines:
        return False
    feature_cells = (cell for row in whitespace.rows for cell in row.cells[:-1])
    if _splits_decimal_commas(delimited, whitespace) and all(map(is_number, feature_cells)):
        return True
    joined_count = sum(any(map(_has_several_numbers, row.cells[:MAX_INSPECTED_COLUMNS])) for row in delimited.rows)
    return 2 * joined_count >= len(delimited.rows)  # A missing value or a typo hides it in some rows.


def _has_several_numbers(cell: str) -> bool:
    words = cell.split()
    return len(words) > 1 and all(map(is_number, words))


def _splits_decimal_commas(candidate: DialectCandidate, other: DialectCandidate) -> bool:
    """Return True if `candidate` splits at commas that are all inside the numbers of `other`, as in `1,5 2,5 A`."""
    if candidate.dialect.separator != ",":
        return False
    comma_cells = (cell for row in other.rows for cell in row.cells if "," in cell)
    return all(is_number(cell) and cell == cell.strip(",") for cell in comma_cells)
