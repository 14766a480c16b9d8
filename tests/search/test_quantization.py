"""The int8 search is exact on data with large quantization errors, with every instruction that this CPU has."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding

from knn_cli.search.kernels import factory, quantized_tiles, sketch
from knn_cli.search.kernels.simd_int8 import INSTRUCTION, INSTRUCTIONS_BY_CPU_FEATURE, PORTABLE_INSTRUCTION
from knn_cli.search.methods import SearchMethod
from tests.random_tables import fit_estimator
from tests.reference import ReferenceModel
from tests.search.test_large import assert_same_neighbours, compute_exact_distances

pytestmark = pytest.mark.filterwarnings("ignore:X, row")

QUERY_COUNT = 23


def generate_noise(rng, shape):
    return rng.normal(size=shape)


def generate_far_queries(rng, shape):
    table = generate_noise(rng, shape)
    table[-QUERY_COUNT:] *= 7.0 ** np.arange(QUERY_COUNT)[:, None]
    return table


def generate_halfway_values(rng, shape):
    """Every value but the first rounds by nearly half a step, and all those of a row round the same way."""
    table = rng.integers(0, 2, shape) + rng.choice([0.49, 0.51], (shape[0], 1)) + rng.random(shape) / 200
    table[:, 0] = rng.choice([-127, 0, 127], shape[0])
    return table


TABLE_GENERATORS = {
    "noise": generate_noise,
    "outliers": lambda rng, shape: generate_noise(rng, shape) * np.where(rng.random(shape) < 0.002, 1e7, 1),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "dominant column": lambda rng, shape: generate_noise(rng, shape) * np.append(1e4, np.ones(shape[1] - 1)),
    "far clusters": lambda rng, shape: generate_noise(rng, shape) + rng.choice([-300, 0, 300], (shape[0], 1)),
    "ties": lambda rng, shape: rng.choice([-1.0, 1.0], shape),
    "mostly zero": lambda rng, shape: (rng.random(shape) < 0.02) * 1.0,
    "all sizes": lambda rng, shape: generate_noise(rng, shape) * 10.0 ** rng.integers(-30, 3, (shape[0], 1)),
    "far queries": generate_far_queries,
    "halfway": generate_halfway_values,
}


def get_generator(estimator):
    return estimator.model_.get_index()._provider.generator


def assert_exact_neighbours(table, ks):
    X = table[:-QUERY_COUNT]
    queries = table[-QUERY_COUNT:]
    distances = [compute_exact_distances(X, query, 2) for query in queries]
    for method in (SearchMethod.INT8_TILES, SearchMethod.INT8_SCAN):
        estimator = fit_estimator(X, np.arange(len(X)) % 2, method, scale="none", k=1)
        for k in ks:
            assert_same_neighbours(estimator, queries, distances.__getitem__, k)
        assert isinstance(get_generator(estimator), quantized_tiles.Int8TileGenerator)


@pytest.mark.parametrize("column_count", [3, 37, 130])
@pytest.mark.parametrize("name", TABLE_GENERATORS)
def test_exact_neighbours(name, column_count):
    assert_exact_neighbours(
        TABLE_GENERATORS[name](np.random.default_rng(column_count), (2500, column_count)), (1, 7, 150)
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("name", ["outliers", "heavy tails", "dominant column", "ties", "far queries"])
def test_exact_votes(name, metric):
    table = TABLE_GENERATORS[name](np.random.default_rng(1), (300, 30))
    labels = np.arange(300 - QUERY_COUNT) % 3
    X = table[:-QUERY_COUNT]
    queries = table[-QUERY_COUNT::2]
    options = {"k": 4, "scale": "none", "metric": metric}
    reference = ReferenceModel(X.tolist(), labels.tolist(), **options)
    expected = [[*reference.predict_vote(query)[1].values()] for query in queries.tolist()]
    estimator = fit_estimator(X, labels, SearchMethod.INT8_TILES, **options)
    np.testing.assert_allclose(estimator.predict_proba(queries), expected, atol=1e-7)


@pytest.mark.parametrize("column_count", [100_000, 140_000])
def test_exact_with_the_largest_sums(column_count):
    """All of a row's bytes are at one end of their range."""
    row_values = np.append(np.arange(-20.0, 21), np.linspace(-19, 19, QUERY_COUNT) + 0.1)
    assert_exact_neighbours(row_values[:, None] * np.ones(column_count), (2,))


def test_exact_when_the_deferred_queue_is_full(monkeypatch):
    monkeypatch.setattr(quantized_tiles, "MAX_DEFERRED_BLOCKS", 8)
    for name in ("noise", "dominant column", "far clusters"):
        assert_exact_neighbours(TABLE_GENERATORS[name](np.random.default_rng(2), (2500, 60)), (5,))


@pytest.mark.parametrize("cpu_feature", [*INSTRUCTIONS_BY_CPU_FEATURE, "none"])
def test_other_instructions(cpu_feature):
    host_features = binding.get_host_cpu_features().flatten().split(",")
    is_supported = "+avx2" in host_features and cpu_feature in [*host_features, "none"]
    if not is_supported or INSTRUCTIONS_BY_CPU_FEATURE.get(cpu_feature) == INSTRUCTION:
        pytest.skip("this CPU lacks the instruction, or the other tests use it")
    program = f"""
import sys, pytest
from knn_cli.search.kernels.simd_int8 import INSTRUCTION
assert INSTRUCTION.name == {INSTRUCTIONS_BY_CPU_FEATURE.get(cpu_feature, PORTABLE_INSTRUCTION).name!r}
sys.exit(pytest.main([{__file__!r}, "-qx", "-k", "neighbours and 37 or 100000", "-p", "no:cacheprovider"]))
"""
    cpu_environment = {
        "NUMBA_CPU_NAME": "x86-64",
        "NUMBA_CPU_FEATURES": "" if cpu_feature == "none" else f"+avx2,+fma,{cpu_feature}",
    }
    environment = os.environ | cpu_environment | {"PYTHONPATH": str(Path(__file__).parents[2])}
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def fixed_instruction_cost(monkeypatch):
    """Make method selection independent of the CPU: it uses this cost, and the kernels are already imported."""
    monkeypatch.setattr(sketch, "INSTRUCTION", INSTRUCTION._replace(cost=0.1))


@pytest.mark.usefixtures("fixed_instruction_cost")
@pytest.mark.parametrize(
    ("name", "query_scale", "is_selected"),
    [("noise", 1, True), ("noise", 30, False), ("dominant column", 1, False), ("far clusters", 1, False)],
)
def test_int8_is_selected_only_if_it_adds_few_candidates(name, query_scale, is_selected):
    table = TABLE_GENERATORS[name](np.random.default_rng(3), (22_000, 100))
    estimator = fit_estimator(table[:20_000], np.zeros(20_000), scale="none")
    estimator.predict(query_scale * table[20_000:].repeat(3, axis=0))
    assert isinstance(get_generator(estimator), quantized_tiles.Int8TileGenerator) == is_selected


@pytest.mark.usefixtures("fixed_instruction_cost")
def test_rows_are_partitioned_after_enough_queries():
    rng = np.random.default_rng(4)
    table = rng.normal(0, 2, (20, 100))[rng.integers(0, 20, 20_900)] + rng.normal(size=(20_900, 100))
    estimator = fit_estimator(table[:20_000], np.zeros(20_000), scale="none")
    generator_types = []
    neighbour_indices = []
    for _ in range(3):
        neighbour_indices.append(estimator.kneighbors(table[20_000:])[1].tolist())
        generator_types.append(type(get_generator(estimator)))
    assert 900 < factory.MIN_QUERIES_TO_PARTITION <= 1350
    assert generator_types[0] is quantized_tiles.Int8ScanGenerator
    assert generator_types[2] is not quantized_tiles.Int8ScanGenerator
    assert neighbour_indices[0] == neighbour_indices[2]
