"""Each test generates a table, its formats and its settings from a seed, and expects a right result or a clear error.

To run other seeds:  KNN_SEEDS=100-600 python -m pytest tests/combinations
"""

import os
import random
import warnings

import pytest

from tests.combinations.generation import generate_case
from tests.combinations.runner import Runner


def pytest_generate_tests(metafunc):
    first, _, last = os.environ.get("KNN_SEEDS", "1-20").partition("-")
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(int(first), int(last or first) + 1))


@pytest.fixture(autouse=True)
def ignore_user_warnings():
    """The estimators warn of missing cells and the like."""
    warnings.simplefilter("ignore", UserWarning)


@pytest.fixture
def rng(seed, request):
    return random.Random(f"{request.node.originalname} {seed}")


@pytest.fixture
def case(rng):
    return generate_case(rng)


@pytest.fixture
def run(knn):
    runner = Runner(knn)
    yield runner
    print(*runner.history, sep="\n")  # pytest shows this if the test fails.
