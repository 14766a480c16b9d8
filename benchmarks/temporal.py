"""Check that the automatic temporal score adds at most a third to `knn evaluate`.

python benchmarks/temporal.py [ROW_COUNT]    100,000 rows by default; the exit status is 1 if a table exceeds the limit

The baseline is the same command on the same file, without the score and without parsing an ignored date.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from common import compile_bytecode, make_clusters, name_columns, print_heading, print_row, run_process
from pyarrow import csv

MAX_OVERHEAD = 1 / 3
RUN_COUNT = 5
COMMAND_SCRIPT = """
import runpy, sys
from knn_cli.loading import training
from knn_cli.model_selection import evaluate
if sys.argv.pop(1) == "baseline":
    assert hasattr(evaluate, "_add_temporal_holdout") and "parse_ignored_dates" in vars(training)
    training.parse_ignored_dates = lambda *arguments: []
    evaluate._add_temporal_holdout = lambda evaluation, request: evaluation
runpy.run_module("knn_cli", run_name="__main__")
"""
WORKLOADS = [  # numeric column count, options
    (1, ["--regress"]),
    (4, []),
    (4, ["--ignore", "day"]),
    (10, ["--regress"]),
    (30, []),
]


def write_dated_csv(path: Path, row_count: int, column_count: int, is_regression: bool) -> None:
    """Write clusters with a date column that spans three years. A numeric label has a trend."""
    matrix, labels = make_clusters(row_count, column_count)
    days = np.random.default_rng(1).integers(0, 1095, row_count)
    dates = np.datetime64("2022-01-01") + days.astype("timedelta64[D]")
    target = (matrix[:, 0] + days / 100).round(3) if is_regression else labels
    csv.write_csv(pa.table({"day": dates, **name_columns(matrix.round(6)), "label": target}), path)


def time_evaluate(path: Path, options: list[str]) -> tuple[float, float]:
    """Return the minimum seconds without and with the temporal score. The runs alternate."""
    durations: dict[str, list[float]] = {"baseline": [], "default": []}
    for _ in range(RUN_COUNT):
        for mode, mode_durations in durations.items():
            result = run_process([sys.executable, "-c", COMMAND_SCRIPT, mode, "evaluate", path, "--json", *options])
            assert ('"temporal_holdout": null' in result.stdout) == (mode == "baseline")
            mode_durations.append(result.seconds)
    return min(durations["baseline"]), min(durations["default"])


def main() -> None:
    row_count = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    compile_bytecode()
    print_heading("numeric columns", "options", "without, s", "with, s", "overhead")
    overheads = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "dated.csv")
        for column_count, options in WORKLOADS:
            write_dated_csv(path, row_count, column_count, "--regress" in options)
            baseline_seconds, default_seconds = time_evaluate(path, options)
            overheads.append(default_seconds / baseline_seconds - 1)
            print_row(column_count, " ".join(options), baseline_seconds, default_seconds, f"{overheads[-1]:.0%}")
    sys.exit(max(overheads) > MAX_OVERHEAD)


if __name__ == "__main__":
    main()
