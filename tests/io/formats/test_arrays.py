"""The .npy, .npz and idx formats, and labels in a separate file."""

import gzip
import io
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.read_helpers import LoadedFile

X = np.array([[0, 0.5], [1, 0.25], [8, 9], [9, 7]], np.float32)
Y = ["low one", "low one", "high, very", "high, very"]
EXPECTED_ROWS = [[*row, label] for row, label in zip(X.tolist(), Y)]


def encode_npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def encode_idx(array):
    header = bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape)
    return header + array.astype("u1").tobytes()


@pytest.mark.parametrize("matrix", [X, X.astype(">f4"), X.astype("f2"), np.asfortranarray(X)])
def test_matrix_stays_float32(matrix):
    np.savez_compressed("d.npz", y=Y, X=matrix)
    loaded = LoadedFile(Path("d.npz"))
    assert loaded.rows == EXPECTED_ROWS
    assert loaded.dataset.numbers.dtype == np.float32


@pytest.mark.parametrize(
    "features",
    [encode_npy(X), gzip.compress(encode_npy(X)), pd.DataFrame(X, columns=["a", "b"]).to_csv(index=False)],
    ids=range(3),
)
@pytest.mark.parametrize(
    "labels",
    [
        "\n".join(Y),
        "kind\r\n" + "\r\n".join(Y),
        pd.Series(Y).to_csv(),
        pd.Series(Y).to_csv(index=False),
        pd.DataFrame({"kind": Y}).to_parquet(),
        pd.DataFrame({"kind": Y}).to_json(orient="records", lines=True),
        encode_npy(Y),
    ],
    ids=range(7),
)
def test_labels_in_a_separate_file(knn, write, features, labels):
    write("X", features)
    write("y", labels)
    assert knn("predict X -m X --labels y --k 1").lines == Y
    assert knn("evaluate X --labels y --test X --test-labels y --k 1 --json").json["errors"] == 0


@pytest.mark.parametrize("labels", ["0\n1\n1\n", "0\n0\n1\n1\n2\n", "label\nA\nB\nB\n", "A\nA\nB\nB\nB\n"])
def test_label_count_mismatch_is_rejected(knn, write, labels):
    assert knn("evaluate", write("X", encode_npy(X)), "--labels", write("y", labels)).has_error("labels for the 4 rows")


def test_skipping_a_row_also_skips_its_label(knn, write):
    write("X", "1,1\n2\n8,8\n9,9\n")
    write("y", "A\nB\nC\nD\n")
    assert knn("predict -m X --labels y --skip-bad-rows --k 1 --row 8,8").lines == ["C"]


def test_labels_option_in_each_command(knn, write):
    write("X", encode_npy(X))
    write("more", encode_npy(X + 20))
    write("y", "0\n0\n1\n1\n")
    write("z", "2\n2\n2\n2\n")
    assert knn("evaluate X").has_error("--labels")
    assert knn("train X --labels y -o y").has_error("read by this run")
    assert knn("train X --labels y --k 1").status == 0
    assert knn("train more --append --labels z").status == 0
    assert knn("evaluate more -m model.npz --labels z --json").json["errors"] == 0
    assert knn("evaluate more -m model.npz").has_error("--labels")
    assert knn("predict X --labels y").has_error("is a model", status=2)
    assert knn("evaluate . --labels y").has_error("directory")


def test_matrix_column_as_label(knn, write):
    write("d", encode_npy(np.c_[[5, 5, 7, 7], X]))
    write("q", encode_npy(X))
    assert knn("predict q -m d --label 1 --k 1").lines == ["5", "5", "7", "7"]
    assert knn("evaluate d --test d --label 1 --k 1 --json").json["errors"] == 0


def test_idx_images(knn, write):
    images = np.arange(4).repeat(6).reshape(4, 2, 3) ** 3
    write("X.gz", gzip.compress(encode_idx(images)))
    write("y", encode_idx(np.array([3, 3, 3, 5])))
    assert "3 x 2" in knn("train X.gz --labels y --k 1").out
    assert knn("predict", write("q", encode_npy(images))).lines == ["3", "3", "3", "5"]
    assert knn("predict", write("q", encode_npy(images.reshape(4, 3, 2)))).has_error("2 x 3", "3 x 2")


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        (encode_npy(np.array([[{}, 1]], object)), "pickled"),
        (encode_npy(X)[:-1], "truncated"),
        (gzip.compress(encode_npy(X)[:-1]), "truncated"),
        (gzip.compress(encode_npy(X) * 2), "holds more"),
        (encode_npy(X).replace(b"(4, 2), }" + b" " * 10, b"(40000000000, 2), }"), "truncated"),
        (gzip.compress(b"\0\0\x08\x03" + b"\xff" * 12), "memory"),
        (encode_npy(X).replace(b"shape", b"shope"), "damaged"),
        (encode_npy(X.astype(complex)), "complex"),
    ],
    ids=range(8),
)
def test_invalid_array_is_rejected(knn, write, content, expected_text):
    assert knn("evaluate --label 1", write("d", content)).has_error(expected_text)


def test_npz_with_many_arrays_lists_its_members(knn):
    np.savez("d.npz", a=X, b=Y, c=X)
    assert knn("evaluate d.npz").has_error("a.npy, b.npy, c.npy")
    assert knn("evaluate d.npz/c.npy --labels d.npz/b.npy --k 1 --json").json["errors"] == 0
