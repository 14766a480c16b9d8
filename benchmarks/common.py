"""Synthetic data, timing and Markdown output that the benchmarks share."""

import compileall
import gzip
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy import pyarrow as pa
lazy from pyarrow import csv

import knn_cli

KNN = [sys.executable, "-m", "knn_cli"]
FASHION_DIRECTORY = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
CLUSTER_COUNT = 20
# A small parent process, because a child's peak memory starts at that of the process that forks it.
MEASURE_SCRIPT = """
import os, signal, subprocess, sys, time
start = time.perf_counter()
child_pid = subprocess.Popen(sys.argv[3:]).pid
signal.signal(signal.SIGALRM, lambda *_: os.kill(child_pid, signal.SIGKILL))
signal.setitimer(signal.ITIMER_REAL, float(sys.argv[2]))
_, status, usage = os.wait4(child_pid, 0)
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024), file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class ProcessResult(NamedTuple):
    """Measurements of one process. `min` of several results is the fastest."""

    seconds: float  # wall-clock time
    megabytes: float  # peak resident memory
    stdout: str


def compile_bytecode() -> None:
    compileall.compile_dir(Path(knn_cli.__file__).parent, quiet=1)


def run_process(command: list[object], stdin: Path | str | None = None, timeout: float | None = None) -> ProcessResult:
    """Run and measure `command`. Raises TimeoutExpired after `timeout` seconds, and RuntimeError if it fails."""
    with tempfile.TemporaryDirectory() as directory, Path(stdin or os.devnull).open("rb") as input_file:
        measurements_path = Path(directory, "measurements")
        arguments = [sys.executable, "-S", "-c", MEASURE_SCRIPT, measurements_path, str(timeout or 0)]
        arguments += map(str, command)
        process = subprocess.run(arguments, stdin=input_file, capture_output=True, errors="replace")
        if timeout and float(measurements_path.read_text().split()[0]) >= timeout:
            raise subprocess.TimeoutExpired(arguments, timeout)
        if process.returncode:
            raise RuntimeError(f"{command} failed: {process.stderr[-2000:]}")
        seconds, megabytes = map(float, measurements_path.read_text().split())
    return ProcessResult(seconds, megabytes, process.stdout)


def run_fastest(run_count: int, command: list[object], timeout: float | None = None) -> ProcessResult:
    """Return the fastest of `run_count` runs of `command`."""
    return min(run_process(command, timeout=timeout) for _ in range(run_count))


def measure_min_time(max_runs: int, function: Callable[[], object], time_budget: float = 20) -> float:
    """Return the minimum duration of `function` in seconds. No run starts after `time_budget` seconds."""
    durations: list[float] = []
    while len(durations) < max_runs and sum(durations) < time_budget:
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def make_clusters(row_count: int, column_count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return (X, y) for 20 Gaussian clusters with standard deviation 1. That of their centres is 2."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, CLUSTER_COUNT, row_count)
    centres = rng.normal(0, 2, (CLUSTER_COUNT, column_count))
    return centres[labels] + rng.normal(size=(row_count, column_count)), labels


def name_columns(matrix: np.ndarray) -> dict[str, np.ndarray]:
    """Return the columns of `matrix` under the names x0, x1 and so on."""
    return {f"x{index}": column for index, column in enumerate(matrix.T)}


def write_csv(path: Path, matrix: np.ndarray, labels: np.ndarray | None = None) -> Path:
    """Write `matrix` with a header and six decimals, and return `path`."""
    columns = name_columns(matrix.round(6))
    if labels is not None:
        columns["class"] = labels
    csv.write_csv(pa.table(columns), path)
    return path


def load_fashion_mnist(split: str) -> tuple[np.ndarray, np.ndarray]:
    """Return uint8 images with shape (image_count, 784), and their labels. `split` is "train" or "t10k".

    The files are those of Debian's dataset-fashion-mnist (Xiao, Rasul and Vollgraf, 2017).
    """

    def read_idx(name: str, header_bytes: int) -> np.ndarray:
        data = gzip.decompress((FASHION_DIRECTORY / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header_bytes)

    return read_idx("images-idx3", 16).reshape(-1, 784), read_idx("labels-idx1", 8)


def print_row(*cells: object) -> None:
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def print_heading(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")
