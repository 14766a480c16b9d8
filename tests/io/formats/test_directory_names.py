"""Names of directories and zip members as labels, and image directories without labels."""

import io
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from knn_cli.io import archive
from tests.read_helpers import LoadedFile


def write_image(path, level):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (4, 4), level).save(path)


def write_classes(root, names):
    for class_index, name in enumerate(names):
        for index in range(3):
            write_image(f"{root}/{name}/{index}.png", 60 * class_index + index)


def write_legacy_zip(members, encoding):
    """Write d.zip with member names in `encoding`, and without the UTF-8 flag."""
    placeholders = {name: chr(65 + index) * len(name.encode(encoding)) for index, name in enumerate(members)}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zip_file:
        for name, content in members.items():
            zip_file.writestr(placeholders[name], content)
    data = buffer.getvalue()
    for name, placeholder in placeholders.items():
        data = data.replace(placeholder.encode(), name.encode(encoding))
    Path("d.zip").write_bytes(data)


@pytest.mark.parametrize(
    ("names", "encoding", "encoding_option"),
    [
        (["Käfer", "Möwe"], "utf-8", None),
        (["Käfer", "Möwe"], "utf-8", "cp1251"),
        (["Käfer", "Möwe"], "cp437", None),
        (["Käfer", "Möwe"], "cp437", "utf-16"),
        (["кот", "пёс"], "cp866", "cp866"),
        (["能", "表"], "shift_jis", "shift_jis"),  # The second byte of each is a backslash.
    ],
)
def test_zip_member_names_are_decoded(names, encoding, encoding_option):
    write_image("image.png", 0)
    write_legacy_zip({f"{name}/image.png": Path("image.png").read_bytes() for name in names}, encoding)
    assert sorted(LoadedFile(Path("d.zip"), encoding=encoding_option).schema.classes) == sorted(names)


def test_member_path_follows_the_encoding(knn):
    content = "x,label\n1,да\n2,нет\n".encode("cp866")
    write_legacy_zip({"данные.csv": content, "другие.csv": content}, "cp866")
    assert knn("evaluate d.zip/данные.csv --encoding cp866 --k 1 --json").json["rows"] == 2
    assert knn("evaluate d.zip --encoding cp866").has_error("данные.csv, другие.csv")


def test_name_encoding_survives_pickling():
    path = archive.attach_name_encoding(Path("d.zip"), "cp866") / "part.csv"
    assert pickle.loads(pickle.dumps(path)).name_encoding == "cp866"


@pytest.mark.parametrize(
    "names", [["cat", "Cat"], ["a", "A"], ["1", "01", "1.0"], ["caf\u00e9", "cafe\u0301"], ["NA", "null", "xl"]]
)
@pytest.mark.parametrize("path", ["d", "d.zip"])
def test_distinct_directories_are_distinct_classes(knn, names, path):
    write_classes("d", names)
    shutil.make_archive("d", "zip", "d")
    assert knn(f"train {path} --k 1").status == 0
    predictions = dict(line.split("\t") for line in knn("predict d").lines)
    assert predictions == {f"{name}/{index}.png": name for name in names for index in range(3)}


@pytest.mark.parametrize("content", ["01\n10\n", "The cat sleeps all day."])
def test_text_directories_do_not_merge(write, content):
    for name in "1", "01":
        write(f"d/{name}/x.txt", content)
    assert set(LoadedFile(Path("d")).schema.classes) == {"1", "01"}


def test_partition_values_do_not_merge():
    for value in "a", "A", "%E8", "%E9":
        Path(f"d/group={value}").mkdir(parents=True)
        pd.DataFrame({"x": [1.5, 2.5]}).to_parquet(f"d/group={value}/0.parquet")
    assert set(LoadedFile(Path("d"), label="group").schema.classes) == {"a", "A", r"\xe8", r"\xe9"}


def test_undecodable_directory_names(knn):
    write_classes("d", [os.fsdecode(name.encode("cp1251")) for name in ("кот", "пёс")])
    assert LoadedFile(Path("d")).schema.classes == (r"\xea\xee\xf2", r"\xef\xb8\xf1")
    assert knn("train d --k 1 --encoding cp1251").status == 0
    assert knn("predict d --encoding cp1251").lines[0] == "кот/0.png\tкот"


def test_names_that_differ_only_in_spaces_are_rejected(knn):
    write_classes("d", ["cat", "cat "])
    assert knn("evaluate d").has_error("'cat'", "'cat '")


@pytest.mark.parametrize(
    "paths",
    [
        ["a.png", "b.webp", "c.tif", "d.gif"],
        ["a.png", "old/b.webp", "old/trip/c.tiff", "new/IMG_1.gif"],
        ["train/cat/1.png", "train/dog/1.png", "test/cat/1.png", "test/dog/1.png"],
    ],
)
@pytest.mark.parametrize("source", ["d", "d.zip"])
def test_unlabelled_commands_accept_any_image_directory(knn, paths, source):
    for index, path in enumerate(paths):
        write_image(f"d/{path}", 60 * index)
    shutil.make_archive("d", "zip", "d")
    assert len(knn(f"outliers {source} --json").lines) == 4
    assert all(path in knn(f"neighbours {source} --k 1").out for path in paths)
    assert knn(f"evaluate {source}").status == 1


@pytest.mark.parametrize(("first_directory", "second_directory"), [("flat", "classes"), ("classes", "flat")])
def test_unlabelled_model_accepts_any_image_directory(knn, first_directory, second_directory):
    write_classes("classes", ["cat", "dog"])
    for index in range(6):
        write_image(f"flat/{index}.png", 200 + index)
    assert knn(f"train {first_directory} --no-label").status == 0
    assert len(knn(f"outliers model.npz {second_directory} --json").lines) == 6
    assert knn(f"train {second_directory} --append").status == 0
    assert len(knn("outliers model.npz --json").lines) == 12


@pytest.mark.parametrize(
    ("paths", "classes", "label_source"),
    [
        (["x/cat_1", "x/dog_1", "y/cat_2", "y/dog_2"], ("x", "y"), "directory names"),
        (["x/cat_1", "x/dog_1"], ("cat", "dog"), "file names"),
        (["x/IMG_1", "x/IMG_2", "y/IMG_3"], ("x", "y"), None),
        (["cat/Cat_1", "cat/Cat_2", "dog/dog_1"], ("cat", "dog"), None),
        (["cat_1", "dog_1"], ("cat", "dog"), None),
    ],
)
def test_conflicting_labels_get_a_warning(paths, classes, label_source):
    for index, path in enumerate(paths):
        write_image(f"d/{path}.png", index)
    loaded = LoadedFile(Path("d"))
    assert loaded.schema.classes == classes
    if label_source:
        assert f"used the {label_source} as labels" in loaded.warnings
    else:
        assert not loaded.warnings


def test_camera_prefix_does_not_replace_directory_labels(knn):
    for path in "cat/IMG_1", "dog/IMG_2", "IMG_3":
        write_image(f"d/{path}.png", 0)
    assert knn("evaluate d").has_error("IMG_3.png has no label")


@pytest.mark.parametrize("pixels", [np.uint8(51), np.uint16(51 * 257), np.float32(0.2)])
def test_tiff_levels_have_one_scale(pixels):
    Path("d/a").mkdir(parents=True)
    Image.fromarray(np.full((1, 1), pixels)).save("d/a/1.tif")
    assert LoadedFile(Path("d")).rows == [[pytest.approx(51), "a"]]


@pytest.mark.parametrize("suffix", ["gif", "tif", "webp"])
def test_extra_frames_get_a_warning(suffix):
    Path("d/a").mkdir(parents=True)
    Image.new("L", (1, 1), 0).save(f"d/a/1.{suffix}", save_all=True, append_images=[Image.new("L", (1, 1), 255)])
    loaded = LoadedFile(Path("d"))
    assert loaded.rows == [[0, "a"]]
    assert "only the first frame" in loaded.warnings


def test_appended_directories_do_not_merge(knn):
    write_classes("d", ["cat"])
    write_classes("more", ["other", "Cat"])
    assert knn("train d --k 1").status == 0
    assert knn("train more --append").status == 0
    assert knn("predict more/Cat/0.png").lines == ["Cat"]
