"""Write the `.npz` model file atomically, and read it with checks."""

import json
import math
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any
lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np

from knn_cli.errors import DataError
from knn_cli.messages import Command, Hint, Option
from knn_cli.model.migrations import FORMAT_VERSION, migrate_header
from knn_cli.model.predictor import Model
from knn_cli.model.serialization import deserialize_model, serialize_model
from knn_cli.model.training_set import TrainingSet
from knn_cli.utils import resources
from knn_cli.utils.arrays import Array, iterate_slices
from knn_cli.utils.atomic import get_file_signature, is_write_protected, write_atomically
from knn_cli.utils.parallel import ExecutionContext

VERSION_KEY = "knn_format"  # the first array, which also identifies the file as a model
READ_CHUNK_BYTES = 4 << 20
FAST_COMPRESSION_BYTES = 4 << 20  # An array of at least this size gets the fastest compression level.
FORCE_HINT = Hint(t" To replace it, give {Option('force')}.")


def save_model(
    model: TrainingSet,
    path: Path,
    force: bool = False,
    check_before_replace: Callable[[], object] | None = None,
    context: ExecutionContext | None = None,
) -> bool:
    """Save the model, and return True if it replaced another. `check_before_replace` overrides `check_replaceable`."""
    check_target = check_before_replace or partial(check_replaceable, path, force)
    replaces_model = bool(check_target())
    header, arrays = serialize_model(model, context or ExecutionContext(threads=1))
    arrays = {VERSION_KEY: np.array(FORMAT_VERSION), "header": np.array(json.dumps(header))} | arrays
    with write_atomically(path, check_target) as file, zipfile.ZipFile(file, "w", compresslevel=1) as archive:
        for name, array in arrays.items():
            archive.compression = zipfile.ZIP_DEFLATED if _is_compressible(array) else zipfile.ZIP_STORED
            archive.compresslevel = 6 if array.nbytes < FAST_COMPRESSION_BYTES else 1
            with archive.open(f"{name}.npy", "w", force_zip64=array.nbytes > 1 << 30) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return replaces_model


def check_replaceable(path: Path, force: bool) -> bool:
    """Return True if `path` is a model, and False if it is absent or empty. Raise DataError if it must be kept."""
    if not path.is_file() or not path.stat().st_size:
        return False
    try:
        header = _parse_header(_read_arrays(path, names=(VERSION_KEY, "header")), path)
    except DataError:
        with path.open("rb") as file:
            if f"{VERSION_KEY}.npy".encode() not in file.read(64):
                raise DataError(f"{path} is not a knn model, so it is not replaced. Give another name.") from None
        if not force:
            raise DataError(t"{path} is a damaged or newer model.{FORCE_HINT}") from None
        return True
    _check_write_protection(path, force)
    if header.get("appended") and not force:
        raise DataError(t"{path} has appended rows, and may be their only copy.{FORCE_HINT}")
    return True


def guard_update(path: Path, force: bool) -> Callable[[], None]:
    """Return a `check_before_replace` that fails if `path` changes from now on. Call this before loading the model."""
    original_signature = get_file_signature(path)
    _check_write_protection(path, force)

    def check_unchanged() -> None:
        if not path.exists() or get_file_signature(path) != original_signature:
            raise DataError(f"Another run changed {path} meanwhile, so these rows were not added. Run this again.")

    return check_unchanged


def _check_write_protection(path: Path, force: bool) -> None:
    if not force and is_write_protected(path):
        raise DataError(t"{path} is write-protected.{FORCE_HINT}")


def load_model(path: Path, context: ExecutionContext | None = None) -> Model:
    """Return the saved model, or raise DataError if it has no label."""
    model = load_training_set(path, context)
    if not isinstance(model, Model):
        hint = Hint(t" Try {Command('neighbours')} {path}")
        raise DataError(t"{path} holds rows with no label, so it has nothing to predict.{hint}")
    return model


def load_training_set(path: Path, context: ExecutionContext | None = None) -> TrainingSet:
    arrays = _read_arrays(path)
    header = _parse_header(arrays, path)
    try:
        header = migrate_header(header, int(arrays[VERSION_KEY].item()))
        return deserialize_model(header, arrays, context or ExecutionContext(threads=1))
    except KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError:
        raise _create_damage_error(path) from None


def _create_not_a_model_error(path: Path) -> DataError:
    return DataError(t"{path} is not a knn model. Make one with {Command('train')}.")


def _create_damage_error(path: Path) -> DataError:
    return DataError(f"{path}: the model is damaged or truncated. Train it again, or restore a copy.")


def _is_compressible(array: Array) -> bool:
    """Return True if a sample from the middle of `array` compresses to less than half."""
    values = array.reshape(-1)
    sample = values[len(values) // 2 :][: 1 << 15].tobytes()[: 1 << 18]
    return len(zlib.compress(sample, 1)) < 0.5 * len(sample)


def _read_arrays(path: Path, names: tuple[str, ...] = ()) -> dict[str, Array]:
    """Return the file's arrays by name: all of them, or only those in `names`."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise _create_not_a_model_error(path)
        try:
            with zipfile.ZipFile(file) as archive:
                if f"{VERSION_KEY}.npy" not in archive.namelist():
                    raise _create_not_a_model_error(path)
                members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
                if names:
                    members = {name: member for name, member in members.items() if name in names}
                resources.require_memory(2 * sum(member.file_size for member in members.values()), str(path))
                return {name: _read_array(file, archive, member) for name, member in members.items()}
        except DataError, MemoryError:
            raise
        except Exception:  # NumPy and zipfile raise a dozen exception types for corrupt bytes.
            raise _create_damage_error(path) from None


def _read_array(file: BufferedReader, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    with archive.open(member) as stream:
        member_offset = file.tell()  # Opening a member reads up to its first byte.
        # The size is checked first, since NumPy would allocate whatever shape the header declares.
        np.lib.format.read_magic(stream)
        shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
        header_size = stream.tell()
        if math.prod(shape) * dtype.itemsize != member.file_size - header_size:
            raise ValueError(f"{member.filename} does not have the size that its header declares")
        if member.compress_type == zipfile.ZIP_STORED and member.file_size > READ_CHUNK_BYTES:
            file.seek(member_offset)
            values = _read_stored_member(file, member)[header_size:].view(dtype)
            return values.reshape(shape, order="F" if is_fortran_order else "C")
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)


def _read_stored_member(file: BufferedReader, member: zipfile.ZipInfo) -> Array:
    """Return an uncompressed member as uint8, which `zipfile` would copy twice more.

    Another thread reads directly into the array, while this one computes the CRC of the chunks that have arrived.
    """
    content = np.empty(member.file_size, np.uint8)
    chunks = [content[byte_slice].data for byte_slice in iterate_slices(len(content), READ_CHUNK_BYTES)]
    checksum = 0
    executor = ThreadPoolExecutor(1)
    try:
        for chunk, byte_count in zip(chunks, executor.map(file.readinto, chunks)):
            if byte_count < len(chunk):
                raise ValueError(f"{member.filename} is truncated")
            checksum = zlib.crc32(chunk, checksum)
    finally:
        executor.shutdown(cancel_futures=True)
    if checksum != member.CRC:
        raise ValueError(f"{member.filename} does not match its CRC")
    return content


def _parse_header(arrays: dict[str, Array], path: Path) -> dict[str, Any]:
    """Return the header in the file's own format version, or raise DataError if that is unsupported or damaged."""
    try:
        version = int(arrays[VERSION_KEY].item())
        header = dict(json.loads(arrays["header"].item())) if 1 <= version <= FORMAT_VERSION else None
    except KeyError, TypeError, ValueError, OverflowError, RecursionError:
        raise _create_damage_error(path) from None
    if version > FORMAT_VERSION:
        raise DataError(
            f"{path} was saved by a newer knn (format {version}; this reads {FORMAT_VERSION}). Upgrade knn."
        )
    if header is None:
        raise _create_damage_error(path)
    return header
