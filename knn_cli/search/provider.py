"""Build and cache an index's candidate generator, and keep the state that method selection depends on."""

from typing import ClassVar

from knn_cli.search.brute_force import BruteForceGenerator
from knn_cli.search.candidates import CandidateGenerator
from knn_cli.search.coordinates import fit_coordinate_transform
from knn_cli.search.deferred_compilation import record_deferred_search
from knn_cli.search.distances import Metric, Points
from knn_cli.search.kernel_loading import KernelSet, is_jit_enabled, is_kernel_set_loaded
from knn_cli.search.methods import SearchMethod
from knn_cli.search.selection import (
    IndexProfile,
    SearchLoad,
    select_dense_method,
    select_sparse_method,
    should_use_single_pass,
    should_use_tie_search,
)
from knn_cli.search.single_pass import SinglePassGenerator
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext
lazy from knn_cli.search.inverted_index import InvertedIndexGenerator
lazy from knn_cli.search.kd_tree import KdTreeGenerator
lazy from knn_cli.search.kernels.factory import build_compiled_generator

MIN_EFFECTIVE_QUERY_COUNT = 20  # A search for fewer queries takes as long, since it is memory-bound.


class GeneratorProvider:
    process_seconds: ClassVar[float] = 0.0  # see `SearchLoad`

    def __init__(
        self, metric: Metric, points: Points, groups: Array | None, forced_method: SearchMethod | None
    ) -> None:
        self._metric = metric
        self._points = points
        self._groups = groups
        self._forced_method = None if forced_method is None else SearchMethod(forced_method)
        row_count, number_count = points.numbers.shape
        self._profile = IndexProfile(
            row_count, number_count, points.categories.shape[1], metric.order, groups is not None
        )
        self.generator: CandidateGenerator | None = None
        self._index_seconds = 0.0  # see `SearchLoad`
        self._total_query_count = 0
        self._reselection_query_count = 0.0  # The method is selected again when the total reaches this.
        self._announced_query_count = 0  # the previous call's `upcoming_query_count`
        self._fallback_query_count = 0
        self._single_pass_count = 0

    def get_generator(
        self, queries: Points, k: int, context: ExecutionContext, upcoming_query_count: int = 0
    ) -> CandidateGenerator:
        """Return the generator for `queries`. Upcoming queries are counted now, and not again when they arrive."""
        known_query_count = len(queries.numbers) + upcoming_query_count
        new_query_count = max(0, known_query_count - self._announced_query_count)
        self._announced_query_count = upcoming_query_count
        if self.generator and not new_query_count:
            return self.generator
        if self._points.sparse:
            return self._get_inverted_index(new_query_count, k, context)
        if single_pass := self._create_single_pass(known_query_count, context):
            return single_pass
        self._total_query_count += max(new_query_count, MIN_EFFECTIVE_QUERY_COUNT)
        if self.generator and self._total_query_count < self._reselection_query_count:
            return self.generator
        method = self._forced_method or self._select_dense_method(new_query_count, k, context)
        with context.track_progress("Indexing", None):
            self.generator = self._build_dense_generator(method, queries, k, context)
        return self.generator

    def record_fallback(self, query_count: int) -> bool:
        """Count queries that the generator omitted, and return True if the float64 tree should search for them."""
        if self._points.sparse:
            return False
        self._fallback_query_count += query_count
        if self._forced_method:
            is_preferred = self._forced_method.is_compiled
        else:
            are_kernels_loaded = is_kernel_set_loaded(KernelSet.DENSE)
            is_preferred = should_use_tie_search(self._profile, self._fallback_query_count, are_kernels_loaded)
        return is_preferred and is_jit_enabled()

    def _select_dense_method(self, query_count: int, k: int, context: ExecutionContext) -> SearchMethod:
        selection = select_dense_method(self._profile, self._describe_load(query_count, k, context, KernelSet.DENSE))
        self._record_seconds(selection.uncompiled_seconds)
        if selection.deferred_seconds is None:
            return selection.method
        is_deferred = record_deferred_search(self._profile.kernel_key, selection.deferred_seconds)
        return selection.method if is_deferred else SearchMethod.COMPILED

    def _build_dense_generator(
        self, method: SearchMethod, queries: Points, k: int, context: ExecutionContext
    ) -> CandidateGenerator:
        """Return a generator for `method`. For brute force, or an unavailable method, any current one is reused."""
        if method == SearchMethod.KD_TREE and self._profile.supports_kd_tree:
            if isinstance(self.generator, KdTreeGenerator):
                return self.generator
            return KdTreeGenerator(self._metric, self._points, self._groups, context)
        if method.is_compiled and is_jit_enabled():
            self.generator = None  # Free its memory first.
            generator, self._reselection_query_count = build_compiled_generator(
                self._metric, self._points, self._groups, queries, self._total_query_count, k, context, method
            )
            return generator
        return self.generator or BruteForceGenerator(self._metric, self._points, self._groups, context)

    def _create_single_pass(self, query_count: int, context: ExecutionContext) -> CandidateGenerator | None:
        if self._forced_method:
            is_preferred = self._forced_method == SearchMethod.SINGLE_PASS
        else:
            is_preferred = not self.generator and should_use_single_pass(
                self._profile, query_count, self._single_pass_count
            )
        if not is_preferred or self._metric.order != 2:
            return None
        self._single_pass_count += 1
        transform = fit_coordinate_transform(self._metric, self._points)
        if transform.caps is not None:
            return None
        return SinglePassGenerator(transform, self._points, self._groups, context)

    def _get_inverted_index(self, query_count: int, k: int, context: ExecutionContext) -> CandidateGenerator:
        generator = self.generator
        if not isinstance(generator, InvertedIndexGenerator):
            with context.track_progress("Indexing", None):
                generator = InvertedIndexGenerator(self._metric, self._points, self._groups)
            self.generator = generator
        if not generator.is_compiled:
            load = self._describe_load(query_count, k, context, KernelSet.INVERTED_INDEX)
            selection = select_sparse_method(self._profile, load)
            self._record_seconds(selection.uncompiled_seconds)
            method = self._forced_method or selection.method
            generator.is_compiled = method.is_compiled and is_jit_enabled()
        with context.track_progress("Indexing", None):
            generator.prepare_for_queries(query_count, force_index=self._forced_method is not None)
        return generator

    def _describe_load(self, query_count: int, k: int, context: ExecutionContext, kernel_set: KernelSet) -> SearchLoad:
        return SearchLoad(
            query_count=query_count,
            k=k,
            worker_count=context.worker_count,
            expected_search_count=context.expected_search_count,
            is_command=context.is_command,
            are_kernels_loaded=is_kernel_set_loaded(kernel_set),
            index_seconds=self._index_seconds,
            process_seconds=GeneratorProvider.process_seconds,
        )

    def _record_seconds(self, seconds: float) -> None:
        self._index_seconds += seconds
        GeneratorProvider.process_seconds += seconds
