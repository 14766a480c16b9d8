"""The cost model: pure functions that select the method expected to finish first, including its start-up time."""

import math
from typing import NamedTuple

from knn_cli.search.kernel_loading import KERNEL_LOAD_SECONDS
from knn_cli.search.methods import SearchMethod

SPARSE_PAIR_SECONDS = 1e-8  # time for SciPy to estimate one pair
FALLBACK_PAIR_SECONDS = 6e-8  # time to compute one float64 distance, sort it and count its vote
VALUE_READ_SECONDS = 1.5e-10  # time to read one value from memory, which bounds a single query
MAX_KD_TREE_DIMENSIONS = 10
MAX_SINGLE_PASS_QUERIES = 8
MAX_SINGLE_PASS_SEARCHES = 2
MIN_SINGLE_PASS_VALUES = 1 << 19


class IndexProfile(NamedTuple):
    """The properties of the indexed rows that determine the cost of a search."""

    row_count: int
    number_count: int
    category_count: int
    norm_order: float
    has_groups: bool

    @property
    def dimension_count(self) -> int:
        return self.number_count + self.category_count

    @property
    def supports_kd_tree(self) -> bool:
        return self.norm_order in (1, 2, math.inf) and not self.category_count

    @property
    def kernel_key(self) -> str:
        """An identifier of the kernel specializations that these rows need."""
        is_wide = self.dimension_count > MAX_KD_TREE_DIMENSIONS
        return f"{self.norm_order:g}-{is_wide:d}{self.category_count > 0:d}{self.has_groups:d}"


class SearchLoad(NamedTuple):
    """One search, and the work that preceded it."""

    query_count: int
    k: int
    worker_count: int
    expected_search_count: int  # searches of this size, which share the cost of loading the kernels
    is_command: bool
    are_kernels_loaded: bool
    index_seconds: float  # estimated time that this index has spent searching without kernels
    process_seconds: float  # the same for the whole process, which loads the kernels only once


class MethodSelection(NamedTuple):
    method: SearchMethod
    uncompiled_seconds: float  # to be added to `index_seconds` and `process_seconds`
    # If set, `method` only defers compilation and takes this long. The caller compiles once its tally is used up.
    deferred_seconds: float | None = None


def select_dense_method(profile: IndexProfile, load: SearchLoad) -> MethodSelection:
    """Return brute force until it has cost as much as loading the kernels and building a compiled index."""
    if load.k > 400 and load.k * load.k > 20 * profile.row_count:  # The kernels' sorted lists cost O(k^2).
        return MethodSelection(SearchMethod.BRUTE_FORCE, 0.0)
    seconds = _estimate_brute_force_seconds(profile, load)
    if not _amortizes_kernel_load(seconds, load) or load.index_seconds + seconds < _estimate_build_seconds(profile):
        return MethodSelection(SearchMethod.BRUTE_FORCE, seconds)
    if not load.is_command or load.are_kernels_loaded:
        return MethodSelection(SearchMethod.COMPILED, seconds)
    # SciPy cannot skip a group's rows, so a large group would fill its lists.
    if profile.supports_kd_tree and profile.dimension_count <= MAX_KD_TREE_DIMENSIONS and not profile.has_groups:
        kd_tree_seconds = _estimate_kd_tree_seconds(profile, load)
        if kd_tree_seconds < seconds:
            return MethodSelection(SearchMethod.KD_TREE, seconds, deferred_seconds=kd_tree_seconds)
    return MethodSelection(SearchMethod.BRUTE_FORCE, seconds, deferred_seconds=seconds)


def select_sparse_method(profile: IndexProfile, load: SearchLoad) -> MethodSelection:
    """Return COMPILED for the inverted index's kernel, or BRUTE_FORCE for its SciPy implementation."""
    seconds = load.query_count * profile.row_count * SPARSE_PAIR_SECONDS / load.worker_count
    method = SearchMethod.COMPILED if _amortizes_kernel_load(seconds, load) else SearchMethod.BRUTE_FORCE
    return MethodSelection(method, seconds)


def should_use_single_pass(profile: IndexProfile, query_count: int, previous_pass_count: int) -> bool:
    """Return True for the first few queries on many rows, which do not amortize a transformed copy of them."""
    is_large = profile.row_count * profile.number_count > MIN_SINGLE_PASS_VALUES
    return is_large and previous_pass_count < MAX_SINGLE_PASS_SEARCHES and query_count <= MAX_SINGLE_PASS_QUERIES


def should_use_tie_search(profile: IndexProfile, fallback_query_count: int, are_kernels_loaded: bool) -> bool:
    """Return True if the float64 tree is faster for the omitted queries than computing every distance."""
    all_pairs_seconds = fallback_query_count * profile.row_count * FALLBACK_PAIR_SECONDS
    setup_seconds = 0.02 if are_kernels_loaded else KERNEL_LOAD_SECONDS
    return fallback_query_count > 10 and all_pairs_seconds > setup_seconds


def _amortizes_kernel_load(seconds: float, load: SearchLoad) -> bool:
    """Return True if loading the kernels is worthwhile, for a search that takes `seconds` without them."""
    # A stream is expected to continue for as long as it has run.
    future_seconds = load.index_seconds + seconds * (load.expected_search_count - 1)
    return load.are_kernels_loaded or load.process_seconds + seconds + future_seconds >= KERNEL_LOAD_SECONDS


def _estimate_brute_force_seconds(profile: IndexProfile, load: SearchLoad) -> float:
    if profile.norm_order == 2:
        pair_nanoseconds = 1.8 + 0.025 * profile.dimension_count
    else:
        dimension_nanoseconds = 0.8 if profile.norm_order in (1, math.inf) else 8
        pair_nanoseconds = 1 + profile.dimension_count * dimension_nanoseconds
    compute_seconds = load.query_count * (1000 + profile.row_count * pair_nanoseconds) * 1e-9 / load.worker_count
    return max(compute_seconds, profile.row_count * profile.dimension_count * VALUE_READ_SECONDS)


def _estimate_kd_tree_seconds(profile: IndexProfile, load: SearchLoad) -> float:
    base_seconds = 2e-6 if profile.norm_order == 1 else 1e-6
    query_seconds = (1 + load.k / 4) * 1.6 ** max(0, profile.dimension_count - 2) * base_seconds
    # Importing SciPy is assumed to take as long as loading the kernels.
    return KERNEL_LOAD_SECONDS + profile.row_count * 3e-7 + load.query_count * query_seconds / load.worker_count


def _estimate_build_seconds(profile: IndexProfile) -> float:
    """Return the time to select a sketch and build a compiled index."""
    is_euclidean = profile.norm_order == 2  # Int8 rows are faster to pack.
    value_seconds = 1.5e-9 if is_euclidean else 4e-9
    column_seconds = 2e-5 if is_euclidean else 1e-4
    sketch_seconds = 0.004 + profile.dimension_count * column_seconds if profile.dimension_count > 6 else 0
    return 0.002 + profile.row_count * (3e-8 + profile.dimension_count * value_seconds) + sketch_seconds
