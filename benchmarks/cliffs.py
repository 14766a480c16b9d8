"""Time commands on pathological data and on baseline data of the same size: python benchmarks/cliffs.py [ROWS...]"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from common import KNN, ProcessResult, compile_bytecode, name_columns, print_heading, print_row, run_fastest
from pyarrow import parquet

WIDE_COLUMN_COUNT = 60_000
KNEIGHBORS_SCRIPT = """
import sys, numpy as np, knn_cli
X = np.load(sys.argv[1])
getattr(knn_cli, sys.argv[2])().fit(X, np.arange(len(X)) % int(sys.argv[3])).kneighbors(k=20)
"""

type CommandLine = tuple[object, ...]


class Case(NamedTuple):
    title: str
    target_ratio: str  # the largest acceptable ratio of the two times, or ""
    command: CommandLine
    baseline_command: CommandLine


def build_evaluate_command(*arguments: object) -> CommandLine:
    return (*KNN, "evaluate", "--json", *arguments)


def generate_tall_cases(row_count: int, directory: Path) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, row_count)
    gaussian = rng.normal(size=(row_count, 4))
    duplicates = rng.integers(0, 3, gaussian.shape).astype(float)

    def write_parquet(name: str, matrix: np.ndarray, **extra_columns: np.ndarray) -> Path:
        path = directory / f"{name}.parquet"
        parquet.write_table(pa.table(name_columns(matrix) | extra_columns | {"class": labels}), path)
        return path

    baseline_path = write_parquet("plain", gaussian)
    baseline = build_evaluate_command(baseline_path)
    for sentinel in (9.97e36, 999999999):
        with_outlier = gaussian.copy()
        with_outlier[row_count // 2, 0] = sentinel
        path = write_parquet(f"fill {sentinel}", with_outlier)
        for scale in ("minmax", "zscore", "none"):
            build_command = partial(build_evaluate_command, "--scale", scale)
            yield Case(f"a row with {sentinel}, {scale}", "3", build_command(path), build_command(baseline_path))
            yield Case(
                f"a query with {sentinel}, {scale}",
                "3",
                build_command(baseline_path, "--test", path),
                build_command(baseline_path, "--test", baseline_path),
            )
    with_outlier[:, 1:] = duplicates[:, 1:]
    path = write_parquet("steps", with_outlier)
    yield Case(f"a row with {sentinel}, beside whole numbers", "3", build_evaluate_command(path), baseline)

    path = write_parquet("small", duplicates, g=np.arange(row_count) // 3)
    yield Case("small groups among equal rows", "5", build_evaluate_command("--group", "g", path), baseline)
    groups = np.arange(row_count) % 4
    path = write_parquet("far", gaussian + 100 * groups[:, None], g=groups)
    yield Case("four groups far apart", "5", build_evaluate_command("--group", "g", path), baseline)
    yield Case("--k 1-60", "8", build_evaluate_command(baseline_path, "--k", "1-60"), baseline)

    np.save(directory / "plain.npy", gaussian)
    np.save(directory / "equal.npy", duplicates)
    for class_name, label_count in (("KNNClassifier", 3), ("KNNRegressor", row_count)):
        commands = [
            (sys.executable, "-c", KNEIGHBORS_SCRIPT, directory / file_name, class_name, label_count)
            for file_name in ("equal.npy", "plain.npy")
        ]
        yield Case(f"{class_name}.kneighbors on duplicates", "", *commands)

    path = write_parquet("towns", np.char.add("t", rng.integers(0, 3000, (row_count, 2)).astype(str)))
    yield Case("two categories of 3,000 values", "", build_evaluate_command(path, "--categorical", "x0,x1"), baseline)
    path = write_parquet("bits", rng.integers(0, 2, (row_count, 24)))
    command = build_evaluate_command(path, "--metric", "chebyshev")
    yield Case("Chebyshev on 24 columns of 0 and 1", "", command, baseline)
    path = write_parquet("timestamps", gaussian[:, 1:], time=1.7e9 + rng.integers(0, 10**7, row_count))
    build_command = partial(build_evaluate_command, "--metric", "cosine")
    yield Case("cosine on timestamps", "", build_command(path), build_command(baseline_path))


def generate_wide_cases(directory: Path) -> Iterator[Case]:
    features = np.random.default_rng(1).integers(0, 999, (8, WIDE_COLUMN_COUNT)) / 10
    matrix = np.column_stack([features, np.arange(8) % 2])
    column_names = [*(f"x{index}" for index in range(WIDE_COLUMN_COUNT)), "class"]
    train_commands = []
    predict_commands = []
    for name, header in (("named", ",".join(column_names)), ("bare", "")):
        data_path = directory / f"{name}.csv"
        model_path = directory / f"{name}.npz"
        np.savetxt(data_path, matrix, "%g", ",", header=header, comments="")
        train_commands.append((*KNN, "train", data_path, "-o", model_path, "--force"))
        predict_commands.append((*KNN, "predict", data_path, "-m", model_path))
    yield Case(f"a header of {WIDE_COLUMN_COUNT:,} names: train", "", *train_commands)
    yield Case(f"a header of {WIDE_COLUMN_COUNT:,} names: predict", "", *predict_commands)


@cache
def measure_command(command: CommandLine, timeout: float) -> ProcessResult | str:
    """Return the faster of two runs, because the first may compile kernels, or a description of the failure."""
    try:
        return run_fastest(2, list(command), timeout)
    except subprocess.TimeoutExpired:
        return f"over {timeout:g} s"
    except RuntimeError as error:
        return f"failed: {str(error).strip()[-100:]}"


def run_case(case: Case, timeout: float) -> None:
    baseline = measure_command(case.baseline_command, timeout)
    result = measure_command(case.command, timeout)
    if isinstance(result, str) or isinstance(baseline, str):
        cells = [outcome if isinstance(outcome, str) else outcome.seconds for outcome in (result, baseline)]
        print_row(case.title, *cells, "", case.target_ratio, "")
        return
    time_ratio = result.seconds / baseline.seconds
    memory_ratio = result.megabytes / baseline.megabytes
    print_row(case.title, result.seconds, baseline.seconds, time_ratio, case.target_ratio, memory_ratio)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[60_000, 600_000])
    parser.add_argument("--only", default="", help="run only the cases whose title contains this text")
    parser.add_argument("--limit", type=float, default=30, help="timeout for one run, in seconds")
    arguments = parser.parse_args()
    compile_bytecode()
    generators = {f"{row_count:,} rows": partial(generate_tall_cases, row_count) for row_count in arguments.rows}
    for heading, generate_cases in (generators | {"8 rows": generate_wide_cases}).items():
        print_heading(heading, "seconds", "plain", "ratio", "goal", "memory ratio")
        with tempfile.TemporaryDirectory() as directory:
            for case in generate_cases(Path(directory)):
                if arguments.only in case.title:
                    run_case(case, arguments.limit)


if __name__ == "__main__":
    main()
