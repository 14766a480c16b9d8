"""Read text bitmaps, which are files of digits. Each file becomes one row, with a column for each pixel."""

import re

import numpy as np

from knn_cli.errors import DataError, RowError
from knn_cli.io.file_labels import decode_path, label_by_name_or_directory, read_labels
from knn_cli.io.source import FileFormat, Source
from knn_cli.io.table import Table, check_column_limit, table_from_matrix
from knn_cli.messages import quote
from knn_cli.utils import resources

ALLOWED_BYTES = b"0123456789\n \t"

type Bitmap = list[bytes]  # one string of ASCII digits for each row of pixels


def _matches_source(source: Source) -> bool:
    """A single file of digits is a bitmap only if the model was trained on images."""
    if not source.files and not source.hints.image_shape:
        return False
    return re.match(rb"\s*[0-9]+[ \t]*(\n|$)", source.text.prefix) is not None


def _read_table(source: Source) -> Table:
    if not source.files:
        bitmap = _parse_bitmap(source.read_lines().text, source.name)
        return _build_table(source, [source.name], [bitmap])
    resources.require_memory(4 * len(source.files) * len(source.prefix), source.name)
    bitmaps = [_parse_bitmap(source.open_text(name).read_all().text, str(path)) for name, path in source.files.items()]
    return _build_table(source, list(source.files), bitmaps)


def _parse_bitmap(text: bytes, source_name: str) -> Bitmap:
    if text.translate(None, ALLOWED_BYTES):
        offset = len(text) - len(text.lstrip(ALLOWED_BYTES))
        character = text[offset : offset + 4].decode(errors="ignore")[:1]
        problem = f"{quote(character)} is not a pixel: a bitmap holds only digits. Correct or remove the file."
        raise RowError(source_name, text.count(b"\n", 0, offset) + 1, problem)
    compact_text = text.translate(None, b" \t")
    pixel_rows = compact_text.split()
    if not pixel_rows:
        raise DataError(f"{source_name}: the bitmap is empty.")
    if len(set(map(len, pixel_rows))) > 1:
        median_width = sorted(map(len, pixel_rows))[len(pixel_rows) // 2]
        for line_number, line in enumerate(compact_text.split(b"\n"), 1):
            if len(line) not in (0, median_width):
                problem = f"{len(line)} pixels where the other lines have {median_width}."
                raise RowError(source_name, line_number, problem)
    return pixel_rows


def _build_table(source: Source, file_names: list[str], bitmaps: list[Bitmap]) -> Table:
    labels = read_labels(source, file_names, label_by_name_or_directory, "7_45.txt")
    model_shape = source.hints.image_shape
    if model_shape and len(model_shape) > 2:
        raise DataError(f"{source.name} holds text bitmaps, and the model expects image files such as PNG.")
    shapes = [(len(bitmap), len(bitmap[0])) for bitmap in bitmaps]
    height, width = model_shape or sorted(shapes)[len(shapes) // 2]
    for name, shape in zip(file_names, shapes):
        if shape != (height, width):
            raise DataError(f"{name}: a bitmap of {shape[1]} x {shape[0]}, where the others are {width} x {height}.")
    pixel_count = height * width
    check_column_limit(pixel_count, source.name)
    digits = np.frombuffer(b"".join(map(b"".join, bitmaps)), np.uint8)
    return table_from_matrix(
        source.name,
        (digits - ord("0")).reshape(len(file_names), -1),
        labels.cells,
        np.zeros(len(file_names), np.int64),
        f"{FORMAT.name} of {width} x {height}",
        image_shape=(height, width),
        files=tuple(decode_path(name, source.options.encoding) for name in file_names),
        exact_columns=frozenset([pixel_count] if labels.is_exact else []),
        warnings=labels.warnings,
    )


FORMAT = FileFormat("bitmaps", _matches_source, _read_table, accepts_directories=True)
