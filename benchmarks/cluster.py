"""Compare --cluster with one process, and search a table that no one process holds: python benchmarks/cluster.py"""

import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
from common import (
    CLUSTER_COUNT,
    KNN,
    compile_bytecode,
    name_columns,
    print_heading,
    print_row,
    run_fastest,
    write_csv,
)
from pyarrow import parquet

COLUMN_COUNT = 16
QUERY_SEED = 999
POLL_SECONDS = 0.1


class ClusterUsage(NamedTuple):
    """Each list has the client's value first, and then one for each worker."""

    seconds: float
    peak_megabytes: list[float]
    user_seconds: list[float]


def sample_clusters(row_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (X, y). The cluster centres do not depend on `seed`."""
    centres = np.random.default_rng(0).normal(0, 2, (CLUSTER_COUNT, COLUMN_COUNT))
    rng = np.random.default_rng(seed + 1)
    labels = rng.integers(0, CLUSTER_COUNT, row_count)
    return centres[labels] + rng.normal(size=(row_count, COLUMN_COUNT)), labels


def write_partitions(directory: Path, partition_count: int, rows_per_partition: int) -> Path:
    directory.mkdir()
    for index in range(partition_count):
        matrix, labels = sample_clusters(rows_per_partition, seed=index)
        table = pa.table(name_columns(matrix) | {"class": labels})
        parquet.write_table(table, directory / f"{index}.parquet", compression="none", use_dictionary=False)
    return directory


def write_queries(path: Path, query_count: int) -> Path:
    return write_csv(path, sample_clusters(query_count, QUERY_SEED)[0])


def monitor_cluster(command: list[object], worker_count: int) -> ClusterUsage:
    """Run `command` on a local cluster, and poll its processes ten times a second."""
    start = time.perf_counter()
    peak_megabytes = {}
    user_seconds = {}
    arguments = list(map(str, [*command, "--cluster", "local", "--threads", worker_count]))
    with psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as client:
        while client.poll() is None:
            with suppress(psutil.Error):
                for process in (client, *client.children(recursive=True)):
                    megabytes = process.memory_info().rss / 1e6
                    peak_megabytes[process.pid] = max(peak_megabytes.get(process.pid, 0), megabytes)
                    user_seconds[process.pid] = process.cpu_times().user
            time.sleep(POLL_SECONDS)
    if client.returncode:
        raise RuntimeError(f"{command} failed")
    # The smallest child process is the resource tracker, not a worker.
    worker_pids = sorted(set(peak_megabytes) - {client.pid}, key=peak_megabytes.get)[-worker_count:]
    pids = [client.pid, *worker_pids]
    seconds = time.perf_counter() - start
    return ClusterUsage(seconds, [peak_megabytes[pid] for pid in pids], [user_seconds[pid] for pid in pids])


def benchmark_memory(directory: Path) -> None:
    partition_count = 160
    rows_per_partition = 125_000
    table_path = write_partitions(directory / "large", partition_count, rows_per_partition)
    query_path = write_queries(directory / "few.csv", 1000)
    usage = monitor_cluster([*KNN, "predict", query_path, "-m", table_path], worker_count=8)
    client_megabytes, *worker_megabytes = map(round, usage.peak_megabytes)
    row_count = partition_count * rows_per_partition
    table_megabytes = round(row_count * COLUMN_COUNT * 8 / 1e6)
    user_seconds = sum(usage.user_seconds)
    print_heading("rows", "table, MB", "seconds", "user seconds", "client, MB", "largest worker, MB")
    print_row(f"{row_count:,}", table_megabytes, usage.seconds, user_seconds, client_megabytes, max(worker_megabytes))


def benchmark_speed(directory: Path) -> None:
    partitioned_path = write_partitions(directory / "parts", 8, 250_000)
    single_file_path = write_partitions(directory / "one", 1, 500_000) / "0.parquet"
    print_heading("examples", "queries", "plain, s", "2 workers, s", "ratio", "user seconds a worker, of 1, 2 and 4")
    for name, table_path, query_count in (
        ("2M in 8 parts", partitioned_path, 1),
        ("2M in 8 parts", partitioned_path, 50_000),
        ("500k in a file", single_file_path, 300_000),
    ):
        command = [*KNN, "predict", write_queries(directory / "q.csv", query_count), "-m", table_path]
        local = run_fastest(3, [*command, "--threads", 2])
        distributed = run_fastest(3, [*command, "--threads", 2, "--cluster", "local"])
        assert local.stdout == distributed.stdout
        usages = [monitor_cluster(command, worker_count) for worker_count in (1, 2, 4)]
        worker_seconds = ", ".join(f"{max(usage.user_seconds[1:]):.1f}" for usage in usages)
        speedup = local.seconds / distributed.seconds
        print_row(name, f"{query_count:,}", local.seconds, distributed.seconds, speedup, worker_seconds)


def main() -> None:
    compile_bytecode()
    with tempfile.TemporaryDirectory() as directory:
        benchmark_speed(Path(directory))
        benchmark_memory(Path(directory))


if __name__ == "__main__":
    main()
