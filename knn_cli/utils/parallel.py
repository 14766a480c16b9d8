"""The execution context: how many threads run a computation, and where its warnings and progress go."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from numbers import Integral
from typing import Any
lazy from concurrent.futures import ThreadPoolExecutor

lazy from threadpoolctl import ThreadpoolController

from knn_cli.errors import UsageError
from knn_cli.messages import Message
from knn_cli.utils import cgroups
from knn_cli.utils.arrays import iterate_slices

type ProgressCallback = Callable[[int], None]  # receives the number of steps just completed


def _ignore_value(_: object) -> None:
    pass


@contextmanager
def _ignore_progress(title: str, total: int | None) -> Iterator[ProgressCallback]:
    yield _ignore_value


@cache
def _get_threadpool_controller() -> Any:
    return ThreadpoolController()


class _BlasLimiter:
    """The BLAS thread limit is process-wide, so the first search to start sets it, and the last to end restores it."""

    def __init__(self) -> None:
        self._active_tokens: set[object] = set()
        self._lock = threading.Lock()
        self._limit: Any = None

    @contextmanager
    def limit_threads(self) -> Iterator[None]:
        """Limit BLAS to one thread, since the worker threads already occupy every core."""
        token = object()
        try:
            self._active_tokens.add(token)
            self._update_in_thread()
            yield
        finally:
            self._active_tokens.discard(token)
            self._update_in_thread()

    def _update_in_thread(self) -> None:
        # Ctrl-C cannot interrupt another thread midway, and a thread-local limit then leaves the caller's unchanged.
        thread = threading.Thread(target=self._update_limit)
        thread.start()
        thread.join()

    def _update_limit(self) -> None:
        with self._lock:
            if self._active_tokens:
                self._limit = self._limit or _get_threadpool_controller().limit(limits=1, user_api="blas")
            elif self._limit:
                self._limit.restore_original_limits()
                self._limit = None


limit_blas_threads = _BlasLimiter().limit_threads
_get_cpu_limits = cache(cgroups.read_cpu_limits)


@dataclass(frozen=True)
class ExecutionContext:
    threads: int | None = None  # None is one per available core
    warn: Callable[[Message], None] = _ignore_value
    track_progress: Callable[[str, int | None], AbstractContextManager[ProgressCallback]] = _ignore_progress
    is_command: bool = False  # The process exits after this computation, so nothing else amortizes start-up costs.
    expected_search_count: int = 1  # searches of similar size, which share the cost of loading the kernels

    def __post_init__(self) -> None:
        if self.threads is not None and not (isinstance(self.threads, Integral) and self.threads >= 1):
            raise UsageError(f"threads must be a whole number, 1 or more, not {self.threads!r}.")

    @property
    def worker_count(self) -> int:
        core_count = os.process_cpu_count() or 1
        requested_count = self.threads or min([core_count, *_get_cpu_limits()])
        return min(requested_count, 4 * core_count)

    def with_single_thread(self) -> ExecutionContext:
        """Return a context for work that already runs on a worker thread."""
        return replace(self, threads=1)

    def without_progress(self) -> ExecutionContext:
        """Return a context for the steps of a computation that already has a progress bar."""
        return replace(self, track_progress=_ignore_progress)

    def map_parallel[ItemT, ResultT](
        self, function: Callable[[ItemT], ResultT], items: Sequence[ItemT], title: str | None = None
    ) -> list[ResultT]:
        """Return `function(item)` for each item, computed on the worker threads. Ctrl-C does not wait for them.

        A `title` marks long-running work, and labels its progress bar.
        """
        results: list[ResultT] = []
        with self.track_progress(title, len(items)) if title else nullcontext(_ignore_value) as advance:
            for result in self._iterate_results(function, items, is_long_running=title is not None):
                results.append(result)
                advance(1)
        return results

    def map_batched[ItemT, ResultT](
        self, function: Callable[[ItemT], ResultT], items: Sequence[ItemT]
    ) -> list[ResultT]:
        """Return the same as `map_parallel`, for many items that each take less time than dispatching to a thread."""
        batch_size = len(items) // (8 * self.worker_count)
        batches = [items[batch_slice] for batch_slice in iterate_slices(len(items), batch_size)]
        batch_results = self.map_parallel(lambda batch: list(map(function, batch)), batches)
        return [result for results in batch_results for result in results]

    def _iterate_results[ItemT, ResultT](
        self, function: Callable[[ItemT], ResultT], items: Sequence[ItemT], is_long_running: bool
    ) -> Iterator[ResultT]:
        # Long-running work uses a pool even with one worker, since only the main thread receives Ctrl-C.
        if len(items) < 2 or (self.worker_count == 1 and not is_long_running):
            yield from map(function, items)
            return
        executor = ThreadPoolExecutor(self.worker_count)
        try:
            yield from executor.map(function, items)
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
