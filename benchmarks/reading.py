"""Time the loading of each file format, against a library that only parses it: python benchmarks/reading.py

The times exclude start-up, scaling and writing the model. The memory is that of a whole `knn train` process.
"""

import gzip
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from common import KNN, make_clusters, measure_min_time, print_heading, print_row, run_process, write_csv
from PIL import Image
from pyarrow import csv, feather, json, parquet
from python_calamine import CalamineWorkbook
from scipy.io import arff
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from knn_cli.loading.training import read_training_data
from knn_cli.model.factory import RunOptions
from knn_cli.utils.parallel import ExecutionContext


class ReadingCase(NamedTuple):
    title: str
    path: Path
    baseline_name: str
    read_baseline: Callable[[Path], object]


def write_file(path: Path, data: bytes) -> Path:
    path.write_bytes(data)
    return path


def read_first_sheet(path: Path) -> object:
    return CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()


def read_files(directory: Path) -> list[bytes]:
    return list(map(Path.read_bytes, directory.iterdir()))


def decode_images(directory: Path) -> None:
    for path in directory.iterdir():
        np.asarray(Image.open(path))


def generate_table_cases(directory: Path) -> Iterator[ReadingCase]:
    matrix, labels = make_clusters(1_050_000, 10)
    clean_path = write_csv(directory / "clean.csv", matrix, labels)
    yield ReadingCase("clean decimals", clean_path, "pyarrow", csv.read_csv)

    text = clean_path.read_bytes()
    path = write_file(directory / "crlf.csv", b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    yield ReadingCase("Windows line ends", path, "pyarrow", csv.read_csv)
    european_text = text.replace(b",", b";").replace(b".", b",")
    european_text = european_text.replace(b"77\n", b"77\n\n").replace(b"\n-1,1", b"\n\n-1,1")
    path = write_file(directory / "messy.csv", b"Titel\n\n" + european_text)
    read_european = partial(pd.read_csv, sep=";", decimal=",", skiprows=2)
    yield ReadingCase("title, blank lines, decimal commas", path, "pandas", read_european)
    path = write_file(directory / "spaces.txt", text.replace(b",", b"  "))
    yield ReadingCase("runs of spaces", path, "pandas", partial(pd.read_csv, sep=r"\s+"))
    path = write_csv(directory / "wide.csv", *make_clusters(1_000, 10_000))
    yield ReadingCase("10,000 columns", path, "pyarrow", csv.read_csv)

    frame = pd.read_csv(clean_path)
    mixed_frame = frame.assign(x0=(frame.x0 * 3).astype(int).map("town {}".format), x1=frame.x1.where(frame.x2 < 3))
    mixed_frame.to_csv(directory / "mixed.csv", index=False, na_rep="NA")
    yield ReadingCase("categories and missing cells", directory / "mixed.csv", "pyarrow", csv.read_csv)
    path = write_file(directory / "clean.csv.gz", gzip.compress(text, 1))
    yield ReadingCase("gzip", path, "pyarrow", csv.read_csv)
    frame.to_parquet(directory / "clean.parquet")
    yield ReadingCase("Parquet", directory / "clean.parquet", "pyarrow", parquet.read_table)
    frame.to_feather(directory / "clean.feather")
    yield ReadingCase("Feather", directory / "clean.feather", "pyarrow", feather.read_table)
    frame.to_json(directory / "clean.jsonl", orient="records", lines=True)
    yield ReadingCase("JSON Lines", directory / "clean.jsonl", "pyarrow", json.read_json)
    frame[:50_000].to_excel(directory / "clean.xlsx", index=False)
    yield ReadingCase("Excel", directory / "clean.xlsx", "calamine", read_first_sheet)

    attributes = "".join(f"@attribute {name} real\n" for name in frame.columns).encode()
    data_lines = text.partition(b"\n")[2]
    path = write_file(directory / "clean.arff", b"@relation r\n" + attributes + b"@data\n" + data_lines)
    yield ReadingCase("ARFF", path, "SciPy", arff.loadarff)
    path = directory / "clean.svm"
    dump_svmlight_file(matrix[:300_000].round(6), labels[:300_000], str(path), zero_based=False)
    yield ReadingCase("LIBSVM", path, "scikit-learn", lambda path: load_svmlight_file(str(path)))


def generate_image_cases(directory: Path) -> Iterator[ReadingCase]:
    bitmap_directory = directory / "bitmaps"
    bitmap_directory.mkdir()
    for index in range(10_000):
        characters = np.random.default_rng(index).choice(list(b"01"), (32, 33)).astype(np.uint8)
        characters[:, -1] = ord("\n")
        write_file(bitmap_directory / f"{index % 10}_{index}.txt", characters.tobytes())
    yield ReadingCase("10,000 bitmaps", bitmap_directory, "bytes alone", read_files)

    for image_count, width, height, suffix in (10_000, 28, 28, "png"), (200, 2000, 1500, "jpg"):
        image_directory = directory / suffix
        image_directory.mkdir()
        for index in range(image_count):
            pixels = np.random.default_rng(index).integers(0, 256, (28, 28, 3), np.uint8)
            Image.fromarray(pixels).resize((width, height)).save(image_directory / f"{index % 10}_{index}.{suffix}")
        yield ReadingCase(f"{image_count:,} pictures, {width} x {height}", image_directory, "Pillow", decode_images)


def generate_embedding_cases(directory: Path) -> Iterator[ReadingCase]:
    vectors = np.random.default_rng(0).standard_normal((100_000, 384), np.float32)
    labels = np.arange(len(vectors)) % 10
    np.save(directory / "X.npy", vectors)
    np.save(directory / "y.npy", labels)
    yield ReadingCase("embeddings, .npy", directory / "X.npy", "NumPy", np.load)
    lists = pa.ListArray.from_arrays(np.arange(len(vectors) + 1) * 384, vectors.ravel())
    parquet.write_table(pa.table({"embedding": lists, "label": labels}), directory / "lists.parquet")
    yield ReadingCase("embeddings, Parquet lists", directory / "lists.parquet", "pyarrow", parquet.read_table)
    pd.DataFrame(vectors).add_prefix("x").assign(label=labels).to_parquet(directory / "columns.parquet")
    yield ReadingCase("embeddings, 384 Parquet columns", directory / "columns.parquet", "pyarrow", parquet.read_table)


def run_case(case: ReadingCase, model_path: Path) -> None:
    paths = case.path.iterdir() if case.path.is_dir() else [case.path]
    megabytes = sum(path.stat().st_size for path in paths) / 1e6
    labels_path = case.path.with_name("y.npy") if case.path.suffix == ".npy" else None
    read_options = RunOptions(labels_path=labels_path).read_options
    load_dataset = partial(read_training_data, case.path, read_options, ExecutionContext())
    knn_seconds = measure_min_time(5, load_dataset, time_budget=4)
    baseline_seconds = measure_min_time(5, partial(case.read_baseline, case.path), time_budget=4)
    label_arguments = ["--labels", labels_path] if labels_path else []
    peak_megabytes = run_process([*KNN, "train", case.path, *label_arguments, "-o", model_path]).megabytes
    ratio = knn_seconds / baseline_seconds
    print_row(
        case.title, round(megabytes), knn_seconds, case.baseline_name, baseline_seconds, ratio, round(peak_megabytes)
    )


def main() -> None:
    print_heading("file", "MB", "knn, s", "beside", "its s", "knn / it", "peak MB")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        cases = chain(
            generate_table_cases(directory), generate_image_cases(directory), generate_embedding_cases(directory)
        )
        for case in cases:
            run_case(case, directory / "m.npz")


if __name__ == "__main__":
    main()
