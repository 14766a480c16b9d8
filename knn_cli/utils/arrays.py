"""General-purpose NumPy helpers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

CACHE_ELEMENT_COUNT = 1 << 16  # This many float64 values, and a temporary or two, fit in a core's cache.


def iterate_slices(count: int, step: int) -> list[slice]:
    """Return consecutive slices of `step` indices, at least one each, that cover `range(count)`."""
    step = max(1, step)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def ceil_divide[IntegerT: (int, Array)](dividend: IntegerT, divisor: int) -> IntegerT:
    return -(-dividend // divisor)


def sample_indices(count: int, max_count: int) -> Array:
    """Return a deterministic sample of up to `max_count` distinct indices below `count`, sorted."""
    if count <= max_count:
        return np.arange(count)
    # Stratified sampling, with a pseudo-random offset in each stratum so that periodic data cannot alias.
    edges = np.arange(max_count + 1) * count // max_count
    random_values = (mix_bits(np.arange(max_count, dtype=np.uint64)) >> 1).astype(np.int64)
    return edges[:-1] + random_values % np.diff(edges)


def argsort_descending(values: Array, max_count: int | None = None) -> list[int]:
    """Return the indices of the `max_count` largest values, largest first. The sort is stable."""
    return np.argsort(-values, kind="stable")[:max_count].tolist()


def mix_bits(bits: Array) -> Array:
    """Hash uint64 values in place, so that each output bit depends on every input bit, and return them."""
    for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        bits ^= bits >> np.uint64(32)
        bits *= np.uint64(multiplier)
    bits ^= bits >> np.uint64(32)
    return bits


def reduce_columns(operation: np.ufunc, matrix: Array) -> Array:
    """Return `operation.reduce(matrix, axis=0)`, ten times as fast on a narrow matrix."""
    row_count, column_count = matrix.shape
    rows_per_block = 1024 // max(column_count, 1)
    if column_count and 1 < rows_per_block < row_count:
        blocked_row_count = row_count - row_count % rows_per_block
        blocks = matrix[:blocked_row_count].reshape(-1, rows_per_block * column_count)
        reduced_block = operation.reduce(blocks, axis=0).reshape(rows_per_block, column_count)
        matrix = np.concatenate([reduced_block, matrix[blocked_row_count:]])
    return operation.reduce(matrix, axis=0)


def sort_unique(values: Array) -> Array:
    """Return the same as `np.unique`, which imports `numpy.ma` and is slower on integers."""
    sorted_values = np.sort(values)
    return sorted_values[find_run_starts(sorted_values)]


def find_run_starts(*keys: Array) -> Array:
    """Return the index at which each run of equal key tuples starts. The keys are arrays of equal length."""
    is_start = np.zeros(len(keys[0]), bool)
    is_start[:1] = True
    for key in keys:
        is_start[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(is_start)


def find_sorted_indices(sorted_values: Array, values: Array, missing_index: int = -1) -> Array:
    """Return the int32 index of each of `values` in `sorted_values`, or `missing_index` if it is absent."""
    if not len(sorted_values):
        return np.full(len(values), missing_index, np.int32)
    indices = np.searchsorted(sorted_values, values).astype(np.int32)
    indices[sorted_values.take(indices, mode="clip") != values] = missing_index
    return indices


def is_member(values: Array, members: Array) -> Array:
    """Return the same as `np.isin`, which is several times slower on hashes."""
    mask = np.empty(len(values), bool)
    order = np.argsort(values)
    mask[order] = find_sorted_indices(np.sort(members), values[order]) >= 0
    return mask


def mask_with_nan(values: Array, mask: Array) -> Array:
    """Return a copy of `values` with NaN where `mask` is True, or `values` itself if the mask is empty."""
    return np.where(mask, np.nan, values) if mask.any() else values


def sum_segment_hashes(hashes: Array, edges: Array) -> Array:
    """Return the sum, modulo 2 ** 64, of the uint64 `hashes` between each pair of consecutive `edges`."""
    return np.diff(np.append(np.uint64(0), np.cumsum(hashes))[edges])


def compute_group_hashes(hashes: Array, groups: Array) -> Array:
    """Return for each row a hash of its group's rows, which is independent of their order and of the group's code."""
    group_hashes = np.zeros(groups.max() + 1, np.uint64)
    np.add.at(group_hashes, groups, hashes)
    return group_hashes[groups]


def select_by_prefix(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return the arrays whose names start with `prefix`, with the prefix removed."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
