"""Decode a file's bytes once, into batches of complete UTF-8 lines."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
import webencodings

from knn_cli.errors import RowError
from knn_cli.io import arrow, stream
from knn_cli.io.table import Table
from knn_cli.messages import Option
from knn_cli.utils.arrays import Array, iterate_slices

MAX_LINE_BYTES = 64 << 20
SCAN_BLOCK_BYTES = 1 << 18  # Byte scans work in blocks, so that their temporary arrays stay in the CPU cache.
FIRST_ROW_PATTERN = rb"(?:\s*+[#%]++(?!\S)[^\n]*+)*+\s*+[^\n]++\n"  # any comments, and then one complete line
DOS_END_OF_FILE = b"\x1a"
ENCODING_HINT = t"Name the file's encoding, such as {Option('encoding', 'cp1252')} or {Option('encoding', 'gb18030')}."
ERROR_HANDLER_NAME = "knn_cli.truncate_at_invalid_byte"
INVALID_BYTE_MARKER = "invalid byte "


class LineBatch(NamedTuple):
    """Consecutive lines of UTF-8."""

    text: bytes  # Every line ending is normalized to LF.
    first_line: int = 1
    original: bytes = b""  # `text` with the file's own line endings, which a quoted cell must preserve

    def get_content_lines(self, comment_prefix: str | None = None) -> tuple[arrow.StringArray, Array]:
        """Return the trimmed lines that are neither blank nor comments, and their line numbers."""
        end_offsets = np.flatnonzero(np.frombuffer(self.text, np.uint8) == ord("\n")) + 1
        offsets = np.concatenate([[0], end_offsets, [len(self.text)]])
        lines = pc.utf8_trim_whitespace(arrow.from_offsets(self.text, offsets))
        is_comment = arrow.to_numpy(pc.starts_with(lines, comment_prefix)) if comment_prefix else False
        line_indices = np.flatnonzero(~(arrow.get_blank_mask(lines) | is_comment))
        return arrow.take_rows(lines, line_indices), line_indices + self.first_line

    def parse_until_error(self, parse_batch: Callable[[LineBatch], Table]) -> Iterator[Table]:
        """Yield the table of these lines. On a RowError, yield that of the lines above it, and then re-raise."""
        try:
            yield parse_batch(self)
        except RowError as error:
            valid_lines = self.text.splitlines(keepends=True)[: error.line_number - self.first_line]
            yield parse_batch(_normalize_line_endings(b"".join(valid_lines), self.first_line))
            raise


def find_last_line_start(text: bytes) -> int:
    """Return the offset after the last LF or CR, or 0 if there is none."""
    line_feed_offset = text.rfind(b"\n")
    return max(line_feed_offset, text.rfind(b"\r", line_feed_offset + 1)) + 1


class TextStream:
    """The text of one file. It can be read once, whole or in batches, and peeked at before that."""

    def __init__(self, chunks: Iterable[bytes], source: str, encoding: str | None) -> None:
        self._chunks = _decode_chunks(chunks, encoding)
        self._source = source
        self._decoding_error = ""  # why the text ended early, if it did

    @cached_property
    def prefix(self) -> bytes:
        """The start of the text, with at least the first row. It waits for no more of a pipe than that."""
        return self.peek(re.compile(FIRST_ROW_PATTERN).match)

    def peek(self, is_sufficient: Callable[[bytes], object]) -> bytes:
        """Return the start of the text, without consuming it, once `is_sufficient` accepts it or the text ends.

        The result may hold more than was needed, so a decision must use only the prefix that `is_sufficient` requires.
        """
        buffer = b""
        for chunk in self._read_chunks():
            buffer += chunk
            if len(buffer) >= stream.BATCH_BYTES or is_sufficient(_normalize_line_endings(buffer).text):
                break
        self._chunks = chain([(buffer, self._decoding_error)], self._chunks)
        return _normalize_line_endings(buffer).text

    def read_all(self) -> LineBatch:
        batch = _normalize_line_endings(stream.join_chunks(self._read_chunks(), self._source))
        self._check_last_batch(batch)
        return batch

    def read_batches(self) -> Iterator[LineBatch]:
        """Yield the complete lines as they arrive."""
        buffer = b""
        line_number = 1
        ends_with_return = False
        line_feed = b""  # the second byte of a CRLF whose CR ended the previous batch
        for chunk in self._read_chunks():
            buffer += chunk
            if buffer and ends_with_return:  # A line is yielded at its CR, so the LF must not end another.
                line_feed = b"\n" if buffer.startswith(b"\n") else b""
                buffer = buffer.removeprefix(b"\n")
                ends_with_return = False
            if len(buffer) > MAX_LINE_BYTES:
                self._check_line_lengths(_normalize_line_endings(buffer, line_number))
            if end_offset := find_last_line_start(buffer):
                ends_with_return = end_offset == len(buffer) and buffer.endswith(b"\r")
                complete_lines = buffer[:end_offset]
                buffer = buffer[end_offset:]
                batch = _normalize_line_endings(complete_lines, line_number)
                yield batch._replace(original=line_feed + complete_lines)
                line_feed = b""
                line_number += batch.text.count(b"\n")
        batch = _normalize_line_endings(buffer, line_number)
        self._check_last_batch(batch)
        yield batch._replace(original=line_feed + buffer)

    def _read_chunks(self) -> Iterator[bytes]:
        unterminated_bytes = 0
        for chunk, decoding_error in self._chunks:
            self._decoding_error = decoding_error
            yield chunk
            has_line_ending = b"\n" in chunk or b"\r" in chunk
            unterminated_bytes = 0 if has_line_ending else unterminated_bytes + len(chunk)
            if unterminated_bytes > MAX_LINE_BYTES:  # The line will be rejected, and may never end.
                return

    def _check_line_lengths(self, batch: LineBatch) -> None:
        text = batch.text
        offset = 0
        while len(text) - offset > MAX_LINE_BYTES:
            line_feed_offset = text.rfind(b"\n", offset, offset + MAX_LINE_BYTES + 1)
            if line_feed_offset < 0:
                line_number = batch.first_line + text.count(b"\n", 0, offset)
                problem = f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MB."
                raise RowError(self._source, line_number, problem)
            offset = line_feed_offset + 1

    def _check_last_batch(self, batch: LineBatch) -> None:
        """Raise a RowError if a line is too long, or if a decoding error ended the text."""
        self._check_line_lengths(batch)
        if self._decoding_error:
            line_number = batch.first_line + batch.text.count(b"\n")
            raise RowError(self._source, line_number, t"{self._decoding_error}. {ENCODING_HINT}")


def _truncate_at_invalid_byte(error: UnicodeError) -> tuple[str, int]:
    """End the text with NUL, which valid text never contains, and the invalid byte. This keeps the rows above it."""
    assert isinstance(error, UnicodeDecodeError)
    return f"\0{INVALID_BYTE_MARKER}0x{error.object[error.start]:02x}", len(error.object)


codecs.register_error(ERROR_HANDLER_NAME, _truncate_at_invalid_byte)


def _get_web_encoding(name: str | None) -> Any:
    codec = codecs.lookup(name or "utf-8")
    return webencodings.Encoding(codec.name, codec)


def detect_codec(data: bytes, encoding: str | None) -> str:
    """Return the name of the codec for `data`: that of its byte-order mark, or else `encoding`, or else UTF-8."""
    _, web_encoding = webencodings.decode(data[:4], _get_web_encoding(encoding), "ignore")
    return web_encoding.codec_info.name


def _decode_chunks(chunks: Iterable[bytes], encoding: str | None) -> Iterator[tuple[bytes, str]]:
    """Yield `(utf8_chunk, decoding_error)`. The error is empty, except in the last chunk of a truncated text."""
    web_encoding = _get_web_encoding(encoding)
    decoder = webencodings.IncrementalDecoder(web_encoding, ERROR_HANDLER_NAME)
    is_line_start = False
    for chunk in chain(filter(None, chunks), [b""]):
        # The decoder would wait for a third byte before it returned a first line as short as `1\n`.
        is_short_line = decoder.encoding is None and len(chunk) < 3 and chunk.endswith((b"\n", b"\r"))
        try:
            text, nul, remainder = decoder.decode(chunk, final=not chunk or is_short_line).partition("\0")
        except UnicodeError:
            yield b"", f"this is not {web_encoding.name} text"
            return
        # In concatenated files, each byte-order mark is at the start of a line.
        if is_line_start:
            text = text.removeprefix("\ufeff")
        text = text.replace("\n\ufeff", "\n")
        if text:
            is_line_start = text.endswith("\n")
        decoding_error = ""
        if remainder.startswith(INVALID_BYTE_MARKER):
            hex_value = remainder.removeprefix(INVALID_BYTE_MARKER)[:4]
            decoding_error = f"byte {hex_value} is not {decoder.encoding.codec_info.name} text"
        elif nul:
            decoding_error = "a zero byte: this is a binary file, or utf-16 without a byte-order mark"
        yield text.encode(errors="replace"), decoding_error
        if decoding_error:
            return


def _normalize_line_endings(original: bytes, first_line: int = 1) -> LineBatch:
    """Return a batch with LF line endings. It keeps `original` only if a quoted cell may contain another ending."""
    original = original.removesuffix(DOS_END_OF_FILE)
    if b"\r" not in original:
        return LineBatch(original, first_line)
    if _has_lone_carriage_return(original):
        text = original.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    else:
        text = original.replace(b"\r", b"")  # several times faster than replacing CRLF
    return LineBatch(text, first_line, original if b'"' in text else b"")


def _has_lone_carriage_return(text: bytes) -> bool:
    if text.endswith(b"\r"):
        return True
    data = np.frombuffer(text, np.uint8)
    next_bytes = data[1:]
    blocks = iterate_slices(len(next_bytes), SCAN_BLOCK_BYTES)
    return any(((data[block] == ord("\r")) & (next_bytes[block] != ord("\n"))).any() for block in blocks)
