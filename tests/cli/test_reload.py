"""`predict --reload` serves the current model file."""

import shutil
from pathlib import Path

import pytest

from tests.pipe_helpers import run_with_chunks


@pytest.fixture(autouse=True)
def train_models(knn, write):
    knn("train --k 1", write("old.csv", "x,colour,label\n1,red,low\n9,red,high\n"))
    knn("train --k 1 -o new.npz", write("new.csv", "x,colour,label\n1,red,low\n9,red,high\n5,blue,dim\n"))
    knn("train --k 1 -o other.npz", write("other.csv", "y,colour,label\n1,red,a\n9,red,b\n"))


def iterate_queries(*changes):
    """Yield a query, and another after each change to the model file."""
    yield b"4,blue\n"
    for change in changes:
        change()
        yield b"4,blue\n"


def replace_model(source):
    return lambda: Path(shutil.copy(source, "next.npz")).replace("model.npz")


def test_new_categories_and_classes_apply_to_the_next_row(knn):
    result = run_with_chunks(knn, "predict - --reload", iterate_queries(replace_model("new.npz")))
    assert result.lines == ["low", "dim"]


def test_model_is_not_reloaded_by_default(knn):
    assert run_with_chunks(knn, "predict -", iterate_queries(replace_model("new.npz"))).lines == ["low", "low"]


@pytest.mark.parametrize(
    "corrupt_model",
    [lambda: Path("model.npz").write_bytes(b"truncated"), Path("model.npz").unlink, replace_model("other.npz")],
)
def test_unusable_model_gets_one_warning_until_it_is_replaced(knn, corrupt_model):
    queries = iterate_queries(corrupt_model, lambda: None, replace_model("new.npz"))
    result = run_with_chunks(knn, "predict - --reload", queries)
    assert result.lines == ["low", "low", "low", "dim"]
    assert result.err.count("was not reloaded") == 1


def test_probability_table_keeps_its_columns(knn):
    result = run_with_chunks(knn, "predict - --reload --proba", iterate_queries(replace_model("new.npz")))
    assert result.lines == ["label\thigh\tlow", "low\t0\t1", "low\t0\t1"]
    assert "classes differ" in result.err


def test_explanations_use_the_new_model(knn):
    result = run_with_chunks(knn, "predict - --reload --explain --json", iterate_queries(replace_model("new.npz")))
    assert "old.csv" in result.lines[0]
    assert "new.csv" in result.lines[1]


def test_data_file_is_rejected(knn):
    assert knn("predict new.csv -m old.csv --reload").has_error("needs a model file", status=2)
