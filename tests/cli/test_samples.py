"""`knn samples`, and the bundled sample data."""

import runpy
from pathlib import Path

from knn_cli.utils.sample_data import get_sample_directory, list_sample_files


def test_existing_files_are_not_replaced(knn, write):
    write("target/films.txt", "existing")
    write("target/digits/3_0.txt", "existing")
    assert "synthetic" in knn("samples target").out
    assert Path("target/films.txt").read_text() == "existing"
    assert [path.name for path in Path("target/digits").iterdir()] == ["3_0.txt"]
    assert knn("evaluate target/datingTestSet.txt --json").json["rows"] == 1000


def test_missing_sample_error_has_hint(knn):
    assert knn("evaluate films.txt").has_error("knn samples")
    assert "knn samples" not in knn("evaluate other.txt").err


def test_script_reproduces_bundled_files():
    runpy.run_path(str(get_sample_directory() / "make.py"))["write_samples"](Path())
    for file in (file for file in list_sample_files() if file.suffix != ".toml"):
        assert file.read_bytes() == (get_sample_directory() / file).read_bytes()


def test_tickets_have_text_and_date_features(knn):
    knn("samples")
    report = knn("evaluate tickets.csv --json").json
    assert report["kinds"] == {"opened": "date", "message": "text"}
    assert 0.9 < report["accuracy"] < 0.99


def test_houses_have_location_missing_cells_and_one_outlier(knn):
    knn("samples")
    report = knn("evaluate houses.csv --label price --regress --json").json
    assert report["kinds"]["lat,lon"] == "place"
    assert report["r2"] > 0.7
    assert ",," in Path("houses.csv").read_text()
    assert not any(",," in line for line in knn("impute houses.csv --label price").lines)
    scores = [line.split("\t") for line in knn("outliers houses.csv").lines[1:]]
    assert max(scores, key=lambda row: float(row[1]))[0] == "H-351"
