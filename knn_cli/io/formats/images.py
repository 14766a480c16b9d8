"""Read image files. Each becomes one row of pixels, resized to a common small size, in greyscale or RGB."""

import io
import math
import re
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
lazy from PIL import Image, ImageOps

from knn_cli.errors import DataError, format_list
from knn_cli.io import stream
from knn_cli.io.file_labels import decode_path, label_by_directory_first, read_labels
from knn_cli.io.source import FileFormat, Source
from knn_cli.io.table import Table, table_from_matrix
from knn_cli.messages import Message
from knn_cli.utils import optional_dependencies, resources
from knn_cli.utils.arrays import Array, sample_indices
from knn_cli.utils.parallel import ExecutionContext

IMAGE_FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "GIF")
FORMAT_NAMES = "PNG, JPEG, BMP, WebP, TIFF or GIF"
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".gif")
RAW_SUFFIXES = (".arw", ".cr2", ".dng", ".nef", ".pef")  # Camera raw files start with TIFF's signature.
SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_SIDE_PIXELS = 32  # after resizing
MAX_PIXELS = 120_000_000  # before resizing
SIZE_SAMPLE_COUNT = 25
MIN_PARALLEL_FILE_BYTES = 20_000
MAX_THREADS = 8  # Each thread holds a whole decoded image.
MAX_GREY_CHANNEL_DIFFERENCE = 8  # JPEG compression makes the channels of a grey image differ slightly.
LUMA_WEIGHTS = np.array([77, 150, 29], np.uint16)  # perceived brightness of red, green and blue, in 256ths


class DecodedImage(NamedTuple):
    image: Any  # PIL.Image.Image, which as an annotation here would trigger the lazy import
    is_multi_frame: bool


def _has_image_signature(prefix: bytes) -> bool:
    is_bmp = prefix.startswith(b"BM") and re.match(rb"BM.{12}[\x0c-\x7c]\0{3}", prefix, re.DOTALL) is not None
    is_webp = prefix.startswith(b"RIFF") and prefix[8:12] == b"WEBP"
    return prefix.startswith(SIGNATURES) or is_bmp or is_webp


def _matches_source(source: Source) -> bool:
    image_count = sum(name.lower().endswith(SUFFIXES) for name in source.files)
    is_image_directory = 0 < len(source.files) <= 2 * image_count  # Each image may have a sidecar file.
    return _has_image_signature(source.prefix) or is_image_directory


def _read_table(source: Source) -> Table:
    optional_dependencies.require_module("PIL", "Pillow", f"{source.name}: reading images")
    model_shape = source.hints.image_shape
    if source.hints.column_maps and len(model_shape or ()) != 3:
        raise DataError(f"{source.name} holds images, and the model was not trained on {FORMAT_NAMES}.")
    if source.hints.needs_label and not source.files:
        raise DataError(f"{source.name} is an image. Give a directory of images, with a subdirectory for each class.")
    names = [name for name in source.files if _is_image_file(source, name)]
    table_warnings: list[Message] = []
    if skipped_names := sorted(source.files.keys() - names):
        table_warnings.append(f"{source.name}: skipped {format_list(skipped_names, 5)} (not {FORMAT_NAMES}).")
    max_shape = model_shape or (MAX_SIDE_PIXELS, MAX_SIDE_PIXELS, 3)
    resources.require_memory(3 * len(names) * math.prod(max_shape), source.name)

    with warnings.catch_warnings(action="ignore"):
        height, width = model_shape[:2] if model_shape else _choose_target_size(source, names)
        results, multi_frame_names = _load_images(source, names or [source.name], width, height)
    if multi_frame_names:
        table_warnings.append(f"{source.name}: read only the first frame of {format_list(multi_frame_names, 5)}.")
    pixels_by_name = {}
    for name, result in results.items():
        if isinstance(result, DataError):
            table_warnings.append(t"Skipped {result.message}")
        else:
            pixels_by_name[name] = result
    if not pixels_by_name:
        raise DataError(f"{source.name}: no image can be read.")

    is_colour = model_shape[2] == 3 if model_shape else any(map(_has_colour, pixels_by_name.values()))
    convert_pixels = _convert_to_rgb if is_colour else _convert_to_greyscale
    matrix = np.stack([convert_pixels(pixels).ravel() for pixels in pixels_by_name.values()])
    decoded_names = list(pixels_by_name)
    labels = read_labels(source, decoded_names, label_by_directory_first, "cat_45.png")
    return table_from_matrix(
        source.name,
        matrix,
        labels.cells,
        np.zeros(len(decoded_names), int),
        f"{FORMAT.name} at {width} x {height}, {'colour' if is_colour else 'grey'}",
        image_shape=model_shape or (height, width, 3 if is_colour else 1),
        files=tuple(decode_path(name, source.options.encoding) for name in decoded_names),
        exact_columns=frozenset([matrix.shape[1]] if labels.is_exact else []),
        warnings=(*table_warnings, *labels.warnings),
    )


def _is_image_file(source: Source, name: str) -> bool:
    if name.lower().endswith(SUFFIXES):
        return True
    if name.lower().endswith(RAW_SUFFIXES):
        return False
    first_chunk = next(stream.read_chunks(source.files[name]), b"")
    return _has_image_signature(first_chunk)


def _choose_target_size(source: Source, names: list[str]) -> tuple[int, int]:
    """Return the median (height, width) of a sample of the images, scaled down to fit MAX_SIDE_PIXELS."""
    sizes = []
    for index in sample_indices(len(names), SIZE_SAMPLE_COUNT):
        with suppress(DataError):  # `_load_images` reports it.
            sizes.append(_decode_image(source, names[index]).image.size)
    median_size = np.median(sizes or [(1, 1)], axis=0)
    scale = min(1, MAX_SIDE_PIXELS / median_size.max())
    width, height = np.maximum(1, np.round(median_size * scale))
    return int(height), int(width)


def _load_images(
    source: Source, names: list[str], width: int, height: int
) -> tuple[dict[str, Array | DataError], list[str]]:
    """Return each image's pixels, or its error if invalid rows are skipped, and the names of the multi-frame images.

    The pixels have shape (height, width) or (height, width, 3).
    """
    multi_frame_names = []

    def load_pixels(name: str) -> Array | DataError:
        try:
            image, is_multi_frame = _decode_image(source, name)
            if is_multi_frame:
                multi_frame_names.append(name)
            return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3))
        except DataError as error:
            if not source.options.skip_bad_rows or not source.files:
                raise
            return error

    # Only decoding releases the GIL, so small files gain nothing. The members of a zip share one file handle.
    is_parallel = len(source.prefix) > MIN_PARALLEL_FILE_BYTES and source.path.is_dir()
    context = ExecutionContext(min(pa.cpu_count(), MAX_THREADS) if is_parallel else 1)
    results = dict(zip(names, context.map_parallel(load_pixels, names)))
    return results, sorted(multi_frame_names)


def _decode_image(source: Source, name: str) -> DecodedImage:
    """Return the first frame, with its EXIF orientation applied and its mode normalized."""
    file_name = str(source.files.get(name, source.name))
    if source.files:
        data = stream.join_chunks(stream.read_chunks(source.files[name]), file_name)
    else:
        data = source.read_bytes()
    size_error = DataError(f"{file_name}: the image has more than the limit of {MAX_PIXELS:,} pixels.")
    try:
        image = Image.open(io.BytesIO(data), formats=IMAGE_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise size_error
        image.draft(None, (8 * MAX_SIDE_PIXELS, 8 * MAX_SIDE_PIXELS))  # JPEG decodes much faster at a reduced size.
        resources.require_memory(16 * image.width * image.height, file_name)
        # The extra frames of a JPEG (MPO) are previews or depth maps.
        is_multi_frame = image.format != "MPO" and getattr(image, "is_animated", False)
        image.load()
        # Malformed EXIF data does not affect the pixels: Pillow rewrites it only after transposing them.
        with suppress(Exception):
            ImageOps.exif_transpose(image, in_place=True)
        return DecodedImage(_normalize_mode(image), is_multi_frame)
    except DataError, MemoryError:
        raise
    except Image.DecompressionBombError:
        raise size_error from None
    except Exception:  # Pillow raises a dozen exception types for corrupt data.
        raise DataError(f"{file_name}: the image is damaged, or is not {FORMAT_NAMES}.") from None


def _normalize_mode(image: Image.Image) -> Image.Image:
    """Return the image in greyscale or RGB with levels from 0 to 255, composited on white."""
    if image.mode.startswith("I"):  # Instruments often use only the low bits of 16, so keep fractional levels.
        levels = np.asarray(image, np.float32)
        is_transparent = levels == image.info.get("transparency", -1)
        return Image.fromarray(np.where(is_transparent, 255, levels / 257))
    if image.mode == "F":  # White is 1.0 in a floating-point TIFF, and `convert` would truncate every level.
        return image.point(lambda level: level * 255)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _has_colour(pixels: Array) -> bool:
    if pixels.ndim != 3:
        return False
    # NumPy reduces over whole planes much faster than over a short last axis.
    planes = pixels.transpose(2, 0, 1).copy()
    return np.ptp(planes, axis=0).max() > MAX_GREY_CHANNEL_DIFFERENCE


def _convert_to_rgb(pixels: Array) -> Array:
    return pixels if pixels.ndim == 3 else pixels[..., None].repeat(3, axis=2)


def _convert_to_greyscale(pixels: Array) -> Array:
    if pixels.ndim == 2:
        return pixels
    return ((pixels @ LUMA_WEIGHTS + 128) >> 8).astype(np.uint8)


FORMAT = FileFormat("pictures", _matches_source, _read_table, accepts_directories=True)
