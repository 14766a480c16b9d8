"""File operations that accept both ordinary paths and paths into a zip, such as `digits.zip/trainingDigits`."""

import errno
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import IO, Any, NoReturn, Self
lazy from zipfile import BadZipFile, ZipFile, ZipInfo

from knn_cli.errors import DataError, format_list
from knn_cli.utils.atomic import get_file_signature

ZIP_SIGNATURE = b"PK\x03\x04"
EMPTY_ZIP_SIGNATURE = b"PK\x05\x06"
SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "_success", "_metadata", "_common_metadata"}
BOUNDED_METHODS = (0, 8)  # stored and deflated; zipfile decompresses the others with no bound on the chunk size
ENCRYPTED_FLAG = 0x1
UTF8_NAME_FLAG = 0x800


class EncodedPath(Path):
    """A path that carries the encoding of zip member names. Paths derived from it inherit the encoding."""

    def __init__(self, *segments: str | PathLike[str], name_encoding: str) -> None:
        super().__init__(*segments)
        self.name_encoding = name_encoding

    def with_segments(self, *segments: str | PathLike[str]) -> Self:
        return type(self)(*segments, name_encoding=self.name_encoding)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(EncodedPath, name_encoding=self.name_encoding), (str(self),)


def attach_name_encoding(path: Path, encoding: str | None) -> Path:
    """Return a path whose zip member names are decoded as `encoding` if they are not UTF-8."""
    return EncodedPath(path, name_encoding=encoding) if encoding else path


def decode_name(name: bytes, encoding: str | None) -> str:
    """Decode a file name as UTF-8 if valid, or else as `encoding`. Raises UnicodeError if both fail."""
    try:
        return name.decode()
    except UnicodeDecodeError:
        if not encoding or "/".encode(encoding) != b"/":  # UTF-16 describes a file's content, never its name.
            raise
        return name.decode(encoding)


def get_corruption_errors(*extra_errors: type[Exception]) -> tuple[type[Exception], ...]:
    """Return the exception types that reading a damaged zip raises, followed by `extra_errors`."""
    return BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError, OverflowError, *extra_errors


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in SYSTEM_FILES


def is_workbook(names: list[str]) -> bool:
    """Return True if the zip member `names` are those of an OpenDocument or Excel workbook."""
    return "content.xml" in names or any(re.fullmatch(r"xl[/\\].*\.(xml|bin)", name.lower()) for name in names)


def get_disk_path(path: Path) -> Path:
    """Return the zip that contains `path`, or `path` itself if it is not inside a zip."""
    if path.exists():
        return path
    existing_parent = next((parent for parent in path.parents if parent.exists()), path)
    return existing_parent if _is_zip(existing_parent) else path


def resolve_single_member(path: Path) -> Path:
    """Return the only top-level file or directory of a zip. Any other path is returned unchanged."""
    if not _is_generic_zip(path):
        return path
    names = list_top_level_names(path)
    if not names:
        raise DataError(f"{path}: the zip contains no files.")
    return path / names[0] if len(names) == 1 else path


def are_split_names(names: list[str]) -> bool:
    """Return True if `names` include a training split and a test split, which are never classes."""
    prefix_patterns = ("train", "test|val|dev")
    return all(any(re.match(pattern, name, re.IGNORECASE) for name in names) for pattern in prefix_patterns)


def list_top_level_names(path: Path) -> list[str]:
    return list(dict.fromkeys(name.partition("/")[0] for name in list_archive_files(path)))


def raise_ambiguous_archive(path: Path) -> NoReturn:
    names = list_top_level_names(path)
    raise DataError(f"{path} holds {format_list(names)}. Name one, as in {path / names[0]}.")


def is_directory(path: Path) -> bool:
    """Return True for a directory on disk or inside a zip, and for a zip that is not a file format of its own."""
    zip_path = get_disk_path(path)
    if zip_path == path:
        return path.is_dir() or _is_generic_zip(path)
    _, members = _open_archive(zip_path)
    return path.relative_to(zip_path).as_posix() not in members and bool(list_archive_files(path))


def list_archive_files(path: Path) -> dict[str, Path]:
    """Return the visible files under a zip, or under a directory in one, sorted and keyed by relative path."""
    zip_path = get_disk_path(path)
    prefix = "".join(f"{part}/" for part in path.relative_to(zip_path).parts)
    _, members = _open_archive(zip_path)
    split_names = sorted(name.removeprefix(prefix).split("/") for name in members if name.startswith(prefix))
    return {"/".join(parts): path.joinpath(*parts) for parts in split_names if not any(map(is_hidden, parts))}


def get_file_size(path: Path) -> int:
    """Return the size in bytes, which for a zip member is its uncompressed size."""
    if get_disk_path(path) == path:
        return path.stat().st_size
    _, member = _find_member(path)
    return member.file_size


@contextmanager
def open_file(path: Path) -> Iterator[IO[bytes]]:
    if get_disk_path(path) == path:
        with path.open("rb") as file:
            yield file
        return
    archive, member = _find_member(path)
    if member.flag_bits & ENCRYPTED_FLAG:
        raise DataError(f"{path} needs a password. Extract the zip first.")
    if member.compress_type not in BOUNDED_METHODS:
        raise DataError(f"{path} is compressed by a method other than deflate. Extract the zip first.")
    try:
        with archive.open(member) as member_file:
            yield member_file
    except get_corruption_errors() as error:
        raise DataError(f"{path}: the zip is damaged ({error}).") from None


def list_member_names(path: Path) -> list[str]:
    """Return the file names in a zip on disk. The list is empty for a damaged zip and for any other path."""
    if not _is_zip(path):
        return []
    try:
        _, members = _open_archive(path)
    except DataError:
        return []
    return list(members)


def _is_zip(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) in (ZIP_SIGNATURE, EMPTY_ZIP_SIGNATURE)


def _is_generic_zip(path: Path) -> bool:
    """Return True for a zip that is neither a workbook nor a NumPy .npz, which are formats of their own."""
    if not _is_zip(path):
        return False
    names = list_member_names(path)
    if not names:
        return path.suffix.lower() == ".zip"
    is_npz = all(name.endswith(".npy") and "/" not in name for name in names)
    return not is_workbook(names) and not is_npz


def _find_member(path: Path) -> tuple[ZipFile, ZipInfo]:
    zip_path = get_disk_path(path)
    archive, members = _open_archive(zip_path)
    member = members.get(path.relative_to(zip_path).as_posix())
    if member is None:
        problem = f"the zip has no such member. It holds {format_list(list_top_level_names(zip_path))}"
        raise OSError(errno.ENOTDIR, problem, str(path))
    return archive, member


def _open_archive(path: Path) -> tuple[ZipFile, dict[str, ZipInfo]]:
    """Return the open zip, and its files by normalized name."""
    encoding = path.name_encoding if isinstance(path, EncodedPath) else None
    try:
        return _read_central_directory(path.absolute(), get_file_signature(path), encoding)
    except get_corruption_errors() as error:
        raise DataError(f"{path}: the zip is damaged or truncated ({error}).") from None


@lru_cache(maxsize=2)  # The list of members is read once per zip, not once per member.
def _read_central_directory(
    path: Path, file_signature: object, encoding: str | None
) -> tuple[ZipFile, dict[str, ZipInfo]]:
    """Open a zip and index its files. `file_signature` invalidates the cache when the zip changes."""
    archive = ZipFile(path)
    members = {}
    for member in archive.infolist():
        # Windows PowerShell writes backslashes, and some programs start each name with `./`.
        parts = _decode_member_name(member, encoding).replace("\\", "/").split("/")
        if parts[-1]:
            members["/".join(part for part in parts if part not in ("", "."))] = member
    return archive, members


def _decode_member_name(member: ZipInfo, encoding: str | None) -> str:
    """Many programs write UTF-8 or a local code page without declaring it, and zipfile then assumes code page 437."""
    has_unicode_extra_field = member.filename != member.orig_filename
    if not member.flag_bits & UTF8_NAME_FLAG and not has_unicode_extra_field:
        with suppress(UnicodeError):
            return decode_name(member.filename.encode("cp437"), encoding)
    return member.filename
