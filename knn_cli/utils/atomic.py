"""Atomic file replacement, with one writer at a time."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from zlib import crc32

from knn_cli.errors import DataError

LOCK_TIMEOUT_SECONDS = 5  # A lock is held only briefly, so an older one belongs to a process that was killed.
TEMPORARY_PREFIX = ".knn-"


def get_file_signature(path: Path) -> tuple[int, ...]:
    """Return a value that changes when the file is replaced or modified."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def is_write_protected(path: Path) -> bool:
    # `os.access` lets root write to any file, whatever its mode.
    return not path.stat().st_mode & 0o222 or not os.access(path, os.W_OK)


@contextmanager
def write_atomically(path: Path, before_replace: Callable[[], object] = lambda: None) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` when the block completes.

    `before_replace` may raise to keep the old file. It runs under the same lock as the replacement.
    """
    if path.exists() and not path.is_file():
        raise DataError(f"{path} is a directory or a device. Give the name of a file to write.")
    target_path = Path(os.path.realpath(path))
    temporary_path = target_path.with_name(f"{TEMPORARY_PREFIX}{os.urandom(6).hex()}.tmp")
    mode = 0o600 if target_path.exists() else 0o666  # The replacement of a private file must never be readable.
    try:
        with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with _acquire_lock(target_path):
            before_replace()
            if target_path.exists():
                _copy_permissions(target_path, temporary_path)
            temporary_path.replace(target_path)
    except OSError as error:
        if error.filename is not None and not Path(error.filename).name.startswith(TEMPORARY_PREFIX):
            raise
        raise DataError(f"{path}: cannot be written ({error.strerror}). Nothing was changed.") from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def _copy_permissions(old_path: Path, new_path: Path) -> None:
    status = old_path.stat()
    if os.name == "nt":
        old_path.chmod(stat.S_IWRITE)  # Windows cannot replace a read-only file.
    else:
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):  # Only root may change a file's owner.
                os.chown(new_path, owner, group)
    new_path.chmod(stat.S_IMODE(status.st_mode))


@contextmanager
def _acquire_lock(target_path: Path) -> Iterator[None]:
    """Hold a lock file. Creating a file is exclusive on every system and network drive, which `flock` is not."""
    name_checksum = crc32(os.fsencode(target_path.name.lower()))
    lock_path = target_path.with_name(f"{TEMPORARY_PREFIX}{name_checksum:08x}.turn")
    last_signature = None
    last_change_time = time.monotonic()
    while True:
        with suppress(FileExistsError):
            lock_path.touch(exist_ok=False)
            break
        with suppress(FileNotFoundError):
            signature = get_file_signature(lock_path)
            if signature != last_signature:
                last_signature = signature
                last_change_time = time.monotonic()
            elif time.monotonic() - last_change_time > LOCK_TIMEOUT_SECONDS:
                lock_path.unlink()
        time.sleep(0.01)
    try:
        yield
    finally:
        lock_path.unlink(missing_ok=True)
