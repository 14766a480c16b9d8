"""Measure an Arrow IPC file or stream without decompressing it.

pyarrow reports no size for a compressed batch. Each compressed buffer starts with its uncompressed length, and the
FlatBuffers metadata locates the buffers. The field indices below are those of Arrow's Message.fbs and File.fbs.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from knn_cli.utils.arrays import Array

FILE_TRAILER_BYTES = 10  # the footer's int32 length, and "ARROW1"
FOOTER_DICTIONARIES = 2
FOOTER_BATCHES = 3
MESSAGE_HEADER = 2
DICTIONARY_DATA = 1
BATCH_LENGTH = 0
BATCH_BUFFERS = 2
BATCH_COMPRESSION = 3


class IpcSize(NamedTuple):
    row_count: int
    byte_count: int  # after decompression, including dictionaries


class FlatBufferTable(NamedTuple):
    data: memoryview
    offset: int

    def find_field(self, field_index: int) -> int | None:
        """Return the field's offset in `data`, or None if it is absent."""
        vtable_offset = self.offset - self._read_integer("<i", self.offset)
        entry_offset = 4 + 2 * field_index
        if entry_offset >= self._read_integer("<H", vtable_offset):
            return None
        field_offset = self._read_integer("<H", vtable_offset + entry_offset)
        return self.offset + field_offset if field_offset else None

    def read_int64(self, field_index: int) -> int:
        offset = self.find_field(field_index)
        return 0 if offset is None else self._read_integer("<q", offset)

    def read_table(self, field_index: int) -> FlatBufferTable:
        offset = self.find_field(field_index)
        if offset is None:
            raise ValueError("a required field is absent")
        return FlatBufferTable(self.data, offset + self._read_integer("<I", offset))

    def read_structs(self, field_index: int, word_count: int) -> Array:
        """Return a vector of structs as int64, with shape (struct_count, word_count)."""
        if self.find_field(field_index) is None:
            return np.empty((0, word_count), np.int64)
        offset = self.read_table(field_index).offset
        struct_count = self._read_integer("<I", offset)
        return np.frombuffer(self.data, "<i8", struct_count * word_count, offset + 4).reshape(-1, word_count)

    def _read_integer(self, struct_format: str, offset: int) -> int:
        return struct.unpack_from(struct_format, self.data, offset)[0]


def measure_ipc(data: pa.Buffer, is_file: bool) -> IpcSize:
    """Return the size of an IPC file, or else of a stream. Raises ArrowInvalid if the metadata is corrupt."""
    row_count = 0
    byte_count = 0
    try:
        messages = _read_file_messages(data) if is_file else pa.ipc.MessageReader.open_stream(data)
        for message in messages:
            if message.type not in ("record batch", "dictionary"):
                continue
            batch = _read_root(memoryview(message.metadata)).read_table(MESSAGE_HEADER)
            if message.type == "dictionary":
                batch = batch.read_table(DICTIONARY_DATA)
            else:
                row_count += batch.read_int64(BATCH_LENGTH)
            byte_count += _measure_body(batch, message.body or pa.py_buffer(b""))
    except (struct.error, ValueError, IndexError, EOFError) as error:
        raise pa.ArrowInvalid(f"invalid metadata: {error}") from None
    return IpcSize(row_count, byte_count)


def _read_root(data: memoryview) -> FlatBufferTable:
    return FlatBufferTable(data, struct.unpack_from("<I", data)[0])


def _read_file_messages(data: pa.Buffer) -> Iterator[pa.ipc.Message]:
    footer_end = len(data) - FILE_TRAILER_BYTES
    (footer_length,) = struct.unpack_from("<i", data, footer_end)
    footer = _read_root(memoryview(data)[footer_end - footer_length : footer_end])
    for field_index in (FOOTER_DICTIONARIES, FOOTER_BATCHES):
        for offset in footer.read_structs(field_index, 3)[:, 0].tolist():
            yield pa.ipc.read_message(data.slice(offset))


def _measure_body(batch: FlatBufferTable, body: pa.Buffer) -> int:
    """Return the size in bytes of the batch's buffers after decompression."""
    if batch.find_field(BATCH_COMPRESSION) is None:
        return len(body)
    byte_count = 0
    for offset, length in batch.read_structs(BATCH_BUFFERS, 2).tolist():
        if length:  # The prefix is -1 for a buffer that was left uncompressed.
            byte_count += max(length, struct.unpack_from("<q", body, offset)[0])
    return byte_count
