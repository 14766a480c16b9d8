"""Start a Dask cluster on this machine that accepts only its own processes."""

import logging
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import dask
from distributed import Nanny, Scheduler, Security, SpecCluster, Worker

from knn_cli.messages import Option
from knn_cli.utils.optional_dependencies import require_module

SILENT_LOG_LEVEL = logging.CRITICAL + 1
DASK_CONFIG = {
    "distributed.scheduler.work-stealing": False,  # Stealing a task would copy its shard.
    # Dask's defaults return every temporary array's memory to the system, which slows a search greatly.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 1 << 27,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 1 << 25,
    "distributed.worker.preload": ["knn_cli.distributed.shard"],
    "distributed.worker.profile.enabled": False,
}


class _NoHttpServerMixin:
    """Dask serves status pages without authentication, even with TLS and no dashboard. No setting disables them."""

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        pass


class _Scheduler(_NoHttpServerMixin, Scheduler):
    pass


class _Worker(_NoHttpServerMixin, Worker):
    pass


@contextmanager
def start_local_cluster(worker_count: int) -> Iterator[SpecCluster]:
    """Yield a cluster of single-threaded processes. Every port is on loopback and needs this run's certificate."""
    require_module("cryptography", "cryptography", Option("cluster", "local"))
    security = Security.temporary()
    server_options = {"host": "127.0.0.1", "protocol": "tls://", "security": security, "dashboard": False}
    # With a memory limit, a worker that reaches it would pause indefinitely.
    worker_options = {"worker_class": _Worker, "nthreads": 1, "memory_limit": 0, "silence_logs": SILENT_LOG_LEVEL}
    parent_directory = dask.config.get("temporary-directory", None)
    with (
        # Dask imports modules from its scratch directory, and any user could create the default one first.
        TemporaryDirectory(prefix="knn-", dir=parent_directory, ignore_cleanup_errors=True) as scratch_directory,
        dask.config.set({"temporary-directory": scratch_directory} | DASK_CONFIG),
        # A partly started cluster cannot be closed, so it starts on a thread that KeyboardInterrupt does not reach.
        ThreadPoolExecutor(1) as executor,
    ):
        existing_children = set(multiprocessing.active_children())
        cluster_future = executor.submit(
            SpecCluster,
            scheduler={"cls": _Scheduler, "options": server_options | {"port": 0}},
            workers={name: {"cls": Nanny, "options": server_options | worker_options} for name in range(worker_count)},
            security=security,
            silence_logs=SILENT_LOG_LEVEL,
        )
        try:
            yield cluster_future.result()
        finally:
            # A graceful shutdown would wait for the running tasks, and the workers hold no persistent state.
            has_started = cluster_future.exception() is None
            if has_started:
                for nanny in cluster_future.result().workers.values():
                    nanny.close_gracefully()  # This only keeps the nanny from restarting its worker.
            for process in set(multiprocessing.active_children()) - existing_children:
                process.kill()
            if has_started:
                cluster_future.result().close()
