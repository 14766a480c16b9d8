import numpy as np
import pandas as pd
import pytest

from tests.read_helpers import LoadedFile

VECTORS = np.random.default_rng(0).normal(size=(12, 30)).round(3)
LABELS = ["a", "b"] * 6


def write_cells(cells):
    pd.DataFrame({"v": cells, "label": LABELS}).to_csv("d.csv", index=False)


@pytest.mark.parametrize(
    "format_vector",
    [
        lambda vector: repr(list(vector.astype(np.float32))),
        lambda vector: repr(tuple(vector)),
        lambda vector: repr(tuple(vector.tolist())),
        lambda vector: repr([vector.tolist()]),
        lambda vector: repr([list(vector)]),
        lambda vector: str(vector[None]),
        lambda vector: repr(vector.astype(np.float32)),
    ],
)
def test_python_repr_is_a_vector(knn, tmp_path, format_vector):
    write_cells([format_vector(vector) for vector in VECTORS])
    assert np.allclose(LoadedFile(tmp_path / "d.csv").dataset.numbers, VECTORS)
    query = " ".join(format_vector(VECTORS[3]).split())
    (nearest,) = knn("neighbours d.csv --k 1 --json --row", query).json["neighbours"]
    assert (nearest["line"] > 4, nearest["distance"]) == (True, pytest.approx(0, abs=1e-6))


def test_parenthesized_numbers_are_not_tuples(tmp_path):
    write_cells([f"({index + 1},234)" for index in range(11)] + ["5,000.5"])
    assert LoadedFile(tmp_path / "d.csv").rows[0] == [-1234, "a"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("lengths", [range(8, 20), [0] * 8 + [1, 2, 3, 4], [20] * 11 + [19]])
def test_lists_of_unequal_length_are_an_error(knn, suffix, lengths):
    lists = [vector[:length].tolist() for vector, length in zip(VECTORS, lengths)]
    frame = pd.DataFrame({"x": VECTORS[:, 0], "series": lists, "label": LABELS})
    getattr(frame, f"to_{suffix}")(f"d.{suffix}", index=False)
    assert knn(f"evaluate d.{suffix}").has_error("'series'")
    assert knn(f"evaluate d.{suffix} --ignore series").status == 0


def test_matrix_in_a_cell_is_an_error(knn):
    write_cells([vector.reshape(5, 6).tolist() for vector in VECTORS])
    assert knn("evaluate d.csv").has_error("'v'", "list of numbers")
