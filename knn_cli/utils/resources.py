"""Reject data that would not fit in memory, before it is decompressed or decoded."""

lazy import psutil

from knn_cli.errors import DataError
from knn_cli.messages import Hint, Message, Option
from knn_cli.utils import cgroups

MAX_UNCHECKED_BYTES = 64 << 20


def get_available_memory() -> int:
    """Return the number of bytes that this process may still allocate."""
    process = psutil.Process()
    usage = process.memory_info()
    remaining_bytes = [psutil.virtual_memory().total - usage.rss]
    if hasattr(process, "rlimit"):
        for resource, used_bytes in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
            soft_limit, _ = process.rlimit(resource)
            if soft_limit != psutil.RLIM_INFINITY:
                remaining_bytes.append(soft_limit - used_bytes)
    remaining_bytes += [limit - usage.rss for limit in cgroups.read_memory_limits()]
    return max(0, min(remaining_bytes))


def fits_in_memory(byte_count: int) -> bool:
    return byte_count <= MAX_UNCHECKED_BYTES or byte_count <= get_available_memory()


def require_memory(byte_count: int, source: Message) -> None:
    """Raise DataError if `byte_count` more bytes would not fit in memory."""
    if fits_in_memory(byte_count):
        return
    hint = Hint(t", or split it into parts for {Option('cluster')}")
    raise DataError(
        t"{source}: unpacked, it needs {byte_count / 1e9:,.1f} GB of memory or more, and "
        t"{get_available_memory() / 1e9:,.1f} GB is available. Use fewer rows or columns{hint}."
    )
