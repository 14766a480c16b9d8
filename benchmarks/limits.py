"""Check that oversized inputs are rejected within 2 GB and 10 seconds: python benchmarks/limits.py (POSIX only)"""

import bz2
import gzip
import io
import lzma
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
from common import KNN, print_heading, print_row
from PIL import Image
from pyarrow import feather, parquet

MEMORY_LIMIT_BYTES = 2 << 30
TIMEOUT_SECONDS = 10
MEGABYTE = 1 << 20


def write_large_zip(path: Path, small_members: dict[str, bytes], large_member_name: str, pattern: bytes) -> Path:
    """Write a zip archive whose large member repeats `pattern` for 3,000 MB, and return `path`."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in small_members.items():
            archive.writestr(name, content)
        with archive.open(large_member_name, "w", force_zip64=True) as member:
            for _ in range(3000):
                member.write(pattern * (MEGABYTE // len(pattern)))
    return path


def generate_inputs(directory: Path) -> Iterator[tuple[str, Path, str]]:
    """Yield (title, path, text expected in the error message)."""

    def write_file(name: str, data: bytes) -> Path:
        path = directory / name
        path.write_bytes(data)
        return path

    yield "5 million columns", write_file("wide.csv", (b"1," * 5_000_000 + b"A\n") * 3), "columns"
    yield "LIBSVM column 2 billion", write_file("far.svm", b"1 1:1 2000000000:1\n"), "column"
    yield "a line of 100 MB", write_file("line.txt", b"x" * (100 * MEGABYTE)), "64 MB"
    gzip_rows = gzip.compress(b"1,2,A\n" * MEGABYTE)
    yield "gzip, 10 GB of rows", write_file("rows.gz", gzip_rows * 1700), "memory"
    yield "gzip, one line of 10 GB", write_file("line.gz", gzip.compress(b"1" * MEGABYTE) * 10_000), "64 MB"
    yield "gzip, 300 MB of tiny cells", write_file("tiny.gz", gzip_rows * 50), "memory"

    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    workbook.save(directory / "far.xlsx")
    yield "a sheet with two cells far apart", directory / "far.xlsx", "memory"
    sheet_member = "xl/worksheets/sheet1.xml"
    with zipfile.ZipFile(directory / "far.xlsx") as archive:
        other_members = {name: archive.read(name) for name in archive.namelist() if name != sheet_member}
    path = write_large_zip(directory / "big.xlsx", other_members, sheet_member, b"<row><c><v>1</v></c></row>")
    yield "a workbook of 3 GB", path, "memory"

    format_version = io.BytesIO()
    np.save(format_version, 1)
    path = write_large_zip(directory / "big.npz", {"knn_format.npy": format_version.getvalue()}, "numbers.npy", b"\0")
    yield "a model of 3 GB", path, "memory"

    zeros = pa.chunked_array([pa.array(np.zeros(MEGABYTE, np.int8))] * 200)
    table = pa.table({"x": zeros, "y": zeros})
    parquet.write_table(table, directory / "big.parquet")
    yield "Parquet, 200 million rows", directory / "big.parquet", "memory"
    feather.write_feather(table, directory / "big.feather", chunksize=MEGABYTE)
    yield "Feather, 200 million rows", directory / "big.feather", "memory"

    rows = b"1,2,A\n" * (MEGABYTE // 4)
    compressed_rows = {"bzip2": bz2.compress(rows), "xz": lzma.compress(rows), "zstd": pa.compress(rows, "zstd")}
    for codec, data in compressed_rows.items():
        yield f"{codec}, 10 GB of rows", write_file(f"rows.{codec}", bytes(data) * 6800), "memory"
    yield "zip, 3 GB of rows", write_large_zip(directory / "rows.zip", {}, "rows.csv", b"1,2,A\n"), "memory"

    yield "JSON nested a million deep", write_file("deep.json", b"[" * MEGABYTE), "nested"
    yield "JSON, a line of 100 MB", write_file("line.json", b"[" + b'{"x":1},' * (13 * MEGABYTE)), "64 MB"
    yield "JSON, 20 million empty objects", write_file("empty.json", b"[" + b"{}," * (20 * MEGABYTE)), "memory"
    distinct_key_rows = b"".join(b'{"%d":1}\n' % key for key in range(90_000))
    yield "JSON, a new key in each row", write_file("keys.jsonl", distinct_key_rows), "memory"

    idx_header = b"\0\0\x08\x02" + b"\0\x20\0\0" * 2
    yield "idx that announces 4 TB", write_file("big.idx", gzip.compress(idx_header)), "memory"
    image_directory = directory / "images"
    image_directory.mkdir()
    Image.new("1", (20_000, 20_000)).save(image_directory / "a_1.png")
    yield "a picture of 400 million pixels", image_directory, "pixels"


def limit_memory() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))


def evaluate_with_limits(path: Path) -> subprocess.CompletedProcess[str]:
    command = [*KNN, "evaluate", path]
    return subprocess.run(command, preexec_fn=limit_memory, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)


def main() -> int:
    """Return the number of inputs that were not rejected with the expected message."""
    print_heading("input", "MB", "seconds", "refused")
    failure_count = 0
    with tempfile.TemporaryDirectory() as directory:
        for title, path, expected_text in generate_inputs(Path(directory)):
            start = time.perf_counter()
            process = evaluate_with_limits(path)
            seconds = time.perf_counter() - start
            is_rejected = process.returncode == 1 and expected_text in process.stderr and path.name in process.stderr
            if not is_rejected:
                failure_count += 1
            print_row(title, path.stat().st_size / 1e6, seconds, is_rejected or process.stderr[-200:])
    return failure_count


if __name__ == "__main__":
    sys.exit(main())
