"""Read NumPy's .npz format: a zip archive with one array, or with a matrix and a vector of labels."""

import io
import math
from typing import NoReturn
lazy from zipfile import ZipFile, ZipInfo

import numpy as np

from knn_cli.errors import DataError, format_list
from knn_cli.io import archive, stream
from knn_cli.io.formats.arrays import check_data_size, table_from_array
from knn_cli.io.formats.npy import read_header
from knn_cli.io.source import FileFormat, Source
from knn_cli.io.table import Table
from knn_cli.messages import Option
from knn_cli.utils import resources
from knn_cli.utils.arrays import Array

MODEL_MARKER_MEMBER = "knn_format.npy"  # A saved model is an .npz file with this member.


def is_npz(prefix: bytes) -> bool:
    """Return True if `prefix` starts a zip archive whose first member is a top-level .npy file."""
    name_length = int.from_bytes(prefix[26:28], "little")  # The offsets are those of a zip local file header.
    member_name = prefix[30 : 30 + name_length]
    return prefix.startswith(b"PK") and member_name.endswith(b".npy") and b"/" not in member_name


def _matches_source(source: Source) -> bool:
    return is_npz(source.prefix)


def _reject_model(source_name: str) -> NoReturn:
    raise DataError(t"{source_name} is a model, and rows are expected here. A model is given with {Option('model')}.")


def _read_table(source: Source) -> Table:
    if MODEL_MARKER_MEMBER.encode() in source.prefix[:64]:  # This recognises even a damaged model.
        _reject_model(source.name)
    try:
        file = source.path if stream.is_plain_file(source.path) else io.BytesIO(source.read_bytes())
        with ZipFile(file) as zip_file:
            member_names = zip_file.namelist()
            if MODEL_MARKER_MEMBER in member_names:
                _reject_model(source.name)
            members = zip_file.infolist()
            resources.require_memory(2 * sum(member.file_size for member in members), source.name)
            arrays = [_read_member(zip_file, member, source.name) for member in members] if len(members) <= 2 else []
    except archive.get_corruption_errors(RuntimeError) as error:
        raise DataError(f"{source.name}: the .npz file is damaged ({error}).") from None
    if len(arrays) == 1:
        return table_from_array(source.name, arrays[0], FORMAT.name)
    arrays.sort(key=lambda array: (array.size, array.ndim))
    if not arrays or not _is_labelled_matrix(*arrays):
        labels_option = Option("labels", f"{source.name}/y.npy")
        raise DataError(
            t"{source.name} is not a knn model, nor one matrix with its labels: it holds {format_list(member_names)}. "
            t"Name the two, as in {source.name}/X.npy {labels_option}."
        )
    labels, matrix = arrays
    if labels.size != len(matrix):
        raise DataError(f"{source.name}: there are {labels.size:,} labels for {len(matrix):,} rows.")
    return table_from_array(source.name, matrix, FORMAT.name, labels)


def _is_labelled_matrix(labels: Array, matrix: Array) -> bool:
    is_label_vector = labels.shape[1:] in ((), (1,))
    return is_label_vector and matrix.ndim >= 2 and labels.shape != matrix.shape


def _read_member(zip_file: ZipFile, member: ZipInfo, source_name: str) -> Array:
    if member.compress_type not in archive.BOUNDED_METHODS:
        raise NotImplementedError("NumPy does not use this compression method")
    member_path = f"{source_name}/{member.filename}"
    with zip_file.open(member) as file:
        header = read_header(file, member_path)
        byte_count = math.prod(header.shape) * header.dtype.itemsize
        check_data_size(byte_count, member.file_size - file.tell(), member_path)
        data = file.read(byte_count)
        check_data_size(byte_count, len(data), member_path)
        return np.frombuffer(data, header.dtype).reshape(header.shape, order=header.order)


FORMAT = FileFormat("NumPy arrays", _matches_source, _read_table)
