"""Connect to a Dask cluster, submit tasks and wait for their results."""

import logging
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from typing import Any

import dask
from distributed import Client, Future, KilledWorker

from knn_cli.distributed.local import start_local_cluster
from knn_cli.errors import KnnError
from knn_cli.utils.parallel import ExecutionContext

CONNECT_TIMEOUT_SECONDS = 5
POLL_INTERVAL_SECONDS = 2.0  # between checks that the cluster still has workers
WORKER_TIMEOUT_SECONDS = 10  # how long a cluster may have no workers


class Cluster:
    def __init__(self, client: Client, address: str, context: ExecutionContext) -> None:
        self._client = client
        self._address = address
        self._context = context

    def get_workers(self) -> list[str]:
        """Return the workers' addresses, waiting up to WORKER_TIMEOUT_SECONDS for the first."""
        deadline = time.monotonic() + WORKER_TIMEOUT_SECONDS
        while not (workers := list(self._client.nthreads())):
            if time.monotonic() > deadline:
                raise KnnError(f"The cluster at {self._address} has no workers. Start one: dask worker {self._address}")
            time.sleep(0.2)
        return workers

    def submit(self, function: Callable[..., Any], *arguments: Any, preferred_worker: str | None = None) -> Future:
        """Submit a task. Dask keeps the task graph, so a lost worker's results are recomputed on another."""
        restrictions = {"workers": [preferred_worker], "allow_other_workers": True} if preferred_worker else {}
        return self._client.submit(function, *arguments, pure=False, **restrictions)

    def broadcast(self, value: Any) -> Future:
        """Send `value` once, and return a future that many tasks can take as an argument."""
        return self.submit(_OpaqueValue.get_value, _OpaqueValue(value))

    def locate_futures(self, futures: Sequence[Future]) -> list[str | None]:
        """Return for each future the address of a worker that holds its result, or None."""
        workers_by_key = self._client.who_has(futures)
        return [next(iter(workers_by_key.get(future.key, ())), None) for future in futures]

    def wait_for_result(self, future: Future) -> Any:
        """Return the future's result, waiting for as long as the cluster has workers."""
        timeout = POLL_INTERVAL_SECONDS
        while future.status != "error":  # The task itself may raise TimeoutError too.
            with suppress(TimeoutError, KilledWorker):
                return future.result(timeout=timeout)
            self.get_workers()
            if future.done():  # Dask's timeout includes the transfer of the result, which each attempt restarts.
                timeout *= 2
        error = future.exception()
        if isinstance(error, KilledWorker):
            raise KnnError("The same task killed several workers, perhaps for lack of memory. Use smaller partitions.")
        raise error

    def iterate_results(
        self, futures: Iterable[Future], title: str, future_count: int, max_pending: int | None = None
    ) -> Iterator[Any]:
        """Yield the results in order, consuming `futures` at most `max_pending` items ahead of them."""
        pending: deque[Future] = deque()
        with self._context.track_progress(title, future_count) as advance:
            for future in futures:
                pending.append(future)
                if max_pending and len(pending) >= max_pending:
                    yield self.wait_for_result(pending.popleft())
                    advance(1)
            while pending:
                yield self.wait_for_result(pending.popleft())
                advance(1)

    def map(
        self, function: Callable[..., Any], items: Sequence[Any], *arguments: Any, title: str = "Measuring"
    ) -> list[Any]:
        """Return `function(item, *arguments)` for each item, computed on the workers."""
        futures = (self.submit(function, item, *arguments) for item in items)
        return list(self.iterate_results(futures, title, len(items)))


class _OpaqueValue:
    """A wrapper that keeps Dask from traversing a value in search of tasks."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def get_value(self) -> Any:
        return self._value


@contextmanager
def connect_to_cluster(address: str, context: ExecutionContext) -> Iterator[Cluster]:
    """Yield the cluster at a scheduler's address, or a new one for "local". Dask's errors become KnnError."""
    for logger_name in ("distributed", "tornado", "asyncio"):  # A one-line error replaces their tracebacks.
        logging.getLogger(logger_name).setLevel(logging.CRITICAL + 1)
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="distributed")
        stack.enter_context(dask.config.set({"distributed.comm.timeouts.connect": f"{CONNECT_TIMEOUT_SECONDS}s"}))
        try:
            with context.track_progress("Connecting", None):
                is_local = address == "local"
                target = stack.enter_context(start_local_cluster(context.worker_count)) if is_local else address
                client = Client(target, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except KnnError:
            raise
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            reason = str(error.__cause__ or error).strip().partition("\n")[0][-120:]
            raise KnnError(f"No Dask scheduler answers at {address} ({reason}). Check the address.") from None
        stack.callback(_close_client, client)
        cluster = Cluster(client, address, context)
        try:
            _check_versions(client, cluster.get_workers())
            yield cluster
        except Exception as error:
            if isinstance(error, KnnError) or (client.status == "running" and not _is_dask_error(error)):
                raise
            raise KnnError(f"The connection to the cluster at {address} was lost.") from None


def _close_client(client: Client) -> None:
    with suppress(Exception):
        client.close(timeout=0.5)


def _is_dask_error(error: Exception) -> bool:
    return type(error).__module__.startswith(("distributed", "concurrent"))


def _check_versions(client: Client, workers: list[str]) -> None:
    client_version = version("knn-cli")
    # The workers run a standard library function, since knn may not be installed on them.
    worker_versions = client.run(version, "knn-cli", workers=workers, on_error="return")
    for worker, worker_version in worker_versions.items():
        if worker_version != client_version and not isinstance(worker_version, OSError):
            installed = f"knn {worker_version}" if isinstance(worker_version, str) else "no knn"
            raise KnnError(f"The worker at {worker} has {installed}. Install knn {client_version} on every worker.")
