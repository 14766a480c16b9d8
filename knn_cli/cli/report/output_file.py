"""Open the file for a table or plot. It never replaces a model, whatever the model's suffix."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from knn_cli.errors import DataError
from knn_cli.io import archive
from knn_cli.io.formats.npz import MODEL_MARKER_MEMBER
from knn_cli.utils.atomic import write_atomically


def protect_model(path: Path) -> None:
    """Raise DataError if the file at `path` is a model, even a truncated one."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        prefix = file.read(64)
    if not prefix.startswith(b"PK"):  # A model is a zip archive.
        return
    if MODEL_MARKER_MEMBER.encode() in prefix or MODEL_MARKER_MEMBER in archive.list_member_names(path):
        raise DataError(f"{path} is a model, so it is not replaced by a table or plot. Give another file name.")


def open_output_file(path: Path) -> AbstractContextManager[BinaryIO]:
    """Open `path` for an atomic write. The check is repeated at the end, since a model may be saved meanwhile."""
    protect_model(path)
    return write_atomically(path, lambda: protect_model(path))
