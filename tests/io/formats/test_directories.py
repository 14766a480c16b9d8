"""Directories of images and of text documents."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.read_helpers import LoadedFile

TOP_IS_DARK = np.repeat([60, 200], 20 * 40).reshape(40, 40).astype(np.uint8)
EXIF_ORIENTATION_TAG = 0x0112


@pytest.fixture
def image_directory():
    """Create the directory `d`, with three images for each of three classes."""
    for label, pixels in {"top": TOP_IS_DARK, "left": TOP_IS_DARK.T, "white": TOP_IS_DARK | 255}.items():
        Path("d", label).mkdir(parents=True)
        for size, suffix in (40, "png"), (64, "JPG"), (50, "bmp"):
            Image.fromarray(pixels).resize((size, size)).save(f"d/{label}/IMG_{size}.{suffix}")


def test_queries_of_any_size_and_mode(knn, image_directory):
    assert "32 x 32, grey" in knn("train d --k 1").out
    image = Image.fromarray(TOP_IS_DARK)
    rotated_exif = Image.Exif()
    rotated_exif[EXIF_ORIENTATION_TAG] = 6
    Path("q").mkdir()
    image.resize((300, 90)).convert("CMYK").save("q/1.jpg")
    image.convert("P").save("q/2.png")
    Image.fromarray(TOP_IS_DARK.astype(np.uint16) * 257).save("q/3.png")
    Image.fromarray(TOP_IS_DARK.T).save("q/4.jpg", exif=rotated_exif)
    Image.merge("LA", [Image.new("L", image.size), Image.fromarray(255 - TOP_IS_DARK)]).save("q/5.png")
    assert [line.split()[1] for line in knn("predict q").lines] == ["top"] * 5
    assert knn("predict q/2.png").lines == ["top"]


def test_colour_is_preserved(knn):
    for name, colour in {"red_1": (200, 0, 0), "green_1": (0, 102, 0), "green_2": (0, 110, 0)}.items():
        Path("d").mkdir(exist_ok=True)
        Image.new("RGB", (4, 2), colour).save(f"d/{name}.png")
    assert "4 x 2, colour" in knn("train d --k 1").out
    assert knn("predict d/red_1.png").lines == ["red"]
    assert knn("inspect model.npz").status == 0
    assert knn("plot model.npz -o p.png").status == 0


@pytest.mark.parametrize("max_level", [15, 255, 4095])
def test_sixteen_bit_images_that_use_only_low_bits(knn, max_level):
    for directory, levels in {"d": [max_level, max_level - 1], "more": [max_level - 1], "q": [max_level]}.items():
        for label, is_bright in {"top": TOP_IS_DARK > 100, "left": TOP_IS_DARK.T > 100}.items():
            Path(directory).mkdir(exist_ok=True)
            for level in levels:
                Image.fromarray((is_bright * level).astype(np.uint16)).save(f"{directory}/{label}_{level}.png")
    assert knn("evaluate d --k 1 --json").json["accuracy"] == 1
    assert knn("train d --k 1").status == 0
    assert knn("train more --append").status == 0
    assert knn("inspect").status == 0
    assert [line.split()[1] for line in knn("predict q").lines] == ["left", "top"]


def test_parallel_decoding_preserves_order(knn, write):
    Path("d").mkdir()
    for level in range(8):
        noise = np.random.default_rng(level).integers(30 * level, 30 * level + 20, (300, 300), np.uint8)
        Image.fromarray(noise).convert("RGB" if level % 2 else "L").save(f"d/l{level}_1.png")
    write("d/l3_2.png", Path("d/l3_1.png").read_bytes()[:999])
    assert knn("train d --k 1 --threads 2").has_error("l3_2.png", "damaged")
    assert "l3_2.png" in knn("train d --k 1 --threads 1 --skip-bad-rows").err
    lines = knn("predict d --threads 2 --skip-bad-rows").lines
    assert [line.split() for line in lines] == [[f"l{level}_1.png", f"l{level}"] for level in range(8)]


def test_invalid_images_are_rejected_or_skipped(knn, write, image_directory, dating, monkeypatch):
    assert knn("predict d/top/IMG_40.png -m", dating).has_error("not trained on PNG")
    write("d/top/cut.png", Path("d/top/IMG_40.png").read_bytes()[:60])
    write("d/README", "Hello")
    assert knn("evaluate d").has_error("cut.png", "damaged")
    result = knn("evaluate d --skip-bad-rows --json")
    assert result.json["rows"] == 9
    assert "cut.png" in result.err
    assert "README" in result.err
    monkeypatch.setattr("knn_cli.io.formats.images.MAX_PIXELS", 3000)
    assert knn("evaluate d").has_error("IMG_64.JPG", "limit")


def test_train_and_test_directories_are_not_classes(knn, image_directory):
    shutil.copytree("d", "all/train")
    shutil.copytree("d", "all/test")
    assert knn("evaluate all").has_error("test, train")


def test_zip_archive_matches_its_directory(knn, image_directory):
    shutil.make_archive("d", "zip", "d")
    assert LoadedFile(Path("d.zip")).rows == LoadedFile(Path("d")).rows


def test_directory_of_documents(knn, write):
    write("d/pets/a_1.txt", "My cat sleeps all day.\nThe dog, however, barks at the cat.")
    write("d/pets/b_2.txt", "A dog and a cat")
    write("d/money/a_1.txt", "The bank raised its rates, again.")
    write("d/money/2.txt", "Shares fell\n\nas the bank failed")
    assert knn("evaluate d --k 1 --json").json["kinds"] == {"text": "text"}
    assert knn("evaluate d --test d --k 1 --json").json["errors"] == 0
    write("q/new.txt", "Which bank\nhas low rates?")
    assert knn("predict q -m d --k 1").lines == ["new.txt\tmoney"]


def test_table_partitions_are_not_documents(write):
    write("d/a/1.txt", "red,round,apple\ngreen,long,pear\n")
    write("d/b/1.txt", "red,long,pear\nred,round,apple\n")
    assert len(LoadedFile(Path("d"), header=False).rows) == 4


def test_short_document_with_few_letters_can_be_appended_and_tested(knn, write):
    write("d/ham/1.txt", "See you at the station")
    write("d/spam/1.txt", "You have won a prize")
    write("more/spam/2.txt", "Win £500, call 0800 123 456\n")
    assert knn("evaluate d --test more --k 1 --json").json["rows"] == 1
    assert knn("train d --k 1").status == 0
    assert knn("train more --append").status == 0
    assert knn("predict --row 0800").lines == ["spam"]
