"""The model file: its contents, atomic replacement, and the detection of damage."""

import io
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

from knn_cli import KNNClassifier
from knn_cli.model.migrations import FORMAT_VERSION


@pytest.fixture
def arrays(knn, dating):
    """Train model.npz, and return its arrays by name."""
    knn("train", dating)
    with np.load("model.npz", allow_pickle=False) as archive:
        return dict(archive)


def test_numpy_can_load_a_model_file(arrays, dating):
    assert arrays["knn_format"] == FORMAT_VERSION
    assert json.loads(arrays["header"].item())["settings"]["k"] == 3
    np.testing.assert_array_equal(arrays["numbers"], np.loadtxt(dating, usecols=(0, 1, 2)))


@pytest.mark.parametrize(
    ("value", "dtype"), [("255", "uint8"), ("-300", "int16"), ("0.5", "float32"), ("?", "float32"), ("0.1", "float64")]
)
def test_numbers_use_the_smallest_lossless_dtype(knn, write, value, dtype):
    knn("train --k 1", write("d.csv", f"1,A\n{value},B\n"))
    assert np.load("model.npz")["numbers"].dtype == dtype


def test_settings_are_saved_and_overridden(knn, write):
    knn("train --k 1 --scale none", write("d.txt", "0 0 1\n100 1 2\n"))
    assert knn("predict --row 40,1").lines == ["1"]
    assert knn("predict --row 40,1 --scale minmax").lines == ["2"]
    assert knn("predict --row 40,1 --k 2 --regress").lines == ["1.5"]
    assert knn("predict --row 40,1 --label 1").has_error("--label", status=2)


def test_train_writes_the_exact_path_and_reports_a_replacement(knn, dating):
    assert "replaced" not in knn("train -o saved.bin", dating).out
    assert "replaced" in knn("train -o saved.bin", dating).out
    assert knn("predict -m saved.bin --row 10000,10,0.5").lines == ["smallDoses"]
    assert sorted(path.name for path in Path().iterdir()) == [dating.name, "saved.bin"]


def test_train_never_replaces_a_file_that_is_not_a_model(knn, write, dating):
    np.savez("other.npz", weights=[1, 2])
    for other_path in (write("notes.txt", "mine"), Path("other.npz"), dating):
        original_bytes = other_path.read_bytes()
        assert knn("train --force -o", other_path, dating).has_error(other_path.name)
        assert other_path.read_bytes() == original_bytes


def test_a_full_disk_keeps_the_old_model(knn, dating, arrays, monkeypatch):
    original_bytes = Path("model.npz").read_bytes()

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert knn("train --k 5", dating).has_error("No space")
    assert Path("model.npz").read_bytes() == original_bytes
    assert len(list(Path().iterdir())) == 2


@pytest.mark.parametrize(
    ("overrides", "expected_word"),
    [
        ({"knn_format": FORMAT_VERSION + 1}, "newer"),
        ({"header": "{}"}, "damaged"),
        ({"target": np.full(1000, 7)}, "damaged"),
        ({"numbers": np.zeros((5, 3))}, "damaged"),
        ({"median": np.full(3, np.nan)}, "damaged"),
        ({"weights": np.array([print] * 3)}, "damaged"),
    ],
)
def test_invalid_arrays_get_a_clear_error(knn, arrays, overrides, expected_word):
    np.savez("bad.npz", **arrays | overrides)
    assert knn("predict -m bad.npz --row 1,2,3").has_error("bad.npz", expected_word)


def test_truncated_and_foreign_files_are_rejected(knn, write, arrays):
    write("truncated.npz", Path("model.npz").read_bytes()[:2000])
    np.savez("foreign.npz", x=[1])
    assert knn("predict -m truncated.npz --row 1,2,3").has_error("truncated.npz", "damaged")
    assert knn("predict -m foreign.npz --row 1,2,3").has_error("foreign.npz", "no labels")


def test_an_array_that_declares_a_huge_shape_is_not_allocated(knn, arrays):
    np.savez("bad.npz", **{name: array for name, array in arrays.items() if name != "numbers"})
    array_header = io.BytesIO()
    np.lib.format.write_array_header_1_0(array_header, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 3)})
    with zipfile.ZipFile("bad.npz", "a") as archive:
        archive.writestr("numbers.npy", array_header.getvalue())
    assert knn("predict -m bad.npz --row 1,2,3").has_error("damaged")


@pytest.mark.parametrize("command", ["train", "train --append", "tune -o model.npz"])
def test_a_write_protected_model_needs_force_and_keeps_its_mode_and_owner(knn, write, command):
    knn("train", write("a.csv", "1,A\n2,A\n3,B\n"))
    model_path = Path("model.npz")
    if os.name == "posix" and os.geteuid() == 0:
        os.chown(model_path, 1234, 5678)
    model_path.chmod(0o440)
    old_stat = model_path.stat()
    assert knn(command, write("b.csv", "4,A\n5,A\n6,B\n7,B\n8,B\n")).has_error("write-protected", "--force")
    assert knn(f"{command} b.csv --force").status == 0
    new_stat = model_path.stat()
    assert new_stat.st_mode == old_stat.st_mode
    assert (new_stat.st_uid, new_stat.st_gid) == (old_stat.st_uid, old_stat.st_gid)
    assert new_stat.st_ino != old_stat.st_ino


def test_the_lock_of_a_killed_writer_expires(knn, dating, monkeypatch):
    monkeypatch.setattr("knn_cli.utils.atomic.LOCK_TIMEOUT_SECONDS", 0.05)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", lambda *_, **__: None)
        knn("train", dating)
    assert len(list(Path().iterdir())) == 3
    assert knn("train", dating).status == 0
    assert len(list(Path().iterdir())) == 2


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_model_is_read_completely_and_validated(knn, order):
    X = np.random.default_rng(0).normal(size=(40_000, 60)).astype(np.float32)
    KNNClassifier(k=1).fit(X, np.arange(len(X)) % 7).save("model.npz")
    with np.load("model.npz") as archive:
        arrays = dict(archive) | {"numbers": np.asarray(X, order=order)}
    np.savez("model.npz", **arrays)
    np.testing.assert_array_equal(KNNClassifier.load("model.npz").model_.dataset.numbers, X)
    predict_command = f"predict --row={','.join(map(str, X[-1]))} -m"
    assert knn(predict_command, "model.npz").lines == [str(39_999 % 7)]
    content = bytearray(Path("model.npz").read_bytes())
    content[content.index(X[-1, -1].tobytes(), 9_000_000)] ^= 1
    Path("flipped.npz").write_bytes(content)
    assert knn(predict_command, "flipped.npz").has_error("damaged")
    arrays["numbers"][-1, -1] = -np.inf
    np.savez("infinite.npz", **arrays)
    assert knn(predict_command, "infinite.npz").has_error("damaged")
