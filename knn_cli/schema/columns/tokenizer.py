"""Tokenize texts into terms: words, and the character trigrams of each word padded with a space at each end.

In a script without spaces, each character is a word and each pair of adjacent characters is a term. A term's key has
64 bits: its packed code points, or a hash for a word. A token is a run of characters between whitespace.
"""

import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
lazy from scipy.sparse import csr_array

from knn_cli.io import arrow
from knn_cli.utils.arrays import Array, find_run_starts, iterate_slices, mix_bits, sum_segment_hashes
from knn_cli.utils.segments import rank_within_runs

SEPARATOR, LETTER, UNSPACED, SYMBOL = range(4)  # character classes
# Thai and Lao, Burmese, Khmer, kana, and Chinese characters.
UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
VARIATION_SELECTOR = re.compile("[\u180b-\u180d\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]")  # It only selects a glyph.
CODE_POINT_BITS = np.uint64(21)
WORD_KEY_FLAG = np.uint64(1 << 63)
TERMS_PER_CHUNK = 1 << 17
TOKENS_PER_CHUNK = 1 << 16


class TermCounts(NamedTuple):
    keys: Array  # uint64, sorted, shape (term_count,)
    counts: Any  # a CSR matrix of shape (text_count, term_count)
    hashes: Array  # uint64, shape (text_count,); equal for texts that have the same terms


def count_terms(texts: arrow.StringArray, keep_variation_selectors: bool = False) -> TermCounts:
    """Return each text's term counts. Each distinct token is processed once; a text has the terms of its tokens."""
    token_lists = pc.utf8_split_whitespace(arrow.combine_chunks(texts))
    tokens, token_codes = arrow.dictionary_encode(token_lists.flatten())
    token_offsets = np.append(0, np.cumsum(arrow.to_numpy(pc.list_value_length(token_lists))))
    del token_lists
    arrow.release_memory()
    if not keep_variation_selectors:
        tokens = pc.replace_substring_regex(tokens, VARIATION_SELECTOR.pattern, "")
    keys, token_terms = _build_token_term_matrix(tokens)
    token_hashes = sum_segment_hashes(mix_bits(keys.copy())[token_terms.indices], token_terms.indptr)

    occurrence_count = int(np.diff(token_terms.indptr)[token_codes].sum())
    index_dtype = np.int32 if occurrence_count < 1 << 31 else np.int64
    term_indices = np.empty(occurrence_count, index_dtype)
    row_offsets = np.zeros(len(token_offsets), index_dtype)
    hashes = np.empty(len(texts), np.uint64)
    count_chunks = [np.empty(0, np.uint8)]
    texts_per_chunk = TERMS_PER_CHUNK * len(texts) // (occurrence_count + 1)
    for row_slice in iterate_slices(len(texts), texts_per_chunk):
        start, stop = row_slice.start, row_slice.stop
        chunk_codes = token_codes[token_offsets[start] : token_offsets[stop]]
        chunk_offsets = token_offsets[start : stop + 1] - token_offsets[start]
        hashes[row_slice] = sum_segment_hashes(token_hashes[chunk_codes], chunk_offsets)
        occurrences = token_terms[chunk_codes]
        distinct_terms, counts, row_ends = _count_terms_by_row(
            occurrences.indices, occurrences.indptr[chunk_offsets], len(keys)
        )
        row_offsets[start + 1 : stop + 1] = row_offsets[start] + row_ends
        term_indices[row_offsets[start] : row_offsets[stop]] = distinct_terms
        count_chunks.append(counts)
    csr_components = (np.concatenate(count_chunks), term_indices[: row_offsets[-1]], row_offsets)
    return TermCounts(keys, csr_array(csr_components, (len(texts), len(keys))), hashes)


def split_words(text: str) -> list[str]:
    """Return the words of `text`. Each character of a script without spaces is one."""
    return re.findall(rf"[{UNSPACED_SCRIPTS}]|[^\W_{UNSPACED_SCRIPTS}]+", text)


def _build_token_term_matrix(tokens: arrow.StringArray) -> tuple[Array, Any]:
    """Return the sorted term keys, and a CSR matrix of shape (token_count, term_count) with an entry per occurrence."""
    token_index_chunks = [np.empty(0, np.int32)]
    key_chunks = [np.empty(0, np.uint64)]
    for token_slice in iterate_slices(len(tokens), TOKENS_PER_CHUNK):
        chunk_indices, chunk_keys = _extract_terms(tokens[token_slice].to_pylist())
        token_index_chunks.append(token_slice.start + chunk_indices)
        key_chunks.append(chunk_keys)
    token_indices = np.concatenate(token_index_chunks, dtype=np.int32)
    distinct_keys, key_codes = arrow.dictionary_encode(arrow.from_numpy(np.concatenate(key_chunks)))
    keys = arrow.to_numpy(distinct_keys)
    key_order = np.argsort(keys)
    key_ranks = np.argsort(key_order).astype(np.int32)
    term_indices = key_ranks[key_codes[np.argsort(token_indices, kind="stable")]]
    offsets = np.append(0, np.cumsum(np.bincount(token_indices, minlength=len(tokens)))).astype(np.int32)
    matrix = csr_array((np.ones(len(term_indices), bool), term_indices, offsets), (len(tokens), len(keys)))
    return keys[key_order], matrix


def _count_terms_by_row(term_indices: Array, row_offsets: Array, term_count: int) -> tuple[Array, Array, Array]:
    """Return each row's sorted distinct term indices, concatenated; their counts; and each row's end offset in them."""
    term_bits = term_count.bit_length()
    dtype: Any = np.uint32 if len(row_offsets) << term_bits < 1 << 32 else np.uint64
    row_prefixes: Array = np.arange(len(row_offsets), dtype=dtype) << term_bits
    packed_pairs = np.repeat(row_prefixes[:-1], np.diff(row_offsets)) | term_indices.astype(dtype)
    packed_pairs.sort()
    run_starts = find_run_starts(packed_pairs)
    counts = np.diff(run_starts, append=len(packed_pairs))
    counts = counts.astype(np.min_scalar_type(counts.max(initial=0)))
    packed_pairs = packed_pairs[run_starts]
    return packed_pairs & ((1 << term_bits) - 1), counts, np.searchsorted(packed_pairs, row_prefixes[1:])


def _extract_terms(tokens: list[str]) -> tuple[Array, Array]:
    """Return the token index and the key of each occurrence of a term in `tokens`."""
    text = unicodedata.normalize("NFKC", "\n".join(["", *tokens, ""])).casefold()
    code_points = np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32).astype(np.uint64)
    classes = _classify_code_points(code_points)
    token_indices = np.cumsum(code_points == ord("\n"), dtype=np.int32) - 1

    letter_indices = np.flatnonzero(classes == LETTER)
    letters = np.where(classes == LETTER, code_points, np.uint64(ord(" ")))
    trigram_keys = letters[letter_indices - 1] << CODE_POINT_BITS | letters[letter_indices]
    trigram_keys = trigram_keys << CODE_POINT_BITS | letters[letter_indices + 1]

    # The letters of one word are adjacent, so this difference is constant within a word.
    offsets_in_word = rank_within_runs(letter_indices - np.arange(len(letter_indices)))
    word_starts = np.flatnonzero(offsets_in_word == 0)
    letter_hashes = mix_bits(offsets_in_word.astype(np.uint64) << CODE_POINT_BITS | code_points[letter_indices])
    word_keys = np.add.reduceat(letter_hashes, word_starts) | WORD_KEY_FLAG

    unigram_indices = np.flatnonzero(classes >= UNSPACED)
    bigram_indices = np.flatnonzero((classes[:-1] == UNSPACED) & (classes[1:] == UNSPACED))
    bigram_keys = code_points[bigram_indices] << CODE_POINT_BITS | code_points[bigram_indices + 1]

    keys = np.concatenate([trigram_keys, word_keys, code_points[unigram_indices], bigram_keys])
    character_indices = np.concatenate([letter_indices, letter_indices[word_starts], unigram_indices, bigram_indices])
    return token_indices[character_indices], keys


def _classify_code_points(code_points: Array) -> Array:
    """Return the uint8 character class of each code point. Each distinct one is classified once."""
    lookup_table = np.zeros(int(code_points.max()) + 1, np.uint8)
    lookup_table[code_points] = 1
    distinct_points = np.flatnonzero(lookup_table)
    lookup_table[distinct_points] = [_classify_character(chr(point)) for point in distinct_points.tolist()]
    return lookup_table[code_points]


def _classify_character(character: str) -> int:
    category = unicodedata.category(character)
    if category[0] in "LNM":
        return UNSPACED if re.match(f"[{UNSPACED_SCRIPTS}]", character) else LETTER
    return SYMBOL if category in ("Sc", "So") else SEPARATOR  # A currency sign or an emoji carries meaning.
