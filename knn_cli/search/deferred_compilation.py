"""Defer compilation until the commands that ran without kernels have together taken as long as compiling would."""

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from zlib import crc32

COMPILE_SECONDS = 3.0
TALLY_BYTES_PER_SECOND = 10
KERNEL_DIRECTORY = Path(__file__).with_name("kernels")


def record_deferred_search(kernel_key: str, seconds: float) -> bool:
    """Add a search of `seconds` to the tally for `kernel_key`, and return True if it should still skip compiling.

    The tally file is stored with the cached kernels, so that both are deleted together. If it cannot be written,
    nothing is deferred.
    """
    with suppress(OSError):
        cache_directory = os.environ.get("NUMBA_CACHE_DIR") or KERNEL_DIRECTORY / "__pycache__"
        path = Path(cache_directory, f"{_compute_source_checksum()}-{kernel_key}.postponed")
        path.parent.mkdir(parents=True, exist_ok=True)
        # The tally is the file's size, so that concurrent processes can append to it without corrupting it.
        with path.open("ab") as file:
            remaining_bytes = round(TALLY_BYTES_PER_SECOND * COMPILE_SECONDS) - file.tell()
            search_bytes = 1 + int(TALLY_BYTES_PER_SECOND * min(seconds, COMPILE_SECONDS))
            file.write(b"." * min(remaining_bytes, search_bytes))
            return search_bytes < remaining_bytes
    return False


@cache
def _compute_source_checksum() -> int:
    """Return a checksum of the kernels' source and Python's version. An upgrade recompiles, so the tally restarts."""
    source = b"".join(path.read_bytes() for path in sorted(KERNEL_DIRECTORY.glob("*.py")))
    return crc32(source + sys.version.encode())
