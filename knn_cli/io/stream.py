"""Read a file or pipe as decompressed chunks of bytes, as they arrive."""

import io
import math
import queue
import threading
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
lazy import bz2
lazy import gzip
lazy import lzma
lazy from compression import zstd

from knn_cli.errors import DataError
from knn_cli.io import archive
from knn_cli.utils import resources

STANDARD_INPUT = Path("-")
BATCH_BYTES = 4 << 20
BATCH_LINES = 1000
LINE_SAMPLE_BYTES = 1 << 18
PREFIX_BYTES = 1 << 20  # enough to detect the format, after which a library may read the file itself
SIGNATURE_BYTES = 512
MEMORY_PER_BYTE = 4  # At the peak, the text, its cells and their numbers are all in memory.
COMPRESSION_SIGNATURE_BYTES = 10
COMPRESSION_SIGNATURES = frozendict(
    gzip=(b"\x1f\x8b",),
    bzip2=tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)),
    xz=(b"\xfd7zXZ\0",),
    zstd=(b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"),
)


def get_source_name(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def read_chunks(path: Path) -> Iterator[bytes]:
    """Yield the decompressed bytes in chunks. No read waits for more than has been written."""
    file: Any
    with open(0, "rb", closefd=False) if path == STANDARD_INPUT else archive.open_file(path) as file:
        prefix = file.peek(COMPRESSION_SIGNATURE_BYTES)
        if _is_partial_signature(prefix):
            file = io.BufferedReader(_PrefixedReader(_read_past_signature(file), file))
            prefix = file.peek(COMPRESSION_SIGNATURE_BYTES)
        compression = _detect_compression(prefix)
        if compression is None:
            yield from _read_available_chunks(file)
            return
        openers: dict[str, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open, "zstd": zstd.open}
        try:
            yield from _read_available_chunks(openers[compression](file))
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            raise DataError(f"{get_source_name(path)}: the {compression} data is damaged ({error}).") from None


def _read_available_chunks(file: Any) -> Iterator[bytes]:
    byte_count = 0
    chunk_size = min(PREFIX_BYTES, BATCH_BYTES)
    while chunk := file.read1(chunk_size):
        yield chunk
        byte_count += len(chunk)
        if byte_count >= PREFIX_BYTES:
            chunk_size = BATCH_BYTES


class _PrefixedReader(io.RawIOBase):
    """Reads `prefix`, and then the rest of `file`."""

    def __init__(self, prefix: bytes, file: Any) -> None:
        self._prefix = io.BytesIO(prefix)
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._prefix.readinto(buffer) or self._file.readinto1(buffer)


def _is_partial_signature(prefix: bytes) -> bool:
    if not prefix:
        return False
    signatures = (signature for signatures in COMPRESSION_SIGNATURES.values() for signature in signatures)
    return any(len(prefix) < len(signature) and signature.startswith(prefix) for signature in signatures)


def _read_past_signature(file: Any) -> bytes:
    """Return the first bytes of a pipe, once they complete or rule out every compression signature."""
    prefix = file.read(1)
    while _is_partial_signature(prefix) and (byte := file.read(1)):
        prefix += byte
    return prefix


def read_signature(chunks: Iterator[bytes]) -> bytes:
    """Return the first chunks, joined. They contain any format's signature, unless a line ends sooner."""
    prefix = b""
    for chunk in chunks:
        prefix += chunk
        if len(prefix) >= SIGNATURE_BYTES or b"\n" in chunk or b"\r" in chunk:
            break
    return prefix


def _detect_compression(prefix: bytes) -> str | None:
    return next((name for name, signatures in COMPRESSION_SIGNATURES.items() if prefix.startswith(signatures)), None)


def is_plain_file(path: Path) -> bool:
    """Return True for an uncompressed regular file, which a library can open itself."""
    if path == STANDARD_INPUT or not path.is_file():
        return False
    with path.open("rb") as file:
        return _detect_compression(file.read(COMPRESSION_SIGNATURE_BYTES)) is None


def join_chunks(chunks: Iterable[bytes], source: str, stop_after_bytes: float = math.inf) -> bytes:
    """Return the chunks joined, up to the one that reaches `stop_after_bytes`. Raises if they exceed the memory."""
    buffer = io.BytesIO()
    checked_size = 0
    for chunk in chunks:
        buffer.write(chunk)
        if buffer.tell() >= stop_after_bytes:
            break
        if buffer.tell() > checked_size + 4 * BATCH_BYTES:
            checked_size = buffer.tell()
            resources.require_memory((MEMORY_PER_BYTE - 1) * checked_size, source)
    return buffer.getvalue()


def _choose_batch_size(chunk: bytes) -> int:
    """Return a batch size in bytes. Each batch has a fixed cost per column, so long lines get larger batches."""
    sample_size = min(len(chunk), LINE_SAMPLE_BYTES)
    mean_line_length = sample_size // (chunk.count(b"\n", 0, sample_size) + 1)
    return min(max(BATCH_BYTES, BATCH_LINES * mean_line_length), 8 * BATCH_BYTES)


def coalesce_chunks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Read ahead on a thread, and join the chunks that arrive while the caller is busy: a pipe read is only 64 KB."""
    pending: queue.Queue[bytes | Exception] = queue.Queue()  # An EOFError marks the end.
    has_capacity = threading.Condition()
    pending_bytes = 0

    def read_ahead() -> None:
        nonlocal pending_bytes
        try:
            for chunk in chunks:
                batch_size = _choose_batch_size(chunk)
                with has_capacity:
                    while pending_bytes >= batch_size:
                        has_capacity.wait()
                    pending_bytes += len(chunk)
                    pending.put(chunk)
            pending.put(EOFError())
        except Exception as error:
            pending.put(error)

    threading.Thread(target=read_ahead, daemon=True).start()
    while True:
        items = [pending.get()]
        with has_capacity:
            items += [pending.get() for _ in range(pending.qsize())]
            pending_bytes = 0
            has_capacity.notify()
        if batch := b"".join(item for item in items if isinstance(item, bytes)):
            yield batch
        if isinstance(items[-1], EOFError):
            return
        if isinstance(items[-1], Exception):
            raise items[-1]
