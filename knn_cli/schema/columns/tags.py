"""Split cells such as `Action|Comedy` into tags, and detect the columns that hold them."""

import hashlib
import unicodedata

import numpy as np
import pyarrow.compute as pc
lazy from scipy.sparse import csr_array

from knn_cli.io import arrow
from knn_cli.schema.columns.profile import ColumnProfile
from knn_cli.schema.columns.tokenizer import VARIATION_SELECTOR, TermCounts
from knn_cli.utils.arrays import Array, find_run_starts, sample_indices, sum_segment_hashes

DELIMITERS = ("|", ";", ",")
SAMPLE_SIZE = 2_000
MAX_MEAN_WORD_COUNT = 3  # Longer items are clauses of free text.
MIN_MULTIPLE_TAG_FRACTION = 0.05


def normalize_tag(tag: str) -> str:
    """Return the form in which tags are compared: NFKC, case-folded, with single spaces."""
    folded = unicodedata.normalize("NFKC", VARIATION_SELECTOR.sub("", tag)).casefold()
    return " ".join(folded.split())


def split_tags(texts: arrow.StringArray, delimiter: str) -> tuple[list[str], Array, Array]:
    """Return the distinct normalized tags, and the tag index and the row index of each non-empty item, in order."""
    items, row_indices = arrow.flatten_lists(pc.split_pattern(arrow.combine_chunks(texts), delimiter))
    spellings, spelling_indices = arrow.dictionary_encode(items)
    tags, tag_of_spelling = arrow.dictionary_encode(
        arrow.from_strings([normalize_tag(text) for text in spellings.to_pylist()])
    )
    tag_indices = tag_of_spelling[spelling_indices]
    is_tag = arrow.get_byte_lengths(tags) > 0
    keep_mask = is_tag[tag_indices]
    compact_indices = np.cumsum(is_tag) - 1
    return list(filter(None, tags.to_pylist())), compact_indices[tag_indices[keep_mask]], row_indices[keep_mask]


def count_tags(texts: arrow.StringArray, delimiter: str) -> TermCounts:
    """Return each cell's tags as terms. A tag that is repeated in a cell has the count 1."""
    tags, tag_indices, row_indices = split_tags(texts, delimiter)
    digests = b"".join(hashlib.blake2b(tag.encode(), digest_size=8).digest() for tag in tags)
    keys, key_indices = np.unique(np.frombuffer(digests, "<u8"), return_inverse=True)
    coordinates = row_indices.astype(np.int32), key_indices[tag_indices].astype(np.int32)
    is_present = csr_array((np.ones(len(row_indices), bool), coordinates), (len(texts), len(keys)))
    counts = is_present.astype(np.uint8)
    return TermCounts(keys, counts, sum_segment_hashes(keys[counts.indices], counts.indptr))


def infer_tag_delimiter(profile: ColumnProfile) -> str | None:
    """Return the delimiter between the column's tags, or None if its cells are not sets of tags."""
    values = profile.summary.values
    value_indices = np.flatnonzero(~values.missing_mask)
    sampled_indices = value_indices[sample_indices(len(value_indices), SAMPLE_SIZE)]
    texts = values.select_rows(sampled_indices).trimmed_texts
    counts = profile.summary.counts[sampled_indices]
    return next((delimiter for delimiter in DELIMITERS if _are_tag_sets(texts, counts, delimiter)), None)


def _are_tag_sets(texts: arrow.StringArray, counts: Array, delimiter: str) -> bool:
    """Return True if distinct `texts`, which occur `counts` times, combine short items in different ways."""
    if not arrow.contains_substring(texts, delimiter):
        return False
    tags, tag_indices, row_indices = split_tags(texts, delimiter)
    has_multiple_tags = np.bincount(row_indices, minlength=len(texts)) > 1
    if has_multiple_tags.sum() < 2 or counts[has_multiple_tags].sum() < MIN_MULTIPLE_TAG_FRACTION * counts.sum():
        return False
    word_counts = np.array([len(tag.split()) for tag in tags])
    if word_counts[tag_indices].mean() > MAX_MEAN_WORD_COUNT:
        return False
    # Commas also occur in numbers, and a list of fractions is a sequence of measurements. Integers may be tag ids.
    tag_pattern = r"\pL|\p{So}" if delimiter == "," else r"\pL|\p{So}|^[0-9]+$"
    if arrow.match_regex(arrow.from_strings(tags), tag_pattern)[tag_indices].mean() <= 0.5:
        return False

    occurrence_counts = np.bincount(tag_indices, minlength=len(tags))
    leading_counts = np.bincount(tag_indices[find_run_starts(row_indices)], minlength=len(tags))
    changes_position = (leading_counts > 0) & (leading_counts < occurrence_counts)
    if changes_position[tag_indices].mean() >= 0.25:
        return True
    # A comma between fields with fixed positions, as in "Portland, OR" or "Yes, often", is punctuation.
    return delimiter != "," and bool((occurrence_counts[tag_indices] > 1).mean() > 0.5)
