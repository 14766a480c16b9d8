"""Results are correct for any state of the kernel cache."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

# One small kernel with two signatures represents all kernels, since each takes seconds to compile.
DISTANCE_PROGRAM = """
import numpy as np
from knn_cli.search.kernels.sketch import _compute_pairwise_distances
rows = np.array([[0, 0], [3, 4]], np.float32)
uncapped = _compute_pairwise_distances(1.0, None, rows, rows)
capped = _compute_pairwise_distances(1.0, np.ones(2, np.float32), rows, rows)
print(uncapped[0, 1], capped[0, 1])
"""
SEARCH_PROGRAM = """
import numpy as np
from knn_cli.search.methods import SearchMethod
from tests.random_tables import fit_estimator
estimator = fit_estimator(np.arange(3000.0)[:, None], np.arange(3000) // 1500, SearchMethod.BOX_TREE)
print(*estimator.predict([[5], [2000], [1e30]]))
"""


def start_program(program, **environment):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])} | environment
    return subprocess.Popen(
        [sys.executable, "-c", program], env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def has_compiled(process, expected="7.0 2.0"):
    """Wait for `process`, check its output, and return True if it compiled a kernel."""
    stdout, stderr = process.communicate()
    assert (process.returncode, stdout.strip()) == (0, expected), stderr
    return "Compiling" in stderr


def start_distance_program():
    return start_program(DISTANCE_PROGRAM, NUMBA_CACHE_DIR="cache")


def test_second_run_compiles_nothing():
    has_compiled(start_program(SEARCH_PROGRAM), "0 1 0")
    assert not has_compiled(start_program(SEARCH_PROGRAM), "0 1 0")


def test_cache_survives_concurrent_writes_and_corruption():
    assert any([has_compiled(process) for process in [start_distance_program(), start_distance_program()]])  # noqa: C419 (both must be waited for)
    assert not has_compiled(start_distance_program())
    first_path, second_path = Path("cache").rglob("*.kernel")
    first_bytes = first_path.read_bytes()
    second_bytes = second_path.read_bytes()
    bit_flipped = np.frombuffer(second_bytes, np.uint8) ^ (np.arange(len(second_bytes)) == len(second_bytes) // 2)
    swapped_contents = (second_bytes, first_bytes)
    corrupt_contents = (first_bytes[: len(first_bytes) // 2], bit_flipped.tobytes())
    for first_content, second_content in (swapped_contents, corrupt_contents):
        first_path.write_bytes(first_content)
        second_path.write_bytes(second_content)
        assert has_compiled(start_distance_program())
        assert not has_compiled(start_distance_program())
    first_path.unlink()
    first_path.mkdir()  # It can now be neither read nor written.
    assert has_compiled(start_distance_program())


def test_search_works_with_jit_disabled():
    assert not has_compiled(start_program(SEARCH_PROGRAM, NUMBA_DISABLE_JIT="1"), "0 1 0")


def test_first_commands_defer_compilation_to_a_later_one():
    rng = np.random.default_rng(0)
    np.savetxt("d.csv", np.column_stack([rng.random((40_000, 3)), rng.integers(0, 3, 40_000)]), "%g", ",")
    program = "from knn_cli.cli.main import run; run('evaluate d.csv --threads 1'.split())"
    report, stderr = start_program(program, NUMBA_CACHE_DIR="cache").communicate()
    assert "Accuracy" in report
    assert "Compiling" not in stderr
    assert any(has_compiled(start_program(program, NUMBA_CACHE_DIR="cache"), report.strip()) for _ in range(8))
    assert not has_compiled(start_program(program, NUMBA_CACHE_DIR="cache"), report.strip())
