"""Escape text that a spreadsheet would evaluate as a formula (CSV injection), and undo that on reading."""

import numpy as np
import pyarrow.compute as pc

from knn_cli.io import arrow
from knn_cli.io.number_formats import is_number
from knn_cli.utils.arrays import Array

# Text that already looks escaped matches too, so that escaping is reversible.
FORMULA_PREFIX = r"'*(?:[\t\r]|[\t\n\f\r ]*[-+=@＝＋－＠])"
ESCAPED_PREFIX = f"^'{FORMULA_PREFIX}"
# A value in single quotes, such as '-1', is not an escape. An escape that would look like one gets a second apostrophe.
SINGLE_QUOTED = "^'[^']*'$"
PLAIN_SIGNED_NUMBER = r"(?i)^ *[-+](?:[0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?|inf|infinity) *$"
NEGATIVE_DURATION = r"^-(?:[0-9]+ days?,? \+?)?[0-9]+(?::[0-9]{2}){1,2}(?:\.[0-9]+)?$"


def escape_cells(cells: arrow.StringArray) -> arrow.StringArray:
    """Return `cells` with an apostrophe before each formula. A number with a sign or unit is not a formula."""
    is_formula = arrow.match_regex(cells, f"^{FORMULA_PREFIX}")
    if is_formula.any():
        is_formula = is_formula & ~arrow.match_regex(
            cells, f"{PLAIN_SIGNED_NUMBER}|{NEGATIVE_DURATION}|{SINGLE_QUOTED}"
        )
    row_indices = np.flatnonzero(is_formula)
    if not len(row_indices):
        return cells
    candidates, codes = arrow.dictionary_encode(arrow.take_rows(cells, row_indices))
    is_numeric = np.array([text[0] not in "\t\r" and is_number(text) for text in candidates.to_pylist()])
    is_formula[row_indices] = ~is_numeric[codes]
    escaped = _add_apostrophe(cells, is_formula)
    return _add_apostrophe(escaped, is_formula & arrow.match_regex(escaped, SINGLE_QUOTED))


def unescape_cells(cells: arrow.StringArray) -> arrow.StringArray:
    """Return `cells` without the apostrophes that `escape_cells` adds."""
    if not arrow.to_numpy(pc.starts_with(cells, "'")).any():
        return cells
    is_escaped = arrow.match_regex(cells, ESCAPED_PREFIX) & ~arrow.match_regex(cells, SINGLE_QUOTED)
    unescaped = _remove_apostrophe(cells, is_escaped)
    return _remove_apostrophe(unescaped, is_escaped & arrow.match_regex(unescaped, SINGLE_QUOTED))


def unescape_text(text: str) -> str:
    """Return one cell without the apostrophe that `escape_cells` adds."""
    return unescape_cells(arrow.from_strings([text]))[0].as_py() if text.startswith("'") else text


def _add_apostrophe(cells: arrow.StringArray, mask: Array) -> arrow.StringArray:
    return pc.if_else(arrow.from_numpy(mask), pc.utf8_replace_slice(cells, 0, 0, "'"), cells)


def _remove_apostrophe(cells: arrow.StringArray, mask: Array) -> arrow.StringArray:
    return pc.if_else(arrow.from_numpy(mask), pc.utf8_replace_slice(cells, 0, 1, ""), cells)
